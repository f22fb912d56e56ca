"""The Python and shell examples of the manual run, and its links hold. r-bridge/tools runs the R examples."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from pkpred.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/reference/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for text in blocks(page, "toml"):  # one that names a file in its first line is that file
        tomllib.loads(text)
        if named := re.match(r"# (\S+\.toml)\n", text):
            (tmp_path / named[1]).write_text(text, "utf-8")
    names = {"__name__": "example"}
    for text in blocks(page, "python"):
        exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", ["reference/simulation.md"])
def test_the_example_on_nonmem_files_runs(page, reference, monkeypatch):
    monkeypatch.chdir(reference / "pheno")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (text,) = blocks(ROOT / "docs" / page, "python pheno")
    exec(text, {})


@pytest.mark.slow
def test_the_commands_run(tmp_path, monkeypatch):
    page = ROOT / "docs/reference/command-line.md"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "patient.csv").write_text(blocks(page, "csv")[0])
    shutil.copy(ROOT / "docs/vancomycin-study/study.toml", tmp_path)
    for command in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        assert main(shlex.split(command)[1:]) == 0, command


def test_links_lead_somewhere_and_every_page_is_listed():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*/*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]
    assert all(page.relative_to(ROOT).as_posix() in PAGES[0].read_text("utf-8") for page in PAGES[1:])
