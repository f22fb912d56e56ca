"""One arm of a trial, read from its table and checked."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pkpred import arguments, limits
from pkpred.dosing.criteria import outputs_of
from pkpred.dosing.search_arguments import read_cycles
from pkpred.dosing.target import Target, as_target
from pkpred.dosing.target_text import COURSE
from pkpred.engine.compiler import compile_model
from pkpred.errors import PkpredError, suggest
from pkpred.forecasting.adherence import Adherence
from pkpred.inference.drifting import with_drift
from pkpred.inference.likelihood import prior_names
from pkpred.inference.samplers import resolve_draws
from pkpred.model import Model
from pkpred.model.stated_units import each_with_units
from pkpred.population.population import (
    Population,
    evaluate_expression,
)
from pkpred.quantities import Units, quantity_of
from pkpred.records import Regimen
from pkpred.records.cycles import Turns, mean_of, plain_turns, read_turns
from pkpred.running.batches import check_plans
from pkpred.trials.amounts import Amount, read_amount, read_dose, texts_in
from pkpred.trials.course import (
    MOST_VALUES,
    AtDose,
    Route,
    When,
    check_due,
    plain_times,
    read_count,
    read_times,
)
from pkpred.trials.grid import read_factors
from pkpred.units import is_same

FITTED_RULES = ("mode", "probability")
RULES = ("fixed", *FITTED_RULES)
ARM_KEYS = (
    *("rule", "model", "true_model", "output", "draws", "target", "start", "reviews", "samples"),
    *("amounts", "intervals", "duration", "compartment", "adherence", "time_sd", "drift"),
    *("covariate_samples", "units", "fit", "round_to"),
)
_TIMES = {
    "reviews",
    "next_review",
    "samples",
    "covariate_samples",
    "intervals",
    "every",
    "duration",
    "time_sd",
}
_AMOUNTS = {"amounts", "amount", "loading", "round_to"}


@dataclass(frozen=True, eq=False)
class Arm:
    """One way of treating the patients. docs/reference/studies.md gives the meaning of each setting.

    ``rule`` is one of RULES, a function, or the name of a function that `run_study` will be given.
    """

    rule: str | Callable[[dict[str, Any]], Any]
    model: Model
    true_model: Model
    output: str | None
    draws: int
    target: Target
    start: Mapping[str, Any]
    reviews: list[When]
    samples: list[When]
    covariate_samples: Mapping[str, list[When]]
    amounts: list[Amount]
    intervals: list[Turns]
    duration: float | str | None
    compartment: str | int | None
    adherence: Adherence | None
    time_sd: float
    drift: float | str | None
    factors: Mapping[str, float | str]
    fit: bool = True
    round_to: float | None = None

    @property
    def review_times(self) -> list[float]:
        """The times of the reviews that are not tied to doses."""
        return [when for when in self.reviews if not isinstance(when, AtDose)]

    @property
    def route(self) -> Route:
        return Route(self.duration, None, self.compartment)

    @property
    def stated_amounts(self) -> list[Any]:
        """The entries of ``start`` and ``amounts``, any of which may follow from covariates."""
        return [*self.start.values(), *self.amounts]

    @property
    def judges_whole_course(self) -> bool:
        return any(part.window == COURSE for part in (self.target, *self.target.constraints))

    def to_dict(self) -> dict[str, Any]:
        """Return the arm's table as plain data, without the settings that are left out."""
        covariate_samples = {name: plain_times(times) for name, times in self.covariate_samples.items()}
        plain = {
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)},
            "model": self.model.to_dict(),
            "true_model": self.true_model.to_dict(),
            "target": self.target.to_dict(),
            "start": {key: plain_turns(value) for key, value in self.start.items()} or None,
            "amounts": list(map(plain_turns, self.amounts)),
            "intervals": list(map(plain_turns, self.intervals)),
            "reviews": plain_times(self.reviews),
            "samples": plain_times(self.samples),
            "covariate_samples": covariate_samples or None,
            "factors": dict(self.factors) or None,
            "fit": None if self.fit else False,
            "adherence": self.adherence and dataclasses.asdict(self.adherence),
        }
        return {key: value for key, value in plain.items() if value is not None}


def stated_keys(table: Any, place: str, keys: tuple[str, ...]) -> dict[str, Any]:
    """Check that a table has only these ``keys``, and return its entries. One that is None counts as left out."""
    return {key: value for key, value in arguments.table(table, place, keys).items() if value is not None}


def _checked_choices(choices: list[Any], entry: Any, name: str) -> list[Any]:
    """Check the amounts or intervals that a rule may choose, as read from ``entry``. Numbers go in rising order."""
    limits.check(len(choices), MOST_VALUES, name)
    if len(set(choices)) < len(arguments.listed(entry)):
        raise PkpredError(f"{name} has the same value twice")
    return choices if texts_in(choices) else sorted(choices, key=mean_of)


