"""Expressions as a graph in which equal subexpressions are one node, and each knows what it depends on."""

import enum
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from pkpred import limits


class Source(enum.IntFlag):
    """What a value can change with."""

    NOTHING = 0
    COVARIATE = 1
    DRAW = 2
    OCCASION = 4
    TIME = 8
    STATE = 16
    LAST_DOSE = 32  # dose and tad
    TRANSIT = 64


DOSE_HISTORY = Source.LAST_DOSE | Source.TRANSIT
TIMED = Source.TIME | DOSE_HISTORY
DYNAMIC = TIMED | Source.STATE
RANDOM = Source.DRAW | Source.OCCASION
NONLINEAR = 2
COVARIATE_TIME = "covariate time"  # the leaf that interpolated covariates read; a steady state holds it still
TRIAL_SPAN = "trial span"  # the leaf that says how far ahead horizon.py is to bound expressions

_FOLDED: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "power": math.pow,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
}


@dataclass(frozen=True, eq=False)
class Node:
    """A constant (``label`` is its value), a leaf (``label`` is its name), or an operation of the tape.

    ``degree`` is 0 without states, 1 if the node is a linear combination of them, and else NONLINEAR.
    A transit counts as a state, being like them linear in the doses.
    """

    operation: str
    operands: tuple["Node", ...]
    label: float | str
    sources: Source
    degree: int

    @cached_property
    def dynamic(self) -> bool:
        """Whether the node can change between events: with the time, the doses or the states."""
        return bool(int(self.sources) & int(DYNAMIC))  # a flag's own `&` runs in Python, several times slower

    @property
    def constant(self) -> float | None:
        """The node's value if it is a constant, and else None."""
        return float(self.label) if self.operation == "constant" else None


class Graph:
    """A maker of nodes, which shares equal ones and moves work out of the parts that run at every step."""

    def __init__(self, limit: int = limits.OPERATIONS) -> None:
        self._limit = limit
        self._nodes: dict[tuple[object, ...], Node] = {}

    def _node(self, operation: str, operands: tuple[Node, ...], label: float | str, source: Source) -> Node:
        """Return the one node with these parts. ``source`` is what it changes with by itself, apart from its
        operands.
        """
        key = (operation, label, source, *operands)
        if key not in self._nodes:
            limits.check(len(self._nodes) + 1, self._limit, "operations in the model")
            sources = source
            for operand in operands:
                sources |= operand.sources
            degree = int(source in (Source.STATE, Source.TRANSIT)) or _degree(operation, operands)
            self._nodes[key] = Node(operation, operands, label, sources, degree)
        return self._nodes[key]

    def constant(self, value: float) -> Node:
        return self._node("constant", (), float(value), Source.NOTHING)

    def leaf(self, name: str, source: Source) -> Node:
        return self._node("leaf", (), name, source)

    def apply(self, operation: str, *arguments: Node | float) -> Node:
        """Return the node of an operation, worked out at once if its operands are constants, or else simplified."""
        operands = tuple(x if isinstance(x, Node) else self.constant(x) for x in arguments)
        if operation in ("sqrt", "power") and operands[0].degree == 1 and not _is_whole(operands[-1]):
            # Integration error can leave an amount that has washed out a hair below zero.
            operands = (self.apply("max", operands[0], 0), *operands[1:])
        constants = [operand.constant for operand in operands]
        if operation in _FOLDED and None not in constants:
            try:
                return self.constant(_FOLDED[operation](*constants))
            except (ArithmeticError, ValueError):
                pass  # left to the tape, whose checks name the parameter that it spoils
        simpler = self._simplify(operation, *operands) if len(operands) == 2 else None
        return simpler or self._node(operation, operands, "", Source.NOTHING)

    def _simplify(self, operation: str, a: Node, b: Node) -> Node | None:
        """Return a cheaper form of an operation on two operands, or None if there is none."""
        if operation == "power" and b.constant is not None:
            return self._power(a, b.constant)
        if operation == "divide" and a.dynamic and not b.dynamic:
            return self.apply("multiply", self.apply("divide", 1, b), a)
        if operation == "divide" and b.operation == "add" and _is_size_of(b.operands[1], a):
            return self.apply("saturate", a, b.operands[0])  # a / (b + |a|) in one instruction
        if operation == "multiply":
            if a.dynamic and not b.dynamic:
                return self.apply("multiply", b, a)
            if a.constant == 1:
                return b
            if not a.dynamic and _is_scaled(b):
                return self.apply("multiply", self.apply("multiply", a, b.operands[0]), b.operands[1])
        if operation == "subtract" and _is_earlier(b, a):  # other programs keep the time of a dose, t - tad
            return b.operands[1]
        if operation in ("less", "less_equal") and _is_earlier(a, b):
            return self.apply(operation, 0, a.operands[1])
        if operation == "subtract" and _is_scaled(b):
            return self.apply("add", a, self.apply("multiply", -1, b))
        if operation == "add":
            for product, other in ((b, a), (a, b)):
                if product.operation == "multiply" and product.dynamic:
                    return self.apply("multiply_add", *product.operands, other)
        return None

    def _power(self, base: Node, exponent: float) -> Node | None:
        """Return a small whole power as products, and a power of one half as a root; None for any other."""
        if exponent == 0.5:
            return self.apply("sqrt", base)
        if exponent == 1:
            return base
        if exponent in (2, 3, 4):
            return self.apply("multiply", self.apply("power", base, exponent - 1), base)
        return None


