"""Steady states that are found once for the aim, the limits and the table, and for all sizes where they scale."""

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pkpred.dosing.scaling import dose_sizes, has_negligible_padding, scales_with_doses
from pkpred.dosing.windows import EVERYTHING, PEAK, TROUGH, Wanted, WindowedBranch

_VAST = 2.0**40  # a size of dose beside which any negligible padding is lost in rounding

ValuesOfWindow = Callable[["CachedWindow"], np.ndarray]  # gives values (subjects, rows, draws)


@dataclass(frozen=True, eq=False)
class CachedWindow(WindowedBranch):
    """A window whose values at steady state are cached on the scenario. Any other span is walked as usual."""

    def at(self, times: np.ndarray) -> np.ndarray:
        key = times.tobytes()
        if key not in self._cache and self._is_cached and self._sizes is not None:
            self._cache[key] = self._scaled_values(
                (times - self.first).tobytes(), lambda window: WindowedBranch.at(window, times)
            )
        return super().at(times)

    def _walk_between_ends(self, wanted: Wanted, threshold: np.ndarray | None) -> np.ndarray:
        """Return the exposures from the cache if they can be kept. Those that are not wanted are 0."""
        if not (self._is_cached and threshold is None and wanted <= EVERYTHING):
            return super()._walk_between_ends(wanted, threshold)
        if len(self.first) == 1 and self._is_table_cheap(wanted):
            wanted = EVERYTHING

        def walk(window: CachedWindow) -> np.ndarray:
            exposures = WindowedBranch._walk_between_ends(window, wanted, None)
            exposures[:, sorted(EVERYTHING - wanted)] = 0
            return exposures

        return self._scaled_values(wanted, walk)

    def _is_table_cheap(self, wanted: Wanted) -> bool:
        """Say whether the exposures that the table of advice will need add little to a walk for those ``wanted``."""
        compiled = self.branch.cohort.compiled
        if not (compiled.exact and compiled.linear):
            return not compiled.to_rounding
        return compiled.to_rounding and bool(wanted & {PEAK, TROUGH})

    @property
    def _is_cached(self) -> bool:
        """Whether the window is a steady state that may be needed again, and takes longer to walk than to look up.

        A batch has no table, and where doses add up it is scaled by its families.
        """
        compiled = self.branch.cohort.compiled
        if not self.doses or compiled.structure:
            return False
        return len(self.first) == 1 or (compiled.reads_dose and self._sizes is not None)

    @cached_property
    def _sizes(self) -> np.ndarray | None:
        """Each subject's largest dose or endless rate, if the curve scales with that; and else None."""
        branch = self.branch
        has_modelled_rate = (branch.planned["rate"] == -1).any()
        if branch.cohort.follows_doses or has_modelled_rate or not scales_with_doses(branch):
            return None
        sizes = dose_sizes(branch)[1]
        return sizes if sizes.all() else None

    def _resized(self, size: float) -> "CachedWindow":
        """Return the window in which every subject's doses have this size."""
        assert self._sizes is not None
        if (self._sizes == size).all():
            return self
        planned = self.branch.planned.copy()
        sizes = self._sizes[planned["subject"]]
        planned["amount"] = planned["amount"] / sizes * size
        planned["rate"] = np.where(planned["rate"] > 0, planned["rate"] / sizes * size, planned["rate"])
        return dataclasses.replace(self, branch=dataclasses.replace(self.branch, planned=planned))

    def _cached_values(self, question: Hashable, walk: ValuesOfWindow) -> np.ndarray:
        """Return what a ``walk`` of this very window gives, from the cache if the same ``question`` was put before.

        The window's start is part of the key only in a batch, or if something moves with time.
        """
        branch = self.branch
        cohort = self.branch.cohort
        planned = branch.planned.copy()
        moves = cohort.compiled.occasion_effects or cohort.changing or cohort.ageing or cohort.drawn_ages
        if moves or len(self.first) > 1:
            opens = self.first.tobytes()
        else:
            opens = b""
            planned["time"] -= self.first.item()
            planned["stop"] -= self.first.item()
        key = (question, branch.draws, cohort.compiled, branch.output, planned.tobytes(), opens)
        return self.scenario.histories.kept(key, lambda: walk(self))

    def _scaled_values(self, question: Hashable, walk: ValuesOfWindow) -> np.ndarray:
        """Return what a ``walk`` gives, scaled from the cached values of one size for the subjects whose doses scale.

        The draws that have no steady state are marked in ``unbounded``.
        """
        if self._sizes is None or not self._may_scale.any():
            values = self._cached_values(question, walk).copy()
        else:
            size = 1 if self.branch.cohort.compiled.linear else _VAST
            values = self._resized(size)._cached_values(question, walk) * (self._sizes / size)[:, None, None]
            if not self._may_scale.all():
                values[~self._may_scale] = self._cached_values(question, walk)[~self._may_scale]
        assert self.unbounded is not None
        self.unbounded[np.isinf(values).any(axis=1)] = True
        return values

    @cached_property
    def _may_scale(self) -> np.ndarray:
        """Whether each subject's doses are large enough to scale, if there are `_sizes`."""
        if self.branch.cohort.compiled.linear:
            return np.ones(len(self.first), bool)
        schedule = self.schedule()
        return has_negligible_padding(self.scenario, self.branch, schedule, dose_sizes(self.branch)[0])
