"""Reads a printed derivation as a person would, and computes with it. It shares nothing with the printer."""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from printed_formulas import Parser, Step

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.graph import INPUT
from symgrad.ir.lengths import own_steps
from symgrad.ir.points import Point
from symgrad.proofs.derivation import Derivation
from symgrad.proofs.numerical.precise import evaluate

LINE = r"  [a-z ]{7} +(\S+) = (.*)"
CONSTANTS = {"π": np.pi, "oo": np.inf, "nan": np.nan}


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
        self.places, self.reading = places_in(text) if re.search("bptt-(?!common)", text) else None, []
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
        parser = Parser(self, self.lines[left])
        formula = parser.logic()
        assert parser.tokens == [""], self.lines[left]
        with np.errstate(all="ignore"):
            return np.asarray(formula(step), float)

    def at_each_step(self, letter, body):
        return np.stack([body(Step(letter, number + 1)) for number in range(self.steps[letter])])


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
