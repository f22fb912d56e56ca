"""Draws from the posteriors of a likelihood: the quick way, and harder ways for those whose checks fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred import arguments, limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.simulation import FaultCode, fault_error, simulate_with_faults
from pkpred.inference.lattice import lattice, starts
from pkpred.inference.likelihood import Likelihood
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting
from pkpred.model import Model

LEAST_ESS = 1000
# The kernels' samplers in the order that they are tried: the method's name, the purpose of the random numbers,
# and the least number of draws. A mixture of many normals gains little from a lattice, so it needs more.
_SAMPLERS = (
    (kernels.Sampler.AT_MODES, "importance", "fit", 0),
    (kernels.Sampler.BY_MIXTURE, "tempered importance", "mixture", 24_576),
    (kernels.Sampler.BY_MIXTURE, "tempered importance", "second mixture", 24_576),
    (kernels.Sampler.BY_CHAINS, "chains", "chains", 0),
    (kernels.Sampler.BY_ISLANDS, "smc", "islands", 16_384),
)


@dataclass(frozen=True, eq=False)
class Attempt:
    """Effects (rows, draws) as the kernels lay them out, and whether they passed the checks.

    ``impossible`` is the share of the prior that gives parameters which the model does not allow.
    """

    effects: np.ndarray
    weighting: Weighting
    quality: Quality
    passed: bool
    impossible: float = 0.0


def resolve_draws(model: Model, draws: int | None) -> int:
    """A number of draws in whole batches. By default 4,096, or twice that for many random effects."""
    if draws is None:
        return 4096 if model.random.rank + 2 * model.occasion.rank < 7 else 8192
    draws = arguments.whole(draws, "draws")
    limits.check_values(draws * (model.random.rank + 2), "draws × random effects", copies=4)
    return max(8, -(-draws // kernels.BATCH_DRAWS)) * kernels.BATCH_DRAWS


class SamplerOutput(NamedTuple):
    """What one sampler made of the ``subjects`` at some positions: ``effects`` (subjects, rows, draws) and the
    kernels' ``reports``. ``passed`` and ``stuck`` index them; the stuck have no sampler left to try."""

    subjects: np.ndarray
    effects: np.ndarray
    weighting: Weighting
    qualities: list[Quality]
    reports: np.ndarray
    passed: list[int]
    stuck: list[int]

    def attempt(self, index: int, own: Likelihood) -> Attempt:
        """Of one subject, whose likelihood alone is ``own``. A draw that the kernels could not solve is an error."""
        report = self.reports[index]
        effects = self.effects[index, : own.schedule.layout.effects + np.count_nonzero(own.unseen)]
        if (failed := report["failed"]) >= 0:
            faults = simulate_with_faults(own.schedule, effects[None], sds=True)[2]
            raise fault_error(own.schedule, effects[None], [x for x in faults if x[1] == failed] or faults)
        weighting, quality = self.weighting.pick([index]), self.qualities[index]
        return Attempt(effects, weighting, quality, index in self.passed, float(report["impossible"]))


