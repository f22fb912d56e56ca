"""What R's functions and constants mean, in rxode2's code, the values of mrgsolve's blocks and models as lists."""

import inspect
import math
from collections.abc import Callable, Mapping

import numpy as np

from pkpred.translate.scope import FUNCTIONS, Scope
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import (
    ONE,
    ZERO,
    Term,
    apply,
    check_expressible,
    fixed_value,
    number,
    refusal,
    refused,
)

CONSTANTS = {"pi": math.pi, "M_PI": math.pi, "M_E": math.e, "M_LN2": math.log(2), "M_LN10": math.log(10)}
CONSTANTS |= {"M_SQRT2": math.sqrt(2), "TRUE": 1, "FALSE": 0}

# The arguments of these functions have R's names, with an underscore for a dot.


def _expit(x: Term, low: Term = ZERO, high: Term = ONE) -> Term:
    return low + (high - low) / (ONE + apply("exp", apply("negative", x)))


def _logit(x: Term, low: Term = ZERO, high: Term = ONE) -> Term:
    return apply("log", (x - low) / (high - x))


def _log(x: Term, base: Term | None = None) -> Term:
    return apply("log", x) / apply("log", base) if base else apply("log", x)


def _tail(cdf: Callable[[Term], Term], z: Term, lower_tail: Term, log_p: Term) -> Term:
    """Return the probability on one side of ``z``, or its log, under a distribution that is symmetric about 0."""
    probability = cdf(apply("if", lower_tail, z, apply("negative", z)))
    return apply("if", log_p, apply("log", probability), probability)


def _plogis(
    q: Term, location: Term = ZERO, scale: Term = ONE, lower_tail: Term = ONE, log_p: Term = ZERO
) -> Term:
    return _tail(_expit, (q - location) / scale, lower_tail, log_p)


def _pnorm(q: Term, mean: Term = ZERO, sd: Term = ONE, lower_tail: Term = ONE, log_p: Term = ZERO) -> Term:
    return _tail(FUNCTIONS["phi"], (q - mean) / sd, lower_tail, log_p)


def _round(x: Term, digits: Term = ZERO) -> Term:
    """Return the nearer of the two numbers with these digits on either side of ``x``; in a tie, the even one."""
    scale = apply("**", 10, digits)
    count = apply("floor", x * scale)
    below = count / scale
    above = (count + 1) / scale
    is_even = apply("==", apply("floor", count / 2) * 2, count)
    goes_down = apply("if", is_even, apply("<=", x - below, above - x), apply("<", x - below, above - x))
    return apply("if", goes_down, below, above)


def _modulus(x: Term, y: Term) -> Term:
    """Return R's ``x %% y``, which lies between 0 and ``y`` even where ``x / y`` rounds up to a whole number."""
    count = apply("floor", x / y)
    # R takes count * y with extra digits. Each half of a number has few enough for that product to be exact.
    head = number(float(np.float32(y.number))) if y.kind == "number" and abs(y.number) < 1e38 else y
    rest = x - count * head - (count * (y - head) if head != y else ZERO)
    return rest - y * apply("floor", rest / y)


class RScope(Scope):
    """The variables of some code in R's syntax, with R's functions and constants."""

    assignments: tuple[str, ...] = ("=", "<-")
    functions: Mapping[str, Callable[..., Term]] = FUNCTIONS | {
        "ifelse": lambda test, yes, no: apply("if", test, yes, no),
        "ceiling": FUNCTIONS["ceil"],
        "round": _round,
        "log": _log,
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
        "plogis": _plogis,
        "qlogis": lambda p, location=ZERO, scale=ONE: location + scale * _logit(p),
        "pmin": FUNCTIONS["min"],
        "pmax": FUNCTIONS["max"],
        "probitInv": lambda x, low=ZERO, high=ONE: low + (high - low) * apply("normal_cdf", x),
        "pnorm": _pnorm,
    }

    def free(self, name: str, line: int) -> Term:
        return number(CONSTANTS[name]) if name in CONSTANTS else super().free(name, line)

    def call(self, node: Syntax) -> Term:
        """Match arguments as R does: by name, by the start of a name, and the rest by position."""
        named_arguments = [part.parts for part in node.parts if part.is_sign("=")]
        if not named_arguments or node.text not in self.functions:
            return super().call(node)
        parameters = inspect.signature(self.functions[node.text]).parameters
        vacant = [
            name
            for name, parameter in parameters.items()
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        values = {}
        for key, value in named_arguments:
            matches = [name for name in vacant if name.startswith(key.text.replace(".", "_"))]
            if key.kind != "name" or len(matches) != 1:
                return refused(node.line, f"{node.text} is not supported with the argument {key.text[:40]}")
            vacant.remove(matches[0])
            values[matches[0]] = self.value(value)
        unnamed = [self.value(part) for part in node.parts if not part.is_sign("=")]
        values |= zip(vacant, unnamed, strict=False)
        return self.called(node, *unnamed[len(vacant) :], **values)

    def value(self, node: Syntax) -> Term:
        return _modulus(*map(self.value, node.parts)) if node.is_sign("%%") else super().value(node)

    def fixed(self, node: Syntax) -> float:
        """Return the value of an expression of numbers, and refuse any other."""
        term = self.value(node)
        check_expressible(term)
        value = fixed_value(term)
        if value is None or not abs(value) < 1e100:
            raise refusal(node.line, "a finite number is needed here")
        return value
