"""SLEAP's `.slp` and `.pkg.slp`, through sleap-io."""

from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from posefeed.errors import InputError
from posefeed.files import existing_file
from posefeed.formats.images import ImageRef, sleap_io
from posefeed.formats.labels.model import Instance, Labels, concatenate, visible_only
from posefeed.formats.limits import check_keypoint_count
from posefeed.formats.problems import Problems


def read_sleap(path: Path, root: Path | None, problems: Problems) -> Labels:
    """The instances that people placed; predicted ones are left out. Videos that have moved are looked for nearby."""
    path = existing_file(path, "SLEAP file").absolute()
    library = sleap_io()
    try:
        project = library.load_slp(str(path), open_videos=False)
    except Exception as error:  # Whatever h5py, JSON or sleap-io make of a file that is not theirs.
        raise InputError(f"{path} cannot be read as a SLEAP file: {error}") from None
    bases = [*([root.absolute()] if root else []), path.parent, path.parent.parent]
    find = cache(lambda stored: _find(stored, bases))

    def image_of(video: Any, frame: int) -> ImageRef:
        if isinstance(video.filename, list):
            return ImageRef(find(video.filename[frame]))
        dataset = video.backend_metadata.get("dataset")
        return ImageRef(find(video.filename), frame, dataset or None)

    parts = []
    for skeleton in project.skeletons:
        check_keypoint_count(len(skeleton.node_names), path)
        instances, points = [], []
        for frame in project.labeled_frames:
            for number, animal in enumerate(frame.user_instances):
                if animal.skeleton is skeleton:
                    image = image_of(frame.video, int(frame.frame_idx))
                    individual = animal.track.name if animal.track else f"individual_{number}"
                    instances.append(
                        Instance(image, f"{path}, frame {frame.frame_idx} of {image.path.name}", individual)
                    )
                    points.append(animal.numpy())
        if instances:
            pairs = [(min(pair), max(pair)) for pair in skeleton.symmetry_names]
            labels = visible_only(skeleton.node_names, instances, points)
            parts.append(replace(labels, skeleton=[tuple(edge) for edge in skeleton.edge_names], flip_pairs=pairs))
    if not parts:
        raise InputError(f"{path} holds no labelled instance. Predicted instances are not labels.")
    if len(parts) > 1:
        problems.warnings.append(f"{path}: its {len(parts)} skeletons are merged by the names of their nodes.")
    return concatenate(parts)


def _find(stored: str, bases: list[Path]) -> Path:
    """Where a file is now: where it was, or else at the longest tail of that path below a base or its `videos/`."""
    if Path(stored).is_absolute() and Path(stored).is_file():
        return Path(stored)
    parts = [part for part in PurePosixPath(stored.replace("\\", "/")).parts if part != "/"]
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    candidates = (folder / tail for tail in tails for base in bases for folder in (base, base / "videos"))
    return next((candidate for candidate in candidates if candidate.is_file()), bases[0] / stored)
