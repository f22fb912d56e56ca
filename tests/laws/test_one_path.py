"""A subject gets the same numbers, findings and choice alone, in a batch and in a trial."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import pkpred as pk

TARGETS = [
    "AUC24 in 160-240",  # equal daily doses tie
    "AUC24 > 100",  # so do all that are large enough
    "trough < 4",
    "P(time above 4 > 80%) >= 0.8",
    "free 50% latent after 2 in 4-7",
    "peak/MIC {1: 0.7, 2: 0.3} in 8-20",
    "trough in 3-6 over 0-24 from start",
    "AUC24 in 160-240 over 12-36 from start, P(peak > 18) <= 0.2",
    "AUC24 in 160-240, P(trough > 0.01) <= 0.001",  # nothing is allowed
]
ERRORS = [
    {"additive": 0.5, "proportional": 0.1},
    {"additive": 1, "df": 5},
    {"additive": 1, "correlation_time": 6},
]
AMOUNTS = [50, 100, 150, 200, 300]


@st.composite
def models(draw):
    compartments, oral = draw(st.integers(1, 2)), draw(st.booleans())
    occasions = draw(st.sampled_from([None, None, "dose", 24]))
    parameters = {
        "CL": f"{draw(st.floats(0.7, 1.5))} * WT / 70 * exp(eta_cl{' + kappa' if occasions else ''})",
        "V": "12 * exp(eta_v)",
        **({"Q": 2, "VP": 10} if compartments == 2 else {}),
        **({"KA": 1.5} if oral else {}),
    }
    return {
        "name": "drawn",
        "structure": {"compartments": compartments, "absorption": oral},
        "covariates": {"WT": {"studied": [50, 90]}},
        "parameters": parameters,
        "random": {"names": ["eta_cl", "eta_v"], "omega": [draw(st.floats(0.02, 0.3)), 0.05]},
        **({"occasion": {"names": ["kappa"], "omega": [0.02], "every": occasions}} if occasions else {}),
        "error": draw(st.sampled_from(ERRORS)),
    }


def trial(model, target, intervals, seed):
    """The rows of the probability rule's second period, and the records that its review saw."""
    charts = []
    study = {
        "patients": 4,
        "seed": seed,
        "model": model,
        "target": target,
        "start": {"amount": 100, "every": 12},
        "duration": 1,
        "samples": [3, 23.5],
        "reviews": [24],
        "amounts": AMOUNTS,
        "intervals": intervals,
        "population": {"covariates": {"WT": {"distribution": "uniform", "min": 40, "max": 100}}},
        "arms": {
            "chosen": {"rule": "probability"},
            "watched": {"rule": lambda patient: charts.append(patient["records"])},
        },
    }
    rows = (
        pk.run_study(study, threads=1).table().query("arm == 'chosen' and period == 2 and kind == 'target'")
    )
    return rows, pk.read_records(pd.concat(map(pd.DataFrame, charts)))


def codes(findings):
    return ", ".join(dict.fromkeys(finding.code for finding in findings))


@settings(max_examples=25)
@given(models(), st.sampled_from(TARGETS), st.sampled_from([[12], [12, 24], [6, 8, 24]]), st.integers(0, 99))
def test_advice(spec, target, intervals, seed):
    model, (rows, records) = pk.Model.from_dict(spec), trial(spec, target, intervals, seed)
    search = {"amounts": AMOUNTS, "intervals": intervals, "durations": 1, "seed": seed}
    table = pk.recommend_many(model, records, target, check=True, **search)
    for own, many, tried in zip(records.subjects(), table.itertuples(), rows.itertuples(), strict=True):
        alone = pk.recommend(pk.fit(model, own, seed), target, start=24, **search)
        assert (many.start, many.statement, many.findings) == (24, alone.statement, codes(alone.findings))
        first = alone.table["rank"].argmin()
        regimen, figures = np.ravel(alone.regimens[first])[-1], alone.table.iloc[first]
        assert (tried.amount, tried.every) == (regimen.amount, regimen.every)
        assert tried.p_target == pytest.approx(figures["p_within"], abs=1e-9)
        if alone.regimen is not None:
            assert (many.amount, many.every) == (regimen.amount, regimen.every)
            assert (many.mean, many.p_within, many.p_within_mcse) == tuple(
                figures[["mean", "p_within", "p_within_mcse"]]
            )


CONDITIONS = st.fixed_dictionaries(
    {},
    optional={
        "adherence": st.just(pk.Adherence(missed=0.2, delay=(0, 2))),
        "covariates": st.sampled_from([{"WT": 120}, {"TIME": [30, 40], "WT": [60, 80]}]),
        "time_sd": st.just(0.2),
    },
)


@settings(max_examples=20)
@given(st.lists(models(), min_size=1, max_size=2), CONDITIONS, st.integers(0, 99))
def test_forecasts(specs, conditions, seed):
    models = [pk.Model.from_dict(spec | {"name": f"model {i}"}) for i, spec in enumerate(specs)]
    records = trial(specs[0], TARGETS[0], [12], seed)[1]
    question = ([-1, 30, 47.5, 49], pk.Regimen(150, start=24, every=8), seed)
    table = pk.forecast_many(models, records, *question, above=5, check=True, **conditions)
    for own in records.subjects():
        posteriors = [pk.fit(model, own, seed) for model in models]
        alone = pk.forecast(
            pk.average(posteriors) if len(models) > 1 else posteriors[0], *question, **conditions
        )
        expected, rows = alone.summary(above=5), table[table["ID"] == own.ids[0]].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows[expected.columns], expected, rtol=1e-12, check_dtype=False)
        assert set(rows["findings"]) == {codes(alone.findings)}
