"""The parsing of an mrgsolve file's C++, after the changes that mrgsolve and the preprocessor make to its text."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence

from pkpred import limits
from pkpred.translate.mrgsolve.blocks import Block, words_of
from pkpred.translate.syntax import C, Syntax, parse
from pkpred.translate.terms import refusal
from pkpred.translate.writer import identifier

CODE_BLOCKS = ("GLOBAL", "PREAMBLE", "MAIN", "ODE", "TABLE")  # in the order that mrgsolve writes them
TYPES = ("double", "int", "bool")  # each is a prefix that declares, and a function that converts
COMMA = "~"  # stands for a comma outside brackets, which joins statements more tightly than a semicolon
CASTS = {"double": "$", "int": "@", "bool": "!!"}  # the prefix that stands for each, as C++ has no $ or @
_SPELLINGS = {
    **{f"local{joint}{kind}": kind for kind in TYPES for joint in ("_", "")},
    **{"capture": "double", "float": "double", "const": "", "constexpr": ""},
    **{"and": "&&", "or": "||", "not": "!", "_SETINIT": "if (NEWIND <= 1)"},
}
_SHARED = re.compile(r"\b(double|int|bool|capture)[ \t]+(?=(\w+)[ \t]*=)")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)(?:\s+(?P<text>.*[^\\]))?$|typedef\s+(?P<type>\w+)\s+(\w+)\s*;$")
_FUNCTION = re.compile(
    r"\b(?:inline\s+)?(?:double|int|bool|void)\s+(\w+)\s*\([^()]*\)\s*\{(?:[^{}]|\{[^{}]*\})*\}"
)
_NAMESPACE = re.compile(r"\bnamespace\b\s*(\w*)\s*\{([^{}]*)\}")
_CAST = re.compile(r"\(\s*(double|int|bool)\s*\)")
_CONVERSION = re.compile(r"\bstatic_cast\s*<\s*(double|int|bool)\s*>|\b(double|int|bool)(?=\s*\()")
_STEP = re.compile(r"(\+\+|--)[ \t]*([A-Za-z_]\w*)|\b([A-Za-z_]\w*)[ \t]*(\+\+|--)")
_FORTRAN_SIGNS = {"GE": ">=", "LE": "<=", "GT": ">", "LT": "<", "EQ": "==", "NE": "!="}
_FORTRAN_SIGNS |= {"AND": "&&", "OR": "||"}
_DEEPEST_MACRO = 10
_GRAMMAR = dataclasses.replace(
    C,
    infix={**C.infix, COMMA: 1},
    prefix={**C.prefix, **dict.fromkeys("$@", C.prefix["!"]), **dict.fromkeys(TYPES, 0)},
)


class Program:
    """The code of a file as trees.

    Attributes
    ----------
    trees : the statements of each of the code blocks.
    shared : the type of each variable that mrgsolve declares for all the blocks, and so keeps from row to row.
    captures : the expression of each name that the model reports.
    functions : the names of the functions that the file defines.
    raised : the lines that have **, which mrgsolve writes anew.
    """

    def __init__(self, blocks: Sequence[Block], plugins: Collection[str]) -> None:
        self.plugins = plugins
        self.shared: dict[str, str] = {}
        self.captures: dict[str, Syntax] = {}
        self.functions: set[str] = set()
        self.raised: set[int] = set()
        self.trees: dict[str, Syntax] = {}
        self._macros = dict(_SPELLINGS)
        for name in CODE_BLOCKS:
            alike = [block for block in blocks if block.name == name]
            statements: list[Syntax] = []
            for block in alike:
                statements += self._statements(block, is_first=block is alike[0])
            self.trees[name] = Syntax("block", "", tuple(statements), 0)
        listed = [entry for block in blocks if block.name == "CAPTURE" for entry in self._listed(block)]
        self.captures = dict(listed) | self.captures

    def _statements(self, block: Block, *, is_first: bool) -> tuple[Syntax, ...]:
        """Return the statements of one block. ``is_first`` says that no earlier block has its name."""
        if block.text.rfind("/*") > block.text.rfind("*/"):
            cause = "a comment that /* opens does not end in its block; mrgsolve cuts each line at // first"
            raise refusal(block.line + block.text[: block.text.rfind("/*")].count("\n"), cause)
        lines = re.sub(C.comment, _blank, block.text).split("\n")
        is_converted = (
            block.name != "GLOBAL" and (is_first or block.name == "ODE") and "nm-vars" in self.plugins
        )
        needs_no_semicolons = is_converted and "semicolons" in self.plugins
        if is_converted:
            lines = _from_fortran(lines)
        if needs_no_semicolons:
            lines = [re.sub(r"^\s*;.*|(?<=;)[^;=]*[^;={}]$", "", text) for text in lines]  # NONMEM's comments
        for index, text in enumerate(lines):
            if block.name == "GLOBAL":
                text = re.sub(r"\bstatic\b", "", text)
            elif is_first:  # mrgsolve leaves the declarations of a second $ODE or $TABLE as they are
                text = self._without_shared(text, block.line + index)
            lines[index] = self._preprocessed(text.strip(), block.line + index)
        text = "\n".join(lines)
        if block.name == "GLOBAL":
            self.functions.update(_FUNCTION.findall(text))
            text = _NAMESPACE.sub(_with_full_names, _FUNCTION.sub(_blank, text))
        self.raised.update(line for line, code in enumerate(lines, block.line) if "**" in code)
        return _parsed(text, block.line, by_lines=needs_no_semicolons).parts

    def _without_shared(self, text: str, line: int) -> str:
        """Return a line less the types of the variables that it both declares and assigns, which are shared."""
        for kind, name in _SHARED.findall(text):
            if name in self.shared:
                raise refusal(line, f"{name[:40]} is declared twice")
            self.shared[name] = _SPELLINGS.get(kind, kind)
            if kind == "capture":
                self.captures[name] = Syntax("name", name, (), line)
        return _SHARED.sub("", text)

    def _preprocessed(self, text: str, line: int) -> str:
        """Return a line with the macros above it replaced. One that defines a macro or a type becomes empty."""
        if definition := _DEFINITION.match(text):
            self._macros[definition[1] or definition[4]] = definition["text"] or definition["type"] or ""
            return ""
        if re.fullmatch(r"#\s*include\s*<[\w./]+>|using\s+namespace\s+\w+\s*;", text):
            return ""
        if text.startswith("#"):
            raise refusal(line, f"{text[:40]} is not supported")
        for _ in range(_DEEPEST_MACRO):
            macros = [word for word in re.findall(r"\w+", text) if word in self._macros]
            if not macros:
                return text
            growth = sum(len(self._macros[word]) for word in macros)
            limits.check(len(text) + growth, limits.SOURCE_CHARACTERS, "characters")
            text = re.sub(
                r"\w+",
                lambda match: f" {self._macros[match[0]]} " if match[0] in self._macros else match[0],
                text,
            )
        raise refusal(line, "the macros are nested too deeply")

    def _listed(self, block: Block) -> Iterator[tuple[str, Syntax]]:
        """Yield the name and the expression of each entry of $CAPTURE."""
        for line, text in block.lines():
            entries = text.partition(":")[0] if block.is_on("annotated") else text
            for entry in words_of(re.sub(r"\s*=\s*", "=", entries)):
                name, _, code = entry.partition("=")
                if not re.match(r"[\w(]", entry):
                    cause = "spaces and commas end an entry of $CAPTURE, so write an expression without them"
                    raise refusal(line, f"{entry[:40]} is no value: {cause}")
                nodes = _parsed(self._preprocessed(code or name, line), line, by_lines=False).parts
                if len(nodes) != 1:
                    raise refusal(line, "one value is needed here")
                yield identifier(name), nodes[0]


def _parsed(text: str, line: int, *, by_lines: bool) -> Syntax:
    """Return the tree of some preprocessed code, whose statements may end with their lines."""
    if odd := re.search(r"[$@~]", text):
        raise refusal(line + text[: odd.start()].count("\n"), f"cannot read {odd[0]!r}")
    text = _CAST.sub(lambda cast: _blank(cast) + CASTS[cast[1]], text)
    text = _CONVERSION.sub(lambda cast: f"{_blank(cast)}as.{cast[1] or cast[2]}", text)
    text = _STEP.sub(lambda step: f"({step[2] or step[3]} {(step[1] or step[4])[0]}= 1)", text)
    pieces = re.split(r"([(),])", text.replace("::", "."))
    depth = 0
    for index, piece in enumerate(pieces):
        depth += (piece == "(") - (piece == ")")
        if piece == "," and not depth:
            pieces[index] = COMMA
    return parse("".join(pieces), dataclasses.replace(_GRAMMAR, lines=by_lines), line)


def _from_fortran(lines: Sequence[str]) -> list[str]:
    """Return the lines with IF, THEN, ELSE and ENDIF in C++, as the plugin nm-vars has them."""
    converted = []
    depth = 0
    for text in lines:
        if start := re.match(r"(?i)\s*(else\s*)?if\s*(?=\()", text):
            rest = text[start.end() :].replace("/=", "!=")
            rest = re.sub(
                r"\.([A-Za-z]+)\.", lambda match: _FORTRAN_SIGNS.get(match[1].upper(), match[0]), rest
            )
            rest, opened = re.subn(r"(?i)\bthen\s*$", "{", rest)
            text = ("} " * opened + "else if " if start[1] else "if ") + rest
            depth += opened and not start[1]
        elif depth and (word := re.fullmatch(r"(?i)\s*(?:(else)|end ?if)\s*", text)):
            text = "} else {" if word[1] else "}"
            depth -= not word[1]
        converted.append(text)
    return converted


def _with_full_names(namespace: re.Match[str]) -> str:
    """Return the declarations of a namespace, with its name before each variable's."""
    prefix = f"{namespace[1]}." if namespace[1] else ""

    def full_name(word: re.Match[str]) -> str:
        return word[0] if word[0] in TYPES else prefix + word[0]

    body = re.sub(r"(?<![\w.])[A-Za-z_]\w*\b(?![(:])", full_name, namespace[2])
    return "\n" * namespace[0].partition("{")[0].count("\n") + body


def _blank(match: re.Match[str]) -> str:
    """Return white space to put in place of a match, with as many lines, so that later lines keep their numbers."""
    return " " + "\n" * match[0].count("\n")
