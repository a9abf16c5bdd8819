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
USUAL_EXTRAS = {"h5", "int8", "onnx", "sweeps", "tensorboard", "wandb"}
FIRST_DRIVER_FOR_CUDA_13 = 580
TORCH_FOR_CUDA_12 = "https://download.pytorch.org/whl/cu126"  # PyPI's torch is built for CUDA 13.


def cuda_of_driver() -> int | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        major = int(subprocess.run(query, capture_output=True, text=True, check=True).stdout.partition(".")[0])
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return 13 if major >= FIRST_DRIVER_FOR_CUDA_13 else 12


def pip_calls(cuda: int | None, extras: Iterable[str], venv: Path) -> list[list[str]]:
    """The arguments of each `pip install`. KvikIO and CuPy are only of use where there is CUDA."""
    extras = sorted({*extras, "gpu"} if cuda else extras)
    if cuda != 12:
        return [["--constraint", str(CONSTRAINTS), "--editable", f"{REPOSITORY}[{','.join(extras)}]"]]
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
        ["--constraint", str(pins), *wanted],
        ["--no-deps", "--editable", str(REPOSITORY)],
    ]


def install(venv: Path, cuda: int | None, extras: Iterable[str]) -> None:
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
        if subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", *arguments]).returncode:
            sys.exit("pip failed. Its message is above.")
    record.write_text(json.dumps(now))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", type=int, choices=(12, 13), help="by default, the newest that the driver can run")
    parser.add_argument("extras", nargs="*")
    options = parser.parse_args()
    install(Path(sys.prefix), options.cuda, options.extras)
