"""How far each frame's prediction strays from what the labels allow, and which frames to label next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from posefeed.files import atomic_path
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.inference.predictor import Poses
from posefeed.inference.tasks import Shot
from posefeed.models.priors import Priors
from posefeed.models.protocols import Track

QUANTITIES = ("temporal", "pose_pca", "multiview_pca")


class Diagnostics:
    """Takes a video's poses a window at a time, and keeps one score per frame and view."""

    def __init__(self, priors: Priors, views: Sequence[str]) -> None:
        self._priors, self._views = priors, tuple(views)
        self._last: torch.Tensor | None = None
        self._scores: list[np.ndarray] = []

    def measure(self, poses: Poses) -> np.ndarray:
        """(T, V, K, 3) distances in source pixels, in the order of `QUANTITIES`; NaN where one does not apply."""
        priors, track = self._priors, Track(torch.tensor(poses.keypoints), torch.tensor(poses.confidence), self._views)
        before = track.points[:1] * torch.nan if self._last is None else self._last
        self._last = track.points[-1:]
        jumps = priors.jumps(Track(torch.cat([before, track.points]), track.confidence))
        distances = jumps, priors.pose_distances(track), priors.view_distances(track)
        tolerances: Any = (
            priors.max_jump,
            priors.pose_tolerances(track),
            priors.across_views.tolerance if priors.across_views else 1,
        )
        excess = sum((d / t - 1).relu().log1p().nan_to_num() for d, t in zip(distances, tolerances, strict=True))
        self._scores.append((excess + 1 - track.confidence).mean(dim=-1).numpy())
        return torch.stack(distances, dim=-1).numpy()

    def worth_labelling(self, view: int, count: int) -> pd.DataFrame:
        """The frames with the highest scores, kept apart so that one bad second does not fill the list."""
        scores = np.nan_to_num(np.concatenate(self._scores)[:, view], nan=-1)
        gap, chosen = len(scores) // (4 * count), dict[int, float]()
        while len(chosen) < count and scores.max() >= 0:
            frame = int(scores.argmax())
            chosen[frame] = scores[frame]
            scores[max(frame - gap, 0) : frame + gap + 1] = -1
        return pd.DataFrame({"frame": chosen.keys(), "score": chosen.values()})


@contextmanager
def diagnostic_files(
    folder: Path, shots: Sequence[Shot], names: Sequence[str], priors: Priors, frames_to_label: int
) -> Iterator[Callable[[list[int], Poses], None]]:
    """Yield `write(frames, poses)`. Each shot's files appear when the block ends without an error."""
    diagnostics = Diagnostics(priors, [shot.view for shot in shots])
    with ExitStack() as stack:
        tables = [
            stack.enter_context(keypoint_csv(folder / f"{shot.name}_errors.csv", names, coords=QUANTITIES))
            for shot in shots
        ]

        def write(frames: list[int], poses: Poses) -> None:
            distances = diagnostics.measure(poses)
            for view, table in enumerate(tables):
                table(frames, distances[:, view])

        yield write
    for view, shot in enumerate(shots):
        with atomic_path(folder / f"{shot.name}_to_label.csv") as partial:
            diagnostics.worth_labelling(view, frames_to_label).to_csv(partial, index=False, float_format="%.3f")
