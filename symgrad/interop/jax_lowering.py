"""What a call becomes in a compiled program of JAX's: custom calls with no Python in them, or else one callback."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..templates.support.threads.scripts import NeedsPython
from .calls import Call, evaluate, is_argument, of_role
from .mapping import Axis, as_batch, batchable, evaluate_mapped, mapped_types, weights_of
from .scripting import recording_of, script_for
from .tapes import Cloakroom
from .xla import custom_call

Axes = tuple[Axis, ...]
Named = dict[str, Any]
CLOAKROOM = Cloakroom()


def types_of(*operands: Any, call: Call, axes: Axes) -> list[Any]:
    types = mapped_types(call, axes, [tuple(operand.shape) for operand in operands])
    return [jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in types]


def _fitting(call: Call, types: Sequence[Any], results: list[np.ndarray]) -> list[np.ndarray]:
    for key, kind, result in zip(call.results, types, results, strict=True):
        if kind.dtype == np.int32 and (result.astype(np.int32) != result).any():
            raise ValueError(
                f"{key.partition(':')[2]} has integers beyond int32, which JAX would wrap: call "
                'jax.config.update("jax_enable_x64", True)'
            )
    return results


def _in_python(call: Call, axes: Axes, operands: Sequence[Any]) -> list[np.ndarray]:
    """In JAX's graph a tape is a stub for each mapped call, and here it is one ticket."""
    arrays = list(map(np.asarray, operands))
    if "tape:" in call.operands:
        place = call.operands.index("tape:")
        arrays[place] = CLOAKROOM.ticket_for(arrays[place])
        axes = tuple(axis._replace(operands=axis.operands - {"tape:"}) for axis in axes)
    results = evaluate_mapped(call, axes, arrays)
    if "tape:" in call.results:
        place = call.results.index("tape:")
        results[place] = CLOAKROOM.stubs_for(results[place], tuple(axis.size for axis in axes))
    return results


def eagerly(*operands: Any, call: Call, axes: Axes) -> list[Any]:
    results = _in_python(call, axes, operands)
    types = [jax.ShapeDtypeStruct(own.shape, jax.dtypes.canonicalize_dtype(own.dtype)) for own in results]
    return list(map(jnp.asarray, _fitting(call, types, results)))


def lowered(*operands: Any, call: Call, axes: Axes) -> Any:
    with contextlib.suppress(NeedsPython):
        return _mapped(call, axes, operands)
    types = types_of(*operands, call=call, axes=axes)

    def fill(context: Any, buffers: Sequence[Any], *given: Any) -> None:
        for buffer, result in zip(buffers, _fitting(call, types, _in_python(call, axes, given)), strict=True):
            np.asarray(buffer)[...] = result

    return buffer_callback(fill, types)(*operands)


def _scripted(call: Call, given: Named, types: Named, per_example: bool = False) -> Named:
    """One custom call. A tape here is the memory itself, which Python leaves blank and never reads."""
    call = call._replace(operands=tuple(given), results=tuple(types))
    plain = call._replace(operands=_untaped(given), results=_untaped(types), taped=())
    plain_types = [types[key] for key in plain.results]

    def in_python(arrays: list[np.ndarray]) -> list[Any]:
        own = dict(zip(call.operands, arrays, strict=True))
        results = _fitting(plain, plain_types, evaluate(plain, [own[key] for key in plain.operands], per_example))
        found = dict(zip(plain.results, results, strict=True)) | {"tape:": 0}
        return [found[key] for key in call.results]

    operands, results = list(given.values()), list(types.values())
    write = functools.partial(script_for, call, operands, results, per_example)
    return dict(zip(types, custom_call(repr((call, per_example)), write, in_python, operands, results), strict=True))


