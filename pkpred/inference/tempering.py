"""Sequential Monte Carlo from the prior to the posterior, for when the modes do not describe it."""

from dataclasses import dataclass

import numpy as np

from pkpred._kernels import kernels
from pkpred.inference.likelihood import evaluate

PARTICLES = 1024
_MOST_STAGES = 200


@dataclass(frozen=True, eq=False)
class Particles:
    """Equally weighted whitened effects (dimensions, PARTICLES), and the log marginal likelihood."""

    z: np.ndarray
    log_evidence: float
    evaluations: int


def temper(fitter: kernels.Fitter, key: int, *, jumps: float) -> Particles | None:
    """Raise the likelihood's power by steps that halve the effective sample size; None if it is zero throughout.

    After each step particles move until they have made ``jumps`` accepted moves on average.
    """
    generator = np.random.Generator(np.random.Philox(key=key))
    z = generator.standard_normal((fitter.dimensions, 4 * PARTICLES))
    likelihood, power, evidence, evaluations = evaluate(fitter, z), 0.0, 0.0, z.shape[1]
    if not np.isfinite(likelihood).any():
        return None
    sizes = np.array([2.38 / np.sqrt(2 * len(z)), 0.7])
    for _ in range(_MOST_STAGES):
        step = _next_step(likelihood, 1 - power)
        weights = np.exp(step * (likelihood - likelihood.max()))
        evidence += step * likelihood.max() + np.log(weights.mean())
        power = 1.0 if step == 1 - power else power + step
        cumulative = weights.cumsum()
        index = np.searchsorted(
            cumulative, (np.arange(PARTICLES) + generator.random()) * cumulative[-1] / PARTICLES
        )
        z, likelihood = z[:, index], likelihood[index]
        evaluations += PARTICLES * _move(
            fitter, generator, z, likelihood, power, sizes, jumps * (2 if power == 1 else 1)
        )
        if power == 1:
            return Particles(z, float(evidence), evaluations)
    return None


def _next_step(likelihood: np.ndarray, remaining: float) -> float:
    below = likelihood[np.isfinite(likelihood)] - likelihood.max()

    def enough(step: float) -> bool:
        weights = np.exp(step * below)
        return bool(weights.sum() ** 2 >= 0.5 * len(below) * (weights * weights).sum())

    if enough(remaining):
        return remaining
    low, high = -700.0, np.log(remaining)
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if enough(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def _move(
    fitter: kernels.Fitter,
    generator: np.random.Generator,
    z: np.ndarray,
    likelihood: np.ndarray,
    power: float,
    sizes: np.ndarray,
    jumps: float,
) -> int:
    """Metropolis moves in place, tuning ``sizes``; returns how many rounds it took.

    Differential evolution follows ridges and hops between modes. Crank-Nicolson steps about a fitted
    normal keep their pace in many dimensions. The two alternate.
    """
    mean = z.mean(axis=1, keepdims=True)
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(z)) + 1e-12 * np.eye(len(z)))
    inverse = np.linalg.inv(factor)
    accepted = 0.0
    for rounds in range(1, int(12 * jumps) + 1):
        kind = rounds % 2
        if kind == 0:
            first, second = generator.integers(PARTICLES, size=(2, PARTICLES))
            reach = np.where(
                generator.random(PARTICLES) < 0.1, 1.0, sizes[0] * generator.exponential(size=PARTICLES)
            )
            trial, correction = z + reach * (z[:, first] - z[:, second]), 0.0
        else:
            now = inverse @ (z - mean)
            then = np.sqrt(1 - sizes[1] ** 2) * now + sizes[1] * generator.standard_normal(z.shape)
            trial, correction = mean + factor @ then, 0.5 * (then * then - now * now).sum(axis=0)
        proposed = evaluate(fitter, trial)
        gain = power * (proposed - likelihood) + 0.5 * (z * z - trial * trial).sum(axis=0) + correction
        passed = -generator.exponential(size=PARTICLES) < gain
        np.copyto(z, trial, where=passed)
        np.copyto(likelihood, proposed, where=passed)
        sizes[kind] = min(sizes[kind] * np.exp(passed.mean() - 0.25), 1.0)
        accepted += passed.mean()
        if accepted >= jumps:
            break
    return rounds


def clusters(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means (k, d) and Cholesky factors (k, d, d) to start a mixture: halve the widest cluster until there
    are eight, or as many as the particles can support."""
    size = len(z)
    groups = [z]
    while len(groups) < min(8, PARTICLES // (4 * size * size + 20)):
        groups.sort(key=lambda group: group.var(axis=1).sum() * (group.shape[1] > 8 * size))
        centred = groups[-1] - groups[-1].mean(axis=1, keepdims=True)
        side = np.linalg.eigh(centred @ centred.T)[1][:, -1] @ centred > 0
        if side.all() or not side.any():
            break
        groups[-1:] = groups[-1][:, side], groups[-1][:, ~side]
    groups.sort(key=lambda group: -group.var(axis=1).sum())
    whole = np.atleast_2d(np.cov(z))
    covariances = [
        np.atleast_2d(np.cov(group, ddof=0)) + 1e-3 * whole + 1e-12 * np.eye(size) for group in groups
    ]
    return np.array([group.mean(axis=1) for group in groups]), np.linalg.cholesky(covariances)
