"""What R needs beside the public functions: other forms of their arguments, and its own operations."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import pandas as pd

import pkpred as pk
from pkpred.bridge.hints import spelled
from pkpred.bridge.objects import chains, findings_frame
from pkpred.bridge.released import released_simulation
from pkpred.display import Displayed
from pkpred.engine.threads import processors, resolve_threads
from pkpred.errors import plain_text, require
from pkpred.files import write_atomically
from pkpred.forecasting.summary import summary_columns
from pkpred.library import as_model
from pkpred.model.stated_units import with_units
from pkpred.report import data
from pkpred.report.data.curves import kinds
from pkpred.report.legends import legend_layout
from pkpred.translate.mrgsolve.model import from_mrgsolve
from pkpred.translate.r_lists import from_r_syntax
from pkpred.translate.rxode2.model import from_rxode2


def _posterior_of(value: Any) -> pk.Posterior | pk.ModelAverage | None:
    """Return the posterior that an argument is or was made from, or None."""
    if isinstance(value, pk.Forecast | pk.Exposure | pk.Comparison):
        value = value.scenario and value.scenario.posterior
    return value if isinstance(value, pk.Posterior | pk.ModelAverage) else None


def model_of(value: Any) -> pk.Model | None:
    """Return the model behind an argument, or None if it has none."""
    if isinstance(value, pk.Model):
        return value
    if isinstance(value, pk.Fits):
        return value.model
    if isinstance(value, pk.Simulation):
        return value.design.model
    if isinstance(value, list) and value and isinstance(value[0], pk.Model):
        return value[0]
    posterior = _posterior_of(value)
    return None if posterior is None else posterior.model


def records_of(value: Any) -> pk.Records | None:
    """Return the records behind an argument, or None if it has none."""
    if isinstance(value, pk.Records):
        return value
    holder = value if isinstance(value, pk.Fits) else _posterior_of(value)
    return None if holder is None else holder.records


@contextmanager
def open_executor(executor: Any, threads: Any) -> Iterator[Any]:
    """Open the executor that "processes" or the address of a Dask scheduler stands for, while a call lasts."""
    if not isinstance(executor, str):
        yield executor
    elif executor == "processes":  # spawned, since a fork would copy R too
        workers = resolve_threads(threads) or processors()
        if sys.platform == "win32":
            workers = min(workers, 61)  # the most that Python can wait for there
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            yield pool
    elif "://" in executor:
        try:
            client = require("distributed", "dask").Client(executor, set_as_default=False)
        except (OSError, ValueError) as error:
            raise pk.PkpredError(f"cannot reach the Dask scheduler at {executor}: {error}") from None
        with client:
            yield client
    else:
        raise pk.PkpredError(
            f'executor is {executor!r}; give "processes", or the address of a Dask scheduler with its tcp://'
        )


def show(x: Any) -> dict[str, Any]:
    """Return the parts of an object's display, which R prints."""
    if isinstance(x, Displayed):
        shown = x.display().plain()
        return {**vars(shown), "findings": findings_frame(shown.findings)}
    if isinstance(x, pk.Adherence):
        return {"title": f"Adherence: {x.describe()}"}
    return {"title": f"Target: {x}" if isinstance(x, pk.Target) else repr(x)}


def new_findings(x: Any) -> list[dict[str, str]]:
    """Return the findings of a result, less those that its posterior has already raised."""
    scenario = getattr(x, "scenario", None)
    already_raised = scenario.posterior.findings if scenario else ()
    return [
        {"code": finding.code, "message": spelled(finding.message)}
        for finding in x.findings
        if finding not in already_raised
    ]


def chained_draws(x: pk.Forecast | pk.Distribution) -> dict[str, Any]:
    """Return equally weighted draws of each kind (latent or measured), and the number of their chains."""
    parts = kinds(x) if isinstance(x, pk.Forecast) else [x]
    return {"draws": {part.kind: part.draws() for part in parts}, "chains": chains(parts[0].weighting)}


def distribution_summary(x: pk.Distribution, quantiles: Any, above: Any = None, below: Any = None) -> Any:
    """Return the summary columns of one distribution, as a forecast's summary has them."""
    return summary_columns([x], quantiles, above, below)


def write_arviz(result: Any, path: str) -> None:
    """Write a result to a netCDF file in ArviZ's layout."""
    converted = pk.to_arviz(result)
    with write_atomically(path) as file:
        try:
            tree = converted.to_datatree() if hasattr(converted, "to_datatree") else converted
            file.write(bytes(tree.to_netcdf()))
        except (ImportError, ValueError) as error:
            raise pk.PkpredError(f"cannot write netCDF (pip install h5netcdf h5py): {error}") from None


def each_part(x: pk.Results | pk.Simulation, f: Callable[[pd.DataFrame], Any], columns: Any = None) -> None:
    """Call the R function ``f`` on each part of the rows in turn."""
    for part in x.parts(columns):
        f(part)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "show": show,
    "plain_text": plain_text,
    "legend_layout": lambda names: legend_layout(names)._asdict(),
    "new_findings": new_findings,
    "chained_draws": chained_draws,
    "distribution_summary": distribution_summary,
    "write_arviz": write_arviz,
    "each_part": each_part,
    "released_simulation": released_simulation,
    "simulated_exposure": lambda simulation, **options: simulation.exposure(**options),
    "attainment": lambda simulation, **options: simulation.attainment(**options),
    "model": lambda spec, units=None: with_units(as_model(from_r_syntax(spec)), units),
    "model_from_rxode2": from_rxode2,
    "model_from_mrgsolve": from_mrgsolve,
    **{name: getattr(data, name) for name in data.__all__ if name.endswith("_data")},
}
