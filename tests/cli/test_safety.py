"""Bad input, outputs that would do harm, and interruptions."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from cases import vancomycin_patient

from pkpred.cli.output import CommandResult, as_csv, as_json, as_table

FORECAST = "forecast patient.csv -m model.toml --seed 1 --times 71.5"
RECOMMEND = "recommend patient.csv -m model.toml --start 48"


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("forecast patient.csv -m model.toml", 2, "--times"),
        (f"{FORECAST} --evry 12", 2, "did you mean '--every'"),
        (f"{FORECAST} --dose 1,000 --start 48", 2, "'1,000' is not a number"),
        (f"{FORECAST} --dose 500 --start 48 --start 60", 2, "given twice"),
        (f"{FORECAST} --above nan", 2, "not a number"),
        (f"{FORECAST} --column DV", 2, "NAME=VALUE"),
        ("forcast", 2, "forecast"),
        (f"{FORECAST} 59,5", 1, "one number or two"),
        (f"{FORECAST} --every 12", 1, "needs --dose"),
        (f"{FORECAST} --dose 500 --start 48 --count 3", 1, "give --every"),
        (f"{FORECAST} --dose 500 --start 40", 1, "before the last level"),
        (f"{FORECAST} tomorrow", 1, "'tomorrow' is not a number"),
        (f"{FORECAST} --column AMT=", 1, "--column 'AMT=its name'"),
        (f"{FORECAST} --suppose SCR=2 --suppose scr=3", 1, "names SCR twice"),
        (f"{FORECAST} --posterior patient.csv", 1, "drop RECORDS"),
        (f"{FORECAST} -o result.xlsx", 1, "give --format"),
        (f"{FORECAST} --plot plot.bmp", 1, ".png"),
        (f"{FORECAST} --save kept.npz --report missing/report.html", 1, "no such folder"),
        (f"{FORECAST} --report r.html --plot-from 100", 1, "must end after it starts"),
        (f"{FORECAST} --report .", 1, "ordinary file"),
        (f"{FORECAST} --encoding nonsense", 1, "nonsense"),
        ("forecast 'no\nsuch.csv' -m model.toml --times 1", 1, r"no\nsuch.csv"),
        ("forecast patient.csv --times 1", 1, "--model"),
        ("forecast --posterior patient.csv --times 1", 1, "not a whole pkpred posterior"),
        (f"{RECOMMEND} --target 'AUC24 > 400' --amounts 500", 1, "--intervals"),
        (f"{RECOMMEND} --target 'AUC24 > 400' --amounts 1,000 --intervals 12", 1, "one number or two"),
        (f"{RECOMMEND} --target 'AUC24 > 400' --amounts 1,250 --intervals 12", 1, "one number or two"),
        (f"{RECOMMEND} --target high --amounts 500 --intervals 12", 1, "no target 'high'"),
        (f"{RECOMMEND} --target 'peak > 9' --continuous 9 --loading 9", 1, 'from start" in --target'),
        ("check", 1, "give RECORDS"),
        ("check -m patient.csv", 1, "patient.csv"),
        ("study patient.csv", 1, "patient.csv"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(pkpred, line, status, message):
    before, run = contents(), pkpred(line, status)
    assert run.err.startswith("pkpred: ") and run.err.count("\n") == 1 and message in run.err
    assert not run.out and contents() == before


def test_messages_name_the_options_of_the_command_line(pkpred):
    Path("dates.csv").write_text("TIME,AMT\n03/04/2026 08:00,100\n")
    assert "--date-order dmy for 3 April" in pkpred("check dates.csv", 1).err
    Path("units.csv").write_text("TIME,AMT,DV (ng/mL),AGE,WT,SCR\n0,100,,60,70,1\n1,,900,60,70,1\n")
    assert "--unit DV=ng/mL" in pkpred("forecast units.csv -m model.toml -t 2", 1).err


@pytest.mark.parametrize("option", ["--output", "--report", "--save", "--plot"])
def test_no_output_overwrites_an_input(pkpred, option):
    Path("folder").mkdir()
    os.link("patient.csv", "hard.png")
    before = contents()
    for path in (
        "patient.csv",
        "folder/../patient.csv",
        "missing/../patient.csv",
        "hard.png",
        "missing/../hard.png",
        Path("model.toml").resolve(),
    ):
        assert "would overwrite the input" in pkpred(f"{FORECAST} --format csv {option} '{path}'", 1).err
    assert contents() == before


@pytest.mark.usefixtures("symbolic_links")
@pytest.mark.parametrize("option", ["--output", "--report", "--save", "--plot"])
def test_no_output_overwrites_a_file_in_use_through_a_link(pkpred, option):
    Path("symbolic.png").symlink_to("patient.csv")
    Path("here").symlink_to(".")
    Path("dangling").symlink_to("new.csv")
    before = contents()
    for path in ("here/patient.csv", "symbolic.png"):
        assert "would overwrite the input" in pkpred(f"{FORECAST} --format csv {option} {path}", 1).err
    assert "would overwrite" in pkpred(f"{FORECAST} -o new.csv --save dangling", 1).err
    assert contents() == before


def test_no_output_overwrites_a_posterior_or_another_output(pkpred):
    pkpred(f"{FORECAST} --save p.npz")
    before = contents()
    for line in (
        "forecast --posterior p.npz -t 50 --save ./p.npz",
        "check patient.csv -o patient.csv",
        f"{RECOMMEND} --target 'AUC24 > 400' --continuous 50 --report patient.csv",
        f"{FORECAST} -o new.csv --report ./new.csv",
    ):
        assert "would overwrite" in pkpred(line, 1).err
    assert contents() == before


def test_an_id_like_a_formula_stays_text(pkpred):
    pd.DataFrame({"ID": "=1+1", **vancomycin_patient()}).to_csv("patient.csv", index=False)
    pkpred(f"{FORECAST} -o result.csv")
    assert set(pd.read_csv("result.csv")["ID"]) == {"'=1+1"}


def test_every_kind_of_text_column_is_made_inert_and_numbers_are_not():
    texts = ["=A1", "+A1", "-A1", "@A1", " =A1", "\t1", "a\r=A1", "a-b"]
    table = pd.DataFrame({"=head": texts, "category": pd.Categorical(texts), "number": -1.5})
    header, *rows = csv.reader(io.StringIO(as_csv(CommandResult("", table)), newline=""))
    expected = [f"'{text}" for text in texts[:6]] + texts[6:]
    assert header[0] == "'=head" and rows == [[text, text, "-1.5"] for text in expected]


def test_control_characters_do_not_reach_the_terminal_nor_infinities_the_json():
    result = CommandResult("a\x1b[2J", pd.DataFrame({"ID": ["b\x1b[2J\nc"], "sd": [float("inf")]}))
    assert as_table(result).splitlines() == ["a\\x1b[2J", "", "ID            sd", "b\\x1b[2J\\nc  inf"]
    assert '"sd": null' in as_json(result)


def test_ctrl_c_is_quiet(pkpred, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("pkpred.cli.subjects.fit", interrupt)
    assert vars(pkpred(FORECAST, 130)) == {"out": "", "err": ""}


@pytest.mark.slow
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        run = subprocess.run(
            [sys.executable, "-m", "pkpred", "models"], stdout=closed, stderr=subprocess.PIPE
        )
    assert (run.returncode, run.stderr) == (141, b"")


def test_redirected_output_is_utf_8_whatever_the_code_page(pkpred, monkeypatch):
    pd.DataFrame({"ID": "Łódź-1", **vancomycin_patient()}).to_csv("patient.csv", index=False)
    redirected = io.TextIOWrapper(io.BytesIO(), "cp1252")  # as Windows has it in the West
    with monkeypatch.context() as patch:
        patch.delenv("PYTHONIOENCODING", raising=False)
        patch.setattr(sys, "stdout", redirected)
        pkpred(f"{FORECAST} --format csv")
    assert set(pd.read_csv(io.BytesIO(redirected.buffer.getvalue()))["ID"]) == {"Łódź-1"}


@pytest.mark.slow
def test_the_demo_runs_without_extras(tmp_path):
    extras = ["matplotlib", "jinja2", "pyarrow", "tqdm", "python_calamine", "arviz", "distributed"]
    code = f"import sys; sys.modules.update(dict.fromkeys({extras}))\n"
    code += "from pkpred.cli import main; sys.exit(main())"
    run = subprocess.run([sys.executable, "-c", code, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert "Best of" in run.stdout and 'pip install ".[report]"' in run.stdout.splitlines()[-1]
