"""Claims that the compiler's steps for an SDE are the textbook ones.

A step reads only the coefficients and their first derivatives at one point, so affine coefficients are generic.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.derivatives.inner_gradients import without_gradients
from ...calculus.diffusions import euler, milstein
from ...calculus.diffusions.systems import UNIT, System, VectorField, ito_system
from ...calculus.diffusions.transitions import transition
from ...calculus.draws.laws import law_of
from ...ir import INPUT, Node, Role, substituted
from ...ir.operations import DT, STEP_LENGTH, is_stratonovich
from ...ir.operations.elementwise import multiply, sqrt
from ...ir.operations.manifolds import BROWNIAN
from ...language.declarations import output, param, state
from ...language.draws import wiener
from ...language.functions import dt
from ...language.manifolds import geometry
from ...language.manifolds.metric import Metric
from ...language.model import Model
from ..algebra.exact import Evaluation, Place, symbol
from ..checker import Claim, Step

#: For each kind of noise, the shape of dW and the term. All but the first commute.
_NOISES: dict[str, tuple[tuple[int, ...], Callable[..., Any]]] = {
    "general noise": ((2,), lambda x, dW, s, S, P, Q: (S + x[0] * P + x[1] * Q) @ dW),
    "diagonal noise": ((2,), lambda x, dW, s, S, P, Q: (s + P[0] * x) * dW),
    "scaled rows": ((2,), lambda x, dW, s, S, P, Q: s * x * (S @ dW)),
    "one noise": ((), lambda x, dW, s, S, P, Q: (s + P @ x) * dW),
}
_SCOPE = "generic values and slopes of the coefficients; two states; diagonal and other noise"
_SDE = r"$dx = a \, dt + \sigma_j \, dW_j$ in Itô's sense, where $\sigma_j$ is a column of the diffusion."
_STEP = sp.Symbol("dt", positive=True)


class _Sde:
    """A system, and its coefficients as SymPy finds them from the increments as written."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.evaluation = Evaluation(entries=_entry, free=[*system.states, *system.wieners, DT])
        self.x, self.dW = self.vector(system.states), self.vector(system.wieners)
        increment = self.vector(list(system.increments.values()))
        self.drift, self.diffusion = increment.diff(_STEP), increment.jacobian(self.dW)
        if any(map(is_stratonovich, system.wieners)):
            self.drift += self.mean_bend() / 2

    def vector(self, nodes: list[Node]) -> sp.Matrix:
        return sp.Matrix([entry for node in nodes for entry in np.ravel(self.evaluation.at(node))])

    def of_states(self, field: VectorField) -> sp.Matrix:
        return self.vector([field[x] for x in self.system.states])

    def bend(self, noise: sp.Matrix) -> sp.Matrix:
        return noise.jacobian(self.x) * noise

    def mean_bend(self) -> sp.Matrix:
        return sum((self.bend(self.diffusion[:, j]) for j in range(len(self.dW))), sp.zeros(len(self.x), 1))

    def stepped_by(self, step: Callable[[System, Node, VectorField], VectorField]) -> sp.Matrix:
        return self.of_states(step(self.system, STEP_LENGTH, {w: w for w in self.system.wieners}))

    def euler(self) -> sp.Matrix:
        return self.x + self.drift * _STEP + self.diffusion * self.dW


def _entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    return _STEP if node in (DT, STEP_LENGTH) else symbol(node, point, index)


def _cases(commuting: bool = False, senses: tuple[bool, ...] = (False, True)) -> Iterator[tuple[str, _Sde]]:
    for label, (shape, noise) in list(_NOISES.items())[commuting:]:
        for stratonovich in senses:

            class Example(Model):
                a, s, A, S, P, Q = param(2), param(2), param(2, 2), param(2, 2), param(2, 2), param(2, 2)
                x, dW = state(2), wiener(*shape, stratonovich=stratonovich)
                x.d = (a + A @ x) * dt + noise(x, dW, s, S, P, Q)

            sense = " in Stratonovich's sense" if stratonovich else ""
            yield label + sense, _Sde(ito_system(Example.__specification__))


