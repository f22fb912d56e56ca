"""The endpoints of a model block, such as ``cp ~ add(sd)``, each with its error model."""

import dataclasses

from pkpred.translate.residuals import Measured
from pkpred.translate.rxode2.code import Rxode2Code
from pkpred.translate.rxode2.ini import summands
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import Term, refusal
from pkpred.translate.writer import identifier

# The terms of pkpred's error table that each part of an error model gives.
_ERROR_TERMS = {
    "add": ("additive",),
    **dict.fromkeys(("prop", "propT"), ("proportional",)),
    **dict.fromkeys(("pow", "powT"), ("proportional", "power")),
    **dict.fromkeys(("lnorm", "logn", "dlnorm"), ("log",)),
    **dict.fromkeys(("t", "dt"), ("df",)),
    **dict.fromkeys(("norm", "dnorm", "combined1", "combined2"), ()),
}
_VALUES = {
    *Rxode2Code.functions,
    "linCmt",
    "transit",
    "is.na",
    "tad",
    "tad0",
    "podo",
    "podo0",
    "tlast",
    "dose",
}


def is_endpoint(node: Syntax, *, in_function: bool) -> bool:
    """Return whether a statement is an endpoint. A ~ also assigns a variable that is left out of the results."""
    if not node.is_sign("~"):
        return False
    left, right = node.parts
    if left.is_call("ll", "linCmt"):
        return True
    calls = {
        part.text for part in summands(right.parts[0] if right.is_sign("|") else right) if part.kind == "call"
    }
    return left.kind == "name" and bool(calls - _VALUES or (in_function and calls & _ERROR_TERMS.keys()))


def endpoint_of(node: Syntax, code: Rxode2Code, combined: str) -> tuple[str, Measured]:
    """Return an endpoint's name and output, with the values that the variables have on its line."""
    left, right = node.parts
    name = left.text
    if right.is_sign("|"):
        name = right.parts[1].text
        right = right.parts[0]
    if left.is_call("ll"):
        raise refusal(node.line, "a likelihood of your own is not supported")
    return name, Measured(code.value(left), _error(right, code, combined))


def with_numbers(endpoints: dict[str, Measured], code: Rxode2Code) -> dict[str, Measured]:
    """Return the endpoints, each with the CMT that selects it.

    That is the number of the state which it is named after, or else the next number that is free.
    """
    if len(endpoints) < 2 or (code.solved and code.states):  # where rxode2's own numbers are not consistent
        return endpoints
    states = code.solved[0].states[: 1 + code.solved[0].absorption] if code.solved else code.compartments
    names = list(dict.fromkeys([*map(identifier, states), *endpoints]))
    return {
        name: dataclasses.replace(output, when={"CMT": [names.index(name) + 1]})
        for name, output in endpoints.items()
    }


def _error(node: Syntax, code: Rxode2Code, combined: str) -> dict[str, Term | str]:
    """Return pkpred's table of error terms for an error model such as ``add(a) + prop(b)``."""
    table: dict[str, Term | str] = {}
    for part in summands(node):
        terms = _ERROR_TERMS.get(part.text) if part.kind == "call" else None
        if terms is None or len(terms) != len(part.parts) or table.keys() & terms:
            raise refusal(part.line, f"{part.text[:40]} is not supported in this error model")
        # rxode2 takes these arguments by position, whatever their names.
        table |= {
            term: code.value(argument.parts[1] if argument.is_sign("=") else argument)
            for term, argument in zip(terms, part.parts, strict=True)
        }
        if part.text.startswith("combined"):
            combined = part.text
    if combined == "combined1" and table.keys() >= {"additive", "proportional"}:
        table["combine"] = "sd"
    if "log" in table and table.keys() - {"log", "df"}:
        raise refusal(node.line, "lnorm() together with other errors is not supported")
    return table
