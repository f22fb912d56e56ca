"""Future doses continue the recorded ones as the user meant."""

import numpy as np
import pandas as pd
import pytest
from cases import latent_at, one_compartment, random_effects
from hypothesis import given, strategies as st

import pkpred as pk
from pkpred import Regimen

PUMP = {"TIME": [0], "AMT": [7200], "RATE": [100]}


def model_b(*, oral=False, varied=False, tables=None, **parameters):
    own = {"CL": "2 * exp(eta)" if varied else 2, "V": 30, **({"KA": 0.8} if oral else {}), **parameters}
    tables = (random_effects(eta=0.01) if varied else {}) | (tables or {})
    return one_compartment(oral=oral, error={"additive": 0.3}, tables=tables, **own)


@pytest.mark.parametrize(
    "records", [PUMP, {"TIME": [0], "AMT": [7200], "DUR": [72]}, {"TIME": [0], "RATE": [100]}]
)
def test_a_change_stops_a_running_infusion(records):
    assert latent_at(model_b(), records, 48, Regimen.continuous(60, start=24)) == pytest.approx(
        [31.9998], abs=1e-4
    )
    assert latent_at(model_b(), records, 48, Regimen(0, start=24)) == pytest.approx([8.0567], abs=1e-4)
    assert "row 1" in pk.forecast(pk.fit(model_b(), records), 48, Regimen(0, start=24)).conditions["stopped"]


def test_an_infusion_stops_on_time_whatever_its_bioavailability():
    assert latent_at(model_b(F_central=0.5), PUMP, 48, Regimen(0, start=24)) == pytest.approx(
        [8.0567], abs=1e-4
    )


def test_absorption_is_not_stopped():
    model, records = model_b(oral=True), {"TIME": [0], "AMT": [100], "DUR": [6]}
    assert latent_at(model, records, 9, Regimen(0, start=2)) == pytest.approx(latent_at(model, records, 9))


def test_recommend_changes_a_running_rate_now():
    records = {"TIME": [0, 24], "RATE": [100, None], "DV": [None, 40]}
    advice = pk.recommend(
        pk.fit(model_b(varied=True), records, seed=1), "average in 45-55", continuous=[60, 100, 140]
    )
    assert advice.regimen == Regimen.continuous(100, start=24)
    assert list(advice.present["regimen"]) == ["100 mg/h continuously"]


def test_one_regimen_follows_another():
    posterior = pk.fit(model_b(), {"TIME": [0], "AMT": [1]})
    for second in (Regimen.continuous(60, start=72), Regimen.continuous(60, start=72, duration=999)):
        found = pk.forecast(posterior, 900, [Regimen.continuous(80, start=48), second])
        assert found.latent.mean().value == pytest.approx([30])
        assert "from 48 h, until 72 h" in found.conditions["doses"]
    with pytest.raises(pk.RecordsError, match="give the first a count="):
        pk.forecast(posterior, 99, [Regimen(1, start=48, every=24), Regimen(1, start=60, every=12)])


def dense(regimens, times):
    """Model B's levels from a list of (start, end, rate) and (time, amount), by the rule for lists in words."""
    level = np.zeros(len(times))
    for own in regimens:
        later = [other for other in regimens if other.start > own.start]
        enders = [other.start for other in later if other.amount == 0]
        if own.count is None and (own.every or own.rate):
            enders += [
                other.start
                for other in later
                if (other.rate or (other.every and other.count != 1))
                and not (own.every and other.every and other.start < own.start + own.every)
            ]
        end = min(enders, default=np.inf)
        starts = own.start + (own.every or 0) * np.arange(own.count or (200 if own.every else 1))
        for start in starts[starts < end]:
            rate = own.rate or (own.duration and own.amount / own.duration)
            if not rate:
                level += own.amount / 30 * np.exp((start - times) / 15) * (times > start)
                continue
            stop = np.minimum(times, min(start + own.amount / rate, end))
            level += rate / 2 * (np.exp((stop - times) / 15) - np.exp((start - times) / 15)) * (times > start)
    return level


