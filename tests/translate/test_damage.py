"""Damaged text gives a model or a PkpredError, and text past the limits is refused quickly."""

import contextlib
import re

import pytest
from hypothesis import given, settings, strategies as st

import pkpred as pk

SOURCES = {
    "run.mod": """$PROB x
        $INPUT ID DAT2=DROP TIME AMT RATE DV CMT OCC WT
        $DATA data.csv IGNORE=@ IGNORE=(WT.GT.200) TRANSLATE=(TIME/1)
        $SUBROUTINES ADVAN13 TOL=6
        $MODEL NCOMP=2 COMP=(GUT,DEFDOSE) COMP=(CENTRAL)
        $ABBR REPLACE ETA(OCC)=ETA(2,3)
        $MIX NSPOP=2
        P(1)=0.5
        P(2)=0.5
        $PK IF (AMT.GT.0) TD=TIME
        MTIME(1)=3
        IF (WT.LT.50.AND.MIXNUM==1) THEN
        K=THETA(1)*EXP(ETA(1)+ETA(OCC))
        ELSE
        K=THETA(2)**2+MPAST(1)
        ENDIF
        D1=2
        A_0(2)=1
        S2=5
        $DES DADT(1)=-A(1)*(T-TD)
        DADT(2)=A(1)-K*A(2)
        $ERROR L=LOG(F)
        Y=L+EPS(1)
        IF (DV.LT.-3) F_FLAG=1
        IF (DV.LT.-3) Y=PHI((-3-L)/SQRT(SIGMA(1,1)))
        $THETA (0,1,9) (0.3 FIX)
        $OMEGA 0.1
        $OMEGA BLOCK(1) 0.2
        $OMEGA BLOCK SAME
        $SIGMA 0.04
        $EST METHOD=1""",
    "data.csv": """ID
        1,2020-01-01,8:00,100,-2,0,1,1,40
        1,2020-01-01,9:30,0,0,1.5,2,1,40
        1,2020-01-02,8:00,0,0,-4,2,2,60""",
    "run.ext": """TABLE NO. 1
        ITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OMEGA(2,2) OMEGA(3,3)
        -1000000000 1 .3 .1 .1 .2 .2""",
    "model.R": """f <- function() {
        units <- list(time = "h", dosing = "mg")
        ini({ tk <- c(0, 1, 2); v <- fix(5); label("x"); a + b ~ sd(cor(1, 0.1, 2)); i ~ 0.1 | occ; s <- 0.1 })
        model({ cl <- exp(tk + a + i) * (WT / 70)^0.75
          if (WT > 3 && b < 1) { ka <- 1 } else ka = 2
          cp <- linCmt(); alag(depot) <- 1
          d/dt(e) <- ifelse(cp > 1, cp, 0) - e; e(0) <- 1
          cp ~ add(s) + prop(s) + combined1()
          e ~ lnorm(s) | effect }) }""",
    "model.cpp": """$PARAM @annotated
        CL : 1 : a
        $PARAM V = 2, WT = 70
        $THETA 1 2
        $CMT @annotated
        GUT : a [ADM]
        CENT : b [OBS]
        $INIT E = 1
        $OMEGA @block @labels A B
        1 0.1 2
        $SIGMA 0.1 0.2
        $GLOBAL #define CP (CENT / V)
        $MAIN int n = 3 / 2; double K = WT > 1 ? CL * exp(A) : THETA(1); F_GUT = n;
        if (B < 0) { E_0 = 2; } else E_0 = 3;
        $ODE dxdt_GUT = -GUT; dxdt_CENT = GUT - K * pow(CP, 2); dxdt_E = -E;
        $TABLE capture DV = CP * (1 + EPS(1)) + EPS(2);
        $CAPTURE CP""",
    "solved.cpp": """$PARAM CL = 1, V1 = 2, Q = 3, V2 = 4
        $PKMODEL advan = 3, cmt = "A, B"
        $PLUGIN nm-like
        $MAIN A_0(2) = 1
        $TABLE Y = A(1) / V1 * EXP(ERR(1))
        $NMEXT path = "run.ext", tname = "TH", olabels = c("P", "R", "S"), theta = TRUE""",
}
ODD = [
    "",
    "\n",
    "0",
    "-1",
    "1e308",
    "1e999",
    "99999999999",
    "0/0",
    "()",
    "(",
    ")",
    "{",
    "}",
    ",",
    "=",
    '"',
    "é",
    "\\",
    "$",
]


def words(text):
    return re.findall(r"\w+|\s+|.", text)


def read(folder, name, text):
    for own, whole in (SOURCES | {name: text}).items():
        (folder / own).write_text(whole, "utf-8")
    if name.startswith(("run", "data")):
        return pk.read_nonmem_run(folder / "run.mod").model
    return pk.load_model(folder / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_damaged_text(name, tmp_path):
    read(tmp_path, name, SOURCES[name])
    whole = words(SOURCES[name])
    change = st.tuples(
        st.integers(0, len(whole) - 1), st.integers(0, 3), st.sampled_from([*ODD, *sorted(set(whole))])
    )

    @settings(max_examples=80)
    @given(st.lists(change, min_size=1, max_size=3))
    def damage(changes):
        parts = list(whole)
        for start, length, word in changes:
            parts[start : start + length] = [word]
        with contextlib.suppress(pk.PkpredError):
            read(tmp_path, name, "".join(parts))

    damage()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("model.R", "exp(", "(" * 5000),
        ("model.R", "exp(", "1 + " * 5000 + "("),
        ("model.R", "exp(", "-" * 5000),
        ("model.R", "cp <- linCmt()", "if (WT) " * 5000),
        ("model.R", "exp(", " " * 2_000_000),
        (
            "model.cpp",
            "#define CP",
            "".join(f"#define M{i} {f'M{i + 1} ' * 30}\n" for i in range(9)) + "#define CP M0",
        ),
        ("run.mod", "(0.3 FIX)", "(1)x99999999"),
        ("run.mod", "BLOCK SAME", "BLOCK SAME(99999)"),
        ("run.mod", "NCOMP=2", "NCOMP=99999999"),
    ],
    ids=lambda value: value[:12],
)
def test_limits(name, old, new, tmp_path):
    with pytest.raises(pk.LimitError):
        read(tmp_path, name, SOURCES[name].replace(old, new))


def test_code_that_doubles_on_each_line_stays_small(tmp_path):
    model = read(tmp_path, "run.mod", SOURCES["run.mod"].replace("D1=2", "K=K/(1+K*K)\n" * 300 + "D1=2"))
    assert len(str(model.to_dict())) < 30_000
