"""Hypothesis strategies that the laws share: models, courses of treatment, populations and targets.

A new feature joins the strategy that it concerns, and every law then covers it. The models have a clearance of about
1 L/h and a volume of about 12 L, so doses of about 100 mg every 12 h are near the targets.
"""

import math
import os
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import pandas as pd
from hypothesis import settings, strategies as st

import pkpred as pk

AMOUNTS = [50, 100, 150, 200, 300]
AMOUNT_CYCLES = [[150, 100], [200, 0, 50], ["2 * WT", "1.15 * WT"], [100, "1.5 mg/kg"]]
ERRORS = [
    {"additive": 0.5, "proportional": 0.1},
    {"additive": 1, "df": 5},
    {"additive": 1, "correlation_time": 6},
]
# Inputs that follow the time since a dose: a gamma density, a zero-order one, and a narrow pulse.
FEEDS = [
    "0.1 * dose * tad**1.5 * exp(-2 * tad * exp(eta_v))",
    "0.05 * dose if tad < 2 * exp(eta_v) else 0",
    "5 * dose * max(0, 1 - abs(tad - 3 * exp(eta_v)) / 0.02)",
]
TARGETS = [
    "AUC24 in 160-240",  # equal daily doses tie
    "AUC24 > 100",  # so do all that are large enough
    "trough < 4",
    "P(time above 4 > 80%) >= 0.8",
    "free 50% latent after 2 in 4-7",
    "peak/MIC {1: 0.7, 2: 0.3} in 8-20",
    "trough in 3-6 over 0-24 from start",
    "AUC24 in 160-240 over 12-36 from start, P(peak > 18) <= 0.2",
    "AUC24 in 160-240, P(trough > 0.01) <= 0.001",  # nothing is allowed
    "AUC24 in 0.16-0.24 g*h/L over 0-1 day from start",
    "time below 4000 ng/mL < 30%, longest interval",
    "time within 4-12 mg/L > 50%",
]

# How many examples each law tries. PKPRED_EXAMPLES=2000 searches far longer than CI does.
sampled = settings(max_examples=int(os.environ.get("PKPRED_EXAMPLES", 25)))

seeds = st.integers(0, 99)
targets = st.sampled_from(TARGETS)
intervals = st.sampled_from([[12], [12, 24], [6, 8, 24], [12, [10, 14]]])
conditions = st.fixed_dictionaries(
    {},
    optional={
        "adherence": st.just(pk.Adherence(missed=0.2, delay=(0, "120 min"))),
        "covariates": st.sampled_from([{"WT": 120}, {"TIME": [30, 40], "WT": [60, 80]}]),
        "time_sd": st.sampled_from([0.2, "12 min"]),
    },
)


def with_feed(spec, feed):
    """Return a model whose concentration also counts a state that one of FEEDS fills."""
    return spec | {
        "states": {"late": 0},
        "equations": {"late": f"({feed}) - 0.3 * late"},
        "concentration": "C + late / V",
    }


@st.composite
def models(draw, *, saturable=False, drifting=False, fed=False):
    """Draw the dict of a model that reads WT. The caller says whether it may saturate, drift or have a timed input."""
    compartments = draw(st.integers(1, 2))
    oral = draw(st.booleans())
    occasions = draw(st.sampled_from([None, None, "dose", 24]))
    drifts = drifting and occasions != "dose" and draw(st.booleans())
    effects = " + ".join(["eta_cl", *["kappa"] * bool(occasions), *["walk"] * drifts])
    parameters = {"CL": f"{draw(st.floats(0.7, 1.5))} * WT / 70 * exp({effects})", "V": "12 * exp(eta_v)"}
    if compartments == 2:
        parameters |= {"Q": 2, "VP": 10}
    if oral:
        parameters |= {"KA": 1.5, **draw(st.sampled_from([{}, {"F_depot": 0.8}, {"LAG_depot": 0.4}]))}
    if saturable and draw(st.booleans()):
        parameters |= {"VMAX": 5, "KM": 4}
    spec = {
        "name": "drawn",
        "structure": {"compartments": compartments, "absorption": oral},
        "covariates": {"WT": {"studied": [50, 90]}},
        "parameters": parameters,
        "random": {"names": ["eta_cl", "eta_v"], "omega": [draw(st.floats(0.02, 0.3)), 0.05]},
        "error": draw(st.sampled_from(ERRORS)),
    }
    if occasions:
        spec["occasion"] = {"names": ["kappa"], "omega": [0.02], "every": occasions}
    if fed and draw(st.booleans()):
        spec = with_feed(spec, draw(st.sampled_from(FEEDS)))
    if drifts:
        spec["drift"] = {"names": ["walk"], "size": 0.1}
    return spec


