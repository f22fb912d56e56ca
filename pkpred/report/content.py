"""The sentences and tables of a forecast and of the records, as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pkpred.dosing.scenario_result import scenario_cautions
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.estimate import FEW_DRAWS, Estimate
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.scenario import Scenario
from pkpred.records import Records
from pkpred.records.codes import LONGEST_REAL
from pkpred.records.records import level_text
from pkpred.report.data.axis import time_text
from pkpred.report.data.curves import future_start, kinds, output_name
from pkpred.report.data.patient import weight_at
from pkpred.report.wording import figure, per_kg_text, percent, range_text, with_unit
from pkpred.units import length_text, rate_text

Bounds = tuple[float | None, float | None]
_MOST_TIMES = 24
_MOST_ROWS = 40


@dataclass(frozen=True)
class PageTable:
    """A table of the report, whose first ``words`` columns are text and the rest numbers. ``chosen`` is a row to
    highlight.

    A second line of a cell is set in small type. On a phone the ``late`` last columns go under the others.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int
    note: str = ""
    chosen: int | None = None
    late: int = 0


@dataclass(frozen=True)
class Opening:
    """The top of the report: any ``cautions``, the ``lead`` sentence and those that go on from it, and a table."""

    cautions: Sequence[str]
    lead: str
    sentences: Sequence[str]
    table: PageTable | None = None
    closing: Sequence[str] = ()
    is_refusal: bool = False


def _chances(part: Distribution, bounds: Bounds) -> dict[str, Estimate]:
    """Return the probabilities below, between and above the bounds, each under its range in words."""
    lower, upper = bounds
    chances = {} if lower is None else {f"below {lower:g}": part.prob(below=lower)}
    if lower is not None and upper is not None and lower < upper:
        chances[range_text(lower, upper, "")] = part.prob(lower, upper)
    return chances if upper is None else chances | {f"above {upper:g}": part.prob(above=upper)}


def forecast_opening(forecast: Forecast, level: float, bounds: Bounds) -> Opening:
    """Return the top of a forecast's report: its latest time, and the doses that it supposes."""
    scenario = forecast.scenario
    row = int(forecast.times.argmax())
    when = time_text(scenario, forecast.times[row])
    lines = []
    for part in kinds(forecast):
        lower, median, upper = map(
            figure, part.quantile([(1 - level) / 2, 0.5, (1 + level) / 2]).value[:, row]
        )
        interval = f"{100 * level:g}% interval {lower} to {upper}"
        lines.append(
            f"At {when} the latent {output_name(scenario)} is {median} {part.unit} (median; {interval})."
            if part.kind == "latent"
            else f"A level measured then, with residual error, has the {interval} {part.unit}."
        )
    for part in kinds(forecast):
        chances = [f"{percent(p.value[row])} for {name}" for name, p in _chances(part, bounds).items()]
        if chances:
            lines.append(f"{part.kind.capitalize()} probability: {', '.join(chances)} {part.unit}.")
    if scenario is None:
        return Opening([], lines[0], lines[1:])
    weight = weight_at(scenario, future_start(scenario, forecast.times))
    per_kg = per_kg_text(scenario.regimens, scenario.batch.model.units, weight)
    doses = f"Doses: {forecast.conditions['doses']}." + (f" That is {per_kg}." if per_kg else "")
    return Opening(scenario_cautions(scenario), lines[0], [*lines[1:], doses])


