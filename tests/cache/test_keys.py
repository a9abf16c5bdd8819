import functools
import importlib
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from posefeed.cache import (
    PersistentDataset,
    RamDataset,
    change_detector,
    deterministic,
    file_stats,
    json_hashing,
    pickle_hashing,
)
from tests.cache.helpers import Counted, Load, assert_same, entries, identity, marked_ramp, one_warning
from tests.platforms import needs_symlinks


@deterministic
def read_text(path):
    return Path(path).expanduser().read_text()


@deterministic
def read_series(path):
    return [file.read_text() for file in sorted(Path(path).rglob("*.dcm"))]


def test_values_that_a_transform_can_tell_apart_hash_apart():
    values = [
        *(1, 1.0, True, "1", b"1", np.int64(1), np.int32(1), None, "None", 0.0, -0.0, Path("1")),
        *([1], (1,), {1}, frozenset({1}), {1: 1}, {"1": 1}, [[1], 2], [[1, 2]], ["a b"], ["a", "b"], ["a' 'b"]),
        *(np.zeros(2), np.zeros((1, 2)), np.zeros(2, np.int64), np.ones(2), np.array(["a"]), np.array(["b"])),
        *(torch.zeros(2), torch.zeros(1, 2), torch.zeros(2, dtype=torch.int32), torch.ones(2)),
        *(Load(1), Load(2), np.sin, np.cos, torch.sin, torch.cos, abs, len, np.flipud, np.fliplr),
    ]
    assert len({pickle_hashing(value) for value in values}) == len(values)


@pytest.mark.parametrize("hashing", [pickle_hashing, json_hashing])
def test_hashes_ignore_identity_and_order(hashing):
    text, tensor = "ab" * 9, torch.arange(4)
    shared = {"a": [text, text], "b": [tensor, tensor], "c": {8, 0}}
    apart = {"c": {0, 8}, "b": [tensor.clone(), torch.arange(8)[:4]], "a": [text, "".join(["ab"] * 9)]}
    assert hashing(shared) == hashing(apart) != hashing({**apart, "c": {0}})


def test_a_value_may_contain_itself():
    loops = [[1], [1], [2]]
    for loop in loops:
        loop.append(loop)
    assert pickle_hashing(loops[0]) == pickle_hashing(loops[1]) != pickle_hashing(loops[2])


def test_the_order_of_an_items_keys_counts_because_a_transform_can_see_it(cache):
    dataset = PersistentDataset([{"a": 1, "b": 2}, {"b": 2, "a": 1}], deterministic(tuple), cache)
    assert list(dataset) == [("a", "b"), ("b", "a")]


@pytest.mark.parametrize("hash_func", [pickle_hashing, json_hashing, lambda item: b"same"])
def test_a_file_rewritten_at_once_with_the_same_size_is_noticed(hash_func, tmp_path, cache):
    path = tmp_path / "a.npy"
    dataset = PersistentDataset([{"image": path}], Load(), cache, hash_func)
    for value in range(4):
        np.save(path, np.full(3, value))
        assert dataset[0]["image"].tolist() == [value] * 3


def test_a_new_size_under_the_old_time_is_noticed_in_ram_too(tmp_path):
    path = tmp_path / "a.txt"
    dataset = RamDataset([str(path)], read_text)
    for text in ("a", "bb"):
        path.write_text(text)
        os.utime(path, (1000, 1000))
        assert dataset[0] == text


def test_a_file_edited_while_it_is_read_leaves_no_entry(tmp_path, cache):
    @deterministic
    def interrupted(path):
        path.write_text("edited meanwhile")
        return "half of each"

    (path := tmp_path / "a.txt").write_text("old")
    with one_warning("changed while it was computed"):
        PersistentDataset([path], interrupted, cache)[0]
    assert entries(cache) == []


@pytest.mark.parametrize("route", ["relative", "home", pytest.param("link", marks=needs_symlinks)])
def test_one_name_for_two_files_of_equal_size_and_time(route, tmp_path, cache, monkeypatch):
    link = tmp_path / "link"
    dataset = PersistentDataset([{"relative": "x", "home": "~/x", "link": str(link)}[route]], read_text, cache)
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        (folder / "x").write_text(name)
        os.utime(folder / "x", (1000, 1000))
        monkeypatch.chdir(folder if route == "relative" else tmp_path)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("USERPROFILE", str(folder))
        if route == "link":
            link.unlink(missing_ok=True)
            link.symlink_to(folder / "x")
        assert dataset[0] == name


@dataclass
class Case:
    files: list


def test_files_are_found_inside_objects_and_beside_headers(tmp_path, cache):
    (tmp_path / "scan.mhd").touch()
    transform = deterministic(lambda case: case.files[0].with_suffix(".raw").read_text())
    dataset = PersistentDataset([Case([tmp_path / "scan.mhd"])], transform, cache)
    for text in "ab":
        (tmp_path / "scan.raw").write_text(text)
        assert dataset[0] == text


