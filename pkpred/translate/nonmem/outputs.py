"""What $ERROR measures: the outputs, their error models, and levels below a limit (M3)."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.translate.nonmem.data import DOSE_ITEMS, Data
from pkpred.translate.nonmem.kinetics import NonmemCompartments, amount
from pkpred.translate.residuals import Covariance, Measured, mean_and_variance, measured
from pkpred.translate.rows import provided_codes
from pkpred.translate.terms import (
    ONE,
    ZERO,
    Term,
    apply,
    check_expressible,
    compared_with,
    evaluate,
    leaf,
    number,
    ordered,
    refusal,
    refused,
    substitute,
)
from pkpred.translate.writer import identifier

_CMT, _F = leaf("column", "CMT"), leaf("special", "F")
_ON_LEVELS = {leaf("column", name): ZERO for name in ("EVID", "MDV", *DOSE_ITEMS)}
_MOST_TESTS = 6


@dataclass(frozen=True)
class NonmemOutput:
    """The rows that ``codes`` describe: the value of CMT, and perhaps of another column, for each kind of row.

    ``censored`` tells from a row's columns whether it is below ``limit``, which is on the scale of DV.
    ``mean`` is Y without its residuals, and ``errors`` are those. It is not ``observed`` if the data have other
    levels, but none of it.
    """

    measured: Measured
    mean: Term
    errors: frozenset[Term]
    censored: Term
    limit: Term
    observed: bool
    codes: tuple[Mapping[str, float], ...] = ()


@dataclass(frozen=True)
class ErrorBlock:
    """``y`` and ``flag`` are Y and F_FLAG, and ``scale`` gives a compartment's scale."""

    y: Term
    flag: Term
    line: int
    compartments: NonmemCompartments
    scale: Callable[[int], Term]
    covariance: Covariance
    linearised: bool

    def on_levels(self, term: Term, codes: Mapping[str, float]) -> Term:
        """A variable of $ERROR, on the levels that have these values in some columns."""
        compartment = int(codes["CMT"]) or self.compartments.observed
        if 1 <= compartment <= len(self.compartments.names):
            prediction = amount(compartment) / self.scale(compartment)
        else:
            prediction = refused(
                self.line, f"levels in compartment {compartment}, as of urine, are not supported"
            )
        given = {leaf("column", name): number(code) for name, code in codes.items()}
        return substitute(substitute(term, {_F: prediction}), _ON_LEVELS | given)

    def outputs(self, data: Data | None, has_compartments: bool) -> dict[str, NonmemOutput]:
        """Those that the data have levels of, and the others that the code provides for."""
        provided = self._provided_compartments() if has_compartments else []
        seen = np.unique(data.columns["CMT"][data.is_level]).tolist() if data else []
        compartments = seen or sorted({float(self.compartments.observed), *provided})
        column = self._selector(compartments)
        observed = self._observed_kinds(data, column) if data and seen else self._kinds(compartments, column)
        others = self._kinds(compartments, column) + self._kinds(provided, column) if seen else []
        limits.check(len(observed), limits.STATES, "kinds of level")
        found: dict[tuple[Term, Term, float | None], NonmemOutput] = {}
        tested, is_partial = compared_with([self.y], column) if column else [], False
        for codes in observed + [codes for codes in others[: limits.STATES] if codes not in observed]:
            y, flag = self.on_levels(self.y, codes), self.on_levels(self.flag, codes)
            if not y.reads("state", "refused") and not (data and codes in observed):
                continue
            key = (y, flag, codes[column.name] if column else None)
            if column and not (seen and codes in observed) and codes[column.name] not in tested:
                # What is left when no test holds is one output, whatever its code.
                key = next((own for own in found if own[:2] == key[:2]), key)
            try:
                output = found.get(key) or self._output(y, flag, codes in observed)
            except ModelError:
                if codes in observed:
                    raise
                is_partial = True  # a level of this kind is refused, since it selects no output
                continue
            found[key] = dataclasses.replace(output, codes=(*output.codes, codes))
        if not found:
            raise refusal(self.line, "Y does not depend on any compartment")
        outputs = sorted(found.values(), key=lambda output: list(output.codes[0].values())[::-1])
        by_column = {output.codes[0][column.name] for output in outputs} if column else set()
        selecting = [column.name] if column else []
        if len(by_column) < len(outputs) and (len(outputs) > 1 or is_partial):
            selecting.append("CMT")
        return {self._name(output, selecting): self._selected(output, selecting) for output in outputs}

    def _provided_compartments(self) -> list[float]:
        """Those that Y tests for; or else, of a model that lists its own, those that F has a scale for."""
        scaled = [float(n) for n in range(1, len(self.compartments.names) + 1) if self.scale(n) != ONE]
        unnamed = scaled if _F in self.y.leaves and not self.compartments.structure else []
        return compared_with([self.y, self.flag], _CMT) or unnamed

    def _kinds(self, compartments: Sequence[float], column: Term | None) -> list[dict[str, float]]:
        if column is None:
            return [{"CMT": compartment} for compartment in compartments]
        codes = provided_codes(self.y, column)
        return [{"CMT": compartment, column.name: code} for compartment in compartments for code in codes]

    def _observed_kinds(self, data: Data, column: Term | None) -> list[dict[str, float]]:
        names = ["CMT", column.name] if column else ["CMT"]
        rows = np.column_stack([data.columns[name] for name in names])[data.is_level]
        return [dict(zip(names, row, strict=True)) for row in np.unique(rows, axis=0).tolist()]

    def _selector(self, compartments: Sequence[float]) -> Term | None:
        """The column, other than CMT, by which Y chooses what is measured. One that only alters it is a covariate."""
        for column in self.y.reads("column"):
            if column == _CMT or column in _ON_LEVELS or not compared_with([self.y], column):
                continue
            for compartment in compartments:
                ys = [
                    self.on_levels(self.y, {"CMT": compartment, column.name: x})
                    for x in provided_codes(self.y, column)
                ]
                measuring = [y for y in ys if y.reads("state", "error")]
                if len({frozenset(y.reads("state")) for y in measuring}) > 1:
                    return column
                if column.name == "DVID" and len(set(measuring)) > 1:
                    return column
        return None

    def _name(self, output: NonmemOutput, selecting: Sequence[str]) -> str:
        codes = output.codes[0]
        if set(selecting) <= {"CMT"}:
            number = int(codes["CMT"]) or self.compartments.observed
            return dict(enumerate(self.compartments.names, 1)).get(number, f"cmt{number}")
        return "_".join(identifier(f"{name}_{code:g}") for name, code in codes.items() if name in selecting)

    def _selected(self, output: NonmemOutput, selecting: Sequence[str]) -> NonmemOutput:
        when = {name: {codes[name] for codes in output.codes} for name in selecting}
        if "CMT" in when:
            when["CMT"] = {code or self.compartments.observed for code in when["CMT"]}
        listed = {name: sorted(codes) for name, codes in when.items()}
        return dataclasses.replace(output, measured=dataclasses.replace(output.measured, when=listed))

    def _output(self, y: Term, flag: Term, observed: bool) -> NonmemOutput:
        check_expressible(y, flag)
        y, below = self._branches(y, flag)
        mean, variance = mean_and_variance(y, self.covariance, self.line)
        result = measured(y, self.covariance, self.line, linearised=self.linearised)
        limit = ZERO if below is None else self._limit(below, mean, variance)
        if below is not None and not limit.reads("column"):
            value = float(evaluate(limit, {}))
            with np.errstate(over="ignore"):
                value = float(np.exp(value * result.log_base)) if result.log_base else value
            if value > 0:
                result = dataclasses.replace(result, error={**result.error, "limit": value})
        return NonmemOutput(result, mean, frozenset(y.reads("error")), flag, limit, observed)

    def _branches(self, y: Term, flag: Term) -> tuple[Term, Term | None]:
        """Y where it is a level, and where it is a likelihood."""
        if flag == ZERO:
            return y, None
        tests = [x for x in ordered([flag]) if x.kind in ("<", "==") and not _has_choice(x)]
        limits.check(len(tests), _MOST_TESTS, f"line {self.line}: conditions for F_FLAG")
        found: dict[Term, set[Term]] = {ZERO: set(), ONE: set()}
        for truths in product((ZERO, ONE), repeat=len(tests)):
            case = dict(zip(tests, truths, strict=True))
            if (own := substitute(y, case)) != ZERO:
                found.setdefault(substitute(flag, case), set()).add(own)
        if [len(ys) for ys in found.values()] != [1, 1] or any(
            x.kind not in ("column", "constant") for x in flag.leaves
        ):
            raise refusal(
                self.line, "a likelihood of your own (F_FLAG) is supported only for levels below a limit"
            )
        return found[ZERO].pop(), found[ONE].pop()

    def _limit(self, below: Term, mean: Term, variance: Term) -> Term:
        """The limit of M3, once ``below`` is seen to be the chance of a level under it."""
        for chance in (x for x in ordered([below]) if x.kind == "normal_cdf"):
            z = chance.operands[0]
            if z.kind != "/" or z.operands[0].kind != "-":
                continue
            limit = z.operands[0].operands[0]
            expected = (limit - mean) / apply("sqrt", variance)
            generator = np.random.default_rng(0)
            trial = {x: generator.uniform(0.5, 2, 8) for x in (z + expected).reads(*_VARYING)}
            rest = substitute(below, {chance: number(0.25)})
            if (
                all(x.kind in ("column", "constant") for x in limit.leaves)
                and rest.kind == "number"
                and abs(rest.number - 0.25) < 2e-6
                and np.allclose(evaluate(z, trial), evaluate(expected, trial), rtol=1e-4, atol=0)
            ):
                return limit
        raise refusal(
            self.line, "where F_FLAG is 1, Y must be PHI((limit - prediction) / SD) with the levels' own SD"
        )


_VARYING = ("column", "state", "effect", "error", "builtin", "special", "unset")


def _has_choice(term: Term) -> bool:
    return any(x.kind == "if" for x in ordered([term]))
