"""The sentences and tables of the advice, for the report and the terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred.display import counted
from pkpred.dosing.advice_table import FOREMOST
from pkpred.dosing.comparison import Comparison
from pkpred.dosing.expected import EXPOSURES, auc_length
from pkpred.dosing.outcome import risk_sentences
from pkpred.dosing.target import Target, worded
from pkpred.model import Model
from pkpred.records import regimen_list
from pkpred.report.content import Opening, PageTable
from pkpred.report.data.axis import time_text
from pkpred.report.data.patient import weight_at
from pkpred.report.wording import (
    figure,
    interval_cell,
    interval_text,
    per_kg_text,
    percent,
    with_dots,
    with_unit,
)
from pkpred.units import convert, hour_length, length_text

_HEADINGS = {
    "p_below": "Below",
    "p_within": "Within",
    "p_above": "Above",
    "p_no_steady_state": "No steady state",
}
_NOT_ALLOWED = "A regimen is not allowed if it breaks a constraint or a limit on exposure."
_SUFFIXES = ("_lower", "", "_upper")  # of the columns of an exposure


def auc_unit(comparison: Comparison | None, model: Model, of_output: str) -> tuple[str, float]:
    """Return the unit in which an output's AUCs are shown, and how many of it make one of the model's.

    It is the unit of the aim, if that is such an AUC.
    """
    model_unit = model.units.area(of_output)
    if comparison is not None and model_unit and _output_unit(comparison) == of_output:
        aim = worded(comparison.target)
        if aim.measure == "auc" and aim.mic is None and aim.unit:
            return aim.unit, convert(1.0, model_unit, aim.unit, model.units.molar_mass)
    return model_unit, 1.0


def _output_unit(comparison: Comparison) -> str:
    """Return the unit of the output that the aim is about."""
    model = comparison.scenario.batch.model
    return model.output_named(comparison.criteria[0].output).unit


def _exposures(comparison: Comparison, rows: pd.DataFrame) -> list[tuple[str, str, np.ndarray]]:
    """Return the name and unit of each exposure that the rows have, and its (rows, 3) lower end, median and upper."""
    length = auc_length(comparison.scenario, comparison.criteria[0])
    model = comparison.scenario.batch.model
    of_output = _output_unit(comparison)
    time_unit = model.units.time or "units of time"
    if length == np.inf:
        names = {"auc": "AUC of the course", "peak": "peak of the course"}
    elif length == 24 and hour_length(time_unit) == 1:
        names = {"auc": "AUC24"}
    else:
        names = {"auc": f"AUC per {length_text(length, time_unit)}"}
    exposures = []
    for name in EXPOSURES:
        unit, scale = auc_unit(comparison, model, of_output) if name == "auc" else (of_output, 1.0)
        values = scale * rows[[name + suffix for suffix in _SUFFIXES]].to_numpy(float)
        if not np.isnan(values).all():
            exposures.append((names.get(name, name), unit, values))
    return exposures


def _lead(comparison: Comparison, best: int) -> str:
    """Return the sentence that names the best regimen."""
    return f"Best of {counted(len(comparison), 'regimen')}: {comparison.name(best)}."


def _events(comparison: Comparison, steady: str = " at steady state") -> list[str]:
    """Return the aim and then each constraint, in words. An aim with no window ends in ``steady``."""
    scenario = comparison.scenario
    events = [criterion.event(scenario.posterior.records) for criterion in comparison.criteria]
    if comparison.target.window is None and comparison.criteria[0].span is None:
        events[0] += steady
    return events


def _bound(constraint: Target) -> str:
    """Return the limit on a constraint's probability in words, such as "at most 10%"."""
    if constraint.at_most is None:
        return f"at least {100 * (constraint.at_least or 0):g}%"
    return f"at most {100 * constraint.at_most:g}%"


def _sides(target: Target) -> list[str]:
    """Return the sides on which the aim can be missed."""
    return [side for side, end in (("below", target.above), ("above", target.below)) if end is not None]


def _expected_sentences(comparison: Comparison, best: int) -> list[str]:
    """Return sentences on the best regimen's exposures, and on the window if the aim's words leave it to be worked
    out.
    """
    expected = [
        f"{name} = {interval_text(values[0], unit)}"
        for name, unit, values in _exposures(comparison, comparison.table.iloc[[best]])
    ]
    sentences = [f"Expected, with 90% intervals: {', '.join(expected)}."]
    span = comparison.criteria[0].span
    if span and comparison.target.from_start and not comparison.scenario.posterior.records.clock:
        sentences.append(
            f"The window is {' to '.join(time_text(comparison.scenario, time) for time in span)}."
        )
    return sentences


def comparison_answer(comparison: Comparison) -> list[str]:
    """Return the best regimen and what it achieves, or that there is none, as the terminal prints it."""
    if comparison.best is None:
        return [*comparison.cautions, *comparison.outcome_sentences]
    best = comparison.table.iloc[comparison.best]
    events = _events(comparison)
    misses = [f"{side} it {percent(best[f'p_{side}'])}" for side in _sides(comparison.target)]
    return [
        *comparison.cautions,
        _lead(comparison, comparison.best),
        f"Probability of {events[0]}: {percent(best['p_within'])} ({', '.join(misses)}).",
        *(
            f"Probability of {events[number]}: {percent(best[f'p_constraint{number}'])} (must be {_bound(constraint)})."
            for number, constraint in enumerate(comparison.target.constraints, 1)
        ),
        *_expected_sentences(comparison, comparison.best),
        *(
            f"On the present {present['regimen']}, the aim's probability is {percent(present['p_within'])}."
            for present in comparison.present.to_dict("records")
        ),
        *comparison.safety_sentences,
    ]


