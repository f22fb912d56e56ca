"""The best of a grid of practical regimens."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.dosing.candidates import MOST_CANDIDATES, Family, Plan, start_of
from pkpred.dosing.comparison import Comparison
from pkpred.dosing.criteria import day_length, place, time_text
from pkpred.dosing.target import as_target
from pkpred.engine.schedule import running_infusion
from pkpred.errors import Finding, PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.inference.averaging import AnyPosterior, check_posterior
from pkpred.records import Records, Regimen

_SHOWN = 8
_SLACK = 1 + 1e-9  # a limit that is met exactly is met, whatever the rounding


class Recommendation(Comparison):
    """A `Comparison` of the candidates that `recommend` made. It shows only the best few."""

    def _shown(self) -> pd.DataFrame:
        return super()._shown().iloc[self._order[:_SHOWN]]

    def _own_findings(self) -> Iterator[Finding]:
        yield from super()._own_findings()
        if self.best is None:
            return
        family, size = self._members[self.best]
        below, _, above = self.scores.p[0, :, self.best]
        for edge, word, miss, other in ((family.sizes.max(), "largest", below, above),
                                        (family.sizes.min(), "smallest", above, below)):  # fmt: skip
            if size == edge and miss > max(2 * other, 0.25):
                yield Finding(
                    "edge_of_search",
                    f"the best regimen has the {word} dose tried at its interval, and is still "
                    f"{'below' if word == 'largest' else 'above'} the range with probability {miss:.2g}",
                )


@dataclass(frozen=True)
class _Search:
    """What all candidates share. Limits that were not given are infinite."""

    start: Any
    records: Records
    count: int | None
    compartment: Any
    loading: list[float]
    hold: int
    max_dose: float
    max_rate: float
    max_mean_rate: float

    @cached_property
    def begins(self) -> float:
        return start_of(Regimen(0, start=self.start), self.records)

    def _after(self, delay: float) -> Any:
        """A later start, on the clock if the first is."""
        clock = (
            None
            if isinstance(Regimen(0, start=self.start).start, float)
            else self.records.clock_times(self.begins + delay)
        )
        return self.begins + delay if clock is None else clock[0]

    def _loads(self, route: dict[str, Any]) -> Iterator[Regimen]:
        """Loading doses, infused for longer where the highest rate demands it."""
        for amount in self.loading:
            if amount <= self.max_dose * _SLACK:
                way = route
                if "rate" not in route and isinstance(usual := route.get("duration", 0.0), float):
                    length = max(usual, amount / self.max_rate)
                    way = {"duration": length} if length else route
                yield Regimen(amount, start=self.start, compartment=self.compartment, **way)

    def intermittent(
        self, amounts: np.ndarray, every: float, route: dict[str, Any]
    ) -> Iterator[tuple[Plan, Regimen, np.ndarray]]:
        duration, rate = route.get("duration"), route.get("rate")
        most = min(
            self.max_dose, self.max_mean_rate * every, rate * every if type(rate) is float else math.inf
        )
        if isinstance(duration, float):
            most = min(most, self.max_rate * duration if duration else math.inf) if duration <= every else 0
        sizes = amounts[amounts <= most * _SLACK]
        unit = Regimen(
            1, start=self.start, every=every, count=self.count, compartment=self.compartment, **route
        )
        yield (), unit, sizes
        for load in self._loads(route):
            if self.count != 1 and _length(load) <= every:
                rest = dataclasses.replace(
                    unit, start=self._after(every), count=self.count and self.count - 1
                )
                yield (load,), rest, sizes[sizes < load.amount]
        for held in range(1, self.hold + 1):
            rest = dataclasses.replace(unit, start=self._after(held * every))
            yield (Regimen(0, start=self.start),), rest, sizes

    def continuous(
        self, rates: np.ndarray, route: dict[str, Any]
    ) -> Iterator[tuple[Plan, Regimen, np.ndarray]]:
        sizes = rates[rates <= min(self.max_rate, self.max_mean_rate) * _SLACK]
        yield (), Regimen.continuous(1, start=self.start, compartment=self.compartment), sizes
        for load in self._loads(route):
            if len(sizes) and sizes.min() * _length(load) >= load.amount:
                raise PkpredError(
                    f"a loading dose of {load.amount:g} over {_length(load):g} is no faster than the "
                    "infusion that follows it; give its length as durations="
                )
            after = self._after(_length(load))
            yield (load,), Regimen.continuous(1, start=after, compartment=self.compartment), sizes


def _length(dose: Regimen) -> float:
    if isinstance(dose.rate, float):
        return dose.amount / dose.rate
    return dose.duration if isinstance(dose.duration, float) else 0.0


def _options(given: Any, name: str, least: float = 1e-12) -> list[float]:
    """Distinct numbers, in the order given."""
    values = [] if given is None else arguments.floats(given, name).ravel().tolist()
    limits.check(len(values), MOST_CANDIDATES, name)
    if values and min(values) < least:
        raise PkpredError(f"{name} has {min(values):g}; each must be {'positive' if least else '0 or more'}")
    return list(dict.fromkeys(values))


def _last_route(records: Records, before: float) -> tuple[dict[str, Any], Any]:
    """How the last dose was given, and into which compartment."""
    dosed = np.flatnonzero(records.amount > 0)
    if not len(dosed):
        return {}, None
    earlier = dosed[records.time[dosed] < before]
    i = earlier[-1] if len(earlier) else dosed[0]
    rate, compartment = float(records.rate[i]), records.compartment[i] or None
    if rate < 0:
        return {"rate" if rate == -1 else "duration": "model"}, compartment
    duration = float(records.amount[i] / rate if rate else records.duration[i])
    return {"duration": duration} if duration else {}, compartment


def _check_nothing_runs(records: Records, begins: float) -> None:
    """A recorded infusion runs to its end, so candidates that start during it would come on top of it."""
    if running := running_infusion(records, begins):
        raise PkpredError(
            f"{records.place(running[0])}: this infusion runs until {time_text(records, running[1])}, and every "
            f"candidate from {time_text(records, begins)} would be added to it. Start when it ends, or record "
            "only the part that is given before the change"
        )


def recommend(
    posterior: AnyPosterior,
    target: Any,
    *,
    start: Any,
    amounts: Any = None,
    intervals: Any = None,
    durations: Any = None,
    continuous: Any = None,
    loading: Any = None,
    hold: int = 0,
    max_dose: float | None = None,
    max_daily: float | None = None,
    max_rate: float | None = None,
    count: int | None = None,
    compartment: str | int | None = None,
    window: Any = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: Any = None,
) -> Recommendation:
    """The regimen most likely to meet a target, of all combinations of amounts, intervals and durations.

    If no candidate meets the constraints, ``.regimen`` is None and ``.statement`` says so.

    Parameters
    ----------
    target
        A `Target`, its dict or its text, or the name of one of the model's targets.
    start
        When the next dose is due. Recorded doses from then on are replaced.
    amounts, intervals, durations
        One number or several of each; a duration of 0 is a bolus or an oral dose. By default doses are given
        like the last recorded one, but no faster than ``max_rate``.
    continuous
        Rates of continuous infusion to try, as amount per time.
    loading
        Amounts to try as a larger first dose, as well as none.
    hold
        Also try leaving out the first doses, up to this many.
    max_dose, max_daily, max_rate
        Limits on one dose, on the mean maintenance amount per day, and on the rate of an infusion.
    count, compartment
        Those of each `Regimen`. The default compartment is that of the last recorded dose.

    The other arguments are those of `compare`.
    """
    model, records = check_posterior(posterior).model, posterior.records
    aim = as_target(target, model, window, from_start)
    most_dose, most_rate, most_daily = (
        math.inf if limit is None else arguments.between(limit, name, 1e-12)
        for name, limit in (("max_dose", max_dose), ("max_rate", max_rate), ("max_daily", max_daily))
    )
    sizes, gaps = np.array(_options(amounts, "amounts", 0)), _options(intervals, "intervals")
    rates, lengths = np.array(_options(continuous, "continuous")), _options(durations, "durations", 0)
    if bool(len(sizes)) != bool(gaps) or not (gaps or len(rates)):
        raise PkpredError("recommend needs amounts and intervals, or rates as continuous=")
    begins = start_of(Regimen(0, start=start), records)
    last_route, last_compartment = _last_route(records, begins)
    search = _Search(
        start, records, count, last_compartment if compartment is None else compartment,
        [amount for amount in _options(loading, "loading", 0) if amount],
        int(hold) if isinstance(hold, bool) else arguments.whole(hold, "hold", least=0),
        most_dose, most_rate, most_daily / day_length(model.units.time),
    )  # fmt: skip
    if any(each.span for each in place(aim, records, begins, output)):
        _check_nothing_runs(records, begins)
    elif search.loading or search.hold:
        raise PkpredError(
            "a loading dose or a held dose makes no difference at steady state; "
            "give a window, such as window=(0, 24) with from_start=True"
        )
    routes: list[dict[str, Any]] = [{"duration": length} for length in lengths] or [last_route]
    shapes = (len(gaps) * len(routes) * len(sizes) + len(rates)) * (1 + len(search.loading) + search.hold)
    limits.check(shapes, MOST_CANDIDATES, "candidate regimens")

    found = list(search.continuous(rates, routes[0])) if len(rates) else []
    for every in gaps:
        for route in routes:
            usual = route.get("duration", 0.0)
            if max_rate is None or usual == "model" or "rate" in route:
                found += search.intermittent(sizes, every, route)
                continue
            too_fast = sizes > most_rate * usual * _SLACK
            found += search.intermittent(sizes[~too_fast], every, route)
            if not lengths:
                found += search.intermittent(sizes[too_fast], every, {"rate": most_rate})
    return Recommendation.of(
        posterior, _families(found, search), aim, output,
        seed=seed, threads=threads, adherence=adherence, covariates=covariates,
    )  # fmt: skip


def _families(found: list[tuple[Plan, Regimen, np.ndarray]], search: _Search) -> list[Family]:
    """Number the candidates. An amount of 0 is one candidate, whatever the interval."""
    kept = [(lead, unit, sizes[sizes > 0]) for lead, unit, sizes in found if sizes.any()]
    if not all(sizes.all() for _, _, sizes in found):
        kept.insert(0, ((), Regimen(0, start=search.start), np.zeros(1)))
    if not kept:
        raise PkpredError(
            "no candidate is left: each exceeds max_dose, max_daily or max_rate, or outlasts its interval"
        )
    families, first = [], 0
    for lead, unit, sizes in kept:
        families.append(Family(lead, unit, sizes, np.arange(first, first + len(sizes))))
        first += len(sizes)
    return families
