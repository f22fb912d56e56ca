"""A model's expressions at any times, under the covariates and random effects that hold at each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pkpred.engine.schedule import Kind, Question, Schedule
from pkpred.engine.tape import Formula
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.model.equations import Equations, build_equations
from pkpred.model.graph import COVARIATE_TIME, Node, Source, leaves


@dataclass(frozen=True, eq=False)
class ModelAtTimes:
    """One branch of a lone subject's scenario, ready to give values at ``times``."""

    equations: Equations
    times: np.ndarray
    schedule: Schedule
    inputs: np.ndarray

    @classmethod
    def of(cls, scenario: Scenario, branch: Branch, times: np.ndarray) -> "ModelAtTimes":
        """Lay out the covariates and effects of each time."""
        cohort = branch.cohort
        equations = build_equations(
            cohort.model, branch.draws.names, interpolated=cohort.compiled.interpolates
        )
        schedule = scenario.schedule(branch, Question.TIMES, times[None])
        return cls(equations, times, schedule, scenario.inputs(branch, schedule))

    def can_give(self, node: Node) -> bool:
        """Return whether a value needs no state, no dose, and no covariate or effect that the model leaves unread."""
        cohort = self.schedule.cohort
        available = {"t", COVARIATE_TIME, *cohort.covariates, *cohort.compiled.inputs}
        return {leaf.label for leaf in leaves([node])} <= available | set(cohort.compiled.occasion_effects)

    def values(self, nodes: Sequence[Node], draws: int | None = None) -> np.ndarray:
        """Return (nodes, times, draws) of values that it `can_give`, in the first so many draws or in all."""
        cohort = self.schedule.cohort
        layout = self.schedule.layout
        inputs = self.inputs[..., :draws]
        formula = Formula.of(nodes)
        events = np.sort(self.schedule.of_kind(Kind.OUTPUT), order="slot")
        is_timed = any(node.sources & Source.TIME for node in nodes)
        keys = np.column_stack([events["context"], events["occasion"], events["day"], self.times * is_timed])
        _, firsts, positions = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        lasting = dict(zip(cohort.compiled.inputs, layout.lasting_part(inputs)[0], strict=True))
        values = []
        for event in events[firsts]:
            columns = {name: column[event["context"]] for name, column in cohort.covariates.items()}
            effects = layout.in_force(inputs, event["occasion"], event["day"])[0]
            columns |= zip(cohort.compiled.occasion_effects, effects, strict=True)
            columns |= dict.fromkeys(("t", COVARIATE_TIME), event["time"])
            values.append(formula(columns | lasting, inputs.shape[2]))
        return np.stack(values, axis=1)[:, positions.ravel()]
