"""``pkpred recommend``: the regimen most likely to meet a target."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.cli import options
from pkpred.cli.many import run_many
from pkpred.cli.output import CommandResult, emit
from pkpred.cli.subjects import fit_models, future_options, prepare, write_files
from pkpred.dosing.advice_table import advice_columns
from pkpred.dosing.comparison import Comparison
from pkpred.dosing.doubts import what_to_check, worst_doubt
from pkpred.dosing.recommendation import recommend
from pkpred.dosing.search import Search
from pkpred.dosing.target import Target, as_target
from pkpred.errors import Finding, PkpredError, worst_first
from pkpred.many.advice import AdviceRequest
from pkpred.many.subjects import Subjects
from pkpred.records import regimen_list
from pkpred.report import write_report
from pkpred.report.advice import comparison_answer
from pkpred.report.data.pictured import forecast_of_best
from pkpred.running.execution import Job

_EXAMPLES = """\
  pkpred recommend patient.csv --model vancomycin/goti2018 --target auc \\
      --start 48 --amounts 500 750 1000 1250 --intervals 12 24
  pkpred recommend --posterior patient.npz --start "2026-03-04 08:00" \\
      --target "AUC24 in 400-600 over 24-48 from start, P(trough > 20) <= 0.2" \\
      --amounts 500 750 1000 --intervals 12 --hold 1 --report advice.html

A target with no window is judged at steady state. If no candidate meets the
constraints, that is the answer, and the exit status is still 0."""
_LISTS = {
    "amounts": "the doses to try; 3/2 gives 3 and 2 in turn (default: the model's usual ones)",
    "intervals": "the intervals to try; 48/48/72 is a cycle (default: the model's usual ones)",
    "durations": "infusion times to try (default: like the last dose)",
    "continuous": "rates of continuous infusion to try",
    "loading": "larger first doses to try",
}
_SIGNS = {0: "", 1: "<", -1: ">"}  # of a level, by its censoring
_LIMITS = {"max_dose": "one dose", "max_daily": "the amount per day", "max_rate": "the rate of an infusion"}


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred recommend``, and return its parser."""
    usage = "RECORDS --model MODEL --target TARGET [options]"
    parser = options.command(
        commands, "recommend", "choose the regimen most likely to meet a target", usage, _EXAMPLES
    )
    options.add_records(parser)
    add = parser.add_argument_group(
        "the search, in the model's units or as in 15mg/kg and 8weeks"
    ).add_argument
    add("--target", required=True, help='one of the model\'s targets, or text such as "AUC24 in 400-600"')
    add("--start", metavar="TIME", help="elapsed or clock time (default: each subject's next dose)")
    for name, text in _LISTS.items():
        add(f"--{name}", nargs="+", action="extend", default=[], metavar="X", help=text)
    add(
        "--hold",
        type=int,
        metavar="N",
        help="try leaving out up to N first doses (default: wait if the level is high)",
    )
    for name, text in _LIMITS.items():
        add(f"--{name.replace('_', '-')}", type=options.quantity, metavar="X", help=f"a limit on {text}")
    add(
        "--max-exposure",
        metavar="TEXT",
        help='replaces the model\'s limit on exposure, such as "P(AUC24 > 700) <= 0.4"; or "none"',
    )
    add("--count", type=int, metavar="N", help="doses in each regimen (default: no end)")
    add("--compartment", metavar="NAME", help="default: that of the last dose")
    add(
        "--times", nargs="+", action="extend", metavar="TIME",
        help="forecast times for --report and --plot (default: the coming troughs)",
    )  # fmt: skip
    options.add_fit(parser)
    options.add_output(parser, pictures=True)
    return parser


def _to_check(findings: Sequence[Finding]) -> Finding | None:
    """Return the worst doubt about a subject, or else what was assumed of a covariate that has just changed."""
    assumptions = (finding for finding in findings if finding.code == "assumed_covariate")
    return worst_doubt(findings) or next(assumptions, None)


def _ward_note(doubt: Finding | None, wait: float) -> str:
    """Return the few words that mark a subject who needs attention, or else an empty text."""
    if doubt:
        return f"CHECK THE {what_to_check(doubt).upper()}"
    return "wait" if wait > 0 else ""


