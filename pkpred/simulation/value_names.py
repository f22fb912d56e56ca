"""What the columns of a table of estimates mean to a model, under the names that other programs give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from pkpred.engine.binding import echoed_names, name_stem
from pkpred.errors import PkpredError, hint, suggest
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY
from pkpred.model.equations import bindable_names
from pkpred.tables.nonmem import FINAL

Pair = tuple[str, str]  # two effects, in the order of the alphabet

# NONMEM writes OMEGA(2,1), which R reads as OMEGA.2.1., and mrgsolve's users write OMEGA21.
_NUMBERED = re.compile(
    r"(THETA|ETA|PHI)\W*(\d{1,4})\W*|(OMEGA|SIGMA)\W*(\d{1,4})[\W_]*(\d{1,4})\W*", re.IGNORECASE
)
_NUMBERS_THE_ROWS = re.compile(r"ITERATION|CHAIN|DRAW|RUN|SIMID")
_DESCRIBES_A_FIT = re.compile(r"SUBJECTNO|(SAEM|MCMC)?OBJ|OFV|ETC\d+")


def _numbered(column: str) -> tuple[str, list[int]]:
    """Return the kind and the numbers of a name such as OMEGA(2,1); or no kind."""
    match = _NUMBERED.fullmatch(column)
    kind, *numbers = filter(None, match.groups()) if match else [""]
    return kind.upper(), sorted(map(int, numbers), reverse=True)


def own_effects(model: Model) -> list[str]:
    """Return the normal effects of a patient and of its occasions: not those of drift, or of uncertain estimates."""
    names = (*model.random.names, *model.occasion.names)
    return [name for name in names if not name.endswith(UNCERTAINTY) and name not in model.drift.names]


def _effects_by_number(model: Model) -> dict[int, str]:
    """Return the effects by NONMEM's numbers: their places, unless some name has another number."""
    by_place = dict(enumerate(own_effects(model), 1))
    matches = (re.fullmatch(r"ETA(\d+)(_unscaled)?", name) for name in by_place.values())
    by_name = {int(match[1]): match[0] for match in matches if match}
    return by_place if by_name.items() <= by_place.items() else by_name


def _last_theta(model: Model) -> int:
    """Return the highest number of a THETA that the model has, or 0."""
    return max(
        (place[0] for kind, place in map(_numbered, bindable_names(model)) if kind == "THETA"), default=0
    )


def _omega_elements(model: Model) -> list[str]:
    """Return the elements that NONMEM would estimate, in its order."""
    numbers = {name: number for number, name in _effects_by_number(model).items()}
    pairs = {(number, number) for number in numbers.values()}
    for effects in (model.random, model.occasion):
        for row, column in np.argwhere(effects.omega).tolist():
            one = effects.names[row]
            other = effects.names[column]
            if one in numbers and other in numbers:
                pairs.add((max(numbers[one], numbers[other]), min(numbers[one], numbers[other])))
    return [f"OMEGA{row}_{column}" for row, column in sorted(pairs)]


