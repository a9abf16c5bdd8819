"""Chaining transforms, and marking those whose results may be cached."""

import functools
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from posefeed.cache.optional import is_a
from posefeed.errors import InputError

Transform = Callable[..., Any]
T = TypeVar("T", bound=Transform)
_MARK = "__posefeed_deterministic__"


class Compose:
    """Applies transforms in turn.

    Args:
        transforms: A callable, a sequence of them, or None for no transform.
        map_items: Take a list for several samples, and transform each alone.
    """

    def __init__(self, transforms: Iterable[Transform] | Transform | None = None, *, map_items: bool = True) -> None:
        if callable(transforms) or not isinstance(transforms, Iterable):
            transforms = () if transforms is None else (transforms,)
        self.transforms: tuple[Transform, ...] = tuple(transforms)
        self.map_items = map_items
        for transform in self.transforms:
            _check_callable(transform)

    def __call__(self, sample: Any) -> Any:
        for transform in self.transforms:
            if self.map_items and isinstance(sample, list) and not isinstance(transform, Compose):
                sample = [transform(part) for part in sample]
            else:
                sample = transform(sample)
        return sample

    def __repr__(self) -> str:
        return f"Compose({list(self.transforms)!r}, map_items={self.map_items})"


def deterministic(transform: T) -> T:
    """Promise that a transform's result depends only on its input, its settings and its code, so it may be cached.

    Wraps any callable, or decorates a function, method or class. A subclass has to make the promise for itself.
    """
    _check_callable(transform)
    if isinstance(transform, type):
        with suppress(TypeError):  # A built-in type takes no attributes, and is wrapped like a function.
            setattr(transform, _MARK, True)
            return cast(T, transform)
    if _is_monai_step(transform):  # In a wrapper, MONAI would neither invert nor defer it.
        vars(transform)[_MARK] = True
        return transform
    return cast(T, _Marked(transform))


def is_marked(transform: Transform) -> bool:
    """Return whether `deterministic` was applied to `transform`, to its class or to its `__call__` method."""
    kind = transform if isinstance(transform, type) else type(transform)
    if kind is _Marked or _MARK in vars(kind) or (_is_monai_step(transform) and _MARK in vars(transform)):
        return True
    return isinstance(vars(kind).get("__call__"), _Marked)


def _is_monai_step(transform: object) -> bool:
    """Return True for a MONAI transform, except for a Compose, which is taken apart and would lose its mark."""
    return is_a(transform, "monai.transforms", "Transform") and not is_a(transform, "monai.transforms", "Compose")


def _check_callable(transform: object) -> None:
    if not callable(transform):
        raise InputError(f"A transform must be callable, but {transform!r} is not.")


class _Marked:
    """Wraps a deterministic callable. Attributes are passed through, so that setting one reaches it and the key."""

    __wrapped__: Transform

    def __init__(self, transform: Transform) -> None:
        functools.update_wrapper(self, transform, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Copying or pickling must keep the mark.
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> "_Marked":
        if instance is None or not isinstance(self.__wrapped__, FunctionType):
            return self
        return _Marked(MethodType(self.__wrapped__, instance))

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator this has taken the function's name, so pickle can no longer find the function itself.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return _Marked, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"deterministic({self.__wrapped__!r})"
