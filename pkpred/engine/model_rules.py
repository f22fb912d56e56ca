"""The rules that a model itself has for its covariates: flags that end, and its ``daily_dose``."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from pkpred.engine.changing import CovariateRule
from pkpred.engine.compiler import Compiled
from pkpred.engine.covariates import recorded_values
from pkpred.model import Model
from pkpred.records import Records


def model_rules(
    model: Model, compiled: Compiled, records: Records, columns: Mapping[str, np.ndarray]
) -> list[tuple[CovariateRule, ...]]:
    """Return each subject's rules, given every covariate's value on every row."""
    rules: list[tuple[CovariateRule, ...]] = [()] * len(records.ids)
    if compiled.reads_daily_dose:
        rules = [
            tuple(CovariateRule("daily_dose", "daily_dose", period) for period in range(last + 1))
            for last in records.period[records.offsets[1:] - 1].tolist()
        ]
    for name in compiled.covariates:
        if model.covariates[name].lasts and columns[name].any():
            for subject, rule in _endings(model, records, name, columns[name] != 0):
                rules[subject] += (rule,)
    return rules


def _endings(
    model: Model, records: Records, name: str, is_on: np.ndarray
) -> Iterator[tuple[int, CovariateRule]]:
    """Yield a rule for each run of rows on which a flag is on, from where it was first entered in that run."""
    subjects, periods = records.subject_index, records.period
    clocks = np.cumsum((np.diff(subjects, prepend=-1) != 0) | (np.diff(periods, prepend=0) != 0))
    runs = clocks + np.cumsum(np.diff(is_on, prepend=is_on[0]))
    entered = np.flatnonzero(is_on & ~np.isnan(recorded_values(model, records, name)))
    firsts = np.unique(runs, return_index=True)[1]
    onsets = dict(zip(runs[firsts[is_on[firsts]]].tolist(), firsts[is_on[firsts]].tolist(), strict=True))
    onsets |= dict(zip(runs[entered[::-1]].tolist(), entered[::-1].tolist(), strict=True))
    rows = list(onsets.values())
    for row, later in zip(rows, [*rows[1:], None], strict=True):
        ends = float(records.time[row]) + (model.covariates[name].lasts or 0.0)
        until = math.inf if later is None or clocks[later] != clocks[row] else float(records.time[later])
        if ends < until:
            yield int(subjects[row]), CovariateRule(name, 0.0, int(periods[row]), ends, until)
