"""rxode2 keeps logs, quotients and powers finite, by putting a tiny number in place of 0.

That is followed for what is 0 at the start: amounts, times and the last dose. Of a covariate, such a value is wanted
only where a factor of 0 switches it off, as in (X > 0) * log(X). Elsewhere it comes from a filler for a missing
value, and stays an error.
"""

import sys

from pkpred.translate.terms import ONE, ZERO, Term, apply, fixed_value, substitute

TRUTHS = ("<", "==", "and", "or", "not")
_TINY = sys.float_info.epsilon


class FiniteArithmetic:
    """The logs, products, quotients and powers of one model. It remembers which covariates stand under a log."""

    def __init__(self) -> None:
        self._logged: set[Term] = set()

    def log(self, x: Term) -> Term:
        """Return the natural log, with a tiny number in place of an amount or a time that is not positive."""
        self._logged.update(x.reads("column"))
        return apply("log", apply("if", apply(">", x, 0), x, _TINY) if x.reads("state", "builtin") else x)

    def apply(self, sign: str, left: Term, right: Term) -> Term:
        """Return a product, a quotient or a power."""
        if sign == "*":
            term = left * right
            switches = self._switches(left, right) + self._switches(right, left)
        elif sign == "/":
            term = left / _never_zero(right)
            switches = [switch for switch in self._switches(left, right) if switch.kind in TRUTHS]
        else:
            return apply("**", _never_zero(left) if (fixed_value(right) or 0) < 0 else left, right)
        for switch in dict.fromkeys(switches):
            term = apply("if", switch, term, 0)
        return term

    def _switches(self, product: Term, other: Term) -> list[Term]:
        """Return the factors of a product that may switch ``other`` off.

        A condition may switch off any covariate; and a flag, or 1 less a flag, one that stands under a log.
        """
        if not other.reads("column"):
            return []
        kinds = (*TRUTHS, "column") if self._logged & other.leaves else TRUTHS
        return [factor for factor in _factors(product) if _uncomplemented(factor).kind in kinds]


def _uncomplemented(term: Term) -> Term:
    """Return x for 1 - x, and any other term as it is."""
    return term.operands[1] if term.kind == "-" and term.operands[0] == ONE else term


def _factors(product: Term) -> list[Term]:
    """Return a term, and all that it is a product of."""
    factors = {product: None}
    pending = [product]
    while pending:
        term = pending.pop()
        for factor in term.operands[: {"*": 2, "/": 1, "negative": 1}.get(term.kind, 0)]:
            if factor not in factors:
                factors[factor] = None
                pending.append(factor)
    return list(factors)


def _never_zero(term: Term) -> Term:
    """Return a term with a tiny number in place of 0, if it is 0 at the start; and any other term as it is."""
    at_start = substitute(term, dict.fromkeys(term.reads("state", "builtin"), ZERO))
    return apply("if", term, term, _TINY) if at_start == ZERO and term != ZERO else term
