"""The table of how far each part of a model moved in adapting, and how sure that is."""

import re
from functools import partial

import numpy as np
import pandas as pd

from pkpred.adaptation.learning import LocalEstimate, slopes
from pkpred.adaptation.moves import FreeEffects, Movable
from pkpred.model import Model

COVERAGE = 0.9


def table_of_moves(movable: Movable, estimate: LocalEstimate, adopted: np.ndarray) -> pd.DataFrame:
    """Return the table that `Adaptation` describes."""
    from scipy import special

    model = movable.source
    rows = []
    for effects, quantity in (
        (movable.random, "mean"),
        (movable.random, "SD"),
        (movable.occasion, "SD between occasions"),
    ):
        names = [effects.names[position] for position in _varying(effects)]
        rows += [(name, _readers(model, name), quantity) for name in names]
    rows += [(model.outputs[position].name, "", "factor on the residual") for position in movable.outputs]
    table = pd.DataFrame(rows, columns=["name", "parameter", "quantity"])
    values = partial(_values, movable)
    jacobian = slopes(values, estimate.moves)
    errors = np.sqrt((jacobian * np.linalg.solve(estimate.precision, jacobian)).sum(axis=0))
    # The spread between patients is itself estimated, as in a t interval.
    count = len(estimate.used)
    margins = errors * special.stdtrit(count - 1, (1 + COVERAGE) / 2) * np.sqrt(count / (count - 1))
    local = values(estimate.moves)
    columns = {
        "source": values(np.zeros(len(adopted))),
        "adapted": values(adopted),
        "local": local,
        "lower": local - margins,
        "upper": local + margins,
    }
    logged = (table["quantity"] != "mean").to_numpy()
    for name, column in columns.items():
        table[name] = np.where(logged, np.exp(logged * column), column)
    return table


def _varying(effects: FreeEffects) -> np.ndarray:
    """Return the positions of the effects that have a variance."""
    return np.flatnonzero(np.diag(effects.omega))


def _values(movable: Movable, moves: np.ndarray) -> np.ndarray:
    """Return (..., rows) the means of the effects, and the logs of their SDs and of the factors on the residuals."""
    shifts, of_random, of_occasions, of_residuals = movable.split(moves)
    means = (shifts @ movable.random.follows.T)[..., _varying(movable.random)]
    log_sds = []
    for effects, log_factors in ((movable.random, of_random), (movable.occasion, of_occasions)):
        variances = np.diagonal(effects.covariance(log_factors), axis1=-2, axis2=-1)
        log_sds.append(np.log(variances[..., _varying(effects)]) / 2)
    return np.concatenate([means, *log_sds, of_residuals], axis=-1)


def _readers(model: Model, effect: str) -> str:
    """Return the names of the parameters whose expressions read an effect."""
    return ", ".join(
        name for name, text in model.parameters.items() if effect in re.findall(r"\w+", str(text))
    )
