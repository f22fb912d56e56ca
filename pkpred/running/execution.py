"""Runs batches of subjects on threads or on an executor, with a bounded number in flight."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pickle import PicklingError
from typing import Any, Protocol, TypeAlias

import pandas as pd

from pkpred import arguments
from pkpred.engine.threads import processors, resolve_threads, thread_pool, wait_for_any
from pkpred.errors import PkpredError
from pkpred.progress import progress

Task = Callable[[], Any]  # gives the rows of a batch, which `Execution.collect` needs as a DataFrame
Span = tuple[int, int]  # the subjects at positions first up to last

_UNKNOWN_WORKERS = 32  # an executor does not say how many it has


class DaskClient(Protocol):
    """The part of a Dask ``Client`` that is used here, so that Dask need not be imported."""

    def get_executor(self, **options: Any) -> Executor: ...


ExecutorLike: TypeAlias = Executor | DaskClient
"""Any ``concurrent.futures`` executor, or a Dask ``Client``."""


@dataclass(frozen=True)
class Job:
    """Work on ``subjects``: ``task(first, last)`` is a picklable call for a span, at best ``size`` long.

    The length of a span is a multiple of ``unit``, or else ``size``, however many workers there are.
    """

    subjects: int
    size: int
    task: Callable[[int, int], Task]
    unit: int = 1


@dataclass(frozen=True)
class Execution:
    """Where work runs, and in what pieces. None of it changes a result."""

    workers: int
    executor: Any
    batch_size: int | None
    progress: bool | None

    @classmethod
    def of(cls, threads: Any, executor: Any, batch_size: Any, progress: Any) -> "Execution":
        """Check the user's options, and settle the number of workers."""
        workers = resolve_threads(threads)
        if hasattr(executor, "get_executor"):  # a Dask client
            if executor.status != "running":
                raise PkpredError(f"executor is a Dask Client that is {executor.status}; connect a new one")
            workers = workers or max(sum(executor.nthreads().values()), _UNKNOWN_WORKERS)
            executor = executor.get_executor(pure=False)
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise PkpredError(
                f"executor is {executor!r}; it must be a concurrent.futures executor or a Dask Client"
            )
        size = None if batch_size is None else arguments.whole(batch_size, "batch_size")
        workers = workers or (processors() if executor is None else _UNKNOWN_WORKERS)
        return cls(
            workers, executor, size, None if progress is None else arguments.flag(progress, "progress")
        )

    def run(self, job: Job, spans: list[Span]) -> Iterator[tuple[Span, Any]]:
        """Yield the span and the rows of each batch of these spans, in the order that they finish."""
        count = sum(last - first for first, last in spans)
        shares = 4 if self.workers == 1 else 8 * self.workers  # so that workers finish close together
        share = min(job.size, max(16, count // shares) + job.unit - 1)
        size = self.batch_size or share - share % job.unit or job.size
        batches = _in_batches(spans, size)
        with ExitStack() as stack:
            show = stack.enter_context(progress(self.progress, " subjects"))
            done = job.subjects - count
            show(done, job.subjects)
            executor = self.executor
            if executor is None and self.workers > 1 and count > size:
                executor = stack.enter_context(thread_pool(self.workers))
            finished = _submitted(job, batches, executor, 2 * self.workers)
            stack.callback(finished.close)
            for (first, last), frame in finished:
                yield (first, last), frame
                done += last - first
                show(done, job.subjects)

    def collect(self, job: Job) -> pd.DataFrame:
        """Run the job, and return the rows of all subjects in their order."""
        frames = dict(self.run(job, [(0, job.subjects)]))
        return pd.concat([frames.pop(span) for span in sorted(frames)], ignore_index=True)


def _in_batches(spans: list[Span], size: int) -> Iterator[Span]:
    """Yield the spans in pieces of at most ``size`` subjects."""
    for first, last in spans:
        for start in range(first, last, size):
            yield start, min(start + size, last)


def _stopped(error: Exception) -> PkpredError:
    """Return the error to raise when an executor has closed, broken or cancelled its tasks."""
    cause = str(error) or "its tasks were cancelled"
    return PkpredError(f"the executor stopped; a run into a folder can be resumed: {cause}")


def _submit(executor: Any, task: Task) -> "Future[Any]":
    try:
        return executor.submit(task)
    except Exception as error:  # each kind of executor refuses work with its own class, once it has closed
        if isinstance(error, TypeError | PicklingError):
            raise
        raise _stopped(error) from error


def _submitted(job: Job, batches: Iterable[Span], executor: Any, most: int) -> Any:
    """Yield (span, rows) for each batch, with at most ``most`` tasks submitted at a time.

    Without an executor, tasks run in turn on the calling thread.
    """
    if executor is None:
        yield from ((span, job.task(*span)()) for span in batches)
        return
    in_flight: dict[Future[Any], Span] = {}
    try:
        while True:
            in_flight |= {
                _submit(executor, job.task(*span)): span for span in islice(batches, most - len(in_flight))
            }
            if not in_flight:
                return
            for future in wait_for_any(in_flight):
                yield in_flight.pop(future), future.result()
    except (BrokenExecutor, CancelledError) as error:
        raise _stopped(error) from error
    finally:
        for future in in_flight:
            future.cancel()
