"""A trial's amounts, which may follow from covariates, as "15 mg/kg" and "15 * WT" do."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pkpred import arguments, limits
from pkpred.engine.bodies import Bodies
from pkpred.errors import PkpredError
from pkpred.forecasting.amounts import rounded_doses
from pkpred.model import Model
from pkpred.population.population import evaluate_expression
from pkpred.quantities import quantity_of
from pkpred.records.cycles import Turns, shortest, turns

Amount: TypeAlias = float | str | tuple[float | str, ...]
"""A number, an expression or a quantity per kg or m²; or a cycle of those."""


def read_dose(entry: Any, place: str) -> float | str:
    """Return one dose as a number, or as text if it follows from covariates."""
    return entry if isinstance(entry, str) else arguments.between(entry, place, 0)


def read_amount(entry: Any, place: str) -> Amount:
    """Return one dose, or several that are taken in turn."""
    doses = arguments.listed(entry)
    if not doses:
        raise PkpredError(f"{place} is empty; give a number, or several that are taken in turn")
    limits.check(len(doses), limits.CYCLE, f"values in {place}")
    return shortest([read_dose(dose, place) for dose in doses])


def texts_in(amounts: Iterable[Any]) -> list[str]:
    """Return the doses among some amounts that follow from covariates."""
    return [dose for amount in amounts for dose in turns(amount) if isinstance(dose, str)]


class Recipients(NamedTuple):
    """The patients who are to get an amount, with their covariates by name, each (patients,)."""

    model: Model
    ids: Sequence[int]
    covariates: Mapping[str, np.ndarray]

    def sized(self, amount: Amount, round_to: float | None, place: str) -> list[Turns]:
        """Return each patient's amount as numbers. A dose of exactly 0 is held; any other must stay positive."""
        if not isinstance(amount, tuple):
            return [*self._dose(amount, round_to, place)]
        by_turn = [self._dose(dose, round_to, place) for dose in amount]
        return list(map(shortest, zip(*by_turn, strict=True)))

    def _dose(self, dose: float | str, round_to: float | None, place: str) -> list[float]:
        """Return each patient's size of one dose, rounded to a multiple of ``round_to``."""
        column = partial(evaluate_expression, columns=self.covariates, count=len(self.ids), place=place)
        if quantity := quantity_of(dose):
            bodies = Bodies(self.model, self.ids, column, "BSA" in self.covariates, f"{place} {dose}")
            sizes = quantity.value * bodies.size(str(quantity.per))
        else:
            sizes = np.array(column(dose)) if isinstance(dose, str) else np.full(len(self.ids), dose)
        dosed = sizes != 0
        sizes[dosed] = rounded_doses(sizes[dosed], round_to, np.array(self.ids)[dosed].tolist(), place)
        return sizes.tolist()
