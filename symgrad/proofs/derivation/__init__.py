"""A model's forward and backward equations in the user's names, each backward line with what it rests on."""

from __future__ import annotations

import functools
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...calculus.diffusions.substeps import is_on_mesh
from ...calculus.draws.differences import DIFFERENCES
from ...calculus.entry_points import Derived
from ...ir import INPUT, Equations, Node, Role, Specification
from ...ir.operations import TIME, is_continuous, surrogate
from ...ir.operations.elementwise import is_condition, logical_and
from ...ir.operations.timeline import stack_over_time
from ...ir.types import DEFAULT_CLOCK
from ..rules import rule_status
from ..rules.shifts import shift, with_shifts
from ..rules.surrogates import ASSUMPTION
from ..verify import Verification, verify
from .forms import LOSS, STEP, STEPS, Label, Moment, form
from .layout import laid_out, rules_of_module
from .lines import Line, Page
from .notation import MathPrinter, TextPrinter

FORMATS = ("text", "latex", "markdown")
_SUMMARY_WIDTH = 116
_STATUSES = {
    "proved": "the rule reduces to zero symbolically, in the scope that symgrad prove reports",
    "tested": "it is not proved, and this model's equations agree with high-precision differences",
    "assumed": "the model declares it, or it is neither proved nor tested",
    "failed": "the rule fails its proof",
}
#: By the role of an input, and whether it is uniform.
_ESTIMATOR_INPUTS = {
    (Role.NOISE, False): "Results are means over samples of the standard normal %s.",
    (Role.NOISE, True): "Results are means over samples of %s, uniform between 0 and 1.",
    (Role.MASK, True): "Dropout is shown in training, with %s uniform between 0 and 1.",
    (Role.BASELINE, False): "A baseline (%s) is the mean, over other samples, of the loss that it is taken from.",
    (Role.RULE, False): (
        "Results are sums over the points of a quadrature rule (%s), whose accuracy is tested and not proved."
    ),
}
_LATEX_ESCAPES = {c: "\\" + c for c in "_{}#$%&"} | {
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
}


class Row(NamedTuple):
    """A printed line. A forward one has no status, unless it declares a slope."""

    left: str
    right: str
    status: str = ""
    #: The words that stand above it, and the mathematics that follows them.
    heading: tuple[str, str] | None = None


