"""The arrays of records, and the ways to take them apart and put them together."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from pkpred.errors import Message, Place, RecordsError
from pkpred.records.account import Account
from pkpred.records.clock import Clock
from pkpred.tables.cells import id_text

# Each array with one entry per row: its type, and what a row that says nothing holds.
ROW_FIELDS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("time", "amount", "rate", "duration", "interval"), (np.float64, 0)),
    **dict.fromkeys(("level", "bound"), (np.float64, np.nan)),
    "taken": (np.float64, 1),
    "held": (np.bool_, False),
    "evid": (np.int32, 2),
    **dict.fromkeys(("period", "addl", "steady", "censor"), (np.int32, 0)),
    **dict.fromkeys(("row", "position"), (np.int64, 0)),
    **dict.fromkeys(("compartment", "output"), (object, "")),
}


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Rows grouped by subject, and sorted by time between resets.

    Arrays have one entry per row unless stated, and are shared between slices: do not write to them.

    Attributes
    ----------
    ids : one int or str per subject, in order of first appearance.
    offsets : (subjects + 1,): subject ``s`` has the rows ``offsets[s]:offsets[s + 1]``.
    time : elapsed time; for clock times, since the subject's earliest row.
    period : how many resets have turned the subject's time back so far.
    evid, amount, rate, duration, interval, addl, steady : EVID, AMT, RATE, DUR, II, ADDL and SS; 0 if unused.
    level : DV on rows that count as levels, NaN on all others.
    censor : 1 if the level is below ``level``, -1 if above.
    taken : the probability that the dose was taken.
    held : whether a dose was due, and was not given.
    compartment, output : CMT and DVID: "" for the default, an int, or a lower-case name.
    row : the line or sheet row of a file, or the 1-based position in a DataFrame; 0 for a row in no table.
    position : the 0-based index among the data rows of all the tables read.
    others : every other column by upper-case name; floats, or objects if some cell is text.
    units : the units stated for columns, by upper-case name.
    clock : the map to clock times, if the records had dates.
    convert_levels : whether the unit of the levels was stated by option, which allows converting them.
    bound : the far end of the interval that a censored level lies in, or NaN.
    account : what became of the columns and rows that were read.
    model_time : the unit of time of the model that the rows were last prepared for, if there is one.
    """

    ids: tuple[Any, ...]
    offsets: np.ndarray
    time: np.ndarray
    period: np.ndarray
    evid: np.ndarray
    amount: np.ndarray
    rate: np.ndarray
    duration: np.ndarray
    interval: np.ndarray
    addl: np.ndarray
    steady: np.ndarray
    level: np.ndarray
    censor: np.ndarray
    taken: np.ndarray
    compartment: np.ndarray
    output: np.ndarray
    row: np.ndarray
    position: np.ndarray
    others: dict[str, np.ndarray]
    units: dict[str, str]
    clock: Clock | None
    convert_levels: bool
    bound: np.ndarray
    held: np.ndarray
    account: Account = field(default_factory=Account)
    model_time: str | None = None

    @classmethod
    def of(cls, ids: tuple[Any, ...], offsets: np.ndarray, **attributes: Any) -> Self:
        """Make rows from some of their attributes.

        One value stands for a whole array, and an array that is left out holds its blank from `ROW_FIELDS`.
        """
        count = int(offsets[-1])
        fields: dict[str, Any] = {"others": {}, "units": {}, "clock": None, "convert_levels": False}
        fields |= {"position": np.arange(count)} | attributes
        for name, (dtype, blank) in ROW_FIELDS.items():
            values = np.asarray(fields.get(name, blank), dtype)
            fields[name] = values if values.ndim else values.repeat(count)
        return cls(ids, offsets, **fields)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def subject_index(self) -> np.ndarray:
        """Each row's subject, as its position among ``ids``."""
        return np.arange(len(self.ids)).repeat(self.offsets[1:] - self.offsets[:-1])

    @cached_property
    def is_dose(self) -> np.ndarray:
        """Whether each row gives a dose, with or without a reset."""
        return (self.evid == 1) | (self.evid == 4)

    @cached_property
    def is_level(self) -> np.ndarray:
        """Whether each row holds a level that counts."""
        return ~np.isnan(self.level)

    @cached_property
    def is_current(self) -> np.ndarray:
        """Whether each row comes after the last time that its subject's clock started again."""
        return self.period == self.period[self.offsets[1:] - 1][self.subject_index]

    @property
    def input_order(self) -> np.ndarray:
        """The indices that put the rows back in input order.

        They leave the rows as they are if there were several tables, or if input order would move a row across a
        reset.
        """
        order = np.argsort(self.position, kind="stable")
        by_subject = (
            order[np.argsort(self.subject_index[order], kind="stable")] if self.period.any() else order
        )
        if self.account.tables or not np.array_equal(self.period[by_subject], self.period):
            return np.arange(len(self))
        return order

    def subject(self, id: Any) -> Self:
        """Return the records of the subject with this ID. 12, 12.0 and "12" are the same subject."""
        text = id_text(id)
        for candidate in (text, int(text)) if text.removeprefix("-").isdecimal() else (text,):
            if candidate in self.ids:
                index = self.ids.index(candidate)
                return self.select(index, index + 1)
        listed = ", ".join(map(str, self.ids[:10])) + (", ..." if len(self.ids) > 10 else "")
        raise RecordsError(f"there is no subject {id}; the IDs are {listed}")

    def subjects(self) -> Iterator[Self]:
        """Yield the records of each subject in turn."""
        return (self.select(index, index + 1) for index in range(len(self.ids)))

    def select(self, start: int, stop: int) -> Self:
        """Return the records of the subjects at positions ``start`` up to ``stop``, without copying."""
        start, stop, _ = slice(start, stop).indices(len(self.ids))
        stop = max(start, stop)
        offsets = self.offsets[start : stop + 1]
        return self.take(slice(int(offsets[0]), int(offsets[-1])), slice(start, stop), offsets - offsets[0])

    def pick(self, subjects: Any) -> Self:
        """Return the records of the subjects at these ascending positions."""
        return self.take(*self.rows_of(subjects))

    def rows_of(self, subjects: Any) -> tuple[slice | np.ndarray, slice | np.ndarray, np.ndarray]:
        """Return the arguments of `take` for the subjects at these ascending positions; slices if adjacent."""
        first, last = int(subjects[0]), int(subjects[-1]) + 1
        if last - first == len(subjects):
            offsets = self.offsets[first : last + 1]
            return slice(int(offsets[0]), int(offsets[-1])), slice(first, last), offsets - offsets[0]
        counts = np.diff(self.offsets)[subjects]
        offsets = np.append(0, counts.cumsum())
        rows = np.arange(offsets[-1]) + (self.offsets[subjects] - offsets[:-1]).repeat(counts)
        return rows, np.asarray(subjects), offsets

    def without_levels(self, rows: Any = True) -> Self:
        """Return the records with no level on the marked ``rows``; by default, with no level at all."""
        level = np.where(rows, np.nan, self.level)
        censor = np.where(rows, 0, self.censor)
        return dataclasses.replace(self, level=level, censor=censor)

    def any_row(self, marked: np.ndarray) -> np.ndarray:
        """Return whether any of each subject's rows is marked, (subjects,)."""
        return np.logical_or.reduceat(marked, self.offsets[:-1])

    def last_row(self, marked: np.ndarray) -> np.ndarray:
        """Return the index of each subject's last marked row, or -1 where none is marked, (subjects,)."""
        return np.maximum.reduceat(np.where(marked, np.arange(len(self)), -1), self.offsets[:-1])

    def keep(self, mask: Any) -> Self:
        """Return the rows where ``mask`` is true. A subject left without rows is dropped, unless all are."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != self.time.shape:
            raise RecordsError(f"keep needs true or false for each of the {len(self)} rows")
        offsets = np.concatenate(([0], np.cumsum(mask, dtype=np.int64)))[self.offsets]
        present = np.flatnonzero((np.diff(offsets) > 0) | (offsets[-1] == 0))
        return self.take(mask, present, np.concatenate(([0], offsets[1:][present])))

    def take(
        self, rows: Any, subjects: slice | np.ndarray = slice(None), offsets: np.ndarray | None = None
    ) -> Self:
        """Return these ``rows`` as the records of the subjects at the positions ``subjects``.

        ``offsets`` says where each subject's rows begin. By default every subject keeps as many rows as it has.
        """
        ids = self.ids[subjects] if isinstance(subjects, slice) else tuple(self.ids[i] for i in subjects)
        return type(self)(
            ids=ids,
            offsets=self.offsets if offsets is None else offsets,
            others={name: values[rows] for name, values in self.others.items()},
            units=self.units,
            clock=self.clock and dataclasses.replace(self.clock, origins=self.clock.origins[subjects]),
            convert_levels=self.convert_levels,
            account=self.account,
            model_time=self.model_time,
            **{name: getattr(self, name)[rows] for name in ROW_FIELDS},
        )

    def insert(self, places: np.ndarray, subjects: np.ndarray, **attributes: Any) -> Self:
        """Return the records with a new row before each of the ascending ``places``.

        ``subjects`` holds the position of each new row's subject, and ``attributes`` its values that are not
        blank.
        """
        fields: dict[str, Any] = {
            name: np.insert(getattr(self, name), places, attributes.get(name, blank))
            for name, (_, blank) in ROW_FIELDS.items()
        }
        others = {
            name: np.insert(values, places, np.array(None, values.dtype))
            for name, values in self.others.items()
        }
        added = np.append(0, np.cumsum(np.bincount(subjects, minlength=len(self.ids))))
        return dataclasses.replace(self, offsets=self.offsets + added, others=others, **fields)

    def row_name(self, i: int | np.integer) -> str:
        """Return the name of row ``i`` for a message: "row 7", with its table if there were several."""
        if not self.row[i]:
            return "supposed covariates"
        table = self.account.table_at(self.position[i])
        return f"row {self.row[i]} of {table}" if table else f"row {self.row[i]}"

    def place(self, i: int | np.integer) -> Message:
        """Return where row ``i`` is, as in "subject 12, row 7"."""
        return Message(Place(self.ids[self.subject_index[i]], int(self.row[i]) or None, self.row_name(i)))

    def at(self, i: int | np.integer, cause: str) -> Message:
        """Return the message that begins with the place of row ``i``."""
        return self.place(i) + ": " + cause

    def at_cell(self, i: int | np.integer, column: str | None, cause: str) -> Message:
        """Return the message that begins with the place of a cell of row ``i``.

        A value that was copied from a table without times is placed in that table.
        """
        id = self.ids[self.subject_index[i]]
        for cells in self.account.untimed.get(column or "", ()):
            rows = cells.rows[(cells.ids == id) & (cells.values == self.others[str(column)][i])].tolist()
            if rows:
                return Message(Place(id, rows[0], f"row {rows[0]} of {cells.table}"), ": ", cause)
        return self.at(i, cause)
