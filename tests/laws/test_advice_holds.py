"""Law 3: advice is what it says. Written out dose by dose, a regimen has the probabilities that were stated."""

import math
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from laws import generators

import pkpred as pk
from pkpred.records import regimen_list

WEEK = 168
SETTLED = 6 * WEEK  # by when any patient is at steady state
SESSIONS = [48, (48, 48, 72)]
AMOUNTS = [100, (100, 50), (150, 0, 75)]
INTERVALS = [8, 12, 24, (10, 14), (48, 48, 72)]
# The aim's range, and the upper limit of a constraint, for each measure.
RANGES = {"average": (5, 9), "trough": (1, 5), "peak": (12, 22)}


def doses_until(regimen, end):
    """Return a regimen's doses one by one, as (time, amount): all that are counted, or those before ``end``."""
    doses = []
    time = regimen.start
    for amount, interval in cycle(zip(*regimen.cycle, strict=True)):
        if len(doses) == regimen.count or time >= (math.inf if regimen.count else end):
            return doses
        doses.append((time, amount))
        time += interval


def written_out(plan, end):
    """Return a plan as single doses."""
    return [
        pk.Regimen(amount, start=time, duration=regimen.duration, compartment=regimen.compartment)
        for regimen in plan
        for time, amount in doses_until(regimen, end)
        if amount
    ]


