import json
import math

import numpy as np
import pandas as pd
import pytest

from pkpred.errors import LimitError, RecordsError
from pkpred.records import Regimen, regimen_list

DESCRIBED = [
    (
        Regimen(750, start=48, every=12, count=4.0, duration=1),
        "750 mg over 1 h every 12 h from 48 h, 4 doses",
    ),
    (
        Regimen(np.int64(5), start="2026-03-04 08:00", compartment="Depot"),
        "5 mg into depot at 2026-03-04 08:00",
    ),
    (Regimen(0, start=12), "no doses from 12 h"),
    (Regimen.continuous(50, start=0), "50 mg/h continuously from 0 h"),
    (
        Regimen.continuous(50, start=0, duration=4, compartment=2.0),
        "200 mg at 50 mg/h into compartment 2 from 0 h",
    ),
    (
        Regimen(10, start=0, every=8, duration="model", steady_state=True),
        "10 mg over the model's duration every 8 h from 0 h, at steady state",
    ),
]


@pytest.mark.parametrize(("regimen", "words"), DESCRIBED)
def test_words_and_storage(regimen, words):
    assert regimen.describe("mg", "h") == words
    assert Regimen.from_plain(json.loads(json.dumps(regimen.to_plain(), allow_nan=False))) == regimen


def test_a_clock_start_is_stored_with_its_offset():
    regimen = Regimen(5, start=pd.Timestamp("2025-03-30 08:00", tz="Europe/Paris"))
    assert regimen.to_plain()["start"] == "2025-03-30T08:00:00+02:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"amount": -1}, "amount is -1"),
        ({"amount": math.nan}, "amount is nan"),
        ({"amount": math.inf}, "Regimen.continuous"),
        ({"amount": "750"}, "must be a number"),
        ({"amount": [1, 2]}, "amounts in turn need an interval"),
        ({"start": None}, "start is None"),
        ({"start": pd.NaT}, "start is NaT"),
        ({"start": "tomorrow"}, "start is 'tomorrow'"),
        ({"start": "08:00"}, "with its date"),
        ({"every": 0}, "every is 0"),
        ({"count": 3}, "need an interval"),
        ({"every": 12, "count": 2.5}, "whole number"),
        ({"every": 12, "count": 0}, "count is 0"),
        ({"duration": 1, "rate": 5}, "not both"),
        ({"rate": -2}, "rate is -2"),
        ({"steady_state": True}, "needs an interval"),
        ({"every": 12, "steady_state": "no"}, "true or false"),
        ({"compartment": -1}, "compartment is -1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(RecordsError, match=message):
        Regimen(**{"amount": 100, "start": 0, **options})


def test_the_dose_limit():
    with pytest.raises(LimitError):
        Regimen(1, start=0, every=1, count=10**12)


def test_regimen_list():
    one = Regimen(1, start=0)
    assert [regimen_list(None), regimen_list(one), regimen_list([one, one])] == [(), (one,), (one, one)]
    with pytest.raises(RecordsError, match="not int"):
        regimen_list([one, 750])
