"""Validation, callbacks, resuming and Ctrl-C."""

import copy
import dataclasses
import signal

import numpy as np
import pandas as pd
import pytest
from modules import built

import symgrad as sg
from symgrad.fitting.optimiser import Optimiser


class Line(sg.Model):
    w, x, y = sg.param(3), sg.data(3), sg.data()
    loss = (w @ x - y) ** 2


class Noisy(sg.Model):
    a, s, x, h = sg.param(init=0.5), sg.param(init=0.3), sg.series(), sg.state()
    kick = sg.normal(0, std=s, per_step=True)
    h.next = sg.tanh(a * h + x) + kick
    loss = (h - x) ** 2


class Dropping(sg.Model):
    a, x, h = sg.param(init=0.5), sg.series(), sg.state()
    h.next = sg.tanh(a * h + sg.dropout(x, 0.5))
    loss = (h - x) ** 2


RNG = np.random.default_rng(0)
X, SERIES = RNG.standard_normal((20, 3)), RNG.standard_normal((4, 6, 5))
START, DATA = {"w": np.full(3, 3.0)}, {"x": X, "y": X @ np.zeros(3)}
#: Training passes the best parameters for these on its way.
HELD = {"x": X[:8], "y": X[:8] @ np.full(3, 2.0)}
RUNS = {
    "shuffled": (Line, DATA | {"batch_size": 6, "method": "adamw", "validation": HELD}),
    "patient": (Line, DATA | {"batch_size": 6, "rate": 0.3, "validation": HELD, "patience": 2}),
    "momentum": (Line, DATA | {"batch_size": 6, "method": "sgd", "momentum": 0.9, "clip": 5}),
    "drawn": (Noisy, {"x": SERIES[0], "lengths": [5, 1, 2, 3, 4, 2], "batch_size": 2, "samples": 3}),
    "dropping": (
        Dropping,
        {"batches": [{"x": x} for x in SERIES], "carry_state": True, "validation": {"x": SERIES[1]}},
    ),
    "carried": (
        Noisy,
        {"batches": [{"x": x} for x in SERIES], "samples": 6, "carry_state": True}
        | {"validation": {"x": SERIES[1]}, "patience": 5},
    ),
}


def fit(model, params=None, **options):
    module = built(model, "numpy")
    params = None if "resume" in options else params or (START if model is Line else module.init())
    return sg.fit(module, params, **{"rate": 0.05, "progress": False} | options)


def assert_same(first, second):
    np.testing.assert_equal(dataclasses.asdict(first), dataclasses.asdict(second))


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_cut_anywhere_and_resumed_has_the_same_bits(name, seed, tmp_path):
    model, options = RUNS[name]
    options = options | {"seed": seed}
    # With no seed, two runs agree only if they go on from the one that was drawn.
    start = fit(model, updates=0, **options)
    whole = fit(model, resume=start, epochs=4, **options)
    if seed is not None:
        assert_same(whole, fit(model, epochs=4, **options))
    for limit in [{"epochs": 1}, {"epochs": 2}, {"updates": 2}, {"updates": 5}, {"updates": 8}]:
        part = fit(model, resume=start, **limit, **options)
        part.save(tmp_path / "run.npz")
        before = copy.deepcopy(part)
        for resume in (part, tmp_path / "run.npz"):
            assert_same(fit(model, resume=resume, epochs=4 - part.epochs, **options), whole)
        assert_same(part, before)


def test_the_order_follows_the_seed_and_is_fresh_without_one():
    def losses(**seeds):
        return fit(Line, **DATA, batch_size=2, **seeds).losses

    assert losses(seed=1) == losses(seed=1) != losses(seed=2)
    assert losses(seed=1, shuffle_seed=5) == losses(seed=2, shuffle_seed=5) == losses(shuffle_seed=5)
    assert losses() != losses()


def test_each_update_has_draws_of_its_own_and_each_validation_the_same():
    inputs = {"x": SERIES[0], "samples": 2, "validation": {"x": SERIES[1]}}
    fitted = fit(Noisy, epochs=4, rate=0, **inputs)
    assert len(set(fitted.losses)) == 4 and len(set(fitted.validation_losses)) == 1
    assert fitted.losses != fit(Noisy, epochs=4, rate=0, **inputs).losses


