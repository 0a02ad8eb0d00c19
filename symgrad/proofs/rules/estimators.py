"""Claims that the gradient which the compiler derives with each estimator is the formula of its theorem.

Each runs the compiler on small models, and evaluates the gradient entry point that comes out on generic entries.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import sympy as sp

from ...calculus.draws.estimators import estimate
from ...calculus.draws.gaussians import gaussian_of
from ...calculus.draws.quadrature import POINT, WEIGHT
from ...calculus.draws.scores import baseline
from ...calculus.entry_points import gradient_entry_point
from ...ir import INPUT, Level, Node, Role
from ...ir.operations import NORMAL
from ...language import functions as sg
from ...language import reductions, views
from ...language.declarations import param
from ...language.draws import normal
from ...language.model import Model, specification_of
from ..algebra.exact import Evaluation, Place
from ..algebra.generic import along, differential, gradient, hessian, inner, inverse
from ..checker import Claim, Step
from .laws import covariance_of, entry, matrix_of, theorem

Loss = Callable[[Any, Any], Any]


class Case:
    """The loss `f(xi, a)` of one draw and one more parameter, as written and as the compiler estimates it."""

    def __init__(self, estimator: str, form: str, shape: tuple[int, ...], f: Loss, label: str) -> None:
        class Small(Model):
            mu, a = param(*shape), param(*shape)
            var, cov, factor = param(*shape), param(2, 2), param(2, 2)
            scales: ClassVar[dict[str, Any]] = {"var": var, "cov": cov, "factor": factor}
            eps = normal(mu, estimator=estimator, **{form: scales[form]})
            loss = f(eps, a)

        self.model, self.at = specification_of(Small), f"{label}, {form}"
        (self.draw,) = (node for node in self.model.equations.order() if node.op is NORMAL)
        self.law, self.C = gaussian_of(self.draw), covariance_of(self.draw)
        self.mean = sp.Matrix(list(matrix_of(self.law.mean)))
        self.xi = sp.Matrix(sp.symbols(f"xi:{len(self.mean)}", real=True))
        self.parameters = {name: matrix_of(self.model.leaves[name]) for name in ("mu", "a", form)}
        self.changes = {x: sp.Symbol(f"d{x}", real=True) for part in self.parameters.values() for x in part}
        self.entry_point = gradient_entry_point(*estimate(self.model)[:2])

    def d(self, value: Any) -> Any:
        """The change of an expression or a matrix when every parameter moves."""
        return value.applyfunc(self.d) if isinstance(value, sp.MatrixBase) else differential(value, self.changes)

    @functools.cached_property
    def f(self) -> sp.Expr:
        def entries(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            return next(symbols) if node is self.draw else entry(node, point, index)

        symbols = iter(self.xi)
        return matrix_of(self.model.equations.results["loss"], Evaluation(entries=entries, free=[self.draw]))[0]

    def at_the_sample(self, expression: sp.Expr) -> sp.Expr:
        return expression.xreplace(along(self.xi, matrix_of(self.law.sample())))

    def derived(self, given: Mapping[tuple[str, tuple[int, ...]], Any] = {}) -> tuple[sp.Expr, sp.Expr]:
        """The entry point's loss, and its gradient paired with the changes. `given` has entries of some inputs."""

        def entries(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            if node.op is not INPUT:
                return sp.Symbol(f"shift{id(node)}{index}", real=True)
            return sp.S(given.get((node.leaf.key, index), entry(node, point, index)))

        # A maximum only shifts exponents here, so any number may stand for it.
        evaluation = Evaluation(
            entries=entries, free=[node for node in self.entry_point.order() if node.op.name == "max"]
        )
        pairs = [
            inner(matrix_of(self.entry_point.results[Role.GRAD.of(name)], evaluation), map(self.changes.get, symbols))
            for name, symbols in self.parameters.items()
        ]
        return matrix_of(self.entry_point.results["loss"], evaluation)[0], sp.Add(*pairs)


def _wave(x: Any, a: Any) -> Any:
    return sg.exp(a @ x) * x[0]


def _reparam(error: int) -> Iterator[Step]:
    case = Case("reparam", "factor", (2,), _wave, "exp(aᵀξ) ξ₁")
    g, eps = gradient(case.f, case.xi), matrix_of(case.law.noise)
    by_mean = inner(theorem("bonnet")(g), case.d(case.mean))
    by_factor = inner(theorem("reparameterisation")(g, eps), case.d(case.parameters["factor"]))
    truth = case.at_the_sample(by_mean + by_factor + case.d(case.f))
    yield Step("The gradient is that of bonnet and reparameterisation.", case.derived()[1] + error, truth, case.at)


def _score(error: int) -> Iterator[Step]:
    case, score = Case("score", "var", (2,), _wave, "exp(aᵀξ) ξ₁"), theorem("score")
    precision = inverse(case.C)
    density = score.density(precision * (case.xi - case.mean), precision, case.d(case.mean), case.d(case.C))
    truth = case.at_the_sample(
        score.integrand(case.f, matrix_of(baseline("loss", Level.ROW))[0], density, case.d(case.f))
    )
    yield Step("The gradient is the integrand of score.", case.derived()[1] + error, truth, case.at)


#: Together these take every route by which a Jacobian is carried.
_BENDS: list[tuple[str, tuple[int, ...], Loss, str]] = [
    ("var", (), lambda x, a: sg.exp(a * x) * x, "a scalar"),
    ("var", (3,), lambda x, a: reductions.sum((x[1:] - a[0] * x[:-1] ** 2) ** 2) + x[0] * x[2], "local terms"),
    ("cov", (2,), _wave, "a linear form"),
    ("cov", (2,), lambda x, a: reductions.sum(views.concat(sg.outer(a, a + 1) @ x**2, x[0]) ** 2), "a layer"),
    ("var", (2, 2), lambda x, a: reductions.sum((x @ a[0]) ** 2), "a matrix draw"),
    ("var", (2, 1), lambda x, a: reductions.sum(x @ x.T * a), "a random direction"),
]


def _price(error: int) -> Iterator[Step]:
    for arguments in _BENDS:
        case = Case("price", *arguments)
        slopes = gradient(case.f, case.xi), hessian(case.f, case.xi), case.d(case.f)
        truth = case.at_the_sample(theorem("theorem3")(*slopes, case.d(case.mean), case.d(case.C)))
        probes = [node for node in case.entry_point.order() if node.op is INPUT and node.leaf.name.endswith(":probe")]
        places = [(node.leaf.key, index) for node in probes for index in itertools.product(*map(range, node.shape))]
        signs = itertools.product((-1, 1), repeat=len(places))
        found = [case.derived(dict(zip(places, choice, strict=True)))[1] for choice in signs]
        mean = sp.Add(*found) / len(found) + error
        yield Step("The gradient, averaged over any random signs, is the integrand of theorem3.", mean, truth, case.at)


#: Together these use every closed form, and every way of multiplying out.
_INTEGRANDS: list[tuple[str, tuple[int, ...], Loss, str]] = [
    ("var", (), lambda x, a: x**4 + x * sg.exp(a * x) * sg.cos(x), "a polynomial, an exponential and a wave"),
    ("var", (), lambda x, a: (sg.sin(x) + sg.cos(2 * x)) ** 2 + sg.erf(x) + a * sg.erfc(x), "waves, error functions"),
    ("var", (), lambda x, a: sg.relu(x) ** 2 + a * abs(x) + sg.where((x > 0) & (1 - x > 0), 1, 0), "steps"),
    ("cov", (2,), lambda x, a: _wave(x, a) + reductions.sum(x**2) ** 2, "a linear form and a square of a sum"),
]


def _without_variance(mean: sp.Expr, t: sp.Symbol) -> sp.Expr:
    """The limit as t falls to 0. Only the sign of an argument that grows without bound matters."""

    def limit(function: sp.Expr) -> sp.Expr:
        direction = sp.factor(function.args[0])
        if not sp.denom(direction).xreplace({t: 0}).is_zero:
            return function
        return function.func(sp.sign(direction) * sp.oo)

    return mean.replace(lambda e: isinstance(e, sp.exp | sp.erfc), limit).xreplace({t: 0})


def _exact(error: int) -> Iterator[Step]:
    t = sp.Symbol("t", positive=True)
    for arguments in _INTEGRANDS:
        case = Case("exact", *arguments)
        mean = matrix_of(case.entry_point.results["loss"])[0] + error
        start, small = case.f.xreplace(along(case.xi, case.mean)), mean.xreplace({x: t * x for x in set(case.C) - {0}})
        for region in _open_regions(start, case.mean[0]):
            limit = _without_variance(small.xreplace(region), t)
            yield Step(
                "As the covariance vanishes, the result tends to the loss.", limit, start.xreplace(region), case.at
            )
        by_covariance = differential(mean, {x: case.changes[x] for x in case.C.free_symbols})
        curvature = inner(theorem("price")(hessian(mean, case.mean)), case.d(case.C))
        yield Step("The result solves the heat equation of price.", by_covariance, curvature, case.at)


def _open_regions(f: sp.Expr, x: sp.Symbol) -> list[dict[sp.Symbol, sp.Expr]]:
    """The three intervals that steps at 0 and 1 make."""
    gap = sp.Symbol("gap", positive=True)
    return [{x: point} for point in (-gap, 1 / (1 + gap), 1 + gap)] if f.has(sp.Piecewise) else [{}]


def _quadrature(error: int) -> Iterator[Step]:
    z, weight, score = matrix_of(POINT)[0], matrix_of(WEIGHT)[0], theorem("score")
    case = Case(
        "quadrature", "var", (2,), lambda x, a: sg.exp(x[0] + 2 * x[1]) + reductions.sum(a * x**3), "continuous"
    )
    C, (mu, nu), a = case.C, case.mean, case.parameters["a"]
    integrand = sp.exp(mu + 2 * nu + sp.sqrt(C[0, 0] + 4 * C[1, 1]) * z)
    integrand += inner(a, [(case.mean[k] + sp.sqrt(C[k, k]) * z) ** 3 for k in range(2)])
    loss, slope = case.derived()
    says = "Each term is taken at its own marginal, and a continuous one is reparameterised."
    yield Step(says, [loss + error, slope], [weight * integrand, weight * case.d(integrand)], case.at)
    case = Case("quadrature", "var", (), lambda x, a: sg.sign(x), "a jump")
    precision, f = inverse(case.C), sp.sign(case.mean[0] + sp.sqrt(case.C[0]) * z)
    density = score.density(precision * sp.sqrt(case.C[0]) * z, precision, case.d(case.mean), case.d(case.C))
    truth = [weight * f, weight * score.integrand(f, 0, density, 0)]
    yield Step("A term with a jump has the integrand of score.", list(case.derived()), truth, case.at)


_CLAIMS: dict[str, tuple[Callable[[int], Iterator[Step]], str, list[str]]] = {
    "reparam": (_reparam, r"g^\top d\mu + g^\top dR \, \epsilon + \partial f", []),
    "price": (_price, r"g^\top d\mu + \frac{1}{2} \mathrm{tr}(H \, dC) + \partial f", []),
    "score": (_score, r"(f - b) \, d \log N + \partial f", []),
    "exact": (_exact, r"\mathbb{E}[f]", ["The heat equation has one solution of at most exponential growth."]),
    "quadrature": (
        _quadrature,
        r"w \, d f(m + s z) \quad \text{or} \quad w f \, d \log N",
        [r"An affine function of a Gaussian is Gaussian. The rule's accuracy is tested, and not proved."],
    ),
}
ESTIMATORS = tuple(_CLAIMS)


def estimator_claim(name: str) -> Claim:
    proof, formula, assumes = _CLAIMS[name]
    return Claim(
        name=f"estimator-{name}",
        title=f"What the estimator {name} gives",
        statement=[rf"\text{{derived {'loss' if name == 'exact' else 'gradient'}}} = {formula}"],
        scope="generic entries, for example losses at fixed small shapes",
        assumes=assumes,
        formula=0,
        proof=proof,
        mutants={"a result that is off by one": 1},
    )
