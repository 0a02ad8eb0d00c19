"""`sg.fit` against the published update rules, written out in NumPy."""

import collections
import itertools
import types

import numpy as np
import pytest
from modules import built

import symgrad as sg


class Regression(sg.Model):
    N = sg.size()
    w, c = sg.param(N), sg.param(lower=-1, upper=0.5)
    x, y = sg.data(N), sg.data()
    loss = (w @ x + c - y) ** 2
    penalty = 2 * sg.sum(w**2)


class Counter(sg.Model):
    """The loss of a step is the total of what came before it, and has no slope."""

    a, x, h = sg.param(), sg.series(), sg.state()
    h.next = h + x
    loss = h + 0 * a


X = np.random.default_rng(0).standard_normal((40, 3))
Y = X @ [1, -2, 3] + 2
START = {"w": np.array([0.5, 0.5, 0.5]), "c": 0.0}


def regression(backend="numpy", **options):
    return sg.fit(built(Regression, backend), START, **{"x": X, "y": Y, "progress": False} | options)


def counter(*batches, **options):
    return sg.fit(built(Counter, "numpy"), {"a": 0}, *batches, progress=False, **options).losses


@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize(("method", "b1", "b2"), [("adam", 0.9, 0.999), ("rmsprop", 0, 0.99)])
def test_each_update_follows_the_rule(backend, method, b1, b2, clip):
    w, mean, square, losses = START["w"], 0, 0, []
    for t in range(1, 9):
        losses.append((np.sum((X @ w - Y) ** 2) + 2 * w @ w) / 40)
        g = (2 * X.T @ (X @ w - Y) + 4 * w) / 40
        g *= min(1, (clip or np.inf) / np.linalg.norm(g))
        mean, square = b1 * mean + (1 - b1) * g, b2 * square + (1 - b2) * g**2
        w = w - (1 - (t - 1) / 8) * mean / (1 - b1**t) / (np.sqrt(square / (1 - b2**t)) + 1e-8)
    fitted = regression(backend, updates=8, rate=lambda done: 1 - done, method=method, clip=clip, wrt="w")
    np.testing.assert_allclose(fitted.params["w"], w, rtol=1e-10)
    np.testing.assert_allclose(fitted.losses, losses, rtol=1e-10)
    assert fitted.params["c"] == 0


def test_minibatches_reach_the_minimum_of_the_whole_loss_within_the_bounds():
    fitted = regression(epochs=300, batch_size=10, rate=lambda done: 0.05 * (1 - done))
    assert fitted.params["c"] == 0.5
    ridge = np.linalg.solve(X.T @ X + 2 * np.eye(3), X.T @ (Y - 0.5))
    np.testing.assert_allclose(fitted.params["w"], ridge, atol=0.01)
    assert START["w"].tolist() == [0.5] * 3


def test_an_epoch_counts_each_example_and_the_penalty_once():
    losses = regression(batch_size=16, rate=0).losses
    assert np.dot(losses, [16, 16, 8]) == pytest.approx(np.sum((X @ START["w"] - Y) ** 2) + 1.5)


def test_the_seed_fixes_the_shuffle():
    first, again, other = (regression(batch_size=8, shuffle_seed=seed).losses for seed in (1, 1, 2))
    assert first == again != other


def test_lengths_and_states_are_cut_up_with_their_examples():
    x, lengths, state = np.full((3, 3), 2.0), [1, 2, 3], {"h": [10, 20, 30]}
    assert sorted(counter(x=x, lengths=lengths, state=state, batch_size=1)) == [10, 21, 32]


def test_carry_state_runs_through_an_epoch_and_starts_afresh_in_the_next():
    batches = [{"x": [1, 1]}, {"x": [1, 1]}]
    assert counter(batches, epochs=2, carry_state=True) == [0.5, 2.5, 0.5, 2.5]
    assert counter(batches, epochs=2) == [0.5] * 4


def test_carry_state_refuses_shuffled_minibatches_whose_rows_do_not_continue_one_another():
    with pytest.raises(ValueError, match="carry_state"):
        counter(x=np.ones((4, 3)), batch_size=2, carry_state=True)


