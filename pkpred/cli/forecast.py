"""``pkpred forecast``: concentrations at some times, under recorded or planned doses."""

import argparse
import re
from argparse import Namespace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from pkpred import arguments, report
from pkpred.cli import options
from pkpred.cli.many import run_many
from pkpred.cli.output import CommandResult, emit
from pkpred.cli.subjects import fit_models, future_options, prepare, write_files
from pkpred.errors import PkpredError
from pkpred.forecasting.forecast import Forecast, forecast
from pkpred.forecasting.summary import in_brief
from pkpred.inference.posterior import QUANTILES
from pkpred.many.forecasts import ForecastRequest
from pkpred.many.subjects import Subjects
from pkpred.records import Regimen
from pkpred.records.cycles import in_turn
from pkpred.report.data.curves import forecast_title
from pkpred.running.execution import Job

_EXAMPLES = """\
  pkpred forecast patient.csv --model vancomycin/goti2018 --times 59.5 71.5 \\
      --dose 750 --start 48 --every 12 --duration 1 --above 20
  pkpred forecast patient.xlsx -m vancomycin/goti2018 --date-order dmy \\
      --times "2026-03-05 07:30" --report forecast.html --save patient.npz
  pkpred forecast --posterior patient.npz --times 96 \\
      --dose 1500 --start 48 --duration 2 --dose 750 --start 60 --every 12
  pkpred forecast patient.csv -m my-model.toml --times 96 --dose 3/2 --start 48 --every 12
  pkpred forecast ward.csv -m my-model.toml --times 24 48 -o ward-forecast.csv

Latent is the model's concentration. Measured adds residual error: it is what
a laboratory would report."""