def _standard_errors(stems: list[str]) -> int:
    """Return how many of the last headings are those before them with SE in front."""
    for count in range(len(stems) // 2, 0, -1):
        pairs = zip(stems[-2 * count : -count], stems[-count:], strict=True)
        # R puts X before a heading that is empty or starts with a digit.
        if all(error in ("SE" + label, "SE" + label.removeprefix("X")) for label, error in pairs):
            return count
    return 0


def psn_estimates(columns: Mapping[str, Any], model: Model) -> dict[str, Any] | None:
    """Return the estimates among PsN's raw results under NONMEM's names; or None, for any other table.

    PsN heads them with the comments of the control stream, so its CL is a THETA and not the model's CL. They come in
    NONMEM's order and are followed by their standard errors, so a heading is read by its place.
    """
    headers = list(columns)
    stems = list(map(name_stem, headers))
    if not {"MODEL", "PROBLEM", "OFV"} <= set(stems):
        return None
    if "resamples" in columns and np.ptp(columns["resamples"]):
        raise PkpredError("values: these rows are weighted; keep those that were resampled")
    end = next((i for i, stem in enumerate(stems) if stem.startswith("SHRINKAGE")), len(stems))
    count = _standard_errors(stems[:end])
    labels = headers[end - 2 * count : end - count] if count else headers[stems.index("OFV") + 1 : end]
    sigmas = sorted(place for kind, place in map(_numbered, model.parameters) if kind == "SIGMA")
    expected = [f"THETA{i + 1}" for i in range(_last_theta(model))]
    expected += [*_omega_elements(model), *(f"SIGMA{i}_{j}" for i, j in sigmas)]
    commented = [label for label in labels if not _numbered(label)[0]]
    stated = [_numbered(label) for label in labels]
    expected = [name for name in expected if _numbered(name) not in stated]
    if not sigmas and commented[-1:] == labels[-1:] != [] and np.all(columns[labels[-1]] == 1):
        labels.pop()  # $SIGMA 1 FIX, which a model does not keep
        commented.pop()
    if not labels or (commented and len(commented) != len(expected)):
        raise PkpredError(
            f"values: PsN's columns {', '.join(commented)} cannot be matched in order with the model's "
            f"{', '.join(expected)}; give the estimates such names as THETA1 and OMEGA(1,1)"
        )
    names = dict(zip(commented, expected, strict=False))
    added = [*echoed_names(model, headers[: headers.index(labels[0])])]  # to the table by its user
    added += [header for header in headers[end:] if not re.match(r"SHRINKAGE|EI\d+$", name_stem(header))]
    estimates = {names.get(label, label): columns[label] for label in labels}
    for header in estimates.keys() & added:
        raise PkpredError(f"values: {header} is also among PsN's estimates, under another heading; keep one")
    return estimates | {header: columns[header] for header in added}


@dataclass
class ValueNames:
    """The meaning of each column of some values.

    Attributes
    ----------
    bound : the column for each name of the model, and for each effect on an occasion, such as ``kappa[2]``.
    spreads : for elements of omega, the column and the power that makes a variance or covariance of it.
    idle : estimates of the run that the model does not have, and that can change nothing.
    are_draws : whether some column shows that the rows are draws of the population's estimates.
    """

    bound: dict[str, str] = field(default_factory=dict)
    spreads: dict[Pair, tuple[str, int]] = field(default_factory=dict)
    idle: list[str] = field(default_factory=list)
    are_draws: bool = False

    @classmethod
    def of(cls, model: Model, columns: Mapping[str, Any]) -> "ValueNames":
        """Work out what each column means to a model, and refuse one that means nothing to it."""
        names = cls()
        bindable = bindable_names(model)
        spreads = _spread_names(model)
        absent = []
        for column, cells in columns.items():
            stem = name_stem(column)
            name = _model_name(model, column, bindable)
            kind, numbers = _numbered(column)
            spread = spreads.get("OMEGA{}_{}".format(*numbers) if kind == "OMEGA" else stem)
            if name:
                _add(names.bound, name, column, column)
            if spread:
                _add(names.spreads, spread[0], (column, spread[1]), column)
            if name or spread or _DESCRIBES_A_FIT.fullmatch(stem):
                continue
            if not _NUMBERS_THE_ROWS.fullmatch(stem):
                absent.append(column)
                continue
            names.are_draws = True
            if stem == "ITERATION" and np.size(cells) > 1 and FINAL in cells:
                raise PkpredError(
                    "values: the rows are the steps and summaries of a NONMEM run; keep that of the final "
                    f"estimates, whose ITERATION is {FINAL}, or read its draws with read_nonmem_draws"
                )
        for column in absent:
            if column in model.variables and not _numbered(column)[0]:
                raise PkpredError(f"values: the model works out {column}; give what it is worked out from")
            if not names._is_idle(model, column, columns):
                raise PkpredError(f"values: the model has no {column}; " + _remedy(column, bindable))
        if model.support.names and model.conventions.imported:
            for name, column in (*names.bound.items(), *zip(absent, absent, strict=True)):
                if _numbered(name)[0] == "THETA" and name not in model.parameters:
                    raise PkpredError(
                        f"values: {column} may set the shares of the mixture, which cannot change; leave it out"
                    )
        names.idle = absent
        names.are_draws |= bool(names.spreads)
        return names

    def _is_idle(self, model: Model, column: str, columns: Mapping[str, Any]) -> bool:
        """Say whether a column is one that NONMEM writes, and that a model made from its run has no need of."""
        kind, numbers = _numbered(column)
        values = np.asarray(columns[column])
        if kind == "THETA":  # one that the code does not read lies between others, or is fixed
            last = _last_theta(model)
            is_fixed = values.size > 1 and bool(np.all(values == values.flat[0]))
            return 0 < numbers[0] < last or (last > 0 and is_fixed)
        if kind == "SIGMA" and numbers[0] == numbers[1]:  # one that is fixed at 1 or 0 is not kept
            others = [name for name in columns if name != column and _numbered(name)[0] == kind]
            is_zero = np.all(values == 0) and any(np.any(columns[name]) for name in others)
            return model.conventions.imported and bool(np.all(values == 1) or is_zero)
        repeated = [header for pair, (header, _) in self.spreads.items() if pair[0] in model.occasion.names]
        if kind == "OMEGA" and any(np.array_equal(values, columns[name]) for name in repeated):  # SAME
            return True
        return kind in ("ETA", "OMEGA", "SIGMA") and len(columns) > 1 and bool(np.all(values == 0))


def _model_name(model: Model, column: str, bindable: list[str]) -> str | None:
    """Return the ``bindable`` name that a column binds, with its occasion if it has one; or None."""
    occasion = "".join(re.findall(r"\[\d+\]$", column))
    spelled = column.removesuffix(occasion)
    if spelled in bindable:
        return column
    kind, numbers = _numbered(spelled)
    alike = {name for name in bindable if name_stem(name) == name_stem(column)}
    if spelled in model.variables:
        alike = {str(model.variables[spelled].value)}.intersection(bindable if kind == "ETA" else alike)
    elif kind == "SIGMA":
        alike = {"SIGMA{}_{}".format(*numbers)}.intersection(bindable)
    elif kind == "ETA" and not alike:
        alike = {name for number, name in _effects_by_number(model).items() if [number] == numbers}
    if len(alike) > 1:
        raise PkpredError(
            f"values: {column} could be {' or '.join(sorted(alike))}; spell it as the model does"
        )
    return alike.pop() + occasion if alike else None


def _add(meanings: dict[Any, Any], meaning: Any, entry: Any, column: str) -> None:
    """Record what a column means, and refuse it if an earlier column means the same."""
    if meaning in meanings:
        earlier = meanings[meaning]
        raise PkpredError(
            f"values: {earlier if isinstance(earlier, str) else earlier[0]} and {column} are the same; keep one"
        )
    meanings[meaning] = entry


def _spread_names(model: Model) -> dict[str, tuple[Pair, int]]:
    """Return the elements of omega by NONMEM's names, and by the stems of nlmixr2's and of `model_from_draws`'s."""
    names: dict[str, tuple[Pair, int]] = {}
    for (i, one), (j, other) in product(_effects_by_number(model).items(), repeat=2):
        names[f"OMEGA{i}_{j}"] = (min(one, other), max(one, other)), 1
    effects = own_effects(model)
    for one in effects:
        for prefix, power in (("om", 1), ("omega2", 1), ("omega", 2)):
            names[name_stem(prefix + one)] = (one, one), power
        for other in effects:
            names[name_stem(f"cov{one}{other}")] = (min(one, other), max(one, other)), 1
    return names


def _remedy(column: str, bindable: list[str]) -> str:
    """Return the advice for a column that the model has no use for."""
    kind = _numbered(column)[0]
    if kind == "PHI":
        return "a PHI is MU + ETA, so take each patient's MU from it, and name the rest ETA1 and so on"
    if kind == "SIGMA":
        return "give its error terms by name, or for no residual error, " + hint("values", {"sigma": 0})
    return suggest(column, bindable)
