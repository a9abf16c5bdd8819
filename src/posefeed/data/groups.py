"""The groups of labelled frames that a split keeps whole: single frames, stretches of time, or sessions."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import scipy
import xxhash

from posefeed.data.alike import are_neighbours
from posefeed.data.views import moment_of
from posefeed.errors import PosefeedError
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels

Kind = Literal["frame", "stretch", "session"]
Moment = tuple[str, str]  # A session and the name of a frame in it.

NEAR = 5  # Frames whose numbers differ by at most this are neighbours.
_COPY = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{16,}.*")  # Roboflow calls its copies of a frame <frame>.rf.<hash>.jpg.
_NO_RECORDING = re.compile(
    r"(images?|imgs?|frames|(label+ed-)?data|default|train(ing)?|val(id(ation)?)?|test(ing)?|held_?out)[\d_-]*", re.I
)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")
_FRAME_WORD = re.compile(r"(frame|img)[_-]?$", re.I)
_STRETCHES_PER_DOUBLING, _FIRST_DOUBLING = 8, 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, so about every fifth stretch is in each fifth.


@dataclass(frozen=True, order=True)
class Group:
    """Frames that stay on one side.

    Attributes:
        session: Their session.
        name: The frame's or the stretch's name in it. It is empty for the whole session.
        lot: A number from 0 to 1, drawn from the names and the seed. The lowest lots are held out.
    """

    session: str
    name: str
    lot: float


class Grouper:
    """Groups the moments that labels show. All views and animals of a moment, and Roboflow's copies, count as one.

    Args:
        labels: The labels to split.
        equal: Sets of images that have the same pixels.
        seed: Decides the lots.
        root: The dataset's folder, whose own name is no part of any name.
    """

    def __init__(self, labels: Labels, equal: Iterable[set[ImageRef]], seed: int, root: Path | None) -> None:
        self._labels, self._seed, self._root = labels, seed, root
        self.of_rows = _moments(labels.instances)
        # Sorted, so that the order of rows and files does not matter.
        rows = sorted(range(len(labels)), key=lambda row: (self.of_rows[row], str(labels.instances[row].image)))
        self._row = {self.of_rows[row]: row for row in rows}
        moments = {each.image: moment for each, moment in zip(labels.instances, self.of_rows, strict=True)}
        self._equal = [[moments[image] for image in images if image in moments] for images in equal]

    def __len__(self) -> int:
        return len(self._row)

    def frames(self) -> dict[Moment, Group]:
        """Give each moment a group of its own, unless it has an equal image."""
        return self._joined({moment: self._group(moment, moment[1]) for moment in self._row})

    def sessions(self) -> dict[Moment, Group]:
        """Give each moment the group of its session."""
        return self._joined({moment: self._group(moment, "") for moment in self._row})

    def stretches(self, most: float, count: int) -> dict[Moment, Group]:
        """Give each moment the group of its stretch of time. A run of at most `most` neighbours is not cut.

        The borders depend on frame numbers alone, so more labels do not move them: a stretch is 11 frames long at frame
        0, and about a twelfth of its frame number later on. All are halved while one has more than `most` moments, or
        there are fewer than `count`.
        """
        bursts = [list(burst) for burst in self._bursts if len(burst) <= most]
        for halvings in range(24):
            groups = self._joined({moment: self._stretch(moment, halvings) for moment in self._row}, bursts)
            sizes = Counter(groups.values())
            if max(sizes.values()) <= max(1, most) and len(sizes) >= count:
                break
        return groups

    @property
    def has_sessions(self) -> bool:
        """Whether every image is known to come from one particular recording."""
        return all(is_of_recording(self._image(moment)) for moment in self._row)

    @property
    def has_times(self) -> bool:
        """Whether most moments have a frame number, and another moment in their recording."""
        counts = Counter(recording for recording, _ in self._times.values())
        return 2 * sum(count for count in counts.values() if count > 1) > len(self)

    def neighbours_of(self, held: Collection[Moment]) -> dict[Moment, int]:
        """Return the other moments that are neighbours of those `held` out, each with its distance in frames."""
        found = {}
        for burst in self._bursts:
            numbers = {number for moment, number in burst.items() if moment in held}
            if numbers and not all(moment in held for moment in burst) and self._is_in_time(burst):
                for moment, number in burst.items():
                    distances = [abs(step) for step in range(-NEAR, NEAR + 1) if number + step in numbers]
                    if distances and moment not in held:
                        found[moment] = min(distances)
        return found

    def has_run_over(self, most: float) -> bool:
        """Return whether more than `most` neighbours follow each other somewhere."""
        return any(len(burst) > max(1, most) and self._is_in_time(burst) for burst in self._bursts)

    def _is_in_time(self, burst: dict[Moment, int]) -> bool:
        """Return whether the numbers in `burst` count a video's frames, and not just the images that were chosen."""
        numbered = {number: self._image(moment) for moment, number in burst.items()}
        poses = {self._image(moment): self._labels.keypoints[self._row[moment]] for moment in burst}
        with suppress(PosefeedError):
            return any(image.frame is not None for image in poses) or are_neighbours(numbered, poses)
        return True

    @cached_property
    def _times(self) -> dict[Moment, tuple[tuple[str, str], int]]:
        """The recording and the frame number of each moment that has them. Photos are numbered too, and have none."""
        times = {}
        for moment in self._row:
            image, (session, name) = self._image(moment), moment
            if match := _NUMBERED.fullmatch(Path(name).stem):
                if image.frame is not None or is_of_recording(image):
                    times[moment] = (session, match[1]), int(match[2])
                elif _FRAME_WORD.search(match[1]):  # A video's frames may have been dealt into train/ and val/.
                    times[moment] = ("", match[1]), int(match[2])
        return times

    @cached_property
    def _bursts(self) -> list[dict[Moment, int]]:
        """The runs of moments in which each is a neighbour of the next by its number, with those numbers."""
        bursts: list[dict[Moment, int]] = []
        last = None
        for moment, (recording, number) in sorted(self._times.items(), key=lambda item: item[1]):
            if last is None or recording != last[0] or number - last[1] > NEAR:
                bursts.append({})
            bursts[-1][moment], last = number, (recording, number)
        return bursts

    def _image(self, moment: Moment) -> ImageRef:
        return self._labels.instances[self._row[moment]].image

    def _group(self, moment: Moment, name: str) -> Group:
        """The lot comes from names that stay the same when the dataset is moved."""
        image, session = self._image(moment), Path(moment[0])
        if image.dataset is not None:  # SLEAP saves each version of a package under a new name, but not its datasets.
            place = f"{'' if image.path.suffix == '.slp' else image.path.name}/{image.dataset}"
        else:
            place = "" if session == self._root else session.name
        return Group(moment[0], name, self._lot(f"{place}/{name}"))

    def _lot(self, name: str) -> float:
        return (xxhash.xxh3_64_intdigest(f"{self._seed}/{name}".encode(errors="surrogateescape")) >> 11) / 2**53

    def _stretch(self, moment: Moment, halvings: int) -> Group:
        if moment not in self._times:
            return self._group(moment, moment[1])
        (session, prefix), number = self._times[moment]
        index = int(_STRETCHES_PER_DOUBLING * 2**halvings * math.log2(1 + number / _FIRST_DOUBLING))
        first = self._group(moment, prefix).lot if session else self._lot(prefix)
        return Group(session, f"{prefix}/{index}", (first + index * _GOLDEN_RATIO) % 1)

    def _joined(self, groups: dict[Moment, Group], bursts: Iterable[list[Moment]] = ()) -> dict[Moment, Group]:
        """Move equal images, and each of the `bursts`, into their group of the highest lot, so that training wins."""
        sets = scipy.cluster.hierarchy.DisjointSet(groups)
        for moments in (*self._equal, *bursts):
            for moment in moments[1:]:
                sets.merge(moments[0], moment)
        joined: dict[Moment, Group] = {}
        for moments in sets.subsets():
            joined |= dict.fromkeys(moments, max((groups[each] for each in moments), key=lambda g: (g.lot, g)))
        return joined


def is_of_recording(image: ImageRef) -> bool:
    """Return whether an `image` lies in a video, or in a folder that is not named like `images` or `val2017`."""
    folder = image.path.parent
    is_named = folder.parent.name == "labeled-data" or not _NO_RECORDING.fullmatch(folder.name)
    return image.frame is not None or is_named


def original_of(image: ImageRef) -> str | None:
    """Return the name of the frame that an `image` is Roboflow's copy of, or None if it is no such copy."""
    match = _COPY.fullmatch(image.path.name) if image.frame is None else None
    return match[1] if match else None


def _moments(instances: list[Instance]) -> list[Moment]:
    """Return each instance's session and frame. All copies of a frame get the same, whichever folders they lie in."""
    moments, first = [moment_of(each) for each in instances], dict[str, Moment]()
    originals = [original_of(each.image) for each in instances]
    for original, (session, _) in sorted(zip(originals, moments, strict=True), key=lambda pair: pair[1]):
        if original:
            first.setdefault(original, (session, original))
    return [first[original] if original else moment for original, moment in zip(originals, moments, strict=True)]
