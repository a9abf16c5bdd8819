"""The real client, without a login. What it would upload is read back from its own log."""

import json
import os
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from posefeed.training.wandb import _in_netrc
from tests.cli.commands import signalled_at, train


@pytest.fixture(autouse=True)
def no_login(tmp_path, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, os.fspath(tmp_path / name))
    yield
    wandb.teardown()


def records_in(path):
    """After a 7-byte header, the file is a LevelDB log: records in pieces, in blocks of 32 KiB."""
    data, at, record = path.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def sessions(run_dir):
    """For each time that the run was opened, its records by kind."""
    wandb.teardown()
    for path in sorted(Path(run_dir).glob("wandb/offline-run-*/*.wandb")):
        by_kind = {}
        for record in records_in(path):
            kind = record.WhichOneof("record_type")
            by_kind.setdefault(kind, []).append(getattr(record, kind))
        yield by_kind


def logged(session, key):
    return [
        json.loads(i.value_json) for row in session["history"] for i in row.item if key in (i.key, *i.nested_key[:1])
    ]


@pytest.mark.slow
def test_a_sweep_is_a_group_with_one_run_for_each_job(project):
    log = train(project, "my sweep", "--multirun", "optimizer.lr=0.01,0.02", "logger=wandb")
    assert log.count("W&B is offline: there is no login") == 2
    (first,), (second,) = sessions("my sweep/0"), sessions("my sweep/1")
    assert first["run"][0].run_group == second["run"][0].run_group == "my sweep"
    assert first["run"][0].run_id != second["run"][0].run_id
    config = {
        item.key: json.loads(item.value_json) for record in second["config"] for item in record.update if item.key
    }
    assert config["optimizer"]["lr"] == 0.02
    assert len(logged(second, "val/pixel_error_mean")) == 2
    assert logged(second, "train/loss")
    assert logged(second, "predictions_val")
    assert second["exit"][0].exit_code == 0


def test_a_run_is_closed_when_it_fails_and_continued_when_it_resumes(project):
    with signalled_at(1):
        train(project, "run", "logger=wandb", steps=4, status=130)
    (first,) = Path("run/wandb").glob("offline-run-*")
    first.rename("run/wandb/offline-run-0")  # Its name has only the second in it.
    train(project, "run", "logger=wandb", "resume=true", steps=4)
    before, after = sessions("run")
    assert before["run"][0].run_id == after["run"][0].run_id
    assert (before["exit"][0].exit_code, after["exit"][0].exit_code) == (1, 0)
    assert max(filter(None, logged(before, "step"))) < min(filter(None, logged(after, "step")))


def test_a_server_that_refuses_costs_neither_the_run_nor_the_local_log(project, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        assert "cannot be used" in train(project, "run", "logger=wandb")
        server.shutdown()
    assert len(logged(list(sessions("run"))[-1], "val/pixel_error_mean")) == 2
    assert "val/pixel_error_mean" in Path("run/logs/version_0/metrics.csv").read_text()


@pytest.mark.slow
def test_a_server_that_never_answers_does_not_cost_the_run(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        assert "W&B is offline" in train(project, "run", "logger=wandb")
    assert len(logged(list(sessions("run"))[-1], "val/pixel_error_mean")) == 2


def test_the_default_logger_leaves_wandb_alone(project, monkeypatch):
    monkeypatch.delattr(wandb, "init")
    train(project, "run")
    assert not list(Path().rglob("*wandb*"))


@pytest.mark.parametrize("name", [".netrc", "_netrc"])
def test_a_login_is_found_under_the_name_that_either_system_gives_it(tmp_path, monkeypatch, name):
    monkeypatch.delenv("NETRC")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert not _in_netrc("https://wandb.example")
    (tmp_path / name).write_text(f"machine wandb.example login user password {'0' * 40}")
    assert (_in_netrc("https://wandb.example"), _in_netrc("https://other.example")) == (True, False)
