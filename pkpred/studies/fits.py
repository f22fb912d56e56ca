"""Posteriors of many subjects: together where the kernels can serve them so, and else one at a time.

`Together` and `Alone` answer the same questions with the same numbers, so a caller writes its work once.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort, join, planned_rows
from pkpred.engine.compiler import compile_model
from pkpred.engine.schedule import Question, Schedule, build_schedule, check_start, check_times
from pkpred.engine.simulation import input_rows, simulate_with_faults
from pkpred.errors import PkpredError
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.forecast import forecast
from pkpred.forecasting.future import Future
from pkpred.forecasting.noise import Noise
from pkpred.inference.fit import fit
from pkpred.inference.likelihood import Likelihood, prior_names
from pkpred.inference.posterior import Posterior
from pkpred.inference.sample import draw_inputs, fresh_effects
from pkpred.inference.samplers import acceptable, quick_fits
from pkpred.inference.weighting import Weighting
from pkpred.model import Model
from pkpred.records import Records
from pkpred.studies.curves import Curves, Plans, plan_rows
from pkpred.studies.screen import suspicious

Columns = dict[str, np.ndarray]

# Enough subjects to spread Python's cost, and few enough that their draws stay in cache.
_MOST_TOGETHER = 32
_MOST_VALUES = 1_000_000


@dataclass(frozen=True)
class Fitting:
    """How every subject is fitted, and which output is forecast."""

    model: Model
    seed: int
    draws: int
    output: str | None = None

    @property
    def output_index(self) -> int:
        return self.model.output_index(self.output)


def any_row(records: Records, rows: np.ndarray) -> np.ndarray:
    """(subjects,) whether any of a subject's rows is marked."""
    return np.logical_or.reduceat(rows, records.offsets[:-1])


def with_occasions(schedule: Schedule, effects: np.ndarray, known: np.ndarray, seed: int) -> np.ndarray:
    """Inputs (subjects, rows, draws): ``effects``, then the prior's past the ``known`` occasions."""
    cohort, rows = schedule.cohort, input_rows(schedule)
    kinds, lasting = cohort.compiled.occasion_effects, len(cohort.compiled.inputs)
    if not kinds:
        return effects
    inputs = np.zeros((len(effects), rows, effects.shape[2]))
    order = [cohort.model.occasion.names.index(name) for name in kinds]
    for subject, (id, needed) in enumerate(
        zip(cohort.records.ids, schedule.extents["occasions"], strict=True)
    ):
        first = min(known[subject], needed)
        kept = lasting + first * len(kinds)
        inputs[subject, :kept] = effects[subject, :kept]
        for occasion in range(first, needed):
            fresh = fresh_effects(cohort.model, seed, id, occasion, occasion + 1, effects.shape[2])[0]
            inputs[subject, lasting + occasion * len(kinds) :][: len(kinds)] = fresh[order]
    return inputs


