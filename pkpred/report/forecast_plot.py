"""The plot of a forecast's whole curve. Its numbers come from `pkpred.report.data`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pkpred.arguments import Numbers, Time
from pkpred.dosing.target import TargetLike
from pkpred.forecasting.forecast import Forecast
from pkpred.report import data
from pkpred.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PLAIN,
    PURPLE,
    Legend,
    axes,
    finish,
    inches,
    time_axis,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKED_TIMES = 12  # more forecast times than this are a curve already
_POPULATION_ROOM = 1.3  # times the height of all else
_LEVELS = {
    0: ("o", INK, "level"),
    1: ("v", "white", "level below this"),
    -1: ("^", "white", "level above this"),
}


def plot_forecast(
    forecast: Forecast,
    *,
    level: float = 0.9,
    target: TargetLike | Numbers | None = None,
    start: Time | None = None,
    end: Time | None = None,
    log: bool = False,
    population: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the whole curve with latent and measured bands, levels, doses and sessions, and return the matplotlib
    Axes.

    Parameters
    ----------
    level
        The probability inside each band.
    target
        One threshold, or (lower, upper) in the concentration's unit, where either end may be None; or a
        `Target`, its text or its name in the model. An AUC24 is drawn as the average that gives it.
    start, end
        Numbers or clock times. By default from the first dose to the last forecast time.
    log
        Use a logarithmic concentration axis.
    population
        Also draw the band of the population: the prior's, for these covariates and doses.
    """
    frames = data.forecast_data(
        forecast, level=level, target=target, start=start, end=end, population=population
    )
    return draw_forecast(frames, axes(ax, (8, 4.8)), log=log)


def draw_forecast(frames: data.Frames, ax: Any, *, log: bool = False) -> Any:
    """Draw the result of `forecast_data`."""
    interval = frames["labels"]["interval"][0]
    has_curve = len(frames["curve"]) > 0
    legend = _bands(ax, frames["curve"], interval)
    legend |= _forecast_times(ax, frames["asked"], interval, has_curve)
    for censor, levels in frames["levels"].groupby("censor", sort=False):
        marker, face, label = _LEVELS[censor]
        (legend[label],) = ax.plot(levels["time"], levels["level"], marker, color=INK, mfc=face, zorder=6)
    ax.margins(x=0.02 if has_curve else 0.25)
    _set_limits(ax, frames, log)
    legend |= _population(ax, frames["population"], interval) | _target(ax, frames["target"])
    legend |= _doses(ax, frames["doses"]) | draw_sessions(ax, frames["sessions"])
    for time in frames["future"]["time"]:
        legend["future starts"] = ax.axvline(time, ymax=0.89, color=GREY, lw=1.2, ls=":")
    time_axis(ax, frames["ticks"])
    if not has_curve:
        ax.set_xticks(frames["asked"]["time"].unique())
    ax.grid(axis="y", color="0.92", lw=0.6)
    ax.set_axisbelow(True)
    return finish(ax, frames["labels"], legend)


def _bands(ax: Any, curve: pd.DataFrame, interval: str) -> Legend:
    """Draw the latent median and band and the measured band, and return their entries for the legend."""
    legend: Legend = {}
    latent, measured = (curve[curve["kind"] == kind] for kind in ("latent", "measured"))
    if len(latent):
        (legend["latent median"],) = ax.plot(latent["time"], latent["median"], color=BLUE, lw=1.6, zorder=4)
        legend[f"latent {interval}"] = ax.fill_between(
            latent["time"], latent["lower"], latent["upper"], color="#A6CEE8", lw=0, zorder=2
        )
    if len(measured):
        band = ax.fill_between(
            measured["time"], measured["lower"], measured["upper"], color="#FBEBC8", lw=0, zorder=1
        )
        edges = ax.plot(
            measured["time"], measured[["lower", "upper"]], color=ORANGE, lw=0.9, ls="--", zorder=3
        )
        legend[f"measured {interval}"] = (band, edges[0])
    return legend


def _population(ax: Any, band: pd.DataFrame, interval: str) -> Legend:
    """Shade the population's band behind the patient's, with its edges in front of them. It may run off the plot."""
    if not len(band):
        return {}
    ends = band[["lower", "upper"]].clip(upper=10 * ax.get_ylim()[1])
    shade = ax.fill_between(band["time"], ends["lower"], ends["upper"], color="#EDEDED", lw=0, zorder=0.6)
    edges = ax.plot(band["time"], ends, color=GREY, lw=0.7, zorder=3)
    return {f"population {interval}": (shade, edges[0])}


def draw_sessions(ax: Any, sessions: pd.DataFrame) -> Legend:
    """Shade each session from top to bottom. Those to come are paler, with dashed edges."""
    legend: Legend = {}
    for (label, planned), rows in sessions.groupby(["label", "planned"], sort=False):
        legend[label] = ax.broken_barh(
            list(zip(rows["time"], rows["end"] - rows["time"], strict=True)), (0, 1),
            transform=ax.get_xaxis_transform(), facecolor=(PURPLE, 0.15 if planned else 0.35),
            edgecolor=PURPLE, ls="--" if planned else "-", lw=0.7 * planned, zorder=2.5,
        )  # fmt: skip
    return legend


