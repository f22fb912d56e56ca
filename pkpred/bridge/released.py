"""Simulations that R saved under release 0.2.0, which hold the arguments of their call and nothing else."""

import json
import os
from collections.abc import Iterator
from typing import Any

from pkpred.errors import PkpredError
from pkpred.model import Model
from pkpred.running.execution import Execution
from pkpred.running.results import read_study
from pkpred.running.store import folder_seed, read_manifest
from pkpred.simulation.design import Design
from pkpred.simulation.patients import Patients
from pkpred.simulation.run_profiles import run_profiles
from pkpred.simulation.simulation import Simulation


def files_named(arguments: Any) -> Iterator[str]:
    """Yield the files that some arguments from R name by their paths."""
    if isinstance(arguments, dict | list):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from files_named(item)
    elif isinstance(arguments, str) and os.path.isfile(arguments):
        yield arguments


def released_simulation(
    model: Model,
    subjects: Any,
    *,
    doses: Any = None,
    times: Any = None,
    patients: int | None = None,
    replicates: int = 1,
    seed: int | None = None,
    output: str | None = None,
    include: Any = (),
    folder: str | None = None,
    **settings: Any,
) -> Simulation:
    """Make a simulation again from the arguments of `simulate`, with the rows of its folder if that is still there."""
    population = Patients.of(model, subjects, patients, folder_seed(folder, seed))
    design = Design.of(population, doses, times, replicates, output, include)
    execution = Execution.of(settings.get("threads"), None, settings.get("batch_size"), None)
    if folder is None or read_manifest(folder) is None:
        return Simulation(design, execution, run_profiles(design, execution))
    results = read_study(folder)
    stored = results.manifest["definition"]
    for key, value in design.definition().items():
        if key == "patients":  # their fingerprints vary by release
            continue
        if json.dumps(value) != json.dumps(stored.get(key)):
            raise PkpredError(
                f"{folder} now holds the results of a different simulation (they differ in {key})"
            )
    return Simulation(design, execution, results)