STARTS = st.integers(0, 20).map(lambda step: 6.0 * step)
REGIMENS = st.one_of(
    st.builds(Regimen, st.sampled_from([0, 50]), start=STARTS),
    st.builds(Regimen.continuous, st.sampled_from([5, 20]), start=STARTS, duration=st.sampled_from([None, 30])),
    st.builds(
        Regimen, st.just(100), start=STARTS, every=st.sampled_from([12, 24]),
        count=st.sampled_from([None, None, 1, 3]), duration=st.sampled_from([None, 8]),
    ),
)  # fmt: skip


@given(st.lists(REGIMENS, min_size=1, max_size=5, unique_by=lambda regimen: regimen.start))
def test_random_lists_match_a_dense_calculation(regimens):
    times = np.arange(0.5, 200, 3)
    try:
        found = latent_at(model_b(), {"TIME": [0], "EVID": [2], "AMT": [0]}, times, regimens)
    except pk.RecordsError:
        assert any(
            a.every
            and b.every
            and a.count is None
            and a.every != b.every
            and a.start < b.start < a.start + a.every
            for a in regimens
            for b in regimens
        )
        return
    assert found == pytest.approx(dense(regimens, times), abs=1e-7)


def test_an_infusion_goes_in_as_the_last_one_did():
    model, records = model_b(oral=True, KA=0.1), {"TIME": [0], "AMT": [100], "DUR": [1], "CMT": ["central"]}
    assert latent_at(model, records, 25, Regimen(100, start=24, duration=1)) == pytest.approx(
        [3.8757], abs=1e-4
    )
    oral = Regimen(100, start=24)
    assert latent_at(model, records, 25, oral) == latent_at(
        model, records, 25, Regimen(100, start=24, compartment=1)
    )


@pytest.mark.parametrize(
    ("amounts", "shares"), [([100, 100], {"F_depot": 0.7, "F_central": 0.3}), ([70, 30], {})]
)
def test_a_dose_of_two_rows_is_split_alike(amounts, shares):
    model = model_b(oral=True, varied=True, DUR_central=3, **shares)
    rows = {"TIME": [0, 0], "AMT": amounts, "CMT": ["depot", "central"], "RATE": [0, -2]}
    posterior = pk.fit(model, rows, seed=1)
    advice = pk.recommend(posterior, "AUC24 in 80-120", start=24, amounts=range(50, 701, 50), intervals=24)
    assert advice.regimen.amount == 200
    twice = pk.fit(
        model, {name: values * 2 for name, values in rows.items()} | {"TIME": [0, 0, 24, 24]}, seed=1
    )
    found = pk.forecast(posterior, [25, 30], Regimen(100, start=24))
    assert found.latent.mean().value == pytest.approx(pk.forecast(twice, [25, 30]).latent.mean().value)
    assert "depot" in found.conditions["doses"] and "central" in found.conditions["doses"]


def test_a_dose_covariate_follows_the_regimen_or_must_be_stated():
    model = model_b(oral=True, varied=True, F_depot="500 / (500 + DOSE)", tables={"covariates": {"DOSE": {}}})
    posterior = pk.fit(model, {"TIME": [0], "AMT": [100], "DOSE": [100]}, seed=1)
    advice = pk.recommend(
        posterior, "AUC24 in 140-185", start=24, amounts=range(100, 1501, 100), intervals=24
    )
    assert advice.regimen.amount == 900
    plan = [Regimen(200, start=24, every=24), Regimen(800, start=36, every=24)]
    amounts = [100, 200, 800, 200]
    recorded = pk.fit(model, {"TIME": [0, 24, 36, 48], "AMT": amounts, "DOSE": amounts}, seed=1)
    assert pk.forecast(posterior, 55, plan).latent.mean().value == pytest.approx(
        pk.forecast(recorded, 55).latent.mean().value
    )

    held = pk.compare(posterior, [[Regimen(0, start=12), advice.regimen]], "AUC24 > 1")
    assert held.table["mean"][0] == pytest.approx(advice.table["mean"][advice.best])
    with pytest.raises(pk.RecordsError, match="continuous infusion does not have"):
        pk.forecast(posterior, 55, Regimen.continuous(10, start=24))

    daily = pk.fit(model, {"TIME": [0], "AMT": [100], "DOSE": [200]}, seed=1)
    with pytest.raises(pk.RecordsError, match="State it with covariates="):
        pk.forecast(daily, 55, plan)
    assert pk.forecast(daily, 55, plan, covariates={"DOSE": 1000}).latent.mean().value > 0