def rounds(likelihood: Likelihood, subjects: Sequence[int], seed: int, draws: int) -> Iterator[SamplerOutput]:
    """Each sampler in turn, on all of these subjects whom it suits and who have not yet finished."""
    fitter, ids = likelihood.fitter(), likelihood.cohort.records.ids
    sizes, levels = fitter.sizes, likelihood.schedule.extents["columns"].tolist()
    spent = dict.fromkeys(subjects, 0)  # the evaluations of each who is waiting
    for number, (sampler, method, purpose, least_draws) in enumerate(_SAMPLERS):
        if not spent:
            return
        chosen = [i for i in spent if _suits(sampler, sizes[i])]
        if not (count := len(chosen)):
            continue
        rows, size = count * (fitter.rows + 1), max(draws, least_draws)
        limits.check_values(rows * size, "subjects × draws × random effects", copies=4)
        # One block for both, which the allocator then keeps between batches in place of faulting in new pages.
        memory, positions = np.empty((rows, size)), np.array(chosen, np.int64)
        effects, weights = memory[count:].reshape(count, fitter.rows, size), memory[:count]
        keys = random.keys(seed, purpose, [ids[i] for i in chosen])
        points = lattice(fitter.searched), starts(fitter.searched)
        reports = fitter.fit(sampler, positions, keys, *points, LEAST_ESS, effects, weights)
        qualities, passed, stuck = [], [], []
        for index, (i, report) in enumerate(zip(chosen, reports.tolist(), strict=True)):
            ess, k, log_evidence, _, evaluations, failed, modes, good = report
            name, pareto_k = method if levels[i] else "prior", k if k > -np.inf else None
            qualities.append(Quality(name, ess, pareto_k, modes, log_evidence, spent.pop(i) + evaluations))
            if good:
                passed.append(index)
            elif failed < 0 and any(_suits(later[0], sizes[i]) for later in _SAMPLERS[number + 1 :]):
                spent[i] = qualities[-1].evaluations
            else:
                stuck.append(index)
        spent = dict(sorted(spent.items()))
        weighting = Weighting.batched(weights, reports["ess"], kernels.BATCH_DRAWS)
        yield SamplerOutput(positions, effects, weighting, qualities, reports, passed, stuck)


def _suits(sampler: kernels.Sampler, dimensions: int) -> bool:
    least, most = kernels.SUITED_DIMENSIONS[sampler]
    return least <= dimensions <= most


def best_attempt(likelihood: Likelihood, seed: int, draws: int) -> Attempt:
    """Of one subject: the first attempt to pass, or else the last."""
    fitter = likelihood.fitter()
    if likelihood.cohort.model.support.names or not fitter.dimensions:
        return _over_support(likelihood, fitter, seed, draws)
    *_, last = rounds(likelihood, [0], seed, draws)
    return last.attempt(0, likelihood)


def _over_support(likelihood: Likelihood, fitter: kernels.Fitter, seed: int, draws: int) -> Attempt:
    """Every support point weighed by its likelihood: exactly, or with draws of any normal effects beside it."""
    support, subject = likelihood.cohort.model.support, likelihood.cohort.records.ids[0]
    points, exact = len(support.weights), not fitter.dimensions
    copies = 1 if exact else 8 * -(-draws // (8 * points))
    while True:
        z = random.normals(
            random.key(seed, "support", subject), np.arange(fitter.dimensions), copies * points
        )
        effects = np.empty((fitter.rows, z.shape[1]))
        fitter.evaluate(z, True, np.empty(z.shape[1]), effects, None)
        effects[: len(support.names)] = np.tile(support.points, copies)
        logs = np.empty(z.shape[1])
        fitter.evaluate(effects, False, logs, None, None)
        prior, top = np.tile(support.weights, copies) / copies, max(logs.max(), -1e300)
        weights = prior * np.exp(logs - top)
        whole = max(weights.sum(), 1e-300)
        weights /= whole
        ess = 1 / (weights * weights).sum() if weights.any() else 0.0
        if exact or ess >= LEAST_ESS or effects.size > 1e7:
            break
        copies *= 4
    if not likelihood.cohort.compiled.closed and (logs == -np.inf).any():  # a failed solve is not "no weight"
        faults = simulate_with_faults(likelihood.schedule, effects[None], sds=True)[2]
        if failed := [fault for fault in faults if fault[2] == FaultCode.SOLVER_FAILED]:
            raise fault_error(likelihood.schedule, effects[None], failed)
    effects[:, logs == -np.inf] = effects[:, [weights.argmax()]]
    method = "prior" if not len(likelihood.levels) else "exact" if exact else "importance"
    quality = Quality(method, ess, None, None, float(top + np.log(whole)), len(logs))
    weighting = (
        Weighting.independent(weights, exact=True)
        if exact and ess
        else Weighting.batched(weights[None], ess, len(logs) // min(copies, 8))
    )
    return Attempt(
        effects,
        weighting,
        quality,
        ess > 0 if exact else ess >= LEAST_ESS,
        0.0 if len(likelihood.levels) else float(prior[logs == -np.inf].sum()),
    )
