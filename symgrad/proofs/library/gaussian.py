"""Gradients of Gaussian expectations.

An integration by parts is checked by showing that the two integrands differ by the divergence of an explicit flux.
"""

# A sum calls its lambda at once, so a loop variable cannot change under it.
# ruff: noqa: B023

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy as sp

from ..algebra import generic
from ..algebra.generic import along, differential, divergence, function, gradient, hessian, inner, matrix, partial
from ..checker import Step, Witness, claim, refutation
from .densities import MATRIX_CALCULUS, AnyGaussian, Gaussian, gaussians, log_density

DENSITY = r"$N = N(\xi \mid \mu, C)$ is the Gaussian density in dimension $d$, with $C$ symmetric positive definite."
CONTINUOUS = r"$f$ is locally absolutely continuous, and $f$ and $g = \nabla f$ grow at most exponentially."
SMOOTH = (
    r"$g = \nabla f$ is locally absolutely continuous, and $f$, $g$ and $H = \nabla^2 f$ grow at most exponentially. "
    "A kink, as in ReLU, breaks this."
)
UNDER_THE_INTEGRAL = "Differentiation under the integral sign."
BY_PARTS = (UNDER_THE_INTEGRAL, "A divergence integrates to zero, as its flux vanishes at infinity.")
_by_parts = functools.partial(claim, scope="generic f, d ≤ 4", assumes=BY_PARTS)


@claim(
    "lemma1",
    "Lemma 1: moving the mean is moving the point back",
    statement=[r"\frac{\partial N}{\partial \mu_i} = -\frac{\partial N}{\partial \xi_i}"],
    hypotheses=[DENSITY],
    scope="any d",
    formula=lambda slope: -slope,
    mutants={"no minus sign": lambda slope: slope},
)
def lemma1(formula: Callable) -> Iterator[Step]:
    for n in itertools.chain([AnyGaussian()], gaussians()):
        yield Step(
            "Differentiate the density both ways.",
            [n.by_mean(n.density, i) for i in n.axis.indices],
            [formula(n.by_point(n.density, i)) for i in n.axis.indices],
            n.axis,
        )


@claim(
    "lemma2",
    "Lemma 2: the density solves the heat equation in its covariance",
    statement=[r"dN = \frac{1}{2} \sum_{i,j} \frac{\partial^2 N}{\partial \xi_i \partial \xi_j} dC_{ij}"],
    hypotheses=[DENSITY, "$dC$ is symmetric, so an entry off the diagonal moves with its mirror image."],
    scope="any d",
    assumes=[MATRIX_CALCULUS],
    formula=lambda curvature: curvature / 2,
    mutants={"no factor ½": lambda curvature: curvature, "a minus sign": lambda curvature: -curvature / 2},
)
def lemma2(formula: Callable) -> Iterator[Step]:
    for n in itertools.chain([AnyGaussian()], gaussians()):
        yield Step(
            r"Differentiate the density once along $dC$, and twice in $\xi$.",
            n.by_covariance(n.density),
            n.axis.sum(lambda i, j: formula(n.by_point(n.by_point(n.density, i), j)) * n.dC(i, j)),
            n.axis,
        )


def _covariance_flux(n: Gaussian, f: sp.Expr) -> sp.Matrix:
    return n.covariance_change * (f * gradient(n.density, n.xi) - n.density * gradient(f, n.xi)) / 2


@_by_parts(
    "bonnet",
    "Bonnet's theorem",
    statement=[r"\nabla_\mu \mathbb{E}[f(\xi)] = \mathbb{E}[g]"],
    hypotheses=[DENSITY, CONTINUOUS],
    formula=lambda g: g,
    mutants={"a minus sign": lambda g: -g},
)
def bonnet(estimator: Callable) -> Iterator[Step]:
    for n in gaussians():
        N, f = n.density, function("f")(*n.xi)
        yield Step(
            r"$f \, \nabla_\mu N = N g - \nabla (N f)$.",
            f * gradient(N, n.mean),
            N * estimator(gradient(f, n.xi)) - gradient(N * f, n.xi),
            n.axis,
        )


