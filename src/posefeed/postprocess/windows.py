"""Going through tracks of any length in bounded memory: a sample of them, and windows that overlap."""

from collections.abc import Iterator, Sequence

from posefeed.tracks import PoseTracks, evenly_sampled, in_step, joined

_STRETCH, _MOST_STRETCHES = 256, 32
_OVERLAP = 256


def sample_of(views: Sequence[PoseTracks]) -> list[list[PoseTracks]]:
    """Return stretches of a few hundred frames of the `views`, evenly spread. Short tracks are returned whole."""
    stretches = (  # Joining copies the rows, which lets go of their block.
        [joined([block.rows(slice(start, start + _STRETCH))]) for block in blocks]
        for blocks in in_step(views)
        for start in range(0, len(blocks[0]), _STRETCH)
    )
    return evenly_sampled(stretches, _MOST_STRETCHES)


def windows_of(views: Sequence[PoseTracks]) -> Iterator[tuple[list[PoseTracks], slice]]:
    """Yield each block of the `views` with some frames before and after it, and the rows that are the block's own."""
    blocks = in_step(views)
    before: list[PoseTracks] = []
    current = next(blocks, None)
    while current:
        after = next(blocks, None)
        lead = [[view.rows(slice(-_OVERLAP, None)) for view in before]] if before else []
        tail = [[view.rows(slice(_OVERLAP)) for view in after]] if after else []
        start = len(lead[0][0]) if lead else 0
        yield (
            [joined(parts) for parts in zip(*lead, current, *tail, strict=True)],
            slice(start, start + len(current[0])),
        )
        before, current = current, after
