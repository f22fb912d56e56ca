"""Memory, threads and Ctrl-C."""

import _thread
import signal
import threading
import time

import numpy as np
import pytest
from cases import one_compartment, random_effects

import pkpred as pk
from pkpred.simulation import run_profiles

MODEL = one_compartment(tables=random_effects(eta=0.1), CL="exp(eta)")
DOSES = pk.Regimen(100, start=0, every=12)
TWO_COMPARTMENTS = {
    "structure": {"compartments": 2},
    "covariates": {"AGE": {"unit": "y", "advances": True}},
    "parameters": {"CL": "exp(eta + kappa - AGE / 100)", "V": 12, "Q": 2, "VP": 10},
    "occasion": {"names": ["kappa"], "omega": [0.1], "every": 24},
    "error": {"additive": 1},
    **random_effects(eta=0.1),
}


def test_too_many_patients_are_refused_before_they_are_listed():
    with pytest.raises(pk.LimitError, match=r"past the limit.*folder="):
        pk.simulate(MODEL, {}, DOSES, [1, 2], patients=10**9)
    without_profiles = pk.simulate(MODEL, {}, DOSES, patients=10**9)
    for question in (lambda: without_profiles.exposure(0, 24), without_profiles.patients):
        with pytest.raises(pk.LimitError, match=r"past the limit.*fewer patients"):
            question()


@pytest.mark.parametrize("check", [pk.vpc, pk.npde])
def test_the_limit_of_a_check_names_an_argument_that_it_has(check):
    records = {"TIME": [0, 1, 2], "AMT": [100, 0, 0], "DV": [None, 8, 7]}
    with pytest.raises(pk.LimitError) as refusal:
        check(MODEL, records, replicates=10**8)
    assert [hint.option for hint in refusal.value.hints] == ["replicates"]


def test_memory_that_runs_out_on_the_way_is_a_limit(monkeypatch):
    monkeypatch.setattr(run_profiles, "allocate", lambda *shape: np.empty(2**58))
    with pytest.raises(pk.LimitError, match=r"more memory than there is.*folder="):
        pk.simulate(MODEL, {}, DOSES, [1, 2], patients=10, threads=2)


@pytest.mark.parametrize("replicates", [1, 6])
@pytest.mark.parametrize("model", ["examples/transit", TWO_COMPARTMENTS])
def test_threads_do_not_change_a_bit(model, replicates):
    """The ages of the younger patients move on by 200 h, so only the older ones keep their values abreast."""
    population = {"AGE": {"distribution": "uniform", "min": 40, "max": 90}}
    options = {"patients": 403, "replicates": replicates, "seed": 1}
    one, two = (pk.simulate(model, population, DOSES, [5, 30, 200], threads=n, **options) for n in (1, 2))
    assert one.table().equals(two.table())
    assert one.exposure(24, 48).equals(two.exposure(24, 48))
    target = "measured at 30 > 2"
    assert one.attainment(target).table.equals(two.attainment(target).table)


@pytest.mark.slow
def test_ctrl_c_ends_a_simulation_on_threads():
    """Left alone, each thread's batch would take minutes."""
    names = [f"x{i}" for i in range(30)]
    equations = {
        x: " + ".join(f"1e3 * ({other} - {x})" for other in names[max(i - 1, 0) : i + 2] if other != x)
        for i, x in enumerate(names)
    }
    equations["x0"] += " - exp(eta) * x0 / (1 + x0)"
    spec = {"states": dict.fromkeys(names, 0), "equations": equations, "concentration": "x0"}
    model = pk.Model.from_dict(spec | random_effects(eta=0.1))
    pk.simulate(
        model, {}, DOSES, [1e-3], patients=1
    )  # compiles it, so that the signal finds the kernels at work
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.6, _thread.interrupt_main)
    start = time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            pk.simulate(model, {}, pk.Regimen(10, start=0, every=12.1), [87_660], patients=512, threads=2)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert time.perf_counter() - start < 10
