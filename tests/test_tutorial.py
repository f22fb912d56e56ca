"""The tutorial and the recipes print what they show, and that check can fail. r-bridge/tools/test.sh checks R's."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

FOLDER = Path(__file__).parents[1] / "docs/tutorial"
printed = SimpleNamespace(**runpy.run_path(str(FOLDER / "printed.py")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in printed.PAGES if printed.examples_of(page, "python")],
    ids=lambda page: page.stem,
)
def test_a_page_prints_what_it_shows(page):
    assert printed.check(page) == [], "if the change is meant, run `make tutorial`"


@pytest.mark.parametrize(
    ("now", "passes"),
    [
        ("1000 mg over 1.5 h: latent 0.6087, exact 4.39", True),
        ("1000 mg over 1.5 h:  latent 0.62, exact 4.40", True),
        ("1000 mg over 1.5 h: latent 0.6287, exact 4.39", False),
        ("1000 mg over 1.5 h: latent -0.6087, exact 4.39", False),
        ("1000 mg over 1.5 h: latent nan, exact 4.39", False),
        ("1000 mg over 1.5 h: latent 0.6087, exact 4.41", False),
        ("1000 mg over 1.5 h: measured 0.6087, exact 4.39", False),
        ("1001 mg over 1.5 h: latent 0.6087, exact 4.39", False),
        ("1000 mg over 1.6 h: latent 0.6087, exact 4.39", False),
        ("", False),
    ],
)
def test_only_noise_and_rounding_are_forgiven(now, passes):
    shown = "1000 mg over 1.5 h: latent 0.6087, exact 4.39"
    assert (printed.differences(shown, now, [0, 0, 0.002, 0]) == []) == passes


def test_a_refreshed_page_bears_another_seed_but_not_a_bias(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport random\nseed = 1\nprint(round(random.Random(seed).gauss(5, 0.01), 4))\n```\n"
    )
    assert printed.check(page)
    printed.refresh(page)
    text = page.read_text()
    assert float(printed.EXAMPLE.search(text)["noise"]) == pytest.approx(0.01, rel=0.4)
    page.write_text(text.replace("seed = 1", "seed = 99"))
    assert printed.check(page) == []
    page.write_text(text.replace("gauss(5,", "gauss(5.2,"))
    assert printed.check(page)


def test_python_is_held_to_the_output_that_it_shares_with_r(tmp_path):
    page = tmp_path / "page.md"
    text = "```python\nprint(5)\n```\n\n```r\ncat(5)\n```\n\n```text\n5\n```\n<!-- noise: 0 -->\n"
    page.write_text(text)
    assert printed.check(page) == []
    page.write_text(text.replace("print(5)", "print(6)"))
    assert printed.check(page)
