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
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from posefeed.cache import GDSDataset, deterministic, summarise

ROUNDS = 9
BATCH_SIZE = 32


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]  # Of the array in each source file.
    dtype: type
    count: int
    batch_size: int = BATCH_SIZE
    is_meta: bool = False  # Whether MONAI's own transforms load a NIfTI file and resize it to 256 x 256 floats.


CASES = [
    Case("256 KB frame", (1, 512, 512), np.uint8, 512),
    Case("256 KB MetaTensor", (320, 320), np.uint8, 128, is_meta=True),
    Case("16 MB volume", (1, 256, 256, 64), np.float32, 24, batch_size=2),
]


def write_sources(folder: Path, case: Case) -> list[dict[str, str]]:
    """Each NIfTI file has its own spacing and origin, so that no two entries have the same metadata."""
    import nibabel

    generator = np.random.default_rng(0)
    paths = [folder / f"{index}.{'nii' if case.is_meta else 'npy'}" for index in range(case.count)]
    for path in paths:
        array = generator.integers(0, 255, case.shape).astype(case.dtype)
        if case.is_meta:
            affine = np.diag([*generator.uniform(0.5, 2, 3), 1])
            affine[:3, 3] = generator.uniform(-100, 100, 3)
            nibabel.Nifti1Image(array, affine).to_filename(path)
        else:
            np.save(path, array)
    return [{"image": str(path)} for path in paths]


def make_transforms(case: Case) -> list[Any]:
    from monai import transforms

    class Load(transforms.Transform):
        def __call__(self, item: dict[str, str]) -> dict[str, torch.Tensor]:
            return {"image": torch.from_numpy(np.load(item["image"]))}

    if not case.is_meta:
        return [Load()]
    return [
        transforms.LoadImaged("image"),
        transforms.EnsureChannelFirstd("image"),
        transforms.Resized("image", (256, 256)),
    ]


def bare_read(path: str, size: int) -> np.ndarray:
    buffer = np.empty(size, np.uint8)
    file = os.open(path, os.O_RDONLY)
    os.preadv(file, [buffer], 4096)
    os.close(file)
    return buffer


def seconds(read: Callable[[Any], object], requests: Iterable[Any]) -> float:
    start = time.perf_counter()
    for request in requests:
        read(request)
    return time.perf_counter() - start


def measure(folder: Path, case: Case) -> list[dict[str, float]]:
    """Return each reader's entries per second in each round. They take turns, so a disturbance falls on all of them."""
    import monai

    items = write_sources(folder, case)

    def make_ours() -> GDSDataset:
        return GDSDataset(items, make_transforms(case), folder / "ours", "cpu")

    ours = make_ours()
    theirs = monai.data.PersistentDataset(
        items, make_transforms(case), folder / "monai", track_meta=case.is_meta, weights_only=not case.is_meta
    )
    singles = range(case.count)
    batches = [list(singles[start : start + case.batch_size]) for start in singles[:: case.batch_size]]
    for _ in range(2):
        for index in singles:
            assert torch.equal(ours[index]["image"], theirs[index]["image"])
    assert type(ours[0]["image"]) is type(theirs[0]["image"])
    paths, size = [str(path) for path in (folder / "ours").iterdir()], ours[0]["image"].nbytes
    os.sync()
    rounds = [
        {
            "monai": seconds(theirs.__getitem__, singles),
            "bare": seconds(lambda index: bare_read(paths[index], size), singles),
            "ours": seconds(ours.__getitem__, singles),
            "first": seconds(make_ours().__getitem__, singles),
            "bare batches": seconds(lambda batch: [bare_read(paths[index], size) for index in batch], batches),
            "batches": seconds(ours.__getitems__, batches),
        }
        for _ in range(ROUNDS)
    ]
    assert summarise(folder / "ours").entries == case.count
    return [{name: case.count / taken for name, taken in times.items()} for times in rounds]


def speed(parent: str | None) -> None:
    import monai

    print(f"MONAI {monai.__version__}; entries per second from the page cache, median of {ROUNDS} rounds\n")
    print("| Entry | MONAI | Bare read | posefeed | First pass | Bare batches | posefeed batches |")
    print("|---|---|---|---|---|---|---|")
    for case in CASES:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            rounds = measure(Path(folder), case)
        cells = [
            cell(rounds, "monai"),
            cell(rounds, "bare"),
            cell(rounds, "ours", "monai", "{:.2f} x MONAI"),
            cell(rounds, "first", "monai", "{:.2f} x MONAI"),
            cell(rounds, "bare batches"),
            cell(rounds, "batches", "bare batches", "{:.0%} of bare"),
        ]
        print(f"| {case.name} | {' | '.join(cells)} |")


def cell(rounds: list[dict[str, float]], reader: str, baseline: str | None = None, ratio_format: str = "") -> str:
    """Return the reader's median rate, followed by its median ratio to the baseline in the same round."""
    text = f"{statistics.median(rates[reader] for rates in rounds):,.0f}"
    if baseline is None:
        return text
    return f"{text} ({ratio_format.format(statistics.median(rates[reader] / rates[baseline] for rates in rounds))})"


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
