"""The terminal half-life, from the equations of any model.

Where the equations are linear, a dose dies away as a sum of exponentials, whose rates are the eigenvalues of their
Jacobian. The last to go is the slowest among the states that the dose reaches and that the output depends on.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pkpred.errors import PkpredError
from pkpred.forecasting.parameters import ModelAtTimes
from pkpred.model.calculus import jacobian, states_behind
from pkpred.model.equations import Equations
from pkpred.model.graph import Graph, Node, Source, leaves

_ROUNDING = 1e-12  # of the fastest rate; a slower one cannot be told from none


class NoHalfLifeError(PkpredError):
    """The model has no half-life. The message says why."""


@dataclass(frozen=True, eq=False)
class Decay:
    """The rates at which the drug leaves the states that one output depends on.

    Attributes
    ----------
    states : the positions of those states in the model.
    slopes : the entries of their Jacobian, by row and column.
    chains : the rate through each chain of transit compartments.
    is_read, is_fed : (states,) whether the output reads a state, and whether a chain leads into it.
    """

    states: list[int]
    slopes: dict[tuple[int, int], Node]
    chains: list[Node]
    is_read: np.ndarray
    is_fed: np.ndarray

    @classmethod
    def of(cls, equations: Equations, state_names: Sequence[str], output: int) -> "Decay":
        """Find the rates in a model's equations, or raise `NoHalfLifeError` if they follow the amounts."""
        all_states = [equations.named[name] for name in state_names]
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
        if not slopes:
            raise NoHalfLifeError("the model has no elimination in proportion to the amount")
        apply = equations.graph.apply
        chains = [
            apply("divide", apply("add", transit.n, 1), transit.mtt)
            for transit in equations.transits_of(derivatives)
        ]
        is_read = np.array([state in leaves([value]) for state in states])
        is_fed = np.array([bool(derivative.sources & Source.TRANSIT) for derivative in derivatives])
        return cls(numbers, slopes, chains, is_read, is_fed)

    @property
    def rates(self) -> list[Node]:
        """The nodes whose values `half_lives` takes."""
        return [*self.slopes.values(), *self.chains]

    def half_lives(self, values: np.ndarray, dosed: Collection[int]) -> np.ndarray:
        """Return the half-lives (...) of doses into the ``dosed`` states, from the ``values`` (rates, ...).

        A half-life is infinite where nothing is eliminated.
        """
        matrices = np.zeros((values[0].size, len(self.states), len(self.states)))
        for (row, column), entries in zip(self.slopes, values, strict=False):
            matrices[:, row, column] = entries.ravel()
        is_dosed = np.isin(self.states, list(dosed)) | self.is_fed
        slowest = _slowest_rates(np.nan_to_num(matrices), is_dosed, self.is_read).reshape(values[0].shape)
        with np.errstate(divide="ignore"):
            return np.log(2) / np.min([slowest, *values[len(self.slopes) :]], axis=0)


def half_lives(model: ModelAtTimes, output: int, dosed: Collection[int]) -> np.ndarray:
    """Return (times, draws) the half-life that doses into the ``dosed`` states would have if the rates held still."""
    decay = Decay.of(model.equations, model.schedule.cohort.model.state_names, output)
    if not all(map(model.can_give, decay.rates)):
        raise NoHalfLifeError("the model's rates depend on the size or the time of the last dose")
    return decay.half_lives(model.values(decay.rates), dosed)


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
