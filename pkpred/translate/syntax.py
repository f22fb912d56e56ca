"""One parser for the code of all the languages, which differ only as `Grammar` says."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pkpred import limits
from pkpred.translate.terms import refusal

_DEEPEST_TREE = 250  # a sum of n terms is n deep
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?"
_SIGNS = r"\*\*|&&|\|\||[<>=!]=|[-+*/^<>=!~&|?:,;(){}\[\]$%@]"
_CLOSING = {"(": ")", "[": "]"}


class Syntax(NamedTuple):
    """A node of the tree of some parsed code.

    Its ``kind`` is number, name, text, call, index, sign, prefix, if, block or function.
    """

    kind: str
    text: str
    parts: tuple["Syntax", ...]
    line: int
    depth: int = 1

    def is_sign(self, *signs: str) -> bool:
        return self.kind == "sign" and self.text in signs

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names

    def walk(self) -> Iterator["Syntax"]:
        """Yield this node and all the nodes below it, in the order of the source."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.parts))


@dataclass(frozen=True)
class Grammar:
    """What the parser must know of one language.

    Attributes
    ----------
    comment, signs : patterns for a comment, and for the signs that only this language has.
    infix, prefix : how tightly each sign binds, between two operands and before one.
    lines : whether the end of a line ends a statement.
    chained : the signs that may follow each other, as in 1 < x < 2.
    """

    comment: str
    signs: str
    infix: Mapping[str, int]
    prefix: Mapping[str, int]
    lines: bool
    chained: tuple[str, ...] = ()


def _bindings(text: str) -> dict[str, int]:
    """Return how tightly each sign binds.

    The ``text`` lists the signs from the loosest, with two spaces between one level and the next.
    """
    return {sign: 2 * level for level, signs in enumerate(text.split("  "), 1) for sign in signs.split()}


_RIGHT_TO_LEFT = ("=", "<-", "<<-", "^", "**", "?", "if", "+=", "-=", "*=", "/=")
_CHOICES = {"?": ":", "if": "else"}  # signs with three operands, and what stands before the last
R = Grammar(
    r"#[^\n]*",
    r"<<-|<-|->|:=|:::?|\|>|%[^%\s]{0,20}%",
    _bindings("= in  <- <<- :=  ->  ~  | ||  & &&  == !=  + -  * /  %% |>  :  ^ **  $ @ :: :::")
    | dict.fromkeys(("<", ">", "<=", ">="), 15),  # R refuses a == b < c, which rxode2 reads as C does
    {"~": 9, "!": 13, "-": 23, "+": 23},
    True,
)
C = Grammar(
    r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)",
    r"[-+*/]=|\+\+|--",
    _bindings("= += -= *= /=  ?  ||  &&  == !=  < > <= >=  + -  * / %  **"),
    {"!": 17, "-": 17, "+": 17},
    False,
)
FORTRAN = Grammar(
    r"(?!)", r"(?!)", _bindings("=  ||  &&  < > <= >= == !=  + -  * /  **"), {"!": 7, "-": 13, "+": 13}, False
)


class _Word(NamedTuple):
    """One word of the code: a number, a name, a text, a sign, or the end of a line or of the code."""

    kind: str
    text: str
    line: int


def _words(text: str, line: int, grammar: Grammar) -> Iterator[_Word]:
    """Yield the words of some code that begins on ``line``, and last a word of the kind "stop"."""
    signs = f"{grammar.signs}|{_SIGNS}"
    pattern = (
        rf"(?P<skip>[^\S\n]+|{grammar.comment})|(?P<end>\n)|(?P<number>{_NUMBER})|(?P<name>[A-Za-z_.][\w.]*)"
        rf"""|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)|(?P<sign>{signs})|(?P<odd>.)"""
    )
    count = 0
    for match in re.finditer(pattern, text, re.ASCII):
        kind = str(match.lastgroup)
        word = match[0]
        if kind == "odd":
            raise refusal(line, f"cannot read {word!r}")
        if kind != "skip" and (kind != "end" or grammar.lines):
            count += 1
            limits.check(count, limits.SOURCE_WORDS, "words of code")
            yield _Word(kind, word, line)
        line += word.count("\n")
    yield _Word("stop", "", line)


def parse(text: str, grammar: Grammar, line: int = 1) -> Syntax:
    """Return the statements of a text that begins on this line, as a block."""
    return _Parser(list(_words(text, line, grammar)), grammar).block("")


