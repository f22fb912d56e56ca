"""Predictive checks hold their nominal shares under the true model, catch a wrong one, and agree with NONMEM."""

import numpy as np
import pandas as pd
import pytest
from reference_models import PHENO
from scipy import stats

import pkpred as pk
from pkpred.cli import main
from pkpred.report.canvas import blank_axes

TIMES = np.array([1.0, 4, 8, 12, 24])


def model(clearance=4.0):
    return pk.Model.from_dict(
        {
            "structure": {"compartments": 1},
            "random": {"names": ["eta_cl", "eta_v"], "omega": [0.09, 0.04]},
            "parameters": {"CL": f"{clearance} * exp(eta_cl)", "V": "50 * exp(eta_v)"},
            "error": {"log": 0.15},
        }
    )


def study(seed, subjects=100, limit=0.0):
    """Data from the true model, made by NumPy alone."""
    generator = np.random.default_rng(seed)
    cl, v = (typical * generator.lognormal(0, sd, (subjects, 1)) for typical, sd in ((4, 0.3), (50, 0.2)))
    ids, amounts = np.arange(subjects), np.resize([500, 2000], subjects)
    levels = amounts[:, None] / v * np.exp(-cl / v * TIMES) * generator.lognormal(0, 0.15, (subjects, 5))
    samples = {"ID": ids.repeat(5), "TIME": np.tile(TIMES, subjects), "DV": levels.ravel().clip(limit)}
    doses = pd.DataFrame(
        {"ID": ids, "TIME": 0.0, "AMT": amounts, "ARM": np.resize(["low", "high"], subjects)}
    )
    table = pd.concat([doses, pd.DataFrame(samples).assign(CENS=1 * (levels.ravel() < limit))])
    return table.sort_values(["ID", "TIME"])


@pytest.mark.parametrize("limit", [0, 3])
def test_npde_is_standard_normal_and_catches_a_wrong_clearance(limit):
    records = study(1, 200, limit)
    table = pk.npde(model(), records, seed=1)
    assert len(table) == 1000 and table.censored.any() == (limit > 0)
    assert stats.kstest(table.npde, "norm").pvalue > 0.01
    wide = table.pivot(index="ID", columns="time")
    assert abs(wide.npde[4].corr(wide.npde[8])) < 0.2 < 0.35 < wide.npd[4].corr(wide.npd[8])
    assert stats.ttest_1samp(pk.npde(model(5.2), records, seed=1).npde, 0).pvalue < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"stratify": "ARM"}, {"corrected": True}], ids=str)
def test_bands_hold_their_share_and_a_wrong_clearance_falls_outside(options):
    options = {"replicates": 200, "level": 0.8, "threads": 1, **options}
    tables = pd.concat([pk.vpc(model(), study(seed, 40), seed, **options).table for seed in range(30)])
    assert 0.14 < tables.outside.mean() < 0.27
    wrong = pk.vpc(model(5.2), study(0, 200), 1, **options | {"level": 0.99}).table
    assert wrong.query("time == 24 and quantile == 0.5").outside.all()


def test_correction_removes_the_spread_between_doses():
    records = study(2)
    table = pk.vpc(model(), records, 1, corrected=True).table.query("time == 1")
    first = records[records.TIME == 1].DV * np.resize([1250 / 500, 1250 / 2000], 100)
    np.testing.assert_allclose(table.observed, first.quantile([0.05, 0.5, 0.95]), rtol=0.03)


def test_censoring_hides_only_the_quantiles_that_it_touches():
    whole, cut = (pk.vpc(model(), study(3, limit=limit), 1) for limit in (0, 3))
    hidden = cut.table.observed.isna()
    assert hidden.any() and (whole.table.observed[hidden] < 3.2).all() and not len(whole.censored)
    np.testing.assert_allclose(cut.table.observed[~hidden], whole.table.observed[~hidden])
    np.testing.assert_allclose(cut.censored.observed, study(3, limit=3).groupby("TIME").CENS.mean()[1:])
    assert cut.censored.simulated.iloc[-1] > 0.3 and not cut.censored.outside.any()


