"""A prior in parts that are fitted apart: support points, and the strata of a long lag."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.simulation import FaultCode, fault_error, simulate_with_faults
from pkpred.inference import samplers
from pkpred.inference.likelihood import Likelihood, unwhiten
from pkpred.inference.long_lags import lag_strata
from pkpred.inference.quality import Quality
from pkpred.inference.samplers import Attempt
from pkpred.inference.weighting import Weighting

_BATCHES = 8
_MOST_VALUES = 1e7  # of the effects that are drawn from the prior


class SubpopulationFit(NamedTuple):
    """The fit of one subject within a part of the prior, whose probability is ``prior``."""

    prior: float
    likelihood: Likelihood
    attempt: Attempt

    @property
    def log_weight(self) -> float:
        """The log of the part's posterior probability, up to a constant."""
        quality = self.attempt.quality
        assert quality.log_evidence is not None
        return math.log(self.prior) + quality.log_evidence if quality.ess else -math.inf


def fit_subpopulations(likelihood: Likelihood, seed: int, draws: int) -> list[SubpopulationFit]:
    """Fit one subject in each part of the prior, and put the likeliest first. Most priors are all one part."""
    support = likelihood.cohort.model.support
    points = [(1.0, likelihood)]
    if support.names or not likelihood.fitter().dimensions:
        if attempt := weigh_prior(likelihood, seed, draws):
            return [SubpopulationFit(1.0, likelihood, attempt)]
        points = [
            (weight, dataclasses.replace(likelihood, point=number))
            for number, weight in enumerate(support.weights.tolist())
            if weight
        ]
    parts = []
    for weight, whole in points:
        strata = lag_strata(whole, whole.fitter(), 0)
        parts += [(weight * stratum.share, dataclasses.replace(whole, stratum=stratum)) for stratum in strata]
        if not strata:
            parts.append((weight, whole))
    values = len(parts) * draws * (likelihood.schedule.layout.effects + 1)
    limits.check_values(values, "subpopulations × draws × random effects", copies=4)
    return _fit_parts(parts, seed, draws)


def _fit_parts(parts: list[tuple[float, Likelihood]], seed: int, draws: int) -> list[SubpopulationFit]:
    """Take the parts through the samplers side by side, each until it is good enough for its share of the posterior."""
    seeds = [random.key(seed, f"subpopulation {number}") if number else seed for number in range(len(parts))]
    # The levels seldom raise a small part's share more than fourfold. Where they do, its later samplers make up.
    waiting = {
        number: samplers.attempts(likelihood, seeds[number], draws, 4 * prior)
        for number, (prior, likelihood) in enumerate(parts)
    }
    fits = [SubpopulationFit(*part, next(waiting[number])) for number, part in enumerate(parts)]
    while True:
        logs = np.array([fit.log_weight for fit in fits]).clip(min=-1e300)
        shares = np.exp(logs - logs.max())
        shares /= shares.sum()
        wanting = [number for number in waiting if not fits[number].attempt.serves(shares[number])]
        if not wanting:
            return sorted(fits, key=lambda fit: -fit.log_weight)
        # The large parts go first, since they may show the rest to be slight.
        large = [number for number in wanting if shares[number] >= 0.1]
        for number in large or wanting:
            if attempt := next(waiting[number], None):
                fits[number] = fits[number]._replace(attempt=attempt)
            else:
                del waiting[number]


def weigh_prior(likelihood: Likelihood, seed: int, draws: int) -> Attempt | None:
    """Weigh draws of the prior by their likelihood. Return None if each support point would need over ``draws``."""
    copies = _BATCHES * -(-draws // (_BATCHES * len(likelihood.cohort.model.support.weights)))
    fitter = likelihood.fitter()
    while True:
        attempt = _from_prior(likelihood, fitter, seed, copies if fitter.dimensions else 1)
        if attempt.serves() or not fitter.dimensions:
            return attempt
        needed = copies * max(4, samplers.LEAST_ESS / max(attempt.quality.ess, 1))
        if needed > draws or attempt.effects.size > _MOST_VALUES:
            return None
        copies *= 4


def _from_prior(likelihood: Likelihood, fitter: kernels.Fitter, seed: int, copies: int) -> Attempt:
    """Weigh every point by its likelihood: exactly, or with ``copies`` draws of the normal effects beside it."""
    support = likelihood.cohort.model.support
    exact = not fitter.dimensions
    count = copies * len(support.weights)
    key = random.key(seed, "support", likelihood.cohort.records.ids[0])
    effects = unwhiten(fitter, random.normals(key, np.arange(fitter.dimensions), count))
    effects[: len(support.names)] = np.tile(support.points, copies)
    logs = np.empty(count)
    fitter.evaluate(effects, False, logs, None, None)
    impossible = logs == -np.inf
    if not likelihood.cohort.compiled.closed and impossible.any():  # a failed solve is not "no weight"
        faults = simulate_with_faults(likelihood.schedule, effects[None], sds=True)[2]
        if failed := [fault for fault in faults if fault[2] == FaultCode.SOLVER_FAILED]:
            raise fault_error(likelihood.schedule, effects[None], failed)
    prior = np.tile(support.weights, copies) / copies
    top = max(logs.max(), -1e300)
    weights = prior * np.exp(logs - top)
    total = max(weights.sum(), 1e-300)
    weights /= total
    ess = 1 / (weights * weights).sum() if weights.any() else 0.0
    effects[:, impossible] = effects[:, [weights.argmax()]]
    if exact and ess:
        weighting = Weighting.independent(weights, exact=True)
    else:
        weighting = Weighting.batched(weights[None], ess, count // min(copies, _BATCHES))
    method = "exact" if exact else "importance"
    if not len(likelihood.levels):
        method = "prior"
    error = float(np.linalg.norm(weighting.evidence_deviations()))
    return Attempt(
        effects,
        weighting,
        Quality(method, ess, None, None, float(top + np.log(total)), count, error),
        ess > 0,
        0.0 if len(likelihood.levels) else float(prior[impossible].sum()),
    )
