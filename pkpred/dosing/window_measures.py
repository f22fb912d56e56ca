"""The measures that a table of exposures has, whether its rows are simulated patients or fitted subjects."""

from dataclasses import dataclass
from typing import Any

from pkpred import arguments
from pkpred.arguments import Arrays
from pkpred.dosing.windows import AUC, PEAK, TROUGH, WindowedBranch
from pkpred.model import Model


@dataclass(frozen=True)
class WindowMeasures:
    """The AUC, peak and trough; and if they are asked for, their times and the times above and below a level."""

    peak_times: bool
    above: float | None
    below: float | None

    @classmethod
    def of(
        cls, model: Model, output: str | None, peak_times: Any, above: Any, below: Any
    ) -> "WindowMeasures":
        """Check the options, and put the levels in the output's unit."""
        unit = model.output_named(output).unit
        above, below = (
            None if level is None else arguments.number(model.units.levels(level, name, unit), name)
            for name, level in (("above", above), ("below", below))
        )
        return cls(arguments.flag(peak_times, "peak_times"), above, below)

    @property
    def names(self) -> list[str]:
        optional = {
            "time_to_peak": self.peak_times,
            "time_to_trough": self.peak_times,
            "time_above": self.above is not None,
            "time_below": self.below is not None,
        }
        return ["auc", "peak", "trough", *(name for name, is_wanted in optional.items() if is_wanted)]

    def values(self, windowed: WindowedBranch) -> Arrays:
        """Return each measure (subjects, draws), in the order of `names`."""
        length = windowed.last - windowed.first
        times = list(windowed.times_to_extremes().swapaxes(0, 1)) if self.peak_times else []
        if self.above is not None:
            times.append(windowed.share_above(self.above, 1.0) * length)
        if self.below is not None:
            times.append((1 - windowed.share_above(self.below, 1.0)) * length)
        window = windowed.window()  # which the walk for a level has already given
        return dict(
            zip(self.names, [window[:, AUC], window[:, PEAK], window[:, TROUGH], *times], strict=True)
        )
