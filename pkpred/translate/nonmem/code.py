"""NM-TRAN's abbreviated code: $PK, $DES, $ERROR and $MIX."""

import re
from collections.abc import Mapping

from pkpred.translate.nonmem.abbreviations import Abbreviations
from pkpred.translate.nonmem.data import DOSE_ITEMS, EVENT_ITEMS, InputItems
from pkpred.translate.nonmem.parameters import InitialValues, entry
from pkpred.translate.nonmem.statements import parse_code
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.scope import FUNCTIONS, Scope, truncated
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import ONE, TIME, ZERO, Term, apply, leaf, number, refusal, refused

# The values of CALLFL, which say when a block is called.
WITH_DOSES = -2  # on every row, and also as lagged and repeated doses enter
EVERY_ROW = -1
SOME_ROWS = 0  # $PK on the first row of each time, or $ERROR on each level
ONCE = 1  # on a subject's first row
# The variable that is 1 where the code reaches an EXIT. No name of the code is the same, as those are in upper case.
EXITS = "exits"
_FUNCTIONS = {
    prefix + name.upper(): FUNCTIONS[name]
    for name in ("exp", "log", "log10", "sqrt", "abs", "sin", "cos", "tan", "tanh", "min", "max", "phi")
    for prefix in ("", "D")
}
_FUNCTIONS |= {"INT": FUNCTIONS["trunc"], "MOD": FUNCTIONS["fmod"], "GAMLN": FUNCTIONS["lgamma"]}
_SMALLEST = 2.8e-103
_FUNCTIONS |= {
    "PEXP": lambda x: apply("exp", apply("min", x, 100)),
    "PLOG": lambda x: apply("log", apply("max", x, _SMALLEST)),
    "PLOG10": lambda x: apply("log10", apply("max", x, _SMALLEST)),
    "PSQRT": lambda x: apply("sqrt", apply("max", x, 0)),
}
_UNKNOWN_VALUES = {"DO_WHILE": "a DO WHILE loop", "VERBATIM": "verbatim code", "RANDOM": "CALL RANDOM"}
_SPECIAL = ("NEWIND", "A_0FLG", "MIXNUM")
# The other variables of NONMEM's that code may set, and that change a prediction or a likelihood.
_UNSUPPORTED = re.compile(
    r"YLO|YUP|CTLO|CTUP|CORRL2|I_SS|ISSMOD|[TX]SCALE|A_U(FLG)?|RPTO|RPTON|PRDFL|AD_\d+_\d+|MDVI\d|PRED_IGNORE_DATA"
)
_OF_LEVELS = ("EVID", *DOSE_ITEMS)  # the items that are 0 on the row of a level
_MATRICES = {"ETA": "OMEGA", "EPS": "SIGMA", "ERR": "SIGMA", "THETA": "THETA"}


