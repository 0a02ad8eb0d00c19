"""Plots the error of each Gaussian estimator against its time, on a gradient that is known in closed form."""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg

PARAMS = {"mu": np.linspace(-1, 1, 4), "var": np.linspace(0.25, 1, 4)}
SAMPLED, DETERMINISTIC = ("score", "reparam", "price"), ("quadrature", "exact")


def model(estimator):
    class Waves(sg.Model):
        mu, var = sg.param(4), sg.param(4)
        xi = sg.normal(mu, var=var, estimator=estimator)
        loss = sg.sum(sg.cos(xi))

    return Waves


def measure(module, calls):
    """The median seconds of a call, and the root mean square error of the gradient's entries."""
    # E cos(xi) = cos(mu) exp(-var / 2).
    truth = -np.exp(-PARAMS["var"] / 2) * [np.sin(PARAMS["mu"]), np.cos(PARAMS["mu"]) / 2]
    module.gradient(PARAMS, **calls[0])
    seconds, errors = [], []
    for options in calls:
        started = time.perf_counter()
        grad = module.gradient(PARAMS, **options).grad
        seconds.append(time.perf_counter() - started)
        errors.append([grad["mu"], grad["var"]] - truth)
    return np.median(seconds), np.sqrt(np.mean(np.square(errors)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", type=int, default=6, help="go up to 10 to this power of samples")
    parser.add_argument("--backend", choices=["numba", "numpy"], default="numba")
    parser.add_argument("--picture", default="estimator_errors.png")
    options = parser.parse_args()

    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(7, 6), height_ratios=[3, 1], layout="constrained")
    counts, repeats = [10**power for power in range(2, options.digits + 1)], range(16)
    print(f"{'':<12}{'seconds':>10}{'error':>10}   at {counts[-1]:,} samples")
    for number, name in enumerate(SAMPLED + DETERMINISTIC):
        module = sg.compile(model(name), backend=options.backend)
        if name in SAMPLED:
            points = [measure(module, [{"samples": n, "seed": seed} for seed in repeats]) for n in counts]
        else:
            points = [measure(module, [{} for _ in repeats])]
        seconds, errors = np.transpose(points)
        print(f"{name:<12}{seconds[-1]:>10.1e}{errors[-1]:>10.1e}")
        # A logarithmic axis has no place for an error of exactly 0.
        (top if name in SAMPLED else bottom).loglog(seconds, np.maximum(errors, 1e-17), f"C{number}o-", label=name)
    top.set(title="The gradient of E Σ cos ξ in 4 dimensions", ylabel="root mean square error")
    bottom.set(xlabel="seconds for one gradient", ylim=(1e-18, 1e-6))
    top.legend(title=f"100 to {counts[-1]:,} samples")
    bottom.legend(title="no samples")
    figure.savefig(options.picture, dpi=110)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
