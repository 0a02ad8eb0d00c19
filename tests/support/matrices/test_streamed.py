"""Products whose factors are too large for a core's caches take their tiles in another order."""

import numpy as np
import pytest
from modules import built, held_to

import symgrad as sg


class ReadOut(sg.Model):
    K, H = sg.size(), sg.size()
    R, x, label = sg.param(K, H), sg.data(H), sg.data(index=K)
    loss = -sg.log_softmax(R @ x)[label]


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("entries", "float32"),
        *(pytest.param(*own, marks=pytest.mark.slow) for own in [("team", "float32"), ("entries", "float64")]),
    ],
)
@pytest.mark.parametrize(("examples", "words", "hidden"), [(331, 7001, 83), (29, 20_011, 37)])
def test_a_large_read_out(layout, dtype, examples, words, hidden):
    module, rng = held_to(built(ReadOut, dtype=dtype), layout), np.random.default_rng(0)
    R, x = (rng.normal(0, 0.5, (count, hidden)).astype(dtype) for count in (words, examples))
    label, threads = rng.integers(words, size=examples), 2 if layout == "team" else 1
    assert min(R.nbytes, min(examples, 96) * words * R.itemsize) > module.STREAMED_BYTES
    result = module.gradient({"R": R}, x=x, label=label, wrt=("R", "x"), threads=threads)
    slopes = np.exp(x.astype(float) @ R.T)
    slopes /= slopes.sum(1, keepdims=True)
    slopes[np.arange(examples), label] -= 1
    for name, expected in {"R": slopes.T @ x, "x": slopes @ R}.items():
        np.testing.assert_allclose(result.grad[name], expected, atol=100 * np.finfo(dtype).eps)
