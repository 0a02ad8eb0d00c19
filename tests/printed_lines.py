"""Reads a printed derivation as a person would, and computes with it. It shares nothing with the printer."""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special
import sympy

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.graph import INPUT
from symgrad.ir.lengths import own_steps
from symgrad.ir.operations.elementwise import ELEMENTWISE
from symgrad.ir.points import Point
from symgrad.proofs.derivation import Derivation
from symgrad.proofs.numerical.precise import evaluate

LINE, WORD = r"  [a-z ]{7} +(\S+) = (.*)", r"(?:(?![²ᵀ])\w)+"
TOKEN = r'"[^"]*"|' + rf"∂L/∂|⁻¹|\^⊙|//|\d+\.?\d*(?:e[−+]?\d+)?|{WORD}(?:\.{WORD})*(?:#\d+)?|\S"
RELATIONS = {"<": np.less, ">": np.greater, "≤": np.less_equal, "≥": np.greater_equal, "=": np.equal, "≠": np.not_equal}
CONSTANTS = {"π": np.pi, "oo": np.inf, "nan": np.nan}


class RowVector(np.ndarray):
    """The transpose of a vector."""


def transposed(x):
    return x[None].view(RowVector) if np.ndim(x) == 1 else np.asarray(x).T


def times(a, b):
    if not np.ndim(a) or not np.ndim(b):
        return a * b
    if np.ndim(a) == 1:
        return np.outer(a, b[0])
    product = np.asarray(a) @ np.asarray(b)
    if isinstance(a, RowVector):
        return product[0] if np.ndim(b) == 1 else product.view(RowVector)
    return product


def scatter(x, index, length, axis=0):
    axis = int(axis)
    result = np.zeros((*np.shape(x)[:axis], int(length), *np.shape(x)[axis + np.ndim(index) :]))
    np.add.at(result, (*[slice(None)] * axis, np.asarray(index, int)), x)
    return result


def conv(x, kernel, stride=(1,), padding=(0,)):
    stride, padding = (np.broadcast_to(option, x.ndim - 1) for option in (stride, padding))
    x = np.pad(x, [(0, 0), *zip(padding, padding, strict=True)])
    sums = np.array([scipy.signal.correlate(x, own, "valid", "direct")[0] for own in kernel])
    return sums[:, *(slice(None, None, step) for step in stride)]


def whole(numbers):
    return tuple(map(int, numbers))


def elementwise(op):
    function = sympy.lambdify(op.arguments, op.definition, "scipy")
    return lambda *arguments: function(*(np.asarray(x, float) for x in np.broadcast_arrays(*arguments)))


FUNCTIONS = {op.head.__name__: op for op in ELEMENTWISE.values()} | ELEMENTWISE
ARRAY_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "max", "min", "cumsum", "where", "isnan", "tril")},
    "diag": lambda x: np.diag(x) if x.ndim == 1 else np.linalg.diagonal(x),
    **{name: functools.partial(getattr(scipy.special, name), axis=-1) for name in ("softmax", "log_softmax")},
    "logsumexp": scipy.special.logsumexp,
    "ones": lambda *shape: np.ones(whole(shape)),
    "zeros": lambda *shape: np.zeros(whole(shape)),
    "eye": lambda n: np.eye(int(n)),
    "arange": lambda n: np.arange(n),
    "reshape": lambda x, *shape: np.reshape(np.asarray(x), whole(shape)),
    "scatter": scatter,
    "conv": conv,
    "einsum": lambda spec, a, b: np.einsum(str(spec), a, b),
    "transpose": lambda x, *axes: np.transpose(x, whole(axes)),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "reverse_cumsum": lambda x, axis=0: np.flip(np.cumsum(np.flip(x, axis), axis), axis),
    "norm": lambda x, axis=None: np.sqrt(np.sum(x**2, axis)),
    "logdet": lambda x: np.log(np.linalg.det(x)),
    **{"sym": lambda x: (x + x.mT) / 2, "inv": np.linalg.inv, "solve": np.linalg.solve, "expm": scipy.linalg.expm},
    "solve_vectors": lambda a, b: np.linalg.solve(a, b[..., None])[..., 0],
    "mahalanobis": lambda a, b: (b * np.linalg.solve(a, b[..., None])[..., 0]).sum(-1),
    "expm_derivative": np.vectorize(lambda a, e: scipy.linalg.expm_frechet(a, e)[1], signature="(n,n),(n,n)->(n,n)"),
    "cholesky": lambda x: np.linalg.cholesky((x + x.mT) / 2),
}


class Step(NamedTuple):
    letter: str
    number: int


