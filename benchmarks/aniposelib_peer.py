"""aniposelib's `triangulate_optim` on the cases that three_d.py has saved. Run it with the Python of its venv.

PYTHON benchmarks/aniposelib_peer.py FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np
from aniposelib.cameras import CameraGroup

SETTINGS = {
    "aniposelib's defaults": {},
    "Anipose's defaults": {"scale_smooth": 2, "scale_length": 2, "reproj_error_threshold": 5, "n_deriv_smooth": 3},
}

if __name__ == "__main__":
    for number, file in enumerate(sorted(Path(sys.argv[1]).glob("*.case.npz"))):
        case, results = np.load(file), {}
        cameras, points = CameraGroup.load(str(case["calibration"])), case["points"].swapaxes(0, 1).copy()
        if not number:
            cameras.triangulate_optim(points[:, :30].copy(), constraints=case["limbs"])  # This compiles its functions.
        for name, settings in SETTINGS.items():
            started = time.perf_counter()
            results[name] = cameras.triangulate_optim(points.copy(), constraints=case["limbs"], **settings)
            results[f"seconds of {name}"] = time.perf_counter() - started
        # Outliers ruin its own first guess, and its RANSAC fails on a point that no view has.
        started, name = time.perf_counter(), "From our raw points, less smooth"
        results[name] = cameras.optim_points(points, case["raw"], constraints=case["limbs"], scale_smooth=0.5)
        results[f"seconds of {name}"] = time.perf_counter() - started
        np.savez(str(file).replace(".case.", ".peer."), **results)
