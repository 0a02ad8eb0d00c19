"""A seasonal ARIMA by exact maximum likelihood: a Kalman filter that starts from the stationary covariance.

The orders are (2, 1, 0) and, at 12 months, (0, 1, 1). The data are Eurostat's index of the turnover in electrical
equipment in the euro area, as `statsmodels` ships it: `pip install ".[examples]"`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter, lfiltic
from statsmodels.datasets import elec_equip

import symgrad as sg

PERIOD, AHEAD = 12, 24
STATES = PERIOD + 1
#: The coefficients of (1 - L) (1 - L¹²).
DIFFERENCE = np.convolve([1, -1], [1, *[0] * (PERIOD - 1), -1])


class Arima(sg.Model):
    """y is differenced already, and is the state's first entry. A NaN is a month to forecast."""

    ar, seasonal_ma = sg.param(2), sg.param(lower=-1, upper=1)
    variance, y = sg.param(lower=0), sg.series()

    T = sg.pad(ar[:, None], ((0, STATES - 2), (0, STATES - 1))) + sg.eye(STATES, k=1)
    R = sg.concat(1, sg.zeros(PERIOD - 1), seasonal_ma)
    Q = variance * sg.outer(R, R)

    a, P = sg.state(STATES), sg.state(STATES, STATES)
    # This is NaN unless the AR part is stationary, so the fit never leaves that region.
    P.init = sg.lyapunov(T, Q)
    forecast, spread = sg.output(a[0]), sg.output(P[0, 0])
    seen, gain = ~sg.isnan(y), P[0] / spread
    a.next = T @ sg.where(seen, a + gain * (y - forecast), a)
    P.next = T @ sg.where(seen, P - sg.outer(gain, P[0]), P) @ T.T + Q
    loss = sg.where(seen, (sg.log(2 * np.pi * spread) + (y - forecast) ** 2 / spread) / 2, 0)


def draw(levels, errors, future, path):
    figure, (above, below) = plt.subplots(2, sharex=True, figsize=(10, 6), height_ratios=(2, 1), layout="constrained")
    months = levels.index[0].year + np.arange(len(levels) + AHEAD) / PERIOD
    above.plot(months[:-AHEAD], np.exp(levels / 100), color="0.3", label="measured")
    above.plot(months[-AHEAD:], np.exp(future / 100), color="C1", label="forecast")
    above.set(title="Turnover in electrical equipment", ylabel="index")
    above.legend()
    below.axhspan(-2, 2, color="C0", alpha=0.15, linewidth=0)
    below.plot(months[STATES:-AHEAD], errors, ".", color="C0")
    below.set(title="Errors of the forecasts one month ahead", ylabel="standard deviations")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="seasonal_arima.png")
    options = parser.parse_args()

    levels = 100 * np.log(elec_equip.load().data.iloc[:, 0])
    y, module = np.convolve(levels, DIFFERENCE, "valid"), sg.compile(Arima)
    found = sg.estimate(module, module.init(), y=y)
    print(found.summary())

    outputs = module.forward(found.params, y=np.append(y, [np.nan] * AHEAD)).outputs
    errors = (y - outputs["forecast"][:-AHEAD]) / np.sqrt(outputs["spread"][:-AHEAD])
    past = lfiltic([1], DIFFERENCE, levels.to_numpy()[::-1])
    future = lfilter([1], DIFFERENCE, outputs["forecast"][-AHEAD:], zi=past)[0]
    print(f"Log-likelihood: {-found.loss:.4f}")
    print(f"Forecast for two years on: {np.exp(future[-1] / 100):.4f}")
    draw(levels, errors, future, options.picture)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