def _ward_table(table: pd.DataFrame, target: Target, doubts: Sequence[Finding | None]) -> pd.DataFrame:
    """Return the rows of `recommend_many` for the terminal, with a note for each subject who needs attention."""
    notes = [_ward_note(doubt, wait) for doubt, wait in zip(doubts, table["wait"], strict=True)]
    levels = [
        "" if np.isnan(level) else f"{_SIGNS[censor]}{level:.10g}"
        for level, censor in zip(table["last_level"], table["last_level_censored"], strict=True)
    ]
    # The columns before the last level are the ID and, for a nomogram, its covariates.
    subjects = table.iloc[:, : list(table).index("last_level")].assign(note=notes)
    if table["present"].any() or any(levels):
        subjects = subjects.assign(last_level=levels, present=table["present"])
    return subjects.join(advice_columns(table, target))


def result_of(comparison: Comparison) -> CommandResult:
    """Return a comparison as a command's result: every candidate, best first. The terminal shows only a few."""
    table = comparison.table.sort_values("rank")
    subject = comparison.scenario.posterior.records.ids[0]
    best = [regimen.to_plain() for regimen in regimen_list(comparison.regimen)] or None
    return CommandResult(
        f"Regimens for subject {subject}",
        table.assign(ID=subject)[["ID", *table]],
        comparison.shown,
        comparison_answer(comparison),
        [finding for finding in comparison.findings if finding.code != "no_candidate"],  # the answer says so
        comparison.conditions,
        {"regimen": best},
    )


def _values(words: list[str], name: str) -> list[Any] | None:
    """Read the values of an option. A word with slashes, such as 48/48/72, is a cycle of amounts or intervals."""
    if name not in ("amounts", "intervals"):
        return options.quantities(words, f"--{name}") or None
    cycles = options.quantities(words, f"--{name}", options.in_turn)
    return [cycle if len(cycle) > 1 else cycle[0] for cycle in cycles] or None


def run(args: Namespace) -> int:
    """Write the best regimen for one subject or for each of many. Return 1 if any of many failed."""
    search: dict[str, Any] = {name: _values(getattr(args, name), name) for name in _LISTS}
    if args.times and not (args.report or args.reports or args.plot):
        raise PkpredError("--times is for --report and --plot; a target states its own window")
    search |= {
        name: getattr(args, name) for name in ("hold", "count", "compartment", "max_exposure", *_LIMITS)
    }
    times = args.times and options.listed(args.times, "--times")
    models, records, saved = prepare(args)
    if len(records.ids) == 1:
        posterior = saved or fit_models(args, models, records)
        advice = recommend(posterior, args.target, start=args.start, **search, **future_options(args))
        pictured = forecast_of_best(advice, times) if args.report or args.reports or args.plot else None
        write_files(args, posterior, pictured, advice.target, comparison=advice)
        emit(result_of(advice), args)
        return 0

    aim = as_target(args.target, models[0], output=args.model_output)

    def job(subjects: Subjects) -> Job:
        candidates = Search.read(models[0], args.target, aim, **search)
        return AdviceRequest.of(subjects, aim, candidates, args.start).job()

    def report(path: Path, advice: Comparison) -> None:
        write_report(
            path, forecast_of_best(advice, times), comparison=advice, start=args.plot_from, log=args.log
        )

    table, findings, shared_conditions = run_many(args, models, records, job, report)
    table.loc[(table["regimen"] == "") & (table["failure"] == ""), "regimen"] = "none meets the constraints"
    title = f"The best regimen for each of {len(records.ids)} subjects"
    doubts = list(map(_to_check, findings))
    statements = [
        f"Subject {id}: {statement}"
        for id, statement, doubt in zip(table["ID"], table["statement"], doubts, strict=True)
        if doubt
    ]
    shown = _ward_table(table, aim, doubts)
    conditions = {"target": args.target, **shared_conditions}
    emit(CommandResult(title, table, shown, statements, worst_first(chain(*findings)), conditions), args)
    return int(table["failure"].ne("").any())
