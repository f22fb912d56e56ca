"""The exposure of every subject of a data set over a window."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.dosing.criteria import place_window
from pkpred.dosing.window_measures import WindowMeasures
from pkpred.dosing.windows import WindowedBranch
from pkpred.engine.plans import Plans
from pkpred.errors import PkpredError
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.many.forecasts import read_subject_plans
from pkpred.many.subjects import BatchResults, Subjects
from pkpred.running.execution import Job

_PARTS = ("", "_lower", "_upper", "_mcse")


def _by_id(time: Any, name: str) -> Any:
    """Return a Series as a dict by its index, and anything else as it is."""
    if isinstance(time, pd.Series) and not time.index.is_unique:
        raise PkpredError(
            f"{name} has more than one time for subject {time.index[time.index.duplicated()][0]}"
        )
    return time.to_dict() if isinstance(time, pd.Series) else time


@dataclass(frozen=True, eq=False)
class ExposureRequest:
    """The checked arguments of `Fits.exposure`, with a start, an end and a plan for each subject."""

    subjects: Subjects
    windows: list[tuple[Any, Any]]
    plans: Plans
    measures: WindowMeasures
    level: float

    @classmethod
    def of(
        cls, subjects: Subjects, start: Any, end: Any, doses: Any, measures: WindowMeasures, level: float
    ) -> "ExposureRequest":
        records = subjects.records
        start, end = _by_id(start, "start"), _by_id(end, "end")
        starts = (
            subjects.in_order(start, "start") if isinstance(start, Mapping) else [start] * len(records.ids)
        )
        ends = subjects.in_order(end, "end") if isinstance(end, Mapping) else [end] * len(records.ids)
        if not isinstance(start, Mapping) and not isinstance(end, Mapping):
            # What is wrong for a subject whose first dose is at time 0 is wrong for everybody.
            first = records.select(0, 1)
            place_window(first.keep(np.arange(len(first)) == 0), start, end, np.zeros(1))
        windows = list(zip(starts, ends, strict=True))
        level = arguments.between(level, "level", 0.01, 0.9999)
        return cls(subjects, windows, read_subject_plans(subjects, doses), measures, level)

    def select(self, first: int, last: int) -> "ExposureRequest":
        return dataclasses.replace(
            self,
            subjects=self.subjects.select(first, last),
            windows=self.windows[first:last],
            plans=self.plans[first:last],
        )

    def job(self) -> Job:
        return Job(len(self.plans), 512, lambda first, last: self.select(first, last).table)

    @property
    def names(self) -> list[str]:
        return [*self.measures.names, "average"]

    def table(self) -> pd.DataFrame:
        """Work out every subject's exposure, and return a row for each."""
        names = ["start", "end", *(measure + part for measure in self.names for part in _PARTS)]
        columns = {name: np.full(len(self.plans), np.nan) for name in names}
        status = self.subjects.ask(self._batch_results, columns, len(self.names))
        return pd.DataFrame({"ID": self.subjects.ids, **columns, **status})

    def _batch_results(self, batch: Batch, subjects: np.ndarray) -> BatchResults:
        scenario = Scenario.of(batch, [self.plans[i] for i in subjects], **self.subjects.conditions)
        ends = self._placed(scenario, [self.windows[i] for i in subjects])
        first, last = np.hsplit(ends, 2)
        values = []
        for branch in scenario.branches:
            measured = self.measures.values(WindowedBranch(scenario, branch, first, last))
            values.append(np.stack([*measured.values(), measured["auc"] / (last - first)], axis=1))
        pooled = scenario.pooled(scenario.distributions("latent", "", values))
        mean = pooled.mean()
        lower, upper = pooled.interval(self.level)
        columns = {"start": ends[:, 0], "end": ends[:, 1]}
        for part, figures in zip(_PARTS, (mean.value, lower.value, upper.value, mean.mcse), strict=True):
            columns |= {name + part: figures[i :: len(self.names)] for i, name in enumerate(self.names)}
        return BatchResults(columns, scenario.findings(screen=not self.subjects.check))

    @staticmethod
    def _placed(scenario: Scenario, windows: list[tuple[Any, Any]]) -> np.ndarray:
        """Return (subjects, 2) the ends of each subject's window on its own clock."""
        records = scenario.batch.records
        start, end = windows[0]
        if all(window[0] is start and window[1] is end for window in windows):
            return place_window(records, start, end, scenario.starts)
        return np.vstack(
            [
                place_window(records.select(i, i + 1), *window, scenario.starts[i : i + 1])
                for i, window in enumerate(windows)
            ]
        )
