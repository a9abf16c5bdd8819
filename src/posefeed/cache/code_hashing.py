"""Describing functions, classes and modules by what decides their behaviour, as values that can be hashed.

The user's own code is followed: its bytecode and whatever that refers to. An installed library is known by its
version and the source of the module in question. Line numbers, comments and file paths play no part. Names are given
as bytes, because any string that a transform holds may be taken for a folder.
"""

import dis
import functools
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import xxhash

from posefeed.cache.call_counters import COUNTER_TYPES, is_read, names_read
from posefeed.cache.change_detector import ChangeDetector
from posefeed.cache.optional import module_name

# Takes a function or class and its attributes, and returns the attributes that belong in the key.
AttributeFilter = Callable[[FunctionType | type, Mapping[str, Any]], Mapping[str, Any]]

_LIBRARIES = frozenset({"monai", "numpy", "torch", "torchvision"})  # Never the user's code, even in a checkout.
_CODE_AND_DEFAULTS = operator.attrgetter("__code__", "__defaults__")
_BOOKKEEPING = frozenset({"__repr__", "__annotate_func__", "_abc_impl"})
_SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def describe_function(
    function: FunctionType, detector: ChangeDetector, without_counters: AttributeFilter
) -> tuple[object, ...]:
    """Return the values that decide what a function does: its bytecode, defaults and the variables that it uses.

    Args:
        function: The function to describe.
        detector: Receives a probe for each part that could be replaced later.
        without_counters: Removes call counters from the function's attributes.
    """
    code, namespace, cells = _read_code(function.__code__), function.__globals__, function.__closure__ or ()
    free_names = function.__code__.co_freevars
    detector.objects(functools.partial(_CODE_AND_DEFAULTS, function))
    if cells:
        detector.objects(functools.partial(map, _contents, cells))
    held = [_unless_counter(name, _contents(cell), function) for name, cell in zip(free_names, cells, strict=True)]
    captured = tuple(_reachable_members(value, code.names, detector) for value in held)
    if version := _library_version(namespace.get("__name__") or ""):
        is_nested = "<locals>" in function.__code__.co_qualname
        return version, code.digest, (function.__defaults__, captured) if is_nested else None
    detector.objects(functools.partial(map, namespace.get, code.globals))
    used = [_unless_counter(name, namespace.get(name), function) for name in code.globals]
    references = tuple(
        _reachable_members(value, code.names, detector) for value in (*used, *_own_imports(code, namespace))
    )
    attributes = without_counters(function, vars(function))
    return code.digest, function.__defaults__, function.__kwdefaults__, attributes, captured, references


def describe_class(kind: type, detector: ChangeDetector, without_counters: AttributeFilter) -> tuple[object, ...]:
    """Return the values that decide what a class does: its name and, for the user's own, its bases and members.

    Args:
        kind: The class to describe.
        detector: Receives a probe for each part that could be replaced later.
        without_counters: Removes call counters from the class's attributes.
    """
    name = describe_name(kind.__module__, kind.__qualname__)
    if _library_version(kind.__module__):
        return (name,)
    detector.objects(vars(kind).values)
    attributes = sorted(without_counters(kind, vars(kind)).items())
    members = tuple((key.encode(), _code_of(value)) for key, value in attributes if _affects_results(key, value))
    return name, kind.__bases__, members, tuple(kind) if issubclass(kind, Enum) else None


def is_own(code: FunctionType | type) -> bool:
    """Return whether `code`, a function or class, is the user's own and not an installed library's."""
    return not _library_version((code.__module__ if isinstance(code, type) else code.__globals__.get("__name__")) or "")


def describe_module(module: ModuleType) -> bytes:
    """Return the name of `module` with a hash of its source, and its version if it is part of a library."""
    return describe_name(module.__name__, "") + (b"" if _library_version(module.__name__) else _source_digest(module))


def describe_name(module: str | None, name: str) -> bytes:
    """Return the dotted name of `name` in `module`, followed by a library's version and a hash of its source."""
    return f"{module_name(module or '')}.{name}".encode() + _library_version(module or "")


