"""What users stored with a release opens whole. R's objects are tested in r-bridge/tests."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkpred as pk
from pkpred.cli import main

RELEASED = Path(__file__).parent / "released"
RELEASES = sorted(path.parent for path in RELEASED.glob("*/expected.json"))
EXPECTED = {
    f"{release.name}/{name}": expected
    for release in RELEASES
    for name, expected in json.loads((release / "expected.json").read_text()).items()
}
POSTERIORS = [name for name in EXPECTED if name.endswith(".pkpred")]
FOLDERS = [name for name in EXPECTED if name not in POSTERIORS]

# The folders of forecasts and of the evaluation hold only a fingerprint of these records.
RECORDS = pd.DataFrame(
    {
        "ID": np.repeat([1, 2, 3], 3),
        "TIME": [0, 12, 18] * 3,
        "AMT": [100, 100, 0] * 3,
        "DV": [None, None, 2.6] * 3,
    }
)


@pytest.mark.parametrize("name", POSTERIORS)
def test_a_posterior_forecasts_as_it_did_and_can_be_saved_again(name, tmp_path):
    posterior, expected = pk.load(RELEASED / name), EXPECTED[name]
    pk.save(posterior, tmp_path / "again.pkpred")
    for each in (posterior, pk.load(tmp_path / "again.pkpred")):
        mean = pk.forecast(each, [expected["time"]], seed=1).latent.mean()
        assert mean.value == pytest.approx(expected["latent_mean"], abs=4 * mean.mcse.item() + 1e-9)
        assert "subject" in repr(each)


@pytest.mark.parametrize("name", POSTERIORS)
def test_a_posterior_has_all_its_draws(name):
    with np.load(RELEASED / name) as archive:
        for index, (_, member) in enumerate(pk.load(RELEASED / name).members):
            draws, weights = member.weighted_draws()
            stored = archive[f"arr_{index}"]
            assert np.array_equal(weights, stored[0])
            assert np.array_equal(draws.to_numpy().T, stored[1 : 1 + draws.shape[1]])


def test_a_posterior_has_its_records():
    rows = pk.load(RELEASED / "bc0070e/occasions_clock_censored.pkpred").records.to_frame()
    assert rows[["ID", "AMT", "CENS", "WT"]].to_numpy().tolist() == [
        ["007", 200, 0, 70],
        ["007", 0, 0, 70],
        ["007", 0, 1, 70],
    ]
    assert rows["TIME"][1].isoformat() == "2025-03-30T08:00:00+02:00"
    assert pk.load(RELEASED / "bc0070e/doubted_dose.pkpred").records.to_frame()["PTAKEN"].tolist() == [
        1,
        0.6,
        1,
    ]


def test_a_posterior_keeps_its_clock_its_drift_and_its_covariates():
    folder = RELEASED / "6cb76aa"
    dated = pk.load(folder / "imported_dated.pkpred")
    assert dated.records.to_frame()["TIME"][1].isoformat() == "2026-01-13T18:00:00"
    assert dated.model.to_dict()["conventions"] == "nonmem"
    assert pk.load(folder / "drift.pkpred").model.to_dict()["drift"]["size"] == 0.12
    assert pk.load(folder / "neonate.pkpred").records.numbers("PMA").tolist() == [28, 28]
    assert pk.load(folder / "first_day.pkpred").records.numbers("DAY1").tolist() == [1, 1, 1]


def test_records_of_0_2_0_still_lose_the_names_of_other_drugs_when_they_are_stored():
    doses = {"TIME": [0, 1], "AMT": 100, "Drug": ["Vancomycin", "Meropenem"]}
    plain = pk.read_records(doses, keep={"Drug": "Vancomycin"}).to_plain()
    del plain["account"]["examples"]
    plain["account"]["left_out"] = [["with a dose of another Drug (meropenem)", "", 1]]
    records = pk.Records.from_plain(plain)
    assert records.describe()["rows left out"] == "1 with a dose of another Drug (meropenem)"
    assert records.only([]).describe()["rows left out"] == "1 with a dose of another Drug"


def summed(name):
    """The column of a folder whose sum is known, and that sum."""
    (key,) = EXPECTED[name].keys() - {"rows"}
    return key.removeprefix("sum_of_"), EXPECTED[name][key]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_has_its_rows(name, capsys):
    results = pk.read_study(RELEASED / name)
    table = results.table()
    assert len(table) == EXPECTED[name]["rows"]
    column, total = summed(name)
    assert table[column].sum() == pytest.approx(total, rel=1e-12)
    assert table.equals(pd.read_parquet(RELEASED / name / "parts"))
    assert ("patients: 10 of 10" if column == "latent" else "of whom 0 had a failure") in repr(results)
    assert main(["study", str(RELEASED / name)]) == 0, capsys.readouterr().err


def run_again(name, folder):
    definition = json.loads((RELEASED / name / "manifest.json").read_text())["definition"]
    if name.endswith("trial"):
        return pk.run_study((RELEASED / name).with_name("study.toml"), folder)
    if name.endswith("evaluation"):
        return pk.evaluate(definition["models"], RECORDS, definition["seed"], folder=folder)
    return pk.stream_forecasts(
        pk.Model.from_dict(definition["model"]), RECORDS, [24], seed=definition["seed"], folder=folder
    )


# A simulation's manifest has only fingerprints of its patients and times, so it cannot be made again.
@pytest.mark.parametrize("name", [name for name in FOLDERS if not name.endswith("simulation")])
def test_a_folder_is_never_filled_by_two_versions(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    with pytest.raises(pk.PkpredError, match="differ in pkpred"):
        run_again(name, folder)
    assert pk.read_study(folder).table().equals(pk.read_study(RELEASED / name).table())
    table = run_again(name, tmp_path / "new").table()
    assert len(table) == EXPECTED[name]["rows"]
    assert table["mean"].sum() == pytest.approx(
        EXPECTED[name]["sum_of_mean"], rel=0.05 if name.endswith("trial") else 0.01
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_the_model_and_study_files_mean_what_they_did(release):
    definition = pk.read_study(release / "trial").manifest["definition"]
    for arm in definition["arms"].values():
        assert pk.load_model(release / "model.toml").to_dict() == arm["model"]
    for study in (pk.load_study(release / "study.toml"), pk.Study.from_dict(definition)):
        assert json.loads(json.dumps(study.to_dict())) == definition
