"""One period of a trial's arm: the review, what was forecast, and what then happens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pkpred.arguments import Arrays
from pkpred.dosing.criteria import Criterion, outputs_of, place
from pkpred.dosing.measures import limits_of, measure_under
from pkpred.dosing.scoring import WITHIN, tally_values
from pkpred.engine import random
from pkpred.forecasting.distribution import Distribution, conditional_means
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.fit import isolating
from pkpred.records import Records
from pkpred.records.cycles import mean_of
from pkpred.running.batches import Fitting, fill
from pkpred.running.scores import FORECAST_COLUMNS, score_latent, score_measured
from pkpred.trials import own_rule, rules
from pkpred.trials.arm import FITTED_RULES
from pkpred.trials.chart import Chart
from pkpred.trials.course import Course
from pkpred.trials.truth import true_levels, true_scenario

_OUTCOMES = ("observed", "censored", "attained", "side", "p_target", *FORECAST_COLUMNS)
_FAR_SLIP = 8  # no sample is later than this many times time_sd


def period_rows(
    chart: Chart, patients: np.ndarray, courses: Sequence[Course], outcomes: Arrays, failures: np.ndarray
) -> Arrays:
    """Return a period's results: for each patient a row for each criterion, and then one for each sample.

    ``outcomes`` are (patients, rows or more). If there are none, the patients were not treated.
    """
    kinds = ["target", *(f"constraint {i + 1}" for i in range(len(chart.arm.target.constraints)))]
    counts = np.array([len(kinds) + len(course.samples) for course in courses])
    columns = {
        "patient": patients.repeat(counts),
        "period": np.repeat([course.period for course in courses], counts),
        "kind": np.array([kind for course in courses for kind in kinds + ["level"] * len(course.samples)]),
        "time": np.array(
            [time for course in courses for time in [course.start] * len(kinds) + course.samples]
        ),
    }
    for name, field in {"amount": "dosing", "every": "every", "wait": "wait"}.items():
        columns[name] = np.repeat(
            [mean_of(getattr(course, field)) if outcomes else np.nan for course in courses], counts
        )
    used = np.arange(counts.max()) < counts[:, None]
    for name in _OUTCOMES:
        columns[name] = outcomes[name][:, : counts.max()][used] if outcomes else np.full(counts.sum(), np.nan)
    return columns | {"failure": failures.repeat(counts)}


def _alike(courses: Sequence[Course]) -> Iterator[tuple[np.ndarray, list[Course]]]:
    """Return groups of positions and courses that have equal numbers of samples before, in and after the period."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for i, course in enumerate(courses):
        groups.setdefault((len(course.sampled), len(course.samples), len(course.all_samples)), []).append(i)
    return ((np.array(positions), [courses[i] for i in positions]) for positions in groups.values())


def _measure(scenario: Scenario, criterion: Criterion, courses: Sequence[Course]) -> Distribution:
    """Return the distribution of a criterion's measure under the plans of the courses."""
    waits = [course.wait for course in courses]
    values = [measure_under(scenario, branch, criterion, waits)[:, None] for branch in scenario.branches]
    return scenario.pooled(scenario.distributions("latent", "", values))


