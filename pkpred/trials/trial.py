"""Closed-loop trials: dose, sample, fit, adjust and repeat."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Arrays
from pkpred.dosing.criteria import check_ahead, place
from pkpred.dosing.steady_state import check_timeless
from pkpred.engine import random
from pkpred.engine.cohort import join
from pkpred.errors import PkpredError, suggest
from pkpred.inference.fit import isolating
from pkpred.inference.likelihood import prior_names
from pkpred.population.population import patient_count
from pkpred.records import Records
from pkpred.running.execution import Execution, ExecutorLike, Job, Task
from pkpred.running.results import Results
from pkpred.running.store import Folder, Store, digest, make_manifest
from pkpred.trials.arm import FITTED_RULES, RULES, Arm
from pkpred.trials.chart import Chart
from pkpred.trials.participants import Participants
from pkpred.trials.period import Period, period_rows
from pkpred.trials.rules import first_courses
from pkpred.trials.study import Study, load_study

_BATCH = 256


def run_study(
    study: Study | Mapping[str, Any] | str | os.PathLike[str],
    folder: Folder | None = None,
    *,
    rules: Mapping[str, Callable[[dict[str, Any]], Any]] | None = None,
    patients: int | None = None,
    replicates: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    executor: ExecutorLike | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Results:
    """Run a simulated trial. docs/reference/studies.md describes the study and the rows that it gives.

    Parameters
    ----------
    study
        A `Study`, its dict, or the path of its TOML file.
    folder
        Where to stream the rows, as Parquet; without it they stay in memory. The same call again resumes.
    rules
        Functions, by the names that arms give as their rule. With ``threads=1`` and no executor they are
        called one at a time, on the calling thread.
    patients, replicates, seed
        In place of the study's own.
    threads, executor, batch_size, progress
        As in `forecast_many`.
    """
    execution = Execution.of(threads, executor, batch_size, progress)
    if not isinstance(study, Study):
        study = Study.from_dict(study) if isinstance(study, Mapping) else load_study(study)
    functions = arguments.table({} if rules is None else rules, "rules")
    study = dataclasses.replace(
        study,
        patients=study.patients if patients is None else patient_count(patients),
        replicates=study.replicates if replicates is None else arguments.whole(replicates, "replicates"),
        seed=study.seed if seed is None else random.resolve_seed(seed),
        arms={name: _with_function(name, arm, functions) for name, arm in study.arms.items()},
    )
    for arm in study.arms.values():  # a target that cannot be placed is refused before a folder is made
        _check_criteria(arm)
    job = Job(patient_count(study.patients * (study.replicates or 1)), _BATCH, partial(_task, study))
    manifest = make_manifest("trial", job.subjects, _definition(study))
    if folder is None:
        return Results(manifest, execution.collect(job))
    with Store.claim(folder, manifest) as store:
        if any(callable(arm.rule) for arm in study.arms.values()):
            _check_replay(store, job)
        store.fill(job, execution)
    return Results(manifest, store)


def _with_function(name: str, arm: Arm, functions: Mapping[str, Any]) -> Arm:
    """Return the arm with the function that its rule names, if that is not a built-in rule."""
    if not isinstance(arm.rule, str) or (arm.rule in RULES and arm.rule not in functions):
        return arm
    if arm.rule in RULES:
        raise PkpredError(f"rules: {arm.rule} is a built-in rule; give the function another name")
    if not callable(functions.get(arm.rule)):
        raise PkpredError(
            f"arm {name}: the rule {arm.rule!r} is neither built in nor a function in rules=; "
            + suggest(arm.rule, [*RULES, *functions.keys() - {arm.rule}])
        )
    return dataclasses.replace(arm, rule=functions[arm.rule])


def _definition(study: Study) -> dict[str, Any]:
    """Return the study as plain data. A function stands as the fingerprint of its source, if it has any."""
    plain = study.to_dict()
    for arm in plain["arms"].values():
        if callable(arm["rule"]):
            try:
                # A function from R carries its source as an attribute.
                source = getattr(arm["rule"], "source", None) or inspect.getsource(arm["rule"])
                arm["rule"] = f"function {digest([str(source).strip()])}"
            except (OSError, TypeError):
                arm["rule"] = "function"
    return plain


def _check_replay(store: Store, job: Job) -> None:
    """Refuse to resume a study whose rules no longer choose the doses of the first stored part.

    A function's source does not show all that it depends on.
    """
    for span in store.finished()[:1]:
        stored = store.read([span], ["amount", "every"])
        if not np.allclose(stored, job.task(*span)()[stored.columns], rtol=1e-6, atol=0, equal_nan=True):
            raise PkpredError(
                f"{store.folder} holds the results of a different study (a rule now chooses other doses for "
                "the same patients); choose another folder"
            )


def _check_criteria(arm: Arm) -> None:
    """Refuse a target that cannot be placed at the arm's last timed review, or needs a steady state that a model
    lacks.
    """
    records = Records.of((1,), np.arange(2))
    last = max(arm.review_times, default=0.0)
    criteria = place(arm.target, records, last, arm.output)
    if arm.rule in FITTED_RULES:
        check_ahead(criteria, records, last)
    if not all(criterion.span for criterion in criteria):
        for model in (arm.model, arm.true_model):
            check_timeless(model, prior_names(model))


def _task(study: Study, first: int, last: int) -> Task:
    """Return the task that treats the patients at these positions. Replicates follow one another."""
    ids = np.arange(first + 1, last + 1)
    replicates = (ids - 1) // study.patients + 1 if study.replicates else None
    participants = Participants.of(study.population, ids, replicates, study.seed)
    return partial(_run_batch, study.arms, participants, study.units, study.seed)


def _run_batch(
    arms: Mapping[str, Arm], participants: Participants, units: dict[str, str], seed: int
) -> pd.DataFrame:
    """Return the rows of a batch of patients, in order of patient, arm and period."""
    blocks = []
    for name, arm in arms.items():
        for block in _run_arm(Chart.of(arm, participants, units), seed):
            labels = {
                key: np.full(len(block["patient"]), x) for key, x in {"arm": name, **arm.factors}.items()
            }
            blocks.append(labels | block)
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    order = np.argsort(columns["patient"], kind="stable")
    patients = columns.pop("patient")[order]
    return pd.DataFrame(
        {
            "ID": participants.ids[patients],
            **({} if participants.replicates is None else {"replicate": participants.replicates[patients]}),
            **{name: values[order] for name, values in columns.items()},
            **{name: values[patients] for name, values in participants.initial.items()},
        }
    )


def _refusals(chart: Chart) -> np.ndarray:
    """Return why the true model refuses each patient's covariates at time 0, or ""."""
    model = chart.arm.true_model
    everybody = np.arange(len(chart.participants.ids))
    records = chart.records(everybody)
    failures = np.full(len(everybody), "", object)
    for patients, cohort in isolating(
        lambda positions: join(model, records.pick(positions), prior_names(model)), everybody
    ):
        if isinstance(cohort, PkpredError):
            failures[patients] = f"true model: {cohort}"
    return failures


def _run_arm(chart: Chart, seed: int) -> Iterator[Arrays]:
    """Yield the rows of an arm, the earliest periods first.

    Patients whose periods begin together go together, if the target counts from the same time for them. Patients
    whom the true model refuses are never treated.
    """
    refusals = _refusals(chart)
    going = dict(enumerate(first_courses(chart, refusals == "")))
    while going:
        start = min(course.start for course in going.values())
        together: dict[Any, list[int]] = {}
        for i in sorted(i for i, course in going.items() if course.start == start):
            origin = chart.first_dose(i) if chart.arm.target.counts_from_doses else None
            together.setdefault((refusals[i] != "", origin), []).append(i)
        for patients in map(np.array, together.values()):
            courses = [going.pop(i) for i in patients]
            if refusals[patients[0]]:
                yield period_rows(chart, patients, courses, {}, refusals[patients])
            else:
                yield Period(chart, patients, start, seed).run(courses)
            for i, course in zip(patients.tolist(), courses, strict=True):
                if course.end < np.inf:
                    going[i] = course.following()
