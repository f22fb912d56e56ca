"""The posterior of one subject by whatever sampler it needs, over its subpopulations and doubted doses."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pkpred import limits
from pkpred.engine import random
from pkpred.engine.simulation import fault_error, simulate_with_faults
from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import Likelihood, detail, unwhiten
from pkpred.inference.quality import Quality
from pkpred.inference.samplers import NOTABLE_SHARE, Attempt
from pkpred.inference.subpopulations import SubpopulationFit, fit_subpopulations
from pkpred.inference.weighting import pool


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of fitting one subject. ``sample`` is the best found, or None if no parameters can give the levels.

    ``ignored`` marks the levels that were left out, because the model has no drug at their time and its error
    allows nothing but zero there.
    """

    sample: Draws | None
    quality: Quality
    passed: bool
    impossible: float
    ignored: np.ndarray = field(default_factory=lambda: np.empty(0, bool))


class _Variant(NamedTuple):
    """A fit under one way that the doubted doses went: ``taken`` has 1 or 0 for each, by row number."""

    fit: SubpopulationFit
    taken: Mapping[int, float]

    def draws(self, seed: int) -> Draws:
        _, likelihood, attempt = self.fit
        taken = {row: np.full(attempt.weighting.draws, flag) for row, flag in self.taken.items()}
        return dataclasses.replace(to_draws(likelihood, attempt, seed), taken=taken)


def sample_posterior(likelihood: Likelihood, seed: int, draws: int, first: Attempt | None = None) -> Outcome:
    """Fit a lone subject, leaving out any levels that no dose explains.

    ``first`` is the attempt with every level, if that has been made.
    """
    records = likelihood.cohort.records
    rows = np.flatnonzero(records.taken[: likelihood.rows.max(initial=0)] < 1)
    limits.check(len(rows), limits.UNCERTAIN_DOSES, "doses with PTAKEN below 1 before the last level")
    outcome = None
    if not len(rows):
        tried = [_Variant(SubpopulationFit(1.0, likelihood, first), {})] if first else []
        outcome = _joined(tried or list(_variants(likelihood, rows, seed, draws)), seed)
        if outcome.passed:
            return outcome
    ignored = _unexplained(likelihood, seed)
    if outcome is None or ignored.any():
        outcome = _joined(list(_variants(likelihood.without(ignored), rows, seed, draws)), seed)
    return dataclasses.replace(outcome, ignored=ignored)


def _variants(likelihood: Likelihood, rows: np.ndarray, seed: int, draws: int) -> Iterator[_Variant]:
    """Fit every way that the doses in these rows could have gone."""
    records = likelihood.cohort.records
    chances = records.taken[rows].tolist()
    for number, flags in enumerate(itertools.product((1.0, 0.0), repeat=len(rows))):
        prior = math.prod(chance if flag else 1 - chance for chance, flag in zip(chances, flags, strict=True))
        if not prior:
            continue
        variant = likelihood
        variant_seed = seed
        if len(rows):
            taken = np.ones(len(records))
            taken[rows] = flags
            variant = likelihood.with_doses_taken(taken)
            variant_seed = random.key(seed, f"scenario {number}")
        by_row = dict(zip(records.row[rows].tolist(), flags, strict=True))
        for fit in fit_subpopulations(variant, variant_seed, draws):
            yield _Variant(fit._replace(prior=prior * fit.prior), by_row)


def _unexplained(likelihood: Likelihood, seed: int) -> np.ndarray:
    """Mark the levels at which every draw of a widened prior has no drug, and the error model allows none."""
    support = likelihood.cohort.model.support
    fitter = likelihood.fitter()
    count = max(512, len(support.weights))
    effects = unwhiten(
        fitter, 4 * random.normals(random.key(seed, "unexplained"), np.arange(fitter.dimensions), count)
    )
    effects[: len(support.names)] = support.points[:, np.arange(count) % len(support.weights)]
    inputs = np.ascontiguousarray(effects[None])
    latent, sd, faults = simulate_with_faults(likelihood.schedule, inputs, sds=True)
    if len(faults) == count:
        raise fault_error(likelihood.schedule, inputs, faults)
    assert sd is not None
    levels = likelihood.levels
    logarithmic = np.array([output.logarithmic for output in likelihood.cohort.compiled.outputs])
    certain = logarithmic[levels["output"]] | ~(sd > 0).any(axis=1)
    return ~(np.abs(latent) > 0).any(axis=1) & certain & (levels["value"] != 0) & (levels["censor"] != 1)


