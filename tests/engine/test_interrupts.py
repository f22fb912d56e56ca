"""Ctrl-C ends a walk in the middle of a block of draws. Left alone, each of these blocks would take minutes.

interrupt_main is Ctrl-C as Windows has it: unlike a POSIX signal, it does not wake a thread that waits.
"""

import _thread
import signal
import threading
import time

import numpy as np
import pytest

import pkpred as pk


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A shell's background jobs start with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def stiff_chain(loss):
    names = [f"x{i}" for i in range(30)]
    equations = {
        x: " + ".join(f"1e3 * ({other} - {x})" for other in names[max(i - 1, 0) : i + 2] if other != x)
        for i, x in enumerate(names)
    }
    equations["x0"] += f" - {loss}"
    spec = {"states": dict.fromkeys(names, 0), "equations": equations, "concentration": "x0"}
    return pk.Model.from_dict({**spec, "parameters": {"k": 1}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "doses", "threads"),
    [("k * x0 / (1 + x0)", 5000, 1), ("k * x0 / (1 + x0)", 5000, 2), ("k * x0", 300_000, 1)],
)
def test_ctrl_c_ends_a_long_walk(loss, doses, threads):
    records = {"TIME": [0], "AMT": [10], "II": [12.1], "ADDL": [doses]}
    posterior = pk.Posterior.from_draws(stiff_chain(loss), records, {"k": np.linspace(2, 3, 256)})
    pk.forecast(posterior, 1e-3)  # compiles the model, so that the signal finds the kernels at work
    timer = threading.Timer(0.6, _thread.interrupt_main)
    start = time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            pk.forecast(posterior, 12.1 * doses, threads=threads)
    finally:
        timer.cancel()
    assert time.perf_counter() - start < 10