class _Parser:
    """A parser that reads words from left to right, and groups operands by how tightly their signs bind."""

    def __init__(self, words: list[_Word], grammar: Grammar) -> None:
        self.words = words
        self.grammar = grammar
        self.position = 0
        self.nesting = 0
        self.bracketed = False  # within brackets, the end of a line ends nothing

    def peek(self, *, over_lines: bool = False) -> _Word:
        """Return the next word without taking it.

        Ends of lines are skipped within brackets, or with ``over_lines``.
        """
        while (over_lines or self.bracketed) and self.words[self.position].kind == "end":
            self.position += 1
        return self.words[self.position]

    def take(self, text: str) -> bool:
        """Take the next word if it is ``text``, and return whether it was."""
        is_next = self.peek().text == text
        self.position += is_next
        return is_next

    def expect(self, text: str) -> None:
        """Take the next word, which must be ``text``."""
        if not self.take(text):
            raise self.surprise(f"{text} is expected")

    def surprise(self, expectation: str) -> Exception:
        """Return the error for a next word that is not what was expected."""
        word = self.peek()
        return refusal(
            word.line, f"{expectation}, not {repr(word.text[:40]) if word.text else 'the end of the code'}"
        )

    def node(self, kind: str, text: str, parts: list[Syntax], line: int) -> Syntax:
        """Return a node with these parts, unless the tree would then be too deep."""
        depth = 1 + max((part.depth for part in parts), default=0)
        limits.check(depth, _DEEPEST_TREE, f"line {line}: depth of nesting")
        return Syntax(kind, text, tuple(parts), line, depth)

    def block(self, closing: str) -> Syntax:
        """Read statements up to the word ``closing``, and take that too."""
        was_bracketed = self.bracketed
        self.bracketed = False
        line = self.peek().line
        statements = []
        while self.peek(over_lines=True).text != closing:
            if not (self.take(";") or self.take(",")):
                statements.append(self.expression())
                is_ended = self.peek().text in (";", ",", "\n", closing)
                if not is_ended and self.words[self.position - 1].text != "}":
                    raise self.surprise("the statement should end")
        self.position += 1
        self.bracketed = was_bracketed
        return self.node("block", "", statements, line)

    def expression(self, tighter_than: int = 0) -> Syntax:
        """Read an expression, as far as its signs bind more tightly than ``tighter_than``."""
        self.nesting += 1
        word = self.peek(over_lines=True)
        limits.check(self.nesting, limits.EXPRESSION_DEPTH, f"line {word.line}: depth of nesting")
        left = self.operand(word)
        compared = None  # the right side of the last chained sign
        while left.kind not in ("block", "if", "function"):
            word = self.peek()
            sign = "%%" if word.text.startswith("%") and word.text != "%" else word.text
            binding = self.grammar.infix.get(sign, 0)
            if word.text in _CLOSING:
                self.position += 1
                if word.text == "(" and left.kind == "name":
                    left = self.node("call", left.text, self.listed(")"), left.line)
                else:
                    left = self.node("index", "", [left, *self.listed(_CLOSING[word.text])], left.line)
            elif binding > tighter_than:
                self.position += 1
                parts = [left]
                if sign in _CHOICES:
                    parts.append(self.expression())
                    self.expect(_CHOICES[sign])
                parts.append(self.expression(binding - (sign in _RIGHT_TO_LEFT)))
                if compared and sign in self.grammar.chained:
                    link = self.node("sign", sign, [compared, parts[1]], left.line)
                    left = self.node("sign", "&&", [left, link], left.line)
                else:
                    left = self.node("sign", word.text, parts, left.line)
                compared = parts[1] if sign in self.grammar.chained else None
            else:
                break
        self.nesting -= 1
        return left

    def listed(self, closing: str) -> list[Syntax]:
        """Read expressions with commas between them up to the bracket ``closing``, and take that too."""
        was_bracketed = self.bracketed
        self.bracketed = True
        items = []
        while not self.take(closing):
            if not self.take(","):
                items.append(self.expression())
                if self.peek().text not in (",", closing):
                    raise self.surprise(f"{closing} is expected")
        self.bracketed = was_bracketed
        return items

    def single(self, line: int) -> Syntax:
        """Read the one expression within round brackets, the first of which has been taken."""
        items = self.listed(")")
        if len(items) != 1:
            raise refusal(line, "these brackets must hold one value")
        return items[0]

    def operand(self, word: _Word) -> Syntax:
        """Read the operand that begins with ``word``: a value, brackets, a block, or a sign and what it applies to."""
        kind, text, line = word
        if kind not in ("number", "name", "text") and text not in ("(", "[", "{", *self.grammar.prefix):
            raise self.surprise("a value is expected")
        self.position += 1
        if text == "(":
            return self.single(line)
        if text == "[":  # the second of [[
            return self.node("index", "", self.listed("]"), line)
        if text == "{":
            return self.block("}")
        if text == "if":
            return self.branches(line)
        if text in ("function", "for", "while") and self.take("("):
            return self.node("function", text, [*self.listed(")"), self.expression()], line)
        if text in self.grammar.prefix:
            return self.node("prefix", text, [self.expression(self.grammar.prefix[text])], line)
        if kind == "number" and not math.isfinite(float(text.rstrip("L"))):
            raise refusal(line, f"{text[:40]} is too large a number")
        if kind == "text":
            return Syntax("name" if text[0] == "`" else kind, text[1:-1], (), line)
        return Syntax(kind, text.rstrip("L") if kind == "number" else text, (), line)

    def branches(self, line: int) -> Syntax:
        """Read an if statement from after the word if: its test, what follows that, and any else."""
        self.expect("(")
        parts = [self.single(line), self.expression()]
        start = self.position
        self.take(";")
        if self.peek(over_lines=True).text == "else":
            self.position += 1
            parts.append(self.expression())
        else:
            self.position = start
        return self.node("if", "", parts, line)
