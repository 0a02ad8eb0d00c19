"""No examples, no steps, or only examples of length 0 give loss 0 and zero gradients: in any model, by any function."""

import numpy as np
import pytest
from harness.kinds import KINDS
from harness.trials import Trial, arguments_of, outcome
from modules import built

#: The models with a penalty are tested beside their other functions.
NAMES = [name for name in KINDS if name not in ("Layers", "Filter")]
#: Each of the others would compile several kernels for this test alone.
QUICK = ("Reverting", "IntegratedScalar")
MODULES = [
    *((name, "numpy") for name in NAMES),
    *(pytest.param(name, "numba", marks=[] if name in QUICK else [pytest.mark.slow]) for name in NAMES),
]


def empty_calls(model):
    """Sizes, and changes to the keywords."""
    sizes = dict.fromkeys(model.sizes, 3) | {"steps": 4 * model.has_time, "samples": 7, "threads": 2}
    yield sizes | {"batch": 0}, {}
    for batch in (1, 9) if model.has_time else ():
        yield sizes | {"batch": batch, "steps": 0}, {}
        yield sizes | {"batch": batch}, {"lengths": [0] * batch}


@pytest.mark.parametrize(("name", "backend"), MODULES)
def test_nothing_adds_up_to_zero(name, backend):
    module = built(KINDS[name], backend)
    model = module.DESCRIPTION
    entry_points = ["forward", "gradient", "gradient inputs state", "per_example", "pullback inputs", "gradient stderr"]
    for sizes, changes in empty_calls(model):
        for entry_point in [*entry_points, *["hessian"] * ("curvature" in model.entry_points)]:
            got = outcome(module, Trial(entry_point, sizes), **changes)
            sums = {key: value for key, value in got.items() if not key.startswith(("outputs", "state"))}
            assert sums
            assert [key for key, value in sums.items() if np.any(value != 0)] == [], (entry_point, sizes, changes)
        params, keywords = arguments_of(model, Trial("gradient", sizes))
        f = module.objective(params, **keywords | changes)
        loss, slope = f(f.x0)
        assert (loss, slope.tolist()) == (0, [0] * len(f.x0))


def test_an_input_that_no_example_shares_has_zero_gradient(problem, module):
    inputs = {name: value[:0] for name, value in problem.inputs.items()} | {"x": problem.inputs["x"][0]}
    # A block of that size is freed just before, so memory that is not cleared would show.
    np.full(inputs["x"].shape, np.nan)
    assert module.gradient(problem.params, **inputs, wrt="x").grad["x"].tolist() == (0 * abs(inputs["x"])).tolist()
