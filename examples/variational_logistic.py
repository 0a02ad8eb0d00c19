"""Bayesian logistic regression with a full-covariance Gaussian posterior, beside Laplace's approximation.

Each row's likelihood reads one affine function of the weights, so quadrature gives the free energy without noise, and
SciPy can minimise it. The table is the Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian), as
`scikit-learn` ships it: `pip install ".[examples]"`.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import symgrad as sg


class Logistic(sg.Model):
    """The free energy of q(w) = N(mu, R Rᵀ), under the prior N(0, I)."""

    D = sg.size()
    mu, L, log_scale = sg.param(D), sg.param(D, D, init=0), sg.param(D)
    x, y = sg.data(D), sg.data()

    R = sg.tril(L, -1) + sg.diag(sg.exp(log_scale))
    w = sg.normal(mu, factor=R, estimator="quadrature")
    loss = sg.softplus((1 - 2 * y) * (x @ w))
    penalty = sg.kl(w)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=10, help="how many of the 30 features to use")
    parser.add_argument("--picture", default="variational_logistic.png")
    options = parser.parse_args()

    table = load_breast_cancer()
    features, y = table.data[:, : options.columns], table.target
    x = np.column_stack([np.ones(len(y)), (features - features.mean(0)) / features.std(0)])
    names = ["intercept", *table.feature_names[: options.columns]]

    module = sg.compile(Logistic)
    f = module.objective(module.init(D=len(names)), x=x, y=y)
    found = minimize(f, f.x0, jac=True, method="L-BFGS-B", options={"ftol": 1e-10})
    q, slope = f.unpack(found.x), f.unpack(found.jac)
    R = np.tril(q["L"], -1) + np.diag(np.exp(q["log_scale"]))
    std = np.linalg.norm(R, axis=1)
    # SciPy's flag of success shows little. The free energy is convex in mu and R, so a slope that is small in q's own
    # standard deviations shows the minimum.
    in_R = np.tril(slope["L"], -1) + np.diag(slope["log_scale"] / np.diag(R))
    if not np.linalg.norm([*(slope["mu"] @ R), *np.tril(R.T @ in_R).ravel()]) < 0.01:
        sys.exit(f"SciPy stopped short of the minimum: {found.message}")

    mode = LogisticRegression(fit_intercept=False, tol=1e-8).fit(x, y).coef_[0]
    p = expit(x @ mode)
    laplace = np.sqrt(np.diag(np.linalg.inv(np.eye(len(names)) + x.T * (p * (1 - p)) @ x)))

    print(f"Free energy: {found.fun:.3f} after {found.nfev} gradients")
    print(f"{'':<26}{'mean':>8}{'std':>8}{'mode':>8}{'Laplace':>8}")
    for name, *row in zip(names, q["mu"], std, mode, laplace, strict=True):
        print(f"{name:<26}" + "".join(f"{number:>8.3f}" for number in row))

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.6), layout="constrained")
    rows = np.arange(len(names))
    left.errorbar(q["mu"], rows - 0.15, xerr=2 * std, fmt="o", label="variational")
    left.errorbar(mode, rows + 0.15, xerr=2 * laplace, fmt="s", label="Laplace")
    left.set(yticks=rows, yticklabels=names, ylim=(len(rows) - 0.5, -0.5), title="Weights ± 2 standard deviations")
    figure.legend(loc="outside lower center", ncols=2)
    figure.colorbar(right.imshow(R @ R.T / np.outer(std, std), cmap="RdBu_r", vmin=-1, vmax=1))
    right.set(xticks=[], yticks=[], title="Their correlations under q")
    figure.savefig(options.picture, dpi=110)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
