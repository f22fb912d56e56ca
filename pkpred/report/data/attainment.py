"""The numbers of the plot of attainment against dose."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pkpred.dosing.candidates import Family
from pkpred.dosing.comparison import Comparison
from pkpred.engine.planner import Planner
from pkpred.errors import PkpredError
from pkpred.records.cycles import in_turn, lengths_in_turn, mean_of
from pkpred.report.data.frames import Frames, labels
from pkpred.report.wording import with_unit
from pkpred.simulation.attainment import Attainment
from pkpred.units import hour_length, length_text

_MOST_SERIES = 6


def check_comparison(comparison: Any) -> Comparison:
    """Return a comparison, and refuse anything else."""
    if not isinstance(comparison, Comparison):
        raise PkpredError(
            f"comparison is {type(comparison).__name__}; make one with compare or recommend"
            + (". A simulation's has plot_target_attainment" if isinstance(comparison, Attainment) else "")
        )
    return comparison


def _series_names(family: Family, planner: Planner) -> tuple[str, str]:
    """Return what the members of a family share: in brief, and in full for when that is ambiguous."""
    unit = family.unit
    units = planner.cohort.model.units
    if not family.sizes.any() and not family.lead:
        return "no doses", "no doses"
    pace = f"every {lengths_in_turn(unit.every, units.time)}" if unit.every else "once"
    if isinstance(unit.amount, tuple):
        least = min(filter(None, unit.amount))
        pace += " as " + ":".join(f"{amount / least:.3g}" for amount in unit.amount)
    pace = "continuous" if unit.amount == math.inf else pace
    leads = [
        in_turn(lead.amount, units.amount)
        if lead.amount
        else f"holding {length_text(planner.start(unit) - planner.start(lead), units.time)}"
        for lead in family.lead
    ]
    after = f" after {' and '.join(leads)}" if leads else ""
    route = f" over {length_text(unit.duration, units.time)}" if isinstance(unit.duration, float) else ""
    return pace + after, pace + route + after


def attainment_data(comparison: Comparison) -> Frames:
    """Return the numbers that `plot_attainment` draws.

    Returns
    -------
    points : series, dose, p_below, p_within, p_above, mcse (of p_within), allowed, best; sorted by dose
        within each series. ``dose`` is the maintenance amount per day (per unit of time, if that is not known), or the
        whole amount if nothing repeats; or the mean amount of a dose, if all are more than a day apart.
        Of more than six series, those with the best candidates.
    """
    table = check_comparison(comparison).table
    posterior = comparison.scenario.posterior
    units = posterior.model.units
    records = posterior.records
    dose = np.empty(len(table))
    names = np.empty((len(table), 2), object)
    repeating = set()
    planner = comparison.candidates.planner
    hour = hour_length(units.time)
    period, title = (24 * hour, "Daily dose") if hour else (1, "Dose per unit of time")
    families = comparison.candidates.families
    # Nobody speaks of the daily dose of a drug that is given every few days or weeks.
    intervals = [family.unit.every for family in families if family.sizes.any()]
    by_dose = bool(hour) and all(every and mean_of(every) > period for every in intervals)
    title = "Each dose" if by_dose else title
    for family in families:
        repeats = bool(planner.maintained((*family.lead, family.unit)))
        per = mean_of(family.unit.every) if by_dose and family.unit.every else period
        dose[family.positions] = family.dose_rates(planner) * (per if repeats else 1)
        names[family.positions] = _series_names(family, planner)
        if family.sizes.any():
            repeating.add(repeats)
    points = table[["p_below", "p_within", "p_above", "p_within_mcse", "allowed", "best"]]
    points = points.rename(columns={"p_within_mcse": "mcse"})
    points.insert(0, "dose", dose)
    points.insert(0, "series", names[:, 0])
    if points.duplicated(["series", "dose"]).any():
        points["series"] = names[:, 1]
    ranked = points["series"].iloc[table["rank"].argsort()].unique()
    shown_series = [name for name in points["series"].unique() if name in ranked[:_MOST_SERIES]]
    points = pd.concat([points[points["series"] == name].sort_values("dose") for name in shown_series])
    dose_title = with_unit(title if True in repeating else "Dose", units.amount)
    if len(repeating) > 1:
        dose_title += "; in all, if given once"
    if len(shown_series) < len(ranked):
        dose_title += f"; best {len(shown_series)} of {len(ranked)} schedules"
    event = comparison.criteria[0].event(records)
    event = event.replace(" over ", "\nover ") if records.clock else event  # two dates fill a line
    return {
        "points": points.reset_index(drop=True),
        "labels": labels(title=f"Attainment of {event}", x=dose_title, y="Probability"),
    }
