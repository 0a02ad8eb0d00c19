"""Which values are stored, which are computed where they are used, and which again in a later sweep."""

from programs import named, prepared, scheduled
from sympy import exp, tanh

import symgrad as sg
from symgrad.codegen.storage import needed_only_by, recomputed_nodes, stored_nodes
from symgrad.ir import Level


class Values(sg.Model):
    H = sg.size()
    a, b, W, x, h = sg.param(H), sg.param(H), sg.param(H, H), sg.series(H), sg.state(H)
    once = a * x
    costly = exp(once)
    shared = a * b
    twice = (x + a) * (x - b) + x * x
    factor = x + b
    part = costly[:1]
    h.next = tanh(h * shared + twice + W @ factor)
    loss = sg.sum(h.next * costly * twice) + sg.sum(part)


class Largest(sg.Model):
    a, x = sg.param(3), sg.series(3)
    compared = a * x
    loss = sg.max(compared)


def are_in(choose, model, entry_point, *names):
    program = scheduled(model, entry_point)
    return [named(program, name) in choose(program) for name in names]


def test_a_cheap_value_with_one_use_is_not_stored():
    assert are_in(stored_nodes, Values, "forward", "once") == [False]


def test_a_slice_is_not_stored():
    assert are_in(stored_nodes, Values, "forward", "part") == [False]


def test_what_would_be_costly_to_repeat_is_stored():
    """A function; what all steps share; a long formula with two uses; a vector that a product reads many times."""
    assert all(are_in(stored_nodes, Values, "forward", "costly", "shared", "twice", "factor"))


def test_only_cheap_functions_of_the_inputs_are_computed_again():
    assert are_in(recomputed_nodes, Values, "gradient", "factor", "costly", "h") == [True, False, False]


def test_what_a_maximum_compares_is_computed_once():
    """Its slope finds the winner by equality."""
    assert are_in(stored_nodes, Largest, "gradient", "compared") == [True]
    assert are_in(recomputed_nodes, Largest, "gradient", "compared") == [False]


def test_the_gradient_of_a_matrix_is_never_formed_for_one_step():
    program = scheduled(Values, "gradient")
    matrices = {node for node in program.order if node.rank == 2 and node.level is Level.STEP}
    assert matrices and not matrices & stored_nodes(program)


def test_work_for_an_optional_result_is_known_as_such():
    program = scheduled(Values, "gradient")
    only_for = needed_only_by(program, prepared(Values, "gradient").optional)
    assert only_for[program.equations.results["grad:x"]] == ("grad:x",)
    assert not only_for.keys() & set(program.equations.order([program.equations.results["grad:W"]]))


def test_a_matrix_that_the_tape_can_give_again_is_not_kept():
    class Memory(sg.Model):
        w, key, S = sg.param(5), sg.series(5), sg.state(5, 5)
        added = S + sg.tanh(S @ w)[:, None] * key
        S.next = added
        squashed = sg.tanh(added)
        loss = w @ added @ w + sg.sum(squashed)

    assert are_in(recomputed_nodes, Memory, "gradient", "added", "squashed") == [True, False]
