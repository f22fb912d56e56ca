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
    """Return the parts of a sum such as a + b + c, in order."""
    later_parts = []
    while node.is_sign("+"):
        node, last = node.parts
        later_parts.append(last)
    return [node, *reversed(later_parts)]


@dataclass
class Ini:
    """What an ini block defines.

    ``values`` has the term of each estimate and effect. ``blocks`` has the names and the covariance of each
    block of effects, by the column of its level, which is "" for the subject.
    """

    values: dict[str, Term] = field(default_factory=dict)
    blocks: dict[str, list[tuple[list[str], np.ndarray]]] = field(default_factory=dict)

    @classmethod
    def of(cls, block: Syntax) -> "Ini":
        """Read the statements of an ini block."""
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
        """Add a leaf of this ``kind`` under the name that ``node`` holds, and return that name."""
        if node.kind != "name" or node.text in self.values:
            raise refusal(node.line, "a name is needed here, and one that ini has not given yet")
        self.values[node.text] = leaf(kind, node.text, value, line=node.line)
        return node.text

    def _add_effects(self, node: Syntax) -> None:
        """Add the random effects of a statement such as ``eta.cl + eta.v ~ c(0.1, 0.01, 0.1) | occ``."""
        names = [self._define(part, "effect") for part in summands(node.parts[0])]
        right_side = node.parts[1]
        level = ""
        if right_side.is_sign("|"):
            right_side, column = right_side.parts
            if column.kind != "name":
                raise refusal(node.line, "the level of a random effect must be the name of a column")
            level = "" if column.text.lower() == "id" else column.text
        blocks = self.blocks.setdefault(level, [])
        limits.check(
            len(names) + sum(len(block_names) for block_names, _ in blocks),
            limits.FITTED_EFFECTS,
            "random effects",
        )
        numbers, scales = _numbers(right_side, estimate=False)
        if len(names) == 1 and blocks and len(numbers) == len(blocks[-1][0]) + 1 and not scales:
            earlier, matrix = blocks.pop()  # this is one more row of the block above
            names = earlier + names
            numbers = [*matrix[np.tril_indices(len(earlier))], *numbers]
        if len(numbers) != len(names) * (len(names) + 1) // 2:
            raise refusal(node.line, f"{len(names)} effects need a lower triangle, not {len(numbers)} values")
        if "CHOLESKY" in scales:
            raise refusal(node.line, "chol() is not supported; give the covariances")
        blocks.append((names, covariance_of(numbers, len(names), scales)))

    def normal(self, level: str) -> Normal:
        """Return the random effects of one level, with their covariance."""
        blocks = self.blocks.get(level, [])
        effects = [self.values[name] for names, _ in blocks for name in names]
        return Normal.of_blocks(effects, [matrix for _, matrix in blocks], level)


def _numbers(node: Syntax, *, estimate: bool) -> tuple[list[float], set[str]]:
    """Return the numbers within c(), fix() and the like, and the scales named. An ``estimate`` loses its bounds."""
    if estimate and node.is_call("log") and len(node.parts) == 1 and node.parts[0].is_call("c"):
        bounded = node.parts[0]
        node = bounded._replace(parts=tuple(node._replace(parts=(part,)) for part in bounded.parts))
    if not node.is_call(*_FIXING, *_SCALES):
        return [RScope().fixed(node)], set()
    parts = [part for part in node.parts if not (part.kind == "name" and part.text in _FIXING)]
    # rxode2 takes these by position, whatever their names.
    parts = [
        part.parts[1] if part.is_sign("=") and part.parts[0].text in ("lower", "est", "upper") else part
        for part in parts
    ]
    if estimate and len(parts) in (2, 3):
        parts = parts[1:2]
    numbers: list[float] = []
    inner_scales: set[str] = set()
    for part in parts:
        part_numbers, part_scales = _numbers(part, estimate=estimate)
        numbers += part_numbers
        inner_scales |= part_scales
    if len(parts) > 1 and inner_scales:
        raise refusal(node.line, "sd() and cor() must enclose the whole block")
    return numbers, {_SCALES.get(node.text, ""), *inner_scales} - {""}
