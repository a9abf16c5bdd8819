"""Install posefeed with the packages for the right version of CUDA, into the clone's .venv.

The venv remembers its CUDA version and its extras, so a choice made on a login node holds for later commands.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from venv import create

try:
    import tomllib
except ModuleNotFoundError:
    sys.exit(f"posefeed needs Python 3.11 or later, and this is {sys.version.split()[0]}. Run it with a newer one.")

REPOSITORY = Path(__file__).resolve().parents[1]
PYPROJECT, CONSTRAINTS = REPOSITORY / "pyproject.toml", REPOSITORY / "constraints.txt"
USUAL_EXTRAS = {"h5", "onnx", "sweeps", "tensorboard", "wandb"}
FIRST_DRIVER_FOR_CUDA_13 = 580
FIRST_CAPABILITY_FOR_CUDA_13 = 7.5  # torch for CUDA 13 has no kernels for older GPUs, such as the V100 and GTX 1080.
FIRST_CAPABILITY_PAST_CUDA_12 = 10  # The torch below has no kernels for Blackwell.
TORCH_INDEXES = "https://download.pytorch.org/whl"
TORCH_BUILDS = {12: "cu126", 13: "cu130", "none": "cpu"}

Cuda = Literal[12, 13, "none"]


def ask_driver(field: str) -> list[float]:
    """Return the version in nvidia-smi's `field`, as major.minor, for each GPU that reports one."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [float(version) for version in re.findall(r"(?m)^\d+\.\d+", answer)]


def cuda_of_driver() -> Cuda | None:
    """Return the newest major version of CUDA that the driver and every GPU can run, or None without a driver."""
    if not (drivers := ask_driver("driver_version")):
        return None
    if (
        drivers[0] < FIRST_DRIVER_FOR_CUDA_13
        and max(ask_driver("compute_cap"), default=0) >= FIRST_CAPABILITY_PAST_CUDA_12
    ):
        sys.exit(
            f"This GPU needs torch for CUDA 13, and so driver {FIRST_DRIVER_FOR_CUDA_13} or later. Update the driver."
        )
    has_old_gpu = any(capability < FIRST_CAPABILITY_FOR_CUDA_13 for capability in ask_driver("compute_cap"))
    return 12 if has_old_gpu or drivers[0] < FIRST_DRIVER_FOR_CUDA_13 else 13


def cuda_on_pypi() -> Cuda:
    """Return the version of CUDA that PyPI's torch is built for on this platform."""
    return 13 if sys.platform == "linux" else "none"


def pip_calls(cuda: Cuda | None, extras: Iterable[str], venv: Path) -> list[list[str]]:
    """Return the arguments of each `pip install`.

    Args:
        cuda: The major version of CUDA, which adds KvikIO and CuPy, and gives JAX its GPU plugin. "none" leaves out
            every package for a GPU, and None takes what PyPI gives.
        extras: The names of the package's extras.
        venv: The venv's folder, in which the pins are written if they differ from constraints.txt.
    """
    has_gpu = cuda in (12, 13)
    extras = sorted({*extras, "gpu"} if has_gpu else extras)
    jax_plugin = [f"jax[cuda{cuda}]; sys_platform == 'linux'"] if has_gpu and "jax" in extras else []
    if cuda is None or cuda == cuda_on_pypi():
        return [["--constraint", str(CONSTRAINTS), "--editable", f"{REPOSITORY}[{','.join(extras)}]", *jax_plugin]]
    project, pins, build = read_project(), CONSTRAINTS.read_text(), TORCH_BUILDS[cuda]
    wanted = project["dependencies"] + [each for extra in extras for each in project["optional-dependencies"][extra]]
    # Naming the build makes pip replace a torch of the same version from PyPI.
    torch = [f"{pin}+{build}" for pin in re.findall(r"(?m)^torch(?:vision)?==.*", pins)]
    if cuda == 12:
        wanted = [each.replace("-cuda130", "-cuda120").replace("-cu13", "-cu12") for each in wanted]
        torch = [each for each in wanted if each.startswith("torch")]  # The pinned one need not exist for CUDA 12.
    elif cuda == "none":
        wanted = [each for each in wanted if not each.startswith(("nvidia-", "kvikio"))]
    other_pins = venv / "constraints.txt"
    other_pins.write_text(re.sub(r"(?m)^(nvidia-|cuda-|cupy|(lib)?kvikio|triton|torch(vision)?=).*\n", "", pins))
    return [
        ["--index-url", os.environ.get("TORCH_INDEX", f"{TORCH_INDEXES}/{build}"), *torch],
        ["--constraint", str(other_pins), *wanted, *jax_plugin],
        ["--no-deps", "--editable", str(REPOSITORY)],
    ]


def read_project() -> dict[str, Any]:
    """Return the table of pyproject.toml that has the dependencies and the extras."""
    return tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]


def python_of(venv: Path) -> Path:
    """Return where the `venv` has its Python."""
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def install(venv: Path, cuda: Cuda | None, extras: Iterable[str]) -> None:
    """Install posefeed, unless nothing has changed since the last time.

    Args:
        venv: Where to install it. The venv keeps the record of what was chosen.
        cuda: The major version of CUDA, or "none". None takes the recorded one, or else asks the driver.
        extras: The extras to add to the usual and the recorded ones.
    """
    record = venv / "posefeed.json"
    before = json.loads(record.read_text()) if record.exists() else {}
    cuda = cuda or before.get("cuda") or cuda_of_driver()
    held, needed = (each or cuda_on_pypi() for each in (before.get("cuda"), cuda))
    if before and held != needed:
        sys.exit(f"{venv} holds the packages for {name_of(held)}. Remove it, to install those for {name_of(needed)}.")
    extras = sorted({*USUAL_EXTRAS, *before.get("extras", ()), *extras})
    if unknown := set(extras) - (known := read_project()["optional-dependencies"]).keys():
        sys.exit(f"{min(unknown)} is not an extra. Choose from {', '.join(known)}.")
    digest = hashlib.sha256(PYPROJECT.read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()
    if before == (now := {"cuda": cuda, "extras": extras, "digest": digest}):
        return
    print(f"Installing posefeed into {venv}, for {name_of(needed)}. The first time, this takes minutes.", flush=True)
    record.write_text(json.dumps(now | {"digest": None}))  # The choice holds even if pip fails midway.
    for arguments in pip_calls(cuda, extras, venv):
        if subprocess.run([python_of(venv), "-m", "pip", "install", "--quiet", *arguments]).returncode:
            sys.exit("pip failed. Its message is above.")
    record.write_text(json.dumps(now))


def name_of(cuda: Cuda) -> str:
    """Return what the packages of this choice are for, in a message."""
    return "the CPU alone" if cuda == "none" else f"CUDA {cuda}"


def install_as_asked(description: str | None) -> Path:
    """Install what the command line asks for, and return the venv's Python. A venv that is active is left alone."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--cuda",
        type=lambda text: int(text) if text.isdecimal() else text,
        choices=TORCH_BUILDS,
        help="by default, the newest that the driver and GPUs can run; none leaves out the packages for a GPU",
    )
    parser.add_argument("--venv", type=Path, default=REPOSITORY / ".venv", help="it is created if it is missing")
    parser.add_argument("extras", nargs="*")
    options = parser.parse_args()
    if not python_of(venv := options.venv.absolute()).exists():
        create(venv, with_pip=True, symlinks=sys.platform != "win32")
    install(venv, options.cuda, options.extras)
    return python_of(venv)


if __name__ == "__main__":
    install_as_asked(__doc__)
