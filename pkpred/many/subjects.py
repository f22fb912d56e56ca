"""The subjects of a data set, ready to be asked one question each."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Arrays
from pkpred.display import safe_to_print
from pkpred.engine.model_units import in_model_units
from pkpred.errors import Finding, PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.scenario import check_adherence
from pkpred.forecasting.what_if import Supposed
from pkpred.inference.batch import Batch
from pkpred.inference.fit import GroupResult
from pkpred.model import Model
from pkpred.reading import as_records
from pkpred.records import Records
from pkpred.running.batches import Fitting, check_columns, fill, id_column
from pkpred.running.execution import Execution, Job
from pkpred.tables.cells import id_text

# A visitor gets each subject's ID, its findings, and either its error or a function that makes its whole answer.
Visit = Callable[[Any, Sequence[Finding], Callable[[], Any] | PkpredError], None]


class BatchResults(NamedTuple):
    """The answers for a batch: columns with a row for each subject, and each subject's findings.

    ``whole`` makes the whole answer of any one subject. Only a question whose subjects are visited needs it.
    """

    columns: Arrays
    findings: Sequence[Sequence[Finding]]
    whole: Callable[[int], Any] = lambda subject: None


@dataclass(frozen=True, eq=False)
class Subjects:
    """Checked records, with how to fit them and the conditions to suppose. ``check`` is as in `forecast_many`.

    ``seed`` is that of what is drawn after the fit.
    """

    fitting: Fitting
    records: Records
    ids: np.ndarray
    output: str | None
    adherence: Adherence | None
    supposed: Supposed | None
    check: bool
    visit: Visit | None
    seed: int

    @classmethod
    def of(
        cls, models: Sequence[Model], records: Any, seed: int, draws: int | None = None, drift: Any = None,
        output: str | None = None, adherence: Adherence | None = None, covariates: Any = None, check: bool = False,
        visit: Visit | None = None, *, of_one_output: bool = True,
    ) -> "Subjects":  # fmt: skip
        """Return the checked subjects, or raise what is wrong for everybody.

        ``records`` may be subjects that are fitted, whose fits are then used.
        """
        fitting = None
        if isinstance(records, Subjects):
            if draws is not None or drift is not None:
                raise PkpredError(
                    "these subjects are fitted already; for other draws or drift, fit them again"
                )
            fitting = records.fitting
            check = arguments.flag(check, "check") or records.check
            records = records.records
        if len(models) > 1:
            records = as_records(records, [name for model in models for name in model.columns])
        for model in models:
            converted = in_model_units(model, records)
            check_columns(model, converted)
            if of_one_output:
                model.output_named(output)
        if not len(converted):
            raise PkpredError("the records have no rows")
        check_adherence(adherence, [])
        supposed = None if covariates is None else Supposed.read(covariates, models)
        if supposed and supposed.rows:
            _check_known(converted, supposed.rows, "covariates")
        return cls(
            fitting or Fitting.of(models, seed, draws, drift),
            converted,
            id_column(converted.ids),
            output,
            adherence,
            supposed,
            arguments.flag(check, "check"),
            visit,
            seed,
        )

    @property
    def model(self) -> Model:
        return self.fitting.models[0]

    def collect(self, job: Job, execution: Execution) -> pd.DataFrame:
        """Run a job on these subjects, and return its rows with their seed and conditions as ``attrs``."""
        return self.described(execution.collect(job))

    def described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table about these subjects with their seed and conditions as ``attrs``."""
        conditions = {
            "model": ", ".join(model.name for model in self.fitting.models),
            "checks": "all" if self.check else "all, for subjects whose levels fail a quick screen",
            "seed": str(self.seed),
        }
        table.attrs.update(seed=self.seed, conditions=conditions)
        return safe_to_print(table)

    @property
    def conditions(self) -> dict[str, Any]:
        """The keyword arguments that a `Scenario` of these subjects takes."""
        return {
            "seed": self.seed,
            "output": self.output,
            "adherence": self.adherence,
            "covariates": self.supposed,
        }

    def select(self, first: int, last: int) -> "Subjects":
        records = self.records.select(first, last)
        supposed = self.supposed and self.supposed.of_subjects(records.ids)
        return dataclasses.replace(self, records=records, ids=self.ids[first:last], supposed=supposed)

    def in_order(self, entries: Mapping[Any, Any], what: str) -> list[Any]:
        """Return the values of a mapping by ID, in the order of the subjects."""
        by_id = {id_text(id): value for id, value in entries.items()}
        ids = list(map(str, self.records.ids))
        if missing := [id for id in ids if id not in by_id]:
            raise PkpredError(
                f"{what} has nothing for subject {missing[0]}; it needs an entry for every subject"
            )
        _check_known(self.records, by_id, what)
        return [by_id[id] for id in ids]

    def ask(
        self, work: Callable[[Batch, np.ndarray], BatchResults], results: Arrays, width: float = 1
    ) -> Arrays:
        """Fill ``results`` with each batch's answers. Return each subject's quality of fit, findings and failure."""
        count = len(self.ids)
        models = self.fitting.models
        weights = [f"weight{number + 1}" for number in range(len(models))] if len(models) > 1 else []
        status = {
            "method": np.full(count, "", object),
            **{name: np.full(count, np.nan) for name in ("ess", "pareto_k", "log_evidence", *weights)},
            "findings": np.full(count, "", object),
        }

        def with_status(batch: Batch, subjects: np.ndarray) -> BatchResults:
            batch_results = work(batch, subjects)
            codes = [
                ", ".join(dict.fromkeys(finding.code for finding in findings))
                for findings in batch_results.findings
            ]
            batch_status = {
                **_quality(batch, self.fitting.priors),
                **dict(zip(weights, batch.shares, strict=False)),
                "findings": np.array(codes, object),
            }
            return batch_results._replace(columns=batch_results.columns | batch_status)

        groups = self._visited(self.fitting.each_batch(self.records, with_status, width))
        return status | {"failure": fill(results | status, groups, count)}

    def _visited(self, groups: Iterator[GroupResult[BatchResults]]) -> Iterator[GroupResult[Arrays]]:
        """Yield each group's columns or error, after showing its subjects to any visitor."""
        for subjects, answers in groups:
            for position, subject in enumerate(subjects.tolist() if self.visit else ()):
                assert self.visit
                if isinstance(answers, PkpredError):
                    self.visit(self.records.ids[subject], [Finding("failed", answers.message)], answers)
                else:
                    self.visit(
                        self.records.ids[subject],
                        answers.findings[position],
                        partial(answers.whole, position),
                    )
            columns = answers if isinstance(answers, PkpredError) else answers.columns
            del answers  # it holds the draws
            yield subjects, columns


def _check_known(records: Records, ids: Mapping[str, Any], what: str) -> None:
    """Refuse an ID that is not in the records."""
    if unknown := sorted(ids.keys() - set(map(str, records.ids))):
        raise PkpredError(f"{what} names subject {unknown[0]}, who is not in the records")


def _quality(batch: Batch, priors: Sequence[float]) -> Arrays:
    """Return each subject's quality of fit.

    Of several models, that is the pooled ESS, the worst k and the mean evidence by their prior weights.
    """
    qualities = [draws.qualities for draws in batch.members]
    ess, k, evidence = np.array(
        [[(q.ess, q.pareto_k, q.log_evidence) for q in of_model] for of_model in qualities], float
    ).transpose(2, 0, 1)
    if not batch.averaged:
        return {
            "method": np.array([q.method for q in qualities[0]], object),
            "ess": ess[0],
            "pareto_k": k[0],
            "log_evidence": evidence[0],
        }
    return {
        "method": np.full(len(batch), "average", object),
        "ess": 1 / (batch.shares**2 / ess).sum(axis=0),
        "pareto_k": np.fmax.reduce(k),
        "log_evidence": np.logaddexp.reduce(evidence + np.log(priors)[:, None]) - np.log(sum(priors)),
    }
