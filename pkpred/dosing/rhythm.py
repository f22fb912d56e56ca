"""When doses are given: the cycle of intervals that a list of them proves.

Any run of gaps that was seen twice in a row is a candidate. Each is laid over the doses from the last one back. It
gains by every gap that it foretells, the more the closer, and loses by a dose that is missed or extra. So a cycle
outlives the slips of a real chart, and Monday, Wednesday and Friday are not taken for every 48 h. A longer cycle
must gain enough to pay for its length, and for the change of regimen if it explains only the later doses.
Where times are exact, two rounds at the end of the records settle it.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from pkpred.dosing.given import GivenDose
from pkpred.records.cycles import shortest, turned, turns

Intervals = tuple[float, ...]

# Shares of an interval.
_EXACT = 1e-6
_EARLY = 0.19  # gaps that differ by less are alike; one a fifth shorter is another regimen
_LATE = 0.3  # likewise, for one a third longer
_ROUNDING = (0.08, 0.15)  # the least and the most that a charted interval may be moved to make it round
_ROUND_HOURS = (168, 24, 12, 2, 1, 0.25)

# Gains and costs, as logarithms of odds. A gap that is just as foretold gains 2.5, and one a quarter off nothing.
_SLIP = 2.0  # for a missed or extra dose, and for a pause twice that
_INTERVAL = 2.5  # for each further interval of a cycle; once only, for a daily or weekly one
_CHANGE = 5.0

_LONGEST_PAUSE = 64  # turns; a course that resumes after more is a new one


class Rhythm(NamedTuple):
    """When doses are given.

    Attributes
    ----------
    intervals : one cycle of them, beginning with that which follows the last dose.
    slots : the dose of each turn so far, or None where it was left out. Extra doses have no turn.
    """

    intervals: Intervals
    slots: list[GivenDose | None]


class Overlay(NamedTuple):
    """A cycle of intervals, laid over the gaps between doses from the last one back.

    Attributes
    ----------
    steps : for each gap, how many turns it goes back; 0 where it leads to an extra dose.
    deviations : how much longer each gap is than the interval of its turn, as a share of that.
    gains : the sum so far at each gap, less the cost of the cycle.
    seen : for each interval, the gaps that stood for just that one, the latest first.
    """

    intervals: Intervals
    steps: list[int]
    deviations: list[float]
    gains: list[float]
    seen: list[list[float]]

    @property
    def reach(self) -> int:
        """How many of the last gaps the cycle explains."""
        return self.gains.index(max(self.gains)) + 1

    def disproves(self, other: "Overlay") -> bool:
        """Say whether the gaps end in two exact rounds of this cycle, which the other plainly does not fit."""
        count = 2 * len(self.intervals)
        is_exact = sum(abs(deviation) <= _EXACT for deviation in self.deviations[:count]) == count
        return is_exact and max(map(abs, other.deviations[:count])) > _EARLY / 2

    def beats(self, other: "Overlay") -> bool:
        """Say whether this cycle gains more than another over the gaps that it explains.

        It pays for a change of regimen if the other reaches further back.
        """
        if self.disproves(other) or other.disproves(self):
            return self.disproves(other)
        change = _CHANGE if other.reach > self.reach else 0
        return max(self.gains) - change > max(other.gains[: self.reach])


def rhythm_of(doses: list[GivenDose], hour: float | None) -> Rhythm | None:
    """Return the rhythm that the doses prove. ``hour`` is in the model's unit of time, if that is known."""
    gaps = tuple(float(f"{later.time - earlier.time:.9g}") for earlier, later in pairwise(doses))
    is_loaded = all(dose.amount < doses[0].amount * (1 - _EXACT) for dose in doses[1:])
    overlay = _best_overlay(gaps, hour, is_loaded)
    if not overlay and len(doses) - is_loaded <= 2:
        interval = gaps and _opening_interval(doses[-2], doses[-1], hour)
        return Rhythm((interval,), list(doses)) if interval else None
    if overlay is None and not _are_equal(*doses[-2:]):  # the last may be a top-up
        overlay = _best_overlay(gaps[:-1], hour, is_loaded)
        if overlay and gaps[-1] >= overlay.intervals[0] / 2:
            return None
        doses = doses[:-1]
    if overlay is None:
        return None
    slots: list[GivenDose | None] = [doses[-1]]
    for back, step in enumerate(overlay.steps, 2):
        if step:
            slots += [*[None] * (step - 1), doses[-back]]
    return Rhythm(overlay.intervals, [*doses[: -1 - len(overlay.steps)], *reversed(slots)])


