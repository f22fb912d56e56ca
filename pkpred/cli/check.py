"""``pkpred check``: are a model and records sound, and do they agree?"""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred.cli import options
from pkpred.cli.many import about
from pkpred.cli.output import CommandResult, check_outputs, emit
from pkpred.cli.subjects import records_of
from pkpred.display import counted
from pkpred.engine import random
from pkpred.errors import Finding, FitError, PkpredError, RecordsError
from pkpred.library import load_models
from pkpred.many.subjects import BatchResults, Subjects
from pkpred.model import Model
from pkpred.records import Records

_EXAMPLES = """\
  pkpred check --model my-model.toml
  pkpred check ward.xlsx --column DV=Result --date-order dmy
  pkpred check ward.csv --model vancomycin/goti2018 --strict

With both, each subject is fitted, to find implausible levels, unit slips and
covariates outside the studied range."""


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred check``, and return its parser."""
    parser = options.command(
        commands,
        "check",
        "check a model, records, or the two together",
        "[RECORDS] [--model MODEL] [options]",
        _EXAMPLES,
    )
    options.add_records(parser)
    parser.add_argument("--seed", type=int, help="repeats a run exactly")
    parser.add_argument("--model-output", metavar="NAME", help="which output, of a model that has several")
    parser.add_argument("--strict", action="store_true", help="exit with status 1 if there is any finding")
    options.add_output(parser)
    return parser


def _contents(records: Records) -> dict[str, Any]:
    """Return a summary of what was read for one subject, so that a misread date or column shows."""
    ends = [records.time.min(), records.time.max()]
    clock = records.clock_times(ends)
    first, last = ends if clock is None else clock
    return {
        "ID": records.ids[0],
        "rows": len(records),
        "doses": int((np.isin(records.evid, (1, 4)) + records.addl).sum()),
        "levels": int((~np.isnan(records.level)).sum()),
        "censored": int(((records.censor != 0) & ~np.isnan(records.level)).sum()),
        "first": first,
        "last": last,
    }


def _model_row(model: Model) -> dict[str, Any]:
    """Return a model's name, outputs and covariates as a row of a table."""
    return {
        "model": model.name,
        "outputs": ", ".join(output.name for output in model.outputs),
        "covariates": ", ".join(model.covariates),
    }


def _findings(
    models: list[Model], records: Records, seed: int, output: str | None
) -> dict[Any, list[Finding]]:
    """Fit every subject, and return the findings of each by ID."""
    findings_by_subject = {}

    def visit(id: Any, findings: Sequence[Finding], answer: Any) -> None:
        if isinstance(answer, RecordsError) and len(records.ids) == 1:
            raise answer
        fit_findings = answer.best.findings if isinstance(answer, FitError) and answer.best else ()
        findings_by_subject[id] = [about(finding, id) for finding in (*findings, *fit_findings)]

    subjects = Subjects.of(models, records, seed, output=output, visit=visit)
    subjects.ask(
        lambda batch, _: BatchResults({}, batch.findings(), lambda subject: batch.pick([subject])), {}
    )
    return findings_by_subject


def run(args: Namespace) -> int:
    """Check the model, the records or both. Return 1 if a fit failed, or under --strict if there is any finding."""
    if not args.records and not args.model:
        raise PkpredError("give RECORDS, --model or both (see pkpred check --help)")
    check_outputs(args, args.records)
    models = load_models(args.model, options.model_units(args))
    if not args.records:
        rows = list(map(_model_row, models))
        emit(CommandResult("No mistake found in the model", pd.DataFrame(rows)), args)
        return 0
    records = records_of(args, models)
    seed = random.resolve_seed(args.seed)
    rows = []
    findings = list[Finding]()
    conditions = records.describe([name for model in models for name in model.columns] if models else None)
    if not models:
        findings += records.findings
    findings_by_subject = _findings(models, records, seed, args.model_output) if models else {}
    for subject in records.subjects():
        rows.append(_contents(subject))
        if models:
            subject_findings = findings_by_subject[subject.ids[0]]
            rows[-1]["findings"] = ", ".join(dict.fromkeys(finding.code for finding in subject_findings))
            findings += subject_findings
    if models:
        conditions |= {"model": ", ".join(model.name for model in models), "seed": str(seed)}
    all_clear = "no findings" if models else "no broken rows"
    verdict = counted(len(findings), "finding") if findings else all_clear
    title = f"{', '.join(args.records)}: {verdict}"
    emit(CommandResult(title, pd.DataFrame(rows), findings=findings, conditions=conditions), args)
    failed = any(finding.code == "failed" for finding in findings)
    return int(failed or (args.strict and bool(findings)))
