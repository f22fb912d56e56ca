"""Covariate formulas that model expressions can call. Each argument's name states its unit."""

from pkpred.model.covariate import POSSIBLE, Covariate

# What is possible for a person, in each argument's unit.
QUANTITIES = {
    "age_y": POSSIBLE["AGE"][0],
    "weight_kg": Covariate("kg", possible=(0.2, 650)),
    "height_cm": POSSIBLE["HT"][0],
    "creatinine_mg_dl": POSSIBLE["SCR"][0],
    "creatinine_umol_l": POSSIBLE["SCR"][1],
    "female": Covariate(values=(0, 1)),
}
UMOL_L_PER_MG_DL = 88.4  # creatinine is 113.12 g/mol

_IDEAL = "(50 - 4.5 * female + 2.3 * (height_cm / 2.54 - 60))"
_BMI = "weight_kg / (height_cm / 100)**2"
_RATIO = "creatinine_mg_dl / (0.7 if female else 0.9)"

# Wherever creatinine_mg_dl is taken, creatinine_umol_l may be given in its place.
FORMULAS = {
    "cockcroft_gault": "(140 - age_y) * weight_kg / (72 * creatinine_mg_dl) * (0.85 if female else 1)",
    "ckd_epi_2021": f"142 * min({_RATIO}, 1)**(-0.241 if female else -0.302) * max({_RATIO}, 1)**-1.2"
    " * 0.9938**age_y * (1.012 if female else 1)",
    "bedside_schwartz": "0.413 * height_cm / creatinine_mg_dl",
    "ideal_weight": _IDEAL,
    "adjusted_weight": f"{_IDEAL} + 0.4 * (weight_kg - {_IDEAL})",
    "fat_free_mass": f"9270 * weight_kg / (8780 + 244 * {_BMI} if female else 6680 + 216 * {_BMI})",
    "bsa_mosteller": "sqrt(height_cm * weight_kg / 3600)",
    "bsa_du_bois": "0.007184 * weight_kg**0.425 * height_cm**0.725",
    "creatinine_in_mg_dl": "creatinine_mg_dl",
    "creatinine_in_umol_l": f"{UMOL_L_PER_MG_DL} * creatinine_mg_dl",
}
