"""Generation finds a model's domain wherever it lies, and refuses at the line at fault if there is none."""

import numpy as np
import pytest
from random_models import model_of, random_body
from sampled_cases import only

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.interpreter import Interpreter
from symgrad.ir.operations.elementwise import add, greater, where
from symgrad.pipeline import verified_entry_points
from symgrad.proofs.numerical.floats import Floats
from symgrad.proofs.numerical.precise import Precise
from symgrad.proofs.numerical.reference import Reference
from symgrad.proofs.verify import VerificationError, verify

HEAD = "a, b, c = sg.param(), sg.param(), sg.param(); x, y = sg.series(), sg.series(); "
PHI = "Phi = lambda z: (1 + sg.erf(z / sg.sqrt(2))) / 2; "
MATRICES = "K = sg.size(); S, v = sg.param(K, K), sg.data(K); "
DOMAINS = {
    "distant": HEAD + "loss = (a + b * sg.log(x - 1990) - y) ** 2",
    "a time stamp": HEAD + "loss = a * sg.sqrt(x - 1.7e9) + b * sg.log(-1e15 - y)",
    "narrow": HEAD + "loss = a * sg.log(x - 1990) + b * sg.log(1990.001 - x)",
    "narrow, in a product": HEAD + "loss = a * sg.sqrt((x - 273.15) * (273.16 - x))",
    "narrow, in an inverse sine": HEAD + "loss = b * sg.asin(1e4 * (a - 37)) + sg.acos(x / 50 - 400)",
    "tiny": HEAD + "loss = sg.log(1e-12 - a) * sg.log(a) + sg.sqrt(1 - (3e8 * x) ** 2)",
    "nested": HEAD + "loss = a * sg.log(sg.log(sg.log(x - 1990) - 5) - 1)",
    "coupled": HEAD + "loss = sg.log(a - b - 300) + sg.log(b - c - 20) + sg.log(c - 70) + sg.log(395 - a) + x",
    "a disc": HEAD + "loss = sg.sqrt(1 - (a - 40) ** 2 - (b + 700) ** 2) * sg.log(x - a)",
    "a ring": HEAD + "r = a**2 + b**2; loss = sg.log(r - 2500) + sg.log(2501 - r) + sg.log(-a * b)",
    "extreme values": HEAD + "z = 1 + c * (y - 5000 - a) / b; loss = sg.log(b) + sg.log(z) + z ** (-1 / c) + sg.log(c)",
    "truncated": HEAD + PHI + "loss = sg.log(Phi((x - a) / b) - Phi((1990 - a) / b)) + sg.log(b) + sg.log(2020 - x)",
    "infinite bounds": HEAD + PHI + "low, high = [-float('inf'), 1], [1, float('inf')]; "
    "loss = sg.sum(sg.log(Phi((high - a) / b) - Phi((low - a) / b)))",
    "ordered cuts": PHI + "t = sg.param(12); x = sg.data(); loss = sg.sum(sg.log(Phi(t[1:] - x) - Phi(t[:-1] - x)))",
    "ordered and bounded": "t = sg.param(9); loss = sg.sum(sg.log(t[1:] - t[:-1]) + sg.asin(t[1:] - 100))",
    "a simplex": "p = sg.param(30); loss = sg.sum(sg.log(p - 0.03)) + sg.log(1 - sg.sum(p))",
    "positive definite": MATRICES + "loss = sg.sum(sg.cholesky(S - 5000 * sg.eye(K) - sg.outer(v, v)))",
    "between two matrices": MATRICES
    + "A = S - 70 * sg.eye(K); loss = sg.sum(sg.cholesky(A) + sg.cholesky(sg.eye(K) - A))",
    "a determinant": "S = sg.param(3, 3); loss = sg.logdet(S - 4000 * sg.eye(3))",
    "through a state": HEAD
    + "h = sg.state(); h.init = c; h.next = h + a - 500 * x**2; loss = sg.log(h.next - 3000) * b",
    "through a start": HEAD + "h = sg.state(); h.init = sg.log(c - 4000); h.next = sg.sqrt(h - 20) + x; loss = h * a",
    "a tank": HEAD + "h = sg.state(); h.init = c; h.d = -a * sg.sqrt(h - 2000) * sg.dt; loss = sg.log(2001 - h.final)",
    "bounds": "a = sg.param(lower=0, upper=1e6); b = sg.param(lower=0); "
    "loss = sg.log(a - 999999) * sg.log(a - b - 9e5)",
    "outside the bounds": "a = sg.param(lower=0, upper=1); loss = sg.log(a - 5000)",
    "a draw": HEAD + "z = sg.normal(a, var=b - 4000); loss = sg.log(z - 1990) * x",
    "a covariance": MATRICES + "z = sg.normal(v, cov=S - 2000 * sg.eye(K)); loss = sg.sum(z**2) + sg.kl(z)",
    "a support": HEAD + "loss = sg.where((x > 1990) & (x < 1991) & (a > 3000), (a * x - y) ** 2, float('inf'))",
    "a plateau": HEAD + "loss = a * sg.log(sg.relu(x - 1990)) + b / sg.Max(y - 4e4, 0)",
    "an indicator": HEAD + "loss = -sg.log(sg.where((y > 2000) & (y < a), 1 / (a - 2000), 0))",
    "overflow": HEAD + "loss = sg.exp(sg.exp(5000 - x)) * a + sg.log(sg.exp(-((y - 9000) ** 2) * b**2))",
    "an index": "a, year = sg.param(), sg.series(index=2030); loss = a * sg.log(year - 1990)",
    "the clock": HEAD + "loss = a * sg.log(sg.time - 1990) * x",
    "the steps": HEAD + "loss = a * x * sg.log(sg.steps - 20)",
    "a size": "N = sg.size(); v = sg.param(N); loss = sg.sum(v**2) * sg.log(N - 10)",
    "two sizes": "K, N = sg.size(), sg.size(); W = sg.param(N, K); loss = sg.sum(W**2) / sg.sqrt(K - N)",
    "a long axis": "v = sg.param(3000); loss = sg.log(sg.sum(sg.sigmoid(v)) - 100)",
    "an alignment": "p = sg.series(7); h = sg.state(7); h.init = sg.concat(1, sg.zeros(6)); "
    "h.next = (h + sg.concat(0, h[:-1])) * sg.softmax(p); loss = -sg.log(h.final[6])",
    "distances": "X = sg.param(3); a = sg.param(); r = sg.sqrt((X[:, None] - X) ** 2); "
    "loss = sg.logdet(sg.exp(-a * r))",
    "outputs with no common domain": HEAD + "p = sg.output(sg.log(a * x - 1990)); q = sg.output(sg.log(-a * x))",
    "an output with holes": "W = sg.param(3, 3); logs = sg.output(sg.log(sg.tril(W**2))); loss = sg.sum(W**3)",
}


