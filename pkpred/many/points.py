"""One set of effects for each fitted subject: its posterior mode, or its mean where it has no mode to climb to."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pkpred.errors import PkpredError
from pkpred.inference.draws import Draws
from pkpred.inference.fit import isolating
from pkpred.inference.levels import AtLevels
from pkpred.inference.mode import find_modes


def point_estimates(sample: Draws) -> Iterator[tuple[np.ndarray, str, Draws]]:
    """Yield groups of subjects: their positions, the word "mode" or "mean", and that estimate as their one draw."""
    everybody = np.arange(len(sample.values))
    for subjects, modes in isolating(lambda positions: _modes(sample.pick(positions)), everybody):
        if isinstance(modes, PkpredError):
            yield subjects, "mean", _mean(sample.pick(subjects))
        else:
            yield subjects, "mode", modes


def _modes(sample: Draws) -> Draws:
    """Return the modes, given the levels that the fit used."""
    cohort = sample.cohort
    left_out = np.zeros(len(cohort.records), bool)
    if any(note.code == "unexplained_level" for notes in sample.notes for note in notes):
        at_levels = AtLevels.of(sample, sample.seed)
        left_out[at_levels.rows] = ~at_levels.latent.any(axis=1)
    modes = find_modes(cohort.model, cohort.records.without_levels(left_out))
    return dataclasses.replace(modes, cohort=cohort)


def _mean(sample: Draws) -> Draws:
    """Return a lone subject's likeliest support point and pattern of doses taken, and its mean effects given those."""
    supports = len(sample.cohort.model.support.names)
    discrete = np.vstack([sample.values[0, :supports], *sample.taken.values()])
    weights = sample.weighting.weights[0]
    patterns, numbers = np.unique(discrete, axis=1, return_inverse=True)
    likeliest = np.bincount(numbers.ravel(), weights).argmax()
    weights = weights * (numbers.ravel() == likeliest)
    weights = weights[:, None] / weights.sum()
    values = sample.values @ weights
    # A support point's values must be exact, since a model may test them for equality.
    values[0, :supports, 0] = patterns[:supports, likeliest]
    return Draws.points(
        sample.cohort,
        values,
        occasions=sample.occasions @ weights if sample.known.size else sample.occasions,
        known=sample.known,
        taken=dict(zip(sample.taken, patterns[supports:, [likeliest]], strict=True)),
        typical=True,
    )
