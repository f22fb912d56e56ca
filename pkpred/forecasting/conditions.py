"""The doses and covariates that a lone subject's result rests on, in words."""

import numpy as np

from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import stopped_infusion
from pkpred.forecasting.what_if import Changes


def describe_doses(cohort: Cohort, plan: Plan, start: float) -> dict[str, str]:
    """Return the period, the doses, and the infusion that a plan stops. What does not apply is empty."""
    records = cohort.records
    period = f"the last of {len(np.unique(records.period))}" if cohort.restarts else ""
    planned = Planner(cohort).describe(plan)
    if not planned:
        return {"period": period, "doses": "as recorded", "stopped": ""}
    doses = f"as recorded, then {planned}" if records.is_dose.any() else planned
    row = stopped_infusion(cohort, start)
    stopped = "" if row is None else f"the infusion of {records.row_name(row)}, when the regimen starts"
    return {"period": period, "doses": doses, "stopped": stopped}


def describe_covariates(cohort: Cohort, changes: Changes, carry: str) -> dict[str, str]:
    """Return the last covariates, those that are supposed, and those that follow a rule. Any may be empty."""
    model = cohort.model
    records = cohort.records
    last = cohort.covariates_at(-1)
    latest = ", ".join(
        f"{name} {last[name]:.4g} {model.covariates[name].unit}".rstrip()
        for name in cohort.compiled.covariates
    )
    supposed = [
        f"{name} {value:g} from {records.time_text(time, model.units.time)}" for time, name, value in changes
    ]
    changing = [rule.describe(records, model.units.time) for rule in cohort.rules[0] if rule.since > -np.inf]
    return {
        "covariates": latest and f"carried {carry}; last {latest}",
        "supposed": ", ".join(supposed),
        "changing": ", ".join(changing),
    }
