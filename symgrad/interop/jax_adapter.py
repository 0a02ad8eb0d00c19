"""A generated module as a function of JAX arrays."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..templates.support.interface.arguments import Framework
from ..templates.support.interface.description import argument_name
from ..templates.support.interface.spelling import AnySpelling
from .adapter import Adapter, seed_words
from .calls import WORD, Call
from .jax_primitives import CALL


def _values(array: Any) -> np.ndarray | None:
    return None if isinstance(array, jax.core.Tracer) else np.asarray(array)


@functools.cache
def _register_as_dict(kind: type) -> None:
    jax.tree_util.register_pytree_node(
        kind,
        lambda named: ([named[name] for name in sorted(named)], tuple(sorted(named))),
        lambda names, values: kind(zip(names, values, strict=True)),
    )


def _loses_steps(times: np.ndarray, narrow: np.ndarray) -> bool:
    """Whether rounding moves a time by more than it would if they started near 0."""
    return bool(times.size and (abs(narrow - times) > 2.0**-20 * abs(times - times[..., :1]).max(-1)[..., None]).any())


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
            if key == "times" and key in self.signature.times and _loses_steps(given, narrow):
                raise ValueError(
                    f"JAX would round times to {narrow.dtype}, which moves them: count from a nearer origin"
                )
            given = narrow
        elif jnp.iscomplexobj(given):
            raise TypeError(f"{argument_name(key)} must hold real numbers, and got values of type {given.dtype}")
        is_real = key in self.signature.real or key in self.signature.draws
        if not is_real and given.dtype.kind in "iu" and given.dtype.itemsize < 4:
            return jnp.asarray(given, jnp.int32)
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
