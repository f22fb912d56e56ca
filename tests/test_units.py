import pytest

from pkpred.errors import PkpredError
from pkpred.units import convert, factor


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ("min", "h", 1 / 60),
        ("Days", "hrs", 24),
        ("wk", "s", 604_800),
        ("months", "years", 1 / 12),
        ("g", "mcg", 1e6),
        ("\u00b5g/mL", "mg/L", 1),
        ("\u03bcg/l", "ng/mL", 1),
        ("mg/dL", "mg / L", 10),
        ("nM", "umol/L", 1e-3),
        ("mL/min", "L/h", 0.06),
        ("mL/min/1.73m2", "mL/min/1.73 m²", 1),
        ("lbs", "kg", 0.45359237),
        ("in", "cm", 2.54),
        ("widgets", "Widgets", 1),
    ],
)
def test_factor(given, wanted, expected):
    assert factor(given, wanted) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("given", "wanted", "cause"),
    [
        ("umol/L", "mg/L", "molar mass"),
        ("mg/kg", "mg", "different things"),
        ("ms", "m", "'ms' is not a unit"),
    ],
)
def test_refusals_give_the_cause(given, wanted, cause):
    with pytest.raises(PkpredError, match=cause):
        factor(given, wanted)


def test_conversion_keeps_ties():
    assert all(convert(60.0 * hours, "min", "h") == hours for hours in range(2000))
