"""Runs a kernel over chunks of its work, on a pool made for the call: a lasting one would hang after a fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pkpred import arguments

Result = TypeVar("Result")

# Work is counted in about nanoseconds. Chunks are short, so that Ctrl-C is answered quickly.
_CHUNK = 2e7
_WORTH_A_THREAD = 1e6


def resolve_threads(threads: Any) -> int | None:
    """A number of threads as given; None means as many as there are processors."""
    return None if threads is None else arguments.whole(threads, "threads")


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chunks(
    function: Callable[[int, int], Result], count: int, cost: float, threads: int | None, *, unit: int = 1
) -> list[Result]:
    """``function(first, last)`` over ``count`` items of ``cost`` each, in chunks of whole ``unit``s."""
    work = count * cost
    if work < 2 * _WORTH_A_THREAD:
        return [function(0, count)]
    workers = int(min(threads or processors(), work / _WORTH_A_THREAD, 256))
    chunks = workers * -(-work // (_CHUNK * workers))
    if workers > 1:  # several each, so that a thread on a slower or busier core takes fewer
        chunks = max(chunks, workers * min(8, work // (_WORTH_A_THREAD * workers)))
    size = unit * int(-(-count // (chunks * unit)))
    firsts = range(0, count, size)
    lasts = [min(first + size, count) for first in firsts]
    if workers == 1 or len(firsts) == 1:
        return list(map(function, firsts, lasts))
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(function, firsts, lasts))
    finally:
        pool.shutdown(cancel_futures=True)
