"""Claims that a surface's increments are those of Brownian motion, and that a held state's step keeps them.

Both read only the first two derivatives of the constraints at one point, so quadratic ones at the origin are generic.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.diffusions import euler
from ...calculus.diffusions.systems import ito_system
from ...calculus.surfaces import holding
from ...calculus.surfaces.normals import Normals
from ...calculus.surfaces.returns import returned
from ...ir import STATE, Node, substituted
from ...ir.operations import DT, STEP_LENGTH, WIENER
from ...ir.operations.elementwise import add, multiply, subtract
from ...ir.operations.surfaces import Constraints
from ...language.declarations import param, state
from ...language.draws import wiener
from ...language.functions import dt
from ...language.manifolds import geometry
from ...language.manifolds.surface import Surface
from ...language.model import Model
from ..algebra import generic
from ..algebra.exact import Evaluation, Place, symbol
from ..algebra.indices import Axis
from ..checker import Claim, Step

_SURFACE = (
    r"The surface is $c(x) = 0$, where $c$ is smooth and its Jacobian $J$ has full rank. "
    r"$P = I - J^\top (J J^\top)^{-1} J$ and $H = -J^\top (J J^\top)^{-1} \operatorname{tr}(P \nabla^2 c)$."
)
#: The entries of the state, and the constraints.
_SIZES = [(2, 1), (3, 1), (3, 2)]
_SCOPE = "generic slopes and curvatures of the constraints; a curve in the plane, and a surface and a curve in space"
#: The root of the step's length.
_ROOT = sp.Symbol("h", positive=True)


def _generic(x: Any, A: Any, Q: Any) -> Any:
    return A @ x + (Q @ x) @ x


def _round(x: Any, A: Any, Q: Any) -> Any:
    """A sphere has a root of its own."""
    return (x - A[0]) @ (x - A[0]) - A[0] @ A[0]


class _Case:
    """A state that is held on a generic surface, at the origin. Each dW is h times a standard normal.

    If it `is_turned`, the axes are chosen so that the first ones are tangent and the gradients are triangular.
    """

    def __init__(self, entries: int, count: int, is_turned: bool = False, constraint: Callable = _generic) -> None:
        class Example(Model):
            A, Q, v, s = param(count, entries), param(count, entries, entries), param(entries), param()
            x, dW = state(entries), wiener(entries)
            M = Surface(x, constraint(x, A, Q))
            x.d = M.project(v) * dt + M.brownian(s * dW)

        self.system, self.leaves = ito_system(Example.__specification__), Example.__specification__.leaves
        ((self.surface,), (self.dW,)) = self.system.surfaces, self.system.wieners
        self.label = f"{count} of {entries} coordinates constrained" if constraint is _generic else "a circle"

        def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            is_zero = is_turned and node is self.leaves["A"] and index[1] < entries - 1 - index[0]
            return sp.S.Zero if is_zero else _entry(node, index)

        self.evaluation = Evaluation(entries=entry, free=[*self.system.states, self.dW, DT])
        self.v, (self.s,) = self.at(self.leaves["v"]), self.at(self.leaves["s"])
        self.noise = self.at(self.dW) / _ROOT

    def at(self, node: Node) -> sp.Matrix:
        return sp.Matrix(np.ravel(self.evaluation.at(node)))

    def constraints(self, x: sp.Matrix) -> sp.Matrix:
        """As they were written."""

        def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            return x[index[0]] if node.op is STATE else self.evaluation.entry(node, point, index)

        return sp.Matrix(Evaluation(entries=entry, free=self.system.states).everywhere(self.surface.constraints.values))

    def brownian(self, increment: Callable[[Normals, Node, Node], Node]) -> sp.Matrix:
        return self.at(increment(self.surface.normals, self.dW, self.leaves["s"]))

    @property
    def tangent_part(self) -> sp.Matrix:
        return self.at(self.surface.normals.tangent_part(self.leaves["v"]))


def _entry(node: Node, index: tuple[int, ...]) -> sp.Expr:
    if node in (DT, STEP_LENGTH) or node.op is STATE:
        return sp.S.Zero if node.op is STATE else _ROOT**2
    # Only the symmetric part of a quadratic form counts.
    own = symbol(node, (), (*index[:1], *sorted(index[1:])))
    return _ROOT * own if node.op is WIENER else own


def _term(vector: sp.Matrix, order: int) -> sp.Matrix:
    """The coefficient of a power of h."""
    return vector.applyfunc(lambda x: _at_zero(generic.partial(x, *[_ROOT] * order), _ROOT) / sp.factorial(order))


def _at_zero(expression: sp.Expr, *symbols: sp.Symbol) -> sp.Expr:
    """Unlike `xreplace`, it visits a shared part once."""

    @functools.cache
    def value(part: sp.Expr) -> sp.Expr:
        return part.func(*map(value, part.args)) if part.args else sp.S.Zero if part in symbols else part

    return value(expression)


class _Graph:
    """The chart whose coordinates are the first entries of x. The others follow by implicit differentiation."""

    def __init__(self, x: sp.Matrix, constraints: sp.Matrix) -> None:
        self.x, J, n = x, constraints.jacobian(x), len(x) - len(constraints)
        self.axis, self.tangents = Axis("n", n), sp.eye(n).col_join(-generic.inverse(J[:, n:]) * J[:, :n])
        metric = self.tangents.T * self.tangents
        inverse = generic.inverse(metric)
        self.g, self.inverse = (lambda i, j: metric[i, j]), (lambda i, j: inverse[i, j])
        self.christoffel = functools.cache(functools.partial(geometry.christoffel, self))

    def partial(self, expr: sp.Expr, k: int) -> sp.Expr:
        return generic.differential(expr, generic.along(self.x, self.tangents[:, k]))

    def at_origin(self, entries: Any) -> sp.Matrix:
        return sp.Matrix(entries).applyfunc(lambda entry: _at_zero(entry, *self.x))


def _generator_claim() -> Claim:
    def proof(increment: Callable) -> Iterator[Step]:
        for case in (*(_Case(*sizes) for sizes in _SIZES), _Case(2, 1, constraint=_round)):
            x = generic.matrix("x", len(case.v))
            chart, moved = _Graph(x, constraints := case.constraints(x)), case.brownian(increment)
            n = chart.tangents.cols
            drift, diffusion = _term(moved, 2), _term(moved, 1).jacobian(case.noise)
            inverse, after = chart.at_origin(sp.Matrix(n, n, chart.inverse)), case.constraints(moved)
            yield Step(
                "In the chart, the drift is half that of generator-drift.",
                drift[:n, 0],
                case.s**2 * chart.at_origin([geometry.drift(chart, i) for i in range(n)]) / 2,
                case.label,
            )
            covariance = diffusion[:n, :] * diffusion[:n, :].T
            yield Step("The covariance is the inverse metric.", covariance, case.s**2 * inverse, case.label)
            yield Step(
                "By Itô's formula the constraints have no noise and no drift.",
                [_term(after, 1), _second_order_mean(after, case.noise)],
                [0] * 2 * len(constraints),
                case.label,
                zero=True,
            )
            tangents = chart.at_origin(chart.tangents)
            yield Step(
                r"$P v$ is the gradient of $v \cdot x$ in the metric.",
                case.tangent_part,
                tangents * inverse * tangents.T * case.v,
                case.label,
            )

    def with_drift_times(factor: Any) -> Callable[..., Node]:
        return lambda *arguments: substituted(holding.brownian(*arguments), {DT: multiply(factor, DT)})

    return Claim(
        name=holding.GENERATOR,
        title="Brownian motion on a surface has half the Laplace–Beltrami operator for its generator",
        statement=[
            r"dx = s P \, dW + \frac{1}{2} s^2 H \, dt",
            r"\Rightarrow \quad dc = 0, \quad E[du^i] = \frac{1}{2} s^2 b^i \, dt, \quad "
            r"du^i du^j = s^2 g^{ij} \, dt, \quad A f = \frac{1}{2} s^2 \Delta f",
        ],
        hypotheses=[
            _SURFACE,
            r"The $u^i$ are entries of $x$ that serve as a chart, in which the space around gives the metric $g$.",
        ],
        assumes=["Itô's formula."],
        scope=_SCOPE,
        formula=holding.brownian,
        proof=proof,
        mutants={
            "no curvature": with_drift_times(0),
            "no factor ½": with_drift_times(2),
            "a plus sign": with_drift_times(-1),
            "noise that is not projected": lambda normals, dW, s: add(
                holding.brownian(normals, dW, s), subtract(dW, normals.tangent_part(dW))
            ),
        },
    )


def _second_order_mean(vector: sp.Matrix, noise: sp.Matrix) -> sp.Matrix:
    """The mean of the term in h², which is of second degree in the noise: its value at 0, and half its Laplacian."""
    return _term(vector, 2).applyfunc(lambda x: _at_zero(x + sum(generic.partial(x, w, w) for w in noise) / 2, *noise))


class _OneNewtonStep(Constraints):
    is_quadric, newton_steps = False, 1


def _step_claim() -> Claim:
    def proof(back: Callable) -> Iterator[Step]:
        for case in (*(_Case(*sizes, sizes != _SIZES[0]) for sizes in _SIZES), _Case(2, 1, constraint=_round)):
            own, x = case.surface, case.surface.normals.point
            stepped = euler.step(case.system, STEP_LENGTH, {case.dW: case.dW})[x]
            written = case.brownian(holding.brownian) + case.tangent_part * _ROOT**2
            ways = {"Newton's step": own._replace(constraints=_OneNewtonStep(*own.constraints))}
            for way, surface in (ways | ({"a quadric's root": own} if own.constraints.is_quadric else {})).items():
                moved, at = case.at(back(surface, stepped)), f"{case.label}, {way}"
                yield Step("The noise is that of the increment.", _term(moved, 1), _term(written, 1), at)
                yield Step("So is the mean.", _second_order_mean(moved, case.noise), _term(written, 2), at)
                after = case.constraints(sum((_term(moved, k) * _ROOT**k for k in (1, 2)), _term(moved, 0)))
                yield Step(
                    "The constraints hold to second order, so that further steps of Newton's change no such term.",
                    [_term(after, order) for order in range(3)],
                    [0] * 3 * len(after),
                    at,
                    zero=True,
                )

    return Claim(
        name=holding.STEP,
        title="The step of a state that is held on a surface",
        statement=[
            r"y = x + P (v \, \Delta t + s \, \Delta W), \quad x' = y - J(y)^\top \lambda, \quad c(x') = 0",
            r"\Rightarrow \quad x' - x = s P \, \Delta W + O(\Delta t), \quad "
            r"E[x' - x] = (P v + \frac{1}{2} s^2 H) \, \Delta t + o(\Delta t)",
        ],
        hypotheses=[_SURFACE, "$x$ is on it."],
        assumes=["The scheme converges. Its order is measured, not proved."],
        scope=f"{_SCOPE}, the last two with axes along them",
        formula=returned,
        proof=proof,
        mutants={
            "no return": lambda surface, point: point,
            "a return twice as long": lambda surface, point: subtract(multiply(2, returned(surface, point)), point),
        },
    )


CLAIMS: dict[str, Callable[[], Claim]] = {holding.GENERATOR: _generator_claim, holding.STEP: _step_claim}