@_by_parts(
    "price",
    "Price's theorem",
    statement=[r"d \, \mathbb{E}[f(\xi)] = \frac{1}{2} \mathrm{tr}(\mathbb{E}[H] \, dC)"],
    hypotheses=[DENSITY, SMOOTH],
    formula=lambda H: H / 2,
    mutants={"no factor ½": lambda H: H, "only the diagonal of $H$": lambda H: sp.diag(*H.diagonal()) / 2},
)
def price(estimator: Callable) -> Iterator[Step]:
    for n in gaussians():
        N, f = n.density, function("f")(*n.xi)
        yield Step(
            r"$f \, dN = \frac{1}{2} N \, \mathrm{tr}(H \, dC) + \mathrm{div} \, J$, with "
            r"$J = \frac{1}{2} dC (f \nabla N - N g)$.",
            f * n.by_covariance(N),
            N * inner(estimator(hessian(f, n.xi)), n.covariance_change) + divergence(_covariance_flux(n, f), n.xi),
            n.axis,
        )


@_by_parts(
    "theorem3",
    "Theorem 3: the total derivative of a Gaussian expectation",
    statement=[
        r"\frac{d}{d\theta} \mathbb{E}[f(\xi, \theta)] = \mathbb{E} \left[ g^\top \mu' + "
        r"\frac{1}{2} \mathrm{tr}(H C') + \frac{\partial f}{\partial \theta} \right]"
    ],
    hypotheses=[DENSITY, SMOOTH, r"$\mu$, $C$ and $f$ are differentiable in $\theta$; $g$ and $H$ are taken in $\xi$."],
    formula=lambda g, H, direct, dmu, dC: inner(g, dmu) + inner(H, dC) / 2 + direct,
    mutants={
        r"no $\partial f / \partial \theta$": lambda g, H, direct, dmu, dC: inner(g, dmu) + inner(H, dC) / 2,
        "no factor ½": lambda g, H, direct, dmu, dC: inner(g, dmu) + inner(H, dC) + direct,
    },
)
def theorem3(integrand: Callable) -> Iterator[Step]:
    theta = sp.Symbol("theta", real=True)
    for n in gaussians():
        N, f = n.density, function("f")(*n.xi, theta)
        dmu, dC = n.mean_change, n.covariance_change
        flux = _covariance_flux(n, f) - dmu * f * N
        yield Step(
            r"$d(N f) / d\theta$ is $N$ times the integrand, plus the divergence of "
            r"$\frac{1}{2} C' (f \nabla N - N g) - \mu' f N$.",
            differential(N * f, {theta: 1} | along(n.mean, dmu) | along(n.covariance, dC)),
            N * integrand(gradient(f, n.xi), hessian(f, n.xi), partial(f, theta), dmu, dC) + divergence(flux, n.xi),
            n.axis,
        )


class Score(NamedTuple):
    """The change of log N, given a = C⁻¹(ξ - μ), and the integrand that it enters."""

    density: Callable = lambda a, precision, dmu, dC: inner(a, dmu) + inner(a * a.T - precision, dC) / 2
    integrand: Callable = lambda f, baseline, density, direct: (f - baseline) * density + direct


