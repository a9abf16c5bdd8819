"""What differs on Windows: open files, locks, spawned workers, Ctrl-C, paths and the console's encoding."""

import errno
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch

from posefeed import read_tracks
from posefeed.core import files
from posefeed.core.shell import command_line
from posefeed.errors import InputError, describe
from tests.cli.commands import REPOSITORY, before_step, command, predict, train, training
from tests.cli.test_command_line import parsed
from tests.platforms import UNDER_WINE, needs_gloo, windows_only

# This runs a command, presses Ctrl-C in their console once enough files match a glob, and ends as the command did.
PRESS_CTRL_C = """
import ctypes, glob, signal, subprocess, sys, time
pattern, count, *line = sys.argv[1:]
ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
signal.signal(signal.SIGINT, lambda *_: None)
process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=sys.stdout, stderr=sys.stdout)
while len(glob.glob(pattern)) < int(count) and process.poll() is None:
    time.sleep(0.05)
ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
sys.exit(process.wait())
"""


@contextmanager
def open_in_excel(path):
    """Excel lets others read the file, but not write, rename or remove it."""
    import _winapi

    share_reading = 1
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share_reading, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@windows_only
def test_a_file_that_is_open_for_a_moment_is_replaced_afterwards():
    files.write_json(path := Path("a.json"), {"is_new": False})
    threading.Timer(0.3, path.open().close).start()
    files.write_json(path, {"is_new": True})
    assert files.read_record(path) == {"is_new": True}


@windows_only
@pytest.mark.parametrize("options", [(), ("overwrite=true",)])
def test_a_table_that_is_open_in_excel_is_named_and_kept_until_it_is_closed(project, trained, monkeypatch, options):
    monkeypatch.setattr(files, "_SECONDS_FOR_OTHERS_TO_CLOSE", 0.1)
    predict(trained, project / "videos", "stop=10")
    with open_in_excel("out/clip.csv"):
        log = predict(trained, project / "videos", *options, status=1)
    assert re.search(r"clip\.csv cannot be used: .* close it there", log)
    assert len(read_tracks("out/clip.csv")) == 10
    predict(trained, project / "videos", *options)
    assert len(read_tracks("out/clip.csv")) == 40


@windows_only
def test_training_goes_on_while_its_curves_are_open_in_excel(project):
    curves = Path("run/logs/version_0/metrics.csv")
    with (
        ExitStack() as excel,
        before_step(2, lambda _: excel.enter_context(open_in_excel(curves))),
        before_step(5, lambda _: excel.close()),
    ):
        log = train(project, "run", "trainer.val_check_interval=1", steps=7)
    assert log.count("metrics.csv cannot be written") == 1
    assert pd.read_csv(curves).dropna(subset="val/pixel_error_mean")["step"].tolist() == list(range(7))


