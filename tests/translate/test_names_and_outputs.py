"""The source's names, and the codes by which it selects outputs."""

import numpy as np
import pytest

import pkpred as pk

PK = "\nCL = THETA(1) * EXP(ETA(1))\nV = THETA(2)\nS1 = V\n"
PARENT, METABOLITE = 100 * np.exp(-0.2), 100 * (1 - np.exp(-0.2))
ROWS = {"TIME": [0, 2, 2], "AMT": [100, 0, 0], "DV": [None, 80, 20]}
ONE_DOSE = {"TIME": [0, 10], "AMT": [100, 0]}
RXODE2 = """one <- function() {
ini({ k.par <- 0.1; s <- 1; eta.k ~ 0.1; iov ~ 0.1 | OCC })
model({
k <- k.par * exp(eta.k)
%s
d/dt(par) <- -k * par
d/dt(met) <- k * par
cp <- par; cm <- met
%s
})}"""


def latent(model, records, values=None):
    return pk.predict(model, records, values)["latent"].to_numpy()[1:]


@pytest.fixture
def analytes(stream):
    def write(column, error, data=None):
        kinetics = {
            "SUBROUTINES": "ADVAN5",
            "MODEL": "COMP=(PARENT) COMP=(MET)",
            "PK": "\nK12 = 0.1 * EXP(ETA(1))",
        }
        return stream(data, INPUT=f"ID TIME AMT DV {column}", ERROR=error, **kinetics)

    return write


def by_codes(column, parent, metabolite):
    return f"\nIF ({column}.EQ.{parent}) Y = A(1) + EPS(1)\nIF ({column}.EQ.{metabolite}) Y = A(2) + EPS(1)"


@pytest.mark.parametrize("column", ["DVID", "FLAG", "YTYPE"])
@pytest.mark.parametrize(("a", "b"), [(0, 1), (1, 0), (2, 1), (2, 3), (1, 3)])
def test_levels_have_the_codes_of_the_source(analytes, column, a, b):
    # The data beside the stream lack the metabolite.
    model = pk.load_model(analytes(column, by_codes(column, a, b), f"1,0,100,.,{a} / 1,2,.,80,{a}"))
    rows = ROWS | {column: [a, a, b]}
    records = pk.read_records(rows, covariates=["FLAG"])
    for given in (rows, records, records.to_frame(), records.only(model.columns)):
        assert latent(model, given) == pytest.approx([PARENT, METABOLITE])
    assert latent(model, records.keep(np.array([True, False, True]))) == pytest.approx([METABOLITE])
    with pytest.raises(pk.RecordsError, match=f"row 3: {column} is 7; a level must select one output"):
        latent(model, ROWS | {column: [a, a, 7]})


def test_the_branch_that_no_test_chooses(analytes, load):
    nonmem = analytes("FLAG", "\nY = A(1) + EPS(1)\nIF (FLAG.EQ.1) Y = A(2) + EPS(1)")
    assert latent(nonmem, ROWS | {"FLAG": [0, 0, 1]}) == pytest.approx([PARENT, METABOLITE])
    assert latent(nonmem, ROWS | {"DVID": ["", "flag_2", "flag_1"]}) == pytest.approx([PARENT, METABOLITE])
    with pytest.raises(pk.RecordsError, match="row 2: FLAG is empty or missing"):
        latent(nonmem, ROWS)
    code = "$PARAM DVID = 0\n$CMT A B\n$SIGMA 1\n$ODE dxdt_A = -0.1 * A; dxdt_B = 0.1 * A;\n"
    mrgsolve = load(code + "$TABLE capture DV = (DVID == 1 ? B : A) + EPS(1);", ".cpp")
    assert latent(mrgsolve, ROWS | {"DVID": [0, 0, 1]}) == pytest.approx([PARENT, METABOLITE])


