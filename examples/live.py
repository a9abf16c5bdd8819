"""Predict a camera's frames as they come, or those of a video that is played at its own rate.

    python examples/live.py RUN 0              # the first camera
    python examples/live.py RUN session.mp4

Put what your experiment does with a pose into `react`.
"""

import argparse
import time
from collections.abc import Iterator

import cv2
import numpy as np

from posefeed import LivePose, Predictor
from posefeed.errors import InputError, PosefeedError
from posefeed.video.reader import VideoReader


def camera(number: int) -> Iterator[np.ndarray]:
    """Yield the RGB frames of the camera with this `number`."""
    capture = cv2.VideoCapture(number)
    if not capture.isOpened():
        raise InputError(f"Camera {number} cannot be opened.")
    try:
        while (read := capture.read())[0]:
            yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
    finally:
        capture.release()


def played(path: str) -> Iterator[np.ndarray]:
    """Yield the RGB frames of the video at `path`, each when it is due."""
    with VideoReader(path) as video:
        started = time.perf_counter()
        for number in range(len(video)):
            frame = video[number]
            time.sleep(max(0, started + number / video.index.frames_per_second - time.perf_counter()))
            yield frame


def react(pose: LivePose, names: list[str]) -> None:
    """Print where the first of the keypoints `names` is in a `pose`, for each animal."""
    places = " and ".join(f"({x:.0f}, {y:.0f})" for x, y in pose.keypoints[..., 0, :].reshape(-1, 2))
    print(f"frame {pose.frame_index}: {names[0]} at {places}; {pose.dropped} dropped so far")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="a run folder of train.py")
    parser.add_argument("source", help="a camera's number, or a video")
    parser.add_argument("--smooth", action="store_true", help="steady the points with a filter")
    parser.add_argument("--animals", type=int, help="how many there are, for a multi-animal model")
    options = parser.parse_args()
    try:
        predictor = Predictor.load(options.run)
        frames = camera(int(options.source)) if options.source.isdecimal() else played(options.source)
        for pose in predictor.stream(frames, newest=True, smooth=options.smooth, animals=options.animals):
            react(pose, predictor.keypoint_names)
    except PosefeedError as error:
        parser.exit(1, f"Error: {error}\n")
    except KeyboardInterrupt:
        print("Stopped.")


if __name__ == "__main__":
    main()
