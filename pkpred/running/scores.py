"""Scores of forecasts against what happened, with Monte Carlo errors whose unit is the subject or the replicate."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred._kernels import kernels
from pkpred.arguments import Names
from pkpred.errors import PkpredError, suggest
from pkpred.forecasting.distribution import Distribution, far_log_chance, ranked_probability_scores
from pkpred.running.few_units import ENOUGH_UNITS, MOST_SHARE_ERROR, unseen_variance, widening

FORECAST_COLUMNS = ("mean", "pit", "crps", "log_score")
COVERAGES = (0.5, 0.9, 0.95)
_GROUPS = ("arm", "model", "output", "kind", "period")
_PAIRED_BY = ("ID", "replicate", "output", "kind", "period", "time", "row")
# All that `calibration`, `score` and `score_differences` read, besides the columns that they group by.
CALIBRATED = ("ID", "replicate", *_GROUPS, "failure", "observed", "pit")
SCORED = (*CALIBRATED, *FORECAST_COLUMNS, "censored", "attained", "side", "p_target")
PAIRED = (*SCORED, *_PAIRED_BY)
_COUNTS = ("scored", "rows", "subjects", "failed")
# How the names of the scores that are shares begin.
_SHARES = ("attainment", "below_target", "above_target", "coverage", "within")
ALIKE_REPLICATES = "alike_replicates"  # in a table's attrs: its replicates differ only in their subjects
_UNBOUNDED = 1e100  # stands for an exposure with no steady state


def score_measured(measured: Distribution, seen: np.ndarray, censor: np.ndarray, uniform: np.ndarray) -> Any:
    """Return the `FORECAST_COLUMNS`, each (rows,), of forecasts of the measured levels ``seen``.

    The PIT of a censored level falls at ``uniform`` within the probability beyond its limit. The log of that
    probability is its log score, and it has no CRPS.
    """
    below = measured.prob(below=seen).value
    density = measured.density(seen[:, None])[:, 0]
    censored_pit = np.where(censor > 0, below * uniform, below + (1 - below) * uniform)
    pit = np.where(censor == 0, below, censored_pit)
    if censor.any():
        beyond_limit = np.where(censor > 0, below, measured.prob(above=seen).value)
        density = np.where(censor == 0, density, beyond_limit)
    crps = ranked_probability_scores(measured, seen)
    with np.errstate(divide="ignore"):
        log_score = np.log(density)
    for row in np.flatnonzero(density < 1e-250).tolist():
        log_score[row] = far_log_chance(measured, row, seen[row], censor[row])
    crps[censor != 0] = np.nan
    return {"mean": measured.mean().value, "pit": pit, "crps": crps, "log_score": log_score}


def score_latent(values: np.ndarray, weights: np.ndarray, true: np.ndarray, uniform: np.ndarray) -> Any:
    """Return the mean, PIT and CRPS (rows,) of weighted draws (rows, draws). ``uniform`` breaks ties in the PIT."""
    values = values.clip(max=_UNBOUNDED)
    true = true.clip(max=_UNBOUNDED)
    order = np.argsort(values, axis=1)
    sums = np.empty((len(values), 4))
    kernels.latent_scores(values, np.ascontiguousarray(weights), order, true, sums)
    excess, below, tied, crps = sums.T
    unbounded = (values[np.arange(len(values)), order[:, -1]] == _UNBOUNDED) | (true == _UNBOUNDED)
    return {
        "mean": np.where(unbounded, np.nan, true + excess),
        "pit": (below + uniform * tied).clip(0, 1),
        "crps": np.where(unbounded, np.nan, crps),
    }


def _column(table: pd.DataFrame, name: str) -> np.ndarray:
    """Return a column as numbers, which are all NaN if the table lacks it."""
    if name not in table:
        return np.full(len(table), np.nan)
    try:
        return table[name].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise PkpredError(f"the column {name} must hold numbers") from None


def _where_known(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ``values``, with NaN wherever ``basis`` is NaN."""
    return np.where(np.isnan(basis), np.nan, values)


def _covered(pit: np.ndarray, level: float) -> np.ndarray:
    """Return 1 where the central interval of this level held the outcome, else 0; and NaN where there is no PIT."""
    return _where_known(pit, np.abs(pit - 0.5) <= level / 2)


