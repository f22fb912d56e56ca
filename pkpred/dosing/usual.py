"""The model's usual grid of doses and its limits, where the user gives none."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from pkpred import limits
from pkpred.dosing.candidates import MOST_CANDIDATES
from pkpred.dosing.target import Target
from pkpred.dosing.target_text import COURSE
from pkpred.engine.cohort import Cohort
from pkpred.engine.covariates import formula_of
from pkpred.errors import ModelError
from pkpred.forecasting.what_if import latest_values
from pkpred.library import original_of
from pkpred.model import Model
from pkpred.model.usual import LIMITS, LISTS, Setting


class Practice(NamedTuple):
    """What a choice heeds beside its target.

    Attributes
    ----------
    ceilings : the limits on exposure.
    interval : the usual one for the subject, which wins a near tie.
    binding : whether a candidate past a limit is ruled out, or only reported.
    """

    ceilings: tuple[Target, ...] = ()
    interval: float | None = None
    binding: bool = True


def search_settings(model: Model, target: str | None) -> Mapping[str, Setting]:
    """Return the model's settings for a target. A copy of a library model gains any limit that it lacks."""
    published = original_of(model).searches[None]
    return {key: setting for key, setting in published.items() if key in LIMITS} | dict(
        model.searches[target]
    )


def usual_settings(model: Model, target: str | None, options: Mapping[str, Any]) -> dict[str, Setting]:
    """Return the settings of the model, or of its ``target``, that fill in for the options that were left out."""
    settings = {
        key: setting for key, setting in search_settings(model, target).items() if options.get(key) is None
    }
    if options["count"] is not None or options["aim"].window != COURSE:
        settings.pop("course", None)
    if options["intervals"] is not None:
        settings.pop("usual_interval", None)
    if options["amounts"] is None and (options["continuous"] is None or options["intervals"] is not None):
        return settings
    keys = [*LIMITS] if options["amounts"] is None else [*LIMITS, "intervals", "usual_interval", "course"]
    if options["amounts"] is not None and options["durations"] is not None:  # together they state the rate
        keys.remove("max_rate")
    usual = {key: settings[key] for key in keys if key in settings}
    if options["amounts"] is not None and "durations" in settings:
        usual["usual_durations"] = settings["durations"]
    return usual


def usual_arguments(settings: Mapping[str, Setting], cohort: Cohort) -> list[tuple[tuple[str, Any], ...]]:
    """Return for each subject the settings' keys and values, at the covariates of its last row."""
    records = cohort.records
    model = cohort.model
    columns = dict(cohort.covariates_at(records.offsets[1:] - 1))
    now = np.full(len(records.ids), np.inf)
    by_setting: list[list[tuple[str, Any]]] = []
    for key, setting in settings.items():
        if not setting.nodes:
            by_setting.append([(key, setting.text or ())] * len(records.ids))
            continue
        formula = formula_of(model, setting.nodes)
        for name in set(formula.names) - set(columns):  # one that no equation reads
            reader = f"model {model.name}: its usual {key}"
            columns[name] = latest_values(cohort, [name.upper()], now, (), reader)[name.upper()]
        values = formula(columns, len(records.ids)).T
        if not np.isfinite(values).all() or (setting.ranged and (values[:, 2] <= 0).any()):
            raise ModelError(f"model {model.name}: [search] {key} must be finite, and a step positive")
        rows = values.tolist()
        if setting.ranged:
            by_setting.append([(key, _multiples(*row)) for row in rows])
        elif setting.lengths:
            ends = list(pairwise(accumulate(setting.lengths, initial=0)))
            by_setting.append([(key, tuple(tuple(row[first:last]) for first, last in ends)) for row in rows])
        else:
            by_setting.append(
                [(key, tuple(row) if key.removeprefix("usual_") in LISTS else row[0]) for row in rows]
            )
    return list(zip(*by_setting, strict=True))


def _multiples(lowest: float, highest: float, step: float) -> tuple[float, ...]:
    """Return the multiples of ``step`` between two ends, each of which is first rounded to the nearest multiple."""
    first = max(1, math.floor(lowest / step + 0.5))
    last = max(first, math.floor(highest / step + 0.5))
    limits.check(last - first, MOST_CANDIDATES, "values of a range in [search]")
    return tuple(round(step * k, 12) for k in range(first, last + 1))
