"""Integer values and computed indices, against loops over Python's own ints."""

import time

import numpy as np
import pytest
import sympy as sp
from modules import built, held_to

import symgrad as sg
from symgrad.checking import check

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


def decoded(params, y, kind, shift, start=0, last=None, code=0, recent=(0, 0), h=0.0):
    """The loss, the outputs and the final state of one example."""
    path, season, T, E = (np.asarray(params[name], float) for name in ("path", "season", "T", "E"))
    count, total, drawn = len(T), 0.0, []
    last, code = (shift + 1) % count if last is None else last, int(code)
    for t, (row, own) in enumerate(zip(y, kind.tolist(), strict=True), start):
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


QUICK = [("numpy", "", "float32"), ("numba", "entries", "float32"), ("numba", "steps", "float32")]
SLOW = [("numba", "rows", "float32"), ("numba", "rows", "float64"), *((*case[:2], "float64") for case in QUICK)]
LAYOUTS = [*QUICK, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)]


@pytest.mark.parametrize(("backend", "layout", "dtype"), LAYOUTS)
def test_a_decoder_agrees_with_plain_python(backend, layout, dtype):
    module = held_to(built(Decoder, backend, dtype), layout)
    (params, inputs), lengths = decoder_arguments(5, 9), [9, 0, 4, 9, 1]
    state = {"time": np.array([0, 1, 7, 2, 10]), "code": np.array([0, 1, M - 1, 2**24 + 1, 5])}

    def each(params):
        rows = zip(*inputs.values(), lengths, *state.values(), strict=True)
        return [decoded(params, y[:n], kind[:n], shift, t, code=code) for y, kind, shift, n, t, code in rows]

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


def test_a_decoder_resumes_in_every_entry_point():
    module, (params, inputs) = built(Decoder, "numpy", "float32"), decoder_arguments(2, 6)
    first, second = ({**inputs, **{name: inputs[name][:, part] for name in ("y", "kind")}} for part in np.s_[:3, 3:])
    whole, state = module.gradient(params, **inputs), module.forward(params, **first).state
    later = module.gradient(params, **second, state={name: value.tolist() for name, value in state.items()})
    for name in ("last", "code", "recent", "time"):
        np.testing.assert_array_equal(later.state[name], whole.state[name], strict=True)
    each = module.gradient(params, **inputs, per_example=True).grad
    pulled = module.vjp(params, **inputs)[1]({"loss": 1, "drawn": np.ones((2, 6))})
    for name, slope in whole.grad.items():
        np.testing.assert_allclose([each[name].sum(0), pulled[name]], [slope, slope], atol=1e-5)
    fit = sg.fit(module, params, [first, second], epochs=1, rate=1e-12, carry_state=True, progress=False)
    assert np.mean(fit.losses) == pytest.approx(whole.loss / 12, 1e-5)

    short = params | {"path": params["path"][:5]}
    for call in (module.forward, module.gradient, module.vjp, module.hessian):
        with pytest.raises(ValueError, match=r"line \d+, in `loss`: an index of path"):
            call(short, **inputs)
    for state in [{"last": 3}, {"last": -1}, {"recent": [0, 0.5]}, {"code": np.array([0, M])}]:
        with pytest.raises(ValueError, match=rf"state\['{next(iter(state))}'\] must hold whole numbers in range"):
            module.forward(params, **inputs, state=state)
    with pytest.raises(ValueError, match=r"state\['time'\] must hold whole numbers"):
        module.forward(params, **inputs, state={"time": 0.5})
    with pytest.raises(ValueError, match="wrt names 'last'"):
        module.gradient(params, **inputs, wrt="last")


