"""Brownian motion on a Riemannian manifold, and its generator."""

# A sum calls its lambda at once, so a loop variable cannot change under it.
# ruff: noqa: B023

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import Any

import sympy as sp

from ...language.manifolds.geometry import drift, laplacian, second_order
from ..algebra.generic import along, constant, differential, hessian, inner, matrix
from ..algebra.indices import Axis, tensor
from ..checker import Step, Witness, claim, refutation
from .densities import MATRIX_CALCULUS
from .metrics import Chart, Geometry, metrics

METRIC = (
    r"$g_{ij}$ is a smooth metric in dimension $n$, with inverse $g^{ij}$, determinant $G$ and Christoffel symbols "
    r"$\Gamma^i_{jk}$. Repeated indices are summed."
)
SCOPE = "generic metric, any n"


def _plus_sign(m: Geometry, i: Any) -> sp.Expr:
    return -drift(m, i)


def _without_volume(m: Geometry, i: Any) -> sp.Expr:
    return m.axis.sum(lambda j: m.partial(m.inverse(i, j), j))


@claim(
    "generator-drift",
    "The generator identity",
    statement=[r"b^i = \frac{1}{\sqrt{G}} \partial_j (\sqrt{G} g^{ij}) = -g^{jk} \Gamma^i_{jk}"],
    hypotheses=[METRIC],
    scope=SCOPE,
    assumes=[MATRIX_CALCULUS],
    formula=drift,
    mutants={"a plus sign": _plus_sign, r"no $\sqrt{G}$": _without_volume},
)
def generator_drift(b: Callable) -> Iterator[Step]:
    for m in metrics():
        yield Step(
            "Write both sides in the first derivatives of the metric.",
            [m.divergence(lambda j: m.inverse(i, j)) for i in m.axis.indices],
            [b(m, i) for i in m.axis.indices],
            m.axis,
        )


def _polar_plane() -> Witness:
    """The radial part of b is Δr, which Cartesian coordinates give without any metric."""
    x, (r, theta) = matrix("x", 2), sp.symbols("r theta", positive=True)
    of_radius = hessian(sp.sqrt(inner(x, x)), x).trace()
    return Witness(of_radius.subs(along(x, [r, 0])), lambda b: b(Chart([r, theta], sp.diag(1, r**2)), 0))


POLAR = r"$b^r$ in the plane, with the polar metric $dr^2 + r^2 d\theta^2$"

generator_drift_plus_sign = refutation(
    "generator-drift-plus-sign",
    "The generator identity with a plus sign",
    statement=[r"b^i = +g^{jk} \Gamma^i_{jk}"],
    formula=_plus_sign,
    correct=generator_drift,
    case=POLAR,
)(_polar_plane)

generator_drift_without_volume = refutation(
    "generator-drift-without-volume",
    "The generator identity without the volume element",
    statement=[r"b^i = \partial_j g^{ij}"],
    formula=_without_volume,
    correct=generator_drift,
    case=POLAR,
)(_polar_plane)


def transport(m: Geometry, velocity: Callable, e: Callable, k: Any) -> sp.Expr:
    """ėᵏ for a vector e that is carried parallel to itself."""
    return -m.axis.sum(lambda j, l: m.christoffel(k, j, l) * velocity(j) * e(l))


@claim(
    "parallel-transport",
    "Parallel transport keeps inner products",
    statement=[
        r"\dot{e}^k + \Gamma^k_{jl} \dot{x}^j e^l = 0 \quad \Rightarrow \quad \frac{d}{dt} (g_{ij} u^i v^j) = 0"
    ],
    hypotheses=[METRIC, "$u$ and $v$ obey the equation for $e$, along a smooth curve $x(t)$."],
    scope=SCOPE,
    formula=transport,
    mutants={"the opposite sign": lambda *arguments: -transport(*arguments), "constant components": constant},
)
def parallel_transport(rate: Callable) -> Iterator[Step]:
    u, v, velocity = tensor("u"), tensor("v"), tensor("xdot")
    for m in metrics(3):
        yield Step(
            r"The change in the metric, $\partial_k g_{ij} \dot{x}^k u^i v^j$, cancels the change in the vectors.",
            m.axis.sum(lambda i, j, k: m.partial(m.g(i, j), k) * velocity(k) * u(i) * v(j)),
            -m.axis.sum(lambda i, j: m.g(i, j) * (rate(m, velocity, u, i) * v(j) + u(i) * rate(m, velocity, v, j))),
            m.axis,
        )


