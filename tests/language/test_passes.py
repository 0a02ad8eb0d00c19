"""Lags, clocks, stacks and passes: what they mean, and what is refused."""

import numpy as np
import pytest
from random_models import model_of

import symgrad as sg
from symgrad.ir import Role

HEAD = "source = sg.clock(); a, y, x = sg.param(), sg.series(), sg.series(clock=source); "
STACK = HEAD + "m = sg.stack_over_time(y); "
SDE = "a, z, dW = sg.param(), sg.state(), sg.wiener(); z.d = a * sg.dt + dW; "


def written(text):
    return model_of(text.split("; "))


def compiled(text):
    return sg.compile(written(text), backend="numpy")


#: The model, the name on the line at fault, and a part of the rule and of the fix.
MISTAKES = [
    (HEAD + "loss = x * y", "loss", "clocks 'source' and 'time'", "sg.stack_over_time"),
    (HEAD + "loss = sg.sum(sg.sum_over_time([x, y]))", "loss", "clocks 'source' and 'time'", "clock="),
    (HEAD + "h = sg.state(); h.next = x", "h.next", "runs on the clock 'time'", "with `clock=source`"),
    (HEAD + "h = sg.state(clock=source); h.next = y", "h.next", "varies on 'time'", "without `clock=`"),
    (HEAD + "h = sg.state(); h.init = x", "h.init", "constant in time", "sg.first"),
    *((f"{c} = sg.clock(); x = sg.series(clock={c})", c, f"called `{c}`", "another") for c in ("time", "sample")),
    ("x = sg.series(clock=sg.clock())", "x", "not bound directly", "line of its own"),
    ("x = sg.series(clock='source')", "x", "what `sg.clock()` returns", "name = sg.clock()"),
    (HEAD + "source = sg.clock(); z = sg.series(clock=source)", "source", "already another clock", "name of its own"),
    (HEAD + "source = sg.data(); loss = x", "source", "already a clock", "name of its own"),
    (HEAD + "loss = source.dt", "loss", "no attribute `dt`", "default"),
    *(
        (f"c = sg.clock(); a, x = sg.param(), sg.series(clock=c); loss = x * {count}", "loss", "default", "c.steps")
        for count in ("sg.steps", "sg.sum_over_time(a)", "sg.sum(sg.arange(sg.steps))")
    ),
    # Cycles.
    (
        HEAD + "f, b = sg.state(), sg.state(reverse=True); f.next = b; b.next = f",
        *("b.next", "`f` runs forward and `b` is reversed", "another state"),
    ),
    (HEAD + "b = sg.state(reverse=True); b.next = sg.lag(b)", "b.next", "`lag_1` runs forward", "`sg.lag`"),
    (
        HEAD + "e, d = sg.state(clock=source), sg.state(); e.next = x + d.final; d.init = e.final; d.next = y",
        *("e.next", "cannot feed `e`, which it depends on by way of `d`", "second pass"),
    ),
    (HEAD + "h = sg.state(); h.next = sg.sum(sg.stack_over_time(h))", "h.next", "a stack exists only", "running"),
    # The loss is never miscounted.
    (HEAD + "loss = y + sg.sum_over_time(x)", "loss", "at every step", "sum_over_time(step) + term"),
    (HEAD + "loss = a * x + sg.first(y)", "loss", "at every step", "sum_over_time(step) + term"),
    (STACK + "loss = y + sg.sum(m)", "loss", "a stack", "sum_over_time(step) + term"),
    # Steps as lengths.
    (STACK + "past = m[: sg.time + 1]", "past", "varies in time", "sg.arange(sg.steps) <= sg.time"),
    (STACK + "past = sg.arange(sg.time)", "past", "varies in time", "sg.arange(sg.steps) <= sg.time"),
    (STACK + "z = m + sg.stack_over_time(x)", "z", "(sg.steps,) and (source.steps,)", "same size"),
    (STACK + "z = range(m.shape[0])", "z", "size sg.steps is not known", "sg.zeros"),
    (HEAD + "P = sg.param(source.steps, 2)", "P", "(source.steps, 2)", "P[:sg.steps]"),
    (HEAD + "P = sg.param(init=sg.sum(sg.ones(sg.steps)))", "P", "cannot read time", "sizes"),
    # Lags.
    (HEAD + "z = sg.lag(y, -1)", "z", "looks back", "reverse=True"),
    *((HEAD + f"z = sg.lag(y, {k})", "z", "an int or a size", "index a stack") for k in ("1.0", "a", "sg.steps", True)),
    # SDEs.
    *(
        (HEAD + f"z = sg.state({along}); z.d = a * sg.dt", "z.d", "runs forward on the default clock", "`.next`")
        for along in ("reverse=True", "clock=source")
    ),
    (SDE + "u = sg.state(); u.d = z.final * dW; loss = u.final", "u.d", "later increments", "of its own"),
    (
        SDE + "b, u = sg.state(reverse=True), sg.state(); b.next = z; u.d = b * dW; loss = u.final",
        *("u.d", "later increments", "of its own"),
    ),
    (SDE + "mask = sg.output(sg.arange(sg.steps) <= sg.time)", "mask", "real number", "sg.stack_over_time(sg.time)"),
]


