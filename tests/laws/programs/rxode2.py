"""Random models of rxode2, which pkpred and rxode2 itself both solve.

PKPRED_PROGRAM_CACHE names a folder that keeps rxode2's numbers from one run to the next.
"""

import dataclasses
import hashlib
import json
import os
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pkpred as pk
from pkpred.translate.rxode2.model import from_rxode2

from .grammar import Verdict, judge, with_variables
from .rxode2_programs import program_of

REFERENCE = Path(__file__).with_name("rxode2_reference.R")
_BATCH = 100  # programs for one session of R, which slows as it fills


def verdicts(seeds):
    """Return the verdict on the program of each seed."""
    programs = {seed: program_of(seed) for seed in seeds}
    answers = answers_of(programs.values())
    return [
        _verdict(seed, program, answer)
        for (seed, program), answer in zip(programs.items(), answers, strict=True)
    ]


def _verdict(seed, program, answer):
    if "error" in answer and "could not solve" not in answer["error"]:
        return judge(seed, partial(numbers_of, program), None)
    reference = np.array(answer.get("numbers", [np.nan]), float)
    if not np.isfinite(reference).all():
        return Verdict(seed, "invalid", "rxode2 gives no number")
    verdict = judge(seed, partial(numbers_of, program), reference, rtol=1e-4)
    with warnings.catch_warnings(action="ignore"):
        return with_variables(verdict, partial(_inputs, program), answer["variables"], rtol=1e-4)


def answers_of(programs):
    """Return rxode2's ``numbers`` and ``variables``, or its ``error``, for each program."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("PKPRED_PROGRAM_CACHE", scratch))
        folder.mkdir(parents=True, exist_ok=True)
        paths = [_request(program, folder) for program in programs]
        unanswered = [path for path in dict.fromkeys(paths) if not Path(f"{path}.answer").exists()]
        flags = Path(scratch, "Makevars")
        flags.write_text("CFLAGS += -O0\nCPPFLAGS += -U_FORTIFY_SOURCE\n")
        for start in range(0, len(unanswered), _BATCH):
            command = ["Rscript", REFERENCE, *unanswered[start : start + _BATCH]]
            subprocess.run(command, check=True, env={**os.environ, "R_MAKEVARS_USER": str(flags)})
        return [json.loads(Path(f"{path}.answer").read_text()) for path in paths]


def _request(program, folder):
    """Write what the reference needs to a file that is named by its hash, and return the path."""
    request = json.dumps(dataclasses.asdict(program) | {"text": _for_version_5(program.text)})
    path = (
        folder / f"rxode2-{hashlib.sha256(request.encode() + REFERENCE.read_bytes()).hexdigest()[:32]}.json"
    )
    path.write_text(request)
    return path


def _for_version_5(text):
    """Return the code with plogis(x) as expit(x), which later versions of rxode2 make of it by themselves."""
    return text.replace("0.5 + plogis(", "0.5 + expit(")


def _inputs(program):
    """Return the arguments of `predict`, and which rows are levels."""
    rows = pd.DataFrame(program.rows).astype(float)
    is_level = rows.pop("level").to_numpy(bool)
    return from_rxode2(program.text, "random"), rows, program.effects or None, is_level


def numbers_of(program):
    """Return pkpred's predictions; and for a function the size of each level's residual, and omega."""
    model, rows, effects, is_level = _inputs(program)

    def predicted(model):
        with warnings.catch_warnings(action="ignore"):
            return pk.predict(model, rows, effects)["latent"].to_numpy()[is_level]

    if not program.is_function:
        return predicted(model)
    spec = model.to_dict()
    if "outputs" in spec:
        spec["outputs"] = {
            name: x | {"value": _residual(x["value"], x["error"])} for name, x in spec["outputs"].items()
        }
    else:
        spec["concentration"] = _residual(spec["concentration"], spec["error"])
    omegas = [np.array(spec[table]["omega"]) for table in ("random", "occasion") if table in spec]
    omegas = [(np.diag(omega) if omega.ndim == 1 else omega).ravel() for omega in omegas]
    return np.concatenate([predicted(model), predicted(pk.Model.from_dict(spec)), *omegas])


def _residual(value, error):
    """Return a residual of one SD as an expression, by the manual's formulas; times df, if there is one."""
    if "log" in error:
        return f"({value}) * (exp({error['log']}) - 1)"
    additive = error.get("additive", 0)
    growing = f"({error.get('proportional', 0)}) * abs({value}) ** ({error.get('power', 1)})"
    sd = (
        f"{additive} + {growing}"
        if error.get("combine") == "sd"
        else f"sqrt(({additive})**2 + ({growing})**2)"
    )
    return f"({sd}) * ({error.get('df', 1)})"
