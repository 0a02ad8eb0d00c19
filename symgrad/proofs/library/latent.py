"""The free energy of a latent Gaussian model, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy as sp

from ..algebra.generic import along, determinant, differential, expectation, function, gradient, inner, inverse, matrix
from ..checker import Step, Witness, claim, refutation
from . import gaussian
from .densities import gaussians, log_density


def kl_divergence(mean: sp.Matrix, covariance: sp.Matrix) -> sp.Expr:
    return (covariance.trace() - sp.log(determinant(covariance)) + inner(mean, mean) - len(mean)) / 2


@claim(
    "gaussian-kl",
    "The divergence of a Gaussian from the standard one",
    statement=[
        r"\mathrm{KL}(N(\mu, C) \| N(0, I)) = \frac{1}{2} (\mathrm{tr} \, C - \log \det C + \mu^\top \mu - d)",
    ],
    hypotheses=[gaussian.DENSITY],
    scope="d ≤ 4",
    assumes=[r"$N(\mu, C)$ has mass 1, mean $\mu$ and covariance $C$."],
    formula=kl_divergence,
    mutants={"1 for $d$": lambda mean, covariance: kl_divergence(mean, covariance) + sp.S(len(mean) - 1) / 2},
)
def gaussian_kl(formula: Callable) -> Iterator[Step]:
    for n in gaussians():
        d = len(n.xi)
        noise = matrix("r", d)
        xi = n.mean + noise
        ratio = log_density(xi, n.mean, n.covariance) - log_density(xi, sp.zeros(d, 1), sp.eye(d))
        yield Step(
            r"The log ratio of the densities is quadratic in $\xi - \mu$. Take its mean.",
            expectation(ratio, noise, n.covariance),
            formula(n.mean, n.covariance),
            n.axis,
        )


def _eta(d: sp.Matrix, u: sp.Matrix) -> sp.Expr:
    return 1 / (1 + inner(u, sp.diag(*d) ** -1 * u))


def _root(d: sp.Matrix) -> sp.Matrix:
    return sp.diag(*(1 / sp.sqrt(entry) for entry in d))


def _factor(d: sp.Matrix, u: sp.Matrix, weight: sp.Expr) -> sp.Matrix:
    return _root(d) - weight * _root(d) ** 2 * u * u.T * _root(d)


class RankOne(NamedTuple):
    """Functions of the vectors d and u, for the precision diag(d) + u uᵀ."""

    covariance: Callable = lambda d, u: _factor(d, u, _eta(d, u)) * _root(d)
    log_determinant: Callable = lambda d, u: sp.log(_eta(d, u)) - sum(map(sp.log, d))
    factor: Callable = lambda d, u: _factor(d, u, _eta(d, u) / (1 + sp.sqrt(_eta(d, u))))


@claim(
    "rank-one-covariance",
    "A precision that is diagonal plus rank one",
    statement=[
        r"C = D^{-1} - \eta D^{-1} u u^\top D^{-1}, \quad \log \det C = \log \eta - \log \det D",
        r"C = R R^\top, \quad R = D^{-1/2} - \frac{\eta}{1 + \sqrt{\eta}} D^{-1} u u^\top D^{-1/2}",
    ],
    hypotheses=[r"$C^{-1} = D + u u^\top$ with $D$ diagonal and positive, and $\eta = 1 / (1 + u^\top D^{-1} u)$."],
    scope="d ≤ 3",
    formula=RankOne(),
    mutants={
        r"$+\log \det D$": RankOne(log_determinant=lambda d, u: sp.log(_eta(d, u)) + sum(map(sp.log, d))),
        r"$\eta$ for $\sqrt{\eta}$": RankOne(factor=lambda d, u: _factor(d, u, _eta(d, u) / (1 + _eta(d, u)))),
    },
)
def rank_one_covariance(formula: RankOne) -> Iterator[Step]:
    for size in (1, 2, 3):
        d, u, at = sp.Matrix(sp.symbols(f"d:{size}", positive=True)), matrix("u", size), f"d = {size}"
        precision, C, R = sp.diag(*d) + u * u.T, formula.covariance(d, u), formula.factor(d, u)
        yield Step(r"$C (D + u u^\top) = I$.", C * precision, sp.eye(size), at)
        yield Step(
            r"$\log \det C = -\log \det (D + u u^\top)$.",
            formula.log_determinant(d, u),
            -sp.log(determinant(precision)),
            at,
        )
        yield Step(r"$R R^\top = C$.", R * R.T, C, at)


class FreeEnergy(NamedTuple):
    """One example's integrand under q, from three log densities, and the objective for many examples."""

    integrand: Callable = lambda q, prior, likelihood: q - prior - likelihood
    total: Callable = lambda energies, theta, kappa: sum(energies) + inner(theta, theta) / (2 * kappa)


