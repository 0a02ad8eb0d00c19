"""Each rule of the validator rejects a graph that breaks it."""

from types import SimpleNamespace

import pytest
import sympy

from symgrad.ir import INPUT, STATE, Leaf, Level, Node, Recurrence, Role
from symgrad.ir.index_maps import picking, slicing
from symgrad.ir.operations import elementwise, product
from symgrad.ir.operations.arrays import gather, scatter
from symgrad.ir.validation import InvalidGraph, validate, validate_node

ZERO, ONE, TWO, THREE = map(sympy.Integer, range(4))
TWO_CLOCKS = Level.STEP | Level({"another clock"})


def data(*shape, index=None, level=Level.ROW):
    return INPUT(Role.DATA, "x", shape, level, index)


def changed(node, **parts):
    """A copy that no constructor has seen."""
    copy = object.__new__(Node)
    for part in ("op", "operands", "attributes", "shape", "dtype", "level"):
        setattr(copy, part, parts.get(part, getattr(node, part)))
    return copy


def bad_nodes():
    x, vector, matrix, index = data(), data(THREE), data(TWO, THREE), data(index=THREE)
    holds = elementwise.less(x, index)
    total, chosen = elementwise.add(x, index), elementwise.where(holds, x, index)
    sliced = gather.build([vector], (slicing((THREE,), 0, ONE, TWO),))
    picked = gather.build([vector, index], (picking((THREE,), 0, 1, ()),))
    spread = scatter.build([data(TWO)], sliced.attributes)
    contracted = product.build([matrix, vector], ("ik", "k", "i"))
    return {
        "two clocks": [changed(total, level=TWO_CLOCKS)],
        "not a Role": [changed(x, attributes=(Leaf("data", "x", (), Level.ROW),))],
        "must be a number": [changed(total, operands=(x, holds)), changed(chosen, operands=(holds, holds, x))],
        "must be a condition": [changed(chosen, operands=(x, x, x))],
        "another shape": [changed(sliced, operands=(data(TWO),)), changed(spread, operands=(vector,))],
        "other picks": [changed(picked, operands=(vector,)), changed(sliced, operands=(vector, index))],
        "pick must be an integer": [
            changed(picked, operands=(vector, x)),
            changed(picked, operands=(vector, data(TWO, index=THREE))),
        ],
        "outside its array": [
            changed(sliced, attributes=(slicing((THREE,), 0, start, TWO, step),))
            for start, step in [(TWO, 1), (-ONE, 1), (ZERO, -1), (ONE, 2)]
        ],
        "each index must stand": [
            changed(contracted, attributes=("ik", "j", "i")),
            changed(contracted, operands=(data(THREE, THREE), vector), attributes=("kk", "k", "k"), shape=(THREE,)),
        ],
        "two lengths": [changed(contracted, operands=(matrix, data(TWO))), changed(contracted, shape=(THREE,))],
    }


def test_each_bad_node_is_rejected_for_its_own_fault():
    for fault, nodes in bad_nodes().items():
        for node in nodes:
            with pytest.raises(InvalidGraph, match=fault):
                validate_node(node)


def test_the_tests_validate_every_node_that_they_make():
    with pytest.raises(InvalidGraph, match="two clocks"):
        data(level=TWO_CLOCKS)


def test_each_bad_recurrence_is_rejected():
    def check(state, init, leaving):
        validate(SimpleNamespace(recurrences={state: Recurrence(init, leaving)}))

    state, start, series = STATE(Role.STATE, "h", (), Level.STEP), data(), data(level=Level.STEP)
    holds = elementwise.less(start, data(index=TWO))
    check(state, start, series)
    for fault, *parts in [
        ("no state on a clock", series, start, series),
        ("no state on a clock", changed(state, level=Level.ROW), start, start),
        ("starts as", state, data(TWO), series),
        ("starts as", state, start, data(TWO)),
        ("starts as", state, holds, series),
        ("starts as", state, start, holds),
        ("other axes", state, series, series),
        ("other axes", state, start, changed(series, level=TWO_CLOCKS)),
    ]:
        with pytest.raises(InvalidGraph, match=fault):
            check(*parts)
