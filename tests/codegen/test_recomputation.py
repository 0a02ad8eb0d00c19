"""No per-step value with an axis as long as a stack crosses from one sweep to another."""

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.codegen.preparation import prepare
from symgrad.codegen.recomputation import with_short_tape
from symgrad.codegen.schedule import schedule
from symgrad.ir.lengths import clocks_in


def attend(x, W):
    memory = sg.stack_over_time(W @ x)
    return sg.softmax(sg.where(sg.arange(sg.steps) <= sg.time, memory @ x, -sg.oo)) @ memory


class TwoLayers(sg.Model):
    D = sg.size()
    x, W, U = sg.series(D), sg.param(D, D), sg.param(D, D)
    loss = sg.sum(attend(attend(x, W), U) ** 2)


class Decoder(sg.Model):
    D = sg.size()
    x, W, h = sg.series(D), sg.param(D, D), sg.state(D)
    memory = sg.stack_over_time(W @ x)
    h.next = sg.softmax(memory @ h) @ memory + sg.max(memory @ x + memory @ h)
    loss = sg.sum(h.next**2)


def gradient_program(model):
    specification = model.__specification__
    entry_point = prepare(
        specification, "gradient", derive_entry_points(specification).entry_points["gradient"], {}, {}
    )
    return schedule(entry_point.equations, entry_point.levels, one_scan=False)


def crossing(program):
    uses, stage_of = program.uses(), program.stage_of
    computed = [node for node in program.order if node.level.clock and node.operands]
    return [node for node in computed if any(stage.sweep > stage_of[node].sweep for _, stage in uses[node])]


def test_later_sweeps_compute_long_values_again():
    for model in (TwoLayers, Decoder):
        before = gradient_program(model)
        after = with_short_tape(before)
        assert any(clocks_in(*node.shape) for node in crossing(before))
        assert not any(clocks_in(*node.shape) for node in crossing(after))
        for node, uses in after.uses().items():
            assert all(after.stage_of[node] <= stage for _, stage in uses if node.operands)


def test_a_maximum_is_compared_with_the_very_numbers_that_it_was_taken_of():
    program = with_short_tape(gradient_program(Decoder))
    ties = [node for node in program.order if node.op.name == "equal" and node.operands[1].op.name == "max"]
    assert ties
    for scores, largest in (node.operands for node in ties):
        assert largest.operands == (scores,)


def test_a_mask_does_not_copy_the_stack_at_each_step():
    """Only a product that is summed over steps, and so is never formed, has the shape of the stack."""
    program = gradient_program(TwoLayers)
    whole = [node for node in program.order if node.level.clock and node.rank > 1 and clocks_in(*node.shape)]
    assert whole and all(user.op.name == "total" for node in whole for user, _ in program.uses()[node])