@dataclass(frozen=True)
class Course:
    """Doses from time 0 up to a review, with levels on the way. It writes itself for each entry point.

    A list of amounts or of intervals is a cycle.
    """

    amount: float | str | list[float | str]
    round_to: float | None
    every: float | list[float]
    count: int
    duration: float | None
    samples: tuple[float, ...]

    @property
    def review(self):
        """The time at which the next dose is due."""
        return time_after(self.every, self.count)

    def regimen(self):
        """Return the doses as a regimen that goes on past the review."""
        return pk.Regimen(
            self.amount, start=0, every=self.every, duration=self.duration, round_to=self.round_to
        )

    def study(self):
        """Return the keys of a study that gives these doses and takes these levels."""
        return {
            "start": {"amount": self.amount, "every": self.every, "round_to": self.round_to},
            "duration": self.duration,
            "samples": list(self.samples),
            "reviews": [self.review],
        }

    def rows(self, patients):
        """Return dose records with empty levels, for a table of patients with ID, WT and each one's ``amount``."""
        rows = []
        for patient in patients.itertuples():
            doses = [{"TIME": 0, "AMT": patient.amount, "II": self.every, "ADDL": self.count - 1}]
            if isinstance(self.amount, list) or isinstance(self.every, list):
                amounts = self.amount if isinstance(self.amount, list) else [self.amount]
                doses = [
                    {
                        "TIME": time_after(self.every, number),
                        "AMT": self._size(amount, patient.WT),
                        "II": 0,
                        "ADDL": 0,
                    }
                    for number, amount in enumerate(islice(cycle(amounts), self.count))
                    if amount
                ]
            events = [dose | {"DUR": self.duration or 0} for dose in doses] + [
                {"TIME": time} for time in self.samples
            ]
            events.sort(key=lambda event: event["TIME"])
            rows += [{"ID": patient.ID, "WT": patient.WT, **event} for event in events]
        return pd.DataFrame(rows)

    def _size(self, amount, weight):
        exact = eval(str(amount).replace("mg/kg", "* WT"), {"WT": weight})
        return math.floor(exact / self.round_to + 0.5 + 1e-9) * self.round_to if self.round_to else exact


def time_after(every, doses):
    """Return when the next dose is due after so many, at one interval or at several in turn."""
    return int(np.resize(every, doses).sum())


@st.composite
def courses(draw):
    """Draw a `Course`. Its amount may follow from WT, and may lie half way between two steps of its rounding."""
    every = draw(st.sampled_from([8, 12, 24, [10, 14], [12, 12, 24]]))
    count = draw(st.integers(2, 4))
    half_hours = draw(st.sets(st.integers(0, time_after(every, count) - 1), min_size=1, max_size=3))
    return Course(
        amount=draw(
            st.sampled_from([100, 112.5, "1.5 mg/kg", "1.15 * WT", "min(2 * WT, 150)", *AMOUNT_CYCLES])
        ),
        round_to=draw(st.sampled_from([None, 1, 25])),
        every=every,
        count=count,
        duration=draw(st.sampled_from([None, 1])),
        samples=tuple(sorted(hour + 0.5 for hour in half_hours)),
    )


# What a simulation may be given in place of a model's own values and of perfect adherence, for patients 1 to 4.
departures = st.fixed_dictionaries(
    {},
    optional={
        "adherence": st.just(pk.Adherence(missed=0.2, delay=(0, 2))),
        "values": st.sampled_from(
            [
                {"omega": 0},
                {"ID": [4, 3, 2, 1], "eta_cl": [0.1, -0.3, 0.2, 0], "V": [10, 11, 14, 12]},
                {"replicate": [2, 7], "om.eta.cl": [0.1, 0.3], "cov.eta.cl.eta.v": 0.02, "additive": [1, 2]},
            ]
        ),
    },
)

populations = st.sampled_from(
    [
        {"covariates": {"WT": {"distribution": "uniform", "min": 40, "max": 100}}},
        {"covariates": {"WT": {"values": [50, 70, 90]}}},  # 1.15 × each of these ends in a half
        {"table": {"Patient": ["a", "a", "b"], "Time": [0, 12, 0], "Dose": [100] * 3, "WT": [50, 50, 90]}},
    ]
)
