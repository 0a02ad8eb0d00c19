"""The derivatives of a call are sums of other calls. This is that algebra, for any framework.

With x the module's arrays, y = f(x) the values, J the Jacobian, c cotangents and d directions, the calls are:

    values     f(x)
    tangent:   J d
    grad:      Jᵀc
    bend:      H d, where H is the Hessian of c·f. It is symmetric, so this call is its own transpose.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..templates.support.interface.description import argument_name
from .arguments import Signature
from .calls import INTERFACES, Call, is_argument, of_role
from .mapping import Axis

THIRD_DERIVATIVE = "this asks for a third derivative, and a generated module has only the first two"
FORWARD_OVER_FORWARD = (
    "this asks for forward mode over forward mode, or for a third derivative, and a generated module has neither: take "
    "one of two derivatives in reverse mode, as `hessian` does"
)


class Term(NamedTuple):
    """One call in a derivative of another, whose keys these are.

    Each operand is one of the other's operands, or else, by `given`, the tangent or cotangent of that key. Each result
    adds to the derivative of one of the `targets`.
    """

    call: Call
    given: Mapping[str, str]
    targets: tuple[str, ...]

    def operands(self, own: Mapping[str, Any], derivatives: Mapping[str, Any]) -> list[Any]:
        return [derivatives[self.given[key]] if key in self.given else own[key] for key in self.call.operands]

    def axes(self, of: Call, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        """Its mapped axes, from those of the call whose derivative it is."""

        def mapped(axis: Axis) -> Axis:
            has_it = axis.operands | (set(of.results) - axis.summed)
            operands = frozenset(key for key in self.call.operands if self.given.get(key, key) in has_it)
            results = zip(self.call.results, self.targets, strict=True)
            return Axis(axis.size, operands, frozenset(key for key, target in results if target not in has_it))

        return tuple(map(mapped, axes))


def kind_of(call: Call) -> str:
    """As in the table above."""
    role = call.results[0].partition(":")[0] if call.results else ""
    return role if role in ("tangent", "grad", "bend") else "values"


def tangent_terms(call: Call, moving: Collection[str]) -> list[Term]:
    """What the tangents of the results are made of, given tangents of the `moving` operands."""
    kind, arguments = kind_of(call), _arguments(call, moving)
    along = {f"direction:{key}": key for key in arguments}
    linear = {key: key for key in moving if key.startswith("cotangent:" if kind == "grad" else "direction:")}
    if kind == "values":
        smooth = [key for key in call.results if key not in call.without_slopes]
        return _terms(call, (), along, {f"tangent:{key}": key for key in smooth})
    if kind == "tangent" and arguments:
        raise RuntimeError(FORWARD_OVER_FORWARD)
    if kind == "bend" and (arguments or of_role("cotangent", moving)):
        raise RuntimeError(THIRD_DERIVATIVE)
    terms = _terms(call, ["cotangent"] if kind == "bend" else [], linear, {key: key for key in call.results})
    bends = {f"bend:{key}": f"grad:{key}" for key in of_role("grad", call.results)}
    return terms + _terms(call, ["cotangent"], along, bends)


def cotangent_terms(call: Call, seeded: Collection[str], wrt: Collection[str]) -> list[Term]:
    """What the cotangents of the operands `wrt` are made of, given those of the `seeded` results."""
    kind, arguments = kind_of(call), _arguments(call, wrt)
    if kind == "values":
        return _terms(call, (), {f"cotangent:{key}": key for key in seeded}, {f"grad:{key}": key for key in arguments})
    bends = {f"bend:{key}": key for key in arguments}
    if kind == "tangent":
        seeds = {f"cotangent:{key}": f"tangent:{key}" for key in of_role("tangent", seeded)}
        grads = {f"grad:{key}": f"direction:{key}" for key in of_role("direction", wrt)}
        return _terms(call, (), seeds, grads) + _terms(call, ["direction"], seeds, bends)
    along = {f"direction:{key}": f"{kind}:{key}" for key in of_role(kind, seeded)}
    if kind == "grad":
        tangents = {f"tangent:{key}": f"cotangent:{key}" for key in of_role("cotangent", wrt)}
        return _terms(call, (), along, tangents) + _terms(call, ["cotangent"], along, bends)
    if arguments or of_role("cotangent", wrt):
        raise RuntimeError(THIRD_DERIVATIVE)
    return _terms(call, ["cotangent"], along, {f"bend:{key}": f"direction:{key}" for key in of_role("direction", wrt)})


def _arguments(call: Call, keys: Iterable[str]) -> list[str]:
    """The module's arrays among `keys`, each of which must have a derivative."""
    arguments = list(filter(is_argument, keys))
    for key in set(arguments).difference(Signature(INTERFACES[call.fingerprint].model).real):
        raise ValueError(f"no derivative can be taken for {argument_name(key)}: detach it or stop its gradient")
    return arguments


def _terms(of: Call, roles: Collection[str], given: dict[str, str], results: dict[str, str]) -> list[Term]:
    """A call on the module's arrays, the operands of these `roles` and those `given`, unless it comes to nothing."""
    has_tape = any(key.startswith("grad:") for key in results)
    own = [
        key
        for key in of.operands
        if is_argument(key) or key == "seed" or key.partition(":")[0] in roles or (has_tape and key == "tape:")
    ]
    own += ["tape:"] if has_tape and "tape:" in of.results else []
    call = Call(of.fingerprint, (*own, *given), of.options, tuple(results))
    return [Term(call, given, tuple(results.values()))] if given and results else []