def fitted_draws(likelihood: Likelihood, subjects: np.ndarray, effects: np.ndarray, **rest: Any) -> Draws:
    """Make draws from the ``effects`` (subjects, rows, draws) that the fitter gave for the subjects at these
    positions.
    """
    cohort = likelihood.cohort
    layout = likelihood.schedule.layout
    extents = likelihood.schedule.extents
    return Draws(
        cohort if len(subjects) == len(extents) else cohort.pick(subjects),
        layout.lasting_part(effects),
        occasions=layout.occasion_part(effects),
        known=likelihood.schedule.in_use()[subjects],
        **rest,
    )


def to_draws(likelihood: Likelihood, attempt: Attempt, seed: int) -> Draws:
    """Return a sampler's attempt at a lone subject as draws, with the residuals of its unseen levels."""
    unseen = {}
    hidden = np.flatnonzero(likelihood.unseen)
    if len(hidden):
        residuals = detail(likelihood.fitter(), attempt.effects, len(likelihood.levels))[2]
        unseen = {int(likelihood.cohort.records.row[likelihood.rows[i]]): residuals[i] for i in hidden}
    rest = {"weighting": attempt.weighting, "qualities": [attempt.quality], "notes": [()]}
    return fitted_draws(likelihood, np.zeros(1, int), attempt.effects[None], seed=seed, unseen=unseen, **rest)


def _joined(variants: list[_Variant], seed: int) -> Outcome:
    """Put variants side by side, each weighed by its prior probability and its marginal likelihood."""
    likeliest = max(variants, key=lambda variant: variant.fit.log_weight)
    best = likeliest.fit.attempt
    if len(variants) == 1 or not best.quality.ess:
        sample = likeliest.draws(seed) if best.quality.ess else None
        return Outcome(sample, best.quality, best.serves(), best.impossible)
    logs = np.array([variant.fit.log_weight for variant in variants])
    evidence = float(np.logaddexp.reduce(logs))
    notable = np.flatnonzero(logs > evidence - 16)
    pooled = [variants[i] for i in notable]
    shares = np.exp(logs[notable] - evidence)
    weighting, indices = pool([x.fit.attempt.weighting for x in pooled], shares[:, None] / shares.sum())
    parts = [x.draws(seed).reweighted(index, weighting) for x, index in zip(pooled, indices, strict=True)]
    sample = dataclasses.replace(
        parts[0],
        values=np.concatenate([part.values for part in parts], axis=2),
        occasions=np.concatenate([part.occasions for part in parts], axis=3),
        taken={row: np.concatenate([part.taken[row] for part in parts]) for row in parts[0].taken},
        unseen={row: np.concatenate([part.unseen[row] for part in parts]) for row in parts[0].unseen},
    )
    strata = sum(
        x.taken == likeliest.taken and x.fit.likelihood.point == likeliest.fit.likelihood.point
        for x in itertools.compress(pooled, shares >= NOTABLE_SHARE)
    )
    quality = dataclasses.replace(
        best.quality,
        ess=float(weighting.ess[0]),
        modes=best.quality.modes and max(best.quality.modes, strata),
        log_evidence=evidence,
        log_evidence_mcse=float(np.linalg.norm(weighting.evidence_deviations())),
        evaluations=sum(variant.fit.attempt.quality.evaluations for variant in variants),
    )
    passed = all(x.fit.attempt.serves(share) or share < 1e-3 for x, share in zip(pooled, shares, strict=True))
    return Outcome(sample, quality, passed, best.impossible)
