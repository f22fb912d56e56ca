"""``pkpred sampling``: the times at which levels would tell most about a target."""

from argparse import Namespace
from typing import Any

from pkpred.cli import options
from pkpred.cli.forecast import add_doses, planned_doses
from pkpred.cli.output import CommandResult, emit
from pkpred.cli.subjects import fit_models, future_options, prepare, write_files
from pkpred.dosing.sampling_time import best_sampling_time
from pkpred.errors import PkpredError

_EXAMPLES = """\
  pkpred sampling patient.csv --model vancomycin/goti2018 --target auc --samples 2 \\
      --times 50 54 59.5 62 66 71.5 --dose 750 --start 48 --every 12 --duration 1

Every set of the times is tried. Its reduction is the share of the variance of
the target's measure that its levels are expected to remove."""


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred sampling``, and return its parser."""
    usage = "RECORDS --model MODEL --target TARGET --times TIME... [options]"
    parser = options.command(commands, "sampling", "choose when to take the next levels", usage, _EXAMPLES)
    options.add_records(parser)
    add = parser.add_argument_group("the question, in the model's units").add_argument
    add("--target", required=True, help='one of the model\'s targets, or text such as "AUC24 in 400-600"')
    add(
        "-t", "--times", nargs="+", action="extend", required=True, metavar="TIME",
        help="the elapsed or clock times to choose from",
    )  # fmt: skip
    add("--samples", type=int, default=1, metavar="N", help="how many to choose, up to 4 (default: 1)")
    add_doses(parser)
    options.add_fit(parser)
    options.add_output(parser, pictures=True)
    return parser


def run(args: Namespace) -> None:
    """Fit one subject, and write the sets of sampling times in order of what they would tell."""
    times = options.listed(args.times, "--times")
    doses = planned_doses(args)
    models, records, saved = prepare(args)
    if len(records.ids) > 1:
        raise PkpredError(f"sampling is for one subject, not {len(records.ids)}; choose one with --subject")
    posterior = saved or fit_models(args, models, records)
    sampling = best_sampling_time(
        posterior, times, args.target, doses, samples=args.samples, **future_options(args)
    )
    write_files(args, posterior, sampling, sampling.target)
    result = CommandResult(
        f"Sampling times for subject {records.ids[0]}",
        sampling.table.assign(ID=records.ids[0])[["ID", *sampling.table]],
        sampling.shown,
        [sampling.statement],
        sampling.findings,
        sampling.conditions,
        {"times": sampling.times.tolist()},
    )
    emit(result, args)
