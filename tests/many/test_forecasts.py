from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, random_effects, vancomycin_patient

import pkpred as pk
from pkpred.inference import checks

MODEL = pk.Model.from_dict(VANCOMYCIN)
TIMES = [59.5, 71.5]
nan = np.nan
VARYING = {"CL": "exp(eta_cl)", "V": "10 * exp(eta_v)"}
EFFECTS = random_effects(eta_cl=0.1, eta_v=0.05)


def stack(patients):
    return pd.concat([pd.DataFrame(p).assign(ID=i + 1) for i, p in enumerate(patients)], ignore_index=True)


def cohort(count):
    return stack(vancomycin_patient(*pair) for pair in np.random.default_rng(1).uniform(8, 35, (count, 2)))


def boluses(levels, **columns):
    """A dose every 12 h, and a level 6 h after each."""
    return {
        "TIME": np.arange(2 * len(levels)) * 6.0,
        "AMT": [100, 0] * len(levels),
        "DV": [x for level in levels for x in (nan, level)],
        **columns,
    }


def assert_as_alone(model, records, times, doses=None, output=None, **options):
    """Every subject has exactly the rows, or the error, of its own fit and forecast."""
    records = pk.read_records(records)
    table = pk.forecast_many(model, records, times, doses, seed=7, threads=1, output=output, **options)
    assert list(table["ID"].unique()) == list(records.ids)
    for subject in records.subjects():
        id = subject.ids[0]
        rows = table[table["ID"] == id].reset_index(drop=True)
        own = [x[id] if isinstance(x, dict) else x for x in (times, doses)]
        try:
            posterior = pk.fit(model, subject, 7)
            alone = pk.forecast(posterior, *own, 7, output=output).summary(**options)
        except pk.PkpredError as error:
            assert set(rows["failure"]) == {str(error)}
            assert rows["mean"].isna().all()
            continue
        pd.testing.assert_frame_equal(rows[alone.columns], alone, check_exact=True)
        assert (rows["ess"][0], rows["method"][0]) == (posterior.quality.ess, posterior.quality.method)
        assert rows["failure"][0] == ""
    return table


def test_vancomycin_matches_grid_integration():
    table = pk.forecast_many(MODEL, cohort(3).pipe(with_reference), [71.5], next_doses(750), 1, above=20)
    latent, measured = (row for _, row in table[table["ID"] == 99].iterrows())
    assert latent["mean"] == pytest.approx(19.46, abs=0.06)
    assert measured["p_above"] == pytest.approx(0.440, abs=0.007)


def with_reference(frame):
    return pd.concat([frame, pd.DataFrame(vancomycin_patient()).assign(ID=99)])


def test_each_subject_has_the_numbers_of_fit_and_forecast():
    assert_as_alone(MODEL, cohort(40), TIMES, next_doses(750), above=20, below=[30, 25])


@pytest.mark.parametrize(
    ("error", "tables", "parameters"),
    [
        ({"log": 0.2}, EFFECTS, VARYING),
        ({"additive": 0.5, "df": 4}, EFFECTS, VARYING),
        ({"additive": 0.5, "df": "3 + exp(eta_v)"}, EFFECTS, VARYING),
        ({"additive": "0.5 * exp(eta_v)", "limit": 2}, EFFECTS, VARYING),
        ({"additive": 0.5, "correlation_time": 20}, EFFECTS, VARYING),
        (None, {"support": {"names": ["k"], "points": [0.5, 1, 2]}}, {"CL": "k"}),
        (None, {}, {}),
        (None, EFFECTS, {"CL": 0, "VMAX": "12 * exp(eta_cl)", "KM": 5, "V": "10 * exp(eta_v)"}),
        *(
            (
                None,
                {**EFFECTS, "occasion": {"names": ["kappa"], "omega": [0.04], "every": every}},
                {**VARYING, "CL": "exp(eta_cl + kappa)"},
            )
            for every in ("dose", 24)
        ),
    ],
)
def test_kinds_of_model(error, tables, parameters):
    model = one_compartment(error=error, tables=tables, **parameters)
    records = stack(boluses(levels) for levels in ([5, 7, 8], [6], [nan], [4, 9]))
    assert_as_alone(model, records, [50, 40], pk.Regimen(80, start=36, every=12), above=5)


