"""The built-in structures, from rate constants and as equations."""

from collections.abc import Mapping, Sequence

from pkpred.model.parts import Structure
from pkpred.translate.terms import ZERO, Term

# By the number of an ADVAN, its compartments and whether it has a depot.
ADVANS = {1: (1, False), 2: (1, True), 3: (2, False), 4: (2, True), 11: (3, False), 12: (3, True)}
# NONMEM's names for CL, V, Q, VP, Q2 and VP2, which mrgsolve shares.
CLEARANCES = {
    1: "CL V",
    2: "CL V",
    3: "CL V1 Q V2",
    4: "CL V2 Q V3",
    11: "CL V1 Q2 V2 Q3 V3",
    12: "CL V2 Q3 V3 Q4 V4",
}


def from_rates(volume: Term, elimination: Term, exchanges: Sequence[tuple[Term, Term]]) -> list[Term]:
    """Return CL and V, and then Q and VP for the rates to and from each peripheral compartment."""
    values = [elimination * volume, volume]
    for outward, inward in exchanges:
        values += [outward * volume, outward * volume / inward]
    return values


def equations_of(structure: Structure, roles: Mapping[str, Term], amounts: Sequence[Term]) -> list[Term]:
    """Return each state's rate of change, for a model that a structure cannot hold, as with initial amounts."""
    absorbed = roles["KA"] * amounts[0] if structure.absorption else ZERO
    central, *peripheral = amounts[structure.absorption :]
    concentration = central / roles["V"]
    exchanges = zip(peripheral, (("Q", "VP"), ("Q2", "VP2")), strict=False)
    flows = [roles[flow] * (concentration - amount / roles[volume]) for amount, (flow, volume) in exchanges]
    change = absorbed - roles["CL"] * concentration - sum(flows, ZERO)
    return [ZERO - absorbed, change, *flows] if structure.absorption else [change, *flows]
