"""What the results about one subject's scenario have in common."""

from collections.abc import Mapping

from pkpred.display import Displayed
from pkpred.dosing.doubts import doubt_sentences, model_sentences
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
        """What is doubtful about it, the worst first."""
        return worst_first(self.scenario.findings()[0])

    def _after_doubts(self, answer: str) -> str:
        """Return an answer, led by any doubt about the model or the data."""
        batch = self.scenario.batch
        assumed = assumption_sentences(self.scenario.assumptions[0], batch, float(self.scenario.starts[0]))
        return " ".join(
            [*model_sentences(batch.models), *doubt_sentences(self.findings, batch), *assumed, answer]
        )
