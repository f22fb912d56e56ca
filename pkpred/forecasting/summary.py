"""The columns of a tidy summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.forecasting.distribution import Distribution, in_unit_of
from pkpred.forecasting.estimate import FEW_DRAWS, Estimate
from pkpred.inference.posterior import quantile_name


def _estimates(
    part: Distribution, levels: list[float], above: Any, below: Any, limits: np.ndarray | None
) -> dict[str, Estimate]:
    """Return the figures of one distribution, by the names of their columns."""
    estimates = {"mean": part.mean(), "sd": part.sd()}
    if levels:
        quantiles = part.quantile(levels)
        estimates |= {
            quantile_name(q): Estimate(value, mcse, "")
            for q, value, mcse in zip(levels, quantiles.value, quantiles.mcse, strict=True)
        }
    if above is not None:
        estimates["p_above"] = part.prob(above=above)
    if below is not None:
        estimates["p_below"] = part.prob(below=below)
    if above is not None and below is not None:
        estimates["p_within"] = part.prob(np.minimum(above, below), np.maximum(above, below))
    if limits is not None and (has_limit := ~np.isnan(limits)).any():
        below_limit = part.prob(below=np.nan_to_num(limits))
        value, mcse = np.where(has_limit, [below_limit.value, below_limit.mcse], np.nan)
        estimates["p_below_limit"] = Estimate(value, mcse, "", below_limit.sparse & has_limit)
    return estimates


def summary_columns(
    parts: Sequence[Distribution], quantiles: Any, above: Any, below: Any, limits: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return a summary's columns: the kind, figures with their errors, the unit and, beside probabilities, a note.

    Each row of the distributions has a line for each of the ``parts`` in turn.

    ``limits`` has each row's limit of quantification, or NaN.
    """
    levels = arguments.floats(quantiles, "quantiles").ravel().tolist()
    above = in_unit_of(parts[0], above, "above")
    below = in_unit_of(parts[0], below, "below")
    estimates = [_estimates(part, levels, above, below, limits) for part in parts]

    def interleaved(name: str, field: str) -> np.ndarray:
        return np.column_stack([getattr(of_part[name], field) for of_part in estimates]).ravel()

    columns = {"kind": np.tile(np.array([part.kind for part in parts], object), len(parts[0]))}
    for name in estimates[0]:
        columns[name] = interleaved(name, "value")
        columns[f"{name}_mcse"] = interleaved(name, "mcse")
    columns["unit"] = np.tile(np.array([part.unit for part in parts], object), len(parts[0]))
    for name in estimates[0]:
        if name.startswith("p_"):
            notes = columns.setdefault("note", np.full(len(columns["kind"]), "", object))
            sparse = interleaved(name, "sparse")
            notes[sparse] = ["; ".join(filter(None, [note, f"{name} {FEW_DRAWS}"])) for note in notes[sparse]]
    return columns


def in_brief(table: pd.DataFrame) -> pd.DataFrame:
    """Return a summary as it is printed, with no Monte Carlo error but the mean's."""
    return table.drop(columns=[name for name in table if name.endswith("_mcse") and name != "mean_mcse"])
