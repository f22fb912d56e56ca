"""``pkpred models``: the library of published models."""

import sys
from argparse import Namespace
from typing import Any

from pkpred.cli import options
from pkpred.cli.output import Result, check_outputs, emit
from pkpred.errors import PkpredError
from pkpred.library import list_models, load_model
from pkpred.report.source import toml_text

_EXAMPLES = """\
  pkpred models
  pkpred models vancomycin --format csv
  pkpred models vancomycin/goti2018 > my-model.toml"""


def add(commands: Any) -> options.Parser:
    parser = options.command(
        commands, "models", "list the library's models, or show one", "[NAME] [options]", _EXAMPLES
    )
    parser.add_argument(
        "name",
        nargs="?",
        default="",
        metavar="NAME",
        help="a drug, to list its models; or a model, to print its file",
    )
    options.add_output(parser)
    return parser


def run(args: Namespace) -> None:
    check_outputs(args, [])
    table, name = list_models(), args.name.lower()
    if name:
        table = table[(table["drug"] == name) | (table["name"] == name)]
    if not len(table):
        load_model(args.name)  # which suggests the nearest name
        raise PkpredError(f"{args.name} is not in the library; to check a file, use pkpred check --model")
    if "/" in name and not (args.format or args.output):
        sys.stdout.write(toml_text(load_model(name).to_dict()))
        return
    shown = table[["name", "description", "targets"]]
    hint = {"covariates, citation and source": "pkpred models NAME"}
    emit(Result("Library models", table, shown, conditions=hint if args.format is None else {}), args)
