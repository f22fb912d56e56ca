"""The command line's parser, and the options that several commands share."""

import argparse
import math
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from pkpred.cli.output import one_line
from pkpred.errors import PkpredError, nearest_name
from pkpred.quantities import quantity_of

# What may be a decimal comma (59,5 or 0,25) or a thousands separator (1,250 or 500,1,000).
_AMBIGUOUS = re.compile(r"^\d+,(\d|25|75)$|(^|,)[1-9],\d{3}(,|$)|^[\d.,]*,0\d")


class Parser(argparse.ArgumentParser):
    """A parser that keeps the layout of examples, takes no abbreviations, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the arguments, and refuse an unknown option with a suggestion of the nearest one."""
        parsed, unparsed = super().parse_known_args(args, namespace)
        if unknown := [word for word in unparsed if word.startswith("--")]:
            nearest = nearest_name(unknown[0].partition("=")[0], self._option_string_actions)
            self.error(f"unknown option {unknown[0]}" + (f"; did you mean {nearest!r}?" if nearest else ""))
        return parsed, unparsed

    @property
    def flags(self) -> set[str]:
        """The spellings of all this parser's options, such as -m and --model."""
        return set(self._option_string_actions)

    def error(self, message: str) -> NoReturn:
        print(one_line(f"pkpred: {message} (see {self.prog} --help)"), file=sys.stderr)
        raise SystemExit(2)


def command(commands: Any, name: str, summary: str, usage: str, examples: str) -> Parser:
    """Add a subcommand whose help ends in examples, and return its parser."""
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        usage=f"pkpred {name} {usage}",
        prog=f"pkpred {name}",
        epilog=f"examples:\n{examples}",
    )


def number(text: str) -> float:
    """Read a finite number that has no unit."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number; write it as in 1250 or 0.5, with no unit")


def quantity(text: str) -> float | str:
    """Read a number, or one with a unit, such as 15mg/kg, which stays text until it meets the model."""
    if quantity_of(text):
        return text
    try:
        return number(text)
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number; write it as in 1250 or 0.5, or with a known unit as in 15mg/kg or '8 weeks'"
        ) from None


def quantity_or_model(text: str) -> float | str:
    """Read a quantity, or the word "model", which leaves the value to the model."""
    return "model" if text.lower() == "model" else quantity(text)


def in_turn(text: str) -> list[float | str]:
    """Read a quantity, or a cycle of quantities with slashes between them.

    A unit at the end, as in 2/2/3d, applies to every number of the cycle.
    """
    parts = re.split(r"/(?![^\W\d])", text)
    if "," in text or not all(parts):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number; write it as in 1250 or 0.5, or a cycle as in 48/48/72"
        )
    values = list(map(quantity, parts))
    last = quantity_of(values[-1])
    return [f"{value!r} {last.unit}" if last and isinstance(value, float) else value for value in values]


def _drift(text: str) -> float | str:
    """Read the size of a drift, or the word "auto"."""
    return "auto" if text.lower() == "auto" else number(text)


def listed(words: list[str], option: str) -> list[str]:
    """Return an option's values, which may be separate words or numbers with commas between them."""
    values: list[str] = []
    for word in words:
        if _AMBIGUOUS.search(word):
            raise PkpredError(
                f"{option} {word} could be one number or two; write a decimal point, no thousands separator, "
                "and spaces between values"
            )
        values += filter(None, word.split(",")) if re.fullmatch(r"[\d.,eE+\s-]+", word) else [word]
    return values


def read_word(read: Callable[[str], Any], word: str, option: str) -> Any:
    """Read one word of an option that the parser left as text. An error names the option."""
    try:
        return read(word)
    except argparse.ArgumentTypeError as error:
        raise PkpredError(f"{option}: {error}") from None


def quantities(words: list[str], option: str, read: Callable[[str], Any] = quantity) -> list[Any]:
    """Read the values of an option that takes several."""
    return [read_word(read, word, option) for word in listed(words, option)]


def _pair(text: str) -> tuple[str, str]:
    """Split NAME=VALUE into the name and the value."""
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError(f"{text!r} must be NAME=VALUE")
    return name.strip(), value.strip()


def supposed_covariates(pairs: list[tuple[str, str]]) -> dict[str, Any] | None:
    """Return the ``covariates`` that --suppose gives: numbers, expressions, and sessions as in HD:every=48."""
    covariates: dict[str, Any] = {}
    for left, text in named(pairs, "--suppose").items():
        name, colon, key = (part.strip() for part in left.partition(":"))
        if name in covariates and not (colon and isinstance(covariates[name], dict)):
            raise PkpredError(f"--suppose gives {name} both a value and sessions")
        if not colon:
            is_expression = re.search("[A-Za-z]", text)
            covariates[name] = text if is_expression else read_word(number, text, f"--suppose {left}")
        else:
            read: Any = {"start": str, "every": in_turn}.get(key, quantity)
            covariates.setdefault(name, {})[key] = read_word(read, text, f"--suppose {left}")
    return covariates or None


