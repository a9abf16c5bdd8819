"""Building the `postprocess` and `tracker` nodes, for predict.py and for `posefeed smooth` and `track`."""

from pathlib import Path

from posefeed.builders.schema import Node
from posefeed.core.components import build
from posefeed.errors import InputError
from posefeed.jobs.derived import Tracking
from posefeed.postprocess.protocols import Postprocess
from posefeed.tracking.tracker import Identifies


def build_postprocess(node: Node) -> Postprocess:
    """Build what the config `node` describes, and check that its files stay in a folder of their own."""
    postprocess = build(Postprocess, "postprocess", node)
    if postprocess.folder in ("", "..") or Path(postprocess.folder).name != postprocess.folder:
        raise InputError(f"postprocess: its folder is {postprocess.folder!r}, but must be a name like 'smoothed'.")
    return postprocess


def build_tracking(node: Node, animals: int | None) -> Tracking:
    """Build the tracker that the config `node` describes, for this number of `animals` or for any."""
    return Tracking(build(Identifies, "tracker", node), animals)
