"""What NONMEM makes of each spelling, record and option, against values worked out by hand.

The model has CL 4 and V 50, so 1,000 mg as a bolus gives 8.99 at 10 h.
"""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import pkpred as pk
from pkpred.cli import main
from pkpred.translate import terms

PK = "\nCL = THETA(1) * EXP(ETA(1))\nV = THETA(2)\nS1 = V\n"
BOLUS = {"TIME": [0, 10], "AMT": [1000, 0]}
AT_TEN = 20 * np.exp(-0.8)
SIMULATION = "(1 NEW) ONLYSIM"


def lines(code):
    return "\n" + code.replace(" | ", "\n")


def at_ten(path, **columns):
    return pk.predict(pk.load_model(path), BOLUS | columns)["latent"][1]


def predicted(path):
    run = pk.read_nonmem_run(path)
    return pk.predict(run.model, run.records)["latent"].to_numpy()


@pytest.mark.parametrize(
    ("code", "base"),
    [
        ("FLAG = 0 | IF (F.EQ.0) FLAG = 1 | L = (1-FLAG)*LOG(F+FLAG)", 1),
        ("L = (1-WT)*LOG(F+WT)", 1),
        ("L = LOG(F)/LOG(10)", np.log(10)),
        ("L = LOG(F)/2.303", 2.303),
        ("L = LOG(F)/LOG(2)", np.log(2)),
        ("L = 2.302585093*LOG10(F)", 1),
        ("L = 0.5*LOG(F**2)", 1),
        ("L = -LOG(1/F)", 1),
        ("L = LOG(1000*F) - LOG(1000)", 1),
    ],
)
def test_a_log_in_any_spelling_is_put_on_the_natural_scale(stream, code, base):
    path = stream("1,0,1000,0,0 / 1,10,0,0.9,0", ERROR=lines(code + " | Y = L + EPS(1)"))
    run = pk.read_nonmem_run(path)
    assert run.records.level[1] == pytest.approx(np.exp(0.9 * base))
    late = {"TIME": [0, 1, 11], "AMT": [0, 1000, 0], "WT": 0}
    assert pk.predict(run.model, late)["latent"][[0, 2]].tolist() == pytest.approx([0, AT_TEN])
    posterior = pk.Posterior.from_draws(run.model, run.records, {"ETA1": np.zeros(4000)})
    assert np.log(pk.forecast(posterior, 10, seed=1).measured.draws()).std() == pytest.approx(
        0.2 * base, rel=0.05
    )


def test_a_floor_under_a_log_stays(stream):
    assert at_ten(stream(ERROR="\nY = MAX(LOG(F), 3) + EPS(1)")) == pytest.approx(np.exp(3))


@pytest.mark.parametrize(
    ("mean", "value"),
    [("THETA(3)*LOG(F)", np.log(AT_TEN)), ("LOG(F)**2", np.log(AT_TEN) ** 2), ("EXP(LOG(F))", AT_TEN)],
)
def test_an_effect_that_reads_a_log_is_not_taken_for_one(stream, mean, value):
    assert at_ten(stream(ERROR=f"\nY = {mean} + EPS(1)", THETA="4 50 1")) == pytest.approx(value)


@pytest.mark.parametrize("mean", ["LOG(F+1)", "LOG10(1+1000*F)", "LOG(A(1)+V) - LOG(V)", "LOG(1+F*(WT-0.5))"])
def test_the_log_of_a_shifted_level_is_refused(stream, mean):
    with pytest.raises(pk.ModelError, match="line 10: the levels are logs of the prediction plus 1,"):
        pk.load_model(stream(ERROR=f"\nY = {mean} + EPS(1)"))


@pytest.mark.parametrize(
    ("code", "steps", "share"),
    [
        ("IF (ICALL.EQ.4) F1=0.5", {"SIMULATION": SIMULATION}, 0.5),
        ("IF (ICALL.EQ.4) F1=0.5", {"SIM": "(1)", "EST": "OMITTED"}, 0.5),
        ("F1=1 | IF (ICALL.EQ.2) F1=0.5", {"SIMULATION": SIMULATION}, 1),
        ("F1=1 | IF (ICALL.EQ.4) F1=0.5", {"SIM": "(1)", "EST": "METHOD=1"}, 1),
        ("IF (ICALL.EQ.4) WT=35 | F1=WT/70", {"SIMULATION": SIMULATION}, 0.5),
        ("IF (ICALL.EQ.4) CALL RANDOM(2, R)", {"SIMULATION": SIMULATION}, 1),
        ("IF (ICALL.EQ.4) CALL SIMETA(ETA)", {"EST": "METHOD=1"}, 1),
    ],
)
def test_code_for_simulation_runs_in_a_simulation(stream, code, steps, share):
    assert at_ten(stream(PK=PK + lines(code), **steps)) == pytest.approx(share * AT_TEN)


