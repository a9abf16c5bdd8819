"""Batches per second of posefeed's JAX iterator beside DALI's own, on one CPU device, for two pipelines.

    python benchmarks/jax_iterator.py

The iterators take turns, and the ratio is the median over the rounds.
"""

import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from nvidia.dali import fn
from nvidia.dali.plugin import jax as theirs
from PIL import Image

import posefeed.jax as ours

ROUNDS, SECONDS, BATCH = 31, 0.25, 16


def decoding(files: list[str]) -> tuple:
    encoded, labels = fn.readers.file(files=files, name="reader")
    return fn.crop_mirror_normalize(fn.resize(fn.decoders.image(encoded), size=[224, 224])), labels


def labels_only(files: list[str]) -> tuple:
    """So little work that the iterator's own cost is what is measured."""
    _, labels = fn.readers.file(files=files, name="reader")
    return labels, labels + 1


def rate(iterator: object) -> float:
    start, batches = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        batches += sum(1 for batch in iterator if jax.block_until_ready(batch))
    return batches / seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files, random = [str(Path(folder, f"{number}.jpg")) for number in range(20 * BATCH)], np.random.default_rng(0)
        for file in files:
            Image.fromarray(random.integers(256, size=(32, 40, 3), dtype=np.uint8)).resize((320, 256)).save(file)
        for pipeline in (decoding, labels_only):
            pair = [
                plugin.data_iterator(pipeline, ["a", "b"], reader_name="reader", auto_reset=True)(
                    files, batch_size=BATCH, num_threads=2, device_id=None
                )
                for plugin in (theirs, ours)
            ]
            rates = [[rate(iterator) for iterator in pair] for _ in range(ROUNDS)]
            dali, posefeed = map(statistics.median, zip(*rates, strict=True))
            ratio = statistics.median(b / a for a, b in rates)
            print(f"{pipeline.__name__}: DALI {dali:.0f}, posefeed {posefeed:.0f} batches/s, ratio {ratio:.2f}")
