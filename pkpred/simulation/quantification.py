"""The limits of quantification that real levels and their simulated replicates are both held against."""

from collections.abc import Iterable

import numpy as np

from pkpred.engine.covariates import Carrier
from pkpred.errors import Finding
from pkpred.model import Model
from pkpred.records import Records
from pkpred.units import convert

BELOW, ABOVE = 1, -1  # as in CENS


def stated_limits(
    model: Model, output: int, records: Records, rows: np.ndarray, side: int, unit: str
) -> np.ndarray:
    """Return (rows,) the limit that the records or the model state on one side, or NaN.

    An empty cell takes its subject's last value. ``unit`` is that in which the levels were written, if it is known.
    """
    column = _column(records, side)
    usual = model.outputs[output].error.limit if side == BELOW else None
    limits = np.full(len(records), np.nan)
    if column is not None:
        limits = records.numbers(column).copy()
        if not (records.level[rows] < 0).any():  # on a scale of logarithms, 0 is a limit like any other
            limits[limits <= 0] = np.nan
        if len(model.outputs) > 1:
            limits[~np.isin(np.arange(len(records)), rows)] = np.nan
        if written := records.units.get(column, unit):
            limits = convert(limits, written, model.outputs[output].unit or written, model.units.molar_mass)
        # A limit that is written only beside censored levels is known just for the subjects who happen to have one.
        is_stated = records.any_row(~np.isnan(limits) & (records.censor == 0))[records.subject_index]
        carried = Carrier(records).carry(np.where(is_stated, limits, 0), column, "forward")
        limits = np.where(is_stated, carried, np.nan)
    limits = limits[rows]
    if usual is not None:
        limits[np.isnan(limits)] = usual
    return np.where((records.censor[rows] == side) & ~np.isnan(limits), records.level[rows], limits)


def _column(records: Records, side: int) -> str | None:
    """Return the name of the records' column of limits on one side, or None if they have none."""
    if side == ABOVE:
        return "ULOQ" if "ULOQ" in records.others else None
    read = (column.covariate for column in records.account.columns if column.role == "LLOQ")
    return next((name for name in (*read, "LLOQ") if name in records.others), None)


def completed_limits(
    stated: np.ndarray, records: Records, rows: np.ndarray, side: int, strata: Iterable[np.ndarray]
) -> tuple[np.ndarray, list[Finding]]:
    """Return (rows,) a limit for every level, which is infinite if there is none; and a finding if that cost any.

    Levels with no stated limit share the tightest limit of the censored ones in their stratum, or else of all. On
    which side of that a level lies is known whatever its own limit was, so no limit has to be guessed.
    """
    levels = side * records.level[rows]
    is_censored = records.censor[rows] == side
    is_open = np.isnan(stated)
    limits = side * stated
    overall = np.fmax.reduce(np.where(is_censored, levels, limits), initial=-np.inf)
    for members in strata:
        members = members[is_open[members]]
        censored_at = levels[members[is_censored[members]]]
        limits[members] = censored_at.max() if len(censored_at) else overall
    findings = []
    lost = is_open & ~is_censored & (levels < limits)
    if lost.any():
        word, column = ("below", "LLOQ") if side == BELOW else ("above", "ULOQ")
        first = int(lost.argmax())
        message = (
            f"this level has no stated limit of quantification, and another is censored at {side * limits[first]:g}. "
            f"So it counts as {word} that limit, as {lost.sum():,} measured levels do in all; to give each its own "
            f"limit, put it in a column {column}"
        )
        findings.append(Finding("common_limit", records.at(rows[first], message)))
    return side * limits, findings
