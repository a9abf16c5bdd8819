import functools
import pickle
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from posefeed.cache import Compose, GDSDataset, PersistentDataset, RamDataset, deterministic, summarise
from posefeed.errors import InputError, UnavailableError
from tests.cache.helpers import Counted, assert_same, entries, identity, jitter, marked_ramp, one_warning, ramp


@pytest.fixture(params=["persistent", "gds", "ram"])
def make(request, cache):
    return {
        "persistent": functools.partial(PersistentDataset, cache_dir=cache),
        "gds": functools.partial(GDSDataset, cache_dir=cache, device="cpu"),
        "ram": RamDataset,
    }[request.param]


@pytest.mark.parametrize("chain", [list, tuple, Compose, lambda steps: Compose([Compose(steps[:2]), *steps[2:]])])
def test_leading_deterministic_transforms_run_once_and_the_rest_every_time(make, chain):
    first, last = Counted(), Counted(identity)
    dataset = make([7], chain([first, jitter, last]))
    shifts = [dataset[0]["image"][0].item() - 7 for _ in range(3)]
    assert (first.calls, last.calls) == (1, 3)
    assert len(set(shifts)) == 3
    assert all(0 <= shift <= 1 for shift in shifts)


def test_the_folder_is_created_and_outlives_the_dataset(tmp_path):
    folder = tmp_path / "a" / "b"
    PersistentDataset([1], Counted(), str(folder))[0]
    transform = Counted()
    assert_same(GDSDataset([1], transform, folder, "cpu")[0], ramp(1))
    assert transform.calls == 0


def test_no_folder_means_no_caching():
    transform = Counted()
    dataset = GDSDataset([1], transform, None, "cpu")
    assert_same([dataset[0], dataset[0]], [ramp(1), ramp(1)])
    assert transform.calls == 2
    assert (dataset.read_path.name, dataset.read_path.reason) == ("uncached", "cache_dir is None")


def test_an_unmarked_callable_is_not_cached_and_says_so_once(cache):
    with one_warning("the first transform, ramp, is not known to be deterministic"):
        dataset = PersistentDataset([1, 2], [ramp, Counted(identity)], cache)
        assert_same(list(dataset), [ramp(1), ramp(2)])
    assert entries(cache) == []
    assert dataset.read_path.name == "uncached"


class Methods:
    @deterministic
    def __call__(self, number):
        return ramp(number)

    @deterministic
    def load(self, number):
        return ramp(number)


@pytest.mark.parametrize(
    "transform",
    [marked_ramp, deterministic(ramp), functools.partial(marked_ramp), Counted(), Methods(), Methods().load],
    ids=["decorator", "wrapper", "partial", "class", "__call__", "method"],
)
def test_each_way_of_marking_caches(transform, cache):
    assert_same(PersistentDataset([3], transform, cache)[0], ramp(3))
    assert len(entries(cache)) == 1


@pytest.mark.parametrize("transform", [marked_ramp, deterministic(ramp), Counted()])
def test_a_pickled_dataset_finds_the_same_entries(transform, cache):
    dataset = PersistentDataset([3], transform, cache)
    dataset[0]
    assert_same(pickle.loads(pickle.dumps(dataset))[0], ramp(3))
    assert len(entries(cache)) == 1


def test_the_mark_does_not_spread_to_subclasses_or_wrappers(cache):
    class Noisy(Counted):
        def __call__(self, item):
            return jitter(super().__call__(item))

    @functools.wraps(marked_ramp)
    def noisy(number):
        return jitter(marked_ramp(number))

    deterministic(ramp)
    for transform in (Noisy(), noisy, ramp):
        with one_warning("Nothing is cached"):
            PersistentDataset([0], transform, cache)


def test_a_list_is_several_samples_and_a_tuple_is_one(make):
    split = deterministic(lambda number: [number, number + 1])
    assert_same(make([1], [split, marked_ramp, identity])[0], [ramp(1), ramp(2)])
    assert make([(1, 2)], deterministic(sum))[0] == 3
    assert make([1], Compose([split, deterministic(sum)], map_items=False))[0] == 3


def test_indexing(make):
    dataset = make(range(6), marked_ramp)

    def numbers(subset):
        assert isinstance(subset, Subset)
        return [sample["number"] for sample in subset]

    assert numbers(dataset[1:5:2]) == [1, 3]
    assert numbers(dataset[::-3]) == [5, 2]
    assert numbers(dataset[[4, 0]]) == numbers(dataset[np.array([4, 0])]) == [4, 0]
    assert [dataset[index]["number"] for index in (-1, np.int64(2), torch.tensor(3))] == [5, 2, 3]
    with pytest.raises(IndexError, match="out of range"):
        dataset[6]


