"""The time and the peak memory of every command and Python function as a whole process, beside another clone's.

    POSEFEED_DATA=... python benchmarks/commands.py [--clone DIR] [--only smooth track] [--sizes small]

Each has a small input and a large one, on which the two clones take turns. The large one is ten times the usual size,
and its last two columns say how many times the time and the memory of the usual size it takes.

The inputs, and a model that each clone has trained for a few steps, are kept in the --folder for the next call.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# Nothing else is imported until the end, because a child's peak memory is never below its parent's.
from machine import describe

REPOSITORY = Path(__file__).resolve().parents[1]
ENOUGH_SECONDS = 30  # A row that has taken this long gets no further round.


class Input(NamedTuple):
    """The name of a function in inputs.py, and the names of its small, usual and large sizes."""

    kind: str
    sizes: tuple[int, int, int]
    title: str


MICE = Input("two_animals", (100, 5_000, 50_000), "{:,} rows of two animals")
TABLES = Input("many_tables", (5, 50, 500), "{:,} tables of 100 rows")
VIEWS = Input("three_views", (100, 5_000, 50_000), "{:,} rows")
VIDEO = Input("video", (10, 100, 1_000), "a clip of {:,} frames")
BOARDS = Input("boards", (21, 21, 210), "{:,} frames of four cameras")
PROJECT = Input("project", (20, 100, 1_000), "{:,} labelled frames")

DATASET = "dataset=project dataset.root={input}"
PREDICTIONS, LABELS = "{input}/predicted/poses.csv", "{input}/CollectedData.csv"
# Each is a command line, or a call of one of the package's functions.
CASES: dict[str, tuple[Input | None, str]] = {
    "smooth": (MICE, "smooth input={input}"),
    "track": (MICE, "track input={input} animals=2"),
    "convert to=csv": (MICE, "convert input={input} to=csv"),
    "convert to=h5": (MICE, "convert input={input} to=h5"),
    "convert to=slp": (MICE, "convert input={input} to=slp"),
    "convert to=nwb": (MICE, "convert input={input} to=nwb frames_per_second=30"),
    "convert a folder": (TABLES, "convert input={input} to=csv"),
    "triangulate": (VIEWS, "triangulate input={input} calibration={input}/calibration.toml"),
    "report": (MICE, "report input={input} output=report.html"),
    "boxes": (VIEWS, "boxes input={input}/fly4_Cam-A.csv"),
    "predict": (VIDEO, "predict checkpoint={run} input={input}"),
    "frames": (VIDEO, "frames input={input} project=project keypoints=[nose,tail] count=5"),
    "evaluate": (PROJECT, f"evaluate predictions={PREDICTIONS} labels={LABELS}"),
    "check": (PROJECT, f"check {DATASET}"),
    "preview": (PROJECT, f"preview {DATASET}"),
    "cache": (PROJECT, f"cache {DATASET} action=warm cache.dir=cache"),
    "train": (PROJECT, f"train {DATASET} trainer.max_steps=5 precompile=false cache.dir=cache"),
    "calibrate": (BOARDS, "calibrate input={input}/videos board={input}/board.toml frames={size}"),
    "export": (None, "export checkpoint={run} output=model.onnx"),
    "doctor": (None, "doctor"),
    "read_tracks": (MICE, "posefeed.read_tracks('{input}/mice.csv')"),
    "read_labels": (PROJECT, f"posefeed.read_labels('{LABELS}')"),
    "posefeed.predict": (VIDEO, "posefeed.predict(checkpoint='{run}', input='{input}')"),
    "posefeed.evaluate": (PROJECT, f"posefeed.evaluate(predictions='{PREDICTIONS}', labels='{LABELS}')"),
}
TRAINING = "train dataset=project dataset.root={data}/mirror-mouse dataset.labels=train.csv trainer.max_steps=5"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Clone:
    """The code in `root`. It keeps its cache and its model in `home`, and `clock` is "wall" or "cpu"."""

    root: Path
    home: Path
    clock: str

    def cost(self, line: str, **values: object) -> Cost:
        """Run a `line` of `CASES` in an empty folder, with these `values` filled in."""
        run = self.trained() if "{run}" in line else None
        if line.startswith("posefeed."):
            arguments = ["import posefeed; " + line.format(run=run, **values)]
        else:
            words = (word.format(run=run, **values) for word in line.split())
            arguments = ["from posefeed.cli.main import main; main()", *words]
        variables = os.environ | {"PYTHONPATH": str(self.root / "src"), "POSEFEED_CACHE_DIR": str(self.home / "cache")}
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-c", *arguments], cwd=folder, env=variables, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started if self.clock == "wall" else usage.ru_utime + usage.ru_stime
            if status:
                sys.exit(f"{' '.join(arguments)} failed in {self.root}:\n{Path(log.name).read_text()}")
        return Cost(seconds, usage.ru_maxrss / 1024)

    def trained(self) -> Path:
        """Return the folder of the clone's own model. Training leaves that compiled in the cache."""
        run, data = self.home / "run", Path(os.environ["POSEFEED_DATA"]).resolve()
        if not (run / "metrics.json").exists():
            self.cost(TRAINING + " run_dir={folder} resume=true", data=data, folder=run)
        return run


