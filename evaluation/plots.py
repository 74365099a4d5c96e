"""Pictures of results."""

import math
import textwrap
from pathlib import Path

import numpy as np

from trackpolicy.common.files import atomic_file, check_replaceable

_PLOT_COLUMNS = 2
_MARK = {"Software": "trackpolicy"}  # in a PNG's metadata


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


def plot_results(
    path: Path, panels: list[tuple[str, dict[str, list[float]]]], notes: list[str]
) -> None:
    """Each panel has a title, a scale of its own, and the values of each label's runs."""
    from matplotlib.figure import Figure

    check_replaceable(path, _is_our_plot)
    bars = [len(rows) for _, rows in panels]
    height = 0.4 + 0.2 * len(notes) + 0.8 * len(panels) + 0.42 * sum(bars)  # inches
    figure = Figure(figsize=(9, height), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=bars)[:, 0]
    for axes, (title, rows) in zip(column, panels, strict=True):
        for row, values in enumerate(rows.values()):
            axes.barh(row, np.mean(values), height=0.6, color="0.85")
            axes.plot(values, [row] * len(values), "o", color="tab:orange", clip_on=False)
        axes.set_title(textwrap.fill(title, 70), fontsize=10, loc="left", parse_math=False)
        axes.set_yticks(range(len(rows)), [*rows], fontsize=9, parse_math=False)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("\n".join([*notes, "Bars are means, and each dot is a run."]), fontsize=9)
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=100, format="png", metadata=_MARK)


def _is_our_plot(path: Path) -> bool:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(path) as picture:
            return _MARK.items() <= picture.info.items()
    except UnidentifiedImageError:
        return False
