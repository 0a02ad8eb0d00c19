"""What a call's shapes make of the layout and the threads. Nothing here is compiled or timed."""

import numpy as np
import pytest
from harness.kinds import Completion
from modules import built

from symgrad.models.lstm import LSTM


def plan_of(batch, steps, hidden, threads=2, entry_point="gradient"):
    module = built(LSTM)
    params = module.init(D=2, H=hidden, K=2, seed=0)
    inputs = {"x": np.zeros((batch, steps, 2)), "label": np.zeros((batch, steps), int), "threads": threads}
    return module.INTERFACE.prepare(entry_point, params, inputs)[0]


@pytest.mark.parametrize(
    ("batch", "hidden", "entry_point", "across"),
    [
        (256, 64, "gradient", "entries"),
        (1, 64, "gradient", "entries"),
        (256, 2, "gradient", "rows"),
        (1, 1, "gradient", "steps"),
        (1, 2, "curvature", "directions"),
        (64, 64, "curvature", "entries"),
    ],
)
def test_the_lanes_go_where_there_is_enough_to_fill_them(batch, hidden, entry_point, across):
    assert plan_of(batch, 100, hidden, entry_point=entry_point).across == across


@pytest.mark.parametrize(
    ("batch", "steps", "hidden", "threads", "team"),
    [
        (1, 100, 512, 2, 2),
        (8, 100, 512, 2, 2),
        (64, 1, 512, 2, 2),
        (64, 100, 512, 2, 1),
        (1, 100, 512, 1, 1),
        (0, 100, 512, 2, 1),
        # More threads than the weights can keep busy are not made to wait for work.
        (1, 100, 512, 100_000, 21),
        (1, 100, 32, 64, 1),
        (4, 100, 128, 8, 1),
        (32, 100, 256, 64, 1),
    ],
)
def test_a_team_forms_only_for_large_weights_and_few_rows(batch, steps, hidden, threads, team):
    assert built(LSTM).team_size(plan_of(batch, steps, hidden, threads)) == team


@pytest.mark.parametrize(
    ("batch", "N", "D", "K", "team"),
    [((), 900, 700, 30, 2), ((), 60, 40, 5, 1), ((8,), 900, 700, 30, 1)],
)
def test_a_team_forms_for_one_example_of_large_matrices(batch, N, D, K, team):
    module = built(Completion)
    inputs = {"Y": np.zeros((*batch, N, D)), "threads": 2}
    assert module.team_size(module.INTERFACE.prepare("gradient", module.init(N=N, D=D, K=K, seed=0), inputs)[0]) == team
