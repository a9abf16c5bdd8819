"""Files that are handed on say what is true of their own recording, and nothing of the user's folders."""

import json
import shutil
from pathlib import Path

import h5py
import pytest
import sleap_io

from posefeed.jobs.converting import recording_names
from tests.cli.commands import command, predict
from tests.generated_tracks import seen, wandering

OF_ONE = ["subject.subject_id=m7", "session.session_id=first", "session.session_start_time=2024-03-01T14:30:00+01:00"]


def save(path, **record):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    seen(wandering(20)).to_dataframe().to_csv(path)
    if record:
        record |= {"table_bytes": Path(path).stat().st_size, "frame_rate": 30}
        Path(path).with_suffix(".json").write_text(json.dumps(record))
    return Path(path)


def to_nwb(detail, **options):
    arguments = "input=in", "to=nwb", "output_dir=out", "frames_per_second=30", f"writers.nwb.{detail}"
    return command("convert", *arguments, **options)


@pytest.mark.parametrize("detail", OF_ONE)
def test_one_recordings_details_are_not_given_to_another(detail):
    save("in/m7.csv"), save("in/m8.csv")
    assert "of one recording, but input has 2: m7, m8" in to_nwb(detail, status=1)
    assert not list(Path().rglob("*.nwb"))


def test_nor_while_predicting_in_shards(project, trained):
    Path("videos").mkdir()
    for name in ("m7", "m8"):
        shutil.copy(project / "videos/clip.MP4", f"videos/{name}.mp4")
    log = predict(trained, "videos", "writers=[csv,nwb]", f"writers.nwb.{OF_ONE[0]}", "num_shards=2", status=1)
    assert "of one recording, but input has 2: m7, m8" in log


def test_what_animals_have_in_common_reaches_them_all():
    save("in/m7.csv"), save("in/m8.csv")
    to_nwb("subject.strain=C57")
    with h5py.File("out/m8.nwb") as file:
        assert {name: value[()] for name, value in file["general/subject"].items()} == {"strain": b"C57"}


def test_the_views_of_a_session_are_one_recording():
    views = [save(f"mon/day_{view}.csv", view=view) for view in ("top", "side")]
    assert recording_names(views) == ["day"]
    assert recording_names([*views, save("tue/day_top.csv", view="top")]) == ["day", "day"]


def test_converted_files_have_names_and_hashes_but_no_folders():
    members = [{"path": "/home/alice/run/model.safetensors", "xxh3": "c0ffee"}, {"path": r"C:\alice\other.safetensors"}]
    save("alice/day.csv", video={"path": "/home/alice/day.mp4"}, model={"members": members})
    command("convert", f"input={Path('alice').absolute()}", "to=[nwb,slp,h5]", "output_dir=out")
    assert [path.name for path in Path("out").glob("day.*") if b"alice" in path.read_bytes()] == []
    assert all(word in Path("out/day.nwb").read_bytes() for word in (b"day.mp4", b"model.safetensors", b"c0ffee"))
    assert sleap_io.load_slp("out/day.slp").provenance["model"]["members"][0]["xxh3"] == "c0ffee"


def test_reports_name_no_folder(trained):
    table = save("alice/out/day.csv", video={"path": "/home/alice/day.mp4"}, calibration="/home/alice/rig.toml")
    table.with_name("bad.csv").write_text("scorer,a\nbodyparts,b\ncoords,x\n0,text\n")
    for job in range(2):
        config = Path(shutil.copytree(trained, f"alice/sweep/{job}"), "config.yaml")
        config.write_text(config.read_text().replace("init_from: null", f"init_from: /home/alice/start{job}"))
    for folder, words in (("out", ["day.mp4", "bad.csv", "rig.toml"]), ("sweep", ["start1"]), ("sweep/0", ["RUN"])):
        command("report", f"input={Path('alice', folder).absolute()}", "overwrite=true")
        page = Path("alice", folder, "report.html").read_text()
        assert all(word in page for word in words)
        assert "/alice" not in page
        assert "souris" not in page
