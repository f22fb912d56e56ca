"""Each local patient's posterior draws, as the statistics by which they can be reweighted for another model.

The joint density of a patient's effects and levels is an exponential family in the moves: its log is a draw's
statistics times the `coefficients` of the moves. For a residual that holds exactly if it is normal and not censored,
and otherwise to second order about the model that the draws were made under.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pkpred import limits
from pkpred.adaptation.moves import FreeEffects, Movable
from pkpred.engine import random
from pkpred.engine.cohort import join
from pkpred.errors import ModelError, PkpredError
from pkpred.inference.batch import Batch
from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import Likelihood, prior_names, subject_detail
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.batches import Fitting
from pkpred.running.execution import Execution, Job

_MOST_STATISTICS = 5_000_000  # of all patients together, which sets how many draws each keeps
_LEAST_DRAWS = 256
_MOST_DRAWS = 4096
_PROBE = 0.05  # how far the log of each residual's size is moved either way, to find its statistics
_UNEXPLAINED_SDS = 3.5  # SDs above no drug at all, from which a level shows that a dose is missing


class PatientDraws(NamedTuple):
    """What one patient's posterior contributes to the learning.

    Attributes
    ----------
    statistics : (statistics, draws) for draws of equal weight.
    ess : the effective sample size of the fit that the draws were taken from.
    levels : how many of the patient's levels count.
    """

    statistics: np.ndarray
    ess: float
    levels: int


@dataclass(frozen=True, eq=False)
class LocalDraws:
    """The draws of the patients who could be fitted under the model that the moves ``anchor`` make.

    Attributes
    ----------
    subjects : (patients,) their positions in the records.
    statistics, ess, levels : those of `PatientDraws`, with a first axis for the patients.
    failures : the error of each other subject, by position.
    """

    anchor: np.ndarray
    subjects: np.ndarray
    statistics: np.ndarray
    ess: np.ndarray
    levels: np.ndarray
    failures: dict[int, PkpredError]


def check_residuals(model: Model, records: Records) -> None:
    """Refuse censored levels under correlated residuals, whose likelihood the draws of the effects do not settle."""
    errors = [output.error for output in model.outputs]
    correlated = any(error.correlation is not None or "correlation_time" in error.terms for error in errors)
    if records.censor.any() and correlated:
        cause = (
            f"this level is censored, and adapt cannot learn from such levels under the correlated residuals of model "
            f"{model.name}; take the correlation out of its [error]"
        )
        raise ModelError(records.at(int(np.flatnonzero(records.censor)[0]), cause))


def coefficients(movable: Movable, moves: np.ndarray) -> np.ndarray:
    """Return (..., statistics) what multiplies each statistic in the log density, for moves (..., moves)."""
    shifts, of_random, of_occasions, of_residuals = movable.split(moves)
    return np.concatenate(
        [
            *_normal_coefficients(movable.random, shifts, of_random),
            *_normal_coefficients(movable.occasion, None, of_occasions),
            -of_residuals,
            -0.5 * np.exp(-2 * of_residuals),
        ],
        axis=-1,
    )


def _normal_coefficients(
    effects: FreeEffects, shifts: np.ndarray | None, log_factors: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the coefficients of the products of pairs of effects; of the effects, if they can shift; and of their
    count.
    """
    precision = effects.precision * np.exp(-log_factors[..., :, None] - log_factors[..., None, :])
    rows, columns = effects.pairs
    yield np.where(rows == columns, -0.5, -1) * precision[..., rows, columns]
    constant = -log_factors
    if shifts is not None:
        pull = (precision @ shifts[..., None])[..., 0]
        yield pull
        constant = constant - 0.5 * pull * shifts
    yield constant.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Fitter:
    """A picklable call that fits patients under one model, and keeps ``draw_count`` draws of each.

    The ``probes`` are that model with every residual a little smaller, and a little larger.
    """

    movable: Movable
    anchor: np.ndarray
    fitting: Fitting
    probes: tuple[Model, ...]
    draw_count: int

    def __call__(self, records: Records) -> list[PatientDraws | PkpredError]:
        patients: dict[int, PatientDraws | PkpredError] = {}
        for subjects, outcome in self.fitting.each_batch(records, self._batch_draws):
            outcomes = [outcome] if isinstance(outcome, PkpredError) else outcome
            patients.update(zip(subjects.tolist(), outcomes, strict=True))
        return [patients[subject] for subject in range(len(patients))]

    def _batch_draws(self, batch: Batch, _: np.ndarray) -> list[PatientDraws]:
        (draws,) = batch.members
        probed = [join(model, batch.records, prior_names(model)) for model in self.probes]
        likelihoods = [Likelihood.of(cohort) for cohort in (draws.cohort, *probed)]
        return [self._patient_draws(draws, subject, likelihoods) for subject in range(len(batch))]

    def _patient_draws(self, draws: Draws, subject: int, likelihoods: list[Likelihood]) -> PatientDraws:
        """Resample one patient's draws, and return their statistics. ``likelihoods`` are the model's and the
        probes'.
        """
        records = draws.cohort.records
        weighting = draws.weighting.pick([subject])
        chosen = weighting.resample(self.draw_count, random.key(draws.seed, "adapt", records.ids[subject]))
        effects = draws.values[subject].take(chosen, axis=1)
        extent = likelihoods[0].schedule.extents[subject]
        by_occasion = np.empty((0, len(self.movable.occasion.names), self.draw_count))
        is_fitted = np.empty(0, bool)
        if draws.known.size:
            by_occasion = draws.occasions[subject, : extent["occasions"]].take(chosen, axis=2)
            is_fitted = draws.known[subject, : extent["occasions"], 0]
        inputs = np.vstack([effects, *by_occasion])
        taken = {row: flags[chosen] for row, flags in draws.taken.items()}
        residuals, levels = self._residual_statistics(likelihoods, subject, inputs, taken)
        statistics = np.vstack([*self._effect_statistics(effects, by_occasion[is_fitted]), residuals])
        return PatientDraws(statistics, float(weighting.ess[0]), levels)

    def _effect_statistics(self, effects: np.ndarray, by_occasion: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the statistics of effects (names, draws) and (occasions, kinds, draws), in the source's SDs."""
        lasting = self.movable.random
        changing = self.movable.occasion
        shifts = self.anchor[: len(lasting.free)]
        standard = effects[lasting.free] / lasting.sds[:, None] + shifts[:, None]
        yield standard[lasting.pairs[0]] * standard[lasting.pairs[1]]
        yield standard
        yield np.ones(self.draw_count)
        standard = by_occasion[:, changing.free] / changing.sds[:, None]
        yield (standard[:, changing.pairs[0]] * standard[:, changing.pairs[1]]).sum(axis=0)
        yield np.full(self.draw_count, len(by_occasion))

    def _residual_statistics(
        self, likelihoods: list[Likelihood], subject: int, inputs: np.ndarray, taken: dict[int, np.ndarray]
    ) -> tuple[np.ndarray, int]:
        """Return the statistics (2 * outputs, draws) of the residuals, and how many levels they are of.

        They are n and s in the log-likelihood -n log(size) - s / (2 size^2), which is fitted through three sizes.
        A level from before there is any drug is left out, since it is seldom measured as others are.
        """
        fitted, smaller, larger = (
            subject_detail(likelihood, subject, inputs, taken) for likelihood in likelihoods
        )
        likelihood = likelihoods[0]
        places = likelihood.schedule.extents["first_column"][subject] + np.arange(fitted.shape[1])
        levels = likelihood.levels[places]
        predictions, _, residuals, log_likelihoods = fitted
        dosed = predictions.any(axis=1)
        unexplained = ~dosed & (levels["censor"] != 1) & (residuals[:, 0] > _UNEXPLAINED_SDS)
        if unexplained.any():
            records = likelihood.cohort.records
            row = likelihood.rows[places[unexplained.argmax()]]
            cause = f"no dose explains the level {records.level[row]:g}. Is an earlier dose missing?"
            raise PkpredError(records.at(row, cause))
        belongs = levels["output"][dosed] == np.array(self.movable.outputs)[:, None]
        down, up = (belongs @ (probe[3, dosed] - log_likelihoods[dosed]) for probe in (smaller, larger))
        squares = -(up + down) / (np.cosh(2 * _PROBE) - 1)
        counts = (squares * np.sinh(2 * _PROBE) - up + down) / (2 * _PROBE)
        sizes = np.exp(self.anchor[-len(self.movable.outputs) :, None])
        return np.vstack([counts, squares * sizes**2]), int(dosed.sum())


def fit_patients(
    movable: Movable,
    anchor: np.ndarray,
    records: Records,
    seed: int,
    draws: int | None,
    execution: Execution,
    advance: Callable[[int], None],
) -> LocalDraws:
    """Fit every subject under the model that the moves ``anchor`` make. ``advance`` is told how many more are done."""
    count = len(records.ids)
    width = len(coefficients(movable, anchor))
    draw_count = int(np.clip(_MOST_STATISTICS // (count * width), _LEAST_DRAWS, _MOST_DRAWS))
    limits.check_values(count * width * draw_count, "subjects × statistics × draws", copies=4)
    probe = movable.by_part([0, 0, 0, _PROBE])
    probes = (movable.model(anchor - probe), movable.model(anchor + probe))
    fitter = _Fitter(movable, anchor, Fitting.of([movable.model(anchor)], seed, draws), probes, draw_count)
    job = Job(count, 256, lambda first, last: partial(fitter, records.select(first, last)))
    outcomes: dict[int, PatientDraws | PkpredError] = {}
    for (first, last), batch in execution.run(job, [(0, count)]):
        outcomes.update(enumerate(batch, first))
        advance(last - first)
    in_order = sorted(outcomes.items())
    fitted = {subject: outcome for subject, outcome in in_order if isinstance(outcome, PatientDraws)}
    return LocalDraws(
        anchor,
        np.array(list(fitted), int),
        np.array([patient.statistics for patient in fitted.values()]),
        np.array([patient.ess for patient in fitted.values()]),
        np.array([patient.levels for patient in fitted.values()]),
        {subject: outcome for subject, outcome in in_order if isinstance(outcome, PkpredError)},
    )
