"""A note of the frames that are being added to a project, from which an interrupted command continues."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from posefeed.core.files import HIDDEN_FOLDER, read_record, write_json
from posefeed.formats.images import ImageRef
from posefeed.labelling.rounds import Pick, Session, images_of

FORMAT_VERSION = 1
_NOTE = Path(HIDDEN_FOLDER, "adding.json")


@contextmanager
def noted(project: Path, sessions: Sequence[Session], picks: Sequence[Pick]) -> Iterator[None]:
    """Keep a note of the `picks` in the folder `project`, and remove it only if the block succeeds."""
    moments = [[sessions[session][0].stem, frame] for session, frame in picks]
    write_json(project / _NOTE, {"format_version": FORMAT_VERSION, "moments": moments})
    yield
    (project / _NOTE).unlink()


def picks_to_continue(
    project: Path, sessions: Sequence[Session], present: Sequence[ImageRef], count: int
) -> list[Pick]:
    """Return the moments of these `sessions` that an interrupted command was adding to the folder `project`.

    If that command had another `count` or other videos, they are only those that have an image among the `present`.
    """
    note, places = read_record(project / _NOTE), {videos[0].stem: place for place, videos in enumerate(sessions)}
    moments = note["moments"] if note.get("format_version") == FORMAT_VERSION else []
    picks = [Pick(places[name], frame) for name, frame in moments if name in places]
    if len(picks) == len(moments) == count:
        return picks
    saved = [{frame for video in videos for frame in images_of(present, video)} for videos in sessions]
    return [pick for pick in picks if pick.frame in saved[pick.session]]
