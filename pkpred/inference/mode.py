"""The posterior mode, and the normal approximation there (src/inference/mode.pxi)."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.display import safe_to_print
from pkpred.engine import random
from pkpred.engine.binding import occasion_column
from pkpred.engine.cohort import join
from pkpred.engine.model_units import in_model_units
from pkpred.errors import FitError, ModelError, Place, RecordsError, at
from pkpred.inference.draws import Draws
from pkpred.inference.lattice import starts
from pkpred.inference.likelihood import Likelihood, evaluate, prior_names, unwhiten
from pkpred.inference.occasions import OccasionPrior
from pkpred.inference.quality import Quality
from pkpred.inference.samplers import Attempt
from pkpred.inference.weighting import Weighting
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.reading import RecordsLike
from pkpred.records import Records


class _Summit(NamedTuple):
    """A mode ``z`` within the support point of the number ``point``, with the lower triangle of the curvature there."""

    point: int
    z: np.ndarray
    curvature: np.ndarray


def _fitters(likelihood: Likelihood) -> list[kernels.Fitter]:
    """Return a fitter for each support point. A model with none has one."""
    points = range(len(likelihood.cohort.model.support.weights))
    return [dataclasses.replace(likelihood, point=point).fitter() for point in points]


def _climb(
    likelihood: Likelihood, fitters: list[kernels.Fitter], subject: int, near: np.ndarray | None = None
) -> _Summit:
    """Return a subject's highest mode, within the subpopulation that Laplace's approximation makes likeliest."""
    points = starts(fitters[0].dimensions)
    if near is not None:
        points = near[subject, :, None] + 1e-3 * points[: near.shape[1]]
    best = None
    most = -np.inf
    for point, weight in enumerate(likelihood.cohort.model.support.weights):
        if weight and (mode := fitters[point].find_mode(subject, points)):
            z, curvature, log_mass = mode
            if best is None or log_mass + np.log(weight) > most:
                best = _Summit(point, z, curvature)
                most = log_mass + np.log(weight)
    if best is None:
        raise FitError(
            at(
                Place(likelihood.cohort.records.ids[subject]),
                "the levels have no likelihood at any start of "
                "the search; a level may come before any dose, or the parameters be impossible. fit gives the cause",
            )
        )
    return best


def _check_smooth(likelihood: Likelihood) -> None:
    """Refuse a likelihood that has no mode to climb to, or too many effects for the search."""
    records = likelihood.cohort.records
    effects = likelihood.schedule.layout.effects
    limits.check(
        effects, limits.MODE_EFFECTS, "random effects in a search for the mode (the full fit takes more)"
    )
    if likelihood.cohort.model.support.names and not likelihood.cohort.model.random.rank:
        raise ModelError("a prior of support points has no mode to climb to; fit gives its exact posterior")
    if (records.taken < 1).any():
        i = records.taken.argmin()
        raise RecordsError(
            records.at(i, f"PTAKEN is {records.taken[i]:g}; only the full fit weighs uncertain doses")
        )


def find_mode(model: ModelLike, records: RecordsLike) -> pd.DataFrame:
    """Return the posterior mode of each subject's random effects (NONMEM's ETA): a row for each ID.

    An occasion's effect has a column such as ``kappa[2]``. `predict` takes the result as its values.
    Under a mixture, the row has the values of the likeliest subpopulation too, and the mode within it.
    """
    model = as_model(model)
    modes = find_modes(model, in_model_units(model, records))
    count, occasions = modes.occasions.shape[:2]
    names = [
        occasion_column(name, occasion) for occasion in range(occasions) for name in model.occasion.names
    ]
    values = np.hstack([modes.values[..., 0], modes.occasions.reshape(count, -1)])
    ids = pd.Index(modes.cohort.records.ids, name="ID")
    return safe_to_print(pd.DataFrame(values, ids, [*prior_names(model), *names]))


def find_modes(model: Model, records: Records, near: np.ndarray | None = None) -> Draws:
    """Return one draw of each subject, at its posterior mode.

    With ``near`` (subjects, effects + occasions * kinds) it is the mode that lies uphill from those values.
    """
    likelihood = Likelihood.of(join(model, records, prior_names(model)))
    _check_smooth(likelihood)
    fitters = _fitters(likelihood)
    layout = likelihood.schedule.layout
    count = len(records.ids)
    rank = model.random.rank
    later = OccasionPrior.of(likelihood.cohort).whole_factor(layout)
    z = np.zeros((count, rank + later.shape[1]))
    points = np.zeros(count, int)
    if near is not None:
        parts = zip(np.hsplit(near, [len(model.random.names)]), (model.random.factor, later), strict=True)
        near = np.hstack([part @ np.linalg.pinv(factor).T for part, factor in parts])
    for subject, occasion_count in enumerate(likelihood.schedule.extents["occasions"]):
        size = rank + occasion_count * model.occasion.rank
        summit = _climb(likelihood, fitters, subject, near)
        z[subject, :size] = summit.z[:size]
        points[subject] = summit.point
    occasions = (z[:, rank:] @ later.T).reshape(count, layout.occasions, layout.kinds, 1)
    known = likelihood.schedule.in_use()
    values = np.hstack([model.support.points.T[points], z[:, :rank] @ model.random.factor.T])
    return Draws.points(likelihood.cohort, values[..., None], occasions=occasions, known=known, typical=True)


def laplace(likelihood: Likelihood, seed: int, draws: int) -> Attempt:
    """Draw from the normal that has a lone subject's posterior mode and curvature."""
    _check_smooth(likelihood)
    if likelihood.cohort.model.support.names:
        raise ModelError(
            "a mixture of subpopulations has no normal approximation; only the full fit weighs them"
        )
    fitter = likelihood.fitter()
    _, mode, rough = _climb(likelihood, [fitter], 0)
    size = len(mode)
    factor = np.linalg.inv(np.linalg.cholesky(rough + np.tril(rough, -1).T)).T

    def height(points: np.ndarray) -> np.ndarray:
        return evaluate(fitter, points) - 0.5 * (points * points).sum(axis=0)

    # Central differences along axes that the search's own curvature has made about one SD long.
    step = 0.02 * factor
    curvature = np.empty((size, size))
    with np.errstate(invalid="ignore"):
        for i in range(size):
            corners = [
                a * b * height(mode[:, None] + a * step[:, [i]] + b * step) for a in (1, -1) for b in (1, -1)
            ]
            curvature[i] = -np.sum(corners, axis=0) / (4 * 0.02**2)
    if np.isfinite(curvature).all() and np.linalg.eigvalsh(curvature).min(initial=1) > 1e-3:
        factor = factor @ np.linalg.inv(np.linalg.cholesky(curvature)).T
    normals = random.normals(
        random.key(seed, "normal", likelihood.cohort.records.ids[0]), np.arange(size), draws
    )
    evidence = float(height(mode[:, None])[0] + np.linalg.slogdet(factor)[1])
    weighting = Weighting.independent(np.full(draws, 1 / draws))
    return Attempt(
        unwhiten(fitter, mode[:, None] + factor @ normals),
        weighting,
        Quality("normal", draws, log_evidence=evidence, log_evidence_mcse=0.0),
        True,
    )
