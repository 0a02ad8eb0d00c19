"""Fits two bundled models to real series by maximum likelihood through SciPy, and prints standard errors.

GARCH(1, 1) goes to daily returns of the S&P 500, from `arch`. The local level goes to the yearly flow of the Nile,
from `statsmodels`. Both packages come with `pip install ".[examples]"`.
"""

import sys

import numpy as np
from arch.data import sp500
from scipy.optimize import minimize
from statsmodels.datasets import nile

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.kalman import Kalman


def maximum_likelihood(module, start, y):
    f = module.objective(start, y=y)
    found = minimize(f, f.x0, jac=True, bounds=f.bounds, options={"ftol": 1e-13, "gtol": 1e-8})
    if not found.success:
        sys.exit(f"SciPy did not converge: {found.message}")
    return f.unpack(found.x), -found.fun


def report(title, module, start, y):
    params, log_likelihood = maximum_likelihood(module, start, y)
    errors = np.sqrt(np.diag(np.linalg.inv(module.hessian(params, y=y))))
    print(f"{title}: {len(y):,} observations, log-likelihood {log_likelihood:.3f}")
    print(f"{'':<8}{'estimate':>12}{'std. error':>12}")
    for (name, estimate), error in zip(params.items(), errors, strict=True):
        print(f"{name:<8}{estimate:>12.6g}{error:>12.4g}")
    print()


def main():
    returns = 100 * sp500.load()["Adj Close"].pct_change().dropna()
    garch = sg.compile(Garch)
    report("GARCH(1, 1) on S&P 500 returns, in percent", garch, garch.init(), returns)

    flow = nile.load().data["volume"]
    start = dict.fromkeys(("r", "q"), flow.var() / 2)
    report("Local level on the flow of the Nile", sg.compile(Kalman), start, flow)


if __name__ == "__main__":
    main()