class NonmemCode(Scope):
    """The variables of all the blocks of a control stream's code, which share them.

    Attributes
    ----------
    read_in : the columns that each block reads.
    protocols : each block's CALLFL.
    by_step : the line of each variable that is assigned under a test of ICALL.
    """

    functions = _FUNCTIONS

    def __init__(
        self,
        stream: Stream,
        initial: InitialValues,
        values: Mapping[str, float],
        compartments: Mapping[str, int],
    ) -> None:
        super().__init__()
        self.stream = stream
        self.values = values
        self.labels = initial.labels | {("A", name): index for name, index in compartments.items()}
        self.items = InputItems.of(stream)
        self.abbreviations = Abbreviations.of(stream, self.items.names)
        self.block = ""
        self.read_in: dict[str, set[str]] = {}
        self.protocols = dict.fromkeys(("MIX", "PK", "DES", "ERROR"), EVERY_ROW)
        self.by_step: dict[str, int] = {}

    def follow(self, block: str) -> dict[str, Term]:
        """Run a block, and return the variables at its end."""
        self.block = block
        self.read_in[block] = set()
        self.variables.setdefault(EXITS, ZERO)
        self.variables.pop({"ERROR": "F", "DES": "T"}.get(block, ""), None)
        for record in self.stream.all(block):
            code = parse_code(self.abbreviations.expanded(record.text.upper()), record.line)
            self.by_step |= self._assigned_by_step(code)
            self.run(code)
        for name, line in self.by_step.items():
            if name not in (*self.items.names, "F_FLAG"):  # those have a value on every row
                cause = "is given a value only under another ICALL; give it a default above"
                self.variables.setdefault(name, refused(line, f"{name} {cause}"))
        return dict(self.variables)

    def _assigned_by_step(self, code: Syntax) -> dict[str, int]:
        """Return the line of each variable that is assigned under a test of ICALL, but for a simulation never run."""
        lines = {}
        for branch in (node for node in code.walk() if node.kind == "if"):
            words = {node.text for node in branch.parts[0].walk()}
            if "ICALL" in words and ("4" not in words or self.stream.all("SIMULATION")):
                for target in (
                    assignment.parts[0] for assignment in branch.walk() if assignment.is_sign("=")
                ):
                    indices = ",".join(part.text for part in target.parts)
                    lines[f"{target.text}({indices})" if indices else target.text] = target.line
        return lines

    def assign(self, name: str, value: Term, line: int) -> None:
        if name == "CALLFL":
            allowed = {"PK": (WITH_DOSES, EVERY_ROW, SOME_ROWS, ONCE), "ERROR": (EVERY_ROW, SOME_ROWS)}
            if value not in map(number, allowed.get(self.block, ())):
                raise refusal(line, f"this CALLFL is not supported in ${self.block}")
            self.protocols[self.block] = int(value.number)
        else:
            if name.startswith("MTIME(") and self.protocols["PK"] == EVERY_ROW:
                self.protocols["PK"] = WITH_DOSES
            is_integer = name.partition("(")[0] in self.abbreviations.integers
            super().assign(name, truncated(value) if is_integer else value, line)

    def unassigned(self, name: str, line: int) -> Term:
        return self.free(name, line) if name in self.items.names else super().unassigned(name, line)

    def value(self, node: Syntax) -> Term:
        if self.abbreviations.integers and node.is_sign("/") and all(map(self._has_integer, node.parts)):
            return refused(node.line, "the quotient of two INTEGER variables is not supported")
        return super().value(node)

    def _has_integer(self, node: Syntax) -> bool:
        """Return whether an expression holds a variable that is declared INTEGER."""
        return any(part.text in self.abbreviations.integers for part in node.walk())

    def free(self, name: str, line: int) -> Term:
        if name in self.items.names or name in ("EVID", "MDV"):  # NM-TRAN adds these two
            return self._item(self.items.names.get(name, name), line)
        if name in _SPECIAL or (name == "F" and self.block == "ERROR"):
            return leaf("special", name, line=line)
        if name == "T" and self.block != "PK":
            return TIME
        if name == "ICALL":
            return number(4 if self.stream.simulates else 2)
        if name in ("COMACT", "NPDE_MODE"):  # these are set only while tables are made
            return ZERO
        if name in self.items.positions:
            return refused(line, f"{name} is used here, but $INPUT drops it")
        return refused(
            line, f"{name} has no value here, or only one from an earlier row or from NONMEM itself"
        )

    def _item(self, name: str, line: int) -> Term:
        """Return an item of the data, as far as the rows on which the block is called show it."""
        protocol = self.protocols[self.block]
        sees_only_levels = self.block == "ERROR" and protocol == SOME_ROWS and not self.stream.simulates
        if sees_only_levels and name in _OF_LEVELS:
            return ZERO
        if self.block == "PK" and name in EVENT_ITEMS and protocol >= (ONCE if name == "TIME" else SOME_ROWS):
            return refused(
                line, f"{name} is not supported in a $PK that skips rows, as with CALLFL={protocol}"
            )
        self.read_in[self.block].add(name)
        return leaf("column", name, line=line)

    def constant(self, name: str, line: int) -> Term:
        """Return the estimate of this name. An entry of OMEGA or SIGMA that has none is 0."""
        if name.startswith("THETA") and not abs(self.values.get(name, float("nan"))) >= 0:
            return refused(line, f"{name} has no value")
        return leaf("constant", name, self.values.get(name, 0.0))

    def _indices(self, node: Syntax) -> list[int]:
        """Return the indices in brackets, with labels as their numbers; or none unless all are fixed whole numbers."""
        indices = []
        for part in node.parts:
            labelled = self.labels.get((_MATRICES.get(node.text, "A"), part.text))
            index = number(labelled) if labelled and part.kind == "name" else self.value(part)
            if index.kind != "number" or index.number % 1 or index.number < 1:
                return []
            indices.append(int(index.number))
        return indices

    def call(self, node: Syntax) -> Term:
        name = node.text
        line = node.line
        if name in self.functions:
            return super().call(node)
        if name in _UNKNOWN_VALUES:
            return refused(line, f"a value that {_UNKNOWN_VALUES[name]} sets is not supported")
        if name == "CHOSEN_BY" and len(node.parts) > 1:
            column, *choices = map(self.value, node.parts)
            value = leaf("unset", f"{node.parts[1].text}_{node.parts[0].text}", line=line)
            for code, choice in enumerate(choices, 1):
                value = apply("if", apply("==", column, code), choice, value)
            return value
        indices = self._indices(node)
        if len(indices) == 1 and name in _MATRICES:
            return self._parameter(_MATRICES[name], indices[0], line)
        if name in ("OMEGA", "SIGMA") and len(indices) in (1, 2):
            return self.constant(entry(name, indices[0], indices[-1]), line)
        if name == "A" and self.block == "PK":
            return refused(line, "an amount in $PK is that of an earlier row, which is not supported")
        if name == "MPAST" and self.protocols["PK"] >= SOME_ROWS:
            return refused(line, "MPAST is not supported with a $PK that skips rows")
        if name in ("A", "MPAST") and len(indices) == 1:
            return leaf("state" if name == "A" else "special", f"{name}({indices[0]})", line=line)
        key = f"{name}({','.join(map(str, indices))})"
        return self.variables.get(key) or refused(line, f"{name}(...) is not supported here")

    def _parameter(self, kind: str, index: int, line: int) -> Term:
        """Return the term for THETA(index), or for the ETA or EPS of that number if ``kind`` is OMEGA or SIGMA."""
        if kind == "THETA":
            return self.constant(f"THETA{index}", line)
        if entry(kind, index, index) not in self.values:
            return refused(line, f"${kind} has no variance number {index}")
        if kind == "OMEGA":
            return leaf("effect", f"ETA{index}", line=line)
        return leaf("error", f"EPS{index}", index, line=line)

    def other(self, node: Syntax) -> None:
        if node.is_call("EXIT") and self.block in ("PK", "ERROR"):
            self.assign(EXITS, ONE, node.line)
        elif node.is_call("CALL") and node.parts:
            routine = node.parts[0].text
            cause = ": drawing again makes the distribution other than normal" if "SIME" in routine else ""
            raise refusal(node.line, f"CALL {routine} is not supported{cause}")
        else:
            super().other(node)

    def target(self, node: Syntax) -> str:
        if _UNSUPPORTED.fullmatch(node.text):
            raise refusal(node.line, f"{node.text} is not supported")
        if (self.block, node.text) in (("ERROR", "F"), ("DES", "T")):
            raise refusal(node.line, f"{node.text} is NONMEM's own here, and cannot be assigned")
        if node.kind == "call" and node.text not in ("A", *_MATRICES) and (indices := self._indices(node)):
            name = "A_0" if node.text == "A_INITIAL" else node.text
            return f"{name}({','.join(map(str, indices))})"
        if item := self.items.names.get(node.text):
            # A simulation may rewrite a covariate for the code that follows, or the level that it has made.
            is_free = item not in ("ID", *EVENT_ITEMS) or (item in ("DV", "MDV") and self.block == "ERROR")
            if not (is_free and self.stream.simulates):
                raise refusal(node.line, f"{node.text} is an item of the data, and cannot be assigned")
        if node.kind == "call":
            raise refusal(
                node.line, f"{node.text}(...) cannot be assigned here, or its index is not a fixed number"
            )
        return super().target(node)
