"""The true random effects of virtual patients."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pkpred.engine import random
from pkpred.engine.binding import echoed_names
from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY
from pkpred.population.distributions import correlate, pick_by_weight


def true_effects(model: Model, ids: np.ndarray, seed: int, *, replicate: Any = None) -> np.ndarray:
    """(patients, names): each patient's support point and random effects, in the order of `prior_names`.

    ``replicate`` counts from 1, and is one number or one for each patient. Each replicate draws its patients'
    effects anew, and one set of population estimates that they all share. With None, every patient stands for
    a replicate of its own.
    """
    random_effects, repeats = model.random, np.asarray(0 if replicate is None else replicate - 1, np.uint32)

    def draw(purpose: str, streams: Any, repeats: Any) -> np.ndarray:
        normals = random.normals(random.key(seed, purpose), streams, max(random_effects.rank, 1), repeats)
        return correlate(random_effects.factor, normals[:, : random_effects.rank])

    effects = draw("true effects", ids, repeats)
    shared = np.array([name.endswith(UNCERTAINTY) for name in random_effects.names], bool)
    if replicate is not None and shared.any():
        if random_effects.omega[np.ix_(shared, ~shared)].any():
            raise PkpredError(
                f"model {model.name}: a replicate shares the effects whose names end in {UNCERTAINTY}, "
                "so [random] omega cannot correlate them with a patient's own"
            )
        effects[:, shared] = draw("true estimates", np.atleast_1d(repeats), None)[:, shared]
    shares = random.uniforms(random.key(seed, "true point"), ids, 1, repeats)[:, 0]
    return np.hstack([model.support.points.T[pick_by_weight(model.support.weights, shares)], effects])


def check_unbound(model: Model, columns: Iterable[str], *, dose_records: bool = False) -> None:
    """Refuse unread ``columns`` that name a parameter or an effect, which other programs would take from them.

    Only ``dose_records`` can be read with an option that sets a column aside.
    """
    bound = echoed_names(model, columns)
    if not bound:
        return
    remedy = "leave such columns out"
    if dose_records:
        remedy = "read the records with " + hint("columns", dict.fromkeys(bound))
    raise RecordsError(
        f"the subjects have a column {' and a column '.join(bound.values())}, but the model draws or computes its "
        "own. To use a column, make it one of the model's [covariates]. If it is not meant for the model, as with "
        "the estimates of an earlier run, " + remedy
    )
