"""Law 5: some remedy of each refusal leads on, in Python, R and the command line, and none loses a dose unsaid.

The refusals are those that the tests of the reader provoke, and those of the changes that law 2 makes.
"""

import inspect
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings, strategies as st
from laws import generators
from laws.changes import changed
from laws.histories import histories, weighed, writers, written

import pkpred as pk
from pkpred import cli
from pkpred.bridge.hints import spelled as in_r
from pkpred.cli.hints import spelled as as_flags
from pkpred.cli.subjects import records_of
from pkpred.errors import Hint, hint

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parents[1]
BLANKS = ("its name", "its unit", "Ellipsis")  # stand for what only the user knows


@dataclass(frozen=True)
class Attempt:
    """A source with its options, and the dict of the model that it is for, if there is one."""

    source: object
    options: dict
    spec: dict | None = None

    def outcome(self, read=None):
        """Return the records, or the error."""
        try:
            records = read() if read else pk.read_records(self.source, **self.options)
            if self.spec:
                pk.fit(weighed(self.spec), records, seed=1)
        except pk.PkpredError as error:
            return error
        return records

    def following(self, remedy):
        """Return the attempt with a hint added to its options, as a user would add it."""
        return replace(self, options=merged(self.options, {remedy.option: remedy.value}))

    def remedies(self, error):
        """Return the hints of an error that can be passed as they stand."""
        hints = [x for x in error.hints if x.option in inspect.signature(pk.read_records).parameters]
        return [x for x in hints if not any(blank in repr(x) for blank in BLANKS)]


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        spelling = {str(key).upper(): key for key in old}
        new = {spelling.get(str(key).upper(), key): value for key, value in new.items()}
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return [*old, *new] if isinstance(old, list) and isinstance(new, list) else new


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    """Attempts that are refused with some remedy, each with its error."""
    folder = tmp_path_factory.mktemp("remedies")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "laws.provoked",
            f"--basetemp={folder / 'files'}",
            "reading",
        ],
        cwd=TESTS,
        env={**os.environ, "PKPRED_REFUSALS": str(folder / "refusals")},
        capture_output=True,
    )
    attempts = [Attempt(*noted) for noted in pickle.loads((folder / "refusals").read_bytes())]
    assert len(attempts) > 100

    @settings(generators.sampled, phases=[Phase.generate])
    @given(generators.models(), st.data(), writers)
    def collect(spec, data, rng):
        for writing, _ in changed(rng, written(rng, data.draw(histories(spec)))):
            if rng.random() < 0.4:
                attempts.append(Attempt(writing.files(tmp_path_factory.mktemp("law")), writing.options, spec))

    collect()
    outcomes = [(attempt, attempt.outcome()) for attempt in attempts]
    return [(x, error) for x, error in outcomes if isinstance(error, pk.PkpredError) and x.remedies(error)]


def leads_on(attempt, error, steps=4):
    """Say whether some remedy ends in records, or in a refusal of something else that the user must mend."""
    for remedy in attempt.remedies(error):
        further = attempt.following(remedy)
        outcome = further.outcome()
        if isinstance(outcome, pk.Records):
            return True
        is_new = str(outcome) != str(error) and further.options != attempt.options
        if is_new and (not further.remedies(outcome) or (steps and leads_on(further, outcome, steps - 1))):
            return True
    return False


def test_some_remedy_leads_on(refused):
    assert [str(error) for attempt, error in refused if not leads_on(attempt, error)] == []


def test_no_remedy_loses_a_dose_unsaid(refused):
    """Of the remedies of one refusal, any that gives fewer doses than another must count rows as left out."""
    silent, compared = [], 0
    for attempt, error in refused:
        outcomes = {repr(remedy): attempt.following(remedy).outcome() for remedy in attempt.remedies(error)}
        outcomes = {remedy: x for remedy, x in outcomes.items() if isinstance(x, pk.Records)}
        doses = {remedy: (x.is_dose + x.addl).sum() for remedy, x in outcomes.items()}
        for remedy, records in outcomes.items():
            if doses[remedy] < max(doses.values()):
                compared += 1
                unused = records.describe([])["unused columns"]
                if records.describe()["rows left out"] == "none" and not any(
                    x in remedy for x in unused.split(", ")
                ):
                    silent.append((remedy, str(error)))
    assert compared > 5 and silent == []


def applied(refused):
    """Yield each attempt at files that follows a remedy, with its paths, its options as hints and its outcome."""
    for attempt, error in refused:
        paths = attempt.source if isinstance(attempt.source, list) else [attempt.source]
        if all(isinstance(path, Path) for path in paths):
            for further in map(attempt.following, attempt.remedies(error)):
                further = replace(further, spec=None)
                yield list(map(str, paths)), [Hint(*item) for item in further.options.items()], further


def summary(outcome):
    """Return the numbers by which records are compared, or None for a refusal."""
    if not isinstance(outcome, pk.Records):
        return None
    frame = outcome.to_frame()
    return [len(frame), len(frame.columns), round(float(frame["AMT"].sum()), 6), int(frame["DV"].count())]


def test_the_command_line_spells_each_remedy_so_that_it_works(refused):
    parser = cli.parser()
    for paths, hints, attempt in applied(refused):
        flags = " ".join(as_flags(hint(*option)) for option in hints)
        args = parser.parse_args(["check", *paths, *shlex.split(flags)])
        outcome = attempt.outcome(lambda args=args: records_of(args, []))
        assert summary(outcome) == summary(attempt.outcome()), flags


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_spells_each_remedy_so_that_it_works(refused, tmp_path):
    calls, expected = [], []
    for paths, hints, attempt in applied(refused):
        arguments = [f"c({json.dumps(paths)[1:-1]})", *(in_r(hint(*x)) for x in hints)]
        calls.append(f"pk_read_records({', '.join(arguments)})")
        expected.append(summary(attempt.outcome()))
    (tmp_path / "calls.R").write_text("\n".join(calls), "utf-8")
    install = ["R", "CMD", "INSTALL", "--no-docs", f"--library={tmp_path}", TESTS.parent / "r-bridge"]
    subprocess.run(install, check=True, capture_output=True)
    done = subprocess.run(
        ["Rscript", Path(__file__).with_name("remedies.R"), tmp_path],
        env={**os.environ, "RETICULATE_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = map(json.loads, done.stdout.splitlines())
    assert [call for call, ours, wanted in zip(calls, found, expected, strict=True) if ours != wanted] == []
