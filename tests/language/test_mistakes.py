"""Each mistake that the language refuses, with the file, the line, the name, the rule and the fix."""

import pickle
import runpy
import textwrap
from typing import NamedTuple

import pytest

import symgrad as sg

HEAD = """\
import math
import numpy as np
import sympy
import symgrad as sg

class Other(sg.Model):
    w = sg.param()
    loss = w

class Wrong(sg.Model):
    N = sg.size()
    a, v, M = sg.param(), sg.param(N), sg.param(3, 4)
    y, k = sg.series(), sg.series(index=N)
"""


class Mistake(NamedTuple):
    """Lines to follow HEAD, of which the only one or the one marked `#!` is to blame; and words of the error."""

    lines: str
    name: str
    rule: str
    fix: str


STATE = "h = sg.state()\n"
MISTAKES = {
    # Python's own meanings never slip in.
    "if": Mistake("loss = a if a > 0 else 0", "loss", "truth value", "sg.where"),
    "if_on_equality": Mistake("loss = 1 if a == 0 else a", "loss", "truth value", "sg.where"),
    "and": Mistake("loss = sg.where((a > 0) and (y > 0), a, 0)", "loss", "`and`", "`&`"),
    "or": Mistake("loss = a or y", "loss", "`or`", "`|`"),
    "not": Mistake("loss = sg.where(not a > 0, a, 0)", "loss", "`not`", "`~`"),
    "chained_comparison": Mistake("loss = sg.where(0 < a < 1, a, 0)", "loss", "a < x < b", "`&`"),
    "conditions_without_parentheses": Mistake("loss = sg.where(a > 0 & y > 0, a, 0)", "loss", "`&`", "parentheses"),
    "caret": Mistake("loss = a*y^2", "loss", "`^`", "`**`"),
    "sympy_diff": Mistake("loss = sympy.diff(a**2, a)", "loss", "sympy.diff", "sg.grad"),
    "sympy_diff_of_a_sympy_result": Mistake("loss = sympy.sin(a).diff(a)", "loss", "sympy.diff", "sg.grad"),
    "constant_condition": Mistake("loss = sg.where(1 > 0, a, 0)", "loss", "constant", "`if`"),
    "equality_of_a_size": Mistake("loss = sg.where(N == 3, 1, a)", "loss", "constant", "Eq"),
    "number_as_a_condition": Mistake("loss = sg.where(a, 1, 0)", "loss", "condition", "compare"),
    "builtin_max": Mistake("loss = max(a, 0)", "loss", "`max`", "sg.Max"),
    "builtin_sum_of_unknown_length": Mistake("loss = sum(v)", "loss", "loop", "sg.sum"),
    "math_exp": Mistake("loss = math.exp(a)", "loss", "`math`", "sg.exp"),
    "list_at_an_index": Mistake("loss = a * [1, 2, 3][k]", "loss", "Python int", "sg.concat(table)[i]"),
    "numpy_sum": Mistake("loss = np.sum(v)", "loss", "numpy", "sg.sum"),
    "range_of_a_size": Mistake("loss = len(range(N))", "loss", "size N", "int"),
    "remainder": Mistake("loss = a % 2", "loss", "`%`", "sg.floor"),
    "text_is_never_parsed": Mistake("loss = a + '1/0'", "loss", "str", "numbers"),
    "text_is_never_parsed_by_a_function": Mistake("loss = sg.exp('a')", "loss", "str", "numbers"),
    "text_is_never_parsed_by_heaviside": Mistake("loss = sg.Heaviside(a, '1/2')", "loss", "str", "numbers"),
    "text_is_never_parsed_by_tril": Mistake("loss = sg.sum(sg.tril(M, '1'))", "loss", "diagonal", "int"),
    "text_is_never_parsed_as_a_size": Mistake("u = sg.param('N')", "u", "dimension", "sg.size"),
    # Values.
    "foreign_symbol": Mistake("loss = a * sympy.Symbol('q')", "loss", "symbol q", "sg.param"),
    "unknown_function": Mistake("loss = sympy.zeta(a)", "loss", "zeta", "operations"),
    "complex_constant": Mistake("loss = a * 1j", "loss", "complex", "real"),
    "value_of_another_model": Mistake("loss = a * Other.w", "loss", "does not declare", "declare it"),
    "product_of_wrong_shapes": Mistake("z = M @ v", "z", "(3, 4) and (N,)", "`.T`"),
    "sum_of_wrong_shapes": Mistake("z = M + v", "z", "(3, 4) and (N,)", "same size"),
    "nine_axes": Mistake("u = sg.param(*[2] * 9)", "u", "8 axes", "reshape"),
    "position_out_of_range": Mistake("z = M[3]", "z", "length 3", "inside the axis"),
    "slice_out_of_range": Mistake("z = M[3:5]", "z", "(3, 4)", "inside the axis"),
    "index_of_another_range": Mistake("z = M[k]", "z", "range(N)", "index=3"),
    "real_number_as_an_index": Mistake("z = v[y]", "z", "an index must be", "index="),
    "time_axis_indexed": Mistake("z = y[0]", "z", "too many indices", "one step"),
    "uneven_split": Mistake("z = sg.split(M, 2)", "z", "(3, 4)", "divides"),
    "axis_out_of_range": Mistake("z = sg.sum(v, axis=1)", "z", "axis 1", "own axes"),
    "logdet_of_an_oblong": Mistake("z = sg.logdet(M)", "z", "square", "same size"),
    "max_of_nothing": Mistake("z = sg.Max()", "z", "Max", "one value or more"),
    "init_of_the_wrong_shape": Mistake("u = sg.param(2, init=[1, 2, 3])", "u", "(3,)", "equal"),
    "crossed_bounds": Mistake("u = sg.param(lower=1, upper=0)", "u", "above", "swap"),
    "mistake_in_a_helper": Mistake("def f(p, q):\n    return p @ q  #!\nz = f(M, M)", "z", "(3, 4)", "`.T`"),
    "sympy_matrix_times_a_sympy_result": Mistake("z = sympy.eye(4) * sympy.exp(M[0])", "z", "matrix product", "`@`"),
    "sympy_matrix_times_a_vector": Mistake("z = sympy.eye(4) * M[0]", "z", "matrix product", "`@`"),
    "sympy_column_plus_a_matrix": Mistake("z = M + sympy.ones(3, 1)", "z", "broadcast", "list"),
    "sympy_diag_of_a_vector": Mistake("z = sympy.diag(v)", "z", "only scalar", "sg.diag"),
    "largest_of_one_vector": Mistake("z = sg.Max(v)", "z", "entry by entry", "sg.max(x)"),
    "piecewise_without_pairs": Mistake("z = sg.Piecewise(a, 0)", "z", "pairs", "True"),
    "root_of_a_size": Mistake("z = v / math.sqrt(N)", "z", "size N", "sg.sqrt"),
    "inside_scipy": Mistake("import scipy.stats; z = scipy.stats.norm.logpdf(y, a)  #!", "z", "truth", "sg.where"),
    # What other libraries spell differently.
    "method": Mistake("z = v.mean()", "z", "`mean`", "sg.mean(x)"),
    "numpy_function_of_a_condition": Mistake("z = np.mean(v > 0)", "z", "`mean`", "sg.mean(x)"),
    "numpy_function": Mistake("z = np.linalg.norm(v)", "z", "`norm`", "sg.norm(x)"),
    "sympy_function": Mistake("z = sympy.log(sympy.factorial(y))", "z", "factorial", "sg.loggamma(x + 1)"),
    "lag_by_index": Mistake("z = y[-1]", "z", "indices", "sg.lag(y)"),
    "last_of_a_series": Mistake("z = y.final", "z", "`final`", "kept.final"),
    "keyword_of_a_declaration": Mistake("h = sg.state(init=1)", "h", "'init'", "`h.init`"),
    "keyword_of_a_draw": Mistake("z = sg.normal(a, sigma=1)", "z", "'sigma'", "std=None"),
    "keyword_of_a_function": Mistake("z = sg.sum(M, dim=0)", "z", "'dim'", "sg.sum(x, axis=None, "),
    "value_of_a_size": Mistake("K = sg.size(3)", "K", "too many", "plain int"),
    "start_as_a_dimension": Mistake("u = sg.param(0.5)", "u", "0.5", "`init=`"),
    "loss_as_a_method": Mistake("def loss(self): pass", "loss", "function", "`loss = …`"),
    # Names.
    "declaration_inside_an_expression": Mistake("loss = a * sg.param()", "loss", "no path reaches", "own"),
    "declarations_in_a_set": Mistake("us = {sg.param(), sg.param()}", "us", "no path reaches", "own"),
    "declared_twice": Mistake("a = sg.param()", "a", "already the param of line 12", "name of its own"),
    "declaration_rebound": Mistake("y = y - a", "y", "already the series", "name of its own"),
    "comprehension": Mistake("loss = sum(a * i for i in range(3))", "a", "comprehensions", "`for` loop"),
    "function_that_reads_a_line": Mistake("def f(x):\n    return a * x  #!", "a", "comprehensions", "argument"),
    "nested_comprehension": Mistake("z = [[i * y for i in range(j)] for j in range(2)]", "y", "hides", "`for` loop"),
    "input_named_like_an_option": Mistake("lengths = sg.data()", "lengths", "generated module", "another name"),
    "parameter_named_lengths": Mistake("lengths = sg.param()", "lengths", "generated module", "another name"),
    "size_named_like_a_keyword": Mistake("vars()['in'] = sg.size()", "in", "'in'", "Python name"),
    "name_with_a_colon": Mistake("vars()['grad:a'] = sg.param()", "grad:a", "'grad:a'", "Python name"),
    "two_spellings_of_a_name": Mistake("l = sg.param()\nvars()['ℓ'] = sg.param()  #!", "vars()['ℓ']", "already", "own"),
    "parameter_named_loss": Mistake("loss = sg.param()", "loss", "generated module", "another name"),
    # States.
    "state_without_next": Mistake("h = sg.state()  #!\nloss = h", "h", "exactly one `.next`", "h.next ="),
    "state_with_two_nexts": Mistake(STATE + "h.next = a\nh.next = y  #!", "h.next", "already set", "keep one"),
    "next_read_before_set": Mistake(STATE + "z = h.next  #!", "z", "before it is set", "move"),
    "state_assigned": Mistake(STATE + "h = h + y  #!", "h", "already the state", "h.next ="),
    "unknown_attribute_set": Mistake(STATE + "h.nxt = y  #!", "h.nxt", "`.nxt`", "`.next`"),
    "unknown_attribute_read": Mistake(STATE + "z = h.end  #!", "z", "`end`", "`.final`"),
    "next_of_a_parameter": Mistake("a.next = y", "a.next", "cannot be set", "sg.state"),
    "next_of_the_wrong_shape": Mistake(STATE + "h.next = v  #!", "h.next", "(N,)", "equal"),
    "init_varies_in_time": Mistake(STATE + "h.init = y  #!", "h.init", "constant in time", "sg.first"),
    # Time.
    "final_feeds_a_state": Mistake(STATE + "h.next = h.final + y  #!", "h.next", "after the last step", "running"),
    "reduced_state_feeds_an_init": Mistake(
        STATE + "h.init = sg.mean_over_time(h)  #!\nh.next = y", "h.init", "after the last step", "second pass"
    ),
    # The loss is never miscounted.
    "final_in_a_step_loss": Mistake(
        STATE + "h.next = y\nloss = y + h.final  #!", "loss", "every step", "sum_over_time"
    ),
    "reduction_in_a_step_loss": Mistake("loss = y - a * sg.max_over_time(y)", "loss", "every step", "sum_over_time"),
    "reduction_behind_names": Mistake(
        "z = v * y + sg.first(y)\nloss = sg.mean(z) / 2  #!", "loss", "every step", "sum_over_time"
    ),
    "penalty_mistyped": Mistake("loss = a * y\npenality = a**2  #!", "penality", "nothing reads", "`penalty`"),
    "loss_mistyped": Mistake("z = sg.output(a)\nLoss = a * y  #!", "Loss", "nothing reads", "`loss`"),
    "loss_is_a_vector": Mistake("loss = v", "loss", "scalar", "sg.sum"),
    "loss_is_text": Mistake("loss = 'a'", "loss", "str", "model values"),
    "penalty_reads_an_input": Mistake("loss = a\npenalty = a * y  #!", "penalty", "all examples share", "`loss`"),
}