@claim(
    "frame-bundle-drift",
    "The drift of Brownian motion, from its moving frame",
    statement=[
        r"dX^i = e^i_j \circ dW^j, \quad de^i_j = -\Gamma^i_{kl} e^l_j e^k_m \circ dW^m",
        r"\Rightarrow \quad dX^i = e^i_j \, dW^j - \frac{1}{2} g^{jk} \Gamma^i_{jk} \, dt",
    ],
    hypotheses=[
        METRIC,
        r"The frame starts orthonormal, so that by parallel transport $g^{ij} = e^i_m e^j_m$ throughout.",
    ],
    scope=SCOPE,
    assumes=[r"Stratonovich's $Y \circ dW$ is Itô's $Y \, dW + \frac{1}{2} dY \, dW$."],
    formula=lambda m, i: drift(m, i) / 2,
    mutants={"a plus sign": lambda m, i: -drift(m, i) / 2, "no factor ½": drift},
)
def frame_bundle_drift(ito_drift: Callable) -> Iterator[Step]:
    e = tensor("e")
    for axis in (Axis("n", n) for n in (None, 1, 2, 3, 4)):
        m: Any = types.SimpleNamespace(
            axis=axis,
            inverse=lambda i, j: axis.sum(lambda k: e(i, k) * e(j, k)),
            christoffel=lambda i, j, k: tensor("Gamma", symmetric=True)(j, k, i),
        )

        def noise(i: Any, j: Any, source: Any) -> sp.Expr:
            return transport(m, lambda k: e(k, source), lambda l: e(l, j), i)

        yield Step(
            r"The correction $\frac{1}{2} de^i_j \, dW^j$ is half the coefficient of $dW^j$ in $de^i_j$.",
            [axis.sum(lambda j: noise(i, j, j)) / 2 for i in axis.indices],
            [ito_drift(m, i) for i in axis.indices],
            axis,
        )


@claim(
    "laplace-beltrami",
    "Brownian motion's generator is half the Laplace–Beltrami operator",
    statement=[
        r"\Delta f = \frac{1}{\sqrt{G}} \partial_j (\sqrt{G} g^{ij} \partial_i f) "
        r"= g^{ij} \partial_i \partial_j f + b^i \partial_i f",
        r"A f = \frac{1}{2} \Delta f",
    ],
    hypotheses=[
        METRIC,
        "$f$ is smooth, and $A f$ is the drift of $f(X)$ for the Brownian motion $X$ of the moving frame.",
    ],
    scope=SCOPE,
    assumes=[MATRIX_CALCULUS, "Itô's formula."],
    formula=lambda m, f: laplacian(m, f) / 2,
    mutants={"no factor ½": laplacian, "no first-order term": lambda m, f: second_order(m, f) / 2},
)
def laplace_beltrami(generator: Callable) -> Iterator[Step]:
    for m in metrics():
        Af = generator(m, m.f)
        yield Step(
            r"The divergence form expands to $g^{ij} \partial_i \partial_j f + b^i \partial_i f$.",
            m.laplacian(m.f),
            2 * Af,
            m.axis,
        )
        yield Step(
            r"Half of that is the drift of $f(X)$, as $X$ has the drift $-\frac{1}{2} g^{jk} \Gamma^i_{jk}$ and the "
            "covariance $g^{ij} dt$.",
            m.axis.sum(lambda i: frame_bundle_drift.formula(m, i) * m.partial(m.f, i)) + second_order(m, m.f) / 2,
            Af,
            m.axis,
        )


@refutation(
    "generator-without-half",
    "The Laplace–Beltrami operator taken for the generator",
    statement=[r"A f = \Delta f"],
    formula=laplacian,
    correct=laplace_beltrami,
    case=r"$f = \cos \theta$ on the unit sphere",
)
def generator_without_half() -> Witness:
    # In space, with no chart, the motion is dX = P ∘ dW, where P projects on the tangent plane.
    x, (theta, phi) = matrix("x", 3), sp.symbols("theta phi", positive=True)
    fields = [along(x, row) for row in (sp.eye(3) - x * x.T).tolist()]
    height_drift = sp.Add(*(differential(differential(x[2], field), field) for field in fields)) / 2
    sphere = Chart([theta, phi], sp.diag(1, sp.sin(theta) ** 2))
    return Witness(
        sp.trigsimp(height_drift.subs(along(x, [sp.sin(theta), 0, sp.cos(theta)]))),
        lambda generator: generator(sphere, sp.cos(theta)),
    )
