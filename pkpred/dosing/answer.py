"""What the answers about one future have in common."""

from collections.abc import Mapping

from pkpred.display import Displayed
from pkpred.errors import Finding
from pkpred.forecasting.future import Future


class Answer(Displayed):
    """A result whose conditions and findings are those of its ``future``."""

    future: Future

    @property
    def conditions(self) -> Mapping[str, str]:
        return self.future.describe()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.future.findings()