def test_updates_drop_out_and_validation_does_not():
    module, inputs = built(Dropping, "numpy"), {"x": SERIES[0]}
    fitted = fit(Dropping, epochs=3, rate=0, **inputs, validation=inputs)
    assert fitted.validation_losses == [module.forward(module.init(), training=False, **inputs).loss / 30] * 3
    assert len({*fitted.losses, *fitted.validation_losses}) == 4
    for given in [inputs | {"training": False}, {"batches": [inputs | {"training": True}]}]:
        with pytest.raises(TypeError, match="sets training= itself"):
            fit(Dropping, **given)


def test_a_resumed_run_keeps_its_settings_until_others_are_given():
    options = {"method": "sgd", "momentum": 0.5, "weight_decay": 0.2, "clip": 3, "rate": 0.02, "seed": 0}
    part, module = fit(Line, epochs=2, **DATA, **options), built(Line, "numpy")
    assert_same(
        sg.fit(module, None, resume=part, epochs=2, progress=False, **DATA), fit(Line, epochs=4, **DATA, **options)
    )
    np.testing.assert_equal(fit(Line, resume=part, rate=0, **DATA).params, part.params)
    with pytest.raises(ValueError, match="'adam' cannot resume a run of sgd"):
        fit(Line, resume=part, method="adam", **DATA)
    with pytest.raises(TypeError, match="pass rate= again"):
        sg.fit(module, None, resume=fit(Line, rate=lambda done: 0.1, **DATA), **DATA)


@pytest.mark.parametrize("wrt", ["a", ("a",), {"a"}])
def test_a_resumed_run_keeps_what_was_frozen_and_goes_on_carrying(wrt, tmp_path):
    data, kept = {"batches": [{"x": x} for x in SERIES], "samples": 2}, {"wrt": wrt, "carry_state": True, "seed": 0}
    fit(Noisy, updates=2, **data, **kept).save(path := tmp_path / "run.npz")
    whole = fit(Noisy, updates=6, **data, **kept)
    assert_same(fit(Noisy, resume=path, updates=4, **data), whole)
    assert whole.params["s"] == 0.3 != fit(Noisy, resume=path, wrt=None, **data).params["s"]
    assert fit(Noisy, resume=path, carry_state=False, **data).losses[2] != whole.losses[2]


def test_a_carried_state_that_does_not_fit_is_laid_to_carry_state():
    with pytest.raises(ValueError, match=r"6 examples.*carry_state brings"):
        fit(Dropping, batches=[{"x": SERIES[0]}, {"x": SERIES[1][:2]}], carry_state=True)


def test_a_rate_that_is_a_function_may_not_climb_and_needs_an_end():
    with pytest.raises(ValueError, match=r"rate\(0.75\) is -0.25"):
        fit(Line, **DATA, epochs=4, rate=lambda done: 0.5 - done)
    for endless in [DATA | {"validation": HELD, "patience": 1}, {"batches": iter([DATA])}]:
        with pytest.warns(UserWarning, match="stays 0"):
            fit(Line, **endless, rate=lambda done: done)


def test_data_that_is_cut_another_way_starts_a_new_epoch():
    part = fit(Line, updates=3, batch_size=6, **DATA)
    assert len(fit(Line, resume=part, batch_size=10, **DATA).losses) == 3 + 2


def test_a_generator_goes_on_from_where_it_stands_with_its_state():
    options, chunks = {"samples": 2, "seed": 0, "carry_state": True}, [{"x": x} for x in SERIES]
    stream = iter(chunks)
    part = fit(Noisy, batches=stream, updates=2, **options)
    assert fit(Noisy, batches=stream, resume=part, **options).losses == fit(Noisy, batches=chunks, **options).losses


