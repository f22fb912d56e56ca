"""The plots of goodness of fit."""

from typing import TYPE_CHECKING

from pkpred.errors import require
from pkpred.many.fits import Fits
from pkpred.report import data
from pkpred.report.canvas import BLUE, GREY, INK, VERMILION, Legend, axes, finish
from pkpred.report.population_plots import divide, finish_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURED = ("levels", "o", BLUE)  # the label, marker and colour
_CENSORED = ("censored, at its limit", "x", GREY)
_CROWD = 2000  # points, past which each is drawn fainter, and as pixels in a PDF or an SVG


def plot_goodness_of_fit(
    fits: Fits, *, output: str | None = None, log: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Plot levels against predictions, and residuals against predictions and times. Return the first matplotlib
    Axes.

    ``log`` gives the concentrations logarithmic axes. With ``ax``, the six panels divide its place.
    """
    frames = data.goodness_of_fit_data(fits, output=output, log=log)
    grid = divide(axes(ax, (10, 6.8)), [1, 1], 3)
    legend = Legend()
    for panel, spec in zip(grid.flat, frames["panels"].to_dict("records"), strict=True):
        of_this_panel = f"panel == {spec['panel']}"
        points = frames["points"].query(of_this_panel)
        trend = frames["trends"].query(of_this_panel)
        panel.set(xscale="log" if spec["log_x"] else "linear", yscale="log" if spec["log_y"] else "linear")
        for axis in (panel.xaxis, panel.yaxis):
            if axis.get_scale() == "log":  # powers of ten are too wide for a small panel
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(require("matplotlib.ticker", "report").LogFormatter())
        is_crowded = len(points) > _CROWD
        for censored, rows in points.groupby("censored"):
            name, marker, colour = _CENSORED if censored else _MEASURED
            (legend[name],) = panel.plot(
                rows["x"], rows["y"], marker, color=colour, ms=2 if is_crowded else 3.5, mew=0.8 * censored,
                alpha=0.2 if is_crowded else 0.6, rasterized=is_crowded,
            )  # fmt: skip
        if spec["diagonal"]:
            ends = points[["x", "y"]].stack().agg(["min", "max"])
            (guide,) = panel.plot(ends, ends, color=INK, lw=1, ls="--")
        else:
            guide = panel.axhline(0, color=INK, lw=1, ls="--")
            reach = 1.05 * max(3, points["y"].abs().max())
            panel.set_ylim(-reach, reach)
        legend["expected"] = guide
        if len(trend):
            (legend["trend"],) = panel.plot(trend["x"], trend["y"], color=VERMILION, lw=1.8)
        finish(panel, frames["labels"].assign(title="", x=spec["x"], y=spec["y"]), {})
    finish_figure(grid[0, 0].figure, frames["labels"]["title"][0], legend)
    return grid[0, 0]