def test_names_relative_to_a_folder_in_the_settings_are_followed(tmp_path, cache):
    dataset = PersistentDataset(["a.txt"], deterministic(lambda name: (tmp_path / name).read_text()), cache)
    for text in "ab":
        (tmp_path / "a.txt").write_text(text)
        assert dataset[0] == text


def test_a_named_folder_is_its_files_even_with_the_cache_inside_it(tmp_path):
    (tmp_path / "deep").mkdir()
    transform = Counted(read_series)
    dataset = PersistentDataset([str(tmp_path)], transform, tmp_path / "cache")
    for name, text, expected in [("1", "a", ["a"]), ("deep/2", "b", ["a", "b"]), ("deep/2", "c", ["a", "c"])]:
        (tmp_path / f"{name}.dcm").write_text(text)
        assert dataset[0] == dataset[0] == expected
    (tmp_path / "1.dcm").unlink()
    assert dataset[0] == ["c"]
    assert transform.calls == 4


def test_a_huge_folder_is_left_out_with_one_warning(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(file_stats, "MAX_FOLDER_FILES", 2)
    (folder := tmp_path / "root").mkdir()
    for name in "abc":
        (folder / name).touch()
    transform = Counted(identity)
    dataset = PersistentDataset([str(folder)], transform, cache)
    with one_warning("too many to check on every read"):
        assert dataset[0] == dataset[0] == str(folder)
    assert transform.calls == 1


def scale(number, factor):
    return number * factor


@pytest.mark.parametrize(
    "times",
    [
        lambda factor: lambda number: number * factor,
        lambda factor: lambda number, factor=factor: number * factor,
        lambda factor: functools.partial(scale, factor=factor),
        lambda factor: eval(f"lambda number: number * {factor}"),
        lambda factor: factor.__mul__,
        lambda factor: torch.tensor(factor).mul,
        lambda factor: torch.no_grad()(lambda number: number * factor),
        lambda factor: functools.cache(lambda number: number * factor),
    ],
    ids=["closure", "default", "partial", "constant", "built-in method", "tensor method", "decorated", "memoised"],
)
def test_a_callables_settings_are_in_the_key(times, cache):
    assert [PersistentDataset([5], deterministic(times(factor)), cache)[0] for factor in (2, 3, 2)] == [10, 15, 10]
    assert len(entries(cache)) == 2


PROJECT = {
    "project_main": """
import project_helpers
from posefeed.cache import deterministic

OFFSETS = {"global": 10}

def helper(): return sum(part for part in [200])

class Base:
    attribute = 3000
    @property
    def inherited(self): return 40000

@deterministic
class Step(Base):
    def __call__(self, number):
        from project_late import late
        own = number + 5
        return own + OFFSETS["global"] + helper() + self.attribute + self.inherited + project_helpers.far() + late()
""",
    "project_helpers": "def far(): return 600000\ndef unused(): return 'unused'",
    "project_late": "def late(): return 7000000",
}


@pytest.fixture
def import_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in PROJECT:
            sys.modules.pop(name, None)

    def load(old="", new=""):
        forget()
        for name, source in PROJECT.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("project_main")

    yield load
    forget()


@pytest.mark.parametrize("old", ["+ 5", ": 10", "[200", "= 3000", " 40000", " 600000", " 7000000"])
def test_editing_any_code_that_a_transform_reaches_changes_the_key(old, import_edited, cache):
    before = PersistentDataset([0], import_edited().Step(), cache)[0]
    edited = import_edited(old, old + "0").Step()
    assert PersistentDataset([0], edited, cache)[0] == edited(0) != before


@pytest.mark.parametrize("edit", [("OFFSETS =", "# A comment.\n\n\nOFFSETS ="), ("'unused'", "'edited'")])
def test_comments_and_unrelated_code_do_not(edit, import_edited, cache):
    PersistentDataset([0], import_edited().Step(), cache)[0]
    PersistentDataset([0], import_edited(*edit).Step(), cache)[0]
    assert len(entries(cache)) == 1


@deterministic
class Affine:
    def __init__(self):
        self.gain, self.terms, self.array, self.tensor = 1, {"offset": [0]}, np.zeros(1), torch.zeros(1)

    def __call__(self, number):
        return number * self.gain + self.terms["offset"][0] + self.array.item() + self.tensor.item()


@pytest.mark.parametrize(
    "edit",
    [
        lambda step: setattr(step, "gain", 2),
        lambda step: step.terms["offset"].insert(0, 1),
        lambda step: step.array.fill(1),
        lambda step: step.tensor.fill_(1),
    ],
    ids=["attribute", "nested", "array", "tensor"],
)
def test_editing_a_live_transform_neither_serves_nor_stores_stale_data(edit, cache):
    step = Affine()
    dataset = PersistentDataset([1, 5], step, cache)
    assert dataset[0] == 1
    edit(step)
    assert list(dataset) == [2, step(5)]
    assert list(PersistentDataset([1, 5], Affine(), cache)) == [1, 5]


@deterministic
class Lookup:
    def __init__(self, table):
        self.table, self.last = table, None

    def __call__(self, index):
        self.last = index
        return float(self.table[index])


@pytest.mark.parametrize("make", [list, np.array, lambda values: dict(enumerate(values))])
def test_editing_a_large_setting_stores_nothing_under_the_old_key(make, cache, monkeypatch):
    monkeypatch.setattr(change_detector.ChangeDetector, "slow_changed_if_due", lambda self: False)
    step = Lookup(make([0] * 5000))
    dataset = PersistentDataset([0, 1], step, cache)
    assert dataset[0] == 0
    step.table[0] = step.table[1] = 1
    assert dataset[1] == dataset[0] == 1
    assert list(PersistentDataset([0, 1], step, cache)) == [1, 1]
    assert list(PersistentDataset([0, 1], Lookup(make([0] * 5000)), cache)) == [0, 0]


def test_editing_a_large_setting_is_noticed_without_a_miss(cache, monkeypatch):
    monkeypatch.setattr(change_detector, "_SLOW_WAIT_FACTOR", 0)
    step = Lookup(np.zeros(5000))
    dataset = PersistentDataset([0], step, cache)
    assert dataset[0] == 0
    step.table += 1
    assert dataset[0] == 1


def test_a_setting_assigned_through_the_mark_reaches_the_transform_and_the_key(cache):
    @deterministic
    def times(number):
        return number * times.factor

    lookup = deterministic(Lookup([0]))
    for value in (2, 3):
        times.factor, lookup.table = value, [value]
        assert PersistentDataset([0], [lookup, times], cache)[0] == value * value
    assert lookup.last == 0


def test_rebinding_a_global_or_the_transform_is_followed(import_edited, cache):
    module = import_edited()
    dataset = PersistentDataset([0], module.Step(), cache)
    before = dataset[0]
    module.helper = lambda: 201
    assert dataset[0] == before + 1
    dataset.transform = [deterministic(str)]
    assert dataset[0] == "0"


def test_state_that_transforms_change_by_running_is_not_an_edit(cache):
    log = []
    transform = [Counted(lambda number: log.append("cached") or number), lambda number: log.append("rest") or number]
    for _ in range(2):
        assert list(PersistentDataset([1, 2], transform, cache)) == [1, 2]
    assert (log.count("cached"), log.count("rest")) == (2, 4)


def test_transforms_that_are_not_cached_are_not_in_the_key(cache):
    for factor in (2, 3):
        assert PersistentDataset([5], [deterministic(abs), functools.partial(scale, factor)], cache)[0] == 5 * factor
    assert len(entries(cache)) == 1


@pytest.mark.parametrize(("hash_transform", "second"), [(None, 10), (lambda steps: b"v1", 10), (json_hashing, 15)])
def test_hash_transform_decides_what_stands_for_the_transforms(hash_transform, second, cache):
    steps = [deterministic(functools.partial(scale, factor)) for factor in (2, 3)]
    assert [PersistentDataset([5], step, cache, hash_transform=hash_transform)[0] for step in steps] == [10, second]


def test_torchs_default_dtype_is_in_the_key(cache):
    dataset = PersistentDataset([1], deterministic(torch.ones), cache)
    assert dataset[0].dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert dataset[0].dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_setting_that_cannot_be_hashed_turns_caching_off_but_a_lock_does_not(cache):
    transform = Counted(identity)
    transform.lock = threading.Lock()
    with Path(__file__).open() as transform.file:
        dataset = PersistentDataset([1], transform, cache)
        with one_warning("TextIOWrapper cannot be hashed"):
            assert dataset[0] == dataset[0] == 1
    assert (entries(cache), dataset.read_path.name) == ([], "uncached")
    del transform.file
    dataset.warm(2)
    assert len(entries(cache)) == 1


@pytest.mark.parametrize("text", ["", ".", "/", "a\0b", "x" * 300, "x" * 5000, "\ud800", "~nobody-at-all/x", ".hdr"])
def test_strings_that_are_not_paths(text, cache):
    dataset = PersistentDataset([text], [deterministic(len), marked_ramp], cache)
    assert dataset[0]["number"] == dataset[0]["number"] == len(text)
    assert len(entries(cache)) == 1


def test_plain_items_are_keyed_by_value_and_type_but_not_by_identity(cache):
    fresh = "".join(["na", "me"])
    items = [{"name": "name"}, {fresh: fresh}, *({"name": value} for value in (1, 1.0, True, "1", None, 10**5000))]
    assert_same(list(PersistentDataset(items, deterministic(identity), cache)), items)
    assert len(entries(cache)) == len(items) - 1
