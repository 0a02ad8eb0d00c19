"""Every operation in the table goes through the interpreter and every printer, and one with no rules through none."""

import collections
import functools
import itertools

import numpy as np
import pytest
import sympy
from programs import loaded, staging_only, unverified_text

from symgrad.calculus.entry_points import Derived
from symgrad.calculus.expand import expand
from symgrad.errors import Source
from symgrad.ir import INPUT, TABLE, Equations, Level, Operation, Role, Specification, constant, substituted
from symgrad.ir.graph import OPERATIONS
from symgrad.ir.interpreter import Interpreter
from symgrad.ir.lengths import own_steps
from symgrad.ir.operations import arrays, elementwise, integers, timeline
from symgrad.ir.points import Point
from symgrad.ir.shapes import as_ints
from symgrad.proofs.derivation.forms import Label
from symgrad.proofs.derivation.notation import MathPrinter, TextPrinter
from symgrad.proofs.numerical.floats import Floats
from symgrad.proofs.numerical.precise import Precise
from symgrad.proofs.rules.examples import examples

#: These are rewritten before anything is differentiated or printed.
REWRITTEN = {"normal", "kl", "grad", "wiener", "advance", "geometric", "time", "dt"}
REWRITTEN |= {"uniform", "bernoulli", "categorical", "poisson", "project", "brownian", "law", "log_density", "integral"}
#: These end a kernel, and the tests of the rounds cover them.
REWRITTEN |= {"mean_over_samples", "logmeanexp_over_samples", "logmeanexp_over_others", "for_each_example", "samples"}
#: States are read through their recurrences, which the tests of the schedule and all models with time cover.
RECURRENT = {"state", "final"}
#: The code generator makes these, between the others.
CONVERSIONS = {"as_int64", "as_real"}
ROWS, STEPS, THREE = 2, 3, sympy.Integer(3)


@functools.cache
def leaf(name, shape, level=Level.ROW, index=None):
    role = Role.SERIES if level is Level.STEP else Role.DATA
    name = "_".join(map(str, [role, name, *shape, index]))
    return INPUT(role, name, shape, level | Level.ROW, index)


def nodes_for(op):
    """Some uses of an operation. Those of an array operation are among the cases on which its rules are proved."""
    x, y, z = (leaf(name, (THREE,)) for name in "xyz")
    if isinstance(op, integers.Division | integers.Guard):
        i, j = (elementwise.subtract(leaf(name, (THREE,), index=THREE**2), 4) for name in "ij")
        return [op(i, THREE) if op is integers.within else op(i) if op is integers.nonzero else op(i, j)]
    if op is integers.poisson_quantile:
        return [op(elementwise.sigmoid(x), elementwise.exp(elementwise.multiply(5, y)))]
    if isinstance(op, elementwise.Elementwise):
        operands = [x, y, z][: len(op.arguments)]
        return [op.build([elementwise.less(a, 0.5) if k in op.conditions else a for k, a in enumerate(operands)])]
    sources = [x, constant(sympy.pi), TABLE.build((), ((THREE,), (1.0, 2.0, 4.0))), arrays.arange(THREE)]
    if own := [node for node in [*sources, timeline.STEP_NUMBER, timeline.STEP_COUNT] if node.op is op]:
        return own
    try:
        cases = [case for case in itertools.islice(examples(op), 200) if case.node.op is op]
    except NotImplementedError:
        # Then it must turn up in the expansion of another.
        return []
    # A sum over the whole call cannot be an output.
    cases = [case for case in cases if case.node.level or op is not timeline.total]
    cases = [case for case in cases if all(x.level <= Level.STEP for x in inputs_of(case.node))]
    return [
        substituted(case.node, {a: leaf(a.leaf.name, a.shape, a.level, a.leaf.index) for a in inputs_of(case.node)})
        for case in (cases[0], cases[-1])
    ]


def inputs_of(*nodes):
    return [node for node in Equations(dict(enumerate(nodes))).order() if node.op is INPUT]


