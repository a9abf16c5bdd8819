import errno
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from posefeed.cache import PersistentDataset, deterministic, entry, verify
from tests.cache.helpers import Counted, assert_same, entries, flip_bit, marked_ramp, one_warning, ramp
from tests.platforms import files_limited_to, needs_posix_files

NOBODY = 65534


def other_entry(path):
    PersistentDataset([2], marked_ramp, path.parent / "other")[0]
    entries(path.parent / "other")[0].replace(path)


def named_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "cut in the header": lambda path: os.truncate(path, 100),
    "cut in the data": lambda path: os.truncate(path, path.stat().st_size - 1),
    "longer": lambda path: os.truncate(path, path.stat().st_size + 1),
    "bit in the length": lambda path: flip_bit(path, 6),
    "bit in the header": lambda path: flip_bit(path, path.read_bytes().index(b"number")),
    "bit in the data": lambda path: flip_bit(path, -1),
    "text": lambda path: path.write_text("not an entry"),
    "other safetensors": lambda path: safetensors.torch.save_file({"tensor.0": torch.ones(2000)}, path),
    "other entry": other_entry,
    "named pipe": named_pipe,
}


@pytest.mark.parametrize(
    "damage", [pytest.param(name, marks=[needs_posix_files] if "pipe" in name else []) for name in DAMAGE]
)
def test_damage_after_a_verified_read_is_rebuilt_with_one_warning(damage, cache):
    transform = Counted()
    dataset = PersistentDataset([1], transform, cache)
    dataset[0], dataset[0]
    DAMAGE[damage](*entries(cache))
    with one_warning("is being rebuilt"):
        assert_same([dataset[0], dataset[0]], [ramp(1), ramp(1)])
    assert transform.calls == 2


def test_no_byte_of_an_entry_can_change_unnoticed(cache):
    PersistentDataset([1], Counted(lambda number: ramp(number, 4)), cache)[0]
    (path,) = entries(cache)
    for offset in [*range(450), *range(4090, path.stat().st_size)]:
        flip_bit(path, offset)
        assert verify(cache).damaged == [path], offset
        flip_bit(path, offset)
    assert verify(cache).damaged == []


def test_silent_damage_to_many_entries_is_caught_on_the_first_read_with_one_warning(cache):
    PersistentDataset(range(3), marked_ramp, cache).warm()
    for path in entries(cache):
        flip_bit(path, 5000, keep_time=True)
    with one_warning("its data does not match its checksum"):
        assert_same(list(PersistentDataset(range(3), marked_ramp, cache)), [ramp(0), ramp(1), ramp(2)])
    assert verify(cache).damaged == []


@pytest.mark.parametrize("offset", [4096, 4096 + 2**21 + 1, 4096 + 2**21 + 2, -6, -1])
def test_silent_damage_anywhere_in_a_large_entry_is_caught_on_the_first_read(offset, cache):
    sample = [np.arange(2**20 + 1, dtype=np.int32), np.empty(0), np.arange(5, dtype=np.uint8)]
    transform = Counted(lambda _: sample)
    dataset = PersistentDataset([0], transform, cache, hash_transform=None)
    assert_same([dataset[0], dataset[0], dataset[0]], [sample] * 3)
    assert transform.calls == 1
    flip_bit(*entries(cache), offset, keep_time=True)
    with one_warning("its data does not match its checksum"):
        assert_same(PersistentDataset([0], transform, cache, hash_transform=None)[0], sample)


def test_the_checksum_is_verified_once_until_the_file_changes(cache, monkeypatch):
    dataset = PersistentDataset([1], marked_ramp, cache)
    dataset.warm()
    checks = []
    monkeypatch.setattr(entry.Entry, "check", lambda self, data: checks.append(self.path))
    dataset[0], dataset[0], dataset[0]
    assert len(checks) == 1
    os.utime(*entries(cache), (1000, 1000))
    dataset[0], dataset[0]
    assert len(checks) == 2


