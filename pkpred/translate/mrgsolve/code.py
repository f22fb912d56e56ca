"""The C++ of $GLOBAL, $PREAMBLE, $MAIN, $ODE and $TABLE, followed as far as it assigns and branches."""

import dataclasses
import re
from collections.abc import Mapping

from pkpred.translate.mrgsolve.cpp import CASTS, COMMA, TYPES, Program
from pkpred.translate.mrgsolve.declared import Declared
from pkpred.translate.r_code import CONSTANTS
from pkpred.translate.rows import NEWIND
from pkpred.translate.scope import FUNCTIONS, Scope, truncated
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import ONE, TIME, ZERO, Term, apply, leaf, number, refusal, refused

ROW_ITEMS = ("TIME", "AMT", "EVID", "CMT")
TAD = leaf("special", "self.tad()")
SEES_DOSES = "tad()"  # the variable that is 1 once self.tad() has been called
_PREFIXES = {"dxdt_": "d/dt", "F_": "F", "ALAG_": "LAG", "D_": "DUR", "R_": "RATE"}
_NUMBERED = {"DADT": "d/dt", "A_0": "0", "F": "F", "ALAG": "LAG", "D": "DUR", "R": "RATE"}
_SPELLINGS = {name.upper(): name for name in ("exp", "log", "log10", "sqrt", "cos", "sin")} | {"DEXP": "exp"}
_SPELLINGS |= {"fabs": "abs", "fmin": "min", "fmax": "max", "R.fmin2": "min", "R.fmax2": "max"}
_OF_DOSES = {"F": ONE, "LAG": ZERO, "DUR": ZERO, "RATE": ZERO}  # as mrgsolve sets them for each subject
_NEVER = number(-1e100)  # stands for a time that self.mtime() has not been given
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=")
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


def _converted(kind: str, value: Term) -> Term:
    """Return a value as C++ converts it to the type ``kind``."""
    if kind == "int":
        return truncated(value)
    return apply("!=", value, 0) if kind == "bool" else value