class Place(NamedTuple):
    """Of a line. A pass is one `group`, and any other line is a group of its own."""

    number: int
    group: int
    letter: str | None
    direction: int


def letters_in(text):
    """For each clock, those of its step and of its number of steps."""
    found = re.findall(r"(?:The clock (\S+) has|and) steps (\w+) = 1, \.\.\., (\w+)", " ".join(text.split()))
    return {clock or "time": letters for clock, *letters in found}


def places_in(text):
    places, heading = {}, None
    for number, line in enumerate(text.splitlines()):
        if match := re.fullmatch(LINE, line):
            places[match[1]] = Place(number, *heading or (number, None, 0))
        else:
            match = re.fullmatch(r"  Pass over (\w+) = (\w+), \.\.\., \w+:", line)
            heading = match and (number, match[1], 1 if match[2] == "1" else -1)
    return places


class Reader:
    """`inputs` maps a name to its value, or a name that ends in [t] to one for each step. Indices have `bounds`.

    `steps` has the number for each clock. A page that rests on a theorem of passes must be computable in its order.
    """

    def __init__(self, text, inputs, bounds, shapes, steps):
        pairs, letters = re.findall(f"(?m)^{LINE}$", text), letters_in(text)
        self.steps = {letter: steps[clock] for clock, (letter, _) in letters.items()}
        self.inputs = inputs | {last: steps[clock] for clock, (_, last) in letters.items()}
        self.lines, self.bounds, self.shapes = dict(pairs), bounds, shapes
        assert len(self.lines) == len(pairs), "a name has two lines"
        self.places, self.reading = places_in(text) if "bptt-" in text else None, []
        self.is_zero_outside = "after the last is 0" in " ".join(text.split())
        #: For each name with a time: the lines of single times, and the line of all steps with its letter and offset.
        self.single, self.every = defaultdict(dict), {}
        for left in [*self.lines, *inputs]:
            if match := re.fullmatch(r"(.*)\[(\w+)([-+]1)?\]", left):
                name, anchor, offset = match[1], match[2], int(match[3] or 0)
                if anchor in self.steps:
                    self.every[name] = left, anchor, offset
                else:
                    self.single[name][int(self.inputs.get(anchor, anchor)) + offset] = left
        self.timed, self._computed = {*self.single, *self.every}, functools.cache(self._computed)

    def value(self, name, time=None):
        if time is None:
            return self.inputs[name] if name in self.inputs else CONSTANTS.get(name) or self._line(name, None)
        if time in self.single[name]:
            return self._line(self.single[name][time], None)
        left, letter, offset = self.every[name]
        if not 1 <= (number := time - offset) <= self.steps[letter]:
            assert self.is_zero_outside, f"{name} is read at {time}"
            nearest = next(iter(self.single[name]), min(max(time, 1), self.steps[letter]))
            reading, self.reading = self.reading, []
            zeros, self.reading = np.zeros_like(self.value(name, nearest)), reading
            return zeros
        return self.inputs[left][number - 1] if left in self.inputs else self._line(left, Step(letter, number))

    def _line(self, left, step):
        if self.places and self.reading:
            assert self._comes_before(left, step, *self.reading[-1]), f"{self.reading[-1]} reads {left} at {step}"
        self.reading.append((left, step))
        value = self._computed(left, step)
        self.reading.pop()
        return value

    def _comes_before(self, left, step, reader, now):
        read, place = self.places[left], self.places[reader]
        if read.group != place.group or step is None:
            return read.number < place.number
        assert step.letter == place.letter
        return now and (step.number * place.direction, read.number) < (now.number * place.direction, place.number)

    def _computed(self, left, step):
        if self.lines[left] == "0":
            return np.zeros(self.shapes.get(re.sub(r"^(λ|∂L/∂)|\[.*", "", left), ()))
        parser = Parser(self, re.findall(TOKEN, self.lines[left]))
        formula = parser.logic()
        assert parser.tokens == [""], self.lines[left]
        with np.errstate(all="ignore"):
            return np.asarray(formula(step), float)

    def at_each_step(self, letter, body):
        return np.stack([body(Step(letter, number + 1)) for number in range(self.steps[letter])])


def number_of(letter, step):
    assert step.letter in (letter, None), f"{letter} stands where the step is {step.letter}"
    return step.number


def joined(function, *parts):
    return lambda t: function(*(part(t) for part in parts))


