"""What may be an index, what indexing by several means, and the refusals."""

import numpy as np
import pytest
from modules import built

import symgrad as sg

KEYS = [
    "i, j",
    ":, i",
    "i, :, v",
    "0, :, v",
    ":, v, v[::-1]",
    "v[:, None], v",
    "..., m + 1",
    "v, None, 1 - i",
    "[1, -1], :, j + 2",
    "m, 1:, v",
]


def test_indices_mean_what_they_do_in_numpy():
    class Keys(sg.Model):
        x, i, j = sg.param(2, 3, 4), sg.data(index=2), sg.data(index=2)
        v, m = sg.data(2, index=2), sg.data(3, 2, index=2)
        for k, key in enumerate(KEYS):
            vars()[f"y{k}"] = sg.output(eval(f"x[{key}]"))

    rng = np.random.default_rng(0)
    x, inputs = rng.normal(size=(2, 3, 4)), {"i": 1, "j": 0, "v": np.array([1, 0]), "m": rng.integers(2, size=(3, 2))}
    (result, pullback), total = built(Keys, "numpy").vjp({"x": x}, **inputs), np.zeros_like(x)
    cotangents = {name: rng.normal(size=value.shape) for name, value in result.outputs.items()}
    for k, key in enumerate(KEYS):
        index = eval(f"np.s_[{key}]", {"np": np}, inputs)
        np.testing.assert_array_equal(result.outputs[f"y{k}"], x[index], key, strict=True)
        np.add.at(total, index, cotangents[f"y{k}"])
    np.testing.assert_allclose(pullback(cotangents)["x"], total)


def model_of(lines):
    names = {"sg": sg, "np": np}
    head = "w, y, i, k = sg.param(3), sg.series(), sg.data(index=2**40), sg.state(index=3)"
    lines = [head, *lines.split("; "), *([] if "k." in lines else ["k.next = k"])]
    exec("\n    ".join(["class Model(sg.Model):", *lines]), names)
    return names["Model"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("loss = w[y]", "must be an integer"),
        ("loss = w[k / 2]", "must be an integer"),
        ("loss = w[1.0]", "must be an integer"),
        ("loss = sg.sum(w[w > 0])", "a condition cannot index"),
        ("loss = y // 2", "sg.floor"),
        ("loss = k % 1.5", "sg.floor"),
        ("loss = k % 0", "by 0"),
        ("loss = w @ sg.one_hot(y, 3)", "takes an integer"),
        ("loss = sg.argmax(w, axis=1)", r"\(3,\) has no axis 1"),
        ("k.next = y", "holds integers"),
        ("k.d = sg.dt", "holds integers"),
        ("x = sg.state(); x.d = w[sg.time] * sg.dt; loss = x.final", "real number in continuous time"),
        ("x = sg.state(); x.d = (sg.time % 2) * sg.dt; loss = x.final", "real number in continuous time"),
        ("square = i * i; loss = w[square % 3]", "`square`: an integer here can reach 1208925819612430151450625"),
        ("loss = w[sg.first(i * 2**20) % 3]", "`first` takes it through floats"),
        ("N = sg.size(); v = sg.param(N, init=sg.arange(3)[sg.arange(N)]); loss = v[0]", "sure to lie in its axis"),
    ],
)
def test_a_mistake_is_refused(lines, words):
    with pytest.raises(sg.ModelError, match=words):
        sg.compile(model_of(lines), backend="numpy")


def test_a_starting_value_may_hold_integer_arithmetic():
    class Start(sg.Model):
        N = sg.size()
        w = sg.param(N, init=sg.concat(0.5, -1)[sg.arange(N) % 2] * (sg.arange(N) // 2 + np.array([0])))
        loss = sg.sum(w**2)

    assert built(Start, "numpy").init(N=5)["w"].tolist() == [0, 0, 0.5, -1, 1]
