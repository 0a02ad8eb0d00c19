"""A model's parameters as a `torch.nn.Module`, for names with dots, which `torch.nn.ParameterDict` refuses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from torch.nn import Module, Parameter


class Parameters(Module):
    """It reads like a dict. Each step of a name is a submodule, so PyTorch's own name for "ahead.W" is "ahead.W"."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._paths = {name: tuple(name.split(".")) for name in tensors}
        for name, (*layers, last) in self._paths.items():
            # The usual registration refuses a name that a Module has itself, such as `values` or `forward`.
            holder: Module = self
            for layer in layers:
                holder = holder._modules.setdefault(layer, Module())  # type: ignore[assignment]
            holder._parameters[last] = Parameter(tensors[name])

    def __getitem__(self, name: str) -> Parameter:
        *layers, last = self._paths[name]
        holder: Module = self
        for layer in layers:
            holder = holder._modules[layer]  # type: ignore[assignment]
        return holder._parameters[last]  # type: ignore[return-value]

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def keys(self) -> list[str]:
        return list(self._paths)

    def values(self) -> list[Parameter]:
        return [self[name] for name in self._paths]

    def items(self) -> list[tuple[str, Parameter]]:
        return [(name, self[name]) for name in self._paths]

    def __repr__(self) -> str:
        return f"Parameters({', '.join(f'{name}: {tuple(tensor.shape)}' for name, tensor in self.items())})"
