"""SymPy's printers, taught to print nodes: in plain text and in LaTeX."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import re
import sys
import unicodedata
from collections.abc import Container, Iterable, Mapping
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set, translate
from sympy.printing.str import StrPrinter

from ...ir.bounds import LAST_INT64
from ...ir.graph import STATE, Node, constant
from ...ir.lengths import Quotient, clocks_in
from ...ir.operations import arrays
from ...ir.types import DEFAULT_CLOCK
from ..typeset import MATH_ESCAPES
from .forms import LOSS, STEP, STEPS, Counter, Form, Label, Moment, form
from .formulas import form_of


class Binding(enum.IntEnum):
    """How tightly a form holds together. A part that binds less than its place needs gets parentheses."""

    LOGIC = 0
    RELATION = 1
    SUM = 2
    PREFIX = 3
    QUOTIENT = 4
    ENTRYWISE = 5
    PRODUCT = 6
    POWER = 7
    ATOM = 8


LOGIC, RELATION, SUM, PREFIX, QUOTIENT, ENTRYWISE, PRODUCT, POWER, ATOM = Binding
_ANY = (LOGIC,) * 3
#: For each form: its text, its LaTeX, how tightly it binds, and how tightly each part must.
_FORMS: dict[str, tuple[str, str, Binding, tuple[Binding, ...]]] = {
    "add": ("%s + %s", "%s + %s", SUM, (SUM, PREFIX)),
    "subtract": ("%s − %s", "%s - %s", SUM, (SUM, PREFIX)),
    "negative": ("−%s", "-%s", SUM, (PREFIX,)),
    "times": ("%s·%s", r"%s \, %s", PRODUCT, (PRODUCT, PRODUCT)),
    "dot": ("%s·%s", r"%s \, %s", QUOTIENT, (PRODUCT, PRODUCT)),
    "entrywise": ("%s ⊙ %s", r"%s \odot %s", ENTRYWISE, (ENTRYWISE, ENTRYWISE)),
    "divide": ("%s / %s", r"\frac{%s}{%s}", QUOTIENT, (PRODUCT, POWER)),
    "power": ("%s^%s", "%s^{%s}", POWER, (ATOM, ATOM)),
    "square": ("%s²", "%s^{2}", POWER, (ATOM,)),
    "entrywise power": ("%s^⊙%s", r"%s^{\odot %s}", POWER, (ATOM, ATOM)),
    "transpose": ("%sᵀ", r"%s^{\top}", POWER, (ATOM,)),
    "inverse": ("%s⁻¹", "%s^{-1}", POWER, (ATOM,)),
    "index": ("%s[%s]", r"%s\left[%s\right]", ATOM, (ATOM, LOGIC)),
    "range": ("%s:%s", "%s{:}%s", ATOM, _ANY),
    "steps": ("%s:%s:%s", "%s{:}%s{:}%s", ATOM, _ANY),
    "nothing": ("", "", ATOM, ()),
    "array": ("array(%s for %s)", r"\left(%s\right)_{%s}", POWER, _ANY),
    "into": ("scatter(%s into %s)", r"\operatorname{scatter}\left(%s \to %s\right)", ATOM, _ANY),
    "each into": ("scatter(%s into %s for %s)", r"\operatorname{scatter}\left(%s \to %s \mid %s\right)", ATOM, _ANY),
    "all": (":", "{:}", ATOM, ()),
    "new axis": ("None", r"\mathrm{None}", ATOM, ()),
    "axis": ("axis=%s", r"\mathrm{axis}{=}%s", ATOM, _ANY),
    "keyword": ("%s=%s", r"\mathrm{%s}{=}%s", ATOM, _ANY),
    "indices": ('"%s,%s->%s"', r"\mathit{%s},\mathit{%s} \to \mathit{%s}", ATOM, _ANY),
    "unit": ("onehot(%s)", r"\mathbf{e}_{%s}", ATOM, _ANY),
    "unit of": ("onehot(%s, %s)", r"\mathbf{e}_{%s%.0s}", ATOM, _ANY),
    "zeros": ("zeros(%s)", r"\mathbf{0}_{%s}", ATOM, _ANY),
    "ones": ("ones(%s)", r"\mathbf{1}_{%s}", ATOM, _ANY),
    "identity": ("eye(%s)", r"\mathbf{I}_{%s}", ATOM, _ANY),
    "indicator": ("[%s]", r"\left[%s\right]", ATOM, _ANY),
    "where": ("where(%s, %s, %s)", r"\begin{cases} %s & \text{if } %s \\ %s & \text{else} \end{cases}", ATOM, _ANY),
    # A fold's parts are a clock's step, its number of steps, which `%.0s` leaves out, and what is folded.
    "total": ("Σ_%s%.0s %s", r"\sum_{%s=1}^{%s} %s", PREFIX, (PREFIX,) * 3),
    "peak": ("max_%s%.0s %s", r"\max_{%s%.0s} %s", PREFIX, (PREFIX,) * 3),
    "stack_over_time": ("stack_%s%.0s(%s)", r"\operatorname{stack}_{%s=1}^{%s}\left(%s\right)", ATOM, _ANY),
    "pass": ("%s = %s, ..., %s", r"%s = %s, \dots, %s", RELATION, _ANY),
    "row of": ("row_%s(%s)", r"\operatorname{row}_{%s}\left(%s\right)", ATOM, _ANY),
    "less": ("%s < %s", r"%s \lt %s", RELATION, (SUM, SUM)),
    "greater": ("%s > %s", r"%s \gt %s", RELATION, (SUM, SUM)),
    "less_equal": ("%s ≤ %s", r"%s \le %s", RELATION, (SUM, SUM)),
    "greater_equal": ("%s ≥ %s", r"%s \ge %s", RELATION, (SUM, SUM)),
    "equal": ("%s = %s", "%s = %s", RELATION, (SUM, SUM)),
    "not_equal": ("%s ≠ %s", r"%s \ne %s", RELATION, (SUM, SUM)),
    "logical_and": ("%s and %s", r"%s \wedge %s", LOGIC, (RELATION, RELATION)),
    "logical_or": ("%s or %s", r"%s \vee %s", LOGIC, (RELATION, RELATION)),
    "logical_not": ("not %s", r"\neg %s", SUM, (ATOM,)),
}
#: Forms with any number of parts: what joins them in text and in LaTeX, and what goes around them.
_LISTS = {
    "list": (", ", ", ", "%s", "%s"),
    "tuple": (", ", ", ", "(%s)", "(%s)"),
    "column": ("; ", r" \\ ", "[%s]", r"\begin{bmatrix} %s \end{bmatrix}"),
    "cells": (", ", " & ", "%s", "%s"),
    "row": (", ", " & ", "[%s]", r"\begin{bmatrix} %s \end{bmatrix}"),
}
#: The letters that the notation needs: as usual, and in text and in LaTeX for a model that uses the usual one itself.
_LETTERS = {LOSS: ("L", LOSS, r"\mathcal{L}"), STEPS: ("T", STEPS, r"\mathcal{T}"), STEP: ("t", STEP, r"\mathsf{t}")}
_KINDS = {
    "value": ("%s", "%s"),
    "cotangent": ("δ%s", r"\delta_{%s}"),
    "carry": ("λ%s", r"\lambda_{%s}"),
    "gradient": ("∂ℒ/∂%s", r"\frac{\partial ℒ}{\partial %s}"),
    "seed": ("cotangent(%s)", r"\operatorname{cotangent}\left(%s\right)"),
}
_LATEX_FUNCTIONS = {
    "sqrt": r"\sqrt{%s}",
    "Abs": r"\left|%s\right|",
    "floor": r"\left\lfloor %s \right\rfloor",
    "ceiling": r"\left\lceil %s \right\rceil",
    "loggamma": r"\log\Gamma\left(%s\right)",
} | {
    name: rf"\{name.lower()}\left(%s\right)"
    for name in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "Max", "Min")
}


class _Printed(sympy.Symbol):
    """Text that is already printed, for SymPy to put inside a constant."""


class _Notation:
    """What the two printers add to SymPy's. `column` picks text or LaTeX from the tables."""

    column: int
    parentheses: str
    _print: Any

    def __init__(self, labels: Mapping[Node, Label], names: Iterable[str], clocks: Iterable[str]) -> None:
        super().__init__()
        self.labels = labels
        self._names = taken = {label.name for label in labels.values()}.union(names)
        self._states = {label.name for node, label in labels.items() if node.op is STATE}
        self._clocks = {DEFAULT_CLOCK: {STEP: STEP, STEPS: STEPS}}
        for clock in (clock for clock in clocks if clock != DEFAULT_CLOCK):
            taken.update(letters := _letters_for(clock, taken))
            self._clocks[clock] = dict(
                zip((STEP, STEPS), map(latex_name if self.column else str, letters), strict=True)
            )
        self._letters = {
            ord(own): others[self.column] if plain in taken else plain for own, (plain, *others) in _LETTERS.items()
        }

    def right_side(self, node: Node, defines: bool) -> str:
        """A line that `defines` a node writes it out. Zeros take their shape from the left side."""
        if arrays.unstretched(node) is constant(0):
            return "0"
        return self.reference(form_of(node, self.labels), SUM) if defines else self.reference(node)

    def reference(self, part: Any, needed: Binding = LOGIC) -> str:
        text, binding = self._bound(part)
        # A product beside ⊙ is put in parentheses, since no convention ranks the two.
        is_bare = binding >= needed and (binding, needed) != (PRODUCT, ENTRYWISE)
        return (text if is_bare else self.parentheses % text).translate(self._letters)

    def _bound(self, part: Any) -> tuple[str, Binding]:
        if isinstance(part, Node):
            return self._bound(self.labels.get(part) or form_of(part, self.labels))
        if isinstance(part, Label):
            return self._label(part)
        if isinstance(part, Moment):
            return self._moment(part), SUM if part.anchor and part.offset else ATOM
        if isinstance(part, str):
            return part, ATOM
        if not isinstance(part, Form):
            return self._number(part)
        kind, parts = part
        if kind == "same":
            return self._bound(*parts)
        if kind == "shifted":
            return self._bound(self._shifted(*parts))
        if kind in _FORMS:
            return self._templated(kind, parts)
        printed = [self.reference(inner) for inner in parts]
        if kind in _LISTS:
            return _LISTS[kind][2 + self.column] % _LISTS[kind][self.column].join(printed), ATOM
        # The kind "transpose" is the mark on a matrix.
        return self._function("transpose" if kind == "permute" else kind, printed), ATOM

    def _moment(self, moment: Moment) -> str:
        clock, anchor, offset = moment
        steps = str(offset) if isinstance(offset, int) else self._number(offset)[0].replace("−", "-")
        if not anchor:
            return steps
        steps = "" if offset == 0 else steps if steps.startswith("-") else f"+{steps}"
        return self._clocks[clock][anchor] + re.sub(r" ?([-+]) ?", r"\1", steps)

    def _shifted(self, x: Node, then: Moment) -> Label | Form:
        """A state has a value outside the steps, and a constant has one at any time. Those must be struck out."""
        label, now = self.labels.get(x), Moment(then.clock)
        moved = label._replace(time=label.time.later(then.offset)) if label and label.time and x.level.clock else None
        if moved and moved.name not in self._states:
            return moved
        last = Moment(then.clock, STEPS, -then.offset)
        inside = form("greater", now, -then.offset) if then.offset.is_negative else form("less_equal", now, last)
        return form("times", form("indicator", inside), moved or x)

    def _templated(self, kind: str, parts: tuple[Any, ...]) -> tuple[str, Binding]:
        *templates, binding, needs = _FORMS[kind]
        printed = tuple(self.reference(part, needed) for part, needed in zip(parts, needs, strict=False))
        return templates[self.column] % printed, binding  # type: ignore[operator]

    def _number(self, value: sympy.Expr) -> tuple[str, Binding]:
        """A constant. A long fraction, as floats and their products are, is shown to the precision of a float."""
        long = (n for n in value.atoms(sympy.Rational) if max(abs(n.p), n.q) > 10**9)
        floats = {n: _decimal(n) for n in long if not (n.is_Integer and n % 1000 and abs(n) <= LAST_INT64)}
        is_negative = value.is_Number and value.is_extended_negative
        binding = SUM if value.is_Add or is_negative or value.could_extract_minus_sign() else QUOTIENT
        if value.is_Atom and binding is not SUM and (not value.is_Rational or value.q == 1 or value in floats):
            binding = PRODUCT if value in floats and "e" in floats[value] else ATOM
        elif isinstance(value, Quotient):
            binding = ATOM
        elif value.is_Mul and binding is not SUM and value.as_numer_denom()[1] == 1:
            binding = PRODUCT
        return self._print(value.xreplace({n: self._printed(text) for n, text in floats.items()})), binding

    def _printed(self, decimal: str) -> sympy.Expr:
        """The sign stays outside the symbol, so that SymPy sees where parentheses are needed."""
        return -self._printed(decimal[1:]) if decimal[0] == "-" else _Printed(self._float(decimal))

    def _print__OwnSteps(self, steps: sympy.Symbol, **options: Any) -> str:
        return self._moment(Moment(clocks_in(steps)[0], STEPS))

    def _print__Printed(self, printed: _Printed, **options: Any) -> str:
        return printed.name

    def _print_Counter(self, counter: Counter, **options: Any) -> str:
        spare = (f"i_{number}" for number in itertools.count(1))
        letters = (letter for letter in itertools.chain("ijklmnpqrs", spare) if letter not in self._names)
        letter = next(itertools.islice(letters, int(counter.name), None))
        return latex_name(letter) if self.column else letter

    def _print_Exp1(self, e: sympy.Expr) -> str:
        return self._function("exp", ["1"])

    def _float(self, decimal: str) -> str:
        return decimal

    def _label(self, label: Label) -> tuple[str, Binding]:
        raise NotImplementedError

    def _function(self, name: str, arguments: list[str]) -> str:
        raise NotImplementedError


