"""Checks of the records against the model, and of the draws against the records."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pkpred.engine.cohort import Cohort, join
from pkpred.errors import Finding, FitError, Mend, PkpredError
from pkpred.inference.change import changes
from pkpred.inference.draws import Draws
from pkpred.inference.levels import AtLevels
from pkpred.inference.likelihood import Likelihood, is_correlated, prior_names
from pkpred.inference.quality import ALARM, PARETO_LIMIT, TRACE, Quality
from pkpred.inference.samplers import resolve_draws
from pkpred.inference.screen import suspicious
from pkpred.inference.subpopulations import weigh_prior
from pkpred.inference.uncertain_doses import sample_posterior, to_draws
from pkpred.inference.valleys import have_modes_apart
from pkpred.records.clock_changes import clock_change_findings
from pkpred.records.doubts_of_doses import dose_findings
from pkpred.records.identity import identity_findings
from pkpred.records.records import level_text
from pkpred.units import factor, is_unit

_FEW_LEVELS = 4  # with no more levels than this, each says enough to be worth a refit, and refits are quick
_NEIGHBOURS = 8  # levels that another is checked against, where a fit of them all is slow
_PRIOR_DRAWS = 4096
_UNIT_SLIPS = {
    1e3: "a unit: doses in g for mg, or levels in ug/L for mg/L",
    1e-3: "a unit: doses in ug for mg, or levels in mg/L for ug/L",
}


def findings(sample: Draws, *, screen: bool = False) -> list[list[Finding]]:
    """Return each subject's findings. With ``screen``, only suspicious subjects have their levels checked."""
    if screen not in sample.checked:
        cohort = sample.cohort
        unit_findings = list(_unit_findings(sample.cohort))
        apart = have_modes_apart(sample)
        by_subject = [
            [*notes, *_method_findings(quality, several), *unit_findings]
            for notes, quality, several in zip(sample.notes, sample.qualities, apart, strict=True)
        ]
        for subject, finding in (
            *clock_change_findings(cohort.records),
            *dose_findings(cohort.records),
            *identity_findings(cohort.records, cohort.records.sources(cohort.model.needed_columns)),
            *changes(sample),
            *cohort.range_findings(),
        ):
            by_subject[subject].append(finding)
        to_check = np.flatnonzero(suspicious(sample) | apart).tolist() if screen else range(len(by_subject))
        for subject in to_check:
            changed = any(finding.code == "changed" for finding in by_subject[subject])
            by_subject[subject] += _subject_findings(sample.pick([subject]), changed)
        sample.checked[screen] = by_subject
    return sample.checked[screen]


def _subject_findings(sample: Draws, changed: bool) -> Iterator[Finding]:
    """Yield the doubts about a lone subject's levels. ``changed`` says whether they have already shown a change."""
    cohort = sample.cohort
    quality = sample.qualities[0]
    records = cohort.records
    measured = ~np.isnan(records.level)
    if not measured.any() or not all(
        cohort.compiled.outputs[o].measurable for o in cohort.rows["output"][measured]
    ):
        return
    fitted = _at_levels(sample)
    explained = []
    for level, row in enumerate(fitted.rows):
        if fitted.latent[level].any():
            explained.append(level)
        elif _stands_out(fitted, level) and not (quality.fitted and _exact_zero(fitted, level)):
            yield Finding(
                "unexplained_level",
                records.at(
                    row,
                    f"no dose explains the level {records.level[row]:g} at time "
                    f"{records.time_text(records.time[row])}. Is an earlier dose missing?",
                ),
            )
    if not explained:
        return
    if quality.fitted:
        distance = _prior_surprise(cohort, sample)
        slow = Likelihood.of(cohort).is_slow
        if not (slow and changed):  # a change explains the misfit, and makes each refit slower still
            yield from _implausible_levels(fitted, explained, distance, slow)
        yield from _absent_drug(fitted, explained)
        if distance < ALARM:
            message = (
                f"this patient is far out in the prior (p = {distance:.1g}): the model may not suit them"
            )
            yield Finding("far_from_prior", message)
        return
    worst = min(explained, key=fitted.surprise)
    if fitted.surprise(worst) < 0.1 * ALARM / len(explained):
        row = fitted.rows[worst]
        latent = (sample.weighting.weights[0] * fitted.latent[worst]).sum()
        yield Finding(
            "other_patient",
            records.at(
                row,
                f"the draws give a latent {latent:.3g} where {records.level[row]:g} was "
                "measured. Are they another patient's, or is a level or its unit wrong?",
            ),
        )


def _stands_out(fitted: AtLevels, level: int) -> bool:
    """Say whether a level where the model has no drug is clearly positive. Less will do if no dose came first."""
    records = fitted.cohort.records
    row = fitted.rows[level]
    dosed = (records.amount[:row] > 0).any()
    return records.censor[row] != 1 and fitted.tails(level)[1] < (ALARM / len(fitted.rows) if dosed else 0.02)


