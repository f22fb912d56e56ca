"""Replicates, which share one draw of the population estimates; and grids of factors."""

import json

import numpy as np
import pandas as pd
import pytest
from cases import one_compartment

import pkpred as pk
from pkpred.population.effects import true_effects


def uncertain_model(omega=(0.09, 0.04)):
    return pk.Model.from_dict(
        {
            "name": "uncertain",
            "structure": {"compartments": 1},
            "parameters": {"CL": "5 * exp(eta + CL_uncertainty)", "V": 50},
            "random": {"names": ["eta", "CL_uncertainty"], "omega": omega},
            "error": {"proportional": 0.1},
        }
    )


def test_a_replicate_shares_its_estimates_and_draws_its_patients_anew():
    model, ids, replicates = uncertain_model(), np.arange(1, 6), np.arange(1, 4001)
    effects = true_effects(model, np.tile(ids, 4000), 1, replicate=replicates.repeat(5)).reshape(4000, 5, 2)
    assert (effects[:, :, 1] == effects[:, :1, 1]).all()
    assert effects[:, 0].std(axis=0) == pytest.approx([0.3, 0.2], rel=0.04)
    assert effects.sum(axis=2).mean(axis=1).var() == pytest.approx(0.04 + 0.09 / 5, rel=0.07)
    assert (true_effects(model, ids[2:], 1, replicate=7) == effects[6, 2:]).all()
    assert true_effects(model, replicates, 1).std(axis=0) == pytest.approx([0.3, 0.2], rel=0.04)


def test_shared_effects_cannot_be_correlated_with_a_patients_own():
    with pytest.raises(pk.PkpredError, match="cannot correlate"):
        true_effects(uncertain_model([[0.09, 0.01], [0.01, 0.04]]), np.arange(1, 3), 1, replicate=1)


def study(**changes):
    return {
        "patients": 10,
        "draws": 256,
        "model": one_compartment(),
        "true_model": uncertain_model(),
        "target": "AUC24 > 40",
        "start": {"amount": 100, "every": 12},
        "arms": {"a": {"rule": "fixed"}},
        **changes,
    }


@pytest.mark.slow
def test_the_spread_between_replicates_has_its_closed_form():
    """AUC24 is 40 exp(-eta - u), so given u a patient attains the target with probability Phi(-u / 0.3)."""
    results = pk.run_study(study(), replicates=400)
    table = results.table()
    assert list(table["replicate"]) == list(np.arange(1, 401).repeat(10))
    means = np.log(table["observed"]).groupby(table["replicate"]).mean()
    assert means.std() == pytest.approx((0.04 + 0.09 / 10) ** 0.5, rel=0.1)
    between = np.arcsin(0.04 / 0.13) / (2 * np.pi)  # Sheppard's covariance of two patients' outcomes
    expected = ((between + (0.25 - between) / 10) / 400) ** 0.5
    attainment = results.scores().set_index("score").loc["attainment"]
    assert attainment["mcse"] == pytest.approx(expected, rel=0.08)
    assert attainment["subjects"] == 4000
    alone = pk.run_study(study(patients=400)).scores().set_index("score")
    assert alone["mcse"]["attainment"] == pytest.approx((0.25 / 400) ** 0.5, rel=0.01)
    assert pk.run_study(study(replicates=3), batch_size=7).table().equals(table[:30])


def test_paired_differences_take_the_replicate_as_their_unit():
    results = pk.run_study(study(replicates=30, grid={"start.amount": [100, 130]}))
    each = results.table().pivot_table("attained", "replicate", "start.amount")
    gain = results.differences().set_index("score").loc["attainment"]
    gains = each[130] - each[100]
    assert (gain["value"], gain["mcse"]) == pytest.approx((gains.mean(), gains.sem()))


def test_a_grid_crosses_the_arms_and_its_factors_are_columns(tmp_path):
    grid = {"start.amount": [50, 100], "start.every": [8], "samples": {"none": [], "one": [{"dose": 2}]}}
    spec = study(grid=grid, replicates=2, model=uncertain_model(), patients=3)
    results = pk.run_study(spec, tmp_path / "out")
    table = results.table()
    alone = pk.run_study(spec | {"grid": None, "start": {"amount": 50, "every": 8}, "samples": [8]}).table()
    cell = table.query("`start.amount` == 50 and samples == 'one'").reset_index(drop=True)
    assert set(cell["arm"]) == {"a, start.amount=50, start.every=8, samples=one"}
    pd.testing.assert_frame_equal(cell[alone.columns].assign(arm="a"), alone)
    assert list(pk.read_study(tmp_path / "out").scores().columns[:4]) == ["arm", *grid]
    written = json.loads(json.dumps(pk.Study.from_dict(spec).to_dict()))
    pd.testing.assert_frame_equal(pk.run_study(written).table(), table)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"patients": [1, 2]}}, "not a key of an arm"),
        ({"grid": {"rule": ["mode"]}}, "both set rule"),
        ({"grid": {"samples": [[1], [2]]}}, "need names"),
        ({"grid": {"time_sd": []}}, "is empty"),
        ({"grid": {"time_sd": [1, 1.0]}}, "same value twice"),
        ({"grid": {"time_sd": [0, -1]}}, "arm a, time_sd=-1: time_sd is -1"),
        ({"replicates": 0}, "replicates is 0"),
    ],
)
def test_bad_grids(changes, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.run_study(study(**changes))
