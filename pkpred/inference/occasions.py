"""The prior of the effects that differ between occasions, or drift from day to day."""

from dataclasses import dataclass

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.inputs import Layout


@dataclass(frozen=True, eq=False)
class OccasionPrior:
    """An occasion's effects, and a day's steps, are ``factor`` (kinds, rank) times standard normals of their own.

    A drift adds its step to the ``share_kept`` of the day before (set_effects in src/inference/likelihood.pxi).
    """

    factor: np.ndarray
    share_kept: float

    @classmethod
    def of(cls, cohort: Cohort) -> "OccasionPrior":
        """Return the prior of the effects that the cohort's program reads by occasion."""
        effects = cohort.model.occasion
        kinds = [effects.names.index(name) for name in cohort.compiled.occasion_effects]
        return cls(effects.factor[kinds], cohort.model.drift.share_kept)

    def whole_factor(self, layout: Layout) -> np.ndarray:
        """Return the matrix that gives the effects of all occasions from all their normals."""
        factor = np.kron(np.eye(layout.occasions), self.factor)
        steps = np.ones((1, layout.occasions, layout.kinds), bool)
        layout._replace(lasting=0).add_up_drift(factor[None], steps, self.share_kept)
        return factor

    def fill(
        self,
        layout: Layout,
        inputs: np.ndarray,
        wanted: np.ndarray,
        keys: np.ndarray | None,
        skipped: int = 0,
    ) -> None:
        """Draw the ``wanted`` (subjects, occasions, kinds) of the effects among ``inputs``.

        ``keys`` is (subjects, 2), for occasions and for drift. Without them each takes its typical value.
        ``skipped`` draws come before these.
        """
        if keys is not None:
            (subjects, occasions) = np.nonzero(wanted.any(axis=2))
            rank = self.factor.shape[1]
            of_drift = self.factor[layout.kinds - layout.drifting :].any(axis=0).astype(int)
            streams = (occasions[:, None] * rank + np.arange(rank)).astype(np.uint64)
            rows = layout.occasion_part(np.arange(inputs[..., 0].size).reshape(*inputs.shape[:2], 1))
            kernels.joint_normals(
                keys[subjects].take(of_drift, axis=1),
                streams,
                np.ascontiguousarray(self.factor),
                np.where(wanted, rows[..., 0], -1)[subjects, occasions],
                inputs.reshape(-1, inputs.shape[2]),
                skipped,
            )
        layout.add_up_drift(inputs, wanted, self.share_kept)