BOUNDED = (
    "IF (ICALL.EQ.4.AND.NEWIND.NE.2) THEN | DO WHILE (ABS(ETA(1)).GT.0.1) | CALL SIMETA(ETA) | ENDDO | ENDIF"
)


@pytest.mark.parametrize(
    ("code", "changes", "message"),
    [
        (BOUNDED, {"SIM": SIMULATION}, "line 11: CALL SIMETA is not supported: drawing again"),
        ("CALL RANDOM(2, R) | F1 = R", {"SIM": SIMULATION}, "line 9: a value that CALL RANDOM sets"),
        ("F1 = 1 / IREP", {"SIM": SIMULATION}, "line 9: IREP has no value"),
        ("IF (ICALL.EQ.4) AMT = 2 * AMT", {"SIM": SIMULATION}, "line 9: AMT is an item of the data"),
        ("IF (ICALL.EQ.4) F1 = 0.5", {"SIM": "(1)", "EST": ""}, "line 9: F1 is given a value only under"),
        ("IF (ICALL.EQ.1) ALAG1 = 2", {}, "line 9: ALAG1 is given a value only under another ICALL"),
        ("IF (ICALL.EQ.1) A_0(1) = 2", {}, r"line 9: A_0\(1\) is given a value only under"),
        ("A_0(2) = 2", {}, r"line 9: A_0\(2\) is not of one of the 1 compartments"),
        ("", {"SIM": "(1 NONPARAMETRIC) ONLYSIM"}, "NONPARAMETRIC source"),
        ("PRED_IGNORE_DATA = 1", {}, "line 9: PRED_IGNORE_DATA is not supported"),
        ('" THETA = 2 * THETA', {}, "line 9: this verbatim code"),
        ("INCLUDE more.txt", {}, "line 9: INCLUDE is not supported"),
        ("IF (WT.GT.70) COM(1) = ETA(1) | F1 = EXP(COM(1))", {}, "COM_1_has_a_value|COM.1. "),
        ("IF (NEWIND.NE.2) X = EXP(ETA(1)) | F1 = X", {}, "line 9: this use of NEWIND"),
        ("F1 = 100 / (100 + AMT) | ALAG1 = 1", {}, "line 9: F1 reads the dose's row"),
        ("CALLFL = 1 | F1 = AMT / 100", {}, r"line 10: AMT is not supported in a \$PK that skips rows"),
        ("I = 3 | J = 2 | F1 = I / J", {"ABBR": "DECLARE INTEGER I, INTEGER J"}, "line 11: the quotient"),
        ("", {"ERROR": "(ONCE PER IR)\nY = F + EPS(1)"}, r"this CALLFL is not supported in \$ERROR"),
        ("", {"PK": "\nCL=4\nV=50", "ERROR": "\nY = F + ETA(1)", "SIGMA": None}, "ETA1 is a residual"),
        ("", {"SUBROUTINES": "ADVAN1 TRANS=mine.f90"}, "line 4: a Fortran routine for TRANS"),
        ("", {"SUBROUTINES": "ADVAN1 TRNS2"}, r"line 4: the option TRNS2 of \$SUBROUTINES"),
        ("", {"DES": "\nDADT(1) = 0"}, r"ADVAN1 has its own equations"),
        ("", {"SUBROUTINES": "ADVAN5", "MODEL": "COMP=(A) COMP=(B DFDOSE)"}, "the attribute DFDOSE"),
        ("", {"SUBROUTINES": "ADVAN5", "MODEL": "COMP=A COMP=B DEFDOSE"}, r"the option DEFDOSE of \$MODEL"),
        ("", {"ABBR": "REPLACE X"}, r"the option REPLACE of \$ABBREVIATED"),
        ("", {"INPUT": "ID TIME AMT DV XVID1"}, "line 2: the item XVID1"),
        ("", {"INPUT": "ID TIME (AMT) DV"}, r"line 2: cannot read the item \(AMT\)"),
        ("", {"INFN": "\nX = 1"}, r"\$INFN is not supported"),
    ],
)
def test_what_would_be_passed_over_is_refused(stream, code, changes, message):
    with pytest.raises(pk.PkpredError, match=message):
        at_ten(stream(**{"PK": PK + lines(code)[1:]} | changes), WT=70)


