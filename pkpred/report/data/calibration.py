"""The numbers of the calibration plot."""

from typing import Any

import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError
from pkpred.report.data.frames import Frames, labels
from pkpred.running.results import Results, columns_among
from pkpred.running.scores import calibration

_GROUPS = ("arm", "model", "output", "kind")


def calibration_data(results: Results | pd.DataFrame, *, by: Any = None) -> Frames:
    """Return the numbers that `plot_calibration` draws.

    Returns
    -------
    points : series, kind, nominal, observed, and lower and upper at two Monte Carlo errors.
    """
    table: Any = results
    if isinstance(results, Results):
        table = results.calibration(columns_among(results, _GROUPS) if by is None else by)
    columns = getattr(table, "columns", ())
    names = [name for name in _GROUPS if name in columns] if by is None else arguments.listed(by)
    coverage = (table if "nominal" in columns else calibration(table, names)).dropna(subset="observed")
    if "nominal" in columns and by is None:  # already worked out: its groups are the columns that lead
        names = list(columns[: list(columns).index("nominal")])
    if not len(coverage):
        raise PkpredError("the results hold no scored forecast, so there is no calibration to plot")
    kind = coverage["kind"] if "kind" in names else ""
    names = [name for name in names if name != "kind" and coverage[name].nunique() > 1]
    series = [
        ", ".join(str(row[name]) if isinstance(row[name], str) else f"{name} {row[name]}" for name in names)
        for row in coverage.to_dict("records")
    ]
    points = {
        "series": [name or "forecasts" for name in series],
        "kind": kind,
        "nominal": coverage["nominal"],
        "observed": coverage["observed"],
        "lower": (coverage["observed"] - 2 * coverage["mcse"]).clip(0, 1),
        "upper": (coverage["observed"] + 2 * coverage["mcse"]).clip(0, 1),
    }
    return {
        "points": pd.DataFrame(points).reset_index(drop=True),
        "labels": labels(
            title="Calibration", x="Probability of the central interval", y="Share of outcomes inside it"
        ),
    }
