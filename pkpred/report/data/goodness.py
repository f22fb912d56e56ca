"""The numbers of the plots of goodness of fit."""

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError, hint
from pkpred.many.fits import Fits
from pkpred.report.data.frames import Frames, labels
from pkpred.report.data.population import check_kind
from pkpred.report.wording import with_unit

_SPAN = 0.75  # the share of the levels that each point of a trend rests on
_TREND_POINTS = 40
_LEAST_FOR_A_TREND = 10  # levels


def goodness_of_fit_data(fits: Fits, *, output: str | None = None, log: bool = False) -> Frames:
    """Return the numbers that `plot_goodness_of_fit` draws.

    Returns
    -------
    panels : a row for each ``panel``: the labels ``x`` and ``y``, whether the model puts its points
        on the ``diagonal`` or else around 0, and whether its axes are logarithmic, as ``log_x`` and ``log_y``.
    points : panel, x, y and censored. A censored level is at its limit, and has no residual.
    trends : panel, x and y, of a local linear fit to the levels that are not censored.
    """
    check_kind(fits, Fits, "fit_many")
    log = arguments.flag(log, "log")
    levels = fits.levels().dropna(subset="IPRED")
    model = fits.model
    plotted = model.outputs[model.output_index(output)]
    if len(model.outputs) > 1:
        levels = levels[levels["output"] == plotted.name]
    if not len(levels):
        remedy = "; choose another with " + hint("output") if len(model.outputs) > 1 else ""
        raise PkpredError(f"no fitted subject has a level of {plotted.name} to plot" + remedy)
    titles = {
        "DV": with_unit("Measured", plotted.unit),
        "PRED": with_unit("Population prediction", plotted.unit),
        "IPRED": with_unit("Individual prediction", plotted.unit),
        "TIME": with_unit("Time", model.units.time),
        "TAD": with_unit("Time after dose", model.units.time),
    }
    residual = "CWRES" if levels["CWRES"].count() else "IWRES"
    pairs = [("PRED", "DV"), ("IPRED", "DV"), ("IPRED", "IWRES")]
    pairs += [(x, residual) for x in ("PRED", "TIME", "TAD")]
    panels = []
    points = []
    trends = []
    for panel, (x, y) in enumerate(pairs, 1):
        logged = {"log_x": log and x.endswith("PRED"), "log_y": log and y == "DV"}
        panels.append(
            {"panel": panel, "x": titles[x], "y": titles.get(y, y), "diagonal": y == "DV", **logged}
        )
        panel_points = pd.DataFrame(
            {"panel": panel, "x": levels[x], "y": levels[y], "censored": levels["CENS"] != 0}
        )
        scaled = [axis for axis in "xy" if logged[f"log_{axis}"]]
        panel_points = panel_points[(panel_points[scaled] > 0).all(axis=1)].dropna()
        uncensored = panel_points[~panel_points["censored"]]
        trend = _trend(uncensored.assign(**{axis: np.log(uncensored[axis]) for axis in scaled}))
        points.append(panel_points)
        trends.append(trend.assign(panel=panel, **{axis: np.exp(trend[axis]) for axis in scaled}))
    title = "Goodness of fit" + (f" of {plotted.name}" if len(model.outputs) > 1 else "")
    return {
        "panels": pd.DataFrame(panels),
        "points": pd.concat(points, ignore_index=True),
        "trends": pd.concat(trends, ignore_index=True),
        "labels": labels(title=title, x="", y=""),
    }


def _trend(points: pd.DataFrame) -> pd.DataFrame:
    """Return Cleveland's local linear fit with tricube weights, which stops short of the outermost few points."""
    x, y = points["x"].to_numpy(), points["y"].to_numpy()
    has_trend = len(x) >= _LEAST_FOR_A_TREND and np.ptp(x) > 0
    shares = np.linspace(0.01, 0.99, _TREND_POINTS)
    grid = np.unique(np.quantile(x, shares, method="nearest")) if has_trend else np.empty(0)
    heights = np.empty(len(grid))
    for i, centre in enumerate(grid):
        distances = np.abs(x - centre)
        reach = 1.001 * np.quantile(distances, _SPAN) or distances.max()
        weights = (1 - (distances / reach) ** 3).clip(min=0) ** 3
        weights /= weights.sum()
        offsets = x - weights @ x
        # The small term makes the slope 0 if all the points are at one x.
        slope = weights @ (offsets * y) / (weights @ offsets**2 + 1e-6 * reach**2)
        heights[i] = weights @ y + slope * (centre - weights @ x)
    return pd.DataFrame({"x": grid, "y": heights})
