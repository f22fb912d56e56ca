"""``pkpred simulate``: simulate the population that a file describes."""

import os
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from pkpred import arguments
from pkpred.cli import options
from pkpred.cli.output import CommandResult, check_outputs, emit, write_plot
from pkpred.cli.subjects import patient_table
from pkpred.errors import PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.library import as_model
from pkpred.model.stated_units import joined_units, with_units
from pkpred.records import Regimen
from pkpred.report import plot_target_attainment
from pkpred.report.canvas import blank_axes
from pkpred.report.data import simulation_data
from pkpred.report.simulation_plot import draw_simulation
from pkpred.simulation.simulation import Simulation, simulate
from pkpred.text import read_text

_EXAMPLES = """\
  pkpred simulate job.toml -o profiles.csv
  pkpred simulate job.toml --patients 1000000 --folder profiles
  pkpred simulate job.toml --exposure 48 72 --above 10 --peak-times
  pkpred simulate job.toml --by SEX WT=50/80 --plot profiles.png
  pkpred simulate job.toml --values omega=0 TVCL=4
  pkpred simulate job.toml --values bootstrap.csv --exposure 48 72
  pkpred simulate job.toml --target "AUC24/MIC >= 400" --mic 0.5=10 1=85 2=5 --plot attainment.png"""
_ROWS_SHOWN = 60
_PASSED_ON = ("times", "patients", "replicates", "seed", "output", "include")
_TABLES = ("units", "subjects", "population", "doses", "values", "adherence")
_ADHERENCE = ("missed", "late", "delay", "size_sd")
FILE_KEYS = (*_PASSED_ON, "doses", "count", "every")


def add(commands: Any) -> options.Parser:
    """Declare ``pkpred simulate``, and return its parser."""
    parser = options.command(commands, "simulate", "simulate a population", "JOB [options]", _EXAMPLES)
    add = parser.add_argument
    add("job", metavar="JOB", help="a TOML file with the model, the patients, the doses and the times")
    add("--folder", help="stream the profiles here, as Parquet; memory stays flat")
    add("--patients", type=int, metavar="N", help="in place of the file's")
    add("--replicates", type=int, metavar="N", help="in place of the file's")
    add("--seed", type=int, help="in place of the file's")
    add(
        "--values",
        nargs="+",
        action="extend",
        metavar="NAME=X",
        help="in place of the model's; or one table's FILE",
    )
    add("--model-output", metavar="NAME", help="in place of the file's output; or any variable")
    add("--missed", type=options.number, metavar="P", help="the probability that each dose is missed")
    add("--threads", type=int, metavar="N", help="default: as many as there are processors")
    question = parser.add_mutually_exclusive_group().add_argument
    question("--exposure", nargs=2, metavar=("START", "END"), help="show each patient's exposure")
    question("--target", help="show the share of the patients who attain it")
    question("--summary", action="store_true", help="show the mean, SD and quantiles of the profiles")
    add(
        "--by",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="split by covariates or labels; in bands, as WT=50/80",
    )
    options.add_exposure_times(add)
    add("--mic", nargs="+", metavar="X", help="MICs for the target; as X=WEIGHT, for the cumulative response")
    options.add_model_units(parser)
    options.add_reading(parser)
    options.add_output(parser)
    add("--plot", metavar="FILE", help="also plot the profiles, or the attainment: .png, .svg or .pdf")
    return parser


def _read_job(path: Path) -> dict[str, Any]:
    """Read a job's TOML file, and check its keys."""
    try:
        spec = tomllib.loads(read_text(path))
    except ValueError as error:
        raise PkpredError(f"{path}: {error}") from None
    arguments.table(spec, str(path), ("model", *_TABLES, *_PASSED_ON))
    if "model" not in spec or {"subjects", "population"} <= spec.keys():
        raise PkpredError(
            f"{path}: it needs a model, and may have subjects, the path of a table, or else [population]"
        )
    return spec


def _check_outside_folder(args: Namespace) -> None:
    """Refuse an output or a plot that would be written inside the folder of --folder."""
    if not args.folder:
        return
    for target in (args.output, args.plot):
        if target and Path(os.path.realpath(target)).is_relative_to(os.path.realpath(args.folder)):
            raise PkpredError(f"{target} is inside the simulation's own folder; choose another place")


def _settings(spec: dict[str, Any], args: Namespace) -> dict[str, Any]:
    """Return the keywords of `simulate` that the job's file states, with the command line's in their place."""
    settings = {key: spec[key] for key in _PASSED_ON if key in spec}
    for key in ("patients", "replicates", "seed", "folder", "threads"):
        if getattr(args, key) is not None:
            settings[key] = getattr(args, key)
    if args.model_output is not None:
        settings["output"] = args.model_output
    lapses = dict(arguments.table(spec.get("adherence", {}), "[adherence]", _ADHERENCE))
    if args.missed is not None:
        lapses["missed"] = args.missed
    settings["adherence"] = Adherence(**lapses) if lapses else None
    return settings


