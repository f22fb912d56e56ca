"""Posteriors under stated future conditions, ready to be asked about times or windows."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from pkpred.engine import random
from pkpred.engine.cohort import Cohort
from pkpred.engine.dose_covariates import Stated, dose_covariates, following_rules
from pkpred.engine.histories import Histories
from pkpred.engine.planner import Plan
from pkpred.engine.plans import Plans, check_starts, check_times, last_periods, plan_rows, stacked
from pkpred.engine.schedule import Question, Schedule, build_schedule
from pkpred.engine.simulation import FaultCode, fault_error, simulate_with_faults
from pkpred.engine.threads import resolve_threads
from pkpred.errors import Finding, PkpredError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.amounts import names_read_by_plan, sized_plans
from pkpred.forecasting.conditions import describe_covariates, describe_doses
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.event_tables import read_doses
from pkpred.forecasting.noise import Noise
from pkpred.forecasting.switching import Assumption, assumptions_of, refuse_switching
from pkpred.forecasting.what_if import Changes, Statement, Supposed, changes_among, supposing
from pkpred.inference.averaging import AnyPosterior, batch_of, posterior_of
from pkpred.inference.batch import NOTABLE, Batch
from pkpred.inference.draws import Draws, uncertain_doses
from pkpred.model.parts import Output
from pkpred.model.residual import TERMS
from pkpred.records import regimen_list
from pkpred.version import VERSION

_REPEATED = 4096  # draws for an exact posterior whose future is itself random


class Replicate(NamedTuple):
    """Which independent draw of the sampling times, of adherence and of future drift to take. All else stays."""

    timing: int = 0
    dosing: int = 0
    drift: int = 0


FIRST = Replicate()


@dataclass(frozen=True, eq=False)
class Branch:
    """One model's part of a scenario.

    Attributes
    ----------
    shares : (subjects,) the model's weight.
    draws : with the cohort as it was fitted.
    cohort : with the supposed covariates.
    planned : the future doses, in the kernels' form.
    """

    shares: np.ndarray
    draws: Draws
    cohort: Cohort
    planned: np.ndarray
    output: int

    def under(self, rows: list[np.ndarray]) -> "Branch":
        """Return the branch under other future doses, given as each subject's planned rows."""
        return Branch(self.shares, self.draws, self.cohort.under(rows), stacked(rows), self.output)


