"""A user's names and text reach the generated module without colliding with it."""

import ast
import builtins
import keyword
from collections import Counter

import numpy as np
import pytest
from modules import ROOT, built, imported

import symgrad as sg
from symgrad.codegen.bundling import support_names
from symgrad.generation import source_text
from symgrad.loading import find_models

#: Each set names a size, two parameters, a series, a state, a line and an output.
NAMES = {
    "python": ("len", "np", "range", "self", "print", "float", "zip"),
    "loops": ("j", "p", "kernel", "group", "block", "step", "real"),
    "temporaries": ("t1", "d_t1", "x0", "t2", "t", "carry_t", "t_next"),
    "functions": ("tanh", "where", "exp", "inputs", "forward", "SHARED", "gradient"),
    "keywords": ("E", "lambda_", "_lambda", "lambda__", "lamda", "class_", "_"),
    "greek": ("Δ", "λ", "σ2", "ϑ", "δλ", "λδλ", "ŷ"),
    "keys": ("N", "time", "weight", "given", "order", "sums", "steps"),
}
SOURCE = """
import symgrad as sg

class Named(sg.Model):
    {0} = sg.size()
    {1}, {2}, {3}, {4} = sg.param({0}, {0}), sg.param({0}), sg.series({0}), sg.state({0})
    {5} = {1} @ {4} + {2} * {3}
    {4}.next = sg.tanh({5})
    {6} = sg.output({4}.next * {5})
    loss = sg.sum({6})
"""


def results_with(names, backend):
    """The loss, the final state and the gradients. Python's own spelling of each name is read back from the class."""
    exec(SOURCE.format(*names), namespace := {})
    size, matrix, vector, series, state, *_ = (name for name in vars(namespace["Named"]) if not name.startswith("__"))
    module = built(namespace["Named"], backend)
    params = module.init(**{size: 3}, seed=0) | {vector: [1, 2, 3]}
    result = module.gradient(params, **{series: np.eye(3)}, wrt=(matrix, vector, series, state))
    return np.concatenate([result.loss, result.state[state], *result.grad.values()], axis=None)


@pytest.mark.parametrize("kind", NAMES)
def test_names_that_collide_with_generated_ones(backend, kind):
    plain = results_with(("N", "W", "b", "x", "h", "z", "y"), "numpy")
    np.testing.assert_allclose(results_with(NAMES[kind], backend), plain, rtol=1e-12, atol=1e-15)