@pytest.mark.parametrize(("text", "name", "rule", "fix"), MISTAKES, ids=[case[0][-50:] for case in MISTAKES])
def test_a_mistake_names_its_line_and_fix(text, name, rule, fix):
    with pytest.raises(sg.ModelError) as caught:
        written(text)
    error = caught.value
    assert rule in error.rule and fix in error.fix and "__steps" not in str(error)
    # Without the text of the class, a line that is still running has no name.
    assert error.source.name in (name, "")


def test_a_clock_is_its_own_models():
    other = written(HEAD + "now = source.time; loss = x")
    with pytest.raises(sg.ModelError, match="another model"):

        class Borrowed(sg.Model):
            x = sg.series(clock=other.source)

    with pytest.raises(sg.ModelError, match="does not declare"):

        class Timed(sg.Model):
            loss = other.now


def test_a_clock_keeps_its_first_name():
    model = written(HEAD + "alias = source; z = sg.series(clock=alias); loss = x * z * sg.first(y)")
    assert model.__specification__.clocks == ("time", "source")


@pytest.mark.parametrize(
    "loss",
    [
        "sg.softmax(m * x) @ m",
        "-sg.log_softmax(a * m)[source.time % 2]",
        "(x - sg.mean(m)) ** 2",
        "sg.sum_over_time(x) + sg.sum_over_time(y)",
    ],
)
def test_a_loss_may_read_another_pass(loss):
    assert "loss" in written(f"{STACK}loss = {loss}").__specification__.equations.results


def test_lags_resume_wherever_a_series_is_cut():
    module = compiled(
        "K = sg.size(); w, y, i = sg.param(K), sg.series(), sg.series(index=K); h = sg.state(); h.init = 5; "
        "h.next = h + y; late = sg.output(list(map(sg.lag, [y] * 6, (0, 3, 1, 11, 12, K)))); "
        "whole = sg.output([sg.lag(i - 2, 2), sg.lag(sg.time), sg.where(sg.lag(y > 3, 6), 7, 8)]); "
        "picked = sg.output([w[sg.lag(i)], sg.lag(h.next)])"
    )
    y, i, w = np.arange(1.0, 21), np.arange(20) % 7, np.arange(10.0, 17)

    def before(x, k):
        return np.pad(x, (k, 0))[:20]

    expected = {
        "late": [before(y, k) for k in (0, 3, 1, 11, 12, 7)],
        "whole": [before(i - 2, 2), before(np.arange(20), 1), np.where(before(y > 3, 6), 7, 8)],
        "picked": [w[before(i, 1)], before(5 + y.cumsum(), 1)],
    }
    state, parts = None, []
    for cut in np.split(np.arange(20), [2, 3, 16]):
        result = module.forward({"w": w}, y=y[cut], i=i[cut], state=state)
        state, parts = result.state, [*parts, result.outputs]
    for name, columns in expected.items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]).T, columns)
    assert parts[0]["whole"].dtype.kind == "i"


