"""The true random effects of virtual patients."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pkpred.engine import random
from pkpred.engine.binding import echoed_names
from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY
from pkpred.population.distributions import correlate, pick_by_weight


def true_effects(
    model: Model, ids: np.ndarray, seed: int, *, replicate: Any = None, factors: np.ndarray | None = None
) -> np.ndarray:
    """Return (patients, names) each patient's support point and random effects, in the order of `prior_names`.

    ``replicate`` counts from 1, and is one number or one for each patient. Each replicate draws its patients'
    effects anew, and one set of population estimates that they all share. With None, every patient stands for
    a replicate of its own. ``factors`` (patients, effects, rank) take the place of the model's factor of omega.
    """
    random_effects = model.random
    repeats = np.asarray(0 if replicate is None else replicate - 1, np.uint32)

    def draw(purpose: str, streams: Any, repeats: Any, factor: np.ndarray) -> np.ndarray:
        rank = factor.shape[-1]
        normals = random.normals(random.key(seed, purpose), streams, max(rank, 1), repeats)
        return correlate(factor, normals[:, :rank])

    effects = draw("true effects", ids, repeats, random_effects.factor if factors is None else factors)
    shared = np.array([name.endswith(UNCERTAINTY) for name in random_effects.names], bool)
    if replicate is not None and shared.any():
        if random_effects.omega[np.ix_(shared, ~shared)].any():
            raise PkpredError(
                f"model {model.name}: a replicate shares the effects whose names end in {UNCERTAINTY}, "
                "so [random] omega cannot correlate them with a patient's own"
            )
        estimates = draw("true estimates", np.atleast_1d(repeats), None, random_effects.factor)
        effects[:, shared] = estimates[:, shared]
    if not model.support.names:
        return effects
    shares = random.uniforms(random.key(seed, "true point"), ids, 1, repeats)[:, 0]
    points = model.support.points.T[pick_by_weight(model.support.weights, shares)]
    return np.hstack([points, effects])


def check_unbound(
    model: Model, columns: Iterable[str], *, dose_records: bool = False, bound: Collection[str] = ()
) -> None:
    """Refuse unread ``columns`` that name a parameter or an effect, which other programs would take from them.

    Only ``dose_records`` can be read with an option that sets a column aside. The ``bound`` names have values.
    """
    echoed = {column: name for column, name in echoed_names(model, columns).items() if name not in bound}
    if not echoed:
        return
    remedy = "leave such columns out"
    if dose_records:
        remedy = "read the records with " + hint("columns", dict.fromkeys(echoed))
    raise RecordsError(
        f"the subjects have a column {' and a column '.join(echoed.values())}, but the model draws or computes its "
        "own. To simulate with those numbers, give simulate a table of them by ID as its values; or make the "
        "column one of the model's [covariates]. If it is not meant for the model, as with "
        "the estimates of an earlier run, " + remedy
    )
