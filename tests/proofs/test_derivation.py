"""The printed derivation: its formulas, the status of each line, and its three formats."""

import re

import pytest
import sympy
from latex2mathml.converter import convert
from printed_lines import assert_the_text_computes_the_gradient
from random_models import model_of, random_body

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.points import Point
from symgrad.models.frame_bundle import FrameBundle
from symgrad.models.garch import Garch
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN
from symgrad.proofs import derivation as module
from symgrad.proofs.derivation import model_latex
from symgrad.proofs.numerical.precise import evaluate


def equations_of(model):
    return [line.strip() for line in sg.derive(model).summary_lines() if line.startswith("    ")]


def statuses_of(model):
    return {left: status for status, left in re.findall(r"(?m)^  ([a-z]+) +(\S+) = ", str(sg.derive(model)))}


def test_the_basic_network_gives_the_textbook_formulas():
    assert equations_of(RNN) == [
        "h[0] = 0",
        "z[t] = U·x[t] + W·h[t-1] + B",
        "h[t] = tanh(z[t])",
        "u_1[t] = V·h[t] + C",
        "y[t] = softmax(u_1[t])",
        "loss[t] = −log_softmax(u_1[t])[label[t]]",
        "L = Σ_t loss[t]",
        "λh[T] = 0",
        "δu_1[t] = y[t] − onehot(label[t])",
        "δh[t] = λh[t] + Vᵀ·δu_1[t]",
        "δz[t] = δh[t] ⊙ (1 − h[t]²)",
        "λh[t-1] = Wᵀ·δz[t]",
        "∂L/∂U = Σ_t δz[t]·x[t]ᵀ",
        "∂L/∂W = Σ_t δz[t]·h[t-1]ᵀ",
        "∂L/∂B = Σ_t δz[t]",
        "∂L/∂V = Σ_t δu_1[t]·h[t]ᵀ",
        "∂L/∂C = Σ_t δu_1[t]",
        "∂L/∂x[t] = Uᵀ·δz[t]",
        "∂L/∂h[0] = λh[0]",
    ]
    assert r"\lambda_{h}^{(t-1)} &= W^{\top} \, \delta_{z}^{(t)} && \text{proved}" in sg.derive(RNN).render("latex")


@pytest.mark.parametrize(
    "loss",
    [
        "a - (b - c) * (a + b) / (c / a) - -b",
        "(-a) ** 2 * -(b**2) + (a**b) ** c + a ** (b**c) + 2 ** (-a) + (a / b) ** -3",
        "a / (b * c) / 7 + 1e-12 / (2.5 * a) + a ** (1 / 3) + (a + b) / 3 * sg.exp(-(a - c)) + 1e30**-a",
        "sg.sqrt(a * b) / (1 + sg.tanh(a / c) ** 2) - sg.log(a + b) * (sg.sin(c) - 0.1)",
    ],
)
def test_the_printed_lines_compute_the_gradient(loss):
    """Reads the text back as Python, so that a missing parenthesis shows."""
    model = model_of(["a, b, c = sg.param(), sg.param(), sg.param()", f"loss = {loss}"])
    point = {"a": 0.7, "b": 1.3, "c": 2}
    names = {**vars(sympy), **point, "where": lambda condition, a, b: a if condition else b}
    text = " ".join(sg.derive(model).summary_lines()).replace(" " * 9, " ")
    for line in re.findall(r"    (\S+ = .*?)(?=     \S|  [A-Z]\w+:|$)", text):
        for old, new in {"·": "*", "−": "-", "²": "**2", "^": "**", "∂L/∂": "grad_"}.items():
            line = line.replace(old, new)
        exec(line.replace(" = 0,", " == 0,"), names)
    want = evaluate(derive_entry_points(model.__specification__).entry_points["gradient"], Point({}, (0,), point))
    got = {"loss": names["L"], **{f"grad:{name}": names[f"grad_{name}"] for name in point}}
    assert {key: float(got[key]) for key in want} == pytest.approx({key: float(want[key]) for key in want}, rel=1e-12)


@pytest.mark.parametrize("seed", [0, 3, 6, 10, 13, 21, 29, 34, 57, 95])
def test_the_text_of_a_random_model_computes_its_gradient(seed, monkeypatch):
    monkeypatch.setattr(module, "rule_status", lambda name: "proved")
    assert assert_the_text_computes_the_gradient(model_of(random_body(seed, fixed=seed % 2)))


