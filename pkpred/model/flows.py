"""Equations read as flows between states: their linear terms, and the compartments that those make."""

import math
import operator
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from pkpred.model.graph import Graph, Node, Source, leaves, ordered

# A sum, as the fixed coefficient of each term. A term is a state, anything else that moves, or None for 1.
Terms = dict[Node | None, Node]
Flows = Mapping[Node, Terms]  # of each state's equation

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if b else math.nan,
}


def terms_of(graph: Graph, root: Node) -> Terms:
    """Return ``root`` multiplied out into terms, as far as its factors hold still between events."""

    def scaled(factor: Node, terms: Terms) -> Terms:
        return {
            term: factor if coefficient.constant == 1 else graph.apply("multiply", factor, coefficient)
            for term, coefficient in terms.items()
        }

    def added(first: Terms, second: Terms) -> Terms:
        both = {
            term: graph.apply("add", first[term], coefficient)
            for term, coefficient in second.items()
            if term in first
        }
        return first | second | both

    expanded: dict[Node, Terms] = {}
    for node in ordered([root], lambda node: not node.dynamic):
        parts = [expanded[operand] for operand in node.operands] if node.dynamic else []
        if not node.dynamic:
            expanded[node] = {} if node.constant == 0 else {None: node}
        elif node.operation == "add":
            expanded[node] = added(*parts)
        elif node.operation == "subtract":
            expanded[node] = added(parts[0], scaled(graph.constant(-1), parts[1]))
        elif node.operation in ("multiply", "multiply_add") and not node.operands[0].dynamic:
            expanded[node] = reduce(added, parts[2:], scaled(node.operands[0], parts[1]))
        elif node.operation == "multiply_add":
            expanded[node] = added({graph.apply("multiply", *node.operands[:2]): graph.constant(1)}, parts[2])
        elif node.operation == "choose" and (shared := _shared_by_branches(node, *parts[1:])):
            rests = [
                sum_of(
                    graph, {other: coefficient for other, coefficient in part.items() if other not in shared}
                )
                for part in parts[1:]
            ]
            choice = graph.apply("choose", node.operands[0], *rests)
            expanded[node] = shared | ({choice: graph.constant(1)} if choice.dynamic else {None: choice})
        else:
            expanded[node] = {node: graph.constant(1)}
    return expanded[root]


def _shared_by_branches(choice: Node, first: Terms, second: Terms) -> Terms:
    """Return the terms that read states, if a condition on the time or the doses chooses only between the others."""
    with_states: list[Terms] = [
        {term: coefficient for term, coefficient in terms.items() if term and term.sources & Source.STATE}
        for terms in (first, second)
    ]
    is_shared = with_states[0] == with_states[1] and not choice.operands[0].sources & Source.STATE
    return with_states[0] if is_shared else {}


def sum_of(graph: Graph, terms: Terms) -> Node:
    """Return the sum that ``terms`` stand for."""
    products = [
        graph.apply("multiply", coefficient, term) if term else coefficient
        for term, coefficient in terms.items()
    ]
    return reduce(partial(graph.apply, "add"), products) if products else graph.constant(0)


class _Sample:
    """Fixed coefficients at one arbitrary point. Two that agree there are the same formula, however arranged.

    Samples of different ``context`` differ only in what changes with the covariates or the occasion.
    """

    def __init__(self, flows: Flows, context: int = 0) -> None:
        self._values: dict[Node, float] = {}
        generator = random.Random(1)
        coefficients = [coefficient for terms in flows.values() for coefficient in terms.values()]
        for node in ordered(coefficients, lambda node: node.operation not in _ARITHMETIC):
            if node.operation in _ARITHMETIC:
                value = _ARITHMETIC[node.operation](*map(self, node.operands))
            elif node.constant is not None:
                value = node.constant
            else:
                value = generator.uniform(1, 2)
                if node.sources & (Source.COVARIATE | Source.OCCASION):
                    value **= 1 + context
            self._values[node] = value

    def __call__(self, node: Node) -> float:
        return self._values[node]


def _same(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-14)


def _read_nonlinearly(flows: Flows) -> list[Node]:
    """Return all the leaves that the terms which are not linear read."""
    return leaves(term for terms in flows.values() for term in terms if term and term not in flows)


