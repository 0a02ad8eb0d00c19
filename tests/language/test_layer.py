"""What layers, lists and dicts hold is named by its path."""

import copy
import dataclasses
import runpy
from typing import NamedTuple

import pytest

import symgrad as sg
from symgrad.ir import Role

HEAD = """\
import copy

import symgrad as sg


class Scale(sg.Layer):
    def __init__(self, held=None):
        self.held = held
        self.w = sg.param()

    def __call__(self, x):
        self.y = self.w * x
        return self.y


class Cell(sg.Layer):
    def __init__(self):
        self.scale, self.h = Scale(), sg.state()

    def __call__(self, x):
        self.h.next = self.scale(x) + self.h
        return self.h.next


class Model(sg.Model):
    x = sg.series()
"""


def specification(tmp_path, lines, before=""):
    body = "".join(f"    {line}\n" for line in lines.split("\n"))
    (path := tmp_path / "model.py").write_text(HEAD.replace("class Model", f"{before}\nclass Model") + body)
    return runpy.run_path(str(path))["Model"].__specification__


NAMED = {
    "a layer": ("a = Scale()", "a.w"),
    "nested containers": ("a = [(Scale(), {'up': sg.param(), 3: [sg.param()]})]", "a.0.0.w a.0.1.up a.0.1.3.0"),
    "append": ("a = []\nfor _ in range(2):\n    a.append(Scale())", "a.0.w a.1.w"),
    "a comprehension": ("a = [Scale() for _ in range(2)]", "a.0.w a.1.w"),
    "the list as it ends": ("a = [Scale(), sg.param()]\na.reverse()", "a.1.w a.0"),
    "a list that holds itself": ("a = [sg.param()]\na.append(a)", "a.0"),
    "a layer that holds itself": ("a = Scale()\na.held = [a]", "a.w"),
    "a name of its own, before": ("E = sg.param()\na = Scale(E)", "E a.w"),
    "a name of its own, after": ("a = Scale()\nw = a.w", "w"),
    "unpacking": ("both = [sg.param(), sg.param()]\nu, v = both", "u v"),
    "the maker, bound later": ("a = []\nb = Scale()\na.append(Scale(b.w))", "b.w a.0.w"),
    "the maker, further away": ("b = [[Scale()]]\na = Scale(b[0][0].w)", "b.0.0.w a.w"),
    "a layer that is handed on": ("a, b = Scale(), Scale()\na.held = b", "a.w b.w"),
    "only a borrower": ("a = Scale(Scale(sg.param()))", "a.held.held a.held.w a.w"),
    "the first bound": ("a = [Scale()]\nlast = a[-1]", "a.0.w"),
    "a loop over parameters": ("a = [sg.param(), sg.param()]\nfor w in a:\n    x * w", "a.0 a.1"),
    "a loop over one": ("a = [sg.param()]\nfor w in a:\n    x * w", "a.0"),
    "a loop that declares": ("a = []\nfor _ in 'ab':\n    w = sg.param()\n    a.append(w)", "a.0 a.1"),
    "a loop's variable, bound first": ("for _ in 'a':\n    one = Scale()\na = [one]", "a.0.w"),
    "a loop's variable alone": ("for _ in 'a':\n    w = sg.param()", "w"),
    "vars() in a loop": ("a = []\nfor n in 'uv':\n    vars()[n] = w = sg.param()\n    a.append(w)", "u v"),
}


@pytest.mark.parametrize("case", NAMED)
def test_the_path_that_names_a_parameter(tmp_path, case):
    lines, names = NAMED[case]
    assert list(specification(tmp_path, f"{lines}\nloss = x").declared(Role.PARAM)) == names.split()


def test_values_and_a_states_parts_have_their_paths(tmp_path):
    lines = "a, b = [Cell()], Scale()\na[0].h.init = sg.first(x)\nown = b(x + 1)\nloss = a[0](b(x)) + own"
    model = specification(tmp_path, lines)
    names = set(model.equations.names.values())
    assert names == {*"x b.w b.y own a.0.scale.w a.0.scale.y a.0.h a.0.h.init a.0.h.next loss".split()}  # noqa: SIM905
    assert {source.name for source in model.equations.sources.values()} == names


def test_attributes_set_late_and_other_kinds_of_class():
    class Pair(NamedTuple):
        left: object
        right: object

    @dataclasses.dataclass
    class Lazy(sg.Layer):
        width: int

        def __call__(self, x):
            if not hasattr(self, "W"):
                self.W = sg.param(self.width, x.shape[0])
            return self.W @ x

    class Recurrent(Lazy):
        def __call__(self, x):
            self.h = sg.state(self.width)
            self.h.next = self.h + super().__call__(x)
            return self.h.next

    class Late(sg.Model):
        x, pair = sg.series(3), Pair(Lazy(3), Recurrent(2))
        loss = sg.sum(pair.right(pair.left(pair.left(x))))

    assert list(Late.__specification__.leaves) == ["x", "pair.left.W", "pair.right.h", "pair.right.W"]


