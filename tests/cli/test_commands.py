"""Each command's results. The vancomycin figures are by grid integration."""

import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import vancomycin_patient

import pkpred as pk
from pkpred.cli import parser

FORECAST = "forecast patient.csv -m model.toml --seed 1 --times 71.5"
PLAN = "--dose 750 --start 48 --every 12 --count 4 --duration 1"
RECOMMEND = "recommend patient.csv -m model.toml --seed 1 --start 48 --intervals 12 --amounts 500,750,1000"
TARGET = "--target 'AUC in 400-600 over 72-96, P(AUC > 600) <= 0.2'"
COMMANDS = ("forecast", "recommend", "study", "models", "check", "demo")


def table(run):
    return pd.read_csv(io.StringIO(run.out))


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def ward(**subjects):
    frames = [pd.DataFrame({"ID": name, **records}) for name, records in subjects.items()]
    pd.concat(frames).to_csv("patient.csv", index=False)


def test_forecast_in_each_format(pkpred):
    line = f"{FORECAST} {PLAN} --above 20"
    found = table(pkpred(f"{line} --format csv")).set_index("kind")
    assert found["mean"]["latent"] == pytest.approx(19.46, abs=0.05)
    assert found["p_above"]["measured"] == pytest.approx(0.440, abs=0.008)
    pkpred(f"{line} -o out.JSON")
    whole = strict_json(Path("out.JSON").read_text())
    assert [row["q95"] for row in whole["table"]] == pytest.approx(found["q95"].tolist(), rel=1e-12)
    assert whole["format"] == 1 and "750 mg over 1 h" in whole["conditions"]["doses"]
    assert re.search(rf"71.5 +measured +19.5 .* {found['p_above']['measured']:.3f} +mg/L", pkpred(line).out)


def test_every_option_reaches_the_forecast(pkpred):
    found = pkpred(
        f"{FORECAST} 80,90 -m model.toml --dose 1500 --start 48 --rate 500 --continuous 40 --start 60 "
        "--duration 20 --suppose scr=2.5 --missed 0.2 --time-sd 0.5 --level 0.5 --below 10 "
        "--draws 8192 --format csv"
    )
    posterior = pk.fit(pk.load_model("model.toml"), "patient.csv", 1, draws=8192)
    doses = [pk.Regimen(1500, start=48, rate=500), pk.Regimen.continuous(40, start=60, duration=20)]
    expected = pk.forecast(
        pk.average([posterior, posterior]), [71.5, 80, 90], doses, 1,
        covariates={"SCR": 2.5}, adherence=pk.Adherence(missed=0.2), time_sd=0.5,
    ).summary([0.25, 0.75], below=10)  # fmt: skip
    np.testing.assert_allclose(table(found)[["q25", "q75", "p_below"]], expected[["q25", "q75", "p_below"]])