@pytest.mark.parametrize(
    ("code", "abbreviation", "share"),
    [
        ("F1 = 1/2", "DERIV2=NO PROTECT", 0.5),  # NM-TRAN's numbers are all real
        ("I = 2.7 | F1 = I", "DECLARE INTEGER I", 2),
        ("F1 = SHARE", "REPLACE SHARE=THETA(1)/8", 0.5),
        ("F1 = SHARE", 'REPLACE SHARE="1 - 0.75"', 0.25),
    ],
)
def test_abbreviations(stream, code, abbreviation, share):
    assert at_ten(stream(PK=PK + lines(code), ABBR=abbreviation)) == pytest.approx(share * AT_TEN)


def test_a_level_has_the_scale_of_its_compartment(stream):
    code = lines("CL=4 | V2=50 | Q=5 | V3=80 | KA=1 | S2=V2 | S3=V3")
    model = pk.load_model(stream(INPUT="ID TIME AMT DV CMT", SUBROUTINES="ADVAN4 TRANS4", PK=code))
    amounts = expm(10 * np.array([[-1, 0, 0], [1, -9 / 50, 5 / 80], [0, 5 / 50, -5 / 80]]))[:, 0] * 1000
    rows = BOLUS | {"DV": [None, 5]}
    for more, expected in (
        ({"CMT": [1, 3]}, amounts[2] / 80),
        ({"CMT": [1, 2]}, amounts[1] / 50),
        ({}, amounts[1] / 50),
    ):
        assert pk.predict(model, rows | more)["latent"][1] == pytest.approx(expected)
    with pytest.raises(pk.RecordsError, match="CMT is 1"):
        pk.predict(model, rows | {"CMT": [1, 1]})


MEASURED = "F_FLAG=0 | Y=P+W*EPS(1) | ENDIF"
CENSORED = "F_FLAG=1 | Y=CUMD | ENDIF"


@pytest.mark.parametrize(
    ("scale", "limit"), [("{}", 1), ("{}", 0.5), ("LOG({})", 1), ("LOG10({})", 1), ("LOG({})", 2)]
)
@pytest.mark.parametrize("chance", ["PHI((LOQ-P)/W)", "1-PHI((P-LOQ)/W)"])
@pytest.mark.parametrize(
    "branches",
    [
        f"IF (BLQ.EQ.0) THEN | {MEASURED} | IF (BLQ.EQ.1) THEN | {CENSORED}",
        f"IF (BLQ.EQ.1) THEN | {CENSORED} | IF (BLQ.EQ.0.OR.NPDE_MODE.EQ.1) THEN | {MEASURED}",
        f"IF (DV.GT.LOQ) THEN | {MEASURED} | IF (DV.LT.LOQ) THEN | {CENSORED}",
        f"IF (10*DV.GT.25) THEN | {MEASURED} | IF (10*DV.LE.25) THEN | {CENSORED}",
        "IF (BLQ.GT.0) F_FLAG=1 | IF (BLQ.EQ.1) Y=CUMD | IF (BLQ.EQ.0) Y=P+W*EPS(1)",
    ],
)
def test_m3_in_any_spelling(stream, scale, limit, chance, branches):
    code = f"P={scale.format('F')} | LOQ={scale.format(limit)} | W=0.2 | CUMD={chance} | {branches}"
    data = "1,0,1000,0,0 / 1,10,0,3,0 / 1,40,0,-1,1"
    run = pk.read_nonmem_run(stream(data, INPUT="ID TIME AMT DV BLQ", ERROR=lines(code), SIGMA="1 FIX"))
    assert (run.records.censor.tolist(), run.records.level[2]) == ([0, 0, 1], pytest.approx(limit))
    assert run.model.outputs[0].error.limit == pytest.approx(limit)
    assert pk.predict(run.model, run.records)["latent"][2] == pytest.approx(20 * np.exp(-3.2))
    assert not run.model.covariates


