"""The terminal half-life, from the equations of any model.

Where the equations are linear, a dose dies away as a sum of exponentials, whose rates are the eigenvalues of their
Jacobian. The last to go is the slowest among the states that the dose reaches and that the output depends on.
"""

from collections.abc import Collection

import numpy as np

from pkpred.errors import PkpredError
from pkpred.forecasting.parameters import ModelAtTimes
from pkpred.model.calculus import jacobian, states_behind
from pkpred.model.graph import Graph, Node, Source, leaves

_ROUNDING = 1e-12  # of the fastest rate; a slower one cannot be told from none


class NoHalfLifeError(PkpredError):
    """The model has no half-life. The message says why."""


def half_lives(model: ModelAtTimes, output: int, dosed: Collection[int]) -> np.ndarray:
    """Return (times, draws) the half-life that doses into the ``dosed`` states would have if the rates held still.

    It is infinite in a draw that eliminates nothing.
    """
    equations = model.equations
    all_states = [equations.named[name] for name in model.schedule.cohort.model.state_names]
    value = equations.outputs[output].value
    needed = states_behind([value], all_states, equations.derivatives)
    numbers = [number for number, state in enumerate(all_states) if state in needed]
    states = [all_states[number] for number in numbers]
    derivatives = [equations.derivatives[number] for number in numbers]
    slopes: dict[tuple[int, int], Node] = {}
    for row, by_state in enumerate(jacobian(Graph(10**6), derivatives)):
        slopes |= {(row, states.index(state)): slope for state, slope in by_state.items()}
    if any(slope.sources & Source.STATE for slope in slopes.values()):
        raise NoHalfLifeError(
            "the model's rates depend on the concentration, as when elimination is saturable"
        )
    chains = [
        equations.graph.apply("divide", equations.graph.apply("add", transit.n, 1), transit.mtt)
        for transit in equations.transits_of(derivatives)
    ]
    if not all(map(model.can_give, [*slopes.values(), *chains])):
        raise NoHalfLifeError("the model's rates depend on the size or the time of the last dose")
    if not slopes:
        raise NoHalfLifeError("the model has no elimination in proportion to the amount")

    values = model.values([*slopes.values(), *chains])
    matrices = np.zeros((values[0].size, len(states), len(states)))
    for (row, column), entries in zip(slopes, values, strict=False):
        matrices[:, row, column] = entries.ravel()
    reads_transit = [bool(derivative.sources & Source.TRANSIT) for derivative in derivatives]
    is_dosed = np.isin(numbers, list(dosed)) | reads_transit
    is_read = np.array([state in leaves([value]) for state in states])
    rates = _slowest_rates(np.nan_to_num(matrices), is_dosed, is_read).reshape(values[0].shape)
    with np.errstate(divide="ignore"):
        return np.log(2) / np.min([rates, *values[len(slopes) :]], axis=0)


def _slowest_rates(matrices: np.ndarray, is_dosed: np.ndarray, is_read: np.ndarray) -> np.ndarray:
    """Return each matrix's slowest rate of decay on the way from dosed states to those that are read; 0 for none."""
    rates = np.zeros(len(matrices))
    links = (matrices != 0) | np.eye(len(is_dosed), dtype=bool)
    pending = np.ones(len(matrices), bool)
    while pending.any():  # a flow may be shut in only some draws
        pattern = links[pending.argmax()]
        alike = (links == pattern).all(axis=(1, 2))
        pending &= ~alike
        reaches = np.linalg.matrix_power(pattern, len(pattern))  # (to, from)
        on_the_way = np.flatnonzero(reaches[:, is_dosed].any(axis=1) & reaches[is_read].any(axis=0))
        if len(on_the_way):
            decays = -np.linalg.eigvals(matrices[np.ix_(alike, on_the_way, on_the_way)]).real
            slowest = decays.min(axis=1)
            rates[alike] = slowest * (slowest > _ROUNDING * decays.max(axis=1))
    return rates
