"""Claims that the second derivatives of a sampled model are unbiased.

Each runs the compiler on small models whose loss is one polynomial on each side of a kink or a jump. The mean of what
comes out is then exact, and is compared with the Hessian of the loss's own mean. Directions and baselines are generic.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp

from ...calculus.curvature.holds import Holds, holds_of
from ...calculus.curvature.second_model import curvature_of
from ...calculus.entry_points import derive_entry_points
from ...ir import INPUT, Equations, Node, Role, Symbols
from ...ir.operations import elementwise
from ...language import functions as sg
from ...language import views
from ...language.declarations import param, state
from ...language.draws import bernoulli, categorical, normal, poisson, uniform, wiener
from ...language.model import Model, specification_of
from ...language.samples import mean_over_samples
from ..algebra.exact import Evaluation, Place, symbol
from ..algebra.generic import differential
from ..algebra.half_spaces import HalfSpace
from ..checker import Claim, Step
from .laws import theorem
from .outcomes import means_over_outcomes

Holding = Callable[..., Holds]
_SAYS = "The mean of the derived product is the Hessian of the mean, times the direction."
_STEPS = 2
#: Each operation that has sides, by its value on the upper and on the lower one.
_SIDES: dict[Any, Callable[[sp.Expr], tuple[Any, Any]]] = {
    elementwise.relu: lambda gap: (gap, 0),
    elementwise.greater: lambda gap: (1, 0),
}


class _Sided(Symbols):
    """Each row is on one side of its gap. The gaps that it meets are noted."""

    def __init__(self, noises: Sequence[set[sp.Symbol]], sides: Sequence[int]) -> None:
        self.noises, self.sides, self.gaps = noises, sides, dict[int, sp.Expr]()

    def entry(self, op: Any, *operands: sp.Expr) -> Any:
        rows = [k for k, own in enumerate(self.noises) if op in _SIDES and operands[0].free_symbols & own]
        if not rows:
            return super().entry(op, *operands)
        gap = self.gaps.setdefault(rows[0], sp.expand(operands[0]))
        assert sp.expand(gap - operands[0]) == 0 and not any(operands[1:]), "a row has one gap"
        return sp.S(_SIDES[op](gap)[self.sides[rows[0]]])


def _entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    """The call has one example. A step lasts a square, so that its root is rational."""
    role, own = node.leaf.role, symbol(node, point, index)
    if role is Role.DIRECTION:
        return sp.Symbol(f"along_{own.name}", real=True)
    if role is Role.BASELINE:
        return symbol(node, point[1:], index)
    known = {Role.STEP: sp.Symbol("h", positive=True) ** 2, Role.GIVEN: 0, Role.START: 0, Role.WEIGHT: 1}
    return sp.S(known.get(role, own))


def _means(equations: Equations, keys: Sequence[str], rows: int) -> tuple[list[sp.Expr], HalfSpace]:
    """Those of some results of a call with so many samples, and the half-space of its first."""
    noises: list[set[sp.Symbol]] = [set() for _ in range(rows)]
    for node in (x for x in equations.order() if x.op is INPUT and x.leaf.role is Role.NOISE):
        plain = Evaluation(lengths=(_STEPS,) * rows)
        for k, point in enumerate(plain.points(node.level)):
            noises[point[0]].update(plain.value(node)[..., k, 0].flat)
    values, gaps = {}, dict[int, sp.Expr]()
    for sides in itertools.product((0, 1), repeat=rows):
        evaluation = Evaluation(equations.recurrences, (_STEPS,) * rows, _entry)
        evaluation.numbers = numbers = _Sided(noises, sides)
        values[sides] = [entry for key in keys for entry in evaluation.everywhere(equations.results[key])]
        gaps |= numbers.gaps
    for k, own in reversed(list(enumerate(noises))):
        noise = sorted(own, key=str)
        space = HalfSpace(gaps.get(k, noise[0]), noise, *sp.symbols("Phi N", positive=True))
        shorter = itertools.product((0, 1), repeat=k)
        values = {sides: list(map(space.mean, values[*sides, 0], values[*sides, 1])) for sides in shorter}
    return values[()], space


def _second(model: Any, holding: Holding) -> tuple[Equations, list[sp.Symbol], list[sp.Symbol]]:
    """The entry point, the entries of the parameters, and those of the direction."""
    written = specification_of(model)
    refusals, second, _ = curvature_of(written, holding)
    assert second, refusals
    entries = [x for node in written.declared(Role.PARAM).values() for x in Evaluation().everywhere(node)]
    return second.entry_points["gradient"], entries, [sp.Symbol(f"along_{x.name}", real=True) for x in entries]


def _unbiased(model: Any, holding: Holding, rows: int = 1) -> Step:
    (entry_point, entries, direction), written = _second(model, holding), specification_of(model)
    derived, _ = _means(entry_point, list(map(Role.GRAD.of, written.declared(Role.PARAM))), rows)
    (mean,), space = _means(derive_entry_points(written).entry_points["forward"], ["loss"], rows)

    def slope(value: sp.Expr, x: sp.Symbol) -> sp.Expr:
        return differential(value, {x: 1} | space.changes(x))

    along = sp.Add(*(own * slope(mean, x) for x, own in zip(entries, direction, strict=True)))
    return Step(_SAYS, derived, [slope(along, x) for x in entries], model.__doc__)


def _by_theorem3(holding: Holding) -> Step:
    class Quartic(Model):
        m, s, a = param(), param(), param()
        z = normal(m * a, std=s)
        loss = z**4 + a * z**3

    entry_point, (m, s, a), direction = _second(Quartic, holding)
    z, noise = sp.symbols("xi z_0", real=True)

    def slope(f: sp.Expr, x: sp.Symbol) -> sp.Expr:
        return theorem("theorem3")([f.diff(z)], [f.diff(z, 2)], f.diff(x), [(m * a).diff(x)], [(s * s).diff(x)])

    along = sp.Add(*(own * slope(z**4 + a * z**3, x) for x, own in zip((m, s, a), direction, strict=True)))
    derived, space = _means(entry_point, list(map(Role.GRAD.of, "msa")), 1)
    truth = [space.mean(*[slope(along, x).xreplace({z: m * a + s * noise})] * 2) for x in (m, s, a)]
    return Step("It has the mean that Bonnet's and Price's theorems give, applied twice.", derived, truth)


def _smooth(holding: Holding) -> Iterator[Step]:
    class Mended(Model):
        """a kink that a square mends"""

        m, s, a = param(), param(), param()
        loss = a * sg.relu(normal(m, std=s) - a) ** 2

    class Walk(Model):
        """two steps of an SDE"""

        a, s, x, dW = param(), param(), state(), wiener()
        x.init, x.d = a, a * x * sg.dt + s * x * dW
        loss = x.final**2

    class Pooled(Model):
        """a function of a mean over two samples"""

        m, s = param(), param()
        loss = mean_over_samples(normal(m, std=s) ** 2) ** 2

    class Flat(Model):
        """a uniform draw"""

        low, high = param(), param()
        loss = uniform(low, high) ** 3

    yield _by_theorem3(holding)
    yield from (_unbiased(Mended, holding), _unbiased(Walk, holding), _unbiased(Pooled, holding, rows=2))
    yield _over_outcomes(Flat, holding)


def _across(side: Callable[[Any], Any], holding: Holding) -> Iterator[Step]:
    class Single(Model):
        """one draw"""

        m, s, a = param(), param(), param()
        z = normal(m * a, std=s)
        loss = a * side(z) * (z + a)

    class Mixed(Model):
        """a factor with more columns than rows, after another draw"""

        m, s = param(), param()
        z = normal(normal(m, std=s), factor=views.stack([s, 1])[None])
        loss = side(z[0])

    return (_unbiased(model, holding) for model in (Single, Mixed))


def _step(x: Any) -> Any:
    return sg.where(x > 0, 1, 0)


def _kink(holding: Holding) -> Iterator[Step]:
    class Pooled(Model):
        """a function of a mean over two samples"""

        m, s = param(), param()
        loss = (mean_over_samples(sg.relu(normal(m, std=s))) - s) ** 2

    yield from _across(sg.relu, holding)
    yield _unbiased(Pooled, holding, rows=2)


def _steps(holding: Holding) -> Iterator[Step]:
    for side, estimator in ((sg.relu, "auto"), (_step, "auto"), (_step, "score")):

        class Path(Model):
            a, s, x, dW = param(), param(), state(), wiener(estimator=estimator)
            x.init, x.d = a**2, a * sg.dt + s * dW
            loss = side(x.final)

        Path.__doc__ = f'an SDE that ends at a {"kink" if side is sg.relu else "jump"}, with "{estimator}"'
        yield _unbiased(Path, holding)


def _over_outcomes(model: Any, holding: Holding) -> Step:
    entry_point, entries, direction = _second(model, holding)
    mean, *derived = means_over_outcomes(specification_of(model), entry_point, inputs=_entry)
    along = sp.Add(*(own * mean.diff(x) for x, own in zip(entries, direction, strict=True)))
    return Step(_SAYS, derived, [along.diff(x) for x in entries], model.__doc__)


def _discrete(holding: Holding) -> Iterator[Step]:
    class Choice(Model):
        """a categorical draw"""

        a, b = param(), param()
        loss = (categorical(p=views.stack([a, b, 1])) - a) ** 2

    class Count(Model):
        """a Poisson draw"""

        a, b = param(), param()
        loss = (poisson(a * b) - a) ** 2

    class Chain(Model):
        """a chain of coins, with a loss at each step"""

        a, b, h = param(), param(), state()
        coin = bernoulli(a + b * h)
        h.next = coin
        loss = b * coin

    return (_over_outcomes(model, holding) for model in (Choice, Count, Chain))


def _changed(change: Callable[[Holds], Holds]) -> Holding:
    return lambda *arguments: change(holds_of(*arguments))


_FOLLOWED = _changed(lambda own: own._replace(first=[], second=[], gradual=set()))
_FOLLOWED_FIRST = _changed(lambda own: own._replace(first=[]))
_STILL = _changed(lambda own: own._replace(moving=set(), first=[], second=[], gradual=set()))
_G = r"g = \nabla_\xi f^\top d\xi + \partial_\theta f \, v"
_OF_SCORE = r"\nabla^2 \mathbb{E}[f] \, v = \mathbb{E}[\partial_\theta g + (g - c) \, \partial_\theta \log p]"
_OF_JUMP = r"g = \partial_\theta f \, v + (f - b) \, \partial_\theta \log p \, v"
#: The title, the statement, the hypothesis, the proof and the mutants of each claim.
_CLAIMS: dict[str, tuple[str, list[str], str, Callable[[Holding], Iterator[Step]], dict[str, Holding]]] = {
    "smooth": (
        "Second derivatives along the samples",
        [r"\nabla^2 \mathbb{E}[f] \, v = \mathbb{E}[\nabla^2_\theta f(\mu + R \epsilon, \theta) \, v]"],
        "The loss has a continuous gradient.",
        _smooth,
        {"the draws do not move in the first derivative": _STILL},
    ),
    "kink": (
        "Second derivatives across a kink",
        [_G, _OF_SCORE],
        "The loss is continuous, and its kinks stand still while the draw does.",
        _kink,
        {"both derivatives follow the samples": _FOLLOWED},
    ),
    "jump": (
        "Second derivatives across a jump",
        [_OF_JUMP, _OF_SCORE],
        "The jumps and kinks of the loss stand still while the draw does.",
        functools.partial(_across, _step),
        {"the first derivative follows the samples": _FOLLOWED_FIRST},
    ),
    "discrete": (
        "Second derivatives for a discrete draw",
        [_OF_JUMP, _OF_SCORE],
        "No parameter moves a chance that is 0.",
        _discrete,
        {"no score": _STILL},
    ),
    "steps": (
        "Second derivatives of a path that comes to rest by its last step",
        [r"d\xi_t = (1 - 1/n) \, d\mu_t + dR_t \, \epsilon_t, \quad d\xi_T = 0", _OF_SCORE],
        "There are $n$ steps left, and kinks and jumps read only the final states. Else every step stands still.",
        _steps,
        {"both derivatives follow the samples": _FOLLOWED, "the first one does": _FOLLOWED_FIRST},
    ),
}


def _claim(name: str) -> Claim:
    title, statement, hypothesis, proof, mutants = _CLAIMS[name]
    return Claim(
        name=f"hessian-{name}",
        title=title,
        statement=statement,
        hypotheses=[hypothesis],
        assumes=["Stein's lemma, and the moments of each law."],
        scope=f"generic parameters, direction and baselines; piecewise polynomial losses, over up to {_STEPS} steps",
        formula=holds_of,
        proof=proof,
        mutants=mutants,
    )


CLAIMS: dict[str, Callable[[], Claim]] = {f"hessian-{name}": functools.partial(_claim, name) for name in _CLAIMS}
