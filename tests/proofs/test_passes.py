"""Passes over time. `symgrad prove NAME --show` prints the network and the steps of a proof."""

import pytest
from proofs.stating import proved
from random_models import model_of

import symgrad as sg
from symgrad.calculus.derivatives import forward, reverse
from symgrad.ir import Level, Recurrence
from symgrad.ir.operations import arrays, delays, elementwise, timeline
from symgrad.proofs.rules import passes, rule_claims


@pytest.mark.parametrize(
    ("name", "scope", "mutant"),
    [
        ("bptt-state", "any T, any sizes", "a carry that runs the wrong way"),
        ("bptt-reversed", "any T, any sizes", "a carry that runs the wrong way"),
        ("bptt-passes", "any T, any sizes", "a pass whose final value is not seeded"),
        ("bptt-clocks", "any S and T, any sizes", "a sum over the wrong clock"),
        ("bptt-stack", "any S and T, any sizes", "a stack's cotangent read at the wrong step"),
        ("bptt-lag", "any T", "a lag that is off by one"),
        ("bptt-unequal-lengths", "three examples", "padding that reaches a sum"),
    ],
)
def test_a_theorem_holds_and_rejects_its_mutant(name, scope, mutant):
    assert mutant in proved(name, scope).rejected


def _always_backward(init, leaving, _):
    return Recurrence(init, leaving, True)


def _unseeded(init, leaving, backward):
    return Recurrence(arrays.zeros(init.shape), leaving, backward)


def _on_the_default_clock(share, over, to):
    return timeline.total(share, Level.STEP if over.clock and not (to | share.level).clock else over, to)


def _from_the_first_row(node, cotangent, position):
    return arrays.take(cotangent, elementwise.multiply(0, timeline.step_number(node.attributes[0].clock)))


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "wrong"),
    [
        ("bptt-reversed", reverse, "Recurrence", _always_backward),
        ("bptt-unequal-lengths", reverse, "Recurrence", _always_backward),
        ("bptt-reversed", forward, "Recurrence", lambda init, leaving, _: Recurrence(init, leaving)),
        ("bptt-state", reverse, "Recurrence", _unseeded),
        ("bptt-passes", reverse, "Recurrence", _unseeded),
        ("bptt-clocks", reverse, "total", _on_the_default_clock),
        ("bptt-stack", timeline.stack_over_time, "adjoint", _from_the_first_row),
        ("bptt-lag", delays, "entry", lambda line, axis, at: arrays.entry(line, axis, at - 1)),
        ("bptt-lag", delays, "zeros", lambda shape: elementwise.add(arrays.zeros(shape), 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_in_the_compiler_breaks_its_theorem(monkeypatch, name, owner, attribute, wrong):
    monkeypatch.setitem(vars(owner), attribute, wrong)
    assert "residual" in rule_claims()[name]().check().reason


@pytest.mark.parametrize(
    ("body", "theorems"),
    [
        (["h = sg.state()", "h.init = sg.mean_over_time(a * y)", "h.next = a * h + y", "loss = h * h.final"], ""),
        (["h = sg.state(reverse=True)", "h.next = a * h + y", "loss = h"], "reversed"),
        (["loss = sg.lag(a * y, 7) * y"], "lag state"),
        (["loss = sg.sum(sg.stack_over_time(a * y) ** 2)"], "stack"),
        (["c = sg.clock()", "x = sg.series(clock=c)", "loss = sg.sum_over_time(a * x) * sg.first(y)"], "clocks"),
        (["g, h = sg.state(), sg.state()", "g.next = a * g + y", "h.next = h * g.final", "loss = h"], "passes state"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_module_rests_on_the_theorems_that_it_uses(body, theorems):
    rests_on = sg.derive(model_of(["a, y = sg.param(), sg.series()", *body])).rests_on
    assert {name: rests_on[name] for name in rests_on.keys() & passes.CLAIMS} == {
        f"bptt-{name}": "proved" for name in theorems.split()
    }
