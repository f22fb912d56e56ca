import pickle

import numpy as np
import pytest
from cases import VANCOMYCIN, vancomycin_patient
from hypothesis import given, settings, strategies as st

import pkpred as pk

TOML = """
[structure]
compartments = 1

[parameters]
CL = 1
V = "5 * 2"
"""


def test_a_file_a_dict_and_a_pickle_are_one_model(tmp_path):
    (tmp_path / "mine.toml").write_text(TOML, "utf-8-sig", newline="\r\n")
    model = pk.load_model(tmp_path / "mine.toml")
    for copy in (model, pk.Model.from_dict(model.to_dict()), pickle.loads(pickle.dumps(model))):
        assert copy.name == "mine"
        assert pk.predict(copy, {"TIME": [0, 10], "AMT": [100, 0]}).latent[1] == pytest.approx(10 / np.e)


@pytest.mark.parametrize(
    ("text", "message"), [("CL = ", r"bad.toml: .*(line|end of)"), ("format = 2", "format 2")]
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(pk.ModelError, match=message):
        pk.load_model(tmp_path / "bad.toml")
    with pytest.raises(pk.ModelError, match=r"absent\.toml: No such file"):
        pk.load_model(tmp_path / "absent.toml")


def test_scalars_and_whole_floats_count_as_from_r():
    spec = {"structure": {"compartments": 1.0}, "random": {"names": "eta", "omega": 0.09}, "covariates": []}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "exp(eta)", "V": np.float64(10)}})
    assert model.random.omega.tolist() == [[0.09]]


def with_parameters(**more):
    return {"parameters": {**VANCOMYCIN["parameters"], **more}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paramters": {}}, "unknown key 'paramters'; did you mean 'parameters'"),
        ({"structure": {"compartments": 4}}, "compartments is 4"),
        ({"structure": {"compartments": 1}}, "Q would have no effect"),
        (with_parameters(ALAG1=0.5), "ALAG1 would have no effect.*LAG_central"),
        *(
            (with_parameters(**{name: 0.5}), f"{name} would have no effect")
            for name in ("S2", "SC", "fdepot", "Fcentral", "BIO", "bioavailability", "lagtime", "D10")
        ),
        (with_parameters(F_depot=0.5), "F_depot would have no effect"),
        (with_parameters(Q=-1), "Q is -1; it must be finite and not negative"),
        (with_parameters(Q=float("nan")), "Q is nan"),
        (with_parameters(WT=3), "WT is already in"),
        (with_parameters(C=3), "C is already the central concentration"),
        (with_parameters(F_central="1 / (1 + C)"), "cannot depend on a state"),
        ({"random": {"names": ["a", "b"], "omega": [[1, 2], [2, 1]]}}, "not positive semi-definite"),
        ({"random": {"names": ["a", "b"], "omega": [[1, 0.2], [0, 1]]}}, "not symmetric"),
        ({"random": {"names": ["a", "b"], "omega": [1, -1]}}, "variance 2 is -1"),
        ({"random": {"names": ["a", "b"], "omega": [1]}}, "needs 2 variances"),
        ({"occasion": {"names": ["k"], "omega": [1]}}, "needs every"),
        ({"covariate_carry": "locf"}, "choose from forward, backward, linear"),
        ({"error": {"additiv": 1}}, "did you mean 'additive'"),
        ({"error": {"additive": -1}}, "additive is -1"),
        ({"error": {"additive": 1, "log": 0.1}}, "do not mix"),
        ({"error": {"additive": 1, "power": 0.5}}, "power needs proportional"),
        ({"error": {"additive": 1, "df": "WT"}}, "df may differ by draw"),
        ({"error": {"additive": 1, "correlation": [[1, 2], [2, 1]]}}, "not positive semi-definite"),
        ({"states": {"x": 0}}, "no rate of change for the state x"),
    ],
)
def test_a_wrong_model_names_the_place_and_cause(change, message):
    with pytest.raises(pk.ModelError, match=message):
        pk.Model.from_dict({**VANCOMYCIN, **change})


def test_a_parameter_left_to_draws_is_missed_when_they_lack_it():
    model = pk.Model.from_dict({"structure": {"compartments": 1}, "parameters": {"CL": 1}})
    with pytest.raises(pk.ModelError, match="the model needs V"):
        pk.predict(model, {"TIME": [0], "AMT": [1]})


def test_a_creatinine_in_the_wrong_unit_is_refused():
    with pytest.raises(pk.RecordsError, match="row 1: SCR is 88, which is impossible in mg/dL"):
        pk.predict(pk.Model.from_dict(VANCOMYCIN), {**vancomycin_patient(), "SCR": [88] * 6})


JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "C", "WT", "dose", "a b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["names", "omega", "value", "unit", "x"]), inner, max_size=3)
    ),
    max_leaves=6,
)
TABLES = {
    **{table: list(keys) for table, keys in VANCOMYCIN.items() if isinstance(keys, dict)},
    "error": ["additive", "polynomial", "correlation", "df", "limit", "combine"],
    "support": ["names", "points", "weights"],
    "occasion": ["names", "omega", "every"],
    "solver": ["method", "rtol"],
    **{
        table: ["x", "time"]
        for table in ("units", "states", "outputs", "targets", "name", "format", "concentration")
    },
}


def test_the_name_of_an_effect_must_be_text():
    with pytest.raises(pk.ModelError, match=r"a name in \[random\] is \[\]; it must be text"):
        pk.Model.from_dict({**VANCOMYCIN, "random": {"names": [[]], "omega": [0.1]}})


@pytest.mark.slow
@settings(max_examples=600)
@given(st.data())
def test_a_damaged_model_gives_a_result_or_a_clear_error(data):
    table = data.draw(st.sampled_from(sorted(TABLES)))
    key, junk, old = (
        data.draw(st.sampled_from([None, *TABLES[table]])),
        data.draw(JUNK),
        VANCOMYCIN.get(table),
    )
    spec = {
        **VANCOMYCIN,
        table: junk if key is None else {**(old if isinstance(old, dict) else {}), key: junk},
    }
    try:
        latent = pk.predict(pk.Model.from_dict(spec), vancomycin_patient()).latent
    except pk.PkpredError as error:
        assert str(error)
    else:
        assert np.isfinite(latent).all()