def own_words():
    """The keys and variables that the printers and the support code spell out, the commonest first."""
    paths = [*(ROOT / "symgrad" / "codegen").glob("*.py"), *(ROOT / "templates" / "support").glob("*.py")]
    nodes = [node for path in sorted(paths) for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    words = [word for text in texts if " " not in text for word in text.replace(":", ".").split(".")]
    words += [node.arg for function in nodes if getattr(function, "kwarg", None) for node in function.args]
    legal = (word for word in words if word.isidentifier() and not keyword.iskeyword(word))
    return [word for word, _ in Counter(legal).most_common() if word not in ("loss", "penalty") and word[:2] != "__"]


def variables_of_kernels():
    """What the NumPy and Numba kernels of a plain model call things that are not the model's."""
    exec(SOURCE.format(*(f"mine{k}" for k in range(7))), namespace := {})
    texts = (source_text(namespace["Named"], backend).partition("# Support code")[0] for backend in ("numpy", "numba"))
    words = {node.id for text in texts for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    return sorted(word for word in words if "mine" not in word and word.isalpha() and word != "loss")


OPTIONS = "params lengths state wrt per_example steps duration samples seed noise stderr threads".split()  # noqa: SIM905
REFUSED = {"size": ["seed"], "param": ["lengths"], "series": OPTIONS, "state": ["time"], "output": [], "line": []}


def check_names(role, names, backend):
    """Each name plays the role in one term of a sum, which is then a multiple of the weight and the series."""
    names = [name for name in names if name not in REFUSED[role]]

    def terms(body, weight, given):
        for position, name in enumerate(names, 1):
            term = weight * given * position
            if role == "size":
                body[name] = size = sg.size()
                body[f"{name} entries"] = sg.param(size, init=1)
                yield term * sg.sum(body[f"{name} entries"]) / size
            elif role in ("param", "series"):
                body[name] = sg.param(init=1) if role == "param" else sg.series()
                yield term * body[name]
            elif role == "state":
                body[name] = state = sg.state()
                state.next = state + term
                yield state.next - state
            else:
                body[name] = sg.output(term) if role == "output" else term
                yield body[name] ** 2 / body[name]

    def define(body):
        body["the weight"], body["the series"], body["the sum"] = sg.param(init=2), sg.series(), sg.state()
        body["the sum"].next = body["the sum"] / 2 + sum(terms(body, body["the weight"], body["the series"]))
        body["loss"] = body["the sum"].next

    class Named(sg.Model):
        define(vars())

    module, series = built(Named, backend), np.array([[1.0, 2, 7], [3, 4, 5]])
    inputs = {"the series": series, "lengths": [2, 1]} | dict.fromkeys(names if role == "series" else (), np.ones(3))
    result = module.gradient(module.init(**dict.fromkeys(names if role == "size" else (), 2)), **inputs)
    slope = len(names) * (len(names) + 1) / 2 * (1.5 * 1 + 2 + 3)
    assert (result.loss, result.grad["the weight"]) == pytest.approx((2 * slope, slope))
    if role == "param":
        assert [result.grad[name] for name in names] == [13 * position for position in range(1, len(names) + 1)]


@pytest.mark.parametrize("role", [role for role in REFUSED if role != "size"])
def test_the_commonest_keys_of_the_support_code_are_names_like_any_other(role):
    check_names(role, own_words()[:20], "numpy")


def test_a_size_may_be_named_like_any_variable_of_a_kernel(backend):
    check_names("size", [*variables_of_kernels(), "point"], backend)


@pytest.mark.slow
@pytest.mark.parametrize("role", REFUSED)
def test_any_word_of_the_support_code_is_a_name(role, backend):
    others = [name for name in dir(builtins) if name[0].islower()]
    words = sorted({*own_words(), *variables_of_kernels(), *support_names(), *others, *"αβγλμπΣEIS"})
    for start in range(0, len(words), 25):
        check_names(role, words[start : start + 25], backend)


def test_names_in_strings_are_those_that_python_reads(backend):
    class Spelled(sg.Model):
        vars()["\N{SCRIPT SMALL L}"] = sg.size()
        vars()["\N{MICRO SIGN}"] = sg.param(l)  # noqa: F821
        vars()["\N{LATIN SMALL LIGATURE FI}"] = sg.exp(μ)  # noqa: F821
        vars()["t\N{SUBSCRIPT ONE}"] = sg.sin(fi) * fi  # noqa: F821
        loss = sg.sum(t1 * vars()["t\N{SUBSCRIPT ONE}"]) / l  # noqa: F821

    result = built(Spelled, backend).gradient({"\N{MICRO SIGN}": [0, 0]})
    slope = np.sin(1) * (np.sin(1) + np.cos(1))
    assert [result.loss, *result.grad["\N{MICRO SIGN}"]] == pytest.approx([np.sin(1) ** 2, slope, slope])


@pytest.mark.parametrize("name", ["Model", "np", "Interface", "\N{MICRO SIGN}"])
def test_a_class_of_any_name_is_found_in_its_file(tmp_path, name):
    text = f"import symgrad as sg\nclass {name}(sg.Model):\n    a = sg.param()\n    loss = 3 * a"
    (path := tmp_path / "models.py").write_text(text, encoding="utf-8")
    (model,) = find_models(str(path), f"{path}:{name}")
    assert imported(sg.generate(model, tmp_path, "numpy")).forward({"a": 2}).loss == 6


def test_the_users_names_reach_the_kernels(backend, tmp_path):
    class Leaky(sg.Model):
        leak, x, level = sg.param(), sg.series(), sg.state()
        inflow = sg.tanh(leak * x)
        level.next = inflow * level + inflow
        loss = level.next**2

    kernels = sg.generate(Leaky, tmp_path, backend).read_text(encoding="utf-8").partition("# The kernels")[2]
    assert "inflow = " in kernels.partition("# Support code")[0]


def test_a_docstring_stays_text(backend, tmp_path):
    text = 'Holds """, \'\'\', {{ 1 + 1 }}, {% raw %}, <b>, a_b, \\N{x}, \\u12 and ends in \\"'

    class Quoted(sg.Model):
        __doc__ = text
        a = sg.param()
        loss = a

    assert text in imported(sg.generate(Quoted, tmp_path, backend)).__doc__


@pytest.mark.parametrize(
    ("name", "file"), [("LSTM", "lstm"), ("LocalLevel", "local_level"), ("GRUCell", "gru_cell"), ("Lambda", "lambda_")]
)
def test_the_file_is_named_after_the_class(tmp_path, name, file):
    exec(f"class {name}(sg.Model):\n    a = sg.param()\n    loss = a", namespace := {"sg": sg})
    assert sg.generate(namespace[name], tmp_path, "numpy") == tmp_path / f"{file}.py"
