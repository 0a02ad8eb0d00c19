"""Each recipe that a refusal offers computes the function that it stands in for."""

import numpy as np
import pytest
import scipy.special
import sympy
import torch
from modules import built

import symgrad as sg
from symgrad.language.spellings import LOGARITHMS, RECIPES

X, Y, SQUARE = np.array([0.3, 0.9, 0.6]), np.array([0.1, 1.2, 0.5]), np.array([[2, 1, 0], [1, 3, 1], [0, 1, 4.0]])
#: Where NumPy and SciPy have no function of the recipe's first name, or one that takes other arguments.
OTHERS = {
    "concatenate": lambda x, y: np.concatenate([x, y]),
    "stack": lambda x, y: np.stack([x, y]),
    "where": np.maximum,
    "solve": lambda x, A: np.linalg.solve(A, x),
    "clip": lambda x: np.clip(x, -1, 1),
    "factorial": scipy.special.factorial,
    "binomial": scipy.special.binom,
    "detach": lambda x: x,
    "pi": lambda: np.pi,
    **{
        name: lambda x, name=name: getattr(torch.nn.functional, name)(torch.tensor(x)).numpy()
        for name in ("gelu", "silu", "leaky_relu")
    },
    **{
        name: lambda x, name=name: [float(getattr(sympy, name)(entry)) for entry in x]
        for name in ("sec", "csc", "cot", "sech", "coth")
    },
}


class Recipes(sg.Model):
    x, y, A = sg.data(3), sg.data(3), sg.data(3, 3)
    for recipe, names in RECIPES.items():
        vars()[f"as_{names.split()[0]}"] = sg.output(eval(recipe))


@pytest.mark.parametrize(("recipe", "name"), [(recipe, names.split()[0]) for recipe, names in RECIPES.items()])
def test_a_recipe_computes_what_it_replaces(recipe, name):
    x = X + 1 if name == "acosh" else X - 0.5 if name in ("abs", "leaky_relu") else 4 * X - 2.5 if name == "clip" else X
    inputs = {"x": x, "y": Y, "A": SQUARE if name == "cholesky" else SQUARE + np.eye(3, k=2)}
    found = (getattr(library, name) for library in (np, np.linalg, scipy.special) if hasattr(library, name))
    read = compile(recipe, name, "eval").co_names
    wanted = (OTHERS.get(name) or next(found))(*(value for key, value in inputs.items() if key in read))
    with np.errstate(invalid="ignore"):
        got = built(Recipes, "numpy").forward({}, **inputs).outputs[f"as_{name}"]
    np.testing.assert_allclose(np.exp(got) if name in LOGARITHMS else got, wanted, rtol=1e-12)


@pytest.mark.parametrize(("name", "words"), [("min", "-sg.max"), ("softmx", "`sg.softmax`"), ("fft", "language.md")])
def test_a_name_that_symgrad_lacks_says_what_to_write(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(sg, name)