def test_a_pharmacists_file_gives_the_same_forecast(pkpred):
    clean = table(pkpred(f"{FORECAST} {PLAN} --format csv"))
    records = pd.DataFrame(vancomycin_patient(24_000, 17_000)).rename(columns={"DV": "Résultat"})
    clock = pd.Timestamp("2026-04-03 08:00") + pd.to_timedelta(records["TIME"], "h")
    records["TIME"] = clock.dt.strftime("%d/%m/%Y %H:%M")
    records.to_csv("ward.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    records.to_excel("ward.xlsx", sheet_name="Levels", index=False)
    for source in (
        "ward.csv --encoding cp1252 --decimal ,",
        "ward.xlsx --sheet Levels",
    ):
        found = pkpred(
            f"forecast {source} -m model.toml --seed 1 --column DV=Résultat --unit DV=ng/mL --date-order dmy "
            "--timezone Europe/Paris --times '06/04/2026 07:30' --dose 750 --start '2026-04-05 08:00' "
            "--every 12 --duration 1 --format json"
        )
        rows = strict_json(found.out)["table"]
        assert [row["q95"] for row in rows] == pytest.approx(clean["q95"].tolist(), rel=1e-6)
        assert rows[0]["clock"] == "2026-04-06T07:30:00+02:00"


@pytest.mark.slow
def test_a_saved_posterior_gives_the_same_forecast(pkpred):
    first = pkpred(f"{FORECAST} {PLAN} --save patient.npz --plot plot.png --report report.html")
    assert pkpred(f"forecast --posterior patient.npz --seed 1 --times 71.5 {PLAN}").out == first.out
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "At 71.5 h the latent concentration" in Path("report.html").read_text("utf-8")
    assert "no subject 7" in pkpred("forecast --posterior patient.npz --times 1 --subject 7", 1).err


@pytest.mark.parametrize("quick", ["", "--quick"])
def test_a_failed_subject_is_reported_and_the_others_go_on(pkpred, quick):
    ward(a={**vancomycin_patient(), "WT": np.nan}, b=vancomycin_patient(), c=vancomycin_patient(30, 25))
    run = pkpred(f"{FORECAST} {quick} --format json", 1)
    found = strict_json(run.out)
    rows = {row["ID"]: row for row in found["table"]}
    assert rows["a"]["mean"] is None and "WT" in rows["a"]["failure"]
    assert rows["c"]["mean"] == pytest.approx(
        table(pkpred(f"{FORECAST} --subject c --format csv"))["mean"][1]
    )
    assert "subject a" in found["findings"][0]["message"]
    assert "[failed] subject a" in pkpred(f"{FORECAST} {quick}", 1).out


def test_findings_accompany_csv_without_spoiling_it(pkpred):
    ward(a=vancomycin_patient(second=170))
    run = pkpred(f"{FORECAST} --format csv")
    assert len(table(run)) == 2 and "[implausible_level]" in run.err


@pytest.mark.slow
def test_recommend(pkpred):
    found = strict_json(pkpred(f"{RECOMMEND} {TARGET} --format json --report report.html").out)
    assert [regimen["amount"] for regimen in found["regimen"]] == [500]
    assert [row["p_within"] for row in found["table"]] == pytest.approx([0.586, 0.554, 0.188], abs=0.015)
    assert "Best of 3 regimens: 500 mg" in Path("report.html").read_text("utf-8")
    assert pkpred(f"{RECOMMEND} {TARGET}").out.count("not allowed") == 2
    assert len(table(pkpred(f"{RECOMMEND} {TARGET} --max-daily 1500 --format csv"))) == 2


def test_recommend_none(pkpred):
    line = f"{RECOMMEND} --target 'AUC24 > 400, P(trough > 1) <= 0.01'"
    assert strict_json(pkpred(f"{line} --format json --plot plot.svg").out)["regimen"] is None
    assert "none is recommended" in pkpred(f"{line} --format csv").err


def test_recommend_for_each_subject(pkpred):
    ward(usual=vancomycin_patient(), high=vancomycin_patient(50, 55), low=vancomycin_patient(12, 5))
    found = table(pkpred(f"{RECOMMEND} {TARGET} --format csv")).set_index("ID")["regimen"]
    assert [found[name].split()[0] for name in ("usual", "high", "low")] == ["500", "none", "1000"]
    assert "none meets the constraints" in pkpred(f"{RECOMMEND} {TARGET}").out


def test_models(pkpred):
    assert table(pkpred("models --format csv"))["name"].tolist() == pk.list_models()["name"].tolist()
    assert "goti2018" in (listed := pkpred("models Vancomycin").out) and "gentamicin" not in listed
    Path("copy.toml").write_text(pkpred("models vancomycin/goti2018").out, "utf-8")
    assert pk.load_model("copy.toml").to_dict() == pk.load_model("vancomycin/goti2018").to_dict()
    assert "did you mean 'vancomycin/goti2018'" in pkpred("models vancomycin/goti", 1).err


def test_check(pkpred):
    assert "AGE, WT, SCR" in pkpred("check -m model.toml").out
    assert table(pkpred("check patient.csv --format csv")).values.tolist() == [[1, 6, 4, 2, 0, 0, 47.5]]
    assert "no findings" in pkpred("check patient.csv -m model.toml --strict --seed 1").out
    ward(a=vancomycin_patient(), b=vancomycin_patient(second=170), c={**vancomycin_patient(), "WT": np.nan})
    found = pkpred("check patient.csv -m model.toml --seed 1", 1).out
    assert re.search(r"subject b, row 13: .*was it 17\?", found) and re.search(
        r"\[failed\] subject c.*WT", found
    )
    pkpred("check patient.csv -m model.toml --subject b")
    pkpred("check patient.csv -m model.toml --subject b --strict", 1)


@pytest.mark.slow
def test_demo(pkpred):
    run = pkpred("demo")
    best = re.search(r"Best of \d+ regimens: .*", run.out)[0]
    assert best in Path("pkpred-demo.html").read_text("utf-8")
    assert "measured" in run.out and run.out.endswith("Report: pkpred-demo.html\n")


def test_version_and_bare_command(pkpred):
    assert pkpred("--version").out == f"pkpred {pk.__version__}\n"
    assert all(command in pkpred("").out for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_parse(pkpred, command):
    examples = re.findall(r"^  pkpred ([^\n]*)", pkpred(f"{command} --help").out.replace("\\\n", ""), re.M)
    assert examples
    for example in examples:
        assert parser().parse_args(shlex.split(example.partition(" > my")[0])).command == command


@pytest.mark.slow
def test_plots_and_reports_take_a_log_axis(pkpred, monkeypatch):
    scales = []
    monkeypatch.setattr("matplotlib.axes.Axes.set_yscale", lambda ax, scale: scales.append(scale))
    pkpred(f"{FORECAST} --plot plot.svg")
    assert scales == []
    pkpred(f"{FORECAST} --log --plot plot.svg --report report.html")
    assert scales == ["log"] * 3  # the report has a wide form and a narrow one


def test_a_library_model_needs_no_grid(pkpred):
    rows = "1,0,1000,2,60,80,1.2,0\n2,0,1000,2,30,80,0.7,0\n"
    Path("two.csv").write_text("ID,TIME,AMT,DUR,AGE,WT,SCR,FEMALE\n" + rows)
    found = pkpred("recommend two.csv --model vancomycin/thomson2009 --target auc --seed 1 --format json")
    older, younger = (row["amount"] / row["every"] for row in strict_json(found.out)["table"])
    assert older < younger


def test_the_remedy_for_a_column_that_is_only_a_covariate_works(pkpred):
    pd.DataFrame(vancomycin_patient() | {"Missed visits": 2}).to_csv("patient.csv", index=False)
    remedy = pkpred(FORECAST, 1).err.strip().rpartition("if not, pass ")[2]
    assert remedy == "--covariate 'Missed visits'"
    assert "unused columns: Missed visits" in pkpred(f"{FORECAST} {remedy}").out


def test_a_ward_marks_whom_to_check(pkpred):
    ward(a=vancomycin_patient(), b=vancomycin_patient(first=240))
    answer, rows = pkpred(f"{RECOMMEND} {TARGET}").out.split("\n\n")[1:3]
    assert answer.startswith("Subject b: Check the data first") and "Subject a" not in answer
    assert ["CHECK THE DATA" in row for row in rows.splitlines()[1:]] == [False, True]
