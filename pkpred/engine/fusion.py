"""Joins neighbouring operations into single instructions, for the derivatives, which run at every stage of every step.

An instruction costs about the same whatever it computes, since most of its time goes on storing the result.
"""

from collections.abc import Sequence

from pkpred.model.graph import Graph, Node, ordered


def fused(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    """Return nodes that give the values of ``roots`` by fewer instructions.

    Each is the result of an instruction, even if it holds still.
    """
    joined: dict[Node, Node] = {}
    for node in ordered(roots, lambda node: not node.dynamic):
        if _is_computed(node):
            operation, operands = _instruction(graph, node)
            joined[node] = graph.apply(operation, *(joined.get(operand, operand) for operand in operands))
    return [joined.get(root) or graph.apply("copy", root) for root in roots]


def _is_computed(node: Node) -> bool:
    return node.dynamic and bool(node.operands)


def _instruction(graph: Graph, node: Node) -> tuple[str, tuple[Node, ...]]:
    """Return the operation and the operands of the one instruction that takes in most of a node's work."""
    zero = graph.constant(0)
    one = graph.constant(1)

    def parts(node: Node, operation: str) -> tuple[Node, ...]:
        """Return a node's operands if it is this operation. One that holds still is computed once, so has none."""
        return node.operands if node.dynamic and node.operation == operation else ()

    if node.operation in ("multiply", "multiply_add"):
        a, b, added = (*node.operands, zero)[:3]
        for factor, other in ((a, b), (b, a)):
            if difference := parts(other, "subtract"):
                return "scale_difference", (factor, *difference, added)
            if product := parts(other, "multiply"):
                return "triple_product", (factor, *product, added)
        if product := parts(added, "multiply"):
            return "add_products", (a, b, *product)
    elif node.operation == "subtract":
        if product := parts(node.operands[0], "multiply"):
            return "add_products", (*product, graph.constant(-1), node.operands[1])
    elif node.operation == "divide":
        numerator, denominator = node.operands
        terms = parts(denominator, "add")
        line = (one, *terms) if terms else parts(denominator, "multiply_add")
        if line:
            product = parts(numerator, "multiply") or (one, numerator)
            return "ratio", (*product, *line)
    return node.operation, node.operands