def decays(flows: Flows) -> dict[Node, Node]:
    """Return the coefficient c of each state whose equation is x' = c x, and in which all the others are linear."""
    nonlinear = _read_nonlinearly(flows)
    return {
        state: terms[state]
        for state, terms in flows.items()
        if terms.keys() == {state} and state not in nonlinear
    }


def drains(flows: Flows, read: Collection[Node]) -> dict[Node, Node]:
    """Return the states that act in no way but to empty into one other, each with that other state.

    The states in ``read`` act on an output, and so are not among them.
    """
    sample = _Sample(flows)
    receivers = {}
    for state in flows.keys() - {*read, *_read_nonlinearly(flows)}:
        fed = [other for other, terms in flows.items() if state in terms and other is not state]
        diagonal = flows[state].get(state)
        if diagonal and len(fed) == 1 and _same(sample(flows[fed[0]][state]), -sample(diagonal)):
            receivers[state] = fed[0]
    return receivers


def outlet(state: Node, drained: Mapping[Node, Node]) -> Node:
    """Return the state in which all of ``state`` ends up, by way of `drains` that make no loop."""
    while state in drained:
        state = drained[state]
    return state


@dataclass(frozen=True)
class Compartments:
    """Equations as a central compartment, its peripheral ones and perhaps a depot.

    Attributes
    ----------
    count : of compartments, without the depot.
    kinetics : CL, V and so on by name.
    holds : 1 in the draws whose rates are those of such a model; None if the checks on the parameters see to that.
    """

    count: int
    central: Node
    depot: Node | None
    kinetics: Mapping[str, Node]
    holds: Node | None = None


def compartments_of(graph: Graph, flows: Flows, read: Collection[Node]) -> Compartments | None:
    """Return linear ``flows`` that start empty as compartments, or None if they are no such model.

    ``read`` has the states that the outputs read.
    """
    if len(read) != 1 or any(None in terms or state not in terms for state, terms in flows.items()):
        return None
    (central,) = read
    apply = graph.apply
    others = [state for state in flows if state is not central]
    depots = [state for state in others if flows[state].keys() == {state}]
    peripherals = [state for state in others if flows[state].keys() == {state, central}]
    if len(depots) > 1 or len(peripherals) > 2 or len(depots) + len(peripherals) < len(others):
        return None
    if not drains(flows, read).keys() >= set(depots) or not _keep_their_units(flows, central, peripherals):
        return None
    leaving = {state: apply("multiply", -1, terms[state]) for state, terms in flows.items()}
    kinetics = {"CL": leaving[central], "V": graph.constant(1)}
    for state, flow, volume in zip(peripherals, ("Q", "Q2"), ("VP", "VP2"), strict=False):
        # What goes out and comes back. The rest of what goes out is, to the central compartment, eliminated.
        returning = apply("divide", flows[central][state], leaving[state])
        kinetics[flow] = apply("multiply", flows[state][central], returning)
        kinetics[volume] = apply("divide", kinetics[flow], leaving[state])
        kinetics["CL"] = apply("subtract", kinetics["CL"], kinetics[flow])
    if depots:
        kinetics["KA"] = leaving[depots[0]]
    # A clearance that is lost in the rounding of that subtraction does not count as positive.
    conditions = [apply("less", apply("multiply", 1e-9, leaving[central]), kinetics["CL"])]
    conditions += _within(graph, kinetics.values(), 1e-30, 1e18)
    holds = reduce(partial(apply, "multiply"), conditions)
    return Compartments(1 + len(peripherals), central, depots[0] if depots else None, kinetics, holds)


def _within(graph: Graph, nodes: Iterable[Node], low: float, high: float) -> list[Node]:
    """Return the conditions that each node lies strictly between ``low`` and ``high``."""
    return [graph.apply("less", *pair) for node in nodes for pair in ((low, node), (node, high))]


def _keep_their_units(flows: Flows, central: Node, peripherals: list[Node]) -> bool:
    """Say whether each peripheral state stays one multiple of its amount when covariates or occasions change.

    The closed forms need that, since they carry amounts from one context to the next.
    """
    first = _Sample(flows)
    second = _Sample(flows, context=1)
    pairs = [(flows[central][state], flows[state][state]) for state in peripherals]
    return all(
        _same(first(back) * second(diagonal), second(back) * first(diagonal)) for back, diagonal in pairs
    )