DECLARED = [
    "N = sg.size()",
    "W, V, v, w, a = sg.param(3, 2), sg.param(3, 3), sg.param(5), sg.param(2), sg.param()",
    "c, y, z, k = sg.data(), sg.series(), sg.param(N), sg.data(index=3)",
]
ODD_LOSSES = [
    "sg.sum(sg.Min(W, sg.outer(c * sg.ones(3), w)))",
    "sg.sum(sg.Max(W, (y * sg.ones(3, 3)) @ W)) + sg.sum(sg.where(a > 0, (c * sg.ones(2, 3)) @ W, 0))",
    "sg.sum(sg.relu(sg.sqrt((c**2 * sg.ones(3, 2)) @ w**2))) + sg.max(sg.outer(w, y * sg.ones(N)))",
    "sg.sum(sg.Max(sg.solve(V + 3 * sg.eye(3), c * sg.ones(3)), 0)) + sg.sum(V @ sg.zeros(3) + 0 * W[:, 0])",
    "v[2] ** 2 + v[-1] * W[1, 0] + sg.sum(V[1:, :1] * W[k]) + sg.sum(sg.concat(0 * w, v) ** 2)",
    "sg.sum(sg.softmax(W, axis=None) * w) + sg.sum(sg.log_softmax(W, axis=0) ** 2) + sg.logsumexp(W)",
    "sg.sum(sg.exp(V).T @ W) + sg.exp(a) ** 2 + sg.Heaviside(a) ** 3 + sg.Max(a, a) - sg.Abs(-a)",
    "a * 0.1 * 0.3 * 1e-300 * 1e290 + (-0.1) ** 2 * a + a ** -0.1 + sg.sum(z) * (N - 0.1) / N**2 - 1e-7 * N * a",
    "a * sympy.E + sympy.pi ** -a + a * sympy.sqrt(0.1 * N) + sympy.Rational(1, 3**50) * a + sg.Min(a, sympy.oo)",
    "sg.sum(sg.log(sg.ones(3, 3) @ sg.exp(W))) + sg.logsumexp(c * sg.ones(4) + a) + sg.log(sg.exp(a) + 9 * sg.exp(c))",
    "sg.sum(sg.diag(a * sg.ones(3)) @ W) + sg.sum(sg.tril(w * sg.ones(3, 2))) + sg.sum(sg.diag(sg.ones(3, 1) * V[0]))",
    "sg.sum(sg.tril(V[:1]) * V[:, :1]) + sg.sum(sg.eye(1) * a + sg.diag(w[:1]) + sg.diag(V[:1, :1]))",
    "sg.sum_over_time(a + 0 * y) + sg.first(a * y) * sg.max_over_time(a * y) + sg.mean_over_time(c * a)",
]


@pytest.mark.parametrize("loss", ODD_LOSSES)
def test_an_odd_model_prints_what_is_true(loss):
    model = model_of(["import sympy", *DECLARED, f"loss = {loss}"])
    assert assert_the_text_computes_the_gradient(model) > 6
    for latex in (sg.derive(model)._repr_latex_(), model_latex(model.__specification__)):
        assert "\\" not in convert(latex.strip("$"))


def test_a_state_whose_next_value_is_the_same_at_each_step():
    body = ["a, y, h = sg.param(), sg.series(), sg.state()", "h.next = sg.tanh(a)", "loss = (h * y + h.next) * h.final"]
    assert assert_the_text_computes_the_gradient(model_of(body)) == 4


def test_extreme_constants_and_long_chains_of_views_print():
    body = ["import sympy", "A = sg.param(1, 500)", "v = A", "for _ in range(20): v = v" + "[:, 1:]" * 20]
    body += ["B = __import__('functools').reduce(lambda x, _: x[:, 1:], range(400), A)"]
    body += ["loss = sg.sum(B + v) * sympy.Integer(10) ** 5000 / sympy.Integer(7) ** 6000"]
    assert "e+5000" in sg.derive(model_of(body))._summary_lines().__repr__()


def test_a_fault_of_the_printer_stops_no_module_and_hides_no_failed_proof(monkeypatch):
    model, rests_on = model_of(["a = sg.param()", "loss = sg.tanh(a)"]), sg.derive(RNN).rests_on
    monkeypatch.setattr(module, "laid_out", lambda derived: 1 / 0)
    assert sg.derive(RNN).rests_on == rests_on
    compiled = sg.compile(model, backend="numpy")
    assert compiled.gradient({"a": 0}).grad["a"] == 1
    assert "could not be printed (ZeroDivisionError)" in compiled.__doc__
    monkeypatch.setattr(module, "rule_status", lambda name: "failed" if name == "derivative-tanh" else "proved")
    with pytest.raises(Exception, match="derivative-tanh fails its proof"):
        sg.compile(model, backend="numpy")


