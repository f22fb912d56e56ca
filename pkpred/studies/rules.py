"""Dosing rules: the regimen that each patient gets at the start, and at a review."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.dosing.criteria import Criterion
from pkpred.engine.binding import occasion_column
from pkpred.engine.cohort import join
from pkpred.engine.schedule import Schedule
from pkpred.engine.simulation import input_rows
from pkpred.errors import FitError, PkpredError, SolverError
from pkpred.inference.likelihood import prior_names
from pkpred.inference.mode import find_mode
from pkpred.records import Records
from pkpred.studies.curves import Curves, chance
from pkpred.studies.fits import isolate
from pkpred.studies.patients import Chart
from pkpred.studies.population import evaluate_expression
from pkpred.studies.study import Arm


def first_dose(chart: Chart, key: str) -> np.ndarray:
    """(patients,) the start's ``amount`` or ``loading``; an expression is rounded to ``round_to``."""
    start, count = chart.arm.start, len(chart.ids)
    given = start.get(key, 0.0)
    if not isinstance(given, str):
        return np.full(count, given)
    amount = evaluate_expression(given, chart.covariates, count, f"start: {key}")
    for i in np.flatnonzero(~np.isfinite(amount) | (amount < 0))[:1]:
        raise PkpredError(f"subject {chart.ids[i]}: start: {key} is {amount[i]:g}; it must be 0 or more")
    return np.floor(amount / start["round_to"] + 0.5) * start["round_to"] if "round_to" in start else amount


def _candidates(arm: Arm, curves: Curves, criterion: Criterion, start: float) -> Iterator[np.ndarray]:
    """The measure (subjects, draws) under each interval and amount in turn.

    Where doses superpose, one or two simulations give every amount.
    """
    compiled, measure = curves.cohort.compiled, criterion.target.measure
    linear = compiled.linear and compiled.outputs[arm.model.output_index(criterion.output)].proportional
    top = arm.amounts[-1]

    def under(amount: float, every: float) -> np.ndarray:
        return curves.measure(criterion, [(arm.regimen(amount, start, every),)] * len(curves.weights))

    for every in arm.intervals:
        if linear and criterion.span is None and measure != "time_above":
            slope = under(top, every) / top
            yield from (amount * slope if amount else np.zeros_like(slope) for amount in arm.amounts)
        elif linear and measure in ("auc", "average", "latent"):
            highest = under(top, every)
            slope = (highest - under(top / 2, every)) / (top / 2)
            yield from (highest - (top - amount) * slope for amount in arm.amounts)
        else:
            yield from (under(amount, every) for amount in arm.amounts)


def choose(arm: Arm, curves: Curves, criteria: Sequence[Criterion], start: float) -> tuple[Any, Any]:
    """Each subject's amount and interval: within the constraints, the likeliest to meet the aim.

    With one draw, the mode, probabilities are 0 or 1. Ties go to the mean nearest the middle of the range,
    or its one end. If nothing meets the constraints, the candidate that breaks them least is given.
    """
    aim, weights = criteria[0].target, curves.weights
    every, amount = (x.ravel() for x in np.meshgrid(arm.intervals, arm.amounts, indexing="ij"))
    middle = np.mean([end for end in (aim.above, aim.below) if end is not None])
    p, distance = np.empty((2, len(amount), len(weights)))
    for i, values in enumerate(_candidates(arm, curves, criteria[0], start)):
        p[i] = chance(criteria[0], values, weights)
        distance[i] = np.abs((weights * np.minimum(values, 1e300)).sum(axis=1) - middle)
    broken = np.zeros_like(p)
    for criterion in criteria[1:]:
        least, most = criterion.target.at_least or 0, criterion.target.at_most
        for i, values in enumerate(_candidates(arm, curves, criterion, start)):
            found = chance(criterion, values, weights)
            broken[i] += np.maximum(least - found, found - (1 if most is None else most)).clip(min=0)
    rate = np.broadcast_to((amount / every)[:, None], p.shape)
    enough = p.round(12) >= (np.inf if aim.at_least is None else aim.at_least)
    # The last key counts most. Equal daily doses tie but for rounding; then the longer interval wins.
    keys = [-np.broadcast_to(every[:, None], p.shape), (distance / (middle or 1)).clip(max=1e200).round(9)]
    best = np.lexsort([*keys, -p.round(12), np.where(enough, rate, np.inf), broken.round(12)], axis=0)[0]
    return amount[best], every[best]


def by_mode(
    arm: Arm,
    records: Records,
    criteria: Sequence[Criterion],
    start: float,
    amount: np.ndarray,
    every: np.ndarray,
) -> np.ndarray:
    """Set ``amount`` and ``every`` from each posterior mode. Returns why some were left alone."""
    model, failures = arm.model, np.full(len(records.ids), "", object)

    def attempt(first: int, last: int) -> None:
        own = records.select(first, last)
        modes, cohort = find_mode(model, own), join(model, own, prior_names(model))

        def inputs(schedule: Schedule) -> np.ndarray:
            kinds = cohort.compiled.occasion_effects
            later = [occasion_column(name, i) for i in range(schedule.occasions) for name in kinds]
            values = modes.reindex(columns=[*model.random.names, *later], fill_value=0.0).to_numpy(float)
            return np.array(values, order="C").reshape(last - first, input_rows(schedule), 1)

        curves = Curves(cohort, np.ones((last - first, 1)), inputs, failures[first:last])
        for current, chosen in zip((amount, every), choose(arm, curves, criteria, start), strict=True):
            np.copyto(current[first:last], chosen, where=curves.failures == "")

    for subject, reason in isolate(attempt, 0, len(failures)).items():
        failures[subject] = reason
    return failures


def by_function(
    chart: Chart, records: Records, start: float, amount: np.ndarray, every: np.ndarray
) -> np.ndarray:
    """Set ``amount`` and ``every`` by the user's rule. Returns why some were left alone."""
    arm, failures = chart.arm, np.full(len(chart.ids), "", object)
    rule: Callable[[dict[str, Any]], Any] = arm.rule  # type: ignore[assignment]
    columns = {
        **{"TIME": records.time, "EVID": records.evid, "AMT": records.amount, "RATE": records.rate},
        **{"DUR": records.duration, "II": records.interval, "ADDL": records.addl, "DV": records.level},
        "CENS": records.censor,
        **({"CMT": records.compartment} if arm.compartment else {}),
        **({"DVID": records.output} if arm.output else {}),
        **records.others,
    }
    for i, id in enumerate(chart.ids.tolist()):
        rows = slice(records.offsets[i], records.offsets[i + 1])
        measured = ~np.isnan(records.level[rows])
        patient = {
            "id": id,
            "time": start,
            "amount": float(amount[i]),
            "every": float(every[i]),
            "covariates": {name: float(values[i]) for name, values in chart.covariates.items()},
            "level_times": records.time[rows][measured].tolist(),
            "levels": records.level[rows][measured].tolist(),
            "records": {
                "ID": [id] * len(measured),
                **{name: x[rows].tolist() for name, x in columns.items()},
            },
        }
        try:
            answer = rule(patient)
        except (FitError, SolverError) as error:
            failures[i] = str(error)
            continue
        place = f"subject {id}, at {start:g}: the rule's answer"
        answer = {} if answer is None else answer if isinstance(answer, Mapping) else {"amount": answer}
        arguments.table(answer, place, ("amount", "every"))
        amount[i] = arguments.between(answer.get("amount", amount[i]), f"{place}: amount", 0)
        every[i] = arguments.between(answer.get("every", every[i]), f"{place}: every", 1e-9)
        arm.check_interval(every[i], place, start)
    return failures