def _untaped(keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(key for key in keys if key != "tape:")


def _recorded(call: Call, given: Named, wrt: Sequence[str]) -> Named:
    """All the values and the tape, or nothing if a tape does not pay.

    A tape's size is known only once its kernel is compiled, so it has no place in JAX's graph. The values and the
    pullback each ask for this same custom call, and XLA merges the two.
    """
    given = {key: own for key, own in given.items() if is_argument(key) or key == "seed"}
    call = call._replace(operands=tuple(given), taped=tuple(wrt))
    keys, size = recording_of(call, list(given.values()))
    types = dict(zip(keys, types_of(*given.values(), call=call._replace(results=keys), axes=()), strict=True))
    return _scripted(call, given, types | {"tape:": jax.core.ShapedArray((size,), np.uint8)}) if size else {}


def _one_call(call: Call, operands: Sequence[Any], types: Sequence[Any], per_example: bool = False) -> list[Any]:
    given, wanted, found = (
        dict(zip(call.operands, operands, strict=True)),
        dict(zip(call.results, types, strict=True)),
        {},
    )
    if "tape:" in wanted:
        found = _recorded(call, given, call.taped) | {"tape:": jnp.zeros(wanted["tape:"].shape, wanted["tape:"].dtype)}
    if given.pop("tape:", None) is not None and (recorded := _recorded(call, given, of_role("grad", call.results))):
        given["tape:"] = recorded["tape:"]
    if rest := {key: kind for key, kind in wanted.items() if key not in found}:
        found |= _scripted(call._replace(taped=()), given, rest, per_example)
    return [found[key] for key in call.results]


def _mapped(call: Call, axes: Axes, operands: Sequence[Any]) -> list[Any]:
    """As `evaluate_mapped`, in JAX's own operations."""
    if not axes:
        return _one_call(call, operands, types_of(*operands, call=call, axes=()))
    batched = call._replace(results=batchable(call, axes, [own.shape for own in operands]))
    looped = call._replace(results=tuple(key for key in call.results if key not in batched.results))
    found = dict(zip(looped.results, _loop(looped, axes, operands), strict=True)) if looped.results else {}

    def in_one_call() -> list[Any]:
        types = types_of(*operands, call=batched, axes=axes)
        return _one_call(*as_batch(batched, axes[0], operands, jnp), types, per_example=True)

    if batched.results and (weights := weights_of(call, operands)) is not None:
        results = jax.lax.cond((weights == weights[0]).all(), in_one_call, lambda: _loop(batched, axes, operands))
        found |= zip(batched.results, results, strict=True)
    elif batched.results:
        found |= zip(batched.results, in_one_call(), strict=True)
    return [found[key] for key in call.results]


def _loop(call: Call, axes: Axes, operands: Sequence[Any]) -> list[Any]:
    """It keeps no tapes."""
    types = dict(zip(call.results, types_of(*operands, call=call, axes=axes), strict=True))
    axis, given = axes[0], {key: own for key, own in zip(call.operands, operands, strict=True) if key != "tape:"}
    inner = call._replace(operands=tuple(given), results=_untaped(call.results))

    def step(sums: Named, own: Named) -> Any:
        values = _mapped(inner, axes[1:], list((given | own).values())) if inner.results else []
        results = dict(zip(inner.results, values, strict=True))
        return {key: _added(sums[key], results.pop(key)) for key in sums}, results

    zeros = {key: (jnp.zeros(kind.shape, kind.dtype),) * 2 for key, kind in types.items() if key in axis.summed}
    sums, stacked = jax.lax.scan(step, zeros, {key: given[key] for key in given if key in axis.operands}, axis.size)
    found = stacked | {key: total for key, (total, _) in sums.items()}
    return [found[key] if key in found else jnp.zeros(kind.shape, kind.dtype) for key, kind in types.items()]


def _added(so_far: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
    """Kahan's sum, since float64 may be turned off."""
    total, excess = so_far
    new = total + (term := term - excess)
    return new, jnp.where(jnp.isfinite(new), (new - total) - term, 0)
