import numpy as np
import pytest
from cases import VANCOMYCIN, one_compartment, vancomycin_patient
from hypothesis import given, settings, strategies as st

import pkpred as pk
from pkpred.dosing.scoring import score
from pkpred.forecasting import scenario

INFUSED = {"TIME": [0], "AMT": [100], "DUR": [1]}
MEASURES = ["AUC24", "trough", "peak", "latent after 3", "free 0.5 trough/MIC {1, 2}", "average/MIC {1, 2}"]


def assert_same_as_direct(found):
    """A family of one is always simulated."""
    scores = found.choice.scores
    alone = [
        score(found.scenario, [found.candidates.instead([found.candidates.plan(i)])])
        for i in range(len(found))
    ]
    assert scores.mean == pytest.approx(np.hstack([each.mean for each in alone]), rel=1e-7, abs=1e-7)
    assert scores.p == pytest.approx(np.hstack([each.p for each in alone]), abs=1e-9)


def scattered(variant):
    """A model whose draws and history are wide enough for curves to dip during an infusion."""
    rng = np.random.default_rng(1)
    spec = {
        "structure": {
            "compartments": {"one": 1, "three": 3}.get(variant, 2),
            "absorption": variant == "oral",
        },
        "covariates": {"GFR": {}},
        "covariate_carry": variant if variant in ("backward", "linear") else "forward",
        "random": {"names": list("abcd"), "omega": [1, 1, 1, 1]},
        "parameters": {"CL": "GFR * exp(a)", "V": "20 * exp(b) / GFR"},
    }
    spec["parameters"] |= {} if variant == "one" else {"Q": "6 * exp(c)", "VP": "60 * exp(d)"}
    spec["parameters"] |= {
        "oral": {"KA": 1, "LAG_depot": "exp(c)", "F_depot": 0.7},
        "three": {"Q2": 1, "VP2": 50},
        "occasions": {"F_central": "exp(kappa)"},
        "modelled": {"RATE_central": "50 * exp(c)"},
    }.get(variant, {})
    if variant == "occasions":
        spec["occasion"] = {"names": ["kappa"], "omega": [0.1], "every": "dose"}
    records = {"TIME": [0, 10, 11.5], "AMT": [100, 400, 0], "GFR": [1, np.nan, 2]}
    records |= {"RATE": [-1, -1, 0]} if variant == "modelled" else {"DUR": [1, 1, 0]}
    records |= {"PTAKEN": [1, 0.5, np.nan]} if variant == "doubtful" else {}
    draws = dict(zip("abcd", rng.normal(0, 0.7, (4, 64)), strict=True))
    return pk.Posterior.from_draws(pk.Model.from_dict(spec), records, draws)


@pytest.mark.parametrize(
    "variant", ["two", "one", "three", "oral", "backward", "linear", "occasions", "modelled", "doubtful"]
)
@pytest.mark.parametrize("window", ["steady state", (12, 40), (13, 17)], ids=str)
def test_superposition_matches_the_direct_route(variant, window):
    posterior = scattered(variant)
    extras = {} if window == "steady state" else {"loading": 300, "hold": 1}
    extras |= {} if variant == "modelled" else {"durations": [0, 7], "continuous": [5, 15, 60]}
    for measure in MEASURES[:2] if variant in ("linear", "occasions") else MEASURES:
        limit = 200 if measure == "AUC24" else 8
        assert_same_as_direct(
            pk.recommend(
                posterior, f"{measure} > {limit}", start=12, amounts=[60, 150, 500], intervals=8,
                window=window, seed=1, **extras,
            )
        )  # fmt: skip


@settings(max_examples=60)
@given(
    st.sampled_from([10.5, 11, 11.5, 12, 16]),
    st.floats(0, 12),
    st.floats(1, 30),
    st.sampled_from([0, 1, 4, 6]),
    st.sampled_from([None, 1, 2]),
    st.sampled_from(
        [{}, {"covariates": {"TIME": 17, "GFR": 0.5}}, {"adherence": pk.Adherence(missed=0.3, delay=1)}]
    ),
)
def test_troughs_over_any_window_match_the_direct_route(start, offset, length, duration, count, options):
    window = (start + offset - 1, start + offset + length)
    target = "average > 9, P(trough > 6) <= 1" if offset % 2 > 1 else "trough > 6"
    regimens = [
        *(pk.Regimen(x, start=start, every=6, duration=duration, count=count) for x in (20, 60, 150, 900)),
        *(pk.Regimen.continuous(rate, start=start) for rate in (4, 12, 300)),
    ]
    found = pk.compare(scattered("two"), regimens, target, window=window, seed=1, **options)
    assert_same_as_direct(found)


