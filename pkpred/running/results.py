"""The results of a study, an evaluation or streamed forecasts, in memory or in a folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pkpred import arguments
from pkpred.arguments import Names
from pkpred.display import Display, Displayed, safe_to_print
from pkpred.errors import Finding, PkpredError, suggest
from pkpred.model.effects import UNCERTAINTY
from pkpred.running import scores
from pkpred.running.scores import COVERAGES
from pkpred.running.store import Folder, Store

_HEADLINE = ("attainment", "brier", "coverage_90", "crps", "log_score", "bias", "rmse", "none")


@dataclass(frozen=True, eq=False, repr=False)
class Results(Displayed):
    """Rows for each subject, and their scores. Rows in a folder are read only when asked for.

    Attributes
    ----------
    manifest : the ``kind`` of work ("trial", "evaluation" or "forecasts"), its number of ``subjects``, and
        the ``definition`` that the rows follow from.
    """

    manifest: Mapping[str, Any]
    source: Store | pd.DataFrame

    @property
    def missing(self) -> int:
        """The number of subjects that an interrupted run has still to do."""
        return (
            sum(last - first for first, last in self.source.missing())
            if isinstance(self.source, Store)
            else 0
        )

    def table(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return every row, in the order of the subjects, with all columns or only those named."""
        names = None if columns is None else arguments.listed(columns)
        if isinstance(self.source, Store):
            table = self.source.read(self.source.finished(), names)
        else:
            for name in names or ():
                if name not in self.source:
                    raise PkpredError(
                        f"the results have no column {name!r}; {suggest(name, self.source.columns)}"
                    )
            table = (self.source if names is None else self.source[names]).copy()
        if _has_alike_replicates(self.manifest["definition"]):
            table.attrs[scores.ALIKE_REPLICATES] = True
        return safe_to_print(table)

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield the rows a batch of subjects at a time, for results too large to hold."""
        if not isinstance(self.source, Store):
            return iter([self.table(columns)])
        store = self.source
        names = None if columns is None else arguments.listed(columns)
        return (safe_to_print(store.read([span], names)) for span in store.finished())

    def failures(self) -> pd.DataFrame:
        """Return a row for each subject, arm or model, and reason that something failed."""
        names = columns_among(self, ("ID", "arm", "model", "period", "failure"))
        failed = [part[part["failure"] != ""] for part in self.parts(names)]
        return safe_to_print(pd.concat(failed).drop_duplicates(ignore_index=True))

    def _read(self, needed: Sequence[str], by: Any) -> tuple[pd.DataFrame, list[str]]:
        """Return a table of the columns that a score needs, and the names of the columns that it is split by."""
        present = columns_among(self, needed)
        if by is None:
            arms = self.manifest["definition"].get("arms", {}).values()
            factors = [name for arm in arms for name in arm.get("factors", ())]
            by = scores.default_groups([*present, *factors], factors)
        by = list(map(str, arguments.listed(by)))
        return self.table(list(dict.fromkeys([*present, *by]))), by

    def scores(self, by: Names | None = None, *, levels: Sequence[float] = COVERAGES) -> pd.DataFrame:
        """Return a row for each group and score, as `pkpred.score` does."""
        return scores.score(*self._read(scores.SCORED, by), levels=levels)

    def differences(
        self, reference: str | None = None, by: Names | None = None, *, levels: Sequence[float] = COVERAGES
    ) -> pd.DataFrame:
        """Return each arm's or model's scores minus those of ``reference``, as `pkpred.score_differences` does."""
        table, by = self._read(scores.PAIRED, by)
        return scores.score_differences(table, reference, by, levels=levels)

    def calibration(self, by: Names | None = None, *, levels: Sequence[float] | None = None) -> pd.DataFrame:
        """Return the observed coverage of central intervals at each nominal level, as `pkpred.calibration` does.

        The PIT values themselves are the column ``pit`` of `table`.
        """
        return scores.calibration(*self._read(scores.CALIBRATED, by), levels=levels)

    @property
    def conditions(self) -> Mapping[str, str]:
        """How many subjects there are, and what made their rows."""
        kind = self.manifest["kind"]
        definition = self.manifest["definition"]
        subjects = self.manifest["subjects"]
        done = subjects - self.missing
        if kind == "simulation":  # its rows have neither scores nor failures
            return {"patients": f"{done:,} of {subjects:,}"}
        failed = self.failures()["ID"].nunique() if done else 0
        conditions = {"subjects": f"{done:,}, of whom {failed:,} had a failure"}
        if "replicates" in definition:
            conditions["replicates"] = f"{definition['replicates']:,}"
        conditions["seed"] = str(definition.get("seed"))
        if isinstance(self.source, Store):
            conditions["folder"] = str(self.source.folder)
        conditions["version"] = f"pkpred {self.manifest['pkpred']}"
        return conditions

    def display(self) -> Display:
        """Return what is printed: the headline scores or a tally of findings, and a note if the run is unfinished."""
        kind = self.manifest["kind"]
        missing = self.missing
        table = pd.DataFrame()
        findings = []
        if missing:
            findings.append(
                Finding("unfinished", f"{missing:,} subjects are still to do; run it again to resume")
            )
        if missing < self.manifest["subjects"] and kind == "forecasts":
            findings += tally_findings(self.table(["ID", "findings"]))
        elif missing < self.manifest["subjects"] and kind != "simulation":
            table = self.scores()
            table = table[table["score"].isin(("attainment", "none") if kind == "trial" else _HEADLINE)]
            if kind == "trial":  # an arm with no fits has no scores of its levels
                table = table[(table["kind"] != "level") | (table["failed"] > 0)]
        title = f"{kind.capitalize()} {self.manifest['definition'].get('name', '')}".rstrip()
        return Display(title, table, self.conditions, findings)


def _has_alike_replicates(definition: Mapping[str, Any]) -> bool:
    """Tell whether a trial has replicates, and no uncertain estimates for their patients to share."""
    return {"replicates", "arms"} <= definition.keys() and not any(
        name.endswith(UNCERTAINTY)
        for arm in definition["arms"].values()
        for name in arm["true_model"].get("random", {}).get("names", ())
    )


def tally_findings(table: pd.DataFrame) -> list[Finding]:
    """Return a finding for each code in the rows of many forecasts, which names its first few subjects."""
    marked = table[table["findings"] != ""].drop_duplicates("ID")
    subjects: dict[str, list[str]] = {}
    for id, codes in zip(marked["ID"], marked["findings"], strict=True):
        for code in codes.split(", "):
            subjects.setdefault(code, []).append(str(id))
    return [
        Finding(
            code,
            f"for {len(ids):,} of the subjects: {', '.join(ids[:10])}" + (", ..." if len(ids) > 10 else ""),
        )
        for code, ids in subjects.items()
    ]


def columns_among(results: Results, names: Sequence[str]) -> list[str]:
    """Return the ``names`` that are columns of the results."""
    present = results.source.columns() if isinstance(results.source, Store) else results.source.columns
    return [name for name in names if name in present]


def read_study(folder: Folder, *, partial: bool = False) -> Results:
    """Open the results that `run_study`, `evaluate` or `stream_forecasts` wrote to a folder.

    An unfinished run is refused unless ``partial``.
    """
    store = Store.open(folder)
    results = Results(store.manifest, store)
    if results.missing and not partial:
        raise PkpredError(
            f"{folder}: {results.missing:,} of {store.manifest['subjects']:,} subjects are still to do; "
            "run it again to resume, or read what there is with partial=True"
        )
    return results
