"""Generated modules inside PyTorch, JAX and Dask. Each library is imported only when its adapter is asked for."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapter import Adapter
    from .dask_adapter import Sharded


def to_torch(module: ModuleType) -> Adapter:
    """`f(params, **inputs)` on CPU tensors: a dict of "loss" and the outputs, for autograd and `torch.func`."""
    _require("torch", "torch")
    from .torch_adapter import TorchAdapter

    return TorchAdapter(module)


def to_jax(module: ModuleType) -> Adapter:
    """`f(params, **inputs)` on JAX arrays: a dict of "loss" and the outputs, for `jit`, `grad` and `vmap`."""
    _require("jax", "jax")
    from .jax_adapter import JaxAdapter

    return JaxAdapter(module)


def to_dask(module: ModuleType, client: Any, shards: int | None = None) -> Sharded:
    """An object whose `gradient` runs on the cluster of `client`, by default in one shard for each worker thread."""
    _require("dask", "dask", "distributed")
    from .dask_adapter import Sharded

    return Sharded(module, client, shards)


def _require(extra: str, *packages: str) -> None:
    for package in packages:
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f'sg.to_{extra} needs {error.name}, which is not installed: pip install "symgrad[{extra}]"',
                name=error.name,
            ) from None
