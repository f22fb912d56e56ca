"""The statements of an rxode2 model block, followed in symbolic terms."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import takewhile

from pkpred.model.parts import Structure
from pkpred.translate.lowering import is_usual_covariate
from pkpred.translate.r_code import CONSTANTS, RScope
from pkpred.translate.rxode2.finite import TRUTHS, FiniteArithmetic
from pkpred.translate.rxode2.names import ASSIGNMENTS, DERIVATIVE, usages_of
from pkpred.translate.rxode2.solved import solved_structure
from pkpred.translate.scope import FUNCTIONS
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
    ordered,
    refusal,
    refused,
    substitute,
)

AMT = leaf("special", "amt")
ON_DOSE_ROW = apply(">", AMT, 0)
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
_OF_ROWS = (
    "id evid cmt dvid ii ss addl rate dur mdv dv newind rxflag mixnum mixest mixunif na na_real_ nan inf null"
)
_SOLVED_STATES = {
    "depot": "depot",
    "central": "central",
    "peripheral1": "peripheral",
    "peripheral2": "peripheral2",
}


class Rxode2Code(RScope):
    """The variables of an rxode2 model block.

    A state's derivative is the variable "d/dt(state)", and its others are named likewise, by F, LAG, DUR, RATE
    or 0.

    Attributes
    ----------
    states : the compartments with equations, in the order that they are numbered.
    compartments : the states, and then any others that cmt() declares.
    solved : the structure of linCmt(), with its parameters.
    last_dose : the line on which each compartment's last dose is read; "" stands for any compartment.
    in_transit : the compartments whose doses transit() carries.
    defaults : the value of each covariate that the code gives one, for records without its column.
    interpolations : the statement, such as nocb(WT), that names each covariate.
    """

    assignments = ASSIGNMENTS
    functions: Mapping[str, Callable[..., Term]] = {
        **RScope.functions,
        "round": FUNCTIONS["round"],
        "fmax2": FUNCTIONS["max"],
        "fmin2": FUNCTIONS["min"],
        "R_pow": FUNCTIONS["pow"],
        "normcdf": FUNCTIONS["phi"],
        "log1pexp": lambda x: apply("max", x, 0) + apply("log", apply("exp", ZERO - apply("abs", x)) + 1),
    }

    def __init__(self, statements: list[Syntax], values: Mapping[str, Term]) -> None:
        """Prepare to run these statements, with the ``values`` of the ini block."""
        super().__init__()
        calls = [node for statement in statements for node in statement.walk() if node.kind == "call"]
        named = [
            call.parts[0].text for call in calls if call.text in (DERIVATIVE, "cmt") and len(call.parts) == 1
        ]
        moving = {call.parts[0].text for call in calls if call.text == DERIVATIVE and call.parts}
        self.states = [name for name in dict.fromkeys(named) if name in moving]
        self.compartments = list(dict.fromkeys([*self.states, *named]))
        self.is_solved = any(node.text == "linCmt" for node in calls)
        self.solved: tuple[Structure, dict[str, Term]] | None = None
        self.last_dose: dict[str, int] = {}
        self.in_transit: set[str] = set()
        self.defaults: dict[str, float] = {}
        self.interpolations: dict[str, Syntax] = {}
        self._calls = calls
        self._finite = FiniteArithmetic()
        self._usages = usages_of(statements)
        self._names = [name for name in {**self._usages, **values} if name not in self.states]
        self._constants: dict[str, Term] = {}
        self.variables = dict(values)
        for name, usage in self._usages.items():
            if usage.default is not None and "(" not in name:
                self._add_constant(name, usage.default, usage.assignments[0].line)
                if not usage.is_conditional:
                    self.variables[name] = self._constants[name]

    def _add_constant(self, name: str, value: float, line: int) -> None:
        """Note a variable that is only ever one number. One with the name of a usual covariate becomes its default."""
        if is_usual_covariate(name):
            self.defaults[name] = value
            self._constants[name] = leaf("column", name, line=line)
        else:
            self._constants[name] = leaf("constant", name, value, line=line)

    def state(self, name: str) -> str | None:
        """Return the compartment that a name of the source means, or None."""
        if name in self.states:
            return name
        return _SOLVED_STATES.get(name) if self.is_solved else None

    def free(self, name: str, line: int) -> Term:
        if state := self.state(name):
            return leaf("state", state, line=line)
        if name in CONSTANTS:
            return super().free(name, line)
        if name == "t" or name.lower() == "time":
            return TIME
        if name.lower() == "amt":
            return leaf("special", "amt", line=line)
        if name == "tlast":
            return self.call(Syntax("call", name, (), line))
        if name.lower() in _OF_ROWS.split() or name.startswith("M_"):
            return refused(line, f"{name} is not supported in a model's code")
        return self.unassigned(name, line)

    def unassigned(self, name: str, line: int) -> Term:
        if "(" in name:
            defaults = {"F": ONE, "LAG": ZERO, "0": ZERO, "DUR": ZERO}
            return defaults.get(name.partition("(")[0]) or super().unassigned(name, line)
        if name in self._usages and not self._usages[name].is_read_first:
            return super().unassigned(name, line)
        return leaf("column", name, line=line)

    def assign(self, name: str, value: Term, line: int) -> None:
        super().assign(name, self._constants.get(name, value) if value.kind == "number" else value, line)

    def keep_dose_times(self, statement: Syntax) -> None:
        """Give the last dose's time to each variable that only this statement assigns, from t on a dose's row."""
        for node in self._on_dose_rows(statement):
            if node.is_sign(*ASSIGNMENTS) and node.parts[0].kind == node.parts[1].kind == "name":
                name = node.parts[0].text
                usage = self._usages[name]
                is_only_set_here = len(usage.assignments) == 1 and not usage.is_read_first
                if is_only_set_here and self.value(node.parts[1]) == TIME:
                    self.variables[name] = self.free("tlast", node.line)

    def _on_dose_rows(self, statement: Syntax) -> tuple[Syntax, ...]:
        """Return the statements that an if runs on the rows of doses and on no others."""
        if statement.kind != "if":
            return ()
        test = self.value(statement.parts[0])
        if AMT not in test.leaves:
            return ()
        outcomes = [substitute(test, {ON_DOSE_ROW: truth}) for truth in (ONE, ZERO)]
        if outcomes == [ONE, ZERO]:
            branch = statement.parts[1]
        elif outcomes == [ZERO, ONE] and len(statement.parts) > 2:
            branch = statement.parts[2]
        else:
            return ()
        return branch.parts if branch.kind == "block" else (branch,)

    def target(self, node: Syntax) -> str:
        if node.kind == "call" and len(node.parts) == 1:
            argument = node.parts[0]
            if node.text == "mtime":
                return super().target(argument)
            is_initial_amount = argument.kind == "number" and float(argument.text) == 0
            state = self.state(node.text if is_initial_amount else argument.text)
            kind = "0" if is_initial_amount else _PROPERTIES.get(node.text)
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
        if node.text == "linCmt":  # its arguments only add to the names that it looks among
            if any(part.kind != "name" for part in node.parts):
                raise refusal(node.line, "the arguments of linCmt() must be names")
            solved = solved_structure(self._names, partial(self._solved_parameter, node.line), node.line)
            if self.solved and self.solved != solved:
                raise refusal(node.line, "linCmt() is used twice, with different parameters")
            self.solved = solved
            return leaf("state", "central") / solved[1]["V"]
        if node.text in ("linCmtA", "linCmtB"):
            return refused(
                node.line, "linCmt() cannot be read once it is compiled; give the model's function or file"
            )
        if node.text == "gamma":
            return refused(node.line, "rxode2 takes gamma() for its log; write gammafn() or lgamma()")
        if node.text == "transit" and len(node.parts) in (2, 3):
            self.in_transit.add(self._latest_state(node))
            n, mtt, *optional = map(self.value, node.parts)
            bioavailability = optional[0] if optional else ONE
            # The marker keeps the line, and is taken out once its use has been checked.
            return apply("transit", n, mtt) * leaf("special", "transit()", line=node.line) * bioavailability
        name = node.text.removesuffix("0")  # tad0() and the like are 0 before the first dose
        if name in _OF_LAST_DOSE and len(node.parts) < 2:
            state = "".join(part.text for part in node.parts)
            if not state and node.text == "podo":
                state = self._latest_state(node)
            self.last_dose[state] = node.line
            value = _OF_LAST_DOSE[name]
            return value if name == node.text else apply("if", _UNDOSED, 0, value)
        if node.text == "log" and len(node.parts) == 1 and not node.parts[0].is_sign("="):
            return self._finite.log(self.value(node.parts[0]))
        if node.text == "is.na" and len(node.parts) == 1:
            return self._is_na(self.value(node.parts[0]), node.line)
        return super().call(node)

    def _latest_state(self, call: Syntax) -> str:
        """Return the compartment whose doses transit() and podo() follow: that of the last d/dt up to the call."""
        earlier = takewhile(lambda node: node is not call, self._calls)
        named = [
            (other.text, other.parts[0].text if other.parts[0].kind == "name" else other.text)
            for other in earlier
            if other.parts
        ]
        latest = [name for function, name in named if function == DERIVATIVE][-1:]
        if not latest:
            remedy = "name it, as in podo(depot)" if call.text == "podo" else "move it into that equation"
            raise refusal(call.line, f"{call.text}() stands above the equation of its compartment; {remedy}")
        # rxode2 looks that compartment up by the order in which any statement first names them.
        naming = (*_PROPERTIES, *self.states, "cmt")
        order = list(dict.fromkeys(name for function, name in named if function in naming))
        if order.index(latest[0]) != self.states.index(latest[0]):
            cause = f"rxode2 gives {call.text}() the doses of another compartment"
            raise refusal(call.line, f"{cause}; move f(), alag() and initial values below the equations")
        return latest[0]

    def _solved_parameter(self, line: int, name: str) -> Term:
        """Return the value of a variable that linCmt() takes for a parameter, which must have one by then."""
        if name not in self.variables and not self._usages[name].is_read_first:
            cause = f"linCmt() takes {name} for one of its parameters, before it has a value"
            raise refusal(self._usages[name].assignments[0].line, cause)
        return self.read(name, line)

    def _is_na(self, value: Term, line: int) -> Term:
        """Return the term for is.na() of a value."""
        if unset := value.reads("unset"):
            return refused(line, f"is.na() of {unset[0].name}, which an earlier row sets, is not supported")
        return next(iter(value.reads("refused")), None) or _is_missing(value)

    def value(self, node: Syntax) -> Term:
        if node.is_sign("<", ">", "<=", ">=", "==", "!="):
            left, right = map(self.value, node.parts)
            # C compares with NaN in this way.
            return apply("if", _is_missing(left - right), node.text == "!=", apply(node.text, left, right))
        if node.is_sign("*", "/", "^", "**"):
            return self._finite.apply(node.text, *map(self.value, node.parts))
        return super().value(node)

    def other(self, node: Syntax) -> None:
        if node.is_call("locf", "nocb", "linear", "midpoint"):
            self.interpolations |= {part.text: node for part in node.parts}
        elif not node.is_call("cmt", "param", "params", "print", "printf", "Rprintf"):
            super().other(node)


def _is_missing(root: Term) -> Term:
    """Return the condition under which rxode2 has NA for a term.

    That is so for amt off a dose's row, and for the last dose until there is one.
    """
    gaps = {DOSE: _UNDOSED, SINCE_DOSE: _UNDOSED} | {
        amt: apply("<=", amt, 0) for amt in root.leaves if amt == AMT
    }
    if not gaps.keys() & root.leaves:
        return ZERO
    missing: dict[Term, Term] = {}
    for term in ordered([root]):
        parts = [missing[operand] for operand in term.operands]
        if term.kind == "if":
            test = term.operands[0]
            missing[term] = apply(
                "if", test, substitute(parts[1], {test: ONE}), substitute(parts[2], {test: ZERO})
            )
        elif term.kind in TRUTHS:
            missing[term] = ZERO
        else:
            missing[term] = reduce(partial(apply, "or"), dict.fromkeys(parts), gaps.get(term, ZERO))
    return missing[root]
