"""Reads a printed derivation as a person would, and computes with it. It shares nothing with the printer."""

import functools
import re

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special
import sympy

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.graph import INPUT
from symgrad.ir.operations.elementwise import ELEMENTWISE
from symgrad.ir.points import Point
from symgrad.ir.types import Level
from symgrad.proofs.derivation import Derivation
from symgrad.proofs.numerical.precise import evaluate

TOKEN = r'"[^"]*"|' + r"∂L/∂|Σ_t|max_t|⁻¹|\^⊙|//|\d+\.?\d*(?:e[−+]?\d+)?|(?:(?![²ᵀ])\w)+(?:\.[a-z]+)?(?:#\d+)?|\S"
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


class Reader:
    """`inputs` maps a name to its value, or a name that ends in [t] to one for each step. Indices have `bounds`."""

    def __init__(self, text, inputs, bounds, shapes, steps):
        pairs = re.findall(r"(?m)^  [a-z ]{7} +(\S+) = (.*)$", text)
        self.lines, self.inputs, self.bounds, self.steps = dict(pairs), inputs, bounds, steps
        self.shapes = shapes
        assert len(self.lines) == len(pairs), "a name has two lines"
        self.timed = {left.rpartition("[")[0] for left in [*self.lines, *inputs]}
        self.value = functools.cache(self._value)

    def _value(self, name, step=None):
        if step is None:
            if name in self.inputs:
                return self.inputs[name]
            return self.steps if name == "T" else CONSTANTS[name] if name in CONSTANTS else self._line(name, None)
        if f"{name}[t]" in self.inputs:
            return self.inputs[f"{name}[t]"][step - 1]
        if step == 0 and f"{name}[0]" in self.lines:
            return self._line(f"{name}[0]", None)
        if step == self.steps and f"{name}[T]" in self.lines:
            return self._line(f"{name}[T]", None)
        return self._line(f"{name}[t]", step) if f"{name}[t]" in self.lines else self._line(f"{name}[t-1]", step + 1)

    def _line(self, left, step):
        if self.lines[left] == "0":
            return np.zeros(self.shapes.get(re.sub(r"^(λ|∂L/∂)|\[.*", "", left), ()))
        parser = Parser(self, re.findall(TOKEN, self.lines[left]))
        formula = parser.logic()
        assert parser.tokens == [""], self.lines[left]
        with np.errstate(all="ignore"):
            return np.asarray(formula(step), float)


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
        return self.chain({"+": np.add, "−": np.subtract}, self.prefix)

    def prefix(self):
        if self.tokens[0] in ("Σ_t", "max_t"):
            fold, body = np.sum if self.tokens.pop(0) == "Σ_t" else np.max, self.prefix()
            return lambda t: fold([body(step + 1) for step in range(self.reader.steps)], 0)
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
        if name not in reader.timed:
            return lambda t: self.counters[name] if name in self.counters else t if name == "t" else reader.value(name)
        clocks = {"t": lambda t: t, "t - 1": lambda t: t - 1, "0": lambda t: 0, "T": lambda t: reader.steps}
        clock = next(clock for text, clock in clocks.items() if self.takes("[", *text.split(), "]"))
        return lambda t: reader.value(name, clock(t))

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
            return joined(lambda k: np.eye(bound)[int(k)], *arguments)
        if name == "first":
            return lambda t: arguments[0](1)
        function = ARRAY_FUNCTIONS.get(name) or elementwise(FUNCTIONS[name])
        return joined(lambda *x: function(*map(np.asarray, x), **options), *arguments)


def assert_the_text_computes_the_gradient(model):
    """Against the entry point that the module runs, for one example of three steps."""
    derived, generator = derive_entry_points(model.__specification__), np.random.default_rng(0)
    entry_point, sizes = derived.entry_points.get("gradient") or derived.entry_points["pullback"], derived.model.sizes
    point = Point({size: 2 + k for k, size in enumerate(sizes)}, (3,), {})
    shown, bounds = {size.name: length for size, length in point.sizes.items()}, {}
    for node in (
        node
        for node in entry_point.order([*entry_point.results.values(), *derived.model.leaves.values()])
        if node.op is INPUT
    ):
        (role, name, *_), index, shape = node.leaf, node.leaf.index, point.array_shape(node)
        if role in ("start", "given", "weight"):
            point.inputs[node.leaf.key] = np.full(shape, float(role == "weight"))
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
        shown[name + ("[t]" if node.level is Level.STEP else "")] = value[0] if node.level else value
    shapes = {name: point.resolved(node.shape) for name, node in derived.model.leaves.items()}
    reader, compared = Reader(str(Derivation(derived)), shown, bounds, shapes, 3), 0
    for key, want in evaluate(entry_point, point).items():
        role, _, name = key.partition(":")
        if role != "grad" and (key != "loss" or derived.theorems):
            continue
        level = entry_point.results[key].level
        want = want.astype(float)[0] if level else want.astype(float)
        left = f"∂L/∂{name}" if name else "L"
        if f"{left}[t]" in reader.lines:
            got = np.stack([reader.value(left, step) for step in (1, 2, 3)])
            got = got if level is Level.STEP else got[0]
        else:
            got = reader.value(left, 0 if left in reader.timed else None)
        assert got.shape == want.shape, left
        # The page leaves out the guards that keep a discarded NaN from spreading.
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, rtol=1e-7, atol=1e-9, err_msg=left)
        compared += np.isfinite(got).any()
    return compared
