"""Advice for patients who are simulated from a library model, checked against that model's limits.

The limits are written out here, and each advised regimen is measured by `exposure` or `forecast`, so neither
the model file's limits nor the search are taken on trust.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import pkpred as pk
from pkpred.errors import DOUBTS

# The search and `exposure` draw the effects of occasions to come apart, so their probabilities differ a little.
_MONTE_CARLO = 0.03


class Case(NamedTuple):
    """A model's patients, their first doses, and the limits that advice for them must keep.

    ``dose`` and ``most`` are functions of the weight; ``most`` gives the limits on a dose, a day and the rate.
    Each of ``ceilings`` is a measure, its level, and the probability with which that may be passed.
    """

    people: Callable[[np.random.Generator, int], dict]
    dose: Callable[[np.ndarray], np.ndarray]
    every: float
    one_sided: list[str]
    most: Callable[[float], tuple[float, float, float]]
    ceilings: list[tuple[str, float, float]]


def adults(random: np.random.Generator, count: int) -> dict:
    return {
        "AGE": random.uniform(20, 85, count).round(),
        "WT": random.uniform(50, 120, count).round(),
        "SCR": np.exp(random.uniform(np.log(0.6), np.log(2.5), count)).round(2),
        "FEMALE": random.integers(0, 2, count),
        "DIAL": 0,
        "GA": 40,
    }


def neonates(random: np.random.Generator, count: int) -> dict:
    weeks = random.uniform(26, 42, count).round()
    weight = (0.8 + 0.17 * (weeks - 26)) * random.uniform(0.8, 1.2, count)
    return {"PMA": weeks, "WT": weight.round(2), "SCR": random.uniform(0.3, 1, count).round(2)}


def grafted(random: np.random.Generator, count: int) -> dict:
    return {
        "WT": random.uniform(60, 110, count).round(),
        "HT": random.uniform(160, 190, count).round(),
        "FEMALE": random.integers(0, 2, count),
        "HCT": random.uniform(0.26, 0.42, count).round(2),
        "CYP3A5": random.integers(0, 2, count),
        "PREDNISOLONE": random.choice([5, 10, 20], count),
        "DAY1": 0,
    }


_VANCOMYCIN = Case(
    adults,
    lambda weight: 250 * np.round(12 * weight / 250),
    12,
    ["AUC24/MIC {1: 0.7, 2: 0.3} > 400"],
    lambda weight: (3000, 4500, 600),
    [("auc24", 700, 0.4)],
)
CASES = {
    "vancomycin/goti2018": _VANCOMYCIN._replace(one_sided=["AUC24/MIC 1 > 400", *_VANCOMYCIN.one_sided]),
    **{f"vancomycin/{name}": _VANCOMYCIN for name in ("thomson2009", "buelga2005", "colin2019")},
    "vancomycin/frymoyer2014": _VANCOMYCIN._replace(
        people=neonates,
        dose=lambda weight: 12 * weight,
        most=lambda weight: (25 * weight, 80 * weight, 25 * weight),
    ),
    "gentamicin/xuan2004": Case(
        adults,
        lambda weight: 5 * weight,
        24,
        ["peak/MIC 2 > 10"],
        lambda weight: (800, 10 * weight, 16 * weight),
        [("trough", 2, 0.5), ("auc24", 120, 0.5)],
    ),
    "meropenem/li2006": Case(
        adults,
        lambda weight: 1000,
        8,
        ["trough > 32"],
        lambda weight: (2000, 6000, 12000),
        [("trough", 45, 0.2)],
    ),
    "tacrolimus/storset2014": Case(
        grafted,
        lambda weight: 4,
        12,
        ["latent at end > 15"],
        lambda weight: (15, 30, np.inf),
        [("trough", 20, 0.2)],
    ),
}


def charts(name: str, count: int) -> pd.DataFrame:
    """Return records of four doses, with two levels that follow the model."""
    case = CASES[name]
    people = pd.DataFrame({"ID": range(1, count + 1), **case.people(np.random.default_rng(1), count)})
    doses = people.assign(TIME=0, EVID=1, AMT=case.dose(people.WT), II=case.every, ADDL=3)
    if not name.startswith("tacrolimus"):
        doses["DUR"] = 1
    levels = [people.assign(TIME=place * case.every, EVID=0) for place in (2.2, 3.96)]
    table = pd.concat([doses, *levels]).sort_values(["ID", "TIME"], ignore_index=True)
    table.loc[table.EVID == 0, "DV"] = pk.simulate(name, table, seed=1).table().measured.to_numpy()
    return table


def breaches(case: Case, posterior: pk.Posterior, regimen: pk.Regimen, weight: float) -> list[str]:
    """Name the limits that a regimen breaks if it is kept up."""
    rate = regimen.amount / regimen.duration if regimen.duration else 0
    sizes = {"dose": regimen.amount, "day": regimen.amount * 24 / regimen.every, "rate": rate}
    broken = [
        name for name, most in zip(sizes, case.most(weight), strict=True) if sizes[name] > most * 1.000001
    ]
    occasions = bool(posterior.model.occasion.names)
    start = regimen.start + (14 * 24 if occasions else 0)  # by when fresh occasions have taken over
    kept_up = dataclasses.replace(regimen, steady_state=True)
    end = start + regimen.every
    for measure, level, bound in case.ceilings:
        if measure == "auc24":
            risk = pk.exposure(posterior, start, end, kept_up, seed=2).average.prob(above=level / 24)
        else:
            risk = pk.forecast(posterior, end - 1e-6, kept_up, seed=2).latent.prob(above=level)
        if risk.value > bound + (_MONTE_CARLO if occasions else 1e-3):
            broken.append(measure)
    return broken


def survey(name: str, count: int, **options: object) -> Counter:
    """Count the advice asked for, that which names no regimen, that which breaks a limit, and the false alarms."""
    case = CASES[name]
    model = pk.load_model(name)
    table = charts(name, count)
    targets = [*model.targets, *case.one_sided]
    advice = pd.concat(
        [pk.recommend_many(model, table, target, seed=1, draws=4096, **options) for target in targets]
    )
    assert (advice.failure == "").all()
    counts = Counter(advice=len(advice), none=int(advice.amount.isna().sum()))
    for subject, rows in advice.groupby("ID"):
        counts["alarms"] += any(code in DOUBTS for codes in rows.findings for code in codes.split(", "))
        chart = table[subject == table.ID]
        posterior = pk.fit(model, chart, seed=1, draws=4096)
        advised = Counter(
            zip(rows.amount, rows.every, rows.duration.fillna(0), rows.start + rows.wait, strict=True)
        )
        for (amount, every, duration, start), times in advised.items():
            if np.isnan(amount):
                continue
            regimen = pk.Regimen(amount, start=start, every=every, duration=duration or None)
            counts["breaches"] += times * bool(breaches(case, posterior, regimen, chart.WT.iloc[0]))
    return counts
