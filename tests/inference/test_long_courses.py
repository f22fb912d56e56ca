"""Fits of many occasions, against known answers and against patients simulated without pkpred."""

import sys

import numpy as np
import pandas as pd
import pytest
from cases import known_answers, one_compartment, random_effects
from scipy import stats

import pkpred as pk
from pkpred.inference import checks
from pkpred.inference.fit import fit_cohort
from pkpred.running.batches import Fitting

nan = np.nan
LEVELS = np.array([0.5, 0.9])


def course_errors(case, seeds=10):
    """The worst error in the exceedance probability, and in the mean of eta_cl over its posterior SD."""
    model, truth, errors = pk.Model.from_dict(case["model"]), case["truth"], []
    for seed in range(seeds):
        posterior = pk.fit(model, case["records"], seed=seed)
        p = pk.forecast(posterior, case["forecast_time"], seed=seed).measured.prob(above=case["threshold"])
        mean = np.average(posterior.sample.values[0, 0], weights=posterior.sample.weighting.weights[0])
        errors.append([float(p) - truth["measured_p"], (mean - truth["eta_cl_mean"]) / truth["eta_cl_sd"]])
    return np.abs(errors).max(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seeds"), [("14_days", 10), ("90_days", 10), ("365_days", 2)])
def test_long_courses_with_known_answers(name, seeds):
    cases = known_answers("long_courses")
    assert (course_errors(cases[name], seeds) < [0.02, 0.1]).all()


def daily(error, effect="eta", kappa="kappa"):
    """A level is 10, plus the subject's effect, plus that of its day; both are standard normal."""
    tables = {**random_effects(eta=1), "occasion": {"names": ["kappa"], "omega": [1], "every": 24}}
    return one_compartment(CL=0, error=error, tables={**tables, "concentration": f"C + {effect} + {kappa}"})


def measured(levels, every=24):
    times = 1 + every * np.arange(len(levels))
    return {"TIME": [0, *times], "AMT": [100] + [0] * len(levels), "DV": [nan, *levels]}


def test_five_years_of_daily_occasions_give_the_conjugate_posterior():
    levels = np.array([12.0, 9.5, 11, 13, 10.5, 12.5])
    posterior = pk.fit(daily({"additive": 0.5}), measured(levels, 365 * 24), seed=1)
    draws, precision = posterior.sample.values[0, 0], 1 + len(levels) / 1.25
    assert posterior.sample.occasions.shape[1] == 1826
    assert draws.mean() == pytest.approx((levels - 10).sum() / 1.25 / precision, abs=0.03)
    assert draws.std() == pytest.approx(precision**-0.5, rel=0.05)
    exact = stats.multivariate_normal(np.full(6, 10), 1 + 1.25 * np.eye(6)).logpdf(levels)
    assert posterior.quality.log_evidence == pytest.approx(exact, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(4))
def test_effects_that_fade_give_the_dense_normal_for_work_that_does_not_grow_with_the_days(number):
    """Each daily dose is scaled by a sum of effects, so the levels are jointly normal."""
    generator = np.random.default_rng(number)
    days, span, reverts_in = 600, [1, 2, 3][number % 3], [np.inf, 20][number % 2]
    rate = np.log(2) / generator.uniform(0.3, 4)  # per day
    drift = {"names": ["walk"], "size": 0.004} | ({"reverts_in": 24 * reverts_in} if number % 2 else {})
    occasion = {"names": ["kappa"], "omega": [0.05**2], "every": 24 * span}
    tables = {**random_effects(eta=0.05**2), "occasion": occasion, "drift": drift}
    model = one_compartment(
        CL=rate / 24, V=1, F_central="1 + eta + kappa + walk", error={"additive": 0.03}, tables=tables
    )
    dosed, times = np.arange(days), np.sort(generator.choice(days, 40, replace=False)) + 0.5
    responses = np.exp(-rate * np.abs(times[:, None] - dosed)) * (times[:, None] > dosed)
    kept = np.exp(-1 / reverts_in)
    steps = np.tril(kept ** np.abs(dosed[:, None] - dosed))[:, 1:] * 0.004
    steps *= np.sqrt((1 - kept**2) * reverts_in / 2) if number % 2 else 1
    of_doses = 0.05**2 * (1 + np.equal.outer(dosed // span, dosed // span)) + steps @ steps.T
    covariance = responses @ of_doses @ responses.T + 0.03**2 * np.eye(len(times))
    exact = stats.multivariate_normal(responses.sum(axis=1), covariance)
    levels = exact.rvs(random_state=generator)
    doses = pd.DataFrame({"TIME": [0], "AMT": 1, "II": 24, "ADDL": days - 1})

    posterior = pk.fit(model, pd.concat([doses, pd.DataFrame({"TIME": 24 * times, "DV": levels})]), seed=1)
    gains = np.linalg.solve(covariance, 0.05**2 * responses.sum(axis=1))
    assert posterior.sample.values[0, 0].mean() == pytest.approx(gains @ (levels - exact.mean), abs=0.003)
    quality = posterior.quality
    assert abs(quality.log_evidence - exact.logpdf(levels)) < 3.5 * quality.log_evidence_mcse < 0.1
    assert quality.evaluations < 15_000


def by_quadrature(levels, effect, kappa, sd):
    """The grid of eta, its posterior weights and the log evidence: given eta the days are independent."""
    grid, step = np.linspace(-6, 6, 601, retstep=True)
    prior, latent = stats.norm.pdf(grid) * step, 10 + effect(grid)[:, None] + kappa(grid)
    joint = prior * np.prod([stats.norm.pdf(level, latent, sd) @ prior for level in levels], axis=0)
    return grid, joint / joint.sum(), np.log(joint.sum())


def skewed_errors(seeds):
    """Over seeds: the error of a mean over its reported Monte Carlo error, and that of the log evidence."""
    generator = np.random.default_rng(1)
    levels = 10.5 + np.exp(0.4 * generator.standard_normal(30)) + 0.4 * generator.standard_normal(30)
    grid, weights, evidence = by_quadrature(levels, lambda x: x, lambda x: np.exp(0.4 * x), 0.4)
    model, errors = daily({"additive": 0.4}, kappa="exp(0.4 * kappa)"), []
    for seed in range(seeds):
        sample = pk.fit(model, measured(levels), seed=seed).sample
        mean, mcse = sample.weighting.summarise(sample.values[0], [])[0][0, :2]
        errors.append([(mean - grid @ weights) / mcse, sample.qualities[0].log_evidence - evidence])
    return np.transpose(errors)


def test_chains_report_honest_errors_and_the_evidence():
    scores, evidence = skewed_errors(60)
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.25
    assert abs(evidence.mean()) < 0.04 and evidence.std() < 0.15


def test_two_modes_among_many_occasions_get_their_weights():
    levels = 13 + np.random.default_rng(2).standard_normal(40)
    grid, weights, evidence = by_quadrature(levels, lambda x: 2 * (x - 0.3) ** 2, lambda x: x, 0.5)
    posterior = pk.fit(daily({"additive": 0.5}, "2 * (eta - 0.3)**2"), measured(levels), seed=1)
    assert posterior.quality.modes == 2 and 0.2 < weights[grid > 0].sum() < 0.4
    assert (posterior.sample.values[0, 0] > 0).mean() == pytest.approx(weights[grid > 0].sum(), abs=0.03)
    assert posterior.quality.log_evidence == pytest.approx(evidence, abs=0.1)


def test_a_thin_curved_sheet_among_many_occasions():
    """Given the subject's two effects, the mean of the levels is normal, and the rest of them says nothing."""
    levels, sd = 11 + 0.5 * np.random.default_rng(7).standard_normal(40), np.hypot(0.3, 0.4)
    tables = {**random_effects(a=1, b=1), "occasion": {"names": ["kappa"], "omega": [0.09], "every": 24}}
    tables["concentration"] = "C + a + exp(0.6 * b) + kappa"
    posterior = pk.fit(
        one_compartment(CL=0, error={"additive": 0.4}, tables=tables), measured(levels), seed=1
    )
    grid, step = np.linspace(-6, 6, 601, retstep=True)
    a, b = np.meshgrid(grid, grid)
    misfit = len(levels) * (levels.mean() - 10 - a - np.exp(0.6 * b)) ** 2
    joint = stats.norm.pdf(a) * stats.norm.pdf(b) * step**2 * np.exp(-0.5 * misfit / sd**2)
    evidence = np.log(joint.sum()) + stats.norm.logpdf(levels, levels.mean(), sd).sum()
    assert posterior.quality.method == "chains"
    assert posterior.quality.log_evidence == pytest.approx(evidence, abs=0.1)
    for draws, exact in zip(posterior.sample.values[0], (a, b), strict=True):
        mean = np.average(exact, weights=joint)
        assert draws.mean() == pytest.approx(mean, abs=0.06)
        assert draws.std() == pytest.approx(np.average((exact - mean) ** 2, weights=joint) ** 0.5, rel=0.08)


@pytest.mark.parametrize("number", range(6))
def test_an_effect_that_scales_all_the_others_is_right_in_its_tails_for_little_work(number):
    """Given the subject's effect the levels are jointly normal, with a covariance that hangs on that effect."""
    generator = np.random.default_rng(number)
    count, gap, slope = generator.integers(15, 40), generator.integers(2, 5), generator.uniform(0.3, 0.5)
    days = gap * np.arange(count)
    if number % 2:
        tables, covariance = {"drift": {"names": ["kappa"], "size": 0.1}}, 0.01 * np.minimum.outer(days, days)
    else:
        tables = {"occasion": {"names": ["kappa"], "omega": [0.09], "every": 24}}
        covariance = 0.09 * np.eye(count)
    tables |= {**random_effects(eta=1), "concentration": f"C + exp({slope} * eta) * kappa"}
    levels = generator.multivariate_normal(np.full(count, 10), covariance + 0.25 * np.eye(count))
    grid, step = np.linspace(-6, 6, 121, retstep=True)
    covariances = np.exp(2 * slope * grid)[:, None, None] * covariance + 0.25 * np.eye(count)
    joint = step * stats.norm.pdf(grid)
    joint *= [stats.multivariate_normal(cov=matrix).pdf(levels - 10) for matrix in covariances]
    mean = np.average(grid, weights=joint)
    exact = [mean, np.average((grid - mean) ** 2, weights=joint) ** 0.5, np.log(joint.sum())]

    model = one_compartment(CL=0, error={"additive": 0.5}, tables=tables)
    posterior = pk.fit(model, measured(levels, 24 * gap), seed=number)
    sample, quality = posterior.sample, posterior.quality
    moments = sample.weighting.summarise(sample.values[0], [])[0][0]
    errors = np.array([moments[1], moments[3], quality.log_evidence_mcse])
    assert (np.abs(np.subtract([moments[0], moments[2], quality.log_evidence], exact)) < 3.5 * errors).all()
    assert errors.max() < 0.08
    assert quality.evaluations < 40_000


def test_censored_levels_and_an_outlier_among_many_occasions():
    levels = 10 + np.random.default_rng(3).standard_normal(30)
    levels[7], low = 25, levels < 9.5
    grid, step = np.linspace(-6, 6, 401, retstep=True)
    prior, error = stats.norm.pdf(grid) * step, stats.t(4, 10 + grid[:, None] + grid, 0.5)
    joint = prior * np.prod([(error.cdf(9.5) if x < 9.5 else error.pdf(x)) @ prior for x in levels], axis=0)
    records = {**measured(levels.clip(min=9.5)), "CENS": [0, *(low).astype(int)]}
    posterior = pk.fit(daily({"additive": 0.5, "df": 4}), records, seed=1)
    assert posterior.sample.values[0, 0].mean() == pytest.approx(grid @ joint / joint.sum(), abs=0.02)
    assert posterior.quality.log_evidence == pytest.approx(np.log(joint.sum()), abs=0.5)


def test_a_level_before_any_dose_is_left_out_of_a_long_course():
    tables = {**random_effects(eta=0.1), "occasion": {"names": ["kappa"], "omega": [0.04], "every": "dose"}}
    model = one_compartment(CL="exp(eta + kappa)", error={"proportional": 0.1}, tables=tables)
    records = {"TIME": [-2, 0, 479], "AMT": [0, 100, 0], "II": [0, 12, 0], "ADDL": [0, 39, 0]}
    posterior = pk.fit(model, {**records, "DV": [6, nan, 5]}, seed=1)
    assert [finding.code for finding in posterior.findings] == ["unexplained_level"]


def test_hard_subjects_stay_together_and_get_the_draws_that_they_get_alone():
    model, generator = daily({"additive": 0.4}, kappa="exp(0.4 * kappa)"), np.random.default_rng(4)
    tables = [
        pd.DataFrame(measured(11 + 0.5 * generator.standard_normal(days))) for days in (40, 1, 30, 2, 35)
    ]
    records = pk.read_records(pd.concat(table.assign(ID=i) for i, table in enumerate(tables)))
    groups, subjects = list(fit_cohort(model, records, 1, 4096)), list(records.subjects())
    assert [positions.tolist() for positions, _ in groups] == [[1, 3], [0, 2, 4]]
    for positions, draws in groups:
        for i, values, quality in zip(positions, draws.values, draws.qualities, strict=True):
            alone = pk.fit(model, subjects[i], seed=1, draws=4096)
            assert alone.quality == quality and (alone.sample.values[0] == values).all()


def test_subjects_with_many_occasions_go_in_smaller_batches():
    tables = [pd.DataFrame(measured([11, 12], 24 * days)) for days in (1, 2, 400, 400, 400, 1200, 1)]
    tables[1].loc[0, "CMT"] = 9
    records = pk.read_records(pd.concat(table.assign(ID=i) for i, table in enumerate(tables)))
    fitting = Fitting.of([daily({"additive": 0.5})], 1, None)
    groups = list(fitting.each_batch(records, lambda batch, _: batch.members[0].occasions.base.nbytes))
    assert sorted(subject for subjects, _ in groups for subject in subjects) == list(range(7))
    assert [list(subjects) for subjects, found in groups if isinstance(found, pk.PkpredError)] == [[1]]
    assert max(found for subjects, found in groups if len(subjects) > 1) < 33e6


def test_ctrl_c_stops_a_fit_between_its_blocks():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = daily({"additive": 0.4}, kappa="exp(0.4 * kappa)")
    records = pk.read_records(measured(11 + np.random.default_rng(8).standard_normal(250), 7 * 24))
    with pytest.raises(KeyboardInterrupt):
        next(fit_cohort(model, records, 1, 4096, interrupt))


MONTH = np.array([2, 4, 7, 9, 12, 14, 17, 20, 22, 25, 27, 30, 33])  # the days that end in a trough


def simulated_month(generator):
    """The troughs of 500 mg every 12 h, where each day has its own bioavailability and absorption."""
    clearance, volume = [4, 150] * np.exp([0.35, 0.4] * generator.standard_normal(2))
    depot, central, k, troughs = 0.0, 0.0, clearance / volume, []
    for _ in range(MONTH[-1]):
        share, ka = [1, 0.6] * np.exp([0.25, 0.8] * generator.standard_normal(2))
        for _ in range(2):
            depot += 500 * share
            trough, central = (
                central * np.exp(-k * t) + depot * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))
                for t in (11.5, 12)
            )
            depot *= np.exp(-12 * ka)
        troughs.append(trough / volume)
    return np.array(troughs)[MONTH - 1] * (1 + 0.12 * generator.standard_normal(len(MONTH)))


def month_coverage(count):
    """How often the 50 and 90% intervals hold a trough three days after 12 others, and each patient's findings."""
    occasion = {"names": ["f", "ka"], "omega": [0.25**2, 0.8**2], "every": 24}
    parameters = {"CL": "4 * exp(cl)", "V": "150 * exp(v)", "KA": "0.6 * exp(ka)", "F_depot": "exp(f)"}
    tables = {**random_effects(cl=0.35**2, v=0.4**2), "occasion": occasion}
    model = one_compartment(oral=True, error={"proportional": 0.12}, tables=tables, **parameters)
    generator, times, below, findings = np.random.default_rng(5), 24 * MONTH - 0.5, [], []
    doses = pd.DataFrame({"TIME": [0], "AMT": 500, "II": 12, "ADDL": 2 * MONTH[-1] - 1})
    for seed in range(count):
        *past, future = simulated_month(generator)
        posterior = pk.fit(
            model, pd.concat([doses, pd.DataFrame({"TIME": times[:-1], "DV": past})]), seed=seed
        )
        below.append(float(pk.forecast(posterior, times[-1], seed=seed).measured.prob(below=future)))
        findings.append([finding.code for finding in posterior.findings])
    return (np.abs(np.array(below)[:, None] - 0.5) <= LEVELS / 2).mean(axis=0), findings


@pytest.mark.slow
def test_a_month_of_occasions_covers_and_raises_few_alarms():
    rates, findings = month_coverage(50)
    assert (np.abs(rates - LEVELS) < 2.5 * np.sqrt(LEVELS * (1 - LEVELS) / 50)).all()
    assert sum(map(bool, findings)) <= 1


@pytest.mark.parametrize("error", [{"additive": 1}, {"proportional": 0.1, "df": 5}, {"log": 0.1}])
def test_reweighting_checks_levels_as_refits_do(error, monkeypatch):
    model = one_compartment(CL=0, error=error, tables={**random_effects(eta=1), "concentration": "C + eta"})
    records = {**measured([11, 9.5, 10.4, 12, 10.2, 9, 11.5, 10.8]), "CENS": [0, 0, 1, 0, 0, 0, 0, -1, 0]}
    posterior = pk.fit(model, records, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(checks, "_FEW_LEVELS", 100)
        refitted = posterior.check_levels()
    monkeypatch.setattr(checks, "_refit", None)
    pd.testing.assert_frame_equal(posterior.check_levels(), refitted, atol=0.001, rtol=0.003)


def test_a_slip_among_many_levels_takes_no_refit_for_the_others(monkeypatch):
    model = one_compartment(
        CL=0, error={"additive": 1}, tables={**random_effects(eta=1), "concentration": "C + eta"}
    )
    levels, refits, refit = 10 + np.random.default_rng(6).standard_normal(300), [], checks._refit
    monkeypatch.setattr(checks, "_refit", lambda *given: refits.append(given) or refit(*given))
    assert pk.fit(model, measured(levels), seed=1).findings == () and not refits
    levels[100] = 100
    (finding,) = pk.fit(model, measured(levels), seed=1).findings
    assert "row 102" in finding.message and "was it 10?" in finding.message and len(refits) == 1


def test_a_long_fit_shows_its_progress(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model, records = daily({"additive": 0.5}), measured([11, 12], 50 * 24)
    pk.fit(model, records, seed=1)
    assert not capsys.readouterr().err
    monkeypatch.setattr("pkpred.progress._LONG", 0)
    for seed in range(2000):  # the kernels report as the clock passes a tenth of a second
        pk.fit(model, records, seed=seed)
        if shown := capsys.readouterr().err:
            break
    assert "evaluations" in shown