RENAL = model_b(CL="2 / SCR", tables={"covariates": {"SCR": {}}})
FIRST = {"TIME": [0], "AMT": [100], "SCR": [1]}


def test_covariates_on_an_event_table_count():
    posterior = pk.fit(RENAL, FIRST)
    table = pd.DataFrame({"TIME": [12, 24, 36], "AMT": 100, "SCR": [2, None, 4]})
    expected = latent_at(RENAL, pd.concat([pd.DataFrame(FIRST), table]), 47)
    assert pk.forecast(posterior, 47, table).latent.mean().value == pytest.approx(expected)
    assert pk.compare(posterior, [table], "latent at 47 > 1").table["mean"][0] == pytest.approx(expected[0])
    two = pd.DataFrame({name: values * 2 for name, values in FIRST.items()}).assign(ID=[1, 2])
    many = pk.forecast_many(RENAL, two, 47, pd.concat([table.assign(ID=1), table.assign(ID=2, SCR=1)]))
    unchanged = latent_at(RENAL, FIRST, 47, Regimen(100, start=12, every=12))
    assert list(many["mean"][::2]) == pytest.approx([*expected, *unchanged])


def test_covariates_that_change_have_no_steady_state():
    posterior, plan = pk.fit(RENAL, FIRST), Regimen(100, start=12, every=12)
    sessions = {"TIME": [12, 16], "SCR": [0.2, 1]}
    with pytest.raises(pk.PkpredError, match=r"SCR changes with time.*window=\(72, 96\)"):
        pk.compare(posterior, plan, "AUC24 > 1", covariates=sessions)
    assert pk.compare(posterior, plan, "AUC24 > 1 over 12-36", covariates=sessions).findings


def test_bare_numbers_need_the_records_to_begin_with_a_dose():
    records = {"TIME": ["2026-03-01 06:00", "2026-03-02 08:00"], "AMT": [None, 100], "SCR": [1, None]}
    posterior, plan = pk.fit(RENAL, records), Regimen(100, start="2026-03-02 20:00", every=12)
    for target in ("AUC > 1 over 0-96", "latent at 50 > 1"):
        with pytest.raises(pk.PkpredError, match="add 'from first dose'"):
            pk.compare(posterior, plan, target)
    with pytest.raises(pk.PkpredError, match="give clock times"):
        pk.exposure(posterior, 0, 96, plan)
    expected = pk.exposure(pk.fit(RENAL, FIRST), 0, 96, Regimen(100, start=12, every=12)).auc.mean().value[0]
    target = pk.Target.parse("AUC > 1 over 0-96 from first dose, P(latent at 50 from first dose > 0) >= 0.5")
    assert pk.compare(posterior, plan, target).table["mean"][0] == pytest.approx(expected)
    assert pk.Target.parse(str(target)) == target == pk.Target.from_dict(target.to_dict())


def test_bags_that_overlap_both_run_and_are_named():
    def found(times):
        posterior = pk.fit(model_b(), {"TIME": times, "AMT": [2400] * 2, "DUR": [24] * 2})
        return [finding.message for finding in posterior.findings if finding.code == "overlap"]

    (message,) = found([0, 3])
    assert "row 2" in message and "row 1" in message and "shorter duration" in message
    assert not found([0, 23.5]) and not found([0, 24])