def read_covariate_samples(entry: Any, place: str = "covariate_samples") -> dict[str, list[When]]:
    """Return when each covariate is measured, by its name in upper case."""
    return {
        name.upper(): read_times(times, f"{place}: {name}")
        for name, times in arguments.table(entry, place).items()
    }


def check_changing(names: Iterable[str], changing: list[str], place: str) -> None:
    """Refuse any of the ``names`` that is not a covariate that changes."""
    for name in names:
        if name not in changing:
            others = suggest(name, changing) if changing else "none does"
            raise PkpredError(f"{place}: {name} is not a covariate that changes; {others}")


def check_measurable(arm: Arm) -> None:
    """Refuse samples that are to be fitted but have no error model. Without a fit, they are taken exactly."""
    if not arm.fit:
        return
    for model in (arm.model.reporting([arm.output]), arm.true_model.reporting([arm.output])):
        if not compile_model(model, prior_names(model)).outputs[model.output_index(arm.output)].measurable:
            raise PkpredError(
                f"samples need an error model; add [error] to {model.name}, or set fit = false for exact samples"
            )


def _read_start(entry: Any) -> dict[str, Any]:
    """Return an arm's checked table ``start``, which is its first regimen."""
    start = stated_keys(entry, "start", ("amount", "every", "loading", "round_to", "count"))
    if start and not {"amount", "every"} <= start.keys():
        raise PkpredError("start needs amount and every")
    for key, value in start.items():
        place = f"start: {key}"
        if key == "every":
            start[key] = read_turns(value, place, 1e-9)
        elif key == "round_to":
            start[key] = arguments.between(value, place, 1e-9)
        elif key == "count":
            start[key] = read_count(value, place)
        else:
            start[key] = read_amount(value, place) if key == "amount" else read_dose(value, place)
    return dict(sorted(start.items()))


def in_units(spec: Mapping[str, Any], units: Units, place: str = "") -> dict[str, Any]:
    """Return an arm's table, that of its start or a rule's answer, with numbers for its quantities."""
    converted = {key: units.lengths(spec[key], place + key) for key in spec.keys() & _TIMES}
    converted |= {key: units.amounts(spec[key], place + key) for key in spec.keys() & _AMOUNTS}
    if isinstance(spec.get("start"), Mapping):
        converted["start"] = in_units(spec["start"], units)
    return {**spec, **converted}


def read_arm(spec: Mapping[str, Any], load: Callable[[Any], Model]) -> Arm:
    """Return the checked arm that a table states. ``load`` makes a model from its name, path or table."""
    for key in ("rule", "model", "target"):
        if key not in spec:
            raise PkpredError(f"it needs a {key}, of its own or of the study's")
    sources = [spec["model"]] if spec["true_model"] is None else [spec["model"], spec["true_model"]]
    models = each_with_units([load(source) for source in sources], spec.get("units"))
    model = models[0]
    spec = in_units(spec, model.units)
    rule = spec["rule"]
    start = _read_start(spec.get("start", {}))
    if not (isinstance(rule, str) or callable(rule)):
        raise PkpredError(f"rule is {rule!r}; choose from {', '.join(RULES)}, or give a function or its name")
    adherence = spec.get("adherence")
    if adherence is not None and not isinstance(adherence, Adherence):
        fields = stated_keys(adherence, "adherence", ("missed", "late", "delay", "size_sd"))
        adherence = Adherence(**fields) if fields else None
    route = Regimen(1, start=0, duration=spec.get("duration"), compartment=spec.get("compartment"))
    amounts = arguments.listed(spec.get("amounts", []))
    limits.check(len(amounts), MOST_VALUES, "amounts")
    intervals = spec.get("intervals", [start["every"]] if start else [])
    arm = Arm(
        rule=rule,
        model=model,
        true_model=models[-1],
        output=spec.get("output"),
        draws=resolve_draws(model, spec.get("draws")),
        target=as_target(spec["target"], model, default_output=spec.get("output")),
        start=start,
        reviews=read_times(spec.get("reviews", []), "reviews", reviews=True),
        samples=read_times(spec.get("samples", []), "samples"),
        covariate_samples=read_covariate_samples(spec.get("covariate_samples", {})),
        amounts=_checked_choices([read_amount(amount, "amounts") for amount in amounts], amounts, "amounts"),
        intervals=_checked_choices(read_cycles(intervals, "intervals"), intervals, "intervals"),
        duration=route.duration,
        compartment=route.compartment,
        adherence=adherence and adherence.in_units(model.units),
        time_sd=arguments.between(spec.get("time_sd", 0), "time_sd", 0),
        drift=spec.get("drift"),
        factors=read_factors(spec.get("factors", {}), ARM_KEYS),
        fit=arguments.flag(spec.get("fit", True), "fit"),
        round_to=arguments.between(spec["round_to"], "round_to", 1e-9) if "round_to" in spec else None,
    )
    with_drift([model], arm.drift)
    _check_dosing(arm)
    _check_models(arm)
    _check_target(arm)
    return arm


