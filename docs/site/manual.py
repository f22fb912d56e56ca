"""A Sphinx extension that finds the site's pages and the package's public names, so that no list is kept by hand."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import pkpred

API_PAGE = "docs/reference/api"
MENU = {
    "Tutorials": ["docs/tutorial/*.md"],
    "Recipes": ["docs/recipes/*.md"],
    "Reference": ["docs/reference/*.md", "CHANGELOG.md"],
    "Methods": ["docs/methods.md", "docs/validation.md", "docs/performance.md", "docs/vancomycin-study.md"],
    "For developers": ["docs/architecture.md", "docs/kernels.md", "CONTRIBUTING.md"],
}
CODE = r"```{language}\n(?:(?!```).*\n)*```\n"
OUTPUT = r"\n```text\n(?:(?!```).*\n)*```\n(?:<!--[^>]*>\n)?"
IMAGE = r"\n!\[.*\n"
# Python examples and then R ones, with no prose between. An output after a lone pair of blocks is that of both.
BOTH_LANGUAGES = re.compile(
    rf"^(?P<python>{CODE.format(language='python')})(?P<r>\n{CODE.format(language='r')})"
    rf"|^(?P<all_python>(?:{CODE.format(language='python')}(?:{OUTPUT})?(?:{IMAGE})?\n?)+)"
    rf"(?P<all_r>(?:\n{CODE.format(language='r')}(?:{OUTPUT})?(?:{IMAGE})?)+)",
    re.MULTILINE,
)
# Headings of the API reference, in order. Any other subpackage follows under its own name.
TOPICS = {
    "library": "The library",
    "model": "Models",
    "reading": "Reading records",
    "records": "Records and regimens",
    "engine": "Running a model",
    "inference": "Fitting",
    "forecasting": "Forecasting",
    "dosing": "Dosing",
    "many": "Many subjects",
    "adaptation": "Adapting to local patients",
    "population": "Virtual patients",
    "simulation": "Simulation",
    "trials": "Trials",
    "running": "Results and scores",
    "io": "Other programs",
    "report": "Plots and reports",
    "errors": "Errors and findings",
}

# Members that only pkpred's own modules call. Records has so many that its members for users are listed instead.
INTERNAL = {
    *("advancing", "carry_of", "columns", "default_state", "output_index", "selector", "sized_on_entry"),
    *("cautions", "figures", "name", "scenario", "pooled", "sample", "describe_dosing", "goes_on"),
    *("outcome_sentences", "shown"),
    *("from_plain", "to_plain", "is_random", "is_share", "is_steady", "in_units"),
}
OF_RECORDS = {
    "clock_times",
    "elapsed",
    "findings",
    "keep",
    "numbers",
    "select",
    "subject",
    "subjects",
    "to_frame",
}


def menu(root: Path) -> str:
    """Return the site's menu, with the pages of each part in the order of the README's table."""
    readme = (root / "README.md").read_text("utf-8")
    text = ""
    for caption, patterns in MENU.items():
        pages = [page.relative_to(root).as_posix() for pattern in patterns for page in root.glob(pattern)]
        entries = "\n".join(sorted(pages, key=readme.rfind))
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"
    return text


def api_reference() -> str:
    """Return a section for each subpackage, with a table of its public names and then their docstrings."""
    topics: dict[str, list[str]] = defaultdict(list, {topic: [] for topic in TOPICS})
    for name in pkpred.__all__:
        if callable(member := getattr(pkpred, name)):
            topics[member.__module__.split(".")[1]].append(name)
    text = ""
    for topic, names in topics.items():
        lines = [".. currentmodule:: pkpred", "", ".. autosummary::", "   :nosignatures:", ""]
        lines += [f"   {name}" for name in names]
        for name in names:
            kind = "class" if inspect.isclass(getattr(pkpred, name)) else "function"
            lines += ["", f".. auto{kind}:: {name}"]
        text += f"\n## {TOPICS.get(topic, topic.capitalize())}\n\n```{{eval-rst}}\n"
        text += "\n".join(lines) + "\n```\n"
    return text


def in_tabs(examples: re.Match[str]) -> str:
    """Return Python and R examples inside the elements that static/languages.js turns into tabs."""
    python = examples["python"] or examples["all_python"]
    r = examples["r"] or examples["all_r"]
    return (
        f'<div class="languages"><div data-language="Python">\n\n{python}\n'
        f'</div><div data-language="R">\n{r}\n</div></div>\n'
    )


def add_generated_text(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = BOTH_LANGUAGES.sub(in_tabs, source[0])
    if page == app.config.root_doc:
        source[0] += menu(Path(app.srcdir))
    elif page == API_PAGE:
        source[0] += api_reference()


def to_numpy_style(
    app: Sphinx, kind: str, name: str, member: object, options: object, lines: list[str]
) -> None:
    """Our docstrings give no types, so what stands beside a colon must not be read as one."""
    if kind == "property" and lines and ":" in lines[0]:
        lines[0] = ": " + lines[0]
    rewritten, listing = [], False
    for previous, line, following in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if following.startswith("---"):
            listing = line in ("Parameters", "Attributes")
        elif listing and (entry := re.fullmatch(r"(\w[\w, ]*) : (.*)", line)):
            rewritten.append(entry[1])
            line = f"    {entry[2]}"
        elif listing and not previous and re.match(r"\S+ ", line):
            rewritten.append("")  # prose follows the list, and a second blank line says so
            listing = False
        rewritten.append(line)
    lines[:] = rewritten


def hide_constructor(app: Sphinx, kind: str, name: str, member: type, *_: object) -> tuple[str, None] | None:
    """A class whose docstring has no parameters is made by a function, and not called by users."""
    if kind != "class" or issubclass(member, Exception) or "Parameters\n" in (member.__doc__ or ""):
        return None
    return "", None


def is_internal(app: Sphinx, kind: str, name: str, *_: object) -> bool | None:
    owner = app.env.temp_data.get("autodoc:class")
    return True if name in INTERNAL or (owner == "Records" and name not in OF_RECORDS) else None


def write_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so formulas need no script and no network."""
    if isinstance(node, nodes.math_block):
        translator.body.append(f'<div class="math-wrapper">{tex2mathml(node.astext(), as_block=True)}</div>')
    else:
        translator.body.append(tex2mathml(node.astext()))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_generated_text)
    app.connect("autodoc-process-docstring", to_numpy_style, priority=400)  # before napoleon
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-skip-member", is_internal)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.add_lexer("csv", TextLexer)
    app.add_lexer("nonmem", TextLexer)
