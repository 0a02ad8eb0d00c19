"""Claims that the compiler's steps for an ODE meet their order conditions.

Each rooted tree is given a state, whose rate is the product of the states of its subtrees. From 0, the exact solution
after a time of 1 is 1 / γ(tree), and the compiler's own step gives the scheme's elementary weight. These are equal up
to an order exactly if the order conditions hold (Butcher), so no condition is written down by hand.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.diffusions import euler
from ...calculus.odes import dopri5, flow, rk4, rk8, rosenbrock
from ...calculus.odes.runge_kutta import Tableau, fractions
from ...ir import Level, Node, constant
from ...ir.operations import arrays, mesh
from ...ir.operations.elementwise import multiply, subtract
from ..algebra.exact import Evaluation, variable
from ..checker import Claim, Step

#: The sorted subtrees of its root.
Tree = tuple[Any, ...]
Scheme = Callable[[flow.Flow], flow.Step]
_ASSUMES = [
    "The step is a B-series, as that of any Runge–Kutta or Rosenbrock scheme is, so agreement on every tree up to an "
    "order gives that order for all smooth equations (Butcher)."
]


@functools.cache
def trees_of(order: int) -> list[Tree]:
    if order == 1:
        return [()]
    pairs = (pair for k in range(1, order) for pair in itertools.product(trees_of(k), trees_of(order - k)))
    return sorted({tuple(sorted((*stem, branch))) for branch, stem in pairs})


def _order(tree: Tree) -> int:
    return 1 + sum(map(_order, tree))


def _density(tree: Tree) -> int:
    return _order(tree) * math.prod(map(_density, tree))


def _tree_equations(order: int, form: str) -> tuple[flow.Flow, list[Tree]]:
    """With "time", the single node is read as the time and the largest trees are integrals."""
    trees = [tree for k in range(1, order + 1) for tree in trees_of(k)]
    keys = [variable(f"y{k}", level=Level.STEP) for k in range(len(trees))]
    whole = variable("y", len(trees), level=Level.STEP)
    values = dict(
        zip(trees, [arrays.entry(whole, 0, k) for k in range(len(trees))] if form == "vector" else keys, strict=True)
    )
    values |= {(): mesh.NOW} if form == "time" else {}
    rates = [functools.reduce(multiply, (values[part] for part in tree), constant(1)) for tree in trees]
    if form == "vector":
        return flow.Flow([whole], {whole: arrays.stack(rates)}), trees
    states = [key for key, tree in zip(keys, trees, strict=True) if form != "time" or _order(tree) < order]
    return flow.Flow(states, dict(zip(keys, rates, strict=True))), trees


def _values(equations: flow.Flow, field: dict[Node, Node], start: int = 0, z: int = 0) -> list[sp.Expr]:
    def entry(node: Node, *_: object) -> Any:
        return 1 if node is mesh.SUBSTEP else z if node.leaf.name == "z" else start

    evaluation = Evaluation(entries=entry)
    return [x for key in equations.rates for x in np.ravel(evaluation.at(field.get(key) or arrays.zeros(key.shape)))]


def _order_steps(scheme: Scheme, order: int, has_estimate: bool) -> Iterator[Step]:
    forms = ("scalars", "scalar states"), ("vector", "one vector"), ("time", "time and integrals")
    # The last has every condition. With hundreds of trees, the others would only delay a first result.
    for form, label in forms[-1:] if order > 5 else forms:
        equations, trees = _tree_equations(order, form)
        step, exact = scheme(equations), [sp.Rational(1, _density(tree)) for tree in trees]
        found = _values(equations, step.change)
        yield Step(f"Each of the {len(trees)} trees up to order {order} gets 1 / γ.", found, exact, label)
        if has_estimate:
            lower = sum(_order(tree) < order for tree in trees)
            embedded = [a - b for a, b in zip(found, _values(equations, step.error), strict=True)]
            yield Step(f"Less its error estimate, it has order {order - 1}.", embedded[:lower], exact[:lower], label)
            misses = sp.sign(sum((a - b) ** 2 for a, b in zip(embedded, exact, strict=True)))
            yield Step(f"That estimate does not vanish at order {order}.", misses, 1, label)


def _claim(name: str, title: str, order: int, scheme: Scheme, mutants: Mapping[str, Scheme], **more: Any) -> Claim:
    def proof(step: Scheme) -> Iterator[Step]:
        yield from _order_steps(step, order, has_estimate=name in mesh.ADAPTIVE_SCHEMES)
        yield from more["also"](step) if "also" in more else ()

    return Claim(
        name=f"scheme-{name}",
        title=title,
        statement=[rf"x' = x(t + h) + O(h^{{{order + 1}}})", *more.get("statement", ())],
        hypotheses=[r"$dx = f(t, x) \, dt$, with $f$ smooth within the substep."],
        assumes=_ASSUMES,
        scope=f"every rooted tree up to order {order}, in exact rational numbers",
        formula=scheme,
        proof=proof,
        mutants=mutants,
    )


def _at_a_standstill(scheme: Scheme) -> Scheme:
    return lambda own: scheme(flow.Flow(own.states, own.rates, own.length, lambda share: mesh.NOW))


def _euler_claim() -> Claim:
    def step(own: flow.Flow) -> flow.Step:
        system: Any = SimpleNamespace(states=list(own.rates), drift=own.rates)
        return flow.Step({x: subtract(after, x) for x, after in euler.mean(system, own.length).items()})

    mutants: dict[str, Scheme] = {"half a step": Tableau((), fractions("1/2")).step}
    return _claim("euler-order", "Euler's step for an ODE has order 1", 1, step, mutants)


def _rk4_claim() -> Claim:
    tableau = rk4.TABLEAU
    mutants = {
        "equal weights": tableau._replace(weights=fractions("1/4 1/4 1/4 1/4")).step,
        "a third stage from the first": tableau._replace(stages=tuple(map(fractions, ("1/2", "1/2 0", "0 0 1")))).step,
        "every stage at the start's time": _at_a_standstill(tableau.step),
    }
    return _claim("rk4", "The classical Runge–Kutta step has order 4", rk4.ORDER, tableau.step, mutants)


def _dopri5_claim() -> Claim:
    tableau = dopri5.TABLEAU
    swapped = (*tableau.stages[:1], tableau.stages[1][::-1], *tableau.stages[2:])
    mutants = {
        "the embedded weights": tableau._replace(weights=tableau.embedded, embedded=tableau.weights).step,
        "two coefficients swapped": tableau._replace(stages=swapped).step,
        "no error estimate": tableau._replace(embedded=tableau.weights).step,
    }
    return _claim("dopri5", "The step of Dormand and Prince has order 5", dopri5.ORDER, tableau.step, mutants)


def _rk8_claim() -> Claim:
    tableau = rk8.tableau()
    *earlier, _, last = tableau.stages
    mutants = {
        "the embedded weights": tableau._replace(weights=tableau.embedded, embedded=tableau.weights).step,
        "the twelfth stage as the thirteenth": tableau._replace(stages=(*earlier, last[:-1], last)).step,
    }
    return _claim("rk8", "The explicit step of twelve stages has order 8", rk8.ORDER, tableau.step, mutants)


def _rosenbrock_claim() -> Claim:
    def damping(step: Scheme) -> Iterator[Step]:
        """With s stages, R(z) (1 - γz)ˢ is a polynomial of degree s at most, and its s-th difference leads it."""
        x, stages = variable("x", level=Level.STEP), len(own.alpha) + 1
        equations = flow.Flow([x], {x: multiply(variable("z"), x)})
        found, leading = step(equations), sp.zeros(2, 1)
        for k in range(stages + 1):
            (change,), (error,) = (_values(equations, field, start=1, z=-k) for field in found[:2])
            weight = (-1) ** k * sp.binomial(stages, k) * (1 + own.gamma * k) ** stages
            leading += weight * sp.Matrix([1 + change, 1 + change - error])
        yield Step("An infinitely fast decay is gone after one step of either order.", leading, [0, 0], zero=True)

    class Steady(flow.Flow):
        def along(self, direction: Any) -> dict[Node, Node]:
            return {} if mesh.NOW in direction else super().along(direction)

    own = rosenbrock.COEFFICIENTS
    mutants: dict[str, Scheme] = {
        "another γ": own._replace(gamma=sp.Rational(1, 2)).step,
        "no slope in time": lambda equations: own.step(Steady(equations.states, equations.rates)),
    }
    statement = [r"\lim_{z \to \infty} R(z) = 0"]
    title = "The Rosenbrock step has order 4, and damps stiff decay"
    return _claim("rosenbrock", title, rosenbrock.ORDER, own.step, mutants, also=damping, statement=statement)


CLAIMS: dict[str, Callable[[], Claim]] = {
    "scheme-euler-order": _euler_claim,
    "scheme-rk4": _rk4_claim,
    "scheme-dopri5": _dopri5_claim,
    "scheme-rk8": _rk8_claim,
    "scheme-rosenbrock": _rosenbrock_claim,
}
