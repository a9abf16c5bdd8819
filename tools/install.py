"""Install posefeed into the venv of the Python that runs this, with the packages for the right version of CUDA.

The venv remembers its CUDA version and its extras, so a choice made on a login node holds for later commands.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
PYPROJECT, CONSTRAINTS = REPOSITORY / "pyproject.toml", REPOSITORY / "constraints.txt"
USUAL_EXTRAS = {"h5", "onnx", "sweeps", "tensorboard", "wandb"}
FIRST_DRIVER_FOR_CUDA_13 = 580
FIRST_CAPABILITY_FOR_CUDA_13 = 7.5  # torch for CUDA 13 has no kernels for older GPUs, such as the V100 and GTX 1080.
FIRST_CAPABILITY_PAST_CUDA_12 = 10  # The torch below has no kernels for Blackwell.
TORCH_FOR_CUDA_12 = "https://download.pytorch.org/whl/cu126"  # PyPI's torch is built for CUDA 13.


def ask_driver(field: str) -> list[float]:
    """Return the version in nvidia-smi's `field`, as major.minor, for each GPU that reports one."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [float(version) for version in re.findall(r"(?m)^\d+\.\d+", answer)]


def cuda_of_driver() -> int | None:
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


def pip_calls(cuda: int | None, extras: Iterable[str], venv: Path) -> list[list[str]]:
    """Return the arguments of each `pip install`.

    Args:
        cuda: The major version of CUDA, or None. With one, KvikIO and CuPy are added, and JAX gets its GPU plugin.
        extras: The names of the package's extras.
        venv: The venv's folder, in which the pins for CUDA 12 are written.
    """
    extras = sorted({*extras, "gpu"} if cuda else extras)
    jax_plugin = [f"jax[cuda{cuda}]; sys_platform == 'linux'"] if cuda and "jax" in extras else []
    if cuda != 12:
        return [["--constraint", str(CONSTRAINTS), "--editable", f"{REPOSITORY}[{','.join(extras)}]", *jax_plugin]]
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    wanted = project["dependencies"] + [each for extra in extras for each in project["optional-dependencies"][extra]]
    wanted = [each.replace("-cuda130", "-cuda120").replace("-cu13", "-cu12") for each in wanted]
    torch = [each for each in wanted if each.startswith("torch")]
    pins = venv / "constraints-cuda12.txt"
    pins.write_text(
        re.sub(r"(?m)^(nvidia-|cuda-|cupy|(lib)?kvikio|triton|torch(vision)?=).*\n", "", CONSTRAINTS.read_text())
    )
    return [
        ["--index-url", os.environ.get("TORCH_INDEX", TORCH_FOR_CUDA_12), *torch],
        ["--constraint", str(pins), *wanted, *jax_plugin],
        ["--no-deps", "--editable", str(REPOSITORY)],
    ]


def install(venv: Path, cuda: int | None, extras: Iterable[str]) -> None:
    """Install into the running Python, unless nothing has changed since the last time.

    Args:
        venv: That Python's venv, which keeps the record of what was chosen.
        cuda: The major version of CUDA. None takes the recorded one, or else asks the driver.
        extras: The extras to add to the usual and the recorded ones.
    """
    record = venv / "posefeed.json"
    before = json.loads(record.read_text()) if record.exists() else {}
    cuda = cuda or before.get("cuda") or cuda_of_driver()
    if before and (cuda == 12) != (before["cuda"] == 12):
        sys.exit(f"{venv} holds the packages for CUDA {before['cuda'] or 13}. Remove it, to install those for {cuda}.")
    extras = sorted({*USUAL_EXTRAS, *before.get("extras", ()), *extras})
    if (
        unknown := set(extras)
        - (known := tomllib.loads(PYPROJECT.read_text())["project"]["optional-dependencies"]).keys()
    ):
        sys.exit(f"{min(unknown)} is not an extra. Choose from {', '.join(known)}.")
    digest = hashlib.sha256(PYPROJECT.read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()
    if before == (now := {"cuda": cuda, "extras": extras, "digest": digest}):
        return
    target = f"{venv}, for CUDA {cuda}" if cuda else venv
    print(f"Installing posefeed into {target}. The first time, this downloads several GB.", flush=True)
    record.write_text(json.dumps(now | {"digest": None}))  # The choice holds even if pip fails midway.
    for arguments in pip_calls(cuda, extras, venv):
        if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *arguments]).returncode:
            sys.exit("pip failed. Its message is above.")
    record.write_text(json.dumps(now))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cuda", type=int, choices=(12, 13), help="by default, the newest that the driver and GPUs can run"
    )
    parser.add_argument("extras", nargs="*")
    options = parser.parse_args()
    install(Path(sys.prefix), options.cuda, options.extras)
