"""Pictures of results."""

import math
from pathlib import Path

import numpy as np

from trackpolicy.common.files import atomic_file

_PLOT_COLUMNS = 2


def plot_actions(
    path: Path,
    title: str,
    names: list[str],
    recorded: np.ndarray,
    predicted: np.ndarray,
    chunk: int,
) -> None:
    """`recorded` and `predicted` are (T, A), and `chunk` the steps between two plans."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(names) / _PLOT_COLUMNS)
    figure = Figure(figsize=(11, 0.8 + 1.6 * rows), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    figure.supxlabel("step", fontsize=10)
    steps = np.arange(len(recorded), dtype=float)
    gaps = np.arange(chunk, len(steps), chunk)  # so that each chunk is a line of its own
    for number, name in enumerate(names):
        axes = figure.add_subplot(rows, _PLOT_COLUMNS, number + 1)
        axes.plot(steps, recorded[:, number], color="0.25", label="recorded")
        line = (np.insert(values, gaps, np.nan) for values in (steps, predicted[:, number]))
        axes.plot(*line, ".-", color="tab:orange", markersize=3, label="predicted")
        axes.set_title(name, fontsize=9, loc="left", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=100)


def plot_results(path: Path, labels: list[str], results: dict[str, list[list[float]]]) -> None:
    """A panel for each figure of `results`, which has the values of each label's runs."""
    from matplotlib.figure import Figure

    height = 1.0 + sum(0.3 + 0.15 * label.count("\n") for label in labels) + 0.2 * len(labels)
    figure = Figure(figsize=(3.5 + 3.5 * len(results), height), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (name, groups) in zip(panels, results.items(), strict=True):
        for row, values in ((row, values) for row, values in enumerate(groups) if values):
            axes.barh(row, np.mean(values), height=0.6, color="0.85")
            axes.plot(values, [row] * len(values), "o", color="tab:orange", clip_on=False)
        axes.set_title(name, fontsize=10, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    panels[0].invert_yaxis()
    figure.supxlabel("Bars are means, and each dot is a run.", fontsize=9)
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=100, format="png")
