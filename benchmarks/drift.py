"""How forecasts fare with and without drift, on patients who change and on patients who do not."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import pkpred as pk

REFERENCE = Path(os.environ.get("PKPRED_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))
GOTI = pk.load_model("vancomycin/goti2018")
PRECISE = pk.Model.from_dict(GOTI.to_dict() | {"error": {"additive": 0.5, "proportional": 0.1}})
# With a half-life of 9 h a trough follows the day's clearance closely, so a walk matters most.
QUICK = pk.Model.from_dict(
    {
        "structure": {"compartments": 1},
        "random": {"names": ["eta_cl", "eta_v"], "omega": [0.09, 0.04]},
        "parameters": {"CL": "4 * exp(eta_cl)", "V": "50 * exp(eta_v)"},
        "error": {"additive": 1, "proportional": 0.1},
    }
)
MODELS = {"one compartment": QUICK, "`goti2018`, 10% error": PRECISE, "`goti2018`": GOTI}
DAYS = 8


def patients(model: pk.Model, count: int, walk: float, days: int = DAYS, seed: int = 1) -> pd.DataFrame:
    """1,000 mg every 12 h and a daily trough, with a log clearance that takes a step of SD ``walk`` each day.

    The walk is made here, as a covariate, so that it does not rest on the code for drift.
    """
    rng, spec = np.random.default_rng(seed), model.to_dict()
    spec.setdefault("covariates", {})["WALK"] = {}
    spec["parameters"]["CL"] = f"({spec['parameters']['CL']}) * exp(WALK)"
    times = np.sort(np.append(12.0 * np.arange(2 * days), 24 * np.arange(1, days + 1) - 0.5))
    ids, dosed = np.arange(1, count + 1), times % 12 == 0
    steps = walk * rng.standard_normal((count, days))
    steps[:, 0] = 0
    frame = pd.DataFrame(
        {"ID": ids.repeat(len(times)), "TIME": np.tile(times, count), "AMT": np.tile(1000.0 * dosed, count)}
    )
    frame = frame.assign(DUR=frame["AMT"] / 1000, AGE=60, WT=80, SCR=1.0, FEMALE=0, DIAL=0)
    effects = rng.standard_normal((count, model.random.rank)) @ model.random.factor.T
    walked = frame.assign(WALK=steps.cumsum(axis=1)[:, (times // 24).astype(int)].ravel())
    predicted = pk.predict(pk.Model.from_dict(spec), walked, pd.DataFrame(effects, ids, model.random.names))
    latent = predicted["latent"].to_numpy()
    sd = np.hypot(spec["error"]["additive"], spec["error"]["proportional"] * latent)
    levels = latent + sd * rng.standard_normal(len(latent))
    return frame.assign(DV=np.where(frame["AMT"] == 0, levels, np.nan))


def scores(model: pk.Model, records: object, drift: float | str | None, earlier: int) -> tuple[float, float]:
    """The coverage of 90% intervals and the mean CRPS, of the levels that have at least ``earlier`` before them."""
    table = pk.evaluate(model, records, seed=1, drift=drift, progress=False).table()
    table = table[table["earlier"] >= earlier]
    assert not table["failure"].ne("").any(), table["failure"].max()
    return table["pit"].between(0.05, 0.95).mean(), table["crps"].mean()


def phenobarbital() -> tuple[pk.Model, pk.Records]:
    """Grasela and Donn's 59 neonates, with NONMEM's final estimates for them."""
    spec = {
        "structure": {"compartments": 1},
        "covariates": {"WGT": {}, "APGR": {}},
        "random": {"names": ["eta_cl", "eta_v"], "omega": [0.0293508, 0.027906]},
        "parameters": {
            "CL": "0.00469555 * WGT * exp(eta_cl)",
            "V": "0.984258 * WGT * (1.15892 if APGR < 5 else 1) * exp(eta_v)",
        },
        "error": {"proportional": 0.013241**0.5},
    }
    return pk.Model.from_dict(spec), pk.read_records(REFERENCE / "pheno" / "pheno.dta")


def changed_share(model: pk.Model, records: pd.DataFrame) -> float:
    table = pk.forecast_many(model, records, 1000, seed=1, progress=False).drop_duplicates("ID")
    return table["findings"].str.contains("changed").mean()


def main(count: int = 300) -> None:
    cases: dict[str, tuple[pk.Model, object, int]] = {
        f"{name}, {change}": (model, patients(model, count, walk), 4)
        for name, model in MODELS.items()
        for change, walk in (("walking", 0.12), ("stable", 0))
    }
    if REFERENCE.is_dir():
        cases["`pheno`"] = (*phenobarbital(), 0)
    print("\n| patients | `drift` | 90% coverage | CRPS against none |\n|---|---|---|---|")
    for name, (model, records, earlier) in cases.items():
        found = {drift: scores(model, records, drift, earlier) for drift in (None, 0.12, "auto")}
        for drift, (coverage, crps) in found.items():
            print(
                f"| {name} | {drift or 'none'} | {100 * coverage:.1f}% | {100 * (crps / found[None][1] - 1):+.1f}% |",
                flush=True,
            )
    print("\n| `changed` fires | daily troughs | stable | walking |\n|---|---|---|---|")
    for name, model in MODELS.items():
        for days in (DAYS, 21):
            stable, walking = (
                changed_share(model, patients(model, n, walk, days)) for n, walk in ((2000, 0), (count, 0.12))
            )
            print(f"| {name} | {days} | {100 * stable:.2f}% | {100 * walking:.0f}% |", flush=True)


if __name__ == "__main__":
    main()
