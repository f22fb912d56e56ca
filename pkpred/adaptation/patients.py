"""The local patients, with all that is needed to learn from them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred.adaptation.learning import LocalEstimate, learn
from pkpred.adaptation.moves import Movable
from pkpred.adaptation.statistics import LocalDraws, fit_patients
from pkpred.engine.compiler import compile_model
from pkpred.engine.privacy import needed_records, with_rounded_ages
from pkpred.errors import PkpredError
from pkpred.inference.likelihood import prior_names
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.execution import Execution

LEAST_PATIENTS = 3  # fewer are not a population, and a model of them would describe one person

Advance = Callable[[int], None]  # is told how many more subjects have been fitted


@dataclass(frozen=True, eq=False)
class LocalPatients:
    """Records in the units of the source model, in which every subject has a level, and how they are fitted."""

    movable: Movable
    records: Records
    seed: int
    draws: int | None

    def pick(self, subjects: np.ndarray) -> "LocalPatients":
        """Return the patients at these ascending positions."""
        return dataclasses.replace(self, records=self.records.pick(subjects))

    def estimate(
        self, start: np.ndarray, execution: Execution, advance: Advance, least: int = LEAST_PATIENTS
    ) -> LocalEstimate:
        """Learn from these patients, beginning at the moves ``start``. At least ``least`` must be fitted."""

        def fit(moves: np.ndarray) -> LocalDraws:
            fitted = fit_patients(
                self.movable, moves, self.records, self.seed, self.draws, execution, advance
            )
            if len(fitted.subjects) < least:
                error = next(iter(fitted.failures.values()))
                raise PkpredError(
                    f"only {len(fitted.subjects)} of {len(self.records.ids)} subjects with levels could be fitted, "
                    f"and adapting needs {least}; the first failure: " + error.message
                )
            return fitted

        return learn(self.movable, fit, start)

    def as_stored(self) -> "LocalPatients":
        """Return the patients with only the columns that the model reads, and no age that gives a birthday away."""
        model = self.movable.source
        needed = needed_records(self.records, model.columns)
        rounded = with_rounded_ages(model, compile_model(model, prior_names(model)), needed)
        return dataclasses.replace(self, records=rounded)

    def to_plain(self) -> dict[str, Any]:
        """Return the patients as plain data that JSON can hold."""
        return {
            "model": self.movable.source.to_dict(),
            "records": self.records.to_plain(),
            "seed": str(self.seed),
            "draws": self.draws,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "LocalPatients":
        """Return the patients that `to_plain` took apart."""
        movable = Movable.of(Model.from_dict(plain["model"]))
        return cls(movable, Records.from_plain(plain["records"]), int(plain["seed"]), plain["draws"])