PRIOR_TWICE = FreeEnergy(integrand=lambda q, prior, likelihood: q - prior - (likelihood + prior))


def _log_normal(x: sp.Expr, mean: sp.Expr, variance: sp.Expr) -> sp.Expr:
    return log_density(*(sp.Matrix([value]) for value in (x, mean, variance)))


def _linear_energy(formula: FreeEnergy, mean: sp.Expr, scale: sp.Expr) -> sp.Expr:
    """F for ξ ~ N(0, 1), v | ξ ~ N(ξ, 1), v = 0 and q = N(mean, scale²)."""
    eps = matrix("eps", 1)
    xi = mean + scale * eps[0]
    logs = _log_normal(xi, mean, scale**2), _log_normal(xi, 0, 1), _log_normal(0, xi, 1)
    return expectation(formula.integrand(*logs), eps)


@claim(
    "free-energy-bound",
    "The free energy bounds the evidence",
    statement=[
        r"F = \mathrm{KL}(q \| p(\xi)) - \mathbb{E}_q [\log p(v \mid \xi)] "
        r"= -\log p(v) + \mathrm{KL}(q \| p(\xi \mid v)) \ge -\log p(v)",
        r"\sum_n F_n + \frac{\theta^\top \theta}{2 \kappa} \ge -\log p(v_1, \dots, v_N, \theta) + \text{const}",
    ],
    hypotheses=[r"The densities are positive. Given $\theta \sim N(0, \kappa I)$, the examples are independent."],
    scope="generic densities; the prior on θ for N ≤ 3 examples",
    assumes=["$q$ has mass 1.", r"$\mathrm{KL} \ge 0$."],
    formula=FreeEnergy(),
    mutants={
        r"$p(\xi)$ counted twice": PRIOR_TWICE,
        r"the prior on $\theta$ counted for each example": FreeEnergy(
            total=lambda energies, theta, kappa: sum(F + inner(theta, theta) / (2 * kappa) for F in energies)
        ),
    },
)
def free_energy_bound(formula: FreeEnergy) -> Iterator[Step]:
    q, prior, likelihood, evidence, kappa = sp.symbols("q prior likelihood evidence kappa", positive=True)
    posterior = prior * likelihood / evidence
    yield Step(
        r"At each $\xi$, Bayes' rule turns the integrand into $-\log p(v) + \log (q / p(\xi \mid v))$.",
        formula.integrand(sp.log(q), sp.log(prior), sp.log(likelihood)),
        -sp.log(evidence) + sp.log(q / posterior),
    )
    theta, zero = matrix("theta", 2), sp.zeros(2, 1)
    log_prior = log_density(theta, zero, kappa * sp.eye(2)) - log_density(zero, zero, kappa * sp.eye(2))
    for count in (1, 2, 3):
        evidences = sp.symbols(f"evidence:{count}", positive=True)
        yield Step(
            r"With tight bounds, the objective is $-\log (p(\theta) \prod_n p(v_n \mid \theta))$ and a constant.",
            formula.total([-sp.log(p) for p in evidences], theta, kappa),
            -sp.log(sp.Mul(*evidences)) - log_prior,
            f"N = {count}",
        )


