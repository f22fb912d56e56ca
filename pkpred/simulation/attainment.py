"""The share of a population that attains a target, by regimen and MIC."""

import dataclasses
import importlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pkpred.arguments import Arrays
from pkpred.display import Display, Displayed
from pkpred.dosing.candidates import resized, size_of
from pkpred.dosing.criteria import Criterion, outputs_of, place
from pkpred.dosing.measures import limits_of, measure, measured_chances, wanted_for
from pkpred.dosing.target import Target
from pkpred.dosing.windows import Wanted, WindowedBranch
from pkpred.engine.cohort import Cohort
from pkpred.engine.dose_covariates import dose_covariates
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import once_each
from pkpred.errors import Finding
from pkpred.forecasting.amounts import amounts_of, follows_covariates, of_unit_size, rates_of
from pkpred.model.effects import UNCERTAINTY
from pkpred.records.cycles import mean_of
from pkpred.running.execution import Execution
from pkpred.running.few_units import MOST_SHARE_ERROR, unseen_variance, widening
from pkpred.simulation.design import Design
from pkpred.simulation.groups import group_names
from pkpred.simulation.mics import at_each_mic, event_in_words, read_aims
from pkpred.simulation.virtual import PatientGroup
from pkpred.units import hour_length

_SUMMED = 16  # patients are summed in runs of this length, so that rounding is the same in any batches


@dataclass(frozen=True, eq=False, repr=False)
class Attainment(Displayed):
    """The probability of target attainment. Made by `Simulation.attainment`.

    Attributes
    ----------
    table : a row for each regimen and MIC, with the mean ``daily_dose``, the mean ``amount`` and mean interval
        ``every`` of its last part, the ``probability`` and its ``mcse``; and
        for each constraint, such as ``p_constraint1``, the share of patients in its range.
    response : for each regimen, the cumulative fraction of response ``cfr``, and its ``mcse``. It has no rows
        unless the MICs have weights.
    """

    target: Target
    table: pd.DataFrame
    response: pd.DataFrame
    dose_unit: str
    time_unit: str
    conditions: Mapping[str, str]
    findings: Sequence[Finding]

    def plot(self, **options: Any) -> Any:
        """Draw the attainment with matplotlib; see `pkpred.plot_target_attainment`."""
        return importlib.import_module("pkpred").plot_target_attainment(self, **options)

    def display(self) -> Display:
        response = {}
        for group, row in zip(group_names(self.response), self.response.itertuples(), strict=True):
            heading = ", ".join(filter(None, ["cumulative response", group, row.regimen]))
            response[heading] = f"{row.cfr:.3f} ± {row.mcse:.3f}"
        table = self.table.drop(columns=["amount", "every"]).dropna(axis="columns", how="all")
        return Display("Target attainment", table, {**response, **self.conditions}, self.findings)


def attainment(
    design: Design,
    target: Any,
    mic: Any,
    execution: Execution,
    conditions: Mapping[str, str],
    findings: Sequence[Finding],
) -> Attainment:
    """Return the share of a design's patients who attain a target, for each plan and MIC; see
    `Simulation.attainment`.
    """
    aims, mics, weights = read_aims(design, target, mic)
    aim = aims[0]
    job = design.job(partial(_sums, aims=aims, weights=weights), 8 + len(mics))
    run_sums = execution.collect(dataclasses.replace(job, unit=math.lcm(job.unit, _SUMMED))).to_numpy()
    sums = np.ascontiguousarray(run_sums).reshape(-1, design.replicates + 2, run_sums.shape[1]).sum(axis=0)
    uncertain = any(name.endswith(UNCERTAINTY) for name in design.model.random.names)
    uncertain |= design.given_values.replicates is not None
    means, errors = (
        figures.reshape(len(design.plans), -1) for figures in _mean_and_error(sums, job.subjects, uncertain)
    )
    names = np.array(list(design.plans), object)
    mic_count = len(mics)
    regimens = pd.Categorical(names, names)
    intervals = [mean_of(plan[-1].every if plan else None) or np.nan for plan in design.plans.values()]
    columns = {
        "regimen": regimens.repeat(mic_count),
        "daily_dose": means[:, -2].repeat(mic_count),
        "amount": means[:, -1].repeat(mic_count),
        "every": np.repeat(intervals, mic_count),
        "mic": np.tile(np.array(mics, float), len(names)),
    }
    described = {"aim": event_in_words([at_mic.event for at_mic in aims], mics)}
    if aim.window is None and aim.at in (None, "end"):
        described["aim"] += " at steady state"
    for number in range(1 + len(aim.constraints)):
        of_criterion = slice(number * mic_count, (number + 1) * mic_count)
        name = f"p_constraint{number}"
        columns[name if number else "probability"] = means[:, of_criterion].ravel()
        columns[f"{name}_mcse" if number else "mcse"] = errors[:, of_criterion].ravel()
        if number:
            described[name[2:]] = event_in_words(
                [at_mic.constraints[number - 1].event for at_mic in aims], mics
            )
    response = pd.DataFrame(
        {"regimen": regimens, "daily_dose": means[:, -2], "cfr": means[:, -3], "mcse": errors[:, -3]}
    )
    return Attainment(
        aim,
        pd.DataFrame(columns),
        response[:0] if weights is None else response,
        design.model.units.amount,
        design.model.units.time,
        described | dict(conditions),
        findings,
    )