def _exact_zero(fitted: AtLevels, level: int) -> bool:
    """Say whether the error model allows no level where there is no drug, so that the fit left it out and said so."""
    output = fitted.cohort.compiled.outputs[fitted.cohort.rows["output"][fitted.rows[level]]]
    return output.logarithmic or not fitted.sd[level].any()


def _method_findings(quality: Quality, modes_apart: bool) -> Iterator[Finding]:
    """Yield the doubts about how a subject's draws were made."""
    if quality.method == "prior":
        yield Finding(
            "prior", "there are no levels, so this is the prior: it describes people with these covariates"
        )
    if modes_apart:
        yield Finding(
            "multimodal", f"the posterior has {quality.modes} modes; a parameter's mean may lie between them"
        )
    if quality.pareto_k is not None and quality.pareto_k >= PARETO_LIMIT:
        message = f"a few weights rule the draws (Pareto k {quality.pareto_k:.2f}); errors are understated"
        yield Finding("weights", message)


def _unit_findings(cohort: Cohort) -> Iterator[Finding]:
    """Yield a finding for each output C that is not in the unit of amounts per litre.

    Volumes are litres in nearly every model.
    """
    natural = f"{cohort.model.units.amount}/L"
    for output in cohort.model.outputs:
        if output.value == "C" and is_unit(natural) and is_unit(output.unit):
            try:
                ratio = factor(natural, output.unit)
            except PkpredError as error:
                yield Finding("units", f"with V in litres C is in {natural}, but {error}")
                continue
            if ratio != 1:
                message = (
                    f'with V in litres C is in {natural}, not {output.unit}; for that write "{ratio:g} * C"'
                )
                yield Finding("units", message)


def _prior_surprise(cohort: Cohort, sample: Draws) -> float:
    """Return the share of the population that is further out than this subject's mean effects."""
    from scipy import special

    effects = cohort.model.random
    if not effects.rank:
        return 1.0
    mean = (sample.values[0, -len(effects.names) :] * sample.weighting.weights).sum(axis=1)
    z = np.linalg.lstsq(effects.factor, mean)[0]
    return float(special.chdtrc(effects.rank, z @ z))


def _refit(cohort: Cohort, without: np.ndarray | int, seed: int) -> AtLevels | None:
    """Fit a lone subject without some levels, and return its draws at every level; None if the fit fails its
    checks.
    """
    outcome = sample_posterior(
        Likelihood.of(cohort).without(without), seed, resolve_draws(cohort.model, None)
    )
    return AtLevels.of(outcome.sample, seed) if outcome.sample and outcome.passed else None


def _prior_at_levels(cohort: Cohort, seed: int) -> AtLevels | None:
    """Return plain draws of the prior at the levels, or None if the model allows next to none of it."""
    likelihood = Likelihood.of(cohort)
    attempt = weigh_prior(likelihood.without(np.arange(len(likelihood.rows))), seed, _PRIOR_DRAWS)
    return AtLevels.of(to_draws(likelihood, attempt, seed), seed) if attempt else None


def _at_levels(sample: Draws) -> AtLevels:
    """Return what a lone subject's draws say at its levels, and their likelihood if reweighting can leave one out."""
    quality = sample.qualities[0]
    if not quality.fitted or quality.approximate or is_correlated(sample.cohort):
        return AtLevels.of(sample, sample.seed)
    return AtLevels.with_likelihood(sample, Likelihood.of(sample.cohort), sample.seed)


def _median(at: AtLevels, level: int) -> float:
    """Return the median latent value at a level."""
    return float(at.sample.weighting.summarise(at.latent[[level]], [0.5])[1][0, 0, 0])