def as_outputs(named):
    numbers = {name: elementwise.where(x, 1, 0) if elementwise.is_condition(x) else x for name, x in named.items()}
    return Equations({Role.OUTPUT.of(name): node for name, node in numbers.items()})


@functools.cache
def whole_table():
    table = {name: op for name, op in OPERATIONS.items() if name not in REWRITTEN | RECURRENT | CONVERSIONS}
    equations = as_outputs({f"{name}_{k}": x for name, op in table.items() for k, x in enumerate(nodes_for(op))})
    assert set(table.values()) - {node.op for node in equations.order() + expand(equations).order()} == set()
    return equations


def text_of(equations, backend, layouts=None):
    leaves = {node.leaf.name: node for node in inputs_of(*equations.results.values())}
    model = Specification(
        "Table", "", {"products": "full"}, (), leaves, collections.defaultdict(dict), {"": Source("", 0, "")}, equations
    )
    derived = Derived(model, equations, {"forward": equations}, [], equations, [], [], Equations({}), {})
    return unverified_text(derived, backend, layouts)


def point_for(equations):
    """Square matrices are positive definite."""
    generator, inputs = np.random.default_rng(0), {}
    for node in inputs_of(*equations.results.values()):
        shape = (ROWS, STEPS)[: node.level.depth] + as_ints(node.shape)
        value = generator.uniform(0.2, 0.8, shape)
        if node.rank > 1 and shape[-1] == shape[-2]:
            value = value @ value.swapaxes(-1, -2) + np.eye(shape[-1])
        inputs[node.leaf.key] = (
            value if node.leaf.index is None else generator.integers(int(node.leaf.index), size=shape)
        )
    return Point({own_steps("time"): STEPS}, (STEPS,) * ROWS, inputs)


def interpreted(equations, kind):
    evaluation = Interpreter(equations, kind).run(point_for(equations))
    outputs = equations.results_of(Role.OUTPUT)
    return {name: evaluation.array(node, node.level | Level.ROW).astype(float) for name, node in outputs.items()}


def test_numpy_and_the_interpreter_in_both_precisions_agree():
    equations = whole_table()
    printed = loaded(text_of(equations, "numpy")).forward({}, **point_for(equations).inputs).outputs
    floats = interpreted(equations, Floats)
    for name, expected in interpreted(equations, Precise).items():
        np.testing.assert_allclose(printed[name], expected, rtol=1e-11, err_msg=name)
        np.testing.assert_allclose(floats[name], expected, rtol=1e-11, err_msg=name)


@pytest.mark.parametrize("layout", ["wide", "lanes"])
def test_numba_has_code_for_each(layout):
    code = staging_only(module := loaded(text_of(whole_table(), "numba", (layout,))))
    outputs = module.forward({}, **point_for(whole_table()).inputs).outputs
    assert len(code) == 1 and outputs.keys() == whole_table().results_of(Role.OUTPUT).keys()


@pytest.mark.parametrize("printer", [TextPrinter, MathPrinter])
def test_each_has_a_notation_that_shows_its_operands(printer):
    for name, node in whole_table().results_of(Role.OUTPUT).items():
        labels = {leaf: Label("αβγδ"[k]) for k, leaf in enumerate(inputs_of(node))}
        page = printer(labels, (), ())
        text = page.reference(node)
        assert text and all(page.reference(leaf) in text for leaf in labels), (name, text)


@pytest.fixture
def without_rules():
    class Bare(Operation):
        def shape(self, x):
            return x.shape

    yield Bare("bare").build([leaf("x", (THREE,))])
    del OPERATIONS["bare"]


def test_a_missing_rule_is_an_error(without_rules):
    node, equations = without_rules, as_outputs({"y": without_rules})
    for attempt in [
        lambda: interpreted(equations, Floats),
        lambda: interpreted(equations, Precise),
        lambda: text_of(equations, "numpy"),
        lambda: text_of(equations, "numba", ("wide",)),
        lambda: text_of(equations, "numba", ("lanes",)),
        lambda: node.op.adjoint(node, node, 0),
        lambda: node.op.tangent(node, node, 0),
    ]:
        with pytest.raises(NotImplementedError):
            attempt()