def test_lags_share_their_states_and_a_long_one_has_two():
    def shapes(lags):
        model = written(f"y = sg.series(); loss = {' + '.join(f'sg.lag(y, {k})' for k in lags)}").__specification__
        return {name: node.shape for name, node in model.declared(Role.STATE).items()}

    assert shapes(range(1, 13)) == {f"lag_{k}": () for k in range(1, 13)}
    assert shapes([3, 1, 2, 3]) == {f"lag_{k}": () for k in range(1, 4)}
    assert shapes([365, 366]) == {"lag_1": (364,), "lag_2": (), "lag_3": ()}


def test_steps_serve_as_lengths():
    shapes = {
        "sg.arange(1, sg.steps + 3)": "(sg.steps + 2,)",
        "sg.eye(sg.steps, source.steps)": "(sg.steps, source.steps)",
        "sg.concat(m, m).reshape(2, sg.steps)": "(2, sg.steps)",
        "sg.ones(2 * source.steps) / sg.sqrt(m.shape[0])": "(2*source.steps,)",
        "sg.zeros(9)[-sg.steps :] + sg.ones(m.shape)": "(sg.steps,)",
        "sg.pad(m, (sg.steps, 0))[: sg.steps // 2]": "((sg.steps//2),)",
        "sg.one_hot(sg.argmax(m), sg.steps)": "(sg.steps,)",
        "sg.data(source.steps, index=sg.steps)": "(source.steps,)",
    }
    for text, shape in shapes.items():
        assert repr(written(f"{STACK}z = {text}; loss = y").z) == f"<model value of shape {shape}>"


CAUSAL = "y = sg.series(); m = sg.stack_over_time(y); mean = sg.output({})"
MASKED = "sg.softmax(sg.where({} <= sg.time, 0, -sg.oo)) @ m"


@pytest.mark.parametrize("text", [MASKED.format("sg.arange(sg.steps)"), "sg.cumsum(m)[sg.time] / (sg.time + 1)"])
def test_a_resumed_time_is_not_taken_for_a_place_in_a_stack(text):
    module = compiled(CAUSAL.format(text))
    first = module.forward({}, y=[2, 4, 9])
    np.testing.assert_allclose(first.outputs["mean"], [2, 3, 5])
    np.testing.assert_allclose(module.forward({}, y=[2, 4, 9], state={"time": 0}).outputs["mean"], [2, 3, 5])
    with pytest.raises(ValueError, match=r"moves `sg.time` on(.|\n)*sg.stack_over_time\(sg.time\)"):
        module.forward({}, y=[2, 4, 9], state=first.state)


@pytest.mark.parametrize(
    "text", [MASKED.format("sg.stack_over_time(sg.time)"), "sg.cumsum(m)[sg.time - sg.first(sg.time)] / (sg.time - 4)"]
)
def test_what_that_refusal_advises_resumes(text):
    module = compiled(CAUSAL.format(text))
    np.testing.assert_allclose(module.forward({}, y=[2, 4, 9], state={"time": 5}).outputs["mean"], [2, 3, 5])


def test_dropout_of_the_weights_is_no_place_in_a_stack():
    weights = MASKED.format("sg.stack_over_time(sg.time)").removesuffix(" @ m")
    module = compiled(CAUSAL.format(f"sg.dropout({weights}, 0.5) @ m"))
    found = module.forward({}, y=[2, 4, 9], state={"time": 5}, training=False)
    np.testing.assert_allclose(found.outputs["mean"], [2, 3, 5])