def _implausible_levels(
    fitted: AtLevels, explained: list[int], distance: float, slow: bool
) -> Iterator[Finding]:
    """Yield at most one finding: a slip of unit in all the levels, or the one level that is likeliest to be wrong.

    ``explained`` are the levels at which the model has drug, and ``distance`` is the subject's
    `_prior_surprise`.
    """
    cohort = fitted.cohort
    seed = fitted.sample.seed
    records = cohort.records
    threshold = ALARM / len(explained)
    # Among many levels, one that the others make surprising also fits badly; only those few are suspects.
    in_fit = {level: fitted.surprise(level) for level in explained}
    suspects = sorted(explained, key=in_fit.__getitem__)[: 8 if distance < 0.01 else 4]
    flagged = {}
    refit = None
    for level in suspects:
        if len(explained) > _FEW_LEVELS and distance >= 0.01 and in_fit[level] >= 0.1:
            continue
        # Reweighting can clear a level. It reaches too little of a far tail to accuse one.
        rough = fitted.without(level, 50) if len(explained) > _FEW_LEVELS or distance >= 0.05 else None
        if rough and rough.surprise(level) > 3 * threshold:
            continue
        refit = _refit(cohort, _all_but_neighbours(fitted, level, in_fit) if slow else level, seed)
        if refit and (surprise := refit.surprise(level)) < threshold:
            flagged[level] = _implausible(refit, level, surprise)
        if slow:  # the worst suspect stands for all
            break
    if not flagged and distance >= ALARM:
        return
    prior = (
        refit if refit and len(fitted.rows) == 1 else _prior_at_levels(cohort, seed)
    )  # that refit had no level
    if prior:
        values = records.level[fitted.rows[explained]]
        ratios = values / np.array([max(_median(prior, level), 1e-300) for level in explained])
        for slip, cause in _UNIT_SLIPS.items():
            if slip / 10 < np.median(ratios) < slip * 10:
                message = (
                    f"the levels are implausible: about {np.median(ratios):.2g} times what the model expects"
                )
                yield Finding("implausible_level", f"{message}. The likely slip is {cause}")
                return
    # One wrong level drags the fit away from the right ones, so it is the one that the prior doubts most.
    if flagged:
        yield flagged[min(flagged, key=(prior or fitted).surprise)]


def _all_but_neighbours(fitted: AtLevels, level: int, in_fit: dict[int, float]) -> np.ndarray:
    """Return all levels but a few sound ones near to one of them, which predict it nearly as well as all do."""
    sound = [other for other, surprise in in_fit.items() if other != level and surprise > 0.02]
    nearest = sorted(sound, key=lambda other: abs(other - level))[:_NEIGHBOURS]
    return np.setdiff1d(np.arange(len(fitted.rows)), nearest)


def _absent_drug(fitted: AtLevels, explained: list[int]) -> Iterator[Finding]:
    """Doubt the last level that shows next to no drug where even the fit has plenty.

    An additive error lets the model take such a level for noise, but an assay would have seen that much drug.
    """
    records = fitted.cohort.records
    means = fitted.latent @ fitted.sample.weighting.weights[0]
    for level in reversed(explained):
        row = fitted.rows[level]
        value = records.level[row]
        if records.censor[row] >= 0 and 0 <= value < TRACE * means[level] and fitted.tails(level)[0] < 0.1:
            message = records.at(
                row,
                f"the level {level_text(records, row)} shows next to no drug, where the fit's latent mean is "
                f"{means[level]:.3g}. Check the sample, and that the doses before it were given",
            )
            yield Finding("absent_drug", message, Mend(int(row)))
            return


def _implausible(refit: AtLevels, level: int, surprise: float) -> Finding:
    """Return the finding on a level that the fit without it makes implausible, with the likely slip."""
    records = refit.cohort.records
    row = refit.rows[level]
    value = float(records.level[row])
    expected = _median(refit, level)
    message = records.at(
        row,
        f"the level {value:g} is implausible under the model (p = {surprise:.1g}); "
        f"without it a latent {expected:.3g} is expected",
    )
    shift = round(np.log10(expected / value)) if value > 0 and expected > 0 else 0
    meant = value * 10.0**shift
    if value > expected and row == refit.rows[-1]:
        message += ". If it is right, the drug may be building up, so repeat it before raising the dose"
    if 0 < abs(shift) <= 3 and 0.5 < meant / expected < 2 and refit.surprise(level, meant) > 0.05:
        message += f". The likely slip is a misplaced decimal point or unit: was it {meant:g}?"
    else:
        message += ". Check its value and time, and the doses before it"
    return Finding("implausible_level", message, Mend(int(row)))


def leave_one_out(sample: Draws) -> pd.DataFrame:
    """Return the table of `Posterior.check_levels`: how surprising each level is, given the others."""
    model = sample.cohort.model
    seed = sample.seed
    cohort = join(model, sample.cohort.records, prior_names(model))
    many = cohort.records.is_level.sum() > _FEW_LEVELS
    fitted = _at_levels(sample) if many and sample.qualities[0].fitted else None
    records = cohort.records
    table = []
    for level, row in enumerate(np.flatnonzero(~np.isnan(records.level))):
        refit = (fitted and fitted.without(level, 200)) or _refit(cohort, level, seed)
        if refit is None:
            raise FitError(records.at(row, "no posterior passed the checks without this level"))
        latent = refit.sample.weighting.summarise(refit.latent[[level]], [0.5, 0.05, 0.95])[1][0, :, 0]
        recorded = (int(records.row[row]), records.time[row], records.level[row], int(records.censor[row]))
        table.append((*recorded, *latent, refit.tails(level)[0], refit.surprise(level)))
    columns = ["row", "time", "level", "censored", "expected", "lower", "upper", "p_below", "surprise"]
    return pd.DataFrame(table, columns=columns)
