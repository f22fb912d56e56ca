"""NM-TRAN's abbreviated code: $PK, $DES, $ERROR and $MIX."""

import re
from collections.abc import Mapping

from pkpred import limits
from pkpred.translate.nonmem.data import Input
from pkpred.translate.nonmem.parameters import Parameters, entry
from pkpred.translate.nonmem.stream import Record, Stream
from pkpred.translate.scope import FUNCTIONS, Scope
from pkpred.translate.syntax import FORTRAN, Syntax, parse
from pkpred.translate.terms import ONE, TIME, ZERO, Term, apply, leaf, number, refusal, refused

EXITS = (
    "exits"  # the variable that is 1 where the code reaches an EXIT; the names of the code are in upper case
)
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQN": "==", "NEN": "!="}
_RELATIONS |= {"AND": "&&", "OR": "||", "NOT": "!", "TRUE": "1", "FALSE": "0"}
_FUNCTIONS = {
    prefix + name.upper(): FUNCTIONS[name]
    for name in ("exp", "log", "log10", "sqrt", "abs", "sin", "cos", "tan", "tanh", "min", "max", "phi")
    for prefix in ("", "D")
}
_FUNCTIONS |= {"INT": FUNCTIONS["trunc"], "MOD": FUNCTIONS["fmod"], "GAMLN": FUNCTIONS["lgamma"]}
_FUNCTIONS |= {
    "PEXP": lambda x: apply("exp", apply("min", x, 100)),
    "PLOG": lambda x: apply("log", apply("max", x, 2.8e-103)),
    "PSQRT": lambda x: apply("sqrt", apply("max", x, 0)),
}
# What these are while the likelihood is worked out.
_WHILE_FITTING = {"ICALL": number(2), "COMACT": ZERO, "NPDE_MODE": ZERO, "IREP": ONE}
_SPECIAL = ("NEWIND", "A_0FLG", "MIXNUM")
_UNSUPPORTED = re.compile(r"YLO|YUP|CTLO|CTUP|CORRL2|I_SS|[TX]SCALE|A_U(FLG)?|RPTO|RPTON|AD_\d+_\d+")
_DECLARATION = re.compile(
    r"(FIRST|MAIN|LAST|COMMON|INTEGER|REAL|DOUBLE|USE|WRITE|PRINT|OPEN|CLOSE|REWIND)\b(?!\s*=)"
)
_MATRICES = {"ETA": "OMEGA", "EPS": "SIGMA", "ERR": "SIGMA", "THETA": "THETA"}


def _statement(text: str, line: int) -> str:
    """One line in the form that the parser shares with C."""
    if text.startswith('"'):
        return _verbatim(text[1:].strip(), line)
    text = re.sub(r"\.\s*([A-Z]+)\s*\.", lambda found: f" {_RELATIONS.get(found[1], found[0])} ", text)
    text = re.sub(r"(?<![\w.])(\d+\.?\d*|\.\d+)D([-+]?\d)", r"\1E\2", text).replace("/=", "!=")
    if not text or _DECLARATION.match(text) or re.match(r"INCLUDE\b.*NONMEM_RESERVED", text):
        return ""
    if found := re.fullmatch(r"(ELSE)?\s*IF\s*(\(.*\))\s*THEN", text):
        return f"}} else if {found[2]} {{" if found[1] else f"if {found[2]} {{"
    if re.fullmatch(r"ELSE|END\s*(IF|DO)", text):
        return "} else {" if text == "ELSE" else "}"
    if re.match(r"DO\s*WHILE\b", text):
        return "if (DO_WHILE()) {"
    text = re.sub(r"\b(WRITE\s*\(|PRINT\b).*", "{}", text)
    text = re.sub(r"\b(EXIT|CALL|INCLUDE)\b(?!\s*=).*", r"\1()", text)
    return re.sub(r"^IF\b", "if", text) + ";"


def _check_blocks(statements: list[str], first_line: int) -> None:
    opened: list[tuple[int, str]] = []
    for line, statement in enumerate(statements, first_line):
        if statement.startswith("}"):
            if not opened:
                raise refusal(line, "this ELSE or END has no IF ... THEN above it")
            if statement == "}":
                opened.pop()
        elif statement.endswith("{"):
            opened.append((line, "DO WHILE has no ENDDO" if "DO_WHILE()" in statement else "IF has no ENDIF"))
    if opened:
        raise refusal(opened[-1][0], f"this {opened[-1][1]}")


def _verbatim(text: str, line: int) -> str:
    """Fortran that only declares, prints or sets a variable. That variable can then no longer be used."""
    if not text or text.startswith("!") or _DECLARATION.match(text):
        return ""
    found = re.match(r"(\w+)\s*=", text)
    if not found or found[1] == "IF":
        raise refusal(line, "this verbatim code is not supported")
    return f"{found[1]} = VERBATIM();"