def test_uncertain_doses_censoring_and_resets():
    model = one_compartment(tables=EFFECTS, **VARYING)
    records = stack(
        [
            boluses([5, 7]),
            boluses([5, 2], PTAKEN=[1, nan, 0.7, nan]),
            boluses([5, 3], CENS=[0, 0, 0, 1]),
            {"TIME": [0, 90, 0, 6], "EVID": [1, 0, 4, 0], "AMT": [100, 0, 100, 0], "DV": [nan, 0.1, nan, 5]},
            {
                "TIME": [0, 90, 40, 46],
                "EVID": [1, 0, 4, 0],
                "AMT": [100, 0, 100, 0],
                "DV": [nan, 0.1, nan, 5],
            },
        ]
    )
    table = assert_as_alone(model, records, [30], below=4)
    assert list(table["p_below_limit"].notna()[::2]) == [False, False, True, False, False]
    assert list(table["failure"][::2] != "") == [False] * 4 + [True]


def test_one_subjects_bad_data_fails_only_that_subject():
    good = vancomycin_patient()
    late = {**good, "TIME": [0, 12, 15, 24, 36, 50]}
    records = stack([good, {**good, "WT": [nan] * 6}, good, late, {**good, "SCR": [900] * 6}, good])
    table = assert_as_alone(MODEL, records, TIMES, next_doses(750)).drop_duplicates("ID")
    causes = ["", "needs WT", "", "before the last level", "impossible", ""]
    for failure, cause in zip(table["failure"], causes, strict=True):
        assert cause in failure if cause else not failure


def test_impossible_parameters_in_the_future_fail_that_subject():
    model = one_compartment(tables={**EFFECTS, "covariates": {"X": {}}}, CL="X * exp(eta_cl)", V=VARYING["V"])
    records = stack([boluses([5, nan], X=[1, 1, 1, x]) for x in (1, -1, 2)])
    table = assert_as_alone(model, records, [30])
    assert list(table["failure"].str.contains("CL is")[::2]) == [False, True, False]


def test_times_and_doses_by_subject():
    times = {1: [60, 70, 80], 2: [55], 3: [90, 50]}
    doses = {1: next_doses(500), 2: None, 3: [next_doses(250), pk.Regimen(100, start=50)]}
    table = assert_as_alone(MODEL, cohort(3), times, doses)
    frame = pd.DataFrame({"id": [3, 1, 1, 2.0, 1, 3], "Time": [90, 60, 70, 55, 80, 50]})
    pd.testing.assert_frame_equal(pk.forecast_many(MODEL, cohort(3), frame, doses, 7), table)


def test_clock_times_count_from_each_subjects_own_first_row():
    records = {
        "ID": ["a", "a", "b", "b"],
        "TIME": ["2026-03-01 08:00", "2026-03-01 14:00", "2026-03-01 20:00", "2026-03-02 01:00"],
        "AMT": [100, 0, 100, 0],
        "DV": [nan, 5, nan, 7],
    }
    plan = pk.Regimen(100, start="2026-03-02 08:00")
    table = assert_as_alone(one_compartment(tables=EFFECTS, **VARYING), records, ["2026-03-02 12:00"], plan)
    assert list(table["time"]) == [28, 28, 16, 16]


def test_several_outputs():
    outputs = {
        "total": {"value": "C", "error": {"additive": 0.5}},
        "free": {"value": "C / (1 + C)", "error": {"log": 0.1}},
    }
    spec = {"structure": {"compartments": 1}, "parameters": VARYING, "outputs": outputs, **EFFECTS}
    records = stack(boluses([x, 0.8], DVID=[None, "total", None, "free"]) for x in (4, 6))
    assert_as_alone(pk.Model.from_dict(spec), records, [20], output="free")


def test_result_does_not_depend_on_batches_threads_or_company():
    records = cohort(50)
    serial = pk.forecast_many(MODEL, records, TIMES, seed=3, threads=1)
    with ThreadPoolExecutor(3) as pool:
        for options in ({"threads": 2, "batch_size": 7}, {"executor": pool, "batch_size": 1}):
            table = pk.forecast_many(MODEL, records, TIMES, seed=3, **options)
            pd.testing.assert_frame_equal(table, serial, check_exact=True)
    few = pk.forecast_many(MODEL, records[records["ID"].isin([4, 41])], TIMES, seed=3)
    assert few.equals(serial[serial["ID"].isin([4, 41])].reset_index(drop=True))


