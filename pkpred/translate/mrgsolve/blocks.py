"""An mrgsolve file cut into blocks, and the values that they declare."""

import re
from dataclasses import dataclass, field

import numpy as np

from pkpred import limits
from pkpred.translate.lowering import covariance_of
from pkpred.translate.r_code import RScope
from pkpred.translate.syntax import R, Syntax, parse
from pkpred.translate.terms import refusal

_START = re.compile(r"[ \t]*(?:\$([A-Za-z_]+)|\[[ \t]*([A-Za-z_]+)[ \t]*\])")
_SYNONYMS = {"PK": "MAIN", "DES": "ODE", "ERROR": "TABLE", "PROBLEM": "PROB", "VCMT": "CMT"}
_KNOWN = (
    "PROB PARAM INPUT THETA FIXED CMT INIT OMEGA SIGMA PKMODEL GLOBAL PREAMBLE MAIN ODE TABLE CAPTURE SET PLUGIN ENV "
    "INCLUDE NMXML NMEXT"
)
_OPTIONS = "annotated block diagonal correlation labels name covariates input tag number prefix unlinked"


@dataclass(frozen=True)
class Block:
    """``text`` begins on ``line``."""

    name: str
    text: str
    line: int

    def options(self) -> tuple[dict[str, list[str]], list[tuple[int, str]]]:
        """The options that @ marks, with their values; and the other lines that hold anything."""
        options, lines = {}, []
        for line, whole in enumerate(self.text.split("\n"), self.line):
            text = re.split(r"//|#", whole)[0].strip()
            if text.startswith("@"):
                for name, *values in filter(None, (re.findall(r"[^\s,]+", part) for part in text.split("@"))):
                    known = [option for option in _OPTIONS.split() if option.startswith(name)]
                    if len(known) != 1:
                        raise refusal(line, f"the option @{name[:40]} is not supported")
                    options[known[0]] = values
            elif text:
                lines.append((line, text))
        return options, lines

    def settings(self) -> dict[str, Syntax]:
        """The block as R's name = value, which commas or lines separate."""
        text = re.sub(r"(?m)//.*|^[ \t]*@.*", "", self.text)
        found = {}
        for node in parse(text, R, self.line).parts:
            if not node.is_sign("=") or node.parts[0].kind != "name":
                raise refusal(node.line, f"${self.name} needs name = value here")
            found[node.parts[0].text] = node.parts[1]
        return found


def read_blocks(text: str) -> list[Block]:
    found: list[tuple[str, list[str], int]] = []
    for line, code in enumerate(text.split("\n"), 1):
        if start := _START.match(code):
            name = (start[1] or start[2]).upper()
            if (name := _SYNONYMS.get(name, name)) not in _KNOWN.split():
                raise refusal(line, f"${name[:40]} is not supported")
            found.append((name, [code[start.end() :]], line))
        elif found:
            found[-1][1].append(code)
    return [Block(name, "\n".join(lines), line) for name, lines, line in found]


def _numbers(text: str, line: int) -> list[float]:
    words = re.sub(r"[\s,]+", ",", text) if "(" not in text else text
    return [RScope().fixed(node) for node in parse(words, R, line).parts]


def _number(text: str, line: int) -> float:
    nodes = parse(text, R, line).parts
    if len(nodes) != 1:
        raise refusal(line, "one value is needed here")
    return RScope().fixed(nodes[0])


def _annotated(lines: list[tuple[int, str]]) -> list[tuple[int, str, str]]:
    """The line, name and value of each entry."""
    entries = []
    for line, text in lines:
        fields = text.split(":", 2)
        if len(fields) < 3:
            raise refusal(
                line, "an annotated line has a name, a value and a description, with colons between"
            )
        entries.append((line, fields[0].strip(), fields[1].strip()))
    return entries


@dataclass
class CovarianceBlocks:
    """$OMEGA or $SIGMA; an effect without a label has ""."""

    labels: list[str] = field(default_factory=list)
    blocks: list[np.ndarray] = field(default_factory=list)

    def add(self, block: Block) -> None:
        options, lines = block.options()
        labels = options.get("labels", [])
        if "annotated" in options:
            rows = _annotated([(line, text if text.count(":") > 1 else f":{text}") for line, text in lines])
            labels, lines = [label for _, label, _ in rows], [(line, values) for line, _, values in rows]
        numbers = [number for line, text in lines for number in _numbers(text, line)]
        full = "block" in options or "correlation" in options
        size = int((2 * len(numbers)) ** 0.5) if full else len(numbers)
        limits.check(len(self.labels) + size, limits.FITTED_EFFECTS, "random effects")
        if (full and size * (size + 1) // 2 != len(numbers)) or len(labels) not in (0, size):
            raise refusal(block.line, f"the values and labels of ${block.name} do not make a matrix")
        scales = {"CORRELATION"} if "correlation" in options else set()
        self.blocks.append(covariance_of(numbers, size, scales) if full else np.diag(numbers))
        prefix = "".join(options.get("prefix", []))
        self.labels += [label and prefix + label for label in labels] or [""] * size


@dataclass
class Declared:
    """``initial`` has every compartment, in order; ``observed`` are those that mapbayr's [OBS] marks."""

    parameters: dict[str, float] = field(default_factory=dict)
    covariates: set[str] = field(default_factory=set)
    initial: dict[str, float] = field(default_factory=dict)
    observed: list[str] = field(default_factory=list)
    omega: CovarianceBlocks = field(default_factory=CovarianceBlocks)
    sigma: CovarianceBlocks = field(default_factory=CovarianceBlocks)

    def add(self, block: Block) -> None:
        if block.name in ("OMEGA", "SIGMA"):
            (self.omega if block.name == "OMEGA" else self.sigma).add(block)
        elif block.name in ("PARAM", "INPUT", "FIXED"):
            values = _named_values(block)
            self.parameters |= values
            if block.name == "INPUT" or "covariates" in block.options()[0]:
                self.covariates |= set(values)
        elif block.name == "THETA":
            options, lines = block.options()
            stem = "".join(options.get("name", ["THETA"]))
            numbers = [x for line, text in lines for x in _numbers(text.partition(":")[0].strip(), line)]
            self.parameters |= {f"{stem}{i}": number for i, number in enumerate(numbers, 1)}
        elif block.name in ("CMT", "INIT"):
            self._add_compartments(block)
        elif block.name == "PKMODEL" and (names := block.settings().get("cmt")):
            text = " ".join(node.text for node in names.walk() if node.kind == "text")
            self.initial |= dict.fromkeys(re.findall(r"\w+", text), 0.0)

    def _add_compartments(self, block: Block) -> None:
        options, lines = block.options()
        if block.name == "INIT":
            self.initial |= _named_values(block)
        elif "number" in options:
            count = int(_number("".join(options["number"]), block.line))
            limits.check(count, limits.STATES, "states")
            stem = "".join(options.get("prefix", ["A"]))
            self.initial |= {f"{stem}{i}": 0.0 for i in range(1, count + 1)}
        for _, text in lines:
            names = re.findall(r"\w+", text.partition(":")[0])
            if block.name == "CMT":
                self.initial |= dict.fromkeys(names, 0.0)
            if re.search(r"\[[^\]\[]*\bOBS\b", text, re.IGNORECASE):
                self.observed += names


def _named_values(block: Block) -> dict[str, float]:
    options, lines = block.options()
    if "annotated" not in options:
        return {name: RScope().fixed(node) for name, node in block.settings().items()}
    rows = _annotated(lines)
    return {name: _number(value, line) for line, name, value in rows}