class _RegimenOption(argparse.Action):
    """An option of a planned regimen.

    Each --dose or --continuous begins a regimen, and the options after it belong to that one.
    """

    def __call__(self, parser: Any, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        namespace.plans = namespace.plans or [{}]
        plans = namespace.plans
        if self.dest in ("dose", "continuous") and plans[-1].keys() & {"dose", "continuous"}:
            plans.append({})
        if self.dest in plans[-1]:
            parser.error(
                f"{option_string} is given twice for one regimen; put each --dose before its options"
            )
        plans[-1][self.dest] = True if self.nargs == 0 else values


def _dose(text: str) -> list[float | str] | str:
    """Read an expression of covariates, or else one amount or several in turn."""
    return text if re.search(r"[*(]", text) else options.in_turn(text)


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred forecast``, and return its parser."""
    usage = "RECORDS --model MODEL --times TIME... [options]"
    parser = options.command(commands, "forecast", "forecast concentrations at some times", usage, _EXAMPLES)
    options.add_records(parser)
    quantity = options.quantity
    add = parser.add_argument_group("the question, in the model's units or as in 0.1umol/L").add_argument
    add(
        "-t",
        "--times",
        nargs="+",
        action="extend",
        required=True,
        metavar="TIME",
        help="elapsed or clock times",
    )
    add("--above", type=quantity, metavar="X", help="add the probability of being above X")
    add("--below", type=quantity, metavar="X", help="or below X; with both, also of being between them")
    add("--level", type=options.number, default=0.9, metavar="P", help="of the intervals (default: 0.9)")
    add("--time-sd", type=quantity, default=0.0, metavar="X", help="the SD of an error in each sampling time")
    add_doses(parser)
    options.add_fit(parser)
    options.add_output(parser, pictures=True)
    return parser


def add_doses(parser: options.Parser) -> None:
    """Add the options that `planned_doses` reads."""
    quantity = options.quantity
    modelled = options.quantity_or_model
    group = parser.add_argument_group(
        "future doses", "They replace recorded doses from their start on. Repeat --dose for more."
    )
    for name, kind, metavar, text in (
        (
            "--dose",
            _dose,
            "AMOUNT",
            "each dose, such as 750, 15mg/kg, '15 * WT', or 3/2 in turn; 0 holds all doses",
        ),
        ("--round-to", quantity, "X", "round it to a multiple of this"),
        ("--continuous", quantity, "RATE", "or a continuous infusion"),
        ("--start", str, "TIME", "of the first dose"),
        ("--every", options.in_turn, "X", "the interval; or several in turn, such as 48/48/72"),
        ("--count", int, "N", "default: 1, or with --every no end"),
        ("--duration", modelled, "X", "of each infusion, or the word model"),
        ("--rate", modelled, "X", "of each infusion, or the word model"),
        ("--compartment", str, "NAME", "default: the depot, or else the central one"),
    ):
        group.add_argument(name, action=_RegimenOption, type=kind, metavar=metavar, help=text)
    group.add_argument(
        "--steady-state", action=_RegimenOption, nargs=0, help="as if it had been given for ever"
    )
    parser.set_defaults(plans=None)


def planned_doses(args: Namespace) -> list[Regimen]:
    """Return the regimens that the command line plans."""
    return [_regimen(**plan) for plan in args.plans or ()]


def _regimen(dose: Any = None, continuous: float | None = None, **plan: Any) -> Regimen:
    """Return the regimen that one --dose or --continuous and its options describe."""
    if "start" not in plan or (dose is None and continuous is None):
        raise PkpredError("each regimen needs --dose (or --continuous) and then --start")
    if continuous is None:
        return Regimen(dose or 0, **plan)
    if extra := sorted(plan.keys() & {"every", "count", "rate", "round_to"}):
        raise PkpredError(f"--continuous takes no --{extra[0].replace('_', '-')}")
    return Regimen.continuous(continuous, **plan)


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of forecasts in brief, without the columns that describe the fit."""
    fit_columns = ["method", "ess", "pareto_k", "log_evidence", "findings", "failure"]
    return in_brief(table).drop(columns=fit_columns, errors="ignore")


def result_of(
    prediction: Forecast, quantiles: Any = QUANTILES, above: Any = None, below: Any = None
) -> CommandResult:
    """Return one subject's forecast as a command's result."""
    assert prediction.scenario is not None
    table = prediction.summary(quantiles, above=above, below=below)
    with_id = table.assign(ID=prediction.scenario.posterior.records.ids[0])[["ID", *table]]
    conditions = _threshold_conditions(above, below) | dict(prediction.conditions)
    return CommandResult(
        forecast_title(prediction), with_id, _shown(table), (), prediction.findings, conditions
    )


def _threshold_conditions(above: Any, below: Any) -> dict[str, str]:
    """Return the conditions that say which thresholds the columns p_above and p_below refer to."""
    return {
        f"p_{side}": f"{side} {in_turn(threshold)}"
        for side, threshold in (("above", above), ("below", below))
        if threshold is not None
    }


def run(args: Namespace) -> int:
    """Write the forecast for one subject or for each of many. Return 1 if any of many failed."""
    times = options.listed(args.times, "--times")
    doses = planned_doses(args)
    level = arguments.between(args.level, "--level", 0.01, 0.9999)
    quantiles = [round((1 - level) / 2, 12), 0.5, round((1 + level) / 2, 12)]
    models, records, saved = prepare(args)

    units = models[0].units
    unit = models[0].output_named(args.model_output).unit
    thresholds = [units.levels(vars(args)[side], f"--{side}", unit) for side in ("above", "below")]
    target = sorted(threshold for threshold in thresholds if threshold is not None) or None
    if len(records.ids) == 1:
        posterior = saved or fit_models(args, models, records)
        prediction = forecast(posterior, times, doses, time_sd=args.time_sd, **future_options(args))
        result = result_of(prediction, quantiles, args.above, args.below)
        write_files(args, posterior, prediction, target, level=level)
        emit(result, args)
        return 0

    def job(subjects: Subjects) -> Job:
        return ForecastRequest.of(
            subjects, times, doses, args.time_sd, quantiles, args.above, args.below
        ).job()

    write_report = partial(
        report.write_report, level=level, target=target, start=args.plot_from, log=args.log
    )
    table, findings, shared_conditions = run_many(args, models, records, job, write_report)
    planned = "".join(f", then {regimen.describe(units.amount, units.time)}" for regimen in doses)
    conditions = (
        _threshold_conditions(args.above, args.below) | {"doses": f"as recorded{planned}"} | shared_conditions
    )
    title = f"Forecasts for {len(records.ids)} subjects"
    emit(CommandResult(title, table, _shown(table), (), list(chain(*findings)), conditions), args)
    return int(table["failure"].ne("").any())
