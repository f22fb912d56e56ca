"""What every plot shares: colours, axes, and text that is never read as mathematics."""

import textwrap
from typing import Any

import pandas as pd

from pkpred.display import plain_lines
from pkpred.errors import require
from pkpred.report.legends import legend_layout

# From Okabe and Ito's palette for colour-blind readers. Line style or shape always repeats the distinction.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
INK = "#1A1A1A"
GREY = "#6B6B6B"
SERIES = tuple(zip((BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY), "osD^vP", strict=True))
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_LINE = 0.18  # inches: the height of a line of a legend
_LEAST_LINES = 4
_TITLE_LETTER = 0.085  # inches
Legend = dict[str, Any]  # label: the artist, or the artists laid over each other, that it explains


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """Return ``ax``; or if that is None, the axes of a new pyplot figure of this size in inches."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "report").subplots(figsize=size, layout="constrained")[1]


def blank_axes(size: tuple[float, float], layout: str | None = "constrained") -> Any:
    """Return new axes that pyplot knows nothing of, so that no window opens and nothing is left behind."""
    return require("matplotlib.figure", "report").Figure(size, layout=layout).subplots()


def inches(ax: Any) -> float:
    """Return about how many inches wide some axes, or a figure, are."""
    return float(ax.bbox.width / ax.figure.dpi)


def time_axis(ax: Any, ticks: pd.DataFrame) -> None:
    """Put the ``ticks`` on the axis of time. If there are none, matplotlib chooses its own."""
    if len(ticks):
        ax.set_xticks(ticks["time"], ticks["label"], **PLAIN)


def draw_legend(owner: Any, legend: Legend, room: float, **place: Any) -> None:
    """Give axes or a figure a legend of at most ``room`` inches across, and a third of the height."""
    figure = owner.figure
    lines = max(int(figure.bbox.height / figure.dpi / 3 / _LINE), _LEAST_LINES)
    labels, columns, left_out = legend_layout(list(map(plain_lines, legend)), room, lines)
    artists = list(legend.values())[: len(labels)]
    if left_out:
        artists.append(require("matplotlib.lines", "report").Line2D([], [], ls=""))
        labels.append(f"and {left_out} more")
    drawn_legend = owner.legend(
        artists,
        ["."] * len(labels),  # matplotlib would drop a label that starts with an underscore
        ncols=columns,
        frameon=False,
        fontsize="small",
        columnspacing=1,
        handlelength=2,
        handletextpad=0.5,
        **place,
    )
    for text, label in zip(drawn_legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)


def finish(ax: Any, labels: pd.DataFrame, legend: Legend) -> Any:
    """Add the titles, and a legend under the axes, where it hides nothing."""
    titles = labels.iloc[0]
    letters = max(int((inches(ax) + 0.5) / _TITLE_LETTER), 20)
    title = "\n".join(textwrap.fill(line, letters) for line in plain_lines(titles["title"]).split("\n"))
    ax.set_title(title, fontsize="medium", fontweight="bold", **PLAIN)
    ax.set_xlabel(titles["x"], **PLAIN)
    ax.set_ylabel(titles["y"], **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    if legend:
        lines = max((label.get_text().count("\n") for label in ax.get_xticklabels()), default=0)
        below = require("matplotlib.transforms", "report").offset_copy(
            ax.transAxes, ax.figure, y=-(33 + 12 * lines), units="points"
        )
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": below,
            "borderaxespad": 0,
        }
        draw_legend(ax, legend, inches(ax), **place)
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
    for artist in texts:  # XML has no place for control characters
        artist.set_text(plain_lines(artist.get_text()))
    return ax
