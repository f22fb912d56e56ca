"""The probabilities of a target's ranges under many candidates, on shared draws (src/forecasting/tally.pxi)."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.dosing.candidates import Candidates, Family
from pkpred.dosing.measures import has_plain_error, limits_of, measure, measured_chances
from pkpred.dosing.steady_areas import families_by_route
from pkpred.dosing.sums import Untraceable
from pkpred.dosing.superposition import Lines, Superposition
from pkpred.dosing.target import LEVELS, Target
from pkpred.dosing.windows import AUC, WindowedBranch
from pkpred.engine.plans import once_each
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.weighting import Weighting

BELOW, WITHIN, ABOVE, VALUE = range(4)
NEGLIGIBLE = 1e-6  # a share of draws without a steady state that a mean leaves out
_ONE_SIZE = np.zeros(1)


def batch_count(weighting: Weighting) -> int:
    """Return the number of batches that draws are split into, whose spread gives the Monte Carlo error."""
    if len(weighting.labels):
        return int(weighting.labels.max()) + 1
    return 1 if weighting.exact else min(kernels.INDEPENDENT_BATCHES, weighting.draws)


def tally(
    weighting: Weighting, lines: Lines, sizes: np.ndarray, low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    """Sum the weights of the draws whose measure is BELOW, WITHIN and ABOVE a range, and its weighted finite VALUE.

    The result is (subjects, sizes, 4, batches).
    """
    if lines.then:
        return np.stack([tally_values(weighting, lines.at(size), low, high) for size in sizes], axis=1)
    fixed, slopes = (None if part is None else np.ascontiguousarray(part) for part in lines[:2])
    rows = len(fixed if slopes is None else slopes)  # type: ignore[arg-type]
    sums = np.zeros((rows, sizes.shape[-1], 4, batch_count(weighting)))
    kernels.tally(
        fixed,
        slopes,
        np.atleast_2d(sizes),
        weighting.weights,
        weighting.bounds,
        weighting.labels,
        low,
        high,
        sums,
    )
    return sums


def tally_values(weighting: Weighting, values: np.ndarray, *limits: float) -> np.ndarray:
    """Return the sums (subjects, 4, batches) of `tally` for a measure with these values (subjects, draws)."""
    return tally(weighting, Lines(values[:, None], None), _ONE_SIZE, *limits)[:, 0]


def deviations_of(sums: np.ndarray, weights: np.ndarray, exact: bool) -> np.ndarray:
    """Return deviations whose norm is a mean's Monte Carlo error, from each batch's sum and weight (..., batches).

    The deviations of two means on the same draws subtract, which gives the error of their difference.
    """
    count = sums.shape[-1]
    # As in src/forecasting/summaries.pxi: the SD of a Student t, which allows for there being few batches.
    scale = 0.0 if exact else (count / max(count - 3, 1)) ** 0.5
    return (sums - sums.sum(axis=-1, keepdims=True) * weights) * scale


def clear_margin(batches: int) -> float:
    """Return how many Monte Carlo errors a difference must exceed to be clear: Student's 97.5% point, in its SDs."""
    df = max(batches - 1, 1)
    return (1.96 + 2.37 / df + 3.2 / df**2) * (max(df - 2, 1) / df) ** 0.5


@dataclass(frozen=True, eq=False)
class Scores:
    """The probabilities of each candidate's criteria, of which the aim is the first and the constraints follow.

    Attributes
    ----------
    p : (subjects, candidates, criteria, 3): the probabilities BELOW, WITHIN and ABOVE each range.
    deviations : (subjects, candidates, criteria, 3, batches); see `deviations_of`.
    mean : (subjects, candidates) of the aim's measure; of the latent level if that is a measured one.
    unbounded : (subjects, candidates) the probability that there is no steady state.
    least_error : (subjects,) the weight of one draw, below which no error is; 0 if they are exact.
    """

    p: np.ndarray
    deviations: np.ndarray
    mean: np.ndarray
    unbounded: np.ndarray
    least_error: np.ndarray

    @cached_property
    def mcse(self) -> np.ndarray:
        spread = np.sqrt(np.vecdot(self.deviations, self.deviations))
        return np.maximum(spread, self.least_error[:, None, None, None])


