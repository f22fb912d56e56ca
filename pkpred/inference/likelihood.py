"""The likelihood of a cohort's levels, ready for the kernels (src/inference/likelihood.pxi)."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.schedule import Question, Schedule, build_schedule
from pkpred.errors import ModelError, RecordsError
from pkpred.inference.occasions import OccasionPrior
from pkpred.model import Model

Watch = Callable[[int, int | None], None] | None  # told the evaluations so far, and in all if that is known

_QUICK_SLOPES = 2_000  # levels x random effects, whose fit takes about a quarter of a second


def prior_names(model: Model) -> tuple[str, ...]:
    """Return the names that a fit draws for a subject."""
    return (*model.support.names, *model.random.names)


class Stratum(NamedTuple):
    """A slice of the prior across ``axis``, a unit vector among the whitened effects.

    ``share`` is the prior probability within the slice, and ``beyond`` that past it.
    """

    axis: np.ndarray
    beyond: float
    share: float


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The levels of one subject or many, with every recorded dose taken.

    Attributes
    ----------
    rows : (levels,) each level's place in the records.
    levels : the kernels' form of them.
    unseen : (levels,) whether it is censored and its residual correlated with others, so that a fit draws it.
    point : the number of the support point that the subject is taken to have, if the model has any.
    stratum : the slice of the prior that a lone subject is kept to, if any.
    """

    cohort: Cohort
    schedule: Schedule
    rows: np.ndarray
    levels: np.ndarray
    unseen: np.ndarray
    watch: Watch
    point: int = 0
    stratum: Stratum | None = None

    @classmethod
    def of(cls, cohort: Cohort, watch: Watch = None) -> "Likelihood":
        """Make the likelihood of a cohort's levels, and refuse any level that its error model cannot take."""
        records = cohort.records
        rows = np.flatnonzero(~np.isnan(records.level))
        levels = np.empty(len(rows), kernels.LEVEL_TYPE)
        levels["value"] = records.level[rows]
        levels["censor"] = records.censor[rows]
        levels["bound"] = records.bound[rows]
        levels["output"] = cohort.rows["output"][rows]
        levels["gap"] = np.inf
        correlated = np.zeros(len(rows), bool)
        for number, (output, compiled) in enumerate(
            zip(cohort.model.outputs, cohort.compiled.outputs, strict=True)
        ):
            of_output = np.flatnonzero(levels["output"] == number)
            if len(of_output) and not compiled.measurable:
                raise ModelError(
                    records.at(
                        rows[of_output[0]], f"a level of {output.name} needs an error model; add [error]"
                    )
                )
            if compiled.logarithmic and (wrong := levels["value"][of_output] <= 0).any():
                i = rows[of_output[wrong.argmax()]]
                raise RecordsError(
                    records.at(
                        i,
                        f"DV is {records.level[i]:g}; under log error a level must be positive. "
                        "If it was below the limit of quantification, put that limit in DV and 1 in CENS",
                    )
                )
            if "correlation_time" in compiled.shape_terms:
                levels["gap"][of_output[1:]] = _gaps(cohort, rows[of_output])
            correlated[of_output] = (
                "correlation_time" in compiled.shape_terms or output.error.correlation is not None
            )
        certain = cohort.with_uncertain(False) if cohort.rows["uncertain"].any() else cohort
        unseen = correlated & (levels["censor"] != 0)
        return cls(cohort, build_schedule(certain, Question.LEVELS), rows, levels, unseen, watch)

    @property
    def is_slow(self) -> bool:
        """Whether a fit takes too long to be repeated for a check, as on a long course with occasions or drift."""
        return len(self.levels) * self.schedule.layout.effects > _QUICK_SLOPES

    def without(self, which: np.ndarray | int) -> "Likelihood":
        """Return the likelihood as if some levels had not been measured.

        They become censored below a value that nothing reaches, so that they say nothing.
        """
        levels = self.levels.copy()
        levels["value"][which] = 1e100
        levels["bound"][which] = np.nan
        levels["censor"][which] = 1
        return dataclasses.replace(self, levels=levels)

    def with_doses_taken(self, taken: np.ndarray) -> "Likelihood":
        """Return the likelihood with only the doses in the rows that ``taken`` marks; see
        `Schedule.with_doses_taken`.
        """
        return dataclasses.replace(self, schedule=self.schedule.with_doses_taken(taken))

    def fitter(self) -> kernels.Fitter:
        """Make the kernels' fitter, whose scratch memory serves one thread."""
        cohort = self.cohort
        schedule = self.schedule
        model = cohort.model
        limits.check(schedule.layout.effects, limits.FITTED_EFFECTS, "random effects up to the last level")
        levels = int(schedule.extents["columns"].max())
        limits.check(levels * schedule.layout.effects, limits.SLOPES, "levels × random effects")
        correlation = model.outputs[0].error.correlation_matrix(levels)
        try:
            factor = None if correlation is None else np.ascontiguousarray(np.linalg.cholesky(correlation))
        except np.linalg.LinAlgError:
            raise ModelError("[error] correlation is singular, so the levels have no likelihood") from None
        subject = model.random.factor
        point = np.empty(0)
        if model.support.names:
            point = np.array(model.support.points[:, self.point], float)
            subject = np.vstack([np.zeros((len(model.support.names), model.random.rank)), subject])
        fitter = kernels.Fitter(
            cohort.compiled.program, schedule.events, schedule.extents, schedule.cohort.contexts, self.levels,
            point, subject, OccasionPrior.of(cohort).factor, factor, self.watch,
        )  # fmt: skip
        if self.stratum:
            fitter.confine(*self.stratum)
        return fitter


