"""Plots of simulated populations and of predictive checks."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pkpred.display import plain_lines
from pkpred.errors import PkpredError, require
from pkpred.report import data
from pkpred.report.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PLAIN,
    SERIES,
    VERMILION,
    Legend,
    axes,
    draw_legend,
    finish,
    inches,
    time_axis,
)
from pkpred.simulation.attainment import Attainment
from pkpred.simulation.vpc import PredictiveCheck

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRATA_IN_A_ROW = 3


def plot_target_attainment(
    attainment: Attainment, *, against: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the share of patients on target, ± 2 Monte Carlo errors, and return the matplotlib Axes.

    ``against`` is "mic", with a line for each regimen, or "dose", with a line for each MIC and interval.
    By default it is the MIC if there are several.
    """
    frames = data.target_attainment_data(attainment, against=against)
    ax = axes(ax)
    points = frames["points"]
    legend = Legend()
    for (name, rows), (colour, marker) in zip(points.groupby("series", sort=False), cycle(SERIES)):
        ax.fill_between(rows["x"], rows["lower"], rows["upper"], color=colour, alpha=0.2, lw=0)
        style = "-" if len(legend) < len(SERIES) else "--"
        (legend[name],) = ax.plot(rows["x"], rows["probability"], marker=marker, ms=5, color=colour, ls=style)
    if frames["labels"]["against"][0] == "mic":
        ticks = points["x"].unique()
        ax.set_xscale("log")
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
    ax.set_ylim(-0.04, 1.04)
    ax.grid(axis="y", color="0.92", lw=0.6)
    return finish(ax, frames["labels"], legend)


def plot_vpc(
    check: PredictiveCheck, *, log: bool = False, points: bool = True, ax: "Axes | None" = None
) -> "Axes":
    """Plot the observed quantiles over the bands of the simulated ones, and return the first matplotlib Axes.

    Each stratum has a panel, with the share that is censored below it. With ``ax``, they divide its place.
    Without ``points`` the levels themselves are left out.
    """
    frames = data.vpc_data(check, points=points)
    strata = list(frames["bands"]["stratum"].unique())
    text = frames["labels"].iloc[0]
    heights = [3, 1] if len(frames["censored"]) else [3]
    columns = min(len(strata), _STRATA_IN_A_ROW)
    rows = -(-len(strata) // columns)
    size = (3.2 + 3.2 * columns, 1 + 1.15 * sum(heights) * rows)
    panels = divide(axes(ax, size), heights * rows, columns)
    legend = Legend()
    for number, stratum in enumerate(strata):
        row, column = divmod(number, columns)
        stratum_frames = {
            name: frame[frame["stratum"] == stratum] for name, frame in frames.items() if "stratum" in frame
        }
        level_panel = panels[row * len(heights), column]
        censored_panel = panels[(row + 1) * len(heights) - 1, column]
        legend |= _draw_quantiles(
            level_panel, stratum_frames["bands"], stratum_frames["points"], text["band"]
        )
        time_axis(level_panel, frames["ticks"])
        level_panel.set_yscale("log" if log else "linear")
        title = text["title"] if len(strata) == 1 else stratum
        x_title = text["x"] if censored_panel is level_panel else ""
        finish(level_panel, frames["labels"].assign(title=title, x=x_title), {})
        if censored_panel is not level_panel:
            _draw_series(censored_panel, stratum_frames["censored"], BLUE, "-")
            censored_panel.update_datalim([(0, 0)], updatex=False)
            censored_panel.sharex(level_panel)
            finish(censored_panel, frames["labels"].assign(title="", y="Censored"), {})
    if text["note"]:
        (legend[text["note"]],) = panels[0, 0].plot([], [], ls="")
    for panel in panels.flat:
        if not panel.has_data():
            panel.remove()
    finish_figure(panels[0, 0].figure, text["title"] if len(strata) > 1 else "", legend)
    return panels[0, 0]


def finish_figure(figure: Any, title: str, legend: Legend) -> None:
    """Give a figure of several panels its title, if there is one, and one legend below them all."""
    if title:
        figure.suptitle(plain_lines(title), fontsize="medium", fontweight="bold", wrap=True, **PLAIN)
    draw_legend(figure, legend, 0.85 * inches(figure), loc="outside lower center")


def divide(ax: Any, heights: list[int], columns: int) -> np.ndarray:
    """Return a grid (rows, columns) of axes that takes the place of ``ax``. ``heights`` are the rows' proportions."""
    if len(heights) * columns == 1:
        return np.array([[ax]])
    if ax.get_subplotspec() is None:
        raise PkpredError("this plot has several panels, so ax must be one of a grid of subplots")
    grid = ax.get_subplotspec().subgridspec(len(heights), columns, height_ratios=heights)
    ax.remove()
    return grid.subplots(squeeze=False)


def _draw_series(ax: Any, rows: pd.DataFrame, colour: str, style: str) -> tuple[Any, Any]:
    """Draw one quantile's simulated boxes and its observed line, and return both."""
    boxes = ax.bar(
        rows["left"], rows["upper"] - rows["lower"], rows["right"] - rows["left"], rows["lower"],
        align="edge", color=colour, alpha=0.3, lw=0,
    )  # fmt: skip
    ax.use_sticky_edges = False
    (line,) = ax.plot(rows["time"], rows["observed"], color=INK, ls=style, marker=".", lw=1.3)
    outside = rows[rows["outside"]]
    ax.plot(outside["time"], outside["observed"], "D", color=VERMILION, ms=6)
    return boxes, line


def _draw_quantiles(ax: Any, bands: pd.DataFrame, points: pd.DataFrame, band: str) -> Legend:
    """Draw one stratum's levels and quantiles, and return their entries for the legend."""
    measured = points[~points["censored"]]
    legend = Legend()
    if len(measured):
        (legend["levels"],) = ax.plot(
            measured["time"], measured["observed"], "o", ms=2.5, color=GREY, alpha=0.5, mew=0
        )
    outer = " and ".join(name for name in bands["series"].unique() if name != "median")
    for name, rows in bands.groupby("series", sort=False):
        label, colour, style = ("median", ORANGE, "-") if name == "median" else (outer, BLUE, "--")
        boxes, line = _draw_series(ax, rows, colour, style)
        legend[f"simulated {label}: {band}"] = boxes
        legend[f"observed {label}"] = line
    if bands["outside"].any():
        marker = require("matplotlib.lines", "report").Line2D
        legend["outside its band"] = marker([], [], marker="D", ls="", color=VERMILION, ms=6)
    return legend


def plot_npde(table: pd.DataFrame, *, against: str = "time", ax: "Axes | None" = None) -> "Axes":
    """Plot the result of `npde` against "time", the "predicted" level, or "normal" quantiles, and return the Axes."""
    frames = data.npde_data(table, against=against)
    ax = axes(ax)
    points = frames["points"]
    guide = frames["guide"]
    legend = Legend()
    legend["95% under the model"] = ax.fill_between(
        guide["x"], guide["lower"], guide["upper"], color=BLUE, alpha=0.15, lw=0
    )
    ax.plot(guide["x"], guide["middle"], color=INK, lw=1, ls=":")
    for censored, rows in points.groupby("censored"):
        name, marker, colour = ("censored, imputed", "v", VERMILION) if censored else ("levels", "o", BLUE)
        (legend[name],) = ax.plot(rows["x"], rows["npde"], marker, ms=3.5, color=colour, alpha=0.8, mew=0)
    return finish(ax, frames["labels"], legend)
