"""Warm reads from the tensor cache, beside MONAI's PersistentDataset and a bare preadv; and memory as entries grow.

python benchmarks/cache.py speed
python benchmarks/cache.py memory
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from posefeed.cache import GDSDataset, deterministic, summarise

ROUNDS = 9
# Name, shape, dtype, whether it is a MetaTensor, number of entries, and the required multiple of MONAI's speed.
CASES = [
    ("256 KB frame", (1, 512, 512), np.uint8, False, 500, 4),
    ("256 KB MetaTensor", (1, 512, 512), np.uint8, True, 500, 2),
    ("16 MB volume", (1, 256, 256, 64), np.float32, False, 24, 1),
]


def reads_per_second(read: Callable[[int], object], count: int) -> float:
    start = time.perf_counter()
    for index in range(count):
        read(index)
    return count / (time.perf_counter() - start)


def bare_read(path: Path, size: int) -> np.ndarray:
    buffer = np.empty(size, np.uint8)
    file = os.open(path, os.O_RDONLY)
    os.preadv(file, [buffer], 4096)
    os.close(file)
    return buffer


def measure(folder: Path, shape: tuple[int, ...], dtype: type, with_meta: bool, count: int) -> dict[str, float]:
    """Median reads per second. The readers take turns, so that a disturbance falls on all of them."""
    import monai

    class Load(monai.transforms.Transform):
        def __call__(self, item: dict[str, str]) -> dict[str, torch.Tensor]:
            image = torch.from_numpy(np.load(item["image"]))
            if with_meta:
                image = monai.data.MetaTensor(image, affine=torch.eye(4), meta={"filename_or_obj": item["image"]})
            return {"image": image}

    items = [{"image": str(folder / f"{index}.npy")} for index in range(count)]
    generator = np.random.default_rng(0)
    for item in items:
        np.save(item["image"], generator.integers(0, 255, shape).astype(dtype))

    def make_ours() -> GDSDataset:
        return GDSDataset(items, Load(), folder / "ours", "cpu")

    ours, theirs = make_ours(), monai.data.PersistentDataset(items, Load(), folder / "monai", track_meta=with_meta)
    for _ in range(2):
        for index in range(count):
            assert torch.equal(ours[index]["image"], theirs[index]["image"])
    assert type(ours[0]["image"]) is type(theirs[0]["image"])
    paths, size = list((folder / "ours").iterdir()), ours[0]["image"].nbytes
    os.sync()
    rounds = [
        {
            "monai": reads_per_second(theirs.__getitem__, count),
            "bare": reads_per_second(lambda index: bare_read(paths[index], size), count),
            "ours": reads_per_second(ours.__getitem__, count),
            "verifying": reads_per_second(make_ours().__getitem__, count),
        }
        for _ in range(ROUNDS)
    ]
    assert summarise(folder / "ours").entries == count
    return {name: statistics.median(rates[name] for rates in rounds) for name in rounds[0]}


def speed(parent: str | None) -> None:
    import monai

    print(f"MONAI {monai.__version__}; reads per second from the page cache, median of {ROUNDS} rounds\n")
    print("| Entry | MONAI | Bare read | posefeed | Times MONAI | Required | First read, verifying |")
    print("|---|---|---|---|---|---|---|")
    for name, shape, dtype, with_meta, count, required in CASES:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            rate = measure(Path(folder), shape, dtype, with_meta, count)
        print(
            f"| {name} | {rate['monai']:,.0f} | {rate['bare']:,.0f} | {rate['ours']:,.0f} "
            f"| {rate['ours'] / rate['monai']:.2f} | {required} | {rate['verifying']:,.0f} |"
        )


def memory(parent: str | None) -> None:
    print("| Entries written and read back | Resident memory |\n|---|---|")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        dataset = GDSDataset(range(100_000), deterministic(lambda number: torch.full((16,), number)), folder, "cpu")
        for start, end in [(0, 10_000), (10_000, 100_000)]:
            for index in range(start, end):
                assert dataset[index][0] == dataset[index][0] == index
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"| {summarise(folder).entries:,} | {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory"], nargs="?", default="speed")
    parser.add_argument("--dir", help="a folder on the file system to measure (default: the temporary folder)")
    arguments = parser.parse_args()
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, torch {torch.__version__}"
    )
    {"speed": speed, "memory": memory}[arguments.what](arguments.dir)


if __name__ == "__main__":
    main()
