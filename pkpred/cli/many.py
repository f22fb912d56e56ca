"""A command on many subjects: their findings in order, and a report for each."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from pkpred.cli.subjects import future_options, report_paths
from pkpred.errors import Finding, PkpredError, Place
from pkpred.many.subjects import Subjects
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.execution import Execution, Job


def about(finding: Finding, subject: Any) -> Finding:
    """Return the finding with its subject named, if it does not name one already."""
    return finding.within(Place(subject)) if finding.place.subject is None else finding


@dataclass(frozen=True)
class Visitor:
    """A callback that keeps each subject's findings, and writes the report of each subject that has a path."""

    paths: dict[Any, Path]
    report: Callable[[Path, Any], None]
    findings: dict[Any, list[Finding]] = field(default_factory=dict)

    def __call__(self, id: Any, findings: Sequence[Finding], answer: Callable[[], Any] | PkpredError) -> None:
        self.findings[id] = [about(finding, id) for finding in findings]
        if id in self.paths and isinstance(answer, PkpredError):
            self.paths[id].unlink(missing_ok=True)  # an earlier run's advice must not pass for this one's
        elif id in self.paths and callable(answer):
            self.report(self.paths[id], answer())


def run_many(
    args: Namespace,
    models: list[Model],
    records: Records,
    job: Callable[[Subjects], Job],
    report: Callable[[Path, Any], None],
) -> tuple[pd.DataFrame, list[list[Finding]], dict[str, str]]:
    """Return the rows of all subjects, the findings of each, and the conditions that they share.

    A failure does not stop the rest.
    """
    settings = future_options(args)
    threads = settings.pop("threads")
    visitor = Visitor(report_paths(args, records) if args.reports else {}, report)
    subjects = Subjects.of(
        models, records, draws=args.draws, drift=args.drift, check=not args.quick, visit=visitor, **settings
    )
    execution = Execution.of(1 if args.reports else threads, None, None, None)  # plots need one thread
    table = subjects.collect(job(subjects), execution)
    findings = [visitor.findings[id] for id in records.ids]
    failures = [finding.message for finding in chain(*findings) if finding.code == "failed"]
    if len(failures) == len(records.ids):
        raise PkpredError(f"all {len(failures)} subjects failed; the first: " + failures[0])
    conditions = table.attrs["conditions"]
    as_read = records.describe(name for model in models for name in model.columns)
    return table, findings, {"model": conditions["model"], **as_read, **conditions}
