"""A generated module as a JAX primitive.

With `custom_vjp`, `grad` of `vmap` would take each example's gradient and then add them. A primitive has its mapped
axes before it is differentiated, so that is one batched call. It also learns which of its results are never used.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from ..templates.support.interface.arguments import Framework
from ..templates.support.interface.description import argument_name
from ..templates.support.interface.spelling import AnySpelling
from .adapter import Adapter, seed_words
from .arguments import Signature
from .calls import INTERFACES, SECOND_DERIVATIVE, WORD, Call
from .mapping import Axis, evaluate_mapped, mapped_types

Axes = tuple[Axis, ...]


def _values(array: Any) -> np.ndarray | None:
    return None if isinstance(array, jax.core.Tracer) else np.asarray(array)


@functools.cache
def _register_as_dict(kind: type) -> None:
    jax.tree_util.register_pytree_node(
        kind,
        lambda named: ([named[name] for name in sorted(named)], tuple(sorted(named))),
        lambda names, values: kind(zip(names, values, strict=True)),
    )


class JaxAdapter(Adapter):
    framework = Framework(jax.Array, jnp, jnp.asarray, _values)

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        _register_as_dict(AnySpelling)
        _register_as_dict(getattr(module, "AnySpelling", AnySpelling))

    def _operand(self, key: str, given: Any) -> Any:
        dtype = np.dtype(self.module.DESCRIPTION.dtype)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(
                f"{self.signature.name} computes in float64, which JAX has turned off: generate it with "
                'dtype="float32", or call jax.config.update("jax_enable_x64", True)'
            )
        if not isinstance(given, jax.Array):
            narrow = given.astype(jax.dtypes.canonicalize_dtype(given.dtype.newbyteorder("=")), copy=False)
            if given.dtype.kind in "iu" and (narrow != given).any():
                raise ValueError(f"{argument_name(key)} has integers beyond {narrow.dtype}, which JAX would wrap")
            given = narrow
        elif jnp.iscomplexobj(given):
            raise TypeError(f"{argument_name(key)} must hold real numbers, and got values of type {given.dtype}")
        is_real = key in self.signature.real or key in self.signature.draws
        return jnp.asarray(given, dtype if is_real and given.dtype.itemsize < dtype.itemsize else None)

    def _training(self, given: Any, params: Any) -> Any:
        if isinstance(given, jax.Array):
            raise TypeError('training must be a Python bool: under jit, add static_argnames="training"')
        return given

    def _seed(self, given: Any, has_all_noise: bool) -> Any:
        if given is None and not has_all_noise:
            raise TypeError(
                f"{self.signature.name} {'is sampled' if self.signature.draws else 'has dropout'}, and under jit it "
                "would repeat its draws: pass seed=, a JAX key or an integer"
            )
        if not isinstance(given, jax.Array):
            return jnp.asarray(np.array(seed_words(0 if given is None else given), np.uint32))
        if given.ndim or not jnp.issubdtype(given.dtype, jnp.integer):
            return jax.random.bits(given, (2,), jnp.uint32)
        return jnp.stack([given // WORD if given.dtype.itemsize > 4 else 0 * given, given]).astype(jnp.uint32)

    def _apply(self, call: Call, operands: list[Any]) -> Any:
        return CALL.bind(*operands, call=call, axes=())


def _types(*operands: Any, call: Call, axes: Axes) -> list[Any]:
    types = mapped_types(call, axes, [tuple(operand.shape) for operand in operands])
    return [jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in types]


def _has_x64() -> bool:
    return jax.dtypes.canonicalize_dtype(np.int64) == np.int64


def _evaluated(call: Call, axes: Axes, operands: Sequence[Any], has_x64: bool) -> list[np.ndarray]:
    results = evaluate_mapped(call, axes, list(map(np.asarray, operands)))
    for key, result in () if has_x64 else zip(call.results, results, strict=True):
        if result.dtype == np.int64 and (result.astype(np.int32) != result).any():
            raise ValueError(
                f"{key.partition(':')[2]} has integers beyond int32, which JAX would wrap: call "
                'jax.config.update("jax_enable_x64", True)'
            )
    return results


def _eagerly(*operands: Any, call: Call, axes: Axes) -> list[Any]:
    return list(map(jnp.asarray, _evaluated(call, axes, operands, _has_x64())))


def _through_callback(*operands: Any, call: Call, axes: Axes) -> Any:
    has_x64 = _has_x64()

    def fill(context: Any, buffers: Sequence[Any], *given: Any) -> None:
        for buffer, result in zip(buffers, _evaluated(call, axes, given, has_x64), strict=True):
            np.asarray(buffer)[...] = result

    return buffer_callback(fill, _types(*operands, call=call, axes=axes))(*operands)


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
    call = equation.params["call"]
    kept = [own for own, is_used in zip(zip(call.results, equation.outvars, strict=True), used, strict=True) if is_used]
    params = equation.params | {"call": call._replace(results=tuple(key for key, _ in kept))}
    return [True] * len(equation.invars), equation.replace(outvars=[variable for _, variable in kept], params=params)


def _linearise(operands: Sequence[Any], tangents: Sequence[Any], *, call: Call, axes: Axes) -> tuple[Any, Any]:
    moving = {key: t for key, t in zip(call.operands, tangents, strict=True) if not isinstance(t, ad.Zero)}
    if any(key.startswith(("slope:", "grad:")) for key in call.results):
        raise RuntimeError(f"this asks for a second derivative, and {SECOND_DERIVATIVE}")
    for key in moving.keys() - Signature(INTERFACES[call.fingerprint].model).real:
        raise ValueError(f"no gradient can be taken for {argument_name(key)}: use jax.lax.stop_gradient")
    # The slopes save a pass if only the loss is differentiated. If not, `jit` prunes them, and eager code cannot.
    is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
    has_slopes = not axes and "loss" in call.results and (is_traced or len(call.results) == 1)
    both = call._replace(results=call.results + tuple(f"slope:{key}" for key in moving) * has_slopes)
    results = CALL.bind(*operands, call=both, axes=axes)
    values, slopes = results[: len(call.results)], results[len(call.results) :]
    smooth = call._replace(results=tuple(key for key in call.results if key not in call.without_slopes))
    linear = iter(LINEAR.bind(*operands, *slopes, *moving.values(), call=smooth, axes=axes, wrt=tuple(moving)))
    own = zip(call.results, values, strict=True)
    return values, [
        next(linear) if key in smooth.results else ad.Zero(jax.typeof(v).to_tangent_aval()) for key, v in own
    ]


def _transpose(cotangents: Sequence[Any], *given: Any, call: Call, axes: Axes, wrt: tuple[str, ...]) -> list[Any]:
    operands, slopes = given[: len(call.operands)], given[len(call.operands) : -len(wrt)]
    seeded = {key: c for key, c in zip(call.results, cotangents, strict=True) if not isinstance(c, ad.Zero)}
    if not seeded:
        grads = [None] * len(wrt)
    elif slopes and list(seeded) == ["loss"]:
        grads = [slope * seeded["loss"] for slope in slopes]
    else:
        pullback = call.pullback(seeded, wrt)
        transposed = tuple(axis.transposed(pullback) for axis in axes)
        grads = CALL.bind(*operands, *seeded.values(), call=pullback, axes=transposed)
    # A tangent that is known to be zero takes no cotangent.
    wanted = [
        grad.astype(t.aval.dtype) if grad is not None and ad.is_undefined_primal(t) else None
        for grad, t in zip(grads, given[-len(wrt) :], strict=True)
    ]
    return [None] * (len(given) - len(wrt)) + wanted


def _refuse(message: str, *arguments: Any, **params: Any) -> NoReturn:
    raise RuntimeError(message)


CALL = Primitive("symgrad")
CALL.multiple_results = True
CALL.def_impl(_eagerly)
CALL.def_abstract_eval(_types)
mlir.register_lowering(CALL, functools.partial(_refuse, "symgrad runs on the CPU: use jax.default_device"))
mlir.register_lowering(CALL, mlir.lower_fun(_through_callback), platform="cpu")
batching.primitive_batchers[CALL] = _batch
partial_eval.dce_rules[CALL] = _prune
ad.primitive_jvps[CALL] = _linearise

#: The derivative of CALL, as a linear map of tangents. It can be transposed, and not run.
LINEAR = Primitive("symgrad_tangent")
LINEAR.multiple_results = True
LINEAR.def_abstract_eval(lambda *given, call, axes, wrt: _types(*given[: len(call.operands)], call=call, axes=axes))
ad.primitive_transposes[LINEAR] = _transpose
_refuse_forward_mode = functools.partial(_refuse, "a generated module has no forward mode: use grad, vjp or jacrev")
LINEAR.def_impl(_refuse_forward_mode)
mlir.register_lowering(LINEAR, _refuse_forward_mode)
batching.primitive_batchers[LINEAR] = ad.primitive_jvps[LINEAR] = _refuse_forward_mode
