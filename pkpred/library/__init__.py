"""Published models belong here, as TOML files in a folder for each drug, beside worked examples of equations.

This module finds a model by its name, its path or its dict.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pkpred.errors import ModelError, suggest
from pkpred.model import Model
from pkpred.model.stated_units import each_with_units, with_units

ModelLike: TypeAlias = Model | str | PathLike[str] | Mapping[str, Any]
"""A model, its name in the library, its path or its dict."""

ADAPTED = " (adapted)"  # follows the name of the source in that of an adapted model

_FOLDER = Path(__file__).parent
_from_library = cache(Model.from_file)


@cache
def _files() -> dict[str, Path]:
    """Return the path of each model in the library by its name, such as "vancomycin/goti2018"."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_FOLDER.glob("*/*.toml"))}


def load_model(source: str | PathLike[str], *, units: Mapping[str, str] | None = None) -> Model:
    """Load a model from the library, by a name such as "vancomycin/goti2018", or from a file.

    A file is TOML, or by its suffix a NONMEM control stream (.mod, .ctl), an mrgsolve model (.cpp), or an rxode2
    or nlmixr2 model (.R). Those are parsed and never run; see docs/reference/other-programs.md.

    ``units`` states those that the source does not, as in ``{"time": "day", "amount": "mg", "WT": "kg"}``. Its keys
    are "time", "amount", "concentration", and the names of covariates and outputs.
    """
    return with_units(_read_model(source), units)


def _read_model(source: str | PathLike[str]) -> Model:
    """Return the model with this name in the library, or read it from a file in the language that its suffix says."""
    if not isinstance(source, str | PathLike):
        raise ModelError(
            f"load_model takes a library name or a path, not {type(source).__name__}; see Model.from_dict"
        )
    files = _files()
    if source in files:
        return _from_library(files[str(source)])
    if not Path(source).suffix and not Path(source).exists():
        raise ModelError(f"{str(source)!r} is neither a file nor a library model; {suggest(source, files)}")
    from pkpred.translate import READERS  # slow to import, and not needed for the library

    return READERS.get(Path(source).suffix.lower(), Model.from_file)(Path(source))


def original_of(model: Model) -> Model:
    """Return the library's model of which this one is a copy, or else the model itself.

    A copy, such as the one in a stored posterior, has the original's name, units and names of covariates. An
    adapted model is a copy too.
    """
    name = model.name.partition(ADAPTED)[0]
    if name not in _files():
        return model
    original = _from_library(_files()[name])
    is_copy = original.units == model.units and original.covariates.keys() == model.covariates.keys()
    return original if is_copy else model


def load_models(sources: Sequence[str], units: Mapping[str, str] | None) -> list[Model]:
    """Load several models, and state the same ``units`` for all of them."""
    return each_with_units([_read_model(source) for source in sources], units)


def as_model(source: ModelLike, base: Path = Path()) -> Model:
    """Return a `Model` from itself, its name in the library, its dict, or its path from ``base``."""
    if isinstance(source, Model):
        return source
    if isinstance(source, Mapping):
        return Model.from_dict(source)
    if not isinstance(source, str | PathLike):
        raise ModelError(f"model is {type(source).__name__}; give a Model, a library name, a path or a dict")
    return load_model(base / source if Path(source).suffix else source)


def as_models(models: ModelLike | Sequence[ModelLike]) -> list[Model]:
    """Return one model or a list of them, each in any form that `as_model` takes, as a list of `Model`."""
    sources: Any = models if isinstance(models, list | tuple) and models else [models]
    return list(map(as_model, sources))


def list_models() -> pd.DataFrame:
    """Return a table with a row for each published model of the library.

    The columns are text: ``name``, which `load_model` takes, ``drug``, ``description``, ``structure``,
    ``covariates`` with their units, ``unit`` of the concentration, the names of its ``targets``,
    ``population``, ``citation``, and how its constants were ``checked``.
    """
    rows = []
    for name, path in _files().items():
        if path.parent.name == "examples":
            continue
        model = Model.from_file(path)
        covariates = (
            f"{key} ({covariate.unit})" if covariate.unit else key
            for key, covariate in model.covariates.items()
        )
        rows.append(
            {
                "name": name,
                "drug": path.parent.name,
                "description": model.about["description"],
                "structure": model.structure.describe() if model.structure else "equations",
                "covariates": ", ".join(covariates),
                "unit": model.outputs[0].unit,
                "targets": ", ".join(model.targets),
                **{key: model.about[key] for key in ("population", "citation", "checked")},
            }
        )
    return pd.DataFrame(rows)
