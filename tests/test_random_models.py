"""Random models over the whole table of operations, through every back end and schedule.

The chain of references: plain NumPy gives the values of the model as written, generation tests the derived equations
against differences of those, and each module is compared with both, in high precision.
"""

import itertools

import numpy as np
import plain_numpy
import pytest
from modules import imported
from random_indices import IntegerWriter
from random_models import model_of, random_body
from random_passes import Passes
from random_tensors import TensorWriter
from sampled_cases import only

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.checking import CASES, Case, Checker, compare
from symgrad.codegen.files import fingerprint_of, write_module
from symgrad.generation import source_text
from symgrad.ir.graph import INPUT, OPERATIONS, STATE
from symgrad.ir.types import Level
from symgrad.proofs.numerical.precise import evaluate
from symgrad.proofs.numerical.reference import Reference

#: More rows than any vector has lanes, and not a multiple of any.
MANY_ROWS = Case((2, 1, 3) * 6 + (1,), has_state=True)
SEEDS = range(200)


def assert_reads_as_numpy(body):
    model = model_of(body).__specification__
    reference = Reference(derived := derive_entry_points(model), "float64", 2)
    point = reference.point((3,), given=False)
    leaves = {}
    for name, node in model.leaves.items():
        value = np.zeros(point.resolved(node.shape)) if node.op is STATE else point.inputs[name]
        leaves[name] = value[0] if node.op is INPUT and node.level is not Level.CALL else value
    history = plain_numpy.run(body, {size.name: n for size, n in point.sizes.items()}, leaves, 3)
    for key, got in evaluate(derived.written, point).items():
        role, _, name = key.partition(":")
        is_per_step = model.equations.results[key].level is Level.STEP
        values = [names[name].next if role == "final" else names[name or role] for names in history]
        want = np.array(values if is_per_step else values[-1])
        want = want.sum() + history[0].get("penalty", 0) if key == "loss" else want
        np.testing.assert_allclose(got.astype(float).reshape(want.shape), want, 1e-9, 1e-11, err_msg="\n".join(body))


def assert_module_is_right(body, folder, layout, dtype="float64", cases=CASES, smallest=3):
    model = model_of(body)
    text = source_text(model, "numpy" if layout == "arrays" else "numba", dtype, layouts=(layout,))
    module = imported(write_module(folder / f"random_{fingerprint_of(text)}.py", text))
    comparisons = compare(module, Checker(model.__specification__, dtype, cases, smallest))
    failures = [str(comparison) for comparison in comparisons if comparison.status == "FAILED"]
    assert not failures, "\n".join([*failures, *body])
    assert any(comparison.status == "ok" for comparison in comparisons)


def test_the_models_cover_the_table_of_operations():
    others = [*(random_body(seed, writer=TensorWriter) for seed in range(20)), Passes(0, 20).body]
    others.append(["a = sg.param()", "loss = sg.surrogate(sg.sign(a), like=a)"])
    tables = ("graph", "elementwise", "arrays", "products", "softmax", "linalg", "timeline", "running")
    unused = {name for name, op in OPERATIONS.items() if type(op).__module__.endswith(tables)}
    for body in itertools.chain(others, map(random_body, SEEDS)):
        # Draws and their kin are rewritten into these tables' operations, and `sg.time` and `sg.dt` into inputs.
        if unused == {"dt", "time"}:
            break
        derived = derive_entry_points(model_of(body).__specification__)
        unused -= {node.op.name for entry_point in derived.entry_points.values() for node in entry_point.order()}
    assert unused == {"dt", "time"}


@pytest.mark.parametrize("seeds", only([SEEDS[::4]], [SEEDS[k::4] for k in range(4)]), ids=str)
def test_the_language_means_what_numpy_means(seeds):
    for seed in seeds:
        assert_reads_as_numpy(random_body(seed, fixed=seed % 3 == 0))


@pytest.mark.parametrize("seed", only(range(10), range(24)))
def test_numpy(seed, tmp_path):
    dtype = "float32" if seed % 4 == 0 else "float64"
    assert_module_is_right(random_body(seed, fixed=seed % 3 == 0), tmp_path, "arrays", dtype)


@pytest.mark.parametrize(
    ("seed", "dtype"),
    only([(101, "float64"), (102, "float32")], [(101, "float64"), (102, "float32"), (103, "float64")]),
)
def test_numba_with_lanes_across_examples(seed, dtype, tmp_path):
    assert_module_is_right(random_body(seed, True, 6), tmp_path, "lanes", dtype, (MANY_ROWS, CASES[-1]))


@pytest.mark.parametrize(("seed", "dtype"), only([(202, "float32")], [(201, "float64"), (202, "float32")]))
def test_numba_with_lanes_along_vectors(seed, dtype, tmp_path):
    assert_module_is_right(random_body(seed, False, 6), tmp_path, "wide", dtype, CASES[1:2], smallest=9)


@pytest.mark.parametrize(
    ("seed", "layout"),
    [
        *((seed, "arrays") for seed in range(2)),
        *(
            pytest.param(seed, own, marks=pytest.mark.slow)
            for seed in range(2, 60)
            for own in ("arrays", "lanes", "wide")
        ),
    ],
)
def test_computed_indices(seed, layout, tmp_path):
    assert_reads_as_numpy(body := random_body(seed, seed % 2 == 0, 6, IntegerWriter))
    assert_module_is_right(body, tmp_path, layout, "float32" if seed % 3 else "float64", CASES[1:])


#: Models on which a sweep once failed, reduced.
REDUCED = {
    "one loop serves a parameter and a state that is not asked for": """
        a, x = sg.param(), sg.series()
        g, h = sg.state(), sg.state()
        g.next, h.next = a * g + x, h / 2
        loss = sg.atan(g + sg.sin(h) * x)
    """,
    "a gradient that is 0 by cancellation": """
        d, p = sg.data(1, 1), sg.param(2)
        v = (1.5 + sg.sin(sg.softmax(sg.concat(d, d), axis=0))) ** 0.3
        loss = sg.sum(sg.logdet(v @ v.T + sg.eye(2) + 0.15 * sg.tril(sg.ones(2, 2), -1)) * p)
    """,
}


@pytest.mark.parametrize("name", REDUCED)
def test_reduced_models(name, tmp_path):
    assert_module_is_right([line.strip() for line in REDUCED[name].split("\n")], tmp_path, "arrays")
