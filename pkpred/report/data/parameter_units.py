"""The units of a model's parameters, as far as they follow from what it states."""

import contextlib
import math

from pkpred.engine.tape import Formula
from pkpred.errors import PkpredError
from pkpred.model import Model
from pkpred.model.equations import build_equations, possible_roles
from pkpred.model.graph import leaves
from pkpred.units import convert

# How far a factor in a model, such as one that holds a molar mass, may be from the exact one.
_AS_ROUNDED = 0.01


def parameter_units(model: Model) -> dict[str, str]:
    """Return the unit of each built-in parameter, and of each derived one. A unit that is not known is left out."""
    time = model.units.time
    amount = model.units.amount
    volume = _volume_unit(model) if model.structure else ""

    def ratio(above: str, below: str) -> str:
        return f"{above}/{below}" if above and below else ""

    by_role = {
        "LAG": time,
        "DUR": time,
        "KA": ratio("1", time),
        "KM": ratio(amount.partition("/")[0], volume),
    }
    by_role |= dict.fromkeys(("VMAX", "RATE"), ratio(amount, time))
    volume += "".join(amount.partition("/")[1:]) if volume else ""  # amounts per kg make volumes per kg
    by_role |= dict.fromkeys(("V", "VP", "VP2"), volume)
    by_role |= dict.fromkeys(("CL", "Q", "Q2"), ratio(volume, time))
    units = {name: by_role.get(name.partition("_")[0], "") for name in possible_roles(model)}
    units |= {name: covariate.unit for name, covariate in model.derived.items()}
    return {name: unit for name, unit in units.items() if unit}


def _volume_unit(model: Model) -> str:
    """Return the unit of V in which an output that is a multiple of the central concentration has its own unit."""
    amount = model.units.amount.partition("/")[0]
    equations = build_equations(model, list(possible_roles(model)), interpolated=False)
    for output, nodes in zip(model.outputs, equations.outputs, strict=True):
        if nodes.value.degree != 1 or {leaf.label for leaf in leaves([nodes.value])} != {"central", "V"}:
            continue
        scale = Formula.of([nodes.value])({"central": 1.0, "V": 1.0}, 1).item()
        for volume in (output.unit.partition("/")[2], "L", "dL", "mL"):
            with contextlib.suppress(PkpredError):
                expected = convert(1.0, f"{amount}/{volume}", output.unit, model.units.molar_mass)
                if math.isclose(scale, expected, rel_tol=_AS_ROUNDED):
                    return volume
    return ""