def _euler_claim() -> Claim:
    def proof(step: Callable) -> Iterator[Step]:
        for label, sde in _cases(senses=(False,)):
            yield Step("The step has the coefficients of the increment.", sde.stepped_by(step), sde.euler(), label)

    return Claim(
        name="scheme-euler",
        title="The Euler–Maruyama step",
        statement=[r"x' = x + a \, \Delta t + \sigma_j \, \Delta W_j"],
        hypotheses=[_SDE],
        assumes=["The scheme converges. Its orders are measured, not proved."],
        scope=_SCOPE,
        formula=euler.step,
        proof=proof,
        mutants={"no noise": lambda system, length, dW: euler.mean(system, length)},
    )


def _milstein_claim() -> Claim:
    def proof(step: Callable) -> Iterator[Step]:
        for label, sde in _cases(commuting=True):
            second = (sde.bend(sde.diffusion * sde.dW) - sde.mean_bend() * _STEP) / 2
            yield Step("The step is the Itô–Taylor expansion.", sde.stepped_by(step), sde.euler() + second, label)

    return Claim(
        name="scheme-milstein",
        title="Milstein's step",
        statement=[
            r"x' = x + a \, \Delta t + \sigma_j \, \Delta W_j + \frac{1}{2} (\sigma_j \cdot \nabla) \sigma_k "
            r"(\Delta W_j \Delta W_k - \delta_{jk} \Delta t)"
        ],
        hypotheses=[_SDE, r"The noise commutes: $(\sigma_j \cdot \nabla) \sigma_k$ is symmetric in $j$ and $k$."],
        assumes=["The scheme converges. Its orders are measured, not proved."],
        scope=_SCOPE,
        formula=milstein.step,
        proof=proof,
        mutants={"Euler's step": euler.step},
    )


def _stratonovich_claim() -> Claim:
    def proof(drift: Callable) -> Iterator[Step]:
        for label, sde in _cases(senses=(True,)):
            yield Step("The drift has the correction.", sde.of_states(drift(sde.system)), sde.drift, label)

    return Claim(
        name="scheme-stratonovich",
        title="Itô's drift of a Stratonovich equation",
        statement=[r"\sigma_j \circ dW_j = \frac{1}{2} (\sigma_j \cdot \nabla) \sigma_j \, dt + \sigma_j \, dW_j"],
        hypotheses=[r"Each column $\sigma_j$ of the diffusion is differentiable in the states."],
        assumes=[r"Stratonovich's $Y \circ dW$ is Itô's $Y \, dW + \frac{1}{2} dY \, dW$."],
        scope=_SCOPE,
        formula=lambda system: system.drift,
        proof=proof,
        mutants={"no correction": lambda system: system.moved_by({DT: UNIT})},
    )


def _transition_claim() -> Claim:
    def proof(make: Callable) -> Iterator[Step]:
        for label, sde in _cases(senses=(False,)):
            (w,) = sde.system.wieners
            if w.rank:
                draw, leaving, noise = make(sde.system, [w], STEP_LENGTH)
                sample = substituted(law_of(draw).sample(), noise)
                drawn = sde.of_states({x: substituted(node, {draw: sample}) for x, node in leaving.items()})
                dW = sde.vector([multiply(sqrt(STEP_LENGTH), INPUT.build((), (w.leaf,)))])
                step = sde.x + sde.drift * _STEP + sde.diffusion * dW
                yield Step("A sample of the draw is Euler's step.", drawn, step, label)

    return Claim(
        name="scheme-transition",
        title="Euler's transition density",
        statement=[r"x' \sim N(x + a \, \Delta t, \; \sigma \sigma^\top \Delta t)"],
        hypotheses=[_SDE],
        scope=_SCOPE,
        formula=transition,
        proof=proof,
        mutants={"twice the step": lambda system, wieners, length: transition(system, wieners, multiply(2, length))},
    )


