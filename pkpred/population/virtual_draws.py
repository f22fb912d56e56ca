"""Virtual patients as draws, with the same occasions and drift in a simulation and in a trial."""

from dataclasses import dataclass

import numpy as np

from pkpred.engine import random
from pkpred.engine.cohort import Cohort
from pkpred.engine.inputs import Layout
from pkpred.engine.schedule import Schedule
from pkpred.inference.draws import Draws, uncertain_doses
from pkpred.inference.occasions import OccasionPrior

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

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        values: np.ndarray,
        seed: int,
        numbers: np.ndarray,
        replicates: np.ndarray,
        sizes: np.ndarray | None = None,
    ) -> "VirtualDraws":
        """Make the draws from ``values`` (subjects, names, draws).

        Random numbers hang on the patients' ``numbers`` (patients, 1) and ``replicates``, which count from 1 and
        broadcast against them.
        """
        salts = numbers.astype(np.uint64) + (replicates - 1).astype(np.uint64) * _REPLICATE_STRIDE
        return cls.points(cohort, values, seed=seed, salts=salts, sizes=sizes)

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
