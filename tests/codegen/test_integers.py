"""Integer values and computed indices, against loops over Python's own ints."""

import numpy as np
import pytest
from modules import built, held_to

import symgrad as sg

A, C, M = 1_103_515_245, 12_345, 2**31 - 1
ORDER = np.array([2, 0, 1])


class Decoder(sg.Model):
    """Integer states and outputs, picks of every kind, and products past 2**53."""

    N, K = sg.size(), sg.size()
    path, season, T, E = sg.param(N), sg.param(4), sg.param(K, K), sg.param(3, 2 * K)
    y, kind, shift = sg.series(K), sg.series(index=3), sg.data(index=2)
    last, code, recent, h = sg.state(index=K), sg.state(index=M), sg.state(2, index=K), sg.state()

    last.init = (shift + 1) % K
    last.next = sg.argmax(y + T[last] * h)
    code.next = (A * code + C + kind) % M
    recent.next = sg.concat(last.next, recent[0])
    before = sg.where(sg.time > 0, path[sg.time - 1], 0)
    row = E[kind - kind // 2, sg.arange(K) * 2 + shift]
    h.next = sg.tanh(h / 2 + T[last, last.next] + season[(sg.time - 7) % 4] * before + sg.sum(row * y))
    drawn = sg.output((code.next - 2**30) // -7)
    marks = sg.output(sg.one_hot(sg.argmin(y), K))
    columns = E[:, sg.Min(sg.sum(y > 0), 1)][sg.zeros(3)[ORDER] + ORDER] + season[code.next % 4]
    loss = (h.next - path[sg.time]) ** 2 + sg.sum(T[recent] ** 2) + columns[0] * columns[-1] + marks @ T[0]


def decoded(params, y, kind, shift, time=0, last=None, code=0, recent=(0, 0), h=0.0):
    """The loss, the outputs and the final state of one example."""
    path, season, T, E = (np.asarray(params[name], float) for name in ("path", "season", "T", "E"))
    count, total, drawn = len(T), 0.0, []
    last, code = (shift + 1) % count if last is None else last, int(code)
    for t, (row, own) in enumerate(zip(y, kind.tolist(), strict=True), time):
        new, code = int(np.argmax(row + T[last] * h)), (A * code + C + own) % M
        before = path[t - 1] if t > 0 else 0
        h = np.tanh(h / 2 + T[last, new] + season[(t - 7) % 4] * before + E[own - own // 2, shift::2] @ row)
        columns = E[ORDER, min(np.sum(row > 0), 1)] + season[code % 4]
        total += (h - path[t]) ** 2 + np.sum(T[list(recent)] ** 2) + columns[0] * columns[-1] + T[0, row.argmin()]
        drawn.append((code - 2**30) // -7)
        last, recent = new, (new, recent[0])
    return total, drawn, {"last": last, "code": code, "recent": recent}


def decoder_arguments(batch, steps, count=3):
    rng = np.random.default_rng(0)
    shapes = {"path": steps + 2, "season": 4, "T": (count, count), "E": (3, 2 * count)}
    params = {name: rng.normal(size=shape).astype(np.float32) / 2 for name, shape in shapes.items()}
    y, kind = rng.normal(size=(batch, steps, count)).astype(np.float32), rng.integers(3, size=(batch, steps))
    return params, {"y": y, "kind": kind, "shift": rng.integers(2, size=batch)}


def slopes(function, params, step=1e-6):
    found = {}
    for name, value in params.items():
        units = np.eye(value.size).reshape(-1, *value.shape) * step
        gaps = [function(params | {name: value + unit}) - function(params | {name: value - unit}) for unit in units]
        found[name] = np.reshape(gaps, value.shape) / (2 * step)
    return found


LAYOUTS = [("numpy", "", "float32"), ("numba", "entries", "float32"), ("numba", "rows", "float32")]
LAYOUTS += [("numba", "steps", "float32")]
LAYOUTS += [pytest.param(*case[:2], "float64", marks=pytest.mark.slow) for case in LAYOUTS]


@pytest.mark.parametrize(("backend", "layout", "dtype"), LAYOUTS)
def test_a_decoder_agrees_with_plain_python(backend, layout, dtype):
    module = held_to(built(Decoder, backend, dtype), layout)
    (params, inputs), lengths = decoder_arguments(5, 9), [9, 0, 4, 9, 1]
    state = {"time": np.array([0, 1, 7, 2, 10]), "code": np.array([0, 1, M - 1, 2**24 + 1, 5])}

    def each(params):
        rows = zip(*inputs.values(), lengths, *state.values(), strict=True)
        return [decoded(params, y[:n], kind[:n], shift, time, code=code) for y, kind, shift, n, time, code in rows]

    result = module.gradient(params, **inputs, lengths=lengths, state=state)
    expected, tolerance = each(params), 1e-4 if dtype == "float32" else 1e-6
    assert result.loss == pytest.approx(sum(row[0] for row in expected), tolerance)
    for name, slope in slopes(lambda moved: sum(row[0] for row in each(moved)), params).items():
        np.testing.assert_allclose(result.grad[name], slope, tolerance, tolerance, err_msg=name)
    for name in expected[0][2]:
        np.testing.assert_array_equal(result.state[name], [row[2][name] for row in expected], strict=True)

    outputs = module.forward(params, **inputs, lengths=lengths, state=state).outputs
    assert (outputs["drawn"].dtype, outputs["marks"].dtype) == (np.int64, dtype)
    assert [row[:n].tolist() for row, n in zip(outputs["drawn"], lengths, strict=True)] == [row[1] for row in expected]

    with pytest.raises(ValueError, match=r"an index of path is outside range\(N\)"):
        module.gradient(params, **inputs, lengths=lengths, state=state | {"time": state["time"] + 1})
    with pytest.raises(ValueError, match="an index of path"):
        module.gradient(params, **inputs, lengths=lengths, state=state | {"time": state["time"] - 1})