class Derivation:
    """The equations of one example. `str` gives them as text, and a notebook shows them as mathematics.

    A rule that is not proved counts as tested if `verification` is complete. Without one, it is run if needed.
    `proofs` has the outcomes of those that have been checked already.
    """

    def __init__(
        self, derived: Derived, verification: Verification | None = None, proofs: Mapping[str, str] | None = None
    ) -> None:
        self._derived, self._verification, self._proofs = derived, verification, proofs or {}

    @functools.cached_property
    def _layout(self) -> tuple[Page, dict[Label, set[str]]]:
        return laid_out(self._derived)

    @property
    def _page(self) -> Page:
        return self._layout[0]

    @functools.cached_property
    def rules(self) -> list[str]:
        """Those that the model's module rests on.

        They are read from the equations and not from the page, so no fault of the printer can hide one.
        """
        return sorted(rules_of_module(self._derived))

    @functools.cached_property
    def rests_on(self) -> dict[str, str]:
        """The status of each of its `rules`: proved, tested, assumed, or failed."""
        return self.statuses_of(self.rules)

    def statuses_of(self, rules: Iterable[str]) -> dict[str, str]:
        return {name: self._status(name) for name in rules}

    def proof_of(self, rule: str) -> str:
        """Its outcome: proved, failed, or assumed if there is none."""
        return "assumed" if rule == ASSUMPTION else self._proofs.get(rule) or rule_status(rule)

    def _status(self, rule: str) -> str:
        return self._unproved if (status := self.proof_of(rule)) == "assumed" and rule != ASSUMPTION else status

    @functools.cached_property
    def _unproved(self) -> str:
        return "tested" if (self._verification or verify(self._derived)).is_complete else "assumed"

    def _printer(self, kind: type[TextPrinter | MathPrinter]) -> TextPrinter | MathPrinter:
        return kind(self._page.labels, self._page.names, self._derived.model.clocks)

    def _sections(self, printer: TextPrinter | MathPrinter, marked: bool = True) -> dict[str, list[Row]]:
        def status(line: Line) -> str:
            statuses = set(map(self._status, self._layout[1][line.left]))
            return max(statuses, key=list(_STATUSES).index, default="proved")

        def declares_a_slope(line: Line) -> bool:
            return any(node.op is surrogate for node in self._page.written_in(line))

        rows = zip(_rows(self._page.forward, printer), self._page.forward, strict=True)
        sections = {"Forward": [row._replace(status="assumed") if declares_a_slope(own) else row for row, own in rows]}
        sections["Constraints"] = _rows_of_constraints(self._derived.model, type(printer))
        for title, lines in (("Backward", self._page.backward), ("Gradients", self._page.gradients)):
            rows = zip(_rows(lines, printer), lines, strict=True)
            sections[title] = [row._replace(status=status(line)) if marked else row for row, line in rows]
        if DIFFERENCES in self.rules:
            # A difference only approximates the slope, whatever is proved of the rest of its line.
            added, status_shown = printer.reference(Label("difference")), "assumed" if marked else ""
            sections["Gradients"] = [
                row._replace(right=added if row.right == "0" else f"{added} + {row.right}", status=status_shown)
                for row in sections["Gradients"]
            ]
        return {title: rows for title, rows in sections.items() if rows}

    def _legend(self, printer: TextPrinter | MathPrinter, around: str = "%s") -> str:
        """What the notation means. `around` marks off mathematics."""

        def shown(name: str, time: Moment | None = None, kind: str = "value") -> str:
            return around % printer.reference(Label(name, time, kind))

        def steps_on(clock: str) -> str:
            step, last = (around % printer.reference(Moment(clock, anchor)) for anchor in (STEP, STEPS))
            return f"steps {step} = 1, ..., {last}"

        model, kinds = self._derived.model, {line.left.kind for line in self._page.backward}
        steps = f", and {steps_on(DEFAULT_CLOCK)}" if DEFAULT_CLOCK in model.clocks else ""
        sentences = [f"The equations are for one example{steps}."]
        if is_on_mesh(model):
            sentences.append("Each of those is one substep of a call's step, which marks its first and its last.")
        sentences += [f"The clock {shown(own)} has {steps_on(own)}." for own in model.clocks if own != DEFAULT_CLOCK]
        if shift in self._page.operations:
            sentences.append("A value before the first step or after the last is 0, unless a line gives it.")
        if stack_over_time in self._page.operations:
            now = Moment(model.stacked_clocks[0])
            stacked = form(stack_over_time.name, now, now._replace(anchor=STEPS), Label("v", now))
            parts = stacked, Label("v", now), now, form("row of", now, Label("M")), Label("M")
            sentence = "{0} has {1} as its row {2}, and {3} is that row of {4}."
            sentences.append(sentence.format(*(around % printer.reference(part) for part in parts)))
        if "loss" not in self._derived.written.results:
            sentences.append(f"{shown(LOSS)} is the sum of the outputs, each weighted by its cotangent.")
        if "cotangent" in kinds:
            sentences.append(f"{shown('v', kind='cotangent')} is {shown('v', kind='gradient')}.")
        if "carry" in kinds:
            carry, slope = (shown("h", Moment(model.clocks[0]), kind) for kind in ("carry", "gradient"))
            others = ", or earlier ones if it is reversed" if "bptt-reversed" in self.rules else ""
            sentences.append(
                f"For a state {shown('h')}, {carry} is the part of {slope} that comes through later steps{others}."
            )
        if ASSUMPTION in self.rules:
            sentences.append("A surrogate has its first argument's value and, by assumption, its second's slopes.")
        return " ".join(sentences)

    def _introduction(self, printer: TextPrinter | MathPrinter, around: str = "%s") -> str:
        """The legend, and what the inputs are that an estimator brings in."""
        sentences = [self._legend(printer, around)]
        inputs = [(node.leaf, label) for node, label in self._page.labels.items() if node.op is INPUT]
        for kind, sentence in _ESTIMATOR_INPUTS.items():
            own = (label for leaf, label in inputs if (leaf.role, leaf.is_uniform) == kind)
            if listed := ", ".join(around % printer.reference(label) for label in own):
                sentences.append(sentence % listed)
        if DIFFERENCES in self.rules:
            sentences.append(
                "The loss is held still in these equations. In each gradient, the module takes its part from central "
                "differences on the same noise."
            )
        if "law-poisson" in self.rules:
            sentences.append(
                "Poisson's quantile of u at a rate is the least count that is exceeded with a chance of at most u."
            )
        return " ".join(sentences)

    def summary_lines(self) -> list[str]:
        """The equations in plain text, wrapped for a module's docstring. The module does not depend on them."""
        try:
            return self._summary_lines()
        except Exception as error:
            return [f"The equations could not be printed ({type(error).__name__}). `symgrad derive` shows why."]

    def _summary_lines(self) -> list[str]:
        printer = self._printer(TextPrinter)
        lines = textwrap.wrap(self._legend(printer), _SUMMARY_WIDTH)
        for title, rows in self._sections(printer, marked=False).items():
            lines += ["", f"{title}:"]
            for row in rows:
                text = f"    {row.left} = {row.right}" + (f"  [{row.status}]" if row.status else "")
                lines += _heading_as_text(row)
                lines += textwrap.wrap(text, _SUMMARY_WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
        return lines

    def render(self, format: str = "text") -> str:
        """The whole derivation, as "text", "latex" (for a document that loads amsmath) or "markdown"."""
        if format not in FORMATS:
            raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
        return "\n\n".join(filter(None, getattr(self, f"_{format}")())) + "\n"

    def _by_status(self) -> dict[str, list[str]]:
        groups = {status: [name for name in self.rests_on if self.rests_on[name] == status] for status in _STATUSES}
        return {f"{status.title()} ({_STATUSES[status]}):": names for status, names in groups.items() if names}

    def _text(self) -> Iterable[str]:
        model, printer = self._derived.model, self._printer(TextPrinter)
        yield from (model.name, model.doc, textwrap.fill(self._introduction(printer), _SUMMARY_WIDTH))
        for title, rows in self._sections(printer).items():
            width = max(len(row.left) for row in rows)
            lines = [title]
            for row in rows:
                lines += [*_heading_as_text(row), f"  {row.status:7}  {row.left:>{width}} = {row.right}"]
            yield "\n".join(lines)
        for title, names in self._by_status().items():
            wrapped = textwrap.wrap(", ".join(names), _SUMMARY_WIDTH, break_on_hyphens=False)
            yield "\n  ".join([title, *wrapped])

    def _latex(self) -> Iterable[str]:
        model, printer = self._derived.model, self._printer(MathPrinter)
        name, doc = (text.translate(str.maketrans(_LATEX_ESCAPES)) for text in (model.name, model.doc))
        yield from (rf"\section*{{{name}}}", doc, self._introduction(printer, "$%s$"))
        for title, rows in self._sections(printer).items():
            yield rf"\subsection*{{{title}}}" + "\n" + _aligned(rows, "align*")
        for title, names in self._by_status().items():
            yield f"{title} {', '.join(names).translate(str.maketrans(_LATEX_ESCAPES))}."

    def _markdown(self) -> Iterable[str]:
        model, printer = self._derived.model, self._printer(MathPrinter)
        yield from (f"## {_markdown_text(model.name)}", _markdown_text(model.doc), self._introduction(printer, "$%s$"))
        for title, rows in self._sections(printer).items():
            yield from (f"### {title}", f"$$\n{_aligned(rows)}\n$$")
        for title, names in self._by_status().items():
            yield f"{title} {', '.join(f'`{name}`' for name in names)}."

    def __str__(self) -> str:
        return self.render()

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def _repr_latex_(self) -> str:
        sections = self._sections(self._printer(MathPrinter))
        return f"$${_aligned([row for rows in sections.values() for row in rows])}$$"


def model_latex(model: Specification) -> str:
    """A model's equations as it was written, as a display for a notebook."""
    page = Page(*with_shifts(model, model.equations), {}, {})
    # In an SDE, `sg.time` does not count the steps.
    time = {TIME: Label("time", Moment(DEFAULT_CLOCK, offset=-1))} if is_continuous(model.equations) else {}
    rows = _rows(page.forward, MathPrinter(page.labels | time, page.names, model.clocks))
    return f"$${_aligned(rows + _rows_of_constraints(model, MathPrinter))}$$"


def _rows_of_constraints(model: Specification, kind: type[TextPrinter | MathPrinter]) -> list[Row]:
    if not model.relations.results:
        return []
    joined: dict[str, Node] = {}
    for key, comparison in model.relations.results.items():
        key = Role.OUTPUT.of(key.partition(":")[0])
        joined[key] = logical_and(joined[key], comparison) if key in joined else comparison
    names = {node: name for node, name in model.relations.names.items() if not is_condition(node)}
    page = Page(model, Equations(joined, names=names), {}, {})
    rows = zip(_rows(page.forward, kind(page.labels, page.names, model.clocks)), page.forward, strict=True)
    return [row._replace(right=f"({row.right})") if line.node in joined.values() else row for row, line in rows]


def _rows(lines: list[Line], printer: TextPrinter | MathPrinter) -> list[Row]:
    def heading(steps: tuple[Moment, ...]) -> tuple[str, str]:
        return (
            ("Pass over ", printer.reference(form("pass", Moment(steps[0].clock), *steps))) if steps else ("Then", "")
        )

    rows = (Row(printer.reference(line.left), printer.right_side(line.node, line.defines)) for line in lines)
    return [
        row if line.opens is None else row._replace(heading=heading(line.opens))
        for row, line in zip(rows, lines, strict=True)
    ]


def _heading_as_text(row: Row) -> list[str]:
    return [f"  {''.join(row.heading)}:"] if row.heading else []


def _aligned(rows: list[Row], environment: str = "aligned") -> str:
    lines = []
    for row in rows:
        lines += [r"&\text{{{}}}{}\text{{:}}".format(*row.heading)] if row.heading else []
        lines.append(f"{row.left} &= {row.right}" + (rf" && \text{{{row.status}}}" if row.status else ""))
    return "\n".join([rf"\begin{{{environment}}}", " \\\\\n".join(lines), rf"\end{{{environment}}}"])


def _markdown_text(text: str) -> str:
    """Entities, since a backslash does not hide a dollar sign from every renderer."""
    return re.sub(r"[\\`*_{}\[\]<>&#$|~]", lambda match: f"&#{ord(match[0])};", text)
