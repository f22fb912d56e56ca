"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import contextlib
import datetime as dt
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pkpred import arguments
from pkpred.arguments import Numbers, Time
from pkpred.display import plain_lines
from pkpred.dosing.comparison import Comparison
from pkpred.dosing.sampling_time import sampling_sentence
from pkpred.dosing.target import Target, TargetLike
from pkpred.dosing.timing import TimeBelow, fall_sentence
from pkpred.errors import PkpredError, require
from pkpred.files import write_atomically
from pkpred.forecasting.forecast import Forecast
from pkpred.library.writing import toml_text
from pkpred.report import advice, content, data, patient
from pkpred.report.canvas import blank_axes
from pkpred.report.data.attainment import check_comparison
from pkpred.report.data.curves import (
    check_forecast,
    forecast_title,
    future_start,
    plotted_target,
    target_bounds,
)
from pkpred.report.data.drift import changing_parameters
from pkpred.report.data.pictured import Reported, forecast_of
from pkpred.report.forecast_plot import draw_forecast
from pkpred.report.plots import draw_distribution, draw_drift, draw_plug_in, draw_posterior
from pkpred.report.probability_plots import draw_attainment
from pkpred.report.wording import with_dots
from pkpred.version import VERSION

_WIDE = 8.2  # inches
_NARROW = 4.3  # inches; a phone shows the narrow form, whose text stays legible
_STYLE = {
    "svg.hashsalt": "pkpred",
    "figure.dpi": 72,
    "figure.subplot.right": 1,
    "axes.titley": 1,  # which spares a search for its place
}
_LOST = 0.05  # of the peak; a target that is lower needs a logarithmic axis
_MOST_PARAMETERS = 2  # that are plotted over time; the table has them all


@dataclass(frozen=True)
class _Plot:
    """A picture of the page. ``image`` is a data URI, and ``narrow`` is that of its form for phones, if it has one."""

    title: str
    caption: str
    image: str
    narrow: str = ""


def _image(draw: Callable[..., Any], frames: data.Frames, size: tuple[float, float]) -> str:
    """Draw some frames at a size in inches, and return the picture as a data URI.

    An SVG image, unlike inline SVG, can neither restyle the page nor run anything.
    """
    with require("matplotlib.style", "report").context(["default", _STYLE]):
        from pkpred.report.svg import cropped_svg

        ax = draw(frames, blank_axes(size, layout=None))
        ax.set_title("")  # the caption has it, where it can wrap
        svg = cropped_svg(ax)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _plot(draw: Callable[..., Any], frames: data.Frames, caption: str = "", height: float = 3.3) -> _Plot:
    """Return a narrow plot of some frames, with its title at the start of its caption."""
    title = frames["labels"]["title"][0]
    return _Plot(title, f"{title}. {caption}", _image(draw, frames, (_NARROW, height)))


def _forecast_plot(forecast: Forecast, frames: data.Frames, log: bool | None) -> _Plot:
    """Return the forecast's plot in two widths. By default its axis is logarithmic if the target would be lost."""
    if log is None:
        aim = frames["target"][["lower", "upper"]].max(axis=None)
        log = bool(0 < aim < _LOST * frames["curve"]["median"].max())
    draw = partial(draw_forecast, log=log)
    caption = []
    if forecast.scenario:
        caption.append(f"Doses: {forecast.conditions['doses']}.")
    if len(frames["population"]):
        caption.append(
            "The population is all patients with these covariates and doses, before any level is known."
        )
    images = (_image(draw, frames, size) for size in ((_WIDE, 4.4), (_NARROW, 3.8)))
    return _Plot(frames["labels"]["title"][0], " ".join(caption), *images)


def _statistical_plots(
    forecast: Forecast, comparison: Comparison | None, bounds: content.Bounds, start: Any
) -> list[_Plot]:
    """Return the plots of attainment, the predictive distribution, the posterior and the plug-in, as far as they
    apply.
    """
    lower, upper = bounds
    tails = data.distribution_data(forecast, above=upper, below=None if lower == upper else lower)
    plots = [] if comparison is None else [_plot(draw_attainment, data.attainment_data(comparison))]
    plots.append(_plot(draw_distribution, tails))
    if forecast.scenario is None:
        return plots
    with contextlib.suppress(PkpredError):  # draws made elsewhere need come with no prior
        frames = data.posterior_data(forecast.scenario.posterior)
        caption = "Medians and 90% intervals, at the last level."
        plots.append(_plot(draw_posterior, frames, caption, max(3.3, 1 + 0.4 * len(frames["summary"]))))
    caption = "The plug-in is the one curve at the mean parameters, and is only a comparison."
    now = future_start(forecast.scenario, forecast.times)
    frames = data.plug_in_data(forecast, start=now if now < forecast.times.max() else start)
    return [*plots, _plot(draw_plug_in, frames, caption)]


def _about_the_patient(
    forecast: Forecast, comparison: Comparison | None, level: float, start: Any
) -> dict[str, Any]:
    """Return the parts of the page that need a model and records."""
    scenario = forecast.scenario
    if scenario is None:
        return {}
    frames = data.patient_data(forecast, level=level)
    area = advice.auc_unit(comparison, scenario.batch.model, scenario.unit)
    changing = changing_parameters(forecast, level, start)
    return {
        "patient": patient.patient_facts(scenario, frames, level, area, changes=bool(changing)),
        "changes": changing and patient.changes_table(scenario, changing, frames["now"]["time"][0]),
        "changing": [_plot(draw_drift, parameter, height=2.6) for parameter in changing[:_MOST_PARAMETERS]],
        "records": content.records_table(scenario),
    }


