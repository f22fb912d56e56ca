"""Draws from the posteriors of a likelihood: the quick way, and harder ways for those whose checks fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred import arguments, limits
from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.engine.simulation import fault_error, simulate_with_faults
from pkpred.inference.lattice import lattice, starts
from pkpred.inference.likelihood import Likelihood
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting
from pkpred.model import Model

LEAST_ESS = 1000
NOTABLE_SHARE = 0.02  # of a posterior, for a part of it to count as a mode and to need sound draws
# The kernels' samplers in the order that they are tried: the method's name, the purpose of the random numbers,
# the least number of draws, and the pools of chains. A mixture of many normals gains little from a lattice, so it
# needs more draws.
_SAMPLERS = (
    (kernels.Sampler.AT_MODES, "importance", "fit", 0, 0),
    (kernels.Sampler.BY_MIXTURE, "tempered importance", "mixture", 24_576, 0),
    (kernels.Sampler.BY_MIXTURE, "tempered importance", "second mixture", 24_576, 0),
    (kernels.Sampler.BY_CHAINS, "chains", "chains", 0, 1),
    (kernels.Sampler.BY_CHAINS, "chains", "more chains", 0, 4),
    (kernels.Sampler.FROM_PRIOR, "smc", "islands", 16_384, 16),
    (kernels.Sampler.FROM_PRIOR, "smc", "more islands", 32_768, 64),
)


@dataclass(frozen=True, eq=False)
class Attempt:
    """One sampler's effects (rows, draws) for one subject, as the kernels lay them out.

    They are ``sound`` if they passed every check but that of the ESS.
    ``impossible`` is the share of the prior that gives parameters which the model does not allow.
    """

    effects: np.ndarray
    weighting: Weighting
    quality: Quality
    sound: bool
    impossible: float = 0.0

    def serves(self, share: float = 1.0) -> bool:
        """Return whether the draws are good enough to stand for this share of a posterior.

        Parts that all serve have an ESS of `LEAST_ESS` together.
        """
        enough = self.quality.ess >= LEAST_ESS * min(max(2 * share, 0.03), 1)
        return self.weighting.exact or (enough and (self.sound or share < NOTABLE_SHARE))


def resolve_draws(model: Model, draws: int | None) -> int:
    """Return the number of draws, in whole batches. By default it is 4,096, or twice that for many random effects."""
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

    def attempt(self, index: int, likelihood: Likelihood) -> Attempt:
        """Return the attempt at one subject, given that subject's own ``likelihood``.

        A draw that the kernels could not solve is an error.
        """
        report = self.reports[index]
        effects = self.effects[
            index, : likelihood.schedule.layout.effects + np.count_nonzero(likelihood.unseen)
        ]
        if (failed := report["failed"]) >= 0:
            faults = simulate_with_faults(likelihood.schedule, effects[None], sds=True)[2]
            raise fault_error(
                likelihood.schedule, effects[None], [x for x in faults if x[1] == failed] or faults
            )
        weighting = self.weighting.pick([index])
        quality = self.qualities[index]
        return Attempt(effects, weighting, quality, bool(report["passed"]), float(report["impossible"]))


def rounds(
    likelihood: Likelihood,
    fitter: kernels.Fitter,
    subjects: Sequence[int],
    seed: int,
    draws: int,
    share: float = 1.0,
) -> Iterator[SamplerOutput]:
    """Yield the output of each sampler in turn, on all of these subjects whom it suits and who have not yet
    finished.

    ``share`` is how much of a larger posterior the draws are likely to stand for, which the first chains go by.
    """
    ids = likelihood.cohort.records.ids
    sizes = fitter.sizes
    levels = likelihood.schedule.extents["columns"].tolist()
    spent = dict.fromkeys(subjects, 0)  # the evaluations of each who is waiting
    for number, (sampler, method, purpose, least_draws, pools) in enumerate(_SAMPLERS):
        if not spent:
            return
        chosen = [i for i in spent if _suits(sampler, sizes[i])]
        if not chosen:
            continue
        count = len(chosen)
        rows = count * (fitter.rows + 1)
        size = max(draws, least_draws)
        size += -size % max(pools * kernels.BLOCK_DRAWS, 1)
        limits.check_values(rows * size, "subjects × draws × random effects", copies=4)
        # One block for both, which the allocator then keeps between batches in place of faulting in new pages.
        memory = np.empty((rows, size))
        positions = np.array(chosen, np.int64)
        effects = memory[count:].reshape(count, fitter.rows, size)
        weights = memory[:count]
        keys = random.keys(seed, purpose, [ids[i] for i in chosen])
        points = lattice(fitter.searched), starts(fitter.searched)
        wanted = max(draws / 8, 1000) * (min(max(2 * share, 0.1), 1) if pools == 1 else 1)
        reports = fitter.fit(sampler, positions, keys, *points, pools, wanted, effects, weights)
        qualities = []
        passed = []
        stuck = []
        for index, (i, report) in enumerate(zip(chosen, reports.tolist(), strict=True)):
            ess, k, log_evidence, evidence_error, _, evaluations, failed, modes, good = report
            name = method if levels[i] else "prior"
            pareto_k = k if k > -np.inf else None
            evaluations += spent.pop(i)
            qualities.append(Quality(name, ess, pareto_k, modes, log_evidence, evaluations, evidence_error))
            if good and ess >= LEAST_ESS:
                passed.append(index)
            elif failed < 0 and any(_suits(later[0], sizes[i]) for later in _SAMPLERS[number + 1 :]):
                spent[i] = qualities[-1].evaluations
            else:
                stuck.append(index)
        spent = dict(sorted(spent.items()))
        weighting = Weighting.batched(
            weights, reports["ess"], size // kernels.CHAIN_RUNS if pools else kernels.BATCH_DRAWS
        )
        yield SamplerOutput(positions, effects, weighting, qualities, reports, passed, stuck)


def _suits(sampler: kernels.Sampler, dimensions: int) -> bool:
    least, most = kernels.SUITED_DIMENSIONS[sampler]
    return least <= dimensions <= most


def attempts(likelihood: Likelihood, seed: int, draws: int, share: float) -> Iterator[Attempt]:
    """Yield each sampler's attempt at a lone subject, until one passes."""
    for output in rounds(likelihood, likelihood.fitter(), [0], seed, draws, share):
        yield output.attempt(0, likelihood)
