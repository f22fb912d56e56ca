"""What $ERROR measures: the outputs, their error models, and levels below a limit (M3)."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.translate.nonmem.data import DOSE_ITEMS, Data
from pkpred.translate.nonmem.kinetics import NonmemCompartments, amount
from pkpred.translate.probes import probes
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
    substitute_in,
)
from pkpred.translate.writer import identifier

PREDICTION = leaf("special", "F")
_CMT = leaf("column", "CMT")
_ON_LEVELS = {leaf("column", name): ZERO for name in ("EVID", "MDV", *DOSE_ITEMS)}
_MOST_TESTS = 6
_TRIALS = 64


@dataclass(frozen=True)
class NonmemOutput:
    """One output of $ERROR, and the rows of the data that measure it.

    Attributes
    ----------
    mean, errors : Y without its residuals, and those residuals.
    censored, limit : whether a row's columns mark it as below a limit; and that limit, on the scale of DV.
    observed : false if the data have other levels, but none of this output.
    codes : for each kind of row that measures it, the value of CMT and perhaps of one other column.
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
    """The result of $ERROR, from which the outputs are worked out.

    ``y`` and ``flag`` are Y and F_FLAG, and ``scale`` gives a compartment's scale.
    """

    y: Term
    flag: Term
    line: int
    compartments: NonmemCompartments
    scale: Callable[[int], Term]
    covariance: Covariance
    linearised: bool

    def on_levels(self, term: Term, codes: Mapping[str, float]) -> Term:
        """Return a variable of $ERROR as it is on the levels that have these ``codes`` in some columns."""
        return self.all_on_levels({"": term}, codes)[""]

    def all_on_levels(self, terms: Mapping[str, Term], codes: Mapping[str, float]) -> dict[str, Term]:
        """Return several variables of $ERROR as they are on the levels that have these ``codes`` in some columns."""
        compartment = int(codes["CMT"]) or self.compartments.observed
        if 1 <= compartment <= len(self.compartments.names):
            prediction = amount(compartment) / self.scale(compartment)
        else:
            prediction = refused(
                self.line, f"levels in compartment {compartment}, as of urine, are not supported"
            )
        column_values = {leaf("column", name): number(code) for name, code in codes.items()}
        return substitute_in(substitute_in(terms, {PREDICTION: prediction}), _ON_LEVELS | column_values)

    def is_prediction(self, term: Term, outputs: Mapping[str, NonmemOutput]) -> bool:
        """Return whether a variable equals Y without its residuals, on the levels of every observed output."""
        if not term.reads("state", "special"):
            return False
        observed = [output for output in outputs.values() if output.observed]
        return all(self.on_levels(term, output.codes[0]) == output.mean for output in observed)

    def outputs(self, data: Data | None, has_compartments: bool) -> dict[str, NonmemOutput]:
        """Return by name the outputs that the data have levels of, and the others that the code provides for."""
        provided = self._provided_compartments() if has_compartments else []
        seen = np.unique(data.columns["CMT"][data.is_level]).tolist() if data else []
        compartments = seen or sorted({float(self.compartments.observed), *provided})
        limits.check(len(compartments), limits.STATES, "kinds of level")
        column = self._selector(compartments)
        observed = self._observed_kinds(data, column) if data and seen else self._kinds(compartments, column)
        others = self._kinds(compartments, column) + self._kinds(provided, column) if seen else []
        limits.check(len(observed), limits.STATES, "kinds of level")
        unobserved = [codes for codes in others[: limits.STATES] if codes not in observed]
        tested = compared_with([self.y], column) if column else []
        by_form: dict[
            tuple[Term, Term, float | None], NonmemOutput
        ] = {}  # by Y, F_FLAG and the column's code
        is_partial = False
        for codes in observed + unobserved:
            y = self.on_levels(self.y, codes)
            flag = self.on_levels(self.flag, codes)
            if not y.reads("state", "refused") and not (data and codes in observed):
                continue
            key = (y, flag, codes[column.name] if column else None)
            if column and not (seen and codes in observed) and codes[column.name] not in tested:
                # What is left when no test holds is one output, whatever its code.
                key = next((earlier for earlier in by_form if earlier[:2] == key[:2]), key)
            try:
                output = by_form.get(key) or self._output(y, flag, codes in observed)
            except ModelError:
                if codes in observed:
                    raise
                is_partial = True  # a level of this kind is refused, since it selects no output
                continue
            by_form[key] = dataclasses.replace(output, codes=(*output.codes, codes))
        if not by_form:
            raise refusal(self.line, "Y does not depend on any compartment")
        return self._named(sorted(by_form.values(), key=self._rank), column, is_partial=is_partial)

    def _named(
        self, outputs: list[NonmemOutput], column: Term | None, *, is_partial: bool
    ) -> dict[str, NonmemOutput]:
        """Return the outputs by name, each with the codes that select it.

        ``is_partial`` says that some kind of level has no output, so that even a lone output must be selected.
        """
        by_column = {output.codes[0][column.name] for output in outputs} if column else set()
        selecting = [column.name] if column else []
        if len(by_column) < len(outputs) and (len(outputs) > 1 or is_partial):
            selecting.append("CMT")
        return {self._name(output, selecting): self._selected(output, selecting) for output in outputs}

    def _rank(self, output: NonmemOutput) -> list[float]:
        """Order the outputs by their codes, but put a built-in structure's central compartment first."""
        compartment, *code = output.codes[0].values()
        is_first = self.compartments.structure and compartment == self.compartments.observed
        return [*code, 0 if is_first else compartment]

    def _provided_compartments(self) -> list[float]:
        """Return the compartments that Y tests for; or else those that F has a scale for."""
        scaled = [float(n) for n in range(1, len(self.compartments.names) + 1) if self.scale(n) != ONE]
        return compared_with([self.y, self.flag], _CMT) or (scaled if PREDICTION in self.y.leaves else [])

    def _kinds(self, compartments: Sequence[float], column: Term | None) -> list[dict[str, float]]:
        """Return the codes of each kind of level that Y provides for in these compartments."""
        if column is None:
            return [{"CMT": compartment} for compartment in compartments]
        codes = provided_codes(self.y, column)
        return [{"CMT": compartment, column.name: code} for compartment in compartments for code in codes]

    def _observed_kinds(self, data: Data, column: Term | None) -> list[dict[str, float]]:
        """Return the codes of each kind of level that the data have."""
        names = ["CMT", column.name] if column else ["CMT"]
        rows = np.column_stack([data.columns[name] for name in names])[data.is_level]
        return [dict(zip(names, row, strict=True)) for row in np.unique(rows, axis=0).tolist()]

    def _selector(self, compartments: Sequence[float]) -> Term | None:
        """Return the column, other than CMT, by which Y chooses what is measured; or None.

        A column that only alters what is measured is a covariate.
        """
        ys = [self.on_levels(self.y, {"CMT": compartment}) for compartment in compartments]
        tested = {
            term
            for test in ordered(ys)
            if test.kind == "=="
            for term in test.operands
            if term.kind == "column"
        }
        for column in (term for term in self.y.reads("column") if term in tested and compared_with(ys, term)):
            if any(_chooses(y, column, provided_codes(self.y, column)) for y in ys):
                return column
        return None

    def _name(self, output: NonmemOutput, selecting: Sequence[str]) -> str:
        """Return an output's name: its compartment's, or else one made of the codes of the ``selecting`` columns."""
        codes = output.codes[0]
        if set(selecting) <= {"CMT"}:
            number = int(codes["CMT"]) or self.compartments.observed
            return dict(enumerate(self.compartments.names, 1)).get(number, f"cmt{number}")
        return "_".join(identifier(f"{name}_{code:g}") for name, code in codes.items() if name in selecting)

    def _selected(self, output: NonmemOutput, selecting: Sequence[str]) -> NonmemOutput:
        """Return an output with the codes of the ``selecting`` columns by which a level is known to be of it."""
        when = {name: {codes[name] for codes in output.codes} for name in selecting}
        if "CMT" in when:
            when["CMT"] = {code or self.compartments.observed for code in when["CMT"]}
            is_central = self.compartments.structure and self.compartments.observed in when["CMT"]
            if is_central and _CMT not in self.y.leaves:
                when["CMT"].add(0.0)  # so that a level of the central compartment need not say so
        listed = {name: sorted(codes) for name, codes in when.items()}
        return dataclasses.replace(output, measured=dataclasses.replace(output.measured, when=listed))

    def _output(self, y: Term, flag: Term, observed: bool) -> NonmemOutput:
        """Return the output of one kind of level, given Y and F_FLAG as they are on such levels."""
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
        """Return Y where it is a level, and Y where it is a likelihood, which is None if F_FLAG is never set."""
        if flag == ZERO:
            return y, None
        tests = [
            term
            for term in ordered([flag, y])
            if term.kind in ("<", "==") and term.leaves <= flag.leaves and not _has_choice(term)
        ]
        limits.check(len(tests), _MOST_TESTS, f"line {self.line}: conditions for F_FLAG")
        ys_by_flag: dict[Term, set[Term]] = {ZERO: set(), ONE: set()}
        trial = probes(tests)
        # Only some outcomes of the tests can occur together, as of BLQ.EQ.0 and BLQ.EQ.1.
        for outcome in set(zip(*(np.ravel(evaluate(test, trial)) for test in tests), strict=False)):
            truths = map(number, outcome)
            case = dict(zip(tests, truths, strict=True))
            y_in_case = substitute(y, case)
            if y_in_case != ZERO:
                ys_by_flag.setdefault(substitute(flag, case), set()).add(y_in_case)
        has_one_of_each = [len(ys) for ys in ys_by_flag.values()] == [1, 1]
        if not has_one_of_each or not flag.reads_only("column", "constant"):
            raise refusal(
                self.line, "a likelihood of your own (F_FLAG) is supported only for levels below a limit"
            )
        return ys_by_flag[ZERO].pop(), ys_by_flag[ONE].pop()

    def _limit(self, below: Term, mean: Term, variance: Term) -> Term:
        """Return the limit of the M3 method. The likelihood ``below`` must be the chance of a level under it."""
        for chance in (term for term in ordered([below]) if term.kind == "normal_cdf"):
            rest = substitute(below, {chance: number(0.25)})
            if rest.kind == "number" and abs(abs(rest.number - 0.5) - 0.25) < 2e-6:
                z = chance.operands[0] * (1 if rest.number < 0.5 else -1)  # 1 - PHI(z) is PHI(-z)
                if limit := _standardised(z, mean, apply("sqrt", variance)):
                    return limit
        raise refusal(
            self.line, "where F_FLAG is 1, Y must be PHI((limit - prediction) / SD) with the levels' own SD"
        )


