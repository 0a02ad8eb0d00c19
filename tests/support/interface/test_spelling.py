"""A name that Python normalises works as it was typed, and as Python spells it."""

import pickle

import numpy as np
import pytest
from harness.given import DOORS, Regression, on_numpy

import symgrad as sg

MICRO, MU = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
#: The formatter would normalise these names, as Python does.
SOURCE = f"""
import symgrad as sg

class Typed(sg.Model):
    ℕ = sg.size()
    {MICRO}, ℓ = sg.param(ℕ), sg.param(init=2)
    xₜ, hₜ = sg.series(), sg.state()
    hₜ.next = ℓ * hₜ + sg.sum({MICRO}) * xₜ
    ϕ = sg.output(hₜ.next)
    loss = ϕ**2

class Drawn(sg.Model):
    {MICRO} = sg.param()
    ϵ = sg.normal({MICRO}, std=1)
    loss = ϵ**2
"""
PARAMS, X = {MICRO: [1.0, 2.0], "ℓ": 0.5}, np.array([[1.0, 2.0], [0.0, 1.0]])
NORMAL = {MU: [1.0, 2.0], "l": 0.5}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    path = tmp_path_factory.mktemp("spelling") / "typed.py"
    path.write_text(SOURCE, encoding="utf-8")
    exec(compile(SOURCE, str(path), "exec"), namespace := {})
    return namespace


@pytest.fixture(scope="module")
def typed(models):
    return on_numpy(models["Typed"])


@pytest.mark.parametrize("door", DOORS)
def test_every_door_takes_either_spelling(typed, door):
    got = DOORS[door](typed, PARAMS, {"xₜ": X, "state": {"hₜ": [1, 2]}})
    np.testing.assert_array_equal(got, DOORS[door](typed, NORMAL, {"xt": X, "state": {"ht": [1, 2]}}))


def test_results_have_the_keys_that_were_typed(typed):
    assert list(typed.gradient(PARAMS, xt=X).grad) == list(PARAMS)
    assert list(typed.gradient(NORMAL, xt=X).grad) == list(NORMAL)
    assert list(typed.gradient(NORMAL, xt=X, wrt=("xₜ", "hₜ", MICRO)).grad) == ["xₜ", "hₜ", MICRO]
    assert list(sg.fit(typed, PARAMS, xt=X, progress=False).params) == list(PARAMS)
    f = typed.objective(PARAMS, xt=X)
    assert list(f.unpack(f.x0)) == list(PARAMS)


def test_results_are_found_under_either_spelling(typed):
    result, pullback = typed.vjp({name: np.array(value) for name, value in NORMAL.items()}, xt=X[0])
    assert result.outputs["ϕ"].tolist() == result.outputs["φ"].tolist() == [3, 7.5]
    assert "hₜ" in result.state and result.state.get("hₜ") == 7.5
    assert typed.forward(NORMAL, xt=[0.0], state=result.state).loss == 3.75**2
    grad = pullback({"ϕ": [0, 1]})
    assert grad["ℓ"] == grad["l"] == 3
    with pytest.raises(KeyError):
        grad["λ"]


def test_the_dict_of_init_holds_each_name_once(typed):
    params = typed.init(**{"ℕ": 2})
    assert params["ℓ"] == 2
    params["ℓ"] = 0.25
    params.update({MICRO: [1.0, 2.0]})
    assert params | {"ℓ": 0.5} == NORMAL and params["l"] == 0.25
    assert type(pickle.loads(pickle.dumps(params))) is dict
    assert params.pop("ℓ") == 0.25 and list(params) == [MU]


def test_two_spellings_of_one_name_are_refused(typed):
    with pytest.raises(ValueError, match=r"params has both .*u03bc.*xb5"):
        typed.forward({MU: np.ones(2), "l": 1.0, MICRO: np.zeros(2)}, xt=X)
    with pytest.raises(ValueError, match="both"):
        typed.forward(NORMAL, **{"xt": X, "xₜ": X})


def test_noise_standard_errors_and_fixed_sizes(models):
    result = on_numpy(models["Drawn"]).gradient({MU: 1.0}, noise={"ϵ": [0, 2]}, stderr=True)
    assert (result.loss, result.grad[MICRO], result.stderr[MICRO]) == (5, 4, 2)
    assert sg.compile(models["Typed"], "numpy", sizes={"ℕ": 3}).init()[MICRO].shape == (3,)


def test_other_models_keep_plain_dicts_until_a_call_spells_a_name_otherwise():
    module, x = on_numpy(Regression), [1, 2]
    assert type(module.init()) is type(module.gradient({"w": x, "σ": 1}, x=x, y=1).grad) is dict
    assert module.gradient({"𝑤": x}, x=x, y=1).grad["𝑤"].tolist() == [8, 16]
