"""The fused LSTM and the fused AdamW. Each timed call goes on from the last."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch
from torch.nn import functional

from ...harness import torch_forms  # noqa: F401  Its settings.
from ...harness.suite import Form, Forms
from ..sequences.with_torch import Padded
from .problem import RATE, WEIGHT_DECAY, Training

#: A read-out with more scores than this for a batch is also tried in chunks, and compiled.
MANY_SCORES = 10**6


def read_out(h: Any, R: Any, c: Any, label: Any) -> Any:
    return functional.cross_entropy(functional.linear(h, R, c), label, reduction="sum")


def forms(case: Training) -> Forms:
    def build(is_sparse: bool, chunks: int, is_compiled: bool) -> Form:
        """With `is_sparse`, the table keeps one dense gradient, and only a batch's rows are set and cleared."""
        p = {name: torch.nn.Parameter(torch.from_numpy(array)) for name, array in case.params().items()}
        lstm = Padded(p, False).layer("cell") if case.has_cell else None
        optimiser = torch.optim.AdamW(p.values(), RATE, weight_decay=WEIGHT_DECAY, fused=True)
        batches, table = list(zip(*map(torch.from_numpy, case.batches()), strict=True)), torch.zeros_like(p["E"])
        torch.compiler.reset()
        loss_of = torch.compile(read_out, fullgraph=True, dynamic=False) if is_compiled else read_out

        def step(word: Any, label: Any) -> float:
            optimiser.zero_grad()
            p["E"].grad = table if is_sparse else None
            x = functional.embedding(word, p["E"], sparse=is_sparse)
            h = (lstm(x)[0] if lstm else x).flatten(0, 1)
            cut, total = h.detach().requires_grad_() if chunks > 1 else h, 0.0
            for own, labels in zip(cut.chunk(chunks), label.flatten().chunk(chunks), strict=True):
                loss = loss_of(own, p["R"], p["c"], labels) / len(h)
                loss.backward()
                total += loss.item()
            if chunks > 1:
                h.backward(cut.grad)
            optimiser.step()
            if is_sparse:
                table.index_fill_(0, word.flatten(), 0)
            return total

        def run() -> list[float]:
            return list(itertools.starmap(step, batches))

        first = case.answer(run(), {name: own.detach() for name, own in p.items()})
        return Form(run, lambda _: first)

    ways = {"dense": (False, 1, False), "sparse": (True, 1, False)}
    if case.batch * case.steps * case.labels > MANY_SCORES:
        ways |= {f"sparse, {chunks} chunks": (True, chunks, False) for chunks in (2, 8)}
        ways |= {"sparse, compiled": (True, 1, True), "sparse, 8 chunks, compiled": (True, 8, True)}
    return {name: functools.partial(build, *way) for name, way in ways.items()}
