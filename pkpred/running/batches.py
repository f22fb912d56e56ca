"""Fits many subjects, and hands their posteriors to some work a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pkpred.arguments import Arrays
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.compiler import compile_model
from pkpred.engine.covariates import recorded_values
from pkpred.engine.planner import Planner
from pkpred.engine.plans import Plans
from pkpred.engine.schedule import NO_PLAN, Question, build_schedule
from pkpred.errors import PkpredError
from pkpred.forecasting.amounts import of_unit_size
from pkpred.inference.batch import Batch, check_alike
from pkpred.inference.draws import Draws
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import GroupResult, fit_cohort, isolating
from pkpred.inference.likelihood import prior_names
from pkpred.inference.samplers import resolve_draws
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.kept import KeptDraws

Result = TypeVar("Result")

# Enough subjects to spread Python's cost, and few enough that their draws stay in cache.
# A batch may be half as large again.
_BATCH_SUBJECTS = 64
_BATCH_VALUES = 1_000_000
_MOST_OCCASION_VALUES = 4_000_000  # draws of the effects of a batch's occasions: 32 MB


@dataclass(frozen=True)
class Fitting:
    """How every subject is fitted. Several models are averaged by their evidence.

    With ``kept_draws`` it serves one data set, and fits each subject only once while there is room for the draws.
    """

    models: tuple[Model, ...]
    seed: int
    draws: tuple[int, ...]
    priors: tuple[float, ...]
    kept_draws: KeptDraws | None = None

    @classmethod
    def of(cls, models: Sequence[Model], seed: int, draws: int | None, drift: Any = None) -> "Fitting":
        """Check that the models can be averaged, add any variants with ``drift``, and settle each one's draws."""
        check_alike(models)
        models, priors = with_drift(models, drift)
        return cls(tuple(models), seed, tuple(resolve_draws(model, draws) for model in models), tuple(priors))

    def each_batch(
        self, records: Records, work: Callable[[Batch, np.ndarray], Result], width: float = 1
    ) -> Iterator[GroupResult[Result]]:
        """Fit the subjects a batch at a time, and yield their positions with what ``work`` makes of the batch.

        A subject whose fit or work fails is yielded alone, with the error.

        ``width`` is about how many values the work needs for each draw.
        """
        fits = list(zip(self.models, self.draws, strict=True))
        values = sum(draws * (model.random.rank + 1 + width) for model, draws in fits)
        count = len(records.ids)
        size = min(max(_BATCH_VALUES // values, 1), _BATCH_SUBJECTS)
        # The batches are of even size, since a short remainder costs as much Python as a full batch.
        batches = max(round(count / size), min(count, 1))
        for number in range(batches):
            start = count * number // batches
            batch_records = records.select(start, count * (number + 1) // batches)
            by_model = [draws * _occasion_effects(model, batch_records) for model, draws in fits]
            for first, last in _runs_within_memory(np.sum(by_model, axis=0)):
                yield from self._work_on(batch_records.select(first, last), start + first, work)

    def _work_on(
        self, records: Records, first: int, work: Callable[[Batch, np.ndarray], Result]
    ) -> Iterator[GroupResult[Result]]:
        """Fit these records, whose subjects begin at position ``first``, and yield the results of ``work``.

        Unless they are kept, the draws are freed before the next are made, which then reuse the memory.
        """
        groups = self.kept_draws.batches(records, self._fit) if self.kept_draws else self._fit(records)
        for subjects, batch in groups:
            if isinstance(batch, PkpredError):
                yield first + subjects, batch
            else:
                yield from _isolated(work, batch, first + subjects)

    def _fit(self, records: Records) -> Iterator[GroupResult[Batch]]:
        """Yield groups of subjects with their batch of draws. Subjects stay together if they do under every model."""
        fits = [
            list(fit_cohort(model, records, self.seed, draws))
            for model, draws in zip(self.models, self.draws, strict=True)
        ]
        if len(fits) == 1:
            for subjects, outcome in fits[0]:
                yield subjects, outcome if isinstance(outcome, PkpredError) else Batch.of(outcome)
            return
        labels = np.empty((len(records.ids), len(fits)), int)
        for column, groups in zip(labels.T, fits, strict=True):
            for number, (subjects, _) in enumerate(groups):
                column[subjects] = number
        for label in np.unique(labels, axis=0):
            groups = [of_model[number] for of_model, number in zip(fits, label, strict=True)]
            together = np.flatnonzero((labels == label).all(axis=1))
            yield from isolating(partial(_averaged, groups, self.priors), together)


def _occasion_effects(model: Model, records: Records) -> np.ndarray:
    """Return (subjects,) how many effects of occasions each subject has up to its last row.

    That is 0 for a subject whose records are wrong, which its fit will report.
    """

    def count(subjects: np.ndarray) -> np.ndarray:
        schedule = build_schedule(join(model, records.pick(subjects), prior_names(model)), Question.ROWS)
        return schedule.layout.kinds * schedule.extents["occasions"]

    counts = np.zeros(len(records.ids), int)
    if model.occasion.names:
        for subjects, outcome in isolating(count, np.arange(len(counts))):
            if not isinstance(outcome, PkpredError):
                counts[subjects] = outcome
    return counts


def _runs_within_memory(values: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the bounds of runs of subjects whose occasions fit in memory together.

    ``values`` is how many numbers each subject needs. Every subject of a run gets the room of the largest.
    """
    first = 0
    while first < len(values):
        needs = np.maximum.accumulate(values[first:]) * np.arange(1, len(values) - first + 1)
        last = first + max(int((needs <= _MOST_OCCASION_VALUES).sum()), 1)
        yield first, last
        first = last


def _averaged(groups: list[GroupResult[Draws]], priors: Sequence[float], subjects: np.ndarray) -> Batch:
    """Return these subjects' draws from each model's group as one batch, weighted by the models' evidence."""
    members = []
    for positions, outcome in groups:
        if isinstance(outcome, PkpredError):
            raise outcome
        members.append(outcome.pick(np.searchsorted(positions, subjects)))
    return Batch.by_evidence(members, priors)


def _isolated(
    work: Callable[[Batch, np.ndarray], Result], batch: Batch, subjects: np.ndarray
) -> Iterator[GroupResult[Result]]:
    """Yield the results of ``work`` on a batch, with each subject for whom it fails set apart."""
    return isolating(lambda chosen: work(batch.pick(np.searchsorted(subjects, chosen)), chosen), subjects)


def fill(results: Mapping[str, np.ndarray], groups: Iterable[GroupResult[Arrays]], count: int) -> np.ndarray:
    """Put each group's columns in its subjects' rows. Returns why each of the ``count`` subjects failed, or "".

    A column may be shorter than that of ``results`` on its later axes.
    """
    failures = np.full(count, "", object)
    for subjects, outcome in groups:
        if isinstance(outcome, PkpredError):
            failures[subjects] = str(outcome)
            continue
        for name, values in outcome.items():
            index: Any = (subjects, *map(slice, values.shape[1:]))
            results[name][index] = values
    return failures


def check_columns(model: Model, records: Records) -> None:
    """Raise what is wrong for every subject alike, such as a missing column."""
    nobody = records.select(0, 0)
    for name in compile_model(model, prior_names(model)).covariates:
        recorded_values(model, nobody, name)


def check_plans(model: Model, records: Any, plans: Plans) -> None:
    """Raise what is wrong with a regimen, whoever gets it. Only clock times need the records."""
    compiled = compile_model(model, prior_names(model))
    nobody = Cohort(model, compiled, records, NO_PLAN, {}, np.empty((0, 0)))
    for plan in dict.fromkeys(plans):
        Planner(nobody).rows(of_unit_size(plan))


def id_column(ids: Sequence[Any]) -> np.ndarray:
    """Return IDs as integers if they all are, and else as text, so that every batch has one type."""
    whole = set(map(type, ids)) <= {int} and max(map(abs, ids), default=0) < 2**63
    return np.array(ids, np.int64) if whole else np.array([str(id) for id in ids], object)
