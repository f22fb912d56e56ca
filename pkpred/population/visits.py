"""A longitudinal table of covariates."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from pkpred.engine.covariates import Carrier
from pkpred.errors import RecordsError
from pkpred.records import Records


@dataclass(frozen=True, eq=False)
class Visits:
    """The covariates of some subjects at each of their visits. Values hold until the next visit.

    Subject ``s`` has the rows ``offsets[s]:offsets[s + 1]``, the first at time 0.
    """

    offsets: np.ndarray
    time: np.ndarray
    columns: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, records: Records, columns: Mapping[str, np.ndarray]) -> "Visits":
        """Return the visits in some columns (rows,), with gaps filled and time counted from each subject's first
        row.
        """
        if records.period.any():
            raise RecordsError(records.at(int(records.period.argmax()), "the time starts again"))
        subject = records.subject_index
        carrier = Carrier(records)
        time = records.time - records.time[records.offsets[subject]]
        last = np.append((np.diff(time) > 0) | (np.diff(subject) > 0), True)  # of the rows at one time
        filled = {name: carrier.carry(values, name, "forward")[last] for name, values in columns.items()}
        return cls(np.append(0, np.bincount(subject[last]).cumsum()), time[last], filled)

    @property
    def subjects(self) -> np.ndarray:
        """The position of the subject that each row belongs to."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def changing(self, among: Collection[str]) -> "Visits | None":
        """Return the visits with only the columns in ``among`` that change in some subject; None if none does."""
        first = self.offsets[self.subjects]
        columns = {
            name: column
            for name, column in self.columns.items()
            if name in among and (column != column[first]).any()
        }
        return Visits(self.offsets, self.time, columns) if columns else None

    def pick(self, subjects: np.ndarray) -> "Visits":
        """Return the visits of the subjects at these positions, which may repeat."""
        counts = self.offsets[subjects + 1] - self.offsets[subjects]
        offsets = np.append(0, counts.cumsum())
        rows = np.arange(offsets[-1]) + (self.offsets[subjects] - offsets[:-1]).repeat(counts)
        return Visits(offsets, self.time[rows], {name: column[rows] for name, column in self.columns.items()})

    def times_of(self, subject: int) -> np.ndarray:
        """Return the times of one subject's visits."""
        return self.time[self.offsets[subject] : self.offsets[subject + 1]]

    def at(self, subjects: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        """Return the values that hold for each of these subjects at the time beside it.

        Complex numbers sort by their real part first, so one search finds the subject and the time.
        """
        rows = np.searchsorted(self.subjects + 1j * self.time, subjects + 1j * (times + 1e-9), "right") - 1
        return {name: values[rows] for name, values in self.columns.items()}
