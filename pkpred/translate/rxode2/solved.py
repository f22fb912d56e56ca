"""linCmt(), which finds its compartments from the names of the parameters."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import mul

from pkpred.model.parts import Structure
from pkpred.translate.structures import from_rates
from pkpred.translate.terms import ONE, ZERO, Term, apply, refusal

_CENTRAL = r"vc?|v[12]"
_PERIPHERAL = r"v[2-4]|v[dtp][1-3]?|vss"
_FLOW = r"(q|cld)[1-3]?|cl[1-4]"
_ELIMINATION = r"k|ke|kel|k10|k20"
_EXCHANGES = ((("k12", "k21"), ("k13", "k31")), (("k23", "k32"), ("k24", "k42")))
_PHASES = (("a", "alpha"), ("b", "beta"), ("c", "gamma"))
_ANY = rf"{_CENTRAL}|{_PERIPHERAL}|{_FLOW}|{_ELIMINATION}|cl|ka|k[1-4][1-4]|[abc]|alpha|beta|gamma|aob"


class _SolvedParameters:
    """The names of a model that linCmt() may take, in lower case. Only those that it does take are read."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Term], line: int) -> None:
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            if re.fullmatch(_ANY, name.lower()):
                self._spellings.setdefault(name.lower(), []).append(name)
        self._read = read
        self._line = line

    def like(self, pattern: str) -> list[str]:
        """Return the names that match a pattern, in order."""
        return sorted(name for name in self._spellings if re.fullmatch(pattern, name))

    def __contains__(self, name: str) -> bool:
        return name in self._spellings

    def __getitem__(self, name: str) -> Term:
        spellings = self._spellings.get(name, [])
        if len(spellings) > 1:
            raise refusal(
                self._line, f"linCmt() finds one parameter under two names, {' and '.join(spellings)}"
            )
        self.require(bool(spellings))
        return self._read(spellings[0])

    def require(self, holds: bool) -> None:
        """Raise, with the names at hand, unless they meet a condition."""
        if not holds:
            names = ", ".join(name for names in self._spellings.values() for name in names)
            alternatives = (
                "clearances and volumes, rate constants and a volume, or exponents and their coefficients"
            )
            raise refusal(
                self._line, f"linCmt() needs {alternatives}; it has {names or 'no name that it knows'}"
            )

    def central(self) -> str:
        """Return the name of the central volume."""
        names = self.like("v|vc|v1") or self.like("v2")
        self.require(len(names) == 1)
        return names[0]


def solved_structure(
    names: Iterable[str], read: Callable[[str], Term], line: int
) -> tuple[Structure, dict[str, Term]]:
    """Return the structure that these names of a model give, and its parameters under pkpred's names."""
    parameters = _SolvedParameters(names, read, line)
    if parameters.like(rf"cl|{_FLOW}"):
        values = _by_clearances(parameters)
    elif parameters.like(_ELIMINATION):
        values = _by_rates(parameters)
    else:
        values = _by_exponents(parameters)
    structure = Structure(len(values) // 2, "ka" in parameters)
    values += [parameters["ka"]] if structure.absorption else []
    if any(value.reads("state", "builtin") for value in values):
        raise refusal(
            line, "the parameters of linCmt() change between rows; write it as equations, with d/dt"
        )
    return structure, dict(zip(structure.parameters, values, strict=True))


def _by_clearances(parameters: _SolvedParameters) -> list[Term]:
    """Return CL and V, and then Q and VP for each peripheral compartment, from clearances and volumes."""
    clearance = "cl" if "cl" in parameters else "cl1"
    central = parameters.central()
    flows = [name for name in parameters.like(_FLOW) if name != clearance]
    volumes = [name for name in parameters.like(_PERIPHERAL) if name != central]
    parameters.require(len(flows) == len(volumes) <= 2)
    # rxode2 passes over a third flow or volume that has no second before it.
    parameters.require(not (flows and re.fullmatch("q3|cld3|cl4", flows[0])))
    values = [parameters[clearance], parameters[central]]
    for flow, volume in zip(flows, volumes, strict=True):
        values += [parameters[flow], parameters[volume] - (values[1] if volume == "vss" else ZERO)]
    return values


def _by_rates(parameters: _SolvedParameters) -> list[Term]:
    """Return CL and V, and then Q and VP for each peripheral compartment, from rate constants and a volume."""
    elimination = parameters.like(_ELIMINATION)
    pairs = [pair for pairs in _EXCHANGES for pair in pairs if any(name in parameters for name in pair)]
    parameters.require(
        len(elimination) == 1 and any(tuple(pairs) == numbering[: len(pairs)] for numbering in _EXCHANGES)
    )
    exchanges = [(parameters[outward], parameters[inward]) for outward, inward in pairs]
    return from_rates(parameters[parameters.central()], parameters[elimination[0]], exchanges)


def _by_exponents(parameters: _SolvedParameters) -> list[Term]:
    """Return CL and V, and then Q and VP for each peripheral compartment, from exponents and their coefficients.

    The concentration after a bolus of 1 is A exp(-alpha t) + B exp(-beta t) + C exp(-gamma t).
    """
    if back := parameters.like("aob") or parameters.like("k21|k32"):
        parameters.require(len(back) == 1 and "gamma" not in parameters)
        exponents = [parameters["alpha"], parameters["beta"]]
        volume = parameters[parameters.central()]
        value = parameters[back[0]]
        returns = _returns([value, ONE], exponents) if back == ["aob"] else [value]
    else:
        count = max([1, *(n for n, phase in enumerate(_PHASES, 1) if parameters.like("|".join(phase)))])
        exponents = [parameters[exponent] for _, exponent in _PHASES[:count]]
        first = parameters["a"] if "a" in parameters else ONE / parameters[parameters.central()]
        coefficients = [first, *(parameters[coefficient] for coefficient, _ in _PHASES[1:count])]
        volume = ONE / sum(coefficients, ZERO)
        returns = _returns(coefficients, exponents)
    exchanges = []
    for index, rate in enumerate(returns):
        others = _product(rate - other for other in returns[:index] + returns[index + 1 :])
        exchanges.append((ZERO - _product(rate - exponent for exponent in exponents) / (rate * others), rate))
    return from_rates(volume, _product(exponents) / _product(returns), exchanges)


def _returns(coefficients: Sequence[Term], exponents: Sequence[Term]) -> list[Term]:
    """Return k21 and k31, the faster first. They are the roots in x of the sum of coefficient / (exponent - x)."""
    if len(exponents) == 1:
        return []
    total = sum(coefficients, ZERO)
    others = [[*exponents[:index], *exponents[index + 1 :]] for index in range(len(exponents))]
    pairs = list(zip(coefficients, others, strict=True))
    roots_sum = sum((weight * sum(rest, ZERO) for weight, rest in pairs), ZERO) / total
    if len(exponents) == 2:
        return [roots_sum]
    roots_product = sum((weight * _product(rest) for weight, rest in pairs), ZERO) / total
    gap = apply("sqrt", roots_sum * roots_sum - roots_product * 4)
    return [(roots_sum + gap) / 2, (roots_sum - gap) / 2]


def _product(factors: Iterable[Term]) -> Term:
    return reduce(mul, factors, ONE)
