"""Errors and findings say as data whom and what they are about."""

import pickle

import pytest
from cases import VANCOMYCIN, one_compartment, vancomycin_patient

import pkpred as pk
from pkpred.errors import Hint


@pytest.mark.parametrize(
    ("work", "subject", "row"),
    [
        (lambda: pk.read_records({"ID": [5, 12], "TIME": 0, "AMT": [1, -500]}), 12, 2),
        (lambda: pk.read_records([{"ID": 1, "WT": 70}, {"ID": 1, "TIME": [0, 0], "AMT": 1}]), 1, 2),
        (lambda: pk.read_records({"TIME": [0, 1], "AMT": 1, "Exclude": ["no", "maybe"]}), None, 2),
        (lambda: pk.fit(VANCOMYCIN, vancomycin_patient() | {"ID": "a", "WT": None}), "a", None),
        (lambda: pk.predict(one_compartment(V=1), {"ID": 7, "TIME": [0, 1], "AMT": 1}, {"V": -1}), 7, None),
        (lambda: pk.load_model("no such model"), None, None),
    ],
)
def test_an_error_has_its_place_wherever_it_travels(work, subject, row):
    with pytest.raises(pk.PkpredError) as caught:
        work()
    for error in (caught.value, caught.value.within("a file"), pickle.loads(pickle.dumps(caught.value))):
        assert (error.place.subject, error.place.row) == (subject, row)


def test_a_finding_has_its_place_and_hints_in_an_average_too():
    records = {"ID": 3, "TIME": ["2026-03-28 20:00", "2026-03-29 07:30"], "AMT": [1000, 0], "DV": [None, 9]}
    records |= {"AGE": 60, "WT": 80, "SCR": 1}
    for models in (VANCOMYCIN, [VANCOMYCIN, VANCOMYCIN | {"name": "other"}]):
        (finding,) = pk.fit(models, records, seed=1).findings
        assert (finding.code, finding.place.subject, finding.place.row) == ("clock_change", 3, 2)
        assert finding.hints == (Hint("timezone", "Europe/Paris"),)