class _Code(NamedTuple):
    digest: bytes
    names: tuple[str, ...]  # Of globals and attributes alike.
    globals: tuple[str, ...]
    imports: tuple[tuple[str, tuple[str, ...] | None, int], ...]  # As `__import__` takes them: name, fromlist, level.


@functools.lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> _Code:
    """Nested functions and comprehensions count as part of the code around them."""
    inner = [_read_code(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    used = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imports = [
        (step.argval, steps[index - 1].argval, steps[index - 2].argval)
        for index, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    facts = (
        (sys.implementation.cache_tag, code.co_name, code.co_code, code.co_exceptiontable),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount),
        [_constant_text(constant) for constant in code.co_consts],
    )
    return _Code(
        digest=xxhash.xxh3_128_digest(ascii(facts).encode()),
        names=tuple(sorted({*code.co_names, *(name for part in inner for name in part.names)})),
        globals=tuple(sorted({*used, *(name for part in inner for name in part.globals)})),
        imports=(*imports, *(found for part in inner for found in part.imports)),
    )


def _constant_text(constant: object) -> str:
    if isinstance(constant, CodeType):
        return _read_code(constant).digest.hex()
    return ascii(sorted(map(ascii, constant))) + "set" if isinstance(constant, frozenset) else ascii(constant)


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return None


def _unless_counter(name: str, value: object, function: FunctionType) -> object:
    """Return None for a variable that this function only adds to. A function that reads it will describe it."""
    return None if type(value) in COUNTER_TYPES and not is_read(name, names_read(function.__code__)) else value


def _reachable_members(
    value: object, names: tuple[str, ...], detector: ChangeDetector, within: tuple[ModuleType, ...] = ()
) -> object:
    """Replace a module of the user's by those of its members that are in `names`. Return any other value as it is."""
    if not isinstance(value, ModuleType) or _library_version(value.__name__):
        return value
    if value in within:
        return None
    members = vars(value)
    reached = [name for name in names if name in members]
    detector.objects(functools.partial(map, members.get, reached))
    return tuple(
        (name.encode(), _reachable_members(members[name], names, detector, (*within, value))) for name in reached
    )


def _own_imports(code: _Code, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Yield the user's modules that the function's body imports. Libraries are left unloaded."""
    for name, members, level in code.imports:
        if level or not _is_installed(name.partition(".")[0]):
            with suppress(ImportError):
                yield __import__(name, namespace, None, members or (), level)


def _affects_results(name: str, member: object) -> bool:
    """Return whether a class attribute is a method or a setting, and not the interpreter's bookkeeping."""
    if name in _BOOKKEEPING or isinstance(member, MemberDescriptorType | GetSetDescriptorType):
        return False
    return not (name.startswith("_") and name.endswith("_")) or (callable(member) and not isinstance(member, type))


def _code_of(member: object) -> object:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, property):
        return member.fget, member.fset
    return member.func if isinstance(member, functools.cached_property) else member


@functools.cache
def _library_version(module: str) -> bytes:
    """Return what identifies the code of an installed module, or empty bytes for the user's own."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or module.startswith("posefeed.cache."):
        return b"@fixed"
    if not _is_installed(package):
        return b""
    version = getattr(sys.modules.get(package), "__version__", "")
    return f"@{version}".encode() + _source_digest(sys.modules.get(module))


def _is_installed(package: str) -> bool:
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return True
    try:
        spec = None if module_name(package) == "__main__" else importlib.util.find_spec(package)
    except (ImportError, ValueError):  # The module was created at run time, and has no spec.
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(_SITE_FOLDERS.intersection(Path(place).parts) for place in places)


def _source_digest(module: ModuleType | None) -> bytes:
    source = Path(getattr(module, "__file__", None) or "")
    return xxhash.xxh3_128_digest(source.read_bytes()) if source.suffix == ".py" and source.is_file() else b""
