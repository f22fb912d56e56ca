"""``pkpred npde``: the normalised prediction distribution error of each real level."""

from argparse import Namespace
from typing import Any

from pkpred.cli import options
from pkpred.cli.output import CommandResult, emit, write_plot
from pkpred.cli.vpc import add_check, check_arguments
from pkpred.report import plot_npde
from pkpred.report.canvas import blank_axes
from pkpred.simulation.npde import npde

_EXAMPLES = "  pkpred npde levels.csv -m vancomycin/goti2018 -o npde.csv --plot npde.png"


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred npde``, and return its parser."""
    parser = add_check(commands, "npde", "check a model against real levels, one by one", _EXAMPLES)
    add = parser.add_argument_group("the check").add_argument
    add(
        "--decorrelation", choices=("cholesky", "symmetric"), default="cholesky", help="NONMEM's is symmetric"
    )
    add(
        "--against",
        choices=("time", "predicted", "normal"),
        default="time",
        help="the plot's horizontal axis",
    )
    return parser


def run(args: Namespace) -> None:
    """Work out the NPDE of each level, and write the table and plot."""
    table = npde(**check_arguments(args), decorrelation=args.decorrelation)
    if args.plot:
        write_plot(args.plot, plot_npde(table, against=args.against, ax=blank_axes((6.4, 4.4))))
    title = f"NPDE: mean {table['npde'].mean():.2f}, SD {table['npde'].std():.2f}"
    emit(CommandResult(title, table, None, (), table.attrs["findings"], table.attrs["conditions"]), args)
