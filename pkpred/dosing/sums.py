"""The levels and exposures of a family's members, from the curves of its history and of its unit regimen."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkpred.dosing.curves import Curve, swept, trace
from pkpred.dosing.lone_amount import LoneAmount
from pkpred.dosing.windows import PEAK, TIME_ABOVE, TROUGH, Wanted, WindowedBranch, sought
from pkpred.engine.schedule import Kind
from pkpred.engine.steady_cycles import reads_time


class Untraceable(Exception):
    """The curves of a family are not polynomials, so its members have to be walked."""


@dataclass(frozen=True, eq=False)
class Sums:
    """The curves ``history`` + size * ``unit``, or an ``output`` of those amounts. A steady state has no history.

    ``shared`` keeps what other families with the same history can use.
    """

    history: WindowedBranch | None
    unit: WindowedBranch
    output: LoneAmount | None
    shared: dict[Any, Any]
    _curves: dict[Any, tuple[Curve, np.ndarray | None] | None] = field(default_factory=dict)

    def at(self, times: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return latent values (rows, times, draws), for each subject at one size or for one subject at each."""
        values = sizes[:, None, None] * self.unit.at(times)
        if self.history:
            values += self.history.at(times)
        return self.output.at_times(values) if self.output else values

    def exposures(
        self, last: np.ndarray, sizes: np.ndarray, wanted: Wanted, threshold: np.ndarray | None
    ) -> np.ndarray:
        """Return a lone subject's exposures (sizes, 4, draws) up to ``last``."""
        is_area_only = threshold is None and not wanted & {PEAK, TROUGH}
        draws = self.unit.branch.draws.weighting.draws
        thresholds = np.empty((0, draws)) if threshold is None else threshold
        is_scaled = not (self.history or self.output)
        if is_scaled:  # one curve has the turns of all, and a larger size is as a lower threshold
            thresholds = (thresholds / sizes[:, None, None]).reshape(-1, draws)

        def traced(cuts: np.ndarray | None) -> tuple[Curve, np.ndarray | None] | None:
            key = (last.item(), is_area_only)
            if cuts is not None or key not in self._curves:
                self._curves[key] = self._traced(last, cuts, area=is_area_only)
            return self._curves[key]

        sums = swept(traced, np.ones(1) if is_scaled else sizes, thresholds, sought(wanted), self.output)
        if sums is None:
            raise Untraceable
        exposures = np.zeros((len(sizes), 4, draws))
        exposures[:, :TIME_ABOVE] = sums[:, :TIME_ABOVE] * (sizes[:, None, None] if is_scaled else 1)
        if threshold is not None:
            exposures[:, TIME_ABOVE] = sums[:, TIME_ABOVE:].reshape(len(sizes), draws)
        return exposures

    def _traced(
        self, last: np.ndarray, cuts: np.ndarray | None, *, area: bool
    ) -> tuple[Curve, np.ndarray | None] | None:
        """Return the unit's curve, and the history's values on the same panels."""
        history = None
        if self.history:
            key = (self.history, "curve", last.item())
            if key not in self.shared:
                self.shared[key] = trace(_ending_at(self.history, last))
            if (history := self.shared[key]) is None:
                return None
            cuts = history.edges if cuts is None else cuts
        windowed = _ending_at(self.unit, last)
        unit = self._from_one_dose(windowed, cuts) or trace(windowed, cuts, area=area)
        if unit is None:
            return None
        return unit, None if history is None else history.on(unit.edges)

    def _from_one_dose(self, unit: WindowedBranch, cuts: np.ndarray | None) -> Curve | None:
        """Return the unit's curve as the sum of that of its first dose, if the later ones only repeat it.

        Units with any interval then share one walk. The closed forms are quicker to walk than to add up.
        """
        cohort = unit.branch.cohort
        planned = unit.branch.planned
        compiled = cohort.compiled
        moves = (
            compiled.occasion_effects or compiled.interpolates or reads_time(cohort.model, compiled.inputs)
        )
        if compiled.structure or unit.doses or moves or cohort.drawn_ages:
            return None
        (rows,) = np.nonzero(planned["amount"] > 0)
        if len(rows) != 1 or planned["uncertain"].any() or planned["stop"][rows] < np.inf:
            return None
        events = unit.schedule().events
        events = events[(events["kind"] == Kind.DOSE).argmax() :]
        times = events["time"][events["kind"] == Kind.DOSE]
        changes = events["time"][events["kind"] < Kind.DOSE]
        if not len(times) or times[0] >= unit.last or (changes < unit.last).any():
            return None
        single = planned[rows]
        single["count"] = 1
        single["interval"] = 0
        key = ("one dose", single.tobytes(), planned["time"].min(), unit.last.item())
        if key not in self.shared:
            planned = planned.copy()
            planned[rows] = single
            branch = dataclasses.replace(unit.branch, planned=planned)
            self.shared[key] = trace(
                dataclasses.replace(unit, branch=branch, first=times[:1, None], along=())
            )
        response = self.shared[key]
        return response and response.repeated(times - times[0], unit.first.item(), unit.last.item(), cuts)


def _ending_at(windowed: WindowedBranch, last: np.ndarray) -> WindowedBranch:
    """Return a window that ends at ``last``. That changes only a whole course, which has no end of its own."""
    return windowed if last == windowed.last else dataclasses.replace(windowed, last=last, along=())


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedWindow(WindowedBranch):
    """The window of some ``sums`` at several ``sizes``, which take the place of a lone subject in every result.

    With one size there may be several subjects, but then only levels can be asked for.
    """

    sums: Sums
    sizes: np.ndarray

    @classmethod
    def like(cls, member: WindowedBranch, sums: Sums, sizes: np.ndarray) -> "SummedWindow":
        """Return the window of these sizes, given that of any member of the family."""
        fields = {part.name: getattr(member, part.name) for part in dataclasses.fields(member) if part.init}
        fields["unbounded"] = sums.unit.unbounded
        return cls(**fields, sums=sums, sizes=sizes)

    def at(self, times: np.ndarray) -> np.ndarray:
        return self.sums.at(times, self.sizes)

    def _exposures(self, threshold: np.ndarray | None) -> np.ndarray:
        return self._walk(self.wanted, threshold)

    def _between_ends(self, wanted: Wanted, threshold: np.ndarray | None) -> np.ndarray:
        return self.sums.exposures(self.last, self.sizes, wanted, threshold)