@pytest.mark.parametrize(
    ("limits", "updates"),
    [
        ({}, 5),
        ({"epochs": 2}, 10),
        ({"updates": 7}, 7),
        ({"epochs": 1, "updates": 7}, 5),
        ({"updates": 0}, 0),
        ({"seconds": 0, "epochs": 1}, 0),
    ],
)
def test_training_stops_at_the_first_limit(limits, updates):
    assert len(regression(batch_size=8, **limits).losses) == updates


def test_seconds_end_an_endless_stream(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("symgrad.fitting.descent.monotonic", lambda: next(clock))
    assert 0 < len(counter(itertools.repeat({"x": [1]}), seconds=10)) <= 10


def test_the_first_call_which_may_compile_is_not_timed(monkeypatch):
    module, now = built(Counter, "numpy"), [0]
    run = module.INTERFACE.run

    def slow_at_first(*arguments, **keywords):
        now[0] += 1 if now[0] else 100
        return run(*arguments, **keywords)

    monkeypatch.setattr("symgrad.fitting.descent.monotonic", lambda: now[0])
    monkeypatch.setattr(module.INTERFACE, "run", slow_at_first)
    assert len(counter(itertools.repeat({"x": [1]}), seconds=10)) == 11


def test_an_unknown_keyword_brings_up_those_of_fit():
    with pytest.raises(TypeError, match=r"no keyword lr.* rate,"):
        regression(lr=0.1)


def test_an_update_is_the_same_in_pieces_of_any_size(monkeypatch):
    whole = regression(updates=5, clip=0.1, rate=0.3).params
    monkeypatch.setattr("symgrad.fitting.optimiser._NUMBERS_AT_ONCE", 2)
    for name, array in regression(updates=5, clip=0.1, rate=0.3).params.items():
        np.testing.assert_allclose(array, whole[name], rtol=1e-12)


def test_a_generator_that_runs_out_ends_training():
    assert len(counter(({"x": [1]} for _ in range(3)), updates=10)) == 3


def test_keys_that_the_model_lacks_are_kept():
    assert sg.fit(built(Counter, "numpy"), {"a": 0, "other": 5}, x=[1], progress=False).params["other"] == 5


def test_the_progress_bar_shows_the_loss_unless_turned_off(capsys):
    regression(updates=3)
    assert capsys.readouterr() == ("", "")
    regression(updates=3, progress=True)
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert "loss" in shown


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(FloatingPointError, match="nan at update 1"):
        regression(y=Y * np.nan)


@pytest.mark.parametrize(
    "option",
    [
        {"method": "lbfgs"},
        {"momentum": 0.9},
        {"momentum": -1, "method": "sgd"},
        {"weight_decay": np.nan},
        {"weight_decay": np.inf},
        {"patience": 2},
        {"patience": 0, "validation": {"x": X, "y": Y}},
        {"validation": (X, Y)},
        {"validation": {"x": X}},
        {"validation": {"x": X[:, :2], "y": Y}},
        {"validation": {"x": X[:0], "y": Y[:0]}},
        {"callback": "print"},
        {"resume": "run.npz"},
        {"seed": -1},
        {"shuffle_seed": 0.5},
        {"rate": lambda done: np.nan},
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": 2, "batches": []},
        {"rate": -1},
        {"rate": "0.1"},
        {"clip": -1},
        {"epochs": -1},
        {"epochs": 1.5},
        {"seconds": -1, "updates": 2},
        {"learning_rate": 0.1},
        {"wrt": "x"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        regression(**option)


@pytest.mark.parametrize("function", [sg.fit, sg.estimate])
def test_a_class_or_an_outdated_module_is_refused(function):
    with pytest.raises(TypeError, match=f"sg.{function.__name__} takes a generated module"):
        function(Regression, {})
    outdated = types.ModuleType("outdated")
    outdated.INTERFACE, outdated.Description = object(), collections.namedtuple("Description", "name fields")
    with pytest.raises(TypeError, match="outdated is from an older symgrad: generate it again"):
        function(outdated, {})
