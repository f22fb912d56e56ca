"""The workloads, through the public interface, and the NumPy baseline that they are held against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import pkpred as pk

Arrays = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Workload:
    """Doses every 12 h for log-normal draws, with ``times`` spread over them."""

    model: pk.Model
    records: pk.Records
    draws: dict[str, np.ndarray]
    times: np.ndarray

    def forecast(self, threads: int = 1) -> pk.Forecast:
        posterior = pk.Posterior.from_draws(self.model, self.records, self.draws)
        return pk.forecast(posterior, self.times, seed=1, threads=threads)

    def both(self, threads: int = 1) -> Arrays:
        forecast = self.forecast(threads)
        return forecast.latent.draws(), forecast.measured.draws()

    def latent(self) -> np.ndarray:
        return self.forecast().latent.draws()


def _draws(typical: dict[str, tuple[float, float]], count: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(1)
    return {
        name: value * np.exp(sd * generator.standard_normal(count)) for name, (value, sd) in typical.items()
    }


def w1(draws: int = 10_000, times: int = 100, doses: int = 14, *, irregular: bool = False) -> Workload:
    """Two compartments; 1000 mg over 1 h."""
    model = pk.Model.from_dict(
        {"structure": {"compartments": 2}, "error": {"additive": 1, "proportional": 0.2}}
    )
    records = pk.read_records({"TIME": 0, "AMT": 1000, "DUR": 1, "II": 12, "ADDL": doses - 1})
    end = 12 * doses
    grid = (
        np.sort(np.random.default_rng(2).uniform(0, end, times))
        if irregular
        else np.linspace(end / times, end, times)
    )
    return Workload(
        model,
        records,
        _draws({"CL": (4.5, 0.3), "V": (58, 0.3), "Q": (6.5, 0.3), "VP": (38, 0.3)}, draws),
        grid,
    )


def w2(rtol: float = 1e-6) -> Workload:
    """One compartment with saturable elimination; 150 mg by mouth."""
    model = pk.Model.from_dict(
        {"structure": {"compartments": 1, "absorption": True}, "solver": {"rtol": rtol}}
    )
    draws = _draws({"VMAX": (20, 0.25), "KM": (5, 0.4), "V": (50, 0.2), "KA": (1, 0.4)}, 10_000)
    return Workload(model, pk.read_records({"TIME": 0, "AMT": 150, "II": 12, "ADDL": 13}), draws, w1().times)


def written(rtol: float = 1e-6) -> Workload:
    """Six states: W2 behind three transit compartments, with a metabolite and a turnover response."""
    model = pk.Model.from_dict(
        {
            "parameters": {
                "VMAX": 20,
                "KM": 5,
                "V": 50,
                "KA": 1,
                "c": "central / V",
                "cleared": "VMAX * c / (KM + c)",
            },
            "states": {"gut1": 0, "gut2": 0, "gut3": 0, "central": 0, "metabolite": 0, "response": 100},
            "equations": {
                "gut1": "-KA * gut1",
                "gut2": "KA * (gut1 - gut2)",
                "gut3": "KA * (gut2 - gut3)",
                "central": "KA * gut3 - cleared",
                "metabolite": "cleared - 0.1 * metabolite",
                "response": "10 * (1 - metabolite / (100 + metabolite)) - 0.1 * response",
            },
            "concentration": "response",
            "solver": {"rtol": rtol},
        }
    )
    simple = w2()
    return Workload(model, simple.records, simple.draws, simple.times)


def baseline(workload: Workload) -> Arrays:
    """W1 in NumPy: vectorised over draws, one exp per eigenvalue per step, one standard_normal call."""
    cl, v, q, vp = (workload.draws[name] for name in ("CL", "V", "Q", "VP"))
    k10, k12, k21 = cl / v, q / v, q / vp
    root = np.sqrt((k10 + k12 + k21) ** 2 - 4 * k10 * k21)
    fast, slow = (k10 + k12 + k21 + root) / 2, (k10 + k12 + k21 - root) / 2
    # The level that each exponential term would reach under an endless infusion.
    plateau_fast, plateau_slow = 1000 / v * (fast - k21) / root / fast, 1000 / v * (k21 - slow) / root / slow
    starts = 12.0 * np.arange(workload.records.addl[0] + 1)
    events = [
        *((t, "on") for t in starts),
        *((t + 1, "off") for t in starts),
        *((t, "ask") for t in workload.times),
    ]
    latent = np.empty((len(workload.times), len(cl)))
    a, b, now, running, row = np.zeros(len(cl)), np.zeros(len(cl)), 0.0, False, 0
    for time, event in sorted(events):
        if time > now:
            decay_fast, decay_slow = np.exp(fast * (now - time)), np.exp(slow * (now - time))
            if running:
                a, b = (
                    plateau_fast + (a - plateau_fast) * decay_fast,
                    plateau_slow + (b - plateau_slow) * decay_slow,
                )
            else:
                a, b = a * decay_fast, b * decay_slow
        now = time
        if event == "ask":
            np.add(a, b, out=latent[row])
            row += 1
        else:
            running = event == "on"
    measured = latent + np.sqrt(1 + (0.2 * latent) ** 2) * np.random.default_rng(1).standard_normal(
        latent.shape
    )
    return latent.T, measured.T


def baseline_summary(workload: Workload) -> list[np.ndarray]:
    return [np.quantile(values, [0.05, 0.5, 0.95], axis=0) for values in baseline(workload)]


def small_forecast() -> Callable[[], object]:
    """One time from 4,000 draws, with the probability of a measured level above 20."""
    small = w1(draws=4000, doses=4)
    posterior = pk.Posterior.from_draws(small.model, small.records, small.draws)
    plan = pk.Regimen(750, start=48, every=12, count=4, duration=1)
    return lambda: pk.forecast(posterior, 71.5, plan, seed=1, threads=1).measured.prob(above=20)


def fit_case(case: dict) -> Callable[[], object]:
    """A complete fit of one of the reference posterior cases, with a new seed each time."""
    model, records = pk.Model.from_dict(case["model"]), pk.read_records(pd.DataFrame(case["records"]))
    seeds = iter(range(10**9))
    return lambda: pk.fit(model, records, seed=next(seeds))
