"""One subject's curve over a window, as polynomials that can be added and searched (src/forecasting/sweep.pxi).

The window is cut into panels wherever a dose starts or ends, or a covariate changes. Panels are then split until every
draw's values show that a polynomial fits. Nothing else is trusted: a corner that was not foreseen, such as each draw's
own lag, never fits, and then there is no curve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.polynomial import chebyshev

from pkpred._kernels import kernels
from pkpred.dosing.corners import corners_of
from pkpred.dosing.lone_amount import LoneAmount
from pkpred.dosing.products import product
from pkpred.engine.schedule import Schedule
from pkpred.engine.simulation import simulate_with_faults
from pkpred.forecasting.scenario import Branch, Scenario

FEWEST_DRAWS = 512  # with fewer, finding the panels takes longer than the walks that they spare
_NODES = kernels.PANEL_NODES
_MOST_VALUES = 2**24
_MOST_ROUNDS = 12  # of splitting, on the scouts
_MOST_WALKS = 4  # of all draws
# The last two terms of Chebyshev's series may be this share of rtol. The error is that of the next, which is far less.
_TAIL = 0.25
_LOOSEST_EXACT = 1e-6  # rtol, for a model that is solved exactly and so gains nothing from a looser one
_AREA_SLACK = 30  # those terms add less than this fraction of their size to an area, even at a corner
_FLOOR = 1e-5  # of a draw's highest value: a panel that is lower is held to the same absolute error as this


class Traceable(Protocol):
    """What `trace` needs of a `WindowedBranch`."""

    @property
    def scenario(self) -> Scenario: ...
    @property
    def branch(self) -> Branch: ...
    @property
    def first(self) -> np.ndarray: ...
    @property
    def last(self) -> np.ndarray: ...
    @property
    def doses(self) -> Sequence[Any] | None: ...
    def schedule(self, times: np.ndarray | None = None) -> Schedule: ...
    def read(self, times: np.ndarray) -> np.ndarray: ...


class Sought(NamedTuple):
    """Which exposures a sweep must find. It may leave the others meaningless."""

    area: bool = False
    peak: bool = False
    trough: bool = False


# Takes times to cut at. Returns a curve with edges there, and any fixed values to add on its panels; or else None.
Traced = Callable[[np.ndarray | None], tuple["Curve", np.ndarray | None] | None]


class _Basis(NamedTuple):
    """The ``nodes`` on [-1, 1], the matrix from values there to Chebyshev's ``series``, and the kernels' rows."""

    nodes: np.ndarray
    series: np.ndarray
    rows: np.ndarray


@cache
def _basis() -> _Basis:
    """Return the nodes and matrices that all panels share."""
    nodes = chebyshev.chebpts2(_NODES)
    series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    area = chebyshev.chebval(1, chebyshev.chebint(series, lbnd=-1))
    slopes = chebyshev.chebval(nodes, chebyshev.chebder(series)).T
    powers = np.zeros((_NODES, _NODES))
    for degree in range(_NODES):
        powers[: degree + 1, degree] = chebyshev.cheb2poly(np.eye(degree + 1)[degree])
    return _Basis(nodes, series, np.vstack([nodes, area, series[-2:], slopes, powers @ series]))


@dataclass(frozen=True, eq=False)
class Curve:
    """A curve's ``values`` (panels, nodes, draws) on the panels between ``edges`` (panels + 1,).

    A polynomial through each panel's nodes fits the curve to a relative ``tolerance``.

    The ``corners`` are those of the edges that were there before any panel was split.
    """

    edges: np.ndarray
    values: np.ndarray
    tolerance: float
    corners: np.ndarray

    def on(self, edges: np.ndarray) -> np.ndarray:
        """Return the curve's values on finer panels, whose ``edges`` include its own."""
        if len(edges) == len(self.edges):
            return self.values
        owners = self.edges.searchsorted(0.5 * (edges[:-1] + edges[1:])) - 1
        weights = self._weights(_node_times(edges[:-1], edges[1:]), owners[:, None])
        parts = [_combined(weights[owners == owner], values) for owner, values in enumerate(self.values)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def repeated(
        self, delays: np.ndarray, first: float, last: float, cuts: np.ndarray | None
    ) -> "Curve | None":
        """Return the sum from ``first`` to ``last`` of this curve put off by each of some rising ``delays``.

        Before its first edge a curve is zero. The sum has edges at the ``cuts`` too.
        """
        panels, _, draws = self.values.shape

        def values_on(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
            times = _node_times(starts, ends).ravel()
            weights = np.zeros((len(times), panels, _NODES))
            shifted = times - delays[:, None]
            is_begun = shifted > self.edges[0]
            owners = self.edges[:-1].searchsorted(shifted[is_begun]) - 1
            np.add.at(weights, (is_begun.nonzero()[1], owners), self._weights(shifted[is_begun], owners))
            return _combined(weights.reshape(len(starts), _NODES, -1), values.reshape(panels * _NODES, -1))

        # The scouts are the draws that are hardest to follow on each of this curve's panels.
        terms = np.abs(product(_basis().series[[0, 4, 8, -1]], self.values))
        scouts = self.values[..., np.unique((terms / (terms[:, :1] + 1e-300)).argmax(axis=2))]
        edges = _edges(first, last, (self.corners + delays[:, None]).ravel(), cuts)
        fitter = _PanelFitter(False, edges, _MOST_VALUES // (_NODES * draws))
        scouted = fitter.fitted(partial(values_on, scouts), edges, 0.5 * self.tolerance, _MOST_ROUNDS)
        return scouted and fitter.fitted(
            partial(values_on, self.values), scouted.edges, self.tolerance, _MOST_WALKS
        )

    def _weights(self, times: np.ndarray, panels: np.ndarray) -> np.ndarray:
        """Return the weights (..., nodes) that give the curve at some times from the values of their ``panels``."""
        places = 2 * (times - self.edges[panels]) / np.diff(self.edges)[panels] - 1
        return chebyshev.chebvander(places, _NODES - 1) @ _basis().series

    def sweep(
        self,
        sizes: np.ndarray,
        thresholds: np.ndarray,
        wanted: Sought,
        fixed: np.ndarray | None,
        output: LoneAmount | None,
    ) -> np.ndarray | None:
        """Return the exposures of ``fixed`` + size * values, or of an ``output`` of that amount.

        They are (sizes, rows, draws): the area, peak and trough, and the time above each of the ``thresholds``
        (levels, draws). There are none if the output is no polynomial on these panels.
        """
        sums = np.empty((len(sizes), 4 + len(thresholds), self.values.shape[2]))
        formula, parts = (output.program, output.parts) if output else (None, None)
        kernels.sweep(
            _basis().rows, fixed, self.values, np.diff(self.edges), sizes, formula, parts,
            np.ascontiguousarray(thresholds), wanted.peak, wanted.trough, sums,
        )  # fmt: skip
        if output:
            area, highest, lowest = sums[:, :3].swapaxes(0, 1)
            is_searched = wanted.peak or wanted.trough or len(thresholds)
            scale = np.maximum(highest, -lowest) if is_searched else _AREA_SLACK * np.abs(area)
            if not ((sums[:, -1] <= self.tolerance * scale) & np.isfinite(area)).all():
                return None
        return sums[:, :-1]


def trace(windowed: Traceable, cuts: np.ndarray | None = None, *, area: bool = False) -> Curve | None:
    """Return a lone subject's curve, with edges at the ``cuts`` too; or None if polynomials do not fit it.

    With ``area``, the curve serves for nothing but areas. The panels are first found on a few draws, the scouts.
    """
    branch = windowed.branch
    compiled = branch.cohort.compiled
    rtol = branch.cohort.model.solver.rtol
    tolerance = _TAIL * (min(rtol, _LOOSEST_EXACT) if compiled.to_rounding else rtol)
    schedule = windowed.schedule()
    draws = branch.draws.weighting.draws
    if schedule.layout.rows * draws > _MOST_VALUES:
        return None
    scouts = _scouts(windowed.scenario.inputs(branch, schedule))
    span = windowed.first.item(), windowed.last.item()
    edges = _edges(*span, corners_of(schedule, scouts, None if windowed.doses is None else span), cuts)
    fitter = _PanelFitter(area, edges, min(12 * len(edges), _MOST_VALUES // (_NODES * draws)))

    def of_scouts(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # The inputs are laid out for a walk to the window's end.
        times = np.append(_node_times(starts, ends), windowed.last - instant_at(edges[0], edges[-1]))
        values, _, faults = simulate_with_faults(windowed.schedule(times[None]), scouts)
        return np.where(len(faults), np.nan, values[:-1]).reshape(len(starts), _NODES, -1)

    def of_all(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return windowed.read(_node_times(starts, ends).reshape(1, -1)).reshape(len(starts), _NODES, -1)

    # An area is that of an output, which may be rougher than its amount.
    scouted = fitter.fitted(of_scouts, edges, tolerance * (0.03 if area else 1), _MOST_ROUNDS)
    return scouted and fitter.fitted(of_all, scouted.edges, tolerance, _MOST_WALKS)


def swept(
    traced: Traced, sizes: np.ndarray, thresholds: np.ndarray, wanted: Sought, output: LoneAmount | None
) -> np.ndarray | None:
    """Trace a curve and return its exposures, as `Curve.sweep` lays them out; None if polynomials do not fit.

    The panels are made finer while the ``output`` is too rough on them, as it may be though its amount is not.
    """
    if output and output.direction and (wanted.peak or wanted.trough or len(thresholds)):
        return _through_amounts(traced, sizes, thresholds, wanted, output)
    cuts = None
    for _ in range(_MOST_WALKS):
        if (curves := traced(cuts)) is None:
            break
        curve, fixed = curves
        exposures = curve.sweep(sizes, thresholds, wanted, fixed, output)
        if exposures is not None:
            return exposures
        cuts = _split(curve.edges, 1 / 3)
    return None


def _through_amounts(
    traced: Traced, sizes: np.ndarray, thresholds: np.ndarray, wanted: Sought, output: LoneAmount
) -> np.ndarray | None:
    """Return the exposures of a monotone output by sweeping its amount; None if polynomials do not fit.

    Such an output turns where its amount does, and crosses a level at one amount.
    """
    if (curves := traced(None)) is None:
        return None
    curve, fixed = curves
    highest = sizes.max() * curve.values.max(axis=(0, 1)) + (0 if fixed is None else fixed.max(axis=(0, 1)))
    rises = output.direction > 0
    sought_of_amounts = wanted if rises else Sought(wanted.area, wanted.trough, wanted.peak)
    exposures = curve.sweep(sizes, output.amounts_at(thresholds, 2 * highest), sought_of_amounts, fixed, None)
    assert exposures is not None
    extremes = output.at_times(exposures[:, 1:3])
    exposures[:, 1:3] = extremes if rises else extremes[:, ::-1]
    if not rises:
        exposures[:, 3:] = (curve.edges[-1] - curve.edges[0] - exposures[:, 3:]).clip(min=0)
    if wanted.area:
        if (areas := swept(traced, sizes, thresholds[:0], Sought(area=True), output)) is None:
            return None
        exposures[:, 0] = areas[:, 0]
    return exposures


def _split(edges: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """Return edges with another at some share of each panel's length, unless that is 0."""
    return np.unique(np.append(edges, edges[:-1] + shares * np.diff(edges)))


class _PanelFitter(NamedTuple):
    """Splits panels, up to ``most_edges``, until polynomials give their values or else only their ``area``."""

    area: bool
    corners: np.ndarray
    most_edges: int

    def fitted(
        self,
        values_on: Callable[[np.ndarray, np.ndarray], np.ndarray],
        edges: np.ndarray,
        tolerance: float,
        rounds: int,
    ) -> Curve | None:
        """Return the curve on panels that were split until polynomials fit; None if so many ``rounds`` are not enough.

        ``values_on`` gives the values (panels, nodes, draws) from the starts and ends of some panels.
        """
        values = np.empty(0)
        is_new = np.ones(len(edges) - 1, bool)
        for _ in range(rounds):
            if not len(is_new) < len(edges) <= self.most_edges:  # the first fails if the clock is too coarse
                break
            fresh = values_on(edges[:-1][is_new], edges[1:][is_new])
            if is_new.all():
                values = fresh
            else:
                smooth_values = values
                values = np.empty((len(is_new), *fresh.shape[1:]))
                values[~is_new] = smooth_values
                values[is_new] = fresh
            excess = self._roughness(values, np.diff(edges)) / tolerance
            if not np.isfinite(excess).all():
                break
            if (excess <= 1).all():
                return Curve(edges, values, tolerance, self.corners)
            # Curves calm down, so the first part of a panel is the shorter; and far shorter just after a corner.
            is_rough = excess > 1
            is_steep = (excess > 100) & np.isin(edges[:-1], self.corners)
            edges = _split(edges, np.where(is_steep, 1 / 7, 1 / 3) * is_rough)
            values = values[~is_rough]
            is_new = is_rough.repeat(1 + is_rough)
        return None

    def _roughness(self, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return for each panel the worst draw's last terms, relative to its values there or to its whole area."""
        with np.errstate(invalid="ignore"):  # as without a steady state
            terms = np.abs(product(_basis().series[[0, 1, -2, -1]], values))
            if self.area:
                scales = _AREA_SLACK * (lengths @ terms[:, 0]) / lengths[:, None]
            else:  # a panel that falls steeply is held to more than its height asks
                heights = terms[:, 0] + terms[:, 1]
                lows = np.maximum(np.minimum(np.abs(values[:, 0]), np.abs(values[:, -1])), 1e-3 * heights)
                scales = np.maximum(np.sqrt(heights * lows), _FLOOR * heights.max(axis=0))
            return ((terms[:, 2] + terms[:, 3]) / (scales + 1e-300)).max(axis=1)


def _node_times(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the times (panels, nodes) of some panels' nodes.

    The outer ones keep clear of what happens at the edges.
    """
    instants = instant_at(starts, ends)[:, None]
    return (
        starts[:, None] + instants + ((ends - starts)[:, None] - 2 * instants) * (0.5 + 0.5 * _basis().nodes)
    )


def _combined(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ``weights`` @ ``values``. Interpolation must not take an amount below zero."""
    combined = product(weights, values)
    return np.maximum(combined, 0, out=combined) if combined.min() < 0 <= values.min() else combined


def instant_at(first: Any, last: Any) -> np.ndarray:
    """Return a step that the clock just resolves anywhere in a window."""
    return 2e-13 * np.maximum(1.0, np.maximum(np.abs(first), np.abs(last)))


def _scouts(inputs: np.ndarray) -> np.ndarray:
    """Return the inputs of a few draws, among them those with the highest and the lowest value of each input."""
    chosen = np.concatenate([np.arange(16), inputs[0].argmin(axis=1), inputs[0].argmax(axis=1)])
    return inputs.take(np.unique(chosen), axis=2)


def _edges(first: float, last: float, corners: np.ndarray, cuts: np.ndarray | None) -> np.ndarray:
    """Return a window's ends, and between them those of the corners and cuts that the clock can tell apart."""
    times = corners if cuts is None else np.append(corners, cuts)
    gap = 10 * instant_at(first, last)
    inside = np.sort(times[(times > first + gap) & (times < last - gap)])
    return np.concatenate([[first], inside[np.diff(inside, prepend=first) > gap], [last]])
