"""A generated module as a function of PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..templates.support.interface.arguments import Framework
from ..templates.support.interface.description import argument_name
from .adapter import Adapter, seed_words
from .calls import WORD, Call
from .torch_autograd import applied
from .torch_parameters import Parameters


def _as_tensor(given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given
    # Autograd cannot see a later change to anything but a tensor, so this is a copy.
    is_traced = torch.compiler.is_compiling()
    return torch.from_numpy(
        np.asarray(given) if is_traced else np.array(given, given.dtype.newbyteorder("="), order="C")
    )


def _values(tensor: Tensor) -> np.ndarray | None:
    """None for one that `torch.func` maps or differentiates."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    with torch._C._DisableFuncTorch():
        return tensor.numpy(force=True)


def _traced_shape(given: Any) -> tuple[int, ...] | None:
    """That of a number or a rectangular list of numbers, which the compiler can convert. None for anything else."""
    if not isinstance(given, list | tuple):
        return () if isinstance(given, int | float) else None
    shapes = [_traced_shape(part) for part in given] or [()]
    return None if shapes[0] is None or any(shape != shapes[0] for shape in shapes) else (len(given), *shapes[0])


class TorchAdapter(Adapter):
    framework = Framework(Tensor, torch, _as_tensor, _values)

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self.dtype = getattr(torch, module.DESCRIPTION.dtype)
        #: The module in an older pickle cannot.
        self.can_keep_tape = hasattr(module.INTERFACE, "with_tape")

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
        return applied(call, operands, self.can_keep_tape)