def refusal_of(path, text):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(sg.ModelError) as refusal:
        runpy.run_path(str(path))
    return refusal.value


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_gives_file_line_name_rule_and_fix(tmp_path, case):
    lines, name, rule, fix = MISTAKES[case]
    text, path = HEAD + textwrap.indent(lines, "    "), tmp_path / "wrong.py"
    number = text.split("#!")[0].count("\n") + 1
    first, quoted, last = str(refusal_of(path, text)).splitlines()
    place = f"{path}, line {number}, in `{name}`: "
    assert first.startswith(place)
    assert rule in first.removeprefix(place)
    assert quoted.strip() == text.splitlines()[number - 1].strip()
    assert last.startswith("Fix: ")
    assert fix in last


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("class Empty(sg.Model):\n    a = sg.param()", "computes nothing"),
        ("class Half(sg.Model, dtype='float16'):\n    loss = 1", "'float32'"),
        ("class Child(Other):\n    loss = 1", "helper function"),
        ("a = sg.param()", "body of a class"),
    ],
)
def test_a_mistake_of_the_whole_class_points_at_its_first_line(tmp_path, statement, words):
    message = str(refusal_of(tmp_path / "wrong.py", HEAD.partition("class Wrong")[0] + statement))
    assert "wrong.py, line 10" in message
    assert words in message