@claim(
    "score",
    "The likelihood-ratio gradient, with a baseline",
    statement=[
        r"d \, \mathbb{E}[f] = \mathbb{E}[(f - b) \, d \log N + \partial f]",
        r"d \log N = a^\top d\mu + \frac{1}{2} \mathrm{tr}((a a^\top - C^{-1}) \, dC), \quad a = C^{-1} (\xi - \mu)",
    ],
    hypotheses=[DENSITY, r"$f$ grows at most exponentially, and may jump in $\xi$. $b$ does not depend on $\xi$."],
    scope="generic f, d ≤ 3",
    assumes=[UNDER_THE_INTEGRAL, "$N$ has mass 1."],
    formula=Score(),
    mutants={
        r"no $C^{-1}$": Score(density=lambda a, precision, dmu, dC: inner(a, dmu) + inner(a * a.T, dC) / 2),
        r"no $\partial f$": Score(integrand=lambda f, baseline, density, direct: (f - baseline) * density),
    },
)
def score(formula: Score) -> Iterator[Step]:
    theta, b = sp.symbols("theta b", real=True)
    for n in gaussians(3):
        N, f, precision = n.density, function("f")(*n.xi, theta), generic.inverse(n.covariance)
        dmu, dC = n.mean_change, n.covariance_change
        density = formula.density(precision * (n.xi - n.mean), precision, dmu, dC)
        yield Step(
            r"$d(N (f - b))$ is $N$ times the integrand, and $N b$ has a constant integral.",
            differential(N * (f - b), {theta: 1} | along(n.mean, dmu) | along(n.covariance, dC)),
            N * formula.integrand(f, b, density, partial(f, theta)),
            n.axis,
        )


def _transposed(g: sp.Matrix, eps: sp.Matrix) -> sp.Matrix:
    return eps * g.T


@_by_parts(
    "reparameterisation",
    "The reparameterised gradient",
    statement=[r"\nabla_R \mathbb{E}[f(\mu + R \epsilon)] = \mathbb{E}[g \epsilon^\top] = \mathbb{E}[H] R"],
    hypotheses=[
        r"$\epsilon$ is standard normal, with density $\phi$.",
        CONTINUOUS,
        "The last form needs that of $g$ too.",
    ],
    formula=lambda g, eps: g * eps.T,
    mutants={"transposed": _transposed},
)
def reparameterisation(estimator: Callable) -> Iterator[Step]:
    for n in gaussians():
        d = len(n.xi)
        R, dR, eps, f = matrix("R", d, d), matrix("dR", d, d), matrix("eps", d), function("f")(*n.xi)
        draw = along(n.xi, n.mean + R * eps)
        g, H = gradient(f, n.xi).xreplace(draw), hessian(f, n.xi).xreplace(draw)
        phi = sp.exp(log_density(eps, sp.zeros(d, 1), sp.eye(d)))
        yield Step(
            r"For each $\epsilon$, $\nabla_R f(\mu + R \epsilon) = g \epsilon^\top$.",
            gradient(f.xreplace(draw), R),
            estimator(g, eps),
            n.axis,
        )
        yield Step(
            r"$\phi \, g_i \epsilon_j = \phi \, (H R)_{ij} - \partial (\phi \, g_i) / \partial \epsilon_j$.",
            phi * estimator(g, eps),
            phi * H * R - sp.Matrix([gradient(phi * slope, eps).T for slope in g]),
            n.axis,
        )
        yield Step(
            r"This is Price's theorem for $C = R R^\top$: "
            r"$\mathrm{tr}((H R)^\top dR) = \frac{1}{2} \mathrm{tr}(H \, dC)$.",
            inner(H * R, dR),
            inner(price.formula(H), (differential(entry, along(R, dR)) for entry in R * R.T)),
            n.axis,
        )


@refutation(
    "reparameterisation-transposed",
    "The reparameterised gradient, transposed",
    statement=[r"\nabla_R \mathbb{E}[f(\mu + R \epsilon)] = \mathbb{E}[\epsilon g^\top]"],
    formula=_transposed,
    correct=reparameterisation,
    case=r"$f = \xi_1^2$, $\mu = 0$ and $R = \begin{pmatrix} 1 & 1 \\ 0 & 1 \end{pmatrix}$",
)
def reparameterisation_transposed() -> Witness:
    xi, R, eps = matrix("xi", 2), matrix("R", 2, 2), matrix("eps", 2)
    f, draw, point = xi[0] ** 2, along(xi, R * eps), along(R, [1, 1, 0, 1])
    return Witness(
        gradient(generic.expectation(f.subs(draw), eps), R).subs(point),
        lambda estimator: generic.expectation(estimator(gradient(f, xi).subs(draw), eps), eps).subs(point),
    )
