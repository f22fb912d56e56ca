"""``pkpred adapt``: a model fitted to local patients, written as a model file."""

from argparse import Namespace
from typing import Any

from pkpred.adaptation.adapt import adapt
from pkpred.adaptation.gain import describe_gain
from pkpred.cli import options
from pkpred.cli.output import CommandResult, check_outputs, emit
from pkpred.cli.subjects import records_of
from pkpred.display import sentence
from pkpred.errors import PkpredError
from pkpred.library import load_model
from pkpred.library.writing import check_model_path, write_model

_EXAMPLES = """\
  pkpred adapt ward.csv -m vancomycin/goti2018 --save local.toml
  pkpred forecast patient.csv -m local.toml --times 48"""


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred adapt``, and return its parser."""
    parser = options.command(
        commands,
        "adapt",
        "fit a model to local patients, and say what that gains",
        "RECORDS --model MODEL [--save FILE.toml] [options]",
        _EXAMPLES,
    )
    options.add_records(parser)
    add = parser.add_argument
    add("--save", metavar="FILE", help="write the adapted model to this .toml file")
    add("--no-gain", action="store_true", help="leave out the cross-validation, which takes most of the time")
    add("--seed", type=int, help="repeats a run exactly (default: a new one, which is shown)")
    add("--draws", type=int, metavar="N", help="posterior draws (default and least: 4096)")
    add("--threads", type=int, metavar="N", help="default: as many as there are processors")
    options.add_output(parser)
    return parser


def run(args: Namespace) -> None:
    """Adapt the model to the records, save it if asked, and write what changed and what that gains."""
    if len(args.model) != 1 or not args.records:
        raise PkpredError("adapting needs records, and one --model")
    check_outputs(args, args.records)
    if args.save is not None:
        check_model_path(args.save)
    model = load_model(args.model[0], units=options.model_units(args))
    adaptation = adapt(model, records_of(args, [model]), args.seed, threads=args.threads, draws=args.draws)
    extra: dict[str, Any] = {"left_out": adaptation.left_out.to_dict("records")}
    answer = []
    if args.save is not None:
        write_model(adaptation.model, args.save)
        answer.append(f"The model is in {args.save}.")
    if not args.no_gain:
        extra["gain"] = {"value": adaptation.gain.value, "mcse": adaptation.gain.mcse}
        answer.append(sentence(describe_gain(adaptation.gain)))
    title = f"Model {adaptation.model.name}"
    emit(
        CommandResult(
            title, adaptation.table, None, answer, adaptation.findings, adaptation.conditions, extra
        ),
        args,
    )
