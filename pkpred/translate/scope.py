"""The variables of some code, whose assignments and branches are followed until each variable is one term."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

from pkpred import limits
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import ONE, ZERO, Term, apply, leaf, number, refusal, refused

_SIGNS = {"^": "**", "&&": "and", "&": "and", "||": "or", "|": "or", "?": "if"}
_SIGNS |= {sign: sign for sign in ("+", "-", "*", "/", "**", "<", ">", "<=", ">=", "==", "!=")}


def truncated(x: Term) -> Term:
    """Return a term rounded towards zero."""
    return apply("if", apply("<", x, 0), ZERO - apply("floor", ZERO - x), apply("floor", x))


def _unary(kind: str) -> Callable[[Term], Term]:
    """Return the function that applies the operation ``kind`` to one term."""
    return lambda x: apply(kind, x)


def _repeated(kind: str) -> Callable[..., Term]:
    """Return the function that applies an operation of two terms to any number of them, from the left."""
    return lambda first, /, *rest: reduce(partial(apply, kind), rest, first)


# The functions that the languages share. Each reader adds its own spellings.
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{kind: _unary(kind) for kind in ("exp", "log", "log10", "sqrt", "abs", "floor", "lgamma")},
    **{kind: _unary(kind) for kind in ("sin", "cos", "tan", "tanh")},
    "min": _repeated("min"),
    "max": _repeated("max"),
    "pow": lambda x, y: apply("**", x, y),
    "ceil": lambda x: ZERO - apply("floor", ZERO - x),
    "trunc": truncated,
    "fmod": lambda x, y: x - y * truncated(x / y),
    "log1p": lambda x: apply("log", ONE + x),
    "expm1": lambda x: apply("exp", x) - 1,
    "log2": lambda x: apply("log", x) / apply("log", 2),
    "erf": lambda x: apply("normal_cdf", x * math.sqrt(2)) * 2 - 1,
    "round": lambda x: truncated(x + apply("if", apply("<", x, 0), -0.5, 0.5)),  # as in C
    "phi": _unary("normal_cdf"),
}


class Scope:
    """The variables of some code. A reader says what its language means by `free`, `call` and `target`."""

    functions: Mapping[str, Callable[..., Term]] = FUNCTIONS
    assignments: tuple[str, ...] = ("=",)

    def __init__(self) -> None:
        self.variables: dict[str, Term] = {}
        self.lines: dict[str, int] = {}
        self._values: dict[str, set[Term]] = {}

    def reassigned(self, variables: Mapping[str, Term]) -> dict[str, Term]:
        """Return those of the ``variables`` that have held several values, apart from elements of arrays."""
        return {
            name: term
            for name, term in variables.items()
            if len(self._values.get(name, ())) > 1 and "(" not in name
        }

    def free(self, name: str, line: int) -> Term:
        """Return the term for a name that no statement has assigned yet."""
        return refused(line, f"{name} is used before it has a value")

    def call(self, node: Syntax) -> Term:
        """Return the term for a call of a function."""
        if node.text not in self.functions:
            return refused(node.line, f"the function {node.text} is not supported")
        if any(part.is_sign("=") for part in node.parts):
            return refused(node.line, f"{node.text} is not supported with named arguments")
        return self.called(node, *map(self.value, node.parts))

    def called(self, node: Syntax, /, *values: Term, **named: Term) -> Term:
        """Return what the function that a call names gives for these arguments."""
        function = self.functions[node.text]
        try:
            inspect.signature(function).bind(*values, **named)
        except TypeError:
            return refused(node.line, f"{node.text} is not supported with {len(node.parts)} arguments")
        return function(*values, **named)

    def target(self, node: Syntax) -> str:
        """Return the variable that the left side of an assignment names."""
        if node.kind != "name":
            raise refusal(node.line, "cannot tell what is assigned here")
        return node.text

    def other(self, node: Syntax) -> None:
        """Follow a statement that neither assigns nor branches. By default it is refused."""
        raise refusal(node.line, f"this statement ({node.text or node.kind}) is not supported")

    def read(self, name: str, line: int) -> Term:
        """Return the term that a name stands for at this point of the code."""
        return self.variables[name] if name in self.variables else self.free(name, line)

    def assign(self, name: str, value: Term, line: int) -> None:
        """Give a variable a value, which is labelled with its name unless it is an element of an array."""
        self.variables[name] = value.labelled("" if "(" in name else name, line)
        self.lines[name] = line
        self._values.setdefault(name, set()).add(value)
        limits.check(len(self.variables), limits.SOURCE_NAMES, "variables")

    def run(self, node: Syntax) -> None:
        """Follow one statement, or a block of them."""
        if node.kind == "block":
            for statement in node.parts:
                self.run(statement)
        elif node.kind == "if":
            self._branch(node)
        elif node.is_sign(*self.assignments):
            self.assign(self.target(node.parts[0]), self.value(node.parts[1]), node.line)
        else:
            self.other(node)

    def _branch(self, node: Syntax) -> None:
        """Follow both sides of an if statement. A variable that they leave different becomes a choice by the test."""
        test = self.value(node.parts[0])
        before = self.variables
        outcomes = []
        for truth, statements in ((True, node.parts[1:2]), (False, node.parts[2:])):
            self.variables = dict(before)
            if statements and (test.kind != "number" or bool(test.number) == truth):
                self.run(statements[0])
            outcomes.append(self.variables)
        self.variables = dict(before)
        for name in outcomes[0] | outcomes[1]:
            if outcomes[0].get(name) is not outcomes[1].get(name):
                line = self.lines[name]
                values = [outcome.get(name) or self.unassigned(name, line) for outcome in outcomes]
                self.assign(name, apply("if", test, *values), line)

    def unassigned(self, name: str, line: int) -> Term:
        """Return what a variable holds where the branch that assigns it is not taken."""
        return leaf("unset", name, line=line)

    def value(self, node: Syntax) -> Term:
        """Return the term for an expression."""
        if node.kind == "number":
            return number(float(node.text))
        if node.kind == "name":
            return self.read(node.text, node.line)
        if node.kind == "call":
            return self.call(node)
        if node.kind == "sign" and node.text in _SIGNS:
            return apply(_SIGNS[node.text], *map(self.value, node.parts))
        if node.kind == "prefix" and node.text != "~":
            value = self.value(node.parts[0])
            return value if node.text == "+" else apply("not" if node.text == "!" else "negative", value)
        if node.is_sign(*self.assignments):
            raise refusal(node.line, "an assignment within an expression is not supported")
        return refused(node.line, f"{node.text[:40] or node.kind!r} is not supported in an expression")
