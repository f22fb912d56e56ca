"""Symbolic values. A model's code is followed with these in place of numbers, so that it is never run."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.errors import ModelError


def _special(name: str) -> Callable[[Any], Any]:
    """Return a function of scipy.special, which is imported only when it is first called."""

    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
    "<": np.less,
    "==": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "if": np.where,
    "min": np.minimum,
    "max": np.maximum,
    **{name: getattr(np, name) for name in ("exp", "log", "log10", "sqrt", "abs", "floor")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh")},
    "normal_cdf": _special("ndtr"),
    "lgamma": _special("gammaln"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """An operation on other terms, a ``number``, or a leaf. Terms of the same form are equal.

    The ``kind`` of a leaf is one of these:

    constant : a named ``number``, such as an estimate.
    effect, error : a random effect; a residual.
    column, state : a column of the records; the amount in a compartment.
    builtin : a name that pkpred's expressions know, such as t.
    special : a name of the source's language, which its reader replaces.
    unset : a variable that some branch of the code leaves without a value.
    refused : what cannot be expressed; ``name`` is the cause. It matters only if a result depends on it.

    ``label`` and ``line`` tell which variable of the source held the term, and take no part in its form.
    """

    kind: str
    operands: tuple["Term", ...]
    name: str
    number: float
    digest: bytes
    inputs: frozenset["Term"]
    label: str = ""
    line: int = 0

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.digest == other.digest

    def __add__(self, other: "Term | float") -> "Term":
        return apply("+", self, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return apply("-", self, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return apply("*", self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return apply("/", self, other)

    @property
    def leaves(self) -> frozenset["Term"]:
        """The leaves that the term is made of. A leaf has itself, and a plain number has none."""
        return self.inputs if self.operands or self.kind == "number" else frozenset([self])

    def reads(self, *kinds: str) -> list["Term"]:
        """Return the term's leaves of these kinds, in the order of the source."""
        return sorted(
            (source for source in self.leaves if source.kind in kinds),
            key=lambda source: (source.line, source.name),
        )

    def reads_only(self, *kinds: str) -> bool:
        """Return whether all the term's leaves are of these kinds."""
        return all(source.kind in kinds for source in self.leaves)

    def labelled(self, label: str, line: int) -> "Term":
        """Return the term marked with the variable that holds it. A leaf, or a term with a label, stays as it is."""
        return self if self.label or not self.operands else dataclasses.replace(self, label=label, line=line)


def leaf(kind: str, name: str, value: float = 0.0, *, line: int = 0) -> Term:
    """Return a term with no operands. `Term` lists the kinds."""
    value = float(value) + 0.0  # which turns -0 into 0
    digest = hashlib.blake2b(repr((kind, name, value)).encode(), digest_size=16).digest()
    return Term(kind, (), name, value, digest, frozenset(), line=line)


def number(value: float) -> Term:
    """Return the term for a plain number."""
    return leaf("number", "", value)


def refusal(line: int, cause: str) -> ModelError:
    """Return the error for something in the source that cannot be translated. A ``line`` of 0 is left unsaid."""
    return ModelError(f"line {line}: {cause}" if line else cause)


def refused(line: int, cause: str) -> Term:
    """Return a leaf that stands for what cannot be expressed. It is an error only if a result depends on it."""
    return leaf("refused", cause, line, line=line)


def check_expressible(*terms: Term) -> None:
    """Raise for the first thing that these terms rest on and that cannot be expressed."""
    inexpressible = [source for term in terms for source in term.reads("refused")]
    if inexpressible:
        first = min(inexpressible, key=lambda source: source.line)
        raise refusal(first.line, first.name)


ZERO = number(0)
ONE = number(1)
TIME = leaf("builtin", "t")
DOSE = leaf("builtin", "dose")
SINCE_DOSE = leaf("builtin", "tad")


def apply(kind: str, *arguments: Term | float) -> Term:
    """Return the term for an operation, simplified as far as that is exact.

    Every comparison becomes < or ==, perhaps negated.
    """
    operands = tuple(operand if isinstance(operand, Term) else number(operand) for operand in arguments)
    if kind == ">":
        return apply("<", *reversed(operands))
    if opposite := {">=": "<", "<=": ">", "!=": "=="}.get(kind):
        return apply("not", apply(opposite, *operands))
    if kind in _ARITHMETIC and all(operand.kind == "number" for operand in operands):
        with np.errstate(all="ignore"):
            value = float(_ARITHMETIC[kind](*(operand.number for operand in operands)))
        if np.isfinite(value):
            return number(value)
    if simpler := _simplified(kind, *operands):
        return simpler
    inputs = frozenset().union(*(operand.leaves for operand in operands))
    limits.check(len(inputs), limits.SOURCE_NAMES, "names in one expression")
    digest = hashlib.blake2b(
        kind.encode() + b"".join(operand.digest for operand in operands), digest_size=16
    ).digest()
    return Term(kind, operands, "", 0.0, digest, inputs)


def _truth(term: Term) -> Term:
    """Return a term that is 1 where this one is true, and 0 where it is false."""
    return term if term.kind in ("<", "==", "and", "or", "not") else apply("!=", term, 0)


