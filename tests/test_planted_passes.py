"""Bugs planted in the handling of passes, clocks and stacks are stopped by verification or by `check`."""

import functools

import pytest
from test_planted_bugs import changed, plant, statuses, text_of, written

from symgrad.calculus import resuming
from symgrad.calculus.derivatives import forward, reverse
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.checking import CASES, Checker, compare
from symgrad.ir.operations import arrays, timeline
from symgrad.proofs.numerical.dimensions import frame_for, small_sizes
from symgrad.proofs.verify import VerificationError, verify

HEAD = "source = sg.clock(); a, y, x = sg.param(), sg.series(), sg.series(clock=source); "
PASSES = HEAD + (
    "e, d = sg.state(clock=source, reverse=True), sg.state(); e.next = sg.sin(a * e + x * source.time); "
    "d.init = e.final; d.next = sg.sin(d + a * y); loss = d.next * (1 + sg.mean_over_time(e))"
)
ATTENTION = HEAD + (
    "P = sg.param(9); m = sg.stack_over_time(a * x) + P[: source.steps]; weights = sg.output(sg.softmax(m * y)); "
    "loss = sg.sin(weights @ m + sg.mean(m))"
)
#: The model, the function, and the change to its source.
REWRITES = {
    "every adjoint runs backward": (PASSES, reverse, "reverse", "not equations.recurrences[state].backward", "True"),
    "every tangent runs forward": (PASSES, forward, "forward", "zeros), backward)", "zeros), False)"),
    "a pass hands nothing back": (PASSES, reverse, "reverse", "cotangents.get(final(state), zeros)", "zeros"),
    "clocks share their start": (PASSES, resuming, "with_starts", "start_time(*node.attributes)", "start_time('time')"),
    "steps are counted on the default clock": (
        *(PASSES, resuming, "with_starts", "if node.op is not time_on"),
        "if node.op.name == 'step_count':\n            return node.op('time')\n        if node.op is not time_on",
    ),
    "a stack hands back the wrong rows": (
        *(ATTENTION, timeline._Stack, "adjoint"),
        *("step_number(self.level_folded(node).clock)", "where(equal(step_number('source'), 1), 1, 0)"),
    ),
    "a slice to the steps is not summed": (ATTENTION, arrays, "_steady_span", "not clocks_in(", "True or clocks_in("),
}


@pytest.mark.parametrize("name", REWRITES)
def test_verification_stops_it(name, monkeypatch):
    text, *bug = REWRITES[name]
    model = written(text).__specification__
    plant(monkeypatch, *bug)
    with pytest.raises(VerificationError, match="failed verification"):
        verify(derive_entry_points(model), model)


@pytest.mark.parametrize("text", [PASSES, ATTENTION, HEAD + "loss = sg.sum(sg.stack_over_time(y)) * x"])
def test_no_clock_can_pass_for_another(text):
    model = written(text).__specification__
    for is_even in (False, True):
        frame = frame_for(model, small_sizes(model), CASES[1].lengths, is_even)
        ours, theirs = map(frame.lengths_on, model.clocks)
        assert max(ours) != max(theirs) and len({*ours, *theirs}) > 2
    assert all(len(set(own)) > 1 for own in frame_for(model, small_sizes(model), CASES[1].lengths).on_clocks.values())


def test_ragged_stacks_keep_to_the_models_constraints():
    model = written(HEAD + "loss = y * sg.sum(sg.stack_over_time(x).reshape(-1, 2)[1:])").__specification__
    assert set(frame_for(model, small_sizes(model), (7, 1, 5, 2)).lengths_on("source")) == {4, 6, 8}


@functools.cache
def checked(text):
    model = written(text)
    return text_of(model), Checker(model.__specification__, "float64", CASES[1:2])


#: The model, and the change to its module.
MODULES = {
    "padding reaches a softmax": (ATTENTION, "t1 < t2[..., None]", "t1 <= t2[..., None]"),
    "a stack is as long as the longest": (ATTENTION, "(self.lengths or self.longest)[clock]", "self.longest[clock]"),
    "a mean counts another clock's steps": (PASSES, 'step_counts(clock="source")', 'step_counts(clock="time")'),
    "an example that is empty on one clock is dropped": (PASSES, "model.clocks]].any(1)", "model.clocks]].all(1)"),
}


@pytest.mark.parametrize("name", MODULES)
def test_check_stops_it(name):
    model, *bug = MODULES[name]
    text, checker = checked(model)
    assert "FAILED" in statuses(compare(changed(text, *bug), checker))


@pytest.mark.parametrize("model", [PASSES, ATTENTION], ids=["passes", "attention"])
def test_check_passes_the_module_as_it_is(model):
    text, checker = checked(model)
    assert statuses(compare(changed(text, "", ""), checker)) == {"ok"}