def test_a_fresh_seed_is_recorded():
    table = pk.forecast_many(MODEL, cohort(2), TIMES)
    assert table.equals(pk.forecast_many(MODEL, cohort(2), TIMES, seed=table.attrs["seed"]))


def test_a_derived_value_outside_its_studied_range_is_a_finding():
    model = pk.Model.from_dict({**VANCOMYCIN, "derived": {"CRCL": {"studied": [40, 150]}}})
    records = stack([vancomycin_patient(), {**vancomycin_patient(), "SCR": [4] * 6}])
    assert list(pk.forecast_many(model, records, [60])["findings"][::2]) == ["", "covariate_range"]


def test_findings():
    good = vancomycin_patient()
    early = {**good, "TIME": [1, 12, 0, 24, 36, 47.5]}
    records = stack([good, {**good, "WT": [30] * 6}, early, vancomycin_patient(second=170)])
    cheap, full = (
        pk.forecast_many(MODEL, records, [60], seed=1, check=check)["findings"][::2] for check in (0, 1)
    )
    assert list(cheap[:2]) == ["", "covariate_range"]
    assert "unexplained_level" in cheap.iloc[2]
    assert "implausible_level" in cheap.iloc[3]
    assert list(cheap) == list(full)


@pytest.mark.parametrize("error", [{"additive": 0.5}, {"log": 0.1}, {"additive": 0.2, "proportional": 0.1}])
@pytest.mark.parametrize("occasions", [False, True])
def test_the_screen_sends_slips_and_only_slips_to_the_full_checks(error, occasions, monkeypatch):
    tables = {**EFFECTS, "occasion": {"names": ["kappa"], "omega": [0.01], "every": "dose"}}
    model = one_compartment(error=error, tables=tables, **VARYING, F_central="exp(kappa)" if occasions else 1)
    healthy = [boluses([5.5, 7, 7.6]), boluses([nan]), boluses([4]), boluses([5, 12], CENS=[0, 0, 0, 1])]
    slips = {
        "implausible_level": boluses([5.5, 7, 30, 7.8]),
        "unexplained_level": {
            "TIME": [0, 6, 7, 8],
            "EVID": [1, 0, 3, 0],
            "AMT": [100, 0, 0, 0],
            "DV": [nan, 5, nan, 5],
        },
    }
    flagged, screen = {}, checks.suspicious

    def watched(draws):
        found = screen(draws)
        flagged.update(zip(draws.cohort.records.ids, found, strict=True))
        return found

    monkeypatch.setattr(checks, "suspicious", watched)
    table = assert_as_alone(model, stack([*healthy, *slips.values()]), [60]).drop_duplicates("ID")
    assert [flagged[id] for id in range(1, 6)] == [False] * 4 + [True]
    for code, found in zip(slips, table["findings"][4:], strict=True):
        assert code in found


def test_doses_in_grams_are_found_by_default():
    grams = {**vancomycin_patient(), "AMT": [2, 1, 0, 1, 1, 0]}
    found = pk.forecast_many(MODEL, stack([vancomycin_patient(), grams]), [60], seed=1)["findings"][::2]
    assert ["implausible_level" in codes for codes in found] == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"records": cohort(2).drop(columns="WT")}, "no column WT"),
        ({"times": []}, "times is empty"),
        ({"times": {1: [60]}}, "nothing for subject 2"),
        ({"times": {1: [60], 2: [60], 5: [60]}}, "subject 5, who is not"),
        ({"doses": pk.Regimen(1, start=48, compartment="gut")}, "CMT is 'gut'"),
        ({"doses": pk.Regimen(1, start="2026-01-01 08:00")}, "no dates"),
        ({"quantiles": [1.5]}, "quantile must be"),
        ({"above": [1, 2, 3]}, "above has 3 values"),
        ({"executor": "dask"}, "executor is"),
        ({"batch_size": 0}, "batch_size is 0"),
    ],
)
def test_mistakes_that_concern_everybody_are_raised(change, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.forecast_many(**{"model": MODEL, "records": cohort(2), "times": TIMES, **change})
