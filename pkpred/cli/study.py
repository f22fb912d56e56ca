"""``pkpred study``: run a simulated trial, or look at the results of one."""

import os
import tomllib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pkpred.cli import options
from pkpred.cli.output import CommandResult, check_outputs, emit, write_plot
from pkpred.cli.subjects import patient_table
from pkpred.errors import PkpredError
from pkpred.model.stated_units import joined_units
from pkpred.records import Records
from pkpred.report import plot_calibration
from pkpred.report.canvas import blank_axes
from pkpred.running.results import Results, read_study
from pkpred.text import read_text
from pkpred.trials.study import Study, load_study
from pkpred.trials.trial import run_study

_EXAMPLES = """\
  pkpred study trial.toml --patients 200
  pkpred study trial.toml --folder results -o scores.csv
  pkpred study results --show differences --reference fixed
  pkpred study results --show rows -o patients.csv --plot calibration.png

With --folder, the same command again resumes an interrupted run."""
_TABLES = ("summary", "scores", "differences", "calibration", "failures", "rows")
FILE_KEYS = ("output", "amounts", "intervals", "every", "count", "drift")


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred study``, and return its parser."""
    summary = "run a simulated trial, or show its results"
    parser = options.command(commands, "study", summary, "STUDY [options]", _EXAMPLES)
    add = parser.add_argument
    add("study", metavar="STUDY", help="a TOML file to run, or a folder of results to read")
    add("--folder", help="stream the rows here, as Parquet; memory stays flat")
    add("--patients", type=int, metavar="N", help="in place of the file's")
    add("--replicates", type=int, metavar="N", help="in place of the file's")
    add("--seed", type=int, help="in place of the file's")
    add("--threads", type=int, metavar="N", help="default: as many as there are processors")
    add(
        "--show", choices=_TABLES, metavar="TABLE",
        help=f"{', '.join(_TABLES)} (default: the summary on the terminal, and scores in CSV or JSON)",
    )  # fmt: skip
    add("--by", nargs="+", metavar="COLUMN", help="what scores are split by (default: arm, kind and period)")
    add("--reference", metavar="ARM", help="what differences are taken from (default: the first arm)")
    options.add_model_units(parser)
    options.add_reading(parser)
    options.add_output(parser)
    add("--plot", metavar="FILE", help="also write the calibration plot: .png, .svg or .pdf")
    return parser


def _texts(value: Any) -> Iterator[str]:
    """Yield every string in some nested dicts and lists."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _study(path: Path, args: Namespace) -> Study:
    """Load a study's file, with its table of patients read as the options say."""
    try:
        spec = tomllib.loads(read_text(path))
        table = patient_table(args, path, spec.get("population", {}).get("table"), [])
    except (AttributeError, ValueError, RecursionError):  # `load_study` says what is wrong with the file
        table = None
    units = options.model_units(args)
    if not isinstance(table, Records):
        return load_study(path, units=units)
    spec["population"]["table"] = table
    spec["units"] = joined_units(spec.get("units"), units)
    return Study.from_dict({"name": path.stem, **spec}, base=path.parent)


def _results(args: Namespace) -> Results:
    """Run the study that a TOML file describes, or read the results that a folder holds."""
    path = Path(args.study)
    folder = path if path.is_dir() else args.folder
    for option in ("output", "plot"):
        target = getattr(args, option)
        if folder and target and Path(os.path.realpath(target)).is_relative_to(os.path.realpath(folder)):
            raise PkpredError(f"--{option} {target} is inside the study's own folder; choose another place")
    stored_files = list(Path(folder).rglob("*")) if folder and (args.output or args.plot) else []
    if path.is_dir():
        if args.model_unit:
            raise PkpredError(f"--model-unit is for running a study's file, but {path} is a folder")
        for option in ("folder", "patients", "replicates", "seed"):
            if getattr(args, option) is not None:
                raise PkpredError(f"--{option} is for running a study's file, but {path} is a folder")
        patient_table(args, path, None, [])  # refuses the options for reading a table
        check_outputs(args, stored_files)
        return read_study(path, partial=True)
    study = _study(path, args)
    # Any text in the file may be the path of a model or a table of patients.
    named_files = (path.parent / text for text in _texts(tomllib.loads(read_text(path))))
    check_outputs(args, [path, *named_files, *stored_files])
    return run_study(
        study,
        folder,
        patients=args.patients,
        replicates=args.replicates,
        seed=args.seed,
        threads=args.threads,
    )


def _default_table(results: Results, args: Namespace) -> str:
    """Return the name of the table to write when --show names none."""
    if results.manifest["kind"] == "forecasts":
        return "rows"
    return "scores" if args.by or args.output or args.format in ("csv", "json") else "summary"


def _table(results: Results, show: str, args: Namespace) -> pd.DataFrame:
    """Return the table of results that ``show`` names."""
    if show == "differences":
        return results.differences(args.reference, args.by)
    if show == "rows":
        return results.table()
    if show == "failures":
        return results.failures()
    return results.calibration(args.by) if show == "calibration" else results.scores(args.by)


def run(args: Namespace) -> None:
    """Run or read a study, and write one of its tables."""
    if args.reference is not None and args.show != "differences":
        raise PkpredError("--reference is for --show differences")
    results = _results(args)
    display = results.display()
    show = args.show or _default_table(results, args)
    table = display.table if show == "summary" else _table(results, show, args)
    if args.plot:
        write_plot(args.plot, plot_calibration(results, by=args.by, ax=blank_axes((6.4, 6.4))))
    emit(
        CommandResult(f"{display.title}: {show}", table, None, (), display.findings, display.conditions), args
    )
