"""The last level, beside what the fit makes of it.

A fit treats one high level mostly as error, and so may advise carrying on. It may be the first sign of a change.
"""

from typing import NamedTuple

import numpy as np

from pkpred.engine.privacy import needed_records
from pkpred.errors import Finding
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.likelihood import is_correlated
from pkpred.records import Records
from pkpred.records.records import level_text

_CHANCE = 0.01
# A fit follows so few levels that one is seldom this far off; with more, the chance must be less.
_FEW_LEVELS = 6


class LastLevel(NamedTuple):
    """A subject's last level, beside what the fit expects.

    Attributes
    ----------
    row : where the level is in the ``records``.
    expected, chance : the mean latent value then, and the probability of measuring a level so high.
    levels : how many levels of this output the subject has.
    """

    records: Records
    row: int
    expected: float
    chance: float
    levels: int
    unit: str

    def describe(self) -> str:
        """Return the level and its time, beside the fit's value."""
        records = self.records
        level = f"{level_text(records, self.row)} {self.unit}".rstrip()
        when = records.time_text(
            records.time[self.row], records.model_time or "", records.subject_index[self.row]
        )
        return f"{level} at {when}, where the fit's latent mean is {self.expected:.3g} {self.unit}".rstrip()

    def findings(self) -> list[Finding]:
        """Report the level if it is higher than the fit can well explain."""
        if self.records.censor[self.row] == 1 or self.chance >= _CHANCE * min(1, _FEW_LEVELS / self.levels):
            return []
        message = self.records.at(
            self.row,
            f"the last level is {self.describe()} (p = {self.chance:.1g}). "
            "If the level is right, the advice is too high; repeat it",
        )
        return [Finding("high_last_level", message)]


def current_levels(batch: Batch, output: int) -> np.ndarray:
    """Mark the rows that are levels of an output, and were taken since the subject's clock last started again."""
    records = batch.records
    return records.is_level & records.is_current & (batch.members[0].cohort.rows["output"] == output)


def last_levels(scenario: Scenario) -> dict[int, LastLevel]:
    """Return by subject the last level of the scenario's output. Subjects who have none are left out."""
    batch = scenario.batch
    output = scenario.branches[0].output
    records = batch.records
    cohorts = [draws.cohort for draws in batch.members]
    is_level = current_levels(batch, output)
    rows = records.last_row(is_level)
    subjects = np.flatnonzero(rows >= 0)
    measurable = all(branch.cohort.compiled.outputs[branch.output].measurable for branch in scenario.branches)
    if not len(subjects) or not measurable or any(map(is_correlated, cohorts)):
        return {}
    rows = rows[subjects]
    counts = np.add.reduceat(is_level, records.offsets[:-1], dtype=int)[subjects]
    follows_dose = records.is_dose[rows - 1] & (records.time[rows - 1] == records.time[rows])
    follows_dose &= rows > records.offsets[subjects]
    # A level that is listed after a dose at the same time is read just after that dose.
    times = records.time[rows] + follows_dose * 1e-12 * np.maximum(1, np.abs(records.time[rows]))
    name = scenario.output.name
    past = Scenario.of(batch.pick(subjects), [()] * len(rows), seed=scenario.seed, output=name)
    predictions = Predictions.of(past, times[:, None])
    figures = (
        rows,
        predictions.latent.mean().value,
        predictions.measured.prob(above=records.level[rows]).value,
        counts,
    )
    bare_records = needed_records(records, ())  # a comparison keeps these, and may be pickled
    rows_of_figures = zip(subjects.tolist(), zip(*figures, strict=True), strict=True)
    return {
        subject: LastLevel(bare_records, *figures, unit=scenario.unit) for subject, figures in rows_of_figures
    }
