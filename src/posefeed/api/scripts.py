"""Finding train.py and predict.py, so that the commands and the Python functions run the same code."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import posefeed
from posefeed.core.files import existing_file


def load_script(name: str, path: Path | None = None) -> ModuleType:
    """Return a script as a module. It is read afresh so that an edit takes effect in a notebook too.

    Args:
        name: `"train"` or `"predict"`.
        path: The script. None is the one that the wheel ships, or in a clone the clone's own.
    """
    package = Path(posefeed.__file__).parent
    folder = package / "scripts" if (package / "scripts").is_dir() else package.parents[1]
    file = existing_file(path or folder / f"{name}.py", "script")
    spec = spec_from_file_location(f"posefeed_{name}_script", file)
    assert spec is not None
    script = sys.modules[spec.name] = module_from_spec(spec)  # Dataclasses and pickle look a module up by its name.
    exec(compile(file.read_bytes(), file, "exec"), vars(script))  # An import could use bytecode from before an edit.
    return script
