"""Ranking 200 regimens on the 4,096 draws of a vancomycin posterior, on one thread."""

from collections.abc import Callable

import throughput

import pkpred as pk

AMOUNTS = range(250, 2501, 250)
INTERVALS = (6, 8, 12, 18, 24)
DURATIONS = (1, 1.5, 2, 3)
TARGET = "AUC24 in 400-600, P(trough > 20) <= 0.1"

PATIENT = throughput.PATIENT | {"DV": [None, None, 24, None, None, 17], "FEMALE": [0] * 6, "DIAL": [0] * 6}


def workloads() -> dict[str, Callable[[], object]]:
    """Each scores all 200 candidates, with Monte Carlo errors, and returns the best and its probability."""
    posterior = pk.fit(pk.load_model("vancomycin/goti2018"), PATIENT, seed=1)

    def rank(window: object) -> object:
        found = pk.recommend(
            posterior, TARGET, start=48, amounts=AMOUNTS, intervals=INTERVALS, durations=DURATIONS,
            max_daily=10_000, window=window, seed=1, threads=1,
        )  # fmt: skip
        return found.regimen, found.probability

    return {
        "200 regimens at steady state": lambda: rank("steady state"),
        "200 regimens over 72-96 h": lambda: rank((72, 96)),
    }
