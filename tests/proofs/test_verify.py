"""Verification fails for each kind of wrong rule, passes awkward but valid models, and says what it left out."""

import dataclasses

import numpy as np
import pytest
import sympy
from harness.kinds import Regression
from random_models import model_of

import symgrad as sg
from symgrad.calculus import entry_points, stable
from symgrad.calculus.derivatives import reverse
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.operations import arrays, elementwise, linalg, products, softmax, timeline
from symgrad.ir.operations.elementwise import add, equal, multiply, r, where, x, y
from symgrad.ir.types import Level, Role
from symgrad.models.garch import Garch
from symgrad.models.gru import GRU
from symgrad.models.kalman import Kalman
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN
from symgrad.proofs.numerical.dimensions import small_sizes
from symgrad.proofs.verify import VerificationError, verify


def written(text):
    return model_of(text.split("; "))


def verified(model):
    return verify(derive_entry_points(model.__specification__), model.__specification__)


def refusal(model):
    with pytest.raises(VerificationError) as caught:
        verified(model)
    return caught.value


def doubled(monkeypatch, op, method):
    right = getattr(op, method)
    monkeypatch.setattr(type(op), method, lambda self, *arguments: multiply(2, right(*arguments)))


@pytest.mark.parametrize("model", [RNN, GRU, LSTM, Garch, Kalman])
def test_bundled_models_pass_whole(model):
    verification = verified(model)
    assert verification.is_complete
    assert verification.points >= 2
    assert {"forward", "gradient", "per_example", "curvature", "pullback"} <= set(verification.entry_points)
    assert "NOT" not in verification.summary
    assert verification == verified(model)


