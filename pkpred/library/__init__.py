"""Published models, as TOML files in a folder for each drug."""

from os import PathLike
from pathlib import Path

from pkpred.errors import ModelError, suggest
from pkpred.model import Model

_FOLDER = Path(__file__).parent


def _files() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_FOLDER.glob("*/*.toml"))}


def load_model(source: str | PathLike[str]) -> Model:
    """A model from the library, by a name such as "vancomycin/goti2018", or from a TOML file."""
    if not isinstance(source, str | PathLike):
        raise ModelError(
            f"load_model takes a library name or a path, not {type(source).__name__}; see Model.from_dict"
        )
    files = _files()
    if source in files:
        return Model.from_file(files[str(source)])
    if not Path(source).suffix and not Path(source).exists():
        raise ModelError(f"{str(source)!r} is neither a file nor a library model; {suggest(source, files)}")
    return Model.from_file(source)
