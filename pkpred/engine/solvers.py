"""What the kernels' solvers (src/solvers) need of a model's `Method`, as nodes and then as registers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pkpred import limits
from pkpred.engine.fusion import fused
from pkpred.engine.tape import Stage, Tape
from pkpred.model.calculus import jacobian
from pkpred.model.equations import Equations
from pkpred.model.feeds import reads_time_once_dosed
from pkpred.model.flows import terms_of
from pkpred.model.graph import TIMED, Graph, Node, moved_only_by, ordered
from pkpred.model.method import Method
from pkpred.model.parts import KINETICS

_MOST_DERIVED = 20 * limits.OPERATIONS  # for the integrator; they do not count towards the model's own limit


def is_proportional(value: Node) -> bool:
    """Say whether an output is a fixed linear combination of the states."""
    return value.degree == 1 and not value.sources & TIMED


class SolverParts:
    """The nodes that the kernels' solvers read, for a model whose states are ``states``, in order.

    Attributes
    ----------
    derivatives : what the integrator evaluates; zero for a state that it does not solve.
    instructions : the derivatives as the tape runs them; none if nothing is integrated.
    decays : the coefficient of each state that only decays, or None.
    productions : the constant term of each linear equation, or None.
    feeds : the terms of each linear equation that follow the time or the doses, or None.
    outlets : for each state, the position of the state that its amount ends up in.
    """

    def __init__(self, method: Method, equations: Equations, states: Sequence[Node]) -> None:
        graph = equations.graph
        zero = equations.graph.constant(0)
        self._closed = method.compartments
        self._has_matrix = bool(method.matrix)
        self._has_series = method.series
        position = {state: number for number, state in enumerate(states)}
        self._position = position
        self.derivatives = [
            zero if method.exact or state in method.idle else derivative
            for state, derivative in zip(states, equations.derivatives, strict=True)
        ]
        derived = Graph(_MOST_DERIVED)
        self.instructions = [] if method.exact else fused(derived, self.derivatives)
        self._jacobian = [
            (row, position[state], slope)
            for row, slopes in enumerate(jacobian(derived, self.derivatives))
            for state, slope in slopes.items()
        ]
        self.decays = [method.decays.get(state) for state in states]
        rows = [(method.matrix or {}).get(state, {}) for state in states]
        self.productions = [terms.get(None) for terms in rows]
        self.feeds = [method.feeds.get(state) for state in states]
        self._feeds = list(method.feeds.values())
        self.outlets = [position[method.outlets.get(state, state)] for state in states]
        if method.matrix:  # and a row for the area of each output
            for output in equations.outputs:
                rows.append(terms_of(graph, output.value) if is_proportional(output.value) else {})
        self._entries = [
            (row, position[term], coefficient)
            for row, terms in enumerate(rows)
            for term, coefficient in terms.items()
            if term
        ]
        self._kinetics = [
            self._closed.kinetics.get(name, zero) if self._closed else zero for name in KINETICS
        ]

    @property
    def coefficients(self) -> list[Node]:
        """The nodes that the exact solvers read."""
        nodes = [*self._kinetics, *self.productions, *(node for _, _, node in self._entries)]
        if self._closed:
            nodes.append(self._closed.holds)
        return [node for node in nodes if node]

    @property
    def slopes(self) -> list[Node]:
        """The entries of the Jacobian, which the integrator reads in stiff draws."""
        return [slope for _, _, slope in self._jacobian]

    @property
    def feed_exponents(self) -> list[Node]:
        """The exponents in the feeds that move between jumps."""
        return [node.operands[0] for node in self._moving_in_feeds if node.operation == "exp"]

    @property
    def feed_parameters(self) -> list[Node]:
        """The nodes that the feeds read and that hold still between jumps, other than constants."""
        moving = self._moving_in_feeds
        read = dict.fromkeys([*self._feeds, *(operand for node in moving for operand in node.operands)])
        return [node for node in read if node not in moving and node.constant is None]

    @cached_property
    def _moving_in_feeds(self) -> dict[Node, None]:
        nodes = ordered(self._feeds)
        of_dose = moved_only_by("dose", nodes)
        return dict.fromkeys(node for node in nodes if node.dynamic and node not in of_dose)

    def entries(self, tape: Tape) -> list[list[int]]:
        """Return the row, the column and the register of each entry of the matrix, or else of the Jacobian."""
        return [[row, column, tape.register(node)] for row, column, node in self._entries or self._jacobian]

    def layout(self, tape: Tape) -> dict[str, Any]:
        """Return the fields of the kernels' Layout that concern the solvers."""
        fields: dict[str, Any] = {
            "kinetics": list(map(tape.register, self._kinetics)),
            "kinetics_vary": any(
                tape.stage_of(node, Stage.CONTEXT) == Stage.CONTEXT for node in self.coefficients
            ),
            "has_matrix": self._has_matrix,
            "has_series": self._has_series,
            "has_feeds": bool(self._feeds),
            "feeds_by_clock": any(map(reads_time_once_dosed, self._feeds)),
            "feed_exponents": len(self.feed_exponents),
        }
        if closed := self._closed:
            fields |= {
                "compartments": closed.count,
                "depot": closed.depot is not None,
                "central_state": self._position[closed.central],
                "depot_state": self._position[closed.depot] if closed.depot else -1,
                "closed_if": tape.register(closed.holds),
            }
        return fields
