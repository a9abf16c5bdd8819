"""Keeping count of a command's tasks, so that one that fails does not stop the others."""

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from posefeed.core.explain import explain
from posefeed.core.timing import Stopwatch, where_it_went
from posefeed.errors import PartialError, UnfinishedError, is_out_of_space
from posefeed.jobs.stills import ImageTask, LabelTask
from posefeed.jobs.videos import VideoTask
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

AnyTask = VideoTask | ImageTask | LabelTask
T = TypeVar("T", bound=AnyTask)

_ALREADY_DONE = "already done with this model and these settings (overwrite=true does it again)"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one command is to do.

    Attributes:
        videos: A task for each video or session.
        stills: A task for each folder of images, and for each label file.
        errors: A message for each input that could not be made into a task.
        remedies: For each stage of the work, what makes it faster.
        overwrite: Whether finished inputs are predicted again.
    """

    videos: list[VideoTask]
    stills: list[ImageTask | LabelTask]
    errors: list[str]
    remedies: dict[str, str]
    overwrite: bool


class Results:
    """The tracks of the tasks in `plan`, and how each task ended."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._stopwatch, self._has_room = plan, Stopwatch(), True
        self._outcomes = [("failed", error) for error in plan.errors]
        self._tracks: list[PoseTracks] = []
        self._first_error: Exception | None = None

    def until_disk_is_full(self, tasks: Iterable[T]) -> Iterator[T]:
        """Yield the `tasks` until one fills the disk, and count the rest as not run."""
        for task in tasks:
            if self._has_room:
                yield task
            else:
                self._outcomes.append(("not run", f"{task.name}: the disk is full"))

    @contextmanager
    def attempt(self, task: AnyTask) -> Iterator[None]:
        """Note how the block's work on `task` ends, and carry on after it even if it fails."""
        try:
            yield
        except Exception as error:  # Not even a bug, or a library's error, may cost the other videos.
            if not (cause := explain(error)):
                log.error("%s", traceback.format_exc())
            status = "partial" if isinstance(error, PartialError) else "failed"
            self._outcomes.append((status, f"{task.name}: {cause or repr(error)}"))
            self._has_room, self._first_error = not is_out_of_space(error), self._first_error or error
            if len(self._plan.videos) + len(self._plan.stills) > 1:
                log.warning("%s did not finish.", task.name)
        else:
            self._outcomes.append(
                ("done" if task.summary else "skipped", f"{task.name}: {task.summary or _ALREADY_DONE}")
            )

    def add(self, tracks: Iterable[PoseTracks]) -> None:
        """Keep the `tracks` of a finished task."""
        self._tracks += tracks

    def tracks_or_raise(self) -> list[PoseTracks]:
        """Log a line for each task and verdict. Return the tracks, or raise `UnfinishedError` if a task failed."""
        for status, text in self._outcomes:
            log.info("%-8s %s", status, text)
        if any(status == "done" for status, _ in self._outcomes):
            log.info("%s", where_it_went(self._stopwatch.read(), self._plan.remedies))
        verdicts = [verdict for task in self._plan.videos for verdict in task.verdicts]
        for word, text in sorted(verdicts, key=lambda verdict: verdict[0], reverse=True):  # The bad ones come last.
            log.info("%-8s %s", word, text)
        if any(word != "good" for word, _ in verdicts):
            log.info("`posefeed report input=FOLDER`, with the folder of these results, shows the worst moments.")
        if causes := [text for status, text in self._outcomes if status not in ("done", "skipped")]:
            again = "The same command, without overwrite=true," if self._plan.overwrite else "The same command"
            summary = f"{len(causes)} of {len(self._outcomes)} did not finish. {again} takes up only those."
            raise UnfinishedError(summary, causes, self._tracks) from self._first_error
        return self._tracks
