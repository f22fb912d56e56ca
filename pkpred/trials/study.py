"""The study file: its tables, read and checked."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pkpred import arguments, limits
from pkpred.adaptation.adapt import Adaptation
from pkpred.engine import random
from pkpred.errors import PkpredError, plain_text
from pkpred.library import as_model
from pkpred.model import Model
from pkpred.model.stated_units import joined_units
from pkpred.population.effects import check_unbound
from pkpred.population.population import (
    Population,
    covariate_units,
    names_read_by,
    patient_count,
)
from pkpred.text import read_text
from pkpred.trials.arm import ARM_KEYS, Arm, check_covariates, check_own_model, read_arm, stated_keys
from pkpred.trials.course import MOST_VALUES
from pkpred.trials.grid import crossed
from pkpred.units import is_same

FORMAT = 1
_SHARED = ("format", "name", "description", "patients", "replicates", "seed", "population", "arms", "grid")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A simulated trial. Made by `load_study` or `Study.from_dict`; docs/reference/studies.md gives the tables."""

    name: str
    description: str
    patients: int
    seed: int
    population: Population
    arms: Mapping[str, Arm]
    replicates: int | None = None

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any], *, base: str | os.PathLike[str] = "") -> "Study":
        """Make a study from a dict shaped like the study file. Paths in it start from the folder ``base``."""
        spec = stated_keys(spec, "study", (*_SHARED, *ARM_KEYS))
        if spec.get("format", FORMAT) != FORMAT:
            raise PkpredError(f"the study has format {spec['format']!r}; this pkpred reads format {FORMAT}")
        tables: Mapping[str, Any] = {
            name: stated_keys(table, f"[arms.{name}]", (*ARM_KEYS, "factors"))
            for name, table in arguments.table(spec.get("arms", {}), "[arms]").items()
        }
        if arguments.table(spec.get("grid", {}), "[grid]"):
            tables = crossed(spec, tables, ARM_KEYS)
        arms = {}
        loaded = dict[Any, Model]()
        if not tables or "patients" not in spec:
            wanted = (
                "patients, their number" if tables else 'an arm, such as [arms.usual] with rule = "fixed"'
            )
            raise PkpredError(f"a study needs {wanted}")
        limits.check(len(tables), MOST_VALUES, "arms")

        def load(source: Any) -> Model:
            if isinstance(source, Adaptation):
                return source.model
            key = source if isinstance(source, str) else id(source)
            if key not in loaded:
                loaded[key] = as_model(source, Path(base))
            return loaded[key]

        for name, settings in tables.items():
            try:
                units = joined_units(spec.get("units"), settings.get("units"))
                # An arm that fits another model still treats the study's patients.
                arms[name] = read_arm(
                    {"true_model": spec.get("model"), **spec, **settings, "units": units}, load
                )
                if "model" in settings and "true_model" not in settings:
                    check_own_model(arms[name])
            except PkpredError as error:
                raise error.within(f"arm {name}") from None
        if len({tuple(arm.factors) for arm in arms.values()}) > 1:
            raise PkpredError("every arm must have the same factors")
        time_units = [arm.true_model.units.time for arm in arms.values()]
        population = Population.from_dict(
            spec.get("population", {}), _units(arms), Path(base), time_unit=time_units[0]
        )
        if population.changing and not all(is_same(unit, time_units[0]) for unit in time_units):
            raise PkpredError("covariates change with time, so the models of all arms need one unit of time")
        for name, arm in arms.items():
            check_covariates(name, arm, population)
        amounts = [amount for arm in arms.values() for amount in arm.stated_amounts]
        sampled = [name for arm in arms.values() for name in arm.covariate_samples]
        used = {*population.keep, *sampled, *names_read_by([*amounts, *population.covariates.values()])}
        for arm in arms.values():
            check_unbound(arm.true_model, [name for name in population.unread if name not in used])
        texts = (str(spec.get("name", "study")), str(spec.get("description", "")))
        return cls(
            *texts,
            patient_count(spec["patients"]),
            random.resolve_seed(spec.get("seed", 1)),
            population.only([*_units(arms), *sampled], amounts),
            arms,
            arguments.whole(spec["replicates"], "replicates") if "replicates" in spec else None,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the dict that `from_dict` takes, with models and tables written out and every arm in full."""
        return {
            "format": FORMAT,
            "name": self.name,
            "description": self.description,
            "patients": self.patients,
            **({"replicates": self.replicates} if self.replicates else {}),
            "seed": str(self.seed),
            "population": self.population.to_dict(),
            "arms": {name: arm.to_dict() for name, arm in self.arms.items()},
        }

    @property
    def units(self) -> dict[str, str]:
        """The unit of each covariate: that of the true model, or else of the fitted one."""
        return _units(self.arms)

    def __repr__(self) -> str:
        lines = [
            f"  {name}: rule {getattr(arm.rule, '__name__', arm.rule)}; "
            f"fits {arm.model.name if arm.fit else 'nothing'}; truth {arm.true_model.name}; target {arm.target}"
            for name, arm in self.arms.items()
        ]
        repeated = f"{self.replicates:,} replicates of " if self.replicates else ""
        title = f"Study {self.name}: {repeated}{self.patients:,} patients, seed {self.seed}"
        return "\n".join(map(plain_text, [title, *lines]))


def load_study(path: str | os.PathLike[str], *, units: Mapping[str, str] | None = None) -> Study:
    """Read a study from a TOML file. Paths in it start from the file's folder.

    ``units`` is as in `load_model`, for every model of the study. The file may state them too.
    """
    if not isinstance(path, str | os.PathLike):
        raise PkpredError(f"load_study takes a path, not {type(path).__name__}; see Study.from_dict")
    try:
        spec = tomllib.loads(read_text(path))
        spec["units"] = joined_units(spec.get("units"), units)
        return Study.from_dict({"name": Path(path).stem, **spec}, base=Path(path).parent)
    except PkpredError as error:
        raise error.within(path) from None
    except (OSError, ValueError, RecursionError) as error:
        raise PkpredError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _units(arms: Mapping[str, Arm]) -> dict[str, str]:
    return covariate_units(
        [*(arm.true_model for arm in arms.values()), *(arm.model for arm in arms.values())]
    )
