"""What the report says of the patient, as plain text. The numbers come from `pkpred.report.data`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred.display import counted
from pkpred.forecasting.scenario import Scenario
from pkpred.records.records import level_text
from pkpred.report.content import PageTable
from pkpred.report.data import Frames
from pkpred.report.data.axis import time_text
from pkpred.report.data.curves import shown_levels
from pkpred.report.data.patient import weight_at
from pkpred.report.data.prior import is_prior
from pkpred.report.data.sessions import repeating_sessions
from pkpred.report.wording import (
    figure,
    in_unit,
    interval_cell,
    interval_text,
    percent,
    rough_time_unit,
    rounded_text,
)
from pkpred.units import length_text


def patient_facts(
    scenario: Scenario, frames: Frames, level: float, area: tuple[str, float], *, changes: bool
) -> dict[str, str]:
    """Word the result of `patient_data`, under headings.

    ``area`` is the result of `auc_unit`, and ``changes`` says whether some parameter changes with time.
    """
    now = frames["now"]["time"][0]
    weight = weight_at(scenario, now)
    has_several = len(scenario.batch.model.outputs) > 1 and not scenario.output.is_asked
    facts = {
        "Weight": f"{weight:.4g} kg" if weight else "",
        "Output": scenario.output.name if has_several else "",
        "Half-life": _half_life(scenario, frames, level, changes),
        "Given so far": "No doses yet.",
    }
    for row in frames["so_far"].itertuples():
        unit, scale = area
        auc = interval_text(scale * _interval_of(row), unit, level)
        facts["Given so far"] = _doses_so_far(scenario, row, now, weight)
        if row.start < now and not scenario.output.is_asked:
            facts["AUC so far"] = f"{auc}, from the first dose until {time_text(scenario, now)}."
    for row in shown_levels(scenario).index[-1:]:
        records = scenario.posterior.records
        measured = in_unit(level_text(records, row), scenario.unit)
        facts["Last level"] = f"{measured} at {time_text(scenario, records.time[row])}."
    for name, sessions in frames["sessions"].groupby("name"):
        facts[f"Sessions of {name}"] = " ".join(_sessions(scenario, str(name), sessions))
    facts["Population"] = _among_the_population(scenario, frames["population"], level)
    return {heading: text for heading, text in facts.items() if text}


def _interval_of(row: Any) -> np.ndarray:
    """Return a row's lower end, median and upper end."""
    return np.array([row.lower, row.median, row.upper])


def _half_life(scenario: Scenario, frames: Frames, level: float, changes: bool) -> str:
    """Return the sentence on the half-life, between sessions and during each kind; or on why there is none."""
    rows = frames["half_life"]
    if not len(rows):
        return f"There is no single half-life: {frames['labels']['no_half_life'][0]}."
    parts = []
    for row in rows.itertuples():
        unit, size = rough_time_unit(row.median, scenario.batch.model.units.time)
        text = interval_text(_interval_of(row) / size, unit, level)
        parts.append(f"{text} during {row.during}" if row.during else text)
    if len(parts) == 1:
        now = f", with the parameters at {time_text(scenario, frames['now']['time'][0])}" if changes else ""
        return f"{parts[0]}, in the terminal phase{now}."
    return f"It changes with the sessions: {parts[0]} between them, and {', '.join(parts[1:])}."


def _doses_so_far(scenario: Scenario, row: Any, now: float, weight: float | None) -> str:
    """Return the sentences on how much has been given, from the row of ``so_far`` in `patient_data`."""
    unit = scenario.batch.model.units.amount
    text = in_unit(f"{float(f'{row.amount:.5g}'):.10g}", unit)
    if weight:
        text += f" ({rounded_text(row.amount / weight)} {unit}/kg)"
    text += f" by {time_text(scenario, now)}"
    text += f", in {counted(row.doses, 'dose')}." if row.doses else "."
    if row.still_to_run:
        text += f" Another {in_unit(f'{row.still_to_run:.5g}', unit)} has yet to run in."
    if row.has_later_doses:
        text += " Later doses in the records are taken to be still to come."
    if (scenario.posterior.records.taken < 1).any():
        text += " That counts doses which may not have been taken."
    if not row.is_complete:
        text += " The doses that led to a recorded steady state are not counted, here or in the AUC."
    return text


def _sessions(scenario: Scenario, name: str, sessions: pd.DataFrame) -> Iterator[str]:
    """Yield sentences on one covariate's sessions so far, and on those to come."""
    unit = scenario.batch.model.units.time

    def described(session: pd.Series) -> str:
        length = session["end"] - session["time"]
        lasting = f"for {length_text(length, unit)}" if length < np.inf else "with no end"
        return f"from {time_text(scenario, session['time'])} {lasting}"

    past = sessions[~sessions["planned"]]
    coming = sessions[sessions["planned"]]
    if len(past):
        yield f"{len(past)} so far,{' the last' if len(past) > 1 else ''} {described(past.iloc[-1])}."
    else:
        yield "None so far."
    if repeating := repeating_sessions(scenario).get(name):
        yield f"To come: {repeating.describe(unit)}, the next at {time_text(scenario, coming['time'].iloc[0])}."
    elif len(coming):
        yield f"{len(coming)} to come, the next {described(coming.iloc[0])}."
    if sessions["end"].iloc[-1] == np.inf:
        yield "The forecast supposes that the last goes on for ever."
    elif not repeating:
        yield "The forecast supposes that there are no more."


def _among_the_population(scenario: Scenario, rows: pd.DataFrame, level: float) -> str:
    """Return the sentences that say where the patient's level lies among those of the population."""
    if is_prior(scenario.posterior):
        return (
            "There is no level yet, so the forecast is that of all patients with these covariates and doses."
        )
    if not len(rows):
        return ""
    row: Any = next(rows.itertuples())
    share = row.share_below
    side = "higher" if share >= 0.5 else "lower"
    beyond = max(share, 1 - share)
    is_usual = beyond <= (1 + level) / 2
    verdict = "Within the usual range" if is_usual else f"Unusually {side.removesuffix('er')}"
    usual = interval_text(_interval_of(row), scenario.unit, level)
    patient = in_unit(figure(row.patient), scenario.unit)
    return (
        f"{verdict}. At {time_text(scenario, row.time)} this patient's fitted median is {patient}, {side} than "
        f"{percent(beyond).replace('>', 'over')} of patients with the same covariates and doses, who have {usual}."
    )


def changes_table(scenario: Scenario, parameters: Sequence[Frames], now: float) -> PageTable:
    """Return each of the `changing_parameters` at the start of the plot and now, with its range and its causes."""
    times = parameters[0]["curve"]["time"]
    positions = sorted({0, int((times - now).abs().argmin())})
    rows = []
    for frames in parameters:
        text = frames["labels"].iloc[0]
        ends = frames["curve"][["lower", "median", "upper"]].to_numpy()[positions]
        spread = " to ".join(map(figure, frames["curve"]["median"].agg(["min", "max"])))
        rows.append([text["y"], text["causes"], *map(interval_cell, ends), spread])
    header = [
        "Parameter",
        "Changes with",
        *(f"At {time_text(scenario, times[position])}" for position in positions),
        "Range",
    ]
    note = f"Medians and {text['interval']} intervals. The range is that of the median, past and to come."
    if not all(frames["labels"]["unit"][0] for frames in parameters):
        note += " A parameter with no unit is on the model's own scale."
    return PageTable(header, rows, 2, note)
