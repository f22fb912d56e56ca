"""Large inputs cost in proportion, or are refused before memory runs out."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import pkpred as pk
from pkpred.inference import draws

MODEL = {
    "structure": {"compartments": 1},
    "random": {"names": ["a"], "omega": [0.1]},
    "parameters": {"CL": "4 * exp(a)", "V": 50},
    "error": {"additive": 1},
}
BY_DOSE = MODEL | {
    "occasion": {"names": ["k"], "omega": [0.1], "every": "dose"},
    "parameters": {"CL": "4 * exp(a + k)", "V": 50},
}
RECORDS = {"TIME": [0, 5], "AMT": [100, 0], "DV": [None, 1.2]}


def test_many_occasions_are_never_all_in_memory():
    posterior = pk.fit(BY_DOSE, {"TIME": 0, "AMT": 100, "II": 12, "ADDL": 3000}, seed=1)
    tracemalloc.start()
    pk.forecast(posterior, 36_001, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 3000 * 4096 * 8


def test_slices_of_draws_change_no_value(monkeypatch):
    records = {"TIME": [0, 5, 12], "AMT": [100, 0, 100], "DV": [None, 1.2, None], "PTAKEN": [1, None, 0.6]}
    posterior, doses = pk.fit(BY_DOSE, records, seed=1), pk.Regimen(100, start=24, every=12)
    lapses = pk.Adherence(missed=0.2, delay=(0, 3), size_sd=0.1)

    def values():
        exposure = pk.exposure(posterior, 60, 96, doses, seed=2, adherence=lapses)
        return exposure.auc.draws(), exposure.time_above({1: 0.5, 2: 0.5}).draws()

    whole = values()
    monkeypatch.setattr(draws, "_SLICE_VALUES", 1)
    np.testing.assert_array_equal(values(), whole)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce a cap on address space")
def test_work_past_the_memory_there_is():
    code = f"""
import os, resource
import numpy as np, pkpred as pk
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, -1))
model, records = {MODEL}, {RECORDS}
linked = pk.fit(model | {{"error": {{"additive": 1, "correlation_time": 5}}}}, records)
for work in (
    lambda: pk.fit(model, records, draws=10**8),
    lambda: pk.forecast(linked, range(10**10)),
    lambda: pk.forecast(linked, np.linspace(6, 99, 100_000)),
    lambda: pk.forecast(linked, np.linspace(6, 99, 8000), threads=1).measured.prob(above=1, joint="any"),
    lambda: pk.recommend(linked, "trough in 1-2", amounts=range(10**10), intervals=12),
):
    try:
        work()
    except pk.LimitError:
        print("refused")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["refused"] * 5, done.stderr