def _are_equal(one: GivenDose, other: GivenDose) -> bool:
    return math.isclose(one.amount, other.amount, rel_tol=_EXACT)


def _opening_interval(first: GivenDose, second: GivenDose, hour: float | None) -> float | None:
    """Return the interval of a course that has had just two doses, if they are equal and fit a daily schedule."""
    if hour is None or not _are_equal(first, second):
        return None
    intervals = (24 * hour / count for count in range(1, 5))
    return next(
        (near for near in intervals if abs(second.time - first.time - near) <= near * _ROUNDING[1]), None
    )


@lru_cache(maxsize=1024)
def _best_overlay(gaps: Intervals, hour: float | None, is_loaded: bool) -> Overlay | None:
    """Return the overlay of the cycle that explains the gaps best; None unless the last dose keeps to that cycle.

    A cycle that the last dose has left yields to any that is no longer, since the regimen may have changed.
    """
    if len(gaps) < 2:
        return None
    best = None
    is_best_in_step = False
    for intervals in dict.fromkeys(_candidates(gaps, hour, is_loaded)):
        is_in_step = _ends_in_step(gaps, intervals)
        if is_best_in_step and not is_in_step:
            continue
        overlay = _overlay(gaps, intervals, hour)
        if sum(map(_is_prompt, overlay.deviations)) < max(2, 2 * len(intervals) - 1):
            continue
        is_change = best and is_in_step and not is_best_in_step and len(intervals) <= len(best.intervals)
        if best is None or is_change or overlay.beats(best):
            best = overlay
            is_best_in_step = is_in_step
    return best if is_best_in_step else None


def _candidates(gaps: Intervals, hour: float | None, is_loaded: bool) -> Iterator[Intervals]:
    """Yield the cycles that were seen twice, the shortest first, in each way that they may be turned.

    Each comes as all the doses show it, and then as just those two rounds do, since it may be new.
    """
    longest = 1 if _are_even(gaps) else (len(gaps) + 1) // 2
    for length in range(1, longest + 1):
        rounds = _two_rounds(gaps, length) or _opening_rounds(gaps, length, hour, is_loaded)
        if not rounds or (length > 1 and not _stands_out(rounds, length)):
            continue
        cycle = _prescribed_cycle([list(rounds[turn::length]) for turn in range(length)], hour)
        if len(cycle) < length:
            continue
        for intervals in (turns(turned(cycle, turn)) for turn in range(length)):
            seen = _overlay(gaps, intervals, hour).seen
            if all(seen):
                yield _prescribed_cycle(seen, hour)
            yield intervals


def _stands_out(rounds: Intervals, length: int) -> bool:
    """Say whether the gaps differ much more within a round than from one round to the next."""
    scatter = max(abs(gap - rounds[earlier]) for earlier, gap in enumerate(rounds[length:]))
    return not _are_even(rounds) and max(rounds) - min(rounds) > 2 * scatter


def _are_even(gaps: Intervals) -> bool:
    return max(gaps) - min(gaps) < _EARLY / 2 * max(gaps)


def is_alike(one: float, other: float) -> bool:
    """Say whether two gaps may stand for the same interval."""
    return abs(one - other) < _EARLY * max(one, other)


def _two_rounds(gaps: Intervals, length: int) -> Intervals:
    """Return the latest gaps that go twice through a cycle of this length, if any do."""
    run = 0
    for first in range(len(gaps) - length - 1, -1, -1):
        run = run + 1 if is_alike(gaps[first], gaps[first + length]) else 0
        if run == length:
            return gaps[first : first + 2 * length]
    return ()


def _opening_rounds(gaps: Intervals, length: int, hour: float | None, is_loaded: bool) -> Intervals:
    """Return the gaps if they are just two rounds of a daily or weekly cycle, after any loading dose.

    Those show the gap between the rounds only once. It is trusted if it stands out, and fits the calendar.
    """
    if length < 2 or not min(gaps) or not 0 <= len(gaps) - (2 * length - 1) <= is_loaded:
        return ()
    rounds = gaps[1 - 2 * length :]
    is_repeated = all(map(is_alike, rounds, rounds[length:])) and not is_alike(min(rounds), max(rounds))
    return rounds if is_repeated and _may_fit_calendar(sum(rounds[:length]), hour) else ()


def _may_fit_calendar(period: float, hour: float | None) -> bool:
    """Say whether a period is about a day or a whole number of weeks, as any may be in an unknown unit."""
    hours = period / hour if hour else 24
    return abs(hours - 24) <= 2 or abs(hours - 168 * max(1, round(hours / 168))) <= 12


