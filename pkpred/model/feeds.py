"""Feeds: the terms of equations that follow the time or the doses, and no state (src/solvers/feeds.pxi)."""

from pkpred.model.flows import Flows, Terms, sum_of, terms_of
from pkpred.model.graph import Graph, Node, Source, ordered, timed_by


def split_feeds(graph: Graph, flows: Flows) -> tuple[dict[Node, Terms], dict[Node, Node]]:
    """Return the flows without their feeds, and the sum of those for each state that has any."""
    others = {}
    feeds = {}
    for state, terms in flows.items():
        timed: Terms = {
            term: coefficient
            for term, coefficient in terms.items()
            if term and not term.sources & Source.STATE
        }
        others[state] = {term: coefficient for term, coefficient in terms.items() if term not in timed}
        if timed:
            feeds[state] = sum_of(graph, timed)
    return others, feeds


def without_first_dose_guard(graph: Graph, state: Node, derivative: Node, initial: Node) -> Node:
    """Return ``input - KA * gut if tad > 0 else 0`` with the guard on its input alone, and others as they are.

    The two agree, since a state that starts empty and that no other feeds stays empty until the first dose.
    A continuous infusion is no dose, but a model that reads ``dose`` refuses one.
    """
    if derivative.operation != "choose" or initial.constant != 0 or "dose" not in timed_by([derivative]):
        return derivative
    guard, dosed, undosed = derivative.operands
    if undosed.constant != 0 or not _holds_once_dosed(guard):
        return derivative
    terms = terms_of(graph, dosed)
    if [term for term in terms if term and term.sources & Source.STATE] != [state]:
        return derivative
    return graph.apply("choose", guard, dosed, graph.apply("multiply", terms[state], state))


def reads_time_once_dosed(feed: Node) -> bool:
    """Say whether a feed reads the time itself, other than in a branch that serves only before the first dose."""
    readers: set[Node] = set()
    for node in ordered([feed]):
        is_guarded = node.operation == "choose" and _holds_once_dosed(node.operands[0])
        operands = node.operands[1:2] if is_guarded else node.operands
        if readers.intersection(operands) or (not operands and node.sources & Source.TIME):
            readers.add(node)
    return feed in readers


def _holds_once_dosed(condition: Node) -> bool:
    """Say whether a condition is ``dose > 0``, ``tad > 0`` or both, which fail after a dose for an instant at most."""
    match condition.operation, condition.operands:
        case "less" | "less_equal", (zero, leaf):
            return zero.constant == 0 and leaf.operation == "leaf" and leaf.sources == Source.LAST_DOSE
        case "choose", (test, yes, _):
            return yes.constant == 1 and _holds_once_dosed(test)
        case "min", both:
            return all(map(_holds_once_dosed, both))
    return False