def _terms(table: pd.DataFrame, levels: Sequence[float]) -> dict[str, np.ndarray]:
    """Return by score the terms (rows,) that it is the mean of, with NaN where it does not apply."""
    attained = _column(table, "attained")
    side = _column(table, "side")
    pit = _column(table, "pit")
    observed = _column(table, "observed")
    error = _column(table, "mean") - observed
    error[np.nan_to_num(_column(table, "censored")) != 0] = np.nan
    relative = error / np.where((observed > 0) & (observed < np.inf), observed, np.nan)
    return {
        "attainment": attained,
        "below_target": _where_known(side, side < 0),
        "above_target": _where_known(side, side > 0),
        "brier": (_column(table, "p_target") - attained) ** 2,
        **{f"coverage_{100 * level:g}": _covered(pit, level) for level in levels},
        "pit_mean": pit,
        "crps": _column(table, "crps"),
        "log_score": _column(table, "log_score"),
        "bias": error,
        "rmse": error**2,
        "relative_bias": relative,
        "relative_rmse": relative**2,
        **{
            f"within_{percent}": _where_known(relative, np.abs(relative) <= percent / 100 + 1e-12)
            for percent in (20, 30)
        },
    }


def _independent_units(group: pd.DataFrame) -> list[np.ndarray]:
    """Number each row's subject; and its replicate too, if there are several and they may differ by more than that."""
    subject = pd.factorize(group["ID"], use_na_sentinel=False)[0]
    if "replicate" not in group or group["replicate"].nunique() < 2:
        return [subject]
    replicate = pd.factorize(group["replicate"], use_na_sentinel=False)[0]
    subject = pd.factorize(replicate * len(group) + subject)[0]
    return [subject] if group.attrs.get(ALIKE_REPLICATES) else [subject, replicate]