def test_bins_go_by_edges_and_by_the_time_after_dose():
    records = study(4, 10).assign(II=lambda x: x.AMT * 0 + 10, ADDL=lambda x: x.AMT * 0 + 2)
    table = pk.vpc(model(), records, 1, replicates=20, against="tad", bins=[0, 3, 5], quantiles=0.5).table
    assert table[["start", "end", "count"]].to_numpy().tolist() == [[1, 2, 20], [4, 4, 20]]


def test_npde_agrees_with_nonmem_to_within_its_300_replicates(reference):
    theirs = pd.read_csv(reference / "pheno/pheno_real.tab", sep=r"\s+", skiprows=1).query("AMT == 0").NPDE

    def ours(replicates, seed):
        records = reference / "pheno/records.csv"
        return pk.npde(PHENO, records, seed, replicates=replicates, decorrelation="symmetric").npde.to_numpy()

    exact = ours(10_000, 0)
    noise = np.mean([np.std(ours(300, seed) - exact) for seed in (1, 2, 3)])
    assert np.sqrt(np.mean((theirs - exact) ** 2)) < 1.3 * noise < 0.2


def test_plots_draw_the_tables():
    check = pk.vpc(model(), study(5, limit=3), 1, replicates=50, stratify="ARM")
    first = check.plot(ax=blank_axes((8, 6)))
    assert len(first.figure.axes) == 4 and first.get_title() == "ARM high"
    np.testing.assert_array_equal(first.lines[1].get_ydata(), check.table.observed[:15:3])
    table = pk.npde(model(), study(5), 1, replicates=50)
    drawn = pk.plot_npde(table, against="normal", ax=blank_axes((6, 4))).lines[-1].get_ydata()
    np.testing.assert_array_equal(drawn, np.sort(table.npde))
    doses = {amount: pk.Regimen(amount, start=0, every=12) for amount in (1000, 500)}
    found = pk.simulate(model(), {}, doses, patients=99, seed=1).attainment("AUC24/MIC > 400", [0.5, 1])
    line = found.plot(against="dose", ax=blank_axes((6, 4))).lines[0]
    np.testing.assert_allclose(line.get_xydata(), found.table[["daily_dose", "probability"]].loc[[2, 0]])


JOB = """
model = "vancomycin/goti2018"
patients = 20
seed = 4
times = [1, 11]
[population.covariates]
AGE = 60
WT = {distribution = "uniform", min = 50, max = 100}
SCR = 1
FEMALE = 0
DIAL = 0
[doses]
usual = {amount = "15 * WT", round_to = 250, start = 0, every = 12, duration = 1}
"""


def test_the_command_line_gives_the_same_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(JOB)
    goti = pk.load_model("vancomycin/goti2018")
    covariates = {
        "AGE": 60,
        "WT": {"distribution": "uniform", "min": 50, "max": 100},
        "SCR": 1,
        "FEMALE": 0,
        "DIAL": 0,
    }
    doses = pk.Regimen("15 * WT", round_to=250, start=0, every=12, duration=1)
    found = pk.simulate(goti, covariates, doses, [1, 11], patients=20, seed=4)
    records = study(6, 10).assign(AGE=60, WT=70, SCR=1, FEMALE=0, DIAL=0)
    records.to_csv("levels.csv", index=False)
    checked = "levels.csv -m vancomycin/goti2018 --seed 1 --replicates 50 --plot plot.png"
    for command, column, expected in (
        ("simulate job.toml", "measured", found.table()),
        ("simulate job.toml --exposure 0 12", "auc", found.exposure(0, 12)),
        (
            "simulate job.toml --target AUC24/MIC>400 --mic 1 2",
            "probability",
            found.attainment("AUC24/MIC>400", [1, 2]).table,
        ),
        (f"vpc {checked}", "upper", pk.vpc(goti, records, 1, replicates=50).table),
        (f"npde {checked}", "npde", pk.npde(goti, records, 1, replicates=50)),
    ):
        assert main([*command.split(), "-o", "out.csv"]) == 0
        np.testing.assert_allclose(pd.read_csv("out.csv")[column], expected[column], rtol=1e-5, atol=1e-9)
    assert main(["simulate", "job.toml", "-o", "job.toml"]) == 1
