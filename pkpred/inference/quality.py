"""A posterior's own account of how it was made."""

from dataclasses import dataclass

from pkpred.display import counted

_METHODS = {
    "draws": "given draws",
    "normal": "normal approximation",
    "prior": "the prior alone (no levels)",
    "exact": "exact, over support points",
    "importance": "importance sampling",
    "tempered importance": "importance sampling after tempering",
    "chains": "Markov chains after tempering",
    "smc": "sequential Monte Carlo",
}
PARETO_LIMIT = 0.7
ALARM = 1e-3  # the chance that one check raises a finding on a healthy patient
TRACE = 0.03  # the share of the fitted value below which a level shows no drug


@dataclass(frozen=True)
class Quality:
    """How a posterior's draws were made, and how good they are.

    Attributes
    ----------
    method : "importance", "tempered importance", "chains", "smc", "exact", "prior", "normal" or "draws".
    ess : the effective sample size.
    pareto_k : the shape of the weights' tail; above 0.7 a few draws rule. None without such weights.
    modes : how many modes hold 2% of the weight or more; None if they were not looked for.
    log_evidence : the log marginal likelihood of the levels; None if it is not known.
    evaluations : how many times the model was run.
    log_evidence_mcse : the Monte Carlo error of ``log_evidence``; None if it is not known.
    """

    method: str
    ess: float
    pareto_k: float | None = None
    modes: int | None = None
    log_evidence: float | None = None
    evaluations: int = 0
    log_evidence_mcse: float | None = None

    @property
    def approximate(self) -> bool:
        """Whether the draws come from a normal approximation, and not the posterior itself."""
        return self.method == "normal"

    @property
    def fitted(self) -> bool:
        """Whether pkpred made the draws from the levels."""
        return self.log_evidence is not None

    def describe(self, draws: int) -> str:
        """Return the method, the number of draws and their quality as one line."""
        parts = [_METHODS[self.method], counted(draws, "draw"), f"ESS {self.ess:,.0f}"]
        if self.pareto_k is not None:
            parts.append(f"Pareto k {self.pareto_k:.2f}")
        if self.modes and self.modes > 1:
            parts.append(f"{self.modes} modes")
        return ", ".join(parts)