def _check_dosing(arm: Arm) -> None:
    """Refuse an arm whose first regimen, reviews and choices do not suit its rule or one another."""
    if not arm.start and (arm.rule == "fixed" or 0 not in arm.reviews):
        otherwise = "" if arm.rule == "fixed" else ", or a review at 0 for the rule to choose it"
        raise PkpredError(
            f"it needs a first regimen, such as start = {{ amount = 1000, every = 12 }}{otherwise}"
        )
    if not arm.intervals:
        raise PkpredError("it needs intervals, the times between doses that the rule may choose")
    if arm.rule != "fixed" and not arm.reviews:
        raise PkpredError("it needs reviews, the times at which the rule chooses a regimen")
    if "loading" in arm.start and 0 in arm.reviews:
        raise PkpredError("a review at 0 chooses the first dose, so start cannot have a loading dose")
    if any(arm.review_times) and arm.review_times != arm.reviews:
        raise PkpredError("reviews after time 0 must be all at times, or all at doses")
    for review in arm.review_times if arm.start else ():
        check_due(review, arm.start["every"], 0, "start", arm.start.get("count"))
    if arm.rule in FITTED_RULES:
        if not arm.fit:
            raise PkpredError(
                f"the rule {arm.rule} needs a fit, but fit is false; set fit = true, or use the rule fixed or your own"
            )
        if not any(arm.amounts):
            raise PkpredError("it needs amounts, the doses that the rule may choose")
        limits.check(len(arm.amounts) * len(arm.intervals), MOST_VALUES, "amounts × intervals")
        for every, (earlier, review) in itertools.product(
            arm.intervals, itertools.pairwise(arm.review_times)
        ):
            check_due(review, every, earlier, "intervals")


def _check_models(arm: Arm) -> None:
    """Refuse models that cannot serve the arm's route, samples or rule, or that differ in their units."""
    units = []
    for model in (arm.model, arm.true_model):
        units.append((model.units.time, model.units.amount, model.output_named(arm.output).unit))
        check_plans(model, None, [(Regimen(1, start=0.0, **arm.route._asdict()),)])
    if arm.samples:
        check_measurable(arm)
    if not all(map(is_same, *units)):
        fitted, true = (", ".join(unit or "an unknown unit" for unit in model_units) for model_units in units)
        raise PkpredError(f"model is in {fitted}, but true_model in {true}")
    if arm.rule == "mode" and arm.drift == "auto":
        raise PkpredError(
            "an average over drifts has no mode; give drift a number, or use the rule probability"
        )
    if arm.rule == "mode" and arm.model.support.names:
        raise PkpredError("a prior of support points has no mode; use the rule probability")


def check_own_model(arm: Arm) -> None:
    """Refuse an arm that names a model to fit, but makes no fits.

    That model would pass for the patients' while changing nothing.
    """
    if not arm.fit and arm.model.to_dict() != arm.true_model.to_dict():
        raise PkpredError(
            "with fit = false its model would have no effect, since its patients follow the study's; "
            "give it as true_model, or leave it out"
        )


def _check_target(arm: Arm) -> None:
    """Refuse a target that the arm's patients cannot be judged on."""
    may_count_at_once = 0 in arm.reviews and arm.rule not in RULES
    if arm.judges_whole_course and "count" not in arm.start and not may_count_at_once:
        raise PkpredError(
            "target: the doses have no end, so there is no whole course; give start a count, or give a window"
        )
    for part in (arm.target, *arm.target.constraints):
        window = arm.target.window if part.window is None else part.window
        if part.measure == "measured":
            raise PkpredError("target: a trial is judged on true exposure, so write latent for measured")
        if arm.adherence and not isinstance(window, tuple) and window != COURSE and part.at in (None, "end"):
            raise PkpredError(
                "target: with imperfect adherence there is no steady state; give a window, as in "
                "'AUC24 in 400-600 over 24-48 from start'"
            )


def check_covariates(name: str, arm: Arm, population: Population) -> None:
    """Refuse an arm that needs covariates which the population lacks, or which do not change as it supposes."""
    for model in (arm.model, arm.true_model):
        reporting = model.reporting([arm.output, *outputs_of(arm.target)])
        for needed in compile_model(reporting, prior_names(model)).covariates:
            if needed.upper() not in population.names:
                raise PkpredError(
                    f"arm {name}: model {model.name} needs {needed}; add it to [population.covariates]"
                )
    check_changing(arm.covariate_samples, population.changing, f"arm {name}: covariate_samples")
    if arm.judges_whole_course and population.step:
        raise PkpredError(
            f"arm {name}: target: covariates that follow t change for ever, so a whole course has no end; give a window"
        )
    stated = {f"start: {key}": [value] for key, value in arm.start.items()} | {"amounts": arm.amounts}
    for key, amounts in stated.items():
        for text in (text for text in texts_in(amounts) if not quantity_of(text)):
            evaluate_expression(text, dict.fromkeys(population.names, 1.0), 1, f"arm {name}: {key}")
