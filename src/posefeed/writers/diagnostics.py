"""How far each frame's prediction strays from what the labels allow, and which frames to label next."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from posefeed.core.files import atomic_path
from posefeed.formats.keypoint_csv import keypoint_csv, read_blocks
from posefeed.inference.poses import Poses
from posefeed.jobs.tasks import CameraVideo
from posefeed.models.priors import Priors
from posefeed.models.protocols import Track

QUANTITIES = ("temporal", "pose_pca", "multiview_pca")


class Diagnostics:
    """Takes a video's poses a block at a time, and keeps one score per frame and view."""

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


def diagnostic_paths(folder: Path, shot: CameraVideo) -> tuple[Path, Path]:
    return folder / f"{shot.name}_errors.csv", folder / f"{shot.name}_to_label.csv"


def write_diagnostics(
    folder: Path,
    tables: Mapping[CameraVideo, Path],
    names: Sequence[str],
    priors: Priors,
    frames: range,
    frames_to_label: int,
) -> None:
    """From each shot's predictions for these frames."""
    diagnostics = Diagnostics(replace(priors, max_jump=priors.max_jump * frames.step), [shot.view for shot in tables])
    with ExitStack() as stack:
        writers = [
            stack.enter_context(keypoint_csv(diagnostic_paths(folder, shot)[0], names, coords=QUANTITIES))
            for shot in tables
        ]
        for numbers, values in read_blocks(list(tables.values())):
            distances = diagnostics.measure(
                Poses(values[..., :2].astype(np.float32), values[..., 2].astype(np.float32))
            )
            for view, write in enumerate(writers):
                write(numbers.tolist(), distances[:, view])
    for view, shot in enumerate(tables):
        worst = diagnostics.worth_labelling(view, frames_to_label)
        with atomic_path(diagnostic_paths(folder, shot)[1]) as partial:
            worst.assign(frame=frames.start + frames.step * worst["frame"]).to_csv(
                partial, index=False, float_format="%.3f"
            )
