"""The model block."""

import sys
from collections.abc import Mapping
from functools import partial, reduce

from pkpred.model.parts import Structure
from pkpred.translate.r_code import CONSTANTS, RScope
from pkpred.translate.rxode2.solved import shapes_structure, solved_structure
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import (
    DOSE,
    ONE,
    SINCE_DOSE,
    TIME,
    ZERO,
    Term,
    apply,
    leaf,
    number,
    ordered,
    refusal,
    refused,
    substitute,
)

DERIVATIVE = "d.dt"  # what d/dt is rewritten to, so that it parses as one name
_PROPERTIES = {
    "f": "F",
    "F": "F",
    "alag": "LAG",
    "lag": "LAG",
    "dur": "DUR",
    "rate": "RATE",
    DERIVATIVE: "d/dt",
}
_OF_LAST_DOSE = {"tad": SINCE_DOSE, "podo": DOSE, "dose": DOSE, "tlast": TIME - SINCE_DOSE}
_UNDOSED = apply("==", DOSE, 0)
_OF_ROWS = "amt evid cmt dvid ii ss addl rate dur mdv dv newind tlast podo na na_real_ nan inf null"
_SOLVED_STATES = {
    "depot": "depot",
    "central": "central",
    "peripheral1": "peripheral",
    "peripheral2": "peripheral2",
}


class Rxode2Code(RScope):
    """A state's derivative is the variable "d/dt(state)"; its others are named likewise, by F, LAG, DUR, RATE or 0.

    Attributes
    ----------
    states : those with equations, in the order that they are numbered.
    compartments : those, and then any others that cmt() declares.
    solved : the structure of linCmt(), with its parameters.
    last_dose : the line on which each compartment's last dose is read; "" stands for any compartment.
    """

    assignments = ("=", "<-", "~")

    def __init__(self, block: Syntax, values: Mapping[str, Term]) -> None:
        super().__init__()
        self.variables = dict(values)
        calls = [node for node in block.walk() if node.kind == "call"]
        named = [x.parts[0].text for x in calls if x.text in (DERIVATIVE, "cmt") and len(x.parts) == 1]
        moving = {x.parts[0].text for x in calls if x.text == DERIVATIVE and x.parts}
        self.states = [name for name in dict.fromkeys(named) if name in moving]
        self.compartments = list(dict.fromkeys([*self.states, *named]))
        self.is_solved = any(node.text == "linCmt" for node in calls)
        self.solved: tuple[Structure, dict[str, Term]] | None = None
        self.last_dose: dict[str, int] = {}
        self._columns: set[str] = set()

    def state(self, name: str) -> str | None:
        """The compartment that a name of the source means."""
        return name if name in self.states else _SOLVED_STATES.get(name) if self.is_solved else None

    def free(self, name: str, line: int) -> Term:
        if state := self.state(name):
            return leaf("state", state, line=line)
        if name in CONSTANTS:
            return super().free(name, line)
        if name == "t" or name.lower() == "time":
            return TIME
        if name.lower() in _OF_ROWS.split() or name.startswith("M_"):
            return refused(line, f"{name} is not supported in a model's code")
        self._columns.add(name)
        return leaf("column", name, line=line)

    def unassigned(self, name: str, line: int) -> Term:
        if name in self._columns:
            return leaf("column", name, line=line)
        defaults = {"F": ONE, "LAG": ZERO, "0": ZERO, "DUR": ZERO}
        return ("(" in name and defaults.get(name.partition("(")[0])) or super().unassigned(name, line)

    def assign(self, name: str, value: Term, line: int) -> None:
        if self.solved and name not in self.variables and shapes_structure(name):
            raise refusal(line, f"linCmt() takes {name} for one of its parameters, before it has a value")
        super().assign(name, value, line)

    def target(self, node: Syntax) -> str:
        if node.kind == "call" and len(node.parts) == 1:
            argument = node.parts[0]
            if node.text == "mtime":
                return super().target(argument)
            starts = argument.kind == "number" and float(argument.text) == 0
            state, kind = (
                self.state(node.text if starts else argument.text),
                "0" if starts else _PROPERTIES.get(node.text),
            )
            if state and kind:
                return f"{kind}({state})"
            raise refusal(node.line, f"cannot assign to {node.text}({argument.text[:40]})")
        if node.text in self.states:
            raise refusal(node.line, f"{node.text} is a state, and cannot be assigned")
        return super().target(node)

    def call(self, node: Syntax) -> Term:
        if node.text == DERIVATIVE:
            return self.variables.get(self.target(node)) or refused(
                node.line, "d/dt is read before it is given"
            )
        if node.text == "linCmt":
            # Its arguments only add to the names that it looks among.
            own = {part.text: self.value(part) for part in node.parts}
            solved = solved_structure(self.variables | own, node.line)
            if self.solved and self.solved != solved:
                raise refusal(node.line, "linCmt() is used twice, with different parameters")
            self.solved = solved
            return leaf("state", "central") / solved[1]["V"]
        if node.text in ("linCmtA", "linCmtB"):
            return refused(
                node.line, "linCmt() cannot be read once it is compiled; give the model's function or file"
            )
        if node.text == "transit" and len(node.parts) in (2, 3):
            n, mtt, *share = map(self.value, node.parts)
            # The marker keeps the line, and is taken out once its use has been checked.
            return apply("transit", n, mtt) * leaf("special", "transit()", line=node.line) * (*share, ONE)[0]
        if (name := node.text.removesuffix("0")) in _OF_LAST_DOSE and len(node.parts) < 2:
            self.last_dose["".join(part.text for part in node.parts)] = node.line
            value = _OF_LAST_DOSE[name]
            return value if name == node.text else apply("if", _UNDOSED, 0, value)
        if node.text == "log" and len(node.parts) == 1:
            x = self.value(node.parts[0])
            if x.reads("state"):  # rxode2's safeLog, for a compartment that is still empty
                x = apply("if", apply(">", x, 0), x, sys.float_info.epsilon)
            return apply("log", x)
        if node.text == "is.na" and len(node.parts) == 1:
            return _is_missing(self.value(node.parts[0]))
        return super().call(node)

    def value(self, node: Syntax) -> Term:
        if not node.is_sign("<", ">", "<=", ">=", "==", "!="):
            return super().value(node)
        left, right = map(self.value, node.parts)
        # C compares with NaN in this way.
        return apply("if", _is_missing(left - right), node.text == "!=", apply(node.text, left, right))

    def other(self, node: Syntax) -> None:
        if not node.is_call("cmt", "param", "params", "print", "printf"):
            super().other(node)


def _is_missing(root: Term) -> Term:
    """The condition under which rxode2 has NA for it, as it has for the last dose until there is one."""
    if not {DOSE, SINCE_DOSE} & root.leaves:
        return ZERO
    found: dict[Term, Term] = {}
    for term in ordered([root]):
        parts = [found[operand] for operand in term.operands]
        if term.kind == "if":
            found[term] = apply("if", term.operands[0], *parts[1:])
        elif term.kind in ("<", "==", "and", "or", "not"):
            found[term] = ZERO
        else:
            found[term] = reduce(partial(apply, "or"), parts, number(term in (DOSE, SINCE_DOSE)))
    return apply("and", _UNDOSED, substitute(found[root], {_UNDOSED: ONE}))