def _target_of(result: Reported) -> Target | float | None:
    """Return the target that a result was worked out for, or the level of a `TimeBelow`. A forecast has none."""
    if isinstance(result, Forecast):
        return None
    return result.level if isinstance(result, TimeBelow) else result.target


def _opening(result: Reported, forecast: Forecast, level: float, bounds: content.Bounds) -> content.Opening:
    """Return the top of the page. An answer about times goes on with the forecast at the last of them."""
    if isinstance(result, Comparison):
        return advice.advice_opening(result)
    if isinstance(result, Forecast):
        return content.forecast_opening(forecast, level, bounds)
    opening = content.forecast_opening(forecast, level, (None, None))
    lead = fall_sentence(result) if isinstance(result, TimeBelow) else sampling_sentence(result)
    return replace(opening, lead=with_dots(lead), sentences=[opening.lead, *opening.sentences])


def _models(forecast: Forecast) -> list[dict[str, Any]]:
    """Return the name, the description and the TOML source of each model behind a forecast."""
    members = forecast.scenario.posterior.members if forecast.scenario else ()
    entries = []
    for weight, member in members:
        model = member.model
        name = model.name + (f" (weight {weight:.2f})" if len(members) > 1 else "")
        definition = {key: value for key, value in model.to_dict().items() if key not in model.about}
        entries.append({"name": name, "about": model.about, "source": toml_text(definition)})
    return entries


def _check_alike(forecast: Forecast, comparison: Comparison) -> None:
    """Refuse a comparison whose records or models are not those of the forecast."""
    posterior = forecast.scenario and forecast.scenario.posterior
    compared = check_comparison(comparison).scenario.posterior
    if not posterior or _inputs_of(posterior) != _inputs_of(compared):
        raise PkpredError("the comparison and the forecast must be of the same subject, records and model")


def _inputs_of(posterior: Any) -> list[dict[str, Any]]:
    """Return the records and the models of a posterior as plain data, which can be compared."""
    return [posterior.records.to_plain(), *(member.model.to_dict() for _, member in posterior.members)]


def _conditions(forecast: Forecast, comparison: Comparison | None) -> dict[str, str]:
    """Return the conditions of the forecast, with those of the comparison beside any that differ."""
    conditions = dict(forecast.conditions)
    if comparison is None:
        return conditions
    compared = comparison.scenario.describe()
    aims = {name: text for name, text in comparison.conditions.items() if name not in compared}
    for name in dict.fromkeys([*conditions, *compared]):
        if name not in ("doses", "sampling time") and conditions.get(name) != compared.get(name):
            conditions[name] = (
                f"{conditions.get(name, 'none')} (in the comparison: {compared.get(name, 'none')})"
            )
    return aims | conditions


def _plain(value: Any) -> Any:
    """Return a value of the page with its control characters shown as text. Markup has been through this already."""
    return value if hasattr(value, "__html__") else plain_lines(value)


@cache
def _template() -> Any:
    """Return the page's Jinja2 template, which escapes every value."""
    jinja2 = require("jinja2", "report")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pkpred", "report"), autoescape=True, trim_blocks=True, finalize=_plain
    )
    return environment.get_template("page.html")


def write_report(
    path: str | os.PathLike[str],
    forecast: Reported,
    *,
    comparison: Comparison | None = None,
    target: TargetLike | Numbers | None = None,
    level: float = 0.9,
    start: Time | None = None,
    log: bool | None = None,
    title: str | None = None,
) -> None:
    """Write one HTML page, all or nothing: the answer, the patient, the regimens and the curve; then the statistics.

    Parameters
    ----------
    forecast
        A forecast; or the result of `recommend`, `compare`, `time_below` or `best_sampling_time`, which brings its own.
    comparison
        Advice for the same subject as a forecast. Its outcome then leads the page.
    target
        One threshold or (lower, upper), which adds their probabilities at each forecast time; or a `Target`,
        which is only drawn. By default the result's own, or the level of `time_below`.
    level
        The probability inside each interval.
    start
        Where the curves begin, as a number or a clock time; by default at the first dose.
    log
        Whether the forecast's plot has a logarithmic concentration axis. By default it has if the target is
        under a twentieth of the peak.
    """
    if not isinstance(path, str | os.PathLike):
        raise PkpredError(f"write_report takes the path first, then the forecast; got {type(path).__name__}")
    template = _template()
    level = arguments.between(level, "level", 0.01, 0.9999)
    log = None if log is None else arguments.flag(log, "log")
    result = forecast
    if comparison is not None:
        _check_alike(check_forecast(result), comparison)
    elif isinstance(result, Comparison):
        comparison = result
    forecast = forecast_of(result)
    target = plotted_target(_target_of(comparison or result) if target is None else target, forecast)
    bounds = (None, None) if isinstance(target, Target) else target_bounds(target)
    findings = (comparison or result).findings
    if comparison is not None:
        title = title or f"Advice for subject {comparison.scenario.batch.records.ids[0]}"
    written = f"{dt.datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    page = template.render(
        title=title or forecast_title(forecast),
        subtitle=" · ".join(filter(None, [forecast.conditions.get("model"), f"pkpred {VERSION}", written])),
        version=VERSION,
        opening=_opening(comparison or result, forecast, level, bounds),
        findings=findings,
        asides=[finding for finding in forecast.findings if finding not in findings],
        regimens=comparison and advice.comparison_table(comparison),
        curve=_forecast_plot(
            forecast, data.forecast_data(forecast, level=level, target=target, start=start), log
        ),
        forecast=content.forecast_table(forecast, level, bounds),
        plots=_statistical_plots(forecast, comparison, bounds, start),
        conditions=_conditions(forecast, comparison),
        models=_models(forecast),
        **_about_the_patient(forecast, comparison, level, start),
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))