def is_correlated(cohort: Cohort) -> bool:
    """Say whether any output has correlated residuals."""
    outputs = zip(cohort.model.outputs, cohort.compiled.outputs, strict=True)
    return any(o.error.correlation is not None or "correlation_time" in c.shape_terms for o, c in outputs)


def _gaps(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """Return the time between successive levels, which is infinite across subjects and restarts of the clock."""
    records = cohort.records
    apart = (np.diff(records.subject_index[rows]) > 0) | (np.diff(records.period[rows]) != 0)
    gaps = np.where(apart, np.inf, np.diff(records.time[rows]))
    if (gaps == 0).any():
        i = rows[1:][gaps == 0][0]
        raise RecordsError(
            records.at(
                i,
                f"a second level at {records.row_time(i)}; under correlation_time two "
                "levels at one time would have to be equal, so keep one or their mean",
            )
        )
    return gaps


def evaluate(fitter: kernels.Fitter, z: np.ndarray) -> np.ndarray:
    """Return the first subject's log-likelihood (points,) at whitened effects z (dimensions, points)."""
    out = np.empty(z.shape[1])
    fitter.evaluate(np.ascontiguousarray(z), True, out, None, None)
    return out


def unwhiten(fitter: kernels.Fitter, z: np.ndarray) -> np.ndarray:
    """Return the first subject's effects (rows, points) at whitened effects z (dimensions, points)."""
    effects = np.empty((fitter.rows, z.shape[1]))
    fitter.evaluate(np.ascontiguousarray(z), True, np.empty(z.shape[1]), effects, None)
    return effects


def detail(fitter: kernels.Fitter, effects: np.ndarray, levels: int) -> np.ndarray:
    """Return (4, levels, points) each level's latent value, SD, residual over that SD, and log-likelihood.

    The last is given the earlier levels, and is NaN at a point that the model cannot evaluate.
    """
    out = np.empty((4, levels, effects.shape[1]))
    fitter.evaluate(np.ascontiguousarray(effects), False, np.empty(effects.shape[1]), None, out)
    return out


def subject_detail(
    likelihood: Likelihood, subject: int, inputs: np.ndarray, taken: Mapping[int, np.ndarray]
) -> np.ndarray:
    """Return the `detail` of one subject's levels. ``taken`` says which draws have each of its doubted doses."""
    extents = likelihood.schedule.extents[subject : subject + 1]
    if not taken:
        alone = dataclasses.replace(
            likelihood, schedule=dataclasses.replace(likelihood.schedule, extents=extents)
        )
        return detail(alone.fitter(), inputs, int(extents["columns"][0]))
    records = likelihood.cohort.records
    details = np.empty((4, len(likelihood.levels), inputs.shape[1]))
    scenarios, numbers = np.unique(list(taken.values()), axis=1, return_inverse=True)
    for number, flags in enumerate(scenarios.T):
        missed = np.isin(records.row, np.array(list(taken))[flags == 0])
        chosen = numbers.ravel() == number
        details[..., chosen] = subject_detail(
            likelihood.with_doses_taken(~missed), subject, inputs[:, chosen], {}
        )
    return details
