"""What `derive` prints for reversed states, lags, stacks, clocks and layers."""

import re

import pytest
from latex2mathml.converter import convert
from printed_lines import assert_the_text_computes_the_gradient
from random_models import model_of
from random_passes import Passes

import symgrad as sg
from symgrad.layers import GRU, RNN, Dense
from symgrad.proofs.derivation import lines, model_latex


class Smoother(sg.Model):
    a, y, filtered, smoothed = sg.param(), sg.series(), sg.state(), sg.state(reverse=True)
    smoothed.init = filtered.final
    loss = (smoothed - y) ** 2
    filtered.next = a * filtered + y
    smoothed.next = (smoothed + filtered.next) / 2


class Tagger(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    x, tag, read_out = sg.series(D), sg.series(index=K), Dense(2 * H, K)
    ahead, back = [RNN(D, H), GRU(2 * H, H)], [RNN(D, H, reverse=True), GRU(2 * H, H, reverse=True)]
    features = x
    for n in range(2):
        features = sg.concat(ahead[n](features), back[n](features))
    loss = -sg.log_softmax(read_out(features))[tag]


class Translator(sg.Model):
    N, H, source = sg.size(), sg.size(), sg.clock()
    E, V = sg.param(N, H), sg.param(N, 4 * H)
    word, answer = sg.series(index=N, clock=source), sg.series(index=N)
    ahead, back, writer = RNN(H, H, clock=source), RNN(H, H, clock=source, reverse=True), RNN(H, 2 * H)
    memory = sg.stack_over_time(sg.concat(ahead(E[word]), back(E[word])))
    writer.h.init = sg.concat(ahead.h.final, back.h.final)
    query = writer(sg.lag(E[answer]))
    weights = sg.softmax(memory @ query)
    context = weights @ memory
    loss = -sg.log_softmax(V @ sg.concat(query, context))[answer]


class Late(sg.Model):
    K, a, y, h = sg.size(), sg.param(), sg.series(), sg.state()
    late = sg.lag(y, 3)
    h.init = a
    h.next = sg.sin(a * sg.lag(h, 2) + late + sg.lag(a * y, 7) * sg.lag(y, K))
    loss = (sg.lag(h.next) - y) ** 2 + sg.lag(a) * y


class Causal(sg.Model):
    D = sg.size()
    Q, K, V, x, y = sg.param(D, D), sg.param(D, D), sg.param(D, D), sg.series(D), sg.series(D)
    keys, values = sg.stack_over_time(K @ x), sg.stack_over_time(V @ x)
    scores = sg.where(sg.arange(sg.steps) <= sg.time, keys @ (Q @ x) / sg.sqrt(D), -sg.oo)
    loss = sg.sum((sg.softmax(scores) @ values + sg.mean(values, 0) - y) ** 2)


def lines_of(model):
    return [line.strip() for line in sg.derive(model).summary_lines() if line.startswith("  ")]


def assert_every_format_is_sound(model):
    shown = sg.derive(model)
    displays = shown._repr_latex_(), model_latex(model.__specification__)
    for latex in displays:
        assert "\\" not in convert(latex.strip("$"))
    for text in (*displays, *map(shown.render, ["text", "latex", "markdown"]), *shown._summary_lines()):
        assert not re.search(r"steps\\?_on|lag\\?_|shift", text)


@pytest.mark.parametrize(
    ("model", "steps", "results"),
    [
        (Smoother, 3, 5),
        (Smoother, 1, 5),
        (Tagger, 3, 22),
        (Translator, 3, 15),
        (Late, 9, 4),
        (Late, 2, 4),
        (Causal, 4, 6),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_lines_compute_the_gradient_in_the_order_printed(model, steps, results):
    assert assert_the_text_computes_the_gradient(model, steps) == results
    assert_every_format_is_sound(model)


DECLARED = [
    "c, sky = sg.clock(), sg.clock()",
    "a, w, E = sg.param(), sg.param(2), sg.param(3, 2)",
    "y, k, x, z = sg.series(), sg.series(index=3), sg.series(2, clock=c), sg.series(clock=sky)",
    "h, b = sg.state(), sg.state(2, clock=c, reverse=True)",
    "b.init = w",
]
USUAL = ["h.next = a * h + y", "b.next = sg.tanh(b * x)"]
ODD_BODIES = [
    [*USUAL, "loss = sg.sum(sg.sin(sg.lag(sg.dropout(b * x, 0.3))))"],
    [*USUAL, "loss = sg.sum(sg.first(b)) * sg.max_over_time(z * a) + sg.sum(sg.mean_over_time(x * b.next)) * h.final"],
    [*USUAL, "loss = sg.sum(sg.lag(b) * sg.lag(b.next, 2) * sg.lag(sg.lag(x * w), 5)) * (c.time + 1) / c.steps"],
    [*USUAL, "loss = sg.sum(E[sg.lag(k, 2)] * w) * sg.lag(sg.time) + sg.where(sg.lag(y > 0), a, a**2) * sg.lag(2)"],
    [
        *USUAL,
        "m = sg.stack_over_time(b)",
        "loss = sg.sum(sg.softmax(m @ m.T / sg.sqrt(c.steps)) @ m * m[::-1] * m[-1])",
    ],
    [*USUAL, "m = sg.stack_over_time(h)", "loss = m[sg.time] * sg.cumsum(m)[sg.time] + sg.sum(m[1:] * m[:-1]) * y"],
    [*USUAL, "loss = sg.sum(sg.outer(sg.stack_over_time(a * z), sg.stack_over_time(h)) ** 2 + sg.stack_over_time(a))"],
    ["h.next = y", "b.next = x * h.final", "g = sg.state()", "g.init = sg.sum(b.final)", "g.next = g * h", "loss = g"],
    ["h.next = h * sg.sum(b.final)", "b.next = b * sg.sum_over_time(a * z)", "out = sg.output(sg.lag(b) * h.final)"],
]


@pytest.mark.parametrize("body", ODD_BODIES, ids=lambda body: body[-1][:40])
def test_an_odd_model_prints_what_is_true(body):
    model = model_of([*DECLARED, *body])
    assert assert_the_text_computes_the_gradient(model, 6) >= 8
    assert_every_format_is_sound(model)


@pytest.mark.parametrize("seed", [2, 4, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 35))])
def test_random_passes_print_what_is_true(seed):
    assert assert_the_text_computes_the_gradient(model_of(Passes(seed).body), 6)


def test_the_reader_notices_lines_that_are_out_of_order(monkeypatch):
    monkeypatch.setattr(lines, "in_groups", lambda *graph, real=lines.in_groups: real(*graph)[::-1])
    with pytest.raises(AssertionError, match="reads"):
        assert_the_text_computes_the_gradient(Smoother)


def test_a_reversed_state_runs_down_and_its_adjoint_up():
    assert lines_of(Smoother) == [
        "Pass over t = 1, ..., T:",
        "filtered[0] = 0",
        "filtered[t] = a·filtered[t-1] + y[t]",
        "Pass over t = T, ..., 1:",
        "smoothed[T+1] = filtered[T]",
        "smoothed[t] = (smoothed[t+1] + filtered[t]) / 2",
        "Then:",
        "u_1[t] = smoothed[t+1] − y[t]",
        "loss[t] = u_1[t]²",
        "L = Σ_t loss[t]",
        "δu_1[t] = 2·u_1[t]",
        "Pass over t = 1, ..., T:",
        "λsmoothed[1] = 0",
        "λsmoothed[t+1] = λsmoothed[t] / 2 + δu_1[t]",
        "Pass over t = T, ..., 1:",
        "λfiltered[T] = λsmoothed[T+1]",
        "δfiltered[t] = λfiltered[t] + λsmoothed[t] / 2",
        "λfiltered[t-1] = δfiltered[t]·a",
        "∂L/∂a = Σ_t δfiltered[t]·filtered[t-1]",
        "∂L/∂y[t] = δfiltered[t] − δu_1[t]",
        "∂L/∂filtered[0] = λfiltered[0]",
        "∂L/∂smoothed[T+1] = λsmoothed[T+1]",
    ]


@pytest.mark.parametrize("k", [1, 3, 12, "K"])
def test_a_lag_looks_back_and_its_adjoint_ahead(k):
    declared = ["K, a, y = sg.size(), sg.param(), sg.series()", "w = sg.param(K)"]
    printed = lines_of(model_of([*declared, f"late = sg.lag(y, {k})", "loss = sg.sin(a * late)"]))
    assert {f"late[t] = y[t-{k}]", f"∂L/∂y[t] = δlate[t+{k}]"} <= set(printed)
    assert not any("λ" in line for line in printed)


def test_a_state_that_the_user_named_like_a_lag_s_stays_a_state():
    body = ["a, y, lag_1 = sg.param(), sg.series(), sg.state()", "lag_1.next = a * lag_1 + sg.lag(y)", "loss = lag_1"]
    assert "lag_1[t] = a·lag_1[t-1] + y[t-1]" in lines_of(model_of(body))


def test_attention_reads_as_mathematics():
    assert {
        "memory = stack_s([ahead.h[s]; back.h[s]])",
        "writer.h[0] = [ahead.h[S]; back.h[1]]",
        "context[t] = memoryᵀ·weights[t]",
        "δback.h[s] = λback.h[s] + row_s(δmemory)[H:2·H]",
        "∂L/∂back.W = Σ_s δback.z[s]·back.h[s+1]ᵀ",
    } <= set(lines_of(Translator))
    latex = sg.derive(Translator).render("latex")
    assert r"The clock $\mathrm{source}$ has steps $s$ = 1, ..., $S$." in latex
    assert r"\frac{\partial L}{\partial \mathrm{back}{.}B} &= \sum_{s=1}^{S} \delta_{\mathrm{back}{.}z}^{(s)}" in latex


@pytest.mark.parametrize(
    ("taken", "letters"), [("a", "s = 1, ..., S"), ("S", "r = 1, ..., R"), ("s r Q p m N", "t_sky = 1, ..., T_sky")]
)
def test_a_clock_s_letters_give_way_to_the_user_s_names(taken, letters):
    declared = [f"{name} = sg.param()" for name in taken.split()]
    loss = f"loss = sg.sum(sg.stack_over_time(x) ** 2) * x * {' * '.join(taken.split())}"
    model = model_of([*declared, "sky = sg.clock()", "x = sg.series(clock=sky)", loss])
    assert f"The clock sky has steps {letters}." in " ".join(str(sg.derive(model)).split())
    assert assert_the_text_computes_the_gradient(model)
    assert_every_format_is_sound(model)


def test_many_passes_print_in_proportion():
    def printed(count):
        states = f"h = [sg.state(reverse=n % 2 == 1) for n in range({count})]"
        loop = f"for n in range({count}): h[n].next = v = sg.tanh(a * h[n] + sg.lag(v))"
        return lines_of(model_of(["a, v0 = sg.param(), sg.series()", "v = v0", states, loop, "loss = v"]))

    short, long = printed(6), printed(60)
    assert sum(line.startswith("Pass") for line in long) == 2 * 60
    assert len("".join(long)) < 12 * len("".join(short))


def test_a_lag_of_whole_steps_keeps_its_state_among_substeps():
    class Delayed(sg.Model, scheme="euler", times="any"):
        visits = sg.clock()
        k, dose, earlier, x = sg.param(), sg.series(), sg.series(clock=visits), sg.state()
        x.init = sg.sum_over_time(k * sg.lag(earlier))
        x.d = (sg.lag(dose) - k * x) * sg.dt
        loss = (sg.lag(x.next) - dose) ** 2

    page = str(sg.derive(Delayed))
    assert "lag_2[t] = where(is_last[t] ≠ 0, dose[t], lag_2[t-1])" in page
    assert "lag_1" not in page
