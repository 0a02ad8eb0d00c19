"""Integer states and outputs pass through the adapters as integers, and carry no gradient."""

import numpy as np
import pytest
from modules import built

import symgrad as sg


class Counter(sg.Model):
    w, y, k = sg.param(3), sg.series(), sg.state(index=2**40)
    k.next = (k + 2) % 2**40
    place = sg.output(k % 3)
    loss = y * w[place] ** 2 + w[sg.time] * 0


W, Y, SLOPE = np.float32([1, 2, 3]), np.float32([[1, 10], [100, 1000]]), [2 + 2000, 400, 60]


def test_torch():
    torch = pytest.importorskip("torch")
    adapter, w = sg.to_torch(built(Counter, "numpy", "float32")), torch.tensor(W, requires_grad=True)
    start = torch.tensor([0, 2**36])
    values, state = adapter.with_state({"w": w}, y=torch.tensor(Y), state={"k": start})
    values["loss"].backward()
    assert w.grad.tolist() == SLOPE
    assert values["place"].tolist() == [[0, 2], [1, 0]] and values["place"].dtype is torch.int64
    assert torch.equal(state["k"], start + 4)


def test_jax_refuses_to_wrap_a_state():
    jax = pytest.importorskip("jax")
    adapter = sg.to_jax(built(Counter, "numpy", "float32"))

    def loss(w, start):
        values, state = adapter.with_state({"w": w}, y=Y, state={"k": start})
        return values["loss"], (values["place"], state["k"])

    with jax.enable_x64(False):
        slope, (place, last) = jax.jit(jax.grad(loss, has_aux=True))(W, np.int32([0, 2**30]))
        assert (slope.tolist(), place.tolist(), last.tolist()) == (SLOPE, [[0, 2], [1, 0]], [4, 2**30 + 4])
        with pytest.raises(ValueError, match="k has integers beyond int32"):
            loss(W, np.int32([0, 2**31 - 1]))