@pytest.mark.slow
@pytest.mark.parametrize("value", ["F*(1+{}*EPS(1))", "Y+{}", "LOG({}*F)+EPS(1)"])
def test_conditional_assignments_cost_in_proportion_to_their_number(stream, monkeypatch, value):
    """The count of terms that are made or visited stands in for the time."""
    calls = []
    monkeypatch.setattr(terms.Term, "__hash__", lambda term: calls.append(0) or hash(term.digest))
    counts = []
    for size in (80, 300):
        branches = [f"IF (WT.EQ.{n}) Y={value.format(n + 0.5)}" for n in range(size)]
        pk.load_model(
            stream(ERROR="\n".join(["", "Y=LOG(F)+EPS(1)" if "LOG" in value else "Y=F+EPS(1)", *branches]))
        )
        counts.append(len(calls))
        calls.clear()
    assert counts[1] < 1.2 * 300 / 80 * counts[0]


DAYS = {"PK": "\nCL = 0.3 * EXP(ETA(1))\nV = 5\nS1 = V"}
DATED = pd.DataFrame({"TIME": pd.to_datetime(["2024-03-01 08:00", "2024-03-03 08:00"]), "AMT": [400, 0]})


def test_the_unit_of_time_is_known_only_if_it_is_stated(stream, capsys):
    path = stream("1,0,400,0,70 / 1,2,0,1,70", **DAYS)
    with pytest.raises(pk.PkpredError, match="units="):
        pk.predict(pk.read_nonmem_run(path).model, DATED)
    run = pk.read_nonmem_run(path, units={"time": "day"})
    for records in (DATED, run.records):
        assert pk.predict(run.model, records)["latent"][1] == pytest.approx(70.95, abs=0.005)
    path.with_name("data.csv").unlink()
    path = stream(DATA="data.csv TRANSLATE=(TIME/24)", **DAYS)
    assert pk.predict(pk.load_model(path), DATED)["latent"][1] == pytest.approx(70.95, abs=0.005)
    assert main(["models", str(path)]) == 0
    assert tomllib.loads(capsys.readouterr().out)["units"]["time"] == "d"


@pytest.mark.parametrize(
    ("times", "options", "unit", "last"),
    [
        ("8:00 15:00", "", "h", 7),
        ("8:00 15:00", "TRANSLATE=(TIME/24)", "d", 0.29),
        ("0 7", "TRANSLATE=(TIME/24.0000)", "d", 0.2917),
        ("0 7", "TRANSLATE=(TIME/24/3, II/0.01/6)", "d", 0.292),
        ("0 7", "TRANSLATE=(TIME/60)", "", 0.12),
    ],
)
def test_clock_times_and_translate(stream, times, options, unit, last):
    run = pk.read_nonmem_run(
        stream("1,{},400,0,70 / 1,{},0,1,70".format(*times.split()), DATA=f"data.csv {options}")
    )
    assert (run.model.units.time, run.records.time[1]) == (unit, last)


def test_a_run_gives_repeats_and_rows_that_overlap(stream, tmp_path):
    data = "1,0,1000,0,12,1 / 1,12,1000,0,0,0 / 1,22,0,9,0,0"
    run = pk.read_nonmem_run(stream(data, INPUT="ID TIME AMT DV II ADDL"))
    expected = 20 * np.exp(-0.08 * 22) + 2 * AT_TEN
    assert pk.predict(run.model, run.records)["latent"][2] == pytest.approx(expected)
    pk.save(
        pk.Posterior.from_draws(run.model, run.records.subject(1), {"ETA1": [0.0, 0.0]}), tmp_path / "saved"
    )
    assert pk.forecast(pk.load(tmp_path / "saved"), 22).latent.draws() == pytest.approx(expected)


def test_a_run_keeps_a_dose_from_the_row_above_it(stream):
    changes = {"SUBROUTINES": "ADVAN6 TOL=9", "MODEL": "COMP=ONE", "DES": "\nDADT(ONE) = LAST"}
    path = stream(
        "1,0,100,0,70 / 1,2,300,0,70 / 1,3,0,1,70", PK=lines("IF (AMT.GT.0) LAST = AMT | F1 = 0"), **changes
    )
    assert predicted(path)[2] == pytest.approx(900, rel=1e-5)
    own = {"TIME": [0, 2, 3], "AMT": [100, 300, 0]}
    assert pk.predict(pk.load_model(path), own)["latent"][2] == pytest.approx(500, rel=1e-5)


