"""The share of a measure's variance that levels at each set of times are expected to remove.

After the levels, the measure's mean is a function of their results: the one that leaves the least squared error. So it
is found by least squares over the draws, as a polynomial in a score of each result. That has a few dozen terms, where
the combinations of three results' classes would outnumber the draws.

Least squares needs only moments: means of products of the measure and of powers of the scores. Given a draw the results
are independent, so each moment is a weighted sum of products of single times' powers, and all sets share those.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import NormalDist

import numpy as np

from pkpred import limits
from pkpred.display import counted
from pkpred.dosing.products import product
from pkpred.dosing.scoring import batch_count, deviations_of
from pkpred.errors import PkpredError, hint
from pkpred.forecasting.distribution import chances_below, correlated_values
from pkpred.forecasting.predictions import Predictions

_DEGREES = {1: 4, 2: 7, 3: 5, 4: 4}  # of the polynomial, by the number of samples
_MOST_SETS = 20_000
_MOST_WORK = 500_000_000  # sets × draws
# Correlated residuals are simulated, several times for each draw, up to this many results and this much work.
_SIMULATED = 65_536
_SIMULATED_WORK = 10_000_000
_MOST_BATCHES = 16
_PIECE = 128  # draws that one product of matrices sums over
_RIDGE = 1e-11  # so that terms may coincide, as where every result is below the limit
# A future level falls in one of 80 classes, whose edges are about evenly spaced in normal quantiles.
_EDGES = np.linspace(-3.3, 3.3, 79)
_KNOTS = _EDGES[::13]  # where the edges are exact quantiles


@dataclass(frozen=True, eq=False)
class Gains:
    """What each of the ``sets`` (sets, samples), which index the times, tells about a measure whose SD is ``sd``.

    ``reduction`` (sets,) is the share of the variance expected to go; ``deviations`` (sets, batches) give its error.
    """

    sets: np.ndarray
    sd: float
    reduction: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True, eq=False)
class _Polynomial:
    """Which moments a polynomial's least squares needs, and where each is.

    Attributes
    ----------
    steps : for each sample, (products, powers) whether each product so far is needed times each power of its score.
        The first two products are 1 and the measure, and the means of the last ones are the moments.
    gram : (terms, terms) the moment that is the mean of two terms' product.
    with_measure : (terms,) the moment that is the mean of a term times the measure.
    """

    highest_power: int
    steps: list[np.ndarray]
    gram: np.ndarray
    with_measure: np.ndarray


@cache
def _polynomial(samples: int) -> _Polynomial:
    """Lay out the moments that a polynomial in so many samples needs.

    The measure counts as a power of the polynomial's degree, so that one limit on the total power holds for them all.
    """
    degree = _DEGREES[samples]
    products: list[tuple[int, ...]] = [(0,), (degree,)]
    steps = []
    for _ in range(samples):
        steps.append(np.sum(products, axis=1)[:, None] + np.arange(2 * degree + 1) <= 2 * degree)
        products = [(*products[row], power) for row, power in np.argwhere(steps[-1])]
    exponents = np.array(products).T
    position = np.zeros(exponents.max(axis=1) + 1, int)
    position[tuple(exponents)] = np.arange(len(products))
    with_measure = np.flatnonzero(exponents[0])
    terms = exponents[1:, with_measure]
    return _Polynomial(2 * degree, steps, position[0][tuple(terms[:, None] + terms[..., None])], with_measure)


@dataclass(frozen=True, eq=False)
class _BatchedDraws:
    """One model's draws, arranged as (batches, pieces, draws). A weight of 0 pads each batch.

    Attributes
    ----------
    order : which draw stands in each place; or which of the ``results``, if there are any.
    results : (times, simulated) if the residuals are correlated. Each then stands for a draw with no residual.
    weighted : (batches, pieces, 2, draws) the weights, and those times the measure.
    squares : (batches,) the weighted sums of the measure's square.
    """

    order: np.ndarray
    results: np.ndarray | None
    weighted: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, source: Predictions, number: int, measure: np.ndarray, simulated: int) -> "_BatchedDraws":
        """Arrange the draws of one model, with up to ``simulated`` results if its residuals are correlated."""
        branch = source.scenario.branches[number]
        weighting = branch.draws.weighting
        draws = np.arange(weighting.draws).repeat(max(simulated // weighting.draws, 1))
        results = correlated_values(source.measured_parts[number], draws) if simulated else None
        if results is None:
            draws = np.arange(weighting.draws)
        labels = draws
        batches = min(batch_count(weighting), _MOST_BATCHES)
        if len(weighting.labels):
            labels = weighting.labels.repeat(np.diff(weighting.bounds))[draws]
        elif weighting.exact and results is not None:
            labels = np.arange(len(draws))
            batches = _MOST_BATCHES
        sizes = np.bincount(labels % batches, minlength=batches)
        pieces = math.ceil(sizes.max() / _PIECE)
        places = np.arange(pieces * math.ceil(sizes.max() / pieces)).reshape(pieces, -1)
        filled = places < sizes[:, None, None]
        order = np.zeros(filled.shape, int)
        order[filled] = np.argsort(labels % batches, kind="stable")
        weights = filled * weighting.weights[0, draws[order]]
        weights *= branch.shares[0] / weights.sum()
        values = measure[draws[order]]
        weighted = np.stack([weights, weights * values], axis=2)
        return cls(order, results, weighted, (weights * values**2).sum(axis=(1, 2)))

    def deviations(self, sums: np.ndarray) -> np.ndarray:
        """Turn each batch's sums (..., batches) into the deviations of their total."""
        weights = self.weighted[:, :, 0].sum(axis=(1, 2))
        return deviations_of(sums, weights / max(weights.sum(), 1e-300), exact=len(weights) == 1)