def _is_earlier(node: Node, time: Node) -> bool:
    """Say whether ``time`` is t, and ``node`` is t less something."""
    return time.label == "t" and time.dynamic and node.operation == "subtract" and node.operands[0] is time


def _is_size_of(node: Node, amount: Node) -> bool:
    """Say whether ``amount`` is linear in the states, and ``node`` is its absolute value."""
    return amount.degree == 1 and node.operation == "abs" and node.operands == (amount,)


def _is_whole(node: Node) -> bool:
    return node.constant is not None and node.constant % 1 == 0


def _is_scaled(node: Node) -> bool:
    """Say whether a node is a fixed factor times something that moves."""
    return node.operation == "multiply" and node.dynamic and not node.operands[0].dynamic


def _degree(operation: str, operands: tuple[Node, ...]) -> int:
    """Return the `Node.degree` of an operation's result, from those of its operands."""
    degrees = [operand.degree for operand in operands]
    if operation in ("multiply", "multiply_add"):
        degrees[:2] = [min(degrees[0] + degrees[1], NONLINEAR)]
    elif operation == "divide" and degrees[1] == 0:
        return degrees[0]
    elif operation not in ("add", "subtract"):
        return NONLINEAR if any(degrees) else 0
    if operation in ("add", "subtract") and operands[0].constant == 0:
        return degrees[-1]
    return degrees[0] if degrees[0] == degrees[-1] or operands[-1].constant == 0 else NONLINEAR


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Return the nodes that ``roots`` need, each after its operands. The walk goes no deeper where ``stop`` holds."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready or stop(node):
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))
    return list(done)


def timed_by(roots: Iterable[Node]) -> set[float | str]:
    """Return the names of the clocks and dose histories that ``roots`` read."""
    return {leaf.label for leaf in leaves(roots) if leaf.sources & TIMED}


def leaves(roots: Iterable[Node]) -> list[Node]:
    """Return the named values that ``roots`` need."""
    return [node for node in ordered(roots) if node.operation == "leaf"]


def interpolated(nodes: Iterable[Node]) -> set[Node]:
    """Return those of some `ordered` nodes that move, but only as interpolated covariates do."""
    return moved_only_by(COVARIATE_TIME, nodes)


def moved_only_by(name: str, nodes: Iterable[Node]) -> set[Node]:
    """Return those of some `ordered` nodes that move, but only with the leaf of that name."""
    followers: set[Node] = set()
    for node in nodes:
        moving = [operand for operand in node.operands if operand.dynamic]
        if (node.label == name and node.dynamic) or (moving and followers.issuperset(moving)):
            followers.add(node)
    return followers