def test_patience_stops_training_and_gives_the_best_parameters():
    seen = []
    fitted = fit(Line, **DATA, validation=HELD, patience=3, callback=seen.append)
    best = int(np.argmin(fitted.validation_losses))
    assert 5 < best == fitted.epochs - 4 == len(fitted.validation_losses) - 4
    np.testing.assert_equal(fitted.params, fit(Line, **DATA, epochs=best + 1).params)
    assert np.mean((HELD["x"] @ fitted.params["w"] - HELD["y"]) ** 2) == pytest.approx(fitted.validation_losses[best])
    assert_same(seen[-1], fitted)
    # More patience goes on from the last parameters, and no more does nothing.
    with pytest.warns(UserWarning, match="nothing is trained.*3 epochs with no gain") as warned:
        assert fit(Line, **DATA, resume=fitted, validation=HELD, patience=3).epochs == fitted.epochs
    assert warned[0].filename == __file__
    assert_same(
        fit(Line, **DATA, resume=fitted, validation=HELD, patience=5, seed=0),
        fit(Line, **DATA, validation=HELD, patience=5, seed=0),
    )


def test_the_best_parameters_are_judged_again_on_new_validation_inputs():
    part = fit(Line, **DATA, validation=HELD, patience=3)
    resumed = fit(Line, **DATA, resume=part, validation=DATA, patience=4, epochs=2)
    assert resumed.validation_losses[-1] > min(part.validation_losses)
    np.testing.assert_equal(resumed.params, fit(Line, **DATA, epochs=part.epochs + 2).params)


def test_validation_is_scaled_by_the_steps_that_are_read():
    module, held = built(Noisy, "numpy"), {"x": [[1, 2, 3], [4]], "seed": 1}
    fitted = fit(Noisy, x=SERIES[0], samples=2, validation=held)
    assert fitted.validation_losses == [module.forward(fitted.params, samples=2, **held).loss / 4]


def test_validation_must_have_the_columns_of_training_and_no_nan():
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"in validation.*columns"):
        fit(Line, x=table, y=DATA["y"], validation={"x": table[["b", "a", "c"]], "y": DATA["y"]})
    with pytest.raises(FloatingPointError, match="validation loss is nan"):
        fit(Line, **DATA, validation={"x": X, "y": np.full(20, np.nan)}, patience=2)


def test_a_callback_keeps_fits_that_never_change_and_stops_training_only_with_true():
    kept, answers = [], iter([None, 17, "saved", False, np.True_])
    options = DATA | {"batch_size": 6, "seed": 0, "validation": HELD, "patience": 9}
    fitted = fit(Line, epochs=9, callback=lambda so_far: kept.append(so_far) or next(answers), **options)
    assert fitted.epochs == len(kept) == 5
    for epochs, so_far in enumerate(kept, 1):
        assert_same(so_far, fit(Line, epochs=epochs, **options))


def test_ctrl_c_in_an_update_waits_for_its_end_and_leaves_a_fit_to_resume(monkeypatch):
    options, update, handler = RUNS["carried"][1] | {"seed": 0}, Optimiser.update, signal.getsignal(signal.SIGINT)
    whole = fit(Noisy, epochs=3, **options)

    def interrupted(self, slopes, places, count, *others):
        if count == 6:
            signal.raise_signal(signal.SIGINT)
        return update(self, slopes, places, count, *others)

    monkeypatch.setattr(Optimiser, "update", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            fit(Noisy, epochs=3, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert caught.value.fit.losses == whole.losses[:6]
    assert_same(fit(Noisy, resume=caught.value.fit, epochs=2, **options), whole)


def test_an_input_that_is_named_like_a_new_option_stays_an_input():
    class Motion(sg.Model):
        mass, momentum, validation = sg.param(init=1), sg.data(), sg.data()
        loss = (mass * validation - momentum) ** 2

    module, options = built(Motion, "numpy"), {"epochs": 3, "method": "sgd", "rate": 0.1, "progress": False}
    inputs = {"momentum": 0.5, "validation": 2.0}
    plain = sg.fit(module, module.init(), [inputs], **options).losses
    assert plain[0] == 1.5**2
    assert sg.fit(module, module.init(), **inputs, **options).losses == plain
    assert sg.fit(module, module.init(), [{"validation": 2.0}], momentum=0.5, **options).losses == plain
    # The batches hold the input, so the keyword is the option.
    assert (
        sg.fit(module, module.init(), iter([inputs] * 3), momentum=0.5, **options | {"epochs": 1}).losses[2] != plain[2]
    )
