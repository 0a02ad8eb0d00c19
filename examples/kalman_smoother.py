"""A Kalman filter and its Rauch-Tung-Striebel smoother as one model, fitted to the carbon dioxide at Mauna Loa.

The filter runs forward and gives the likelihood. The smoother is a reversed state that reads the filter. The weekly
record, which has gaps, is Keeling and Whorf's, as `statsmodels` ships it: `pip install ".[examples]"`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import block_diag
from statsmodels.datasets import co2

import symgrad as sg

WEEKS_IN_A_YEAR = 365.25 / 7


def rotation(cycles):
    angle = 2 * np.pi * cycles / WEEKS_IN_A_YEAR
    return [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


# The state is a level, its slope, and two harmonics of the year. What is measured is the level plus the harmonics.
F, Z = block_diag([[1, 1], [0, 1]], rotation(1), rotation(2)), np.array([1.0, 0, 1, 0, 1, 0])
PRIOR_MEAN, PRIOR_STD = [315, 0, 0, 0, 0, 0], np.array([10, 0.1, 5, 5, 5, 5])
NOISES = ("measurement", "level", "slope", "seasons")


class Smoother(sg.Model):
    """The loss is the negative log-likelihood. A NaN is a week with no measurement."""

    log_std, y = sg.param(4, init=[-1, -2, -6, -4]), sg.series()
    variance = sg.exp(2 * log_std)
    r, Q = variance[0], sg.diag(variance[[1, 2, 3, 3, 3, 3]])

    # Forward: m and P are the state's mean and covariance, given the weeks before.
    m, P = sg.state(6), sg.state(6, 6)
    m.init, P.init = PRIOR_MEAN, np.diag(PRIOR_STD**2)
    seen, surprise, spread = ~sg.isnan(y), y - Z @ m, Z @ P @ Z + r
    gain = P @ Z / spread
    filtered_mean = sg.output(sg.where(seen, m + gain * surprise, m))
    filtered_cov = sg.output(sg.where(seen, P - spread * sg.outer(gain, gain), P))
    m.next, P.next = F @ filtered_mean, F @ filtered_cov @ F.T + Q
    loss = sg.where(seen, (sg.log(2 * np.pi * spread) + surprise**2 / spread) / 2, 0)

    # Backward: s and S are those of the next week's state, given all weeks. Past the last week, that is the forecast.
    s, S = sg.state(6, reverse=True), sg.state(6, 6, reverse=True)
    s.init, S.init = m.final, P.final
    G = sg.solve(P.next, F @ filtered_cov).T
    s.next = filtered_mean + G @ (s - m.next)
    S.next = filtered_cov + G @ (S - P.next) @ G.T
    smoothed_mean, smoothed_cov = sg.output(s.next), sg.output(S.next)


def moments(outputs, kind, weights):
    """The mean and the standard deviation of a weighted sum of the state, for each week."""
    return outputs[f"{kind}_mean"] @ weights, np.sqrt(weights @ outputs[f"{kind}_cov"] @ weights)


def draw(y, outputs, growth, path):
    figure, axes = plt.subplot_mosaic([["all", "gap"], ["growth"] * 2], figsize=(11, 7), layout="constrained")
    weeks, gap = y.index, (y.index >= "1963-10") & (y.index < "1964-10")
    axes["all"].plot(y, ".", color="0.6", markersize=1.5)
    axes["all"].plot(weeks, outputs["smoothed_mean"][:, 0], color="C0")
    axes["all"].set(title="The record, and its smoothed level", ylabel="CO₂, ppm")
    axes["gap"].plot(y[gap], ".", color="0.3", label="measured", zorder=3)
    axes["gap"].set(title="Across the longest gap", ylabel="CO₂, ppm")
    axes["growth"].set(title="The slope of the level", ylabel="ppm a year", ylim=(-0.5, 2.7), xlim=weeks[[0, -1]])
    for kind, color, label in (
        ("filtered", "C1", "filter: the weeks so far"),
        ("smoothed", "C0", "smoother: all weeks"),
    ):
        for name, weights, shown in (("gap", Z, gap), ("growth", growth, slice(None))):
            mean, std = (part[shown] for part in moments(outputs, kind, weights))
            axes[name].plot(weeks[shown], mean, color=color, label=f"{label}, ± 2 std" if name == "gap" else None)
            axes[name].fill_between(weeks[shown], mean - 2 * std, mean + 2 * std, color=color, alpha=0.2, linewidth=0)
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="kalman_smoother.png")
    options = parser.parse_args()

    y, module = co2.load().data["co2"], sg.compile(Smoother)
    params = sg.estimate(module, module.init(), y=y).params
    result, growth = module.forward(params, y=y), WEEKS_IN_A_YEAR * np.eye(6)[1]

    print(f"{len(y):,} weeks, of which {y.isna().sum()} are missing")
    print(f"Log-likelihood: {-result.loss:.4f}")
    for name, std in zip(NOISES, np.exp(params["log_std"]), strict=True):
        print(f"Standard deviation of the {name}: {std:.6g}")
    for what, weights, week in (("CO2", Z, "1964-03-28"), ("Growth", growth, "1980-01-05")):
        for kind in ("filtered", "smoothed"):
            mean, std = (part[y.index.get_loc(week)] for part in moments(result.outputs, kind, weights))
            print(f"{what} on {week}, {kind}: {mean:.4f}, with a standard deviation of {std:.4f}")
    draw(y, result.outputs, growth, options.picture)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
