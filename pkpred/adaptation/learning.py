"""How far the local patients' levels say that each part of a model should move.

Their marginal likelihood, times a wide prior, is climbed by Newton's method on reweighted draws, and the patients are
fitted again whenever the weights grow uneven. Its peak and curvature give the local estimates and their intervals.
The moves that are adopted are the posterior mean under a prior that also lets the source be right.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pkpred.adaptation.moves import Movable
from pkpred.adaptation.statistics import LocalDraws, coefficients
from pkpred.errors import FitError, PkpredError

# Each tuple has a value for the shifts, the SDs, the SDs between occasions and the residuals.
_WIDE_PRIOR_SDS = (2.5, 0.5, 0.5, 0.75)
_LONGEST_STEP = (1.0, 0.25, 0.25, 0.25)
_FARTHEST_FROM_ANCHOR = (np.inf, 0.35, 0.35, 0.35)  # the anchor is the model that the draws were made under
_IMPLAUSIBLE = (12.0, 3.0, 3.0, 3.0)
_NOISE = (5, 12, 12, 12)  # 3.5 Monte Carlo errors of the missing information, as a share of it, for one draw
_GROUP = (0, 1, 1, 2)  # moves of one group share the width of their prior
_SOURCE_HOLDS = 2 / 3  # the prior probability that nothing at all differs
# Otherwise a group's prior has one of these shares of the wide SDs, with this probability.
_WIDTHS = {0.0: 0.6, 0.125: 0.1, 0.25: 0.1, 0.5: 0.1, 1.0: 0.1}

_OUTLYING = 1e-4  # the level of the F test of each patient's misfit
_DENOMINATOR_FREEDOM = 30  # of that test: real patients differ in how well a model describes them
_MOST_OUTLIERS = 0.1  # as a share of the patients; if more are far off, it is the population that differs

# The mean share of its draws that a patient's weights must leave for an estimate to stand, and for climbing to go on.
_EVEN_ENOUGH = 0.6
_TOO_UNEVEN = 0.3
_SETTLED = 0.03  # in standard errors: a step shorter than this ends the climb
_MOST_STEPS = 30
_MOST_ROUNDS = 25


@dataclass(frozen=True, eq=False)
class LocalEstimate:
    """The peak of the local patients' likelihood under the wide prior.

    Attributes
    ----------
    moves, precision : the peak, and the curvature (moves, moves) of the log density there.
    used, outliers : the positions of the subjects that it rests on, and of those that are set aside.
    failures : the error of each subject that could not be fitted.
    """

    moves: np.ndarray
    precision: np.ndarray
    used: np.ndarray
    outliers: np.ndarray
    failures: dict[int, PkpredError]


def slopes(function: Callable[[np.ndarray], np.ndarray], point: np.ndarray) -> np.ndarray:
    """Return (..., moves, values) the derivatives of a function from (..., moves) to (..., values)."""
    steps = 1e-4 * np.eye(point.shape[-1])
    return (function(point[..., None, :] + steps) - function(point[..., None, :] - steps)) / 2e-4


def learn(movable: Movable, fit: Callable[[np.ndarray], LocalDraws], start: np.ndarray) -> LocalEstimate:
    """Return the peak of the patients' likelihood, climbing from the moves ``start``.

    ``fit`` gives the patients' draws under the model that some moves make.
    """
    moves = start
    for _ in range(_MOST_ROUNDS):
        estimate, stands = _climb(movable, fit(moves))
        moves = estimate.moves
        if (np.abs(moves) > movable.by_part(_IMPLAUSIBLE)).any():
            break
        if stands:
            return estimate
    raise FitError(
        f"the levels are too far from what model {movable.source.name} expects for it to be adapted to them. "
        "Check the units of the doses, levels and covariates; that the model is for this drug; and that the levels "
        "are measured ones, with no subject a copy of another"
    )


def _climb(movable: Movable, draws: LocalDraws) -> tuple[LocalEstimate, bool]:
    """Return the peak, or as near to it as these draws reach; and whether it stands without a new fit."""
    prior = np.diag(movable.by_part(_WIDE_PRIOR_SDS) ** -2.0)
    moves = draws.anchor
    last_step = np.zeros(len(prior))
    damping = 1.0
    for _ in range(_MOST_STEPS):
        derivatives = _Derivatives.at(movable, draws, moves)
        gradient, information, steepness = derivatives.above_noise(movable, prior)
        step = np.linalg.solve(steepness + prior, gradient - prior @ moves)
        if step @ steepness @ last_step < 0:
            damping *= 0.7
        step *= damping
        within_reach = (np.abs(moves - draws.anchor) <= movable.by_part(_FARTHEST_FROM_ANCHOR)).all()
        settled = step @ (information + prior) @ step < _SETTLED**2
        if settled or derivatives.evenness < _TOO_UNEVEN or not within_reach:
            break
        # A step changes the log of a patient's weights with the variance that the missing information gives.
        unevenness = np.sqrt(step @ derivatives.missing @ step / derivatives.included.sum())
        overshoot = (np.abs(step) / movable.by_part(_LONGEST_STEP)).max()
        last_step = step / max(1, unevenness / 0.7, overshoot)
        moves = moves + last_step
    used = draws.subjects[derivatives.included]
    outliers = draws.subjects[~derivatives.included]
    estimate = LocalEstimate(moves, information + prior, used, outliers, draws.failures)
    return estimate, bool(settled and within_reach and derivatives.evenness > _EVEN_ENOUGH)


@dataclass(frozen=True, eq=False)
class _Derivatives:
    """The derivatives of the log-likelihood of the patients who are ``included`` (not outliers), at some moves.

    Attributes
    ----------
    information, missing : (moves, moves) the negative Hessian, and what knowing every effect would add to it.
    ess : the effective sample size of one patient's draws, as a harmonic mean over the patients.
    evenness : the mean share of its draws that a patient's weights leave.
    """

    included: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    missing: np.ndarray
    ess: float
    evenness: float

    @classmethod
    def at(cls, movable: Movable, draws: LocalDraws, moves: np.ndarray) -> "_Derivatives":
        """Return the derivatives at these moves, from reweighted draws and the identities of Fisher and Louis."""
        coefficients_of = partial(coefficients, movable)
        statistics = draws.statistics
        draw_count = draws.statistics.shape[2]
        log_weights = (coefficients_of(moves) - coefficients_of(draws.anchor)) @ statistics
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        means = (statistics @ weights[..., None])[..., 0]
        jacobian = slopes(coefficients_of, moves)
        scores = means @ jacobian.T
        included = _without_outliers(movable, moves, draws.levels, scores)
        spread = (jacobian @ statistics - scores[..., None]) * np.sqrt(weights)[:, None]
        missing = (spread @ spread.mT)[included].sum(axis=0) * draw_count / (draw_count - 1)
        totals = means[included].sum(axis=0)
        complete = -slopes(lambda point: slopes(coefficients_of, point) @ totals, moves)
        shares = 1 / (draw_count * (weights * weights).sum(axis=1)[included])
        ess = 1 / np.mean(1 / (shares * draws.ess[included].clip(max=draw_count)))
        return cls(included, scores[included].sum(axis=0), complete - missing, missing, ess, shares.mean())

    def above_noise(self, movable: Movable, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradient, the information and the steepness, without their Monte Carlo noise.

        The steepness is the information with the sign of its negative curvatures reversed, for Newton's method.

        In a direction that the levels say nothing about, such as absorption after intravenous doses, both are Monte
        Carlo noise, which grows with the number of patients. So each direction counts only as far as it exceeds that.
        """
        sizes = np.sqrt(movable.by_part(_NOISE) / np.sqrt(self.included.sum() * self.ess))
        noise = np.outer(sizes, sizes) * self.missing + 1e-3 * prior
        # A move that is all noise goes first, or some of it would mix into every direction.
        chosen = np.eye(len(prior))[self._signal(np.diag(np.diag(noise) ** -0.5)) > 1]
        root = np.linalg.cholesky(chosen @ noise @ chosen.T)
        whitening = np.linalg.solve(root, chosen)
        curvatures, directions = np.linalg.eigh(whitening @ self.information @ whitening.T)
        projection = directions.T @ whitening
        trust = 1 - self._signal(projection).clip(min=1) ** -2
        to_moves = chosen.T @ root @ directions
        gradient = to_moves @ (trust * (projection @ self.gradient))
        information = (to_moves * trust * curvatures.clip(min=0)) @ to_moves.T
        steepness = (to_moves * trust * np.abs(curvatures)) @ to_moves.T
        return gradient, information, steepness

    def _signal(self, directions: np.ndarray) -> np.ndarray:
        """Return the squared ratio of signal to noise along (directions, moves) in which the curvature's noise is 1.

        The gradient's noise is taken as four of its Monte Carlo errors.
        """
        curvatures = (directions @ self.information * directions).sum(axis=1)
        variances = (directions @ self.missing * directions).sum(axis=1) / self.ess
        return curvatures**2 + (directions @ self.gradient) ** 2 / (4**2 * variances + 1e-12)


