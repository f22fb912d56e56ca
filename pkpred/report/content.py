"""The sentences and tables of the report, as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pkpred.display import counted
from pkpred.dosing.advice_table import FOREMOST
from pkpred.dosing.comparison import Comparison
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.estimate import FEW_DRAWS, Estimate
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.scenario import Scenario
from pkpred.records import Records
from pkpred.records.codes import LONGEST_REAL
from pkpred.records.records import level_text
from pkpred.report.data.axis import time_text
from pkpred.report.data.curves import kinds
from pkpred.report.wording import figure, percent, range_text
from pkpred.units import rate_text

Bounds = tuple[float | None, float | None]
_MOST_TIMES, _MOST_ROWS = 24, 40
_EXPOSURES = {"auc": "AUC", "peak": "peak", "trough": "trough"}
_HEADINGS = {
    "regimen": "Regimen",
    "p_below": "Below",
    "p_within": "Within",
    "mcse": "±",
    "p_above": "Above",
    "p_no_steady_state": "No steady state",
    "auc": "AUC",
    "peak": "Peak",
    "trough": "Trough",
    "note": "Note",
}


@dataclass(frozen=True)
class PageTable:
    """The first ``words`` columns are text and the rest numbers. ``chosen`` is a row to highlight."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int
    note: str = ""
    chosen: int | None = None


def _chances(part: Distribution, bounds: Bounds) -> dict[str, Estimate]:
    lower, upper = bounds
    chances = {} if lower is None else {f"below {lower:g}": part.prob(below=lower)}
    if lower is not None and upper is not None and lower < upper:
        chances[range_text(lower, upper, "")] = part.prob(lower, upper)
    return chances if upper is None else chances | {f"above {upper:g}": part.prob(above=upper)}


def forecast_answer(forecast: Forecast, level: float, bounds: Bounds) -> list[str]:
    """The forecast at its latest time, and the doses that it supposes."""
    row, lines = int(forecast.times.argmax()), []
    when = time_text(forecast.scenario, forecast.times[row])
    for part in kinds(forecast):
        lower, median, upper = map(
            figure, part.quantile([(1 - level) / 2, 0.5, (1 + level) / 2]).value[:, row]
        )
        interval = f"{100 * level:g}% interval {lower} to {upper}"
        lines.append(
            f"At {when} the latent concentration is {median} {part.unit} (median; {interval})."
            if part.kind == "latent"
            else f"A level measured then, with residual error, has the {interval} {part.unit}."
        )
    for part in kinds(forecast):
        chances = [f"{percent(p.value[row])} for {name}" for name, p in _chances(part, bounds).items()]
        if chances:
            lines.append(f"{part.kind.capitalize()} probability: {', '.join(chances)} {part.unit}.")
    return lines + ([f"Doses: {forecast.conditions['doses']}."] if forecast.scenario else [])


def forecast_table(forecast: Forecast, level: float, bounds: Bounds) -> PageTable:
    order = np.argsort(forecast.times, kind="stable")
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_TIMES)).round().astype(int)]
    parts = kinds(forecast)
    ends = [part.quantile([(1 - level) / 2, 0.5, (1 + level) / 2]) for part in parts]
    chances = [_chances(part, bounds) for part in parts]
    rows = []
    for row in shown:
        for part, quantiles, found in zip(parts, ends, chances, strict=True):
            lower, median, upper = map(figure, quantiles.value[:, row])
            when = time_text(forecast.scenario, forecast.times[row]) * (part is parts[0])
            cells = [percent(p.value[row]) + ("*" if p.sparse[row] else "") for p in found.values()]
            rows.append([when, part.kind, median, f"{lower} to {upper}", *cells])
    worst = figure(max(np.nan_to_num(quantiles.mcse[:, shown]).max() for quantiles in ends), 1)
    errors = [p.mcse[shown].max() for found in chances for p in found.values()]
    notes = [
        f"In {forecast.latent.unit}. Latent is the model's concentration; measured adds residual error, as a "
        "laboratory would report it.",
        f"Monte Carlo errors are up to {worst} {forecast.latent.unit}"
        + (f", and {figure(100 * max(errors), 1)} percentage points in a probability." if errors else "."),
        (
            f"* {FEW_DRAWS.capitalize()}."
            if any(cell.endswith("*") for row in rows for cell in row[4:])
            else ""
        ),
        (f"{len(shown)} of {len(order)} times are shown." if len(shown) < len(order) else ""),
    ]
    header = ["Time", "Kind", "Median", f"{100 * level:g}% interval", *map(str.capitalize, chances[0])]
    return PageTable(header, rows, 2, " ".join(filter(None, notes)))


