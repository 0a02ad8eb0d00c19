"""Itô's formula, and the equations for a diffusion's density."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy as sp

from ..algebra import generic
from ..algebra.generic import along, differential, divergence, function, gradient, hessian, inner, matrix, partial
from ..checker import Step, Witness, claim, refutation
from . import gaussian
from .densities import gaussians

SDE = r"$dx = h(x) \, dt + \sigma(x) \, dW$ in Itô's sense, with $n$ states and $m$ independent Wiener processes."
MARTINGALE = "An Itô integral has mean zero."
WEAK_FORM = (
    MARTINGALE,
    gaussian.UNDER_THE_INTEGRAL,
    "Two functions with the same integral against every smooth $f$ of compact support are equal.",
)


def generator(f: sp.Expr, drift: sp.Matrix, covariance: sp.Matrix, x: sp.Matrix) -> sp.Expr:
    """The coefficient of dt in df, where `covariance` is σσᵀ."""
    return inner(gradient(f, x), drift) + inner(hessian(f, x), covariance) / 2


@claim(
    "ito-formula",
    "Itô's formula",
    statement=[
        r"df = \left( g^\top h + \frac{1}{2} \mathrm{tr}(H \sigma \sigma^\top) \right) dt + g^\top \sigma \, dW",
    ],
    hypotheses=[SDE, "$f$ is twice continuously differentiable, with gradient $g$ and Hessian $H$."],
    scope="generic f, h and σ; n = 4, m = 3",
    assumes=[r"Itô's table: $dW_i \, dW_j = \delta_{ij} \, dt$, and every other product of differentials is zero."],
    formula=generator,
    mutants={
        "the ordinary chain rule": lambda f, h, a, x: generator(f, h, 0 * a, x),
        "no factor ½": lambda f, h, a, x: generator(f, h, 2 * a, x),
    },
)
def ito_formula(drift_of: Callable) -> Iterator[Step]:
    x, h, sigma, dW, dt = matrix("x", 4), matrix("h", 4), matrix("sigma", 4, 3), matrix("dW", 3), sp.Symbol("dt")
    f, move = function("f")(*x), along(x, h * dt + sigma * dW)
    first = differential(f, move)
    taylor = sp.expand(first + differential(first, move) / 2).as_independent(dt, *dW, as_Add=True)[1]
    table = {dt: dt} | {w: w for w in dW} | {w**2: dt for w in dW}
    terms = (term.as_independent(dt, *dW) for term in taylor.args)
    yield Step(
        "Expand $f(x + dx) - f(x)$ to second order, and apply Itô's table.",
        sp.Add(*(coefficient * table.get(product, 0) for coefficient, product in terms)),
        drift_of(f, h, sigma * sigma.T, x) * dt + inner(gradient(f, x), sigma * dW),
    )


class Moments(NamedTuple):
    """The rates of the first and second moments of an increment."""

    first: Callable = lambda h, sigma: h
    second: Callable = lambda h, sigma: sigma * sigma.T


@claim(
    "transition-moments",
    "The moments of a short step",
    statement=[
        r"\int (x - y) \, p(x \mid y, dt) \, dx = h(y) \, dt + o(dt)",
        r"\int (x - y) (x - y)^\top p(x \mid y, dt) \, dx = \sigma(y) \sigma(y)^\top dt + o(dt)",
    ],
    hypotheses=[SDE, r"$h$ and $\sigma$ are Lipschitz. The integrals are over the end point $x$."],
    scope="generic h and σ; n = 4, m = 3",
    assumes=[MARTINGALE],
    formula=Moments(),
    mutants={
        "a factor ½": Moments(second=lambda h, sigma: sigma * sigma.T / 2),
        r"an added $h h^\top$": Moments(second=lambda h, sigma: sigma * sigma.T + h * h.T),
    },
)
def transition_moments(rates: Moments) -> Iterator[Step]:
    x, y = matrix("x", 4), matrix("y", 4)
    h, sigma = matrix("h", 4, of=list(x)), matrix("sigma", 4, 3, of=list(x))
    start, covariance = along(x, y), sigma * sigma.T
    for name, moment, rate in [
        ("$x - y$", x - y, rates.first),
        (r"$(x - y) (x - y)^\top$", (x - y) * (x - y).T, rates.second),
    ]:
        yield Step(
            f"Apply Itô's formula to {name}, at $x = y$.",
            [ito_formula.formula(entry, h, covariance, x).xreplace(start) for entry in moment],
            rate(h, sigma).xreplace(start),
        )


def density_rate(p: sp.Expr, drift: sp.Matrix, covariance: sp.Matrix, x: sp.Matrix) -> sp.Expr:
    """∂p/∂t, where `covariance` is σσᵀ."""
    spread = (partial(covariance[i, j] * p, x[i], x[j]) for i in range(len(x)) for j in range(len(x)))
    return -divergence(drift * p, x) + sp.Add(*spread) / 2


def _adjoint_steps(rate: Callable, volume: Callable) -> Iterator[Step]:
    """Show that `rate` is the adjoint of the generator, for the measure `volume(x)` dx."""
    for n in range(1, 5):
        x = matrix("x", n)
        f, p, weight = function("f")(*x), function("p")(*x), volume(*x)
        h, a = matrix("h", n, of=list(x)), matrix("a", n, n, of=list(x), symmetric=True)
        mass = weight * p
        spread = sp.Matrix([divergence(a[i, :] * mass, x) for i in range(n)])
        flux = h * mass * f + (a * gradient(f, x) * mass - f * spread) / 2
        yield Step(
            r"Let $A f$ be the drift of $f$ in Itô's formula, $\rho$ the density against $dx$ "
            r"and $a = \sigma \sigma^\top$. "
            r"Then $\rho \, A f = f \, \partial_t \rho + \mathrm{div} \, J$, with "
            r"$J = h \rho f + \frac{1}{2} (a \rho \nabla f - f \, \mathrm{div}(a \rho))$.",
            mass * ito_formula.formula(f, h, a, x),
            f * weight * rate(p, h, a, x) + divergence(flux, x),
            f"n = {n}",
        )


@claim(
    "fokker-planck",
    "The Fokker–Planck equation",
    statement=[
        r"\partial_t p = -\partial_i (h_i p) + \frac{1}{2} \partial_i \partial_j ((\sigma \sigma^\top)_{ij} p)",
    ],
    hypotheses=[SDE, r"$x$ has a smooth density $p$, and $h$ and $\sigma$ are smooth. Repeated indices are summed."],
    scope="generic h, σ and p; n ≤ 4, any m",
    assumes=WEAK_FORM,
    formula=density_rate,
    mutants={
        "the drift's sign reversed": lambda p, h, a, x: density_rate(p, -h, a, x),
        r"$\sigma \sigma^\top$ outside the derivatives": lambda p, h, a, x: (
            -divergence(h * p, x) + inner(a, hessian(p, x)) / 2
        ),
    },
)
def fokker_planck(rate: Callable) -> Iterator[Step]:
    yield from _adjoint_steps(rate, lambda *x: sp.S.One)


@claim(
    "manifold-fokker-planck",
    "The Fokker–Planck equation on a manifold",
    statement=[
        r"\sqrt{G} \, \partial_t p = -\partial_i (\sqrt{G} h_i p) + "
        r"\frac{1}{2} \partial_i \partial_j (\sqrt{G} (\sigma \sigma^\top)_{ij} p)"
    ],
    hypotheses=[
        SDE,
        r"$x$ is a chart, $G$ the determinant of the metric, and $p$ the density against $\sqrt{G} \, dx$.",
    ],
    scope="generic metric, h, σ and p; n ≤ 4, any m",
    assumes=WEAK_FORM,
    formula=lambda p, h, a, x, G: density_rate(sp.sqrt(G) * p, h, a, x) / sp.sqrt(G),
    mutants={
        r"no $\sqrt{G}$": lambda p, h, a, x, G: density_rate(p, h, a, x),
        r"$G$ for $\sqrt{G}$": lambda p, h, a, x, G: density_rate(G * p, h, a, x) / G,
    },
)
def manifold_fokker_planck(rate: Callable) -> Iterator[Step]:
    G = function("G")
    yield from _adjoint_steps(lambda p, h, a, x: rate(p, h, a, x, G(*x)), lambda *x: sp.sqrt(G(*x)))


def _swapped(sigma: sp.Matrix, slope: sp.Matrix) -> sp.Matrix:
    return slope * slope.T


@claim(
    "ito-theorem3",
    "Theorem 3 by Itô's formula",
    statement=[
        r"dX = \mu' \, d\theta + B \, dW, \quad B B^\top = C' = \sigma' \sigma^\top + \sigma {\sigma'}^\top "
        r"\quad \Rightarrow \quad X_\theta \sim N(\mu, C)",
        r"\frac{d}{d\theta} \mathbb{E}[f(X)] = \mathbb{E} \left[ g^\top \mu' + \frac{1}{2} \mathrm{tr}(H C') \right]",
    ],
    hypotheses=[
        r"$\mu$ and $C = \sigma \sigma^\top$ are smooth in $\theta$, and $X$ starts with the law $N(\mu, C)$.",
        "$C'$ is positive semidefinite, or no such $B$ exists. Theorem 3 itself does not need this.",
    ],
    scope="generic μ, σ and f; d ≤ 2",
    assumes=[MARTINGALE, "The Fokker–Planck equation has only one solution that is a density."],
    formula=lambda sigma, slope: slope * sigma.T + sigma * slope.T,
    mutants={r"$B = \sigma'$": _swapped},
)
def ito_theorem3(noise_covariance: Callable) -> Iterator[Step]:
    for n in gaussians(2):
        d = len(n.xi)
        sigma, slope, f = matrix("sigma", d, d), matrix("dsigma", d, d), function("f")(*n.xi)
        dC = sp.Matrix(d, d, [differential(entry, along(sigma, slope)) for entry in sigma * sigma.T])
        BBt = noise_covariance(sigma, slope)
        yield Step(
            r"$N(\mu, C)$ solves the Fokker–Planck equation of $X$.",
            differential(n.density, along(n.mean, n.mean_change) | along(n.covariance, dC)),
            fokker_planck.formula(n.density, n.mean_change, BBt, n.xi),
            n.axis,
        )
        yield Step(
            "The drift of $f(X)$ in Itô's formula is the integrand of Theorem 3.",
            ito_formula.formula(f, n.mean_change, BBt, n.xi),
            gaussian.theorem3.formula(gradient(f, n.xi), hessian(f, n.xi), 0, n.mean_change, dC),
            n.axis,
        )


@refutation(
    "ito-covariance-swap",
    "The square of the scale's derivative taken for the derivative of its square",
    statement=[r"\sigma' {\sigma'}^\top = C'"],
    formula=_swapped,
    correct=ito_theorem3,
    case=r"$d \, \mathbb{E}[\xi^2] / d\theta$ with $\xi \sim N(0, \sigma^2)$ and $\sigma = \theta$, at $\theta = 1$",
)
def ito_covariance_swap() -> Witness:
    theta, xi, eps = sp.Symbol("theta"), matrix("xi", 1), matrix("eps", 1)
    f, sigma = xi[0] ** 2, sp.Matrix([theta])
    return Witness(
        generic.expectation(f.subs(along(xi, sigma * eps)), eps).diff(theta).subs(theta, 1),
        lambda covariance: generator(f, sp.zeros(1), covariance(sigma, sigma.diff(theta)), xi).subs(theta, 1),
    )
