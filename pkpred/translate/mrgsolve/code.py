"""The C++ of $GLOBAL, $MAIN, $ODE and $TABLE, as far as it assigns and branches."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from pkpred import limits
from pkpred.translate.mrgsolve.blocks import Block
from pkpred.translate.r_code import CONSTANTS
from pkpred.translate.rows import NEWIND
from pkpred.translate.scope import FUNCTIONS, Scope, truncated
from pkpred.translate.syntax import C, Syntax, parse
from pkpred.translate.terms import (
    ONE,
    SINCE_DOSE,
    TIME,
    ZERO,
    Term,
    apply,
    fixed_value,
    leaf,
    number,
    refusal,
    refused,
)

ROW_ITEMS = ("TIME", "AMT", "EVID", "CMT")
_DECLARATION = re.compile(
    r"\b(?:(?:static|const)\s+)*(?:local)?(double|float|capture|int|bool)\s+(?=[A-Za-z_])"
)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.*)", re.MULTILINE)
_FUNCTION = re.compile(
    r"\b(?:(?:inline|static)\s+){0,2}(?:double|int|bool)\s+\w+\s*\([^()&*]*\)\s*\{(?:[^{}]|\{[^{}]*\})*\}"
)
_PREFIXES = {"dxdt_": "d/dt", "F_": "F", "ALAG_": "LAG", "D_": "DUR", "R_": "RATE"}
_NUMBERED = {"DADT": "d/dt", "A_0": "0", "F": "F", "ALAG": "LAG", "D": "DUR", "R": "RATE"}
_DEEPEST_MACRO = 10
_CAST = re.compile(
    r"\(\s*(double|float|int)\s*\)|\b(?:static_cast\s*<\s*(\w+)\s*>|(double|float|int))\s*(?=\()"
)
_TO_REAL, _TO_WHOLE = "$", "@"  # casts become these prefixes, which C++ has no use for
_STEP = re.compile(r"(\+\+|--)[ \t]*([A-Za-z_]\w*)|\b([A-Za-z_]\w*)[ \t]*(\+\+|--)")
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=")


class MrgsolveCode(Scope):
    """A state's derivative is the variable "d/dt(state)"; its others are named likewise, by F, LAG, DUR, RATE or 0.

    ``given`` has the parameters and the effects, the latter also as ETA(1) and EPS(1).
    """

    functions = FUNCTIONS | {name.upper(): FUNCTIONS[name] for name in ("exp", "log", "log10", "sqrt")}
    functions |= {"fabs": FUNCTIONS["abs"], "fmin": FUNCTIONS["min"], "fmax": FUNCTIONS["max"]}
    functions |= {"R.fmin2": FUNCTIONS["min"], "R.fmax2": FUNCTIONS["max"]}

    def __init__(self, blocks: Sequence[Block], states: Sequence[str], given: Mapping[str, Term]) -> None:
        super().__init__()
        self.states, self.given, self.block = list(states), given, ""
        plugins = " ".join(block.text for block in blocks if block.name == "PLUGIN")
        self.numbered = bool(re.search(r"nm-(vars|like)", plugins))
        prefix = {**C.prefix, **dict.fromkeys((_TO_REAL, _TO_WHOLE), C.prefix["!"])}
        lines = bool(re.search(r"nm-like|semicolons", plugins))
        self.grammar = dataclasses.replace(C, prefix=prefix, lines=lines)
        self.types: dict[str, str] = {}
        self.captured: set[str] = set()
        own = [block for block in blocks if block.name in ("GLOBAL", "PREAMBLE", "MAIN", "ODE", "TABLE")]
        own = [dataclasses.replace(block, text=re.sub(C.comment, _blank, block.text)) for block in own]
        self.macros = {name: text for block in own for name, text in _DEFINITION.findall(block.text)}
        self.trees = [(block.name, self._parse(block)) for block in own]

    def expanded(self, text: str, line: int) -> str:
        """With the macros replaced."""
        for _ in range(_DEEPEST_MACRO):
            growth = sum(len(self.macros.get(word, "")) for word in re.findall(r"\w+", text))
            if not growth:
                return text
            limits.check(len(text) + growth, limits.SOURCE_CHARACTERS, "characters")
            text = re.sub(
                r"\w+", lambda word: f" {self.macros[word[0]]} " if word[0] in self.macros else word[0], text
            )
        raise refusal(line, "the macros are nested too deeply")

    def _parse(self, block: Block) -> Syntax:
        text = re.sub(
            r"(?m)^[ \t]*(#[ \t]*include|using |typedef |@).*|\bnamespace\s+\w+\s*\{[^{}]*\}",
            _blank,
            block.text,
        )
        text = _FUNCTION.sub(_blank, text)  # a call to it is refused if a result depends on that
        text = self.expanded(_DEFINITION.sub("", text), block.line).replace("std::", "").replace("::", ".")
        text = re.sub(r"\b(or|and|not)\b", lambda word: {"or": "||", "and": "&&", "not": "!"}[word[0]], text)
        text = _STEP.sub(_as_assignment, _CAST.sub(_as_prefix, text))
        for found in _DECLARATION.finditer(text):
            statement = text[found.end() : found.end() + 1000].partition(";")[0]
            names = re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)\s*(?==(?!=)|,|$)", statement)
            if found[1] in ("int", "bool"):
                self.types |= dict.fromkeys(names, found[1])
            elif found[1] == "capture":
                self.captured.update(names)
        return parse(_DECLARATION.sub(_blank, text), self.grammar, block.line)

    def follow(self, *names: str) -> dict[str, Term]:
        """The variables at the end of these blocks."""
        self.block = names[-1]
        for name, tree in self.trees:
            if name in names:
                self.run(tree)
        return dict(self.variables)

    def forget_what_is_assigned_in(self, *names: str) -> None:
        """Code that runs again and again starts from what it left the last time, and not from these values."""
        for name, tree in self.trees:
            for node in tree.walk() if name in names else ():
                if node.is_sign(*_ASSIGNMENTS):
                    self.variables.pop(node.parts[0].text, None)

    def follow_main(self) -> dict[str, Term]:
        """$MAIN may read a variable above its assignment. If that never changes, the last run left it right."""
        before = dict(self.variables)
        fixed = {name: x for name, x in self.follow("MAIN").items() if fixed_value(x) is not None}
        self.variables = before | fixed
        return self.follow("MAIN")

    def free(self, name: str, line: int) -> Term:
        if name in self.states:
            if self.block == "MAIN":
                return refused(line, "an amount in $MAIN is that of an earlier row, which is not supported")
            return leaf("state", name, line=line)
        if name in self.given:
            return self.given[name]
        if re.fullmatch(r"(ETA|EPS)\([1-9]\d?\)", name):  # past the end of its matrix
            return ZERO
        if name.endswith("_0") and f"0({name[:-2]})" in self.variables:
            return self.variables[f"0({name[:-2]})"]
        if (item := name.removeprefix("self.").upper() if name.startswith("self.") else name) in ROW_ITEMS:
            return leaf("column", item, line=line)
        if item == "NEWIND":
            return dataclasses.replace(NEWIND, line=line)
        if name == "SOLVERTIME" or (name == "T" and self.numbered):
            return TIME
        if name.startswith("M_") and name in CONSTANTS:
            return number(CONSTANTS[name])
        if key := self._property(name):
            return self.variables.get(key) or refused(line, f"{name} is used before it has a value")
        cause = "has no value here, or only one from an earlier row or from mrgsolve itself"
        return {"true": ONE, "false": ZERO}.get(name) or refused(line, f"{name} {cause}")

    def _property(self, name: str) -> str | None:
        for prefix, kind in _PREFIXES.items():
            if name.startswith(prefix) and name.removeprefix(prefix) in self.states:
                return f"{kind}({name.removeprefix(prefix)})"
        if name.endswith("_0") and name[:-2] in self.states:
            return f"0({name[:-2]})"
        found = (
            re.fullmatch(r"(F|ALAG|D|R)(\d{1,3})|(DADT|A_0)\((\d{1,3})\)", name) if self.numbered else None
        )
        if found and 1 <= (index := int(found[2] or found[4])) <= len(self.states):
            return f"{_NUMBERED[found[1] or found[3]]}({self.states[index - 1]})"
        return None

    def target(self, node: Syntax) -> str:
        name = _indexed(node) or super().target(node)
        if key := self._property(name):
            return key
        if (
            name in self.given
            or name in self.states
            or "(" in name
            or name.startswith(("self.", "pred_", "_"))
        ):
            raise refusal(node.line, f"assigning to {name[:40]} is not supported")
        return name

    def run(self, node: Syntax) -> None:
        super().run(node)
        if node.is_sign("=") and (name := node.parts[0].text) in self.types and name in self.variables:
            value = self.variables[name]
            if self.types[name] == "bool":
                self.assign(name, apply("!=", value, 0), node.line)
            elif not self._is_whole(node.parts[1]):
                self.assign(name, truncated(value), node.line)

    def call(self, node: Syntax) -> Term:
        if node.text == "self.tad" and not node.parts:
            return (
                SINCE_DOSE
                if self.block == "TABLE"
                else refused(node.line, "tad() is supported only in $TABLE")
            )
        if node.text in self.functions or not (name := _indexed(node)):
            return super().call(node)
        index = node.parts[0].text
        if node.text == "_R" and index in map(str, range(1, len(self.states) + 1)):  # the modelled rate
            return self.variables.get(f"RATE({self.states[int(index) - 1]})", ZERO)
        if node.text == "A" and self.numbered and index in map(str, range(1, len(self.states) + 1)):
            name = self.states[int(index) - 1]
        return self.read(f"THETA{index}" if node.text == "THETA" else name.replace("ERR(", "EPS("), node.line)

    def value(self, node: Syntax) -> Term:
        if node.is_sign("%"):
            return FUNCTIONS["fmod"](*map(self.value, node.parts))
        if node.kind == "prefix" and node.text in (_TO_REAL, _TO_WHOLE):
            value = self.value(node.parts[0])
            return truncated(value) if node.text == _TO_WHOLE else value
        value = super().value(node)
        return truncated(value) if node.is_sign("/") and self._is_whole(node) else value

    def _is_whole(self, node: Syntax) -> bool:
        """Whether C++ takes it for an integer, so that 3/4 is 0."""
        if node.kind in ("number", "name"):
            return node.text.isdigit() or node.text in (*self.types, "true", "false", "CMT", "EVID", "NEWIND")
        if node.kind == "prefix" and node.text in (_TO_REAL, _TO_WHOLE):
            return node.text == _TO_WHOLE
        if node.is_sign("<", ">", "<=", ">=", "==", "!=", "&&", "||") or node.text == "!":
            return True
        parts = node.parts[1:] if node.is_sign("?") else node.parts
        return node.kind in ("sign", "prefix") and node.text != "**" and all(map(self._is_whole, parts))

    def other(self, node: Syntax) -> None:
        if node.is_sign("+=", "-=", "*=", "/="):
            self.run(node._replace(text="=", parts=(node.parts[0], node._replace(text=node.text[0]))))
        elif node.kind == "function" and node.text == "while" and _draws_residuals_again(node):
            self._pass_over(node)
        elif node.kind != "name" or node.text in ("return", "break"):  # a bare name is a declaration
            super().other(node)

    def _pass_over(self, loop: Syntax) -> None:
        """Drawing residuals again bears on no likelihood. A variable that the loop sets anew can no longer be used."""
        for node in loop.walk():
            if node.is_sign(*_ASSIGNMENTS):
                name = self.target(node.parts[0])
                if node.text != "=" or self.value(node.parts[1]) != self.variables.get(name):
                    cause = f"the loop gives {name} another expression than it had, which is not supported"
                    self.assign(name, refused(node.line, cause), node.line)


def _draws_residuals_again(loop: Syntax) -> bool:
    calls = {node.text for node in loop.walk() if node.kind == "call"}
    return "simeps" in calls and "simeta" not in calls


def _as_prefix(cast: re.Match[str]) -> str:
    kind = cast[1] or cast[2] or cast[3]
    sign = {"double": _TO_REAL, "float": _TO_REAL, "int": _TO_WHOLE}.get(kind)
    return cast[0] if sign is None else _blank(cast) + sign


def _as_assignment(step: re.Match[str]) -> str:
    return f"({step[2] or step[3]} {(step[1] or step[4])[0]}= 1)"


def _indexed(node: Syntax) -> str | None:
    """Such as ETA(1)."""
    if node.kind == "call" and len(node.parts) == 1 and node.parts[0].kind == "number":
        return f"{node.text}({node.parts[0].text})"
    return None


def _blank(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n")