def _letters_for(clock: str, taken: Container[str]) -> tuple[str, str]:
    """For the step and the number of steps: the clock's initial if both its cases are free, or else another letter."""
    initials = (letter for letter in clock[0].lower() + "srqpmn" if letter in "abcdfgjkmnpqrsuwxyz")
    longer = ((f"t_{clock}{'_' * k}", f"T_{clock}{'_' * k}") for k in itertools.count())
    pairs = itertools.chain(((letter, letter.upper()) for letter in initials), longer)
    return next(pair for pair in pairs if not any(name in taken for name in pair))


def _decimal(number: sympy.Rational) -> str:
    near = float(number)
    return repr(near) if sys.float_info.min <= abs(near) < sympy.oo else str(number.evalf(17))


class TextPrinter(_Notation, StrPrinter):
    column, parentheses = 0, "(%s)"

    def _label(self, label: Label) -> tuple[str, Binding]:
        name = label.name + (f"#{label.copy}" if label.copy > 1 else "")
        name += f"[{self._moment(label.time)}]" if label.time else ""
        template = _KINDS[label.kind][0]
        # The user may have named something δv, which is not the cotangent of v.
        is_taken = label.kind != "value" and template % label.name in self._names
        return template % (f"({name})" if is_taken else name), ATOM

    def _function(self, name: str, arguments: list[str]) -> str:
        return f"{name}({', '.join(arguments)})"

    def _number(self, value: sympy.Expr) -> tuple[str, Binding]:
        text, binding = super()._number(value)
        return text.replace("**", "^").replace("*", "·").replace("-", "−"), binding

    def _print_Pi(self, pi: sympy.Expr) -> str:
        return "acos(−1)" if "π" in self._names else "π"