def _simulation(args: Namespace) -> Simulation:
    """Return the simulation that the job's file and the options describe."""
    path = Path(args.job)
    spec = _read_job(path)
    values = _values(args.values, spec.get("values"), path.parent)
    subjects: Any = dict(arguments.table(spec.get("population", {}), "[population]"))
    named_files = [spec["model"], spec.get("subjects"), subjects.get("table")]
    value_files = [values] if isinstance(values, Path) else []
    check_outputs(
        args, [path, *value_files, *(path.parent / name for name in named_files if isinstance(name, str))]
    )
    _check_outside_folder(args)
    units = joined_units(spec.get("units"), options.model_units(args))
    model = with_units(as_model(spec["model"], path.parent), units)
    if "subjects" in spec:
        subjects = patient_table(args, path, str(spec["subjects"]), [model])
    elif (table := patient_table(args, path, subjects.get("table"), [model])) is not None:
        subjects["table"] = table
    doses = {
        name: [_regimen(entry, f"[doses] {name}") for entry in arguments.listed(plan)]
        for name, plan in arguments.table(spec.get("doses", {}), "[doses]").items()
    }
    if isinstance(subjects, dict) and not subjects:
        subjects = None
    return simulate(model, subjects, doses or None, values=values, **_settings(spec, args))


def _values(words: list[str] | None, stated: Any, folder: Path) -> Any:
    """Return the ``values`` of `simulate`: numbers by name, or a table's path. --values overrides the job's file."""
    stated = folder / stated if isinstance(stated, str) else stated
    if not words:
        return stated
    if len(words) == 1 and "=" not in words[0]:
        return Path(words[0])
    if isinstance(stated, Path) or not all("=" in word for word in words):
        raise PkpredError("--values: give each as NAME=NUMBER, or else one table, here or in the job's file")
    pairs = [word.partition("=")[::2] for word in words]
    numbers = [(name, options.read_word(options.number, text, f"--values {name}")) for name, text in pairs]
    return {**arguments.table(stated or {}, "[values]"), **options.named(numbers, "--values")}


def _by(words: list[str] | None) -> list[Any]:
    """Return the groups that words such as SEX, WT=50/80 and AGE=quartiles stand for."""
    groups: list[Any] = []
    for word in words or ():
        name, _, cuts = word.partition("=")
        if not cuts:
            groups.append({name: None})
        elif cuts.isalpha():
            groups.append({name: cuts})
        else:
            groups.append({name: options.quantities(cuts.split("/"), "--by", options.number)})
    return groups


def _regimen(entry: Any, place: str) -> Regimen:
    """Return the regimen of an entry in [doses]. One with a rate and no amount is a continuous infusion."""
    keys = (
        "amount",
        "start",
        "every",
        "count",
        "duration",
        "rate",
        "compartment",
        "steady_state",
        "round_to",
    )
    entry = arguments.table(entry, place, keys)
    if "start" not in entry or not entry.keys() & {"amount", "rate"}:
        raise PkpredError(f"{place}: a regimen needs a start, and an amount or else a rate")
    if "amount" in entry:
        return Regimen(**entry)
    arguments.table(entry, place, ("rate", "start", "duration", "compartment", "steady_state"))
    return Regimen.continuous(**entry)


def _mics(words: list[str]) -> Any:
    """Read the words of --mic as a list of MICs, or as MICs with their weights."""
    if not any("=" in word for word in words):
        return options.quantities(words, "--mic")
    if not all("=" in word for word in words):
        raise PkpredError("--mic: give every MIC a weight, as X=WEIGHT, or none")
    values, _, weights = zip(*(word.partition("=") for word in words), strict=True)
    return {
        "values": options.quantities(list(values), "--mic"),
        "weights": options.quantities(list(weights), "--mic", options.number),
    }


def run(args: Namespace) -> None:
    """Simulate the job, and write its profiles, summary, exposures or attainment."""
    if args.mic and not args.target:
        raise PkpredError("--mic is for --target")
    exposure_times = options.exposure_times(args)
    simulation = _simulation(args)
    by = _by(args.by)
    if args.plot and not args.target:
        frames = simulation_data(simulation, by=by)
        write_plot(args.plot, draw_simulation(frames, blank_axes))
    display = simulation.display()
    extra = {}
    if args.target:
        attainment = simulation.attainment(args.target, args.mic and _mics(args.mic), by=by)
        display = attainment.display()
        table = display.table
        extra = {"response": attainment.response.to_dict("records")}
        if args.plot:
            write_plot(args.plot, plot_target_attainment(attainment, ax=blank_axes((6.4, 4.4))))
    elif args.exposure:
        table = simulation.exposure(*args.exposure, by=by, **exposure_times)
    elif args.summary or by:
        table = simulation.summary(by=by, variables=["latent", "measured", *simulation.design.included])
    else:
        table = display.table if args.folder and not args.output else simulation.table()
    shown = None if args.target else table[:_ROWS_SHOWN]
    emit(CommandResult(display.title, table, shown, (), display.findings, display.conditions, extra), args)
