"""What a caller may pass for an array, and the errors that name what it may not."""

import re

import numpy as np
import pandas as pd
import pytest
from harness.problems import Layers, wide
from harness.references import assert_close, assert_same_result
from modules import built

import symgrad as sg
from symgrad.models.garch import Garch


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "lists": np.ndarray.tolist,
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "fortran_order": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read_only": read_only,
    "misaligned": misaligned,
    "objects": lambda a: a.astype(object),
    "long_doubles": lambda a: a.astype(np.longdouble),
    "unsigned_indices": lambda a: a.astype(np.uint8) if a.dtype == int else a,
    "uint64_indices": lambda a: a.astype(np.uint64) if a.dtype == int else a,
    "data_frames": lambda a: {1: pd.Series, 2: pd.DataFrame}.get(a.ndim, np.asarray)(a),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array_gives_the_same_result(backend, form):
    module, problem = built(Layers, backend), wide()
    arguments = problem.params, problem.inputs | {"lengths": problem.lengths()}, problem.state
    given, changed = (
        module.gradient(params, **inputs, state=state)
        for params, inputs, state in (arguments, [{k: FORMS[form](v) for k, v in part.items()} for part in arguments])
    )
    assert_same_result(changed, given, 1e-14)


@pytest.mark.parametrize("form", [list, tuple, pd.Series, np.int8, np.float16, lambda y: pd.Series(y, dtype="Int64")])
def test_a_pandas_series_a_list_or_integers_for_a_real_input(backend, form):
    garch, y = built(Garch, backend), [1, -2, 0, 3]
    assert_same_result(garch.gradient(garch.init(), y=form(y)), garch.gradient(garch.init(), y=np.array(y, float)), 0)


def test_a_series_in_a_column_is_refused_unless_lengths_show_a_batch(backend):
    garch, column = built(Garch, backend), np.array([[1.0], [2.0], [3.0]])
    with pytest.raises(ValueError, match=r"y has the shape \(3, 1\).*y\[:, 0\].*lengths="):
        garch.forward(garch.init(), y=column)
    apart = sum(garch.forward(garch.init(), y=row).loss for row in column)
    assert_close(garch.forward(garch.init(), y=column, lengths=[1, 1, 1]).loss, apart)