def forecast_table(forecast: Forecast, level: float, bounds: Bounds) -> PageTable:
    """Return the forecast's medians, intervals and probabilities at its times, or at a spread of them if many."""
    order = np.argsort(forecast.times, kind="stable")
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_TIMES)).round().astype(int)]
    parts = kinds(forecast)
    intervals = [part.quantile([(1 - level) / 2, 0.5, (1 + level) / 2]) for part in parts]
    chances = [_chances(part, bounds) for part in parts]
    rows = []
    for row in shown:
        for part, quantiles, part_chances in zip(parts, intervals, chances, strict=True):
            lower, median, upper = map(figure, quantiles.value[:, row])
            when = time_text(forecast.scenario, forecast.times[row]) if part is parts[0] else ""
            cells = [percent(p.value[row]) + ("*" if p.sparse[row] else "") for p in part_chances.values()]
            rows.append([when, part.kind, median, f"{lower} to {upper}", *cells])
    worst_error = figure(max(np.nan_to_num(quantiles.mcse[:, shown]).max() for quantiles in intervals), 1)
    errors = [p.mcse[shown].max() for part_chances in chances for p in part_chances.values()]
    has_sparse = any(cell.endswith("*") for row in rows for cell in row[4:])
    notes = [
        f"In {forecast.latent.unit}. Latent is the model's concentration; measured adds residual error, as a "
        "laboratory would report it.",
        f"Monte Carlo errors are up to {worst_error} {forecast.latent.unit}"
        + (f", and {figure(100 * max(errors), 1)} percentage points in a probability." if errors else "."),
        f"* {FEW_DRAWS.capitalize()}." if has_sparse else "",
        f"{len(shown)} of {len(order)} times are shown." if len(shown) < len(order) else "",
    ]
    median = with_unit("Median", forecast.latent.unit)
    header = ["Time", "Kind", median, f"{100 * level:g}% interval", *map(str.capitalize, chances[0])]
    return PageTable(header, rows, 2, " ".join(filter(None, notes)))


def _event(records: Records, row: int, scenario: Scenario, unit: str) -> str:
    """Return what happened on a row of the records, in words. ``unit`` is that of its level."""
    units = scenario.posterior.model.units
    words = []
    if records.evid[row] >= 3:
        words.append("reset")
    if records.duration[row] > LONGEST_REAL:
        words.append(
            f"{rate_text(records.amount[row] / records.duration[row], units.amount, units.time)} continuously"
        )
    elif records.evid[row] in (1, 4):
        phrases = {
            f"{records.amount[row]:.7g} {units.amount}": records.amount[row],
            f"over {length_text(records.duration[row], units.time)}": records.duration[row],
            f"at {rate_text(records.rate[row], units.amount, units.time)}": records.rate[row] > 0,
            f"into {records.compartment[row]}": records.compartment[row],
            f"every {length_text(records.interval[row], units.time)}": records.interval[row],
            f"({records.addl[row] + 1} doses)": records.addl[row],
            "at steady state": records.steady[row],
            f"(taken with probability {records.taken[row]:g})": records.taken[row] < 1,
        }
        words.append(" ".join(["dose", *(text.rstrip() for text, applies in phrases.items() if applies)]))
    if records.held[row]:
        words.append("dose not given")
    if not np.isnan(records.level[row]):
        words.append(f"level {level_text(records, row)} {unit}")
        if not np.isnan(records.bound[row]):
            words.append(f"but not beyond {records.bound[row]:g}")
    return ", ".join(words) or "no dose or level"


def records_table(scenario: Scenario) -> PageTable:
    """Return the table of doses, levels and the covariates that the model read. Any other column may be private."""
    branch = scenario.branches[0]
    cohort = branch.cohort
    records = branch.cohort.records
    model = branch.cohort.model
    columns = cohort.with_rounded_ages().covariates_at(slice(None))
    covariates = {name: [f"{value:.4g}" for value in columns[name]] for name in cohort.compiled.covariates}
    first = max(0, len(records) - _MOST_ROWS)
    rows = []
    for row in range(first, len(records)):
        output = model.outputs[cohort.rows["output"][row]]
        unit = output.unit + (f" of {output.name}" if len(model.outputs) > 1 else "")
        event = _event(records, row, scenario, unit)
        replaced = (
            records.evid[row] in (1, 4)
            and records.period[row] == records.period[-1]
            and len(branch.planned) > 0
            and records.time[row] >= branch.planned["time"][0]
        )
        changed = [
            f"{name} {values[row]} {model.covariates[name].unit}".rstrip()
            for name, values in covariates.items()
            if row == first or values[row] != values[row - 1]
        ]
        event += " (replaced by the regimen)" if replaced else ""
        rows.append([time_text(scenario, records.time[row]), event, ", ".join(changed)])
    note = f"The last {len(rows)} of {len(records)} rows are shown." if first > 0 else ""
    return PageTable(["Time", "Event", ("Covariates" if covariates else "")], rows, 3, note)
