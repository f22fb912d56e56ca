"""What rxode2 makes of names, rows and order, against closed forms. tests/laws compares with rxode2 itself."""

import numpy as np
import pytest

import pkpred as pk

ROWS = {"TIME": [0, 2, 10], "AMT": [100, 0, 0]}
TIMES = np.array([2, 10])
STILL = "d/dt(central) <- 0\n"
DECAY = "d/dt(central) <- -cl / 50 * central\ncp <- central / 50\n"


def function(code, head="", ini=""):
    return f"one <- function() {{{head}\nini({{ s <- 0.3; {ini} }})\nmodel({{\n{code}\n}})}}"


def levels(model, **columns):
    rows = ROWS | columns
    return pk.predict(model, rows)["latent"].to_numpy()[np.equal(rows["AMT"], 0)]


@pytest.mark.parametrize(
    "code",
    [
        "if (!is.na(amt)) td <- t\nsince <- t - td",
        "if (amt > 0) { td <- time }\nsince <- t - td",
        "if (is.na(amt)) { since <- tad() } else { since <- 0 }",
        "if (!is.na(amt) && amt > 0) { td <- t; since <- 0 } else { since <- t - td }",
        "since <- t - tlast",
    ],
)
def test_a_doses_row_gives_the_time_of_the_last_dose(load, code):
    model = load(f"{STILL}{code}\ncp <- central + since", ".R")
    assert levels(model, TIME=[1, 3, 4, 9], AMT=[100, 0, 50, 0]) == pytest.approx([102, 155])


def test_the_last_doses_time_is_missing_until_there_is_one(load):
    model = load(f"{STILL}if (!is.na(amt)) td <- t\ncp <- central + ifelse(is.na(td), 7, t - td)", ".R")
    assert levels(model, TIME=[1, 4, 9], AMT=[0, 50, 0]) == pytest.approx([7, 55])


@pytest.mark.parametrize(
    ("columns", "concentration"),
    [
        ({"ka": 1}, 2 / 0.9 * (np.exp(-0.1 * TIMES) - np.exp(-TIMES))),
        # CL 5, V 50, Q 3.75 and VP 12.5 have the exponents 0.4 and 0.075.
        ({"q": 3.75, "vp": 12.5}, 2 * (4 * np.exp(-0.4 * TIMES) + 9 * np.exp(-0.075 * TIMES)) / 13),
    ],
)
@pytest.mark.parametrize(
    "code", ["cp <- linCmt(cl, v, {})", "param({})\ncp <- linCmt()", "cp <- linCmt(); z <- max({})"]
)
def test_lincmt_takes_parameters_from_columns(load, code, columns, concentration):
    model = load("cl <- 5; v <- 50\n" + code.format(", ".join(columns)), ".R")
    assert levels(model, **columns) == pytest.approx(concentration)


@pytest.mark.parametrize(
    ("code", "phases"),
    [
        ("A <- 0.02; alpha <- 0.1", [(2, 0.1)]),
        ("A <- 0.02; B <- 0.005; alpha <- 1; beta <- 0.1", [(2, 1), (0.5, 0.1)]),
        ("V <- 50; B <- 0.005; alpha <- 1; beta <- 0.1", [(2, 1), (0.5, 0.1)]),
        ("V <- 40; aob <- 4; alpha <- 1; beta <- 0.1", [(2, 1), (0.5, 0.1)]),
        ("V <- 40; k21 <- 0.28; alpha <- 1; beta <- 0.1", [(2, 1), (0.5, 0.1)]),
        (
            "a = 0.02; b = 0.005; c = 0.001; alpha = 1; beta = 0.1; gamma = 0.01",
            [(2, 1), (0.5, 0.1), (0.1, 0.01)],
        ),
    ],
)
def test_lincmt_by_exponents(load, code, phases):
    concentration = sum(size * np.exp(-exponent * TIMES) for size, exponent in phases)
    assert levels(load(f"{code}\ncp <- linCmt()", ".R")) == pytest.approx(concentration)


@pytest.mark.parametrize("code", ["WT <- 70\ncl <- WT / 14\n", "cl <- WT / 14\nWT = 70\n"])
def test_a_column_replaces_a_covariates_plain_number(load, code):
    model = load(code + DECAY, ".R")
    assert levels(model) == pytest.approx(2 * np.exp(-0.1 * TIMES))
    assert levels(model, WT=140) == pytest.approx(2 * np.exp(-0.2 * TIMES))
    assert levels(pk.Model.from_dict(model.to_dict()), Weight=35) == pytest.approx(2 * np.exp(-0.05 * TIMES))
    with pytest.raises(pk.RecordsError, match="every cell of it is empty"):
        levels(model, WT=[np.nan] * 3)