class Arithmetic(sg.Model):
    i, j, big, x = sg.data(index=15), sg.data(index=9), sg.data(index=2**31), sg.data(2, 3)
    a, b = i - 7, j - 4
    quotient, rest = sg.output(sg.where(b == 0, 99, a // b)), sg.output(sg.where(b != 0, a % b, 99))
    extremes = sg.output((sg.Max(a, b) * sg.Min(a, 2) - abs(b) + a**2) // 1)
    hashed = sg.output(sg.sum(big * (sg.arange(3) + 2**29 + 1) * np.array([1, -2, 1])[[0, 1, 0]] + 2**53 + 1) % M)
    is_next = sg.output(big * big + 1 > big * big)
    gap = sg.output((big + 1) * big - big * big)
    places = sg.output(sg.concat(sg.argmax(x), sg.argmax(x, axis=0), sg.argmin(x, -1, keepdims=True)[:, 0]))
    counts = sg.output(sg.cumsum(sg.pad(sg.sum(x > 0, axis=0), 1)) % 5)


def test_arithmetic_is_pythons_own_in_float32(backend):
    i, j = np.indices((15, 9)).reshape(2, -1)
    rng = np.random.default_rng(0)
    big, x = rng.integers(2**30, 2**31, len(i)), rng.choice([-np.inf, -1, 0, 1, 1, np.inf, np.nan], (len(i), 2, 3))
    outputs = built(Arithmetic, backend, "float32").forward({}, i=i, j=j, big=big, x=x).outputs
    pairs = list(zip((i - 7).tolist(), (j - 4).tolist(), strict=True))
    assert outputs["quotient"].tolist() == [a // b if b else 99 for a, b in pairs]
    assert outputs["rest"].tolist() == [a % b if b else 99 for a, b in pairs]
    assert outputs["extremes"].tolist() == [max(a, b) * min(a, 2) - abs(b) + a**2 for a, b in pairs]
    assert outputs["hashed"].tolist() == [3 * (2**53 + 1) % M] * len(i)
    assert outputs["is_next"].all() and (outputs["gap"] == big.astype(np.float32)).all()
    places = [x.reshape(-1, 6).argmax(1)[:, None], x.argmax(1), x.argmin(2)]
    np.testing.assert_array_equal(outputs["places"], np.hstack(places), strict=True)
    np.testing.assert_array_equal(outputs["counts"], np.pad((x > 0).sum(1), [(0, 0), (1, 1)]).cumsum(1) % 5)


class Clock(sg.Model):
    season = sg.param(12)
    phase = sg.output(sg.time * sg.time % 7)
    loss = season[sg.time % 12] * (sg.time - 10**9)


def test_the_clock_is_exact_from_any_start_until_int64_would_wrap(backend):
    module, params, start = built(Clock, backend, "float32"), {"season": np.zeros(12)}, 10**9 + 1
    assert (
        module.gradient(params, steps=3, state={"time": start}).grad["season"].tolist() == [0] * 5 + [1, 2, 3] + [0] * 4
    )
    result = module.forward(params, steps=3, state={"time": -start})
    assert result.outputs["phase"].tolist() == [t * t % 7 for t in range(-start, 3 - start)]
    with pytest.raises(
        ValueError, match=r"line \d+, in `phase`: an integer here can reach \d+, which is more than int64"
    ):
        module.forward(params, steps=3, state={"time": 2**32})


class Faults(sg.Model):
    a, b, W = sg.param(3), sg.param(3), sg.param(3, 2)
    i, n, tag, starts, k = sg.data(index=9), sg.data(index=3), sg.data(index=4), sg.data(2, index=9), sg.state(index=4)
    origin = sg.data(index=9)
    k.init, k.next = origin // 2, k + n // n
    doubled = 2 * b
    kept = sg.output(sg.where(starts[:, None] < 4, sg.softmax(W[starts - 1] @ W.T), 0))
    loss = a[i - 2] + doubled[tag - 1] + sg.one_hot(i - 3, 1)[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"i": 1}, r"an index of a is outside range\(3\)"),
        ({"i": 4}, r"`loss`: an index is outside range\(1\)"),
        ({"tag": 0}, "an index of doubled"),
        ({"starts": [0, 8]}, "an index of W"),
        ({"n": 0}, "`k.next`: this divides an integer by 0"),
        ({"steps": 3}, r"`k.next`: the state k is outside range\(4\)"),
        ({"origin": 8}, "`k.init`: the state k"),
    ],
)
def test_a_fault_is_named_unless_it_is_discarded(change, words):
    module, valid = built(Faults, "numpy"), {"i": 3, "origin": 3, "n": 1, "tag": 1, "starts": [1, 8], "steps": 2}
    params = module.init(seed=0)
    assert np.isfinite(module.gradient(params, **valid).loss)
    with pytest.raises(ValueError, match=words):
        module.gradient(params, **valid | change)


def test_an_index_is_not_held_against_a_call_that_does_not_need_it():
    module = built(Faults, "numpy")
    result = module.forward(module.init(seed=0), i=8, origin=8, n=1, starts=[1, 8], steps=2, state={"k": 0})
    assert (result.loss, result.state["k"]) == (None, 2)


def test_an_index_that_is_sure_to_fit_is_not_checked():
    class Sure(sg.Model):
        N = sg.size()
        x, A, i, flat = sg.param(2 * N), sg.param(N, 3), sg.data(index=2), sg.series(index=3 * N)
        loss = sg.sum(x[sg.arange(N) * 2 + i]) + A[flat // 3, flat % 3] + A[sg.time % N, sg.argmax(A[0])]
        loss += x[sg.Min(sg.Max(sg.time - 3, 0), N)] + x[sg.sum(A[:, 0] > 0)] + x[flat // N % 2]

    assert built(Sure, "numpy").DESCRIPTION.checks == {}


class Path(sg.Model):
    N = sg.size()
    path, y = sg.param(2, N), sg.series()
    loss = (y - path[0, sg.time]) ** 2 + sg.sum(path[:, sg.time] ** 2) + path[sg.time % 2, sg.time]


def test_the_gradient_of_a_lookup_costs_the_entries_touched(backend):
    """A one-hot for each step would hold 10**11 numbers."""
    steps, module = 200_000, built(Path, backend, "float32")
    path, y = np.ones((2, steps), np.float32), np.zeros(steps, np.float32)
    started, grad = time.process_time(), module.gradient({"path": path}, y=y).grad["path"]
    assert time.process_time() - started < 20
    np.testing.assert_array_equal(grad, np.tile([[5, 4], [2, 3]], steps // 2))


@pytest.mark.parametrize("model", [Path, Clock])
def test_check_finds_points_at_which_the_indices_are_in_range(model):
    assert check(model, backend="numpy", dtype="float32").passed


def test_derive_prints_them():
    text = str(sg.derive(Decoder))
    for part in ["argmax(y[t] + ", f"{A}·code[t-1]", f", {M})", "season[mod(", "floor(kind[t] / 2)"]:
        assert part in text


def test_checked_indices_are_verified_in_shortened_axes():
    class Long(sg.Model):
        W, path, i = sg.param(60, 60), sg.param(5000), sg.series(index=9000)
        loss = sg.where(i + sg.time < 5000, path[i + sg.time], 0) * sg.sum(sg.sin(W[sg.argmax(W[0]) + i % 2 - 1]))

    assert "with long axes shortened" in built(Long, "numpy").__doc__


def test_an_example_with_no_steps_is_checked_only_for_what_it_returns():
    j = sp.Symbol("j", integer=True)

    class Empty(sg.Model):
        w, i, k = sg.param(3), sg.data(index=9), sg.state(index=3)
        k.init, k.next = i - 1, k
        last = sg.output(w[sg.steps - 1] * sg.time)
        loss = sp.Sum(w[(k + j) % 3 // 2], (j, 0, 1))

    module, params = built(Empty, "numpy"), {"w": [1, 2, 4]}
    assert module.forward(params, i=[2, 3], lengths=[1, 0]).loss == 3
    with pytest.raises(ValueError, match="the state k"):
        module.forward(params, i=[2, 0], lengths=[1, 0])


def test_the_search_for_a_branch_keeps_the_clock_whole():
    """A clock of 41.6 would round to a place past the end, and this index has no guard."""

    class Late(sg.Model):
        season = sg.param(2)
        loss = season[sg.time % 2] * sg.where((sg.time > 40) & (sg.time < 42), 2, 1) + sg.where(sg.time > 77, 1, 0)

    assert built(Late, "numpy").forward({"season": [1, 10]}, steps=2, state={"time": 40}).loss == 21