class Parser:
    """Each method reads one level of precedence, and gives a function of the step."""

    def __init__(self, reader, tokens):
        self.reader, self.tokens = reader, [*tokens, ""]
        #: The values of the counters, while an expression in index notation is computed.
        self.counters = {}

    def takes(self, *expected):
        found = self.tokens[: len(expected)] == list(expected)
        del self.tokens[: len(expected) if found else 0]
        return found

    def chain(self, operators, operand):
        left = operand()
        while self.tokens[0] in operators:
            left = joined(operators[self.tokens.pop(0)], left, operand())
        return left

    def logic(self):
        return self.chain({"and": np.logical_and, "or": np.logical_or}, lambda: self.chain(RELATIONS, self.sum))

    def sum(self):
        return self.chain({"+": np.add, "−": np.subtract, "-": np.subtract}, self.prefix)

    def prefix(self):
        kind, _, letter = self.tokens[0].partition("_")
        if kind in ("Σ", "max") and letter in self.reader.steps:
            fold, body = np.sum if self.tokens.pop(0)[0] == "Σ" else np.max, self.prefix()
            return lambda t: fold(self.reader.at_each_step(letter, body), 0)
        if self.tokens[0] in ("−", "not"):
            return joined(np.negative if self.tokens.pop(0) == "−" else np.logical_not, self.prefix())
        return self.chain({"·": times, "/": np.divide, "//": np.floor_divide, "⊙": np.multiply}, self.power)

    def power(self):
        x = self.atom()
        while True:
            if self.tokens[0] in (marks := {"²": np.square, "ᵀ": transposed, "⁻¹": np.linalg.inv}):
                x = joined(marks[self.tokens.pop(0)], x)
            elif self.takes("^") or self.takes("^⊙"):
                x = joined(np.float_power, x, self.power())
            elif self.takes("["):
                x = joined(lambda x, *key: np.asarray(x)[key], x, *self.listed(self.key, ",", "]"))
            else:
                return x

    def key(self):
        if self.takes("None"):
            return lambda t: None
        parts = self.listed(lambda: (lambda t: None) if self.tokens[0] in ":,]" else self.sum(), ":")
        if len(parts) > 1:
            return joined(lambda *ends: slice(*(end if end is None else int(end) for end in ends)), *parts)
        return joined(lambda k: np.asarray(k).astype(int), *parts)

    def with_counters(self, body):
        """Reads "for i < 3, j < N)". Each counter is then an array along an axis of its own."""
        ranges = self.listed(lambda: (self.tokens.pop(0), self.takes("<") and self.sum()), ",", ")")

        def value(t):
            outer, shape = self.counters, whole(length(t) for _, length in ranges)
            self.counters = dict(zip((name for name, _ in ranges), np.indices(shape), strict=True))
            found, self.counters = body(t, shape), outer
            return found

        return value

    def scattered(self, terms):
        """Reads what follows "scatter(terms into"."""
        zeros, key = self.atom(), self.listed(self.key, ",", "]") if self.takes("[") else []

        def added(t, shape=None):
            result = zeros(t)
            np.add.at(result, tuple(part(t) for part in key), terms(t))
            return result

        return self.with_counters(added) if self.takes("for") else self.takes(")") and added

    def listed(self, item, between, closing=None):
        items = [item()]
        while self.takes(between):
            items.append(item())
        assert closing is None or self.takes(closing), self.tokens
        return items

    def atom(self):
        token = self.tokens.pop(0)
        if token[0].isdigit():
            return lambda t: np.float64(token.replace("−", "-"))
        if token[0] == '"':
            return lambda t: token.strip('"')
        if token == "(":
            return self.listed(self.logic, ",", ")")[0]
        if token == "[":
            return self.array()
        if token == "cotangent" and self.takes("("):
            self.tokens[0] = f"cotangent:{self.tokens[0]}"
            return self.listed(self.atom, ",", ")")[0]
        if self.takes("("):
            return self.call(token)
        name, reader = token + self.tokens.pop(0) if token == "∂L/∂" else token, self.reader
        if name in reader.steps:
            return functools.partial(number_of, name)
        if name not in reader.timed:
            return lambda t: self.counters[name] if name in self.counters else reader.value(name)
        assert self.takes("["), name
        assert self.tokens[0] not in reader.steps or self.tokens[0] == reader.every[name][1], (
            f"{name} has another clock"
        )
        (time,) = self.listed(self.sum, ",", "]")
        return lambda t: reader.value(name, int(time(t)))

    def array(self):
        rows = self.listed(lambda: self.listed(self.logic, ","), ";", "]")
        if len(rows) == len(rows[0]) == 1:
            return joined(lambda x: np.asarray(x, float), rows[0][0])
        rows = [
            row[0] if len(row) == 1 else joined(lambda *x: np.hstack([*map(np.atleast_2d, x)]), *row) for row in rows
        ]
        return joined(lambda *x: (np.vstack if max(map(np.ndim, x)) == 2 else np.hstack)([*map(np.asarray, x)]), *rows)

    def call(self, name):
        options, bound = {}, self.reader.bounds.get(self.tokens[0])

        def argument():
            if self.tokens[0] in ("stride", "padding") and self.tokens[1] == "=":
                keyword, _ = self.tokens.pop(0), self.tokens.pop(0)
                sides = self.listed(self.sum, ",", ")") if self.takes("(") else [self.sum()]
                options[keyword] = whole(side(None) for side in sides)
                return None
            if self.takes("axis", "="):
                axes = self.listed(lambda: int(self.tokens.pop(0)), ",", ")") if self.takes("(") else None
                options["axis"] = tuple(axes) if axes else None if self.takes("None") else int(self.tokens.pop(0))
                return None
            return self.logic()

        arguments = list(filter(None, self.listed(argument, ",")))
        if self.takes("into"):
            return self.scattered(*arguments)
        if self.takes("for"):
            return self.with_counters(lambda t, shape: np.broadcast_to(arguments[0](t), shape))
        assert self.takes(")"), self.tokens
        if name == "onehot":
            return joined(lambda k, length=bound: np.eye(int(length))[int(k)], *arguments)
        if name == "first":
            return lambda t: arguments[0](Step(None, 1))
        kind, _, letter = name.partition("_")
        if kind == "stack":
            return lambda t: self.reader.at_each_step(letter, *arguments)
        if kind == "row":
            return lambda t: arguments[0](t)[number_of(letter, t) - 1]
        function = ARRAY_FUNCTIONS.get(name) or elementwise(FUNCTIONS[name])
        return joined(lambda *x: function(*map(np.asarray, x), **options), *arguments)


