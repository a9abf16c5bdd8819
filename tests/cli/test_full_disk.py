import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.commands import command
from tests.generated_tracks import seen, wandering
from tests.marked_videos import write_frames
from tests.platforms import files_limited_to

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def check_one_message(log, capfd):
    gc.collect()  # A file that is still open would complain as it is closed.
    assert log.count("Error") == log.count("cannot be written: File too large") == 1
    assert not capfd.readouterr().err


@pytest.mark.parametrize("to", ["slp", "nwb", "h5", "csv", "overlay"])
def test_converting_ends_with_one_message_and_no_file(to, capfd):
    seen(wandering(60) / 8).to_dataframe().to_csv("day.csv")
    noise = np.random.default_rng(0).integers(0, 255, (60, 48, 64, 3), np.uint8)
    write_frames(Path("day.mp4"), noise, codec="libx264", options={})
    command("convert", "input=day.csv", f"to={to}", "output_dir=roomy")
    (whole,) = Path("roomy").glob("day*")
    for room in (1000, whole.stat().st_size * 9 // 10):
        with files_limited_to(room):
            log = command("convert", "input=day.csv", f"to={to}", "output_dir=full", status=1)
        check_one_message(log, capfd)
        assert f"full/{whole.name} cannot be written" in log
        assert not list(Path("full").rglob("*day*"))


@pytest.mark.parametrize("room", [1000, 10_000])
def test_tracking_ends_with_one_message_and_can_be_repeated(room, capfd):
    seen(wandering(600)).to_dataframe().to_csv("day.csv")
    with files_limited_to(room):
        log = command("track", "input=day.csv", "output_dir=out", status=1)
    check_one_message(log, capfd)
    command("track", "input=day.csv", "output_dir=out")
    assert len(Path("out/day.csv").read_text().splitlines()) == 604


@pytest.mark.slow
def test_the_process_does_not_crash_as_it_exits():
    """HDF5 closes what was left open only then. The errors are kept, as a command keeps its own."""
    seen(wandering(5000)).to_dataframe().to_csv("day.csv")
    program = """
import resource
from pathlib import Path
from posefeed import read_tracks
from posefeed.writers import h5, nwb, slp
tracks, errors = read_tracks("day.csv"), []
tracks.time = tracks.frame_index / 30
for writer in (h5.H5Writer(), nwb.NwbWriter(), slp.SlpWriter()):
    for room in (4000, 150_000, 250_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        try:
            writer.write(tracks, Path("full"))
        except OSError as error:
            errors.append(error)
assert [error.strerror for error in errors] == ["File too large"] * 9
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