def test_a_lock_keeps_others_out_until_its_process_is_killed():
    program = """
import os, sys
from pathlib import Path
from posefeed.core.files import file_lock
with file_lock(Path("lock"), "it"):
    print(os.getpid(), flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        pid = int(holder.stdout.readline())
        with pytest.raises(InputError, match="Another process is writing it"), files.file_lock(Path("lock"), "it"):
            pass
        os.kill(pid, 9)
        holder.wait()
    with files.file_lock(Path("lock"), "it"):
        pass


@windows_only
@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        (["loader.num_workers=1"], ["run"]),
        pytest.param(["trainer=ddp", "trainer.devices=2"], ["run"], marks=needs_gloo),
        (["--multirun", "launcher=joblib", "seed=0,1,2"], ["run/0", "run/1"]),
    ],
    ids=["workers", "ranks", "sweep"],
)
def test_ctrl_c_reaches_every_process_and_the_work_is_saved(project, options, jobs):
    arguments = training(project, "run", *options, "trainer.val_check_interval=9999", steps=9999)
    curves = "run/*/logs/*/metrics.csv" if len(jobs) > 1 else "run/logs/*/metrics.csv"
    line = [sys.executable, "-c", PRESS_CTRL_C, curves, str(len(jobs)), sys.executable, REPOSITORY / "train.py"]
    done = subprocess.run(
        [*line, *arguments], capture_output=True, text=True, timeout=900, creationflags=subprocess.CREATE_NO_WINDOW
    )
    assert (done.returncode, "Traceback" in done.stdout) == (130, False), done.stdout + done.stderr
    saved = sorted(Path("run").rglob("last.ckpt"))
    assert [path.parents[1].as_posix() for path in saved] == jobs
    assert all(0 < torch.load(path)["global_step"] < 9999 for path in saved)


@pytest.mark.parametrize(
    "path", [r"C:\data\new\1.10", "D:\\", r"\\server\share\a b", ".\\videos\\", r"\\?\C:\x", r"C:\a (1)\[b]\=c"]
)
def test_drive_letters_and_backslashes_arrive_as_typed(path):
    assert parsed(f"output_dir={path}").value() == path
    assert parsed(f"input=[{path},{path}]").value() == [path, path]
    assert [each.text for each in parsed(f"run_dir={path},{path}", "--multirun").value().list] == [path, path]


@windows_only
@pytest.mark.parametrize("name", ["nul", "Aux", "con.d", "12:30", "why?", "end."])
def test_a_name_that_windows_does_not_allow_is_refused_before_any_work(project, name):
    log = train(project, f"runs/{name}/first", status=1)
    assert f"run_dir is runs\\{name}\\first, but Windows does not allow the name {name!r}" in log
    assert not Path("runs").exists()


def test_a_long_name_in_a_deep_folder(project, trained):
    """Wine cannot resolve a path of over 260 characters, which Windows can with long paths turned on."""
    folder = Path.cwd().joinpath(*[] if UNDER_WINE else ["d" * 100, "e" * 100])
    stem = "v" * (225 - len(str(folder)) if UNDER_WINE else 200)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(project / "videos/clip.MP4", folder / f"{stem}.mp4")
    predict(trained, folder, f"output_dir={folder}", "overlay=true")
    assert len(read_tracks(folder / f"{stem}.csv")) == 40


@windows_only
def test_a_path_that_windows_finds_too_long_is_explained():
    def message(path):
        return describe(FileNotFoundError(errno.ENOENT, "No such file or directory", path))

    assert ["too long" in message("C:\\" + "a" * length) for length in (20, 250)] == [False, True]


def test_letters_that_the_code_page_lacks_are_escaped_in_the_output():
    line = [
        sys.executable,
        "-c",
        "from posefeed.cli.main import main; main()",
        "smooth",
        "input=鼠é.csv",
        "--cfg",
        "job",
    ]
    done = subprocess.run(line, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr
    assert "input: \\u9f20é.csv" in done.stdout.decode("cp1252")


def test_names_in_any_script_survive_training_predicting_and_reporting(project):
    shutil.copytree(project, "鼠")
    table = Path("鼠/CollectedData.csv")
    table.write_bytes(table.read_bytes().replace(b"nose", "нос".encode()))
    Path("鼠/videos/clip.MP4").rename("鼠/videos/動画.mp4")
    train("鼠", "学習", "dataset.labels=CollectedData.csv")
    predict("学習", "鼠/videos", "writers=[csv,h5,slp,overlay]")
    command("report", "input=out")
    assert [read_tracks(f"out/動画.{suffix}").keypoint_names[0] for suffix in ("csv", "h5", "slp")] == ["нос"] * 3
    assert "нос" in Path("out/report.html").read_text(encoding="utf-8")


@windows_only
def test_a_command_in_a_message_is_quoted_for_the_shells_of_windows():
    words = r"root=C:\a\b", r"root=C:\a b", "input=[a,b]", r"\\pc\c$\it's"
    assert command_line(*words) == r"""root=C:\a\b "root=C:\a b" "input=[a,b]" '\\pc\c$\it''s'"""
