"""When the next levels would tell most about a target."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.arguments import TableLike, Times, Window
from pkpred.display import Display
from pkpred.dosing.criteria import Criterion, place
from pkpred.dosing.measures import measure_under
from pkpred.dosing.sampling_gain import check_work, expected_gains
from pkpred.dosing.scenario_result import ScenarioResult
from pkpred.dosing.scoring import NEGLIGIBLE, clear_margin
from pkpred.dosing.target import Target, TargetLike, as_target
from pkpred.dosing.timing import clock_time
from pkpred.errors import PkpredError, SolverError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.event_tables import Doses
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.model import Model

_MOST_TIMES = 2_000
_SHOWN = 10  # sets


@dataclass(frozen=True, eq=False, repr=False)
class SamplingTimes(ScenarioResult):
    """What levels at each set of some times are expected to tell about a target. Made by `best_sampling_time`.

    Attributes
    ----------
    times, clock_times : the best set, earliest first, and that on the clock if the records have dates.
    time, clock : the best time, and that on the clock, if there is a single sample; None for several.
    sd, unit : the present SD of the target's measure, and its unit; a ratio or a share has none.
    table : a row for each set, with its ``time``, or ``time1``, ``time2`` and so on; ``sd_after``, the root of the
        variance expected to remain; ``reduction``, the share of the variance expected to go; and its paired
        ``difference`` from the best set's.
    """

    scenario: Scenario
    target: Target
    candidates: np.ndarray  # (sets, samples)
    unit: str
    sd: float
    reduction: np.ndarray
    deviations: np.ndarray

    @property
    def best(self) -> int:
        return int(self.reduction.argmax())

    @property
    def times(self) -> np.ndarray:
        return self.candidates[self.best].copy()

    @property
    def clock_times(self) -> pd.DatetimeIndex | None:
        return self.scenario.posterior.records.clock_times(self.times)

    @property
    def time(self) -> float | None:
        return float(self.times[0]) if len(self.times) == 1 else None

    @property
    def clock(self) -> pd.Timestamp | None:
        return clock_time(self.scenario, self.time)

    @cached_property
    def table(self) -> pd.DataFrame:
        records = self.scenario.posterior.records
        numbers = [""] if len(self.times) == 1 else range(1, len(self.times) + 1)
        times = dict(zip(numbers, self.candidates.T, strict=True))
        best = np.arange(len(self.candidates)) == self.best
        difference = self.reduction - self.reduction[self.best]
        error = np.linalg.norm(self.deviations - self.deviations[self.best], axis=1)
        margin = clear_margin(self.deviations.shape[1]) * error + 1e-9  # sets may also tie but for rounding
        return pd.DataFrame(
            {
                **{f"time{number}": column for number, column in times.items()},
                **{f"clock{number}": records.clock_times(times[number]) for number in times if records.clock},
                "sd_after": self.sd * np.sqrt(1 - self.reduction),
                "reduction": self.reduction,
                "reduction_mcse": np.linalg.norm(self.deviations, axis=1),
                "best": best,
                "difference": difference,
                "difference_mcse": error,
                "too_close": ~best & (-difference <= margin),
            }
        )

    @property
    def shown(self) -> pd.DataFrame:
        """The best rows of the table, in order."""
        return self.table.nlargest(_SHOWN, "reduction")

    @property
    def conditions(self) -> Mapping[str, str]:
        conditions = dict(super().conditions)
        if self.target.is_share:
            conditions["sd_after"] = "as a share of the time"
        elif self.unit:
            conditions["sd_after"] = f"in {self.unit}"
        return conditions

    @property
    def statement(self) -> str:
        return self._after_doubts(sampling_sentence(self))

    def display(self) -> Display:
        return Display(self.statement, self.shown, self.conditions, self.findings)


def sampling_sentence(sampling: SamplingTimes) -> str:
    """Say when to sample and what that would tell, without any doubt about the data."""
    posterior = sampling.scenario.posterior
    *earlier, last = (
        posterior.records.time_text(time, posterior.model.units.time) for time in sampling.times
    )
    levels = f"Levels at {', '.join(earlier)} and {last} tell" if earlier else f"A level at {last} tells"
    after = sampling.sd * np.sqrt(1 - sampling.reduction[sampling.best])
    scale, unit = (100, "%") if sampling.target.is_share else (1, f" {sampling.unit}".rstrip())
    sds = " to ".join(f"{float(f'{scale * sd:.3g}'):g}{unit}" for sd in (sampling.sd, after))
    records = posterior.records
    latest = records.time[records.is_level & records.is_current].max(initial=-np.inf)
    past = ""
    if sampling.times[0] < latest:
        when = records.time_text(latest, posterior.model.units.time)
        past = f"Times count from the start of the records, and some are before the last level, at {when}. "
    return (
        f"{past}{levels} most about {sampling.target.event}: {'they are' if earlier else 'it is'} expected to bring "
        f"the SD from {sds}."
    )


def _unit_of(criterion: Criterion, model: Model) -> str:
    """Return the unit of a criterion's measure, or "" for a ratio or a share."""
    if criterion.target.is_share or criterion.target.mic is not None:
        return ""
    unit = model.output_named(criterion.output).unit
    return model.units.area(unit) if criterion.target.measure == "auc" else unit


def best_sampling_time(
    posterior: AnyPosterior,
    times: Times,
    target: TargetLike,
    doses: Doses | None = None,
    *,
    samples: int = 1,
    window: Window | None = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> SamplingTimes:
    """Choose the ``samples`` of ``times`` whose levels would most reduce the variance of the aim under ``doses``.

    Every set is tried, and every result that its levels could have is weighed by its probability.
    ``output`` is the one to be sampled. The other arguments are those of `forecast` and `compare`.
    """
    aim = as_target(target, check_posterior(posterior).model, window, from_start, default_output=output)
    is_measured = aim.output and posterior.model.position_of_output(aim.output) is not None
    sampled = output or (aim.output if is_measured else None)
    scenario = Scenario.of_one(
        posterior, doses, seed=seed, threads=threads, output=sampled, other_outputs=[aim.output],
        adherence=adherence, covariates=covariates, random_draws=aim.is_random,
    )  # fmt: skip
    scenario.check_advice()
    records = posterior.records
    times = records.elapsed(times)
    if not times.size:
        raise PkpredError("times is empty; give at least one")
    limits.check(len(times), _MOST_TIMES, "sampling times")
    samples = arguments.whole(samples, "samples")
    check_work(len(times), samples, sum(branch.draws.weighting.draws for branch in scenario.branches))
    if aim.from_start and not scenario.regimens:
        raise PkpredError("a window from the start needs " + hint("doses") + " to start from")
    begins = float(scenario.starts[0]) if scenario.regimens else 0.0
    criterion = place(aim, records, begins, output)[0]
    values = []
    for branch in scenario.branches:
        measures = measure_under(scenario, branch, criterion)[0]
        weights = branch.draws.weighting.weights[0]
        if branch.shares[0] * weights[np.isinf(measures)].sum() > NEGLIGIBLE:
            raise SolverError("some draws have no steady state under these doses; give the target a window")
        values.append(np.minimum(measures, measures[np.isfinite(measures)].max(initial=0)))
    gains = expected_gains(Predictions.of(scenario, times[None]), values, samples)
    return SamplingTimes(
        scenario,
        aim,
        np.sort(times[gains.sets]),
        _unit_of(criterion, posterior.model),
        gains.sd,
        gains.reduction,
        gains.deviations,
    )