def assert_the_text_computes_the_gradient(model, steps=3):
    """Against the entry point that the module runs, for one example. Each further clock has one more step."""
    derived, generator = derive_entry_points(model.__specification__), np.random.default_rng(0)
    entry_point, sizes = derived.entry_points.get("gradient") or derived.entry_points["pullback"], derived.model.sizes
    text, steps = str(Derivation(derived)), {clock: steps + k for k, clock in enumerate(derived.model.clocks)}
    lengths = {size: 2 + k for k, size in enumerate(sizes)} | {own_steps(clock): n for clock, n in steps.items()}
    point, letters = Point(lengths, (3,), {}), letters_in(text)
    shown, bounds = {size.name: lengths[size] for size in sizes}, {}
    for node in (
        node
        for node in entry_point.order([*entry_point.results.values(), *derived.model.leaves.values()])
        if node.op is INPUT
    ):
        (role, name, *_), index, shape = node.leaf, node.leaf.index, point.array_shape(node)
        if role in ("start", "given", "weight", "option"):
            point.inputs[node.leaf.key] = np.full(shape, float(role in ("weight", "option")))
            continue
        bounds[name] = index and point.resolved(index)
        value = np.asarray(generator.integers(bounds[name], size=shape) if index else generator.uniform(-0.5, 1, shape))
        point.inputs[node.leaf.key] = value = np.asarray(abs(value) / 10) if role == "step" else value
        name = (
            name
            if role in ("param", "data", "series", "step")
            else node.leaf.key
            if role == "cotangent"
            else f"{role}_{name}"
        )
        shown[name + (f"[{letters[node.level.clock][0]}]" if node.level.clock else "")] = (
            value[0] if node.level else value
        )
    shapes = {name: point.resolved(node.shape) for name, node in derived.model.leaves.items()}
    reader, compared = Reader(text, shown, bounds, shapes, steps), 0
    for key, want in evaluate(entry_point, point).items():
        role, _, name = key.partition(":")
        if (role != "grad" and (key != "loss" or derived.theorems)) or name in derived.model.lags:
            continue
        level = entry_point.results[key].level
        want = want.astype(float)[0] if level else want.astype(float)
        left = f"∂L/∂{name}" if name else "L"
        if left in reader.every:
            got = reader.at_each_step(reader.every[left][1], lambda step, left=left: reader.value(left, step.number))
            got = got if level.clock else got[0]
        else:
            got = reader.value(left, *reader.single[left])
        assert got.shape == want.shape, left
        # The page leaves out the guards that keep a discarded NaN from spreading.
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, rtol=1e-7, atol=1e-9, err_msg=left)
        compared += np.isfinite(got).any()
    return compared
