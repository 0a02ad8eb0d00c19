"""When each equation runs."""

import pytest
from programs import derived, named, scheduled
from random_models import model_of
from random_passes import Passes
from sympy import exp, sin, tanh

import symgrad as sg
from symgrad.codegen.schedule import FINISH, SETUP
from symgrad.ir import STATE, Level
from symgrad.ir.operations import final
from symgrad.models.garch import Garch


class Network(sg.Model):
    H = sg.size()
    U, W, V, gain = sg.param(H, H), sg.param(H, H), sg.param(H, H), sg.param(H)
    x, context, h = sg.series(H), sg.data(H), sg.state(H)
    scale = exp(gain)
    shift = sin(context * scale)
    drive = U @ x
    memory = W @ h
    h.next = tanh(drive + memory + shift)
    read_out = V @ h.next
    loss = sg.sum(exp(read_out))


class Stacked(sg.Model):
    a, b, x = sg.param(), sg.param(), sg.series()
    low, high = sg.state(), sg.state()
    low.next = tanh(a * low + x)
    between = sin(low.next)
    high.next = tanh(b * high + between)
    loss = high.next**2


class Coupled(sg.Model):
    a, x, p, q = sg.param(), sg.series(), sg.state(), sg.state()
    p.next = tanh(a * q + x)
    q.next = sin(p)
    loss = p * q


class Centred(sg.Model):
    a, x = sg.param(), sg.series()
    term = exp(a * x)
    whole = sg.sum_over_time(term)
    share = sin(x / whole)
    loss = share**2


#: In the first, each of three passes starts from the end of the one before.
PASSES = [model_of(passes.body) for passes in (Passes(115, 5, has_stacks=False), Passes(1), Passes(2))]


def stages(model, entry_point, *names, one_scan=False):
    program = scheduled(model, entry_point, one_scan)
    return [program.stage_of[named(program, name)] for name in names]


def test_what_does_not_change_is_hoisted_out_of_the_steps():
    scale, shift = stages(Network, "gradient", "scale", "shift")
    assert scale == SETUP
    assert shift.level is Level.ROW


def test_a_scan_holds_only_the_recurrence():
    drive, memory, read_out = stages(Network, "forward", "drive", "memory", "read_out")
    assert drive < memory < read_out and drive.sweep == read_out.sweep
    assert [stage.is_scan for stage in (drive, memory, read_out)] == [False, True, False]


def test_the_read_out_waits_for_the_backward_sweep():
    memory, read_out = stages(Network, "gradient", "memory", "read_out")
    assert not memory.is_backward
    assert read_out.is_backward and not read_out.is_scan


def test_the_gradients_of_weights_are_summed_outside_the_scans():
    program = scheduled(Network, "gradient")
    assert len(program.folded_in) >= 4
    assert not any(stage.is_scan for stage in program.folded_in.values())
    assert program.written_in["grad:W"] == program.written_in["loss"] == FINISH


def test_a_sum_over_time_is_whole_before_the_sweep_that_reads_it():
    term, whole, share = stages(Centred, "forward", "term", "whole", "share")
    assert whole.level is Level.ROW
    assert term.sweep < whole.sweep <= share.sweep


def test_a_state_that_only_feeds_another_has_a_scan_of_its_own():
    low, between, high = stages(Stacked, "forward", "low", "between", "high")
    assert low < between < high and low.sweep == high.sweep
    assert low.is_scan and high.is_scan and not between.is_scan


def test_one_scan_takes_both_states_and_what_lies_between():
    (stage,) = set(stages(Stacked, "forward", "low", "between", "high", one_scan=True))
    assert stage.is_scan
    drive, read_out = stages(Network, "forward", "drive", "read_out", one_scan=True)
    assert not drive.is_scan and not read_out.is_scan


def test_states_that_read_each_other_share_a_scan():
    p, q = stages(Coupled, "forward", "p", "q")
    assert p == q


@pytest.mark.parametrize("one_scan", [False, True])
@pytest.mark.parametrize("model", [Network, Stacked, Coupled, Centred, Garch, *PASSES])
def test_nothing_is_read_before_it_is_computed(model, one_scan):
    for entry_point in derived(model).entry_points:
        program = scheduled(model, entry_point, one_scan)
        for node, uses in program.uses().items():
            assert all(program.stage_of.get(node, SETUP) <= stage for _, stage in uses), (entry_point, node)
        for node, stage in program.stage_of.items():
            assert stage.level is node.level
            if node.op is STATE:
                assert stage.is_scan and stage.is_backward == program.equations.recurrences[node].backward
            if node.op is final:
                assert stage.sweep > program.stage_of[node.operands[0]].sweep
        for node, stage in program.folded_in.items():
            assert stage.sweep < program.stage_of[node].sweep
