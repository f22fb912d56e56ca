"""What the results about one subject's scenario have in common."""

from collections.abc import Mapping

from pkpred.display import Displayed
from pkpred.dosing.doubts import doubt_sentences, model_sentences, range_sentences
from pkpred.errors import Finding, worst_first
from pkpred.forecasting.scenario import Scenario
from pkpred.forecasting.switching import assumption_sentences


class ScenarioResult(Displayed):
    """A result whose conditions and findings are those of its ``scenario``."""

    scenario: Scenario

    @property
    def conditions(self) -> Mapping[str, str]:
        """What the result holds under, in words."""
        return self.scenario.describe()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the result, the worst first."""
        return worst_first(self.scenario.findings()[0])

    def _after_doubts(self, outcome: str) -> str:
        """Return the sentence on an outcome, led by any doubt about the model or the data."""
        return " ".join([*scenario_cautions(self.scenario), outcome])


def scenario_cautions(scenario: Scenario) -> list[str]:
    """Return the sentences on any doubt about a lone subject's model or data, and on what is assumed."""
    batch = scenario.batch
    findings = scenario.findings()[0]
    return [
        *model_sentences(batch.models),
        *doubt_sentences(findings, batch),
        *range_sentences(findings),
        *assumption_sentences(scenario.assumptions[0], batch, float(scenario.starts[0])),
    ]
