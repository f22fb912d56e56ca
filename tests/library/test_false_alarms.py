"""Patients who follow a library model, on its usual dose, are seldom doubted."""

from collections import Counter

import pandas as pd
import pytest
from test_usual import USUAL, advice

import pkpred as pk

# Levels, in dosing intervals from the first dose.
DESIGNS = ([2.2, 3.96], [2.2, 3.96, 5.96, 7.96, 11.2, 11.96])
TYPICAL = {name: (target, patient) for name, target, patient, *_ in reversed(USUAL)}


def false_alarms(name, design, patients):
    """How many patients raise each combination of findings. ``negative`` is a fact about the error model."""
    target, patient = TYPICAL[name]
    regimen = advice(name, patient, target).regimen
    every, doses = regimen.every, int(design[-1]) + 1
    rows = [
        {"TIME": 0, "EVID": 1, "AMT": regimen.amount, "DUR": regimen.duration, "II": every, "ADDL": doses - 1}
    ]
    rows += [{"TIME": place * every, "EVID": 0} for place in design]
    table = pd.DataFrame([{"ID": id, **patient, **row} for id in range(1, patients + 1) for row in rows])
    table.loc[table.EVID == 0, "DV"] = pk.simulate(name, table, seed=len(design)).table().measured.to_numpy()
    found = pk.forecast_many(name, table, doses * every - 0.1, seed=1, check=True).drop_duplicates("ID")
    assert (found.failure == "").all()
    codes = (", ".join(code for code in text.split(", ") if code != "negative") for text in found.findings)
    return Counter(filter(None, codes))


@pytest.mark.parametrize(
    ("name", "patients"), [("vancomycin/thomson2009", 120), ("tacrolimus/storset2014", 40)]
)
def test_two_summits_on_one_ridge_are_no_finding(name, patients):
    assert false_alarms(name, DESIGNS[1], patients).total() <= 2