def in_turns(
    clones: list[Clone], line: str, source: Input | None, size: int, options: argparse.Namespace
) -> list[Cost]:
    """Return the median cost of the `line` in each of the `clones`, on the input of this `size`."""
    folder = source and options.folder / f"{source.kind}_{size}"
    if source and not folder.exists():
        subprocess.run(
            [sys.executable, Path(__file__).with_name("inputs.py"), source.kind, str(size), folder], check=True
        )
    rounds: list[list[Cost]] = []
    while len(rounds) < options.rounds and sum(cost.seconds for costs in rounds for cost in costs) < ENOUGH_SECONDS:
        rounds.append([clone.cost(line, input=folder, size=size) for clone in clones])
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def rows_of(name: str, clones: list[Clone], options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield the table's cells for the case of this `name`."""
    source, line = CASES[name]
    small, usual, large = source.sizes if source else (0, 0, 0)
    if "small" in options.sizes:
        title = source.title.format(small) if source else ""
        yield [name, title, *compared(*in_turns(clones, line, source, small, options)), "", ""]
    if "large" in options.sizes and source:
        usual, large = options.scale * usual, options.scale * large
        (base,), costs = (
            in_turns(clones[:1], line, source, usual, options),
            in_turns(clones, line, source, large, options),
        )
        growth = [f"{grown / before:.2f}" for grown, before in zip(costs[0], base, strict=True)]
        yield [name, source.title.format(large) + ", ten times the usual size", *compared(*costs), *growth]


def compared(ours: Cost, theirs: Cost | None = None) -> list[str]:
    own = [f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}"]
    if not theirs:
        return [*own, "", "", ""]
    return [*own, f"{theirs.seconds:.2f}", f"{theirs.megabytes:.0f}", f"{theirs.seconds / ours.seconds:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clone", type=Path, help="another version of the repository, which runs in this Python")
    parser.add_argument("--only", nargs="+", default=list(CASES), help="such as track, convert or 'convert to=slp'")
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the usual and the large sizes")
    parser.add_argument("--rounds", type=int, default=3, help="the most that a row gets; it shows their median")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="CPU time suits a busy machine")
    parser.add_argument("--folder", type=lambda text: Path(text).resolve(), default="outputs/bench/commands")
    options = parser.parse_args()
    if unknown := set(options.only) - {part for name in CASES for part in (name, name.split()[0])}:
        parser.error(f"There is no row {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")

    roots = {"this": REPOSITORY} | ({options.clone.resolve().name: options.clone.resolve()} if options.clone else {})
    clones = [Clone(root, options.folder / name, options.clock) for name, root in roots.items()]
    for clone in clones:
        compileall.compile_dir(clone.root / "src", quiet=1)  # As installing does.
    titles = ["What", "Input", "s", "MB", "Clone's s", "Clone's MB", "Times as fast", "Time grows", "Memory grows"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for name in CASES:
        if {name, name.split()[0]} & set(options.only):
            for cells in rows_of(name, clones, options):
                print("|", " | ".join(cells), "|", flush=True)
    print(f"\n{describe()}")
