"""Virtual patients as the draws of a scenario.

Patients who differ only in covariates that hold still go *abreast*: they are the draws of one subject, with their
covariates and dose sizes among the inputs, and so fill the kernels' vector lanes. Any other patient is a subject,
whose draws are its replicates. Random numbers hang on the patient and the replicate, so both ways agree.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.arguments import Arrays
from pkpred.engine import random
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.dose_covariates import who_follows
from pkpred.engine.inputs import Layout
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.schedule import Schedule
from pkpred.errors import PkpredError
from pkpred.forecasting.amounts import amounts_of, follows_covariates, of_unit_size
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.draws import Draws, uncertain_doses
from pkpred.inference.likelihood import prior_names
from pkpred.inference.occasions import OccasionPrior
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting
from pkpred.model import Model
from pkpred.population.effects import true_effects
from pkpred.simulation.patients import Patients

_MOST_SUBJECTS = 1024  # in one schedule, where each has events of its own
_REPLICATE_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: its multiples lie far apart


@dataclass(frozen=True, eq=False, kw_only=True)
class VirtualDraws(Draws):
    """Draws that are each one replicate of one patient.

    Attributes
    ----------
    salts : (patients, replicates) what sets each one's random numbers apart.
    sizes : (planned rows, draws) the factor on each row's amount, for patients abreast.
    """

    salts: np.ndarray
    sizes: np.ndarray | None = None

    def keys(self, purpose: str) -> np.ndarray:
        """(patients, replicates)."""
        return self.salts + np.uint64(random.key(self.seed, purpose))

    def slices(self, layout: Layout) -> list[Draws]:
        """Their batches are small already."""
        return [self]

    def inputs(self, schedule: Schedule, seed: int, drifts: int = 0) -> np.ndarray:
        inputs = super().inputs(schedule, seed, drifts)
        if self.sizes is not None:
            events = uncertain_doses(schedule)[1]
            planned = events["row"] - len(self.cohort.records)
            schedule.layout.dose_part(inputs)[0, events["slot"], 0] = self.sizes[planned]
        return inputs

    def _fill_occasions(self, inputs: np.ndarray, schedule: Schedule, seed: int, drifts: int) -> None:
        """The prior is drawn as if every draw were a subject."""
        layout, (subjects, _, draws) = schedule.layout._replace(lasting=0, slots=0), inputs.shape
        effects = layout.zeros(subjects * draws, 1)
        keys = np.column_stack([self.keys(purpose).ravel() for purpose in ("occasions", "drift")])
        OccasionPrior.of(self.cohort).fill(layout, effects, schedule.in_use().repeat(draws, axis=0), keys)
        by_draw = effects.reshape(subjects, draws, layout.occasions, layout.kinds)
        schedule.layout.occasion_part(inputs)[:] = by_draw.transpose(0, 2, 3, 1)


@dataclass(frozen=True, eq=False)
class PatientGroup:
    """The patients of ``cohort`` under one plan, all abreast or all subjects."""

    cohort: Cohort
    scenario: Scenario
    draws: VirtualDraws

    @property
    def branch(self) -> Branch:
        return self.scenario.branches[0]

    def by_patient(self, values: np.ndarray) -> np.ndarray:
        """(patients, replicates, columns), from the scenario's (subjects, columns, draws)."""
        return values.transpose(0, 2, 1).reshape(*self.draws.salts.shape, -1)

    def elapsed(self, times: Any) -> np.ndarray:
        """(subjects, times) on the clock of each of the scenario's subjects."""
        records = self.scenario.batch.records
        if records.clock is None:
            return np.tile(records.elapsed(times), (len(records.ids), 1))
        return np.array([records.elapsed(times, subject) for subject in range(len(records.ids))])


