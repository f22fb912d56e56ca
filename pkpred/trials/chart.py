"""The charts of one arm's patients: what they were prescribed, and what was measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkpred.arguments import Arrays
from pkpred.errors import PkpredError, Place, at
from pkpred.records import Records, Regimen
from pkpred.records.cycles import doses_within, time_to_dose, turns
from pkpred.records.rows import ROW_FIELDS
from pkpred.trials.amounts import Recipients
from pkpred.trials.arm import Arm
from pkpred.trials.course import Course
from pkpred.trials.participants import Participants


class ChartRow(NamedTuple):
    """One row of a chart, with the fields of `Records`. By default the row only holds covariates.

    A dose that ``continues`` the regimen of an earlier row opens no occasion.
    """

    time: float
    evid: int = 2
    amount: float = 0
    interval: float = 0
    addl: int = 0
    duration: float = 0
    rate: float = 0
    compartment: str | int = ""
    level: float = np.nan
    censor: int = 0
    output: str = ""
    continues: bool = False


Entry = tuple[ChartRow, dict[str, float]]  # with the changing covariates that were measured then


@dataclass(frozen=True, eq=False)
class Chart:
    """What the prescriber knows of each patient: doses as prescribed, levels at their planned times, and
    covariates as they were measured. Methods take patients by their positions among the ``participants``."""

    arm: Arm
    participants: Participants
    units: dict[str, str]
    entries: list[list[Entry]]

    @classmethod
    def of(cls, arm: Arm, participants: Participants, units: dict[str, str]) -> "Chart":
        """Return charts that hold only each patient's covariates at time 0."""
        initial = [
            {name: participants.initial[name][i] for name in participants.changing}
            for i in range(len(participants.ids))
        ]
        return cls(arm, participants, units, [[(ChartRow(0.0), covariates)] for covariates in initial])

    def add_period(self, patient: int, course: Course, levels: np.ndarray, censor: np.ndarray) -> None:
        """Add the doses, levels and covariates of a period that has ended to a patient's chart."""
        entries = self.entries[patient]
        output = (self.arm.output or "").lower()
        entries += [(row, {}) for regimen in course.plan for row in _dose_rows(regimen, course)]
        for time, level, side in zip(course.samples, levels, censor, strict=False):
            entries.append((ChartRow(time, 0, level=level, censor=int(side), output=output), {}))
        for time, name in course.due:
            if name:
                value = self.participants.at(np.array([patient]), np.array([time]))[name][0]
                entries.append((ChartRow(time), {name: value}))

    def latest(self, patient: int) -> dict[str, float]:
        """Return a patient's covariates as they were last measured."""
        covariates = {name: values[patient] for name, values in self.participants.initial.items()}
        for _, measured in self.entries[patient]:
            covariates |= measured
        return {name: float(value) for name, value in covariates.items()}

    def recipients(self, patients: Sequence[int]) -> Recipients:
        """Return some patients with their covariates as they were last measured."""
        latest = [self.latest(patient) for patient in patients]
        covariates = {
            name: np.array([values[name] for values in latest]) for name in self.participants.initial
        }
        return Recipients(self.arm.true_model, self.participants.ids[patients].tolist(), covariates)

    def first_dose(self, patient: int) -> float:
        """Return the time of the first dose that was prescribed; infinity if there has been none."""
        return min((row.time for row, _ in self.entries[patient] if row.evid == 1), default=math.inf)

    def lacks_a_level(self, patient: int) -> bool:
        """Say whether a sample was due that the true model could not simulate."""
        return any(row.evid == 0 and math.isnan(row.level) for row, _ in self.entries[patient])

    def records(self, patients: np.ndarray) -> Records:
        """Return the charts of some patients as records."""
        entries = [entry for i in patients for entry in self.entries[i]]
        changing = {
            name: np.array([measured.get(name, np.nan) for _, measured in entries])
            for name in self.participants.changing
        }
        subjects = np.arange(len(patients)).repeat([len(self.entries[i]) for i in patients])
        return self._assemble(patients, subjects, _fields([row for row, _ in entries]), changing)

    def true_records(self, patients: np.ndarray, until: Sequence[float]) -> Records:
        """Return some patients' doses, with covariates as they truly change up to each patient's time in ``until``."""
        if not self.participants.changing:
            return self.records(patients).without_levels()
        doses = [[row for row, _ in self.entries[i] if row.evid == 1] for i in patients]
        times = [self.participants.change_times(i, last) for i, last in zip(patients, until, strict=True)]
        read_at = times
        if self.arm.true_model.covariate_carry != "forward":  # a second row ends each old value
            read_at = [x.repeat(2)[:-1] for x in times]
            times = [x.repeat(2)[1:] for x in times]
        # The rows of covariates come first, and then the doses. These say whose each row is.
        changed = np.arange(len(patients)).repeat(list(map(len, times)))
        dosed = np.arange(len(patients)).repeat(list(map(len, doses)))
        fields = _fields([ChartRow(0.0), *(row for patient_doses in doses for row in patient_doses)])
        fields = {name: np.append(x[:1].repeat(len(changed)), x[1:]) for name, x in fields.items()}
        fields["time"][: len(changed)] = np.concatenate(times)
        values = self.participants.at(patients[changed], np.concatenate(read_at))
        for name, x in values.items():
            if not np.isfinite(x).all():
                i = np.isfinite(x).argmin()
                place = Place(self.participants.ids[patients[changed[i]]], detail=f"at {fields['time'][i]:g}")
                raise PkpredError(at(place, f"{name} is {x[i]}"))
        changing = {name: np.append(x, np.full(len(dosed), np.nan)) for name, x in values.items()}
        return self._assemble(patients, np.append(changed, dosed), fields, changing)

    def _assemble(
        self, patients: np.ndarray, subjects: np.ndarray, fields: dict[str, Any], changing: Arrays
    ) -> Records:
        """Return rows as sorted records. ``subjects`` has the position of each row's owner among the ``patients``."""
        order = np.lexsort((fields["evid"] == 1, fields["time"], subjects))  # a level, then a dose
        fields = {name: values[order] for name, values in fields.items()}
        subjects = subjects[order]
        opens = (fields["evid"] == 1) & ~fields.pop("continues")
        offsets = np.append(0, np.bincount(subjects).cumsum())
        others = {name: values[patients[subjects]] for name, values in self.participants.initial.items()}
        others |= {name: values[order] for name, values in changing.items()}
        for every in (self.arm.model.occasion_every, self.arm.true_model.occasion_every):
            if isinstance(every, str) and every != "dose":  # each regimen is an occasion, as in a forecast
                doses = opens.cumsum(dtype=float)
                later = (fields["evid"] == 2) & (fields["time"] > 0)  # may fall within a planned regimen
                others[every.upper()] = np.where(later, np.nan, doses - doses[offsets[subjects]])
        return Records.of(
            tuple(self.participants.ids[patients].tolist()),
            offsets,
            row=np.arange(len(subjects)) - offsets[subjects] + 1,
            others=others,
            units={name: unit for name, unit in self.units.items() if unit},
            **fields,
        )