def test_only_a_header_equal_to_the_one_verified_last_is_not_read_again(cache, monkeypatch):
    shapes = [(3, 2), (2, 3), (2, 3)]
    dataset = PersistentDataset(range(3), deterministic(lambda number: np.full(shapes[number], number)), cache)
    list(dataset), list(dataset)
    read_header, reads = entry.Entry._read_header, []
    monkeypatch.setattr(entry.Entry, "_read_header", lambda self: reads.append(self.path) or read_header(self))
    assert_same(dataset.__getitems__([0, 1, 2]), [np.full(shape, number) for number, shape in enumerate(shapes)])
    assert len(reads) == 1


def test_a_large_entry_is_read_without_preadv_as_on_windows(cache, monkeypatch):
    monkeypatch.setattr(entry, "_MAX_BUFFERS", 0)
    monkeypatch.delattr(os, "preadv", raising=False)
    sample = [np.arange(2**21, dtype=np.int32), np.ones(3)]
    dataset = PersistentDataset([0], deterministic(lambda _: sample), cache, hash_transform=None)
    assert_same([dataset[0], dataset[0], dataset[0]], [sample] * 3)


def test_a_folder_under_an_entrys_name_is_left_alone(cache):
    dataset = PersistentDataset([1], marked_ramp, cache)
    dataset[0]
    (path,) = entries(cache)
    path.unlink()
    path.mkdir()
    with one_warning("Samples cannot be stored"):
        assert_same([dataset[0], dataset[0]], [ramp(1), ramp(1)])
    assert list(cache.iterdir()) == [path]


def test_the_folder_may_be_deleted_under_a_dataset(cache):
    dataset = PersistentDataset([1], marked_ramp, cache)
    dataset[0]
    shutil.rmtree(cache)
    assert_same(dataset[0], ramp(1))
    assert len(entries(cache)) == 1


def test_a_write_that_runs_out_of_room_leaves_nothing_and_later_ones_succeed(cache):
    dataset = PersistentDataset(range(3), marked_ramp, cache)
    with files_limited_to(6000), one_warning("File too large"):
        samples = list(dataset)
    assert_same(samples, [ramp(0), ramp(1), ramp(2)])
    assert list(cache.iterdir()) == []
    dataset[0]
    assert len(entries(cache)) == 1


@contextmanager
def read_only(folder):
    """Permissions do not bind root, so root becomes somebody else for a while."""
    user = os.geteuid()
    folder.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.mark.parametrize("max_bytes", [None, 10**6])
@needs_posix_files
def test_a_read_only_folder_serves_what_it_has_and_warns_once_about_the_rest(max_bytes):
    with tempfile.TemporaryDirectory() as name:
        transform = Counted()
        dataset = PersistentDataset(range(3), transform, name, max_bytes=max_bytes)
        dataset[0]
        with one_warning("Permission denied"), read_only(Path(name)):
            samples = list(dataset)
    assert_same(samples, [ramp(0), ramp(1), ramp(2)])
    assert transform.calls == 3


@needs_posix_files
def test_a_folder_that_cannot_be_created():
    with tempfile.TemporaryDirectory() as name, one_warning("Permission denied"), read_only(Path(name)):
        samples = list(PersistentDataset(range(2), marked_ramp, Path(name, "cache")))
    assert_same(samples, [ramp(0), ramp(1)])


@needs_posix_files
def test_a_file_system_without_locks_links_or_settable_times(cache, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.ENOLCK, "No locks available")

    for name in ("fcntl.flock", "fcntl.lockf", "fcntl.fcntl", "os.link", "os.utime"):
        monkeypatch.setattr(name, refuse)
    transform = Counted()
    dataset = PersistentDataset([1], transform, cache, max_bytes=10**6)
    assert_same([dataset[0], dataset[0]], [ramp(1), ramp(1)])
    assert transform.calls == 1
