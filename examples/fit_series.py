"""Fits two bundled models to real series by maximum likelihood, and prints the estimates with their standard errors.

GARCH(1, 1) goes to daily returns of the S&P 500, from `arch`. The local level goes to the yearly flow of the Nile,
from `statsmodels`. Both packages come with `pip install ".[examples]"`.
"""

from arch.data import sp500
from statsmodels.datasets import nile

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.kalman import Kalman


def main():
    returns = 100 * sp500.load()["Adj Close"].pct_change().dropna()
    garch = sg.compile(Garch)
    print("S&P 500 returns, in percent")
    print(sg.estimate(garch, garch.init(), y=returns).summary())

    kalman = sg.compile(Kalman)
    print("\nThe flow of the Nile")
    print(sg.estimate(kalman, kalman.init(), y=nile.load().data["volume"]).summary())


if __name__ == "__main__":
    main()
