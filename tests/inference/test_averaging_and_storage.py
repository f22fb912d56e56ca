import contextlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, one_compartment, random_effects, vancomycin_patient
from scipy import stats

import pkpred as pk
from pkpred.inference.storage import to_plain

nan = np.nan
RECORDS = {"TIME": [0, 1], "AMT": [100, 0], "DV": [nan, 11]}


def two_fits(records=RECORDS):
    normal = one_compartment(
        CL=0, error={"additive": 1}, tables={**random_effects(eta=3), "concentration": "C + eta", "name": "a"}
    )
    return [
        pk.fit(normal, records, seed=1),
        pk.fit(one_compartment(CL=0, V=8, error={"log": 0.2}, tables={"name": "b"}), records),
    ]


@pytest.mark.parametrize("weights", [None, [1, 3]])
def test_an_average_mixes_whole_distributions(weights):
    evidence = [stats.norm.pdf(11, 10, 2), stats.lognorm.pdf(11, 0.2, scale=12.5)]
    shares = np.array(weights or evidence) / sum(weights or evidence)
    parts = [stats.norm(10.75, 1.75**0.5), stats.lognorm(0.2, scale=12.5)]
    mixed = pk.average(two_fits(), weights)
    forecast = pk.forecast(mixed, 5, seed=1)

    def cdf(y):
        return shares @ [part.cdf(y) for part in parts]

    means, row = np.array([part.mean() for part in parts]), forecast.diagnostics().table.iloc[0]
    assert mixed.summary().weight.to_numpy() == pytest.approx(shares, abs=1e-3)
    assert cdf(float(forecast.measured.quantile(0.9))) == pytest.approx(0.9, abs=1e-3)
    assert forecast.measured.mean().mcse < 0.003
    assert stats.kstest(forecast.measured.draws()[:, 0], cdf).pvalue > 0.001
    assert row.var_model == pytest.approx(shares @ (means - shares @ means) ** 2, rel=0.01)
    assert row.var_parameter == pytest.approx(shares[0] * 0.75, rel=0.01)


def test_a_level_of_zero_before_the_first_dose_does_not_weigh_the_models():
    records = {"TIME": [-1, 0, 1], "AMT": [0, 100, 0], "DV": [0, nan, 8]}
    models = [one_compartment(error={"proportional": 0.2, **more}) for more in ({}, {"additive": 1e-3})]
    weights = pk.average([pk.fit(model, records) for model in models]).summary().weight
    assert weights.tolist() == pytest.approx([0.5, 0.5], abs=1e-6)


def test_what_cannot_be_averaged():
    with pytest.raises(pk.PkpredError, match="not of the same subject"):
        pk.average([two_fits()[0], two_fits({**RECORDS, "II": [0.5, 0], "ADDL": [1, 0]})[1]])
    with pytest.raises(pk.PkpredError, match="not of the same subject"):
        pk.average([two_fits()[0], two_fits({**RECORDS, "DV": [nan, 12]})[1]])
    with pytest.raises(pk.PkpredError, match="no marginal likelihood; give weights"):
        pk.average([two_fits()[0], pk.Posterior.from_draws(one_compartment(), RECORDS, {"CL": [1, 2]})])
    with pytest.raises(pk.PkpredError, match="differ in their units"):
        pk.average([two_fits()[0], pk.fit(one_compartment(tables={"units": {"time": "d"}}), RECORDS)])


def elaborate():
    """A posterior with occasions, a dose that may have been missed and a censored, correlated level."""
    occasion = {"names": ["kappa"], "omega": [0.01], "every": "dose"}
    spec = {**VANCOMYCIN, "occasion": occasion, "concentration": "C * exp(kappa)"}
    model = pk.Model.from_dict({**spec, "error": {"log": 0.2, "correlation_time": 20}})
    return pk.fit(
        model,
        {**vancomycin_patient(), "PTAKEN": [1, 1, 1, 0.7, 1, 1], "CENS": [0, 0, 0, 0, 0, 1]},
        seed=2**70,
    )


@pytest.mark.parametrize("make", [elaborate, lambda: pk.average(two_fits())])
def test_a_saved_posterior_forecasts_the_same(make, tmp_path):
    posterior = make()
    pk.save(posterior, tmp_path / "patient.pkpred")
    before = pk.forecast(posterior, [60, 71.5], next_doses(750), seed=1)
    for restored in (pk.load(tmp_path / "patient.pkpred"), pickle.loads(pickle.dumps(posterior))):
        after = pk.forecast(restored, [60, 71.5], next_doses(750), seed=1)
        assert np.array_equal(after.measured.draws(), before.measured.draws())
        assert (repr(after), repr(restored)) == (repr(before), repr(posterior))
    assert [path.name for path in tmp_path.iterdir()] == ["patient.pkpred"]


def test_a_file_of_format_1_opens():
    posterior = pk.load(Path(__file__).parent / "format1.pkpred")
    assert pk.forecast(posterior, 10).latent.mean().value == pytest.approx(
        7.5 * np.exp(-1) + 2.5 * np.exp(-2)
    )


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "patient.pkpred"
    path.write_text("old")

    def full_disk(file, *arrays, **named):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(pk.PkpredError, match="No space left"):
        pk.save(two_fits()[0], path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def one_byte_changes(whole):
    for position in range(len(whole)):
        for value in {whole[position] ^ 1 << position % 8, 0} - {whole[position]}:
            yield whole[:position] + bytes([value]) + whole[position + 1 :]


@pytest.mark.slow
def test_a_change_to_any_byte_of_a_file_is_found(tmp_path):
    path = tmp_path / "patient.pkpred"
    pk.save(pk.load(Path(__file__).parent / "format1.pkpred"), path)
    for damaged in one_byte_changes(path.read_bytes()):
        path.write_bytes(damaged)
        with pytest.raises(pk.PkpredError, match=r"patient\.pkpred: "):
            pk.load(path)


@pytest.mark.slow
def test_a_damaged_file_with_no_checksum_never_gives_another_posterior(tmp_path):
    original, path = Path(__file__).parent / "format1.pkpred", tmp_path / "patient.pkpred"
    header, (draws,) = to_plain(pk.load(original))
    for damaged in one_byte_changes(original.read_bytes()):
        path.write_bytes(damaged)
        with contextlib.suppress(pk.PkpredError):
            found = to_plain(pk.load(path))
            assert found[0] == header and np.array_equal(found[1], [draws])


def test_what_cannot_be_loaded(tmp_path):
    path = tmp_path / "patient.npz"
    pk.save(two_fits()[1], path)
    whole, stored = path.read_bytes(), dict(np.load(path))
    for damaged in (b"", b"text", whole[:-30], whole[:200] + b"x" * 9 + whole[209:]):
        path.write_bytes(damaged)
        with pytest.raises(pk.PkpredError, match=r"patient\.npz: this is not a whole pkpred posterior"):
            pk.load(path)
    np.savez(path, **{**stored, "arr_0": np.array([print], object)})
    with pytest.raises(pk.PkpredError, match="pickle"):
        pk.load(path)
    newer = json.dumps({**json.loads(stored["header"].tobytes()), "format": 2}).encode()
    np.savez(path, **{**stored, "header": np.frombuffer(newer, np.uint8)})
    with pytest.raises(pk.PkpredError, match=r"format 2.*upgrade"):
        pk.load(path)
