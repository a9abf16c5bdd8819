import inspect
import os
import subprocess
import sys
from concurrent.futures import wait
from functools import partial
from itertools import islice

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin import jax as dali_jax

from posefeed.jax import (
    DALIGenericIterator,
    DALIGenericPeekableIterator,
    LastBatchPolicy,
    data_iterator,
    peekable_data_iterator,
)

FILL, DROP, PARTIAL = LastBatchPolicy
NAMES = {"output_map": ["data", "label"], "reader_name": "reader"}
CPUS = jax.devices("cpu")
both = pytest.mark.parametrize("decorator", [data_iterator, peekable_data_iterator])


def numbers(files, shard_id=0, num_shards=1, pad=True, shuffle=False):
    data, label = fn.readers.file(
        files=files,
        labels=list(range(len(files))),
        shard_id=shard_id,
        num_shards=num_shards,
        pad_last_batch=pad,
        random_shuffle=shuffle,
        name="reader",
    )
    return data, label


def over(devices):
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))


def labels(batches):
    return [np.asarray(batch["label"]).ravel().tolist() for batch in batches]


def on_each_device(array, devices):
    shards = {shard.device: np.asarray(shard.data) for shard in array.addressable_shards}
    assert set(shards) == set(devices)
    return [shards[device].ravel().tolist() for device in devices]


