"""Run study.toml, print the tables of vancomycin-study.md, and draw its figures beside this file."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pkpred as pk

HERE = Path(__file__).parent
STYLES = {
    "fixed": {"color": "#555555", "marker": "s", "linestyle": "-"},
    "mode": {"color": "#D55E00", "marker": "^", "linestyle": "-"},
    "probability": {"color": "#0072B2", "marker": "o", "linestyle": "-"},
    "mode, wrong model": {"color": "#D55E00", "marker": "^", "linestyle": "--", "mfc": "white"},
    "probability, wrong model": {"color": "#0072B2", "marker": "o", "linestyle": "--", "mfc": "white"},
}


def show(scores: pd.DataFrame, columns: dict[str, tuple[float, int]]) -> None:
    """A Markdown table: a row for each arm, and each score with its error; by name, a scale and digits."""
    print(f"\n| arm | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for arm, rows in scores.groupby("arm", sort=False):
        found = rows.set_index("score")
        cells = [
            f"{scale * found.value[name]:.{digits}f} ± {scale * found.mcse[name]:.{digits}f}"
            for name, (scale, digits) in columns.items()
        ]
        print(f"| {arm} | {' | '.join(cells)} |")


def plot_attainment(targets: pd.DataFrame) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    scores = pk.score(targets, ["arm", "period"]).query("score == 'attainment'")
    for k, (arm, style) in enumerate(STYLES.items()):
        own = scores[scores["arm"] == arm]
        x = own["period"] + 0.03 * (k - 2)
        left.errorbar(x, 100 * own["value"], 196 * own["mcse"], label=arm, linewidth=1.2, **style)
    left.set_xticks([1, 2, 3], ["day 2\nno levels", "day 4\ntwo levels", "day 6\nthree levels"])
    left.set(
        ylabel="patients with true AUC24 in 400–600 (%)", title="Attainment, with 95% Monte Carlo intervals"
    )
    left.legend(frameon=False, fontsize=9, loc="upper left")
    left.set_ylim(top=80)

    last = targets[targets["period"] == 3]
    for k, (arm, style) in enumerate(STYLES.items()):
        q5, q25, median, q75, q95 = last.loc[last["arm"] == arm, "observed"].quantile(
            [0.05, 0.25, 0.5, 0.75, 0.95]
        )
        right.plot([q5, q95], [k, k], color=style["color"], linewidth=1.2, linestyle=style["linestyle"])
        right.plot([q25, q75], [k, k], color=style["color"], linewidth=7, solid_capstyle="butt")
        right.plot(median, k, "|", color="white", markersize=8, markeredgewidth=2)
    right.axvspan(400, 600, color="#009E73", alpha=0.12, linewidth=0)
    right.set_yticks(range(len(STYLES)), list(STYLES))
    right.set(xlabel="true (latent) AUC24 on day 6 (mg·h/L)", title="Median, 50% and 90% of patients")
    right.invert_yaxis()
    figure.savefig(HERE / "attainment.png", dpi=110)


def plot_calibration(adjusted: pd.DataFrame) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    coverage = pk.calibration(adjusted, "arm")
    left.plot([0, 100], [0, 100], color="#999999", linewidth=0.8)
    right.axhline(1, color="#999999", linewidth=0.8)
    for arm, label in (("probability", "right model"), ("probability, wrong model", "wrong model")):
        own, style = coverage[coverage["arm"] == arm], STYLES[arm]
        left.plot(100 * own["nominal"], 100 * own["observed"], label=label, markersize=4, **style)
        pit = adjusted.loc[adjusted["arm"] == arm, "pit"].dropna()
        density, edges = np.histogram(pit, 20, (0, 1), density=True)
        right.stairs(
            density, edges, label=label, color=style["color"], linestyle=style["linestyle"], baseline=None
        )
    left.set(
        xlabel="nominal coverage (%)", ylabel="observed coverage (%)", title="Intervals for the latent AUC24"
    )
    right.set(xlabel="PIT of the true AUC24", ylabel="density", title="Where the truth fell in its forecast")
    right.set_ylim(bottom=0)
    left.legend(frameon=False)
    figure.savefig(HERE / "calibration.png", dpi=110)


def main() -> None:
    results = pk.run_study(HERE / "study.toml")
    print(results)
    targets = results.table().query("kind == 'target'")
    last, adjusted = targets.query("period == 3"), targets.query("period > 1")
    shares = dict.fromkeys(("attainment", "below_target", "above_target"), (100, 1))
    show(pk.score(last, "arm"), shares)
    for reference in ("fixed", "mode", "mode, wrong model"):
        print(f"\nDay 6, minus {reference}:")
        show(pk.score_differences(last, reference, []), shares)
    print("\nForecasts on days 4 and 6:")
    show(
        pk.score(adjusted, "arm"),
        {"coverage_90": (100, 1), "bias": (1, 1), "rmse": (1, 1), "crps": (1, 1), "brier": (1, 3)},
    )
    print(adjusted.groupby("arm", sort=False)[["p_target", "attained"]].mean().round(3))
    plt.switch_backend("agg")
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11})
    plot_attainment(targets)
    plot_calibration(adjusted)


if __name__ == "__main__":
    main()
