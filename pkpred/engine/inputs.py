"""The layout of the draws that the kernels read. Nothing else in Python knows the order of its rows."""

from typing import NamedTuple

import numpy as np

from pkpred import limits


class Layout(NamedTuple):
    """The order of the rows of the kernels' inputs, which are (subjects, rows, draws).

    The rows are the ``lasting`` names; ``kinds`` effects for each of the ``occasions``; for each of the
    ``scales`` of planned doses, last first, the factors on their amount and rate; and for each of the ``slots``
    of uncertain doses, its share of the amount and its delay.

    The last ``drifting`` of the kinds go by the day, and not by the occasion.
    """

    lasting: int
    kinds: int
    occasions: int
    slots: int = 0
    drifting: int = 0
    scales: int = 0

    @property
    def effects(self) -> int:
        """How many rows come before those of the doses."""
        return self.lasting + self.occasions * self.kinds

    @property
    def first_slot(self) -> int:
        """The row at which the uncertain doses begin."""
        return self.effects + 2 * self.scales

    @property
    def rows(self) -> int:
        return self.first_slot + 2 * self.slots

    def zeros(self, subjects: int, draws: int) -> np.ndarray:
        """Return inputs of zeros, unless they would pass the limit on size."""
        limits.check_values(subjects * self.rows * draws, "draws × (occasions and uncertain doses)")
        return np.zeros((subjects, self.rows, draws))

    def lasting_part(self, inputs: np.ndarray) -> np.ndarray:
        """Return a view (subjects, lasting, draws) of the values that hold throughout."""
        return inputs[:, : self.lasting]

    def occasion_part(self, inputs: np.ndarray) -> np.ndarray:
        """Return a view (subjects, occasions, kinds, draws) of the effects of occasions and days."""
        subjects, _, draws = inputs.shape
        return inputs[:, self.lasting : self.effects].reshape(subjects, self.occasions, self.kinds, draws)

    def in_force(self, inputs: np.ndarray, occasion: int, day: int) -> np.ndarray:
        """Return the effects (subjects, kinds, draws) on one occasion and day."""
        places = [occasion] * (self.kinds - self.drifting) + [day] * self.drifting
        occasions = np.minimum(places, self.occasions - 1).astype(int)
        return self.occasion_part(inputs)[:, occasions, np.arange(self.kinds)]

    def add_up_drift(self, inputs: np.ndarray, steps: np.ndarray, kept_share: float) -> None:
        """Add the earlier drift to each day that ``steps`` (subjects, occasions, kinds) marks as holding only its
        step.
        """
        first = self.kinds - self.drifting
        drift = self.occasion_part(inputs)[:, :, first:]
        steps = steps[:, :, first:]
        for day in np.flatnonzero(steps.any(axis=(0, 2))):
            if day:
                drift[:, day] += (kept_share * steps[:, day, :, None]) * drift[:, day - 1]
            else:
                drift[:, 0][steps[:, 0]] = 0

    def scale_part(self, inputs: np.ndarray) -> np.ndarray:
        """Return a view (subjects, scales, 2, draws) of the factors on planned amounts and rates, first scale
        first.
        """
        subjects, _, draws = inputs.shape
        return inputs[:, self.effects : self.first_slot].reshape(subjects, self.scales, 2, draws)[:, ::-1]

    def dose_part(self, inputs: np.ndarray) -> np.ndarray:
        """Return a view (subjects, slots, 2, draws) of each uncertain dose's share of its amount, and its delay."""
        subjects, _, draws = inputs.shape
        return inputs[:, self.first_slot : self.rows].reshape(subjects, self.slots, 2, draws)
