"""What is doubtful about one subject's best candidate."""

from collections.abc import Callable, Iterator

import numpy as np

from pkpred.dosing.choice import NEAR_TIE, Choice
from pkpred.dosing.scoring import ABOVE, BELOW, WITHIN, clear_margin
from pkpred.dosing.target import worded
from pkpred.dosing.waiting import PROBABLY
from pkpred.errors import Finding, hint

Name = Callable[[int], str]  # of a candidate, or of a criterion
_FAR = 10


def without_steady_state(choice: Choice, subject: int, name: Name) -> Iterator[Finding]:
    """Report the candidates that exceed what can be eliminated in some draws."""
    unbounded = choice.scores.unbounded[subject]
    best = choice.best[subject]
    if unbounded.any():
        worst = int(unbounded.argmax())
        yield Finding(
            "no_steady_state",
            f"{np.count_nonzero(unbounded)} of the candidates exceed what can be eliminated in some draws, which "
            f"count as above every range: {100 * unbounded[worst]:.3g}% on {name(worst)}"
            + ("" if best is None else f", and {100 * unbounded[best]:.3g}% on the best"),
        )


def within_error(
    choice: Choice, subject: int, best: int, close: np.ndarray, name: Name, event: Name
) -> Iterator[Finding]:
    """Report what the Monte Carlo error leaves open: a rival to the best, or whether the best meets a bound.

    ``close`` marks the candidates that cannot be told from the best.
    """
    scores = choice.scores
    order = choice.order[subject]
    rivals = order[close[order]].tolist()
    if rivals and choice.target.enough is None:
        more = f", and {len(rivals) - 1} more" if len(rivals) > 1 else ""
        yield Finding("too_close", f"too close to call between {name(best)} and {name(rivals[0])}{more}")
    margins = clear_margin(scores.deviations.shape[-1]) * scores.mcse[subject, best, :, WITHIN]
    for k in np.flatnonzero(choice.slack[subject, best] < margins).tolist():
        yield Finding(
            "near_constraint",
            f"the best regimen meets the bound on P({event(k)}) by less than the Monte Carlo error can settle; "
            "fit with more draws",
        )


def off_target(choice: Choice, subject: int, best: int) -> Iterator[Finding]:
    """Report how the best candidate misses the aim: where that is judged, in its first interval, or if kept up."""
    judged = choice.scores.p[subject, best, 0]
    risk = choice.at_first.get(subject, 0.0)
    if judged[WITHIN] < PROBABLY:
        yield Finding(
            "target_unlikely",
            f"even the best regimen is within the range with probability {judged[WITHIN]:.2g}; "
            "other candidates, or another level, may do better",
        )
    direction = choice.direction(subject, choice.target)
    if judged[ABOVE] > PROBABLY and direction > 0:
        yield Finding("too_high", f"the best regimen is above the range with probability {judged[ABOVE]:.2f}")
    rates = choice.candidates[subject].dose_rates
    if rates[best] == rates.min() < rates.max() and not _guards_against_too_little(choice, subject):
        end = "upper" if choice.trend(subject, choice.target) < 0 else "lower"
        yield Finding(
            "no_lower_limit",
            f"the target has no {end} limit, so the lowest dose that was tried is the best, and it may be too little",
        )
    # Under an aim at steady state, a high first interval is no news if the dose itself is too high.
    is_steady = choice.candidates[subject].criteria[0].span is None
    if risk > max(PROBABLY, judged[ABOVE] + 0.2 if is_steady else 0):
        yield Finding(
            "high_at_first",
            f"after the recorded doses, the best regimen's first interval is too high with probability {risk:.2g}",
        )
    if_kept_up = choice.at_steady_state.get(subject, np.zeros(3))
    codes = ("fades", "accumulates") if direction < 0 else ("accumulates", "fades")
    for side, code, word in zip((ABOVE, BELOW), codes, ("above", "below"), strict=True):
        if if_kept_up[side] > max(PROBABLY, judged[side] + 0.2):
            yield Finding(
                code,
                f"the best regimen suits the window, but if it is kept up it ends {word} the range with "
                f"probability {if_kept_up[side]:.2g}; review it later, or add a constraint at steady state",
            )


def _guards_against_too_little(choice: Choice, subject: int) -> bool:
    """Say whether the aim or a constraint seeks what more drug gives, or forbids what less does."""
    for part in (choice.target, *choice.target.constraints):
        direction = choice.direction(subject, part)
        is_sought = part.at_most is None
        end_against_too_little = part.above if is_sought == (direction > 0) else part.below
        if not direction or end_against_too_little:
            return True
    return False


def at_the_ceiling(choice: Choice, subject: int, name: Name) -> Iterator[Finding]:
    """Report that the best passes a limit on exposure, or that a limit ruled out a better candidate."""
    best = choice.best[subject]
    p = choice.scores.p[subject, :, 0, WITHIN]
    merit = np.minimum(p, choice.target.enough or 1) * (choice.slack[subject].min(axis=1) >= 0)
    rival = int(np.lexsort((choice.candidates[subject].dose_rates, -merit))[0])
    is_rival_better = merit[rival] > (0 if best is None else merit[best] + NEAR_TIE)
    for ceiling, risks in zip(choice.ceilings, choice.risks[subject].T, strict=True):
        passed = risks.round(12) > ceiling.at_most
        if best is not None and passed[best]:
            yield Finding(
                "over_limit", f"the best regimen passes the model's limit on exposure, {worded(ceiling)}"
            )
        elif is_rival_better and passed[rival] and choice.practices[subject].binding:
            cause = (
                f"the limit on exposure, {worded(ceiling)}, rules out {name(rival)}, which meets the aim with "
                f"probability {p[rival]:.2f}"
            )
            yield Finding(
                "limited", cause + "; to replace the limit, give " + hint("max_exposure"), cause=cause
            )


def at_the_edge(choice: Choice, subject: int, best: int) -> Iterator[Finding]:
    """Report that the best has the largest or smallest dose that was tried, and that one beyond it may do better."""
    candidates = choice.candidates[subject]
    family, size = candidates.member(best)
    below, _, above = choice.scores.p[subject, best, 0]
    direction = choice.direction(subject, choice.target)
    if not direction:
        return
    edges = [("largest", np.max), ("smallest", np.min)]
    misses = [("below", below, above), ("above", above, below)]
    if direction < 0:  # a dose that is too small then leaves the measure above the range
        misses.reverse()
    for (word, edge), (side, miss, other) in zip(edges, misses, strict=True):
        if miss > max(2 * other, 0.25) and size == edge(candidates.sizes_like(family)):
            yield Finding(
                "edge_of_search",
                f"the best regimen has the {word} dose tried at its interval, and is still {side} the range "
                f"with probability {miss:.2g}",
            )


def far_from_the_range(choice: Choice, subject: int) -> list[str]:
    """Return a warning if every candidate is so far from the aim's range that its numbers may be in another unit."""
    aim = choice.target
    means = choice.scores.mean[subject][choice.candidates[subject].dose_rates > 0]
    means = means[np.isfinite(means)]  # one draw with no steady state makes a mean infinite
    if aim.is_share or not len(means) or choice.scores.p[subject, :, 0, WITHIN].max() > 0.01:
        return []
    if (aim.above or 0) / _FAR <= means.max() and means.min() <= _FAR * (aim.below or np.inf):
        return []
    return [f"every regimen misses {aim.event} by more than {_FAR} times; check the target's unit"]