@pytest.mark.parametrize("code", ["WT ~ 70\n", "WT <- 7 * 10\n", "WT <- 35\nWT <- 2 * WT\n"])
def test_a_column_does_not_replace_what_is_computed(load, code):
    assert levels(load(f"{code}cl <- WT / 14\n{DECAY}", ".R"), WT=140) == pytest.approx(
        2 * np.exp(-0.1 * TIMES)
    )


def test_a_column_in_place_of_any_other_constant_is_refused(load):
    code = "cl <- 5\nif (FED == 1) cl <- 2 * cl\n" + DECAY
    assert levels(load("FED <- 0\n" + code, ".R")) == pytest.approx(2 * np.exp(-0.1 * TIMES))
    with pytest.raises(
        pk.RecordsError, match=r"FED is 1, which rxode2 would use.*remove the line that gives FED"
    ):
        levels(load("FED <- 0\n" + code, ".R"), FED=1)
    assert levels(load(code, ".R"), FED=1) == pytest.approx(2 * np.exp(-0.2 * TIMES))


def test_an_endpoint_has_the_values_of_its_own_line(load):
    model = load(function(f"cl <- 5\n{DECAY}sd <- 2 * s\ncp ~ add(sd)\ncp <- cp * 1000\nsd <- 9 * s"), ".R")
    assert levels(model) == pytest.approx(2 * np.exp(-0.1 * TIMES))
    assert model.parameters[model.to_dict()["error"]["additive"]] == "2 * s"


def test_an_estimate_may_name_its_bounds(load):
    model = load(function(f"{DECAY}cp ~ add(s)", ini="cl <- c(lower = 0, est = 5, upper = 9)"), ".R")
    assert levels(model) == pytest.approx(2 * np.exp(-0.1 * TIMES))


def test_in_plain_code_a_tilde_assigns(load):
    model = load(
        "cl ~ pow(25, 0.5) * (WT > 1 | WT < 0)\nk ~ pow(cl, 1)\nd/dt(a) <- -k / 50 * a\ncp <- a / 50", ".R"
    )
    assert levels(model, WT=70) == pytest.approx(2 * np.exp(-0.1 * TIMES))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("expit(high = 4, X, low = 2)", 3),
        ("plogis(X) + plogis(X, scale = 3)", 1),
        ("1 + (X > 0) * log(X)", 1),
        ("1 + log(X - 99) * 0.3 * (X > 99)", 1),
        ("1 + X * log(X / 70)", 1),
        ("1 + (X > 0) * 2 / X + X^-1 * (X != 0)", 1),
        ("round(X + 2.5)", 3),
        ("1 + (X == X + 2 < 1)", 2),
        ("1 + other / (other + other)", 1),
    ],
)
def test_expressions_have_rxode2s_values(load, text, value):
    model = load(function(f"{STILL}d/dt(other) <- 0\ncp <- central * ({text})\ncp ~ add(sd = s)"), ".R")
    assert levels(model, X=0) == pytest.approx([100 * value] * 2)


def test_the_log_of_a_filler_is_an_error_where_nothing_switches_it_off(load):
    with pytest.raises(pk.PkpredError, match="CL"):
        levels(load("v <- 50; cl <- 5 * exp(0.75 * log(CRCL / 100))\ncp <- linCmt()", ".R"), CRCL=-99)


@pytest.mark.parametrize(("head", "statement"), [("", "nocb(WT)\n"), ("covsInterpolation <- 'nocb'", "")])
def test_nocb_takes_the_next_value(load, head, statement):
    model = load(function(f"{statement}d/dt(a) <- WT\nf(a) <- WT / 100\na ~ add(s)", head), ".R")
    rows = {"TIME": [0, 1, 3, 6], "AMT": [100, 0, 0, 0], "II": [4, 0, 0, 0], "ADDL": [1, 0, 0, 0]}
    assert levels(model, **rows, WT=[10, None, 30, 50]) == pytest.approx([40, 100, 300])


def test_a_covariate_beside_nocb_must_not_change_unless_it_is_named_too(load):
    code = "d/dt(a) <- WT + AGE\ncp <- a"
    assert levels(load(f"nocb(WT)\n{code}", ".R"), WT=[1, 2, 3], AGE=40) == pytest.approx([184, 528])
    with pytest.raises(pk.RecordsError, match=r"AGE changes from 40 to 41.*name this one there too"):
        levels(load(f"nocb(WT)\n{code}", ".R"), WT=[1, 2, 3], AGE=[40, 41, 41])
    assert levels(load(f"nocb(WT, AGE)\n{code}", ".R"), WT=[1, 2, 3], AGE=[40, 41, 41]) == pytest.approx(
        [186, 538]
    )


