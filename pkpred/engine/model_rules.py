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
    """Yield a rule for each run of rows on which a flag stays on for longer than it lasts from its first entry."""
    subjects = records.subject_index
    periods = records.period
    is_new_clock = np.append(True, (subjects[1:] != subjects[:-1]) | (periods[1:] != periods[:-1]))
    firsts = np.flatnonzero(is_new_clock | np.append(True, is_on[1:] != is_on[:-1])).tolist()
    is_entered = ~np.isnan(recorded_values(model, records, name))
    for first, after in zip(firsts, [*firsts[1:], len(records)], strict=True):
        if is_on[first]:
            entry = first + is_entered[first:after].argmax()
            ends = float(records.time[entry]) + (model.covariates[name].lasts or 0.0)
            until = math.inf if after == len(records) or is_new_clock[after] else float(records.time[after])
            if ends < until:
                yield int(subjects[first]), CovariateRule(name, 0.0, int(periods[first]), ends, until)
