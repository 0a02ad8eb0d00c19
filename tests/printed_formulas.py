"""Parses the right side of one line of a printed derivation."""

import functools
import re
from typing import NamedTuple

import numpy as np
from printed_functions import ARRAY_FUNCTIONS, FUNCTIONS, RELATIONS, elementwise, times, transposed, whole

WORD = r"(?:(?![²ᵀ])\w)+"
TOKEN = r'"[^"]*"|' + rf"∂L/∂|⁻¹|\^⊙|//|\d+\.?\d*(?:e[−+]?\d+)?|{WORD}(?:\.{WORD})*(?:#\d+)?|\S"


class Step(NamedTuple):
    letter: str
    number: int


def number_of(letter, step):
    assert step.letter in (letter, None), f"{letter} stands where the step is {step.letter}"
    return step.number


def joined(function, *parts):
    return lambda t: function(*(part(t) for part in parts))


class Parser:
    """Each method reads one level of precedence, and gives a function of the step."""

    def __init__(self, reader, text):
        self.reader, self.tokens = reader, [*re.findall(TOKEN, text), ""]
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
