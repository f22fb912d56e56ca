"""Runs the batches of a design, and gathers their profiles in memory or in a folder."""

import numpy as np
import pandas as pd

from pkpred import limits
from pkpred.engine.memory import allocate
from pkpred.errors import PkpredError, hint
from pkpred.running.execution import Execution
from pkpred.running.results import Results
from pkpred.running.store import Folder, Store, make_manifest
from pkpred.simulation.design import Design

_STORED_COPIES = 4  # about how often a batch is held in memory on its way to a file
_STREAM = "stream the profiles with " + hint("folder")


def run_profiles(
    design: Design, execution: Execution, folder: Folder | None = None
) -> pd.DataFrame | Results | None:
    """Work out the profiles of a design, in memory or into a folder. Without times there are none."""
    if not design.width:
        if folder is not None or design.included:
            raise PkpredError("there are no profiles to store or to add columns to; give " + hint("times"))
        return None
    if folder is not None:
        design.select(0, 1).values()  # what is wrong for everybody is refused before a folder is made
        manifest = make_manifest("simulation", len(design.patients), design.definition())
        with Store.claim(folder, manifest) as store:
            store.fill(design.job(Design.table, _STORED_COPIES * design.width), execution)
        return Results(store.manifest, store)
    with limits.within_memory(_STREAM):
        limits.check_values(design.rows * (6 + len(design.included)), "rows × columns", 1.2, _STREAM)
        return _in_memory(design, execution)


def _in_memory(design: Design, execution: Execution) -> pd.DataFrame:
    """Return the table of a design's profiles. Batches fill their rows of columns that are allocated once."""
    job = design.job(Design.values, design.width)
    batch_size = execution.batch_size or job.size
    if execution.workers == 1 and job.subjects <= batch_size:  # nothing to share out or join
        return design.table()
    ends = np.append(0, design.counts.cumsum()) * design.replicates * len(design.plans)
    names = ["latent", "measured", *design.included]
    columns = dict(zip(names, allocate(len(names), ends[-1]), strict=True))
    for (first, last), part in execution.run(job, [(0, job.subjects)]):
        for name, column in columns.items():
            column[ends[first] : ends[last]] = part[name].to_numpy()
    return design.labelled(columns)