def _without_outliers(
    movable: Movable, moves: np.ndarray, levels: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return (patients,) who is no outlier, from their numbers of levels and their scores (patients, moves).

    The worst are set aside from the first step on, before they can hide in the spread that they would cause, and come
    back if the model moves to meet them. An SD counts as no smaller than the source's; otherwise each patient who was
    set aside would narrow the model, and put out the next.
    """
    from scipy import special

    # In a linear model, the scores of all the log SDs add up to a patient's chi-squared less its number of levels.
    misfits = levels + scores @ (movable.by_part([0, 1, 1, 1]) * np.exp(2 * moves.clip(max=0)))
    freedom = levels.clip(min=1)
    p_values = special.fdtrc(freedom, _DENOMINATOR_FREEDOM, misfits.clip(min=0) / freedom)
    worst = np.argsort(p_values)[: int(np.ceil(_MOST_OUTLIERS * (len(p_values) - 1)))]
    included = np.ones(len(p_values), bool)
    included[worst] = p_values[worst] >= _OUTLYING
    return included


def adopted_moves(movable: Movable, estimate: LocalEstimate) -> np.ndarray:
    """Return the mean of the moves, averaged over the widths of their prior by the evidence for each."""
    wide = movable.by_part(_WIDE_PRIOR_SDS)
    information = estimate.precision - np.diag(wide**-2.0)
    # The log-likelihood is pull . moves - moves' information moves / 2.
    pull = estimate.precision @ estimate.moves
    # (combinations, groups, 2): every way to give each group a width, with the probability of that width.
    choices = np.array(list(itertools.product(_WIDTHS.items(), repeat=max(_GROUP) + 1)))
    sds = wide * choices[:, movable.by_part(_GROUP), 0]
    precisions = np.eye(len(wide)) + sds[:, :, None] * information * sds[:, None, :]
    means = sds * np.linalg.solve(precisions, (sds * pull)[..., None])[..., 0]
    prior_probabilities = (1 - _SOURCE_HOLDS) * choices[..., 1].prod(axis=1) + _SOURCE_HOLDS * ~sds.any(
        axis=1
    )
    log_weights = np.log(prior_probabilities) + (means @ pull - np.linalg.slogdet(precisions)[1]) / 2
    weights = np.exp(log_weights - log_weights.max())
    return (weights @ means / weights.sum()).round(4)
