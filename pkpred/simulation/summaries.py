"""The mean, SD and quantiles of simulated profiles, and attainment, for each group of patients."""

import dataclasses
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd

from pkpred.inference.posterior import quantile_name
from pkpred.simulation.attainment import Attainment
from pkpred.simulation.design import Design
from pkpred.simulation.groups import Groups, combinations


def summarise(keys: pd.DataFrame, values: pd.DataFrame, quantiles: Sequence[float]) -> pd.DataFrame:
    """Return a row for each combination of ``keys``, and each column of ``values`` that is not empty there."""
    codes = combinations([column for _, column in keys.items()])
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    sizes = np.bincount(codes)
    figures = [_figures(column.to_numpy(float)[order], sizes, quantiles) for _, column in values.items()]
    firsts = order[sizes.cumsum() - sizes].repeat(len(figures))
    table = keys.take(firsts).assign(kind=list(values) * len(sizes)).reset_index(drop=True)
    table[["mean", "sd", *map(quantile_name, quantiles)]] = np.stack(figures, axis=1).reshape(len(table), -1)
    return table.dropna(subset="mean", ignore_index=True)


def _figures(values: np.ndarray, sizes: np.ndarray, quantiles: Sequence[float]) -> np.ndarray:
    """Return (cells, 2 + quantiles) the mean, SD and quantiles of the cells that ``values`` fills in turn.

    Missing values are passed over. The values are sorted in place.
    """
    starts = sizes.cumsum() - sizes
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        values[start : start + size].sort()  # which puts NaN last
    is_present = ~np.isnan(values)
    counts = np.add.reduceat(is_present, starts, dtype=int)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.add.reduceat(np.where(is_present, values, 0), starts) / counts
        squares = np.add.reduceat(np.where(is_present, values - means.repeat(sizes), 0) ** 2, starts)
        sds = np.sqrt(squares / (counts - 1))
    places = np.outer((counts - 1).clip(min=0), quantiles)
    below, above = (values[starts[:, None] + nearest(places).astype(int)] for nearest in (np.floor, np.ceil))
    return np.column_stack([means, sds, below + places % 1 * (above - below)])


def attainment_by_group(design: Design, groups: Groups, attain: Callable[[Design], Attainment]) -> Attainment:
    """Return the attainment of each group, as if it had been simulated by itself."""
    tables: list[pd.DataFrame] = []
    responses: list[pd.DataFrame] = []
    replicates = enumerate(design.replicate_numbers) if "replicate" in groups.names else [(None, 0)]
    for (position, number), code in product(replicates, range(len(groups.table))):
        part = attain(design.pick(np.flatnonzero(groups.codes == code), position))
        for parts, rows in ((tables, part.table), (responses, part.response)):
            parts.append(rows.assign(replicate=number, group=code))

    def joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat(parts, ignore_index=True)
        keys = groups.keys(rows.pop("group").to_numpy(), rows.pop("replicate").to_numpy())
        return pd.concat([keys, rows], axis=1).sort_values(list(keys), kind="stable", ignore_index=True)

    return dataclasses.replace(part, table=joined(tables), response=joined(responses))
