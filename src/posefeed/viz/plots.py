"""The pictures of a run: learning curve, reliability, predictions against labels and batches; and that of a sweep."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from posefeed.core.files import atomic_path
from posefeed.formats.images import read_image
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import boxes_around
from posefeed.viz.draw import web_colours

_COLUMNS = 4
_EXAMPLES = 8
_SWEEP_ROWS = 40


def plot_learning_curve(
    path: Path, losses: Sequence[float], validations: Sequence[tuple[int, float, float]], kept: int | None = None
) -> None:
    """Draw how training went.

    Args:
        path: The picture to write.
        losses: The loss of each step.
        validations: The step of each, and its mean and median error in source pixels.
        kept: The step whose model was saved. None is the one with the lowest mean error.
    """
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    steps, window = np.arange(1, len(losses) + 1), max(1, len(losses) // 40)
    left.plot(steps, losses, color="0.8", linewidth=0.6)
    left.plot(steps[window - 1 :], np.convolve(losses, np.ones(window) / window, "valid"))
    left.set(title="Training loss", xlabel="step")
    right.set(title="Validation error", xlabel="step", ylabel="source pixels", xlim=left.get_xlim())
    if validations:
        at, means, medians = zip(*validations, strict=True)
        right.plot(at, means, "o-", label="mean")
        right.plot(at, medians, "o-", label="median")
        right.axvline(kept or at[np.argmin(means)], color="0.5", linestyle=":", label="model kept")
        right.set_yscale("log")
        right.yaxis.set_major_formatter("{x:g}")
        right.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
        right.legend()
    _save(figure, path)


def plot_reliability(path: Path, curves: Mapping[str, np.ndarray], tolerance: str) -> None:
    """Draw how often points of each confidence are right. A dot's area shows how many points it stands for.

    Each named curve is (bins, 3) rows of mean confidence, share right, and count. `tolerance` is a distance in words.
    """
    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    panel = figure.add_subplot(xlabel="confidence", ylabel=f"share in sight and within {tolerance}", aspect=1)
    panel.plot([0, 1], [0, 1], ":", color="0.5", label="perfect")
    for name, curve in curves.items():
        (line,) = panel.plot(curve[:, 0], curve[:, 1], linewidth=1, label=name)
        panel.scatter(
            curve[:, 0], curve[:, 1], 400 * curve[:, 2] / curve[:, 2].sum(), color=line.get_color(), alpha=0.6
        )
    panel.set_title("Reliability of the confidence")
    panel.legend(loc="upper left")
    _save(figure, path)


def plot_predictions(path: Path, title: str, labels: Labels, predicted: np.ndarray, *, worst: bool = False) -> None:
    """Draw some of N instances, each zoomed to its labels and to its (N, K, 2) `predicted` source pixels.

    They go from the best to the worst. With `worst`, only the worst few are drawn.
    """
    errors = np.ma.masked_invalid(np.linalg.norm(predicted - labels.keypoints, axis=-1)).mean(axis=1).filled(0)
    rows = np.argsort(errors)[np.linspace(0, len(errors) - 1, min(len(errors), _EXAMPLES)).round().astype(int)]
    rows, order = (np.argsort(-errors)[:_COLUMNS], "worst first") if worst else (rows, "best to worst")
    figure, panels = _grid(len(rows), f"{title}, {order}: labels ○, predictions +", labels.keypoint_names)
    for panel, row in zip(panels, rows, strict=True):
        _compare(panel, labels, row, predicted[row], slice(None))
        panel.set_title(f"{_caption(labels, row)}: {errors[row]:.1f} px", fontsize=9, parse_math=False)
    _save(figure, path)


def plot_suspects(path: Path, labels: Labels, predicted: np.ndarray, suspects: pd.DataFrame) -> None:
    """Draw the first instances in a table of `suspect_labels`, with the model's (N, K, 2) `predicted` source pixels."""
    first = suspects[~suspects.index.duplicated()].head(_EXAMPLES)
    figure, panels = _grid(len(first), "The most suspect labels ○, and the model's points +", labels.keypoint_names)
    for panel, row, name, cause in zip(panels, first.index, first["keypoint"], first["cause"], strict=True):
        keypoint = labels.keypoint_names.index(name)
        _compare(panel, labels, row, predicted[row], slice(keypoint, keypoint + 1))
        panel.scatter(
            labels.keypoints[row, keypoint, 0],
            labels.keypoints[row, keypoint, 1],
            s=260,
            facecolors="none",
            edgecolors="red",
            linewidths=2,
        )
        panel.set_title(f"{_caption(labels, row)}\n{name}: {cause}"[:90], fontsize=9, parse_math=False)
    _save(figure, path)


