"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import contextlib
import datetime as dt
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pkpred import arguments
from pkpred.arguments import Numbers, Time
from pkpred.display import plain_lines
from pkpred.dosing.comparison import Comparison
from pkpred.dosing.target import Target, TargetLike
from pkpred.errors import PkpredError, require
from pkpred.files import write_atomically
from pkpred.forecasting.forecast import Forecast
from pkpred.report import content, data
from pkpred.report.canvas import blank_axes
from pkpred.report.data.attainment import check_comparison
from pkpred.report.data.curves import check_forecast, forecast_title, plotted_target, target_bounds
from pkpred.report.plots import draw_distribution, draw_forecast, draw_plug_in, draw_posterior
from pkpred.report.probability_plots import draw_attainment
from pkpred.report.source import toml_text
from pkpred.version import VERSION

_WIDE, _NARROW = 8.2, 4.3  # inches; a phone shows the narrow form, whose text stays legible


@dataclass(frozen=True)
class _Plot:
    title: str
    caption: str
    image: str
    narrow: str = ""


def _image(draw: Callable[..., Any], frames: data.Frames, size: tuple[float, float]) -> str:
    """A data URI. An SVG image, unlike inline SVG, can neither restyle the page nor run anything."""
    buffer = io.BytesIO()
    with require("matplotlib.style", "report").context(["default", {"svg.hashsalt": "pkpred"}]):
        ax = draw(frames, blank_axes(size))
        ax.set_title("")  # the caption has it, where it can wrap
        ax.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _plot(draw: Callable[..., Any], frames: data.Frames, caption: str, height: float, wide: bool) -> _Plot:
    title, render = frames["labels"]["title"][0], partial(_image, draw, frames)
    if wide:
        return _Plot(
            title, f"{title}. {caption}", render((_WIDE, height)), render((_NARROW, max(height, 3.5)))
        )
    return _Plot(title, f"{title}. {caption}", render((_NARROW, height)))


def _small_plots(forecast: Forecast, bounds: content.Bounds, start: Any) -> list[_Plot]:
    lower, upper = bounds
    tails = data.distribution_data(forecast, above=upper, below=None if lower == upper else lower)
    plots = [_plot(draw_distribution, tails, "", 3.5, False)]
    if forecast.scenario is None:
        return plots
    with contextlib.suppress(PkpredError):  # draws made elsewhere need come with no prior
        frames = data.posterior_data(forecast.scenario.posterior)
        caption = "Medians and 90% intervals, at the last level."
        plots.append(
            _plot(draw_posterior, frames, caption, max(3.5, 1 + 0.4 * len(frames["summary"])), False)
        )
    caption = "The plug-in is the one curve at the mean parameters, and is only a comparison."
    return [*plots, _plot(draw_plug_in, data.plug_in_data(forecast, start=start), caption, 3.0, True)]


def _models(forecast: Forecast) -> list[dict[str, Any]]:
    members = forecast.scenario.posterior.members if forecast.scenario else ()
    return [
        {
            "name": member.model.name + (f" (weight {weight:.2f})" if len(members) > 1 else ""),
            "about": member.model.about,
            "source": toml_text(
                {k: v for k, v in member.model.to_dict().items() if k not in member.model.about}
            ),
        }
        for weight, member in members
    ]


def _compared(forecast: Forecast, comparison: Comparison) -> dict[str, Any]:
    ours, theirs = (
        forecast.scenario and forecast.scenario.posterior,
        check_comparison(comparison).scenario.posterior,
    )
    if not ours or ours.records.to_plain() != theirs.records.to_plain() or _specs(ours) != _specs(theirs):
        raise PkpredError("the comparison and the forecast must be of the same subject, records and model")
    return {
        "regimens": content.comparison_table(comparison),
        "attainment": _plot(draw_attainment, data.attainment_data(comparison), "", 3.6, True),
        "refused": comparison.best is None,
    }


def _specs(posterior: Any) -> list[dict[str, Any]]:
    return [member.model.to_dict() for _, member in posterior.members]


def _conditions(forecast: Forecast, comparison: Comparison | None) -> dict[str, str]:
    """The forecast's, and those of the comparison where they differ."""
    ours = dict(forecast.conditions)
    if comparison is None:
        return ours
    theirs = comparison.scenario.describe()
    aims = {name: text for name, text in comparison.conditions.items() if name not in theirs}
    for name in dict.fromkeys([*ours, *theirs]):
        if name not in ("doses", "sampling time") and ours.get(name) != theirs.get(name):
            ours[name] = f"{ours.get(name, 'none')} (in the comparison: {theirs.get(name, 'none')})"
    return aims | ours


def _plain(value: Any) -> Any:
    """Show the control characters in a value of the page as text. Markup is made of values that have been."""
    return value if hasattr(value, "__html__") else plain_lines(value)


def write_report(
    path: str | os.PathLike[str],
    forecast: Forecast,
    *,
    comparison: Comparison | None = None,
    target: TargetLike | Numbers | None = None,
    level: float = 0.9,
    start: Time | None = None,
    log: bool = False,
    title: str | None = None,
) -> None:
    """Write one HTML page, all or nothing: the answer, plots, regimens, findings, conditions and model.

    Parameters
    ----------
    comparison
        The result of `compare` or `recommend` for the same subject. Its outcome then leads the page.
    target
        One threshold or (lower, upper), which adds their probabilities at each forecast time; or a `Target`,
        which is only drawn. By default that of the comparison.
    level
        The probability inside each interval.
    start
        Where the curves begin, as a number or a clock time; by default at the first dose.
    log
        Give the forecast's plot a logarithmic concentration axis.
    """
    if not isinstance(path, str | os.PathLike):
        raise PkpredError(f"write_report takes the path first, then the forecast; got {type(path).__name__}")
    jinja2, scenario = require("jinja2", "report"), check_forecast(forecast).scenario
    level = arguments.between(level, "level", 0.01, 0.9999)
    compared = {} if comparison is None else _compared(forecast, comparison)
    target = (
        comparison.target if target is None and comparison is not None else plotted_target(target, forecast)
    )
    bounds = (None, None) if isinstance(target, Target) else target_bounds(target)
    answer, findings = content.forecast_answer(forecast, level, bounds), forecast.findings
    if comparison is not None:
        findings = tuple(dict.fromkeys((*comparison.findings, *findings)))
    written = f"{dt.datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    doses = f"Doses: {forecast.conditions['doses']}." if scenario else ""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pkpred", "report"), autoescape=True, trim_blocks=True, finalize=_plain
    )
    page = environment.get_template("page.html").render(
        title=title
        or (
            forecast_title(forecast)
            if comparison is None
            else f"Advice for subject {comparison.scenario.batch.records.ids[0]}"
        ),
        subtitle=" · ".join(filter(None, [forecast.conditions.get("model"), f"pkpred {VERSION}", written])),
        version=VERSION,
        answer=answer if comparison is None else content.comparison_answer(comparison),
        findings=findings,
        curve=_plot(
            partial(draw_forecast, log=log),
            data.forecast_data(forecast, level=level, target=target, start=start),
            doses,
            4.4,
            True,
        ),
        forecast=content.forecast_table(forecast, level, bounds),
        plots=_small_plots(forecast, bounds, start),
        conditions=_conditions(forecast, comparison),
        records=scenario and content.records_table(scenario),
        models=_models(forecast),
        **compared,
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))
