"""The true random effects of virtual patients."""

from typing import Any

import numpy as np

from pkpred.engine import random
from pkpred.errors import PkpredError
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
