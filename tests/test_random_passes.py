"""Random models of passes, clocks, lags and stacks on ragged batches, against a reference in plain NumPy."""

import numpy as np
import pytest
from modules import imported
from random_models import model_of
from random_passes import WIDTH, Passes

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.checking import Checker, compare
from symgrad.codegen.files import fingerprint_of, write_module
from symgrad.generation import source_text
from symgrad.ir import INPUT, Interpreter, Point
from symgrad.ir.lengths import own_steps
from symgrad.proofs.numerical.floats import Floats

LENGTHS = {"time": (7, 1, 4, 7, 2), "source": (3, 6, 1, 2, 6), "target": (2, 2, 8, 5, 1)}
STEP = 1e-30


def assert_agrees(passes, run):
    """`run` gives the loss, the output and the gradients."""
    lengths, text = {clock: LENGTHS[clock] for clock in passes.clocks}, "\n".join(passes.body)
    params, arrays = passes.inputs(lengths)
    loss, shown, gradients = run(params, arrays, lengths)
    true_loss, true_shown = passes.reference(params, arrays, lengths)
    np.testing.assert_allclose(loss, true_loss, 1e-10, err_msg=text)
    for got, want in zip(shown, true_shown, strict=True):
        np.testing.assert_allclose(got, np.pad(want, [(0, len(got) - len(want)), (0, 0)]), 1e-10, 1e-12, err_msg=text)
    for name in (*params, *passes.series):
        direction = np.random.default_rng(1).normal(size=gradients[name].shape)
        moved = [own | {name: own[name] + STEP * 1j * direction} if name in own else own for own in (params, arrays)]
        slope = np.imag(passes.reference(*moved, lengths)[0]) / STEP
        np.testing.assert_allclose(np.sum(gradients[name] * direction), slope, 1e-8, 1e-11, err_msg=f"{name}\n{text}")


@pytest.mark.parametrize("seed", range(24))
def test_the_derived_equations(seed):
    passes = Passes(seed)
    model = model_of(passes.body).__specification__
    entry_points = derive_entry_points(model).entry_points
    both = entry_points["gradient"]
    both = both.with_results(both.results | entry_points["forward"].results)

    def run(params, arrays, lengths):
        sizes = dict.fromkeys(model.sizes, WIDTH) | {own_steps(c): max(lengths[c]) for c in model.stacked_clocks}
        point = Point(sizes, LENGTHS["time"], {}, on_clocks=lengths)
        starts = {node.leaf.key: np.zeros(point.array_shape(node)) for node in both.order() if node.op is INPUT}
        evaluation = Interpreter(both, Floats).run(point.with_inputs(starts | params | arrays))
        found = {key: evaluation.array(node) for key, node in both.results.items() if not key.startswith("grad:")}
        slopes = {
            name: evaluation.array(both.results[f"grad:{name}"], model.leaves[name].level)
            for name in (*params, *passes.series)
        }
        return found["loss"], found["output:shown"], slopes

    assert_agrees(passes, run)


CASES = [
    *((seed, "arrays") for seed in range(101, 104)),
    *(
        pytest.param(seed, layout, marks=pytest.mark.slow)
        for seed in range(104, 140)
        for layout in ("arrays", "lanes", "wide")
    ),
]


@pytest.mark.parametrize(("seed", "layout"), CASES)
def test_the_modules(seed, layout, tmp_path):
    passes = Passes(seed, 5, has_stacks=layout != "lanes")
    model = model_of(passes.body)
    text = source_text(model, "numpy" if layout == "arrays" else "numba", "float64", layouts=(layout,))
    module = imported(write_module(tmp_path / f"random_{fingerprint_of(text)}.py", text))

    def run(params, arrays, lengths):
        result = module.gradient(params, **arrays, lengths=lengths, wrt=(*params, *passes.series))
        return result.loss, module.forward(params, **arrays, lengths=lengths).outputs["shown"], result.grad

    assert_agrees(passes, run)
    if seed % 3 == 0:
        comparisons = compare(module, Checker(model.__specification__, "float64"))
        assert {comparison.status for comparison in comparisons} == {"ok"}, "\n".join(map(str, comparisons))
