"""Recorded doses that can be read, but may not be what was given."""

from collections.abc import Iterator
from statistics import median_low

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
    from_unit = records.units[column]
    to_unit = time_unit(records)
    if column == "RATE":
        rate_unit = records.units["RATE"]
        amount_unit = records.units.get("AMT", rate_unit.partition("/")[0])
        from_unit = f"{amount_unit}/{time_unit(records)}"
        to_unit = rate_unit
    return factor(from_unit, to_unit) if is_like(from_unit, to_unit) else np.nan


def dose_findings(records: Rows) -> Iterator[tuple[int, Finding]]:
    """Yield the infusions that overlap and the amounts that look like slips, each after its subject's position."""
    rows = np.flatnonzero(records.amount > 0)
    if len(rows) < 2:
        return
    lengths = infusion_lengths(records)[rows]
    subjects = records.subject_index[rows]
    starts = records.time[rows]
    before = rows[:-1]
    after = rows[1:]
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
    _, first_of_subject = np.unique(subjects[1:][overlapping], return_index=True)
    for k in np.flatnonzero(overlapping)[first_of_subject]:
        message = records.at(
            after[k],
            f"this infusion starts while that of {records.row_name(before[k])} runs, "
            "so both do. If the first was stopped, record what was given: its shorter duration and smaller amount",
        )
        yield int(subjects[k]), Finding("overlap", message)
    ratios = records.amount[after] / records.amount[before]
    uneven = (subjects[:-1] == subjects[1:]) & (np.maximum(ratios, 1 / ratios) > _SLIP / 2)
    # A bag's amount follows from how long it ran, so it is not compared with its neighbours.
    pumped = np.append(touching, False) | np.append(False, touching)
    for subject in np.unique(subjects[1:][uneven]).tolist():
        doses = np.arange(*np.searchsorted(subjects, [subject, subject + 1]))
        doses = doses[~pumped[doses]]
        for finding in _slips(records, rows[doses], lengths[doses]):
            yield subject, finding


def _slips(records: Rows, rows: np.ndarray, lengths: np.ndarray) -> Iterator[Finding]:
    """Yield a finding for each step of about a power of ten among one subject's doses of one kind.

    The first dose may be a loading dose, so it is doubted only if it is off by an exact power of ten.
    """
    kinds: dict[tuple[object, bool], list[tuple[int, float, float]]] = {}
    for row, length in zip(rows.tolist(), lengths.tolist(), strict=True):
        kind = (records.compartment[row], length > 0)
        kinds.setdefault(kind, []).append((row, float(records.amount[row]), length))
    for (first, first_amount, first_length), *later in kinds.values():
        amounts = [amount for _, amount, _ in later[:3]]
        exact = (
            len(set(amounts)) == 1
            and len(amounts) + records.addl[later[0][0]] > 1
            and _mended(first_amount, amounts[0]) == amounts[0] != first_amount
        )
        if exact:
            yield _slip(records, first, amounts[0])
        trusted = [amounts[0] if exact else first_amount]
        doubted = set()
        for number, (row, amount, length) in enumerate(later):
            usual = median_low(trusted[-3:])
            after_load = number == 0 and not records.addl[first] and amount < usual
            is_bag = length > 12 * first_length
            if after_load:
                trusted = [amount]
            elif is_bag or max(amount / usual, usual / amount) < _SLIP:
                trusted.append(amount)
            elif amount not in doubted:
                doubted.add(amount)
                yield _slip(records, row, usual)


def _mended(amount: float, usual: float) -> float:
    """Return ``amount`` times the power of ten that brings it nearest to ``usual``."""
    return float(f"{amount * 10.0 ** round(np.log10(usual / amount)):.10g}")


def _slip(records: Rows, row: int, usual: float) -> Finding:
    """Return the finding that a row's amount is far from the ``usual`` one, with the amount that was likely meant."""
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
    """Mark the rows that have both RATE and DUR, where the two differ by more than a rounded rate would."""
    with np.errstate(over="ignore"):
        return (rate > 0) & (duration > 0) & (np.abs(rate * duration - amount) > 0.01 * amount)
