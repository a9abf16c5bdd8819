import os
import time

import pytest

from posefeed.cache import PersistentDataset, Pruning, Summary, Verification, prune, summarise, verify
from posefeed.errors import InputError
from tests.cache.helpers import Counted, assert_same, entries, flip_bit, marked_ramp, one_warning, ramp

SIZE = 4096 + 8000
HEX = "0123456789abcdef" * 2
FOREIGN = ["notes.txt", "model.safetensors", f"{HEX}.safetensors", f"{HEX}.pt", ".model.safetensors.1234.partial"]


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.fixture
def paths(cache):
    """The entries of items 0 to 3, last used 40, 30, 20 and 10 days ago, among older foreign files."""
    dataset, found = PersistentDataset(range(4), marked_ramp, cache), []
    for index in range(4):
        dataset[index]
        found += set(entries(cache)) - set(found)
        age(found[-1], 40 - 10 * index)
    for name in FOREIGN:
        (cache / name).write_text("foreign")
        age(cache / name, 100)
    yield found
    assert [(cache / name).read_text() for name in FOREIGN] == ["foreign"] * len(FOREIGN)


def surviving(paths):
    return [index for index, path in enumerate(paths) if path.exists()]


def test_summary_counts_only_entries(cache, paths):
    assert summarise(cache) == Summary(4, 4 * SIZE)


def test_a_missing_folder_is_an_empty_cache(cache):
    assert (summarise(cache), verify(cache), prune(cache, max_bytes=0)) == (
        Summary(0, 0),
        Verification(0, []),
        Pruning(0, 0),
    )
    assert not cache.exists()


def test_verify_reports_damage_and_prune_removes_it(cache, paths):
    flip_bit(paths[2], -1)
    assert verify(cache) == Verification(4, [paths[2]])
    assert prune(cache) == Pruning(1, SIZE)
    assert surviving(paths) == [0, 1, 3]


def test_prune_by_age_is_not_fooled_by_verifying(cache, paths):
    verify(cache)
    assert prune(cache, older_than_days=25) == Pruning(2, 2 * SIZE)
    assert surviving(paths) == [2, 3]


@pytest.mark.parametrize(("limit", "left"), [(4 * SIZE, [0, 1, 2, 3]), (3 * SIZE - 1, [0, 3]), (SIZE, [0]), (0, [])])
def test_prune_by_size_keeps_the_most_recently_used(limit, left, cache, paths):
    PersistentDataset(range(4), marked_ramp, cache)[0]
    assert prune(cache, max_bytes=limit).removed == 4 - len(left)
    assert surviving(paths) == left


def test_prune_removes_a_dead_writers_file_but_not_a_living_ones(cache, paths):
    dead, living = (cache / f".{paths[0].name[:48]}.{tag}.partial" for tag in ("dead", "living"))
    for path in (dead, living):
        path.write_bytes(b"half")
    age(dead, 1)
    assert prune(cache) == Pruning(1, 4)
    assert surviving([dead, living]) == [1]


def test_an_entry_of_a_later_version_is_counted_but_not_judged(cache, paths):
    (cache / f"posefeed-v2-{HEX}.safetensors").write_text("from the future")
    assert verify(cache) == Verification(5, [])


def test_the_cap_evicts_the_least_recently_used(cache):
    transform = Counted()
    dataset = PersistentDataset(range(9), transform, cache, max_bytes=3 * SIZE)
    for index in (0, 1, 2, 0, 3, 0, 2, 3):
        assert_same(dataset[index], ramp(index))
    assert (transform.calls, summarise(cache)) == (4, Summary(3, 3 * SIZE))
    dataset[1]
    assert transform.calls == 5


def test_the_cap_holds_after_every_write_and_wastes_little(cache, paths):
    dataset = PersistentDataset(range(80), marked_ramp, cache, max_bytes=30 * SIZE)
    for index in range(80):
        dataset[index]
        assert min(index, 26) <= summarise(cache).entries <= 30


def test_warming_ends_within_the_cap(cache):
    PersistentDataset(range(40), marked_ramp, cache, max_bytes=5 * SIZE).warm(4)
    assert 1 <= summarise(cache).entries <= 5


def test_an_entry_larger_than_the_cap_evicts_nothing(cache, paths):
    dataset = PersistentDataset([9], marked_ramp, cache, max_bytes=SIZE - 1)
    with one_warning("an entry of 12,096 bytes is larger than max_bytes"):
        assert_same([dataset[0], dataset[0]], [ramp(9), ramp(9)])
    assert surviving(paths) == [0, 1, 2, 3]


def test_bad_arguments(cache):
    with pytest.raises(InputError, match="older_than_days is -1, but must be zero or more"):
        prune(cache, older_than_days=-1)
    with pytest.raises(InputError, match="is a file"):
        summarise(__file__)
