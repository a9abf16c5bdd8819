import pytest

from tests import projects
from tests.cli.commands import train
from tests.filmed_rig import write_rig
from tests.marked_videos import write_frames


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Forty labelled frames, of which `heldout.csv` repeats the last eight, and a video of them."""
    root, points = tmp_path_factory.mktemp("data") / "souris été [2] (a=b), c", projects.make_points(40)
    table = projects.label_table(root, points=points)
    table.to_csv(root / "CollectedData.csv")
    table[-8:].to_csv(root / "heldout.csv")
    (root / "videos").mkdir()
    frames = [projects.render(pose) for pose in points]
    write_frames(root / "videos/clip.MP4", frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return root


@pytest.fixture(scope="session")
def trained(project, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "run [1] é=2"
    split = "dataset.test_labels=heldout.csv", "dataset.split_method=shuffle"
    train(project, run_dir, *split, "image_size=[56,72]", "optimizer.lr=0.02", steps=150)
    return run_dir


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return write_rig(tmp_path_factory.mktemp("rig"))
