"""Models and records whose covariates have a future, and ways to write that future out row by row."""

import pandas as pd

import pkpred as pk


def model_of(covariates, carry="forward", tables=None, **parameters):
    spec = {
        "structure": {"compartments": 1},
        "covariates": covariates,
        "covariate_carry": carry,
        "parameters": parameters,
        "error": {"proportional": 0.1},
    }
    return pk.Model.from_dict(spec | (tables or {}))


def latent(model, records, times, doses=None, **options):
    posterior = pk.fit(model, records, seed=1)
    return pk.forecast(posterior, times, doses, seed=1, **options).latent.mean().value


def charted(doses, name=None, steps=()):
    """Rows for doses (time, amount), and for steps (time, value) of a covariate, which come first at their time."""
    rows = [{"TIME": time, "AMT": 0, "EVID": 2, name: value} for time, value in steps]
    rows += [{"TIME": time, "AMT": amount, "EVID": 1} for time, amount in doses]
    return pd.DataFrame(rows).sort_values("TIME", kind="stable")


def written_sessions(start, every, duration, until):
    steps = []
    while start <= until:
        steps += [(start, 1), (start + duration, 0)]
        start += every[(len(steps) // 2 - 1) % len(every)]
    return steps


DIALYSED = {"CL": "0.5 + 4 * HD", "V": 14}
DIALYSIS = model_of({"HD": {}}, **DIALYSED)
ONE_SESSION = charted([(0, 1000)], "HD", [(0, 0), (1, 1), (5, 0)])
IN_A_SESSION = charted([(0, 1000)], "HD", [(0, 0), (1, 1), (5, 0), (49, 1)])
SESSIONS = {"HD": {"start": 49, "every": 48, "duration": 4}}
GRID = {"amounts": range(20, 1001, 20), "intervals": [48], "seed": 1}