@pytest.mark.parametrize(
    ("protocol", "share"), [("", 2), ("(NEW TIME)", 1), ("CALLFL=0", 1), ("(ONCE PER IR)", 0.5)]
)
def test_the_rows_that_pk_is_called_with(stream, protocol, share):
    data = "1,0,0,1,35 / 1,5,0,1,70 / 1,5,1000,0,140 / 1,15,0,1,140"
    assert predicted(stream(data, PK=protocol + PK + "F1 = WT / 70"))[3] == pytest.approx(share * AT_TEN)


def test_a_covariate_that_pk_reads_once_cannot_change(stream):
    with pytest.raises(pk.RecordsError, match=r"WT changes from 70 to 80.*\$PK is called once"):
        at_ten(stream(PK="\nCALLFL=1" + PK + "CL = CL * WT / 70"), WT=[70, 80])
    occasions = "K = ETA(2)\nIF (WT.EQ.2) K = ETA(3)\nCL = CL * EXP(K)"
    path = stream(PK="\nCALLFL=1" + PK + occasions, OMEGA="0.09\n$OMEGA BLOCK(1) 0.02\n$OMEGA BLOCK(1) SAME")
    with pytest.raises(pk.RecordsError, match="WT changes from 1 to 2"):
        at_ten(path, WT=[1, 2])


def test_a_modelled_rate_follows_the_rows(stream):
    data = "1,0,100,0,10,-1 / 1,2,0,1,10,0 / 1,3,0,1,40,0 / 1,9,0,1,40,0"
    path = stream(data, INPUT="ID TIME AMT DV WT RATE", PK=lines("CL = 0 | V = 1 | R1 = WT"))
    assert predicted(path) == pytest.approx([0, 20, 60, 100])


def test_a_model_time_of_zero_is_always_past(stream):
    assert at_ten(stream(PK=PK + "MTIME(1) = 0\nF1 = 1 + MPAST(1)")) == pytest.approx(2 * AT_TEN)


def test_a_record_may_be_continued(stream):
    assert predicted(stream("1,0,1000,0 / 1,10,0,1", INPUT="ID TIME &\nAMT DV"))[1] == pytest.approx(AT_TEN)


def test_initial_estimates_are_marked(stream, tmp_path):
    path = stream(EST="METHOD=1")
    assert pk.load_model(path).about["estimates"] == "initial"
    ext = tmp_path / "other.ext"
    ext.write_text(
        "TABLE NO. 1\nITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OBJ\n-1000000000 5 60 0.01 0.16 1\n"
    )
    assert "estimates" not in pk.model_from_nonmem(path, ext).about
    ext.rename(tmp_path / "run.ext")
    assert "estimates" not in pk.load_model(path).about


def test_a_reset_starts_the_clock_again(stream):
    data = "1,8:00,400,0,1 / 1,9:00,0,1,0 / 1,12:00,400,0,4 / 1,14:30,0,1,0"
    assert pk.read_nonmem_run(stream(data, INPUT="ID TIME AMT DV EVID")).records.time.tolist() == [
        0,
        1,
        0,
        2.5,
    ]


def test_another_file_of_estimates_gives_the_variance_between_occasions_too(stream, tmp_path):
    code = PK + "K = ETA(2)\nIF (WT.EQ.2) K = ETA(3)\nCL = CL * EXP(K)"
    path = stream(PK=code, OMEGA="0.09\n$OMEGA BLOCK(1) 0.02\n$OMEGA BLOCK(1) SAME")
    omega = " ".join(f"OMEGA({i},{j})" for i in (1, 2, 3) for j in range(1, i + 1))
    values = "-1000000000 5 60 0.01 0.16 0 0.07 0 0 0.07 1"
    (tmp_path / "other.ext").write_text(
        f"TABLE NO. 1\nITERATION THETA1 THETA2 SIGMA(1,1) {omega} OBJ\n{values}\n"
    )
    model = pk.model_from_nonmem(path, tmp_path / "other.ext")
    assert (model.random.omega.tolist(), model.occasion.omega.tolist()) == ([[0.16]], [[0.07]])
