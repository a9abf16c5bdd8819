"""What augmentation does to each frame, drawn on the host. The graphs only apply it."""

from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real

import numpy as np

from posefeed.errors import InputError, check_choice
from posefeed.geometry.spaces import Size, affine_about_centre

MEAN = (123.675, 116.28, 103.53)  # ImageNet's, for values from 0 to 255.
STD = (58.395, 57.12, 57.375)
BLUR_WINDOW = 7
CONTRAST_CENTRE = 128.0
NOISE_UNIT = 32.0  # One standard deviation in the int8 noise.

_NOISE_OFFSETS = 1 << 20
_MAX_PATCH = 0.15  # Of the image's height and width.
_WIDE_ROTATION = 45  # In degrees.
_FRACTIONS = ("scale", "stretch", "shift", "brightness", "contrast", "gamma", "colour")
_LARGEST = {"rotation": 360, "any_angle": 1, "flip": 1, "blur": 100, "patches": 1000, "noise": 255, "shot_noise": 255}

# The inputs of the graph's operations, one entry per frame. An operation whose inputs are absent is left out.
#   affine (2, 3)                    from model pixels to augmented pixels
#   gamma (), colour (1, 1, 3)       the power that values from 0 to 1 are raised to, and then each channel's factor
#   brightness, contrast ()          factors
#   blur ()                          sigma in pixels
#   patch_corner, patch_size (2P,)   y, x of each patch to blank
#   noise (H, W, 3), shot (), read_noise ()   int8 unit noise, scaled to a variance of shot * value + read_noise
Draws = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The largest change of each kind. Every draw is uniform up to it, and 0 turns the operation off.

    Attributes:
        rotation: Degrees, either way.
        any_angle: The probability that a frame is turned to any angle instead.
        scale: A fraction: 0.1 draws a factor from 0.9 to 1.1.
        stretch: Like `scale`, but drawn for each axis separately.
        shift: A fraction of the image's height and width.
        flip: The probability of mirroring left and right.
        brightness: A fraction, like `scale`.
        contrast: A fraction, like `scale`.
        gamma: Values from 0 to 1 are raised to a power from `exp(-gamma)` to `exp(gamma)`.
        colour: Like `brightness`, but drawn for each channel separately.
        blur: The sigma of a Gaussian blur in pixels, for half of the frames.
        patches: How many rectangles may be blanked. Each is, with a probability of a half.
        noise: The standard deviation of Gaussian noise, in levels of 255.
        shot_noise: The variance of further noise, for each level of brightness.
        keep_in_view: Whether a turned picture is shrunk until its corners fit, so that turning loses no keypoint. By
            default it is if `rotation` is over 45 degrees.
    """

    rotation: float = 0
    any_angle: float = 0
    scale: float = 0
    stretch: float = 0
    shift: float = 0
    flip: float = 0
    brightness: float = 0
    contrast: float = 0
    gamma: float = 0
    colour: float = 0
    blur: float = 0
    patches: int = 0
    noise: float = 0
    shot_noise: float = 0
    keep_in_view: bool | None = None

    def __post_init__(self) -> None:
        for name in _FRACTIONS:
            if not (_is_number(value := getattr(self, name)) and 0 <= value < 1):
                raise InputError(f"augment.{name} is {value!r}, but must be a fraction of at least 0 and below 1.")
        for name, most in _LARGEST.items():
            if not (_is_number(value := getattr(self, name)) and 0 <= value <= most):
                raise InputError(f"augment.{name} is {value!r}, but must be a number from 0 to {most}.")
        if not isinstance(self.patches, Integral):
            raise InputError(f"augment.patches is {self.patches!r}, but must be a whole number.")
        check_choice("augment.keep_in_view", self.keep_in_view, (True, False, None))

    def draw(self, random: np.random.Generator, size: Size, count: int, *, repeat: int = 1) -> Draws:
        """Draw the augmentation of `count * repeat` frames, for a graph to apply.

        Args:
            random: Where the random numbers come from.
            size: The frames' height and width in pixels.
            count: How many independent draws to make.
            repeat: How often the whole series of draws is repeated, as for the frames of a window. Noise is not
                repeated: every frame gets its own.
        """

        def within(limit: float, *shape: int) -> np.ndarray:
            return random.uniform(-limit, limit, (count, *shape))

        draws: Draws = {}
        if self.rotation or self.any_angle or self.scale or self.stretch or self.shift or self.flip:
            scales = (1 + within(self.scale, 1)) * (1 + within(self.stretch, 2))
            scales[random.random(count) < self.flip, 0] *= -1
            radians, shifts = np.radians(within(self.rotation)), within(self.shift, 2) * size[::-1]
            if self.any_angle:
                radians = np.where(random.random(count) < self.any_angle, within(np.pi), radians)
            if self.rotation > _WIDE_ROTATION if self.keep_in_view is None else self.keep_in_view:
                scales *= _scale_to_fit(size, radians)[:, None]
            draws["affine"] = affine_about_centre(size, radians, scales, shifts)
        if self.gamma or self.colour:
            draws["gamma"], draws["colour"] = np.exp(within(self.gamma)), 1 + within(self.colour, 1, 1, 3)
        if self.brightness or self.contrast:
            draws["brightness"], draws["contrast"] = 1 + within(self.brightness), 1 + within(self.contrast)
        if self.blur:
            draws["blur"] = np.maximum(within(self.blur), 0.1)  # A sigma of 0.1 changes nothing.
        if self.patches:
            shape = (count, self.patches, 2)
            sizes = random.uniform(0, _MAX_PATCH, shape) * size * (random.random((*shape[:2], 1)) < 0.5)
            draws["patch_corner"] = np.floor(random.random(shape) * (size - sizes)).reshape(count, -1)
            draws["patch_size"] = np.floor(sizes).reshape(count, -1)
        if self.noise or self.shot_noise:
            draws["shot"], draws["read_noise"] = np.abs(within(self.shot_noise)), within(self.noise) ** 2
        draws = {name: np.concatenate([values.astype(np.float32)] * repeat) for name, values in draws.items()}
        if "shot" in draws:
            draws["noise"] = _noise_fields(size)[random.integers(_NOISE_OFFSETS, size=count * repeat)]
        return draws


def affines_of(draws: Draws, count: int) -> np.ndarray:
    """Return the (count, 2, 3) affines of the first `count` frames of `draws`, or identities if it has none."""
    return (
        draws["affine"][:count].copy() if "affine" in draws else np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def _scale_to_fit(size: Size, radians: np.ndarray) -> np.ndarray:
    """Return the (N,) largest factors at which a picture of this `size`, turned by (N,) `radians`, fits its frame."""
    return 1 / (np.abs(np.cos(radians)) + np.abs(np.sin(radians)) * max(size) / min(size))


@cache
def _noise_fields(size: Size) -> np.ndarray:
    """Overlapping (H, W, 3) views of one long run of noise. Picking one is far cheaper than drawing a new field."""
    length = size[0] * size[1] * 3
    run = np.random.default_rng(0).standard_normal(length + _NOISE_OFFSETS, np.float32)
    run = np.round(run * NOISE_UNIT).clip(-127, 127).astype(np.int8)
    return np.lib.stride_tricks.sliding_window_view(run, length).reshape(-1, *size, 3)


_WINDOW_DLC = Augmentation(rotation=10, stretch=0.2, brightness=0.25, contrast=0.25, shot_noise=1)
WINDOW_PRESETS = {None: Augmentation(), "default": Augmentation(), "dlc": _WINDOW_DLC, "dlc-top-down": _WINDOW_DLC}
