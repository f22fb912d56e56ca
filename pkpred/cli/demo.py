"""``pkpred demo``: from an invented patient's levels to a regimen, a forecast and the report."""

import dataclasses
import importlib.util
import os
from argparse import Namespace
from typing import Any

from pkpred import demo
from pkpred.cli import forecast, options, recommend
from pkpred.cli.output import as_table, check_outputs, one_line
from pkpred.report import write_report

_EXAMPLES = """\
  pkpred demo
  pkpred demo --report vancomycin.html"""


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred demo``, and return its parser."""
    parser = options.command(
        commands, "demo", "work through an invented vancomycin patient", "[options]", _EXAMPLES
    )
    parser.add_argument("--report", default="pkpred-demo.html", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    return parser


def run(args: Namespace) -> None:
    """Print the invented patient's story, advice and forecast, and write the report if its packages are installed."""
    check_outputs(args, [])
    comparison, prediction = demo.work_through(args.seed)
    advice = dataclasses.replace(recommend.result_of(comparison), conditions={})
    print(*demo.STORY, "", as_table(advice), as_table(forecast.result_of(prediction, above=20)), sep="\n")
    if all(importlib.util.find_spec(module) for module in ("matplotlib", "jinja2")):
        write_report(os.path.realpath(args.report), prediction, comparison=comparison)
        print(one_line(f"Report: {args.report}"))
    else:
        print('For the HTML report, run pip install ".[report]" in the pkpred checkout, then this again.')