def test_an_index_counts_only_where_some_step_of_some_clock_uses_it():
    module = compiled(
        HEAD + "w, i, k = sg.param(2), sg.series(index=5, clock=source), sg.data(index=5); once = w[k + 0 * k]; "
        "m = sg.stack_over_time(w[2 * i]); kept = sg.arange(source.steps) < y; "
        "loss = sg.sum_over_time(sg.sum(sg.where(kept, m, 0)) + sg.where(y > 5, once, 0)) "
        "+ sg.sum_over_time(sg.where(x > 5, once, 0))"
    )
    params, inputs = {"a": 0, "w": [3, 4]}, {"y": [1, 2], "x": [0, 0, 0], "i": [0, 0, 4], "k": 3}
    assert module.forward(params, **inputs).loss == 9
    for change in ({"y": [1, 3]}, {"x": [0, 6, 0]}, {"i": [0, 0, 0], "y": [6, 0]}):
        with pytest.raises(ValueError, match="an index of w"):
            module.forward(params, **inputs | change)


def test_other_passes_feed_an_sde():
    module = compiled(
        HEAD
        + "e, b, z, dW = sg.state(clock=source), sg.state(reverse=True), sg.state(), sg.wiener(stratonovich=True); "
        "e.next = e + a * x; b.next = b + y; z.init = e.final; z.d = b.next * sg.dt + sg.mean_over_time(e) * z * dW; "
        "loss = z.final"
    )
    result = module.gradient({"a": 2}, x=[1, 3], y=[1, 2], duration=1, noise={"dW": np.zeros((1, 2))})
    # With s = a / 2, each step is z' = z + (b + s² z / 2) / 2.
    assert result.loss == pytest.approx((8 * 1.25 + 1.5) * 1.25 + 1)
    assert result.grad["a"] == pytest.approx((4 * 1.25 + 8 / 4) * 1.25 + 11.5 / 4)


def test_an_example_counts_without_steps_on_one_clock():
    module = compiled(
        HEAD + "h = sg.state(); h.next = h + sg.Max(sg.max_over_time(a * x), 0) + a * y + sg.first(x); loss = h.next**2"
    )
    inputs = {"x": [[1, 2], [3, 4]], "y": [[1, 0], [3, 4]], "lengths": {"source": [2, 0], "time": [1, 2]}}
    result = module.gradient({"a": 1}, **inputs)
    assert (result.loss, result.grad["a"]) == (4**2 + 3**2 + 7**2, 2 * (4 * 3 + 3**2 + 7**2))
    assert module.hessian({"a": 1}, **inputs).item() == 2 * (3**2 + 3**2 + 7**2)


def test_a_metric_reads_another_pass():
    sde = "z, dW = sg.state(), sg.wiener(); z.d, = sg.Metric([z], [[sg.sin(z) + {}]]).brownian([dW]); loss = z.final**2"
    encoder = "e = sg.state(clock=source); e.next = e + a * x; " + sde.format("e.final + sg.mean_over_time(e)")
    inputs = {"x": [1, 2], "y": [0, 0], "duration": 0.1, "noise": {"dW": [[0.3, -1.0]]}}
    ours, plain = (compiled(HEAD + text).gradient({"a": 2}, **inputs) for text in (encoder, sde.format("3.5 * a")))
    assert np.allclose([ours.loss, ours.grad["a"]], [plain.loss, plain.grad["a"]], 1e-12, 0)


def test_an_inner_gradient_holds_other_passes_fixed():
    module = compiled(
        HEAD + "m = sg.stack_over_time(x); slope = sg.output(sg.grad(sg.sum(m * m) * y + sg.lag(y), y)); "
        "along = sg.output(sg.grad(sg.sum(m[1:] ** 2) * y, m))"
    )
    outputs = module.forward({"a": 0}, x=[1, 2, 3], y=[1, 10]).outputs
    np.testing.assert_allclose(outputs["slope"], [14, 14])
    np.testing.assert_allclose(outputs["along"], [[0, 4, 6], [0, 40, 60]])


@pytest.mark.parametrize("read", ["sg.first(x)", "sg.sum(sg.ones(source.steps))", "source.steps"])
def test_a_density_cannot_read_another_clock(read):
    with pytest.raises(sg.ModelError, match="read only states"):
        sg.fokker_planck(written(f"{HEAD}z, dW = sg.state(), sg.wiener(); z.d = {read} * sg.dt + dW"))
