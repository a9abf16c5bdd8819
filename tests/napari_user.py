"""What a person does in napari-deeplabcut, through its own reader and writer. Run it with that venv's Python.

With a folder and points, it places those for every animal. With only a folder, it accepts the model's points.
"""

import json
import sys
from pathlib import Path

import numpy as np
from napari_deeplabcut import _reader
from napari_deeplabcut._writer import write_hdf_napari_dlc
from napari_deeplabcut.core.provenance import build_gt_save_target

_reader.maybe_install_keypoint_controls_autostart = lambda: None  # It opens a window.
folder = Path(sys.argv[1]).absolute()
(_, images, _), *layers = _reader.get_folder_parser(str(folder))(None)

if len(sys.argv) > 2:
    config = str(folder.parents[1] / "config.yaml")
    ((_, layer, _),) = _reader.get_config_reader(config)(config)
    header = layer["metadata"]["header"]
    clicks = [
        (frame, y, x, name, animal)
        for frame, pose in enumerate(json.loads(sys.argv[2]))
        for animal in header.individuals
        for name, (x, y) in zip(header.bodyparts, pose, strict=True)
    ]
    points, (*_, names, animals) = np.array([click[:3] for click in clicks]), zip(*clicks, strict=True)
    layer["properties"] = {"label": list(names), "id": list(animals), "likelihood": [1.0] * len(clicks)}
    layer["metadata"] |= {key: images["metadata"][key] for key in ("paths", "root")}
else:
    ((points, layer, _),) = (each for each in layers if each[1]["name"].startswith("machinelabels"))
    layer["metadata"]["save_target"] = build_gt_save_target(str(folder), "lab")
assert write_hdf_napari_dlc("__dlc__.h5", points, layer)