def _simplified(kind: str, a: Term, b: Term = ZERO, c: Term = ZERO) -> Term | None:
    """Return a simpler term that equals the operation on ``a``, ``b`` and ``c``, or None if no rule gives one."""
    if kind == "if":
        return _simplified_choice(a, b, c)
    if kind in ("and", "or"):
        for one, other in ((a, b), (b, a)):
            if one.kind == "number":
                return _truth(other) if bool(one.number) == (kind == "and") else number(kind == "or")
    if kind == "*" and a.kind == "/" and a.operands[1] == b:
        return a.operands[0]
    if kind == "-" and b.kind == "-" and b.operands[0] == a:
        return b.operands[1]
    if kind == "-" and a == ZERO:
        return apply("negative", b)
    if kind == "not" and a.kind == "not":
        return _truth(a.operands[0])
    if (kind in ("*", "/") and a == ZERO) or (kind == "*" and b == ZERO):
        return ZERO
    if (kind in ("+", "-") and b == ZERO) or (kind in ("*", "/", "**") and b == ONE):
        return a
    if (kind == "+" and a == ZERO) or (kind == "*" and a == ONE):
        return b
    return None


def _simplified_choice(test: Term, yes: Term, no: Term) -> Term | None:
    """Return a simpler term that equals "yes if test else no", or None if no rule gives one."""
    if test.kind == "number":
        return yes if test.number else no
    if test.kind == "not":
        return apply("if", test.operands[0], no, yes)
    if yes.kind == "if" and yes.operands[0] == test:
        return apply("if", test, yes.operands[1], no)
    if no.kind == "if" and no.operands[0] == test:
        return apply("if", test, yes, no.operands[2])
    return yes if yes == no else None


def ordered(roots: Iterable[Term]) -> list[Term]:
    """Return all the terms that ``roots`` are made of, each after its operands. Too many are refused."""
    terms = _in_order(roots)
    limits.check(len(terms), limits.OPERATIONS, "operations in the model")
    return terms


def _in_order(roots: Iterable[Term]) -> list[Term]:
    """Return all the terms that ``roots`` are made of, each after its operands, however many they are."""
    done: dict[Term, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, operands_done = stack.pop()
        if operands_done:
            done[term] = None
        elif term not in done:
            stack.append((term, True))
            stack.extend((operand, False) for operand in reversed(term.operands))
    return list(done)


def substitute(root: Term, replacements: Mapping[Term, Term]) -> Term:
    """Return a term with each of the ``replacements`` made, and simplified again."""
    return substitute_in({"": root}, replacements)[""]


def substitute_in(roots: Mapping[str, Term], replacements: Mapping[Term, Term]) -> dict[str, Term]:
    """Return a table of terms with `substitute` applied to each. What they share is worked through once."""
    affected = [root for root in roots.values() if any(old.leaves <= root.leaves for old in replacements)]
    rewritten: dict[Term, Term] = {}
    for term in _in_order(affected):
        if term in replacements:
            rewritten[term] = replacements[term]
        elif all(rewritten[operand] == operand for operand in term.operands):
            rewritten[term] = term
        else:
            rewritten[term] = apply(term.kind, *(rewritten[operand] for operand in term.operands)).labelled(
                term.label, term.line
            )
    return {
        name: rewritten[root] if rewritten.get(root, root) != root else root for name, root in roots.items()
    }


def evaluate(root: Term, values: Mapping[Term, Any]) -> Any:
    """Return a term's value, given numbers or arrays for its leaves. A constant that is left out has its own value."""
    results: dict[Term, Any] = {}
    with np.errstate(all="ignore"):
        for term in ordered([root]):
            if term.operands:
                results[term] = np.asarray(
                    _ARITHMETIC[term.kind](*(results[operand] for operand in term.operands)), float
                )
            elif term.kind in ("number", "constant"):
                results[term] = values.get(term, term.number)
            else:
                results[term] = values[term]
    return results[root]


def fixed_value(term: Term) -> float | None:
    """Return the value of a term that rests on constants alone, and None for any other."""
    return float(evaluate(term, {})) if term.reads_only("constant") else None


def compared_with(roots: Iterable[Term], subject: Term) -> list[float]:
    """Return the numbers that ``subject`` is tested to equal anywhere in ``roots``."""
    tests = [term for term in ordered(roots) if term.kind == "==" and subject in term.operands]
    return sorted({side.number for test in tests for side in test.operands if side.kind == "number"})


def reached(roots: list[Term], unset: Term) -> Term:
    """Return the condition under which some root takes its value from ``unset``."""
    either = partial(reduce, partial(apply, "or"))
    conditions: dict[Term, Term] = {}
    for term in ordered(roots):
        parts = [conditions[operand] for operand in term.operands]
        if term.kind == "if":
            parts[1:] = [apply("if", term.operands[0], *parts[1:])]
        conditions[term] = either(dict.fromkeys(parts), number(term == unset))
    return either(dict.fromkeys(conditions[root] for root in roots), ZERO)