class MathPrinter(_Notation, LatexPrinter):
    column, parentheses = 1, r"\left(%s\right)"

    @functools.cached_property
    def _latex_names(self) -> dict[str, str]:
        """A name stays text where it would look like another, or like a cotangent or a carry."""

        def look(latex: str) -> str:
            return re.sub(r"[{}]", "", latex)

        usual = {name: latex_name(name) for name in self._names}
        marked = [_KINDS[kind][1] % latex for kind in ("cotangent", "carry") for latex in usual.values()]
        looks = collections.Counter(map(look, [*usual.values(), *marked]))
        return {name: latex if looks[look(latex)] == 1 else _as_text(name) for name, latex in usual.items()}

    def _print_Pi(self, pi: sympy.Expr) -> str:
        return r"\arccos(-1)" if self._names & {"pi", "π"} else r"\pi"

    def _label(self, label: Label) -> tuple[str, Binding]:
        name = self._latex_names.get(label.name) or latex_name(label.name)
        name = rf"{name}\#{label.copy}" if label.copy > 1 else name
        template, time = _KINDS[label.kind][1], f"^{{({self._moment(label.time)})}}" if label.time else ""
        text = template % name + time if template.endswith("_{%s}") else template % (name + time)
        return text, POWER if time or label.copy > 1 else ATOM

    def _templated(self, kind: str, parts: tuple[Any, ...]) -> tuple[str, Binding]:
        if kind == "divide":
            return _FORMS[kind][1] % tuple(map(self.reference, parts)), POWER
        if kind == "power":
            return _FORMS[kind][1] % (self.reference(parts[0], ATOM), self.reference(parts[1])), POWER
        if kind == "where":
            return _FORMS[kind][1] % tuple(self.reference(parts[k]) for k in (1, 0, 2)), SUM
        if kind == "index" and isinstance(parts[0], Node) and parts[0] in self.labels:
            return _FORMS[kind][1] % tuple(map(self.reference, parts)), POWER
        if kind == "times":
            left, right = (self.reference(part, PRODUCT) for part in parts)
            return (
                rf"{left} \cdot {right}" if re.match(r"\d|\\frac", right) else _FORMS[kind][1] % (left, right)
            ), PRODUCT
        return super()._templated(kind, parts)

    def _function(self, name: str, arguments: list[str]) -> str:
        usual = rf"\operatorname{{{escaped(name)}}}\left(%s\right)"
        return _LATEX_FUNCTIONS.get(name, usual) % ", ".join(arguments)

    def _float(self, decimal: str) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", decimal)

    def _print_Pow(self, power: sympy.Pow) -> str:
        if isinstance(power.base, _Printed):
            return f"{self.parentheses % power.base.name}^{{{self._print(power.exp)}}}"
        return super()._print_Pow(power)

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return self._latex_names[symbol.name]


def escaped(text: str) -> str:
    """Text for LaTeX's mathematics mode, with Greek letters as their commands."""

    def letter(character: str) -> str:
        match = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
        if not match:
            return MATH_ESCAPES.get(character, character)
        name = match[2].lower().replace("lamda", "lambda")
        return f"{{{translate(name if match[1] == 'SMALL' else name.title())}}}"

    return "".join(map(letter, text))


def _as_text(name: str) -> str:
    return rf"\mathrm{{{escaped(name)}}}"


def latex_name(name: str) -> str:
    """A letter or a Greek letter's name, with at most one subscript, is mathematics. Any other name stays text.

    The parts of a path are set one by one.
    """

    def word(text: str) -> str:
        if text.lower() in greek_letters_set and text[1:].islower():
            return translate(text)
        return escaped(text) if len(text) == 1 or text.isdigit() else _as_text(text)

    *path, last = name.split(".")
    if path and all([*path, last]):
        return "{.}".join([*map(word, path), latex_name(last)])
    match = re.fullmatch(r"([^\W_]+)_([^\W_]+)", name)
    if match and not word(match[1]).startswith(r"\mathrm"):
        return f"{word(match[1])}_{{{word(match[2])}}}"
    return word(name)
