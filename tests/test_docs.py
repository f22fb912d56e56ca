"""The Python and shell examples of the manual run, and its links hold. r-bridge/tools runs the R examples."""

import inspect
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import pkpred as pk
from pkpred.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/**/*.md"))
# The pages that show what their examples print are run by test_tutorial.py.
PLAIN_PAGES = [page for page in PAGES if page.parent.name not in ("tutorial", "recipes")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PLAIN_PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, example_files, tmp_path):
    for text in blocks(page, "toml"):  # one that names a file in its first line is that file
        tomllib.loads(text)
        if named := re.match(r"# (\S+\.toml)\n", text):
            (tmp_path / named[1]).write_text(text, "utf-8")
    names = {"__name__": "example"}
    for text in blocks(page, "python"):
        exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", ["reference/predictive-checks.md"])
def test_the_example_on_nonmem_files_runs(page, reference, monkeypatch):
    monkeypatch.chdir(reference / "pheno")
    (text,) = blocks(ROOT / "docs" / page, "python pheno")
    exec(text, {})


@pytest.mark.slow
def test_the_commands_run(example_files):
    page = ROOT / "docs/reference/command-line.md"
    for command in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        assert main(shlex.split(command)[1:]) == 0, command


def test_a_file_is_shown_as_it_is():
    """A block that follows a link to an example file, and a colon, shows the whole of that file."""
    pattern = r"\]\(([^)]*examples/[^)]*)\):\n\n```\w+\n(.*?)^```"
    shown = [
        (page.parent / path, text)
        for page in [README, *PAGES]
        for path, text in re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    ]
    assert shown
    for path, text in shown:
        assert path.read_text("utf-8") == text, path.name


def test_every_public_function_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    functions = [name for name in pk.__all__ if inspect.isfunction(getattr(pk, name))]
    assert [name for name in functions if not re.search(rf"(`|pk\.){name}\b", manual)] == []


def test_links_lead_somewhere_and_every_page_is_listed():
    for page in [*PAGES, *ROOT.glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"
    readme = README.read_text("utf-8")
    assert [page.name for page in PAGES if page.relative_to(ROOT).as_posix() not in readme] == []