@dataclass(frozen=True, eq=False)
class Virtual:
    """A batch of patients, with all their replicates. ``samples`` marks the rows of the records that are asked for."""

    model: Model
    patients: Patients
    replicates: int
    output: str | None
    samples: np.ndarray | None = None

    @cached_property
    def cohort(self) -> Cohort:
        """Its rows have a level at each sample, and its records none, so that a regimen may start before them."""
        records = self.patients.records.without_levels()
        units = {name: unit for name, unit in records.units.items() if name != "DV"}
        records = dataclasses.replace(records, units=units)
        cohort = join(self.model, records, prior_names(self.model))
        if self.samples is not None:
            cohort.rows["level"][self.samples] = 1
            cohort.rows["output"] = self.model.output_index(self.output)
        return cohort

    @cached_property
    def effects(self) -> np.ndarray:
        """(patients, replicates, names)."""
        patients, replicate = self.patients, np.arange(1, self.replicates + 1)
        numbers = patients.numbers.repeat(self.replicates)
        effects = true_effects(
            self.model, numbers, patients.seed, replicate=np.tile(replicate, len(patients))
        )
        return effects.reshape(len(patients), self.replicates, effects.shape[1])

    def ask(
        self, plan: Plan, question: Callable[[PatientGroup], Arrays], until: float, *, steady: bool = False
    ) -> Arrays:
        """The answers (patients, ...) to a question about times up to ``until``, or about a ``steady`` state."""
        abreast, found = self._can_go_abreast(plan, until, steady), []
        together, alone = np.flatnonzero(abreast), np.flatnonzero(~abreast)
        if len(together):
            try:
                found.append(question(self._abreast(together, plan)))
            except PkpredError:  # as subjects, the error names the patient
                self._ask_as_subjects(together, plan, question)
                raise
        found += self._ask_as_subjects(alone, plan, question)
        if len(found) == 1:
            return found[0]
        order = np.argsort(np.append(together, alone))
        return {name: np.concatenate([part[name] for part in found])[order] for name in found[0]}

    def _ask_as_subjects(
        self, positions: np.ndarray, plan: Plan, question: Callable[[PatientGroup], Arrays]
    ) -> list[Arrays]:
        firsts = range(0, len(positions), _MOST_SUBJECTS)
        return [question(self._as_subjects(positions[first:][:_MOST_SUBJECTS], plan)) for first in firsts]

    def _can_go_abreast(self, plan: Plan, until: float, steady: bool) -> np.ndarray:
        """(patients,). The kernels give a steady state's doses one size in all draws, and step ages by subject."""
        cohort, count = self.cohort, len(self.patients)
        steady = steady or any(regimen.steady_state for regimen in plan)
        if self.patients.recorded or (steady and follows_covariates(plan)):
            return np.zeros(count, bool)
        first = cohort.pick([0])
        if who_follows(first, [Planner(first).rows(of_unit_size(plan))], [[]], False) is not None:
            return np.zeros(count, bool)
        if cohort.ageing is None:
            return np.ones(count, bool)
        last = max([until, *map(Planner(first).start, plan)])
        return cohort.ageing.steps(cohort.rows["context"], np.full(count, last)) == 0

    def _as_subjects(self, positions: np.ndarray, plan: Plan) -> PatientGroup:
        cohort = self.cohort.pick(positions)
        draws = self._draws(cohort, self.effects[positions].transpose(0, 2, 1), positions)
        return PatientGroup(cohort, self._scenario(draws, [plan] * len(positions)), draws)

    def _abreast(self, positions: np.ndarray, plan: Plan) -> PatientGroup:
        cohort = self.cohort.pick(positions)
        names, covariates = cohort.compiled.covariates, cohort.covariates_at(slice(None))
        one = join(self.model, cohort.records.select(0, 1), (*cohort.compiled.inputs, *names))
        values = np.vstack(
            [
                self.effects[positions].reshape(len(positions) * self.replicates, -1).T,
                *(covariates[name].repeat(self.replicates) for name in names),
            ]
        )
        sizes, unit = None, of_unit_size(plan)
        if follows_covariates(plan):
            factors = [
                amounts_of(cohort, regimen) if isinstance(regimen.amount, str) else np.ones(len(positions))
                for regimen in plan
            ]
            by_row = [factors[placed.number] for placed in Planner(one).placed_regimens(unit)]
            sizes = np.repeat(by_row, self.replicates, axis=1)
        draws = self._draws(one, values[None], positions, sizes)
        scenario = self._scenario(draws, [unit])
        scenario.branches[0].planned["uncertain"] = sizes is not None
        return PatientGroup(cohort, scenario, draws)

    def _draws(
        self, cohort: Cohort, values: np.ndarray, positions: np.ndarray, sizes: np.ndarray | None = None
    ) -> VirtualDraws:
        subjects, _, count = values.shape
        strides = np.arange(self.replicates, dtype=np.uint64) * _REPLICATE_STRIDE
        return VirtualDraws(
            cohort,
            np.ascontiguousarray(values),
            Weighting.batched(np.full((subjects, count), 1 / count), np.full(subjects, count), count),
            [Quality("draws", count)] * subjects,
            [()] * subjects,
            self.patients.seed,
            salts=self.patients.numbers[positions, None] + strides,
            sizes=sizes,
        )

    def _scenario(self, draws: VirtualDraws, plans: list[Plan]) -> Scenario:
        return Scenario.of(Batch.of(draws), plans, seed=self.patients.seed, output=self.output)
