"""The figure that each recipe for dosing shows, against a calculation that uses nothing of pkpred.

Each weighs quasi-random draws of the model's effects by the likelihood of the page's levels.
"""

import re
from collections import deque
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm, qmc

RECIPES = Path(__file__).parents[1] / "docs/recipes"


def shown(page, pattern):
    """Return the numbers that a pattern finds in the one output that a page shows for Python and R."""
    (output,) = re.findall(r"```text\n(.*?)```", (RECIPES / f"{page}.md").read_text("utf-8"), re.DOTALL)
    return [float(number) for number in re.search(pattern, " ".join(output.split())).groups()]


def effects(covariance, power=16):
    """Return draws (effects, draws) of normal effects with these variances, or this covariance."""
    covariance = np.diag(covariance) if np.ndim(covariance) == 1 else np.array(covariance)
    return np.linalg.cholesky(covariance) @ norm.ppf(qmc.Sobol(len(covariance), seed=1).random_base2(power)).T


def weights(latent, levels, additive, proportional):
    likelihoods = [
        norm.pdf(y, x, np.hypot(additive, proportional * x)) for x, y in zip(latent, levels, strict=True)
    ]
    return np.prod(likelihoods, axis=0) / np.prod(likelihoods, axis=0).sum()


def modes(clearance, volume, flow=None, other_volume=None):
    """Return the level that a unit bolus gives in each mode, and the mode's rate; both (modes, draws)."""
    k = clearance / volume
    if flow is None:
        return np.array([1 / volume]), np.array([k])
    out, back = flow / volume, flow / other_volume
    spread = np.sqrt((k + out + back) ** 2 - 4 * k * back)
    fast, slow = (k + out + back + spread) / 2, (k + out + back - spread) / 2
    return np.array([fast - back, back - slow]) / (spread * volume), np.array([fast, slow])


def level(curve, doses, time):
    """Return the level (draws,) that some doses, each (time, amount, duration), give."""
    sizes, rates = curve
    total = 0
    for start, amount, duration in (dose for dose in doses if dose[0] < time):
        running = min(time - start, duration)
        infused = -np.expm1(-rates * running) / (rates * duration) if duration else 1
        total += amount * (sizes * infused * np.exp(-rates * (time - start - running))).sum(axis=0)
    return total


def within(values, low, high):
    return (values >= low) & (values <= high)


def test_busulfan():
    amount, count, probability = shown("busulfan", r": (\d+) mg .* (\d) doses, with .*?: ([\d.]+) ±")
    eta = effects([0.0256, 0.0081])
    clearance = 0.947 * 70**0.5 * np.exp(eta[0])
    curve = modes(clearance, 3.61 * 70**0.5 * np.exp(eta[1]))
    w = weights([level(curve, [(0, 222, 3)], time) for time in (3.5, 5, 7)], [4.7, 3.3, 2.0], 0, 0.063)
    chances = {dose: w @ within((222 + 3 * dose) / clearance, 78, 101) for dose in range(42, 336, 6)}
    assert (amount, count) == (max(chances, key=chances.get), 3)
    assert probability == pytest.approx(chances[amount], abs=0.003)


def test_methotrexate():
    (time,) = shown("methotrexate", r"from ([\d.]+) h")
    eta = effects([0.02045 + 0.0222, 0.1197])
    size = (112 * 19 / 3600) ** 0.5 / 0.735
    clearance = 7.73 * size**0.721 * (0.413 * 112 / 0.3 / 192) ** 0.256 * np.exp(eta[0])
    curve = modes(clearance, 19 * size**0.985, 0.283 * (5 / 5.29) ** 0.278, 6.63 * np.exp(eta[1]))
    doses = [(0, 3800 / 0.45444, 24)]
    w = weights([level(curve, doses, at) for at in (24, 42, 48)], [60, 0.9, 0.55], 0, 0.302)
    assert w @ (level(curve, doses, time - 1) < 0.1) < 0.9 < w @ (level(curve, doses, time + 1) < 0.1)


def test_infliximab():
    amount, weeks, probability = shown("infliximab", r": (\d+) mg over 2 h every (\d) weeks .*?: ([\d.]+) ±")
    eta = np.exp(effects([0.1069, 0.0225, 1.21, 0.6384]))
    curve = modes(0.294 * 0.9**-1.17 * eta[0], 3.33 * eta[1], 0.0719 * eta[2], 1.14 * eta[3])
    w = weights([level(curve, [(day, 400, 1 / 12) for day in (0, 14, 42)], 97.9)], [1.2], 0, 0.419)
    troughs = {
        gap: level(curve, [(7 * gap * k, 1, 1 / 12) for k in range(30)], 7 * gap * 30) for gap in (4, 6, 8)
    }
    chances = {(gap, dose): w @ (dose * troughs[gap] > 3) for gap in troughs for dose in (700, 600, 500, 400)}
    enough = [regimen for regimen, chance in chances.items() if chance >= 0.8]
    assert (weeks, amount) == max(enough, key=lambda regimen: (regimen[0], -regimen[1]))
    assert probability == pytest.approx(chances[weeks, amount], abs=0.015)