def test_a_compartment_that_the_data_lack(analytes):
    data = "1,0,100,.,1 / 1,2,.,80,1"
    rows = {"TIME": [0, 2], "AMT": [100, 0], "DV": [None, 20], "CMT": [1, 2]}
    path = analytes("CMT", by_codes("CMT", 1, 2), data)
    assert latent(path, rows) == pytest.approx([METABOLITE])
    with pytest.raises(
        pk.RecordsError, match="DVID is 1, which numbers the output parent, but CMT 2 selects met"
    ):
        latent(path, rows | {"DVID": [None, 1]})
    unsupported = analytes("CMT", by_codes("CMT", 1, 2).replace("A(2)", "UNKNOWN(A(2))"), data)
    with pytest.raises(pk.RecordsError, match="row 2: CMT is 2; a level must select one output"):
        latent(unsupported, rows)


@pytest.mark.parametrize(
    ("endpoints", "numbers"), [("cm ~ add(s); cp ~ add(s)", [4, 3]), ("met ~ add(s); cp ~ add(s)", [3, 2])]
)
def test_endpoints_have_the_compartment_numbers_of_nlmixr2(load, endpoints, numbers):
    model = load(RXODE2 % ("", endpoints), ".R")
    assert latent(model, ROWS | {"CMT": [1, *numbers], "OCC": 1}) == pytest.approx([PARENT, METABOLITE])


def test_a_name_means_its_last_value(stream, load):
    kinetics = {
        "SUBROUTINES": "ADVAN13 TOL=9",
        "MODEL": "COMP=(CENTRAL)",
        "DES": "\nDADT(1) = -CL / V * A(1)",
    }
    rows = ONE_DOSE | {"WT": 90, "OCC": 1}
    nonmem = stream(**kinetics, PK=PK + "IF (WT.GT.70) CL = CL * 0.5")
    assert latent(nonmem, rows, {"CL": 3}) == pytest.approx([2 * np.exp(-0.6)])
    rxode2 = load(RXODE2 % ("k <- k * WT / 70", "cp ~ add(s)"), ".R")
    assert latent(rxode2, rows, {"k": 0.3}) == pytest.approx([100 * np.exp(-3)])
    # Where no result rests on the last value, the name binds nothing.
    with pytest.raises(pk.ModelError, match="no name 'CL'"):
        latent(stream(**kinetics, PK=PK, ERROR="\nCL = CL * 24\nY = F + EPS(1)"), rows, {"CL": 3})


def test_dotted_names_bind(load):
    model, rows = load(RXODE2 % ("k <- k * exp(iov)", "cp ~ add(s)"), ".R"), ONE_DOSE | {"OCC": 1}
    assert latent(model, rows, {"eta.k": np.log(2)}) == pytest.approx([100 * np.exp(-2)])
    posterior = pk.Posterior.from_draws(model, rows, {"eta.k": [np.log(2)] * 2, "iov": 0})
    assert pk.forecast(posterior, [10], seed=1).latent.mean().value == pytest.approx([100 * np.exp(-2)])
    uncertain = pk.model_from_draws(model, {"k.par": [0.2, 0.2], "omega_eta.k": [0.4, 0.6]})
    assert latent(uncertain, rows) == pytest.approx([100 * np.exp(-2)])
    with pytest.raises(pk.PkpredError, match="a dot becomes an underscore"):
        latent(model, rows, {"eta.k": 1, "eta_k": 2})
    with pytest.raises(pk.PkpredError, match="omega2_iov is the spread of an effect between occasions"):
        pk.model_from_draws(model, {"omega2_iov": [0.1, 0.2]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PK": PK + "IF (WT.GT.70) THEN\nCL = CL * 2"}, "line 9: this IF has no ENDIF"),
        ({"PK": PK + "ENDIF"}, "line 9: this ELSE or END has no IF"),
        (
            {"PK": PK + "CL = CL * WT", "INPUT": "ID TIME AMT DV WT=DROP"},
            r"line 9: WT is used here, but \$INPUT drops it",
        ),
        (
            {"PK": PK + "IF (WT.GT.70) FLG = 1\nCL = CL * FLG"},
            "row 1: .* line 9 of the source gives FLG a value only",
        ),
    ],
)
def test_causes_are_named(stream, changes, cause):
    with pytest.raises(pk.PkpredError, match=cause):
        latent(stream(**changes), ONE_DOSE | {"WT": 60})
