"""A printed calibration board: its description in `board.toml`, its corners, and its picture."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.formats.text import read_text

Squares = Annotated[int, Field(ge=3, le=40)]

FEWEST_CORNERS = 8  # That must be seen in a frame.

_PIXELS_PER_SQUARE = 240
_MM_PER_INCH = 25.4
_ANIPOSE_BOARDS = "charuco", "checkerboard"
_ANIPOSE_MARKERS = {
    "board_marker_length": "marker_length",
    "board_marker_bits": "marker_bits",
    "board_marker_dict_number": "dict_size",
}
_PRINTABLE_SQUARE = 2, 300  # Millimetres.


class Board(BaseModel):
    """A ChArUco board, or without `marker_length` a plain chessboard. The names are those of sleap-anipose.

    Attributes:
        board_x: The number of squares across.
        board_y: The number of squares down.
        square_length: A square's side. Its unit becomes that of all 3D points.
        marker_length: A marker's side, in the same unit.
        marker_bits: The number of cells along a marker's side, without its border.
        dict_size: The number of markers in OpenCV's dictionary.
        inverted: Whether it is printed white on black.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    board_x: Squares
    board_y: Squares
    square_length: PositiveFloat
    marker_length: PositiveFloat | None = None
    marker_bits: Literal[4, 5, 6, 7] = 4
    dict_size: Literal[50, 100, 250, 1000] = 1000
    inverted: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the description in the TOML file at `path`, which may be the `config.toml` of an Anipose project."""
        try:
            keys = tomllib.loads(read_text(path, "board description"))
            board = cls.model_validate(_from_anipose(keys["calibration"], path) if "calibration" in keys else keys)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The board description {path} is not valid TOML: {error}.") from None
        except ValidationError as error:
            problems = "; ".join(f"{each['loc'][0]}: {each['msg'].lower()}" for each in error.errors())
            raise InputError(f"{path}: {problems}. The keys are {', '.join(cls.model_fields)}.") from None
        if len(board.corners) < FEWEST_CORNERS:
            raise InputError(f"{path}: the board is too small. It needs {FEWEST_CORNERS} corners between its squares.")
        if not board.marker_length and board.model_fields_set & {"marker_bits", "dict_size"}:
            raise InputError(f"{path} describes markers, but has no marker_length.")
        if board.marker_length and not 0.2 < board.marker_length / board.square_length < 1:
            raise InputError(f"{path}: marker_length must be a little less than square_length, and in the same unit.")
        if board.marker_length and (markers := board.board_x * board.board_y // 2) > board.dict_size:
            raise InputError(f"{path}: the board has {markers} markers, which is more than its dict_size.")
        return board

    def changed(self, **changes: Any) -> Self:
        """Return a board with these `changes` to its attributes."""
        return self.model_copy(update=changes)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of inner corners, where four squares meet."""
        return self.board_y - 1, self.board_x - 1

    @property
    def corners(self) -> np.ndarray:
        """The (C, 3) places of the inner corners on the board, row by row, in its unit."""
        rows, columns = np.indices(self.grid).reshape(2, -1)
        return self.square_length * np.stack([columns + 1.0, rows + 1, 0 * rows], axis=1)

    @property
    def turns(self) -> list[np.ndarray]:
        """The (C,) orders in which a camera may number the corners. A chessboard does not show which way is up."""
        numbers = np.arange(len(self.corners)).reshape(self.grid)
        quarters = [0] if self.marker_length else [0, 1, 2, 3] if self.board_x == self.board_y else [0, 2]
        return [np.rot90(numbers, count).ravel() for count in quarters]

    def charuco(self, *, old_pattern: bool = False) -> Any:
        """Return OpenCV's board. With an even `board_y`, versions before 4.6 drew another, the `old_pattern`."""
        assert self.marker_length is not None
        name = f"DICT_{self.marker_bits}X{self.marker_bits}_{self.dict_size}"
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))
        board = cv2.aruco.CharucoBoard((self.board_x, self.board_y), self.square_length, self.marker_length, dictionary)
        board.setLegacyPattern(old_pattern)
        return board

    def picture(self, side: int, *, old_pattern: bool = False) -> np.ndarray:
        """Return it as uint8 grey, in squares of `side` pixels, with a margin of half a square."""
        if self.marker_length:
            image = self.charuco(old_pattern=old_pattern).generateImage((side * self.board_x, side * self.board_y))
        else:
            image = np.kron(np.indices((self.board_y, self.board_x)).sum(axis=0) % 2, np.full((side, side), 255))
        image = np.pad(image, side // 2, constant_values=255).astype(np.uint8)
        return 255 - image if self.inverted else image

    def draw(self, path: Path) -> bool:
        """Write it to the PDF or PNG file `path`. Return whether it prints true to size, if its unit is millimetres."""
        is_to_size = _PRINTABLE_SQUARE[0] <= self.square_length <= _PRINTABLE_SQUARE[1]
        dpi = _PIXELS_PER_SQUARE * _MM_PER_INCH / self.square_length if is_to_size else 300
        with atomic_path(path) as partial:
            Image.fromarray(self.picture(_PIXELS_PER_SQUARE)).save(
                partial, path.suffix[1:], dpi=(dpi, dpi), quality=100
            )
        return is_to_size


def _from_anipose(table: Any, path: Path) -> dict[str, Any]:
    """Anipose counts a ChArUco board's squares, but a chessboard's inner corners."""
    match table:
        case {"board_type": str(kind), "board_size": [int(across), int(down)]} if kind.lower() in _ANIPOSE_BOARDS:
            is_plain = kind.lower() == "checkerboard"
            names = {"board_square_side_length": "square_length"} | ({} if is_plain else _ANIPOSE_MARKERS)
            own = {ours: table[theirs] for theirs, ours in names.items() if theirs in table}
            return own | {"board_x": across + is_plain, "board_y": down + is_plain}
    raise InputError(f"{path}: [calibration] needs a board_size, and a board_type of {' or '.join(_ANIPOSE_BOARDS)}.")
