"""$NMEXT and $NMXML, which take the estimates of a NONMEM run. Both are read from the run's .ext file."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pkpred.tables.nonmem import final_row, numbered_table
from pkpred.translate.mrgsolve.blocks import Block, r_words
from pkpred.translate.mrgsolve.declared import Declared
from pkpred.translate.nonmem.parameters import entry
from pkpred.translate.nonmem.stream import first_file
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import refusal

_OPTIONS = "path run project root theta omega sigma tname oname sname olabels slabels read_fun"
_IN_R = "in R, pass the compiled model to pk_model"


def add_results(declared: Declared, block: Block, model: Path) -> None:
    """Add to ``declared`` the THETAs, OMEGA and SIGMA of the run that a block names, as far as it asks for them."""
    settings = block.settings()
    if unknown := sorted(settings.keys() - _OPTIONS.split()):
        raise refusal(block.line, f"the option {unknown[0][:40]} of ${block.name} is not supported; {_IN_R}")

    def is_wanted(kind: str) -> bool:
        stated = dataclasses.replace(block, options={kind: _words(settings.get(kind)) or ["TRUE"]})
        return f"{kind[0]}name" in settings or stated.is_on(kind)

    path = _ext_file(settings, block, model)
    values = final_row(path, *numbered_table(path, None))
    if not (values.abs() < 1e100).all():
        raise refusal(block.line, f"{path} has a final estimate that is not finite")
    if is_wanted("theta"):
        thetas = values.filter(like="THETA")
        names = _words(settings.get("tname")) or ["THETA"]
        if len(names) != len(thetas) or names == ["THETA"]:
            names = [str(name).replace("THETA", "".join(names)) for name in thetas.index]
        declared.put(declared.parameters, zip(names, thetas.tolist(), strict=True), block)
    for kind, matrix in (("omega", declared.omega), ("sigma", declared.sigma)):
        if is_wanted(kind):
            size = sum(bool(re.fullmatch(rf"{kind.upper()}(\d+)_\1", name)) for name in values.index)
            labels = _words(settings.get(f"{kind[0]}labels")) or [""] * size
            if len(labels) != size:
                raise refusal(block.line, f"the run's {kind.upper()} has {size} effects, not {len(labels)}")
            numbers = range(1, size + 1)
            cells = [values.get(entry(kind.upper(), i, j), 0.0) for i in numbers for j in numbers]
            matrix.blocks.append(np.reshape(cells, (size, size)))
            matrix.labels += [label.strip(".") for label in labels]


def _words(node: Syntax | None) -> list[str]:
    """Return the texts or numbers of an option, which may be within c() or file.path()."""
    return r_words(node, "file.path", _IN_R) if node else []


def _ext_file(settings: Mapping[str, Syntax], block: Block, model: Path) -> Path:
    """Return the .ext file of the run that a block's settings name. ``model`` is the path of the mrgsolve file."""
    run = "".join(_words(settings.get("run"))).replace("@cppstem", model.stem)
    project = settings.get("project")
    if "path" in settings:
        named = Path(*_words(settings["path"]))
    elif project and project.is_call("system.file"):  # a folder of the package whose models/ has the file
        named = Path("..", *(part.text for part in project.parts if part.kind == "text"), run, run)
    else:
        named = Path(*_words(project), run, run)
    named = named.parent / (re.sub(r"\.(xml|ext)$", "", named.name) + ".ext")
    folder = Path() if _words(settings.get("root")) == ["working"] else model.parent
    if path := first_file(folder / named):
        return path
    raise refusal(block.line, f"${block.name} needs the run's results, and {folder / named} is not there")
