"""A generated module in PyTorch's autograd.

Eager code runs an `autograd.Function`, which costs least. `torch.compile` sees a custom operator with the same rules.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..templates.support.interface.arguments import Framework
from ..templates.support.interface.description import argument_name
from .adapter import Adapter, seed_words
from .calls import SECOND_DERIVATIVE, WORD, Call, evaluate, result_types
from .openmp import asleep
from .torch_parameters import Parameters

#: With fewer multiply-adds than this, waking PyTorch's threads again costs more than their spinning does.
_LARGE_WORK = 3e7


def _as_tensor(given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given
    # Autograd cannot see a later change to anything but a tensor, so this is a copy.
    is_traced = torch.compiler.is_compiling()
    return torch.from_numpy(
        np.asarray(given) if is_traced else np.array(given, given.dtype.newbyteorder("="), order="C")
    )


def _traced_shape(given: Any) -> tuple[int, ...] | None:
    """That of a number or a rectangular list of numbers, which the compiler can convert. None for anything else."""
    if not isinstance(given, list | tuple):
        return () if isinstance(given, int | float) else None
    shapes = [_traced_shape(part) for part in given] or [()]
    return None if shapes[0] is None or any(shape != shapes[0] for shape in shapes) else (len(given), *shapes[0])


class TorchAdapter(Adapter):
    framework = Framework(Tensor, torch, _as_tensor, lambda tensor: tensor.numpy(force=True))

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self.dtype = getattr(torch, module.DESCRIPTION.dtype)

    def as_parameters(self, params: Any) -> Parameters:
        """A copy of `params` in a `torch.nn.Module`, which serves as `params` and keeps names such as "ahead.W"."""
        given, _ = self.signature.split(params, {})
        typed, arrays = getattr(given, "spellings", {}), self._converted(given, None)
        tensors = {name: self._operand(name, arrays[name]).detach() for name in self.signature.parameters}
        return Parameters({typed.get(name, name): own.to(self.dtype, copy=True) for name, own in tensors.items()})

    def _are_ready(self, arrays: Iterable[Any]) -> bool:
        others = [array for array in arrays if not isinstance(array, Tensor)]
        if others and torch.compiler.is_compiling():
            return all(isinstance(array, np.ndarray) or _traced_shape(array) is not None for array in others)
        return not others

    def _converted(self, arrays: dict[str, Any], steps: Any) -> dict[str, Any]:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(Adapter._converted)(self, arrays, steps)
        return super()._converted(arrays, steps)

    def _operand(self, key: str, given: Any) -> Tensor:
        if not isinstance(given, Tensor):
            given = _as_tensor(given)
        if not given.is_cpu:
            raise ValueError(f"{argument_name(key)} is on {given.device}, and symgrad runs on the CPU: use .cpu()")
        if given.dtype is self.dtype and given.layout is torch.strided and key in self.signature.real:
            return given
        if given.layout != torch.strided or given.is_complex():
            came = f"{given.layout} and {given.dtype}"
            raise TypeError(f"{argument_name(key)} must be a dense tensor of real numbers, and has {came}")
        if key in self.signature.real:
            return given.to(self.dtype) if given.dtype.itemsize < self.dtype.itemsize else given
        if given.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{argument_name(key)} requires a gradient, and none can be taken for it: use .detach()")
        return given.float() if given.dtype == torch.bfloat16 else given

    def _training(self, given: Any, params: Any) -> Any:
        # Parameters that are held in a module follow the `train()` and `eval()` of the network around them.
        return params.training if given is None and isinstance(params, torch.nn.Module) else given

    def _seed(self, given: Any, has_all_noise: bool) -> Tensor:
        # Drawn from PyTorch's generator, it follows `manual_seed`, and checkpointing replays it.
        return (
            torch.randint(WORD, (2,), device="cpu") if given is None else torch.tensor(seed_words(given), device="cpu")
        )

    def _apply(self, call: Call, operands: list[Tensor]) -> Sequence[Tensor]:
        if call.results == ("loss",) and torch.is_grad_enabled():
            slopes = tuple(["slope:" + key for key, t in zip(call.operands, operands, strict=True) if t.requires_grad])
            call = Call(call.fingerprint, call.operands, call.options, call.results + slopes)
        return _traceable(call, operands) if torch.compiler.is_compiling() else _Function.apply(call, *operands)


def _run(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    arrays = evaluate(call, [tensor.numpy(force=True) for tensor in operands], run=_with_free_cores)
    return list(map(torch.from_numpy, arrays))


def _with_free_cores(plan: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    is_large = plan.work * plan.examples * plan.samples * (plan.steps or 1) >= _LARGE_WORK
    # NumPy's products may need the OpenMP threads themselves.
    if is_large and plan.threads > 1 and "arrays" not in plan.entry_point.kernels and torch.get_num_threads() > 1:
        with asleep(torch._C.__file__):
            return function(plan, *arguments)
    return function(plan, *arguments)


def _save(ctx: Any, call: Call, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    ctx.call, ctx.wrt = call, [key for key, t in zip(call.operands, operands, strict=True) if t.requires_grad]
    ctx.has_slopes = call.results[-1].startswith("slope:")
    ctx.set_materialize_grads(False)
    # Saved so, an operand that is changed in place makes the backward pass raise.
    ctx.save_for_backward(*(results[1:] if ctx.has_slopes else operands))
    if len(call.results) > 1 and not ctx.has_slopes:
        ctx.mark_non_differentiable(*(results[call.results.index(key)] for key in call.without_slopes))


def _backward(ctx: Any, cotangents: Sequence[Tensor | None], run: Callable[..., list[Tensor]]) -> list[Tensor | None]:
    if torch.is_grad_enabled():
        raise RuntimeError(f"create_graph=True asks for a second derivative, and {SECOND_DERIVATIVE}")
    call, saved = ctx.call, ctx.saved_tensors
    seeded = {key: tensor for key, tensor in zip(call.results, cotangents, strict=False) if tensor is not None}
    if not seeded:
        grads = {}
    elif ctx.has_slopes:
        grads = {key: slope * seeded["loss"] for key, slope in zip(ctx.wrt, saved, strict=True)}
    else:
        grads = dict(zip(ctx.wrt, run(call.pullback(seeded, ctx.wrt), [*saved, *seeded.values()]), strict=True))
    return list(map(grads.get, call.operands))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Tensor) -> tuple[Tensor, ...]:
        results = _run(call, operands)
        _save(ctx, call, operands, results)
        return tuple(results[:1] if ctx.has_slopes else results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_backward(ctx, cotangents, _run)


def _traceable(call: Call, operands: list[Tensor]) -> list[Tensor]:
    """An operator cannot take objects, so it takes the call as text. That also keys the compiler's caches."""
    # This imports SymPy, which eager code need not wait for.
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    options = tuple((name, guard_scalar(value)) for name, value in call.options)
    return _operator(repr((call.fingerprint, call.operands, options, call.results)), operands)


@functools.lru_cache(1024)
def _parsed(text: str) -> Call:
    return Call(*ast.literal_eval(text))


@torch.library.custom_op("symgrad::call", mutates_args=(), device_types="cpu")
def _operator(call: str, operands: list[Tensor]) -> list[Tensor]:
    return _run(_parsed(call), operands)


def _present_value(length: Any) -> int:
    """Unlike `int`, this does not tie the compiled code to that value."""
    return (length.node.hint if isinstance(length, torch.SymInt) else None) or int(length)


@_operator.register_fake
def _empty_results(call: str, operands: list[Tensor]) -> list[Tensor]:
    types = result_types(_parsed(call), [tensor.shape for tensor in operands], _present_value)
    return [torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu") for shape, dtype in types]


def _save_traced(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    """An operator can save only what it takes or gives, so the slopes are among its results."""
    _save(ctx, _parsed(inputs[0]), inputs[1], output)
    if ctx.has_slopes:
        ctx.mark_non_differentiable(*output[1:])


_operator.register_autograd(
    lambda ctx, cotangents: (None, _backward(ctx, cotangents, _traceable)), setup_context=_save_traced
)