@refutation(
    "free-energy-bound-prior-twice",
    "The free energy with the prior counted twice",
    statement=[
        r"\mathrm{KL}(q \| p(\xi)) - \mathbb{E}_q [\log (p(v \mid \xi) p(\xi))] "
        r"= -\log p(v) + \mathrm{KL}(q \| p(\xi \mid v))"
    ],
    formula=PRIOR_TWICE,
    correct=free_energy_bound,
    case=r"$\xi \sim N(0, 1)$, $v \mid \xi \sim N(\xi, 1)$ and $v = 0$, with $q$ the posterior $N(0, 1/2)$",
)
def free_energy_bound_prior_twice() -> Witness:
    return Witness(-_log_normal(0, 0, 2), lambda formula: _linear_energy(formula, sp.S.Zero, 1 / sp.sqrt(2)))


class EnergyGradient(NamedTuple):
    """One sample of the gradient of F for μ and for R, and the chain rule that passes them on."""

    mean: Callable = lambda mean, g: mean - g
    factor: Callable = lambda R, g, eps: R - inverse(R).T - g * eps.T
    chain: Callable = lambda by_mean, dmean, by_factor, dR: inner(by_mean, dmean) + (by_factor.T * dR).trace()


HALVED = EnergyGradient(factor=lambda R, g, eps: R - inverse(R).T - g * eps.T / 2)


@claim(
    "free-energy-gradient",
    "The gradient of the free energy",
    statement=[
        r"\nabla_\mu F = \mu - \mathbb{E}[g], \quad \nabla_R F = R - R^{-\top} - \mathbb{E}[g \epsilon^\top]",
        r"dF = (\nabla_\mu F)^\top d\mu + \mathrm{tr}((\nabla_R F)^\top dR)",
    ],
    hypotheses=[
        r"$q = N(\mu, R R^\top)$ with $R$ invertible, $\xi = \mu + R \epsilon$, and the prior is $N(0, I)$.",
        r"$f = \log p(v \mid \xi)$.",
        gaussian.CONTINUOUS,
    ],
    scope="generic likelihood, d ≤ 4",
    assumes=[gaussian.UNDER_THE_INTEGRAL],
    formula=EnergyGradient(),
    mutants={
        "a factor ½ on the data term": HALVED,
        "no transpose in the trace": EnergyGradient(chain=lambda a, dmean, b, dR: inner(a, dmean) + (b * dR).trace()),
    },
)
def free_energy_gradient(formula: EnergyGradient) -> Iterator[Step]:
    for n in gaussians():
        d = len(n.xi)
        R, dR, eps, f = matrix("R", d, d), matrix("dR", d, d), matrix("eps", d), function("f")(*n.xi)
        draw = along(n.xi, n.mean + R * eps)
        g = gradient(f, n.xi).xreplace(draw)
        energy = gaussian_kl.formula(n.mean, R * R.T) - f.xreplace(draw)
        yield Step(
            r"For each $\epsilon$, differentiate $\mathrm{KL} - f(\mu + R \epsilon)$ along $d\mu$ and $dR$.",
            differential(energy, along(n.mean, n.mean_change) | along(R, dR)),
            formula.chain(formula.mean(n.mean, g), n.mean_change, formula.factor(R, g, eps), dR),
            n.axis,
        )


@refutation(
    "free-energy-gradient-halved",
    "The gradient of the free energy with its data term halved",
    statement=[r"\nabla_R F = R - R^{-\top} - \frac{1}{2} \mathbb{E}[g \epsilon^\top]"],
    formula=HALVED,
    correct=free_energy_gradient,
    case=r"$v \mid \xi \sim N(\xi, 1)$, $v = 0$ and $q = N(0, R^2)$, at $R = 1$",
)
def free_energy_gradient_halved() -> Witness:
    R, xi, eps = matrix("R", 1), matrix("xi", 1), matrix("eps", 1)
    g = gradient(_log_normal(0, xi[0], 1), xi).subs(along(xi, R * eps))
    return Witness(
        _linear_energy(FreeEnergy(), sp.S.Zero, R[0]).diff(R[0]).subs(R[0], 1),
        lambda formula: expectation(formula.factor(R, g, eps)[0], eps).subs(R[0], 1),
    )
