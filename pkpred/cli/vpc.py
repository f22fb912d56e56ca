"""``pkpred vpc``: a visual predictive check of a model against real levels."""

from argparse import Namespace
from typing import Any

from pkpred.cli import options
from pkpred.cli.options import model_units
from pkpred.cli.output import CommandResult, check_outputs, emit, write_plot
from pkpred.cli.subjects import records_of
from pkpred.errors import PkpredError
from pkpred.library import load_model
from pkpred.report import plot_vpc
from pkpred.report.canvas import blank_axes
from pkpred.simulation.vpc import vpc

_EXAMPLES = """\
  pkpred vpc levels.csv -m vancomycin/goti2018 --corrected --against tad --plot vpc.png
  pkpred vpc levels.csv -m model.toml --stratify SEX --bins 0 2 6 12 24"""


def add_check(commands: Any, name: str, summary: str, examples: str) -> options.Parser:
    """Add a subcommand with the options that every predictive check has, and return its parser."""
    parser = options.command(commands, name, summary, "RECORDS --model MODEL [options]", examples)
    options.add_records(parser)
    add = parser.add_argument
    add("--replicates", type=int, default=1000, metavar="N", help="of the data set (default: 1000)")
    add("--seed", type=int, help="makes the result repeatable")
    add("--threads", type=int, metavar="N", help="default: as many as there are processors")
    add("--model-output", "--of", metavar="NAME", help="which output, for a model that has several")
    options.add_output(parser)
    add("--plot", metavar="FILE", help="also write the plot: .png, .svg or .pdf")
    return parser


def check_arguments(args: Namespace) -> dict[str, Any]:
    """Read the model and the records, and return the keyword arguments that `vpc` and `npde` share."""
    if len(args.model) != 1 or not args.records:
        raise PkpredError("a predictive check needs records, and one --model")
    check_outputs(args, [*args.records, *args.model])
    model = load_model(args.model[0], units=model_units(args))
    settings = {name: getattr(args, name) for name in ("seed", "replicates", "threads")}
    return {"model": model, "records": records_of(args, [model]), "output": args.model_output, **settings}


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred vpc``, and return its parser."""
    parser = add_check(commands, "vpc", "check a model against real levels, by their quantiles", _EXAMPLES)
    add = parser.add_argument_group("the check").add_argument
    add("--bins", nargs="+", type=options.number, metavar="X", help="how many, or their edges")
    add(
        "--against", default="time", metavar="NAME", help="time, tad (after the last dose), pred, or a column"
    )
    add("--stratify", nargs="+", metavar="COLUMN", help="make a panel for each of its values")
    add("--corrected", action="store_true", help="scale each level by its typical prediction")
    add("--log", action="store_true", help="give the plot a logarithmic concentration axis")
    return parser


def run(args: Namespace) -> None:
    """Run the visual predictive check, and write its table and plot."""
    bins = args.bins[0] if args.bins and len(args.bins) == 1 else args.bins
    check = vpc(
        **check_arguments(args),
        bins=bins,
        against=args.against,
        stratify=args.stratify,
        corrected=args.corrected,
    )
    if args.plot:
        size = (6.4, 5) if args.stratify is None else (10, 7)
        write_plot(args.plot, plot_vpc(check, log=args.log, ax=blank_axes(size)))
    display = check.display()
    emit(CommandResult(display.title, check.table, None, (), display.findings, display.conditions), args)
