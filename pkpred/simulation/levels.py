"""Real levels beside the same design simulated many times: what predictive checks compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.engine.model_units import in_model_units
from pkpred.errors import Finding, ModelError, RecordsError, hint
from pkpred.model import Model
from pkpred.records import Records
from pkpred.simulation.simulation import Simulation, simulate

FEWER_REPLICATES = "ask for fewer " + hint("replicates")


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one output, on ``rows`` of the records.

    Attributes
    ----------
    latent, measured : (levels, replicates) as simulated.
    lower, upper : (levels,) the limits of quantification, infinite where there is none. A level that is not
        censored has the model's lower limit; or else, on each side, the usual limit of the censored ones.
    """

    simulation: Simulation
    records: Records
    rows: np.ndarray
    latent: np.ndarray
    measured: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, model: Model, records: Any, replicates: int, output: str | None, **options: Any) -> "Levels":
        records = in_model_units(model, records)
        replicates = arguments.whole(replicates, "replicates", least=20)
        # That is more than `simulate` asks for, whose remedy of a folder is not to be had here.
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
        level, censor = records.level[rows], records.censor[rows]
        lower = _limits(level, censor == 1, model.outputs[model.output_index(output)].error.limit)
        return cls(simulation, records, rows, latent, measured, lower, -_limits(-level, censor == -1, None))

    @property
    def observed(self) -> np.ndarray:
        return self.records.level[self.rows]

    @property
    def censor(self) -> np.ndarray:
        return self.records.censor[self.rows]

    @property
    def conditions(self) -> Mapping[str, str]:
        return {"levels": f"{len(self.rows):,}", **self.simulation.conditions}

    @property
    def findings(self) -> Sequence[Finding]:
        return self.simulation.findings

    def time_after_dose(self) -> np.ndarray:
        """(levels,)."""
        design = self.simulation.design
        once = simulate(design.model, self.records, seed=0, threads=1, output=design.output, include=["tad"])
        return _by_level(once, self.rows, ["tad"])[0][:, 0].round(9)


def _by_level(simulation: Simulation, rows: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    """Columns of the profiles as (rows, replicates), for rows of the records that are among the samples."""
    design, table = simulation.design, simulation.table()
    assert design.samples is not None
    subjects = design.patients.records.subject_index[rows]
    counts, firsts = design.counts[subjects], (design.counts.cumsum() - design.counts)[subjects]
    within = (design.samples.cumsum() - 1)[rows] - firsts
    index = (firsts * design.replicates + within)[:, None] + counts[:, None] * np.arange(design.replicates)
    return [table[name].to_numpy()[index] for name in names]


def _limits(level: np.ndarray, censored: np.ndarray, stated: float | None) -> np.ndarray:
    """Lower limits. A level that was quantified below the usual limit shows that its own was lower."""
    if stated is None and censored.any():
        values, counts = np.unique(level[censored], return_counts=True)
        stated = values[counts.argmax()]
    usual = -np.inf if stated is None else stated
    return np.where(censored, level, np.where(level < usual, -np.inf, usual))
