"""Recorded doses that can be read, but may not be what was given."""

from collections.abc import Iterator

import numpy as np

from pkpred.errors import Finding, Mend
from pkpred.records.rows import Rows
from pkpred.units import factor, is_like

_SLIP = 9  # times the doses before it, or a ninth of them: a lost or extra digit, and not a change of regimen


def infusion_lengths(records: Rows) -> np.ndarray:
    """Return how long each row's dose runs in the unit of TIME, as far as the row says."""
    lengths = records.duration * size_on_clock(records, "DUR")
    rates = records.rate / size_on_clock(records, "RATE")
    return np.divide(records.amount, rates, out=lengths, where=records.rate > 0)


def time_unit(records: Rows) -> str:
    """Return the unit of the records' times, or "" if they state none."""
    return records.clock.unit if records.clock else records.units.get("TIME", "")


def size_on_clock(records: Rows, column: str) -> float:
    """Return one unit of DUR or II, or of AMT / RATE, in the unit of TIME; NaN if only a model can relate them."""
    if column not in records.units:
        return 1.0
    given, wanted = records.units[column], time_unit(records)
    if column == "RATE":
        given, wanted = f"{records.units.get('AMT', given.partition('/')[0])}/{wanted}", given
    return factor(given, wanted) if is_like(given, wanted) else np.nan


def dose_findings(records: Rows) -> Iterator[tuple[int, Finding]]:
    """With the position of the subject whom each concerns."""
    rows = np.flatnonzero(records.amount > 0)
    if len(rows) < 2:
        return
    lengths, subjects = infusion_lengths(records)[rows], records.subject_index[rows]
    starts, before, after = records.time[rows], rows[:-1], rows[1:]
    ends = starts + records.addl[rows] * records.interval[rows] * size_on_clock(records, "II") + lengths
    alike = (
        (subjects[:-1] == subjects[1:])
        & (records.period[before] == records.period[after])
        & (records.evid[after] == 1)
    )
    alike &= (records.compartment[before] == records.compartment[after]) & (records.steady[after] == 0)
    touching = (
        alike
        & (lengths[:-1] > 0)
        & (starts[1:] > ends[:-1] - lengths[:-1])
        & (starts[1:] < ends[:-1] + 0.01 * lengths[:-1])
    )
    overlapping = (
        touching
        & (ends[:-1] - starts[1:] > 0.1 * np.minimum(lengths[:-1], lengths[1:]))
        & (lengths[1:] >= 0.25 * lengths[:-1])
    )
    for k in np.flatnonzero(overlapping)[np.unique(subjects[1:][overlapping], return_index=True)[1]]:
        message = records.at(
            after[k],
            f"this infusion starts while that of {records.row_name(before[k])} runs, "
            "so both do. If the first was stopped, record what was given: its shorter duration and smaller amount",
        )
        yield int(subjects[k]), Finding("overlap", message)
    ratios = records.amount[after] / records.amount[before]
    uneven = (subjects[:-1] == subjects[1:]) & (np.maximum(ratios, 1 / ratios) > _SLIP / 2)
    pumped = np.append(touching, False) | np.append(
        False, touching
    )  # a bag's amount follows from how long it ran
    for subject in np.unique(subjects[1:][uneven]).tolist():
        own = slice(*np.searchsorted(subjects, [subject, subject + 1]))
        yield from (
            (subject, finding)
            for finding in _slips(records, rows[own][~pumped[own]], lengths[own][~pumped[own]])
        )


def _slips(records: Rows, rows: np.ndarray, lengths: np.ndarray) -> Iterator[Finding]:
    """Steps of about a power of ten among doses of one kind. The first may be a loading dose, so it must be exact."""
    kinds: dict[tuple[object, bool], list[tuple[int, float, float]]] = {}
    for row, length in zip(rows.tolist(), lengths.tolist(), strict=True):
        kinds.setdefault((records.compartment[row], length > 0), []).append(
            (row, float(records.amount[row]), length)
        )
    for (first, opening, shortest), *later in kinds.values():
        amounts = [amount for _, amount, _ in later[:3]]
        exact = (
            len(set(amounts)) == 1
            and len(amounts) + records.addl[later[0][0]] > 1
            and _mended(opening, amounts[0]) == amounts[0] != opening
        )
        if exact:
            yield _slip(records, first, amounts[0])
        trusted, doubted = [amounts[0] if exact else opening], set()
        for number, (row, amount, length) in enumerate(later):
            usual = sorted(trusted[-3:])[(len(trusted[-3:]) - 1) // 2]
            after_load = number == 0 and not records.addl[first] and amount < usual
            bag = length > 12 * shortest
            if after_load:
                trusted = [amount]
            elif bag or max(amount / usual, usual / amount) < _SLIP:
                trusted.append(amount)
            elif amount not in doubted:
                doubted.add(amount)
                yield _slip(records, row, usual)


def _mended(amount: float, usual: float) -> float:
    return float(f"{amount * 10.0 ** round(np.log10(usual / amount)):.10g}")


def _slip(records: Rows, row: int, usual: float) -> Finding:
    amount = float(records.amount[row])
    message = records.at(
        row,
        f"the dose {amount:.10g} is far from the {usual:.10g} of those beside it. "
        f"The likely slip is a misplaced decimal point or unit: was it {_mended(amount, usual):.10g}?",
    )
    return Finding(
        "implausible_dose",
        message,
        Mend(int(row - records.offsets[records.subject_index[row]]), _mended(amount, usual)),
    )


def disagree(amount: np.ndarray, rate: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Rows whose RATE and DUR are both given and differ by more than a rounded rate would."""
    with np.errstate(over="ignore"):
        return (rate > 0) & (duration > 0) & (np.abs(rate * duration - amount) > 0.01 * amount)