@dataclass(frozen=True, eq=False)
class Scenario:
    """A batch of subjects, each with a plan of doses, and a branch for each model.

    Attributes
    ----------
    starts : (subjects,) when each plan begins; infinite without one.
    whole_course : whether adherence bears on recorded doses too, and its chances hang on each dose's number
        and not on its time, as for the true patients of a trial.
    supposed, changes : the future covariates as they were given; and each subject's that are numbers.
    assumptions : for each subject, the covariates whose future is in doubt and was not given.
    histories : what has been walked, and may be asked for again.
    """

    batch: Batch
    plans: Plans
    starts: np.ndarray
    adherence: Adherence | None
    changes: list[Changes]
    seed: int
    threads: int | None
    branches: tuple[Branch, ...]
    whole_course: bool
    supposed: Supposed | None
    assumptions: list[list[Assumption]]
    histories: Histories = field(default_factory=Histories, init=False)

    @classmethod
    def of(
        cls,
        batch: Batch,
        plans: Plans,
        *,
        seed: Any,
        threads: Any = 1,
        output: str | None = None,
        other_outputs: Iterable[str | None] = (),
        adherence: Adherence | None = None,
        covariates: Any = None,
        random_draws: bool = False,
        more_doses: bool = False,
        whole_course: bool = False,
    ) -> "Scenario":
        """Check the future conditions of a batch, and return its scenario.

        ``random_draws`` says that a question will give each draw something of its own, such as an MIC.
        ``more_doses`` says that it will try other plans from the same starts. It may turn a branch to any of the
        ``other_outputs``. A branch's model has those and ``output`` as outputs, whether or not the fitted one
        does.
        """
        check_adherence(adherence, plans)
        fitted = batch
        batch = fitted.reporting([output, *other_outputs])
        adherence = adherence and adherence.in_units(batch.model.units)
        unsized = plans
        plans = sized_plans(batch, plans, covariates)
        uncertain = adherence is not None
        rows = [plan_rows(draws.cohort, plans, uncertain=uncertain) for draws in batch.members]
        starts = np.array([of_subject[0]["time"] if len(of_subject) else np.inf for of_subject in rows[0]])
        check_starts(batch.members[0].cohort, starts)
        supposed = None
        statements: list[list[Statement]] = [[]] * len(plans)
        if covariates is not None:
            supposed = Supposed.read(covariates, batch.models).of_subjects(batch.records.ids)
            statements = supposed.statements(batch.members[0].cohort, starts)
        assumptions: list[list[Assumption]] = [[] for _ in plans]
        branches = []
        for shares, draws, reporting, planned in zip(
            batch.shares, fitted.members, batch.members, rows, strict=True
        ):
            stated = _stated(reporting.cohort, statements, unsized)
            following = following_rules(reporting.cohort, planned, stated, more_doses)
            cohort = supposing(reporting.cohort, statements).with_rules(following).under(planned)
            if cohort.changing and any(regimen.steady_state for plan in plans for regimen in plan):
                planned = plan_rows(cohort, plans)  # sessions are part of the cycle that is at steady state
            for subject, assumption in assumptions_of(reporting.cohort, starts, stated):
                if assumption not in assumptions[subject]:
                    assumptions[subject].append(assumption)
            if uncertain and (whole_course or not all(plans)):
                unplanned = whole_course | (starts == np.inf)[cohort.records.subject_index]
                cohort = cohort.with_uncertain(unplanned | (cohort.records.taken < 1))
            if draws.weighting.exact and (uncertain or random_draws or _is_random(cohort)):
                draws = draws.repeated(_REPEATED)
            branches.append(
                Branch(shares, draws, cohort, stacked(planned), cohort.model.output_index(output))
            )
        seed = random.resolve_seed(seed)
        threads = resolve_threads(threads)
        changes = [changes_among(stated) if stated else [] for stated in statements]
        scenario = cls(
            fitted, plans, starts, adherence, changes, seed, threads, tuple(branches), whole_course,
            supposed, assumptions,
        )  # fmt: skip
        if more_doses:
            scenario.check_advice(starts)
        for plan, doubtful in zip(plans, assumptions, strict=True):
            if doubtful and any(regimen.steady_state for regimen in plan):
                refuse_switching(doubtful, "steady state")
        return scenario

    def check_advice(self, ends: Iterable[float] | None = None) -> None:
        """Refuse advice that hangs on a covariate which switches, up to each subject's end or else for ever."""
        for assumptions, end in zip(self.assumptions, repeat(np.inf) if ends is None else ends, strict=False):
            refuse_switching(assumptions, "advice", end)

    def check_steady(self) -> None:
        """Refuse to judge a steady state if some subject's covariates are not known to settle."""
        for assumptions, name in zip(self.assumptions, self.varying, strict=True):
            refuse_switching(assumptions, "steady state")
            if name:
                raise PkpredError(
                    f"the supposed {name} changes with time, so there is no steady state; give a window, such as "
                    + hint("window", (72, 96))
                )

    @classmethod
    def of_one(cls, posterior: AnyPosterior, doses: Any, **conditions: Any) -> "Scenario":
        """Return the scenario of a lone subject's posterior, under regimens or an event table."""
        batch = batch_of(posterior)
        doses, conditions["covariates"] = read_doses(doses, conditions.get("covariates"), batch.models)
        return cls.of(batch, [regimen_list(doses, batch.model.units)], **conditions)

    def pick(self, subjects: Any) -> "Scenario":
        """Return the scenario of the subjects at these ascending positions."""
        if len(subjects) == len(self.plans):
            return self
        branches = []
        for branch in self.branches:
            planned = branch.planned[np.isin(branch.planned["subject"], [-1, *subjects])]
            planned["subject"] = np.where(
                planned["subject"] < 0, -1, np.searchsorted(subjects, planned["subject"])
            )
            parts = (branch.shares[subjects], branch.draws.pick(subjects), branch.cohort.pick(subjects))
            branches.append(Branch(*parts, planned, branch.output))
        batch = self.batch.pick(subjects)
        return dataclasses.replace(
            self,
            batch=batch,
            supposed=self.supposed and self.supposed.of_subjects(batch.records.ids),
            assumptions=[self.assumptions[subject] for subject in subjects],
            plans=[self.plans[subject] for subject in subjects],
            starts=self.starts[subjects],
            changes=[self.changes[subject] for subject in subjects],
            branches=tuple(branches),
        )

    @cached_property
    def posterior(self) -> AnyPosterior:
        """The posterior of a scenario that has a lone subject."""
        return posterior_of(self.batch)

    @property
    def regimens(self) -> Plan:
        """The future regimens of a scenario that has a lone subject."""
        return self.plans[0]

    @property
    def output(self) -> Output:
        """The output that is asked about, as the first model has it."""
        return self.branches[0].cohort.model.outputs[self.branches[0].output]

    @property
    def unit(self) -> str:
        return self.output.unit

    @cached_property
    def varying(self) -> list[str | None]:
        """For each subject, a covariate that switches or is supposed to take several values: it has no steady state."""
        varying = []
        for changes, assumptions in zip(self.changes, self.assumptions, strict=True):
            last = {name: value for _, name, value in changes}
            names = [name for _, name, value in changes if value != last[name]]
            names += [assumption.name for assumption in assumptions if assumption.switches]
            varying.append(names[0] if names else None)
        return varying

    def keys(self, purpose: str) -> np.ndarray:
        """Return (subjects,) the keys of the random numbers for one purpose."""
        return random.keys(self.seed, purpose, self.batch.records.ids)

    def schedule(self, branch: Branch, question: Question, times: np.ndarray) -> Schedule:
        """Return the events that answer a question about a branch at ``times`` (subjects, times)."""
        check_times(branch.cohort, times)
        times = np.ascontiguousarray(times)
        return build_schedule(
            branch.cohort, question, times=times, output=branch.output, planned=branch.planned
        )

    def inputs(self, branch: Branch, schedule: Schedule, replicate: Replicate = FIRST) -> np.ndarray:
        """Return a branch's draws as the kernels take them for a schedule, with any lapses in adherence drawn."""
        inputs = branch.draws.inputs(schedule, self.seed, replicate.drift)
        if self.adherence is None or not schedule.layout.slots:
            return inputs
        records = branch.cohort.records
        subjects, events = uncertain_doses(schedule)
        streams = events["slot"]
        if not self.whole_course:  # planned doses; or without a plan, those after the last level
            last = records.last_row(records.is_level & records.is_current)
            last_level_time = np.where(last < 0, -np.inf, records.time[last])
            since = np.where(self.starts < np.inf, np.inf, last_level_time)
            is_planned = events["row"] >= np.diff(records.offsets)[subjects]
            future = is_planned | (events["time"] >= since[subjects])
            subjects, events = subjects[future], events[future]
            streams = random.time_streams(events["time"])[0]
        keys, numbers = branch.draws.stream_keys(self.seed, f"adherence {replicate.dosing}")
        lapses = self.adherence.sample(keys[subjects], streams[:, None], numbers)
        lapses = lapses.reshape(len(subjects), 2, inputs.shape[2])
        doses = schedule.layout.dose_part(inputs)
        doses[subjects, events["slot"], 0] *= lapses[:, 0]
        doses[subjects, events["slot"], 1] = lapses[:, 1]
        return inputs

    def simulate(
        self,
        branch: Branch,
        schedule: Schedule,
        *,
        sds: bool = False,
        threshold: np.ndarray | None = None,
        replicate: Replicate = FIRST,
        unbounded: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a branch's values (subjects, columns, draws), and if ``sds`` their residual SDs.

        A draw with no steady state is an error, unless there is ``unbounded`` (subjects, draws) to mark it in.
        Its values are then infinite.
        """
        draws = branch.draws
        parts: list[Any] = []
        faults: list[Any] = []
        for piece in draws.slices(schedule.layout):
            narrowed = branch if piece is draws else dataclasses.replace(branch, draws=piece)
            piece_threshold = None if threshold is None else np.ascontiguousarray(threshold[:, piece.numbers])
            name = (draws, piece.numbers, replicate.dosing, replicate.drift)
            resumed = self.histories.resumed(
                schedule, self.inputs(narrowed, schedule, replicate), name, self.threads
            )
            *part, piece_faults = simulate_with_faults(
                *resumed, sds=sds, threshold=piece_threshold, threads=self.threads
            )
            parts.append(part)
            faults += [(subject, draw + piece.skipped, *rest) for subject, draw, *rest in piece_faults]
        values, scales = parts[0] if len(parts) == 1 else map(_joined, zip(*parts, strict=True))
        values = values.reshape(len(draws.values), -1, draws.weighting.draws)
        errors = [fault for fault in faults if unbounded is None or fault[2] != FaultCode.NO_STEADY_STATE]
        if errors:
            raise fault_error(schedule, draws.values, errors, draws.weighting.weights)
        if faults and unbounded is not None:
            subjects, unbounded_draws = np.array([fault[:2] for fault in faults]).T
            unbounded[subjects, unbounded_draws] = True
            values[subjects, :, unbounded_draws] = np.inf
        return values, None if scales is None else scales.reshape(values.shape)

    def distributions(self, kind: str, unit: str, values: list[np.ndarray]) -> list[Distribution]:
        """Return a distribution for each branch's values (subjects, rows, draws)."""
        return [
            self.distribution(branch, kind, unit, rows)
            for branch, rows in zip(self.branches, values, strict=True)
        ]

    def distribution(
        self, branch: Branch, kind: str, unit: str, values: np.ndarray, noise: Noise | None = None
    ) -> Distribution:
        """Return the distribution of one branch's values (subjects, rows, draws), with each subject's rows in turn."""
        rows = values.reshape(-1, values.shape[2])
        whose = (self.seed, self.batch.records.ids[0])
        units = self.batch.model.units
        return Distribution(kind, unit, rows, branch.draws.weighting, whose, noise, self.threads, units)

    def pooled(self, parts: list[Distribution]) -> Distribution:
        """Return the mixture of the branches' distributions, by the models' weights."""
        return Distribution.pooled(parts, self.batch.shares)

    def findings(self, *, screen: bool = False) -> list[list[Finding]]:
        """Return each subject's findings about the posterior and about the conditions."""
        by_subject = self.batch.findings(screen=screen)
        for findings, assumptions in zip(by_subject, self.assumptions, strict=True):
            findings += [assumption.finding for assumption in assumptions]
        for subject, finding in last_periods(self.branches[0].draws.cohort):
            by_subject[subject].append(finding)
        if not any(self.changes):
            return by_subject
        for branch in self.branches:
            for subject, finding in branch.cohort.range_findings():
                if branch.shares[subject] >= NOTABLE and finding not in by_subject[subject]:
                    by_subject[subject].append(finding)
        return by_subject

    def describe(self) -> Mapping[str, str]:
        """Return a lone subject's conditions, in words."""
        model = self.posterior.model
        branch = self.branches[0]
        units = model.units
        cohort = branch.cohort
        errors = (part.cohort.model.outputs[part.output].error.describe() for part in self.branches)
        bound = [name for name in branch.draws.names if name.rpartition(".")[2] in TERMS]
        conditions = {
            **self.posterior.describe(),
            "output": self.output.name if len(cohort.model.outputs) > 1 else "",
            **describe_doses(cohort, self.regimens, float(self.starts[0])),
            "drift": model.drift.describe() if model.drift.names and len(self.branches) == 1 else "",
            "adherence": self.adherence.describe(units.time) if self.adherence else "",
            **describe_covariates(cohort, self.changes[0], model.covariate_carry),
            "error": "; ".join([*errors, f"{', '.join(bound)} from the draws"] if bound else errors),
            "units": units.describe(self.unit),
            "seed": str(self.seed),
            "version": f"pkpred {VERSION}",
        }
        return {name: text for name, text in conditions.items() if text}


def _stated(cohort: Cohort, statements: Sequence[Sequence[Statement]], plans: Plans) -> Stated:
    """Return for each subject the covariates that have a statement or a rule.

    One that an amount is worked out from counts too if no dose is recorded, for it was given with that amount.
    """
    stated: list[Collection[str]] = [()] * len(plans)
    for subject, (supposed, rules) in enumerate(zip(statements, cohort.rules, strict=True)):
        if supposed or rules:
            names = [statement.name for statement in supposed] + [rule.name for rule in rules]
            stated[subject] = set(map(str.upper, names))
    if dose_covariates(cohort):
        for subject in np.flatnonzero(~cohort.records.any_row(cohort.records.is_dose)).tolist():
            stated[subject] = {*stated[subject], *names_read_by_plan(plans[subject])}
    return stated


def _is_random(cohort: Cohort) -> bool:
    """Say whether a cohort's curves vary within one draw of the posterior, by occasions or by uncertain doses."""
    return bool(cohort.compiled.occasion_effects or cohort.rows["uncertain"].any())


def _joined(parts: Sequence[Any]) -> Any:
    """Return the values of slices of draws side by side, or None if they have none."""
    return None if parts[0] is None else np.hstack(parts)


def check_adherence(adherence: Any, plans: Plans) -> None:
    """Refuse an ``adherence`` that is of the wrong type, or that comes with a regimen at steady state."""
    if adherence is None:
        return
    if not isinstance(adherence, Adherence):
        raise PkpredError(f"adherence is {type(adherence).__name__}; make one with Adherence(missed=0.1)")
    if any(regimen.steady_state for plan in plans for regimen in plan):
        raise PkpredError(
            "with uncertain adherence there is no steady state; give the doses that lead up to it"
        )
