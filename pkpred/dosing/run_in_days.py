"""For how many days doses must run on at steady state, where effects vary between occasions.

The kernels' steady state has one occasion's effects throughout, so it varies more than a real one, which averages
over many. Doses with fresh effects follow it, until the part of it that is left adds under 3% to the variance that
daily occasions give. The days go up by doubling, so that subjects with like half-lives share a schedule.
"""

from functools import lru_cache

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.tape import Formula
from pkpred.forecasting.half_life import Decay, NoHalfLifeError
from pkpred.model import Model
from pkpred.model.equations import build_equations
from pkpred.units import usual_span

LEAST_DAYS = 14
_MOST_LEFT = 0.035  # the squared share of the steady state that may be left, times the days
_SCOUTS = 15  # of a subject's draws, whose median half-life counts


def has_run_in(cohort: Cohort) -> bool:
    """Say whether new occasions keep beginning at steady state."""
    every = cohort.model.occasion_every
    return bool(cohort.compiled.occasion_effects) and (every == "dose" or isinstance(every, float))


def run_in_days(cohort: Cohort, values: np.ndarray, weights: np.ndarray, output: int) -> np.ndarray:
    """Return the days (subjects,) for draws with these ``values`` (subjects, inputs, draws) and ``weights``.

    A model with no half-life, or a subject who eliminates nothing, gets the least.
    """
    half_lives = _median_half_lives(cohort, values, weights, output) / usual_span(cohort.model.units.time)
    half_lives = np.nan_to_num(half_lives, posinf=0).clip(min=1e-3)
    days = np.full(len(values), LEAST_DAYS, float)
    while (is_remembered := days * 0.25 ** (days / half_lives) > _MOST_LEFT).any():
        days[is_remembered] *= 2
    return days


def _median_half_lives(cohort: Cohort, values: np.ndarray, weights: np.ndarray, output: int) -> np.ndarray:
    """Return each subject's median half-life on a typical occasion, under its last covariates; NaN if it has none."""
    compiled = cohort.compiled
    rates = _rates(cohort.model, compiled.inputs, output)
    last_covariates = cohort.covariates_at(cohort.records.offsets[1:] - 1)
    if rates is None or set(rates[1].names) - {
        *last_covariates,
        *compiled.inputs,
        *compiled.occasion_effects,
    }:
        return np.full(len(values), np.nan)
    decay, formula = rates
    if values.shape[2] > _SCOUTS:
        shares = (np.arange(_SCOUTS) + 0.5) / _SCOUTS
        scouts = np.array([reached.searchsorted(shares * reached[-1]) for reached in weights.cumsum(axis=1)])
        values = np.take_along_axis(values, scouts[:, None], 2)
    subjects, _, draws = values.shape
    columns = {name: column.repeat(draws) for name, column in last_covariates.items()}
    columns |= {name: np.zeros(subjects * draws) for name in compiled.occasion_effects}
    columns |= {name: values[:, row].ravel() for row, name in enumerate(compiled.inputs)}
    half_lives = decay.half_lives(formula(columns, subjects * draws), decay.states)
    return np.median(half_lives.reshape(subjects, draws), axis=1)


@lru_cache(maxsize=32)
def _rates(model: Model, inputs: tuple[str, ...], output: int) -> tuple[Decay, Formula] | None:
    """Return how an output dies away, with the formula for its rates; None if it has no half-life."""
    try:
        decay = Decay.of(build_equations(model, inputs, interpolated=False), model.state_names, output)
    except NoHalfLifeError:
        return None
    return decay, Formula.of(decay.rates)
