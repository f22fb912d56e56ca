"""Virtual patients as the draws of a scenario.

Patients with no records of their own share one schedule: they are the draws of one subject, with their covariates and
the sizes of their doses among the inputs. That spares a plan and a list of events for each. Any other patient is a
subject, whose draws are its replicates. Random numbers hang on the patient and the replicate, so both ways agree.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.arguments import Arrays
from pkpred.dosing.run_in_days import has_run_in, run_in_days
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.dose_covariates import dose_covariates
from pkpred.engine.planner import Plan, Planner
from pkpred.errors import PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.amounts import follows_covariates, has_rate_by_covariates, of_unit_size, scaled_plan
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.inference.batch import Batch
from pkpred.model import Model
from pkpred.population.effects import true_effects
from pkpred.population.virtual_draws import VirtualDraws
from pkpred.records.cycles import turns
from pkpred.simulation.patients import Patients
from pkpred.simulation.values import GivenValues

_MOST_SUBJECTS = 1024  # in one schedule, where each has events of its own


@dataclass(frozen=True, eq=False)
class PatientGroup:
    """The patients of ``cohort`` under one plan, as the draws of one subject or each as a subject."""

    cohort: Cohort
    scenario: Scenario
    draws: VirtualDraws

    @property
    def branch(self) -> Branch:
        return self.scenario.branches[0]

    def by_patient(self, values: np.ndarray) -> np.ndarray:
        """Rearrange the scenario's values (subjects, columns, draws) as (patients, replicates, columns)."""
        return values.transpose(0, 2, 1).reshape(*self.draws.salts.shape, -1)

    def elapsed(self, times: Any) -> np.ndarray:
        """Return (subjects, times) some times on the clock of each of the scenario's subjects."""
        records = self.scenario.batch.records
        if records.clock is None:
            return np.tile(records.elapsed(times), (len(records.ids), 1))
        return np.array([records.elapsed(times, subject) for subject in range(len(records.ids))])


