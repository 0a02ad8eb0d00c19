"""A sample of every kind of model on ARM. `make arm` sets up an emulated Python, and names it in ARM_PYTHON.

Emulation slows Python twentyfold, so all but one of the modules are generated here, and compiled and run there.
"""

import os

import numpy as np
import pytest
import sympy as sp
from harness import elsewhere
from harness.forks import sweep
from harness.trials import TOLERANCES, differences
from modules import built
from support.layouts.test_guard_pages import CASES, path_of

import symgrad as sg
from symgrad.models.lstm import LSTM

pytestmark = [pytest.mark.slow, pytest.mark.skipif("ARM_PYTHON" not in os.environ, reason="run by `make arm`")]


@pytest.fixture(scope="module")
def on_arm():
    python = elsewhere.Elsewhere(os.environ["ARM_PYTHON"])
    assert python(elsewhere.machine) == "aarch64"
    yield python
    python.close()


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("float32", "LSTM-entries-gradient-inputs-ragged-checkpointed"),
        ("float64", "Timeless-team-pullback-inputs-mixed"),
        ("float64", "Garch-steps-gradient"),
        ("float64", "Filter-stretches-gradient"),
        ("float32", "Filter-rows-per_example-inputs-ragged"),
        ("float64", "Timeless-directions-hessian"),
        ("float64", "Factored-entries-gradient"),
        ("float32", "Tensors-entries-gradient"),
        ("float64", "Indexed-rows-gradient"),
        ("float32", "Relay-entries-gradient"),
        ("float32", "Causal-entries-gradient"),
        ("float32", "Correlated-entries-gradient"),
        ("float64", "Choosing-rows-gradient"),
        ("float64", "IntegratedScalar-rows-gradient-inputs"),
        ("float32", "Reverting-rows-gradient-stderr"),
        ("float64", "Held-rows-gradient"),
    ],
)
def test_kernels_stay_inside_their_arrays_and_agree_with_numpy(on_arm, dtype, name):
    model, words, ranges = CASES[name]
    paths = path_of(model, "numba", dtype, words), path_of(model, "numpy", "float64", words)
    # Emulated arithmetic is slow, and ARM's vectors and tiles are short.
    short = {size: (least, min(most, 33)) for size, (least, most) in ranges.items()}
    assert on_arm(sweep, ["host"], *paths, words, short, 0.06)["host"]


class Functions(sg.Model):
    N = sg.size()
    x = sg.param(N)
    u = sg.sigmoid(x)
    loss = sg.sum(sg.sin(9 * x) + sg.cos(x) * sg.erf(x) + sp.loggamma(sg.exp(x)) + sg.erfinv(u) + sp.atan(x) * u**x)


class Calibration(sg.Model):
    s, x, dW = sg.param(), sg.state(), sg.wiener()
    x.init = 1
    x.d = s * x * dW
    loss = (sg.mean_over_samples(sg.softplus(x.final - 1)) - 0.5) ** 2


class Cycle(sg.Model):
    a, hares, lynxes = sg.param(), sg.state(), sg.state()
    hares.init, lynxes.init = 3, 1
    hares.d, lynxes.d = (a - lynxes) * hares * sg.dt, (hares - 1) * lynxes * sg.dt
    loss = hares.final


PATHS = {"duration": 1, "steps": 16, "samples": 256, "seed": 0}


@pytest.mark.parametrize(
    ("model", "dtype", "params", "inputs"),
    [
        (Functions, "float32", {"x": np.linspace(-4, 4, 37)}, {}),
        (Functions, "float64", {"x": np.linspace(-4, 4, 37)}, {}),
        (Calibration, "float64", {"s": 0.4}, PATHS | {"sampler": "sobol"}),
        (Cycle, "float64", {"a": 1.2}, {"times": [0, 0.5, 3], "tolerance": 1e-12}),
    ],
)
def test_gradients_are_those_of_this_machine(on_arm, model, dtype, params, inputs):
    arguments = built(model, "numba", dtype).__file__, params, inputs
    assert not differences(on_arm(elsewhere.gradient, *arguments), elsewhere.gradient(*arguments), TOLERANCES[dtype])


def test_training_where_bfloat16_falls_back_to_float32(on_arm):
    asking, plain = sg.compile(LSTM, dtype="float32", products="bfloat16"), built(LSTM, "numba", "float32")
    assert not differences(on_arm(elsewhere.training, asking.__file__), elsewhere.training(plain.__file__), 1e-4)


@pytest.mark.parametrize("use", [elsewhere.from_equations_to_estimates, elsewhere.density])
def test_whole_uses_give_what_they_do_on_this_machine(on_arm, use):
    assert not differences(on_arm(use), use(), 1e-6)
