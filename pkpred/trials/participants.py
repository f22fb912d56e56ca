"""The patients of one batch of a trial, with their true covariates over time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred.population.population import TIME, Population, evaluate_expression
from pkpred.population.visits import Visits


@dataclass(frozen=True, eq=False)
class Participants:
    """All that a batch needs of the population, so that its table need not travel.

    Attributes
    ----------
    replicates : (patients,) or None.
    initial : the covariates at time 0, each (patients,).
    visits : each patient's own rows of a longitudinal table.
    formulas : the expressions whose values change, in order. They read the time in whole ``step``s.
    """

    ids: np.ndarray
    replicates: np.ndarray | None
    initial: dict[str, np.ndarray]
    visits: Visits | None
    formulas: Mapping[str, str]
    step: float | None

    @classmethod
    def of(
        cls, population: Population, ids: np.ndarray, replicates: np.ndarray | None, seed: int
    ) -> "Participants":
        """Draw the patients with these IDs from the population."""
        visits = population.visits and population.visits.pick(population.rows(ids, seed))
        formulas = {name: x for name, x in population.covariates.items() if name in population.changing}
        return cls(ids, replicates, population.draw(ids, seed), visits, formulas, population.step)

    @property
    def changing(self) -> list[str]:
        """The names of the covariates that change with time."""
        return [*(self.visits.columns if self.visits else ()), *self.formulas]

    def at(self, patients: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        """Return the changing covariates of the patients at these positions, each at its own time."""
        columns = {name: values[patients] for name, values in self.initial.items()}
        if self.visits:
            columns |= self.visits.at(patients, times)
        if self.step:
            columns[TIME] = np.floor(times / self.step + 1e-9) * self.step
        for name, text in self.formulas.items():
            columns[name] = evaluate_expression(text, columns, len(times), f"[population.covariates] {name}")
        return {name: columns[name] for name in self.changing}

    def change_times(self, patient: int, until: float) -> np.ndarray:
        """Return the times at which a patient's covariates may change, from 0 up to ``until``."""
        times = self.visits.times_of(patient) if self.visits else np.zeros(1)
        if self.step:
            limits.check(
                until / self.step, 100_000, "steps of changing covariates; give [population] a longer step"
            )
            times = np.union1d(times, self.step * np.arange(until // self.step + 2))
        return times[times <= until + 1e-9]
