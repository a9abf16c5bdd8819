"""Transforms that other processes can import, and a comparison that is strict about types."""

import os
import struct
import subprocess
import sys
import warnings
from collections import namedtuple
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import torch

from posefeed.cache import CacheWarning, deterministic

# Other processes import this module as `helpers`, because an installed package may have taken the name `tests`.
HERE = Path(__file__).parent
Point = namedtuple("Point", "x y")


class Side(Enum):
    LEFT = "left"
    RIGHT = 2


def ramp(number, length=2000):
    return {"image": torch.arange(length, dtype=torch.float32) + number, "number": number}


@deterministic
class Counted:
    """Calls a function, and counts how often."""

    def __init__(self, function=ramp):
        self.function = function
        self.calls = 0

    def __call__(self, item):
        self.calls += 1
        return self.function(item)


@deterministic
@dataclass(frozen=True)
class Load:
    scale: float = 1.0

    def __call__(self, item):
        return {"image": torch.from_numpy(np.load(item["image"])) * self.scale}


@deterministic
def marked_ramp(number):
    return ramp(number)


def identity(item):
    return item


def jitter(sample):
    sample["image"] += torch.rand(())
    return sample


def calls_so_far(batch):
    """As a `collate_fn`, how often the worker's `Counted` has run."""
    return torch.utils.data.get_worker_info().dataset.transform.transforms[0].calls


def entries(folder):
    return sorted(Path(folder).glob("posefeed-*.safetensors"))


def flip_bit(path, offset, *, keep_time=False):
    before = path.stat()
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 0x04
    path.write_bytes(contents)
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def one_warning(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(warning.message) for warning in caught if warning.category is CacheWarning]
    assert len(messages) == 1, messages
    assert text in messages[0]


def start_python(code, *arguments, **environment):
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0, output
    return output.strip()


def _bits(tensor):
    plain = tensor.as_subclass(torch.Tensor).cpu().resolve_conj()
    if plain.is_complex():
        plain = torch.view_as_real(plain)
    return plain.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[plain.element_size()]).tolist()


def assert_same(actual, expected):
    """Equal in type, order, dtype, shape, device and bits, all the way down."""
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape, actual.device) == (expected.dtype, expected.shape, expected.device)
        assert _bits(actual) == _bits(expected)
        assert_same(vars(actual), vars(expected))
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), (actual, expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected)
    else:
        assert actual == expected, (actual, expected)