def named(pairs: list[tuple[str, Any]], option: str) -> dict[str, Any]:
    """Return the values of a repeated NAME=VALUE option by name. A name that stands twice is an error."""
    names = [name.upper() for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise PkpredError(f"{option} names {name} twice")
    return dict(pairs)


def add_model_units(parser: Parser) -> None:
    """Add --model-unit, which `model_units` reads."""
    parser.add_argument(
        "--model-unit", action="append", type=_pair, default=[], metavar="NAME=UNIT",
        help="a unit that the model's source does not state, as in time=day, amount=mg or WT=kg; repeatable",
    )  # fmt: skip


def model_units(args: argparse.Namespace) -> dict[str, str] | None:
    """Return the ``units`` of `load_model` that the command line states."""
    return named(args.model_unit, "--model-unit") or None


def add_records(parser: Parser) -> None:
    """Add the options that name the records and the model, and say how to read them."""
    parser.add_argument(
        "records",
        nargs="*",
        metavar="RECORDS",
        help="doses and levels: CSV, text or Excel; several are joined",
    )
    parser.add_argument(
        "-m", "--model", action="append", default=[],
        help="a library name (see pkpred models) or a model's file; repeat it to average models",
    )  # fmt: skip
    add_model_units(parser)
    add_reading(parser)


def add_reading(parser: Parser) -> None:
    """Add the options of `read_records`."""
    add = parser.add_argument_group("reading the records").add_argument
    add("--subject", metavar="ID", help="take only this subject")
    repeated: dict[str, Any] = {"action": "append", "type": _pair, "default": []}
    add(
        "--column", metavar="NAME=HEADER", help="which column is which, as in DV=Conc; repeatable", **repeated
    )
    add("--unit", metavar="NAME=UNIT", help="a column's unit, as in DV=ng/mL; repeatable", **repeated)
    add("--keep", metavar="NAME=VALUE", help="only such rows, as in Drug=Vancomycin; repeatable", **repeated)
    add("--code", metavar="NAME:CELL=MEANING", help="as in ADM:1=depot; repeatable", **repeated)
    add(
        "--fill",
        metavar="NAME=VALUE",
        help="for an empty or missing column, as in DUR=1; repeatable",
        **repeated,
    )
    add(
        "--covariate", action="append", default=[], metavar="HEADER",
        help="a column that is only a covariate, whatever it looks like; repeatable",
    )  # fmt: skip
    add("--shared-rows", choices=("both", "once"), help="how to read rows with both a dose and a level")
    add(
        "--overlap",
        choices=("replace", "add"),
        help="whether a dose among another row's repeats ends them, or is given too",
    )
    add(
        "--comment",
        choices=("#", ""),
        metavar="MARK",
        help='"#" skips all lines that begin with it, "" reads them',
    )
    add(
        "--date-order",
        type=str.lower,
        choices=("dmy", "mdy", "ymd", "ydm"),
        help="for dates such as 03/04/2026",
    )
    add("--timezone", metavar="ZONE", help="where clock times were read, as in Europe/Paris")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , for numbers such as 1,250")
    add("--sheet", action="append", help="a workbook's sheet; repeatable (default: all that hold records)")
    add("--encoding", help="of a text file, if it is not UTF-8, UTF-16 or Windows-1252")


def add_fitting(add: Callable[..., Any]) -> None:
    """Add the options of every command that fits, with a group's ``add_argument``."""
    add("--seed", type=int, help="repeats a run exactly (default: a new one, which is shown)")
    add("--draws", type=int, metavar="N", help="posterior draws (default and least: 4096)")
    add(
        "--drift",
        type=_drift,
        metavar="SIZE",
        help="let log clearance walk by SIZE per root day, or the word auto",
    )
    add("--threads", type=int, metavar="N", help="default: as many as there are processors")
    add("--model-output", metavar="NAME", help="which output; or any variable, parameter or state")
    add("--quick", action="store_true", help="for many subjects: fully check only suspicious levels")


def add_fit(parser: Parser) -> None:
    """Add the options that say how the posterior is fitted, saved and used."""
    add = parser.add_argument_group("the posterior").add_argument
    add("--posterior", metavar="FILE", help="use a saved posterior, in place of RECORDS and --model")
    add("--save", metavar="FILE", help="save the posterior, with its model and records")
    add_fitting(add)
    add(
        "--suppose", action="append", type=_pair, default=[], metavar="NAME=VALUE",
        help="a future covariate, as in SCR=2.0 or X=daily_dose/WT; or sessions, with HD:start=49, HD:every=48 "
        "and HD:duration=4; repeatable",
    )  # fmt: skip
    add("--missed", type=number, metavar="P", help="the probability that each future dose is missed")


def add_exposure_times(add: Callable[..., Any]) -> None:
    """Add the options that `exposure_times` reads, with a group's ``add_argument``."""
    add("--above", type=quantity, metavar="LEVEL", help="add to the exposure the time above this level")
    add("--below", type=quantity, metavar="LEVEL", help="add to the exposure the time at or below this level")
    add("--peak-times", action="store_true", help="add to the exposure the times to the peak and trough")


def exposure_times(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments that add times to a table of exposures."""
    if (args.above is not None or args.below is not None or args.peak_times) and not args.exposure:
        raise PkpredError("--above, --below and --peak-times are for --exposure")
    return {"above": args.above, "below": args.below, "peak_times": args.peak_times}


def add_output(parser: Parser, *, pictures: bool = False) -> None:
    """Add the options that say where and how the result is written; with ``pictures``, also reports and plots."""
    add = parser.add_argument_group("output").add_argument
    add(
        "--format", type=str.lower, choices=("table", "csv", "json"), help="default: a table, or as FILE ends"
    )
    add("-o", "--output", metavar="FILE", help="write the result to a file, and not the terminal")
    if pictures:
        add("--report", metavar="FILE", help="also write an HTML report")
        add("--reports", metavar="FOLDER", help="or one report for each subject")
        add("--plot", metavar="FILE", help="also write the forecast plot: .png, .svg or .pdf")
        add("--plot-from", metavar="TIME", help="where their curves begin (default: the first dose)")
        add(
            "--log",
            action="store_true",
            default=None,
            help="give the forecast plot a logarithmic concentration axis",
        )
