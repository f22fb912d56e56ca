"""Virtual patients as draws, with the same occasions and drift in a simulation and in a trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkpred.engine import random
from pkpred.engine.cohort import Cohort
from pkpred.engine.inputs import Layout
from pkpred.engine.schedule import Schedule
from pkpred.inference.draws import Draws
from pkpred.inference.occasions import OccasionPrior

_REPLICATE_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: its multiples lie far apart


@dataclass(frozen=True, eq=False, kw_only=True)
class VirtualDraws(Draws):
    """Draws that are each one replicate of one patient.

    Attributes
    ----------
    salts : (patients, replicates) what sets each one's random numbers apart.
    scales : (scales, 2, draws) the factors on the amounts and rates of a plan that the patients share.
    occasion_factors : (patients × replicates, kinds, rank) in place of the model's, for the effects of occasions.
    stated : by occasion and name, (patients × replicates,) the effects that are given; NaN for one that is drawn.
    """

    salts: np.ndarray
    scales: np.ndarray | None = None
    occasion_factors: np.ndarray | None = None
    stated: Mapping[tuple[int, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        values: np.ndarray,
        seed: int,
        numbers: np.ndarray,
        replicates: np.ndarray,
        **rest: Any,
    ) -> "VirtualDraws":
        """Make the draws from ``values`` (subjects, names, draws).

        Random numbers hang on the patients' ``numbers`` (patients, 1) and ``replicates``, which count from 1 and
        broadcast against them.
        """
        salts = numbers.astype(np.uint64) + (replicates - 1).astype(np.uint64) * _REPLICATE_STRIDE
        return cls.points(cohort, values, seed=seed, salts=salts, **rest)

    def keys(self, purpose: str) -> np.ndarray:
        """Return (patients, replicates) the keys of the random numbers for one purpose."""
        return self.salts + np.uint64(random.key(self.seed, purpose))

    def stream_keys(self, seed: int, purpose: str) -> tuple[np.ndarray, range]:
        """Return a separate key for each replicate of each patient, so that one stream serves under each key."""
        return self.keys(purpose).reshape(len(self.values), -1), range(1)

    def slices(self, layout: Layout) -> list[Draws]:
        """Return the draws whole, since batches of virtual patients are small already."""
        return [self]

    def inputs(self, schedule: Schedule, seed: int, drifts: int = 0) -> np.ndarray:
        """Return the kernels' inputs, with the ``scales`` of a shared plan filled in."""
        inputs = super().inputs(schedule, seed, drifts)
        if self.scales is not None:
            schedule.layout.scale_part(inputs)[0] = self.scales[: schedule.layout.scales]
        return inputs

    def _fill_occasions(self, inputs: np.ndarray, schedule: Schedule, seed: int, drifts: int) -> None:
        """Write the effects of occasions into ``inputs``, drawing from the prior as if every draw were a subject."""
        layout = schedule.layout._replace(lasting=0, slots=0, scales=0)
        subjects, _, draws = inputs.shape
        effects = layout.zeros(subjects * draws, 1)
        keys = np.column_stack([self.keys(purpose).ravel() for purpose in ("occasions", "drift")])
        prior = OccasionPrior.of(self.cohort)
        wanted = schedule.in_use().repeat(draws, axis=0)
        by_occasion = layout.occasion_part(effects)[..., 0]
        kinds = self.cohort.compiled.occasion_effects
        stated = np.full(by_occasion.shape if self.stated else 0, np.nan)
        for (occasion, name), values in self.stated.items():
            if occasion < layout.occasions:
                stated[:, occasion, kinds.index(name)] = values
        if self.occasion_factors is not None:
            count, rank = self.occasion_factors.shape[1:]
            standard_layout = layout._replace(kinds=rank, drifting=0)
            standard = standard_layout.zeros(subjects * draws, 1)
            needed = wanted[..., :count].any(axis=2, keepdims=True).repeat(rank, axis=2)
            OccasionPrior(np.eye(rank), 0).fill(standard_layout, standard, needed, keys)
            scaled = (
                self.occasion_factors[:, None] * standard_layout.occasion_part(standard)[:, :, None, :, 0]
            )
            by_occasion[..., :count] = scaled.sum(axis=3)
            wanted[..., :count] = False
        if self.stated:
            np.copyto(by_occasion, stated, where=~np.isnan(stated))
            wanted &= np.isnan(stated)
        prior.fill(layout, effects, wanted, keys)
        by_draw = effects.reshape(subjects, draws, layout.occasions, layout.kinds)
        schedule.layout.occasion_part(inputs)[:] = by_draw.transpose(0, 2, 3, 1)