def _forecast_times(ax: Any, intervals: pd.DataFrame, interval: str, has_curve: bool) -> Legend:
    """Mark the median and intervals at each of the forecast's own times, unless there are many."""
    legend: Legend = {}
    if not 0 < intervals["time"].nunique() <= _MARKED_TIMES:
        return legend
    for kind, colour, width in (("measured", "#B87F00", 1.4), ("latent", BLUE, 3.5)):
        rows = intervals[intervals["kind"] == kind]
        if len(rows):
            ax.vlines(rows["time"], rows["lower"], rows["upper"], color=colour, lw=width, zorder=5)
            if not has_curve:
                (legend[f"{kind} {interval}"],) = ax.plot([], [], color=colour, lw=width)
    rows = intervals[intervals["kind"] == "latent"]
    (legend["forecast time" if has_curve else "latent median"],) = ax.plot(
        rows["time"], rows["median"], "D", color=BLUE, mfc="white", ms=6, mew=1.4, zorder=6
    )
    return legend


def _set_limits(ax: Any, frames: data.Frames, log: bool) -> None:
    """Set the concentration axis so that it holds the bands, levels and target, and a strip above them for the
    doses.
    """
    bands = pd.concat([frames["curve"], frames["asked"]])
    marks = np.concatenate(
        [frames["levels"]["level"], frames["target"][["lower", "upper"]].to_numpy().ravel()]
    )
    values = np.concatenate([bands["lower"], bands["upper"], marks]).astype(float)
    # The population may be far wider than the patient, whose curve must stay legible.
    widest = _POPULATION_ROOM * values[np.isfinite(values)].max(initial=0)
    values = np.append(values, frames["population"]["upper"].clip(upper=widest))
    values = values[np.isfinite(values)]
    room = 0.2 if len(frames["doses"]) else 0.05
    if log and (values > 0).any():
        lowest_marks = np.concatenate([bands["lower"][bands["kind"] == "latent"], marks]).astype(float)
        high = values.max()
        low = max(lowest_marks[lowest_marks > high / 1000].min(initial=high) / 2, high / 1000)
        aims = frames["target"][["lower", "upper"]].to_numpy(float)
        low = min(low, aims[aims > 0].min(initial=np.inf) / 4)
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(low, high * (high / low) ** room)
    else:
        low, high = values.min(initial=0), values.max(initial=0)
        ax.set_ylim(low - 0.02 * (high - low), high + room * (high - low) + (high == low))


def _target(ax: Any, target: pd.DataFrame) -> Legend:
    """Draw a line at each end of the target, and return its entry for the legend."""
    legend: Legend = {}
    for lower, upper, label in target.itertuples(index=False):
        for end in {end for end in (lower, upper) if not np.isnan(end)}:
            legend[label] = ax.axhline(end, color=GREEN, lw=1.3, ls="-.", zorder=4)
    return legend


def _doses(ax: Any, doses: pd.DataFrame) -> Legend:
    """Mark the doses in a strip above the curve, name each change of dose, and return the entries for the legend."""
    legend: Legend = {}
    strip = ax.get_xaxis_transform()
    (left, right) = ax.get_xlim()
    for planned, rows in doses.groupby("planned"):
        height = np.full(len(rows), 0.92)
        ax.hlines(height, rows["time"], rows["end"], color=GREY, lw=2, transform=strip)
        (legend["planned dose" if planned else "recorded dose"],) = ax.plot(
            rows["time"], height, "s", ms=5 if len(doses) < 60 else 2, color=GREY,
            mfc="white" if planned else GREY, transform=strip,
        )  # fmt: skip
    is_new_label = doses["label"] != doses["label"].shift()
    starts_the_plan = doses["planned"] != doses["planned"].shift()
    changes = doses[is_new_label | starts_the_plan]
    character = 0.068 * (right - left) / inches(ax)
    for begins, text in _dose_labels(changes, character, right):
        ax.text(begins, 0.945, text, transform=strip, fontsize=8, color=INK, va="bottom", **PLAIN)
    ax.set_xlim(left, right)
    return legend


def _dose_labels(changes: pd.DataFrame, character: float, right: float) -> list[tuple[float, str]]:
    """Return where each change of dose is named, and how, given the width of a character and the axis's end.

    They are placed from the right, so that the plan always is. One with no room of its own, such as a loading dose,
    joins the label that follows it, or else goes unnamed.
    """
    placed: list[tuple[float, str]] = []
    following = ""  # the label of the next change, if it stands alone
    for time, label in zip(changes["time"][::-1], changes["label"][::-1], strict=True):
        number = label.partition(" ")[0]
        options = [(label, placed), (number, placed)]
        options += [(f"{number}, {following}", placed[:-1])] if following else []
        following = ""
        for text, later in options:
            begins = min(time - character / 2, right - character * len(text))
            if not later or begins + character * (len(text) + 0.5) <= later[-1][0]:
                following = text if later is placed else ""
                placed = [*later, (begins, text)]
                break
    return placed