@dataclass(frozen=True, eq=False)
class Period:
    """The time from one review to the next, for the ``patients`` of a chart whose period begins at ``start``.

    Columns are (patients, rows): a row for each criterion, and then one for each sample.
    """

    chart: Chart
    patients: np.ndarray
    start: float
    seed: int

    @cached_property
    def records(self) -> Records:
        """The patients' charts at the start of the period."""
        return self.chart.records(self.patients)

    @cached_property
    def criteria(self) -> list[Criterion]:
        return place(self.chart.arm.target, self.records, self.start, self.chart.arm.output)

    def run(self, courses: list[Course]) -> Arrays:
        """Review the courses in place, add the period to the chart, and return its rows.

        A patient whose fit or rule fails stays on the current regimen, and is judged on it.
        """
        arm = self.chart.arm
        count = len(courses)
        first_level = len(self.criteria)
        rule = arm.rule if courses[0].reviewed else "fixed"
        failures = np.full(count, "", object)
        searches = rules.searches_for(self.chart, self.patients, courses) if rule in FITTED_RULES else []
        if rule == "mode":
            failures = rules.by_mode(arm, self.records, courses, searches, self.seed)
        elif callable(rule):
            failures = own_rule.by_function(self.chart, self.patients, self.records, courses)
        width = first_level + max(len(course.orders) for course in courses)
        columns = {name: np.full((count, width), np.nan) for name in _OUTCOMES}
        truth_failures = np.full(count, "", object)

        def treat(positions: np.ndarray, chosen: list[Course]) -> None:
            """Put what truly happens to some patients on the ``chosen`` courses into the columns."""
            columns["observed"][positions] = columns["censored"][positions] = np.nan
            for group, alike in _alike(chosen):
                members = positions[group]
                outcomes = partial(self._outcomes, dict(zip(members.tolist(), alike, strict=True)))
                truth_failures[members] = fill(columns, isolating(outcomes, members), count)[members]
                # A measure may have no value, as without a steady state, and the samples still be taken.
                unmeasured = members[truth_failures[members] != ""]
                if len(unmeasured) and alike[0].samples:
                    fill(columns, isolating(partial(outcomes, is_measured=False), unmeasured), count)

        def forecast(batch: Batch, positions: np.ndarray) -> Arrays:
            """Return some fitted patients' scored forecasts. The rule "probability" first chooses their doses."""
            chosen = [courses[i] for i in positions]
            if rule == "probability":
                chosen = rules.as_advised(arm, batch, chosen, [searches[i] for i in positions], self.seed)
                treat(positions, chosen)
            forecasts = {
                name: np.full((len(positions), width), np.nan) for name in ("p_target", *FORECAST_COLUMNS)
            }
            for group, alike in _alike(chosen):
                rows = (positions[group], slice(first_level + len(alike[0].samples)))
                seen = (columns["observed"][rows], columns["censored"][rows])
                scores = self._scores(batch.pick(group), alike, *seen)
                fill(forecasts, [(group, scores)], len(positions))
            for i, course in zip(positions, chosen, strict=True):  # only now that nothing has failed
                courses[i] = course
            return forecasts

        if rule != "probability":
            treat(np.arange(count), courses)
        fit_failures = np.full(count, "", object)
        if arm.fit:
            fitting = Fitting.of([arm.model], self.seed, arm.draws, arm.drift)
            samples = max(len(course.samples) for course in courses)
            fit_failures = fill(columns, fitting.each_batch(self.records, forecast, samples + 2), count)
        if rule == "probability" and len(failed := np.flatnonzero(fit_failures != "")):
            treat(failed, [courses[i] for i in failed])
        self._judge(columns)
        levels = columns["observed"][:, first_level:]
        censor = np.nan_to_num(columns["censored"][:, first_level:])
        for i, course in enumerate(courses):
            if course.end < np.inf:
                self.chart.add_period(self.patients[i], course, levels[i], censor[i])
        failures = np.where(failures != "", failures, fit_failures)
        failures = np.where(truth_failures != "", "true model: " + truth_failures, failures)
        return period_rows(self.chart, self.patients, courses, columns, failures)

    def _judge(self, columns: Arrays) -> None:
        """Fill in whether each true measure attains its criterion, and on which side of it any other falls."""
        for k, criterion in enumerate(self.criteria):
            observed = columns["observed"][:, k]
            low, high = limits_of(criterion.target)
            side = np.where(np.isnan(observed), np.nan, np.where(observed < low, -1, observed > high))
            columns["side"][:, k] = side
            columns["attained"][:, k] = 1 - np.abs(side)

    def _outcomes(
        self, by_position: dict[int, Course], positions: np.ndarray, is_measured: bool = True
    ) -> Arrays:
        """Return the true measures, which are NaN unless ``is_measured``, and the levels with their censoring.

        A steady state is that of the patient as the period finds them.
        """
        arm = self.chart.arm
        courses = [by_position[i] for i in positions]
        truth_until = partial(true_scenario, self.chart, self.patients[positions], courses, seed=self.seed)
        last = max(criterion.span[1] if criterion.span else self.start for criterion in self.criteria)
        truth = present = truth_until(
            [max([last + course.wait, *course.samples]) + _FAR_SLIP * arm.time_sd for course in courses]
        )
        if self.chart.participants.changing and not all(criterion.span for criterion in self.criteria):
            present = truth_until([self.start] * len(positions))
        observed = np.full((len(positions), len(self.criteria)), np.nan)
        for k, criterion in enumerate(self.criteria if is_measured else ()):
            observed[:, [k]] = conditional_means(
                _measure(truth if criterion.span else present, criterion, courses)
            )
        censored = np.full(observed.shape, np.nan)
        if courses[0].samples:
            levels, censor = true_levels(arm, truth, courses)
            observed = np.hstack([observed, levels])
            censored = np.hstack([censored, censor])
        return {"observed": observed, "censored": censored}

    def _scores(
        self,
        batch: Batch,
        courses: list[Course],
        observed: np.ndarray,
        censored: np.ndarray,
    ) -> Arrays:
        """Return what the posteriors forecast under the plans, scored against the outcomes that are known."""
        arm = self.chart.arm
        first_level = len(self.criteria)
        unknown = np.isnan(observed[:, 0])
        observed = np.nan_to_num(observed, nan=1, posinf=np.inf)
        censored = np.nan_to_num(censored)
        plans = [course.plan for course in courses]
        scenario = Scenario.of(
            batch,
            plans,
            seed=self.seed,
            output=arm.output,
            other_outputs=outputs_of(arm.target),
            random_draws=arm.target.is_random,
        )
        scores = {name: np.full(observed.shape, np.nan) for name in ("p_target", *FORECAST_COLUMNS)}
        ties = random.uniforms(
            random.key(self.seed, f"pit {self.start}"), np.array(batch.records.ids), observed.shape[1]
        )
        for k, criterion in enumerate(self.criteria):
            measure = _measure(scenario, criterion, courses)
            values = conditional_means(measure)
            weighting = measure.weighting
            within = tally_values(weighting, values, *limits_of(criterion.target))[:, WITHIN]
            scores["p_target"][:, k] = within.sum(axis=1).clip(0, 1)
            for name, column in score_latent(values, weighting.weights, observed[:, k], ties[:, k]).items():
                scores[name][:, k] = column
        if courses[0].samples:
            times = np.array([course.samples for course in courses])
            seen = (x[:, first_level:].ravel() for x in (observed, censored, ties))
            for name, column in score_measured(Predictions.of(scenario, times).measured, *seen).items():
                scores[name][:, first_level:] = column.reshape(times.shape)
        for column in scores.values():
            column[unknown] = np.nan
        return scores
