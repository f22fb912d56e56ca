"""A regimen whose amounts or intervals are taken in turn."""

import json

import numpy as np
import pytest

from pkpred import LimitError, RecordsError, Regimen


def test_a_cycle_is_kept_in_its_shortest_form():
    assert Regimen([3, 3], start=0, every=(12,)) == Regimen(3, start=0, every=12)
    regimen = Regimen(np.array([3, 2, 3, 2]), start=0, every=[8, 8, 20])
    assert (regimen.amount, regimen.every) == ((3, 2), (8, 8, 20))
    assert regimen.cycle == ((3, 2, 3, 2, 3, 2), (8, 8, 20, 8, 8, 20))
    assert regimen.period == 72
    assert Regimen([0, 0], start=0, every=12).describe() == "no doses from 0"


def test_a_cycle_in_words():
    assert Regimen([3, 2], start=0, every=12).describe("mg", "h") == "3 and 2 mg in turn every 12 h from 0 h"
    weekly = Regimen(2000, start=0, every=[48, 48, 72], count=6)
    assert weekly.describe("mg", "h") == "2000 mg every 48, 48 and 72 h in turn from 0 h, 6 doses"


def test_a_cycle_is_stored_whole():
    regimen = Regimen(["15 * WT", 520], start=0, every=[10, 14], round_to=250)
    assert regimen.amount == ("15 * WT", 500)
    assert Regimen.from_plain(json.loads(json.dumps(regimen.to_plain()))) == regimen


@pytest.mark.parametrize(
    ("amount", "every", "message"),
    [
        ([], 12, "needs at least one value"),
        ([3, -2], 12, "amount is -2"),
        ([[3, 2]], 12, "must be a number"),
        ([3, np.inf], 12, "must be finite"),
        (3, [12, 0], "every is 0"),
        (3, {12, 24}, "must be a number"),
    ],
)
def test_refusals(amount, every, message):
    with pytest.raises(RecordsError, match=message):
        Regimen(amount, start=0, every=every)


def test_a_cycle_that_takes_too_long_to_repeat_is_refused():
    with pytest.raises(LimitError, match="doses in a regimen's cycle: 420"):
        Regimen(range(1, 21), start=0, every=range(1, 22))
