"""The ini block: estimates, and the covariance of random effects."""

from dataclasses import dataclass, field

import numpy as np

from pkpred import limits
from pkpred.translate.lowering import Normal, covariance_of
from pkpred.translate.r_code import RScope
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import Term, leaf, refusal

_FIXING = ("c", "fix", "fixed", "FIX", "FIXED", "unfix", "unfixed")
_SCALES = {"sd": "SD", "cor": "CORRELATION", "chol": "CHOLESKY", "var": "", "cov": ""}


def summands(node: Syntax) -> list[Syntax]:
    found = []
    while node.is_sign("+"):
        node, last = node.parts
        found.append(last)
    return [node, *reversed(found)]


@dataclass
class Ini:
    """``blocks`` has the names and the covariance of each block of effects, by the column of its level."""

    values: dict[str, Term] = field(default_factory=dict)
    blocks: dict[str, list[tuple[list[str], np.ndarray]]] = field(default_factory=dict)

    @classmethod
    def of(cls, block: Syntax) -> "Ini":
        ini = cls()
        for node in block.parts:
            if node.is_sign("<-", "="):
                numbers, scales = _numbers(node.parts[1], estimate=True)
                if scales or len(numbers) != 1:
                    raise refusal(node.line, "an estimate is one value, with at most two bounds")
                ini._define(node.parts[0], "constant", numbers[0])
            elif node.is_sign("~"):
                ini._add_effects(node)
            elif not node.is_call("label", "backTransform") and node.kind != "text":
                raise refusal(node.line, f"this statement ({node.text[:40]}) is not supported in ini")
        return ini

    def _define(self, node: Syntax, kind: str, value: float = 0) -> str:
        if node.kind != "name" or node.text in self.values:
            raise refusal(node.line, "a name is needed here, and one that ini has not given yet")
        self.values[node.text] = leaf(kind, node.text, value, line=node.line)
        return node.text

    def _add_effects(self, node: Syntax) -> None:
        names = [self._define(part, "effect") for part in summands(node.parts[0])]
        given, level = node.parts[1], ""
        if given.is_sign("|"):
            given, column = given.parts
            if column.kind != "name":
                raise refusal(node.line, "the level of a random effect must be the name of a column")
            level = "" if column.text.lower() == "id" else column.text
        blocks = self.blocks.setdefault(level, [])
        limits.check(len(names) + sum(len(x) for x, _ in blocks), limits.FITTED_EFFECTS, "random effects")
        numbers, scales = _numbers(given, estimate=False)
        if len(names) == 1 and blocks and len(numbers) == len(blocks[-1][0]) + 1 and not scales:
            earlier, matrix = blocks.pop()  # this is one more row of the block above
            names, numbers = earlier + names, [*matrix[np.tril_indices(len(earlier))], *numbers]
        if len(numbers) != len(names) * (len(names) + 1) // 2:
            raise refusal(node.line, f"{len(names)} effects need a lower triangle, not {len(numbers)} values")
        if "CHOLESKY" in scales:
            raise refusal(node.line, "chol() is not supported; give the covariances")
        blocks.append((names, covariance_of(numbers, len(names), scales)))

    def normal(self, level: str) -> Normal:
        blocks = self.blocks.get(level, [])
        effects = [self.values[name] for names, _ in blocks for name in names]
        return Normal.of_blocks(effects, [matrix for _, matrix in blocks], level)


def _numbers(node: Syntax, *, estimate: bool) -> tuple[list[float], set[str]]:
    """The numbers within c(), fix() and the like, and the scales named; of an estimate, without its bounds."""
    if estimate and node.is_call("log") and len(node.parts) == 1 and node.parts[0].is_call("c"):
        bounded = node.parts[0]
        node = bounded._replace(parts=tuple(node._replace(parts=(part,)) for part in bounded.parts))
    if not node.is_call(*_FIXING, *_SCALES):
        return [RScope().fixed(node)], set()
    parts = [part for part in node.parts if not (part.kind == "name" and part.text in _FIXING)]
    # rxode2 takes these by position, whatever their names.
    parts = [
        x.parts[1] if x.is_sign("=") and x.parts[0].text in ("lower", "est", "upper") else x for x in parts
    ]
    if estimate and len(parts) in (2, 3):
        parts = parts[1:2]
    found = [_numbers(part, estimate=estimate) for part in parts]
    scales = {_SCALES.get(node.text, "")}.union(*(own for _, own in found)) - {""}
    if len(found) > 1 and any(own for _, own in found):
        raise refusal(node.line, "sd() and cor() must enclose the whole block")
    return [number for numbers, _ in found for number in numbers], scales
