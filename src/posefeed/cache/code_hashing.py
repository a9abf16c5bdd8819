"""Describing functions, classes and modules by what decides their behaviour, as values that can be hashed.

The user's own code is followed: its bytecode and whatever that refers to. An installed library is known by its
version and the source of the module in question. Line numbers, comments and file paths play no part. Names are given
as bytes, because a string among the settings may be taken for a folder.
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

from posefeed.cache.call_counters import TALLY_TYPES, is_read, names_read
from posefeed.cache.change_detector import ChangeDetector
from posefeed.cache.optional import module_name

# Given a function or class and its attributes, those that count.
Sift = Callable[[FunctionType | type, Mapping[str, Any]], Mapping[str, Any]]

_LIBRARIES = frozenset({"monai", "numpy", "torch", "torchvision"})  # Even when installed from a checkout.
_CODE_AND_DEFAULTS = operator.attrgetter("__code__", "__defaults__")
_SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def describe_function(function: FunctionType, watch: ChangeDetector, sift: Sift) -> tuple[object, ...]:
    code, namespace, cells = _read_code(function.__code__), function.__globals__, function.__closure__ or ()
    free_names = function.__code__.co_freevars
    watch.objects(functools.partial(_CODE_AND_DEFAULTS, function))
    if cells:
        watch.objects(functools.partial(map, _contents, cells))
    held = [_unless_tally(name, _contents(cell), function) for name, cell in zip(free_names, cells, strict=True)]
    captured = tuple(_narrow(value, code.names, watch) for value in held)
    if release := _release(namespace.get("__name__") or ""):
        made_to_order = "<locals>" in function.__code__.co_qualname
        return release, code.digest, (function.__defaults__, captured) if made_to_order else None
    watch.objects(functools.partial(map, namespace.get, code.globals))
    used = [_unless_tally(name, namespace.get(name), function) for name in code.globals]
    references = tuple(_narrow(value, code.names, watch) for value in (*used, *_own_imports(code, namespace)))
    attributes = sift(function, vars(function))
    return code.digest, function.__defaults__, function.__kwdefaults__, attributes, captured, references


def describe_class(kind: type, watch: ChangeDetector, sift: Sift) -> tuple[object, ...]:
    name = describe_name(kind.__module__, kind.__qualname__)
    if _release(kind.__module__):
        return (name,)
    watch.objects(vars(kind).values)
    attributes = sorted(sift(kind, vars(kind)).items())
    members = tuple((key.encode(), _code_of(value)) for key, value in attributes if _counts(key, value))
    return name, kind.__bases__, members, tuple(kind) if issubclass(kind, Enum) else None


def is_own(code: FunctionType | type) -> bool:
    """Whether this is the user's code, which is followed, and not an installed library's."""
    return not _release((code.__module__ if isinstance(code, type) else code.__globals__.get("__name__")) or "")


def describe_module(module: ModuleType) -> bytes:
    return describe_name(module.__name__, "") + (b"" if _release(module.__name__) else _source_digest(module))


def describe_name(module: str | None, name: str) -> bytes:
    return f"{module_name(module or '')}.{name}".encode() + _release(module or "")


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


def _unless_tally(name: str, value: object, function: FunctionType) -> object:
    """None for a variable that this function only adds to. Any function that reads it describes it for itself."""
    return None if type(value) in TALLY_TYPES and not is_read(name, names_read(function.__code__)) else value


def _narrow(
    value: object, names: tuple[str, ...], watch: ChangeDetector, within: tuple[ModuleType, ...] = ()
) -> object:
    """For one of the user's modules, the members that code with these names can reach. Anything else as it is."""
    if not isinstance(value, ModuleType) or _release(value.__name__):
        return value
    if value in within:
        return None
    members = vars(value)
    reached = [name for name in names if name in members]
    watch.objects(functools.partial(map, members.get, reached))
    return tuple((name.encode(), _narrow(members[name], names, watch, (*within, value))) for name in reached)


def _own_imports(code: _Code, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """The user's modules that are imported in the function's body. Libraries are left unloaded."""
    for name, members, level in code.imports:
        if level or not _is_installed(name.partition(".")[0]):
            with suppress(ImportError):
                yield __import__(name, namespace, None, members or (), level)


def _counts(name: str, member: object) -> bool:
    """Whether a class attribute is behaviour or a setting, and not the interpreter's bookkeeping."""
    if name in ("__repr__", "_abc_impl") or isinstance(member, MemberDescriptorType | GetSetDescriptorType):
        return False
    return not (name.startswith("_") and name.endswith("_")) or (callable(member) and not isinstance(member, type))


def _code_of(member: object) -> object:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, property):
        return member.fget, member.fset
    return member.func if isinstance(member, functools.cached_property) else member


@functools.cache
def _release(module: str) -> bytes:
    """What identifies an installed module's code. Empty for the user's own."""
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
    except (ImportError, ValueError):  # The module was made by hand, and has no spec.
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(_SITE_FOLDERS.intersection(Path(place).parts) for place in places)


def _source_digest(module: ModuleType | None) -> bytes:
    source = Path(getattr(module, "__file__", None) or "")
    return xxhash.xxh3_128_digest(source.read_bytes()) if source.suffix == ".py" and source.is_file() else b""
