"""Building the postprocess, the tracker and the triangulator, for predict.py and for the commands on tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from posefeed.builders.schema import Node, PredictConfig, TrackConfig, TriangulateConfig
from posefeed.core.components import build
from posefeed.errors import InputError
from posefeed.jobs.tracking import Tracking
from posefeed.postprocess.protocols import Postprocess
from posefeed.tracking.tracker import Identifies
from posefeed.writers.triangulator import Triangulator


def build_postprocess(node: Node) -> Postprocess:
    """Build what the config `node` describes, and check that its files stay in a folder of their own."""
    postprocess = build(Postprocess, "postprocess", node)
    if postprocess.folder in ("", "..") or Path(postprocess.folder).name != postprocess.folder:
        raise InputError(f"postprocess: its folder is {postprocess.folder!r}, but must be a name like 'smoothed'.")
    return postprocess


def build_tracking(config: PredictConfig | TrackConfig, videos: Sequence[str], **more: Any) -> Tracking:
    """Build the tracking in `config` for the `videos` with these names. `more` are further fields of `Tracking`."""
    tracker = build(Identifies, "tracker", config.tracker)
    tracking = Tracking(tracker, config.animals, config.corrections, config.reference, **more)
    tracking.check_videos(videos)
    return tracking


def build_triangulator(config: PredictConfig | TriangulateConfig, *, refuse: bool = False) -> Triangulator:
    """Gather the keys of `config` that decide the 3D files. `refuse` is as in `Triangulator`."""
    return Triangulator(**dict(config.triangulation), limbs=config.limbs, angles=config.angles, refuse=refuse)
