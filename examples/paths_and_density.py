"""One SDE two ways: a histogram of simulated paths, over the solution of its Fokker-Planck equation."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import symgrad as sg


class DoubleWell(sg.Model):
    """A particle that starts in the left well, and is shaken harder the further right it is."""

    s = sg.param()
    start = sg.data()
    x, dW = sg.state(), sg.wiener()

    x.init = start
    x.d = (x - x**3) * sg.dt + s * (1 + sg.tanh(x) / 4) * dW


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=200_000)
    parser.add_argument("--picture", default="paths_and_density.png")
    options = parser.parse_args()

    print(sg.fokker_planck(DoubleWell))
    module, params, law = sg.compile(DoubleWell), {"s": 0.9}, norm(-1, 0.15)
    start = law.rvs(options.paths, random_state=0)
    edges = np.linspace(-2.5, 2.5, 501)
    centres, bins = (edges[1:] + edges[:-1]) / 2, edges[::10]

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
    print("The share of the mass that the histogram and the density put in different bins:")
    for axes, duration in zip(panels, (0.5, 2, 8), strict=True):
        p = sg.density(DoubleWell, params, grid={"x": centres}, initial=law.pdf(centres), duration=duration)
        paths = module.forward(params, start=start, duration=duration, steps=int(200 * duration), samples=1, seed=0)
        heights = np.histogram(paths.state["x"], bins)[0] / (options.paths * np.diff(bins))
        print(f"At t = {duration}: {np.abs(heights - p.reshape(-1, 10).mean(1)) @ np.diff(bins) / 2:.4f}")
        axes.stairs(heights, bins, fill=True, alpha=0.4, label=f"{options.paths:,} paths")
        axes.plot(centres, p, label="Fokker-Planck")
        axes.set(title=f"t = {duration}", xlabel="x")
    panels[0].set(ylabel="density")
    panels[0].legend()
    figure.savefig(options.picture, dpi=110)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