@pytest.mark.parametrize("window", ["steady state", (72, 96)], ids=str)
def test_a_linear_model_is_not_simulated_for_each_amount(window, monkeypatch):
    posterior, walks = pk.fit(pk.Model.from_dict(VANCOMYCIN), vancomycin_patient(), seed=1), []
    simulate = scenario.simulate_with_faults
    monkeypatch.setattr(
        scenario, "simulate_with_faults", lambda *a, **k: walks.append(1) or simulate(*a, **k)
    )
    target, amounts = "AUC24 in 400-600, P(trough > 20) <= 0.3", range(250, 2001, 50)
    found = pk.recommend(posterior, target, start=48, amounts=amounts, intervals=[12, 24], window=window)
    assert len(walks) < 12
    assert_same_as_direct(found)
    first, last = (48, 48 + found.regimen.every) if window == "steady state" else window
    regimen = pk.Regimen.from_plain(found.regimen.to_plain() | {"steady_state": window == "steady state"})
    expected = pk.exposure(posterior, first, last, regimen).average.prob(above=400 / 24, below=600 / 24)
    assert float(found.probability) == pytest.approx(float(expected))
    assert found.probability.mcse == pytest.approx(expected.mcse[0])


@pytest.fixture(scope="module")
def known():
    return pk.fit(one_compartment(), INFUSED)


def test_limits_remove_candidates(known):
    found = pk.recommend(
        known, "AUC24 > 1", start=12, amounts=[100, 200, 300, 400], intervals=[2, 12], durations=[1, 3],
        continuous=[10, 60], max_dose=300, max_rate=100, max_daily=1200,
    )  # fmt: skip
    tried = {(regimen.amount, regimen.every, regimen.duration or regimen.rate) for regimen in found.regimens}
    assert tried == {(np.inf, None, 10), (100, 2, 1), (100, 12, 1), (100, 12, 3), (200, 12, 3), (300, 12, 3)}
    with pytest.raises(pk.PkpredError, match="no candidate is left"):
        pk.recommend(known, "AUC24 > 1", start=12, amounts=500, intervals=12, max_dose=300)


def test_doses_are_given_like_the_last_one_but_no_faster_than_the_limit(known):
    found = pk.recommend(known, "AUC24 > 1", start=12, amounts=[100, 170, 300], intervals=12, max_rate=150)
    assert [regimen.duration for regimen in found.regimens] == [1, 1.5, 2]


def test_a_loading_dose_is_chosen_when_the_level_is_low():
    posterior = pk.fit(one_compartment(), {"TIME": [0], "AMT": [1], "DUR": [0.1]})
    target = "trough in 9-11 over 1-12 from start, P(average > 11 at steady state) <= 0"
    found = pk.recommend(
        posterior, target, start=50, continuous=[5, 10, 40], loading=[100, 400], max_rate=200
    )
    assert found.regimen == [pk.Regimen(100, start=50, duration=0.5), pk.Regimen.continuous(10, start=50.5)]


def test_the_steady_state_settles_a_dose_that_falls_after_the_window(known):
    options = {"start": 200, "intervals": 24, "loading": 220, "window": (0, 24), "from_start": True}
    found = pk.recommend(known, "AUC24 in 195-205", amounts=[50, 200, 100], **options)
    assert [regimen.amount for regimen in found.regimen] == [220, 200]
    found = pk.recommend(known, "AUC24 in 195-205", amounts=[50, 100], **options)
    assert "fades" in {finding.code for finding in found.findings}


def test_doses_are_held_when_the_level_is_high():
    posterior = pk.fit(one_compartment(), {"TIME": [0], "AMT": [1000], "II": [12], "ADDL": [9]})
    target = "AUC24 in 190-210, P(peak > 30 over 13-60) <= 0"
    options = {"start": 12, "amounts": [50, 100, 200], "intervals": 12}
    assert pk.recommend(posterior, target, hold=0, **options).regimen is None
    found = pk.recommend(posterior, target, hold=2, **options)
    assert found.regimen == [pk.Regimen(0, start=12), pk.Regimen(100, start=24, every=12)]
    with pytest.raises(pk.PkpredError, match="no difference at steady state"):
        pk.recommend(posterior, "AUC24 in 190-210", hold=2, **options)


