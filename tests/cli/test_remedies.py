"""A hint names a flag that its command has, and no ID stops a run or reaches a terminal."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from cases import VANCOMYCIN, vancomycin_patient

import pkpred as pk
from pkpred.cli import parser
from pkpred.cli.remedies import for_command
from pkpred.errors import hint

HINTED = sorted(
    {
        option
        for path in Path(pk.__file__).parent.rglob("*.py")
        for option in re.findall(r'\bhint\(\s*"(\w+)"', path.read_text("utf-8"))
    }
)
STUDY = """patients = 2
model = "model.toml"
target = "AUC24 > 1"
start = { amount = 100, every = 12 }
population.table = "patient.csv"
arms.only.rule = "fixed"
"""
CONTROLS = "a\x1b[2J\x07b"


@pytest.mark.parametrize(
    "line",
    ["forecast", "recommend --target x", "simulate job", "study file", "vpc", "npde", "check", "models"],
)
def test_no_hint_names_a_flag_that_its_command_lacks(line, capsys):
    args = parser().parse_args([*line.split(), *["-t", "1"] * (line == "forecast")])
    with pytest.raises(SystemExit):
        parser().parse_args([line.split()[0], "--help"])
    documented = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert len(HINTED) > 30
    for option in HINTED:
        assert set(re.findall(r"--[a-z-]+", for_command(hint(option, (1, 2)), args))) <= documented


@pytest.mark.parametrize("command", ["simulate job.toml", "study study.toml"])
def test_a_table_that_a_file_names_is_read_as_the_hint_says(pkpred, command):
    Path("job.toml").write_text('model = "model.toml"\nsubjects = "patient.csv"\nseed = 1')
    Path("study.toml").write_text(STUDY)
    expected = pkpred(f"{command} --format csv").out
    pd.DataFrame(vancomycin_patient()).rename(columns={"WT": "Load"}).to_csv("patient.csv", index=False)
    if command.startswith("simulate"):
        assert "--column 'WT=its name'" in pkpred(command, 1).err
    assert pkpred(f"{command} --format csv --column WT=Load").out == expected


def test_a_column_that_names_a_parameter_is_set_aside_as_the_hint_says(pkpred):
    Path("job.toml").write_text('model = "model.toml"\nsubjects = "patient.csv"\nseed = 1')
    expected = pkpred("simulate job.toml").out
    pd.DataFrame(vancomycin_patient()).assign(CL=3).to_csv("patient.csv", index=False)
    remedy = pkpred("simulate job.toml", 1).err.partition("read the records with ")[2]
    assert pkpred(f"simulate job.toml {remedy}").out == expected


def test_a_hint_may_name_a_key_of_the_file(pkpred):
    Path("job.toml").write_text('model = "examples/transit"\npatients = 2\n[population]')
    assert "give doses= in the TOML file" in pkpred("simulate job.toml", 1).err
    assert "job.toml names none" in pkpred("simulate job.toml --column WT=Load", 1).err


def test_a_check_takes_the_output_that_it_asks_for(pkpred):
    Path("parent.csv").write_text("TIME,AMT,DV,DVID,WT\n0,100,,,70\n4,,1,1,70")
    assert "choose --model-output from" in pkpred("check parent.csv -m examples/metabolite", 1).err
    pkpred("check parent.csv -m examples/metabolite --model-output parent")


@pytest.mark.slow
def test_every_id_gets_a_report_with_valid_pictures(pkpred):
    ids = ["x" * 300, "x" * 299 + "y", CONTROLS + "李" * 40]
    pd.concat([pd.DataFrame({"ID": id, **vancomycin_patient()}) for id in ids]).to_csv(
        "ward.csv", index=False
    )
    pkpred("forecast ward.csv -m model.toml -t 50 --seed 1 --reports pages")
    pages = [path.read_text("utf-8") for path in Path("pages").iterdir()]
    assert len(pages) == len(ids)
    assert not any("\x1b" in page for page in pages)
    for picture in re.findall(r'base64,([^"]+)', "".join(pages)):
        ElementTree.fromstring(base64.b64decode(picture))


def test_a_control_character_in_an_id_leaves_a_plot_valid(pkpred):
    pd.DataFrame({"ID": CONTROLS, **vancomycin_patient()}).to_csv("patient.csv", index=False)
    pkpred("forecast patient.csv -m model.toml -t 50 --plot plot.svg")
    ElementTree.parse("plot.svg")
    assert r"subject a\x1b[2J\x07b" in Path("plot.svg").read_text("utf-8")


def test_a_table_of_results_holds_the_true_id_and_prints_it_as_text(tmp_path):
    model, records = VANCOMYCIN, pd.DataFrame({"ID": CONTROLS, **vancomycin_patient()})
    simulation = pk.simulate(model, records)
    tables = [
        pk.forecast_many(model, records, 50),
        pk.evaluate(model, records, folder=tmp_path).table(),
        pk.predict(model, records),
        pk.find_mode(model, records),
        pk.npde(model, records, replicates=20),
        pk.vpc(model, records, replicates=20).points,
        simulation.table(),
        simulation.exposure(0, 12),
    ]
    for table in tables:
        assert set(table.reset_index()["ID"]) == {CONTROLS}
        assert r"a\x1b[2J" in str(table)
        assert "\x1b" not in repr(table.head(1))
    assert tables[0].attrs["seed"]