def _estimate(name: str, terms: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a score, and how far each row that has a term pulls it."""
    terms = terms[~np.isnan(terms)]
    value = terms.mean() if len(terms) else np.nan
    with np.errstate(invalid="ignore"):
        pulls = terms - value
    if name.endswith("rmse"):
        value = np.sqrt(value)
        pulls = pulls / (2 * value) if 0 < value < np.inf else pulls
    return float(value), pulls


def _error(name: str, terms: np.ndarray, pulls: np.ndarray, units: Sequence[np.ndarray]) -> float:
    """Return the Monte Carlo error of a score. Subjects are independent, and their rows are not.

    A few replicates can agree by chance, so their spread is taken to be at least what their subjects would give.
    """
    is_scored = ~np.isnan(terms)
    subject = units[0][is_scored]
    unit = units[-1][is_scored]
    sizes = np.bincount(unit)
    if np.count_nonzero(sizes) < 2 or not np.isfinite(pulls).all():
        return np.nan
    count = len(pulls) ** 2 / float(sizes @ sizes)  # as many units of equal size
    variance = _variance(pulls, unit)
    if count < ENOUGH_UNITS:
        variance = max(variance, _variance(pulls, subject))
    if not name.startswith(_SHARES):
        return math.sqrt(variance * widening(count))
    variance += unseen_variance(pulls.var(), int(np.count_nonzero(np.bincount(subject))))
    return min(math.sqrt(variance * widening(count)), MOST_SHARE_ERROR)


def _variance(pulls: np.ndarray, unit: np.ndarray) -> float:
    """Return the variance of a mean over rows, from the spread between their independent units."""
    count = np.count_nonzero(np.bincount(unit))
    totals = np.bincount(unit, pulls) / len(pulls)
    return float((totals * totals).sum() * count / (count - 1))


def _failed(table: pd.DataFrame) -> np.ndarray:
    """Return which rows have a failure."""
    return (
        (table["failure"].fillna("") != "").to_numpy() if "failure" in table else np.zeros(len(table), bool)
    )


def _counts(terms: np.ndarray, subject: np.ndarray, failed: np.ndarray) -> tuple[int, ...]:
    """Return the numbers of rows scored, of rows, of subjects and of subjects with a failure, as in `_COUNTS`."""
    return int((~np.isnan(terms)).sum()), len(terms), int(subject.max()) + 1, len(np.unique(subject[failed]))


def default_groups(columns: Any, factors: Sequence[str] = ()) -> list[str]:
    """Return the columns that scores are split by unless the caller says. A grid's ``factors`` follow the arm."""
    return [name for name in dict.fromkeys(("arm", *factors, *_GROUPS)) if name in columns]


def _grouping(table: Any, by: Any, without: str = "") -> list[str]:
    """Check a table of outcomes, and return the columns to group it by, leaving out the column ``without``."""
    if not isinstance(table, pd.DataFrame):
        raise PkpredError(f"the table is {type(table).__name__}; it must be a DataFrame")
    names = default_groups(table.columns) if by is None else list(map(str, arguments.listed(by)))
    for name in ("ID", *names, *([without] if without else [])):
        if name not in table:
            raise PkpredError(f"the table has no column {name!r}; {suggest(name, map(str, table.columns))}")
    if not any(name in table for name in ("observed", "attained", "pit")):
        raise PkpredError("the table has no outcomes to score; run_study and evaluate make tables that do")
    return [name for name in names if name != without]


def _groups(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    """Yield the key and the rows of each group. With no columns to group by, a table that has rows is one group."""
    if by:
        yield from table.groupby(by, sort=False, dropna=False, observed=True)
    elif len(table):
        yield (), table


def _levels(levels: Any) -> list[float]:
    return [arguments.between(level, "a coverage level", 0, 1) for level in arguments.listed(levels)]


def score(
    table: pd.DataFrame, by: Names | None = None, *, levels: Sequence[float] = COVERAGES
) -> pd.DataFrame:
    """Return a row for each group and score, from the table of a study or an evaluation.

    ``by`` names the columns to group by: by default those of arm, model, output, kind and period that the
    table has. ``levels`` are those of the central intervals. Beside ``value`` and ``mcse`` stands the
    denominator: ``scored`` of ``rows``, from ``subjects`` of whom ``failed`` had a failure there.
    Where a group has several values of ``replicate``, the error allows for the spread between those.
    """
    by = _grouping(table, by)
    levels = _levels(levels)
    rows = []
    for key, group in _groups(table, by):
        units = _independent_units(group)
        failed = _failed(group)
        terms_by_score = {
            name: terms for name, terms in _terms(group, levels).items() if not np.isnan(terms).all()
        }
        for name, terms in (terms_by_score or {"none": np.full(len(group), np.nan)}).items():
            value, pulls = _estimate(name, terms)
            rows.append(
                (*key, name, value, _error(name, terms, pulls, units), *_counts(terms, units[0], failed))
            )
    return pd.DataFrame(rows, columns=[*by, "score", "value", "mcse", *_COUNTS])


def score_differences(
    table: pd.DataFrame,
    reference: str | None = None,
    by: Names | None = None,
    *,
    levels: Sequence[float] = COVERAGES,
) -> pd.DataFrame:
    """Return each arm's or model's scores minus those of ``reference``, by default the first.

    They share their subjects, so the errors are those of paired differences. A row counts only if both
    sides have the score. Otherwise as `score`.
    """
    column = "arm" if "arm" in getattr(table, "columns", ()) else "model"
    by = _grouping(table, by, column)
    levels = _levels(levels)
    rows = []
    names = list(table[column].unique())
    if not names:
        raise PkpredError("the table has no rows")
    reference = arguments.choice(names[0] if reference is None else reference, "reference", names)
    keys = [name for name in _PAIRED_BY if name in table]
    # A period may begin at another time in each arm.
    if {"kind", "period", "time"} <= set(keys) and "time" not in by:
        table = table.assign(time=table["time"].where(table["kind"] == "level", 0))
    if table.duplicated([column, *keys]).any():
        raise PkpredError(f"rows cannot be paired: some have the same {', '.join([column, *keys])}")
    base = table[table[column] == reference].set_index(keys)
    for key, group in _groups(table[table[column] != reference], [column, *by]):
        paired = base.reindex(group.set_index(keys).index)
        units = _independent_units(group)
        failed = _failed(group) | _failed(paired)
        reference_terms = _terms(paired, levels)
        for name, terms in _terms(group, levels).items():
            both = np.where(np.isnan(terms) | np.isnan(reference_terms[name]), np.nan, 0)
            if not np.isnan(both).all():
                value, pulls = _estimate(name, terms + both)
                reference_value, reference_pulls = _estimate(name, reference_terms[name] + both)
                with np.errstate(invalid="ignore"):
                    error = _error(name, both, pulls - reference_pulls, units)
                counts = _counts(both, units[0], failed)
                rows.append((*key, reference, name, value - reference_value, error, *counts))
    return pd.DataFrame(rows, columns=[column, *by, "reference", "score", "value", "mcse", *_COUNTS])


def calibration(
    table: pd.DataFrame, by: Names | None = None, *, levels: Sequence[float] | None = None
) -> pd.DataFrame:
    """Return the ``observed`` coverage of central intervals, with its ``mcse``, at each ``nominal`` level.

    By default the levels are 0.05, 0.1, ..., 0.95. Otherwise as `score`.
    """
    by = _grouping(table, by)
    rows = []
    levels = _levels(np.arange(1, 20) / 20 if levels is None else levels)
    for key, group in _groups(table, by):
        units = _independent_units(group)
        pit = _column(group, "pit")
        counts = _counts(pit, units[0], _failed(group))
        for level in levels:
            value, pulls = _estimate("coverage", _covered(pit, level))
            rows.append((*key, level, value, _error("coverage", pit, pulls, units), *counts))
    return pd.DataFrame(rows, columns=[*by, "nominal", "observed", "mcse", *_COUNTS])
