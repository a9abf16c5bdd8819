"""The matrices between RGB and the YCbCr that videos store."""

from functools import cache

import numpy as np

_BT601 = (0.299, 0.114)
# The shares of red and blue in brightness, by the matrix's number in ITU-T H.273. FFmpeg takes the rest for BT.601.
_RED_AND_BLUE = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


@cache
def correction_from_bt601(colour_matrix: int) -> np.ndarray:
    """Return the (3, 3) float32 matrix that mends RGB values which were wrongly decoded with BT.601's matrix.

    Args:
        colour_matrix: The matrix that the video really uses, as `VideoIndex.colour_matrix` numbers it.
    """
    right = _to_ycbcr(*_RED_AND_BLUE.get(colour_matrix, _BT601))
    return np.linalg.solve(right, _to_ycbcr(*_BT601)).astype(np.float32)


def _to_ycbcr(red: float, blue: float) -> np.ndarray:
    luma = np.array([red, 1 - red - blue, blue])
    return np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
