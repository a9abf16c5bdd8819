"""`posefeed calibrate` beside aniposelib on calibration-mouse-rig, scored on frames that neither has fitted.

    POSEFEED_DATA=... python benchmarks/calibration.py PYTHON_WITH_ANIPOSELIB

The board rests in frames 0 to 7. Both get videos of frame 0 and the even frames from 8, and are scored on OpenCV's
corners in the odd frames between those. Times are of the whole process, and the two take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from machine import describe

from posefeed.calibration.board import Board
from posefeed.calibration.detection import BoardSearch
from posefeed.formats.calibration import cameras_for
from posefeed.geometry.triangulation import median_error, triangulate
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

FITTED, SCORED, ROUNDS = [0, *range(8, 21, 2)], range(9, 21, 2), 3
PEER = """
import sys
from pathlib import Path
from aniposelib.boards import CharucoBoard
from aniposelib.cameras import CameraGroup
videos = sorted(Path().glob("*.mkv"))
board = CharucoBoard({board_x}, {board_y}, {square_length}, {marker_length}, {marker_bits}, {dict_size})
cameras = CameraGroup.from_names([video.stem for video in videos])
cameras.calibrate_videos([[str(video)] for video in videos], board)
cameras.dump("aniposelib.toml")
"""


def copy_fitted_frames(source: Path, target: Path) -> None:
    """The copy is lossless."""
    with VideoReader(source) as video, av.open(target, "w") as container:
        stream = container.add_stream("libx264", 30, options={"crf": "0", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = video.index.height, video.index.width
        for number in FITTED:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(video.decode(number).to_ndarray(), format="yuv420p"))
            )
        container.mux(stream.encode())


def seconds(line: list[str], folder: str) -> float:
    started = time.perf_counter()
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    root = Path(os.environ["POSEFEED_DATA"], "calibration-mouse-rig").absolute()
    board, videos = (
        Board.read(root / "board.toml"),
        {path.stem.rpartition("_")[2]: path for path in sorted(root.glob("videos/*"))},
    )
    ours = [str(Path(sys.executable).with_name("posefeed")), "calibrate", "input=.", f"board={root / 'board.toml'}"]
    lines = {
        "posefeed": [*ours, "output=posefeed.toml", "overwrite=true"],
        "aniposelib": [str(Path(sys.argv[1]).absolute()), "-c", PEER.format(**board.model_dump())],
    }
    print(describe())
    corners = BoardSearch(list(map(index_video, videos.values())), board)(np.transpose([SCORED] * len(videos)))
    with tempfile.TemporaryDirectory() as scratch:
        for view, path in videos.items():
            copy_fitted_frames(path, Path(scratch, f"{view}.mkv"))
        rounds = [{name: seconds(line, scratch) for name, line in lines.items()} for _ in range(ROUNDS)]
        for name in lines:
            found = triangulate(cameras_for(Path(scratch, f"{name}.toml"), list(videos)), corners)
            world = found.world.reshape(-1, *board.grid, 3)
            square = median_error(np.linalg.norm(np.diff(world, axis=1), axis=-1))
            took = statistics.median(each[name] for each in rounds)
            print(f"{name}: median error {median_error(found.view_errors):.3f} px, square {square:.2f}, {took:.1f} s")
