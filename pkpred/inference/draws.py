"""The joint draws of one subject or several, and how they become the inputs of a schedule."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.cohort import Cohort
from pkpred.engine.inputs import Layout
from pkpred.engine.schedule import Kind, Schedule
from pkpred.errors import Finding
from pkpred.inference.occasions import OccasionPrior
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting

_SLICE_VALUES = 2**20
_NO_EFFECTS = np.empty((0, 0, 0, 0))
_NONE_KNOWN = np.empty((0, 0, 0), bool)


@dataclass(frozen=True, eq=False)
class Draws:
    """The same number of draws of each subject of a cohort: posteriors, modes, or the truth about virtual patients.

    Attributes
    ----------
    values : (subjects, names, draws) of what holds on every occasion.
    qualities, notes : for each subject, how the draws were made, and the findings made on the way.
    occasions : (subjects, occasions, kinds, draws) the effects of the first occasions, where they are ``known``.
    known : (subjects, occasions, kinds).
    taken : of a lone subject's dose that may not have been taken, by row number: 1 or 0 in each draw.
    unseen : of a lone subject's censored level with correlated residuals, by row number: its standard residual.
    typical : whether what is not known takes its typical value, where by default it is drawn from the prior.
    skipped : how many draws come before these, if they are one of the `slices` of more.
    """

    cohort: Cohort
    values: np.ndarray
    weighting: Weighting
    qualities: Sequence[Quality]
    notes: Sequence[tuple[Finding, ...]]
    seed: int = 0
    occasions: np.ndarray = field(default_factory=lambda: _NO_EFFECTS)
    known: np.ndarray = field(default_factory=lambda: _NONE_KNOWN)
    taken: Mapping[int, np.ndarray] = field(default_factory=dict)
    unseen: Mapping[int, np.ndarray] = field(default_factory=dict)
    typical: bool = False
    skipped: int = 0
    checked: dict[bool, Any] = field(default_factory=dict, init=False)  # the findings, once they are known

    @classmethod
    def named(
        cls,
        cohort: Cohort,
        values: np.ndarray,
        by_occasion: Mapping[tuple[int, str], np.ndarray],
        **rest: Any,
    ) -> "Draws":
        """Make one subject's draws from ``values`` (names, draws), and from effects by their occasion and name."""
        kinds = cohort.compiled.occasion_effects
        count = 1 + max((key[0] for key in by_occasion), default=-1)
        limits.check_values(count * len(kinds) * values.shape[1], "draws × occasions")
        occasions = np.zeros((1, count, len(kinds), values.shape[1]))
        known = np.zeros((1, count, len(kinds)), bool)
        for (occasion, name), effect in by_occasion.items():
            occasions[0, occasion, kinds.index(name)] = effect
            known[0, occasion, kinds.index(name)] = True
        return cls(cohort, values[None], occasions=occasions, known=known, **rest)

    @classmethod
    def points(cls, cohort: Cohort, values: np.ndarray, **rest: Any) -> Self:
        """Make draws of equal weight, and with no notes, from ``values`` (subjects, names, draws)."""
        subjects, _, count = values.shape
        weights = np.full((subjects, count), 1 / count)
        ess = np.full(subjects, count)
        return cls(
            cohort,
            np.ascontiguousarray(values),
            Weighting.batched(weights, ess, count),
            [Quality("draws", count)] * subjects,
            [()] * subjects,
            **rest,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.cohort.compiled.inputs

    def by_occasion(self) -> dict[tuple[int, str], np.ndarray]:
        """Return the first subject's known effects, by occasion and name."""
        kinds = self.cohort.compiled.occasion_effects
        places = np.argwhere(self.known[:1])[:, 1:].tolist()
        return {(occasion, kinds[kind]): self.occasions[0, occasion, kind] for occasion, kind in places}

    def pick(self, subjects: Any) -> "Draws":
        """Return the subjects at these ascending positions."""
        if len(subjects) == len(self.values):
            return self
        by_occasion = {
            name: getattr(self, name)[subjects] for name in ("occasions", "known") if self.known.size
        }
        picked = dataclasses.replace(
            self,
            cohort=self.cohort.pick(subjects),
            values=self.values[subjects],
            weighting=self.weighting.pick(subjects),
            qualities=[self.qualities[i] for i in subjects],
            notes=[self.notes[i] for i in subjects],
            **by_occasion,
        )
        for screen, findings in list(self.checked.items()):
            picked.checked[screen] = [findings[i] for i in subjects]
        return picked

    def reweighted(self, index: np.ndarray | slice, weighting: Weighting) -> "Draws":
        """Return the draws at ``index``, with new weights."""
        return dataclasses.replace(
            self,
            values=np.ascontiguousarray(self.values[..., index]),
            weighting=weighting,
            occasions=self.occasions[..., index] if self.known.size else self.occasions,
            taken={row: values[index] for row, values in self.taken.items()},
            unseen={row: values[index] for row, values in self.unseen.items()},
        )

    def first(self, count: int) -> "Draws":
        """Return the first draws of each subject, with weights that no longer sum to 1."""
        weights = self.weighting.weights[:, :count]
        return self.reweighted(slice(count), Weighting.batched(weights, self.weighting.ess, count))

    @property
    def numbers(self) -> range:
        """The serial numbers of these draws, on which their random numbers depend."""
        return range(self.skipped, self.skipped + self.weighting.draws)

    def stream_keys(self, seed: int, purpose: str) -> tuple[np.ndarray, range]:
        """Return keys (subjects, keys) for random numbers, and the numbers of the draws that each key serves."""
        return random.keys(seed, purpose, self.cohort.records.ids)[:, None], self.numbers

    def slices(self, layout: Layout) -> list["Draws"]:
        """Split the draws into parts whose inputs stay small, however many occasions and uncertain doses there are."""
        if layout.rows == layout.lasting:
            return [self]
        size = (
            max(_SLICE_VALUES // (len(self.values) * layout.rows * kernels.BLOCK_DRAWS), 2)
            * kernels.BLOCK_DRAWS
        )
        parts = []
        for first in range(0, self.weighting.draws, size):
            span = slice(first, first + size)
            weighting = dataclasses.replace(self.weighting, weights=self.weighting.weights[:, span])
            parts.append(dataclasses.replace(self.reweighted(span, weighting), skipped=first))
        return parts

    def repeated(self, least: int) -> "Draws":
        """Return at least ``least`` draws, as batches that each hold all of these."""
        draws = self.weighting.draws
        copies = 8 * -(-least // (8 * draws))
        weights = np.tile(self.weighting.weights, copies) / copies
        weighting = Weighting.batched(weights, self.weighting.ess * copies, draws)
        return self.reweighted(np.tile(np.arange(draws), copies), weighting)

    def inputs(self, schedule: Schedule, seed: int, drifts: int = 0) -> np.ndarray:
        """Return what the kernels read for a schedule, with every dose as planned unless it may not have been
        taken.

        ``drifts`` numbers independent replicates of the drift that is still to come.
        """
        layout = schedule.layout
        if layout.rows == layout.lasting:
            return np.ascontiguousarray(self.values)
        inputs = layout.zeros(len(self.values), self.weighting.draws)
        layout.lasting_part(inputs)[:] = self.values
        if layout.kinds:
            self._fill_occasions(inputs, schedule, seed, drifts)
        layout.dose_part(inputs)[:, :, 0] = 1
        if layout.slots and (schedule.cohort.records.taken < 1).any():
            self._fill_doubted_doses(layout.dose_part(inputs), schedule, seed)
        return inputs

    def _fill_occasions(self, inputs: np.ndarray, schedule: Schedule, seed: int, drifts: int) -> None:
        """Put the known effects of occasions into ``inputs``, and draw the others that the schedule uses."""
        effects = schedule.layout.occasion_part(inputs)
        wanted = schedule.in_use()
        if self.known.size:
            known = self.known[:, : effects.shape[1]]
            count = known.shape[1]
            effects[:, :count] = self.occasions[:, :count]
            effects[:, :count][~known] = 0
            wanted[:, :count] &= ~known
        if wanted.any():
            keys = np.column_stack(
                [
                    random.keys(seed, purpose, self.cohort.records.ids)
                    for purpose in ("occasions", f"drift {drifts}")
                ]
            )
            OccasionPrior.of(self.cohort).fill(
                schedule.layout, inputs, wanted, None if self.typical else keys, self.skipped
            )

    def _fill_doubted_doses(self, doses: np.ndarray, schedule: Schedule, seed: int) -> None:
        """Mark each dose with PTAKEN below 1 as taken or not: as it was fitted, or else by chance."""
        records = schedule.cohort.records
        for subject, event in zip(*uncertain_doses(schedule), strict=True):
            row = records.offsets[subject] + event["row"]
            if row < records.offsets[subject + 1] and records.taken[row] < 1:
                number = int(records.row[row])
                chance = random.uniforms(
                    random.key(seed, "taken", records.ids[subject]), number, self.numbers
                )
                doses[subject, event["slot"], 0] = self.taken.get(number, chance < records.taken[row])


def uncertain_doses(schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
    """Return the subject and event of each dose that has a slot among the inputs."""
    events = schedule.events
    subjects = schedule.subject_index
    slot = events["slot"]
    chosen = (events["kind"] == Kind.DOSE) & (slot >= 0) & (slot < schedule.extents["slots"][subjects])
    return subjects[chosen], events[chosen]
