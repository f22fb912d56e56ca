"""The columns of a tidy summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.estimate import FEW_DRAWS, Estimate
from pkpred.inference.posterior import quantile_name


def _estimates(
    part: Distribution, levels: list[float], above: Any, below: Any, limit: float | None
) -> dict[str, Estimate]:
    estimates = {"mean": part.mean(), "sd": part.sd()}
    if levels:
        found = part.quantile(levels)
        estimates |= {
            quantile_name(q): Estimate(value, mcse, "")
            for q, value, mcse in zip(levels, found.value, found.mcse, strict=True)
        }
    if above is not None:
        estimates["p_above"] = part.prob(above=above)
    if below is not None:
        estimates["p_below"] = part.prob(below=below)
    if above is not None and below is not None:
        estimates["p_within"] = part.prob(np.minimum(above, below), np.maximum(above, below))
    if limit is not None:
        estimates["p_below_limit"] = part.prob(below=limit)
    return estimates


def summary_columns(
    parts: Sequence[Distribution], quantiles: Any, above: Any, below: Any, limit: float | None = None
) -> dict[str, np.ndarray]:
    """Kind, figures with their errors, unit and, beside probabilities, a note: each time's parts in turn."""
    levels = arguments.floats(quantiles, "quantiles").ravel().tolist()
    estimates = [_estimates(part, levels, above, below, limit) for part in parts]

    def interleaved(name: str, field: str) -> np.ndarray:
        return np.column_stack([getattr(found[name], field) for found in estimates]).ravel()

    columns = {"kind": np.tile(np.array([part.kind for part in parts], object), len(parts[0]))}
    for name in estimates[0]:
        columns[name], columns[f"{name}_mcse"] = interleaved(name, "value"), interleaved(name, "mcse")
    columns["unit"] = np.tile(np.array([part.unit for part in parts], object), len(parts[0]))
    for name in (name for name in estimates[0] if name.startswith("p_")):
        notes, sparse = (
            columns.setdefault("note", np.full(len(columns["kind"]), "", object)),
            interleaved(name, "sparse"),
        )
        notes[sparse] = [f"{note}; " * bool(note) + f"{name} {FEW_DRAWS}" for note in notes[sparse]]
    return columns