@pytest.mark.parametrize("slope", [1 - r, (1 - r**2) * (1 + sympy.Rational(1, 10**20))], ids=["gross", "slight"])
def test_a_wrong_partial_names_its_line_and_nothing_is_written(monkeypatch, tmp_path, slope):
    monkeypatch.setattr(elementwise.tanh, "own_partials", (slope,))
    with pytest.raises(
        VerificationError, match=r"(?s)gradient entry point, `grad:U`.*`tanh`.*rnn\.py, line \d+.*`h\.next`"
    ):
        sg.generate(RNN, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("op", "loss"),
    [
        (products.product, "sg.sum(sg.sin(A @ v))"),
        (arrays.gather, "sg.sum(sg.sin(A.T + A**2))"),
        (softmax.softmax, "sg.softmax(v)[0]"),
        (softmax.max_of, "sg.max(v**2)"),
        (linalg.cholesky, "sg.sum(sg.cholesky(A))"),
        (linalg.solve, "sg.sum(sg.solve(A, v))"),
        (timeline.peak, "sg.max_over_time(v[0] ** 2 * u)"),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["adjoint", "tangent"])
def test_a_wrong_array_rule(monkeypatch, op, loss, method):
    if op.linear and method == "tangent":
        monkeypatch.setattr(op, "linear", False, raising=False)
        unmoved = lambda self, node, dx, _: dx if dx.shape == node.shape else op(dx, *node.attributes)  # noqa: E731
        monkeypatch.setattr(type(op), "tangent", unmoved)
    else:
        doubled(monkeypatch, op, method)
    error = refusal(written(f"A = sg.param(3, 3); v = sg.param(3); u = sg.series(); loss = sg.sin({loss})"))
    assert error.entry_point == ("gradient" if method == "adjoint" else "curvature")
    assert f"`{op.name}`" in error.rule


def test_an_adjoint_that_forgets_to_transpose_a_square_matrix(monkeypatch):
    monkeypatch.setattr(type(arrays.gather), "adjoint", lambda self, node, cotangent, position: cotangent)
    assert refusal(written("A = sg.param(2, 2); loss = sg.sum(A.T * A**2)")).result == "grad:A"


def test_a_wrong_stable_identity(monkeypatch):
    wrong = stable.Identity("softplus", sympy.log(1 + sympy.exp(x)), stable.softplus(-x))
    monkeypatch.setattr(stable, "IDENTITIES", (wrong,))
    error = refusal(written("a = sg.param(); loss = sg.log(1 + sg.exp(a))"))
    assert (error.entry_point, error.result, error.rule) == ("forward", "loss", "the stable form `softplus`")


def test_a_wrong_expansion(monkeypatch):
    doubled(monkeypatch, softmax.softmax, "expansion")
    error = refusal(RNN)
    assert (error.entry_point, error.result, error.source.name) == ("forward", "output:y", "y")


def test_an_adjoint_recursion_that_runs_the_wrong_way(monkeypatch):
    right = reverse.Recurrence
    monkeypatch.setattr(reverse, "Recurrence", lambda init, leaving, backward: right(init, leaving, not backward))
    assert refusal(RNN).rule == "the recursion over time"


@pytest.mark.parametrize(
    ("entry_point", "result"),
    [
        ("forward", "final:h"),
        ("forward", "output:variance"),
        ("gradient", "loss"),
        ("gradient", "grad:beta"),
        ("gradient", "grad:y"),
        ("gradient", "grad:h"),
        ("per_example", "grad:mu"),
        ("tangent", "grad:omega"),
        ("pullback", "grad:alpha"),
        ("pullback", "grad:y"),
        ("curvature", "curvature:alpha"),
        ("pushforward", "score:loss"),
        ("pushforward", "score:terms themselves"),
        ("pushforward", "tangent:variance"),
        ("pushforward_with_inputs", "tangent:h"),
        ("pullback_tangent", "grad:y"),
    ],
)
@pytest.mark.parametrize("harm", ["scaled", "not a number", "zero"])
def test_each_result_of_each_entry_point_is_checked(entry_point, result, harm):
    derived = derive_entry_points(Garch.__specification__, is_complete="_" in entry_point)
    equations = derived.entry_points[entry_point]
    factor = {"scaled": 1.000001, "not a number": sympy.nan, "zero": 0}[harm]
    derived.entry_points[entry_point] = equations.with_results(
        equations.results | {result: multiply(factor, equations.results[result])}
    )
    with pytest.raises(VerificationError) as caught:
        verify(derived)
    assert (caught.value.entry_point, caught.value.result) == (entry_point, result)


@pytest.mark.parametrize("result", ["hessian:w", "jacobian:p", "jacobian:loss", "tangent:penalty"])
def test_each_column_of_a_matrix_and_a_penalty_are_checked(result):
    derived = derive_entry_points(Regression.__specification__, is_complete=True)
    entry_point = result.partition(":")[0].replace("tangent", "pushforward")
    right = (equations := derived.entry_points[entry_point]).results[result]
    factor = where(equal(arrays.arange(right.shape[-1]), 1), 1.000001, 1) if right.rank else 1.000001
    derived.entry_points[entry_point] = equations.with_results(equations.results | {result: multiply(factor, right)})
    with pytest.raises(VerificationError, match=f"in the {entry_point} entry point"):
        verify(derived)


def test_gradients_that_are_right_only_in_sum_or_are_left_out():
    derived = derive_entry_points(Garch.__specification__)
    rows = derived.entry_points["per_example"]
    mean = multiply(0.5, timeline.total(rows.results["grad:mu"], Level.ROW, Level.CALL))
    without = {key: node for key, node in rows.results.items() if key != "grad:y"}
    for entry_point, equations, problem in [
        ("per_example", rows.with_results(rows.results | {"grad:mu": mean}), "differences give"),
        ("per_example", rows.with_results(without), "`grad:y` is missing"),
        ("gradient", rows, "does not have the axes"),
    ]:
        with pytest.raises(VerificationError, match=problem):
            verify(dataclasses.replace(derived, entry_points={**derived.entry_points, entry_point: equations}))


@pytest.mark.parametrize(("entry_point", "role"), [("pullback", "cotangent"), ("curvature", "direction")])
def test_an_entry_point_that_ignores_its_seeds(entry_point, role):
    derived = derive_entry_points(Garch.__specification__)
    derived.entry_points[entry_point] = derived.entry_points[entry_point].rewrite(
        lambda node: arrays.zeros(node.shape) if node.op is entry_points.INPUT and node.leaf.role == role else None
    )
    with pytest.raises(VerificationError, match=entry_point):
        verify(derived)


@pytest.mark.parametrize("given", [0, 1])
def test_an_error_that_shows_only_with_or_without_a_given_state(given):
    derived = derive_entry_points(Garch.__specification__)
    entry_point = derived.entry_points["gradient"]
    flag = entry_points.INPUT(Role.GIVEN, "h", (), Level.CALL)
    wrong = add(entry_point.results["grad:mu"], elementwise.where(elementwise.equal(flag, given), 1, 0))
    derived.entry_points["gradient"] = entry_point.with_results(entry_point.results | {"grad:mu": wrong})
    with pytest.raises(VerificationError, match="grad:mu"):
        verify(derived)


@pytest.mark.parametrize(
    ("op", "partials", "loss"),
    [
        (elementwise.relu, (1,), "sg.relu(a)"),
        (elementwise.relu, (sympy.Piecewise((1, x >= 0), (0, True)),), "sg.relu(a)"),
        (elementwise.maximum, tuple(sympy.Piecewise((k, x > y), (1 - k, True)) for k in (1, 0)), "sg.Max(a, a**2)"),
        (elementwise.sin, (r,), "sg.where(a > 1e9, sg.sin(a), a)"),
        (elementwise.sin, (r,), "1e-200 * sg.sin(a) + 1e200 * a"),
        (elementwise.sin, (r,), "sg.sin(a) + sg.log(-1 - a**2)"),
        (elementwise.stop_gradient, (1,), "a * sg.stop_gradient(a)"),
    ],
    ids=["one side", "at the kink", "at a tie", "dead branch", "dwarfed", "never finite", "stop_gradient"],
)
def test_wrong_rules_that_hide(monkeypatch, op, partials, loss):
    monkeypatch.setattr(op, "own_partials", partials)
    assert f"`{op.name}`" in refusal(written(f"a = sg.param(); loss = {loss}")).rule


SCALARS = "a = sg.param(); b = sg.param(); u = sg.series(); h = sg.state(); "
VALID = {
    "relu at a zero start": "h.next = a * sg.relu(h) + u; loss = sg.Max(h, 0) + sg.Abs(h) + b * h",
    "a state that stays on its kink": "h.init = 0 * a; h.next = a * h; loss = sg.relu(h) * u + sg.Min(h, 0) + b",
    "exact ties": "h.next = sg.Max(a * u, u * a); loss = sg.max(sg.concat(h, h, b)) + sg.max_over_time(a) * 0 * h",
    "a tie that rounding decides": "h.next = a * u; loss = b * sg.Max(sg.log(1 + sg.exp(h)), sg.log(2 + 0 * b))",
    "a jump at a zero start": "h.next = a * u; loss = sg.where(h > 0, b, h) + sg.sign(h) * a",
    "sqrt at 0": "h.next = a * h + u; loss = sg.sqrt(h**2) ** 2 + sg.sqrt(sg.Max(b * u, 0))",
    "huge": "h.next = sg.sin(1e40 * a * h + u); loss = 1e200 * b * h",
    "tiny": "h.next = 1e-150 * (a * h + u); loss = sg.log(1 + (b * h) ** 2) + (sg.exp(h) - 1)",
    "saturated": "h.next = sg.sigmoid(1000 * a * u); loss = sg.log(1 - sg.sigmoid(300 * b * h))",
    "chaos": "h.init = b; v = h\n    for _ in range(40): v = sg.sin(9 * v + a * u)\n    h.next = v; loss = v",
    "guarded NaN": "h.next = sg.where(sg.isnan(u), h, a * u); loss = sg.where(h * b > 0, sg.log(h * b), 0)",
    "no slope at all": "h.next = sg.sum(sg.softmax(sg.concat(a, h, u))); loss = h + sg.sin(b) ** 2 + sg.cos(b) ** 2",
    "stop_gradient": "h.next = sg.stop_gradient(a * h) * b + u; loss = h * sg.stop_gradient(h * a) ** 2",
    "an awkward domain": "h.next = h + sg.log(a - 50) * sg.sqrt(-b); loss = sg.acos(u) * h",
    "the clock": "h.next = sg.where(sg.time > 0, a * h, u); loss = h * b * sg.time / sg.steps; penalty = a**2 * b",
    "a flat loss and an output": "h.next = a * h + u; out = sg.output(h); loss = sg.sign(b)",
    "an inner gradient on a kink": "h.next = h - a * sg.grad(sg.relu(h) + sg.Abs(h) + h * u, h); loss = b * h",
    "a gradient of a gradient": "v = sg.tanh(a * u); h.next = sg.grad(sg.grad(v**3, u) * b, v); loss = h",
    "outputs alone": "h.next = a * h + u; out = sg.output(h); once = sg.output(a * b)",
}


@pytest.mark.parametrize("name", VALID)
def test_valid_models_pass_whole(name):
    verification = verified(written(SCALARS + VALID[name]))
    assert verification.is_complete, verification.summary


def test_init_and_bounds_lead_to_a_narrow_domain():
    text = "a = sg.param(init=1e7); b = sg.param(lower=-5001, upper=-5000); loss = sg.log(a - 8e6) * sg.asin(b + 5000)"
    assert verified(written(text)).is_complete


def test_an_input_of_an_unknown_role_is_sampled():
    model = written("a = sg.param(); loss = sg.log(a * a)").__specification__
    extra = entry_points.INPUT(Role.VARIABLE, "value", (), Level.ROW)
    loss = multiply(model.equations.results["loss"], elementwise.sqrt(extra))
    assert verify(derive_entry_points(model.with_equations(model.equations.with_results({"loss": loss})))).is_complete


def test_a_model_that_is_never_finite_is_not_said_to_be_tested():
    verification = verified(written("a = sg.param(); loss = sg.log(-1 - a**2)"))
    assert (verification.points, verification.is_complete) == (0, False)
    assert verification.rules >= 3
    assert "as a whole is NOT tested" in verification.summary


def test_only_what_could_not_be_decided_is_listed():
    verification = verified(written("a = sg.param(); b = sg.param(); loss = a**3 + sg.sqrt(b - b * 1 + 0 * b * b)"))
    assert "forward" not in verification.unchecked
    assert "grad:a" not in verification.unchecked.get("gradient", [])
    verification = verified(written("a = sg.param(); loss = a**2; out = sg.output(sg.log(-1 - a**2))"))
    assert set(verification.unchecked) == {"forward", "pushforward"}
    assert "for want of a finite and regular point to test at: forward (output:out)" in verification.summary


def test_long_axes_are_shortened_and_still_show_a_wrong_slice(monkeypatch):
    class Large(sg.Model):
        W, V = sg.param(4000, 784), sg.param(10, 2000, init=np.ones(2000) / 2000)
        v, label = sg.data(784), sg.data(index=10)
        p, q = sg.split(W @ (v * np.linspace(0, 1, 784)), 2)
        loss = -sg.log_softmax(V @ (sg.relu(p) * q))[label] + v[500] * sg.sum(v[100:300] * p[:200])

    verification = verified(Large)
    assert verification.is_complete
    assert "shortened" in verification.summary
    right = arrays.assemble
    monkeypatch.setattr(arrays, "assemble", lambda shape, axis, run: right(shape, axis, [(sympy.S.Zero, run[-1][1])]))
    assert refusal(Large).entry_point == "gradient"


def test_sizes_meet_the_constraints_and_differ():
    class Constrained(sg.Model):
        A, B, C = sg.size(), sg.size(), sg.size()
        p, q, s = sg.param(A), sg.param(B), sg.param(C)
        loss = sg.sum(sg.split(p, 6)[1]) * q[70] + sg.sum(q[:A]) * sg.sum(sg.split(s, 3)[0])

    a, b, c = small_sizes(Constrained.__specification__).values()
    assert (a % 6, c % 3) == (0, 0)
    assert max(a, 71) <= b < 80
    assert len({a, b, c}) == 3
    assert verified(Constrained).is_complete