def test_an_aim_with_a_probability_takes_the_lowest_dose_that_reaches_it():
    clearances = np.linspace(0.5, 1.5, 101)
    posterior = pk.Posterior.from_draws(one_compartment(), INFUSED, {"CL": clearances})
    options = {"start": 12, "amounts": [160, 140, 120, 100], "intervals": 24}
    assert pk.recommend(posterior, "P(AUC24 > 100) >= 0.7", **options).regimen.amount == 120
    assert pk.recommend(posterior, "AUC24 > 100", **options).regimen.amount == 140
    assert pk.recommend(posterior, "P(AUC24 > 200) >= 0.7", **options).regimen is None


def test_findings_about_the_choice(known):
    def codes(target, amounts):
        found = pk.recommend(known, target, start=12, amounts=amounts, intervals=4)
        return found.regimen.amount, {finding.code for finding in found.findings} - {"too_close", "prior"}

    assert codes("AUC24 in 550-650", [50, 100, 200]) == (100, set())
    assert codes("AUC24 in 550-650", [10, 20]) == (20, {"target_unlikely", "edge_of_search"})
    assert codes("AUC24 in 250-350 over 0-4 from start", [50, 120, 200]) == (120, {"accumulates"})
    overdosed = pk.fit(one_compartment(), {"TIME": [0], "AMT": [1000]})
    found = pk.recommend(
        overdosed, "AUC24 in 190-210", start=12, amounts=[50, 100, 200], intervals=12, hold=0
    )
    assert "high_at_first" in {finding.code for finding in found.findings}


@pytest.mark.parametrize(
    ("target", "amount", "at_edge"),
    [("210-220", 100, False), ("180-190", 100, False), ("900-950", 400, True), ("50-60", 50, True)],
)
def test_the_edge_of_a_search_is_not_where_infusions_get_longer(target, amount, at_edge):
    posterior = pk.fit(one_compartment(), INFUSED)
    found = pk.recommend(
        posterior, f"AUC24 in {target}", start=96, amounts=[50, 100, 400], intervals=12, max_rate=50
    )
    assert len({plan[-1].duration for plan in map(found.candidates.plan, range(3))}) == 3
    assert found.regimen.amount == amount
    assert ("edge_of_search" in {finding.code for finding in found.findings}) == at_edge


def test_a_huge_search_is_refused(known):
    with pytest.raises(pk.LimitError):
        pk.recommend(known, "AUC24 > 1", start=12, amounts=range(1, 5000), intervals=range(1, 500))


def test_a_load_before_a_continuous_infusion_keeps_to_the_highest_rate():
    undosed = pk.fit(one_compartment(), {"TIME": [0], "AMT": [0]})
    found = pk.recommend(
        undosed, "average in 9-11 over 0-24", start=0, continuous=10, loading=100, max_rate=50
    )
    assert found.regimens[1] == [pk.Regimen(100, start=0, duration=2), pk.Regimen.continuous(10, start=2)]


def test_a_load_does_not_inherit_the_length_of_a_continuous_infusion():
    posterior = pk.fit(one_compartment(), {"TIME": [0], "AMT": [120], "DUR": [24]})
    options = {"start": 24, "continuous": [10, 20], "loading": 50}
    found = pk.recommend(posterior, "average in 9-11 over 24-48", **options)
    assert found.regimens[-1][0] == pk.Regimen(50, start=24, duration=1)
    with pytest.raises(pk.PkpredError, match="give its length"):
        pk.recommend(posterior, "average in 9-11 over 24-48", durations=24, **options)
    assert len(pk.recommend(posterior, "average in 9-11 over 24-48", durations=1, **options)) == 4


@pytest.mark.parametrize(
    "given", [{"RATE": [5], "AMT": [240]}, {"DUR": [24], "AMT": [120], "II": [24], "ADDL": [3]}]
)
def test_candidates_are_not_added_to_an_infusion_that_still_runs(given):
    posterior, target = pk.fit(one_compartment(), {"TIME": [0], **given}), "latent at 200 in 9-11"
    found = pk.recommend(posterior, "latent at 40 in 9-11", start=30, continuous=[5, 10])
    assert list(found.table["mean"]) == pytest.approx(5 * -np.expm1(-4) + np.array([0, 5 * -np.expm1(-1)]))
    found = pk.recommend(posterior, target, start=48, continuous=[5, 10])
    assert list(found.table["mean"]) == pytest.approx([5, 10], rel=1e-5)