def test_a_batch_may_mix_hits_misses_and_repeats(make):
    dataset = make(range(100), marked_ramp)
    dataset[3]
    indices = [3, 5, 3, 5, *range(100)]
    for _ in range(2):
        batch = dataset.__getitems__(indices)
        assert [int(sample["image"][0]) for sample in batch] == indices
        assert batch[0]["image"].data_ptr() != batch[2]["image"].data_ptr()


def test_a_data_loader_respects_a_subclass(cache):
    class Numbers(PersistentDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["number"]

    assert next(iter(DataLoader(Numbers([4, 5], marked_ramp, cache), batch_size=2))).tolist() == [4, 5]


def test_batches_are_read_ahead_without_changing_the_random_draws(make):
    order = [[0, 1], [2, 3], [4]]
    reached_last = threading.Event()

    def plan():
        yield from order
        reached_last.set()

    dataset = make(range(5), [marked_ramp, jitter])
    torch.manual_seed(0)
    expected = [dataset.__getitems__(batch) for batch in order]
    torch.manual_seed(0)
    batches = dataset.batches(plan(), depth=3)
    first = next(batches)
    assert reached_last.wait(30)
    assert_same([first, *batches], expected)


def test_set_data_removes_only_this_datasets_entries(cache):
    PersistentDataset([9], marked_ramp, cache)[0]
    (cache / "notes.txt").write_text("mine")
    before = set(cache.iterdir())
    dataset = PersistentDataset([1, 2], marked_ramp, cache)
    dataset.warm()
    dataset.set_data([3])
    assert set(cache.iterdir()) == before
    assert_same(list(dataset), [ramp(3)])


def test_warm_fills_what_is_missing_and_reports_each_item(make):
    computed, ticks = [], []

    @deterministic
    def record(number):
        computed.append(number)
        return ramp(number)

    dataset = make(range(20), [record, jitter])
    dataset[4]
    dataset.warm(3, lambda: ticks.append(threading.get_ident()))
    assert sorted(computed) == list(range(20))
    assert ticks == [threading.get_ident()] * 20
    assert [sample["number"] for sample in dataset] == list(range(20))
    assert len(computed) == 20


def test_warm_gives_each_thread_a_transform_of_its_own(cache):
    both_inside = threading.Barrier(2)

    def meet():
        both_inside.wait(30)

    @deterministic
    class Stateful:
        def __call__(self, number):
            self.number = number
            meet()
            return self.number

    dataset = PersistentDataset([1, 2], Stateful(), cache, hash_transform=None)
    dataset.warm(2)
    assert list(dataset) == [1, 2]


def test_a_transforms_error_passes_through_as_it_is(make):
    @deterministic
    def refuse(number):
        raise InputError(f"no {number}")

    dataset = make([1], refuse)
    for read in (lambda: dataset[0], lambda: dataset.warm(2), lambda: next(dataset.batches([[0]]))):
        with pytest.raises(InputError, match=r"^no 1$"):
            read()


def test_read_paths(cache):
    def path(**options):
        found = GDSDataset([0], marked_ramp, cache, "cpu", **options).read_path
        return found.name, found.reason

    assert path() == ("host", "the device is the CPU")
    assert path(reader="host") == ("host", 'reader="host" was asked for')
    assert RamDataset([0], marked_ramp).read_path.name == "ram"


def test_monais_pickling_arguments_are_accepted(cache):
    options = {"pickle_module": "pickle", "pickle_protocol": 2, "track_meta": True, "weights_only": True}
    assert_same(GDSDataset([1], marked_ramp, cache, "cpu", **options)[0], ramp(1))
    assert summarise(cache).entries == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, InputError, "device is 'tpu', but must be the index of a GPU"),
        ({"device": 99}, UnavailableError, r"device is 99, but torch finds \d+ GPUs"),
        ({"reader": "fast"}, InputError, "reader is 'fast', but must be one of 'auto', 'kvikio', 'host'"),
        ({"max_bytes": 0}, InputError, "max_bytes is 0, but must be a positive number"),
        ({"transform": [ramp, 3]}, InputError, "A transform must be callable, but 3 is not"),
        ({"cache_dir": __file__}, InputError, "cache_dir must be a directory"),
        ({"hash_func": None}, InputError, "hash_func is None, but must be a function"),
        ({"hash_transform": "pickle"}, InputError, "hash_transform is 'pickle', but must be None or a function"),
        ({"max_size": 1}, TypeError, "unexpected keyword argument 'max_size'"),
    ],
)
def test_bad_arguments(options, error, message, cache):
    with pytest.raises(error, match=message):
        GDSDataset(**{"data": [0], "transform": marked_ramp, "cache_dir": cache, "device": "cpu", **options})
