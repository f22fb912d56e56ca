"""Check or refresh what the README, the tutorials and the recipes print.

    python docs/tutorial/printed.py check [PAGE ...] [--language python|r]
    python docs/tutorial/printed.py refresh [PAGE ...]

The blocks of each language on a page run in turn, in a copy of docs/examples.
A block of code may be followed by a `text` block, which is what it prints, and by an image, which is what it draws.
A Python block that is followed at once by an R block prints the same as that does, and the page shows it once.
Refreshing rewrites text and images. It also runs other seeds, and keeps the SD of each printed number in a comment.
Another processor or a retuned sampler acts like another seed, so the check allows each number that much noise.
The noise is measured when refreshing, not when checking, so that a noisier sampler cannot widen its own tolerance.
"""

import argparse
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/tutorial/*.md"), *ROOT.glob("docs/recipes/*.md")])
LANGUAGES = ("python", "r")
SEEDS = range(1, 21)  # the first is the one that the pages show
# Two runs differ with √2 times the SD of one. Six of those is passed by 1 number in 100,000 (t on 19 degrees).
TOLERANCE = 6 * math.sqrt(2)

EXAMPLE = re.compile(
    r"^```(?P<language>python|r)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<printed>.*?)^```\n(?:<!-- noise:(?P<noise>.*?)-->\n)?)?"
    r"(?=\n!\[[^\]]*\]\((?P<image>[^)]*)\))?",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
END = "-- end of example --"
FORGET_EARLIER_PAGES = {
    "python": "globals().clear()",
    "r": "rm(list = ls()); options(digits = 7, width = 80)\n"
    'for (.name in intersect(c("package:pkpred", "package:ggplot2"), search())) detach(.name, character.only = TRUE)',
}
SAVE_PLOT = {
    "python": "import matplotlib.pyplot; matplotlib.pyplot.savefig({path!r}, dpi=110)",
    "r": "ggplot2::ggsave({path!r}, width = 8, height = 5.5, dpi = 110)",
}


def examples_of(page: Path, language: str) -> list[re.Match[str]]:
    """Return a page's examples in one language."""
    return [x for x in EXAMPLE.finditer(page.read_text("utf-8")) if x["language"] == language]


def r_twins(page: Path) -> dict[int, re.Match[str]]:
    """Return the R examples that share their output with a Python one, by the position of that Python example."""
    r_examples = {example.start(): example for example in examples_of(page, "r")}
    return {
        example.start(): r_examples[example.end() + 1]
        for example in examples_of(page, "python")
        if example["printed"] is None and example.end() + 1 in r_examples
    }


def script(page: Path, language: str, seed: int = SEEDS[0], *, save_plots: bool = False) -> str:
    """Return a page's examples as one program. An example that only draws runs for the first seed alone."""
    lines = [FORGET_EARLIER_PAGES[language]]
    for example in examples_of(page, language):
        if seed == SEEDS[0] or example["printed"] or not example["image"]:
            lines.append(re.sub(r"\b(seed ?= ?)1\b", rf"\g<1>{seed}", example["code"]))
        if seed == SEEDS[0] and example["image"] and save_plots:
            lines.append(SAVE_PLOT[language].format(path=str(page.parent / example["image"])))
        lines.append(f'print("{END}")' if language == "python" else f'writeLines("{END}")')
    return "\n".join(lines)


def run(language: str, scripts: Sequence[str]) -> list[str]:
    """Return what each example of some scripts prints. They share one process, since R is slow to start Python."""
    return _execute(language, "\n".join(scripts)).split(END + "\n")[:-1]


def _execute(language: str, code: str) -> str:
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONUTF8": "1"}
    if language == "r":
        libraries = os.pathsep.join([_r_library().name, os.environ.get("R_LIBS", "")])
        environment |= {"R_LIBS": libraries, "RETICULATE_PYTHON": sys.executable, "LC_ALL": "C.UTF-8"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "docs/examples", folder, dirs_exist_ok=True)
        Path(folder, "examples").write_text(code + "\n", "utf-8")
        command = ["Rscript" if language == "r" else sys.executable, "examples"]
        return re.sub(r" +$", "", _output(command, cwd=folder, env=environment), flags=re.MULTILINE)


@cache
def _r_library() -> tempfile.TemporaryDirectory[str]:
    """Install the R package of this checkout, once, in a folder that lasts until the program ends."""
    folder = tempfile.TemporaryDirectory()
    _output(["R", "CMD", "INSTALL", "--no-docs", f"--library={folder.name}", str(ROOT / "r-bridge")])
    return folder


def _output(command: list[str], **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def _words(printed: str) -> list[str]:
    return NUMBER.sub(" # ", printed).split()


def noise_of(runs: Sequence[str]) -> list[float]:
    """Return the SD of each number between runs of one example."""
    for other in runs:
        if _words(other) != _words(runs[0]):
            raise ValueError(f"the words of an example depend on the seed:\n{runs[0]}\n{other}")
    numbers = [map(float, NUMBER.findall(printed)) for printed in runs]
    return [statistics.stdev(values) for values in zip(*numbers, strict=True)]


def differences(shown: str, printed: str, noise: Sequence[float]) -> list[str]:
    """Return where what is printed departs from what the page shows, by more than noise and rounding."""
    if _words(shown) != _words(printed):
        return [f"the page shows\n{shown}but the example prints\n{printed}"]
    if len(noise) != len(NUMBER.findall(shown)):
        return [f"the noise has not been measured for\n{shown}"]
    faults = []
    for old, new, sd in zip(NUMBER.findall(shown), NUMBER.findall(printed), noise, strict=True):
        allowed = TOLERANCE * sd + _rounding(old, new, sd)
        if abs(Decimal(new) - Decimal(old)) > Decimal(f"{allowed:.6g}"):
            faults.append(f"the page shows {old}, but the example prints {new}; {allowed:.2g} is allowed")
    return faults


def _rounding(old: str, new: str, sd: float) -> float:
    """Return one in the last place, or 0 for a steady number with under two decimals, such as a dose."""
    decimals = -min(int(Decimal(number).as_tuple().exponent) for number in (old, new))
    return 10.0**-decimals if sd > 0 or decimals >= 2 else 0.0


def check(*pages: Path, language: str = "python") -> list[str]:
    """Return what is out of date in some pages' examples of one language."""
    examples = [(page, example) for page in pages for example in examples_of(page, language)]
    outputs = run(language, [script(page, language) for page in pages])
    faults = []
    for (page, example), printed in zip(examples, outputs, strict=True):
        line = example.string.count("\n", 0, example.start()) + 1
        shown = r_twins(page).get(example.start(), example)
        noise = [float(sd) for sd in (shown["noise"] or "").split()]
        faults += [f"{page.name}:{line}: {x}" for x in differences(shown["printed"] or "", printed, noise)]
    return faults


def refresh(page: Path) -> None:
    """Rewrite the page's output, its noise and its plots."""
    outputs = {}
    for language in LANGUAGES:
        if examples := examples_of(page, language):
            printed = run(language, [script(page, language, seed, save_plots=True) for seed in SEEDS])
            outputs |= {example.start(): printed[i :: len(examples)] for i, example in enumerate(examples)}
    for position, twin in r_twins(page).items():
        outputs[twin.start()] = outputs[position]  # Python's is shown, and the check holds R to it
        outputs[position] = [""]

    def rewritten(example: re.Match[str]) -> str:
        runs = outputs[example.start()]
        code = f"```{example['language']}\n{example['code']}```\n"
        if not runs[0]:
            return code
        noise = textwrap.fill(" ".join(f"{sd:.2g}" for sd in noise_of(runs)), 100, break_on_hyphens=False)
        lines = (textwrap.fill(line, 110) if line.endswith(".") else line for line in runs[0].split("\n"))
        printed = "\n".join(lines)  # with sentences wrapped, which the check does not mind
        return f"{code}\n```text\n{printed}```\n<!-- noise: {noise} -->\n"

    page.write_text(EXAMPLE.sub(rewritten, page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Check or refresh what the tutorials and the recipes print.")
    parser.add_argument("action", choices=["check", "refresh"])
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--language", choices=LANGUAGES, help="check only the examples in this one")
    options = parser.parse_args()
    if options.action == "refresh":
        for page in options.pages:
            refresh(page.resolve())
            print(f"The output on {page.name} is current.")
        return
    for language in [options.language] if options.language else LANGUAGES:
        if faults := check(*options.pages, language=language):
            sys.exit("\n".join([*faults, "If the change is meant, run `make tutorial`."]))
        print(f"The {language.title()} examples print what their pages show.")


if __name__ == "__main__":
    main()
