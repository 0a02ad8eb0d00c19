"""A call as a primitive of JAX's, and its derivative as another.

With `custom_vjp`, `grad` of `vmap` would take each example's gradient and then add them. A primitive has its mapped
axes before it is differentiated, so that is one batched call. It also learns which of its results are never used.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from .calls import INTERFACES, Call, of_role
from .derivatives import Term, cotangent_terms, kind_of, tangent_terms
from .jax_lowering import Axes, eagerly, lowered, types_of
from .mapping import Axis

Keys = tuple[str, ...]
Named = dict[str, Any]

CALL = Primitive("symgrad")
#: The derivative of a CALL, as a linear map, which may be run or transposed. Its operands are the call's, then some
#: `known` results of that call that save work, and then the tangents of the operands `wrt`.
LINEAR = Primitive("symgrad_tangent")


def _nonzero(keys: Iterable[str], derivatives: Iterable[Any]) -> Named:
    return {key: own for key, own in zip(keys, derivatives, strict=True) if not isinstance(own, ad.Zero)}


def _summed(terms: Iterable[Term], of: Call, axes: Axes, own: Named, derivatives: Mapping[str, Any]) -> Named:
    totals: Named = {}
    for term in terms:
        results = CALL.bind(*term.operands(own, derivatives), call=term.call, axes=term.axes(of, axes))
        totals |= {k: totals[k] + part if k in totals else part for k, part in zip(term.targets, results, strict=True)}
    return totals


def _batch(operands: Sequence[Any], places: Sequence[int | None], *, call: Call, axes: Axes) -> tuple[Any, Any]:
    moved = [a if place is None else jnp.moveaxis(a, place, 0) for a, place in zip(operands, places, strict=True)]
    mapped = {key: len(a) for key, a, place in zip(call.operands, moved, places, strict=True) if place is not None}
    axis = Axis(max(mapped.values()), frozenset(mapped))
    return CALL.bind(*moved, call=call, axes=(axis, *axes)), [0] * len(call.results)


def _prune(used: list[bool], *given: Any) -> tuple[list[bool], Any]:
    """The equation comes last. Newer JAX first says which mutable operands are live, and a call has none."""
    equation = given[-1]
    if not any(used):
        return [False] * len(equation.invars), None
    call, known = equation.params["call"], equation.params.get("known", ())
    kept = {key: own for key, own, is_used in zip(call.results, equation.outvars, used, strict=True) if is_used}
    params, is_read = equation.params | {"call": call._replace(results=tuple(kept))}, [True] * len(equation.invars)
    if known:
        params["known"] = tuple(key for key in known if key == "tape:" or "loss" in kept)
        is_read[len(call.operands) : len(call.operands) + len(known)] = [key in params["known"] for key in known]
    read = [own for own, is_kept in zip(equation.invars, is_read, strict=True) if is_kept]
    return is_read, equation.replace(invars=read, outvars=list(kept.values()), params=params)


def _worth_knowing(call: Call, axes: Axes, operands: Sequence[Any], moving: Named) -> Keys:
    """What the values' pass can give for their derivative. `jit` prunes what is not used, and eager code cannot."""
    is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
    has_slopes = not axes and "loss" in call.results and (is_traced or len(call.results) == 1)
    may_be_transposed = any(isinstance(tangent, jax.core.Tracer) for tangent in moving.values())
    # An older module keeps no tape.
    can_tape = of_role("output", call.results) and hasattr(INTERFACES[call.fingerprint], "with_tape")
    slopes = tuple(f"slope:{key}" for key in moving) if has_slopes else ()
    return (*slopes, "tape:") if can_tape and may_be_transposed else slopes


def _linearise(operands: Sequence[Any], tangents: Sequence[Any], *, call: Call, axes: Axes) -> tuple[Any, Any]:
    moving = _nonzero(call.operands, tangents)
    known: Keys = ()
    if kind_of(call) == "values":
        # This refuses an operand that has no derivative.
        tangent_terms(call, moving)
        known = _worth_knowing(call, axes, operands, moving)
    both = call._replace(results=tuple(dict.fromkeys(call.results + known)), taped=call.taped or tuple(moving))
    found = dict(zip(both.results, CALL.bind(*operands, call=both, axes=axes), strict=True))

    def linear(of: Call, *further: Any, known: Keys = ()) -> Any:
        given = *operands, *further, *map(found.get, known), *moving.values()
        return LINEAR.bind(*given, call=of, axes=axes, known=known, wrt=tuple(moving)) if of.results else []

    smooth = tuple(key for key in call.results if key not in call.without_slopes)
    derivatives = dict(zip(smooth, linear(call._replace(results=smooth), known=known), strict=True))
    if sloped := of_role("slope", call.results):
        # The slopes are the pullback of 1.
        pullback = call._replace(
            operands=(*call.operands, "cotangent:loss"), results=tuple(f"grad:{k}" for k in sloped)
        )
        one = jnp.ones((), found[f"slope:{sloped[0]}"].dtype)
        derivatives |= zip((f"slope:{key}" for key in sloped), linear(pullback, one), strict=True)
    values = [found[key] for key in call.results]
    zeros = (ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values)
    return values, list(map(derivatives.get, call.results, zeros))