@dataclass(frozen=True, eq=False)
class Virtual:
    """A batch of patients, with the numbers of their ``replicates``.

    ``samples`` marks the rows of the records that are asked for.
    """

    model: Model
    patients: Patients
    replicates: np.ndarray
    output: str | None
    samples: np.ndarray | None
    values: GivenValues
    adherence: Adherence | None

    @cached_property
    def cohort(self) -> Cohort:
        """The patients' records, joined to the model.

        Its rows have a level at each sample, and its records none, so that a regimen may start before them.
        """
        records = self.patients.records.without_levels()
        units = {name: unit for name, unit in records.units.items() if name != "DV"}
        records = dataclasses.replace(records, units=units)
        cohort = join(self.model, records, self.values.inputs(self.model))
        if self.samples is not None:
            cohort.rows["level"][self.samples] = 1
            cohort.rows["output"] = self.model.output_index(self.output)
        return cohort

    @cached_property
    def effects(self) -> np.ndarray:
        """The effects that are drawn and the values that are given, as (patients, replicates, inputs)."""
        patients = self.patients
        names = self.values.inputs(self.model)
        drawn = true_effects(
            self.model,
            patients.numbers.repeat(len(self.replicates)),
            patients.seed,
            replicate=np.tile(self.replicates, len(patients)),
            factors=self._for_each(self.values.factors.get("random")),
        ).reshape(len(patients), len(self.replicates), -1)
        effects = drawn
        if self.values.columns:
            effects = np.pad(drawn, ((0, 0), (0, 0), (0, len(names) - drawn.shape[2])))
        for number, name in enumerate(names):
            if name in self.values.columns:
                effects[..., number] = self.values.columns[name]
        return effects

    def _for_each(self, values: np.ndarray | None, positions: Any = slice(None)) -> Any:
        """Return given values with a row for each replicate of the patients at some positions."""
        if values is None:
            return None
        shape = (len(self.patients), len(self.replicates), *values.shape[2:])
        spread = np.broadcast_to(values, shape)[positions]
        return spread.reshape(spread.shape[0] * spread.shape[1], *values.shape[2:])

    def ask(
        self, plan: Plan, question: Callable[[PatientGroup], Arrays], until: float, *, steady: bool = False
    ) -> Arrays:
        """Return the answers (patients, ...) to a question about times up to ``until``, or about a ``steady``
        state.
        """
        ages_move = self._can_step_ages(plan, steady)
        alone = np.flatnonzero(~self._can_share(plan, until, steady, ages_move))
        if len(alone) == len(self.patients):
            return self._ask_as_subjects(alone, plan, question)
        try:  # all are walked, so that a patient has the same neighbours in any batch
            parts = [
                (positions, question(self._as_draws(positions, plan, ages_move)))
                for positions in self._alike_in_run_in(steady)
            ]
        except PkpredError:  # as subjects, the error names the patient
            self._ask_as_subjects(np.arange(len(self.patients)), plan, question)
            raise
        if len(alone):
            parts.append((alone, self._ask_as_subjects(alone, plan, question)))
        if len(parts) == 1:
            return parts[0][1]
        answers = {
            name: np.empty((len(self.patients), *values.shape[1:]), values.dtype)
            for name, values in parts[0][1].items()
        }
        for positions, part in parts:
            for name, values in part.items():
                answers[name][positions] = values
        return answers

    def _alike_in_run_in(self, steady: bool) -> list[np.ndarray]:
        """Return the positions of the patients, in groups whose steady states are run in for equally long."""
        if not (steady and has_run_in(self.cohort)):
            return [np.arange(len(self.patients))]
        return [np.flatnonzero(self._run_in_days == days) for days in np.unique(self._run_in_days)]

    @cached_property
    def _run_in_days(self) -> np.ndarray:
        """Each patient's `run_in_days`, as it would be for that patient alone."""
        weights = np.ones(self.effects.shape[:2])
        output = self.model.output_index(self.output)
        return run_in_days(self.cohort, self.effects.transpose(0, 2, 1), weights, output)

    def _ask_as_subjects(
        self, positions: np.ndarray, plan: Plan, question: Callable[[PatientGroup], Arrays]
    ) -> Arrays:
        """Return the answers for the patients at some positions, each of whom has a schedule of its own."""
        firsts = range(0, len(positions), _MOST_SUBJECTS)
        parts = [question(self._as_subjects(positions[first:][:_MOST_SUBJECTS], plan)) for first in firsts]
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _can_step_ages(self, plan: Plan, steady: bool) -> bool:
        """Say whether there are ages, and the kernels can step them: only onward from time 0, and never held."""
        ageing = self.cohort.ageing
        if ageing is None or ageing.backward or ageing.since.any():
            return False
        return not (steady or any(regimen.steady_state for regimen in plan))

    def _can_scale(self, plan: Plan, steady: bool) -> bool:
        """Say whether the sizes of a plan's doses can be left to the kernels.

        They are needed beforehand to refuse an infusion too long to be a ``dose``, and for the mean amount with
        which a nonlinear model's steady state under unequal doses is approached.
        """
        compiled = self.cohort.compiled
        if compiled.reads_dose and any(map(has_rate_by_covariates, plan)):
            return False
        unit_plan = of_unit_size(plan)
        maintained = Planner(self.cohort).maintained(unit_plan) if steady else ()
        kept_up = [
            regimen
            for regimen, of_unit in zip(plan, unit_plan, strict=True)
            if regimen.steady_state or of_unit in maintained
        ]
        return compiled.linear or sum(len(turns(regimen.amount)) for regimen in kept_up) < 2

    def _can_share(self, plan: Plan, until: float, steady: bool, ages_move: bool) -> np.ndarray:
        """Return which patients (patients,) can share a schedule."""
        cohort = self.cohort
        count = len(self.patients)
        if self.patients.recorded or cohort.changing or dose_covariates(cohort):
            return np.zeros(count, bool)
        if follows_covariates(plan) and not self._can_scale(plan, steady):
            return np.zeros(count, bool)
        if cohort.ageing is None or ages_move:
            return np.ones(count, bool)
        last = max([until, *map(Planner(cohort).start, plan)])
        return cohort.ageing.steps(cohort.rows["context"], np.full(count, last)) == 0

    def _as_subjects(self, positions: np.ndarray, plan: Plan) -> PatientGroup:
        """Return the patients at some positions as a group in which each is a subject, with its replicates as
        draws.
        """
        cohort = self.cohort.pick(positions)
        draws = self._draws(cohort, self.effects[positions].transpose(0, 2, 1), positions)
        return PatientGroup(cohort, self._scenario(draws, [plan] * len(positions)), draws)

    def _as_draws(self, positions: np.ndarray, plan: Plan, ages_move: bool) -> PatientGroup:
        """Return the patients at some positions as a group in which they are the draws of one subject."""
        cohort = self.cohort.pick(positions)
        names = cohort.compiled.covariates
        covariates = cohort.covariates_at(slice(None))
        subject = join(self.model, cohort.records.select(0, 1), (*cohort.compiled.inputs, *names))
        if cohort.ageing and ages_move:
            subject = dataclasses.replace(subject, drawn_ages=cohort.ageing.among(subject.compiled.inputs))
        values = np.vstack(
            [
                self.effects[positions].reshape(len(positions) * len(self.replicates), -1).T,
                *(covariates[name].repeat(len(self.replicates)) for name in names),
            ]
        )
        shared_plan, scales = scaled_plan(cohort, plan)
        draws = self._draws(subject, values[None], positions, scales.repeat(len(self.replicates), axis=2))
        return PatientGroup(cohort, self._scenario(draws, [shared_plan]), draws)

    def _draws(
        self, cohort: Cohort, values: np.ndarray, positions: np.ndarray, scales: np.ndarray | None = None
    ) -> VirtualDraws:
        """Return the draws of the patients at some positions, from their ``values`` (subjects, inputs, draws)."""
        return VirtualDraws.of(
            cohort,
            values,
            self.patients.seed,
            self.patients.numbers[positions, None],
            self.replicates,
            scales=scales,
            occasion_factors=self._for_each(self.values.factors.get("occasion"), positions),
            stated={
                key: self._for_each(effects, positions) for key, effects in self.values.occasions.items()
            },
        )

    def _scenario(self, draws: VirtualDraws, plans: list[Plan]) -> Scenario:
        """Return the scenario of some draws under a plan for each subject, in which any dose may be missed."""
        seed = self.patients.seed
        adherence = self.adherence
        return Scenario.of(
            Batch.of(draws), plans, seed=seed, output=self.output, adherence=adherence, whole_course=True
        )
