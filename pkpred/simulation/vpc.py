"""The visual predictive check, and its prediction-corrected form (Bergstrand et al. 2011, AAPS J 13:143)."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.arguments import Names, Numbers
from pkpred.display import Display, Displayed, safe_to_print
from pkpred.errors import Finding, PkpredError, hint
from pkpred.inference.posterior import QUANTILES
from pkpred.library import ModelLike, as_model
from pkpred.reading import RecordsLike
from pkpred.simulation.bins import bin_numbers
from pkpred.simulation.level_columns import CheckAxis, read_axis
from pkpred.simulation.levels import FEWER_REPLICATES, Levels

_NOISE = 1e-9  # of the largest prediction: a smaller one says nothing of their sign
_FAR = 1e300  # stands for a censored level that lies as far past its limit as it can


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Displayed):
    """The numbers of a visual predictive check. Made by `vpc`.

    Attributes
    ----------
    table : a row for each ``stratum``, ``bin`` and ``quantile``: the bin's ``start``, ``end``, median ``time`` and
        ``count`` of levels; the ``observed`` quantile, NaN if censoring hides it; the median of the ``simulated``
        ones with their band from ``lower`` to ``upper``; and whether the observed one is ``outside`` that.
    censored : the same for the share of each bin that is past a limit of quantification; no rows without a limit.
        If the check is against a column of words, this and ``table`` have each bin's ``category``.
    points : each level as it is drawn: ``ID``, ``stratum``, ``bin``, ``time``, ``observed`` and ``censored``.
    labels : the ``title``, the ``x`` and ``y`` axes and the ``band``, in words.
    """

    table: pd.DataFrame
    censored: pd.DataFrame
    points: pd.DataFrame
    labels: Mapping[str, str]
    conditions: Mapping[str, str]
    findings: Sequence[Finding]

    def plot(self, **options: Any) -> Any:
        """Draw the check with matplotlib; see `pkpred.plot_vpc`."""
        return importlib.import_module("pkpred").plot_vpc(self, **options)

    def display(self) -> Display:
        outside = f"{self.table['outside'].sum()} of {self.table['observed'].count()} observed quantiles"
        conditions = {f"outside their {self.labels['band']}": outside, **self.conditions}
        return Display(self.labels["title"], self.table, conditions, self.findings)


@limits.within_memory(FEWER_REPLICATES)
def vpc(
    model: ModelLike,
    records: RecordsLike,
    seed: int | None = None,
    *,
    replicates: int = 1000,
    bins: Numbers | None = None,
    against: str = "time",
    stratify: Names | None = None,
    corrected: bool = False,
    quantiles: Sequence[float] = QUANTILES,
    level: float = 0.95,
    output: str | None = None,
    threads: int | None = None,
) -> PredictiveCheck:
    """Compare quantiles of real levels, in bins of time, with those of the same design simulated many times.

    Parameters
    ----------
    bins
        How many in each stratum, with about equal counts; or their edges. By default each nominal time has a
        bin, and other levels go into up to 10 bins of 20 or more.
    against
        "time", "tad" for the time after the last dose, "pred" for the typical prediction, or any column of the
        records, such as a nominal time. The columns ``start``, ``end`` and ``time`` of the result are then of that.
    stratify
        Columns of the records whose values split the levels into strata.
    corrected
        Scale each level by its bin's typical prediction over its own, for data with many doses or body sizes.
        If the predictions have both signs, it is shifted by their difference.
    level
        The probability inside each band. It is lowered, and labelled so, if all the replicates span less.
    """
    model = as_model(model)
    shares = [
        arguments.between(x, "quantiles", 0, 1) for x in arguments.floats(quantiles, "quantiles").ravel()
    ]
    level = arguments.between(level, "level", 0.01, 0.9999)
    if not shares:
        raise PkpredError("quantiles is empty; give at least one")
    corrected = arguments.flag(corrected, "corrected")
    levels = Levels.of(model, records, replicates, output, stratify, seed=seed, threads=threads)
    level = min(level, 1 - 2 / (levels.measured.shape[1] + 1))
    checked = model.outputs[model.output_index(output)]
    typical = np.median(levels.latent, axis=1)
    axis = read_axis(
        model,
        levels.records,
        levels.rows,
        against,
        CheckAxis(typical, "Typical prediction", checked.unit),
        levels.orders,
    )
    sign = _common_sign(typical)
    real = levels.observed
    censor = levels.censor
    past = levels.past
    ids = levels.simulation.design.patients.ids[levels.records.subject_index[levels.rows]]
    table = []
    censored = []
    points = []
    for place, members in _bins(levels, axis, bins):
        simulated = levels.measured[members]
        values = np.column_stack([real[members], simulated])
        if corrected:
            values = _corrected(values, typical[members], sign)
        observed = _known_quantiles(values[:, 0], censor[members], shares)
        replicated = np.quantile(values[:, 1:], shares, axis=0)
        for share, quantile, others in zip(shares, observed, replicated, strict=True):
            table.append(place | {"quantile": share} | _compared(quantile, others, level))
        beyond = (simulated < levels.lower[members, None]) | (simulated > levels.upper[members, None])
        censored.append(place | _compared(np.mean(past[members] != 0), beyond.mean(axis=0), level))
        coordinates = {
            "time": axis.values[members],
            "observed": values[:, 0],
            "censored": censor[members] != 0,
        }
        points.append(
            pd.DataFrame(
                {"ID": ids[members], "stratum": place["stratum"], "bin": place["bin"], **coordinates}
            )
        )
    if not table:
        raise PkpredError(
            f"bins: no level lies between these edges; they lie from {np.nanmin(axis.values):g} to "
            f"{np.nanmax(axis.values):g}"
        )
    labels = {
        "title": "Prediction-corrected visual predictive check" if corrected else "Visual predictive check",
        "x": f"{axis.name} ({axis.unit})".removesuffix(" ()"),
        "y": f"{'Corrected' if corrected else 'Measured'} {checked.name} ({checked.unit})".removesuffix(
            " ()"
        ),
        "band": f"{100 * level:.4g}% bands",
    }
    conditions = {**levels.conditions, "levels": _count_levels(axis, sum(map(len, points)))}
    if corrected:
        conditions["correction"] = (
            f"by the {'ratio' if sign else 'difference'} of the bin's prediction and the level's"
        )
    quantiles_table = pd.DataFrame(table)
    is_limited = np.isfinite([levels.lower, levels.upper]).any()
    return PredictiveCheck(
        quantiles_table,
        pd.DataFrame(censored)[: None if is_limited else 0],
        safe_to_print(pd.concat(points, ignore_index=True)),
        labels,
        conditions,
        (*_hidden_bins(quantiles_table, corrected), *levels.findings),
    )


def _bins(levels: Levels, axis: CheckAxis, bins: Any) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield the description of each bin that has levels, and their positions."""
    if axis.categories:
        if bins is not None:
            raise PkpredError(f"{axis.name} holds words, each of which is a bin; leave out " + hint("bins"))
        bins = len(axis.categories)
    subjects = levels.records.subject_index[levels.rows]
    for stratum, rows in levels.strata.items():
        rows = rows[~np.isnan(axis.values[rows])]
        numbers = bin_numbers(axis.values[rows], subjects[rows], bins) if len(rows) else rows
        for position, number in enumerate(np.unique(numbers[numbers >= 0]), 1):
            members = rows[numbers == number]
            times = axis.values[members]
            span = {"start": times.min(), "end": times.max(), "time": np.median(times)}
            if axis.categories:
                span["category"] = axis.categories[int(times[0]) - 1]
            yield {"stratum": stratum, "bin": position, **span, "count": len(members)}, members