class MrgsolveCode(Scope):
    """The variables of a model's code, whose blocks are followed in the order that mrgsolve runs them.

    A state's derivative is the variable "d/dt(state)", and its others are named likewise, by F, LAG, DUR, RATE or 0.
    The time of a call to self.mtime is "mtime(n)".

    Attributes
    ----------
    readable : the parameters, and the effects under all their names.
    defaults : what those of mrgsolve's own variables that $MAIN may leave alone hold as a subject begins.
    early : for each reading of a variable in $MAIN above its assignment, that variable's name.
    """

    functions = FUNCTIONS | {spelling: FUNCTIONS[name] for spelling, name in _SPELLINGS.items()}

    def __init__(self, program: Program, declared: Declared, readable: Mapping[str, Term]) -> None:
        super().__init__()
        self.program = program
        self.declared = declared
        self.readable = readable
        self.states = list(declared.initial)
        self.block = ""
        self.types = dict(program.shared)
        self.captured: dict[str, Term] = {}
        self.early: dict[Term, str] = {}
        self.defaults = {
            f"{role}({state})": default for role, default in _OF_DOSES.items() for state in self.states
        }
        self.defaults |= {f"0({state})": number(amount) for state, amount in declared.initial.items()}
        self.variables = dict(self.defaults)
        # For each variable that the present braces declare, the value and the type that its name has outside them.
        self._shadowed: dict[str, tuple[Term | None, str | None]] = {}

    def follow(self, block: str) -> dict[str, Term]:
        """Return the variables at the end of a block, with those that are local to it."""
        self.block = block
        self._shadowed = {}
        for statement in self.program.trees[block].parts:
            self.run(statement)
        if block == "TABLE":
            self.captured = {name: self.value(node) for name, node in self.program.captures.items()}
        variables = dict(self.variables)
        if block != "GLOBAL":
            self._leave_scope()
        return variables

    def forget_what_is_assigned_in(self, *blocks: str) -> None:
        """Remove the variables that these blocks assign.

        Code that runs again and again starts from what it left the last time, and not from the values that they
        have now.
        """
        for block in blocks:
            for node in self.program.trees[block].walk():
                if node.is_sign(*_ASSIGNMENTS):
                    name = _indexed(node.parts[0]) or node.parts[0].text
                    self.variables.pop(self._builtin_variable(name) or name, None)

    def read(self, name: str, line: int) -> Term:
        key = self._builtin_variable(name) or name
        if key.startswith("0(") and self.block in ("ODE", "TABLE"):  # as the subject's first row left it
            return leaf("special", key, line=line)
        if key in self.variables:
            return self.variables[key]
        if key != name or name in self.types:
            term = refused(line, f"{name} has no value here, or only one from an earlier row or subject")
            if self.block == "MAIN":
                self.early[term] = key
            return term
        return self.free(name, line)

    def free(self, name: str, line: int) -> Term:
        if name in self.declared.fixed:
            return number(self.declared.fixed[name])
        if name.startswith("M_") and name in CONSTANTS:
            return number(CONSTANTS[name])
        if name in ("true", "false"):
            return number(name == "true")
        if name.startswith("N_") and name[2:] in self.states:
            return number(self.states.index(name[2:]) + 1)
        if name in self.declared.parameters and self.block != "GLOBAL":
            if self.block == "PREAMBLE":  # it runs before any column replaces a parameter
                is_constant = self.readable[name].kind == "constant"
                return self.readable[name] if is_constant else number(self.declared.parameters[name])
            return self.readable[name]
        if name in self.states and self.block == "MAIN":
            return refused(line, "an amount in $MAIN is that of an earlier row, which is not supported")
        if name in self.states and self.block in ("ODE", "TABLE"):
            return leaf("state", name, line=line)
        if self.block == "ODE" and name in ("SOLVERTIME", "T" if "nm-vars" in self.program.plugins else ""):
            return TIME
        if self.block in ("MAIN", "TABLE"):
            item = _row_item(name)
            if name in self.readable:
                return self.readable[name]
            if re.fullmatch(r"(ETA|EPS)\(([1-9]|1\d|2[0-5])\)", name):  # past the end of its matrix
                return ZERO
            if item in ROW_ITEMS:
                return leaf("column", item, line=line)
            if item == "NEWIND":
                return dataclasses.replace(NEWIND, line=line)
        return refused(line, f"{name[:40]} is not declared, or is not supported in ${self.block}")

    def _builtin_variable(self, name: str) -> str | None:
        """Return the variable that stands for one of mrgsolve's own names, such as F_GUT or _F(1)."""
        if name in self.types or name in self.readable:
            return None
        for prefix, kind in _PREFIXES.items():
            if name.startswith(prefix) and name.removeprefix(prefix) in self.states:
                return f"{kind}({name.removeprefix(prefix)})"
        if name.endswith("_0") and name[:-2] in self.states:
            return f"0({name[:-2]})"
        numbered = re.fullmatch(r"_(F|ALAG|D|R)\((\d{1,3})\)", name)
        if not numbered and "nm-vars" in self.program.plugins:
            numbered = re.fullmatch(r"(F|ALAG|D|R|(?:DADT|A_0)(?=\())\(?(\d{1,3})\)?", name)
        if numbered and 1 <= int(numbered[2]) <= len(self.states):
            return f"{_NUMBERED[numbered[1]]}({self.states[int(numbered[2]) - 1]})"
        return None

    def target(self, node: Syntax) -> str:
        name = _indexed(node) or super().target(node)
        if key := self._builtin_variable(name):
            if self.block != ("ODE" if key.startswith("d/dt") else "MAIN"):
                raise refusal(node.line, f"{key} is set in a block where that is not supported")
            return key
        is_declared = name in self.readable or name in self.states or name in self.declared.fixed
        if is_declared or re.match(r"self\.|pred_|.*\(", name) or name in (*ROW_ITEMS, "NEWIND"):
            raise refusal(node.line, f"assigning to {name[:40]} is not supported")
        if name not in self.types and "autodec" not in self.program.plugins:
            raise refusal(node.line, f"{name[:40]} is not declared, nor does it belong to a compartment")
        return name

    def run(self, node: Syntax) -> None:
        if node.kind == "block":
            outer = self._shadowed
            self._shadowed = {}
            super().run(node)
            self._leave_scope()
            self._shadowed = outer
        elif node.is_sign("="):
            name = self.target(node.parts[0])
            kind = self.types.get(name, "double")
            value = self.value(node.parts[1])
            is_unchanged = kind == "int" and self._is_whole(node.parts[1])
            self.assign(name, value if is_unchanged else _converted(kind, value), node.line)
        else:
            super().run(node)

    def other(self, node: Syntax) -> None:
        if node.is_sign(*_ASSIGNMENTS):
            operation = node._replace(text=node.text[0])
            self.run(node._replace(text="=", parts=(node.parts[0], operation)))
        elif node.is_sign(COMMA):
            for statement in node.parts:
                self.run(statement)
        elif node.kind == "prefix" and node.text in TYPES:
            self._declare(node.text, node.parts[0])
        elif node.kind == "function" and node.text == "while" and self.block == "TABLE":
            self._pass_over(node)
        elif node.is_call("self.mtime", "self.tad"):
            self.call(node)
        else:
            super().other(node)

    def _declare(self, kind: str, node: Syntax) -> None:
        """Declare the variables of a statement, which last until their braces close."""
        if node.is_sign(COMMA):
            for part in node.parts:
                self._declare(kind, part)
            return
        name = super().target(node.parts[0] if node.is_sign("=") else node)
        if name in self._shadowed or (self.block == "GLOBAL" and name in self.types):
            raise refusal(node.line, f"{name[:40]} is declared twice")
        self._shadowed[name] = (self.variables.get(name), self.types.get(name))
        self.types[name] = kind
        self.lines[name] = node.line
        self.variables[name] = (
            ZERO if self.block == "GLOBAL" else refused(node.line, f"{name} may have no value")
        )
        if node.is_sign("="):
            self.run(node)

    def _leave_scope(self) -> None:
        """Drop the variables that the present braces declared, and bring back those that they shadowed."""
        for name, (value, kind) in self._shadowed.items():
            del self.variables[name], self.types[name]
            if value:
                self.variables[name] = value
            if kind:
                self.types[name] = kind

    def _pass_over(self, loop: Syntax) -> None:
        """Pass over a loop that draws residuals again, which bears on no likelihood. Any other loop is refused.

        A variable that the loop sets anew can no longer be used.
        """
        calls = {node.text for node in loop.walk() if node.kind == "call"}
        if calls - self.functions.keys() - {"EPS", "ERR", "ETA", "THETA", "A"} != {"simeps"}:
            super().other(loop)
        for node in loop.walk():
            if node.is_sign(*_ASSIGNMENTS):
                name = self.target(node.parts[0])
                if node.text != "=" or self.value(node.parts[1]) != self.variables.get(name):
                    cause = f"the loop gives {name} another expression than it had, which is not supported"
                    self.assign(name, refused(node.line, cause), node.line)

    def call(self, node: Syntax) -> Term:
        name = node.text.removeprefix("std.")
        if name.removeprefix("as.") in TYPES and len(node.parts) == 1:
            return _converted(name.removeprefix("as."), self.value(node.parts[0]))
        if name == "self.tad" and not node.parts and self.block in ("MAIN", "TABLE"):
            self.assign(SEES_DOSES, ONE, node.line)
            return dataclasses.replace(TAD, line=node.line)
        if name == "self.mtime" and len(node.parts) == 1 and self.block in ("MAIN", "TABLE"):
            key = f"mtime({len(self.defaults)})"
            self.defaults[key] = _NEVER
            self.assign(key, self.value(node.parts[0]), node.line)
            return self.variables[key]
        if (indexed := _indexed(node)) and name not in self.functions:
            index = node.parts[0].text
            aliases = {f"THETA({index})": f"THETA{index}"}
            if "nm-vars" in self.program.plugins:
                aliases |= {f"A({i})": state for i, state in enumerate(self.states, 1)}
                aliases[f"ERR({index})"] = f"EPS({index})"
            if indexed in aliases or self._builtin_variable(indexed) or name in ("ETA", "EPS", "SIGMA"):
                return self.read(aliases.get(indexed, indexed), node.line)
        # The functions of C and of R's mathematics change nothing. Any other might, even if its value is not used.
        is_pure = name in self.functions or "." not in node.text.removeprefix("R.")
        if not is_pure or name in self.program.functions or not node.parts:
            raise refusal(node.line, f"the function {node.text[:40]} is not supported")
        if name not in self.functions:
            for part in node.parts:
                self.value(part)  # an argument may itself have an effect, or be refused
        return super().call(node._replace(text=name))

    def value(self, node: Syntax) -> Term:
        if node.line in self.program.raised and self._needs_brackets(node):
            cause = "mrgsolve drops some of this line's brackets as it rewrites **; use pow() here"
            raise refusal(node.line, cause)
        if node.kind == "number" and re.fullmatch("0[0-7]+", node.text):
            return number(int(node.text, 8))
        if node.is_sign("%"):
            return FUNCTIONS["fmod"](*map(self.value, node.parts))
        if node.kind == "prefix" and node.text in CASTS.values():
            return _converted("int" if node.text == CASTS["int"] else "double", self.value(node.parts[0]))
        if node.is_sign(*_ASSIGNMENTS) or (node.kind == "prefix" and node.text in TYPES):
            raise refusal(node.line, "an assignment within an expression is not supported")
        if node.is_sign("?", "&&", "||"):
            return self._short_circuit(node)
        value = super().value(node)
        is_large = value.kind == "number" and abs(value.number) >= 2**31
        if is_large and node.is_sign("*") and self._is_whole(node):
            return refused(node.line, "this product is too large for an int")
        return truncated(value) if node.is_sign("/") and self._is_whole(node) else value

    def _short_circuit(self, node: Syntax) -> Term:
        """Return a value of which C++ may work out only a part, so that a call within it may have no effect."""
        before = set(self.variables)
        value = super().value(node)
        cause = f"a call that {node.text} may pass over is not supported"
        self.variables |= dict.fromkeys(self.variables.keys() - before, refused(node.line, cause))
        return value

    def _is_whole(self, node: Syntax) -> bool:
        """Return whether C++ takes a value for an integer, so that 3/4 is 0."""
        if node.kind == "number":
            return node.text.isdigit()
        if node.kind == "name" and node.text in self.types:
            return self.types[node.text] != "double"
        if node.kind == "name":
            is_number = (
                node.text[:2] == "N_" and node.text[2:] in self.states and node.text not in self.readable
            )
            return is_number or _row_item(node.text) in ("true", "false", "CMT", "EVID", "NEWIND")
        if node.text in ("as.int", "as.bool", CASTS["int"], "!", "&&", "||", *_COMPARISONS):
            return True
        keeps_type = node.text.removeprefix("std.") in ("+", "-", "*", "/", "%", "?", "min", "max", "abs")
        operands = node.parts[1:] if node.is_sign("?") else node.parts
        return keeps_type and all(map(self._is_whole, operands))

    def _needs_brackets(self, node: Syntax) -> bool:
        """Return whether an operand has brackets that matter, and that mrgsolve leaves out of a line with **."""
        if node.kind == "prefix":
            return node.parts[0].is_sign("+", "-", "&&", "||", *_COMPARISONS)
        if node.is_sign(*_COMPARISONS):
            return any(part.is_sign(*_COMPARISONS) for part in node.parts)
        if not node.is_sign("*", "/"):
            return False
        right = node.parts[1]
        while right.kind == "prefix":
            right = right.parts[0]
        if node.text == "/":
            return right is not node.parts[1] and right.is_sign("*", "/")
        while right.is_sign("*", "/") and not (right.text == "/" and self._is_whole(right)):
            right = right.parts[0]
        return right.is_sign("/")


def _row_item(name: str) -> str:
    """Return the macro that stands for a member of self, such as TIME; or else the name."""
    return name.removeprefix("self.").upper() if name.startswith("self.") else name


def _indexed(node: Syntax) -> str | None:
    """Return the text of a call with one number, such as ETA(1)."""
    if node.kind == "call" and len(node.parts) == 1 and node.parts[0].kind == "number":
        return f"{node.text}({node.parts[0].text})"
    return None
