"""Option prices and their Greeks from simulated paths, against Black and Scholes.

python examples/option_greeks.py [--paths 1000000]
"""

import argparse

import numpy as np
from scipy.stats import norm
from sympy import exp, log

import symgrad as sg


class Call(sg.Model, scheme="milstein"):
    """The payoff is continuous, so the gradient follows each path."""

    spot, strike, rate, volatility = sg.param(), sg.param(), sg.param(), sg.param()
    price, dW = sg.state(), sg.wiener()

    price.init = spot
    price.d = rate * price * sg.dt + volatility * price * dW
    loss = exp(-rate * sg.sum_over_time(sg.dt)) * sg.relu(price.final - strike)


class Digital(sg.Model):
    """The payoff jumps, so every path has a slope of 0. The compiler sees that, and takes the score estimator."""

    spot, strike, rate, volatility = sg.param(), sg.param(), sg.param(), sg.param()
    moneyness, dW = sg.state(), sg.wiener()

    moneyness.init = log(spot / strike)
    moneyness.d = (rate - volatility**2 / 2) * sg.dt + volatility * dW
    loss = exp(-rate * sg.sum_over_time(sg.dt)) * sg.where(moneyness.final > 0, 1, 0)


def black_scholes(spot, strike, rate, volatility):
    """The price, delta, vega and rho of each option, a year before it expires."""
    d1 = (np.log(spot / strike) + rate + volatility**2 / 2) / volatility
    d2, discount = d1 - volatility, np.exp(-rate)
    digital, edge = discount * norm.cdf(d2), discount * norm.pdf(d2) / volatility
    return {
        Call: (spot * norm.cdf(d1) - strike * digital, norm.cdf(d1), spot * norm.pdf(d1), strike * digital),
        Digital: (digital, edge / spot, -edge * d1, edge - digital),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paths", type=int, default=1_000_000)
    paths = parser.parse_args().paths

    params = {"spot": 100.0, "strike": 100.0, "rate": 0.05, "volatility": 0.2}
    print(f"{'':14}{'simulated':>11}{'std. error':>12}{'Black-Scholes':>15}")
    # The log of the price has constant coefficients, so one step of it is exact.
    for model, steps in ((Call, 200), (Digital, 1)):
        result = sg.compile(model).gradient(params, duration=1, steps=steps, samples=paths, seed=0, stderr=True)
        found = {"loss": result.loss, **result.grad}
        keys = {"price": "loss", "delta": "spot", "vega": "volatility", "rho": "rate"}
        for (greek, key), exact in zip(keys.items(), black_scholes(**params)[model], strict=True):
            label = f"{model.__name__} {greek}"
            print(f"{label:14}{found[key]:11.5f}{result.stderr[key]:12.6f}{exact:15.5f}")


if __name__ == "__main__":
    main()
