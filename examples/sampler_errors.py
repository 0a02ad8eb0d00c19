"""Plots the error of each sampler against its time, on two gradients that are known in closed form."""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import symgrad as sg

SAMPLERS, STEPS, VOL = ("random", "antithetic", "sobol"), 64, 0.2


class Growth(sg.Model):
    std = sg.param()
    z = sg.normal(sg.zeros(8), std=std)
    loss = sg.exp(sg.sum(z))


class Asian(sg.Model):
    """A call on the geometric mean of a path, which is lognormal."""

    vol = sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = vol * dW
    loss = sg.relu(sg.exp(sg.sum_over_time(x.next * sg.dt)) - 1)


def asian_vega():
    scale = np.sqrt((STEPS + 1) * (2 * STEPS + 1) / 6) / STEPS
    spread = VOL * scale
    return scale * np.exp(spread**2 / 2) * (spread * norm.cdf(spread) + norm.pdf(spread))


PROBLEMS = {
    "8 normals": (Growth, {"std": 0.1}, {}, 0.8 * np.exp(0.04)),
    f"{STEPS} steps": (Asian, {"vol": VOL}, {"duration": 1, "steps": STEPS}, asian_vega()),
}


def measure(module, params, truth, **options):
    """The median seconds of a call, and the root mean square of its relative error."""
    module.gradient(params, **options)
    seconds, errors = [], []
    for seed in range(16):
        started = time.perf_counter()
        (slope,) = module.gradient(params, seed=seed, **options).grad.values()
        seconds.append(time.perf_counter() - started)
        errors.append(slope / truth - 1)
    return np.median(seconds), np.sqrt(np.mean(np.square(errors)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--power", type=int, default=18, help="go up to 2 to this power of samples")
    parser.add_argument("--backend", choices=["numba", "numpy"], default="numba")
    parser.add_argument("--picture", default="sampler_errors.png")
    options = parser.parse_args()

    figure, panels = plt.subplots(1, 2, sharey=True, figsize=(9, 4.5), layout="constrained")
    counts = [2**power for power in range(options.power, 5, -2)][::-1]
    print(f"{'':<24}{'seconds':>10}{'error':>10}   at {counts[-1]:,} samples")
    for panel, (title, (model, params, inputs, truth)) in zip(panels, PROBLEMS.items(), strict=True):
        module = sg.compile(model, backend=options.backend)
        for sampler in SAMPLERS:
            points = [measure(module, params, truth, samples=count, sampler=sampler, **inputs) for count in counts]
            seconds, errors = np.transpose(points)
            print(f"{f'{model.__name__}, {sampler}':<24}{seconds[-1]:>10.1e}{errors[-1]:>10.1e}")
            panel.loglog(seconds, errors, "o-", label=sampler)
        panel.set(title=f"{model.__name__}: {title}", xlabel="seconds for one gradient")
    panels[0].set(ylabel="root mean square of the relative error")
    panels[0].legend(title=f"{counts[0]} to {counts[-1]:,} samples")
    figure.savefig(options.picture, dpi=110)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