def test_a_size_that_no_array_settles_is_refused_unless_fixed(tmp_path):
    class Hidden(sg.Model):
        H, a = sg.size(), sg.param()
        loss = sg.sum(a * sg.ones(H))

    with pytest.raises(sg.ModelError, match=r"(?s)in `H`.*--size H="):
        sg.generate(Hidden, tmp_path)
    assert sg.compile(Hidden, backend="numpy", sizes={"H": 3}).forward({"a": 2}).loss == 6


def test_a_file_that_is_mended_is_read_again(tmp_path):
    path = tmp_path / "wrong.py"
    assert "hides" in str(refusal_of(path, HEAD + "    loss = sum(a * i for i in range(3))"))
    path.write_text(HEAD + "    loss = 3 * a")
    assert runpy.run_path(str(path))["Wrong"].loss.shape == ()


@pytest.mark.parametrize("terms", ["a * i for i in range(3)", "[a * i for i in range(3)]"])
def test_with_no_source_a_comprehension_still_cannot_read_a_global_for_a_line(terms):
    program = f"class Shadowed(sg.Model):\n    a = sg.param()\n    loss = sum({terms})"
    with pytest.raises(sg.ModelError, match="hides"):
        exec(program, {"sg": sg, "a": 2})


def test_inner_scopes_may_use_a_lines_name_for_their_own():
    class Scoped(sg.Model):
        T, mean, v = sg.size(), sg.param(), sg.param(2)

        def spread(v, mean=mean):
            return sg.mean([(T - mean) ** 2 for T in v.T])

        loss = spread(v) + sum(mean for mean in [mean])

    assert sg.compile(Scoped, "numpy", sizes={"T": 1}).forward({"mean": 1, "v": [0, 4]}).loss == 6


def test_a_model_has_no_instances():
    class Square(sg.Model):
        a = sg.param()
        loss = a**2

    with pytest.raises(TypeError, match=r"sg\.compile\(Square\)"):
        Square()


def test_an_error_survives_the_trip_from_another_process(tmp_path):
    error = refusal_of(tmp_path / "wrong.py", HEAD + "    loss = v")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
