"""What R's functions and constants mean, in rxode2's code, the values of mrgsolve's blocks and models as lists."""

import math
from collections.abc import Callable, Mapping

from pkpred.translate.scope import FUNCTIONS, Scope
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import ONE, ZERO, Term, apply, check_expressible, fixed_value, number, refusal

CONSTANTS = {"pi": math.pi, "M_PI": math.pi, "M_E": math.e, "M_LN2": math.log(2), "M_LN10": math.log(10)}
CONSTANTS |= {"M_SQRT2": math.sqrt(2), "TRUE": 1, "FALSE": 0}


def _expit(x: Term, low: Term = ZERO, high: Term = ONE) -> Term:
    return low + (high - low) / (ONE + apply("exp", apply("negative", x)))


def _logit(x: Term, low: Term = ZERO, high: Term = ONE) -> Term:
    return apply("log", (x - low) / (high - x))


class RScope(Scope):
    assignments: tuple[str, ...] = ("=", "<-")
    functions: Mapping[str, Callable[..., Term]] = FUNCTIONS | {
        "ifelse": lambda test, yes, no: apply("if", test, yes, no),
        "ceiling": FUNCTIONS["ceil"],
        "sign": lambda x: apply(">", x, 0) - apply("<", x, 0),
        "fabs": FUNCTIONS["abs"],
        "lgammafn": FUNCTIONS["lgamma"],
        "lgamma1p": lambda x: apply("lgamma", x + 1),
        "lfactorial": lambda x: apply("lgamma", x + 1),
        "gamma": lambda x: apply("exp", apply("lgamma", x)),
        "gammafn": lambda x: apply("exp", apply("lgamma", x)),
        "factorial": lambda x: apply("exp", apply("lgamma", x + 1)),
        "expit": _expit,
        "logit": _logit,
        "plogis": lambda x, location=ZERO, scale=ONE: _expit((x - location) / scale),
        "qlogis": lambda x, location=ZERO, scale=ONE: location + scale * _logit(x),
        "pmin": FUNCTIONS["min"],
        "pmax": FUNCTIONS["max"],
        "probitInv": lambda x, low=ZERO, high=ONE: low + (high - low) * apply("normal_cdf", x),
        "pnorm": lambda x, mean=ZERO, sd=ONE: apply("normal_cdf", (x - mean) / sd),
    }

    def free(self, name: str, line: int) -> Term:
        return number(CONSTANTS[name]) if name in CONSTANTS else super().free(name, line)

    def value(self, node: Syntax) -> Term:
        if node.is_sign("%%"):
            x, y = map(self.value, node.parts)
            return x - y * apply("floor", x / y)
        return super().value(node)

    def fixed(self, node: Syntax) -> float:
        """The value of an expression of numbers."""
        term = self.value(node)
        check_expressible(term)
        value = fixed_value(term)
        if value is None or not abs(value) < 1e100:
            raise refusal(node.line, "a finite number is needed here")
        return value