def _compare(panel: Axes, labels: Labels, row: int, predicted: np.ndarray, keypoints: slice) -> None:
    """Draw an instance, zoomed to its labels and to some `keypoints` of its (K, 2) `predicted` points."""
    image, truth = read_image(labels.instances[row].image), labels.keypoints[row]
    guess, colours = np.where(np.isnan(truth), np.nan, predicted)[keypoints], web_colours(len(truth))
    panel.imshow(image)
    panel.plot(*np.stack([truth[keypoints], guess]).transpose(2, 0, 1), color="white", linewidth=0.7)
    panel.scatter(truth[:, 0], truth[:, 1], s=40, facecolors="none", edgecolors=colours)
    panel.scatter(guess[:, 0], guess[:, 1], s=40, marker="+", c=colours[keypoints])
    x, y, side, _ = boxes_around(np.concatenate([truth, guess]), margin=0.5, minimum=64)
    if np.isfinite(side):
        panel.set_xlim(max(x, 0) - 0.5, min(x + side, image.shape[1]) - 0.5)
        panel.set_ylim(min(y + side, image.shape[0]) - 0.5, max(y, 0) - 0.5)


def plot_batches(path: Path, images: np.ndarray, points: np.ndarray, labels: Labels, rows: Sequence[int]) -> None:
    """Draw (N, H, W, 3) uint8 training frames with their (N, K, 2) `points`. They show these `rows` of the labels."""
    figure, panels = _grid(len(images), "Training frames as the model gets them", labels.keypoint_names)
    for panel, image, pose, row in zip(panels, images, points, rows, strict=True):
        panel.imshow(image)
        for a, b in labels.skeleton:
            panel.plot(
                *pose[[labels.keypoint_names.index(a), labels.keypoint_names.index(b)]].T, color="white", linewidth=0.7
            )
        panel.scatter(
            pose[:, 0], pose[:, 1], s=22, c=web_colours(len(pose)), edgecolors="black", linewidths=0.5, zorder=3
        )
        panel.set_title(_caption(labels, row), fontsize=9, parse_math=False)
    _save(figure, path)


def plot_sweep(path: Path, errors: Mapping[Any, Sequence[float]], title: str) -> None:
    """Draw a row for each of a sweep's best settings: a dot for each seed or fold, and a bar for their mean.

    `errors` are in source pixels, by the text of their settings.
    """
    best = sorted(errors, key=lambda settings: np.mean(errors[settings]))[:_SWEEP_ROWS]
    figure = Figure(figsize=(6 + 0.08 * min(max(map(len, best)), 150), 1.2 + 0.3 * len(best)), layout="constrained")
    panel = figure.add_subplot(title=title, xlabel="mean error in source pixels")
    panel.barh(range(len(best)), [np.mean(errors[settings]) for settings in best], color="0.82")
    for row, settings in enumerate(best):
        panel.plot(errors[settings], [row] * len(errors[settings]), "o", color="C0", markersize=4)
    panel.set_yticks(range(len(best)), [settings[-150:] for settings in best], parse_math=False)
    panel.invert_yaxis()
    _save(figure, path)


def _caption(labels: Labels, row: int) -> str:
    image = labels.instances[row].image
    return (
        f"{image.path.parent.name}/{image.path.name}"[-36:]
        if image.frame is None
        else f"{image.path.name[-26:]}, frame {image.frame}"
    )


def _grid(count: int, title: str, names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns, rows, legend_rows = min(count, _COLUMNS), -(-count // _COLUMNS), -(-min(len(names), 60) // 6)
    figure = Figure(figsize=(3.3 * _COLUMNS, 3.3 * rows + 0.5 + 0.22 * legend_rows), layout="constrained")
    figure.suptitle(title)
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel in panels:
        panel.set_axis_off()
    markers = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in web_colours(len(names))[:60]]
    legend = figure.legend(markers, names[:60], loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure, panels


def _save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
