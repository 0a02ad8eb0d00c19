"""Calm and turbulent weeks of a stock index: Hamilton's filter, and Kim's smoother as a reversed state.

Each of two regimes has its own mean and variance, and a hidden Markov chain moves between them. The prices are those of
the S&P 500, as `arch` ships them: `pip install ".[examples]"`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from arch.data import sp500

import symgrad as sg


class Regimes(sg.Model):
    """`stay` is each regime's chance of lasting another week. The loss is the negative log-likelihood."""

    stay = sg.param(2, init=0.9, lower=0, upper=1)
    mean, variance, y = sg.param(2), sg.param(2, init=[2, 10], lower=0), sg.series()
    moves = sg.where(np.eye(2, dtype=bool), stay[:, None], 1 - stay[:, None])

    # Forward: p has the chances of the regimes, given the weeks before. It starts from the chain's stationary law.
    p = sg.state(2)
    p.init = (1 - stay[::-1]) / sg.sum(1 - stay)
    joint = sg.log(p) - (sg.log(2 * np.pi * variance) + (y - mean) ** 2 / variance) / 2
    filtered = sg.output(sg.softmax(joint))
    p.next = filtered @ moves
    loss = -sg.logsumexp(joint)

    # Backward: s has those of the next week, given all weeks. Past the last week, that is the forecast.
    s = sg.state(2, reverse=True)
    s.init = p.final
    s.next = filtered * (moves @ (s / p.next))
    smoothed = sg.output(s.next)


def draw(y, outputs, path):
    figure, (above, below) = plt.subplots(2, sharex=True, figsize=(10, 6), layout="constrained")
    above.plot(y, color="0.3", linewidth=0.7)
    above.set(title="Weekly returns of the S&P 500", ylabel="per cent")
    below.fill_between(y.index, outputs["smoothed"][:, 1], alpha=0.5, linewidth=0, label="smoother: all weeks")
    below.plot(y.index, outputs["filtered"][:, 1], color="C1", linewidth=0.6, label="filter: the weeks so far")
    below.set(title="The chance of the turbulent regime", ylim=(0, 1.02))
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="markov_switching.png")
    options = parser.parse_args()

    y, module = 100 * np.log(sp500.load()["Adj Close"].resample("W-FRI").last()).diff().dropna(), sg.compile(Regimes)
    found = sg.estimate(module, module.init(), y=y)
    print(found.summary())

    outputs = module.forward(found.params, y=y).outputs
    print(f"Log-likelihood: {-found.loss:.4f}")
    for kind in ("filtered", "smoothed"):
        print(f"Chance of turbulence on 2007-07-20, {kind}: {outputs[kind][y.index.get_loc('2007-07-20'), 1]:.5f}")
    print(f"Turbulent weeks, expected: {outputs['smoothed'][:, 1].sum():.3f} of {len(y)}")
    draw(y, outputs, options.picture)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
