"""Finding a board's corners in the frames of synchronised videos."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import cv2
import numpy as np

from posefeed.calibration.board import FEWEST_CORNERS, Board
from posefeed.core.console import ProgressBar
from posefeed.core.process import available_cpus
from posefeed.video.index import VideoIndex
from posefeed.video.reader import VideoReader

_PROBES = 6  # Frames of each video in which a wrong description is looked into.
_SIZE_ERROR = 4  # Squares.


class CornerFinder:
    """Call it with a uint8 grey image, for the (C, 2) pixels of the `board`'s corners, or NaN where one is not seen."""

    def __init__(self, board: Board) -> None:
        self._board = board
        patterns = [] if not board.marker_length else [False] if board.board_y % 2 else [False, True]
        self._detectors = [cv2.aruco.CharucoDetector(board.charuco(old_pattern=old)) for old in patterns]

    def __call__(self, image: np.ndarray, markers: Sequence[Any] | None = None) -> np.ndarray:
        """Find the corners in `image`. `markers` are the result of `find_markers`, if that is already known."""
        board = self._board
        corners = np.full((len(board.corners), 2), np.nan)
        if not board.marker_length:
            grid = _chessboard(image, board)
            return grid.reshape(-1, 2) if grid.shape[:2] == board.grid else corners
        outlines, names = self.find_markers(image) if markers is None else markers
        for detector in self._detectors if len(outlines) > 1 else ():
            points, numbers, _, _ = detector.detectBoard(self._positive(image), None, None, outlines, names)
            if numbers is not None and len(numbers) > np.isfinite(corners[:, 0]).sum():
                corners[:] = np.nan
                corners[numbers.ravel().astype(int)] = points.reshape(-1, 2)
        return corners if _fixes_a_pose(board.corners[np.isfinite(corners[:, 0])]) else corners * np.nan

    def find_markers(self, image: np.ndarray) -> Sequence[Any]:
        """Return the outlines and the numbers of the markers in a uint8 grey `image`, as OpenCV gives them."""
        return cv2.aruco.ArucoDetector(self._board.charuco().getDictionary()).detectMarkers(self._positive(image))[:2]

    def _positive(self, image: np.ndarray) -> np.ndarray:
        return 255 - image if self._board.inverted else image


class BoardSearch:
    """A `Search` for the `board` in V `videos`. No frame is searched twice, and one past the end shows nothing."""

    def __init__(self, videos: Sequence[VideoIndex], board: Board) -> None:
        self._videos, self._board = videos, board
        self._found: list[dict[int, np.ndarray]] = [{} for _ in videos]

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Return (F, V, C, 2) pixels of the corners in these (F, V) `frames`, NaN if not seen."""
        new = [
            sorted({number for number in own if 0 <= number < video.frame_count} - found.keys())
            for own, video, found in zip(frames.T.tolist(), self._videos, self._found, strict=True)
        ]

        def search(video: VideoIndex, numbers: list[int], found: dict[int, np.ndarray]) -> None:
            images = _grey_frames(video, numbers, progress.advance)
            found.update(zip(numbers, map(CornerFinder(self._board), images), strict=True))

        with (
            ProgressBar("Finding the board", sum(map(len, new)), "frames") as progress,
            ThreadPoolExecutor(available_cpus()) as pool,
        ):
            list(pool.map(search, self._videos, new, self._found))
        unseen = np.full((len(self._board.corners), 2), np.nan)
        return np.array([[found.get(n, unseen) for n, found in zip(row, self._found, strict=True)] for row in frames])


def better_description(videos: Sequence[VideoIndex], frames: Sequence[int], board: Board) -> Board | None:
    """Return a board that is seen far better than `board` in a few of these `frames` of the `videos`, or None."""
    images = [image for video in videos for image in _grey_frames(video, frames[:: -(-len(frames) // _PROBES)])]
    return _better_charuco(images, board) if board.marker_length else _better_chessboard(images, board)


def _better_chessboard(images: Sequence[np.ndarray], board: Board) -> Board | None:
    rows, columns = max((_chessboard(image, board).shape[:2] for image in images), key=np.prod)
    is_other = rows * columns >= FEWEST_CORNERS and sorted((rows, columns)) != sorted(board.grid)
    return board.changed(board_x=columns + 1, board_y=rows + 1) if is_other else None


def _better_charuco(images: Sequence[np.ndarray], board: Board) -> Board | None:
    """First find the kind of marker and the image that give the most markers, and then the size that they fit."""
    kinds = [
        board.changed(marker_bits=bits, inverted=inverted, dict_size=1000)
        for bits, inverted in product((4, 5, 6, 7), (False, True))
    ]
    sightings = ((kind, image, CornerFinder(kind).find_markers(image)) for kind in kinds for image in images)
    kind, image, markers = max(sightings, key=lambda sighting: len(sighting[2][0]))

    near = [range(max(3, side - _SIZE_ERROR), side + _SIZE_ERROR + 1) for side in (board.board_x, board.board_y)]
    sizes = [(board.board_x, board.board_y), (board.board_y, board.board_x), *sorted(product(*near), key=np.prod)]
    options = [kind.changed(board_x=x, board_y=y) for x, y in sizes]  # In a tie, the first is the likeliest.
    counts = [np.isfinite(CornerFinder(each)(image, markers)[:, 0]).sum() for each in options]
    if max(counts) <= max(FEWEST_CORNERS, 2 * np.isfinite(CornerFinder(board)(image)[:, 0]).sum()):
        return None
    return options[int(np.argmax(counts))].changed(dict_size=board.dict_size)


def _grey_frames(
    video: VideoIndex, frames: Sequence[int], advance: Callable[[], None] = lambda: None
) -> Iterator[np.ndarray]:
    with VideoReader(video) as reader:
        for number in frames:
            yield cv2.cvtColor(np.ascontiguousarray(reader[number]), cv2.COLOR_RGB2GRAY)
            advance()


def _chessboard(image: np.ndarray, board: Board) -> np.ndarray:
    """Return the (rows, columns, 2) inner corners of whatever chessboard is there, numbered as seen from its front."""
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_NORMALIZE_IMAGE
    is_found, points, cells = cv2.findChessboardCornersSBWithMeta(image, (3, 3), flags)
    if not is_found:
        return np.empty((0, 0, 2))
    grid = points.reshape(*cells.shape, 2).astype(float)
    grid = grid if grid.shape[:2] == board.grid else grid.swapaxes(0, 1)
    return grid if np.linalg.det(np.stack([grid[0, -1], grid[-1, 0]]) - grid[0, 0]) > 0 else grid[::-1]


def _fixes_a_pose(corners: np.ndarray) -> bool:
    """A row of corners leaves the board free to turn about it, so two rows and two columns must have several each."""
    return len(corners) >= FEWEST_CORNERS and all(
        (np.unique(corners[:, axis], return_counts=True)[1] > 1).sum() > 1 for axis in (0, 1)
    )