def planned(count, shards, size, policy, epoch):
    """[step][device] samples. A device moves on to the next shard each epoch, and a padded one repeats its last."""
    runs = [list(range(s * count // shards, (s + 1) * count // shards)) for s in np.roll(range(shards), -epoch)]
    steps = min(map(len, runs)) // size if policy == DROP else -(-max(map(len, runs)) // size)
    runs = runs if policy == PARTIAL else [run + run[-1:] * steps * size for run in runs]
    return [[run[step * size : (step + 1) * size] for run in runs] for step in range(steps)]


@both
@pytest.mark.parametrize("spelling", ["decorator", "call"])
@pytest.mark.parametrize("argument", ["sharding", "devices"])
@pytest.mark.parametrize("devices", [CPUS[2:3], CPUS[:2], [CPUS[3], CPUS[1]], CPUS], ids=["1", "2", "2 reversed", "4"])
@pytest.mark.parametrize(("policy", "count"), [(FILL, 24), (FILL, 27), (DROP, 25), (DROP, 29), (PARTIAL, 20)])
def test_every_sample_has_its_place_over_two_epochs(files, decorator, spelling, argument, devices, policy, count):
    options = NAMES | {"last_batch_policy": policy, argument: over(devices) if argument == "sharding" else devices}
    create = decorator(**options)(numbers) if spelling == "decorator" else decorator(numbers, **options)
    iterator = create(files[:count], batch_size=3 * len(devices), num_threads=1)
    for epoch in range(2):
        batches, expected = list(iterator), planned(count, len(devices), 3, policy, epoch)
        assert [on_each_device(batch["label"], devices) for batch in batches] == expected
        assert len(iterator) == len(expected)
        for batch, step in zip(batches, expected, strict=True):
            whole = np.array(step) if argument == "devices" else np.concatenate(step)
            np.testing.assert_array_equal(batch["data"], whole[..., None].repeat(3, axis=-1), strict=False)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_all_the_devices_that_xla_is_told_to_make(files, count):
    script = """
import sys, jax
from nvidia.dali import fn
from posefeed.jax import peekable_data_iterator
sys.modules["clu"] = None

@peekable_data_iterator(output_map=["label"], reader_name="r", devices=jax.devices())
def numbers(shard_id, num_shards):
    shard = {"shard_id": shard_id, "num_shards": num_shards}
    return fn.readers.file(files=sys.argv[1:], labels=list(range(8)), name="r", **shard)[1]

print(jax.pmap(lambda x: x.sum())(numbers(batch_size=8).peek()["label"]).tolist(), "torch" in sys.modules)
"""
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={count}", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", script, *files[:8]], env=os.environ | flags, text=True)
    assert printed.strip() == f"{np.arange(8).reshape(count, -1).sum(axis=1).tolist()} False"


@both
@pytest.mark.filterwarnings("ignore:Please set `reader_name`")
@pytest.mark.parametrize("policy", [FILL, DROP])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        NAMES,
        NAMES | {"auto_reset": True, "prepare_first_batch": False},
        NAMES | {"pmap_compatible": True},
        {"output_map": ["data", "label"], "size": 11},
    ],
)
def test_on_one_device_the_batches_are_dalis_own(files, decorator, policy, pad, options):
    arguments = {"batch_size": 4, "device_id": None, "seed": 3, "pad": pad, "shuffle": True}
    ours, theirs = (
        make(numbers, last_batch_policy=policy, **options)(files[:11], **arguments)
        for make in (decorator, dali_jax.data_iterator)
    )
    for _ in range(3):
        assert (len(ours), ours.size) == (len(theirs), theirs.size)
        np.testing.assert_equal(*([jax.tree.map(np.asarray, batch) for batch in each] for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("decorator", "kind"), [(data_iterator, DALIGenericIterator), (peekable_data_iterator, DALIGenericPeekableIterator)]
)
def test_each_decorator_has_its_classs_arguments_and_dalis(decorator, kind):
    def defaults(function):
        return {name: p.default for name, p in list(inspect.signature(function).parameters.items())[1:]}

    assert defaults(decorator) == defaults(kind)
    assert list(defaults(decorator).items()) == list((defaults(dali_jax.data_iterator) | {"output_map": ()}).items())
    assert list(defaults(kind))[:-1] == list(defaults(dali_jax.DALIGenericIterator))


def test_devices_that_replicate_the_batch_share_a_shard(files):
    mesh = Mesh(np.array(CPUS).reshape(2, 2), ("model", "batch"))
    batch = next(
        data_iterator(numbers, **NAMES, sharding=NamedSharding(mesh, PartitionSpec("batch", None)))(
            files[:8], batch_size=4
        )
    )
    assert on_each_device(batch["label"], CPUS) == [[0, 1], [4, 5], [0, 1], [4, 5]]


def test_the_class_takes_pipelines_of_ones_own(files):
    pipelines = [
        pipeline_def(numbers)(files[:5], shard, 2, batch_size=2, num_threads=1, device_id=None) for shard in range(2)
    ]
    iterator = DALIGenericIterator(pipelines, sharding=over(CPUS[1:3]), **NAMES)
    seen = [(batch["label"].ravel().tolist(), iterator.is_nonpadding.tolist()) for batch in iterator]
    assert seen == [([0, 1, 2, 3], [True] * 4), ([1, 1, 4, 4], [False, False, True, False])]


@both
@pytest.mark.parametrize(
    "options", [{}, {"exec_dynamic": False}, {"prefetch_queue_depth": 1, "no_copy": True}], ids=str
)
@pytest.mark.parametrize("devices", [None, CPUS[1:2]])
def test_a_batch_never_changes_though_the_source_reuses_its_buffer(decorator, options, devices):
    buffer = np.zeros((2, 4096), np.float32)

    def source(step):
        buffer[:] = step
        return buffer

    @decorator(output_map=["x"], devices=devices)
    def reusing(no_copy=False, shard_id=0, num_shards=1):
        return fn.external_source(source, no_copy=no_copy)

    batches = list(islice(reusing(batch_size=2, **options), 8))
    assert [np.unique(batch["x"]).tolist() for batch in batches] == [[step] for step in range(8)]


@pytest.mark.parametrize("auto_reset", [False, True])
def test_peeking_takes_nothing_not_even_the_end_of_an_epoch(files, auto_reset):
    iterator = peekable_data_iterator(numbers, **NAMES, auto_reset=auto_reset, sharding=over(CPUS[:2]))(
        files[:8], batch_size=4
    )
    assert iterator.element_spec == {
        "data": jax.ShapeDtypeStruct((4, 3), np.uint8),
        "label": jax.ShapeDtypeStruct((4, 1), np.int32),
    }
    for expected in ([0, 1, 4, 5], [2, 3, 6, 7]):
        future = iterator.peek_async()
        assert labels([next(iterator), future.result()]) == [expected] * 2
    for look in (iterator.peek, iterator.peek, lambda: next(iterator)):
        with pytest.raises(StopIteration):
            look()
    assert labels(iterator) == [[4, 5, 0, 1], [6, 7, 2, 3]]


@both
@pytest.mark.parametrize("policy", [FILL, DROP])
@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize("taken", [0, 1, 3])
def test_a_position_is_restored(files, decorator, policy, auto_reset, taken):
    def create(**position):
        make = decorator(numbers, **NAMES, last_batch_policy=policy, auto_reset=auto_reset, sharding=over(CPUS[:2]))
        return make(
            files[: 14 if policy == DROP else 11],
            shuffle=True,
            batch_size=4,
            seed=1,
            enable_checkpointing=True,
            **position,
        )

    def rest_and_next_epoch(iterator):
        return labels(iter(lambda: next(iterator, None), None)), labels(iterator)

    original = create()
    for _ in range(taken):
        next(original)
    if decorator is peekable_data_iterator:
        original.peek_async()
    restored = create(checkpoints=original.checkpoints())
    rest, following = rest_and_next_epoch(restored)
    assert (len(rest), len(following)) == (3 - taken, 3)
    assert (rest, following) == rest_and_next_epoch(original)


@both
def test_saved_between_epochs_it_goes_on_with_a_whole_one(files, decorator):
    create = partial(decorator(numbers, **NAMES), files[:6], batch_size=2, enable_checkpointing=True)
    first = labels(original := create())
    assert labels(create(checkpoints=original.checkpoints())) == first == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("auto_reset", [False, True])
def test_peeking_ahead_changes_neither_the_mask_nor_the_next_epoch(files, auto_reset):
    iterator = peekable_data_iterator(numbers, **NAMES, auto_reset=auto_reset)(files[:6], batch_size=4)
    for mask in ([True] * 4, [True, True, False, False]):
        next(iterator)
        wait([iterator.peek_async()])
        assert iterator.is_nonpadding.tolist() == mask
    assert labels(iterator) == [[0, 1, 2, 3], [4, 5, 5, 5]]


def test_an_error_met_while_peeking_is_raised_by_next():
    ragged = peekable_data_iterator(
        lambda: fn.external_source(lambda step: [np.zeros(1), np.zeros(1 + (step == 1))]), ["x"]
    )
    iterator = ragged(batch_size=2)
    next(iterator)
    iterator.peek_async()
    with pytest.raises(ValueError, match="samples of 'x' differ in shape"):
        next(iterator)


def test_it_works_under_the_callers_mesh(files):
    with jax.set_mesh(over(CPUS[:2]).mesh):
        create = data_iterator(numbers, **NAMES, last_batch_policy=PARTIAL, sharding=over(CPUS[:2]))
        assert labels(create(files[:6], batch_size=4, exec_dynamic=False)) == [[0, 1, 3, 4], [2, 5]]


def test_a_function_that_does_not_shard_its_reader(files):
    for function, message in (
        (lambda: numbers(files), "must take `shard_id`"),
        (lambda shard_id, num_shards: numbers(files), "same samples"),
    ):
        with pytest.raises(ValueError, match=message):
            data_iterator(function, **NAMES, devices=CPUS[:2])(batch_size=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": CPUS[:3]}, "batch size 4 does not divide among 3 shards"),
        ({"devices": CPUS, "sharding": over(CPUS)}, "Only one of"),
        ({"devices": []}, "must list some"),
        ({"devices": CPUS[:2], "last_batch_policy": PARTIAL}, "divide evenly among the shards"),
        ({"output_map": ["a"]}, "has 2 outputs, and output_map names 1"),
        ({"output_map": ["a", "a"]}, "a different name for each"),
        ({"reader_name": "raeder"}, "no reader has that"),
        ({"size": 5}, "size should not be set"),
    ],
)
def test_mistakes(files, options, message):
    with pytest.raises(ValueError, match=message):
        data_iterator(numbers, **NAMES | options)(files[:9], batch_size=4)