def _dose_rows(regimen: Regimen, course: Course) -> Iterator[ChartRow]:
    """Yield a row for each dose of a regimen's cycle that is given before the end of the period."""
    assert isinstance(regimen.start, float)
    duration = 0.0 if isinstance(regimen.duration, str) else regimen.duration or 0.0
    rate = -1.0 if isinstance(regimen.rate, str) else regimen.rate or 0.0
    rate = -2.0 if isinstance(regimen.duration, str) else rate
    every = regimen.every or turns(course.every)[0]
    prescribed = (regimen.count or math.inf) if regimen.every else 1
    count = min(doses_within(every, course.end - regimen.start), prescribed)
    amounts = regimen.cycle[0]
    period = time_to_dose(every, len(amounts))
    for number, amount in enumerate(amounts[: int(count)]):
        if amount:
            time = regimen.start + time_to_dose(every, number)
            addl = int(count - number - 1) // len(amounts)
            route = (duration, rate, regimen.compartment or "")
            yield ChartRow(time, 1, amount, period, addl, *route, continues=any(amounts[:number]))


def _fields(rows: Sequence[ChartRow]) -> Arrays:
    """Return the rows as an array for each field."""
    columns = zip(ChartRow._fields, zip(*rows, strict=True), strict=True)
    return {
        name: np.array(values, bool if name == "continues" else ROW_FIELDS[name][0])
        for name, values in columns
    }
