"""An mrgsolve file cut into blocks, with their options."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pkpred.translate.syntax import R, Syntax, parse
from pkpred.translate.terms import refusal

_START = re.compile(r"\s*(?:\$([A-Za-z]\w*)|\[+\s*([A-Za-z]\w*)\s*\]+)")
_SYNONYMS = {"PK": "MAIN", "DES": "ODE", "ERROR": "TABLE", "POST": "TABLE", "PROBLEM": "PROB"}
_PARAMETER_OPTIONS = "annotated covariates input tag"
_MATRIX_OPTIONS = "annotated block correlation diagonal labels name prefix unlinked use"
# Each block that is read, with the options that it may have.
_OPTIONS = {
    **dict.fromkeys(("PARAM", "INPUT"), _PARAMETER_OPTIONS),
    **dict.fromkeys(("FIXED", "INIT"), "annotated"),
    **dict.fromkeys(("CMT", "VCMT"), "annotated number prefix"),
    **dict.fromkeys(("OMEGA", "SIGMA"), _MATRIX_OPTIONS),
    **dict.fromkeys(("PROB", "ENV", "SET", "PLUGIN", "CMTN", "NMXML", "NMEXT"), ""),
    **dict.fromkeys(("GLOBAL", "PREAMBLE", "TABLE"), ""),
    "THETA": "annotated name",
    "PKMODEL": "advan cmt depot ncmt trans",
    "MAIN": "check_modeled_infusions",
    "ODE": "audit",
    "CAPTURE": "annotated etas",
}
_ONLY_ONE = ("MAIN", "SET", "GLOBAL", "PREAMBLE", "PKMODEL", "ENV", "CMTN")
_NAMED_VALUES_ARE_OPTIONS = ("THETA", "CMT", "VCMT", "OMEGA", "SIGMA", "PKMODEL")
_TRUTHS = {"TRUE": True, "T": True, "FALSE": False, "F": False, "1": True, "0": False}


@dataclass(frozen=True)
class Block:
    """One block. Its ``text`` begins on ``line``, and the comments and ``options`` have been taken out of it."""

    name: str
    text: str
    line: int
    options: dict[str, list[str]]

    def is_on(self, option: str, *, default: bool = False) -> bool:
        """Return the value of an option that is true or false."""
        value = " ".join(self.options.get(option, ["TRUE" if default else "FALSE"]))
        if value.upper() not in _TRUTHS:
            cause = f"the option {option} is {value[:40]}, and must be TRUE or FALSE"
            raise refusal(self.line, f"{cause}; the block's values begin on the line below its options")
        return _TRUTHS[value.upper()]

    def word(self, option: str, default: str) -> str:
        """Return the value of an option that is one word."""
        words = self.options.get(option, [default])
        if len(words) != 1:
            raise refusal(self.line, f"the option {option} needs one value")
        return words[0]

    def count(self, option: str, default: int = 0) -> int:
        """Return the value of an option that is a whole number."""
        word = self.word(option, str(default))
        if not re.fullmatch(r"\d{1,9}", word, re.ASCII):
            raise refusal(self.line, f"the option {option} needs a whole number")
        return int(word)

    def lines(self) -> list[tuple[int, str]]:
        """Return the number and the text of each line that holds a value."""
        texts = (text.partition("#")[0].strip().removesuffix(";") for text in self.text.split("\n"))
        return [(line, text) for line, text in enumerate(texts, self.line) if text]

    def settings(self) -> dict[str, Syntax]:
        """Return the block as R's name = value, which commas or lines separate."""
        return _settings(self.text, self.line)


def read_blocks(text: str, unread: Collection[str]) -> list[Block]:
    """Return the blocks of a file in order, but for the ``unread`` kinds. What stands above the first is a comment."""
    pieces: list[tuple[str, list[str], int]] = []
    for line, line_text in enumerate(text.split("\n"), 1):
        code = re.split("//|##", line_text, maxsplit=1)[0]
        if start := _START.match(code):
            written = (start[1] or start[2]).upper()
            name = _SYNONYMS.get(written) or completed(written, [*_OPTIONS, "PRED", "EVENT"])
            if name not in _OPTIONS:
                raise refusal(line, f"${written[:40]} is not supported")
            if name in _ONLY_ONE and any(name == piece[0] for piece in pieces):
                raise refusal(line, f"a model can have only one ${name}")
            pieces.append((name, [code[start.end() :]], line))
        elif pieces:
            pieces[-1][1].append(code)
    return [_block(*piece) for piece in pieces if piece[0] not in unread]


def completed(start: str, names: Iterable[str]) -> str | None:
    """Return the name that R takes ``start`` for: itself, or else the only one that begins with it."""
    matches = [name for name in names if name.startswith(start)]
    if start in matches:
        return start
    return matches[0] if len(matches) == 1 else None


def words_of(text: str) -> list[str]:
    """Return the words that spaces or commas separate."""
    return re.findall(r"[^\s,]+", text)


def r_words(node: Syntax, call: str, remedy: str) -> list[str]:
    """Return the texts or numbers of an R value, which may stand within c() or another ``call``."""
    parts = node.parts if node.is_call("c", call) else [node]
    for part in parts:
        is_word = part.kind == "name" and (part.text in _TRUTHS or node.is_call("s_"))
        if part.kind not in ("text", "number") and not is_word:
            raise refusal(node.line, f"this value needs R to work it out; {remedy}")
    return [part.text for part in parts]


def _settings(text: str, line: int) -> dict[str, Syntax]:
    """Parse some text in R's form name = value, and return each value by its name."""
    settings = {}
    for node in parse(text, R, line).parts:
        if not node.is_sign("=") or node.parts[0].kind != "name":
            raise refusal(node.line, "name = value is needed here")
        if node.parts[0].text in settings:
            raise refusal(node.line, f"{node.parts[0].text[:40]} is given twice")
        settings[node.parts[0].text] = node.parts[1]
    return settings


def _block(name: str, texts: list[str], first_line: int) -> Block:
    """Return the block, less the lines that hold its options: @name value, or name = value as in R."""
    has_marks = any(text.lstrip().startswith("@") for text in texts)
    options: dict[str, list[str]] = {}
    values = []
    for line, text in enumerate(map(str.strip, texts), first_line):
        is_named = "=" in text and name in _NAMED_VALUES_ARE_OPTIONS and not has_marks
        stated = []
        if text.startswith("@"):
            for option, *words in filter(None, map(words_of, text.split("@"))):
                stated.append((option.lstrip("!"), words or [str(not option.startswith("!"))]))
        elif text.startswith(">>") or is_named:
            for option, node in _settings(text.removeprefix(">>"), line).items():
                stated.append((option, words_of(" ".join(r_words(node, "s_", "write it out")))))
        for written, words in stated:
            full_name = completed(written, _OPTIONS[name].split())
            if full_name is None or full_name in options:
                fault = "is given twice" if full_name else "is not supported"
                raise refusal(line, f"the option @{written[:40]} of ${name} {fault}")
            options[full_name] = words
        values.append("" if stated else text)
    return Block(name, "\n".join(values), first_line, options)
