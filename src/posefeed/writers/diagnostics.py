"""How far each frame's prediction strays from what the labels allow, and which frames to label next."""

import csv
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from posefeed.formats.in_step import side_by_side
from posefeed.formats.track_tables import header_text, rows_text
from posefeed.geometry.variety import worst_apart
from posefeed.models.priors import Priors
from posefeed.models.protocols import Track
from posefeed.tracks import PoseTracks
from posefeed.writers.protocols import Session

QUANTITIES = ("temporal", "pose_pca", "multiview_pca")


@dataclass(frozen=True)
class DiagnosticsWriter:
    """A `SessionWriter` of `diagnostics/<video>_errors.tsv` and `<video>_to_label.tsv`.

    They are not CSV files, because keypoint-MoSeq takes every one of those below a folder for a track.

    Attributes:
        frames_to_label: How many frames are listed for each video. With 0, nothing is written.
    """

    frames_to_label: int = 20

    def paths(self, session: Session) -> list[Path]:
        """Return the two files of each view of `session`."""
        stems = session.stems if session.priors and self.frames_to_label and not session.several_animals else []
        return [Path("diagnostics", f"{stem}_{kind}.tsv") for stem in stems for kind in ("errors", "to_label")]

    def settings(self, session: Session) -> dict[str, Any]:
        """Return what decides the files of `session`."""
        return {"frames_to_label": self.frames_to_label, "views": len(session.stems)}

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Measure the `views` of `session` against its priors, and write into `folder`."""
        assert session.priors is not None
        priors = replace(session.priors, max_jump=session.priors.max_jump * views[0].stride)
        paths, numbers, scores, last = self.paths(session), [], [], None
        with ExitStack() as stack:
            files = [
                stack.enter_context((folder / path).open("w", encoding="utf-8", newline="")) for path in paths[::2]
            ]
            for file in files:
                header = csv.reader(StringIO(header_text(views[0].keypoint_names, QUANTITIES)))
                csv.writer(file, delimiter="\t", lineterminator="\n").writerows(header)
            for frames, tables in side_by_side(views):
                values = torch.tensor(np.hstack(tables), dtype=torch.float32)
                track = Track(values[..., :2].contiguous(), values[..., 2].contiguous(), tuple(session.cameras))
                distances, trouble = _measure(priors, track, last)
                last = track.points[-1:]
                numbers.append(frames)
                scores.append(trouble)
                for view, file in enumerate(files):
                    file.write(rows_text(frames, distances[:, view]).replace(",", "\t"))
        for own, path in zip(np.concatenate(scores).T, paths[1::2], strict=True):
            rows = worst_apart(own, self.frames_to_label)
            worst = pd.DataFrame({"frame": np.concatenate(numbers)[rows], "score": own[rows]})
            worst.to_csv(folder / path, sep="\t", index=False, float_format="%.3f")


def _measure(priors: Priors, track: Track, last: torch.Tensor | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, V, K, 3) `QUANTITIES` in source pixels, and (T, V) scores. `last` is the moment before `track`."""
    before = track.points[:1] * torch.nan if last is None else last
    jumps = priors.jumps(Track(torch.cat([before, track.points]), track.confidence))
    distances = jumps, priors.pose_distances(track), priors.view_distances(track)
    across_views = priors.across_views.tolerance if priors.across_views else 1
    tolerances: Any = priors.max_jump, priors.pose_tolerances(track), across_views
    excess = sum((d / t - 1).relu().log1p().nan_to_num() for d, t in zip(distances, tolerances, strict=True))
    return torch.stack(distances, dim=-1).numpy(), (excess + 1 - track.confidence).mean(dim=-1).numpy()
