"""Plots of probabilities: attainment against dose, and calibration."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import pandas as pd

from pkpred.arguments import Names
from pkpred.dosing.comparison import Comparison
from pkpred.report import data
from pkpred.report.canvas import GREY, INK, SERIES, VERMILION, Legend, axes, finish
from pkpred.running.results import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_attainment(comparison: Comparison, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the probability of the target's range against the daily dose, and return the matplotlib Axes.

    There is a line for each schedule. With only one, the chances below and above the range are shown too.
    """
    return draw_attainment(data.attainment_data(comparison), axes(ax))


def draw_attainment(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `attainment_data`."""
    points = frames["points"]
    legend: Legend = {}
    has_one_series = points["series"].nunique() == 1
    for (name, rows), (colour, marker) in zip(points.groupby("series", sort=False), SERIES, strict=False):
        size = 6 if len(rows) < 30 else 3
        (legend[f"within, {name}" if has_one_series else name],) = ax.plot(
            rows["dose"], rows["p_within"], marker=marker, ms=size, color=colour, lw=1.4
        )
        barred = rows[~rows["allowed"]]
        ax.plot(barred["dose"], barred["p_within"], marker, ms=size, color=colour, mfc="white")
    for side, colour, style in (("below", GREY, "v:"), ("above", VERMILION, "^--")):
        if has_one_series and points[f"p_{side}"].any():
            (legend[side],) = ax.plot(points["dose"], points[f"p_{side}"], style, color=colour, lw=1.1, ms=4)
    if not points["allowed"].all():
        (legend["hollow: not allowed"],) = ax.plot([], [], "o", color=GREY, mfc="white")
    best = points[points["best"]]
    if len(best):
        (legend["best"],) = ax.plot(
            best["dose"], best["p_within"], "o", ms=14, color=INK, mfc="none", mew=1.4
        )
    ax.set_ylim(-0.04, 1.04)
    ax.grid(axis="y", color="0.92", lw=0.6)
    return finish(ax, frames["labels"], legend)


def plot_calibration(
    results: Results | pd.DataFrame, *, by: Names | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot how often outcomes fell inside central intervals, ± 2 Monte Carlo errors, and return the matplotlib
    Axes.

    ``results`` are those of a study or an evaluation, their table, or that of `calibration`. ``by`` names
    the columns that split them into lines: by default arm, model, output and kind.
    """
    frames = data.calibration_data(results, by=by)
    return draw_calibration(frames, axes(ax, (5.6, 5 + 0.1 * frames["points"]["series"].nunique())))


def draw_calibration(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `calibration_data`."""
    legend: Legend = {"calibrated": ax.plot([0, 1], [0, 1], color=INK, lw=1, ls=":", zorder=3)[0]}
    points = frames["points"]
    looks = dict(zip(points["series"].unique(), cycle(SERIES), strict=False))
    styles = dict(zip(points["kind"].unique(), cycle(("-", "--", "-.")), strict=False))
    lines = points.groupby(["series", "kind"], sort=False)
    for (name, kind), rows in lines:
        colour, marker = looks[name]
        ax.fill_between(
            rows["nominal"], rows["lower"], rows["upper"], color=colour, alpha=0.2 / len(lines) ** 0.5, lw=0
        )
        (legend[f"{name}: {kind}" if kind else name],) = ax.plot(
            rows["nominal"], rows["observed"], color=colour, marker=marker, ms=4, ls=styles[kind], lw=1.3
        )
    ax.text(0.03, 0.97, "intervals too wide", va="top", color=GREY, fontsize="small")
    ax.text(0.97, 0.03, "intervals too narrow", ha="right", color=GREY, fontsize="small")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return finish(ax, frames["labels"], legend)
