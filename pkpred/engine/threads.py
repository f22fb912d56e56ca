"""Runs a kernel over chunks of its work, on a pool made for the call: a lasting one would hang after a fork."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from pkpred import arguments
from pkpred._kernels import kernels

Result = TypeVar("Result")

# Work is counted in about nanoseconds. Chunks are short, so that Ctrl-C is answered quickly.
_CHUNK = 2e7
_WORTH_A_THREAD = 1e6
_MOST_THREADS = 256


def resolve_threads(threads: Any) -> int | None:
    """Check a number of threads and return it. None, which means one for each processor, stays None."""
    return None if threads is None else arguments.whole(threads, "threads")


def processors() -> int:
    """Return how many processors this process may use: those of its affinity, within its control groups' quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """Return the least quota, in processors, of this process's Linux control group and those above it."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return math.inf
    quotas = [math.inf]
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):  # version 2 names none
            group = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / controllers
            quotas += [_quota_of(mount / level) for level in (group, *group.parents)]
    return min(quotas)


def _quota_of(group: Path) -> float:
    """Return one control group's quota in processors, from the files of version 2 or 1; infinity if it has none."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
        except (OSError, ValueError):  # no such file, or the quota "max"
            continue
        if quota > 0 and period > 0:
            return quota / period
    return math.inf


def stop_when(abandoned: Event) -> None:
    """Make the kernels give up their walks on this thread once the event is set."""
    kernels.THREAD.abandoned = abandoned


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Lend a pool whose kernels give up their walks when it is left, since only the main thread hears Ctrl-C."""
    abandoned = Event()
    pool = ThreadPoolExecutor(min(workers, _MOST_THREADS), initializer=stop_when, initargs=(abandoned,))
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def wait_for_any(futures: Collection[Future[Result]]) -> set[Future[Result]]:
    """Return the futures that are done, as soon as any is.

    It waits a tenth of a second at a time, because on Windows Ctrl-C is not heard until a wait ends.
    """
    while True:
        if done := wait(futures, 0.1, FIRST_COMPLETED).done:
            return done


def run_chunks(
    function: Callable[[int, int], Result], count: int, cost: float, threads: int | None, *, unit: int = 1
) -> list[Result]:
    """Return the results of ``function(first, last)`` for chunks of ``count`` items, each of which costs ``cost``.

    Chunks are of whole ``unit``s, and run on several threads if the work is worth it.
    """
    work = count * cost
    if work < 2 * _WORTH_A_THREAD:
        return [function(0, count)]
    workers = int(min(threads or processors(), work / _WORTH_A_THREAD, _MOST_THREADS))
    chunks = workers * -(-work // (_CHUNK * workers))
    if workers > 1:  # several each, so that a thread on a slower or busier core takes fewer
        chunks = max(chunks, workers * min(8, work // (_WORTH_A_THREAD * workers)))
    size = unit * int(-(-count // (chunks * unit)))
    firsts = range(0, count, size)
    lasts = [min(first + size, count) for first in firsts]
    if workers == 1 or len(firsts) == 1:
        return list(map(function, firsts, lasts))
    with thread_pool(workers) as pool:
        futures = [pool.submit(function, first, last) for first, last in zip(firsts, lasts, strict=True)]
        return [wait_for_any([future]).pop().result() for future in futures]