def _sums(design: Design, aims: list[Target], weights: np.ndarray | None) -> pd.DataFrame:
    """Return sums over each run of a few patients, from which the shares and their errors follow.

    A run has a row for the sum in each replicate, then one for the sum of squares, and one for the sum of the
    squares of the patients' means. For each plan there are the columns of `_chances`, the cumulative response,
    the daily dose and the amount.
    """
    virtual = design.virtual(design.model.reporting(outputs_of(*aims)))
    parts = []
    plans = list(design.plans.values())
    chances: dict[int, np.ndarray] = {}
    for multiples in _multiples(plans, virtual.cohort, aims[0], design):
        plan = plans[min(multiples)]
        until = np.inf
        steady = True
        if not design.patients.recorded:
            start = min(map(Planner(virtual.cohort).start, plan))
            spans = [
                criterion.span for criterion in place(aims[0], virtual.cohort.records, start, design.output)
            ]
            until = max(span[1] if span else start for span in spans)
            steady = None in spans
        question = partial(_chances, aims=aims, scales=list(multiples.values()))
        columns = virtual.ask(plan, question, until, steady=steady)["chances"]
        chances |= zip(multiples, np.dsplit(columns, len(multiples)), strict=True)
    for number, plan in enumerate(plans):
        plan_chances = chances[number]
        response = (plan_chances[..., : len(aims)] * (0 if weights is None else weights)).sum(axis=2)
        amounts = (
            amounts_of(virtual.cohort, plan[-1]).mean(axis=1) if plan else np.full(len(response), np.nan)
        )
        doses = (_daily_doses(virtual.cohort, plan), np.where(amounts < np.inf, amounts, np.nan))
        parts.append(
            np.dstack(
                [plan_chances, response, *(np.broadcast_to(dose[:, None], response.shape) for dose in doses)]
            )
        )
    values = np.dstack(parts)
    squares = (values**2).sum(axis=1, keepdims=True)
    squared_means = values.mean(axis=1, keepdims=True) ** 2
    runs = np.add.reduceat(np.hstack([values, squares, squared_means]), np.arange(0, len(values), _SUMMED))
    return pd.DataFrame(runs.reshape(-1, values.shape[2]))


def _multiples(plans: list[Plan], cohort: Cohort, aim: Target, design: Design) -> list[dict[int, float]]:
    """Group the plans whose curves are multiples of each other: by position, each one's multiple of the first's."""
    compiled = cohort.compiled
    is_plain = not (design.patients.recorded or cohort.changing or dose_covariates(cohort))
    is_plain &= all(output.proportional for output in compiled.outputs)
    is_latent = all(target.measure != "measured" for target in (aim, *aim.constraints))
    can_scale = is_plain and is_latent and compiled.linear and not compiled.reads_daily_dose
    groups: dict[Hashable, dict[int, float]] = {}
    for position, plan in enumerate(plans):
        key: Hashable = position
        size = 1.0
        if can_scale and _is_scalable(plan):
            key = resized(plan[0], 1.0)
            size = size_of(plan[0])
        groups.setdefault(key, {})[position] = size
    return [
        {position: size / sizes[min(sizes)] for position, size in sizes.items()} for sizes in groups.values()
    ]


def _is_scalable(plan: Plan) -> bool:
    """Return whether a plan is one regimen, of stated amounts whose size does not change how long they take."""
    return len(plan) == 1 and not follows_covariates(plan) and bool(plan[0].amount) and plan[0].rate is None


