"""Optax's AdamW, compiled with the gradient, on donated buffers. Each timed call goes on from the last."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
import optax

from ...harness.suite import Form, Forms
from ..sequences.with_jax import Scans, hoisted, turned
from .problem import RATE, WEIGHT_DECAY, Training


def forms(case: Training) -> Forms:
    def build(is_one_program: bool, is_turned: bool) -> Form:
        """With `is_turned`, the read-out is laid out (inputs, outputs) as the cell is."""
        optimiser = optax.adamw(RATE, weight_decay=WEIGHT_DECAY)

        def laid_out(arrays: dict[str, Any]) -> dict[str, Any]:
            return turned(arrays) | ({"R": arrays["R"].T.copy()} if is_turned else {})

        def loss(p: dict[str, Any], word: Any, label: Any) -> Any:
            peer = Scans(p, functools.partial(hoisted, 1))
            x = peer.rows(p["E"], word)
            h = (peer.lstm("cell", x, None) if case.has_cell else x).reshape(-1, case.hidden)  # type: ignore[arg-type]
            return peer.cross_entropy(h @ (p["R"] if is_turned else p["R"].T) + p["c"], label.ravel()) / label.size

        def step(held: Any, batch: Any) -> Any:
            p, moments = held
            value, grad = jax.value_and_grad(loss)(p, *batch)
            changes, moments = optimiser.update(grad, moments, p)
            return (optax.apply_updates(p, changes), moments), value

        params, whole = jax.device_put(laid_out(case.params())), jax.device_put(case.batches())
        held, batches = (params, optimiser.init(params)), [whole] if is_one_program else list(zip(*whole, strict=True))
        program = jax.jit(functools.partial(jax.lax.scan, step) if is_one_program else step, donate_argnums=0)
        compiled = program.lower(held, batches[0]).compile()

        def run() -> list[Any]:
            nonlocal held
            losses = []
            for batch in batches:
                held, value = compiled(held, batch)
                losses.append(value.block_until_ready())
            return losses

        losses = np.ravel(run())
        first = case.answer(losses, laid_out({name: np.array(array) for name, array in held[0].items()}))
        return Form(run, lambda _: first)

    programs, layouts = {"one program": True, "a program for each step": False}, {"": False, ", turned": True}
    return {a + b: functools.partial(build, programs[a], layouts[b]) for a in programs for b in layouts}