def _count_levels(axis: CheckAxis, shown: int) -> str:
    """Say how many levels are in the check, and why any others are not."""
    unplaced = int(np.isnan(axis.values).sum())
    left_out = {f"have no {axis.name}": unplaced, "are outside the bins": len(axis.values) - unplaced - shown}
    return "; ".join([f"{shown:,}", *(f"{count:,} more {why}" for why, count in left_out.items() if count)])


def _common_sign(typical: np.ndarray) -> int:
    """Return 1 if no prediction is negative, -1 if none is positive, and 0 if they have both signs."""
    noise = _NOISE * np.abs(typical).max()
    if typical.min() >= -noise:
        return 1
    return -1 if typical.max() <= noise else 0


def _corrected(values: np.ndarray, typical: np.ndarray, sign: int) -> np.ndarray:
    """Return a bin's values (levels, columns) as if each level had the median prediction.

    Across 0 a ratio means nothing, so they are shifted, as Bergstrand does for logarithms. Otherwise they are scaled,
    and a level for which the model predicts no drug stays as it is.
    """
    if not sign:
        return values + (np.median(typical) - typical)[:, None]
    has_drug = sign * typical > 0
    middle = np.median(typical[has_drug]) if has_drug.any() else 1.0
    return values * np.divide(middle, typical, out=np.ones(len(typical)), where=has_drug)[:, None]


def _hidden_bins(table: pd.DataFrame, corrected: bool) -> Iterator[Finding]:
    """Yield a finding if censoring leaves some bin without any observed quantile."""
    is_hidden = table.groupby(["stratum", "bin"])["observed"].count() == 0
    if is_hidden.any():
        message = (
            f"in {is_hidden.sum()} of {len(is_hidden)} bins every quantile depends on where censored levels truly lie, "
            "so none is shown; judge those bins by their share that is censored"
        )
        if corrected:
            message += (
                ". Correction moves each limit with its level, often past the measured levels; to see more, leave out "
                + hint("corrected")
                + " and split the doses with "
                + hint("stratify")
            )
        yield Finding("censored_quantiles", message)


def _known_quantiles(values: np.ndarray, censor: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return the quantiles that are the same wherever past their limits the censored values lie, and NaN for the
    others.
    """
    least = np.quantile(np.where(censor == 1, -_FAR, values), shares)
    most = np.quantile(np.where(censor == -1, _FAR, values), shares)
    return np.where(least == most, least, np.nan)


def _compared(observed: float, simulated: np.ndarray, level: float) -> dict[str, Any]:
    """Return an observed figure, the median and band of its simulated replicates, and whether it lies outside."""
    # One more value falls below the k-th of n with probability k / (n + 1), which is how these quantiles are placed.
    lower, middle, upper = np.quantile(simulated, [(1 - level) / 2, 0.5, (1 + level) / 2], method="weibull")
    outside = bool(observed < lower or observed > upper)
    return {"observed": observed, "simulated": middle, "lower": lower, "upper": upper, "outside": outside}