def written(text):
    return model_of(text.split("; "))


@pytest.mark.parametrize("name", DOMAINS)
def test_a_model_is_tested_in_its_domain(name):
    _, verification = verified_entry_points(written(DOMAINS[name]).__specification__)
    assert verification.is_complete, verification.summary


@pytest.mark.parametrize("loss", ["a * sg.log(x - 1990)", "sg.where(x > 1990, a * x, 0)", "a * sg.relu(x - 1990)"])
def test_an_error_that_shows_only_far_away(loss):
    model = written(f"a, x = sg.param(), sg.data(); loss = {loss}").__specification__
    derived = derive_entry_points(model)
    entry_point = derived.entry_points["gradient"]
    wrong = add(entry_point.results["grad:x"], where(greater(model.leaves["x"], 1990), 1, 0))
    derived.entry_points["gradient"] = entry_point.with_results(entry_point.results | {"grad:x": wrong})
    with pytest.raises(VerificationError, match="grad:x"):
        verify(derived)


@pytest.mark.parametrize(
    ("lines", "culprit"),
    [
        ("fine = sg.log(x - 1990); never = sg.sqrt(-1 - a**2); loss = fine * never", "never"),
        pytest.param("never = sg.log(x - 1990) + sg.log(1980 - x); loss = a * never", "never", marks=pytest.mark.slow),
        ("loss = a**2; never = sg.log(-sg.exp(x)); out = sg.output(2 * never)", "never"),
        ("h = sg.state(); never = sg.asin(h**2 + 2); h.next = a * never; loss = h.next", "never"),
        ("flat = sg.sqrt(a - sg.stop_gradient(a)); loss = b * flat", "flat"),
    ],
)
def test_a_model_that_cannot_be_tested_is_refused_at_its_line(lines, culprit, tmp_path):
    with pytest.raises(sg.ModelError, match="cannot be tested") as caught:
        sg.generate(written(HEAD + lines), tmp_path)
    assert caught.value.source.name == culprit
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("loss = sg.where(sg.sin(x) > 2, a, b)", "one side of a condition in loss"),
        ("h = sg.state(); h.next = h + x; loss = a * sg.log(h)", "only with `state=`"),
    ],
)
def test_a_part_that_no_point_reaches_is_named(lines, words):
    assert words in verified_entry_points(written(HEAD + lines).__specification__)[1].summary


def test_what_cannot_be_tested_is_withheld():
    module = sg.compile(written(HEAD + "loss = a * y + b * sg.sqrt(x - sg.stop_gradient(x))"), "numpy")
    arguments = {"params": dict.fromkeys("abc", 1), "x": [1, 2], "y": [3, 4]}
    assert module.gradient(**arguments, wrt=("a", "y")).grad["a"] == 7
    with pytest.raises(ValueError, match="not tested"):
        module.gradient(**arguments, wrt="x")
    assert "Withheld" in module.__doc__


@pytest.mark.parametrize("seed", only(range(6), range(12)))
def test_the_two_interpreters_agree(seed):
    derived = derive_entry_points(model_of(random_body(seed)).__specification__)
    point = Reference(derived, "float64", 2).point((3, 1, 2), given=True)
    for entry_point in derived.entry_points.values():
        precise, rough = Interpreter(entry_point, Precise).run(point), Interpreter(entry_point, Floats).run(point)
        for node in entry_point.results.values():
            np.testing.assert_allclose(rough.array(node), precise.array(node).astype(float), rtol=1e-8, atol=1e-10)
