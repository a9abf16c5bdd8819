"""From a folder of smoothed 2D tracks to a table with a row for each video, by the `movement` package.

    python examples/kinematics.py OUT/smoothed table.csv --pixels-per-cm 12.5 --centre back --ears left_ear right_ear \\
        --zone 10 10 30 30

docs/kinematics.md explains the columns. Change `figures_of` to measure other things.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from movement.filtering import filter_by_confidence, interpolate_over_time
from movement.kinematics import compute_backward_displacement, compute_forward_vector_angle
from movement.roi import PolygonOfInterest
from movement.transforms import scale
from movement.utils.vector import compute_norm
from movement.validators.datasets import ValidPosesInputs
from scipy.stats import circmean

from posefeed import read_tracks
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.text import as_text_cell
from posefeed.jobs.inputs import prediction_files

KEYPOINT, INDIVIDUAL = ValidPosesInputs.DIM_NAMES[2:]  # Their names depend on the version of movement.


def positions_in(file: Path, options: argparse.Namespace) -> xr.DataArray:
    """Return the points in centimetres. Unsure ones are blank, unless they lie in a short gap between sure ones."""
    tracks = read_tracks(file)
    if unknown := {options.centre, *(options.ears or [])} - set(tracks.keypoint_names):
        raise InputError(f"{file} has no keypoint {min(unknown)}. It has {', '.join(tracks.keypoint_names)}.")
    poses = tracks.to_xarray(options.frames_per_second)
    if poses.time_unit != "seconds" or len(tracks) < 2:
        raise InputError(f"{file} does not say when its frames were taken. Give --frames-per-second.")
    sure = filter_by_confidence(poses.position, poses.confidence, threshold=options.min_confidence)
    return scale(interpolate_over_time(sure, max_gap=options.max_gap), 1 / options.pixels_per_cm, "cm")


def figures_of(position: xr.DataArray, options: argparse.Namespace) -> dict[str, float]:
    """Measure one animal over the time in which it is seen. Nothing is made up for the rest."""
    centre = position.sel({KEYPOINT: options.centre}, drop=True)
    is_seen, intervals = centre.notnull().all("space").to_numpy(), np.diff(position.time)
    is_short = intervals < (options.max_gap + 1.5) * np.median(intervals)  # A table may leave out rows.
    seconds = np.append(np.where(is_short, intervals, np.median(intervals)), np.median(intervals))
    is_step = is_seen[1:] & is_seen[:-1] & is_short
    figures = {"seen_s": seconds[is_seen].sum()}
    if is_step.any():
        figures["distance_cm"] = compute_norm(compute_backward_displacement(centre)).to_numpy()[1:][is_step].sum()
        figures["speed_cm_per_s"] = figures["distance_cm"] / intervals[is_step].sum()
    if options.zone and is_seen.any():
        left, top, right, bottom = options.zone
        zone = PolygonOfInterest([(left, top), (right, top), (right, bottom), (left, bottom)])
        figures["in_zone_s"] = seconds[is_seen][zone.contains_point(centre[is_seen]).to_numpy()].sum()
    if options.ears:
        headings = compute_forward_vector_angle(position, *options.ears, in_degrees=True).dropna("time")
        figures["heading_deg"] = circmean(headings, 180, -180) if len(headings) else np.nan
    return figures


def row_of(file: Path, options: argparse.Namespace) -> dict[str, object]:
    """Measure each animal of a video, and the mean distance between each two while both are seen."""
    position = positions_in(file, options)
    animals = {str(name): position.sel({INDIVIDUAL: name}, drop=True) for name in position[INDIVIDUAL].to_numpy()}
    row: dict[str, object] = {
        "video": as_text_cell(file.stem),
        "duration_s": np.ptp(position.time.data) + np.median(np.diff(position.time)),
    }
    for name, own in animals.items():
        prefix = f"{name}_" if len(animals) > 1 else ""
        row |= {as_text_cell(prefix + key): value for key, value in figures_of(own, options).items()}
    for one, other in combinations(animals, 2):
        apart = compute_norm((animals[one] - animals[other]).sel({KEYPOINT: options.centre}))
        row[as_text_cell(f"{one}_to_{other}_cm")] = float(apart.mean())
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tracks", type=Path, help="a folder of smoothed tracks")
    parser.add_argument("table", type=Path, help="the CSV file to write, which must not exist")
    parser.add_argument("--pixels-per-cm", type=float, required=True)
    parser.add_argument("--centre", required=True, help="the keypoint that stands for the animal")
    parser.add_argument("--ears", nargs=2, metavar=("LEFT", "RIGHT"), help="two keypoints that give the heading")
    parser.add_argument("--zone", nargs=4, type=float, metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"), help="centimetres")
    parser.add_argument("--min-confidence", type=float, default=0.3)
    parser.add_argument("--max-gap", type=int, default=10, help="the most rows that a straight line bridges")
    parser.add_argument("--frames-per-second", type=float, help="for tracks that do not know their video's rate")
    arguments = parser.parse_args()
    if arguments.table.exists():
        parser.error(f"{arguments.table} exists. Move it, or choose another name.")
    try:
        rows = [row_of(file, arguments) for file in prediction_files([arguments.tracks])]
    except PosefeedError as error:
        parser.error(str(error))
    pd.DataFrame(rows).to_csv(arguments.table, index=False, float_format="%.2f")