@dataclass(frozen=True, eq=False)
class Together:
    """The quick fits of several subjects. ``lost`` (subjects,) marks those whose numbers mean nothing,
    and grows as questions are asked: they must be done again `Alone`."""

    fitting: Fitting
    likelihood: Likelihood
    effects: np.ndarray
    weighting: Weighting
    reports: np.ndarray
    lost: np.ndarray

    @classmethod
    def of(cls, fitting: Fitting, records: Records) -> "Together":
        cohort = join(fitting.model, records, prior_names(fitting.model))
        likelihood = Likelihood.of(cohort)
        effects, weights, reports = quick_fits(likelihood.fitter(), records.ids, fitting.seed, fitting.draws)
        lost = ~acceptable(reports, fitting.draws) | any_row(records, records.taken < 1)
        weights[lost], effects[lost], reports["ess"][lost] = 1 / fitting.draws, 0, fitting.draws
        weighting = Weighting.batched(weights, reports["ess"], kernels.BATCH_DRAWS)
        return cls(fitting, likelihood, effects, weighting, reports, lost)

    @property
    def cohort(self) -> Cohort:
        return self.likelihood.cohort

    def _inputs(self, schedule: Schedule) -> np.ndarray:
        known = self.likelihood.schedule.extents["occasions"]
        return with_occasions(schedule, self.effects, known, self.fitting.seed)

    def findings(self, *, check: bool) -> np.ndarray:
        """(subjects,) their codes. Those who need every check, as all do with ``check``, are lost."""
        cohort = self.cohort
        first = np.s_[..., : kernels.BATCH_DRAWS]  # one lattice gives the mean well enough
        self.lost[check | suspicious(self.likelihood, self.effects[first], self.weighting.weights[first])] = (
            True
        )
        outside = np.zeros(len(cohort.contexts), bool)
        ranged = cohort.compiled.range_values(cohort.covariates, len(outside))
        for (_, covariate), values in zip(cohort.compiled.ranges, ranged, strict=True):
            low, high = covariate.studied or (-np.inf, np.inf)
            outside |= (values < low) | (values > high)
        return np.where(any_row(cohort.records, outside[cohort.rows["context"]]), "covariate_range", "")

    def quality(self) -> Columns:
        records, reports = self.cohort.records, self.reports
        return {
            "method": np.where(any_row(records, ~np.isnan(records.level)), "importance", "prior"),
            "ess": reports["ess"],
            "pareto_k": np.where(reports["pareto_k"] > -np.inf, reports["pareto_k"], np.nan),
            "log_evidence": reports["log_evidence"],
        }

    def _check(self, times: np.ndarray, planned: np.ndarray) -> None:
        """Lose the subjects whose past the question would rewrite; alone, they get the reason."""
        records = self.cohort.records
        starts = np.full(len(records.ids), np.inf)
        if len(planned) and planned["subject"][0] < 0:
            starts[:] = planned["time"][0]
        else:
            np.minimum.at(starts, planned["subject"], planned["time"])
        late = records.time > starts.repeat(np.diff(records.offsets)) - 1e-6
        for subject in np.flatnonzero(
            any_row(records, (late & ~np.isnan(records.level)) | (records.period > 0))
        ):
            own = records.select(int(subject), int(subject) + 1)
            try:
                check_times(own, times[subject % len(times)])
                if starts[subject] < np.inf:
                    check_start(own, starts[subject])
            except PkpredError:
                self.lost[subject] = True

    def _simulate(self, times: np.ndarray, plans: Plans, noisy: bool) -> tuple[np.ndarray, np.ndarray | None]:
        planned, times = plan_rows(self.cohort, plans), np.ascontiguousarray(times)
        self._check(times, planned)
        schedule = build_schedule(
            self.cohort, Question.TIMES, times=times, output=self.fitting.output_index, planned=planned
        )
        values, sds, faults = simulate_with_faults(schedule, self._inputs(schedule), sds=noisy)
        self.lost[[fault[0] for fault in faults]] = True
        for part in (values,) if sds is None else (values, sds):
            part.reshape(len(self.lost), -1)[self.lost] = 1
        return values, sds

    def forecast(self, times: np.ndarray, plans: Plans) -> list[Distribution]:
        """Latent and, if there is an error model, measured values: each subject's times (subjects, times)."""
        index, draws = self.fitting.output_index, self.fitting.draws
        output, unit = self.cohort.compiled.outputs[index], self.fitting.model.outputs[index].unit
        own_sds = output.measurable and output.scale is None
        latent, sds = self._simulate(times, plans, own_sds)
        parts = [Distribution("latent", unit, latent, self.weighting)]
        scale = sds if own_sds else output.scale
        if output.measurable and scale is not None:
            df = output.shape({}, draws)[0] if output.shape_terms else None
            noise = Noise(scale, df, np.ones(draws) if output.logarithmic else None, times.ravel(), 0)
            parts.append(Distribution("measured", unit, latent, self.weighting, noise=noise))
        return parts

    def curves(self, *, varied: bool) -> Curves:
        """The posteriors' curves. ``varied`` says that something else, such as an MIC, differs by draw."""
        return Curves(self.cohort, self.weighting.weights, self._inputs, np.full(len(self.lost), "", object))

    def give_up(self, failures: np.ndarray) -> None:
        """Lose the subjects that have a reason (subjects,)."""
        self.lost[failures != ""] = True


@dataclass(frozen=True, eq=False)
class Alone:
    """One subject's posterior, by `fit` itself."""

    fitting: Fitting
    posterior: Posterior

    @property
    def cohort(self) -> Cohort:
        return self.posterior.cohort

    def quality(self) -> Columns:
        found = dataclasses.asdict(self.posterior.quality)
        numbers = {name: np.array([found[name]], float) for name in ("ess", "pareto_k", "log_evidence")}
        return {"method": np.array([found["method"]]), **numbers}

    def findings(self, *, check: bool) -> np.ndarray:
        found = self.posterior.findings if check or self._suspicious() else self.cohort.range_findings()
        return np.array([", ".join(dict.fromkeys(finding.code for finding in found))])

    def _suspicious(self) -> bool:
        """By the screen; or in any case, if the posterior is not of the plain kind that it describes."""
        posterior, sample = self.posterior, self.posterior.sample
        odd = posterior.notes or (posterior.quality.modes or 1) > 1 or (posterior.records.taken < 1).any()
        if odd or not _can_share(self.fitting):
            return True
        likelihood = Likelihood.of(self.cohort)
        effects = draw_inputs(sample, likelihood.schedule, self.fitting.seed)
        return bool(suspicious(likelihood, effects, sample.weighting.weights)[0])

    def forecast(self, times: np.ndarray, plans: Plans) -> list[Distribution]:
        found = forecast(self.posterior, times[0], plans[0], self.fitting.seed, 1, output=self.fitting.output)
        return [found.latent, found.measured] if found.source.measurable else [found.latent]

    def curves(self, *, varied: bool) -> Curves:
        seed = self.fitting.seed
        future = Future.of(
            self.posterior,
            None,
            seed=seed,
            threads=1,
            output=self.fitting.output,
            adherence=None,
            covariates=None,
            random_times=varied,  # an exact posterior is then repeated
        )
        sample = future.branches[0].sample
        inputs = partial(draw_inputs, sample, seed=seed)
        return Curves(self.cohort, sample.weighting.weights, inputs, np.full(1, "", object))

    def give_up(self, failures: np.ndarray) -> None:
        if failures[0]:
            raise PkpredError(failures[0])


