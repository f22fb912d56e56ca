"""Real levels beside the same design simulated many times: what predictive checks compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.engine.model_units import in_model_units
from pkpred.errors import Finding, ModelError, RecordsError, hint
from pkpred.model import Model
from pkpred.reading import as_records
from pkpred.records import Records
from pkpred.simulation.level_columns import CategoryOrders, category_orders, read_strata
from pkpred.simulation.quantification import ABOVE, BELOW, completed_limits, stated_limits
from pkpred.simulation.simulation import Simulation, simulate

FEWER_REPLICATES = "ask for fewer " + hint("replicates")


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one output, on ``rows`` of the records.

    Attributes
    ----------
    latent, measured : (levels, replicates) as simulated.
    lower, upper : (levels,) the limits of quantification, infinite where there is none.
    strata : the positions of the levels of each stratum, by its name.
    """

    simulation: Simulation
    records: Records
    rows: np.ndarray
    latent: np.ndarray
    measured: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    strata: Mapping[str, np.ndarray]
    findings: Sequence[Finding]
    orders: CategoryOrders

    @classmethod
    def of(
        cls,
        model: Model,
        records: Any,
        replicates: int,
        output: str | None,
        stratify: Any = None,
        **options: Any,
    ) -> "Levels":
        """Read some records, and simulate their design so many times. The ``options`` are those of `simulate`."""
        model.output_index(output)  # which refuses a variable, since no level measures one
        written = as_records(records, model.needed_columns, keeps_labels=True)
        orders = category_orders(records, written)
        records = in_model_units(model, written)
        replicates = arguments.whole(replicates, "replicates", least=20)
        # This limit is stricter than that of `simulate`, whose message offers a folder, which a check cannot use.
        samples = int(np.count_nonzero(records.is_level | (records.evid == 0)))
        limits.check_values(samples * replicates * 6, "samples × replicates × columns", 2, FEWER_REPLICATES)
        simulation = simulate(model, records, replicates=replicates, output=output, **options)
        assert simulation.design.samples is not None
        rows = np.flatnonzero(simulation.design.samples & records.is_level)
        if not len(rows):
            raise RecordsError("the records have no levels to check the model against")
        latent, measured = _by_level(simulation, rows, ("latent", "measured"))
        if np.isnan(measured).any():
            raise ModelError(f"model {model.name} has no error model, so it predicts no levels; add [error]")
        strata = read_strata(records, rows, stratify, orders)
        findings = list(simulation.findings)
        sides = []
        for side in (BELOW, ABOVE):
            stated = stated_limits(
                model, model.output_index(output), records, rows, side, written.units.get("DV", "")
            )
            completed, doubts = completed_limits(stated, records, rows, side, strata.values())
            sides.append(completed)
            findings += doubts
        return cls(
            simulation, records, rows, latent, measured, sides[0], sides[1], strata, tuple(findings), orders
        )

    @property
    def observed(self) -> np.ndarray:
        """The real levels (levels,), where a censored one is at its limit."""
        return self.records.level[self.rows]

    @cached_property
    def censor(self) -> np.ndarray:
        """The records' CENS (levels,): 1 below the limit, -1 above it, and 0 for a measured level."""
        return self.records.censor[self.rows]

    @property
    def conditions(self) -> Mapping[str, str]:
        return {"levels": f"{len(self.rows):,}", **self.simulation.conditions}

    @property
    def past(self) -> np.ndarray:
        """Each real level's side (levels,) of its limits, whether or not it has a value: 1 below, -1 above, and 0
        between.
        """
        beyond = BELOW * (self.observed < self.lower) + ABOVE * (self.observed > self.upper)
        return np.where(self.censor != 0, self.censor, beyond)


def _by_level(simulation: Simulation, rows: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    """Return columns of the profiles as (rows, replicates), for rows of the records that are among the samples."""
    design = simulation.design
    table = simulation.table()
    assert design.samples is not None
    subjects = design.patients.records.subject_index[rows]
    counts = design.counts[subjects]
    firsts = (design.counts.cumsum() - design.counts)[subjects]
    within = (design.samples.cumsum() - 1)[rows] - firsts
    index = (firsts * design.replicates + within)[:, None] + counts[:, None] * np.arange(design.replicates)
    return [table[name].to_numpy()[index] for name in names]
