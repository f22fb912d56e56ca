"""What $PK gives the doses, and what its code can know of them, which hangs on the rows that it is called with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from pkpred.translate.nonmem.code import EVERY_ROW, WITH_DOSES, NonmemCode
from pkpred.translate.rows import DOSE_TIME, ROW_TIME, between_rows, of_dose
from pkpred.translate.terms import DOSE, TIME, ZERO, Term, apply, leaf, refusal, substitute

ROW_DOSE = leaf("column", "ROW_DOSE")  # each row's AMT in a run's own records, and 0 in any others
_PREFIXES = {"F": "F", "LAG": "ALAG", "DUR": "D", "RATE": "R"}
_OF_DOSE_ROWS = frozenset(leaf("column", name) for name in ("AMT", "EVID", "CMT"))


@dataclass
class DoseParameters:
    """The bioavailabilities, lags, durations and rates that $PK gives the doses.

    Attributes
    ----------
    roles : by their names in the model, such as F_depot.
    unassigned : for a role and a compartment's number, the condition under which the code gives it no value.
    fit_repeats : whether the code gives a repeat of a dose what it gives the dose on its own row.
    """

    roles: dict[str, Term] = field(default_factory=dict)
    unassigned: dict[tuple[str, int], Term] = field(default_factory=dict)
    fit_repeats: bool = True


def dose_parameters(code: NonmemCode, pk: Mapping[str, Term], states: Sequence[str]) -> DoseParameters:
    """Read the doses' parameters from the variables of $PK.

    In NONMEM a lagged dose takes all but its lag from the next row.
    """
    doses = DoseParameters()
    for (compartment, state), (role, prefix) in product(enumerate(states, 1), _PREFIXES.items()):
        name = f"{prefix}{compartment}"
        # Without RATE in the data, D1 and R1 are names like any other.
        if name not in pk or (role in ("DUR", "RATE") and "RATE" not in code.items.names):
            continue
        value, doses.unassigned[role, compartment] = of_dose(pk[name], role, compartment)
        doses.roles[f"{role}_{state}"] = value if role == "LAG" else between_rows(value)
        keeps_value = leaf("unset", name) in pk[name].leaves
        is_by_row = role != "LAG" and pk[name].leaves & _OF_DOSE_ROWS and not keeps_value
        if is_by_row and code.protocols["PK"] == EVERY_ROW:
            doses.fit_repeats = False
            if pk.get(f"ALAG{compartment}", ZERO) != ZERO:
                cause = "reads the dose's row, but a lagged dose takes it from the next row; use a covariate"
                raise refusal(code.lines[name], f"{name} {cause}")
    return doses


def check_dose_time(code: NonmemCode, doses: DoseParameters, results: Sequence[Term]) -> None:
    """Refuse ``results`` that rest on the time of the last dose, if $PK is called again as a lagged dose enters."""
    is_lagged = any(role.startswith("LAG_") and term != ZERO for role, term in doses.roles.items())
    if (
        is_lagged
        and code.protocols["PK"] == WITH_DOSES
        and any(DOSE_TIME in result.leaves for result in results)
    ):
        cause = "with CALLFL=-2 or MTIME, the time kept for a lagged dose is the next row's, which is not supported"
        raise refusal(code.stream.first("PK").line, cause)


def with_coming_dose(rate: Term) -> Term:
    """Return a rate as NONMEM has it on the way to a dose's row, where the code takes that dose for the last one."""
    is_coming = apply("and", apply(">", ROW_DOSE, 0), apply("<", TIME, ROW_TIME))
    coming = {DOSE: ROW_DOSE, DOSE_TIME: ROW_TIME}
    return substitute(rate, {last: apply("if", is_coming, value, last) for last, value in coming.items()})
