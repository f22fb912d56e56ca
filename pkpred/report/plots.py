"""Plots of one subject's distribution, parameters and plug-in curve. Their numbers come from `pkpred.report.data`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pkpred.arguments import Names, Time
from pkpred.errors import plain_text, require
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.forecast import Forecast
from pkpred.inference.averaging import AnyPosterior
from pkpred.report import data
from pkpred.report.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PLAIN,
    VERMILION,
    Legend,
    axes,
    finish,
    time_axis,
)
from pkpred.report.forecast_plot import draw_sessions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_distribution(
    source: Forecast | Distribution,
    time: Time | None = None,
    *,
    above: float | None = None,
    below: float | None = None,
    kind: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the predictive distribution at one time, with its tails shaded, and return the matplotlib Axes.

    Parameters
    ----------
    source
        A forecast, or one measure of an exposure such as its ``auc``.
    time
        A number or a clock time; by default the latest of the forecast.
    above, below
        Shade the tail above or below a value, and give its probability.
    kind
        "latent" or "measured" alone; by default both.
    """
    return draw_distribution(
        data.distribution_data(source, time, above=above, below=below, kind=kind), axes(ax)
    )


def draw_distribution(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `distribution_data`."""
    density = frames["density"]
    atoms = frames["atoms"]
    tails = frames["tails"]
    legend: Legend = {}
    for kind in dict.fromkeys([*atoms["kind"], *density["kind"]]):
        colour, style = (ORANGE, "--") if kind == "measured" else (BLUE, "-")
        name = kind.replace("auc", "AUC").replace("_", " ")
        curve = density[density["kind"] == kind]
        spikes = atoms[atoms["kind"] == kind]
        if len(curve):
            (legend[name],) = ax.plot(curve["value"], curve["density"], color=colour, ls=style, lw=1.8)
        else:
            # Probabilities and densities share no scale: beside a density the tallest spike matches its peak.
            scale = density["density"].max() / spikes["probability"].max() if len(density) else 1
            legend[name] = ax.vlines(
                spikes["value"], 0, scale * spikes["probability"], color=colour, ls=style, lw=2
            )
        if kind == "measured":
            fill = {"facecolor": "none", "edgecolor": colour, "hatch": "////", "lw": 0}
        else:
            fill = {"color": colour, "alpha": 0.3, "lw": 0}
        for tail in tails[tails["kind"] == kind].itertuples():
            direction = 1 if tail.side == "above" else -1
            inside = curve[direction * (curve["value"] - tail.threshold) >= 0]
            legend[tail.label] = ax.fill_between(
                inside["value"].to_numpy(float), inside["density"].to_numpy(float), **fill
            )
    for threshold in tails["threshold"].unique():
        ax.axvline(threshold, color=INK, lw=1, ls="-.")
    ax.set_ylim(bottom=0)
    return finish(ax, frames["labels"], legend)


def plot_posterior(
    posterior: AnyPosterior, *, names: Names | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the prior against the posterior, with medians and 90% intervals, and return the matplotlib Axes.

    ``names`` chooses parameters or random effects; by default each parameter that varies.
    """
    frames = data.posterior_data(posterior, names=names)
    return draw_posterior(frames, axes(ax, (6.4, 1.5 + 0.45 * len(frames["summary"]))))


def draw_posterior(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `posterior_data`."""
    summary = frames["summary"]
    log = frames["labels"]["scale"][0] == "log"
    names = list(dict.fromkeys(summary["name"]))
    legend: Legend = {}
    for (name, source), curve in frames["density"].groupby(["name", "source"], sort=False):
        base = -names.index(name)
        is_prior = source == "prior"
        colour = GREY if is_prior else BLUE
        top = base + 0.62 * curve["height"]
        fill = ax.fill_between(
            curve["position"], base, top, color=colour, alpha=0.12 if is_prior else 0.3, lw=0
        )
        legend[source] = (
            fill,
            *ax.plot(curve["position"], top, color=colour, ls="--" if is_prior else "-", lw=1.3),
        )
        label = summary["label"][(summary["name"] == name) & (summary["source"] == source)].item()
        ax.annotate(
            label, (0 if is_prior else 1, base), (3 if is_prior else 0, -3), ax.get_yaxis_transform(),
            "offset points", ha="left" if is_prior else "right", va="top", fontsize=8, color=colour, **PLAIN,
        )  # fmt: skip
    if log:
        ticker = require("matplotlib.ticker", "report")
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        steps = ticker.LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,))
        ax.xaxis.set_major_locator(steps if high / low > 5 else ticker.MaxNLocator(6))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    ax.set_yticks(
        0.2 - np.arange(len(names)), [plain_text(name).replace(" (", "\n(") for name in names], **PLAIN
    )
    ax.set_ylim(0.65 - len(names), 0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return finish(ax, frames["labels"], legend)


def plot_plug_in(
    forecast: Forecast, *, start: Time | None = None, end: Time | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the curve at the mean parameters against the latent mean, and return the matplotlib Axes."""
    return draw_plug_in(data.plug_in_data(forecast, start=start, end=end), axes(ax))


def draw_plug_in(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `plug_in_data`."""
    curve = frames["curve"]
    time = curve["time"]
    legend: Legend = {
        "latent mean": ax.plot(time, curve["latent_mean"], color=BLUE, lw=1.6)[0],
        "plug-in": ax.plot(time, curve["plug_in"], color=VERMILION, lw=1.4, ls="--")[0],
        "gap ± 2 MCSE": (
            ax.fill_between(
                time, curve["gap"] - 2 * curve["mcse"], curve["gap"] + 2 * curve["mcse"], color="0.8", lw=0
            ),
            ax.plot(time, curve["gap"], color=INK, lw=0.8)[0],
        ),
    }
    ax.axhline(0, color="0.8", lw=0.6, zorder=0)
    ax.margins(x=0.02)
    time_axis(ax, frames["ticks"])
    return finish(ax, frames["labels"], legend)


def plot_drift(
    posterior: AnyPosterior,
    name: str | None = None,
    *,
    level: float = 0.9,
    end: Time | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a parameter, by default the clearance, over time up to three days past the records, and return the Axes."""
    return draw_drift(data.drift_data(posterior, name, level=level, end=end), axes(ax))


def draw_drift(frames: data.Frames, ax: Any) -> Any:
    """Draw the result of `drift_data`."""
    curve = frames["curve"]
    level_times = frames["levels"]["time"]
    legend: Legend = {
        f"median and {frames['labels']['interval'][0]} interval": (
            ax.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.25, lw=0),
            ax.plot(curve["time"], curve["median"], color=BLUE, lw=1.6)[0],
        )
    }
    if len(level_times):
        marks = {"transform": ax.get_xaxis_transform(), "color": INK, "ls": "", "marker": "|", "ms": 9}
        legend["level measured"] = ax.plot(level_times, np.full(len(level_times), 0.02), **marks)[0]
    legend |= draw_sessions(ax, frames["sessions"])
    ax.set_ylim(bottom=min(0, curve["lower"].min()))
    ax.margins(x=0.02)
    time_axis(ax, frames["ticks"])
    return finish(ax, frames["labels"], legend)