def _standardised(z: Term, mean: Term, sd: Term) -> Term | None:
    """Return the part of z, made of columns and constants, for which z is (part - mean) / sd; or None."""
    generator = np.random.default_rng(0)
    varying = {
        term: values for term, values in probes([z, mean, sd], _TRIALS).items() if term.kind != "constant"
    }
    trial = {term: np.append(values, generator.uniform(0.5, 2, 8)) for term, values in varying.items()}
    implied = evaluate(z, trial)
    # A part of the prediction, such as a test of a covariate, could equal the limit by chance.
    predicting = {term for term in ordered([mean]) if term.operands}
    for part in (*reversed(ordered([z])), ZERO):
        if part not in predicting and part.reads_only("column", "constant"):
            expected = evaluate((part - mean) / sd, trial)
            finite = np.isfinite(expected) & np.isfinite(implied)
            if finite.any() and np.isclose(implied, expected, rtol=1e-4, atol=1e-12)[finite].all():
                return part
    return None


def _chooses(y: Term, column: Term, codes: Sequence[float]) -> bool:
    """Return whether the codes of a column measure different compartments; or for DVID, differ in any way."""
    count = max(4, _TRIALS * 8 // len(codes))  # so that the cost does not grow as the square of the codes
    trial = probes([y], count) | {column: np.array(codes)[:, None]}

    def values(*doubled: Term) -> np.ndarray:
        changed = trial | {source: 2 * trial[source] for source in doubled}
        return np.nan_to_num(np.broadcast_to(evaluate(y, changed), (len(codes), count)))

    usual = values()
    measuring = (values(*y.reads("state", "error")) != usual).any(axis=1)
    kinds = [(values(state) != usual).any(axis=1) for state in y.reads("state")]
    kinds += list(usual.T) if column.name == "DVID" else []
    return any(len(set(kind[measuring])) > 1 for kind in kinds)


def _has_choice(term: Term) -> bool:
    """Return whether a term holds an if."""
    return any(part.kind == "if" for part in ordered([term]))
