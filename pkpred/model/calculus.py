"""What the form of an expression tells the integrator: when it switches, what it depends on, and how steeply."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from pkpred.model.graph import Graph, Node, Source, leaves, ordered


def jacobian(graph: Graph, roots: Sequence[Node]) -> list[dict[Node, Node]]:
    """Return each root's derivatives by the states, leaving out those that are always zero."""
    zero = graph.constant(0)
    gradients: dict[Node, dict[Node, Node]] = {}
    for node in ordered(roots, lambda node: not node.sources & Source.STATE):
        if not node.sources & Source.STATE:
            gradients[node] = {}
        elif not node.operands:
            gradients[node] = {node: graph.constant(1)}
        else:
            parts = [gradients[operand] for operand in node.operands]
            states = dict.fromkeys(state for part in parts for state in part)
            gradients[node] = {}
            for state in states:
                rate = rate_of(graph, node, [part.get(state, zero) for part in parts])
                if rate.constant != 0:
                    gradients[node][state] = rate
    return [gradients[root] for root in roots]


def rate_of(graph: Graph, node: Node, slopes: list[Node]) -> Node:
    """Return the derivative of a node, from those of its operands."""
    apply = graph.apply
    a, *rest = node.operands
    da = slopes[0]

    def times(x: Node | float, slope: Node) -> Node:
        return slope if slope.constant == 0 else apply("multiply", slope, x)

    def total(*terms: Node) -> Node:
        return reduce(partial(apply, "add"), [term for term in terms if term.constant != 0] or terms[:1])

    def off_zero(slope: Node) -> Node:
        """Return a slope, but 0 where the first operand is 0: a root's infinite slope there is of no use to a step."""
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
    """Return, for each condition or corner on the states in ``roots``, an expression that changes sign there."""
    expressions = []
    for node in ordered(roots):
        if not node.operands or not node.sources & (Source.STATE | Source.TRANSIT):
            continue
        a, b = node.operands[0], node.operands[-1]
        if node.operation == "floor":
            expressions.append(graph.apply("sin", graph.apply("multiply", math.pi, a)))
        elif node.operation == "less":
            expressions.append(graph.apply("subtract", a, b))
        elif node.operation == "less_equal":  # a gap of zero counts with the positive ones
            expressions.append(graph.apply("subtract", b, a))
        elif node.operation in ("min", "max", "abs") and _may_turn(node):
            expressions.append(a if node.operation == "abs" else graph.apply("subtract", a, b))
    return list(dict.fromkeys(expressions))


def _may_turn(corner: Node) -> bool:
    """Say whether a min, max or abs is a corner that the integrator must look for.

    It is not if it joins conditions, or only keeps an amount that has washed out from going below zero.
    """
    moving = [node for node in corner.operands if node.constant != 0]
    guards = len(moving) == 1 and moving[0].degree == 1
    joins = all(node.operation in ("less", "less_equal", "equal", "choose") for node in moving)
    return not guards and not joins


def branch_and_margin(graph: Graph, value: Node) -> tuple[Node | None, Node | None]:
    """Return a number that changes whenever a condition on the states in ``value`` does, and the least size of a
    gap.

    Both are None if there is no such condition.
    """
    apply = graph.apply
    all_gaps = gaps(graph, [value])
    if not all_gaps:
        return None, None
    signs = [apply("less", gap, 0) for gap in all_gaps]
    sizes = [apply("abs", gap) for gap in all_gaps]
    return (
        reduce(lambda total, sign: apply("add", apply("multiply", 2, total), sign), signs),
        reduce(partial(apply, "min"), sizes),
    )


def states_behind(roots: Iterable[Node], states: Sequence[Node], derivatives: Sequence[Node]) -> set[Node]:
    """Return the states that ``roots`` read, with those that their equations read, and so on."""
    equation_of = dict(zip(states, derivatives, strict=True))
    reached: set[Node] = set()
    while fresh := {leaf for leaf in leaves(roots) if leaf in equation_of} - reached:
        reached |= fresh
        roots = [equation_of[state] for state in fresh]
    return reached


def vanishes_with(root: Node, state: Node) -> bool:
    """Say whether every term of ``root`` has ``state`` as a factor."""
    vanishing = {state}
    for node in ordered([root]):
        vanishes = [operand in vanishing for operand in node.operands]
        rules = {
            "add": all(vanishes),
            "subtract": all(vanishes),
            "multiply": any(vanishes),
            "multiply_add": any(vanishes[:2]) and all(vanishes[2:]),
            "divide": all(vanishes[:1]),
            "saturate": all(vanishes[:1]),
            "choose": all(vanishes[1:]),
        }
        if rules.get(node.operation):
            vanishing.add(node)
    return root in vanishing
