"""The share of a population that attains a target, by regimen and MIC."""

import dataclasses
import importlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred.display import Display, Displayed
from pkpred.dosing.candidates import size_of
from pkpred.dosing.criteria import Criterion, place
from pkpred.dosing.measures import limits_of, measure, measured_chances, wanted_for
from pkpred.dosing.runs import Run, Wanted
from pkpred.dosing.target import Target, as_target
from pkpred.dosing.thresholds import Threshold, read_threshold
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import once_each
from pkpred.errors import Finding, PkpredError, hint
from pkpred.forecasting.amounts import amounts_of, of_unit_size
from pkpred.simulation.design import Design
from pkpred.simulation.virtual import Arrays, Group
from pkpred.studies.execution import Execution
from pkpred.units import day_length

_ABOVE_MIC = re.compile(r"above\s+MIC\b", re.IGNORECASE)
_BARE_MIC = re.compile(r"\bMIC\b(?!\s*[\d.{])", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Attainment(Displayed):
    """The probability of target attainment. Made by `Simulation.attainment`.

    Attributes
    ----------
    table : a row for each regimen and MIC, with the mean ``daily_dose``, the ``probability`` and its ``mcse``; and
        for each constraint, such as ``p_constraint1``, the share of patients in its range.
    response : for each regimen, the cumulative fraction of response ``cfr``, and its ``mcse``. It has no rows
        unless the MICs have weights.
    """

    target: Target
    table: pd.DataFrame
    response: pd.DataFrame
    dose_unit: str
    conditions: Mapping[str, str]
    findings: Sequence[Finding]

    def plot(self, **options: Any) -> Any:
        """Draw it with matplotlib; see `pkpred.plot_target_attainment`."""
        return importlib.import_module("pkpred").plot_target_attainment(self, **options)

    def display(self) -> Display:
        response = {
            f"cumulative response, {row.regimen}": f"{row.cfr:.3f} ± {row.mcse:.3f}"
            for row in self.response.itertuples()
        }
        table = self.table.dropna(axis="columns", how="all")
        return Display("Target attainment", table, {**response, **self.conditions}, self.findings)


def attainment(
    design: Design,
    target: Any,
    mic: Any,
    execution: Execution,
    conditions: Mapping[str, str],
    findings: Sequence[Finding],
) -> Attainment:
    aim, mics, weights = _read_aim(design, target, mic)
    job = design.job(partial(_sums, aim=aim, mics=mics, weights=weights), 8 + len(mics))
    sums = sum(
        part.to_numpy() for _, part in sorted(execution.run(job, [(0, job.subjects)]), key=lambda x: x[0])
    )
    means, errors = (
        x.reshape(len(design.plans), -1) for x in _mean_and_error(np.asarray(sums), job.subjects)
    )
    names, count = np.array(list(design.plans), object), len(mics)
    columns = {
        "regimen": names.repeat(count),
        "daily_dose": means[:, -1].repeat(count),
        "mic": np.tile(np.array(mics, float), len(names)),
        "probability": means[:, :count].ravel(),
        "mcse": errors[:, :count].ravel(),
    }
    described = {"aim": _aim_text(aim, mics)}
    for number, constraint in enumerate(aim.constraints, 1):
        columns[f"p_constraint{number}"] = means[:, count + number].repeat(count)
        columns[f"p_constraint{number}_mcse"] = errors[:, count + number].repeat(count)
        described[f"constraint{number}"] = constraint.event
    response = pd.DataFrame(
        {"regimen": names, "daily_dose": means[:, -1], "cfr": means[:, count], "mcse": errors[:, count]}
    )
    return Attainment(
        aim,
        pd.DataFrame(columns),
        response[:0] if weights is None else response,
        design.model.units.amount,
        described | dict(conditions),
        findings,
    )


def _read_aim(design: Design, target: Any, mic: Any) -> tuple[Target, list[float | None], np.ndarray | None]:
    """The target, the MICs that take the place of its own, and their weights if they have any."""
    if isinstance(target, str) and mic is not None:
        target = _BARE_MIC.sub("MIC 1", _ABOVE_MIC.sub("above 1", target))
    aim = as_target(target, design.model)
    threshold = _threshold(aim) if mic is None else read_threshold(mic, "mic")
    if threshold is None:
        return aim, [None], None
    if aim.measure == "measured":
        raise PkpredError("target: a measured level takes no " + hint("mic"))
    values, weights = np.array(sorted(_pairs(threshold))).T
    weighted = isinstance(threshold, tuple) if mic is None else isinstance(mic, Mapping)
    return aim, values.tolist(), weights / weights.sum() if weighted else None


def _threshold(target: Target) -> Threshold | None:
    return target.level if target.measure == "time_above" else target.mic


def _pairs(threshold: Threshold | None) -> Sequence[tuple[Any, float]]:
    return threshold if isinstance(threshold, tuple) else [(threshold, 1.0)]


def _at_mic(target: Target, mic: float | None) -> Target:
    changes: dict[str, Any] = {"level" if target.measure == "time_above" else "mic": mic}
    return dataclasses.replace(target, **changes)


def _aim_text(aim: Target, mics: Sequence[float | None]) -> str:
    text = aim.event if mics[0] is None else _at_mic(aim, 1.0).event
    text = re.sub(r"(?<=/)MIC 1\b|(?<=time above )1\b", "MIC", text)
    return text + (" at steady state" if aim.window is None and aim.at in (None, "end") else "")


def _sums(design: Design, aim: Target, mics: list[float | None], weights: np.ndarray | None) -> pd.DataFrame:
    """Over a batch of patients: the sum in each replicate, the sum of squares, and that of the patients' means.

    For each plan there are columns for the MICs, the cumulative response, the constraints and the daily dose.
    """
    virtual, parts = design.virtual(), []
    for plan in design.plans.values():
        until, steady = np.inf, True
        if not design.patients.recorded:
            start = min(map(Planner(virtual.cohort).start, plan))
            spans = [each.span for each in place(aim, virtual.cohort.records, start, design.output)]
            until, steady = max(span[1] if span else start for span in spans), None in spans
        found = virtual.ask(plan, partial(_chances, aim=aim, mics=mics), until, steady=steady)["chances"]
        by_mic, constraints = found[..., : len(mics)], found[..., len(mics) :]
        response = (by_mic * (0 if weights is None else weights)).sum(axis=2)
        doses = np.broadcast_to(_daily_doses(virtual.cohort, plan)[:, None], response.shape)
        parts.append(np.dstack([by_mic, response, constraints, doses]))
    values = np.dstack(parts)
    squares = (values**2).sum(axis=(0, 1)), (values.mean(axis=1) ** 2).sum(axis=0)
    return pd.DataFrame(np.vstack([values.sum(axis=0), *squares]))


def _mean_and_error(sums: np.ndarray, patients: int) -> tuple[np.ndarray, np.ndarray]:
    """Replicates share their patients' covariates, and patients their replicate's estimates; each adds to the error
    that independent values would have. As in a comparison, the error is never below that of one value."""
    by_replicate, (squares, of_patients) = sums[:-2] / patients, sums[-2:]
    mean, replicates = by_replicate.mean(axis=0), len(by_replicate)
    count = patients * replicates
    independent = (squares / count - mean**2).clip(min=0) / count
    between_patients = (of_patients / patients - mean**2) / patients
    between_replicates = by_replicate.var(axis=0) / max(replicates - 1, 1)
    shared = (between_patients - independent).clip(min=0) + (between_replicates - independent).clip(min=0)
    return mean, np.maximum(np.sqrt(independent + shared), 1 / (count + 2))


def _daily_doses(cohort: Cohort, plan: Plan) -> np.ndarray:
    """(patients,) of the regimens that go on; NaN if none does."""
    unit = of_unit_size(plan)
    kept = Planner(cohort).maintained(unit)
    rates = [
        amounts_of(cohort, regimen) / regimen.every
        if regimen.every
        else np.full(len(cohort.records.ids), size_of(regimen))
        for regimen, own in zip(plan, unit, strict=True)
        if own in kept
    ]
    if not rates:
        return np.full(len(cohort.records.ids), np.nan)
    return np.sum(rates, axis=0) * day_length(cohort.model.units.time)


def _chances(group: Group, aim: Target, mics: list[float | None]) -> Arrays:
    """(patients, replicates, columns) whether the aim is met at each MIC, and then each constraint's range."""
    scenario, records = group.scenario, group.scenario.batch.records
    output = group.branch.cohort.model.outputs[group.branch.output].name
    starts = np.where(scenario.starts < np.inf, scenario.starts, records.time[records.offsets[:-1]]).tolist()
    keys = range(len(starts)) if records.clock or aim.counts_from_doses else starts
    placed = once_each(keys, lambda subject: place(aim, records, starts[subject], output, subject))
    runs: dict[Any, Run] = {}
    columns = []
    for number, criterion in enumerate(placed[0]):
        key = (criterion.span, criterion.output)
        if key not in runs:
            runs[key] = _run(group, [own[number] for own in placed], wanted_for([aim, *aim.constraints]))
        if number == 0:
            columns += [_met(runs[key], _at_mic(aim, mic)) for mic in mics]
            continue
        pairs = _pairs(_threshold(criterion.target))
        met = [_met(runs[key], _at_mic(criterion.target, mic)) for mic, _ in pairs]
        columns.append(np.average(met, axis=0, weights=[weight for _, weight in pairs]))
    return {"chances": group.by_patient(np.stack(columns, axis=1))}


def _run(group: Group, criteria: list[Criterion], wanted: Wanted) -> Run:
    """For each subject's form of one criterion."""
    scenario, spans = group.scenario, [criterion.span for criterion in criteria]
    branch = dataclasses.replace(group.branch, output=group.cohort.model.output_index(criteria[0].output))
    if spans[0] is None:
        return Run.of(scenario, branch, scenario.plans, spans, wanted)
    ends = np.array(spans)
    return Run(scenario, branch, ends[:, :1], ends[:, 1:], None, wanted)


def _met(run: Run, target: Target) -> np.ndarray:
    """(subjects, draws) 1 or 0; for a measured level, its probability."""
    if target.measure == "measured":
        _, below, above = measured_chances(run, target)
        return 1 - below - above
    values, (low, high) = measure(run, target), limits_of(target)
    return ((values >= low) & (values <= high)).astype(float)