def test_what_an_operation_declares_is_numbered_within_its_layer():
    class Twice(sg.Layer):
        def __call__(self, x):
            return sg.lag(sg.lag(x) ** 2)

    class Sums(sg.Model):
        lag_1, a = sg.series(), [Twice()]
        loss = a[0](sg.lag(a[0](lag_1) + 1) + 1) + Twice()(lag_1 + 1)

    states = ["a.0.lag_1", "a.0.lag_2", "lag_2", "a.0.lag_3", "a.0.lag_4", "lag_3", "lag_4"]
    assert list(Sums.__specification__.declared(Role.STATE)) == states


def layer(*lines):
    return "class Own(sg.Layer):\n    def __call__(self, x):\n" + "".join(f"        {line}\n" for line in lines)


#: The model's lines, a class before it, the text of the line to blame, and words of the message.
MISTAKES = {
    "an unbound layer": ("loss = Scale()(x)", "", "self.w = ", "no path reaches.*`name = Scale"),
    "a library's unbound layer": ("loss = sg.layers.Dense(1, 1)([x])[0]", "", "loss = ", "no path reaches"),
    "a local": ("a = Own()\nloss = a(x)", layer("return sg.param() * x"), "return sg", "no path reaches"),
    "a plain object": ("a = Own()\na.w = sg.param()\nloss = x", "class Own: pass", "a.w = ", "`sg.Layer`"),
    "a loop that forgets": ("for _ in 'ab':\n    w = sg.param()\nloss = x", "", "w = sg.param", "no path reaches"),
    "called twice": ("a = Cell()\ny = a(x)\nloss = a(y)", "", "loss = a(y)", "`Cell` was already called, on line 29"),
    "called twice on a line": ("a = Cell()\nloss = a(a(x))", "", "loss = ", "already called"),
    "called twice through another": (
        "a = Own()\na.cell = Cell()\ny = a(x)\nloss = a(y)",
        layer("return self.cell(x)"),
        "loss = a(y)",
        "`Own` was already called",
    ),
    "a late state, twice": (
        "a = Own()\nloss = a(a(x))",
        layer("self.h = sg.state()", "self.h.next = x", "return x"),
        "loss = ",
        "already called.*only one state",
    ),
    "a late parameter, twice": (
        "a = Own()\nloss = a(a(x))",
        layer("self.w = sg.param()", "return x"),
        "self.w = sg.param()",
        "already the param.*`__init__`",
    ),
    "two nexts in one call": (
        "a = Own()\nloss = a(x)",
        layer("self.h = sg.state()", "self.h.next = x", "self.h.next = 2 * x"),
        "2 * x",
        "already set",
    ),
    "a state assigned": ("a = Cell()\na.h = x", "", "a.h = x", r"already the state.*`.h.next = "),
    "never called": ("a = Cell()\nloss = x", "", "sg.state()", "`a.h`.*call the layer"),
    "a size": ("a = Own()\nloss = a(x)", layer("self.D = sg.size()", "return x"), "self.D", "pass it to the layer"),
    "a clock": (
        "a = Own()\nloss = a(x)",
        layer("self.c = sg.clock()", "return self.c.time"),
        "self.c",
        "pass that to layers",
    ),
    "a layer's penalty": (
        "a = Own()\nloss = a(x)",
        layer("self.penalty = x**2", "return x"),
        "self.penalty",
        "not the model's",
    ),
    "one path for two": ("a = {'0': sg.param(), 0: sg.param()}\nloss = x", "", "a = ", "`a.0` is already"),
    "a colon in a key": ("a = {'b:c': sg.param()}\nloss = x", "", "a = ", "'a.b:c'"),
    "a copy": ("a = Scale()\nb = copy.deepcopy(a)", "", "deepcopy", "cannot be copied"),
    "forward": ("loss = Own()(x)", "class Own(sg.Layer):\n    def forward(self, x): ...", "loss = ", "`__call__`"),
    "not called": ("a = Scale()\nloss = a", "", "loss = a", r"layer\(x\)"),
    "inside the library": ("a = sg.layers.GRU(2, 3)\nloss = a([x, x, x])", "", "loss = ", r"\(9, 2\) and \(3,\)"),
    "a norm's shape": ("a = sg.layers.LayerNorm(1)\nloss = a([x, x])", "", "loss = ", r"\(1,\), and its input \(2,\)"),
    "a start that is not read": ("a = sg.layers.GRU(1, 1)\na.init = 1", "", "a.init", r"no `.init`.*`cell.h.init`"),
    "weights that are not read": (
        "a = sg.layers.Dense(1, 1)\na.weight = x",
        "",
        "a.weight",
        "declares `.W`, `.B`, and",
    ),
    "an option that comes late": ("a = sg.layers.RNN(1, 1)\na.reverse = True", "", "a.reverse", "when it is made"),
    "PyTorch's keyword": ("a = sg.layers.GRU(1, 1, bidirectional=True)", "", "a = ", "`reverse=True`"),
    "an option by position": ("a = sg.layers.Dense(1, 1, False)", "", "a = ", r"`Dense\(D, H, bias=…\)`"),
    "an activation's name": ("a = sg.layers.RNN(1, 1, activation='relu')", "", "a = ", "sg.relu"),
    "a start in the call": ("a = sg.layers.LSTM(1, 1)\nh = a(x[None], 0)", "", "h = ", "`cell.h.init`"),
    "a scalar input": ("a = sg.layers.Dense(1, 2)\nh = a(x)", "", "h = ", r"`x\[None\]`"),
    "another width": ("a = sg.layers.GRU(2, 2)\nh = a(x[None])", "", "h = ", r"shape \(2,\), and its input is \(1,\)"),
    "a stack for a cell": ("a = sg.layers.GRU(1, 2)\nh = a(sg.stack_over_time([x]))", "", "h = ", "not a stack"),
    "a cell with no clock": (
        "source = sg.clock()\nc, a = sg.series(1, clock=source), sg.layers.GRU(1, 2)\nh = a(c)",
        "",
        "h = ",
        r"`GRU\(…, clock=source\)`",
    ),
    "a cell on another clock": (
        "source = sg.clock()\na = sg.layers.GRU(1, 2, clock=source)\nh = a(x[None])",
        "",
        "h = ",
        "without `clock=`",
    ),
    "a norm of nothing": ("a = sg.layers.LayerNorm()", "", "a = ", "needs the shape"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_blames_the_users_line(tmp_path, case):
    lines, before, blamed, words = MISTAKES[case]
    with pytest.raises(sg.ModelError, match=f"(?s){words}") as caught:
        specification(tmp_path, lines, before)
    file, line, _ = caught.value.source
    assert file == str(tmp_path / "model.py")
    assert blamed in (tmp_path / "model.py").read_text().splitlines()[line - 1]


def test_a_fault_in_the_input_of_a_stock_layer_is_not_laid_to_that_layer():
    class Heads(sg.Model):
        D = sg.size()
        x, norm = sg.data(D), sg.layers.LayerNorm(D)
        y = norm(x.reshape(2, -1).T.ravel())
        loss = sg.sum(y**3)

    heads = sg.compile(Heads, "numpy")
    with pytest.raises(ValueError, match="in `y`: this needs D/2"):
        heads.forward(heads.init(D=3), x=[1, 2, 3])
    assert "norm.centred" in str(sg.derive(Heads))


def test_a_class_that_derives_from_a_stock_layer_is_free_of_its_checks():
    class Shifted(sg.layers.Dense):
        def __call__(self, x, scale):
            return super().__call__(x[None] * scale) + self.shift

    class Own(sg.Model):
        layer, x = Shifted(1, 1), sg.data()
        layer.shift = 5
        loss = layer(x, 2)[0]

    assert sg.compile(Own, "numpy").forward({"layer.W": [[3]], "layer.B": [1]}, x=1).loss == 12


def test_the_layers_of_other_libraries_are_refused_with_what_to_write():
    with pytest.raises(ImportError, match="`Dense`"):
        from symgrad.layers import Linear  # noqa: F401
    assert not hasattr(sg.layers, "Unheard")


def test_a_layer_may_step_another_of_its_states_in_each_call(tmp_path):
    lines = "a = Own()\na.cells = [Cell(), Cell()]\na.left = iter(a.cells)\nloss = a(a(x))"
    model = specification(tmp_path, lines, layer("return next(self.left)(x)"))
    assert list(model.declared(Role.STATE)) == ["a.cells.0.h", "a.cells.1.h"]


def test_a_layer_that_declares_nothing_may_be_made_outside_a_model():
    class Double(sg.Layer):
        def __init__(self):
            self.factor = 2

        def __call__(self, x):
            return self.factor * x

    double = Double()

    class Doubled(sg.Model):
        a = sg.param()
        loss = double(a)

    assert double(3) == sg.compile(Doubled, "numpy").forward({"a": 3}).loss == 6
    with pytest.raises(sg.ModelError, match="belongs in a model"):
        sg.layers.Dense(2, 2)
    with pytest.raises(sg.ModelError, match="cannot be copied"):
        copy.copy(double)


def test_two_unnamed_draws_of_one_start_are_independent():
    class Started(sg.Model):
        a = sg.param(4000, init=sg.normal(0, std=1) - sg.normal(0, std=1))
        loss = sg.sum(a)

    assert sg.compile(Started, "numpy").init(seed=0)["a"].var() == pytest.approx(2, rel=0.1)


def test_a_path_is_found_as_it_was_typed(tmp_path):
    lines = "ℓ, a = Scale(), Own()\nloss = ℓ(x) + a(x)"
    model = specification(tmp_path, lines, layer("self.ℓ = sg.param()", "return self.ℓ"))
    assert [name for name in model.other_spellings if "." in name] == ["l.w", "a.l"]
