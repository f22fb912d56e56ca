"""Reads expressions into a graph. They are parsed with ``ast`` against a whitelist, and never evaluated."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import pairwise

from pkpred import limits
from pkpred.errors import ModelError, suggest
from pkpred.model.formulas import FORMULAS, QUANTITIES, UMOL_L_PER_MG_DL
from pkpred.model.graph import Graph, Node, Source

Expression = float | str

_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_PRIMITIVES = ("exp", "log", "sqrt", "abs", "floor", "sin", "cos", "normal_cdf")
_DERIVED = {
    "log10": f"log(x) / {math.log(10)!r}",
    "tan": "sin(x) / cos(x)",
    "tanh": "1 - 2 / (exp(2 * x) + 1)",
    "expit": "1 / (1 + exp(-x))",
    "logit": "log(x / (1 - x))",
    # Stirling's series at z = x + 8, where it is good to 2e-14, brought back by the recurrence.
    "lgamma": (
        "(z - 0.5) * log(z) - z + log(2 * pi) / 2"
        " + (1/12 - (1/360 - (1/1260 - (1/1680 - (1/1188 - 691/360360 / z**2) / z**2) / z**2) / z**2) / z**2) / z"
        " - log(x) - log((x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7))"
    )
    .replace("z", "(x + 8)")
    .replace("pi", repr(math.pi)),
}
FUNCTIONS = (*_PRIMITIVES, *_DERIVED, "min", "max", "transit", *FORMULAS)


@dataclass(frozen=True)
class Argument:
    """A value passed to a covariate formula, which must be possible for its ``quantity``."""

    quantity: str
    node: Node
    text: str


@lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    return ast.parse(" ".join(text.split()), mode="eval").body


@dataclass(frozen=True)
class Reader:
    """Reads the expressions of one place in a model. ``look_up`` gives the node of a name, or raises.

    ``transit`` gives the node of ``transit(n, mtt)``, where there are doses for it to carry.
    """

    graph: Graph
    look_up: Callable[[str], Node]
    place: str
    arguments: list[Argument] = field(default_factory=list)
    transit: Callable[[Node, Node], Node] | None = None

    def read(self, expression: Expression) -> Node:
        """Return the node of a number, or of the text of an expression."""
        if not isinstance(expression, str):
            return self.graph.constant(expression)
        limits.check(len(expression), limits.EXPRESSION_CHARACTERS, f"{self.place}: characters")
        try:
            if "#" in expression:
                raise SyntaxError("# cannot stand in an expression")
            tree = _parse(expression)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise ModelError(f"{self.place}: cannot read {expression[:200]!r}: {cause}") from None
        return self._visit(tree, 1)

    def _visit(self, tree: ast.expr, depth: int) -> Node:
        """Return the node of a parsed expression, and refuse any syntax that is not listed here."""
        limits.check(depth, limits.EXPRESSION_DEPTH, f"{self.place}: depth of nesting")
        apply = self.graph.apply

        def visit(child: ast.expr) -> Node:
            return self._visit(child, depth + 1)

        match tree:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return self.graph.constant(value)
            case ast.Name(id=name):
                return self.look_up(name)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return apply(_ARITHMETIC[type(operator)], visit(left), visit(right))
            case ast.BinOp(op=ast.BitXor()):
                raise ModelError(f"{self.place}: write ** for a power, not ^")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return apply("multiply", -1 if isinstance(sign, ast.USub) else 1, visit(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return apply("equal", visit(operand), 0)
            case ast.BoolOp(operator, values):
                truths = [apply("choose", visit(value), 1, 0) for value in values]
                return self._fold("min" if isinstance(operator, ast.And) else "max", truths)
            case ast.Compare(left, operators, rest):
                sides = pairwise([visit(side) for side in (left, *rest)])
                truths = [self._compare(test, *pair) for test, pair in zip(operators, sides, strict=True)]
                return self._fold("min", truths)
            case ast.IfExp(test, body, orelse):
                return apply("choose", visit(test), visit(body), visit(orelse))
            case ast.Call(ast.Name(id=name), positional, keywords) if name in FORMULAS:
                return self._formula(name, positional, keywords, visit)
            case ast.Call(ast.Name(id=name), positional, []):
                if name not in FUNCTIONS:
                    raise ModelError(f"{self.place}: unknown function {name!r}; {suggest(name, FUNCTIONS)}")
                return self._call(name, [visit(argument) for argument in positional])
        raise ModelError(
            f"{self.place}: {type(tree).__name__} is not allowed; an expression has finite numbers, names, "
            "+ - * / **, comparisons, 'a if condition else b' and functions"
        )

    def _fold(self, operation: str, nodes: list[Node]) -> Node:
        """Return the nodes joined from left to right by an operation on two values."""
        return reduce(lambda a, b: self.graph.apply(operation, a, b), nodes)

    def _compare(self, operator: ast.cmpop, a: Node, b: Node) -> Node:
        """Return a node that is 1 where the comparison holds, and 0 elsewhere."""
        match operator:
            case ast.Lt():
                return self.graph.apply("less", a, b)
            case ast.Gt():
                return self.graph.apply("less", b, a)
            case ast.LtE():
                return self.graph.apply("less_equal", a, b)
            case ast.GtE():
                return self.graph.apply("less_equal", b, a)
            case ast.Eq():
                return self.graph.apply("equal", a, b)
            case ast.NotEq():
                return self.graph.apply("subtract", 1, self.graph.apply("equal", a, b))
        raise ModelError(f"{self.place}: compare with <, <=, >, >=, == or !=")

    def _call(self, name: str, operands: list[Node]) -> Node:
        """Return the node of a call to a function other than a covariate formula."""
        if name == "transit":
            return self._transit(operands)
        several = name in ("min", "max")
        if not operands or several != (len(operands) > 1):
            raise ModelError(f"{self.place}: {name} takes {'two or more values' if several else 'one value'}")
        if several:
            return self._fold(name, operands)
        if name in _DERIVED:
            return Reader(self.graph, lambda _: operands[0], self.place).read(_DERIVED[name])
        return self.graph.apply(name, operands[0])

    def _transit(self, operands: list[Node]) -> Node:
        """Return the node of ``transit(n, mtt)``, times the bioavailability if that is a third operand."""
        if self.transit is None:
            raise ModelError(f"{self.place}: transit can stand only in a model")
        if len(operands) not in (2, 3):
            raise ModelError(f"{self.place}: write transit(n, mtt), or transit(n, mtt, bioavailability)")
        if any(node.sources & (Source.STATE | Source.TRANSIT) for node in operands[:2]):
            raise ModelError(f"{self.place}: the n and mtt of transit cannot depend on a state or a transit")
        return self._fold("multiply", [self.transit(*operands[:2]), *operands[2:]])

    def _formula(
        self, name: str, positional: list[ast.expr], keywords: list[ast.keyword], visit: Callable[..., Node]
    ) -> Node:
        """Return the node of a covariate formula, and note its arguments so that their values can be checked."""
        wanted = [quantity for quantity in QUANTITIES if quantity in FORMULAS[name]]
        passed = [str(keyword.arg).replace("umol_l", "mg_dl") for keyword in keywords]
        if positional or sorted(passed) != sorted(wanted):
            usage = ", ".join(f"{quantity}=..." for quantity in wanted)
            raise ModelError(f"{self.place}: name each argument, which states its unit: {name}({usage})")
        values = {}
        for quantity, keyword in zip(passed, keywords, strict=True):
            node = visit(keyword.value)
            self.arguments.append(Argument(str(keyword.arg), node, ast.unparse(keyword.value)))
            values[quantity] = (
                node if quantity == keyword.arg else self.graph.apply("divide", node, UMOL_L_PER_MG_DL)
            )
        return Reader(self.graph, values.__getitem__, self.place).read(FORMULAS[name])