def sessions_written_out(sessions, end):
    """Return the steps of HD that sessions stand for, as the columns of a table."""
    starts = pk.Regimen(1, start=sessions["start"], every=sessions["every"])
    times = [time + after for time, _ in doses_until(starts, end) for after in (0, sessions["duration"])]
    return {"TIME": times, "HD": [1, 0] * (len(times) // 2)}


def common_period(plan, sessions):
    """Return the time after which a plan's last regimen and any sessions repeat together."""
    periods = [plan[-1].period if plan[-1].every else 24, *([np.sum(sessions["every"])] if sessions else [])]
    return math.lcm(*map(round, periods))


@st.composite
def charts(draw):
    """Draw the records of a cycle, some of whose last doses may be held, and a level that may be high."""
    regimen = pk.Regimen(
        draw(st.sampled_from(AMOUNTS)),
        start=0,
        every=draw(st.sampled_from(INTERVALS)),
        count=draw(st.integers(1, 13)),
    )
    rows = pd.DataFrame(doses_until(regimen, 0), columns=["TIME", "AMT"])
    rows["DUR"] = draw(st.sampled_from([0, 1]))
    rows["STATUS"] = "Given"
    rows.loc[max(1, len(rows) - draw(st.sampled_from([0, 0, 0, 1, 3]))) :, "STATUS"] = "Held"
    rows = rows[rows["AMT"] > 0]
    level = {
        "TIME": rows["TIME"].max() + draw(st.sampled_from([2, 7.5])),
        "DV": draw(st.sampled_from([3, 8, 20])),
    }
    return pd.concat([rows, pd.DataFrame([level])], ignore_index=True).assign(WT=70)


searches = st.fixed_dictionaries(
    {
        "amounts": st.sampled_from([[50, 100, 200], [50, (100, 50), (300, 0, 150)]]),
        "intervals": st.sampled_from([[12], [8, 24], [12, 48], [(10, 14)], [24, (48, 48, 72)]]),
    }
)
over_a_window = st.fixed_dictionaries(
    {},
    optional={"count": st.sampled_from([1, 3]), "hold": st.sampled_from([0, 2]), "loading": st.just([300])},
)


@pytest.mark.slow
@generators.sampled
@given(generators.models(saturable=True), charts(), searches, st.sampled_from([*RANGES]), st.data())
def test_the_stated_probabilities_hold_dose_by_dose(spec, records, search, measure, data):
    spec.pop("occasion", None)  # their effects are drawn afresh, which would hide small faults
    spec["parameters"]["CL"] = spec["parameters"]["CL"].replace(" + kappa", "")
    low, high = RANGES[measure]
    now = records["TIME"].max()
    window = data.draw(st.sampled_from([None, None, (0, 24), (24, 96), (0, 168)]))
    from_start = data.draw(st.booleans())
    when = ""
    if window:
        search |= data.draw(over_a_window)
        window = window if from_start else tuple(now + 72 + time for time in window)
        when = f" over {window[0]:g}-{window[1]:g}" + " from start" * from_start
    covariates = data.draw(st.sampled_from([None, {"WT": 100}]))
    sessions = None
    if data.draw(st.booleans()):
        spec["covariates"]["HD"] = {}
        spec["parameters"]["CL"] += " + 4 * HD"
        records = records.assign(HD=0)
        first = now + data.draw(st.sampled_from([1, 30]))
        sessions = {"start": first, "every": data.draw(st.sampled_from(SESSIONS)), "duration": 4}
        covariates = {"HD": sessions}
    posterior = pk.fit(spec, records, draws=64, seed=1)
    target = f"{measure} in {low}-{high}{when}, P(peak > 30) <= 0.9"
    advice = pk.recommend(posterior, target, **search, covariates=covariates, seed=1)

    start = advice.scenario.starts[0]
    assert start >= now
    if window and from_start:
        window = tuple(start + advice.wait + time for time in window)
    stated = [
        (regimen_list(advice.regimens[advice.choice.order[0, 0]]), advice.table.sort_values("rank").iloc[0])
    ]
    if advice.present_regimen:
        stated.append(([advice.present_regimen], advice.present.iloc[0]))
    for plan, row in stated:
        first, last = window or (start + SETTLED, start + SETTLED + common_period(plan, sessions))
        doses = [pk.Regimen(0, start=start), *written_out(plan, last + 48)]
        to_come = sessions_written_out(sessions, last + 48) if sessions else covariates
        exposure = pk.exposure(posterior, first, last, doses, covariates=to_come, seed=1)
        values = getattr(exposure, measure)
        chances = {
            "p_below": values.prob(below=low),
            "p_within": values.prob(above=low, below=high),
            "p_above": values.prob(above=high),
            "p_constraint1": exposure.peak.prob(above=30),
        }
        for name, chance in chances.items():
            assert row[name] == pytest.approx(np.asarray(chance.value).item(), abs=0.02), (name, plan)


@pytest.mark.slow
@generators.sampled
@given(generators.models(), charts(), st.sampled_from([12, 24, (10, 14)]), st.integers(2, 4), st.data())
def test_every_counted_dose_is_in_the_area_that_is_stated(spec, records, every, count, data):
    posterior = pk.fit(spec, records, draws=64, seed=1)
    start = records["TIME"].max() + 1
    end = start + count * np.mean(every) + data.draw(st.sampled_from([0, 24]))
    low = data.draw(st.sampled_from([100, 300]))
    advice = pk.recommend(
        posterior,
        f"AUC in {low}-{1.5 * low} over {start:g}-{end:g}",
        start=start,
        amounts=[100, 200],
        intervals=[every],
        count=count,
        hold=data.draw(st.sampled_from([None, 2])),
        seed=1,
    )
    doses = written_out(regimen_list(advice.regimen), math.inf)
    assert len(doses) == count and doses[-1].start < end


@pytest.mark.slow
@generators.sampled
@given(generators.models(saturable=True), charts(), searches, st.integers(1, 4), st.sampled_from([300, 900]))
def test_a_whole_course_has_the_area_of_all_its_doses(spec, records, search, count, low):
    spec.pop("occasion", None)
    spec["parameters"]["CL"] = spec["parameters"]["CL"].replace(" + kappa", "")
    posterior = pk.fit(spec, records, draws=64, seed=1)
    advice = pk.recommend(posterior, f"AUC in {low}-{2 * low} over the course", **search, count=count, seed=1)
    doses = [
        pk.Regimen(0, start=advice.scenario.starts[0]),
        *written_out(regimen_list(advice.regimen), math.inf),
    ]
    area = pk.exposure(posterior, 0, 10 * SETTLED, doses, seed=1).auc
    row = advice.table.iloc[advice.best]
    assert row["mean"] == pytest.approx(float(area.mean()), rel=1e-4)
    assert row["p_within"] == pytest.approx(float(area.prob(above=low, below=2 * low)), abs=0.02)
    if advice.present_regimen:
        doses = [doses[0], *written_out([advice.present_regimen], math.inf)]
        area = pk.exposure(posterior, 0, 10 * SETTLED, doses, seed=1).auc
        assert advice.present["p_within"].item() == pytest.approx(
            float(area.prob(above=low, below=2 * low)), abs=0.02
        )


@pytest.mark.slow
@generators.sampled
@given(
    generators.models(),
    searches,
    st.sampled_from([*RANGES]),
    st.lists(st.integers(45, 110), min_size=2, max_size=2),
)
def test_a_first_dose_holds_dose_by_dose_and_in_a_nomogram(spec, search, measure, weights):
    spec.pop("occasion", None)
    spec["parameters"]["CL"] = spec["parameters"]["CL"].replace(" + kappa", "")
    low, high = RANGES[measure]
    options = {"target": f"{measure} in {low}-{high}", **search, "loading": ["2 mg/kg", "0.25 g"], "seed": 1}
    nomogram = pk.recommend_many(spec, {"WT": weights}, draws=64, **options)
    for row, weight in zip(nomogram.itertuples(), weights, strict=True):
        posterior = pk.fit(spec, {"ID": row.ID, "WT": weight}, draws=64, seed=1)
        advice = pk.recommend(posterior, **options)
        assert row.statement == advice.statement
        plan = regimen_list(advice.regimen)
        first, last = SETTLED, SETTLED + common_period(plan, None)
        values = getattr(pk.exposure(posterior, first, last, written_out(plan, last + 48), seed=1), measure)
        assert row.p_within == pytest.approx(float(values.prob(above=low, below=high)), abs=0.02)


@pytest.mark.slow
@settings(max_examples=max(generators.sampled.max_examples // 25, 1))
@pytest.mark.parametrize("feed", generators.FEEDS)
@given(generators.models(), charts())
def test_advice_holds_with_an_input_that_follows_the_doses(feed, spec, records):
    """The aim has a window, since such a model takes seconds to run in to a steady state."""
    spec.pop("occasion", None)
    spec["parameters"]["CL"] = spec["parameters"]["CL"].replace(" + kappa", "")
    posterior = pk.fit(generators.with_feed(spec, feed), records, draws=64, seed=1)
    target = "average in 5-9 over 12-36 from start"
    advice = pk.recommend(posterior, target, amounts=[50, 100], intervals=[12], hold=0, seed=1)
    start = advice.scenario.starts[0]
    doses = written_out(regimen_list(advice.regimens[advice.choice.order[0, 0]]), start + 48)
    average = pk.exposure(posterior, start + 12, start + 36, doses, seed=1).average
    stated = advice.table.sort_values("rank").iloc[0]
    assert stated["p_below"] == pytest.approx(np.asarray(average.prob(below=5).value).item(), abs=0.02)
    assert stated["p_above"] == pytest.approx(np.asarray(average.prob(above=9).value).item(), abs=0.02)
