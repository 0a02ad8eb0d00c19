"""The basic recurrent network: its backward formulas, one step of any size, and a network unrolled in full."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import sympy as sp

from ..algebra.generic import constant, differential, function
from ..algebra.indices import Axis, tensor

f, g = function("f"), function("g")
f_prime, g_prime = function("f", 1), function("g", 1)

# The axes of each quantity that can be varied. Varying z or o means adding to it, as if by a bias of that step alone.
AXES = {"U": "HD", "W": "HH", "B": "H", "V": "KH", "C": "K", "x": "D", "z": "H", "o": "K"}
PARAMETERS = "UWBVC"


@dataclasses.dataclass(frozen=True)
class Backward:
    """One entry of each gradient, as contributed by a step `s`. `s.q` and `s.delta` are the entries `o` and `z`."""

    o: Callable = lambda s, k: s.w(k) * g_prime(s.o(k))
    z: Callable = lambda s, i: s.backward.local(s, i) + s.backward.carried(s, i)
    local: Callable = lambda s, i: s.K.sum(lambda k: s.V(k, i) * s.q(k)) * f_prime(s.z(i))
    carried: Callable = lambda s, i: s.H.sum(lambda j: s.W(j, i) * s.delta_next(j)) * f_prime(s.z(i))
    V: Callable = lambda s, k, i: s.q(k) * s.h(i)
    C: Callable = lambda s, k: s.q(k)
    U: Callable = lambda s, i, a: s.delta(i) * s.x(a)
    W: Callable = lambda s, i, j: s.delta(i) * s.h_before(j)
    B: Callable = lambda s, i: s.delta(i)
    x: Callable = lambda s, a: s.H.sum(lambda i: s.U(i, a) * s.delta(i))


class Moment:
    """What one step's formulas may read. Each array is a function of its indices, and w is ∂l/∂y."""

    U: Callable
    W: Callable
    B: Callable
    V: Callable
    C: Callable
    x: Callable
    z: Callable
    o: Callable
    w: Callable
    h_before: Callable
    delta_next: Callable

    def __init__(self, backward: Backward, sizes: dict[str, int], **arrays: Callable) -> None:
        self.backward = backward
        self.D, self.H, self.K = (Axis(name, sizes.get(name)) for name in "DHK")
        vars(self).update(arrays)
        self.q = functools.partial(backward.o, self)
        self.delta = functools.cache(functools.partial(backward.z, self))

    def affine_in(self, i: Any) -> sp.Expr:
        recurrent = self.H.sum(lambda j: self.W(i, j) * self.h_before(j))
        return self.D.sum(lambda a: self.U(i, a) * self.x(a)) + recurrent + self.B(i)

    def h(self, i: Any) -> sp.Expr:
        return f(self.z(i))

    def affine_out(self, k: Any) -> sp.Expr:
        return self.H.sum(lambda i: self.V(k, i) * self.h(i)) + self.C(k)

    def gradient(self, name: str, *indices: Any) -> sp.Expr:
        return getattr(self.backward, name)(self, *indices)


class AnyStep(Moment):
    """A step of any sizes, in which the quantities named in `varied` change by arbitrary differentials."""

    def __init__(self, backward: Backward, varied: Collection[str]) -> None:
        names = [*AXES, "w", "h_before", "delta_next"]
        super().__init__(backward, {}, **{name: tensor(name) for name in names})
        self.varied = varied
        self.own = {name: tensor("d" + name) if name in varied else constant for name in names}
        self.changes = {tensor(name): change for name, change in self.own.items()} | {
            self.z: lambda i: self.d(self.affine_in(i)) + self.own["z"](i),
            self.o: lambda k: self.d(self.affine_out(k)) + self.own["o"](k),
        }

    def d(self, expr: sp.Expr) -> sp.Expr:
        return differential(expr, self.changes)

    def dl(self) -> sp.Expr:
        return self.K.sum(lambda k: self.w(k) * self.d(g(self.o(k))))

    def carry(self, delta: Callable, h: Callable) -> sp.Expr:
        """δᵀ W dh."""
        return self.H.sum(lambda i, j: delta(i) * self.W(i, j) * self.d(h(j)))

    def paired(self, name: str, *indices: Any) -> sp.Expr:
        """The step's gradient for `name`, paired with the differential of `name`."""
        if len(indices) == len(AXES[name]):
            return self.gradient(name, *indices) * self.own[name](*indices)
        return getattr(self, AXES[name][len(indices)]).sum(lambda i: self.paired(name, *indices, i))


def _symbols(name: str) -> Callable:
    return lambda *indices: sp.Symbol("_".join(map(str, (name, *indices))), real=True)


class Unrolled:
    """T steps at fixed sizes, with every equation substituted into the next."""

    def __init__(self, backward: Backward, T: int, **sizes: int) -> None:
        self.label = ", ".join(f"{name} = {size}" for name, size in {"T": T, **sizes}.items())
        self.sizes = sizes
        self.steps: list[Moment] = []
        self.losses: list[sp.Expr] = []
        for t in range(T):
            self._add_step(backward, t)
        for step, following in itertools.pairwise(self.steps):
            step.delta_next = following.delta

    def _add_step(self, backward: Backward, t: int) -> None:
        inputs = {name: self.variable(name, t) for name in [*PARAMETERS, "x"]}
        h_before = self.steps[-1].h if t else _symbols("h")
        s = Moment(backward, self.sizes, h_before=h_before, delta_next=constant, **inputs)
        s.z = functools.cache(lambda i: s.affine_in(i) + self.variable("z", t)(i))
        s.o = functools.cache(lambda k: s.affine_out(k) + self.variable("o", t)(k))
        loss = function(f"e{t}")(*(g(s.o(k)) for k in s.K.indices))
        s.w = lambda k: loss.fdiff(k + 1)
        self.steps.append(s)
        self.losses.append(loss)

    @staticmethod
    def variable(name: str, t: int) -> Callable:
        return _symbols(name if name in PARAMETERS else f"{name}{t}")

    def gradients(self, name: str) -> dict[sp.Symbol, sp.Expr]:
        """What the formulas give for each entry of `name`, summed over the steps that share it."""
        totals: dict[sp.Symbol, sp.Expr] = {}
        for t, step in enumerate(self.steps):
            for indices in itertools.product(*(range(self.sizes[axis]) for axis in AXES[name])):
                entry = self.variable(name, t)(*indices)
                totals[entry] = totals.get(entry, 0) + step.gradient(name, *indices)
        return totals