def test_no_name_looks_like_another_or_like_the_notation():
    class Alike(sg.Model):
        T = sg.size()
        δz, delta_z, theta, θ, e, noise_xi = (sg.param(), sg.param(), sg.param(), sg.param(), sg.param(T), sg.series())
        xi = sg.normal(δz, std=1, estimator="reparam")
        z = sg.sin(delta_z * theta) * sg.mean(e) * xi
        loss = sg.exp(z * θ * noise_xi) ** 2

    text, latex = str(sg.derive(Alike)), sg.derive(Alike)._repr_latex_()
    for part in ("δ(z) = ", "∂L/∂δz = ", "noise_xi_", "t = 1, ..., 𝒯"):
        assert part in text
    for part in (r"\delta_{z} &=", r"\mathrm{delta\_z}", r"\mathrm{theta}", r"\exp\left("):
        assert part in latex


def test_matrices_read_as_mathematics():
    class Matrices(sg.Model):
        A, B, v, k = sg.param(3, 3), sg.param(3, 3), sg.param(3), sg.data(index=3)
        p = (A @ B.T) * A + sg.eye(3) - sg.tril(B) + sg.diag(v)
        q = (v @ v) * (v @ p) + sg.solve(A + B, v) * (A @ (v * v)) + sg.sum(p, axis=1) + p[k]
        loss = sg.sum(sg.concat(q[1:], q[0], 2) * [1, 0.1, 3, 4]) + sg.logdet(p)

    text = "\n".join(sg.derive(Matrices).summary_lines())
    for part in ["(A·Bᵀ) ⊙ A + eye(3) − tril(B) + diag(v)", "vᵀ·v", "pᵀ·v", "⁻¹·v", "sum(p, axis=1) + p[k]"]:
        assert part in text
    for part in ["[q[1:3]; q[0:1]; 2]", "[1; 0.1; 3; 4]", "onehot(k)·δqᵀ"]:
        assert part in text


def test_the_wrapper_s_plumbing_is_left_out():
    assert not re.search("given|start|weight|scale", " ".join(sg.derive(Garch).summary_lines()))
    assert "h[0] = omega + (alpha + beta)·u_1" in equations_of(Garch)


def test_a_model_without_a_loss_shows_its_pullback():
    model = model_of(["a, x, s = sg.param(), sg.series(), sg.state()", "s.next = a * s + x", "y = sg.output(s.next)"])
    assert "δs[t] = cotangent(y[t]) + λs[t]" in equations_of(model)


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        ("derivative-tanh", {"δz[t]"}),
        ("stable-log-softmax", {"δu_1[t]"}),
        ("adjoint-state", {"λh[T]", "δh[t]", "λh[t-1]", "∂L/∂h[0]"}),
        ("adjoint-contraction", {"δh[t]", "λh[t-1]", "∂L/∂U", "∂L/∂W", "∂L/∂V", "∂L/∂x[t]"}),
    ],
)
@pytest.mark.parametrize(("found", "shown"), [("assumed", "tested"), ("failed", "failed")])
def test_a_line_has_the_status_of_the_rules_that_give_it(monkeypatch, rule, lines, found, shown):
    monkeypatch.setattr(module, "rule_status", lambda name: found if name == rule else "proved")
    statuses = statuses_of(RNN)
    assert {left for left, status in statuses.items() if status != "proved"} == lines
    assert {statuses[left] for left in lines} == {sg.derive(RNN).rests_on[rule]} == {shown}


def test_a_rule_that_is_neither_proved_nor_tested_is_assumed(monkeypatch):
    monkeypatch.setattr(module, "rule_status", lambda name: "assumed")
    assert set(statuses_of(model_of(["a = sg.param()", "loss = sg.log(-1 - a**2)"])).values()) == {"assumed"}


def test_the_lstm_rests_on_proved_rules_alone():
    rests_on = sg.derive(LSTM).rests_on
    assert {"derivative-sigmoid", "adjoint-gather", "adjoint-state", "stable-log-softmax"} <= rests_on.keys()
    assert set(rests_on.values()) == {"proved"}


