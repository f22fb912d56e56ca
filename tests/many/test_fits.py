"""The fits of many subjects: NONMEM's tables, closed forms, and the numbers of each subject alone."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from reference_models import M3, PHENO, TWO_COMPARTMENTS, WARFARIN, etas, read_phi
from scipy import linalg

import pkpred as pk
from pkpred.bridge.objects import Cache
from pkpred.cli import main
from pkpred.library.writing import toml_text
from pkpred.report.canvas import blank_axes
from pkpred.running import batches, kept

SPEC = {
    "name": "plain",
    "structure": {"compartments": 1},
    "covariates": {"WT": {}},
    "random": {"names": ["eta_cl", "eta_v"], "omega": [0.09, 0.04]},
    "parameters": {"CL": "4 * WT / 70 * exp(eta_cl)", "V": "50 * exp(eta_v)"},
    "error": {"proportional": 0.15},
}
TIMES = np.array([1.0, 6, 11, 14, 23])


def ward(subjects=6, seed=0):
    """Two doses and five levels for each subject."""
    generator = np.random.default_rng(seed)
    rows = []
    for id in range(1, subjects + 1):
        weight = round(generator.uniform(50, 100))
        rate = 4 * weight / 70 / 50 * generator.lognormal(0, 0.3)
        levels = 10 * (np.exp(-rate * TIMES) + (TIMES > 12) * np.exp(-rate * (TIMES - 12)))
        levels *= generator.lognormal(0, 0.15, len(TIMES)) * generator.lognormal(0, 0.2)
        dose = {"TIME": [0], "AMT": 500, "II": 12, "ADDL": 1}
        rows += [
            pd.DataFrame(part).assign(ID=id, WT=weight) for part in (dose, {"TIME": TIMES, "DV": levels})
        ]
    return pd.concat(rows, ignore_index=True)


def nonmem_table(path):
    return pd.read_csv(path, sep=r"\s+", skiprows=1)


def assert_like_nonmem(levels, theirs, names):
    for name, column in names.items():
        rtol, atol = (2e-4, 1e-9) if name.endswith("PRED") else (0, 2e-3)
        assert_allclose(levels[name], theirs[column], rtol, atol, err_msg=name)


def test_phenobarbital_has_nonmems_table_and_shrinkage(reference):
    fits = pk.fit_many(PHENO, reference / "pheno/records.csv", seed=1)
    theirs = nonmem_table(reference / "pheno/pheno_real.tab").query("AMT == 0")
    assert_like_nonmem(fits.levels(), theirs, {x: x for x in ("ID", "TIME", "TAD", "PRED", "IPRED", "CWRES")})
    modes = etas(read_phi(reference / "pheno/pheno_real.phi"), PHENO)
    assert_allclose(fits.subjects()[["eta1", "eta2"]], modes, atol=1e-5)
    residuals = (fits.levels()["DV"] / theirs["IPRED"].to_numpy() - 1) / 0.013241**0.5
    expected = [*(1 - modes.std() / np.sqrt([0.0293508, 0.027906])), 1 - residuals.std()]
    assert_allclose(fits.shrinkage()["shrinkage"], expected, atol=1e-4)


def test_warfarin_has_nonmems_table(reference):
    fits = pk.fit_many(WARFARIN, reference / "warfarin/warfarin_PKS.csv", seed=1)
    theirs = nonmem_table(reference / "warfarin/run000.tab").query("EVID == 0")
    assert_like_nonmem(fits.levels(), theirs, {x: x for x in ("PRED", "IPRED", "RES", "IRES", "IWRES")})
    assert_allclose(fits.subjects()[["KA", "CL", "V"]], theirs.groupby("ID")[["KA", "CL", "VC"]].last(), 2e-4)


def test_two_compartments_have_nonmems_table(reference):
    folder = reference / "nonmem_2cpt_bolus"
    records = pd.read_csv(folder / "402.csv", skiprows=1, na_values=".").drop(columns="C")
    theirs = nonmem_table(folder / "402.tab").query("AMT == 0")
    names = {x: x for x in ("PRED", "RES", "IRES", "CWRES")} | {"IPRED": "IPRE", "IWRES": "IWRE"}
    assert_like_nonmem(pk.fit_many(TWO_COMPARTMENTS, records, seed=1).levels(), theirs, names)


def test_log_error_and_censored_levels_have_nonmems_table(reference):
    folder = reference / "nonmem_m3"
    rows = pd.read_csv(folder / "ad3tr4.csv", skiprows=1)
    is_level = rows["AMT"] == 0
    records = rows[["ID", "TIME", "AMT"]].assign(
        DV=np.exp(rows["LOGC"].clip(-3.5)).where(is_level), CENS=1 * (is_level & (rows["LOGC"] < -3.5))
    )
    levels = pk.fit_many(M3, records, seed=1).levels()
    theirs = nonmem_table(folder / "ad3tr4_loqb_lap.tab")[is_level].reset_index()
    assert_allclose(np.log(levels[["IPRED", "PRED"]]), theirs[["IPRED", "PREDV"]], atol=2e-3)
    is_seen = levels["CENS"] == 0
    assert (~is_seen).sum() == 104 and levels.loc[~is_seen, "RES":"CWRES"].isna().all(axis=None)
    # NONMEM's own modes are looser in this run: its log IPRED is 6e-4 off, which is 0.002 residual SDs.
    assert_allclose(levels[["IWRES", "CWRES"]][is_seen], theirs[["CIWRES", "CWRES"]][is_seen], atol=5e-3)


@pytest.mark.parametrize(
    ("error", "correlation"),
    [
        ({}, np.eye(5)),
        ({"correlation": 0.4}, 0.4 + 0.6 * np.eye(5)),
        ({"correlation_time": 5}, np.exp(-abs(TIMES - TIMES[:, None]) / 5)),
    ],
)
def test_a_model_that_is_linear_in_its_effects_has_exact_weighted_residuals(error, correlation):
    spec = SPEC | {
        "random": {"names": ["eta"], "omega": [0.02]},
        "occasion": {"names": ["kappa"], "omega": [0.01], "every": "dose"},
        "parameters": {"CL": 4, "V": 50, "F_central": "1 + eta + kappa"},
        "error": {"additive": 0.7, **error},
    }
    fits = pk.fit_many(spec, ward(3), seed=1)
    doses = 10 * np.column_stack([np.exp(-0.08 * TIMES), (TIMES > 12) * np.exp(-0.08 * (TIMES - 12))])
    prior = 0.02 + 0.01 * np.eye(2)
    covariance = doses @ prior @ doses.T + 0.49 * correlation
    for (_, levels), subject in zip(
        fits.levels().groupby("ID"), fits.subjects().to_dict("records"), strict=True
    ):
        residuals = levels["DV"].to_numpy() - doses.sum(axis=1)
        effects = prior @ doses.T @ np.linalg.solve(covariance, residuals)
        assert_allclose([subject["eta"] + subject[f"kappa[{k}]"] for k in (1, 2)], effects, atol=1e-5)
        assert_allclose(levels["IPRED"], doses @ (1 + effects), 1e-5)
        assert_allclose(levels["CWRES"], np.linalg.solve(linalg.sqrtm(covariance), residuals), atol=1e-5)
        assert levels["TAD"].tolist() == [1, 6, 11, 2, 11]
    kappas = fits.subjects()[["kappa[1]", "kappa[2]"]].to_numpy()
    assert fits.shrinkage().set_index("name")["shrinkage"]["kappa"] == pytest.approx(
        1 - kappas.std(ddof=1) / 0.1
    )


def test_the_time_after_dose_follows_resets_steady_states_and_missed_doses():
    records = {
        "TIME": [0, 1, 4, 13, 15, 20, 21, 30, 33],
        "EVID": [0, 1, 0, 1, 0, 3, 0, 1, 0],
        "AMT": [0, 500, 0, 500, 0, 0, 0, 500, 0],
        "SS": [0] * 7 + [1, 0],
        "II": [0] * 7 + [12, 0],
        "PTAKEN": [1, 1, 1, 0, 1, 1, 1, 1, 1],
        "DV": [0.1, None, 8, None, 3, None, 0.1, None, 13],
        "WT": [70] * 9,
    }
    levels = pk.fit_many(SPEC | {"error": {"additive": 0.5}}, records, seed=1).levels()
    assert levels["TAD"].tolist() == [0, 3, 14, 0, 3]
    assert_allclose(levels["PRED"][:4], [0, 10 * np.exp(-0.24), 10 * np.exp(-1.12), 0])


def test_each_subject_has_the_numbers_that_it_has_alone():
    records = pk.read_records(ward())
    fits = pk.fit_many(SPEC, records, seed=3)
    plan = pk.Regimen("5 * WT", start=24, every=8)
    ends = {id: 30 + id for id in records.ids}
    exposures = fits.exposure(20, ends, plan, level=0.8, above="6 mg/L", below=4, peak_times=True).set_index(
        "ID"
    )
    means, sds = (fits.subjects(estimate).set_index("ID") for estimate in ("mean", "sd"))
    assert_allclose(fits.subjects()[["eta_cl", "eta_v"]], pk.find_mode(SPEC, records))
    for subject in records.subjects():
        (id,) = subject.ids
        alone = pk.fit(SPEC, subject, 3)
        summary = alone.summary()
        assert_frame_equal(fits.posterior(id).summary(), summary)
        assert_allclose(means.loc[id, summary.index].astype(float), summary["mean"], atol=1e-12)
        assert_allclose(sds.loc[id, summary.index].astype(float), summary["sd"], 1e-3)
        exposure = pk.exposure(alone, 20, ends[id], plan, 3)
        for times in (exposure.time_above(6), exposure.time_below(4), exposure.time_to_peak):
            assert exposures.loc[id, times.kind] == pytest.approx(times.mean().value.item())
        for row in exposure.summary([0.1, 0.9]).itertuples():
            names = [row.kind + part for part in ("", "_lower", "_upper", "_mcse")]
            expected = [row.mean, row.q10, row.q90, row.mean_mcse]
            assert_allclose(exposures.loc[id, names].astype(float), expected, 1e-9)


@pytest.mark.parametrize("room", [None, 17, 0])
def test_later_questions_fit_only_the_subjects_that_there_was_no_room_for(room, monkeypatch):
    records = ward(40)
    plan = pk.Regimen(400, start=24, every=12)
    search = {"amounts": [300, 600], "intervals": 12}
    forecasts = pk.forecast_many(SPEC, records, [30], plan, seed=2, above=10)
    advice = pk.recommend_many(SPEC, records, "AUC24 in 200-300", seed=2, **search)
    if room is not None:
        monkeypatch.setattr(kept, "MOST_KEPT_BYTES", room * 3 * 4096 * 8)
    fits = pk.fit_many(SPEC, records, seed=2, batch_size=8)
    fitted = []
    fit_cohort = batches.fit_cohort
    monkeypatch.setattr(
        batches,
        "fit_cohort",
        lambda model, some, *rest: fitted.extend(some.ids) or fit_cohort(model, some, *rest),
    )
    assert_frame_equal(fits.forecast([30], plan, above=10), forecasts, check_exact=True)
    assert len(fitted) == {None: 0, 17: 24, 0: 40}[room]
    assert_frame_equal(fits.recommend("AUC24 in 200-300", **search), advice, check_exact=True)
    assert fits.source.fitting.kept_draws.bytes <= kept.MOST_KEPT_BYTES


def test_a_subject_that_fails_keeps_its_rows():
    records = ward(4)
    records.loc[records["ID"] == 2, "WT"] = np.nan
    records.loc[records["ID"] == 4, "DV"] = np.nan
    fits = pk.fit_many(SPEC, records, seed=1)
    for table in (fits.subjects(), fits.subjects("mean"), fits.levels(), fits.exposure(0, 24)):
        failed = table["failure"].str.contains("needs WT")
        assert failed.tolist() == (table["ID"] == 2).tolist()
        assert table.filter(["CL", "IPRED", "auc"]).iloc[:, 0].isna().tolist() == failed.tolist()
    assert fits.subjects()["levels"].tolist() == [5, 5, 5, 0]
    assert fits.shrinkage()["count"].tolist() == [2, 2, 10]
    assert "4, of whom 1 failed" in repr(fits) and "subject 2: the model needs WT" in repr(fits)
    with pytest.raises(pk.RecordsError, match="subject 2: the model needs WT"):
        fits.posterior(2)


@pytest.mark.parametrize("change", [{"WT": np.nan}, {"DV": np.nan}])
def test_tables_stand_when_no_subject_has_a_figure(change):
    records = ward(2)
    records.loc[records["ID"] > 0, list(change)] = np.nan
    fits = pk.fit_many(SPEC, records, seed=1)
    assert fits.subjects()["ID"].tolist() == [1, 2] and not fits.levels()["IPRED"].count()
    assert fits.shrinkage()["shrinkage"].isna().all()


def test_a_level_that_no_dose_explains_is_left_out_of_the_mode_as_of_the_fit():
    records = ward(2)
    early = pd.concat([pd.DataFrame({"ID": [1], "TIME": -1, "DV": 2.0, "WT": records["WT"][0]}), records])
    plain, fits = (pk.fit_many(SPEC, table, seed=1) for table in (records, early))
    assert fits.subjects()["estimate"].tolist() == ["mode", "mode"]
    assert "unexplained_level" in fits.subjects()["findings"][0]
    assert_allclose(fits.levels().loc[1:, "PRED":"CWRES"], plain.levels().loc[:, "PRED":"CWRES"], atol=1e-6)
    assert fits.levels().loc[0, ["IPRED", "IRES"]].tolist() == [0, 2]
    assert fits.levels().loc[0, "IWRES":"CWRES"].isna().all()


def test_support_points_give_the_likeliest_point_and_the_mean_prediction():
    rates = np.array([2.0, 4, 8]) / 50
    weights = np.array([0.2, 0.5, 0.3])
    support = {"names": ["CL"], "points": [[2], [4], [8]], "weights": weights.tolist()}
    spec = {"structure": {"compartments": 1}, "support": support, "parameters": {"V": 50}}
    records = {"TIME": [0, 10], "AMT": [500, 0], "DV": [None, 2.2]}
    fits = pk.fit_many(spec | {"error": {"additive": 0.5}}, records, seed=1)
    assert fits.subjects()["CL"].item() == 8
    expected = [10 * np.exp(-10 * rates) @ weights, 10 * np.exp(-1.6), (2.2 - 10 * np.exp(-1.6)) / 0.5]
    assert_allclose(fits.levels().loc[0, ["PRED", "IPRED", "IWRES"]].astype(float), expected)


def test_a_doubted_dose_is_taken_as_the_levels_say():
    records = {"TIME": [0, 2, 12, 13], "AMT": [500, 0, 500, 0], "DV": [None, 8.5, None, 3.5], "WT": [70] * 4}
    fits = pk.fit_many(SPEC, records | {"PTAKEN": [1, 1, 0.8, 1]}, seed=1)
    subject = fits.subjects().iloc[0]
    assert (subject["estimate"], subject["taken[row 3]"]) == ("mean", 0)
    expected = 500 / subject["V"] * np.exp(-subject["CL"] / subject["V"] * np.array([2, 13]))
    assert_allclose(fits.levels()["IPRED"], expected)
    assert fits.levels()["TAD"].tolist() == [2, 13]


def test_several_models_give_each_subject_the_effects_of_its_likeliest():
    records = ward(8)
    fast = SPEC | {"name": "fast", "parameters": SPEC["parameters"] | {"CL": "5 * exp(eta_cl)"}}
    fits = pk.fit_many([SPEC, fast], records, seed=1)
    table = fits.subjects()
    assert table["model"].tolist() == np.where(table["weight1"] > 0.5, "plain", "fast").tolist()
    for spec in (SPEC, fast):
        chosen = table["model"] == spec["name"]
        assert chosen.any()
        assert_allclose(table["CL"][chosen], pk.fit_many(spec, records, seed=1).subjects()["CL"][chosen])
    assert_frame_equal(fits.forecast([30]), pk.forecast_many([SPEC, fast], records, [30], seed=1))
    with pytest.raises(pk.PkpredError, match="shrinkage is that of one model"):
        fits.shrinkage()


def test_batches_executors_and_pickles_change_nothing():
    spec = SPEC | {"occasion": {"names": ["kappa"], "omega": [0.02], "every": 8}}
    spec["parameters"] = SPEC["parameters"] | {"CL": "4 * exp(eta_cl + kappa)"}
    records = ward(4).query("ID > 2 or TIME < 7")
    whole = pk.fit_many(spec, records, seed=1, threads=1)
    with ThreadPoolExecutor(2) as pool:
        apart = pk.fit_many(spec, records, seed=1, batch_size=1, executor=pool)
    assert whole.subjects()["kappa[3]"].isna().tolist() == [True, True, False, False]
    for other in (apart, pickle.loads(pickle.dumps(whole))):
        for ask in (pk.Fits.subjects, pk.Fits.levels, lambda fits: fits.exposure(0, 24)):
            assert_frame_equal(ask(other), ask(whole), rtol=1e-9)


def test_a_mistake_that_concerns_everybody_is_raised():
    fits = pk.fit_many(SPEC, ward(2), seed=1)
    for ask, message in (
        (lambda: fits.exposure(24, 0), "must end after it starts"),
        (lambda: fits.exposure({1: 0}, 24), "start has nothing for subject 2"),
        (lambda: fits.forecast([30], drift=0.1), "fitted already"),
        (lambda: fits.subjects("median"), "estimate"),
        (lambda: fits.posterior(9), "there is no subject 9"),
    ):
        with pytest.raises(pk.PkpredError, match=message):
            ask()


@pytest.mark.parametrize("log", [False, True])
def test_the_plots_draw_the_table(log):
    records = ward(8)
    records["CENS"] = 1 * (records["DV"] < 3.5)
    fits = pk.fit_many(SPEC, records.assign(DV=records["DV"].clip(3.5)), seed=1)
    levels = fits.levels()
    seen = levels[levels["CENS"] == 0]
    panels = fits.plot(log=log, ax=blank_axes((10, 7))).figure.axes
    pairs = ["PRED DV", "IPRED DV", "IPRED IWRES", "PRED CWRES", "TIME CWRES", "TAD CWRES"]
    for panel, pair in zip(panels, pairs, strict=True):
        assert_allclose(panel.lines[0].get_xydata(), seen[pair.split()])
        assert (panel.get_xscale() == "log") == (log and "PRED" in pair)
    assert len(panels[0].lines[1].get_xydata()) == len(levels) - len(seen) > 0


def test_the_trend_of_a_straight_line_is_that_line():
    spec = SPEC | {"random": {"names": ["eta_cl", "eta_v"], "omega": [1e-9, 1e-9]}}
    records = ward(8)
    records["DV"] = (2 * pk.predict(spec, records)["latent"] + 1).where(records["DV"].notna())
    trend = pk.report.data.goodness_of_fit_data(pk.fit_many(spec, records, seed=1))["trends"].query(
        "panel == 1"
    )
    assert len(trend) > 30
    assert_allclose(trend["y"], 2 * trend["x"] + 1, 1e-4)


@pytest.mark.slow
def test_the_command_line_gives_the_same_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records = ward(3)
    records.loc[records["ID"] == 2, "WT"] = np.nan
    records.to_csv("ward.csv", index=False)
    (tmp_path / "model.toml").write_text(toml_text(SPEC | {"units": {"time": "h"}}))
    fits = pk.fit_many(SPEC, records, seed=1)
    command = ["fit", "ward.csv", "-m", "model.toml", "--seed", "1"]
    for options, column, expected in (
        ("", "CL", fits.subjects()),
        ("--estimate sd", "CL", fits.subjects("sd")),
        ("--levels --plot fit.png", "CWRES", fits.levels()),
        ("--shrinkage", "shrinkage", fits.shrinkage()),
        ("--exposure 0 1d --above 5", "time_above_upper", fits.exposure(0, 24, above=5)),
    ):
        assert main([*command, *options.split(), "-o", "out.csv"]) == 1  # since a subject failed
        assert_allclose(pd.read_csv("out.csv")[column], expected[column])
        assert "subject 2: the model needs WT" in capsys.readouterr().err
    assert (tmp_path / "fit.png").stat().st_size > 10_000
    assert main([*command, "--subject", "3"]) == 0


@pytest.mark.parametrize("drift", [None, {"names": ["walk"], "size": 0.1}])
def test_the_table_of_subjects_gives_their_curves_to_predict_and_simulate(drift):
    spec = SPEC | {"occasion": {"names": ["kappa"], "omega": [0.02], "every": 8}}
    spec |= {"drift": drift} if drift else {}
    clearance = "4 * WT / 70 * exp(eta_cl + kappa" + (" + walk)" if drift else ")")
    spec["parameters"] = SPEC["parameters"] | {"CL": clearance}
    records = ward(3).query("ID > 1 or TIME < 7")
    records = records.assign(WT=records["WT"] + records["TIME"], TIME=records["TIME"] * 2)
    fits = pk.fit_many(spec, records, seed=1)
    expected = fits.levels()["IPRED"]
    assert_allclose(
        pk.predict(spec, records, fits.subjects())["latent"][records["DV"].notna().to_numpy()], expected
    )
    assert_allclose(pk.simulate(spec, records, values=fits.subjects(), seed=1).table()["latent"], expected)
    for table, message in (
        (fits.subjects("sd"), "the SDs of fitted subjects"),
        (fits.subjects().assign(failure=["", "subject 2: no WT", ""]), "fit failed.*subject 2: no WT"),
        (fits.subjects().assign(model="other"), "effects of the model other"),
    ):
        with pytest.raises(pk.PkpredError, match=message):
            pk.simulate(spec, records, values=table)


def test_any_parameter_has_an_exposure():
    fits = pk.fit_many(SPEC, ward(2), seed=1)
    assert_allclose(fits.exposure(0, 12, output="CL")["average"], fits.subjects("mean")["CL"])


def test_each_level_is_of_its_own_output():
    outputs = {
        "drug": {"value": "C", "error": {"log": 0.2}},
        "effect": {"value": "100 * C / (C + 5)", "error": {"additive": 3}},
    }
    spec = {key: table for key, table in SPEC.items() if key != "error"} | {"outputs": outputs}
    records = ward(3).assign(DVID=1)
    effects = records.dropna(subset="DV").eval("DV = 100 * DV / (DV + 5)").assign(DVID=2)
    fits = pk.fit_many(spec, pd.concat([records, effects]).sort_values(["ID", "TIME"], kind="stable"), seed=1)
    drug, effect = (fits.levels().query(f"output == '{name}'").reset_index() for name in outputs)
    assert_allclose(effect[["PRED", "IPRED"]], drug[["PRED", "IPRED"]].map(lambda c: 100 * c / (c + 5)))
    assert_allclose(drug["IWRES"], np.log(drug["DV"] / drug["IPRED"]) / 0.2)
    assert_allclose(effect["IWRES"], effect["IRES"] / 3)
    assert_allclose(fits.shrinkage()["sd"][2:], [drug["IWRES"].std(), effect["IWRES"].std()])
    drawn = fits.plot(output="effect", ax=blank_axes((10, 7))).lines[0]
    assert_allclose(drawn.get_ydata(), effect["DV"])
    with pytest.raises(pk.ModelError, match="several outputs"):
        fits.exposure(0, 24)


def test_a_posterior_that_is_taken_out_holds_nothing_of_the_other_subjects():
    records = ward(2)
    records["WT"] = np.where(records["ID"] == 1, 71.2345, 88.7654)
    content = pickle.dumps(pk.fit_many(SPEC, records, seed=1).posterior(1))
    assert [np.float64(weight).tobytes() in content for weight in (71.2345, 88.7654)] == [True, False]


def test_r_keeps_the_latest_fits_however_large_they_are():
    fits = pk.fit_many(SPEC, ward(2), seed=1)
    cache = Cache(most_bytes=1000)
    for key, value in (("earlier", fits), ("latest", fits), ("posterior", fits.posterior(1))):
        cache.put(key, value)
    assert (cache.get("earlier"), cache.get("latest")) == (None, fits)
