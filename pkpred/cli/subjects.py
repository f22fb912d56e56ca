"""The steps that commands share: reading records, fitting a posterior, and writing plots and reports."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pkpred import report
from pkpred.cli.options import model_units, named, supposed_covariates
from pkpred.cli.output import check_outputs, write_plot
from pkpred.engine import random
from pkpred.errors import PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.inference.averaging import AnyPosterior
from pkpred.inference.fit import fit
from pkpred.inference.storage import load, save
from pkpred.library import load_models
from pkpred.model import Model
from pkpred.reading import read_records
from pkpred.records import Records
from pkpred.report.canvas import blank_axes
from pkpred.running.store import digest

if TYPE_CHECKING:
    from pkpred.dosing.comparison import Comparison
    from pkpred.report.data.pictured import Reported

_LONGEST_STEM = 120
_READING = (
    "column",
    "unit",
    "keep",
    "code",
    "fill",
    "covariate",
    "shared_rows",
    "overlap",
    "comment",
    "date_order",
    "timezone",
    "decimal",
    "sheet",
    "encoding",
)


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the values of a repeated NAME=VALUE option, in a list for each name in upper case."""
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(name.upper(), []).append(value)
    return groups


def _codes(pairs: list[tuple[str, str]]) -> dict[str, dict[str, str | None]]:
    """Return the ``codes`` of `read_records` that the --code options give."""
    codes: dict[str, dict[str, str | None]] = {}
    for key, meaning in pairs:
        name, colon, cell = key.partition(":")
        if not colon:
            raise PkpredError(f"--code {key}={meaning} must be NAME:CELL=MEANING, as in ADM:1=depot")
        codes.setdefault(name.upper(), {})[cell] = meaning or None
    return codes


def patient_table(args: Namespace, file: Path, table: Any, models: list[Model]) -> Any:
    """Return the ``table`` that a TOML file names: its path, or its records if any option says how to read them."""
    options = [name for name in (*_READING, "subject") if getattr(args, name) not in (None, [])]
    if not isinstance(table, str):
        if options:
            raise PkpredError(
                f"--{options[0].replace('_', '-')} is for a table's file, and {file} names none"
            )
        return table
    path = file.parent / table
    return records_of(Namespace(**vars(args), records=[path]), models) if options else path


def records_of(args: Namespace, models: list[Model]) -> Records:
    """Read the records as the options say. With --subject, return only that subject's."""
    columns = _grouped(args.column)
    records = read_records(
        args.records,
        columns={name: None if headers == [""] else headers for name, headers in columns.items()},
        units=named(args.unit, "--unit"),
        keep=_grouped(args.keep),
        codes=_codes(args.code),
        fill=named(args.fill, "--fill"),
        covariates=[*args.covariate, *(name for model in models for name in model.needed_columns)],
        shared_rows=args.shared_rows,
        overlap=args.overlap,
        comment=args.comment,
        date_order=args.date_order,
        timezone=args.timezone,
        decimal=args.decimal,
        sheet=args.sheet,
        encoding=args.encoding,
    )
    return records if args.subject is None else records.subject(args.subject)


def prepare(args: Namespace) -> tuple[list[Model], Records, AnyPosterior | None]:
    """Check the options of a command that fits; read its models and records, or its saved posterior."""
    check_outputs(args, [*args.records, args.posterior])
    args.seed = random.resolve_seed(args.seed)
    if args.posterior is not None:
        for name in ("records", "model", "model_unit", "draws", "drift", *_READING):
            if getattr(args, name):
                option = "RECORDS" if name == "records" else f"--{name.replace('_', '-')}"
                raise PkpredError(f"a saved posterior holds its own records, model and draws; drop {option}")
        posterior = load(args.posterior)
        if args.subject is not None:
            posterior.records.subject(args.subject)  # refuses an ID that is not the posterior's
        return [member.model for _, member in posterior.members], posterior.records, posterior
    if not args.records or not args.model:
        raise PkpredError(f"give RECORDS and --model, or --posterior (see pkpred {args.command} --help)")
    models = load_models(args.model, model_units(args))
    records = records_of(args, models)
    for option in ("report", "plot", "save"):
        if getattr(args, option) and len(records.ids) > 1:
            raise PkpredError(
                f"--{option} is for one subject, not {len(records.ids)}; choose one with --subject"
                + (", or write one for each with --reports FOLDER" if option == "report" else "")
            )
    return models, records, None


def fit_models(args: Namespace, models: list[Model], records: Records) -> AnyPosterior:
    """Fit the models to one subject's records, as the options say."""
    return fit(models, records, args.seed, draws=args.draws, drift=args.drift)


def future_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `forecast` and `recommend` share."""
    return {
        "seed": args.seed,
        "threads": args.threads,
        "output": args.model_output,
        "adherence": None if args.missed is None else Adherence(missed=args.missed),
        "covariates": supposed_covariates(args.suppose),
    }


def _file_stem(id: Any) -> str:
    """Return an ID as any file system takes it. A long one is cut, and ends in a fingerprint of the whole."""
    stem = quote(str(id), safe="", errors="backslashreplace")
    return stem if len(stem) <= _LONGEST_STEM else f"{stem[: _LONGEST_STEM - 17]}-{digest([stem])[:16]}"


def report_paths(args: Namespace, records: Records) -> dict[Any, Path]:
    """Return the path of each subject's report in the folder of --reports, which is made if need be."""
    folder = Path(args.reports)
    paths = {id: folder / f"subject-{_file_stem(id)}.html" for id in records.ids}
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise PkpredError(
            "--reports: some IDs differ only in letter case, so their files could not be told apart"
        )
    in_use = {
        os.path.realpath(path) for path in (*args.records, *args.model, args.posterior, args.output) if path
    }
    if clashes := [path for path in paths.values() if os.path.realpath(path) in in_use]:
        raise PkpredError(f"--reports would overwrite {clashes[0]}; choose another folder")
    folder.mkdir(exist_ok=True)
    return paths


def write_files(
    args: Namespace,
    posterior: AnyPosterior,
    result: "Reported | None",
    target: Any,
    *,
    level: float = 0.9,
    comparison: "Comparison | None" = None,
) -> None:
    """Write the saved posterior, the plot and the report, if the options ask for them."""
    plot_options = {"level": level, "target": target, "start": args.plot_from, "log": args.log}
    if args.reports and result:
        path = report_paths(args, posterior.records)[posterior.records.ids[0]]
        report.write_report(path, result, comparison=comparison, **plot_options)
    if args.save:
        save(posterior, os.path.realpath(args.save))
    if result and args.plot:
        from pkpred.report.data.pictured import forecast_of  # which needs all of dosing, so only now

        write_plot(
            args.plot, report.plot_forecast(forecast_of(result), ax=blank_axes((8, 4.8)), **plot_options)
        )
    if result and args.report:
        report.write_report(os.path.realpath(args.report), result, comparison=comparison, **plot_options)