def advice_opening(comparison: Comparison) -> Opening:
    """Return the top of the report: the best regimen, its size per kg, its chances and its risks."""
    best = comparison.best
    if best is None:
        lead, *reasons = comparison.outcome_sentences
        return Opening(comparison.cautions, lead, reasons, is_refusal=True)
    weight = weight_at(comparison.scenario, float(comparison.scenario.starts[0]))
    per_kg = _per_kg(comparison, best, weight)
    tabled = risk_sentences(comparison.choice, comparison.subject, best, _events(comparison, "").__getitem__)
    return Opening(
        comparison.cautions,
        _lead(comparison, best),
        [f"At {weight:.4g} kg that is {per_kg}."] if per_kg else [],
        _chances(comparison, best),
        [
            *_expected_sentences(comparison, best),
            *(with_dots(sentence) for sentence in comparison.safety_sentences if sentence not in tabled),
        ],
    )


def _per_kg(comparison: Comparison, position: int, weight: float | None) -> str:
    """Return the doses of the candidate at a position for each kg, in words."""
    plan = regimen_list(comparison.regimens[position])
    return per_kg_text(plan, comparison.scenario.batch.model.units, weight)


def _chances(comparison: Comparison, best: int) -> PageTable:
    """Return the probability of the aim, of each constraint and of each limit, beside the present regimen's."""
    target = comparison.target
    events = _events(comparison)
    kept_up = "" if target.is_steady else " as the doses build up"
    names = {"p_within": f"Aim: {events[0]}"}
    sides = _sides(target)
    for side in sides:
        names[f"p_{side}"] = f"{side.capitalize()} that range" if len(sides) == 2 else "Missing the aim"
    for number, constraint in enumerate(target.constraints, 1):
        names[f"p_constraint{number}"] = (
            f"Constraint {number}: {events[number]} (must be {_bound(constraint)})"
        )
    for number, ceiling in enumerate(comparison.choice.ceilings, 1):
        names[f"p_limit{number}"] = f"Risk of too much: {ceiling.event}{kept_up} (limit: {_bound(ceiling)})"
    advised = comparison.table.iloc[best]
    if advised.get("p_no_steady_state"):
        names["p_no_steady_state"] = "Risk that the level never stops rising"
    present = comparison.present.to_dict("records")
    rows = [
        [with_dots(words), *(percent(row[column]) if column in row else "" for row in (advised, *present))]
        for column, words in names.items()
    ]
    notes = [f"The present regimen is {row['regimen']}." for row in present]
    notes += [f"The target: {target.description}."] if target.description else []
    note = " ".join(notes)
    return PageTable(["Probability of", "Advised", *["Present"] * len(present)], rows, 1, note, 0)


def comparison_table(comparison: Comparison) -> PageTable:
    """Return the table of advice with its headings in words, its units, and its probabilities as percentages."""
    shown = comparison.shown
    constraints = comparison.target.constraints
    weight = weight_at(comparison.scenario, float(comparison.scenario.starts[0]))
    regimens = [
        [words, note, _per_kg(comparison, position, weight) if position >= 0 else ""]
        for position, words, note in zip(shown.index, shown["regimen"], shown["note"], strict=True)
    ]
    columns: dict[str, Sequence[Any]] = {
        "Regimen": [f"{words}\n{' · '.join(filter(None, remarks))}".rstrip() for words, *remarks in regimens]
    }
    headings = _HEADINGS | {
        f"p_constraint{number}": f"Constraint {number}" for number in range(1, len(constraints) + 1)
    }
    is_range = len(_sides(comparison.target)) == 2
    if not is_range:  # a miss is all that is left, and "above" would mislead for a time below
        del headings["p_below"], headings["p_above"]
        headings["p_within"] = "Aim met"
    for name in filter(headings.__contains__, shown):
        columns[headings[name]] = [
            "" if np.isnan(probability) else percent(probability) for probability in shown[name]
        ]
    rows = comparison.table.reindex(shown.index)
    rows.update(comparison.present.set_axis([-1] * len(comparison.present)))
    exposures = _exposures(comparison, rows)
    for name, unit, values in exposures:
        heading = with_unit(name[0].upper() + name[1:], unit).replace(" (", "\n(")
        columns[heading] = list(map(interval_cell, values))
    notes = [
        "Below, Within and Above are of the aim's range." if is_range else "",
        "All probabilities are on the same draws.",
        f"Their Monte Carlo errors are up to {figure(100 * shown['mcse'].max(), 1)} percentage points.",
        *(
            f"Constraint {number}: {with_dots(str(worded(constraint)))}."
            for number, constraint in enumerate(constraints, 1)
        ),
        "" if rows["allowed"].dropna().all() else _NOT_ALLOWED,
        "Exposures are medians and 90% intervals, where the aim is judged.",
        f"The best {FOREMOST} of {len(comparison)} are shown." if len(comparison) > FOREMOST else "",
    ]
    cells_by_row = list(zip(*columns.values(), strict=True))
    chosen = None if comparison.best is None else 0
    return PageTable(list(columns), cells_by_row, 1, " ".join(filter(None, notes)), chosen, len(exposures))
