"""The usual ways to count a transform's calls must not change its key, and state that is read must."""

import logging
from collections import Counter

import pytest

from posefeed.cache import PersistentDataset, deterministic
from tests.cache.helpers import output_of, start_python

LOG = []
TOTAL = 0


def closure_list():
    calls = []
    return lambda: deterministic(lambda item: calls.append(item) or item), lambda: len(calls)


def global_list():
    return lambda: deterministic(lambda item: LOG.append(item) or item), lambda: len(LOG)


def global_number():
    def step(item):
        global TOTAL
        TOTAL += 1

    return lambda: deterministic(step), lambda: TOTAL


def closure_number():
    calls = 0

    def step(item):
        nonlocal calls
        calls += 1

    return lambda: deterministic(step), lambda: calls


def closure_mapping():
    calls = Counter()

    def step(item):
        calls[item] += 1
        calls["all"] += 1

    return lambda: deterministic(step), lambda: calls["all"]


def class_and_instance():
    @deterministic
    class Step:
        calls = again = own = 0

        def __call__(self, item):
            Step.calls += 1
            type(self).again += 1
            self.own += 1

    return Step, lambda: Step.calls


def instance_list():
    class Step:
        def __init__(self):
            self.seen = []

        def __call__(self, item):
            self.seen.append(item)

    step = deterministic(Step())
    return lambda: step, lambda: len(step.seen)


def function_attribute():
    @deterministic
    def step(item):
        step.calls += 1

    step.calls = 0
    return lambda: step, lambda: step.calls


@pytest.mark.parametrize(
    "case",
    [
        *(closure_list, global_list, global_number, closure_number, closure_mapping),
        *(class_and_instance, instance_list, function_attribute),
    ],
)
def test_counting_calls_keeps_the_key_even_when_the_transform_is_called_directly(case, cache):
    make, count = case()
    first = PersistentDataset([1, 2], make(), cache)
    list(first)
    for number in range(300):
        make()(number)
    before = count()
    assert list(first) == list(PersistentDataset([1, 2], make(), cache))
    assert count() == before >= 302


@pytest.mark.slow
def test_a_count_from_before_the_dataset_keeps_the_key_in_another_process(cache):
    code = """
import sys
from posefeed.cache import PersistentDataset, deterministic
calls = [0] * int(sys.argv[2])
PersistentDataset([1], deterministic(lambda item: calls.append(item)), sys.argv[1])[0]
print(len(calls))
"""
    assert [output_of(start_python(code, cache, earlier)) for earlier in (0, 5)] == ["1", "5"]


class Clock:
    def __init__(self):
        self.epoch = 0

    def __call__(self):
        self.epoch += 1


def reading_attribute(clock):
    return lambda _: clock.epoch


def reading_by_name(clock):
    return lambda name: getattr(clock, name)


def reading_state(clock):
    return lambda name: clock.__dict__[name]


def reading_by_pattern(clock):
    def step(_):
        match clock:
            case Clock(epoch=epoch):
                return epoch

    return step


def reading_in_a_template(clock):
    return lambda _: int("{.epoch}".format(clock))  # noqa: UP032


@pytest.mark.parametrize(
    "reader", [reading_attribute, reading_by_name, reading_state, reading_by_pattern, reading_in_a_template]
)
def test_a_counter_that_other_code_reads_is_a_setting(reader, cache):
    clock = Clock()
    dataset = PersistentDataset(["epoch"], deterministic(reader(clock)), cache)
    for epoch in range(3):
        assert dataset[0] == epoch
        clock()


def test_a_list_that_is_also_read_is_a_setting_and_the_log_says_so(cache, caplog):
    values = [1]
    steps = [deterministic(lambda _: values.append(0)), deterministic(lambda _: sum(values))]
    dataset = PersistentDataset([0], steps, cache)
    assert dataset[0] == 1
    values.append(2)
    with caplog.at_level(logging.INFO, "posefeed.cache"):
        assert dataset[0] == 3
    assert "new keys" in caplog.text


def test_a_counter_in_an_item_is_part_of_it(cache):
    clock = Clock()
    dataset = PersistentDataset([clock], deterministic(lambda item: item.epoch), cache)
    assert dataset[0] == 0
    clock()
    assert dataset[0] == 1
