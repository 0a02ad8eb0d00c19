"""Levels, roles, and the types that nodes get from their operands."""

import itertools

import pytest
import sympy

from symgrad.ir import INPUT, DType, Level, Role, constant, parsed
from symgrad.ir.operations import elementwise, sum_over_time
from symgrad.ir.types import LEVELS, joined

N = sympy.Integer(3)


def test_levels_are_ordered_by_inclusion():
    assert Level.CALL < Level.ROW < Level.STEP
    assert [level.depth for level in LEVELS] == [0, 1, 2]
    assert [bool(level.clocks) for level in LEVELS] == [False, False, True]


def test_a_union_of_levels_is_the_one_object_for_those_axes():
    for a, b in itertools.product(LEVELS, repeat=2):
        assert a | b is max(a, b) is joined([a, b])
    assert joined([]) is Level.CALL
    other = Level({*Level.ROW, "other"})
    assert not other <= Level.STEP and not other >= Level.STEP
    assert Level.STEP | other is other | Level.STEP
    assert (other | Level.STEP).depth == 3


@pytest.mark.parametrize("name", ["W", "β", "h.next", "grad:W"])
def test_a_key_gives_back_its_role_and_name(name):
    assert all(parsed(role.of(name)) == (role, name) for role in Role)


def test_a_bare_name_has_no_role():
    assert parsed("grad") == (None, "grad")
    with pytest.raises(ValueError, match="gradient"):
        parsed("gradient:W")


def test_a_node_varies_along_the_axes_of_all_its_operands():
    w, x = INPUT(Role.PARAM, "w", (N,), Level.CALL), INPUT(Role.SERIES, "x", (), Level.STEP)
    both = elementwise.multiply(w, x)
    assert (both.shape, both.level, both.dtype) == ((N,), Level.STEP, DType.REAL)
    assert elementwise.multiply(w, constant(2)).level is Level.CALL
    assert sum_over_time(both).level is Level.ROW
    assert both is elementwise.multiply(w, x)


def test_the_kind_of_the_entries():
    x, k = INPUT(Role.DATA, "x", (), Level.ROW), INPUT(Role.DATA, "k", (), Level.ROW, N)
    is_less = elementwise.less(x, k)
    assert (k.dtype, is_less.dtype) == (DType.INTEGER, DType.CONDITION)
    assert elementwise.add(x, k).dtype is elementwise.where(is_less, x, k).dtype is DType.REAL
    assert INPUT.like(is_less, Role.HELD, "held").dtype is DType.CONDITION