def check_work(times: int, samples: int, draws: int) -> None:
    """Refuse a search through more sets than the limits allow."""
    limits.check(samples, max(_DEGREES), "samples to choose")
    if samples > times:
        raise PkpredError(
            f"samples is {samples}, with {counted(times, 'time')} to choose from; give more " + hint("times")
        )
    remedy = "give fewer " + hint("times")
    sets = math.comb(times, samples)
    limits.check(sets, _MOST_SETS, f"sets of {samples} among {times:,} times", remedy)
    limits.check(sets * draws, _MOST_WORK, "sets of times × draws", remedy)
    if samples > 1:
        limits.check_values(times * draws * (2 * _DEGREES[samples] + 1), "times × draws × powers", 2, remedy)


def expected_gains(source: Predictions, values: Sequence[np.ndarray], samples: int) -> Gains:
    """Judge every set of ``samples`` of the source's times, for a measure with ``values`` in each model's draws."""
    weights = [branch.shares[0] * branch.draws.weighting.weights[0] for branch in source.scenario.branches]
    mean = sum(draw_weights @ draw_values for draw_weights, draw_values in zip(weights, values, strict=True))
    sd = math.sqrt(
        sum(
            draw_weights @ (draw_values - mean) ** 2
            for draw_weights, draw_values in zip(weights, values, strict=True)
        )
    )
    if sd <= 1e-12 * abs(mean):
        raise PkpredError(
            "the target's measure is the same in every draw, so no level can tell more about it"
        )
    measures = [(draw_values - mean) / sd for draw_values in values]
    count = source.times.size
    # One result has no other to be correlated with.
    simulated = 0 if samples == 1 else min(_SIMULATED, _SIMULATED_WORK // math.comb(count, samples))
    models = [
        _BatchedDraws.of(source, number, draw_values, simulated)
        for number, draw_values in enumerate(measures)
    ]
    polynomial = _polynomial(samples)
    powers = _score_powers(source, weights, measures, models, polynomial.highest_power)
    sets = []
    reductions = []
    deviations = []
    for next_sets, sums in _moments(polynomial, models, powers):
        reduction, spread = _least_squares(polynomial, models, sums)
        sets += next_sets
        reductions.append(reduction)
        deviations.append(spread)
    return Gains(np.array(sets), sd, np.concatenate(reductions), np.vstack(deviations))


def _score_powers(
    source: Predictions,
    weights: Sequence[np.ndarray],
    measures: Sequence[np.ndarray],
    models: Sequence[_BatchedDraws],
    highest: int,
) -> Iterator[list[np.ndarray]]:
    """Yield, for each time, each model's expected powers (batches, pieces, powers, draws) of the result's score."""
    knots = source.measured.quantile([NormalDist().cdf(z) for z in _KNOTS]).value.T
    terms = [
        np.array([part_weights, part_weights * part_values])
        for part_weights, part_values in zip(weights, measures, strict=True)
    ]
    below = [np.empty((len(_EDGES), len(part_values))) for part_values in measures]
    for time, limit in enumerate(source.limits):
        edges = np.fmax(np.interp(_EDGES, _KNOTS, knots[time]), limit)  # all results below it read alike
        for part, chances in zip(source.measured_parts, below, strict=True):
            chances_below(part, time, edges, chances)
        sums = sum(
            np.vecdot(part_values[:, None], part_weights)
            for part_values, part_weights in zip(below, terms, strict=True)
        )
        scores = _class_scores(*np.diff(sums, axis=0, prepend=[[0, 0]], append=[[1, 0]]).T)
        powers = np.vander(scores, highest + 1, increasing=True).T
        by_model = []
        for model, chances in zip(models, below, strict=True):
            if model.results is None:  # summed by parts; the power 0 is 1 in every class
                expected = np.ones((len(powers), chances.shape[1]))
                np.add(powers[1:, -1:], product(powers[1:, :-1] - powers[1:, 1:], chances), out=expected[1:])
            else:
                expected = powers[:, np.searchsorted(edges, model.results[time], "right")]
            by_model.append(expected.take(model.order, axis=1).transpose(1, 2, 0, 3))
        yield by_model


def _class_scores(shares: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Give each class of result a score, from its probability and its weighted sum of the measure.

    The score rises with the result's rank, and faster where the measure's mean moves. A polynomial can then follow
    a step, as between subpopulations, and a long tail.
    """
    possible = shares > 1e-9
    means = sums[possible] / shares[possible]
    ranks = (shares.cumsum() - shares / 2)[possible]
    rising = 2 * ranks + np.abs(np.diff(means, prepend=means[0])).cumsum()
    scores = np.zeros(len(shares))
    scores[possible] = rising - shares[possible] @ rising
    return scores


def _moments(
    polynomial: _Polynomial, models: Sequence[_BatchedDraws], powers: Iterator[list[np.ndarray]]
) -> Iterator[tuple[list[tuple[int, ...]], list[np.ndarray]]]:
    """Yield sets that differ only in their last time, with each model's sums (sets, moments, batches) for them."""
    *leading, last = polynomial.steps

    def summed(products: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Return one model's sums of some products times the powers of each later time."""
        all_sums = product(products, later.swapaxes(2, 3)).sum(axis=1)
        return all_sums.reshape(len(all_sums), len(last), -1, last.shape[1]).transpose(2, 1, 3, 0)[:, last]

    if not leading:  # a single sample's powers need not be kept
        weighted = [model.weighted for model in models]
        by_time = [list(map(summed, weighted, of_time)) for of_time in powers]
        yield [(time,) for time in range(len(by_time))], list(map(np.concatenate, zip(*by_time, strict=True)))
        return
    powers_by_time = list(powers)
    count = len(powers_by_time)
    stacked = [np.concatenate(parts, axis=2) for parts in zip(*powers_by_time, strict=True)]
    for earlier_times in combinations(range(count - 1), len(leading)):
        start = earlier_times[-1] + 1
        sums = []
        for number, model in enumerate(models):
            products = model.weighted
            for time, needed in zip(earlier_times, leading, strict=True):
                products = _multiplied(products, powers_by_time[time][number], needed)
            sums.append(summed(products, stacked[number][:, :, start * last.shape[1] :]))
        yield [(*earlier_times, time) for time in range(start, count)], sums


def _multiplied(products: np.ndarray, powers: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Multiply each of the products (..., rows, draws) by those of the powers (..., powers, draws) that are needed."""
    counts = needed.sum(axis=1)
    out = np.empty((*products.shape[:2], counts.sum(), products.shape[3]))
    for row, (count, end) in enumerate(zip(counts, counts.cumsum(), strict=True)):
        np.multiply(products[:, :, row, None], powers[:, :, :count], out=out[:, :, end - count : end])
    return out


def _least_squares(
    polynomial: _Polynomial, models: Sequence[_BatchedDraws], sums: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of the variance that each set's polynomial explains, and its deviations (sets, batches).

    A fit explains some of its own draws' noise too. The batches' gradients show how much, as in Takeuchi's
    criterion, and that is taken off.
    """
    moments = np.sum([part.sum(axis=-1) for part in sums], axis=0)
    batches = max(len(model.order) for model in models)
    spread = np.zeros((*moments.shape, batches))
    spread_of_squares = np.zeros(batches)
    for model, part in zip(models, sums, strict=True):
        spread[..., : len(model.order)] += model.deviations(part)
        spread_of_squares[: len(model.order)] += model.deviations(model.squares)
    gram = moments[:, polynomial.gram]
    terms = np.arange(len(polynomial.gram))
    gram[:, terms, terms] += _RIDGE * (gram[:, terms, terms] + 1)
    with_measure = moments[:, polynomial.with_measure]
    coefficients = np.linalg.solve(gram, with_measure[..., None])[..., 0]
    explained = np.vecdot(coefficients, with_measure)

    fitted = np.zeros((len(gram), len(terms), moments.shape[1]))  # from moments to each term times the fit
    fitted[:, terms[:, None], polynomial.gram] = coefficients[:, None]
    spread_with_measure = spread[:, polynomial.with_measure]
    gradients = spread_with_measure - fitted @ spread
    excess = (gradients * np.linalg.solve(gram, gradients)).sum(axis=1)
    deviations = (coefficients[:, None] @ (spread_with_measure + gradients))[:, 0]
    deviations -= explained[:, None] * spread_of_squares + excess - excess.mean(axis=1, keepdims=True)
    return (explained - excess.sum(axis=1)).clip(0, 1), deviations