def _brownian_claim() -> Claim:
    def proof(increments: Callable) -> Iterator[Step]:
        # Most models need not wait for the library to load.
        from ..library.metrics import Chart

        class Example(Model):
            P, x, dW = param(3, 3), state(2), wiener(2)
            a, b, c = P[:, 0] + x[0] * P[:, 1] + x[1] * P[:, 2]
            x.d = increments(Metric(x, [[a, b], [b, c]]), dW)

        sde = _Sde(ito_system(Example.__specification__))
        a, b, c = sde.vector([Example.__specification__.leaves["P"]]).reshape(3, 3) * sp.Matrix([1, *sde.x])
        chart, L = Chart(list(sde.x), sp.Matrix([[a, b], [b, c]])), sde.diffusion
        yield Step(
            "The drift is half that of generator-drift.", 2 * sde.drift, [geometry.drift(chart, i) for i in (0, 1)]
        )
        yield Step(r"$L L^\top$ is the inverse metric.", L * L.T, sp.Matrix(2, 2, chart.inverse))
        yield Step("$L$ is lower triangular.", L[0, 1], 0, zero=True)

    return Claim(
        name=BROWNIAN,
        title="The increments of Brownian motion",
        statement=[r"dx^i = \frac{1}{2} b^i \, dt + L^i_j \, dW^j, \quad L L^\top = g^{-1}"],
        hypotheses=["The metric $g$ is smooth and positive definite."],
        scope="generic values and slopes of the metric; n = 2",
        formula=Metric.brownian,
        proof=proof,
        mutants={"no factor ½": lambda g, dW: g.brownian(dW) + g.drift * dt / 2},
    )


def _outputs(model: type[Model]) -> dict[str, sp.Matrix]:
    """At the first step. The states are the symbols x_0_0_k, and the parameters P_i_j."""
    equations = without_gradients(ito_system(model.__specification__).model.equations)
    evaluation, outputs = Evaluation(free=equations.recurrences), equations.results_of(Role.OUTPUT)
    return {name: sp.Matrix(np.ravel(evaluation.at(node))) for name, node in outputs.items()}


def _members_claim() -> Claim:
    def proof(kind: type[Metric]) -> Iterator[Step]:
        from ..library.metrics import Chart

        places = list(itertools.product((0, 1), repeat=3))

        def matrix_of(P: Any, x: Any) -> list[list[Any]]:
            a, b, c = (P[k, 0] + x[0] * P[k, 1] + x[1] * P[k, 2] for k in range(3))
            return [[a, b], [b, c]]

        class Surface(Model):
            P, x = param(3, 3), state(2)
            g = kind(x, matrix_of(P, x))
            x.next = x
            symbols = output(list(map(g.christoffel.get, places)))
            drift, laplacian = output(g.drift), output(g.laplacian(x[0] ** 2 * x[1]))

        P = sp.Matrix(3, 3, lambda i, j: sp.Symbol(f"P_{i}_{j}", real=True))
        x, found = sp.symbols("x_0_0_:2", real=True), _outputs(Surface)
        chart = Chart(list(x), sp.Matrix(matrix_of(P, x)))
        yield Step("The symbols are Christoffel's.", found["symbols"], [chart.christoffel(*at) for at in places])
        yield Step("The drift is that of generator-drift.", found["drift"], [geometry.drift(chart, i) for i in (0, 1)])
        truth = geometry.laplacian(chart, x[0] ** 2 * x[1])
        yield Step("The operator is that of laplace-beltrami.", found["laplacian"], truth)

        class Solid(Model):
            P, x = param(3, 3), state(3)
            x.next = x
            inverse = output(kind(x, P + P.T).inverse)

        yield Step("The inverse is right.", _outputs(Solid)["inverse"].reshape(3, 3) * (P + P.T), sp.eye(3))

    class Halved(Metric):
        @property
        def christoffel(self) -> Any:
            return {place: symbol / 2 for place, symbol in super().christoffel.items()}

    return Claim(
        name="metric-members",
        title="What a metric gives in a model",
        statement=[
            r"\Gamma^i_{jk}, \quad b^i = -g^{jk} \Gamma^i_{jk}, \quad \Delta f, \quad g^{ij} g_{jk} = \delta^i_k"
        ],
        hypotheses=["The metric $g$ is smooth and positive definite."],
        scope="generic values and slopes of the metric; n = 2, and n = 3 for the inverse",
        formula=Metric,
        proof=proof,
        mutants={"half the symbols": Halved},
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "scheme-euler": _euler_claim,
    "scheme-milstein": _milstein_claim,
    "scheme-stratonovich": _stratonovich_claim,
    "scheme-transition": _transition_claim,
    BROWNIAN: _brownian_claim,
    "metric-members": _members_claim,
}
