"""No stable form is worse than the written one, in its value or its slopes, in either dtype, out to overflow."""

import numpy as np
import pytest
from stable_forms import compositions, computed, derived, faults, precise

import symgrad as sg

#: The forms that docs/language.md lists.
LISTED = [
    *("log(1 + a) + log(1 - b)", "exp(a) - 1", "log(exp(a) - 1)", "log(1 - exp(a))", "1 - (1 - exp(a))"),
    *("b / (1 + exp(a))", "b * exp(a) / (1 + exp(a))", "exp(b) / (1 + exp(a))", "(1 + exp(a)) ** -1"),
    *("log(1 + exp(a))", "log(sigmoid(a))", "log(1 - sigmoid(a))", "log(softplus(a))", "log(cosh(a))"),
    *("log(1 - tanh(a) ** 2)", "1 + erf(a)", "1 - erf(a)", "2 - erfc(a)", "log(erfc(a))", "log(1 - Phi(a))"),
    *("log(Phi(b) - Phi(a))", "log(sigmoid(b) - sigmoid(a))", "log(exp(b) - exp(a))", "log(softmax(v)[0])"),
    *("log(sg.sum(exp(v)))", "(exp(v) / sg.sum(exp(v)))[0]", "log(1 + exp(a) + exp(b))", "exp(a) * a"),
]
WEIGHTED = [
    *("log(u @ exp(v))", "log(A @ exp(v))[0]", "log(exp(v) @ softmax(A))[1]", "log(B @ exp(v))[2]"),
    *("(u * exp(v) / (u @ exp(v)))[0]", "log(w * exp(a) / (w * exp(a) + (1 - w) * exp(b)))"),
    "log(w * exp(a) / (exp(b) - 1))",
    "log(w * cosh(c) / (w * cosh(c) + sigmoid(a)))",
    *("log(exp(a) / (w + exp(b)))", "log(sigmoid(a) ** w * (1 - sigmoid(a)) ** (1 - w))"),
]


@pytest.mark.parametrize("form", [*LISTED, *WEIGHTED, *compositions(seed=0, count=6)])
def test_a_stable_form_is_no_worse(form):
    assert list(faults(form)) == []


@pytest.mark.parametrize("form", WEIGHTED)
def test_nor_with_weights_that_vary_faster_than_the_exponents(form):
    assert list(faults(form, weights=sg.series)) == []


@pytest.mark.parametrize(
    ("form", "inputs"),
    [
        ("log(Phi(b) - Phi(a))", {"a": [20, 45, -46], "b": [21, 46, -45]}),
        ("log((Phi(b) - Phi(a)) / (1 - Phi(c)))", {"a": [20, 45], "b": [21, 46], "c": [19, 44]}),
        ("log((Phi(v)[1:] - Phi(v)[:-1])[1])", {"v": [[0, 45, 46], [-47, -46, -45]]}),
        ("log(sigmoid(b) - sigmoid(a))", {"a": [150, 900, -901], "b": [151, 901, -900]}),
        ("log(A @ exp(v))", {"v": [[80, -50, 0], [900, -800, 0]], "A": [np.eye(3)] * 2}),
        ("log(u @ exp(v))", {"v": [[900, -800, -801]], "u": [[0, 1, 2]]}),
        ("exp(b) / (1 + exp(a))", {"a": [200, 900], "b": [201, 899]}),
        ("log(w * exp(a) / (w * exp(a) + (1 - w) * exp(b)))", {"a": [900, -900], "b": [899, -901], "w": [0.25] * 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_far_beyond_the_range_of_the_written_form(form, inputs, dtype):
    inputs = {name: np.array(array, dtype) for name, array in inputs.items()}
    truth = precise(derived(form, False, sg.series), inputs)
    found = computed(derived(form, True, sg.series), "numpy", dtype, inputs)
    is_held = abs(truth) < np.finfo(dtype).max
    np.testing.assert_allclose(found[is_held], truth[is_held], *[2000 * np.finfo(dtype).eps] * 2)
