"""The numbers of the plot of a simulation's profiles."""

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Names
from pkpred.errors import PkpredError, hint
from pkpred.report.data.axis import elapsed_axis
from pkpred.report.data.frames import Frames, labels
from pkpred.report.legends import short_names
from pkpred.report.wording import with_unit
from pkpred.simulation.groups import ByLike, group_names
from pkpred.simulation.simulation import Simulation

_MOST_SERIES = 12  # that colour and line style can tell apart
_MOST_PANELS = 24
_MOST_LETTERS = 56  # two lines of a panel's title


def simulation_data(
    simulation: Simulation, *, by: ByLike | None = None, variables: Names | None = None, level: float = 0.9
) -> Frames:
    """Return the numbers that `plot_simulation` draws.

    Returns
    -------
    bands : variable, panel, series, time, lower, median and upper. The series are the regimens, with a panel for each
        group; of a lone regimen, the groups. Over 12 regimens have a panel each.
    ticks : time and label.
    """
    if not isinstance(simulation, Simulation):
        raise PkpredError(f"this plot is of the result of simulate, not of a {type(simulation).__name__}")
    design = simulation.design
    level = arguments.between(level, "level", 0.01, 0.999)
    names = arguments.listed(["latent", *design.included] if variables is None else variables)
    table = simulation.summary([(1 - level) / 2, 0.5, (1 + level) / 2], by=by, variables=names)
    if table.empty:
        raise PkpredError(f"the simulation has no values of {', '.join(names)} to plot")
    if table["time"].nunique() > 2 * design.width:
        raise PkpredError("the patients' samples are at different times; simulate them with " + hint("times"))
    series = table["regimen"].astype(str)
    panels = group_names(table)
    if (len(design.plans) == 1 and 1 < panels.nunique() <= _MOST_SERIES) or len(design.plans) > _MOST_SERIES:
        regimens = series
        series = panels.replace("", "all patients")
        panels = regimens if len(design.plans) > 1 else ""
    bands = pd.DataFrame(
        {
            "variable": table["kind"].map({name: _title(simulation, name) for name in names}),
            "panel": panels,
            "series": series,
            "time": table["time"],
            **dict(zip(("lower", "median", "upper"), table.iloc[:, -3:].to_numpy().T, strict=True)),
        }
    ).take(np.argsort(table["kind"].map(names.index).to_numpy(), kind="stable"))
    if bands["panel"].nunique() * len(names) > _MOST_PANELS or bands["series"].nunique() > _MOST_SERIES:
        raise PkpredError(
            f"the plot would have over {_MOST_PANELS} panels or {_MOST_SERIES} lines in one; plot fewer regimens or "
            "variables, or band a covariate as in " + hint("by", {"WT": "quartiles"})
        )
    titles = bands["panel"].unique()
    bands["panel"] = bands["panel"].map(dict(zip(titles, short_names(titles, _MOST_LETTERS), strict=True)))
    ticks, time = elapsed_axis(table["time"].min(), table["time"].max(), design.model.units.time)
    return {
        "bands": bands.reset_index(drop=True),
        "ticks": ticks,
        "labels": labels(
            title=f"Median and middle {100 * level:g}% of the simulated patients",
            x=time,
            y=bands["variable"].iloc[0],
        ),
    }


def _title(simulation: Simulation, name: str) -> str:
    """Return the title of a variable's axis, with its unit if the model states one."""
    design = simulation.design
    if name not in ("latent", "measured"):
        outputs = [output.name for output in design.model.outputs]
        is_column = name not in (*design.model.variables, *design.model.value_names, *outputs)
        return with_unit(name, "" if is_column else design.model.output_named(name).unit)
    output = design.model.output_named(design.output)
    title = f"measured {output.name}" if name == "measured" else output.name
    return with_unit(title.capitalize() if output.name == "concentration" else title, output.unit)