def comparison_answer(comparison: Comparison) -> list[str]:
    """The best regimen and what it achieves, or that there is none."""
    if comparison.best is None:
        return [*comparison.cautions, *comparison.outcome_sentences]
    best, target = comparison.table.iloc[comparison.best], comparison.target
    sides = {"below": target.above, "above": target.below}
    misses = [f"{side} it {percent(best[f'p_{side}'])}" for side, end in sides.items() if end is not None]
    span, records = comparison.criteria[0].span, comparison.scenario.posterior.records
    events = [criterion.event(records) for criterion in comparison.criteria]
    steady = " at steady state" if target.window is None and span is None else ""
    lines = [
        *comparison.cautions,
        f"Best of {counted(len(comparison), 'regimen')}: {best['regimen']}.",
        f"Probability of {events[0]}{steady}: {percent(best['p_within'])} ({', '.join(misses)}).",
    ]
    for k, constraint in enumerate(target.constraints, 1):
        limits = {"most": constraint.at_most, "least": constraint.at_least}
        bound = next(f"at {word} {100 * p:g}%" for word, p in limits.items() if p is not None)
        lines.append(f"Probability of {events[k]}: {percent(best[f'p_constraint{k}'])} (must be {bound}).")
    exposures = comparison.shown.loc[comparison.best]
    expected = [f"{word} {exposures[name]}" for name, word in _EXPOSURES.items()]
    lines.append(f"Expected, with 90% intervals: {', '.join(expected)}.")
    for present in comparison.present.to_dict("records"):
        lines.append(
            f"On the present {present['regimen']}, the aim's probability is {percent(present['p_within'])}."
        )
    if span and target.from_start and not records.clock:
        lines.append(f"The window is {' to '.join(time_text(comparison.scenario, time) for time in span)}.")
    lines += comparison.safety_sentences
    return lines


def comparison_table(comparison: Comparison) -> PageTable:
    """Return the table of advice with its headings in words and its probabilities as percentages."""
    shown, constraints = comparison.shown, comparison.target.constraints
    headings = _HEADINGS | {f"p_constraint{k}": f"Constraint {k}" for k in range(1, len(constraints) + 1)}
    cells = {name: values.tolist() for name, values in shown.items()}
    for name in shown.select_dtypes("number"):
        wording = _percentage_points if name == "mcse" else percent
        cells[name] = ["" if np.isnan(value) else wording(value) for value in cells[name]]
    for name in _EXPOSURES:  # each interval under its median, which leaves room for the regimen
        cells[name] = [text.replace(" ", "\n") for text in cells[name]]
    notes = [
        f"Probabilities for the range of {comparison.conditions['aim']}, all on the same draws.",
        *(f"Constraint {k}: {constraint}." for k, constraint in enumerate(constraints, 1)),
        "± is the Monte Carlo error of Within, in percentage points.",
        f"Exposures are {comparison.conditions['exposures']}.",
        (f"The best {FOREMOST} of {len(comparison)} are shown." if len(comparison) > FOREMOST else ""),
    ]
    header = [headings[name] for name in shown]
    rows = list(zip(*cells.values(), strict=True))
    return PageTable(header, rows, 1, " ".join(filter(None, notes)), None if comparison.best is None else 0)


def _percentage_points(error: float) -> str:
    return f"{100 * error:.1f}"


def _event(records: Records, i: int, scenario: Scenario, unit: str) -> str:
    units, words = scenario.posterior.model.units, []
    if records.evid[i] >= 3:
        words.append("reset")
    if records.duration[i] > LONGEST_REAL:
        words.append(
            f"{rate_text(records.amount[i] / records.duration[i], units.amount, units.time)} continuously"
        )
    elif records.evid[i] in (1, 4):
        dose = {
            f"{records.amount[i]:.7g} {units.amount}": records.amount[i],
            f"over {records.duration[i]:g} {units.time}": records.duration[i],
            f"at {rate_text(records.rate[i], units.amount, units.time)}": records.rate[i] > 0,
            f"into {records.compartment[i]}": records.compartment[i],
            f"every {records.interval[i]:g} {units.time}": records.interval[i],
            f"({records.addl[i] + 1} doses)": records.addl[i],
            "at steady state": records.steady[i],
            f"(taken with probability {records.taken[i]:g})": records.taken[i] < 1,
        }
        words.append(" ".join(["dose", *(text.rstrip() for text, present in dose.items() if present)]))
    if records.held[i]:
        words.append("dose not given")
    if not np.isnan(records.level[i]):
        words.append(f"level {level_text(records, i)} {unit}")
        if not np.isnan(records.bound[i]):
            words.append(f"but not beyond {records.bound[i]:g}")
    return ", ".join(words) or "no dose or level"


def records_table(scenario: Scenario) -> PageTable:
    """Doses, levels and the covariates that the model read; no other column, since it may be private."""
    branch = scenario.branches[0]
    cohort, records, model = branch.cohort, branch.cohort.records, branch.cohort.model
    columns = cohort.with_rounded_ages().covariates_at(slice(None))
    covariates = {name: [f"{value:.4g}" for value in columns[name]] for name in cohort.compiled.covariates}
    first, rows = max(0, len(records) - _MOST_ROWS), []
    for i in range(first, len(records)):
        output = model.outputs[cohort.rows["output"][i]]
        event = _event(
            records, i, scenario, output.unit + (f" of {output.name}" if len(model.outputs) > 1 else "")
        )
        replaced = (
            records.evid[i] in (1, 4)
            and records.period[i] == records.period[-1]
            and len(branch.planned) > 0
            and records.time[i] >= branch.planned["time"][0]
        )
        changed = [
            f"{name} {values[i]} {model.covariates[name].unit}".rstrip()
            for name, values in covariates.items()
            if i == first or values[i] != values[i - 1]
        ]
        event += " (replaced by the regimen)" if replaced else ""
        rows.append([time_text(scenario, records.time[i]), event, ", ".join(changed)])
    note = f"The last {len(rows)} of {len(records)} rows are shown." if first > 0 else ""
    return PageTable(["Time", "Event", ("Covariates" if covariates else "")], rows, 3, note)
