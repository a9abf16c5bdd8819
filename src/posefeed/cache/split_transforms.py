"""Splitting a transform into the part that is cached and the part that runs on every access."""

import copy
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from posefeed.cache.optional import is_a, loaded
from posefeed.cache.transforms import Compose, Transform, is_marked

Transforms = Iterable[Transform] | Transform | None

# These are listed by name because torchvision does not mark its random transforms, such as GaussianBlur and JPEG.
_TORCHVISION_DETERMINISTIC = frozenset(
    {
        *("CenterCrop", "FiveCrop", "TenCrop", "Pad", "Resize", "UniformTemporalSubsample", "Identity"),
        *("ConvertImageDtype", "PILToTensor", "ToDtype", "ToImage", "ToPILImage", "ToPureTensor", "ToTensor"),
        *("Grayscale", "RGB", "LinearTransformation", "Normalize"),
        *("ClampBoundingBoxes", "ConvertBoundingBoxFormat", "SanitizeBoundingBoxes", "SetClampingMode"),
        *("ClampKeyPoints", "SanitizeKeyPoints"),
        *("ImageClassification", "ObjectDetection", "SemanticSegmentation", "VideoClassification"),
    }
)


class SplitTransforms:
    """A transform, split before its first step that is not known to be deterministic.

    Args:
        transform: A callable, a sequence of them, or a Compose of ours, MONAI's or torchvision's.

    Attributes:
        transform: The whole transform as a Compose, MONAI's or ours.
        cached: A Compose of the same kind with the leading deterministic steps.
        rest: A Compose of the same kind with the other steps.
    """

    # Slots hide `rest` from MONAI's DataLoader, which would find it in a __dict__ and seed it a second time.
    __slots__ = ("_layout", "cached", "rest", "transform")

    def __init__(self, transform: Transforms) -> None:
        self.transform = _as_compose(transform)
        self._layout = _layout(self.transform)
        chain = self.transform if _runs_in_turn(self.transform) else Compose([self.transform], map_items=False)
        steps = list(_flatten(chain))
        count = next((index for index, step in enumerate(steps) if not is_deterministic(step)), len(steps))
        self.cached = _with_steps(chain, steps[:count])
        self.rest = _with_steps(chain, steps[count:])

    def describes(self, transform: object) -> bool:
        """Return whether `transform` is the one that was split, and still has the same steps and options."""
        return transform is self.transform and _layout(transform) == self._layout


def is_deterministic(step: Any) -> bool:
    """Return whether the transform `step` is marked, or otherwise known, to be free of randomness."""
    if is_marked(step):
        return True
    if (parts := _parts(step)) is not None:
        return all(map(is_deterministic, parts))
    if _from_torchvision(step):
        return type(step).__name__ in _TORCHVISION_DETERMINISTIC
    if is_a(step, "monai.transforms", "Transform") and not is_a(step, "monai.transforms", "RandomizableTrait"):
        return not any(map(_is_known_random, _members(step)))
    return False


def _parts(step: Any) -> Iterable[Transform] | None:
    """Return the callables in a container that adds no randomness of its own, or None for any other step."""
    if _runs_in_turn(step) or _from_torchvision(step, "Compose"):
        return step.transforms
    if _from_torchvision(step, "Lambda"):
        return [step.lambd]
    if type(step) is torch.nn.Sequential:
        return step
    if type(step) is functools.partial:
        return [step.func]
    return None


def _members(step: object) -> Iterator[object]:
    for value in vars(step).values():
        yield from value if isinstance(value, list | tuple) else [value]


def _is_known_random(member: object) -> bool:
    """Find augmentation inside a MONAI wrapper that calls itself deterministic, such as TorchVision or Lambda."""
    known = _from_monai(member) or _from_torchvision(member) or type(member).__name__.startswith("Rand")
    return known and not is_deterministic(member)


def _from_monai(step: object) -> bool:
    return is_a(step, "monai.transforms", "Transform") or is_a(step, "monai.transforms", "RandomizableTrait")


def _from_torchvision(step: object, name: str | None = None) -> bool:
    kind = type(step)
    return callable(step) and kind.__module__.startswith("torchvision.transforms") and name in (None, kind.__name__)


def _runs_in_turn(step: object) -> bool:
    """Return True for a plain Compose, but not for a subclass that chooses among its transforms, such as OneOf."""
    chains = (Compose, loaded("monai.transforms", "Compose"))
    return any(chain and isinstance(step, chain) and type(step).__call__ is chain.__call__ for chain in chains)


def _as_compose(transform: Any) -> Any:
    """A chain with any of MONAI's transforms becomes MONAI's Compose, which alone can seed, defer and invert them."""
    if is_a(transform, "monai.transforms", "Compose"):
        return transform
    if _from_torchvision(transform, "Compose") or type(transform) is torch.nn.Sequential:
        transform = Compose(list(_parts(transform) or ()), map_items=False)
    elif not (isinstance(transform, Compose) and _runs_in_turn(transform)):
        transform = Compose(transform)
    steps = list(_flatten(transform))
    if any(map(_from_monai, steps)):
        return loaded("monai.transforms", "Compose")(steps, map_items=transform.map_items)
    return transform


def _flatten(chain: Any) -> Iterator[Transform]:
    """Yield the steps, with nested chains opened where that changes nothing. MONAI's `flatten` would reseed them."""
    eager = getattr(chain, "lazy", False) is False
    for step in chain.transforms:
        if eager and type(step) is type(chain) and _options(step) == _options(chain):
            yield from _flatten(step)
        else:
            yield step


def _options(chain: Any) -> tuple[object, ...]:
    return chain.map_items, getattr(chain, "unpack_items", False), getattr(chain, "lazy", False)


def _layout(chain: Any) -> tuple[object, ...]:
    return tuple(chain.transforms), _options(chain)


def _with_steps(chain: Any, steps: list[Transform]) -> Any:
    part = copy.copy(chain)
    part.transforms = tuple(steps)
    return part