def test_podo_follows_the_last_equation_above_it(load):
    model = load("d/dt(gut) <- 0\nd/dt(blood) <- 0\ncp <- gut + blood + podo()", ".R")
    assert model.doses_into == ("blood",)


def test_each_concentration_among_several_endpoints_has_the_stated_unit(load):
    code = "d/dt(a) <- -0.1 * a\nCc <- a / 50; Cc_m <- a / 9; effect <- a\nCc ~ add(s); Cc_m ~ add(u); effect ~ add(w)"
    head = "units <- list(time = 'day', dosing = 'mg', concentration = 'ug/mL')"
    model = load(function(code, head, "u <- 1; w <- 1"), ".R")
    assert [output.unit for output in model.outputs] == ["ug/mL", "ug/mL", ""]
    rows = {"TIME (h)": [0, 48], "AMT (g)": [0.1, 0], "DV (ng/mL)": [None, 1500], "DVID": [None, "Cc"]}
    predicted = pk.predict(model, pk.read_records(rows, units={"DV": "ng/mL"}))
    assert (predicted["latent"][1], predicted["DV"][1]) == pytest.approx((2 * np.exp(-0.2), 1.5))


def test_a_unit_is_not_given_to_what_it_does_not_describe(load):
    head = "units <- list(time = 'time_unit', concentration = 'ug/mL')"
    model = load(
        function("d/dt(a) <- -a\nCc <- a / 50; effect <- Cc / (1 + Cc)\neffect ~ add(s)", head), ".R"
    )
    assert (model.units.time, model.outputs[0].unit) == ("", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("if (!is.na(amt)) td <- t\nd/dt(a) <- t - td\ncp <- a", "line 1: amt is not supported"),
        (
            f"{STILL}if (amt > 0) last <- amt\ncp <- central / last",
            "line 2: last is not always given a value",
        ),
        (f"{STILL}if (t > 2) k <- t\ncp <- central + is.na(k)", r"line 3: is.na\(\) of k"),
        (f"{STILL}cp <- central + is.na(rate)", "line 2: rate is not supported"),
        (f"if (WT < 0) WT <- 70\ncl <- WT\n{DECAY}", r"line 1: WT is read from the data.*ifelse"),
        (f"{STILL}if (SEX == 1) central(0) <- 3\ncp <- central", r"line 2: rxode2 sets central\(0\)"),
        (f"{STILL}cp <- central * gamma(4)", r"line 2: rxode2 takes gamma\(\) for its log"),
        (f"linear(WT)\ncl <- WT\n{DECAY}", r"line 1: this interpolation \(linear\)"),
        (
            "f(b) <- 0\nd/dt(a) <- b\nd/dt(b) <- transit(3, 1) - b\ncp <- a",
            r"line 3: rxode2 gives transit\(\)",
        ),
        ("cl <- 1; v <- 9\nf(central) <- 9 / dose()\ncp <- linCmt()", r"line 2: beside linCmt\(\)"),
        ("x <- transit(3, 1)\nd/dt(a) <- x - a\nf(a) <- 0\ncp <- a", r"line 1: transit\(\) stands above"),
        (
            "d/dt(a) <- b; x <- transit(3, 1)\nd/dt(b) <- x; f(b) <- 0; cp <- a",
            r"line 2: transit\(\) must stand",
        ),
        ("v <- 9\ncp <- linCmt(cl = 2, v)", r"line 2: the arguments of linCmt\(\) must be names"),
        ("cl <- 1; v <- 9; vd <- 3\ncp <- linCmt()", r"line 2: linCmt\(\) needs"),
        (
            function(f"cl <- s\n{DECAY}", "addlKeepsCov <- TRUE"),
            "line 1: rxode2 takes addlKeepsCov for an option",
        ),
        (function(f"cl <- s\n{DECAY}") + "\none <- addEta(one, 'cl')", "line 9: the script changes one"),
        (f"m <- rxode2({{cl <- 5\n{DECAY}}}) |> rxRename(k = cl)", "line 1: the script changes m"),
    ],
)
def test_what_rxode2_reads_otherwise_is_refused_with_its_line(load, text, message):
    with pytest.raises(pk.ModelError, match=message):
        load(text, ".R")


def test_a_script_may_compile_its_model_and_define_other_functions(load):
    text = "twice <- function(x) { units <- list(time = 'h'); 2 * x }\n"
    text += (
        function(f"cl <- 5\n{DECAY}cp ~ add(s)", "units <- list(time = 'day')")
        + "\none <- rxode2(one)\none <- one()\nattr(one, 'note') <- 'x'"
    )
    assert load(text, ".R").units.time == "day"