def test_factor_viii():
    amount, probability = shown("factor-viii", r": (\d+) IU every 48, 48 and 72 h .*?: ([\d.]+) ±")
    eta = np.exp(effects([[0.09, 0.03], [0.03, 0.04]], 14))
    curve = modes(0.2 * eta[0], 3 * eta[1], 0.15, 0.7)
    w = weights([level(curve, [(0, 200, 0)], time) for time in (4, 24, 48)], [50, 14, 4], 0.5, 0.15)
    doses = [(168 * week + hour, 0.1, 0) for week in (-1, 0) for hour in (0, 48, 96)]
    week = np.array([level(curve, doses, time) for time in np.arange(0.25, 168, 0.5)])
    chances = {dose: w @ (np.mean(dose * week < 1, axis=0) < 0.1) for dose in (amount - 250, amount)}
    assert chances[amount - 250] < 0.9
    assert probability == pytest.approx(chances[amount], abs=0.006)


@pytest.mark.slow
def test_phenytoin():
    morning, evening, probability = shown("phenytoin", r": (\d+) and (\d+) mg in turn .*?: ([\d.]+) ±")
    eta = np.exp(effects([0.03, 0.2, 0.04], 12))
    most, half, volume = 18 * eta[0], 5 * eta[1], 49 * eta[2]

    def levels(amounts, step):
        """Yield the level after each step of the midpoint rule, with the gut in closed form."""
        gut, body = 0, np.zeros(len(most))
        for amount in amounts:
            gut += 0.92 * amount
            for _ in range(round(12 / step)):
                middle = body - gut * np.expm1(-0.2 * step) - step / 2 * most * body / (half * volume + body)
                body = body - gut * np.expm1(-0.4 * step) - step * most * middle / (half * volume + middle)
                gut *= np.exp(-0.4 * step)
                yield body / volume

    w = weights([list(levels([150] * 28, 0.5))[-2]], [9.2], 0.5, 0.1)
    last_day = deque(levels([morning, evening] * 200, 0.5), 48)
    assert probability == pytest.approx(w @ within(np.min(last_day, axis=0), 10, 20), abs=0.012)


def test_dialysis():
    amount, probability = shown(
        "dialysis", r": (\d+) mg over 0.5 h every 48, 72 and 48 h in turn from 48 h.*?: ([\d.]+) ±"
    )
    eta = np.exp(effects([0.16, 0.04, 0.06]))
    own, machine, volume = 0.4 * eta[0], 4.5 * eta[1], 21 * eta[2]
    w = weights(
        [level(modes(own, volume), [(0, 140, 0.5)], time) for time in (1.5, 43.5)], [6.1, 2.9], 0.2, 0.15
    )
    body = 0
    for _ in range(8):  # weeks; the area is that of the last
        area = 0
        for gap in (48, 72, 48):
            for length, rate, clearance in (
                (0.5, 2 * amount, own),
                (gap - 4.5, 0, own),
                (4, 0, own + machine),
            ):
                kept = np.exp(-clearance / volume * length)
                after = body * kept + rate * volume / clearance * (1 - kept)
                area += (body + rate * length - after) / clearance
                body = after
    assert probability == pytest.approx(w @ within(area / 7, 70, 120), abs=0.006)


def test_a_first_dose():
    load, hours, amount, probability, first_day = shown(
        "first-dose",
        r": (\d+) mg over ([\d.]+) h at 0 h; (\d+) mg over 1.5 h every 12 h.*?: ([\d.]+) ±.*start\) = ([\d.]+),",
    )
    eta = np.exp(effects([0.1584, 0.6659, 0.326], 14))
    clearance = 4.5 * (80 * 80 / (72 * 1.2) / 120) ** 0.8 * eta[0]
    assert probability == pytest.approx(np.mean(within(2 * amount / clearance, 400, 600)), abs=0.003)
    curve = modes(clearance, 58.4 * 80 / 70 * eta[1], 6.5, 38.4 * eta[2])
    doses = [(0, load, hours), (12, amount, 1.5)]
    area = 0.1 * sum(level(curve, doses, time) for time in np.arange(0.05, 24, 0.1))
    assert first_day == pytest.approx(np.mean(within(area, 400, 600)), abs=0.015)