def _mean_and_error(sums: np.ndarray, patients: int, uncertain: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares and their Monte Carlo errors, from the total of `_sums`.

    Replicates share their patients' covariates, and patients share their replicate's estimates if those are
    ``uncertain``. Each adds to the error that independent values would have.
    """
    by_replicate = sums[:-2] / patients
    squares, of_patients = sums[-2:]
    mean = by_replicate.mean(axis=0)
    replicates = len(by_replicate)
    count = patients * replicates
    spread = (squares / count - mean**2).clip(min=0)
    independent = spread / max(count - 1, 1)
    variance = independent
    between_patients = (of_patients / patients - mean**2) / max(patients - 1, 1)
    units = count
    if uncertain and replicates > 1:
        variance = np.maximum(independent, by_replicate.var(axis=0, ddof=1) / replicates)
        units = replicates
    variance = (variance + unseen_variance(spread, count)) * widening(units)
    variance += (between_patients - independent).clip(min=0) * widening(patients)
    return mean, np.sqrt(variance).clip(max=MOST_SHARE_ERROR)


def _daily_doses(cohort: Cohort, plan: Plan) -> np.ndarray:
    """Return (patients,) the daily dose of a plan's regimens that go on; NaN if none does."""
    unit_plan = of_unit_size(plan)
    maintained = Planner(cohort).maintained(unit_plan)
    rates = [
        amounts_of(cohort, regimen).mean(axis=1) / mean_of(regimen.every)
        if regimen.every
        else rates_of(cohort, regimen)
        for regimen, of_unit in zip(plan, unit_plan, strict=True)
        if of_unit in maintained
    ]
    hour = hour_length(cohort.model.units.time)
    if not rates or hour is None:
        return np.full(len(cohort.records.ids), np.nan)
    return np.sum(rates, axis=0) * (24 * hour)


def _chances(group: PatientGroup, aims: list[Target], scales: list[float]) -> Arrays:
    """Return (patients, replicates, columns) whether the aim is met at each MIC, and then each constraint's range
    at each.

    Those columns come once for each of the ``scales`` of the doses.
    """
    aim = aims[0]
    scenario = group.scenario
    records = group.scenario.batch.records
    output = group.branch.cohort.model.outputs[group.branch.output].name
    starts = np.where(scenario.starts < np.inf, scenario.starts, records.time[records.offsets[:-1]]).tolist()
    keys = range(len(starts)) if records.clock or aim.counts_from_doses else starts
    placed = once_each(keys, lambda subject: place(aim, records, starts[subject], output, subject))
    by_window: dict[Any, WindowedBranch] = {}
    columns: list[list[Any]] = [[] for _ in scales]
    for number, criterion in enumerate(placed[0]):
        key = (criterion.span, criterion.output)
        if key not in by_window:
            by_window[key] = _windowed(
                group, [criteria[number] for criteria in placed], wanted_for([aim, *aim.constraints])
            )
        at_mics = [at_each_mic((at_mic, *at_mic.constraints)[number]) for at_mic in aims]
        if criterion.target.is_share:
            ends = [end for pairs in at_mics for target, _ in pairs for end in (target.level, target.upper)]
            frees = [criterion.target.free * scale for scale in scales]
            by_window[key].find_times_above(
                [(end, free) for end in ends if end is not None for free in frees]
            )
        for scaled, scale in zip(columns, scales, strict=True):
            scaled += [
                sum(share * _met(by_window[key], target, scale) for target, share in pairs)
                for pairs in at_mics
            ]
    return {"chances": group.by_patient(np.stack(list(chain(*columns)), axis=1))}


def _windowed(group: PatientGroup, criteria: list[Criterion], wanted: Wanted) -> WindowedBranch:
    """Return a group's branch over the window of one criterion. ``criteria`` has that criterion on each subject's
    clock.
    """
    scenario = group.scenario
    spans = [criterion.span for criterion in criteria]
    branch = dataclasses.replace(group.branch, output=group.cohort.model.output_index(criteria[0].output))
    if spans[0] is None:
        return WindowedBranch.of(scenario, branch, scenario.plans, spans, wanted)
    ends = np.array(spans)
    return WindowedBranch(scenario, branch, ends[:, :1], ends[:, 1:], None, wanted)


def _met(windowed: WindowedBranch, target: Target, scale: float) -> np.ndarray:
    """Return (subjects, draws) 1 where a target is met and 0 elsewhere; for a measured level, the probability."""
    if target.measure == "measured":
        _, below, above = measured_chances(windowed, target)
        return 1 - below - above
    values = measure(windowed, target, scale)
    (low, high) = limits_of(target)
    return ((values >= low) & (values <= high)).astype(float)