def alike(candidates: Sequence[Candidates | None]) -> list[list[int]]:
    """Return groups of the subjects who can be scored together. Those with no candidates are in no group."""
    groups: dict[Hashable, list[int]] = {}
    for subject, of_subject in enumerate(candidates):
        if of_subject is not None:
            groups.setdefault(of_subject.shape if len(candidates) > 1 else None, []).append(subject)
    return list(groups.values())


def score_each(
    scenario: Scenario, candidates: Sequence[Candidates | None]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each subject that has candidates, with their probabilities (candidates, criteria, 3)."""
    for subjects in alike(candidates):
        their_candidates: list[Any] = [candidates[subject] for subject in subjects]
        yield from zip(subjects, score(scenario.pick(subjects), their_candidates).p, strict=True)


def score(scenario: Scenario, candidates: Sequence[Candidates]) -> Scores:
    """Score the candidates of subjects who are `alike`, averaged over the scenario's models."""
    shape = (len(candidates), len(candidates[0]), len(candidates[0].criteria), 3)
    p = np.zeros(shape)
    mean = np.zeros(shape[:2])
    unbounded = np.zeros(shape[:2])
    unbounded_aim = np.zeros(shape[:2])
    inverse_ess = np.zeros(shape[0])
    deviations = np.zeros((*shape, max(batch_count(branch.draws.weighting) for branch in scenario.branches)))
    for number, share_deviations in enumerate(scenario.batch.share_deviations()):
        branch = scenario.branches[number]
        if not branch.shares.any():
            continue
        weighting = branch.draws.weighting
        share = branch.shares[:, None]
        sums, unbounded_weights = _tallies(scenario, number, candidates)
        chances = sums[:, :, :, :VALUE]
        spread = deviations_of(chances, chances[:, :1, :1].sum(axis=3, keepdims=True), weighting.exact)
        p += share[..., None, None] * chances.sum(axis=-1)
        deviations[..., : spread.shape[-1]] += share[..., None, None, None] * spread
        if share_deviations.any():
            deviations[..., : share_deviations.shape[1]] += (
                chances.sum(axis=-1, keepdims=True) * share_deviations[:, None, None, None]
            )
        mean += share * sums[:, :, 0, VALUE].sum(axis=-1)
        unbounded += share * unbounded_weights.max(axis=2)
        unbounded_aim += share * unbounded_weights[..., 0]
        inverse_ess += 0 if weighting.exact else branch.shares**2 / weighting.ess
    if not candidates[0].criteria[0].target.is_share:
        mean[unbounded_aim > NEGLIGIBLE] = np.inf
    return Scores(np.abs(p.round(12)), deviations, mean, unbounded, inverse_ess / (1 + 2 * inverse_ess))


def _tallies(
    scenario: Scenario, model: int, candidates: Sequence[Candidates]
) -> tuple[np.ndarray, np.ndarray]:
    """Return one model's sums (subjects, candidates, criteria, 4, batches), and its weight that has no steady state."""
    first = candidates[0]
    weighting = scenario.branches[model].draws.weighting
    sums = np.zeros((len(candidates), len(first), len(first.criteria), 4, batch_count(weighting)))
    unbounded = np.zeros(sums.shape[:3])
    by_window: dict[Any, dict[int, Target]] = {}  # the criteria that one simulation serves
    for k, criterion in enumerate(first.criteria):
        by_window.setdefault((criterion.span, criterion.output), {})[k] = criterion.target
    for targets in by_window.values():
        _tally_window(scenario, model, candidates, targets, sums, unbounded)
    return sums, unbounded


def _tally_window(
    scenario: Scenario,
    model: int,
    candidates: Sequence[Candidates],
    targets: dict[int, Target],
    sums: np.ndarray,
    unbounded: np.ndarray,
) -> None:
    """Fill in the results of `_tallies` for the ``targets``, by criterion, that share a window and an output.

    Each family takes the quickest way that is right for it: an area at steady state follows from the dose rate; other
    measures from the sum of two curves, or from a straight line in the size; and what is left from a walk for each
    member.
    """
    first = candidates[0]
    branch = scenario.branches[model]
    output = branch.cohort.model.output_index(first.criteria[min(targets)].output)
    branch = dataclasses.replace(branch, output=output)
    spans = [of_subject.criteria[min(targets)].span for of_subject in candidates]
    superposition = Superposition(scenario, branch, spans, list(targets.values()))
    most_sizes = max(len(family.sizes) for family in first.families)
    if len(candidates) > 1 and most_sizes >= superposition.fewest_traced:
        for subject, of_subject in enumerate(candidates):  # a curve is traced for one subject at a time
            alone = slice(subject, subject + 1)
            _tally_window(
                scenario.pick([subject]), model, [of_subject], targets, sums[alone], unbounded[alone]
            )
        return
    areas = {k: target for k, target in targets.items() if target.measure in ("auc", "average")}
    by_rate: set[int] = set()  # the families whose areas follow from their dose rates
    if areas and spans[0] is None:
        by_rate = _tally_steady_areas(superposition, candidates, areas, sums)
    if len(by_rate) == len(first.families):  # no other walk need find an area
        targets = {k: target for k, target in targets.items() if k not in areas}
        superposition = Superposition(scenario, branch, spans, list(targets.values()))
    ordered = dict(sorted(targets.items(), key=lambda pair: _walk_order(pair[1])))
    can_trace = True
    for number, family in enumerate(first.families):
        left = {k: target for k, target in ordered.items() if not (number in by_rate and k in areas)}
        if not left:
            continue
        families = [of_subject.families[number] for of_subject in candidates]
        least_sizes: dict[int, np.ndarray] = {}
        if family.adds_up(first.planner, steady=spans[0] is None):
            if can_trace and len(family.sizes) >= superposition.fewest_traced:
                try:
                    left = _tally_sums(superposition, families, left, sums, unbounded, traces=True)
                except Untraceable:
                    can_trace = False  # other families would only try in vain
            left, least_sizes = _tally_lines(superposition, families, left, sums)
            if left and all(target.measure in LEVELS for target in left.values()):
                left = _tally_sums(superposition, families, left, sums, unbounded, traces=False)
        if left:
            _tally_walks(superposition, families, left, least_sizes, sums, unbounded)


def _tally_lines(
    superposition: Superposition, families: Sequence[Family], targets: dict[int, Target], sums: np.ndarray
) -> tuple[dict[int, Target], dict[int, np.ndarray]]:
    """Fill in the measures that are straight lines in a family's size, and return the targets that are left.

    A target is also left if its lines fail for the smaller sizes. The second result has, for each of those, every
    subject's least size for which they hold.
    """
    family = families[0]
    weighting = superposition.branch.draws.weighting
    left = dict(targets)
    least_sizes = {}
    for k, target in targets.items():
        lines = superposition.lines(families, target)
        if lines is None:
            continue
        sums[:, family.positions, k] = tally(weighting, lines, family.sizes, *limits_of(target))
        if lines.least_size is None or lines.least_size.max() <= family.sizes.min():
            del left[k]
        else:
            least_sizes[k] = lines.least_size[:, 0]
    return left, least_sizes


def _tally_walks(
    superposition: Superposition,
    families: Sequence[Family],
    targets: dict[int, Target],
    least_sizes: dict[int, np.ndarray],
    sums: np.ndarray,
    unbounded: np.ndarray,
) -> None:
    """Fill in a family's results by a walk for each member. A target with ``least_sizes`` needs only the smaller."""
    family = families[0]
    no_least_size = np.full(len(families), np.inf)
    for member, position in enumerate(family.positions.tolist()):
        windowed = None
        for k, target in targets.items():
            subjects = family.sizes[member] < least_sizes.get(k, no_least_size)
            if subjects.any():
                windowed = windowed or superposition.walked(families, member)
                sums[subjects, position, k] = _tally_measure(windowed, target)[subjects]
                unbounded[:, position, k] = _unbounded_weight(windowed)


def _tally_steady_areas(
    superposition: Superposition,
    candidates: Sequence[Candidates],
    targets: dict[int, Target],
    sums: np.ndarray,
) -> set[int]:
    """Fill in the areas that follow from the dose rate alone, and return the numbers of those families."""
    served: set[int] = set()
    for numbers in families_by_route(superposition.branch, candidates):
        windowed = superposition.walked(
            [of_subject.families[numbers[0]] for of_subject in candidates], 0, frozenset({AUC})
        )
        windowed.window()
        if np.any(windowed.unbounded):
            continue
        positions = np.concatenate([candidates[0].families[number].positions for number in numbers])
        rates = np.array([of_subject.dose_rates[positions] for of_subject in candidates])
        # Candidates with equal rates are tallied once.
        columns = [column.tobytes() for column in rates.T]
        firsts, places = np.unique(once_each(columns, int), return_inverse=True)
        ratios = np.ascontiguousarray(rates[:, firsts] / rates[:, :1])
        for k, target in targets.items():
            lines = Lines(None, measure(windowed, target)[:, None])
            tallies = tally(superposition.branch.draws.weighting, lines, ratios, *limits_of(target))
            sums[:, positions, k] = tallies[:, places]
        served.update(numbers)
    return served


def _walk_order(target: Target) -> tuple[bool, ...]:
    """Return a key that sorts measures so that the walk for one also gives those after it.

    A time above a level comes first, then a trough, then the other exposures, and levels last.
    """
    return not target.is_share, target.measure != "trough", target.measure in LEVELS


def _tally_sums(
    superposition: Superposition,
    families: Sequence[Family],
    targets: dict[int, Target],
    sums: np.ndarray,
    unbounded: np.ndarray,
    *,
    traces: bool,
) -> dict[int, Target]:
    """Fill in what the sums of a family's curves give, and return the targets that are left."""
    left = targets
    for members, windowed in superposition.summed(families, traces=traces):
        left = {
            k: target
            for k, target in targets.items()
            if target.measure == "measured" and not has_plain_error(superposition.branch)
        }
        positions = families[0].positions[members]
        for k, target in targets.items():
            if k not in left:
                sums[:, positions, k] = _tally_measure(windowed, target).reshape(
                    len(sums), len(positions), 4, -1
                )
                unbounded[:, positions, k] = _unbounded_weight(windowed)[:, None]
    return left


def _unbounded_weight(windowed: WindowedBranch) -> np.ndarray:
    """Return the weight (subjects,) of the draws that have no steady state."""
    assert windowed.unbounded is not None
    return (windowed.unbounded * windowed.branch.draws.weighting.weights).sum(axis=1)


def _tally_measure(windowed: WindowedBranch, target: Target) -> np.ndarray:
    """Simulate a target's measure, and return its sums (subjects, 4, batches).

    A draw with no steady state is above any range that is sought, even one with no upper limit.
    """
    weighting = windowed.branch.draws.weighting
    if target.measure == "measured":
        values, below, above = measured_chances(windowed, target)
    else:
        values = measure(windowed, target)
        low, high = limits_of(target)
        if not np.any(windowed.unbounded):
            return tally_values(weighting, values, low, high)
        below, above = (values < low) * 1.0, (values > high) * 1.0
    if target.at_most is None:
        assert windowed.unbounded is not None
        below, above = np.where(windowed.unbounded, 0.0, below), np.where(windowed.unbounded, 1.0, above)
    return np.stack(
        [tally_values(weighting, part)[:, VALUE] for part in (below, 1 - below - above, above, values)],
        axis=1,
    )
