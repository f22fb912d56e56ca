"""Models and posteriors from NONMEM's results."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError
from pkpred.inference.posterior import Posterior
from pkpred.io import population
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.reading import RecordsLike, as_records
from pkpred.records import Records
from pkpred.tables.nonmem import (
    POPULATION,
    final_row,
    numbered_table,
    plain_names,
    read_nonmem,
    read_nonmem_draws,
    summary_row,
)
from pkpred.tables.results import File, Files, as_paths, need, subject_rows
from pkpred.translate.nonmem.model import read_control_stream

_STANDARD_ERRORS = -1_000_000_001  # a value of ITERATION
_NOT_ESTIMATED = 1e10  # the standard error of a fixed value
_ETA = re.compile(r"ETA(\d{1,4})")
_VARIANCE = re.compile(r"(?:OMEGA|SIGMA)(\d+)_\1")


def model_from_nonmem(
    model: Model | Mapping[str, Any] | File,
    ext: Files,
    *,
    table: int | None = None,
    uncertainty: str | None = None,
) -> Model:
    """Return a model with the final estimates of a NONMEM run.

    Parameters
    ----------
    model
        A dict or a TOML file whose expressions use THETA(1), ETA(1) and SIGMA(1,1). [random] may be left
        out, or give names to all the ETAs in their order; OMEGA comes from the file.
    ext
        The .ext file; or one for each chain of a Bayesian run, whose draws are then averaged.
    table
        The estimation step. By default the last.
    uncertainty
        Adds the uncertainty of the estimates as random effects, which `fit` integrates over: from "cov",
        the .cov file beside ``ext``; from "se", the standard errors alone; or from Bayesian "draws".
    """
    if uncertainty is not None:
        arguments.choice(uncertainty, "uncertainty", ("cov", "se", "draws"))
    spec = population.read_template(model, plain_names)
    paths = as_paths(ext)
    for text in population.texts(spec, ("error", "outputs")):
        if _VARIANCE.fullmatch(text.strip()):
            raise ModelError(f"{text} is a variance, but an error term is an SD; write sqrt({text})")
    values, covariance, draws = _estimates(paths, table, uncertainty)
    if isinstance(model, str | PathLike) and _is_control_stream(Path(model), spec):
        # Variances between occasions and the shares of a mixture are plain numbers in the model of a control stream.
        spec = population.read_template(read_control_stream(Path(model), (paths[0], values.to_dict())))
    spec.pop("estimates", None)
    words = population.mentioned(spec)
    for name in sorted(words.difference(values.index)):
        if re.match(POPULATION, name):
            raise ModelError(f"the model uses {name}, which is not in {paths[0]}")
    effects = population.listed_effects(spec) or sorted(
        filter(_ETA.fullmatch, words), key=lambda name: int(name[3:])
    )
    numbers = _eta_numbers(effects, values.index, r"OMEGA(\d+)_\1", paths[0])
    omega = pd.DataFrame(_matrix(values, "OMEGA", numbers, paths[0]), effects, effects)
    spreads = {name: (f"OMEGA{i}_{i}", 0.5) for name, i in zip(effects, numbers, strict=True)}
    positive = set(filter(_VARIANCE.fullmatch, values.index))
    estimates = population.Estimates(paths[0], values, omega, spreads, covariance, positive, draws)
    return population.fill(spec, estimates)


def _is_control_stream(path: Path, spec: Mapping[str, Any]) -> bool:
    """Return whether the model ``spec`` was read from a control stream at ``path``, and not from TOML."""
    return path.suffix.lower() != ".toml" and spec.get("conventions") == "nonmem"


def _estimates(
    paths: Sequence[Path], table: int | None, uncertainty: str | None
) -> tuple[pd.Series, pd.DataFrame | None, pd.DataFrame | None]:
    """Return the population values, their covariance and their draws.

    If ``uncertainty`` is None, so are the last two. Otherwise exactly one of them is None.
    """
    if len(paths) > 1 or uncertainty == "draws":
        if uncertainty not in (None, "draws"):
            raise PkpredError('for several chains, uncertainty must be "draws"')
        draws = read_nonmem_draws(paths, table=table).filter(regex=POPULATION)
        need(draws, ["THETA1"], paths[0])
        if len(draws) < 2 or not (draws.abs() < 1e100).all(axis=None):
            raise PkpredError(f"{paths[0]}: the chains need at least two draws, and only finite values")
        return population.means_of(draws), None, draws if uncertainty else None
    path = paths[0]
    number, rows = numbered_table(path, table)
    need(rows, ["ITERATION", "THETA1"], path)
    values = final_row(path, number, rows)
    if uncertainty is None:
        return values, None, None
    description = "the standard errors; did the covariance step succeed?"
    errors = summary_row(path, number, rows, _STANDARD_ERRORS, description)
    errors = errors.where(errors != _NOT_ESTIMATED, 0)
    if uncertainty == "se":
        return values, population.independent(errors), None
    cov_path = path.with_suffix(".cov")
    covariance = numbered_table(cov_path, number)[1]
    for name in errors.index[errors > 0]:
        variance = covariance.at[name, name] if name in covariance.index else 0
        if not np.isclose(np.sqrt(abs(variance)), errors[name], rtol=1e-3, atol=0):
            raise PkpredError(
                f"{cov_path} and {path} give {name} different standard errors; are they of one run?"
            )
    return values, covariance, None


def _eta_numbers(effects: Sequence[str], columns: Sequence[str], pattern: str, path: Path) -> list[int]:
    """Return NONMEM's number for each random effect: from a name such as ETA1, or else from its order."""
    count = sum(bool(re.fullmatch(pattern, name)) for name in columns)
    numbers = [int(match[1]) for name in effects if (match := _ETA.fullmatch(name))]
    if len(numbers) < len(effects):
        if numbers or len(effects) != count:
            raise ModelError(
                f"the model's random effects are {', '.join(effects)}, and {path} has {count} ETAs; "
                "name all of them in NONMEM's order, or use only names such as ETA(1)"
            )
        return list(range(1, count + 1))
    for number in numbers:
        if not 1 <= number <= count:
            raise ModelError(f"the model uses ETA{number}, but {path} has {count} ETAs")
    return numbers


