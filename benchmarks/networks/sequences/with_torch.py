"""PyTorch's built-in LSTM: on packed sequences, or on padded ones, for which it has a fused kernel."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...harness.suite import Form, Forms
from ...harness.torch_forms import differentiated
from .problem import Sentences, Text, mirrored

ATTRIBUTES = {"U": "weight_ih_l0", "W": "weight_hh_l0", "B": "bias_ih_l0"}


class Padded:
    """The backward direction runs forward on sentences that are each turned round."""

    xp = torch

    def __init__(self, p: dict[str, Any], is_fused_attention: bool) -> None:
        self.p, self.is_fused_attention, self.layers = p, is_fused_attention, dict[tuple[str, ...], torch.nn.LSTM]()

    def layer(self, *names: str) -> torch.nn.LSTM:
        if names not in self.layers:
            D, H = (self.p[f"{names[0]}.{part}"].shape[1] for part in "UW")
            self.layers[names] = layer = torch.nn.LSTM(D, H, bidirectional=len(names) > 1)
            for name, suffix in zip(names, ("", "_reverse"), strict=False):
                getattr(layer, f"bias_hh_l0{suffix}").requires_grad_(False).zero_()
                for part, attribute in ATTRIBUTES.items():
                    setattr(layer, attribute + suffix, self.p[f"{name}.{part}"])
        return self.layers[names]

    def run(self, layer: torch.nn.LSTM, x: Any, text: Text, state: Any = None) -> Any:
        return layer(x, state)[0]

    def rows(self, table: Any, places: Any) -> Any:
        return table.index_select(0, places.reshape(-1)).unflatten(0, places.shape)

    def lstm(self, name: str, x: Any, text: Text, start: Any) -> Any:
        return self.run(self.layer(name), x, text, (start[None], torch.zeros_like(start[None])))

    def bidirectional(self, names: tuple[str, str], x: Any, text: Text) -> Any:
        back = self.run(self.layer(names[1]), mirrored(self, x, text), text)
        return torch.cat([self.run(self.layer(names[0]), x, text), mirrored(self, back, text)], -1)

    def attend(self, query: Any, memory: Any, mask: Any) -> Any:
        if self.is_fused_attention:
            heads = (x[:, None] for x in (query, memory, memory, mask))
            return functional.scaled_dot_product_attention(*heads, scale=1)[:, 0]
        return torch.baddbmm(mask, query, memory.mT).softmax(-1) @ memory

    def cross_entropy(self, scores: Any, labels: Any) -> Any:
        return functional.cross_entropy(scores, labels, reduction="sum")


class Packed(Padded):
    def run(self, layer: torch.nn.LSTM, x: Any, text: Text, state: Any = None) -> Any:
        return pad_packed_sequence(layer(pack_padded_sequence(x, text.lengths, enforce_sorted=False), state)[0])[0]

    def bidirectional(self, names: tuple[str, str], x: Any, text: Text) -> Any:
        return self.run(self.layer(*names), x, text)


def forms(case: Sentences) -> Forms:
    p = {name: torch.nn.Parameter(torch.from_numpy(array)) for name, array in case.params().items()}
    texts = [Text(*map(torch.from_numpy, text)) for text in case.texts()]

    def build(kind: type[Padded], is_fused_attention: bool = False) -> Form:
        return differentiated(functools.partial(case.loss, kind(p, is_fused_attention), p, *texts), dict(p))

    found: Forms = {"packed": functools.partial(build, Packed), "padded": functools.partial(build, Padded)}
    return found | ({"padded, fused attention": functools.partial(build, Padded, True)} if "M" in p else {})
