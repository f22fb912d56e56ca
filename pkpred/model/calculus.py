"""What the form of an expression tells the integrator: when it switches, what it depends on, and how steeply."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from pkpred.model.graph import Graph, Node, Source, leaves, ordered


def jacobian(graph: Graph, roots: Sequence[Node]) -> list[dict[Node, Node]]:
    """Each root's derivatives by the states, leaving out those that are always zero."""
    zero, found = graph.constant(0), dict[Node, dict[Node, Node]]()
    for node in ordered(roots, lambda node: not node.sources & Source.STATE):
        if not node.sources & Source.STATE:
            found[node] = {}
        elif not node.operands:
            found[node] = {node: graph.constant(1)}
        else:
            parts = [found[operand] for operand in node.operands]
            states = dict.fromkeys(state for part in parts for state in part)
            rates = {x: rate_of(graph, node, [part.get(x, zero) for part in parts]) for x in states}
            found[node] = {state: rate for state, rate in rates.items() if rate.constant != 0}
    return [found[root] for root in roots]


def rate_of(graph: Graph, node: Node, slopes: list[Node]) -> Node:
    """Return the derivative of a node, from those of its operands."""
    apply, (a, *rest), da = graph.apply, node.operands, slopes[0]

    def times(x: Node | float, slope: Node) -> Node:
        return slope if slope.constant == 0 else apply("multiply", slope, x)

    def total(*terms: Node) -> Node:
        return reduce(partial(apply, "add"), [term for term in terms if term.constant != 0] or terms[:1])

    def off_zero(slope: Node) -> Node:
        """A root rises from zero without limit, which is of no use to a step."""
        return apply("choose", a, slope, 0)

    match node.operation:
        case "add":
            return total(*slopes)
        case "subtract":
            return total(da, times(-1, slopes[1]))
        case "multiply" | "multiply_add":
            return total(times(rest[0], da), times(a, slopes[1]), *slopes[2:])
        case "divide":
            return apply("divide", total(da, times(-1, times(node, slopes[1]))), rest[0])
        case "saturate":
            below = apply("add", rest[0], apply("abs", a))
            above = total(times(apply("divide", rest[0], below), da), times(-1, times(node, slopes[1])))
            return apply("divide", above, below)
        case "power":
            by_base = apply("multiply", rest[0], apply("power", a, apply("subtract", rest[0], 1)))
            by_exponent = apply("multiply", node, apply("log", a))
            return total(times(off_zero(by_base), da), times(off_zero(by_exponent), slopes[1]))
        case "min" | "max":
            return apply("choose", apply("equal", node, a), *slopes)
        case "choose":
            return apply("choose", a, *slopes[1:])
    factors = {
        "exp": lambda: node,
        "log": lambda: apply("divide", 1, a),
        "sqrt": lambda: off_zero(apply("divide", 0.5, node)),
        "abs": lambda: apply("choose", apply("less", a, 0), -1, 1),
        "sin": lambda: apply("cos", a),
        "cos": lambda: apply("multiply", -1, apply("sin", a)),
        "normal_cdf": lambda: times(
            (2 * math.pi) ** -0.5, apply("exp", times(-0.5, apply("multiply", a, a)))
        ),
    }
    return times(factors[node.operation](), da) if node.operation in factors else graph.constant(0)


def gaps(graph: Graph, roots: Iterable[Node]) -> list[Node]:
    """For each condition or corner on the states in ``roots``, an expression that changes sign there."""
    found = []
    for node in ordered(roots):
        if not node.operands or not node.sources & (Source.STATE | Source.TRANSIT):
            continue
        a, b = node.operands[0], node.operands[-1]
        if node.operation == "floor":
            found.append(graph.apply("sin", graph.apply("multiply", math.pi, a)))
        elif node.operation == "less":
            found.append(graph.apply("subtract", a, b))
        elif node.operation == "less_equal":  # a gap of zero counts with the positive ones
            found.append(graph.apply("subtract", b, a))
        elif node.operation in ("min", "max", "abs") and _may_turn(node):
            found.append(a if node.operation == "abs" else graph.apply("subtract", a, b))
    return list(dict.fromkeys(found))


def _may_turn(corner: Node) -> bool:
    """Not if it joins conditions, or only keeps an amount that has washed out from going below zero."""
    moving = [node for node in corner.operands if node.constant != 0]
    guards = len(moving) == 1 and moving[0].degree == 1
    joins = all(node.operation in ("less", "less_equal", "equal", "choose") for node in moving)
    return not guards and not joins


def branch_and_margin(graph: Graph, value: Node) -> tuple[Node | None, Node | None]:
    """A number that changes whenever a condition on the states in ``value`` does, and the least size of a gap."""
    apply, found = graph.apply, gaps(graph, [value])
    if not found:
        return None, None
    signs, sizes = [apply("less", gap, 0) for gap in found], [apply("abs", gap) for gap in found]
    return (
        reduce(lambda total, sign: apply("add", apply("multiply", 2, total), sign), signs),
        reduce(partial(apply, "min"), sizes),
    )


def states_behind(roots: Iterable[Node], states: Sequence[Node], derivatives: Sequence[Node]) -> set[Node]:
    """The states that ``roots`` read, with those that their equations read, and so on."""
    equation_of = dict(zip(states, derivatives, strict=True))
    found: set[Node] = set()
    while fresh := {leaf for leaf in leaves(roots) if leaf in equation_of} - found:
        found |= fresh
        roots = [equation_of[state] for state in fresh]
    return found


def vanishes_with(root: Node, state: Node) -> bool:
    """Whether every term of ``root`` has ``state`` as a factor."""
    found = {state}
    for node in ordered([root]):
        has = [operand in found for operand in node.operands]
        rules = {
            "add": all(has),
            "subtract": all(has),
            "multiply": any(has),
            "multiply_add": any(has[:2]) and all(has[2:]),
            "divide": all(has[:1]),
            "saturate": all(has[:1]),
            "choose": all(has[1:]),
        }
        if rules.get(node.operation):
            found.add(node)
    return root in found