def _matrix(row: pd.Series, stem: str, numbers: Sequence[int], path: Path) -> np.ndarray:
    """Return a symmetric matrix from the columns of its lower triangle, such as OMEGA2_1."""
    names = [f"{stem}{max(i, j)}_{min(i, j)}" for i in numbers for j in numbers]
    return need(row.to_frame().T, names, path).to_numpy(float).reshape(len(numbers), len(numbers))


def posterior_from_nonmem(
    model: ModelLike,
    records: RecordsLike,
    path: Files,
    *,
    table: int | None = None,
    draws: int = 4000,
    seed: int | None = None,
) -> Posterior:
    """Return NONMEM's posterior for the one subject of ``records``.

    Parameters
    ----------
    path
        A .phi file, which gives a normal approximation; or a .iph file for each chain, whose draws bind
        the ETAs together with the THETAs and SIGMAs of the same iteration.
    table
        The estimation step. By default the last.
    draws, seed
        For the normal approximation.
    """
    model = as_model(model)
    records = as_records(records, model.needed_columns)
    paths = as_paths(path)
    if len(paths) > 1 or paths[0].suffix.lower() == ".iph":
        return _from_chains(model, records, paths, table)
    phi = paths[0]
    population.check_conditional(model, phi)
    rows = subject_rows(read_nonmem(phi, table=table), records.ids, phi)
    if len(rows) > 1:
        raise PkpredError(f"{phi} has {len(rows)} rows for subject {records.ids[0]}; a .phi file needs one")
    centre, spread = ("PHI", "PHC") if "PHI1" in rows else ("ETA", "ETC")
    numbers = _eta_numbers(model.random.names, rows.columns, centre + r"\d+", phi)
    mean = need(rows, [f"{centre}{i}" for i in numbers], phi).to_numpy(float)[0]
    cov = _matrix(rows.iloc[0], spread, numbers, phi)
    if not cov.any():
        raise PkpredError(
            f"{phi} has no covariance for subject {records.ids[0]}: {spread} is 0, as after NUTS or for a "
            "subject without levels; use the .iph files, or fit"
        )
    if centre == "PHI":
        mean = mean - _mus(model, records, numbers, phi)
    return Posterior.from_normal(model, records, mean, cov, draws, seed)


def _mus(model: Model, records: Records, numbers: Sequence[int], phi: Path) -> np.ndarray:
    """Return the subject's MU for each ETA, from the model's own parameters."""
    typical = Posterior.from_draws(model, records, {name: [0.0] for name in model.random.names})
    parameters = typical.draws(parameters=True)
    for i in numbers:
        if f"MU_{i}" not in parameters:
            raise ModelError(
                f"{phi} holds PHI, which is MU + ETA, so the model needs the parameter MU_{i} as in the "
                f"control stream; write MU_{i} = 0 if ETA({i}) has no MU"
            )
    return parameters[[f"MU_{i}" for i in numbers]].to_numpy()[0]


def _from_chains(model: Model, records: Records, paths: Sequence[Path], table: int | None) -> Posterior:
    """Return the posterior whose draws are a subject's ETAs in .iph files, with the population values of each."""
    population.check_no_occasions(model, paths[0])
    rows = subject_rows(read_nonmem_draws(paths, table=table), records.ids, paths[0])
    effects = population.subject_effects(model)
    numbers = _eta_numbers(effects, rows.columns, r"ETA\d+", paths[0])
    shared = [name for name in rows.filter(regex=POPULATION) if name in model.parameters]
    if not any(name.startswith("THETA") for name in shared) and rows.filter(like="THETA").nunique().max() > 1:
        raise ModelError(
            f"each ETA in {paths[0]} goes with the THETAs of its iteration, but the model has no parameters "
            "named THETA1 and so on; make it with model_from_nonmem"
        )
    etas = need(rows, [f"ETA{i}" for i in numbers], paths[0]).set_axis(effects, axis=1)
    return Posterior.from_draws(model, records, pd.concat([rows[["chain", *shared]], etas], axis=1))
