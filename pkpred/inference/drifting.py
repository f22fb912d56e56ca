"""The option ``drift``: any model, with a random walk in its log clearance."""

from collections.abc import Sequence
from typing import Any

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError, hint
from pkpred.model import Model

_AUTO = {0.0: 1 / 2, 0.06: 1 / 6, 0.12: 1 / 6, 0.24: 1 / 6}  # sizes, and their prior probabilities
_CLEARANCES = ("CL", "CL_F", "CLF", "VMAX", "K10", "KEL", "KE", "K")
EFFECT = "drift_cl"


def with_drift(models: Sequence[Model], drift: Any) -> tuple[list[Model], list[float]]:
    """Return the models that the option ``drift`` stands for, and their prior weights."""
    if isinstance(drift, str) and drift != "auto":
        raise PkpredError(f'drift is {drift!r}; it must be a number, such as 0.1, or "auto"')
    if isinstance(drift, str):
        sizes = _AUTO
    elif drift is None:
        sizes = {0.0: 1.0}
    else:
        sizes = {arguments.between(drift, "drift", 0, 2): 1.0}
    pairs = [
        (_walking(model, size) if size else model, weight)
        for model in models
        for size, weight in sizes.items()
    ]
    return [model for model, _ in pairs], [weight for _, weight in pairs]


def clearance_of(model: Model) -> str | None:
    """Return the name of the parameter that scales elimination, or None if it has none of the usual names."""
    names = {name.upper(): name for name in reversed(list(model.parameters))}
    return next((names[name] for name in _CLEARANCES if name in names), None)


def _walking(model: Model, size: float) -> Model:
    """Return the model with a random walk of this size in its log clearance."""
    if model.drift.names:
        raise ModelError(f"model {model.name} has its own [drift], so leave out " + hint("drift"))
    if (name := clearance_of(model)) is None:
        raise ModelError(
            f"model {model.name} has no parameter CL to drift; say what drifts in a table [drift]"
        )
    if (EFFECT, size) not in model.compiled:
        spec: dict[str, Any] = model.to_dict() | {
            "name": f"{model.name} with drift {size:g}",
            "drift": {"names": [EFFECT], "size": size},
        }
        spec["parameters"][name] = f"({spec['parameters'][name]}) * exp({EFFECT})"
        model.compiled[EFFECT, size] = Model.from_dict(spec)
    return model.compiled[EFFECT, size]
