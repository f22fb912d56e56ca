"""The parameters, compartments and matrices that the blocks of an mrgsolve file declare."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pkpred import limits
from pkpred.translate.lowering import covariance_of
from pkpred.translate.mrgsolve.blocks import Block, words_of
from pkpred.translate.r_code import RScope
from pkpred.translate.syntax import R, parse
from pkpred.translate.terms import refusal


@dataclass
class CovarianceBlocks:
    """The blocks of $OMEGA or of $SIGMA. An effect without a label has "" for one."""

    labels: list[str] = field(default_factory=list)
    blocks: list[np.ndarray] = field(default_factory=list)

    def add(self, block: Block) -> None:
        """Add the matrix and the labels of one $OMEGA or $SIGMA block."""
        lines = block.lines()
        labels = block.options.get("labels", [])
        if block.is_on("annotated"):
            described = [(line, text) for line, text in lines if ":" in text]
            labels = [text.partition(":")[0].strip() for _, text in described]
            if all(text.count(":") == 1 for _, text in described):  # the values stand apart from their labels
                lines = [(line, text) for line, text in lines if ":" not in text]
            else:
                lines = [(line, _annotated(text, line)[1]) for line, text in lines]
        numbers = [_number(word, line) for line, text in lines for word in words_of(text)]
        is_full = block.is_on("block") or block.is_on("correlation")
        size = int((2 * len(numbers)) ** 0.5) if is_full else len(numbers)
        limits.check(len(self.labels) + size, limits.FITTED_EFFECTS, "random effects")
        if not size or (is_full and size * (size + 1) // 2 != len(numbers)) or len(labels) not in (0, size):
            raise refusal(block.line, f"the values and labels of ${block.name} do not make a matrix")
        scales = {"CORRELATION"} if block.is_on("correlation") else set()
        matrix = covariance_of(numbers, size, scales) if is_full else np.diag(numbers)
        self.blocks.append(matrix * block.is_on("use", default=True))
        prefix = block.word("prefix", "")
        self.labels += [(prefix + label).strip(".") for label in labels] or [""] * size


@dataclass
class Declared:
    """All that a file declares outside its code.

    Attributes
    ----------
    parameters, fixed : the values that a column of the data may replace, and those that it may not.
    covariates : the parameters that are marked as such.
    initial : the initial amount in each compartment, in order.
    virtual : the compartments of $VCMT, whose amounts do not move.
    observed, dosed : the compartments that mapbayr's [OBS] and [ADM] mark.
    """

    parameters: dict[str, float] = field(default_factory=dict)
    fixed: dict[str, float] = field(default_factory=dict)
    covariates: set[str] = field(default_factory=set)
    initial: dict[str, float] = field(default_factory=dict)
    virtual: set[str] = field(default_factory=set)
    observed: list[str] = field(default_factory=list)
    dosed: list[str] = field(default_factory=list)
    omega: CovarianceBlocks = field(default_factory=CovarianceBlocks)
    sigma: CovarianceBlocks = field(default_factory=CovarianceBlocks)

    def add(self, block: Block) -> None:
        """Add what one block declares. A block of code declares nothing."""
        if block.name in ("OMEGA", "SIGMA"):
            (self.omega if block.name == "OMEGA" else self.sigma).add(block)
        elif block.name in ("PARAM", "INPUT", "FIXED"):
            values = _named_values(block)
            self.put(self.fixed if block.name == "FIXED" else self.parameters, values, block)
            if block.name == "INPUT" or block.is_on("covariates"):
                self.covariates.update(name for name, _ in values)
        elif block.name == "THETA":
            if block.is_on("annotated"):
                numbers = [_number(text.partition(":")[0], line) for line, text in block.lines()]
            else:
                numbers = [_number(word, line) for line, text in block.lines() for word in words_of(text)]
            stem = block.word("name", "THETA")
            self.put(self.parameters, [(f"{stem}{i}", value) for i, value in enumerate(numbers, 1)], block)
        elif block.name == "INIT":
            self.put(self.initial, _named_values(block), block)
        elif block.name in ("CMT", "VCMT", "PKMODEL"):
            names = _compartments(block)
            self.put(self.initial, [(name, 0.0) for name in names], block)
            self.virtual.update(names if block.name == "VCMT" else ())
        if block.name in ("CMT", "INIT"):
            self._add_marks(block)

    def _add_marks(self, block: Block) -> None:
        """Note the compartments whose descriptions have mapbayr's marks [OBS] or [ADM]."""
        for _, text in block.lines():
            for mark, marked in (("OBS", self.observed), ("ADM", self.dosed)):
                if re.search(rf"\[[^\]\[]*\b{mark}\b", text, re.IGNORECASE):
                    marked.append(text.partition(":")[0].strip())

    def put(self, table: dict[str, float], values: Iterable[tuple[str, float]], block: Block) -> None:
        """Add a block's values to one of the tables. Each must have a new name that code can use."""
        for name, value in values:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise refusal(block.line, f"{name[:40]!r} in ${block.name} is not a name")
            if name in self.parameters or name in self.fixed or name in self.initial:
                raise refusal(block.line, f"{name[:40]} is declared twice")
            table[name] = value


def _number(text: str, line: int) -> float:
    """Read one number, which may be written as an expression in R."""
    nodes = parse(text, R, line).parts
    if len(nodes) != 1:
        raise refusal(line, "one value is needed here")
    return RScope().fixed(nodes[0])


def _annotated(text: str, line: int) -> tuple[str, str]:
    """Return the name and the value on an annotated line."""
    fields = text.split(":", 2)
    if len(fields) < 3:
        raise refusal(line, "an annotated line has a name, a value and a description, with colons between")
    return fields[0].strip(), fields[1]


def _named_values(block: Block) -> list[tuple[str, float]]:
    """Return the names and values of a block such as $PARAM or $INIT, whether or not it is annotated."""
    if not block.is_on("annotated"):
        return [(name, RScope().fixed(node)) for name, node in block.settings().items()]
    entries = [(line, *_annotated(text, line)) for line, text in block.lines()]
    return [(name, _number(value, line)) for line, name, value in entries]


def _compartments(block: Block) -> list[str]:
    """Return the names of the compartments that a $CMT, $VCMT or $PKMODEL block declares."""
    if block.lines() and (block.name == "PKMODEL" or "number" in block.options):
        raise refusal(block.lines()[0][0], f"mrgsolve passes over this line of ${block.name}")
    if block.name == "PKMODEL":
        return block.options.get("cmt", [])
    if "number" in block.options:
        limits.check(block.count("number"), limits.STATES, "states")
        return [f"{block.word('prefix', 'A')}{i + 1}" for i in range(block.count("number"))]
    if block.is_on("annotated"):
        return [text.partition(":")[0].strip() for _, text in block.lines()]
    return [word for _, text in block.lines() for word in words_of(text)]
