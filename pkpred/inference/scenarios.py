"""A sample from the posterior of one subject, over every way that the uncertain past doses could have gone."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.simulation import fault_error, input_rows, simulate_with_faults
from pkpred.inference import samplers
from pkpred.inference.likelihood import Likelihood, detail, unwhiten
from pkpred.inference.quality import Quality
from pkpred.inference.sample import Sample
from pkpred.inference.samplers import Attempt
from pkpred.inference.weighting import pool


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best sample found, or None if no parameters can give the levels. ``ignored`` marks levels left
    out because the model has no drug at their time and no error around none."""

    sample: Sample | None
    quality: Quality
    passed: bool
    impossible: float
    ignored: np.ndarray


def sample_posterior(likelihood: Likelihood, seed: int, draws: int) -> Outcome:
    records = likelihood.cohort.records
    rows = np.flatnonzero(records.taken[: likelihood.rows.max(initial=0)] < 1)
    limits.check(len(rows), limits.UNCERTAIN_DOSES, "doses with PTAKEN below 1 before the last level")
    fitter = likelihood.fitter()
    first = _first_attempt(likelihood, fitter, seed, draws)
    ignored = np.zeros(len(likelihood.rows), bool) if first.passed else _unexplained(likelihood, fitter, seed)
    if ignored.any():
        likelihood = likelihood.without(ignored)
    if not len(rows):
        attempt = (
            first
            if first.passed
            else _best_attempt(likelihood, seed, draws, None if ignored.any() else first)
        )
        sample = to_sample(likelihood, attempt) if attempt.quality.ess else None
        return Outcome(sample, attempt.quality, attempt.passed, attempt.impossible, ignored)

    found = []
    for number, flags in enumerate(itertools.product((1.0, 0.0), repeat=len(rows))):
        taken = np.array(flags)
        prior = np.prod(np.where(taken, records.taken[rows], 1 - records.taken[rows]))
        if not prior:
            continue
        scenario = likelihood.with_doses(rows, taken)
        attempt = _best_attempt(scenario, random.key(seed, f"scenario {number}"), draws, None)
        if attempt.quality.ess:
            doses = {
                int(row): np.full(attempt.weighting.draws, flag)
                for row, flag in zip(records.row[rows], flags, strict=True)
            }
            sample = dataclasses.replace(to_sample(scenario, attempt), taken=doses)
            found.append((np.log(prior) + attempt.quality.log_evidence, attempt, sample))
    if not found:
        return Outcome(None, first.quality, False, first.impossible, ignored)
    return _joined(found, ignored)


def _first_attempt(likelihood: Likelihood, fitter: kernels.Fitter, seed: int, draws: int) -> Attempt:
    enumerated = likelihood.cohort.model.support.names or not fitter.dimensions
    return (samplers.over_support if enumerated else samplers.quick)(likelihood, fitter, seed, draws)


def _best_attempt(likelihood: Likelihood, seed: int, draws: int, first: Attempt | None) -> Attempt:
    fitter = likelihood.fitter()
    first = first or _first_attempt(likelihood, fitter, seed, draws)
    if first.passed or likelihood.cohort.model.support.names:
        return first
    return samplers.thorough(likelihood, fitter, seed, draws, first)


def _unexplained(likelihood: Likelihood, fitter: kernels.Fitter, seed: int) -> np.ndarray:
    """The levels at which every draw of a widened prior has no drug, and an error model that allows none."""
    support = likelihood.cohort.model.support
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


def to_sample(likelihood: Likelihood, attempt: Attempt) -> Sample:
    cohort, effects = likelihood.cohort, attempt.effects
    names, kinds = cohort.compiled.inputs, cohort.compiled.occasion_effects
    rows = effects[len(names) : input_rows(likelihood.schedule)]
    occasions = {(i // len(kinds), kinds[i % len(kinds)]): row for i, row in enumerate(rows)}
    unseen = {}
    hidden = np.flatnonzero(likelihood.correlated & (likelihood.levels["censor"] != 0))
    if len(hidden):
        residuals = detail(likelihood.fitter(), effects, len(likelihood.levels))[2]
        unseen = {int(cohort.records.row[likelihood.rows[i]]): residuals[i] for i in hidden}
    return Sample(names, effects[: len(names)], attempt.weighting, occasions, {}, unseen)


def _joined(found: list[tuple[float, Attempt, Sample]], ignored: np.ndarray) -> Outcome:
    """Scenarios side by side, each weighed by its prior probability and its marginal likelihood."""
    evidence = float(np.logaddexp.reduce([log for log, _, _ in found]))
    kept = [
        (np.exp(log - evidence), attempt, sample) for log, attempt, sample in found if log > evidence - 16
    ]
    shares, attempts, samples = zip(*kept, strict=True)
    weighting, indices = pool([sample.weighting for sample in samples], np.array(shares) / sum(shares))
    parts = [sample.take(index, weighting) for sample, index in zip(samples, indices, strict=True)]
    joined = {
        field: {
            key: np.concatenate([getattr(part, field)[key] for part in parts])
            for key in getattr(parts[0], field)
        }
        for field in ("occasions", "taken", "unseen")
    }
    sample = Sample(parts[0].names, np.hstack([part.values for part in parts]), weighting, **joined)
    likeliest = attempts[int(np.argmax(shares))]
    evaluations = sum(attempt.quality.evaluations for _, attempt, _ in found)
    quality = dataclasses.replace(
        likeliest.quality, ess=float(weighting.ess[0]), log_evidence=evidence, evaluations=evaluations
    )
    passed = all(attempt.passed or share < 1e-3 for share, attempt, _ in kept)
    return Outcome(sample, quality, passed, likeliest.impossible, ignored)
