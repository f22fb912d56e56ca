import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects

import pkpred as pk

MODEL = one_compartment(CL="exp(eta)", tables=random_effects(eta=0.1))
SEARCH = {"amounts": [50, 100, 200], "intervals": [12, 24], "seed": 1}
WARD = pd.DataFrame(
    [
        ("a", "2026-03-02 08:00", 100, 1, None),
        ("a", "2026-03-02 20:25", 100, 1, None),
        ("a", "2026-03-03 07:50", 100, 1, None),
        ("a", "2026-03-03 19:30", None, None, 4),
        ("b", "2026-03-01 09:00", 200, 2, None),
        ("b", "2026-03-02 09:00", 200, 2, None),
        ("b", "2026-03-03 10:00", None, None, 2),
        ("c", "2026-03-03 12:00", 200, None, None),
    ],
    columns=["ID", "TIME", "AMT", "DUR", "DV"],
)


def test_each_subject_starts_from_its_own_next_dose():
    table = pk.recommend_many(MODEL, WARD, "AUC24 in 160-240", **SEARCH)
    due, overdue, after_one = "2026-03-03 19:50", "2026-03-03 10:00", "2026-03-04 00:00"
    assert list(table["clock"]) == list(pd.to_datetime([due, overdue, after_one]))
    assert list(table["present"]) == [
        "100 mg over 1 h every 12 h",
        "200 mg over 2 h every 24 h",
        "no regular regimen; last 200 mg",
    ]
    np.testing.assert_array_equal(table["last_level"], [4, 2, np.nan])
    assert table["last_level_clock"][0] == pd.Timestamp("2026-03-03 19:30")
    assert table["regimen"][0] == f"100 mg over 1 h every 12 h from {due}"


def test_the_present_interval_wins_a_tie():
    table = pk.recommend_many(MODEL, WARD, "AUC24 in 160-240", **SEARCH)
    assert table[["amount", "every"]][:2].to_numpy().tolist() == [[100, 12], [200, 24]]


def test_one_subject_fails_alone():
    starts = {"a": "2026-03-03 08:00", "b": "2026-03-04 08:00", "c": None}
    table = pk.recommend_many(MODEL, WARD, "AUC24 in 160-240", start=starts, **SEARCH)
    assert "starts at 2026-03-03 08:00, before the last level, at 2026-03-03 19:30" in table["failure"][0]
    assert list(table["failure"][1:]) == ["", ""] and list(table["amount"].isna()) == [True, False, False]


def test_supposed_covariates_can_be_each_subjects_own():
    model = one_compartment(
        CL="GFR * exp(eta)", tables={"covariates": {"GFR": {}}, **random_effects(eta=0.01)}
    )
    ward, supposed = WARD.assign(GFR=1.0), {"ID": ["b"], "GFR": [0.25]}
    table = pk.recommend_many(model, ward, "AUC24 in 160-240", covariates=supposed, **SEARCH)
    assert list(table["amount"] * 24 / table["every"]) == [200, 50, 200]
    with pytest.raises(pk.PkpredError, match="covariates names subject d"):
        pk.recommend_many(model, ward, "AUC24 in 160-240", covariates={"ID": ["d"], "GFR": [1]}, **SEARCH)
