"""A user's names and text reach the generated module without colliding with it."""

import numpy as np
import pytest
from modules import built, imported

import symgrad as sg

#: Each set names a size, two parameters, a series, a state, a line and an output.
NAMES = {
    "python": ("len", "np", "range", "self", "print", "float", "zip"),
    "loops": ("j", "p", "kernel", "group", "block", "step", "real"),
    "temporaries": ("t1", "d_t1", "x0", "t2", "t", "carry_t", "t_next"),
    "functions": ("tanh", "where", "exp", "inputs", "forward", "SHARED", "gradient"),
    "keywords": ("E", "lambda_", "_lambda", "lambda__", "lamda", "class_", "_"),
    "greek": ("Δ", "λ", "σ2", "ϑ", "δλ", "λδλ", "ŷ"),
    "keys": ("N", "time", "weight", "given", "order", "sums", "steps"),
}
SOURCE = """
import symgrad as sg

class Named(sg.Model):
    {0} = sg.size()
    {1}, {2}, {3}, {4} = sg.param({0}, {0}), sg.param({0}), sg.series({0}), sg.state({0})
    {5} = {1} @ {4} + {2} * {3}
    {4}.next = sg.tanh({5})
    {6} = sg.output({4}.next * {5})
    loss = sg.sum({6})
"""


def results_with(names, backend):
    """The loss, the final state and the gradients. Python's own spelling of each name is read back from the class."""
    exec(SOURCE.format(*names), namespace := {})
    size, matrix, vector, series, state, *_ = (name for name in vars(namespace["Named"]) if not name.startswith("__"))
    module = built(namespace["Named"], backend)
    params = module.init(**{size: 3}, seed=0) | {vector: [1, 2, 3]}
    result = module.gradient(params, **{series: np.eye(3)}, wrt=(matrix, vector, series, state))
    return np.concatenate([result.loss, result.state[state], *result.grad.values()], axis=None)


@pytest.mark.parametrize("kind", NAMES)
def test_names_that_collide_with_generated_ones(backend, kind):
    plain = results_with(("N", "W", "b", "x", "h", "z", "y"), "numpy")
    np.testing.assert_allclose(results_with(NAMES[kind], backend), plain, rtol=1e-12, atol=1e-15)


def test_the_users_names_reach_the_kernels(backend, tmp_path):
    class Leaky(sg.Model):
        leak, x, level = sg.param(), sg.series(), sg.state()
        inflow = sg.tanh(leak * x)
        level.next = inflow * level + inflow
        loss = level.next**2

    kernels = sg.generate(Leaky, tmp_path, backend).read_text(encoding="utf-8").partition("# The kernels")[2]
    assert "inflow = " in kernels.partition("# Support code")[0]


def test_a_docstring_stays_text(backend, tmp_path):
    text = 'Holds """, \'\'\', {{ 1 + 1 }}, {% raw %}, <b>, a_b, \\N{x}, \\u12 and ends in \\"'

    class Quoted(sg.Model):
        __doc__ = text
        a = sg.param()
        loss = a

    assert text in imported(sg.generate(Quoted, tmp_path, backend)).__doc__


@pytest.mark.parametrize(
    ("name", "file"), [("LSTM", "lstm"), ("LocalLevel", "local_level"), ("GRUCell", "gru_cell"), ("Lambda", "lambda_")]
)
def test_the_file_is_named_after_the_class(tmp_path, name, file):
    exec(f"class {name}(sg.Model):\n    a = sg.param()\n    loss = a", namespace := {"sg": sg})
    assert sg.generate(namespace[name], tmp_path, "numpy") == tmp_path / f"{file}.py"
