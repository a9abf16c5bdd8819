"""Which classes a model file may name. This is decided without importing anything, because importing runs code."""

import ast
import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from torch import nn

from posefeed.core.components import targets_in
from posefeed.core.moved_names import current_name
from posefeed.errors import InputError

TRUSTED_MODULES = "POSEFEED_TRUSTED_MODULES"
_LONGEST_CHAIN = 16  # Of base classes and imports that are followed.
_named_by_user: set[str] = set()


def trust(architecture: dict[str, Any]) -> list[str]:
    """Let this process load the classes in the user's own `architecture`. Return those that others would refuse."""
    names = [name for name in targets_in(architecture) if isinstance(name, str)]
    _named_by_user.update(names)
    return [name for name in names if not _is_allowed(name)]


def check_trusted(architecture: dict[str, Any], source: Path) -> None:
    """Raise `InputError` unless each `_target_` in `architecture`, from the model file `source`, may be imported.

    Allowed are the layers of `torch.nn`, the networks of posefeed and of the user's own code, and the modules that
    the environment variable `POSEFEED_TRUSTED_MODULES` lists.
    """
    for name in targets_in(architecture):
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise InputError(f"{source} is damaged: its card names the class {name!r}.")
        if name not in _named_by_user and not _is_allowed(name):
            raise InputError(
                f"{source} asks for {name}, which is not a torch.nn.Module of posefeed or of your own code, so nothing "
                "was imported. If it is yours, run from the folder that holds its file or add that folder to "
                f"PYTHONPATH. If it is a library's and you trust it, set {TRUSTED_MODULES}={name.rpartition('.')[0]}."
            )


def _is_allowed(name: str) -> bool:
    module, _, member = (name := current_name(name)).rpartition(".")
    if any(name.startswith(f"{each.strip()}.") for each in os.environ.get(TRUSTED_MODULES, "").split(",")):
        return True
    if module == "torch.nn" or module.startswith("torch.nn.modules."):
        return _is_network(vars(sys.modules.get(module, nn)).get(member))
    return _is_own(module) and _defines_network(name, _LONGEST_CHAIN)


def _is_network(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _is_own(module: str) -> bool:
    """Return whether `module` is posefeed's, or lies outside Python's own folders and those of installed packages."""
    if module == "__main__" or module.partition(".")[0] == "posefeed":
        return True
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    file = _source_of(module)
    return file is not None and not any(file.is_relative_to(Path(folder).resolve()) for folder in libraries)


def _source_of(module: str) -> Path | None:
    """Find the file of `module` without importing its packages, as `find_spec` alone would."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file).resolve()
    top, *inner = module.split(".")
    spec: ModuleSpec | None = find_spec(top) if top and top != "__main__" else None
    for part in inner:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = PathFinder.find_spec(part, folders) if folders else None
    return Path(spec.origin).resolve() if spec and spec.origin and spec.origin.endswith(".py") else None


def _defines_network(name: str, chain: int) -> bool:
    """Follow a class's bases through the user's source. One from another library is checked once it is imported."""
    module, _, member = name.rpartition(".")
    if module in sys.modules and member in vars(sys.modules[module]):
        return _is_network(vars(sys.modules[module])[member])
    if not module or module.partition(".")[0] in sys.stdlib_module_names or not chain:
        return False
    if not _is_own(module):
        return _source_of(module.partition(".")[0]) is not None
    return any(_defines_network(origin, chain - 1) for origin in _origins(module, member))


def _origins(module: str, member: str) -> list[str]:
    """Return the full names of the base classes of `member`, or the name under which `module` imports it."""
    if not (file := _source_of(module)):
        return []
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError as error:
        raise InputError(f"{file} cannot be imported: {error}") from None
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    imported, everything_from = dict[str, str](), []
    for node in nodes:
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                imported[each.asname or top] = each.name if each.asname else top
        elif isinstance(node, ast.ImportFrom) and node.level <= (package.count(".") + 1 if package else 0):
            source = resolve_name("." * node.level + (node.module or ""), package)
            imported |= {each.asname or each.name: f"{source}.{each.name}" for each in node.names}
            everything_from += [source] * (node.names[0].name == "*")
    if classes := [node for node in nodes if isinstance(node, ast.ClassDef) and node.name == member]:
        bases = [ast.unparse(base).partition(".") for node in classes for base in node.bases]
        return [imported.get(first, f"{module}.{first}") + dot + rest for first, dot, rest in bases]
    origins = [imported[member]] if member in imported else [f"{source}.{member}" for source in everything_from]
    return [origin for origin in origins if _is_own(origin.rpartition(".")[0])]
