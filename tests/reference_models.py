"""The models of the reference results, as their READMEs state them."""

import numpy as np
import pandas as pd

import pkpred as pk


def log_normal(compartments, typical, omega, error, *, fixed=None, **tables):
    """Each of ``typical`` maps an effect's name to a parameter and its typical value."""
    parameters = {name: f"{value} * exp({eta})" for eta, (name, value) in typical.items()} | (fixed or {})
    return pk.Model.from_dict(
        {
            "structure": {"compartments": compartments, "absorption": "KA" in parameters},
            "random": {"names": list(typical), "omega": omega},
            "parameters": parameters,
            "error": error,
            **tables,
        }
    )


def numbered(**typical):
    return {f"eta{number}": pair for number, pair in enumerate(typical.items(), 1)}


def read_phi(path):
    text = path.read_text().splitlines()
    names = [name.strip(",") for name in text[1].split()]
    rows = [line.replace(",", " ").split() for line in text[2:]]
    return pd.DataFrame(rows, columns=names).astype(float).astype({"ID": int}).set_index("ID")


def etas(phi, model):
    return phi.filter(regex=r"^ETA\(").set_axis(model.random.names, axis=1)


PHENO = log_normal(
    1,
    numbered(CL="0.00469555 * WGT", V="0.984258 * WGT * (1 + 0.15892 * (APGR < 5))"),
    [0.0293508, 0.027906],
    {"proportional": 0.013241**0.5},
    covariates={"WGT": {}, "APGR": {}},
)
WARFARIN = log_normal(
    1,
    numbered(KA="exp(-0.569395)", CL="exp(-2.00723)", V="exp(2.05853)"),
    [0.474983, 0.0790298, 0.0482784],
    {"proportional": 0.117047, "additive": 0.722484},
)
MAPBAYR = log_normal(1, numbered(CL=4, V=70, KA=1), [0.2] * 3, {"proportional": 0.05**0.5})
TWO_COMPARTMENTS = log_normal(
    2,
    numbered(V=9.760346, CL=3.876825, VP=30.81783, Q=8.773851),
    [0.01486943, 0.01997162, 0.02918796, 0.02318324],
    {"proportional": 0.008841256**0.5},
)
_LOWER = np.zeros((4, 4))
_LOWER[np.tril_indices(4)] = [
    0.170227, -0.00446472, 0.0976946, -0.0197379, -0.0251672, 0.0645438, -0.00723288, 0.0119151, 0.0373195, 0.177864,
]  # fmt: skip
M3 = log_normal(
    2,
    numbered(CL="exp(1.69938)", V="exp(1.65161)", Q="exp(0.809101)", VP="exp(2.45301)"),
    _LOWER + np.tril(_LOWER, -1).T,
    {"log": 0.291704},
)
THEOPHYLLINE = log_normal(
    1,
    {"eta_ka": ("KA", 1.532644), "eta_V": ("V", 0.455504), "eta_Cl": ("CL", 0.0401724)},
    np.square([0.671055, 0.126281, 0.270623]),
    {"additive": 0.433280, "proportional": 0.0542595, "combine": "sd"},
)


def monolix_run(run):
    typical = {"eta_Ka": ("KA", 1), "eta_Vc": ("V", 70)} | ({} if run == "201" else {"eta_Cl": ("CL", 4)})
    saturable = {"eta_Vmax": ("VMAX", 10000), "eta_Km": ("KM", 2500)}
    typical |= {
        "003": {"eta_ALAG": ("LAG_depot", 1)},
        "101": {"eta_Vp": ("VP", 50)},
        "201": saturable,
        "207": saturable,
    }.get(run, {})
    return log_normal(
        2 if run == "101" else 1,
        typical,
        [2.0 if run == "513" else 0.2] * len(typical),
        {"proportional": 0.05, **({"additive": 5000, "combine": "sd"} if run == "405" else {})},
        fixed={"Q": 4} if run == "101" else None,
    )
