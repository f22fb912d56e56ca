"""What $ABBREVIATED asks for: text to replace in the code, and variables that are integers."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pkpred import limits
from pkpred.translate.nonmem.stream import Stream
from pkpred.translate.terms import refusal

_STRING = r"""(?:"[^"\n]*"|'[^'\n]*'|(?:[^\s()="']|[ \t]*\([^()]*\)|[()])+)"""
# These bear on storage, derivatives and checks. A function of the user's is refused where it is called, and
# PROTECT acts only where an operation has no finite value, which is an error in pkpred.
_WITHOUT_EFFECT = (
    r"(?:COM[RS]\w*|DERIV[12]|DES)\s*=?\s*-?\w+|(?:NO)?(?:FAST|CHECK)\w*|PROT\w*"
    r"|(?:FUNC|VECT)\w*\s+\w+\s*\([^()]*\)"
)
_OPTION = rf"REPL[A-Z]*\s+(?P<old>{_STRING})\s*=\s*(?P<new>{_STRING})|DECL[A-Z]*(?P<declared>[^\n]*)|{_WITHOUT_EFFECT}"


@dataclass(frozen=True)
class Abbreviations:
    """The options of $ABBREVIATED that bear on the model.

    ``replacements`` are pairs of old and new text, in the order in which they apply. ``integers`` are the
    variables that are declared as such.
    """

    replacements: tuple[tuple[str, str], ...]
    integers: frozenset[str]

    @classmethod
    def of(cls, stream: Stream, items: Collection[str]) -> "Abbreviations":
        """Read the records, given the names of the data's ``items``."""
        replacements: list[tuple[str, str]] = []
        integers: list[str] = []
        for record in stream.all("ABBREVIATED"):
            for option in record.options(_OPTION):
                if option["old"]:
                    old, new = (text.strip("\"'") for text in option.group("old", "new"))
                    replacements += _pairs(old, new, items, record.line)
                integers += re.findall(r"\b(?:INTEGER|DOWHILE)\s+(\w+)", option["declared"] or "")
        limits.check(len(replacements), limits.SOURCE_NAMES, "replacements")
        return cls(tuple(replacements), frozenset(integers))

    def expanded(self, text: str) -> str:
        """Return some code with each replacement made."""
        for old, new in self.replacements:
            parts = re.split(rf"(?<!\w){re.escape(old)}(?!\w)", text)
            limits.check(len(text) + (len(parts) - 1) * len(new), limits.SOURCE_CHARACTERS, "characters")
            text = new.join(parts)
        return text


def _pairs(old: str, new: str, items: Collection[str], line: int) -> list[tuple[str, str]]:
    """Return the plain replacements that a REPLACE stands for, which may name several values or choose by an item."""
    left, right = (re.fullmatch(r"(THETA|ETA|EPS|ERR)\s*\(([^()]*)\)", text) for text in (old, new))
    if not left or not right:
        return [(old, new)]
    labels = left[2].replace(" ", "").split(",")
    values = [f"{right[1]}({index})" for index in _numbers(right[2], line)]
    if len(labels) == len(values):
        return [(f"{left[1]}({label})", value) for label, value in zip(labels, values, strict=True)]
    columns = [name for name in (labels[0], *labels[0].split("_")) if name in items]
    if len(labels) > 1 or not columns:
        raise refusal(line, f"cannot read REPLACE {old[:40]}")
    return [(old, f"CHOSEN_BY({columns[0]},{','.join(values)})")]


def _numbers(text: str, line: int) -> list[int]:
    """Return the numbers that a list such as "1, 3 TO 7 BY 2" stands for."""
    numbers: list[int] = []
    for part in text.strip(" ,").split(","):
        span = re.fullmatch(r"\s*(\d{1,3})(?:\s*(?:TO|:)\s*(\d{1,3})(?:\s*BY\s*([1-9]\d?))?)?\s*", part)
        if not span:
            raise refusal(line, f"cannot read {part[:40]!r} in REPLACE")
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1))
    return numbers