def _prescribed_cycle(seen: list[list[float]], hour: float | None) -> Intervals:
    """Return the cycle behind the charted gaps of each turn: the roundest that their scatter allows."""
    scatter = max(max(gaps) - min(gaps) for gaps in seen)
    intervals = [median(gaps) for gaps in seen]
    # Two equal gaps may be chance, but not where they are whole hours.
    is_exact = scatter <= _EXACT * max(intervals) and (
        len(seen[0]) > 2
        or all(round(interval / (hour or interval), 6).is_integer() for interval in intervals)
    )
    if hour and not is_exact:
        period = _round_time(sum(intervals), scatter, hour)
        intervals = [_round_time(interval, scatter, hour) for interval in intervals]
        if len(set(intervals)) > 1 and is_alike(sum(intervals) + max(intervals) - period, max(intervals)):
            intervals[intervals.index(max(intervals))] += period - sum(intervals)
    return turns(shortest([float(f"{interval:.10g}") for interval in intervals]))


def _round_time(time: float, scatter: float, hour: float) -> float:
    """Return the roundest time that the chart's ``scatter`` allows; or the time itself, if none is near."""
    margin = min(max(_ROUNDING[0] * time, 3 * scatter), _ROUNDING[1] * time)
    rounded = (round(time / (step * hour)) * step * hour for step in _ROUND_HOURS)
    return next((near for near in rounded if abs(near - time) <= margin), time)


def _is_prompt(deviation: float) -> bool:
    """Say whether a gap that is longer than its interval by this share still counts as on time."""
    return -_EARLY < deviation < _LATE


def _ends_in_step(gaps: Intervals, intervals: Intervals) -> bool:
    """Say whether the last dose was on time by the one before it, or else by the one before that.

    Where the last two gaps are even they may begin another regimen, so both must be on time.
    """
    last_two = (intervals * 2)[-2:]
    if abs(sum(gaps[-2:]) - sum(last_two)) < _EARLY * last_two[1]:
        return True
    are_prompt = [_is_prompt(gap / interval - 1) for gap, interval in zip(gaps[-2:], last_two, strict=True)]
    return are_prompt[1] and (are_prompt[0] or not _are_even(gaps[-2:]))


def _overlay(gaps: Intervals, intervals: Intervals, hour: float | None) -> Overlay:
    """Lay a cycle over the gaps until it no longer explains them. Each dose takes the nearest turn."""
    length = len(intervals)
    overlay = Overlay(intervals, [], [], [], [[] for _ in intervals])
    further = length - 1
    gain = highest = -_INTERVAL * (min(further, 1) if _may_fit_calendar(sum(intervals), hour) else further)
    turn = length - 1
    elapsed = 0.0
    for gap in reversed(gaps):
        elapsed += gap
        deviation = elapsed / intervals[turn] - 1
        backwards = intervals[turn::-1] + intervals[:turn:-1]
        step = 1 if _is_prompt(deviation) else nearest_turn(backwards, elapsed)
        if step == 1:
            overlay.seen[turn].append(elapsed)
            gain += math.log(0.25 / (0.02 + abs(deviation))) if abs(deviation) < 2 * _EARLY else -_SLIP
        else:
            gain -= _SLIP * min(abs(step - 1), 2)
        if step > _LONGEST_PAUSE or gain < highest - 2 * _CHANGE:
            break
        if step:
            turn = (turn - step) % length
            elapsed = 0.0
        highest = max(highest, gain)
        overlay.steps.append(step)
        overlay.deviations.append(deviation)
        overlay.gains.append(gain)
    return overlay


def nearest_turn(intervals: Intervals, elapsed: float) -> int:
    """Return how many of a cycle's intervals lead to the turn that is nearest to an elapsed time."""
    rounds, within = divmod(elapsed, sum(intervals))
    distances = [abs(within - time) for time in accumulate(intervals, initial=0.0)]
    return int(rounds) * len(intervals) + distances.index(min(distances))


def with_held(doses: list[GivenDose], times_held: list[float]) -> list[GivenDose]:
    """Return the doses with those that were held between them, as amounts of 0.

    A held dose that is close to a given one was only put off, and is left out.
    """
    turns_due = doses[:1]
    for earlier, later in pairwise(doses):
        times = [earlier.time, *(time for time in times_held if earlier.time < time < later.time), later.time]
        for before, time, after in zip(times, times[1:], times[2:], strict=False):
            if min(time - before, after - time) > (after - before) / 4:
                turns_due.append(later._replace(time=time, amount=0.0))
        turns_due.append(later)
    return turns_due
