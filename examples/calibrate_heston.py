"""Calibrates Heston's model to a grid of call prices by simulation, and plots the smiles.

python examples/calibrate_heston.py [--paths 32768] [--plot smiles.png]

The quotes are exact prices at known parameters. At a volatility of variance of 0.8 the variance often reaches 0, where
its root has no slope, so the gradient comes from differences on common noise.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import quad_vec
from scipy.optimize import brentq
from scipy.stats import norm

import symgrad as sg

TRUTH = {"v0": 0.04, "kappa": 1.5, "theta": 0.06, "xi": 0.8, "rho": -0.7}
START = {"v0": 0.08, "kappa": 1.0, "theta": 0.1, "xi": 0.4, "rho": -0.3}
STRIKES, MATURITIES = np.linspace(0.8, 1.15, 8), np.array([0.25, 0.5, 1, 1.5, 2])


class Heston(sg.Model):
    """Each step ends at a maturity. The price starts at 1, and there is no interest."""

    v0, kappa, theta, xi = (sg.param(lower=0) for _ in range(4))
    rho = sg.param(lower=-1, upper=1)
    K = sg.size()
    strike, quote, vega = sg.data(K), sg.series(K), sg.series(K)
    x, v, dW = sg.state(), sg.state(), sg.wiener(2, estimator="difference")

    v.init = v0
    variance = sg.Max(v, 0)
    x.d = -variance / 2 * sg.dt + sg.sqrt(variance) * (rho * dW[0] + sg.sqrt(1 - rho**2) * dW[1])
    v.d = kappa * (theta - variance) * sg.dt + xi * sg.sqrt(variance) * dW[0]

    # Below the money a put has less noise than a call, and parity turns one into the other.
    gain = sg.exp(x.next) - strike
    price = sg.output(sg.mean_over_samples(sg.relu(sg.where(strike < 1, -gain, gain))) + sg.relu(1 - strike))
    error = sg.output((price - quote) / vega)
    loss = sg.sum(error**2)


def exact_prices(maturity, v0, kappa, theta, xi, rho):
    """Lewis's integral of the characteristic function."""

    def integrand(u):
        damping = kappa - rho * xi * (0.5 + 1j * u)
        d = np.sqrt(damping**2 + xi**2 * (u**2 + 0.25))
        g, decay = (damping - d) / (damping + d), np.exp(-d * maturity)
        level = kappa * theta * ((damping - d) * maturity - 2 * np.log((1 - g * decay) / (1 - g)))
        exponent = (level + v0 * (damping - d) * (1 - decay) / (1 - g * decay)) / xi**2
        return np.exp(exponent - 1j * u * np.log(STRIKES)).real / (u**2 + 0.25)

    return 1 - np.sqrt(STRIKES) / np.pi * quad_vec(integrand, 0, np.inf)[0]


def black_scholes(volatility, strike, maturity):
    """The price and the vega."""
    d = (volatility**2 * maturity / 2 - np.log(strike)) / (spread := volatility * maturity**0.5)
    return norm.cdf(d) - strike * norm.cdf(d - spread), norm.pdf(d) * maturity**0.5


@np.vectorize
def implied_volatility(price, strike, maturity):
    return brentq(lambda volatility: black_scholes(volatility, strike, maturity)[0] - price, 1e-3, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paths", type=int, default=2**15)
    parser.add_argument("--substeps", type=int, default=32, help="Euler's steps from one maturity to the next")
    parser.add_argument("--plot", default="smiles.png")
    options = parser.parse_args()

    quotes = np.array([exact_prices(maturity, **TRUTH) for maturity in MATURITIES])
    quoted = implied_volatility(quotes, STRIKES, MATURITIES[:, None])
    market = {"strike": STRIKES, "quote": quotes, "vega": black_scholes(quoted, STRIKES, MATURITIES[:, None])[1]}
    paths = {"times": [0, *MATURITIES], "substeps": options.substeps, "samples": options.paths, "sampler": "sobol"}
    heston = sg.compile(Heston)
    found = sg.estimate(heston, START, **market, **paths, seed=0, residuals="error").params

    print(f"{'':6}{'start':>8}{'found':>8}{'true':>8}")
    for name, value in TRUTH.items():
        print(f"{name:6}{START[name]:8.3f}{found[name]:8.3f}{value:8.3f}")
    # Other paths than those of the calibration.
    prices = heston.forward(found, **market, **paths, seed=1).outputs["price"]
    fitted = implied_volatility(prices, STRIKES, MATURITIES[:, None])
    print(f"Largest error in implied volatility: {abs(fitted - quoted).max():.4f}")

    figure, axes = plt.subplots(layout="constrained")
    for maturity, dots, curve in zip(MATURITIES, quoted, fitted, strict=True):
        (line,) = axes.plot(STRIKES, curve, label=f"{maturity:g} years")
        axes.plot(STRIKES, dots, "o", color=line.get_color())
    axes.set(xlabel="Strike", ylabel="Implied volatility", title="Quotes (dots) and the calibrated model (lines)")
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