Fits = Together | Alone


def _can_share(fitting: Fitting) -> bool:
    """Whether subjects' draws have one shape, and their residuals one distribution and no memory."""
    model = fitting.model
    outputs = zip(model.outputs, compile_model(model, prior_names(model)).outputs, strict=True)
    plain = all(
        output.error.correlation is None
        and "correlation_time" not in compiled.shape_terms
        and not compiled.shape.names
        for output, compiled in outputs
    )
    return plain and model.random.rank > 0 and not model.support.names


def isolate(attempt: Callable[[int, int], Any], first: int, last: int) -> dict[int, str]:
    """Attempt a span of subjects, halving it where that fails. Returns why some fail on their own."""
    try:
        attempt(first, last)
    except PkpredError as error:
        if last - first == 1:
            return {first: str(error)}
        middle = (first + last) // 2
        return isolate(attempt, first, middle) | isolate(attempt, middle, last)
    return {}


def fit_each(
    fitting: Fitting,
    records: Records,
    work: Callable[[Fits, slice], Mapping[str, np.ndarray]],
    results: Columns,
    *,
    width: int = 1,
    alone: bool = False,
) -> np.ndarray:
    """Fit every subject, and fill ``results`` with what ``work`` makes of the fits of a slice of them.

    Arrays have subjects on their first axis; a second may be shorter than that of ``results``. ``width``
    is about how many values ``work`` needs for each draw, and ``alone`` gives every subject a
    `Posterior`. Returns why each subject failed, or ""; the results of those are left as they were.
    """
    count = len(records.ids)
    failures, waiting = np.full(count, "", object), np.ones(count, bool)

    def store(found: Mapping[str, np.ndarray], first: int, kept: np.ndarray) -> None:
        places = first + np.flatnonzero(kept)
        for name, values in found.items():
            index: Any = (places, *map(slice, values.shape[1:]))
            results[name][index] = values[kept]
        waiting[places] = False

    def together(first: int, last: int) -> None:
        fits = Together.of(fitting, records.select(first, last))
        store(work(fits, slice(first, last)), first, ~fits.lost)

    size = _MOST_VALUES // (fitting.draws * (fitting.model.random.rank + 1 + width))
    size = min(max(size, 1), _MOST_TOGETHER)
    for first in range(0, count if _can_share(fitting) and not alone else 0, size):
        isolate(together, first, min(first + size, count))
    for subject in np.flatnonzero(waiting).tolist():
        try:
            own = records.select(subject, subject + 1)
            posterior = fit(fitting.model, own, fitting.seed, draws=fitting.draws)
            store(work(Alone(fitting, posterior), slice(subject, subject + 1)), subject, np.ones(1, bool))
        except PkpredError as error:
            failures[subject] = str(error)
    return failures


def check_columns(model: Model, records: Records) -> None:
    """Raise what is wrong for every subject alike, such as a missing column."""
    nobody = records.select(0, 0)
    for name in compile_model(model, prior_names(model)).covariates:
        nobody.numbers(name, unit=model.covariates[name].unit)


def check_plans(model: Model, records: Any, plans: Plans) -> None:
    """Raise what is wrong with a regimen, whoever gets it. Only clock times need the records."""
    compiled = compile_model(model, prior_names(model))
    nobody = Cohort(model, compiled, records, np.empty(0), {}, np.empty((0, 0)))
    for plan in dict.fromkeys(plans):
        planned_rows(nobody, plan)


def id_column(ids: Sequence[Any]) -> np.ndarray:
    """IDs as integers if they all are, and else as text, so that every batch has one type."""
    whole = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    return np.array(ids, np.int64) if whole else np.array([str(id) for id in ids], object)
