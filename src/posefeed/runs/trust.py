"""Which classes a model file may name. This is decided without importing anything, because importing runs code."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, TypeGuard

from torch import nn

from posefeed.core.components import targets_in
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
    module, _, member = name.rpartition(".")
    if any(name.startswith(f"{each.strip()}.") for each in os.environ.get(TRUSTED_MODULES, "").split(",")):
        return True
    if module == "torch.nn" or module.startswith("torch.nn.modules."):
        return _is_network(vars(sys.modules.get(module, nn)).get(member))
    return _is_own(_module_and_member(name)[0]) and _defines_network(name, _LONGEST_CHAIN)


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


def _defines_network(name: str, chain: int, *, is_base: bool = False) -> bool:
    """Follow a class's bases through their source files, until one that is already imported decides it."""
    module, member = _module_and_member(name)
    if module in sys.modules and member in vars(sys.modules[module]):
        return _is_network(vars(sys.modules[module])[member])
    if not module or module.partition(".")[0] in sys.stdlib_module_names or not chain:
        return False
    bases, aliases = _origins(module, member)
    # A script that merely imports a library's network does not define one.
    aliases = [alias for alias in aliases if is_base or _is_own(_module_and_member(alias)[0])]
    return any(_defines_network(base, chain - 1, is_base=True) for base in bases) or any(
        _defines_network(alias, chain - 1, is_base=is_base) for alias in aliases
    )


def _module_and_member(name: str) -> tuple[str, str]:
    """Split a dotted name. For a class inside another class, the module is that of the outer one."""
    module, _, member = name.rpartition(".")
    outer_module, _, outer = module.rpartition(".")
    if outer_module and not _source_of(module) and any(_is_class(node, outer) for node in _nodes_of(outer_module)):
        return outer_module, member
    return module, member


def _is_class(node: ast.AST, name: str) -> TypeGuard[ast.ClassDef]:
    return isinstance(node, ast.ClassDef) and node.name == name


def _nodes_of(module: str) -> list[ast.AST]:
    file = _source_of(module)
    try:
        return list(ast.walk(ast.parse(file.read_bytes()))) if file else []
    except SyntaxError as error:
        raise InputError(f"{file} cannot be imported: {error}") from None


def _origins(module: str, member: str) -> tuple[list[str], list[str]]:
    """Return the full names of the base classes of `member`, and of whatever else `module` gives that name to."""
    file, nodes = _source_of(module), _nodes_of(module)
    package = module if file and file.name == "__init__.py" else module.rpartition(".")[0]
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

    def full_names(expressions: Iterable[ast.expr]) -> list[str]:
        parts = (ast.unparse(each).partition(".") for each in expressions if isinstance(each, ast.Name | ast.Attribute))
        return [imported.get(first, f"{module}.{first}") + dot + rest for first, dot, rest in parts]

    bases = full_names(base for node in nodes if _is_class(node, member) for base in node.bases)
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == member)
    aliases = full_names(node.value for node in assignments) + ([imported[member]] if member in imported else [])
    return bases, aliases if aliases or bases else [f"{source}.{member}" for source in everything_from]