ONES, INDICES = np.ones((3, 5, 3)), np.zeros((3, 5), int)
#: The arguments that change, and what the message must hold. The batch is 3, the steps 5, D 3, H 11 and K 4.
BAD = {
    "too_few_axes": ({"x": ONES[0, 0]}, ["x", "(batch, steps, D)", "(3,)"]),
    "too_many_axes": ({"x": ONES[None]}, ["x", "(1, 3, 5, 3)"]),
    "wrong_width": ({"x": ONES[..., :2]}, ["x", "D = 3", "(3, 5, 2)"]),
    "wrong_batch": ({"gain": [1, 2]}, ["gain", "2 examples", "3"]),
    "wrong_steps": ({"label": INDICES[:, :4]}, ["label", "4 steps", "5"]),
    "wrong_parameter": ({"S": np.ones((11, 21))}, ["S", "H = 11", "(11, 21)"]),
    "batched_parameter": ({"b": np.ones((3, 11))}, ["b", "(H,)", "(3, 11)"]),
    "index_too_large": ({"token": INDICES + 4}, ["token", "range(4)", "has 4"]),
    "index_negative": ({"token": INDICES - 1}, ["token", "-1"]),
    "index_fractional": ({"token": INDICES + 0.5}, ["token", "0.5"]),
    "index_nan": ({"token": INDICES + np.nan}, ["token", "nan"]),
    "index_wraps_in_int64": ({"token": INDICES.astype(np.uint64) + np.uint64(2**63)}, ["token", "range(4)"]),
    "index_big_endian": ({"token": (INDICES + 2**56).astype(">i8")}, ["token", "range(4)"]),
    "masked": ({"x": np.ma.masked_equal(ONES, 1)}, ["x", "mask"]),
    "masked_rows_in_a_list": ({"x": list(np.ma.masked_equal(ONES, 1))}, ["x", "mask"]),
    "complex": ({"x": ONES * 1j}, ["x", "complex"]),
    "text": ({"gain": ["1", "2", "3"]}, ["gain", "real numbers"]),
    "none": ({"x": None}, ["x", "None"]),
    "unequal_lists": ({"token": [[0], [0, 1], [0]]}, ["token", "lengths="]),
    "misspelt_input": ({"tokens": INDICES}, ["tokens", "token"]),
    "option_of_another_kind_of_model": ({"samples": 5}, ["samples"]),
    "lengths_too_long": ({"lengths": [1, 6, 1]}, ["lengths", "6"]),
    "lengths_negative": ({"lengths": [1, -1, 1]}, ["lengths", "-1"]),
    "lengths_too_few": ({"lengths": [1, 1]}, ["lengths", "2 examples"]),
    "lengths_as_a_mask": ({"lengths": INDICES}, ["lengths", "(3, 5)"]),
    "lengths_as_booleans": ({"lengths": [True, False, True]}, ["lengths", "bool"]),
    "state_unknown": ({"state": {"c": 0}}, ["state", "'c'", "'h'"]),
    "state_not_a_dict": ({"state": np.ones(11)}, ["state", "dict", "ndarray"]),
    "state_wrong_shape": ({"state": {"h": np.ones(10)}}, ["state['h']", "(10,)"]),
    "wrt_unknown": ({"wrt": ("w",)}, ["wrt", "'w'", "W"]),
    "wrt_an_index": ({"wrt": ("token",)}, ["wrt", "'token'"]),
    "wrt_not_names": ({"wrt": 3}, ["wrt", "3"]),
    "steps_disagree": ({"steps": 4}, ["steps", "4", "5"]),
    "threads_zero": ({"threads": 0}, ["threads", "at least 1", "0"]),
    "threads_text": ({"threads": "2"}, ["threads", "'2'"]),
    "threads_a_list": ({"threads": [2]}, ["threads", "[2]"]),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_argument_is_named_before_any_kernel_runs(backend, case, monkeypatch):
    module, problem, (changed, words) = built(Layers, backend), wide(), BAD[case]
    monkeypatch.setattr(module.INTERFACE.engine, "run", lambda *_: pytest.fail("a kernel ran"))
    inputs = problem.inputs | {name: value for name, value in changed.items() if name not in problem.params}
    with pytest.raises((ValueError, TypeError)) as refusal:
        module.gradient(problem.params | changed, **inputs)
    assert [word for word in words if not re.search(rf"(?<!\w){re.escape(word)}", str(refusal.value))] == []


def test_indices_are_checked_again_when_the_shapes_repeat(backend):
    module, problem = built(Layers, backend), wide()
    module.gradient(problem.params, **problem.inputs)
    problem.inputs["token"][2, 4] = 4
    with pytest.raises(ValueError, match=r"token .* at \(2, 4\)"):
        module.gradient(problem.params, **problem.inputs)


def test_missing_arguments_are_named(backend):
    module, problem = built(Layers, backend), wide()
    with pytest.raises(TypeError, match=r"params must be a dict that holds E, and it is a list"):
        module.gradient([], **problem.inputs)
    del problem.inputs["label"]
    with pytest.raises(TypeError, match="needs the input label"):
        module.gradient(problem.params, **problem.inputs)
    del problem.params["S"]
    with pytest.raises(TypeError, match="holds S"):
        module.forward(problem.params, **problem.inputs)


def test_bad_cotangents_and_flat_vectors_are_named(backend):
    module, problem = built(Layers, backend), wide()
    _, pullback = module.vjp(problem.params, **problem.inputs)
    for given, message in [({"z": 1}, "'z'"), ({"y": ONES}, r"y .*\(3, 5, 4\)"), (ONES, "dict")]:
        with pytest.raises((ValueError, TypeError), match=message):
            pullback(given)
    with pytest.raises(ValueError, match=r"x must have the shape \(451,\), and has \(2,\)"):
        module.objective(problem.params, **problem.inputs)([1, 2])


class Settings(sg.Model):
    N = sg.size()
    W, v = sg.param(30, N), sg.param(N)
    a, u = sg.param(init=0.25, lower=0), sg.param(2, init=[1, 2], lower=-1, upper=[3, 4])
    loss = sg.sum(W @ v) + a * sg.sum(u)


def test_init_gives_glorot_matrices_zeros_and_what_was_declared(backend):
    module = built(Settings, backend)
    params, limit = module.init(N=20, seed=1), (6 / 50) ** 0.5
    assert list(params) == ["W", "v", "a", "u"]
    assert -limit < params["W"].min() < -0.95 * limit < 0.95 * limit < params["W"].max() < limit
    assert [params[name].tolist() for name in "vau"] == [[0] * 20, 0.25, [1, 2]]
    assert np.array_equal(module.init(N=20, seed=1)["W"], params["W"])
    assert not np.array_equal(module.init(N=20, seed=2)["W"], params["W"])


@pytest.mark.parametrize(
    ("sizes", "name"),
    [({}, "N"), ({"N": 0}, "N"), ({"N": 1.5}, "N"), ({"N": 2, "M": 2}, "M"), ({"N": 2, "seed": "a"}, "seed")],
)
def test_init_names_a_bad_argument(backend, sizes, name):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        built(Settings, backend).init(**sizes)


def test_bounds_go_to_optimisers_only(backend):
    module = built(Settings, backend)
    params = module.init(N=1) | {"a": -2.0}
    assert module.objective(params).bounds == [(None, None)] * 31 + [(0, None), (-1, 3), (-1, 4)]
    assert module.gradient(params).loss == -6


@pytest.mark.parametrize("option", [{"steps": 3}, {"lengths": [1]}])
def test_a_model_without_time_refuses_the_options_of_time(backend, option):
    module = built(Settings, backend)
    with pytest.raises(TypeError, match=next(iter(option))):
        module.gradient(module.init(N=1), **option)
