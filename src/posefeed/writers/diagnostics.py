"""How far each frame's prediction strays from what the labels allow, and which frames to label next."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from posefeed.formats.track_tables import keypoint_csv
from posefeed.inference.poses import Poses
from posefeed.models.priors import Priors
from posefeed.models.protocols import Track
from posefeed.tracks import PoseTracks, side_by_side
from posefeed.writers.protocols import Session

QUANTITIES = ("temporal", "pose_pca", "multiview_pca")


class Diagnostics:
    """Measures a session's poses against `priors`, a block at a time, and scores each frame of the `views`."""

    def __init__(self, priors: Priors, views: Sequence[str]) -> None:
        self._priors, self._views = priors, tuple(views)
        self._last: torch.Tensor | None = None
        self._scores: list[np.ndarray] = []

    def measure(self, poses: Poses) -> np.ndarray:
        """Return (T, V, K, 3) `QUANTITIES` for the next (T, V, K, 2) `poses`, in source pixels or NaN."""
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
        """Return the `count` rows of `view` with the highest scores, spaced so that one bad second is listed once."""
        scores = np.nan_to_num(np.concatenate(self._scores)[:, view], nan=-1)
        gap, chosen = len(scores) // (4 * count), dict[int, float]()
        while len(chosen) < count and scores.max() >= 0:
            frame = int(scores.argmax())
            chosen[frame] = scores[frame]
            scores[max(frame - gap, 0) : frame + gap + 1] = -1
        return pd.DataFrame({"frame": chosen.keys(), "score": chosen.values()})


@dataclass(frozen=True)
class DiagnosticsWriter:
    """A `SessionWriter` of `diagnostics/<video>_errors.csv` and `<video>_to_label.csv`.

    Attributes:
        frames_to_label: How many frames are listed for each video. With 0, nothing is written.
    """

    frames_to_label: int = 20

    def paths(self, session: Session) -> list[Path]:
        """Return the two files of each view of `session`."""
        stems = session.stems if session.priors and self.frames_to_label and not session.several_animals else []
        return [Path("diagnostics", f"{stem}_{kind}.csv") for stem in stems for kind in ("errors", "to_label")]

    def settings(self, session: Session) -> dict[str, Any]:
        """Return what decides the files of `session`."""
        return {"frames_to_label": self.frames_to_label, "views": len(session.stems)}

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Measure the `views` of `session` against its priors, and write into `folder`."""
        assert session.priors is not None
        priors = replace(session.priors, max_jump=session.priors.max_jump * views[0].stride)
        diagnostics, paths, numbers = Diagnostics(priors, session.cameras), self.paths(session), []
        with ExitStack() as stack:
            writers = [
                stack.enter_context(keypoint_csv(folder / path, views[0].keypoint_names, coords=QUANTITIES))
                for path in paths[::2]
            ]
            for frames, tables in side_by_side(views):
                values = np.hstack(tables).astype(np.float32)
                distances = diagnostics.measure(Poses(values[..., :2], values[..., 2]))
                numbers.append(frames)
                for view, write in enumerate(writers):
                    write(frames, distances[:, view])
        for view, path in enumerate(paths[1::2]):
            worst = diagnostics.worth_labelling(view, self.frames_to_label)
            worst["frame"] = np.concatenate(numbers)[worst["frame"].to_numpy(int)]
            worst.to_csv(folder / path, index=False, float_format="%.3f")