def test_a_module_also_rests_on_the_forms_in_which_it_computes():
    body = ["A, z = sg.param(2, 2), sg.param(2)", "loss = sg.sum(sg.log(sg.erfc(sg.tril(A) @ sg.softmax(z))))"]
    rests_on = sg.derive(model_of(body)).rests_on
    computed = {f"expansion-{name}" for name in ("tril", "matmul", "softmax", "log_erfc", "erfc_hazard")}
    assert computed | {"stable-log-erfc", "derivative-erfc_hazard"} <= rests_on.keys()
    assert set(rests_on.values()) == {"proved"}
    assert not {"expansion-eye", "expansion-logsumexp"} & rests_on.keys()


def test_a_metric_leaves_no_zeros_or_unit_vectors_on_the_page():
    lines = equations_of(FrameBundle)
    assert len(lines) < 110
    assert not re.search(r"·\[[01]; [01]\]|sum\(0\)|reshape", " ".join(lines))


def test_a_long_model_stays_linear():
    def lines(count):
        loop = f"for _ in range({count}): v = sg.tanh(a * v) + v * v / (1 + v)"
        return sg.derive(model_of(["a = sg.param()", "v = a", loop, "loss = v"])).summary_lines()

    short, long = lines(50), lines(500)
    assert len("".join(long)) < 13 * len("".join(short))
    assert max(map(len, long)) <= 116
    assert any(line.startswith("    v#500 = ") for line in long)


class Awkward_(sg.Model):
    """Costs $5 or {{ 100% }} of a_b <b>\\input{x}</b> & *more*."""

    lambda_, θ, x_dot, a__b, L, T = sg.param(), sg.param(), sg.param(), sg.param(), sg.param(), sg.param()
    learning_rate_2, u_1 = sg.series(), sg.param()
    loss = sg.sin(lambda_ * θ * x_dot + a__b * L * T * u_1) * learning_rate_2


def test_names_and_docstrings_stay_text():
    shown = sg.derive(Awkward_)
    latex, markdown = shown.render("latex"), shown._repr_markdown_()
    assert r"\section*{Awkward\_}" in latex
    assert r"Costs \$5 or \{\{ 100\% \}\} of a\_b \textless{}b\textgreater{}\textbackslash{}input\{x\}" in latex
    assert not re.search(r"[$<{*\\_]", markdown.split("\n\n")[1])
    for name in (r"\mathrm{lambda\_}", r"\theta", r"x_{\mathrm{dot}}", r"\mathrm{a\_\_b}", r"learning\_rate\_2"):
        assert name in latex
        assert name in markdown
        assert name in model_latex(Awkward_.__specification__)
    assert Awkward_.__doc__ in str(shown)


def test_the_notation_gives_way_to_the_user_s_names():
    shown = sg.derive(Awkward_)
    assert "∂ℒ/∂L = " in str(shown)
    assert r"\sum_{t=1}^{\mathcal{T}}" in shown.render("latex")
    assert not any(line.startswith("u_") for line in equations_of(Awkward_))


@pytest.mark.parametrize("seed", range(0, 60, 3))
def test_any_model_gives_latex_that_parses_and_defines_each_line_once(seed, monkeypatch):
    monkeypatch.setattr(module, "rule_status", lambda name: "proved")
    shown = sg.derive(model := model_of(random_body(seed)))
    for latex in (shown._repr_latex_(), model_latex(model.__specification__)):
        assert latex.count("{") == latex.count("}")
        assert latex.count(r"\left") == latex.count(r"\right")
        assert "\\" not in convert(latex.strip("$"))
        lefts = re.findall(r"(?m)^(.*?) &= ", latex)
        assert len(lefts) == len(set(lefts))


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="text, latex, markdown"):
        sg.derive(RNN).render("html")


def test_an_sde_s_time_is_not_shown_as_the_step_and_its_noise_is_explained():
    class Forced(sg.Model):
        a, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = a * sg.sin(sg.time) * sg.dt + dW
        loss = x.final**2

    assert r"\mathrm{time}" in model_latex(Forced.__specification__)
    assert "over samples of the standard normal noise_dW[t]" in " ".join(str(sg.derive(Forced)).split())


def test_quadrature_is_not_passed_off_as_exact():
    class Smoothed(sg.Model):
        m = sg.param()
        xi = sg.normal(m, std=1, estimator="quadrature")
        loss = sg.softplus(xi)

    assert "accuracy is tested and not proved" in " ".join(str(sg.derive(Smoothed)).split())
