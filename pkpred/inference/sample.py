"""The draws of one subject's posterior, and how they become the inputs of a schedule."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.engine import random
from pkpred.engine.schedule import Kind, Schedule
from pkpred.engine.simulation import input_rows
from pkpred.inference.weighting import Weighting
from pkpred.model import Model

# From a dose's time and whether it is planned, its share of the amount and its delay (2, draws); or None.
DoseSampler = Callable[[float, bool, int], np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Sample:
    """Joint draws, with their weights.

    Attributes
    ----------
    names, values : what holds on every occasion; (names, draws).
    occasions : the effect of a given name on a given occasion, where it is known; each (draws,).
    taken : for a recorded dose that may not have been taken, by row number: 1 or 0 in each draw.
    unseen : for a censored level with correlated residuals, by row number: its residual over its SD.
    """

    names: tuple[str, ...]
    values: np.ndarray
    weighting: Weighting
    occasions: Mapping[tuple[int, str], np.ndarray] = field(default_factory=dict)
    taken: Mapping[int, np.ndarray] = field(default_factory=dict)
    unseen: Mapping[int, np.ndarray] = field(default_factory=dict)

    def take(self, index: np.ndarray, weighting: Weighting) -> "Sample":
        parts: dict[str, Any] = {
            part: {key: values[index] for key, values in getattr(self, part).items()}
            for part in ("occasions", "taken", "unseen")
        }
        return dataclasses.replace(self, values=self.values.take(index, axis=1), weighting=weighting, **parts)

    def repeated(self, least: int) -> "Sample":
        """At least ``least`` draws, as batches that each hold this whole sample."""
        draws = self.weighting.draws
        copies = 8 * -(-least // (8 * draws))
        weights = np.tile(self.weighting.weights, copies) / copies
        weighting = Weighting.batched(weights, self.weighting.ess * copies, draws, equal=self.weighting.equal)
        return self.take(np.tile(np.arange(draws), copies), weighting)


def fresh_effects(model: Model, seed: int, subject: Any, first: int, last: int, draws: int) -> np.ndarray:
    """Effects (occasions, names, draws) from the prior, for occasions ``first`` up to ``last``."""
    factor = model.occasion.factor
    streams = np.arange(first * factor.shape[1], last * factor.shape[1]).reshape(
        last - first, factor.shape[1]
    )
    normals = random.normals(random.key(seed, "occasions", subject), streams, draws)
    return np.einsum("er,ord->oed", factor, normals)


def draw_inputs(
    sample: Sample, schedule: Schedule, seed: int, doses: DoseSampler | None = None
) -> np.ndarray:
    """The inputs (1, rows, draws) of a schedule. What the sample does not know is drawn from the prior."""
    cohort, draws = schedule.cohort, sample.weighting.draws
    names, effects, first_slot = sample.names, cohort.compiled.occasion_effects, input_rows(schedule)
    if first_slot == len(names) and not schedule.slots:
        return sample.values[None]
    limits.check(
        (first_slot + 2 * schedule.slots) * draws, limits.VALUES, "draws × (occasions and uncertain doses)"
    )
    inputs = np.empty((first_slot + 2 * schedule.slots, draws))
    inputs[: len(names)] = sample.values
    records, subject = cohort.records, cohort.records.ids[0]
    for occasion in range(schedule.occasions if effects else 0):
        known = [sample.occasions.get((occasion, name)) for name in effects]
        if any(values is None for values in known):
            fresh = fresh_effects(cohort.model, seed, subject, occasion, occasion + 1, draws)[0]
            rows = [fresh[cohort.model.occasion.names.index(name)] for name in effects]
            known = [row if values is None else values for row, values in zip(rows, known, strict=True)]
        inputs[len(names) + occasion * len(effects) :][: len(effects)] = known

    events = schedule.of_kind(Kind.DOSE)
    events = events[(events["slot"] >= 0) & (events["slot"] < schedule.slots)]
    for time, row, slot in zip(
        events["time"].tolist(), events["row"].tolist(), events["slot"].tolist(), strict=True
    ):
        planned, terms = row >= len(records), inputs[first_slot + 2 * slot :][:2]
        uncertain = doses(time, planned, draws) if doses else None
        terms[:] = [[1.0], [0.0]] if uncertain is None else uncertain
        if not planned and records.taken[row] < 1:
            number = int(records.row[row])
            chance = random.uniforms(random.key(seed, "taken", subject), number, draws)
            terms[0] *= sample.taken.get(number, chance < records.taken[row])
    return inputs[None]