def _parted(given: Sequence[Any], call: Call, known: Keys, wrt: Keys) -> tuple[Named, Named]:
    """The operands of LINEAR: what is fixed, and the tangents."""
    fixed, tangents = given[: -len(wrt)], given[-len(wrt) :]
    return dict(zip(call.operands + known, fixed, strict=True)), dict(zip(wrt, tangents, strict=True))


def _pushed_forward(*given: Any, call: Call, axes: Axes, known: Keys, wrt: Keys) -> list[Any]:
    (own, tangents), found = _parted(given, call, known, wrt), {}
    if of_role("slope", known):
        found["loss"] = sum(
            jnp.sum((slope := own[f"slope:{key}"]) * t.astype(slope.dtype)) for key, t in tangents.items()
        )
    rest = call._replace(results=tuple(key for key in call.results if key not in found))
    found |= _summed(tangent_terms(rest, wrt), rest, axes, own, tangents)
    return [found[key] for key in call.results]


def _as_cotangents(found: Named, linear: Named) -> list[Any]:
    """A tangent that is known to be zero takes none."""
    return [
        found[k].astype(t.aval.dtype) if k in found and ad.is_undefined_primal(t) else None for k, t in linear.items()
    ]


def _pulled_back(cotangents: Sequence[Any], *given: Any, call: Call, axes: Axes, known: Keys, wrt: Keys) -> list[Any]:
    (own, tangents), seeded = _parted(given, call, known, wrt), _nonzero(call.results, cotangents)
    if of_role("slope", known) and list(seeded) == ["loss"]:
        found = {key: own[f"slope:{key}"] * seeded["loss"] for key in wrt}
    else:
        # For the loss alone, a `gradient` needs no pass before it.
        of = call._replace(results=call.results + known) if of_role("output", seeded) else call
        found = _summed(cotangent_terms(of, seeded, wrt), of, axes, own, seeded)
    return [None] * len(own) + _as_cotangents(found, tangents)


def _transposed(cotangents: Sequence[Any], *operands: Any, call: Call, axes: Axes) -> list[Any]:
    """A call is linear in its directions and in its cotangents."""
    own, seeded = dict(zip(call.operands, operands, strict=True)), _nonzero(call.results, cotangents)
    wrt = [key for key, operand in own.items() if ad.is_undefined_primal(operand)]
    return _as_cotangents(_summed(cotangent_terms(call, seeded, wrt), call, axes, own, seeded), own)


def _batch_linear(given: Sequence[Any], places: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
    results = jax.vmap(functools.partial(_pushed_forward, **params), tuple(places))(*given)
    return results, [0] * len(results)


def _linearise_linear(given: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    moving = {k: tangent for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def run(moved: dict[int, Any]) -> list[Any]:
        return _pushed_forward(*(moved.get(k, own) for k, own in enumerate(given)), **params)

    return jax.jvp(run, [{k: given[k] for k in moving}], [moving])


def _refuse_other_devices(*arguments: Any, **params: Any) -> NoReturn:
    raise RuntimeError("symgrad runs on the CPU: use jax.default_device")


CALL.multiple_results = LINEAR.multiple_results = True
partial_eval.dce_rules[CALL] = partial_eval.dce_rules[LINEAR] = _prune

CALL.def_impl(eagerly)
CALL.def_abstract_eval(types_of)
mlir.register_lowering(CALL, _refuse_other_devices)
mlir.register_lowering(CALL, mlir.lower_fun(lowered), platform="cpu")
batching.primitive_batchers[CALL] = _batch
ad.primitive_jvps[CALL] = _linearise
ad.primitive_transposes[CALL] = _transposed

LINEAR.def_impl(_pushed_forward)
LINEAR.def_abstract_eval(lambda *given, call, axes, **_: types_of(*given[: len(call.operands)], call=call, axes=axes))
mlir.register_lowering(LINEAR, mlir.lower_fun(_pushed_forward))
batching.primitive_batchers[LINEAR] = _batch_linear
ad.primitive_jvps[LINEAR] = _linearise_linear
ad.primitive_transposes[LINEAR] = _pulled_back
