"""The plot of a simulation's profiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from pkpred.arguments import Names
from pkpred.report import data
from pkpred.report.canvas import SERIES, Legend, axes, finish, time_axis
from pkpred.report.population_plots import divide, finish_figure
from pkpred.simulation.groups import ByLike
from pkpred.simulation.simulation import Simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS_IN_A_ROW = 4
_MOST_MARKED = 12  # times; with more, the line is a curve


def plot_simulation(
    simulation: Simulation,
    *,
    by: ByLike | None = None,
    variables: Names | None = None,
    level: float = 0.9,
    log: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the median of the simulated patients over time, in a band that holds a share of them. Return the first
    Axes.

    Parameters
    ----------
    by
        As in `Simulation.summary`. Each group has a panel, or with one regimen, a line.
    variables
        Of "latent", "measured" and what was included; each has a row of panels. By default all but "measured".
    ax
        Where to draw. Several panels divide its place.
    """
    frames = data.simulation_data(simulation, by=by, variables=variables, level=level)
    return draw_simulation(frames, partial(axes, ax), log=log)


def draw_simulation(
    frames: data.Frames, make_axes: Callable[[tuple[float, float]], Any], *, log: bool = False
) -> Any:
    """Draw the result of `simulation_data`, in axes that are made for a figure of some size."""
    bands = frames["bands"]
    text = frames["labels"]
    variables = list(bands["variable"].unique())
    panels = list(bands["panel"].unique())
    series = list(bands["series"].unique())
    # Each variable has so many blocks, or rows, of panels, which are filled as evenly as they can be.
    blocks = math.ceil(len(panels) / _PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / blocks)
    size = (max(6.4, 1 + 2.6 * columns), max(4.4, 1.8 + 2.1 * blocks * len(variables)))
    grid = divide(make_axes(size), [1] * blocks * len(variables), columns)
    legend = Legend()
    for (variable, panel), cell in bands.groupby(["variable", "panel"], sort=False):
        row = variables.index(variable)
        block, column = divmod(panels.index(panel), columns)
        ax = grid[row * blocks + block, column]
        for name, band in cell.groupby("series", sort=False):
            legend[str(name)] = _draw_band(ax, band, series.index(name), len(series))
        if ax is not grid[row * blocks, 0]:
            ax.sharey(grid[row * blocks, 0])
        ax.set_yscale("log" if log else "linear")
        time_axis(ax, frames["ticks"])
        is_lowest = row == len(variables) - 1 and panels.index(panel) + columns >= len(panels)
        titles = {"x": text["x"] if is_lowest else "", "y": "" if column else variable}
        if grid.size > 1:
            finish(ax, text.assign(title=panel if blocks > 1 or not row else "", **titles), {})
    if grid.size == 1:
        return finish(grid[0, 0], text, legend)
    for unused in (panel for panel in grid.flat if not panel.has_data()):
        unused.remove()
    finish_figure(grid[0, 0].figure, text["title"][0], {name: legend[name] for name in series})
    return grid[0, 0]


def _draw_band(ax: Any, band: pd.DataFrame, number: int, count: int) -> tuple[Any, Any]:
    """Draw one of ``count`` series. The more there are, the paler are their bands."""
    colour, marker = SERIES[number % len(SERIES)]
    edges = (band["time"], band["lower"], band["upper"])
    if len(band) > 1:
        shade = ax.fill_between(*edges, color=colour, alpha=min(0.2, 0.5 / count), lw=0)
    else:
        shade = ax.vlines(*edges, color=colour, alpha=0.4, lw=3)
    style = ("-", "--", ":", "-.")[number % 4 if count > len(SERIES) or len(band) > _MOST_MARKED else 0]
    marker = marker if len(band) <= _MOST_MARKED else ""
    return shade, ax.plot(band["time"], band["median"], color=colour, ls=style, marker=marker, ms=4)[0]