class NonmemCode(Scope):
    """All the blocks, which share their variables. ``read_in`` has the columns that each one reads."""

    functions = _FUNCTIONS

    def __init__(self, stream: Stream, initial: Parameters, values: Mapping[str, float]) -> None:
        super().__init__()
        self.stream, self.initial, self.values = stream, initial, values
        self.items = Input.of(stream)
        self.block = ""
        self.read_in: dict[str, set[str]] = {}
        self.once = False
        self.replacements = _replacements(stream)

    def follow(self, block: str) -> dict[str, Term]:
        """The variables at the end of a block."""
        self.block, self.read_in[block] = block, set()
        self.variables.setdefault(EXITS, ZERO)
        self.variables.pop({"ERROR": "F", "DES": "T"}.get(block, ""), None)
        for record in self.stream.all(block):
            self.run(parse(self._text(record), FORTRAN, record.line))
        return dict(self.variables)

    def _text(self, record: Record) -> str:
        text = record.text.upper()
        if phrase := re.match(r"\s*\([A-Z. ]*\)", text):  # such as (ONLY OBSERVATIONS)
            self.once |= record.name == "PK" and "ONCE" in phrase[0]
            text = "\n" * phrase[0].count("\n") + text[phrase.end() :]
        for old, new in self.replacements:
            count = len(old.findall(text))
            limits.check(len(text) + count * len(new), limits.SOURCE_CHARACTERS, "characters")
            text = old.sub(new.replace("\\", ""), text)
        lines, held = [], ""
        for line, part in enumerate(map(str.strip, text.split("\n")), record.line):
            held += part.removesuffix("&")
            limits.check(len(held), 4 * limits.EXPRESSION_CHARACTERS, f"line {line}: characters")
            if part.endswith("&"):
                lines.append("")
            else:
                lines.append(_statement(held, line))
                held = ""
        _check_blocks(lines, record.line)
        return "\n".join(lines) + held

    def free(self, name: str, line: int) -> Term:
        if name in self.items.names:
            self.read_in[self.block].add(self.items.names[name])
            return leaf("column", self.items.names[name], line=line)
        if name in ("EVID", "MDV"):  # which NM-TRAN adds
            return leaf("column", name, line=line)
        if name in _SPECIAL or (name == "F" and self.block == "ERROR"):
            return leaf("special", name, line=line)
        if name == "T" and self.block != "PK":
            return TIME
        if name in self.items.positions:
            return refused(line, f"{name} is used here, but $INPUT drops it")
        cause = "has no value here, or only one from an earlier row or from NONMEM itself"
        return _WHILE_FITTING.get(name) or refused(line, f"{name} {cause}")

    def constant(self, name: str, line: int) -> Term:
        if name.startswith("THETA") and not abs(self.values.get(name, float("nan"))) >= 0:
            return refused(line, f"{name} has no value")
        return leaf("constant", name, self.values.get(name, 0.0))

    def _indices(self, node: Syntax) -> list[int]:
        indices = []
        for part in node.parts:
            labelled = self.initial.labels.get((_MATRICES.get(node.text, ""), part.text))
            index = number(labelled) if labelled and part.kind == "name" else self.value(part)
            if index.kind != "number" or index.number % 1 or index.number < 1:
                return []
            indices.append(int(index.number))
        return indices

    def call(self, node: Syntax) -> Term:
        name, line = node.text, node.line
        if name in self.functions:
            return super().call(node)
        if name in ("DO_WHILE", "VERBATIM"):
            what = "a DO WHILE loop" if name == "DO_WHILE" else "verbatim code"
            return refused(line, f"a value that {what} sets is not supported")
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
        if name in ("A", "MPAST") and len(indices) == 1:
            return leaf("state" if name == "A" else "special", f"{name}({indices[0]})", line=line)
        key = f"{name}({','.join(map(str, indices))})"
        return self.variables.get(key) or refused(line, f"{name}(...) is not supported here")

    def _parameter(self, kind: str, index: int, line: int) -> Term:
        if kind == "THETA":
            return self.constant(f"THETA{index}", line)
        if entry(kind, index, index) not in self.values:
            return refused(line, f"${kind} has no variance number {index}")
        return (
            leaf("effect", f"ETA{index}", line=line)
            if kind == "OMEGA"
            else leaf("error", f"EPS{index}", index, line=line)
        )

    def other(self, node: Syntax) -> None:
        if node.is_call("EXIT") and self.block in ("PK", "ERROR"):
            self.assign(EXITS, ONE, node.line)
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
        if node.text in self.items.names:
            raise refusal(node.line, f"{node.text} is an item of the data, and cannot be assigned")
        return super().target(node)


def _replacements(stream: Stream) -> list[tuple[re.Pattern[str], str]]:
    """What $ABBREVIATED REPLACE asks for."""
    found = []
    for record in stream.all("ABBREVIATED"):
        for item in re.finditer(r"REPL[A-Z]*\s+([^=\n]+)=\s*(\w+\s*\([^()]*\)|\S+)", record.text.upper()):
            old, new = (part.strip().strip("\"'") for part in item.groups())
            pairs = [(old, new)]
            left, right = (re.fullmatch(r"(THETA|ETA|EPS|ERR)\s*\((.*)\)", text) for text in (old, new))
            if left and right:
                labels, numbers = left[2].replace(" ", "").split(","), _numbers(right[2], record.line)
                values = [f"{right[1]}({index})" for index in numbers]
                if len(labels) == len(values):
                    pairs = [(f"{left[1]}({x})", value) for x, value in zip(labels, values, strict=True)]
                else:
                    items = Input.of(stream).names
                    columns = [name for name in (labels[0], *labels[0].split("_")) if name in items]
                    if len(labels) > 1 or not columns:
                        raise refusal(record.line, f"cannot read REPLACE {old[:40]}")
                    pairs = [(old, f"CHOSEN_BY({columns[0]},{','.join(values)})")]
            found += [(re.compile(rf"(?<!\w){re.escape(old)}(?!\w)"), new) for old, new in pairs]
    limits.check(len(found), limits.SOURCE_NAMES, "replacements")
    return found


def _numbers(text: str, line: int) -> list[int]:
    numbers: list[int] = []
    for part in text.strip(" ,").split(","):
        span = re.fullmatch(r"\s*(\d{1,3})(?:\s*(?:TO|:)\s*(\d{1,3})(?:\s*BY\s*([1-9]\d?))?)?\s*", part)
        if not span:
            raise refusal(line, f"cannot read {part[:40]!r} in REPLACE")
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1))
    return numbers
