"""Evenly spread points: the lattice that proposals are drawn on, and the starts of the mode search."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from pkpred._kernels import kernels


def _rounded(dimensions: int) -> int:
    """Round a number of dimensions up to a power of two.

    More dimensions leave the earlier ones of the lattice and the starts unchanged, so a few sizes serve every
    need.
    """
    return max(8, 1 << (dimensions - 1).bit_length())


def lattice(dimensions: int) -> np.ndarray:
    """Return the step of a rank-1 lattice of BATCH_DRAWS points in the unit cube, for at least these dimensions."""
    return _lattice(_rounded(dimensions))


def starts(dimensions: int) -> np.ndarray:
    """Return the mode search's starts (at least these dimensions, SEARCH_STARTS): zero, and points over two prior
    SDs.
    """
    return _starts(_rounded(dimensions))


@lru_cache
def _lattice(dimensions: int) -> np.ndarray:
    """Choose the lattice's step a component at a time, to minimise the error on smooth periodic functions.

    The method is that of Sloan and Reztsov (2002). A leading component of 1 is implied: it chooses the part of
    the proposal.
    """
    size = kernels.BATCH_DRAWS
    candidates = np.arange(1, size // 2, 2)
    x = np.outer(candidates, np.arange(size)) % size / size
    bernoulli = 2 * np.pi**2 * (x * x - x + 1 / 6)
    product = 1 + 0.2 * bernoulli[0]
    chosen = [0]
    for dimension in range(dimensions):
        errors = (bernoulli * product).sum(axis=1)
        errors[chosen[-100:]] = np.inf  # a repeated component would tie two dimensions together
        chosen.append(int((errors / product.sum()).round(10).argmin()))
        product = product * (1 + 0.2 / (1 + dimension / 4) * bernoulli[chosen[-1]])
    return candidates[chosen[1:]] / size


@lru_cache
def _starts(dimensions: int) -> np.ndarray:
    """Return starts from a Kronecker sequence on the roots of primes, each point followed by its mirror image."""
    primes = [n for n in range(2, 10 * dimensions) if all(n % k for k in range(2, int(n**0.5) + 1))]
    count = kernels.SEARCH_STARTS
    uniforms = (0.5 + np.outer(np.sqrt(primes[:dimensions]), (np.arange(count) + 1) // 2)) % 1
    normals = np.vectorize(NormalDist().inv_cdf)(uniforms.clip(0.01, 0.99))
    return np.ascontiguousarray(2 * normals * np.resize([1, -1], count))
