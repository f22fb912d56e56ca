"""How covariates go from row to row. rxode2 has a rule for each, and for linCmt() apart; a model has one rule."""

from collections.abc import Sequence
from typing import NamedTuple

from pkpred.translate.rxode2.code import Rxode2Code
from pkpred.translate.rxode2.script import Script
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import ZERO, refusal


class Carry(NamedTuple):
    """A model's ``covariate_carry`` and its ``conventions``, and the covariates that must not change.

    Those have another rule in rxode2, and ``must_be_constant`` gives the reason for each.
    """

    rule: str
    conventions: str
    must_be_constant: dict[str, str]


def carry_of(columns: Sequence[str], reported: Sequence[str], code: Rxode2Code, script: Script) -> Carry:
    """Return the rule for these covariates: nocb if the source gives it to any of them, or else locf.

    Those that are only ``reported``, by variables that no result rests on, have no say in the rule.
    """
    usual = script.head.get("covsInterpolation", Syntax("text", "locf", (), 0))
    stated = {column: code.interpolations.get(column, usual) for column in columns}
    for statement in stated.values():
        if statement.text not in ("locf", "nocb"):
            raise refusal(statement.line, f"this interpolation ({statement.text[:40]}) is not supported")
    is_nocb = any(statement.text == "nocb" for statement in stated.values())
    reason = "the source carries other covariates by nocb(); name this one there too"
    must_be_constant = {
        column: reason for column, statement in stated.items() if is_nocb and statement.text == "locf"
    }
    for column in set(reported).difference(columns):
        stated_rule = code.interpolations.get(column, usual).text
        if stated_rule != ("nocb" if is_nocb else "locf"):
            must_be_constant[column] = (
                f"the source carries it by {stated_rule}(), and the model's covariates otherwise"
            )
    rule = "backward" if is_nocb else "forward"
    if code.solved and (not code.states or any(term.reads("column") for term in code.solved[1].values())):
        rule = "backward"  # linCmt() takes each step with the covariates of the row that ends it
        changes = [code.variables.get(f"d/dt({state})", ZERO) for state in code.states]
        reason = "rxode2 carries it one way for linCmt() and another for the equations; write linCmt() as equations"
        must_be_constant |= {column.name: reason for change in changes for column in change.reads("column")}
    return Carry(rule, "rxode2-nocb" if is_nocb else "rxode2", must_be_constant)
