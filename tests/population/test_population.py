import numpy as np
import pandas as pd
import pytest
from cases import one_compartment
from scipy import stats

import pkpred as pk

GOTI = pk.load_model("vancomycin/goti2018")


def draw(patients=5000, **covariates):
    return pk.virtual_patients({"covariates": covariates}, patients, seed=1)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"distribution": "normal", "mean": 60, "sd": 15}, stats.norm(60, 15)),
        (
            {"distribution": "normal", "mean": 0, "sd": 2, "min": 1, "max": 4},
            stats.truncnorm(0.5, 2, scale=2),
        ),
        ({"distribution": "lognormal", "median": 80, "log_sd": 0.2}, stats.lognorm(0.2, scale=80)),
        ({"distribution": "uniform", "min": 2, "max": 5}, stats.uniform(2, 3)),
    ],
)
def test_distributions(entry, expected):
    assert stats.kstest(draw(X=entry)["X"], expected.cdf).pvalue > 0.001


def test_categories_constants_expressions_and_correlation():
    normal = {"distribution": "normal", "mean": 0, "sd": 1}
    covariates = {
        "a": normal,
        "b": normal,
        "c": normal,
        "d": {"values": [0, 5], "weights": [3, 1]},
        "e": 2,
        "f": "d * e",
    }
    joint = {"names": ["a", "b"], "matrix": [[1, 0.7], [0.7, 1]]}
    table = pk.virtual_patients({"covariates": covariates, "correlation": joint}, 5000, seed=1)
    assert table[["A", "B", "C"]].corr()["A"].to_numpy() == pytest.approx([1, 0.7, 0], abs=0.04)
    assert table["F"].equals(2 * table["D"])
    assert (table["D"] == 5).mean() == pytest.approx(0.25, abs=0.02)


def test_random_effects_and_support_points_follow_the_model():
    omega = [[0.1, 0.08], [0.08, 0.2]]
    tables = {
        "random": {"names": ["a", "b"], "omega": omega},
        "support": {"names": ["k"], "points": [1, 2], "weights": [1, 4]},
    }
    model = one_compartment(tables=tables, CL="k * exp(a)", V="exp(b)")
    table = pk.virtual_patients({}, 20000, seed=1, model=model)
    assert table[["a", "b"]].cov().to_numpy() == pytest.approx(np.array(omega), abs=0.006)
    assert table["k"].mean() == pytest.approx(1.8, abs=0.01)
    assert table[:7].equals(pk.virtual_patients({}, 7, seed=1, model=model))


@pytest.mark.parametrize(
    "text",
    [
        "ID,AGE,WT,SEX\n1,30,60.5,F\n2,70,90,M\n",
        "Our patients\n\nid;age;Wt;Sex\n1;30;60,5;female\n\n2;70;90;male\n",
        "AGE,WT (g),FEMALE\n30,60500,yes\n70,90000,no\n",
        "ID,TIME,AMT,AGE,WT,FEMALE\n1,0,9,30,.,1\n1,1,9,31,60.5,1\n1,2,9,31,61,1\n2,0,9,70,90,0\n",
    ],
)
def test_a_table_is_resampled_by_whole_patients(tmp_path, text):
    (tmp_path / "people.csv").write_text(text)
    table = pk.virtual_patients({"table": tmp_path / "people.csv"}, 2000, seed=1, model=GOTI)
    assert set(table[["AGE", "WT", "FEMALE"]].round(6).itertuples(index=False, name=None)) == {
        (30, 60.5, 1),
        (70, 90, 0),
    }
    assert table["FEMALE"].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        ({"covariates": {"X": {"distribution": "gamma"}}}, "choose from normal"),
        ({"covariates": {"X": {"distribution": "normal", "mean": 1}}}, "needs sd"),
        ({"covariates": {"X": {"distribution": "normal", "mean": 1, "sd": -1}}}, "must be positive"),
        ({"covariates": {"X": {"distribution": "normal", "mean": 0, "sd": 1, "min": 50}}}, "none of the"),
        ({"covariates": {"X": "2 * Y", "Y": 1}}, "'Y' is not a covariate defined so far"),
        ({"covariates": {"X": 1}, "correlation": {"names": ["X"], "matrix": [1]}}, "have a distribution"),
        ({"table": pd.DataFrame({"WT": [70, None], "AGE": [30, 40]})}, "row 2: WT is empty"),
        ({"table": {"WT": [70, "heavy"]}}, "row 2: WT is 'heavy'"),
        ({"table": {"ID": [1, 2, "Total"], "WT": [70, 80, 150]}}, "not patients"),
        ({"tables": "x.csv"}, "did you mean 'table'"),
    ],
)
def test_bad_populations(population, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.virtual_patients(population, 3, model=GOTI)
