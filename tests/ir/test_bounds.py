"""A check is left out on the strength of these bounds, so they are held against every value of random expressions."""

import itertools
import operator
import random

import pytest
import sympy

from symgrad.ir import INPUT, Level, Role, constant
from symgrad.ir.operations import elementwise, integers
from symgrad.ir.shapes import size_symbol

N, K = size_symbol("N"), size_symbol("K")
BOUNDS = [N, N * K, sympy.Integer(4)]
OPERATIONS = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.multiply: operator.mul,
    elementwise.maximum: max,
    elementwise.minimum: min,
    integers.floor_divide: lambda a, b: a // (b or 1),
    integers.remainder: lambda a, b: a % (b or 1),
    lambda a, b: elementwise.absolute(elementwise.negative(a)): lambda a, b: abs(a),
    lambda a, b: elementwise.where(elementwise.less(a, b), b, elementwise.relu(a)): lambda a, b: (
        b if a < b else max(a, 0)
    ),
}


def expression(rng, depth):
    """A node, and what gives its value from the sizes and the inputs."""
    if not depth or rng.random() < 0.2:
        if (k := rng.randrange(6)) < len(BOUNDS):
            return INPUT(Role.DATA, f"i{k}", (), Level.ROW, BOUNDS[k]), lambda sizes, inputs: inputs[k]
        value = sympy.S(rng.choice([-3, -1, 1, 2, 5, N, K, N - 2]))
        return constant(value), lambda sizes, inputs: int(value.xreplace(sizes))
    (a, first), (b, second) = expression(rng, depth - 1), expression(rng, depth - 1)
    op, python = rng.choice(list(OPERATIONS.items()))
    return (a, first) if b is constant(0) else (op(a, b), lambda *point: python(first(*point), second(*point)))


@pytest.mark.parametrize("seed", range(4))
def test_every_value_lies_within_its_bounds(seed):
    rng = random.Random(seed)
    for node, value in (expression(rng, 3) for _ in range(40)):
        for sizes in ({N: sympy.Integer(n), K: sympy.Integer(k)} for n, k in [(1, 1), (1, 3), (3, 2), (4, 1)]):
            low, high = (sympy.S(end).xreplace(sizes) for end in integers.bounds_of(node))
            values = {value(sizes, inputs) for inputs in itertools.product(*(range(n.xreplace(sizes)) for n in BOUNDS))}
            assert low <= min(values) and max(values) <= high
