"""Seeds, and the counter-based streams that hang on them (src/numerics/random.pxi)."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred._kernels import kernels


def resolve_seed(seed: Any) -> int:
    """Return a seed as an int, from a whole number or its digits. None draws a fresh one."""
    if seed is None:
        return secrets.randbits(53)
    if isinstance(seed, str) and seed.isdecimal() and len(seed) < 100:
        return int(seed)
    return seed if type(seed) is int and seed >= 0 else arguments.whole(seed, "seed", least=0)


def key(seed: int, purpose: str, subject: Any = "") -> int:
    """Return the 64-bit key of one use of one seed for one subject."""
    return int.from_bytes(hashlib.blake2b(f"{seed}\0{purpose}\0{subject}".encode(), digest_size=8).digest())


def keys(seed: int, purpose: str, subjects: Iterable[Any]) -> np.ndarray:
    """Return the key of one use of one seed for each of these subjects."""
    return np.array([key(seed, purpose, subject) for subject in subjects], np.uint64)


def time_streams(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a stream for each time, and how many equal times come before it in its row.

    A time has the same stream whichever others are asked for.
    """
    streams = (np.round(times, 9) + 0.0).view(np.uint64)
    order = np.argsort(streams, kind="stable")
    ordered = np.take_along_axis(streams, order, -1)
    place = np.arange(times.shape[-1])
    is_new = np.diff(ordered, prepend=~ordered[..., :1]) != 0
    repeats = np.empty(times.shape, np.uint32)
    np.put_along_axis(repeats, order, place - np.maximum.accumulate(place * is_new, axis=-1), -1)
    return streams, repeats


def _deviates(keys: Any, streams: Any, draws: int | range, repeats: Any, normal: bool) -> np.ndarray:
    keys = np.asarray(keys, np.uint64)
    streams = np.asarray(streams, np.uint64)
    shape = np.broadcast(keys, streams).shape

    def flat(values: Any, dtype: type) -> np.ndarray:
        return np.full(shape, values, dtype).reshape(-1)

    draws = draws if isinstance(draws, range) else range(draws)
    repeats = flat(0 if repeats is None else repeats, np.uint32)
    out = np.empty((len(repeats), len(draws)))
    kernels.deviates(flat(keys, np.uint64), flat(streams, np.uint64), repeats, normal, out, draws.start)
    return out.reshape(*shape, len(draws))


def normals(keys: Any, streams: Any, draws: int | range, repeats: Any = None) -> np.ndarray:
    """Return standard normal deviates (..., draws), where ... is the shape of keys and streams broadcast together.

    A range of draws starts on a whole block.
    """
    return _deviates(keys, streams, draws, repeats, True)


def uniforms(keys: Any, streams: Any, draws: int | range, repeats: Any = None) -> np.ndarray:
    """Return deviates (..., draws) that are uniform between 0 and 1, with keys and streams as for `normals`."""
    return _deviates(keys, streams, draws, repeats, False)
