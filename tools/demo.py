"""Install posefeed as install.py does, generate the example project, train on it, and predict a video."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

from install import REPOSITORY, install_as_asked

RUN = Path("outputs/demo")
TRACKS = RUN / "videos"
VIDEO = Path("outputs/demo_project/videos/unseen.mp4")
COMMANDS = {
    "train.py": ["experiment=demo", f"run_dir={RUN}"],
    "predict.py": [f"checkpoint={RUN}", f"input={VIDEO}", f"output_dir={TRACKS}", "overlay=true"],
}
RESULTS = {
    TRACKS / "unseen_overlay.mp4": "a video that the model was not trained on, tracked",
    TRACKS / "unseen.csv": "its keypoints",
    RUN / "report.html": "how good the model is",
}


def run_demo(python: Path) -> None:
    """Run the demo afresh with this `python`, and say where to look."""
    try:
        if RUN.exists():
            shutil.rmtree(RUN)
    except OSError as error:
        sys.exit(f"{error.filename} of the last demo cannot be removed: {error.strerror}. Close it, if it is open.")
    signal.signal(signal.SIGINT, lambda *_: None)  # The script gets Ctrl-C too, and needs time to save.
    for script, overrides in COMMANDS.items():
        print("python", script, *overrides, flush=True)
        if status := subprocess.run([python, REPOSITORY / script, *overrides]).returncode:
            sys.exit(status)
    print("\nThe animal and its labels are generated. Look at:")
    for path, content in RESULTS.items():
        print(f"  {path!s:41}{content}")


if __name__ == "__main__":
    run_demo(install_as_asked(__doc__))
