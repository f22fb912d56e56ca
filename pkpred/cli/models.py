"""``pkpred models``: the library of published models, and any model as TOML."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from pkpred.cli import options
from pkpred.cli.output import CommandResult, check_outputs, emit
from pkpred.errors import PkpredError
from pkpred.library import list_models, load_model
from pkpred.library.writing import toml_text

_EXAMPLES = """\
  pkpred models
  pkpred models vancomycin --format csv
  pkpred models vancomycin/goti2018 > my-model.toml
  pkpred models run1.mod --model-unit time=day
  pkpred models run1.mod --check"""


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred models``, and return its parser."""
    parser = options.command(
        commands, "models", "list the library's models, or show one", "[NAME] [options]", _EXAMPLES
    )
    parser.add_argument(
        "name",
        nargs="?",
        default="",
        metavar="NAME",
        help="a drug, to list its models; or a model or a file of NONMEM, mrgsolve or rxode2, to print it as TOML",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare a NONMEM control stream with its run's own PRED and ETAs",
    )
    options.add_model_units(parser)
    options.add_output(parser)
    return parser


def run(args: Namespace) -> None:
    """List the library's models, print one model as TOML, or check a NONMEM run."""
    if args.check:
        _check_run(args)
    elif Path(args.name).suffix or args.name.startswith("examples/"):
        if args.format or args.output:
            raise PkpredError("a file's model is printed as TOML; leave out --format and --output")
        sys.stdout.write(toml_text(load_model(args.name, units=options.model_units(args)).to_dict()))
    else:
        _list(args)


def _check_run(args: Namespace) -> None:
    """Compare a NONMEM control stream's model with its run's results, and fail if they disagree."""
    from pkpred.io import read_nonmem_run  # imported here, since it loads every translator

    if not args.name or Path(args.name).suffix.lower() in (".cpp", ".r", ".toml"):
        raise PkpredError("--check needs a NONMEM control stream")
    check_outputs(args, [args.name])
    table = read_nonmem_run(args.name, units=options.model_units(args)).check()
    emit(CommandResult(f"{args.name} against its own results", table, table), args)
    if not table["agrees"].all():
        disagreeing = table["quantity"][~table["agrees"]]
        raise PkpredError(f"the model does not reproduce the run's {' and '.join(disagreeing)}")


def _list(args: Namespace) -> None:
    """List the library's models, or those of one drug. Print a model that is named in full as TOML."""
    check_outputs(args, [])
    table = list_models()
    name = args.name.lower()
    if name:
        table = table[(table["drug"] == name) | (table["name"] == name)]
    if not len(table):
        load_model(args.name)  # its error suggests the nearest name
        raise PkpredError(f"{args.name} is not in the library; to check a file, use pkpred check --model")
    if "/" in name and not (args.format or args.output):
        sys.stdout.write(toml_text(load_model(name, units=options.model_units(args)).to_dict()))
        return
    if args.model_unit:
        raise PkpredError("--model-unit is for one model that is printed as TOML, and not for a list")
    shown = table[["name", "description", "targets"]]
    hint = {"covariates, citation and source": "pkpred models NAME"}
    emit(CommandResult("Library models", table, shown, conditions=hint if args.format is None else {}), args)
