"""``pkpred fit``: the effects, parameters, residuals or exposures of every subject."""

from argparse import Namespace
from typing import Any

import pandas as pd

from pkpred.cli import options
from pkpred.cli.output import CommandResult, check_outputs, emit, write_plot
from pkpred.cli.subjects import records_of
from pkpred.errors import PkpredError
from pkpred.library import load_models
from pkpred.many.estimates import ESTIMATES
from pkpred.many.fits import Fits, failure_findings, fit_many
from pkpred.report import plot_goodness_of_fit
from pkpred.report.canvas import blank_axes
from pkpred.running.results import tally_findings

_EXAMPLES = """\
  pkpred fit levels.csv -m vancomycin/goti2018 -o subjects.csv
  pkpred fit levels.csv -m model.toml --levels -o levels.csv --plot goodness.png
  pkpred fit levels.csv -m model.toml --exposure 48 72"""
_ROWS_SHOWN = 60
_HIDDEN = "^(method|ess|pareto_k|log_evidence|failure)$|_mcse$"  # the columns that a terminal leaves out


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred fit``, and return its parser."""
    summary = "fit every subject, for parameters, residuals or exposures"
    parser = options.command(commands, "fit", summary, "RECORDS --model MODEL [options]", _EXAMPLES)
    options.add_records(parser)
    options.add_fitting(parser.add_argument_group("the fits").add_argument)
    add = parser.add_argument_group("the table").add_mutually_exclusive_group().add_argument
    add("--estimate", choices=ESTIMATES, help="of each subject's effects and parameters (default: mode)")
    add("--levels", action="store_true", help="predictions and residuals at each level")
    add("--shrinkage", action="store_true", help="of each random effect, and of the residuals")
    add("--exposure", nargs=2, metavar=("START", "END"), help="the AUC, peak and trough between two times")
    options.add_exposure_times(parser.add_argument)
    options.add_output(parser)
    parser.add_argument("--plot", metavar="FILE", help="also write the goodness of fit: .png, .svg or .pdf")
    parser.add_argument("--log", action="store_true", help="give the plot logarithmic concentration axes")
    return parser


def _table(fits: Fits, args: Namespace) -> tuple[str, pd.DataFrame]:
    """Return the title and the table that the options ask for."""
    if args.levels:
        return "Predictions and residuals", fits.levels()
    if args.shrinkage:
        return "Shrinkage", fits.shrinkage()
    if args.exposure:
        return "Exposure", fits.exposure(
            *args.exposure, output=args.model_output, **options.exposure_times(args)
        )
    estimate = args.estimate or "mode"
    return f"Effects and parameters: posterior {estimate.replace('sd', 'SD')}s", fits.subjects(estimate)


def run(args: Namespace) -> int:
    """Fit every subject and write one table. Return 1 if any subject failed."""
    if not args.records or not args.model:
        raise PkpredError("give RECORDS and --model (see pkpred fit --help)")
    if args.model_output and not (args.exposure or args.plot):
        raise PkpredError("--model-output is for --exposure and --plot; the other tables have every output")
    options.exposure_times(args)  # refuses these options without --exposure, before any work
    check_outputs(args, args.records)
    models = load_models(args.model, options.model_units(args))
    records = records_of(args, models)
    fits = fit_many(
        models,
        records,
        args.seed,
        draws=args.draws,
        drift=args.drift,
        check=not args.quick,
        threads=args.threads,
    )
    title, table = _table(fits, args)
    status = table if args.exposure else fits.subjects()
    findings = [*failure_findings(status), *tally_findings(status)]
    if (status["failure"] != "").all():
        raise PkpredError(f"all {len(status)} subjects failed; the first: {findings[0].message}")
    if args.plot:
        ax = plot_goodness_of_fit(fits, output=args.model_output, log=args.log, ax=blank_axes((10, 6.8)))
        write_plot(args.plot, ax)
    shown = table.drop(columns=table.filter(regex=_HIDDEN).columns)[:_ROWS_SHOWN]
    as_read = records.describe(name for model in models for name in model.columns)
    conditions = fits.conditions if args.levels or args.shrinkage else table.attrs["conditions"]
    emit(CommandResult(title, table, shown, (), findings, {**conditions, **as_read}), args)
    return int((status["failure"] != "").any())
