"""The numbers of the plots of simulated populations and of predictive checks."""

from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError
from pkpred.report.data.frames import Frames, labels
from pkpred.report.wording import with_unit
from pkpred.simulation.attainment import Attainment
from pkpred.simulation.groups import group_names
from pkpred.simulation.vpc import PredictiveCheck

_HIDDEN = "missing lines: hidden by censoring"
_NPDE_AXES = {
    "time": ("Time", "NPDE against time"),
    "predicted": ("Mean simulated level", "NPDE against the prediction"),
    "normal": ("Standard normal quantile", "NPDE against the standard normal"),
}


def check_kind(value: Any, kind: type, maker: str) -> None:
    """Refuse to plot anything but the result that a plot is for."""
    if not isinstance(value, kind):
        raise PkpredError(f"this plot is of the result of {maker}, not of a {type(value).__name__}")


def target_attainment_data(attainment: Attainment, *, against: str | None = None) -> Frames:
    """Return the numbers that `plot_target_attainment` draws.

    Returns
    -------
    points : series, x, probability, and lower and upper at two Monte Carlo errors.
    labels : also ``against``.
    """
    check_kind(attainment, Attainment, "attainment")
    table = attainment.table
    usual = "mic" if table["mic"].nunique() > 1 else "dose"
    against = arguments.choice(against or usual, "against", ("mic", "dose"))
    if against == "mic":
        x = table["mic"]
        series = _joined(group_names(table), table["regimen"])
        title = "MIC"
    else:
        x = table["daily_dose"]
        title = with_unit("Mean daily dose", attainment.dose_unit)
        if x.isna().all():
            x = table["amount"]
            title = with_unit("Mean dose", attainment.dose_unit)
        series = _dose_series(attainment, x)
    if x.isna().any():
        lacks = "the target has no MIC" if against == "mic" else "only some of the regimens have a daily dose"
        raise PkpredError(f"there is nothing to plot against: {lacks}")
    points = {
        "series": series,
        "x": x,
        "probability": table["probability"],
        "lower": (table["probability"] - 2 * table["mcse"]).clip(0, 1),
        "upper": (table["probability"] + 2 * table["mcse"]).clip(0, 1),
    }
    order = np.lexsort((x, pd.factorize(series)[0]))
    return {
        "points": pd.DataFrame(points).take(order).reset_index(drop=True),
        "labels": labels(title=attainment.conditions["aim"], x=title, y="Share of patients", against=against),
    }


def _joined(*parts: Any) -> pd.Series:
    """Return a name for each row, from its words in each of some columns."""
    return pd.Series([", ".join(filter(None, words)) or "all patients" for words in zip(*parts, strict=True)])


def _dose_series(attainment: Attainment, doses: pd.Series) -> pd.Series:
    """Return the name of each row's line: its MIC and interval; or its regimen, where a line would have one dose
    twice.
    """
    table = attainment.table
    paces = [
        f"every {every:g} {attainment.time_unit}".rstrip() if every > 0 else "continuous"
        for every in table["every"]
    ]
    if len(set(paces)) == 1:
        paces = [""] * len(table)
    for names in (paces, table["regimen"]):
        mics = ["" if np.isnan(mic) else f"MIC {mic:g}" for mic in table["mic"]]
        series = _joined(group_names(table), mics, names)
        if not pd.DataFrame({"series": series, "dose": doses}).duplicated().any():
            break
    return series


def vpc_data(check: PredictiveCheck, *, points: bool = True) -> Frames:
    """Return the numbers that `plot_vpc` draws.

    Returns
    -------
    bands : the check's table, with each row's ``series`` and the ``left`` and ``right`` of its box.
    censored : the same, of the share that is censored.
    points : the levels.
    ticks : the ``time`` and ``label`` of each category, if the check is against a column of words.
    labels : also ``band``, and a ``note`` if censoring hides every quantile of some bin.
    """
    check_kind(check, PredictiveCheck, "vpc")
    series = ["median" if share == 0.5 else f"{100 * share:g}%" for share in check.table["quantile"]]
    bins = check.table.drop_duplicates(["stratum", "bin"])[["stratum", "bin", "start", "end"]]
    by_stratum = bins.groupby("stratum")
    margin = 0.02 * (bins["end"].max() - bins["start"].min()) * ("category" not in check.table) or 0.5
    is_hidden = any(finding.code == "censored_quantiles" for finding in check.findings)
    boxes = bins[["stratum", "bin"]].assign(
        left=((bins["start"] + by_stratum["end"].shift(1)) / 2).fillna(bins["start"] - margin),
        right=((bins["end"] + by_stratum["start"].shift(-1)) / 2).fillna(bins["end"] + margin),
    )
    ticks = check.table.filter(["time", "category"]).drop_duplicates().rename(columns={"category": "label"})
    return {
        "bands": check.table.assign(series=series).merge(boxes),
        "censored": check.censored.merge(boxes),
        "points": check.points if points else check.points[:0],
        "ticks": ticks if "category" in check.table else ticks[:0],
        "labels": labels(**check.labels, note=_HIDDEN if is_hidden else ""),
    }


def npde_data(table: pd.DataFrame, *, against: str = "time") -> Frames:
    """Return the numbers that `plot_npde` draws.

    Returns
    -------
    points : x, npde and censored.
    guide : x, and the ``middle`` of standard normal values with the ``lower`` and ``upper`` ends of 95% of them.
    """
    from scipy import special

    if not {"npde", "time", "predicted", "censored"} <= set(getattr(table, "columns", ())):
        raise PkpredError("this plot is of the table that npde returns")
    axis, title = _NPDE_AXES[arguments.choice(against, "against", _NPDE_AXES)]
    table = table.dropna(subset="npde").sort_values("npde")
    count = len(table)
    if not count:
        raise PkpredError("no level has an NPDE to plot")
    if against == "normal":
        ranks = np.arange(1, count + 1)
        x = special.ndtri((ranks - 0.5) / count)
        lower, upper = (
            special.ndtri(special.betaincinv(ranks, count + 1 - ranks, p)) for p in (0.025, 0.975)
        )
        guide = {"x": x, "middle": x, "lower": lower, "upper": upper}
    else:
        x = table[against].to_numpy()
        edge = special.ndtri(0.975)
        guide = {"x": [x.min(), x.max()], "middle": 0.0, "lower": -edge, "upper": edge}
    return {
        "points": pd.DataFrame(
            {"x": x, "npde": table["npde"].to_numpy(), "censored": table["censored"].to_numpy()}
        ),
        "guide": pd.DataFrame(guide),
        "labels": labels(
            title=title, x=axis, y=f"NPDE (mean {table['npde'].mean():.2f}, SD {table['npde'].std():.2f})"
        ),
    }
