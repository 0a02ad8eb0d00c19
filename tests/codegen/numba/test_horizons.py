"""Which loops a mask shortens. The values are tested in test_own_lengths.py."""

import pytest
from harness.attending import Causal

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.codegen.numba.horizons import Horizons
from symgrad.codegen.numba.own_lengths import Horizon
from symgrad.codegen.preparation import prepare
from symgrad.codegen.recomputation import with_short_tape
from symgrad.codegen.schedule import schedule
from symgrad.ir.lengths import clocks_in
from symgrad.ir.operations.products import lengths_of, product


def shortened(weigh):
    class Masked(sg.Model):
        W, x = sg.param(3, 3), sg.series(3)
        memory = sg.stack_over_time(W @ x)
        loss = sg.sum((weigh(memory @ x, sg.arange(sg.steps), sg.time) @ memory) ** 2)

    return stops_in(Masked.__specification__)


def stops_in(model):
    """The numbers in the leads, and for each product with a stack whether it stops at a horizon."""
    entry_point = prepare(model, "gradient", derive_entry_points(model).entry_points["gradient"], {}, {})
    program = with_short_tape(schedule(entry_point.equations, entry_point.levels, one_scan=False))
    horizons = Horizons(program)
    products = [node for node in program.order if node.op is product and clocks_in(*lengths_of(node).values())]
    stops = {any(isinstance(length, Horizon) for length in horizons.lengths(node).values()) for node in products}
    return {lead.number for lead, _ in horizons.leads(program).values()}, stops


@pytest.mark.parametrize(
    ("weigh", "lead"),
    [
        (lambda s, j, t: sg.softmax(sg.where(j <= t, s, -sg.oo)), 1),
        (lambda s, j, t: sg.softmax(sg.where(j > t + 2, -sg.oo, s) / 8), 3),
        (lambda s, j, t: sg.softmax(s + sg.where(t - j >= 0, 0, -sg.oo)), 1),
        (lambda s, j, t: sg.softmax(sg.where((j <= t) & (j > t - 5), s, -sg.oo)), 1),
        (lambda s, j, t: sg.softmax(sg.where(sg.stack_over_time(t - 1) <= t, s, -sg.oo)), 2),
        (lambda s, j, t: sg.where(j < t, sg.tanh(s), 0), 0),
    ],
)
def test_a_mask_that_hides_the_later_steps_shortens_every_product(weigh, lead):
    assert shortened(weigh) == ({lead}, {True})


@pytest.mark.parametrize(
    "weigh",
    [
        lambda s, j, t: sg.softmax(sg.where(j >= t, s, -sg.oo)),
        lambda s, j, t: sg.softmax(sg.where(j <= 2 * t, s, -sg.oo)),
        lambda s, j, t: sg.softmax(sg.where((j <= t) | (j > t + 5), s, -sg.oo)),
        lambda s, j, t: sg.softmax(sg.where(j[::-1] <= t, s, -sg.oo)),
    ],
)
def test_other_masks_shorten_none(weigh):
    assert shortened(weigh)[1] == {False}


def test_a_layer_under_another_is_shortened_too():
    assert stops_in(Causal.__specification__) == ({1}, {True})


def test_a_finite_penalty_leaves_weights_that_count():
    assert False in shortened(lambda s, j, t: sg.softmax(sg.where(j <= t, s, -9)))[1]
