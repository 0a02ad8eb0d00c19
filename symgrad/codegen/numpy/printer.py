"""Prints a program as NumPy. A stage works on a block of steps at once, and a scan is a Python loop over them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import sympy

from ...ir import INPUT, STATE, DType, Level, Node
from ...ir.index_maps import slicing
from ...ir.lengths import clocks_in, own_steps
from ...ir.operations.arrays import concat, gather
from ...ir.operations.elementwise import add, divide, maximum, minimum, multiply, sigmoid, subtract
from ...ir.operations.mesh import HALTED
from ..naming import Names, own_name
from ..phases import Phases, phases_of_result
from ..phrases import Phrase, indented, with_guards_merged
from ..preparation import PreparedEntryPoint
from ..schedule import FINISH, SETUP, Program, Stage
from ..storage import is_shared_product, is_stacked_product, needed_only_by
from .expressions import SERVER, Expressions, clock_option, function_name, is_in_floats, takes_out
from .phases import phases_of
from .places import ScanPlaces, is_plain_view, overwritten, scan_places, spent_operand

_LONGEST_PHRASE, _LONGEST_LINE = 60, 112
_UPDATES = {add: "+=", subtract: "-=", multiply: "*=", divide: "/="}
_DTYPES = {DType.CONDITION: ["dtype=bool"], DType.INT64: ["dtype=np.int64"]}
_NUMBER_WORDS = {"0.0": "zero", "0.5": "half", "1.0": "one", "2.0": "two"}


class Guard(NamedTuple):
    """A statement runs in these phases, if one of these optional results is wanted or there are none."""

    keys: tuple[str, ...] = ()
    phases: Phases = Phases.ALL


Lines = list[tuple[Guard, str]]


def print_numpy(entry_point: PreparedEntryPoint, program: Program, names: Names, dtype: str) -> list[str]:
    """The body of the function that runs `program` on a `group` of examples."""
    return _Printer(entry_point, program, names, dtype).lines()


class _Printer(Expressions):
    def __init__(self, entry_point: PreparedEntryPoint, program: Program, names: Names, dtype: str) -> None:
        super().__init__(entry_point, program, names, dtype)
        # Of a matrix's gradient, only the last product is saved: the rest is seldom needed for it alone.
        self.optional = entry_point.optional + entry_point.on_request
        last = needed_only_by(program, self.optional).items()
        self.only_for = _guards(program, entry_point.optional) | {
            n: keys for n, keys in last if program.stage_of.get(n) == FINISH
        }
        self.phases, self.kept = (
            phases_of(program, entry_point.values, self._is_absorbed) if entry_point.values else ({}, set())
        )
        for node in self.kept:
            # So it has an array of its own, which nothing writes over.
            self.uses[node].append(("tape", FINISH))
        self.overwritten = overwritten(program, self.uses, self._is_absorbed)
        self.phrases: dict[Node, Phrase] = {}
        self.guard = Guard()
        #: Of the scan being printed: what is assigned before its loop, and the array behind each loop variable.
        self.before: dict[str, str] = {}
        self.stepped: dict[str, str] = {}
        #: The arrays that become the history of the one value that reads them.
        self.becomes: dict[Node, Node] = {}
        #: For each sweep: what its scans need that no block changes, and the guards under which it reads earlier ones.
        self.constants: dict[int, Lines] = defaultdict(list)
        self.recalled: dict[int, dict[Node, list[Guard]]] = defaultdict(lambda: defaultdict(list))
        self.home = {node: program.stage_of.get(node) or self._first_needed(node) for node in program.order}
        names.taken.add(SERVER[Level.ROW])
        for node in program.order:
            if node.op in (INPUT, STATE) or node in program.equations.names:
                self._name(node)

    def _first_needed(self, source: Node) -> Stage:
        if source.level.clock:
            return Stage(min(stage.sweep for _, stage in self.uses[source]), 0, source.level.clock)
        return SETUP if source.level is Level.CALL else Stage(0, -1)

    def lines(self) -> list[str]:
        program, by_stage = self.program, defaultdict(list)
        for node in program.order:
            by_stage[self.home[node]].append(node)
        stages = sorted({*by_stage, *program.written_in.values(), *program.folded_in.values()})
        printed = {stage: self._stage(stage, by_stage[stage]) for stage in stages}
        setup, finish = printed.pop(SETUP, []), printed.pop(FINISH, [])
        parts: list[list[str]] = []
        for (sweep, level), own in itertools.groupby(printed, lambda stage: (stage.sweep, stage.level)):
            each = [printed[stage] for stage in own]
            parts += map(_under_guards, each) if level is Level.ROW else self._sweep(Stage(sweep, 0, level.clock), each)
        body = _paragraphs(parts)
        clocks = clocks_in(*(n for x in program.order for n in (*x.shape, *x.op.lengths_read(x.attributes))))
        sizes = [f"{self.names.size(own_steps(clock))} = rows.stack_length({clock!r})" for clock in clocks]
        alike = ", alike=True" if clocks and not self.entry_point.is_masked else ""
        loop = [f"for rows in group.cut({self._footprint()}{alike}):", *indented(sizes + body)] if body else []
        return _paragraphs([_under_guards(setup), loop, _under_guards(finish)]) or ["pass"]

    def _stage(self, stage: Stage, nodes: list[Node]) -> Lines:
        self.stage, program, lines = stage, self.program, []
        for node in nodes[:1] if stage.is_scan else nodes:
            self.guard = self._guard(node)
            lines += [(self.guard, line) for line in (self._scan(nodes) if stage.is_scan else self._define(node))]
            lines += self._through_tape(nodes if stage.is_scan else [node])
        for node in (node for node, own in program.folded_in.items() if own == stage):
            self.guard = self._guard(node)
            lines.append((self.guard, self._folding(node)))
        for key in (key for key, own in program.written_in.items() if own == stage):
            phases = phases_of_result(key, self.entry_point.values) if self.phases else Phases.ALL
            self.guard = Guard((key,) if key in self.optional else (), phases)
            value = self._read(program.equations.results[key]).text
            lines.append((self.guard, f"{SERVER[stage.level]}.write({key!r}, {value})"))
        return lines

    def _guard(self, node: Node) -> Guard:
        if not self.phases:
            return Guard(self.only_for.get(node, ()))
        # The forward phase is not told which gradients will be wanted.
        return Guard(() if Phases.FORWARD in self.phases[node] else self.only_for.get(node, ()), self.phases[node])

    def _through_tape(self, nodes: list[Node]) -> Lines:
        server, names = SERVER[self.stage.level], [self._whole(node).text for node in nodes if node in self.kept]
        saves = [(Guard((), Phases.FORWARD), f"{server}.save({name!r}, {name})") for name in names]
        return saves + [(Guard((), Phases.BACKWARD), f"{name} = {server}.saved({name!r})") for name in names]

    def _sweep(self, start: Stage, stages: list[Lines]) -> list[list[str]]:
        """A function of a block, so that it can be run again for a tape that was not kept."""
        number, options = start.sweep, (["backward=True"] if start.is_backward else []) + clock_option(start.clock)
        if HALTED in self.home and self.home[HALTED].sweep == number:
            options.append(f"until={self._name(HALTED)!r}")
        kept: dict[Node, list[Guard]] = defaultdict(list)
        for node, guards in (item for recalled in self.recalled.values() for item in recalled.items()):
            if self.home[node].sweep == number:
                kept[node] += guards
        recalls, keeps = (
            [(self._either(guards), form.format(self._whole(node).text)) for node, guards in own.items()]
            for form, own in [("{0} = block.recall({0!r})", self.recalled[number]), ("block.keep({0!r}, {0})", kept)]
        )
        body = _paragraphs(map(_under_guards, [recalls, *stages, keeps]))
        name = self.names(("sweep", number), f"sweep_{number}")
        return [
            _under_guards(list(dict.fromkeys(self.constants[number]))),
            [f"def {name}(block):", *indented(body)] if body else [],
            [f"rows.sweep({', '.join([name, *options])})"] if body else [],
        ]

    def _either(self, guards: list[Guard]) -> Guard:
        each = [guard.keys for guard in guards]
        keys = tuple(key for key in self.optional if all(each) and any(key in own for own in each))
        return Guard(keys, functools.reduce(operator.or_, (guard.phases for guard in guards)))

    def _footprint(self) -> str:
        nodes = [node for node in self.program.order if node.level is not Level.CALL]
        formed = [node for node in nodes if not (node.op is gather or self._is_absorbed(node))]
        # BLAS needs a copy of a view such as the windows of a picture.
        copied = (x for node in nodes if is_stacked_product(node) for x in node.operands if x.op is gather)
        formed += dict.fromkeys(copied)
        taped = {self.home[node].sweep for recalled in self.recalled.values() for node in recalled}
        kinds = {
            "row": [node for node in formed if node.level is Level.ROW],
            "step": [node for node in formed if node.level.clock],
            "states": [node for node in formed if node.op is STATE and self.home[node].sweep in taped],
        }
        sizes = {kind: self.names.size(sympy.Add(*(sympy.Mul(*n.shape) for n in own))) for kind, own in kinds.items()}
        if HALTED in self.home:
            # The search for a mesh is nearly all scan, whose values are not held for a whole block.
            sizes["step"] = f"({sizes['step']}) // 6"
        lengths = sorted({length for node in nodes for length in self.names.shape(node.shape)}) or ["0"]
        sizes["longest_axis"] = f"max({', '.join(lengths)})" if len(lengths) > 1 else lengths[0]
        return ", ".join(f"{kind}={size}" for kind, size in sizes.items())

    def _name(self, node: Node) -> str:
        while node in self.overwritten:
            node = self.overwritten[node]
        return self.names(node, own_name(node, self.program.equations.names))

    def _named_after(self, node: Node, suffix: str) -> str:
        return self.names((node, suffix), f"{self._name(node)}_{suffix}")

    def _history(self, node: Node) -> str:
        return self._named_after(node, "all")

    def _path(self, state: Node) -> str:
        return self._named_after(state, "path")

    def _whole(self, node: Node) -> Phrase:
        """A value of each step, for all those of a block."""
        return Phrase(self._history(node)) if self.home[node].is_scan else self.phrases[node]

    def _read(self, node: Node) -> Phrase:
        home = self.home[node]
        if not node.level.clock or (home == self.stage and home.is_scan):
            return self.phrases[node]
        if home.sweep != self.stage.sweep:
            self.recalled[self.stage.sweep][node].append(self.guard)
        if not self.stage.is_scan:
            return self._whole(node)
        if node in self.becomes:
            return Phrase(self._name(self.becomes[node]))
        variable = self._name(node) if home.is_scan else self._named_after(node, "t")
        self.stepped[variable] = self._whole(node).text
        return Phrase(variable)

    def _define(self, node: Node) -> list[str]:
        if self._is_absorbed(node):
            return []
        if spent := [k for k, operand in enumerate(node.operands) if self.overwritten.get(operand) is node]:
            self.phrases[node] = Phrase(self._name(node))
            if node.op in (add, multiply) or (node.op in _UPDATES and spent == [0]):
                return [f"{self._name(node)} {_UPDATES[node.op]} {self._operands(node)[1 - spent[0]].text}"]  # type: ignore[index]
            return [self._computed_in_place(node)]
        self.phrases[node] = phrase = self._phrase(node)
        uses = self.uses[node]
        is_used_here_once = len(uses) == 1 and uses[0][1] == self.stage and not self._is_kept(uses[0][0])
        is_named = node in self.program.equations.names or node in self.overwritten
        if phrase.literal or (is_used_here_once and not is_named and len(phrase.text) < _LONGEST_PHRASE):
            return []
        self.phrases[node] = Phrase(self._name(node))
        return [f"{self._name(node)} = {phrase.text}"]

    def _is_kept(self, user: Node | str) -> bool:
        """Whether `user` reads its operands later than its own stage says."""
        return isinstance(user, Node) and (user.op is STATE or self._is_absorbed(user))

    def _scan(self, nodes: list[Node]) -> list[str]:
        self.before, self.stepped = {}, {}
        places = scan_places(self.program, self.uses, nodes)
        states = [node for node in nodes if node.op is STATE]
        pairs = [self._start_path(state, places) for state in states]
        for node, whole in places.histories.items():
            self._start_history(node, whole)
        parts = {node for node, whole in places.histories.items() if whole}
        placed, body = {*places.histories, *places.leaving.values()} - parts, []
        for node in nodes:
            if node in places.reused:
                body += self._reuse(node)
            elif node.op is not STATE and node not in placed:
                body += self._define(node)
            else:
                self.phrases[node] = Phrase(self._name(node))
                body += [self._computed_in_place(node, places.reused)] if node.op is not STATE else []
                self.stepped |= {self._name(node): self._history(node)} if node in places.histories else {}
        for state in states:
            if state not in places.leaving:
                value = self._read(self.program.equations.recurrences[state].next)
                body.append(f"{self._named_after(state, 'next')}[...] = {value.text}")
        variables = ", ".join([*pairs, *self.stepped]) + ("," if len(pairs) + len(self.stepped) == 1 else "")
        arguments = ", ".join([f"[{', '.join(map(self._path, states))}]", *self.stepped.values()])
        steps = f"block.{'backward' if self.stage.is_backward else 'forward'}({arguments})"
        if len(variables + steps) > _LONGEST_LINE:
            self.before[name := self.names(("each", "step"), "each_step")] = steps
            steps = name
        before = [f"{name} = {text}" for name, text in self.before.items()]
        return [*before, f"for {variables} in {steps}:", *indented(body)]

    def _reuse(self, node: Node) -> list[str]:
        is_view, shape = node.op is gather, ", ".join(["0.0", *self.names.shape(node.shape)])
        self.before[self._name(node)] = self._phrase(node).text if is_view else f"rows.for_each_row({shape})"
        self.phrases[node] = Phrase(self._name(node))
        return [] if is_view else [self._computed_in_place(node)]

    def _constant(self, thing: Hashable, hint: str, text: str) -> str:
        name = self.names(thing, hint)
        self.constants[self.stage.sweep].append((self.guard, f"{name} = {text}"))
        return name

    def _start_path(self, state: Node, places: ScanPlaces) -> str:
        """Gives the loop's variables for the state as it enters a step and as it leaves."""
        path, leaving = self._path(state), places.leaving.get(state)
        ends = ("[1:]", "[:-1]") if self.stage.is_backward else ("[:-1]", "[1:]")
        kept = {node: end for node, end in zip((state, leaving), ends, strict=True) if node and node in places.kept}
        start = self._read(self.program.equations.recurrences[state].init).text
        arguments = [repr(self._name(state)), start, *self.names.shape(state.shape), *_DTYPES.get(state.dtype, [])]
        self.before[path] = f"block.{'path' if kept else 'relay'}({', '.join(arguments)})"
        self.before.update({self._history(node): path + end for node, end in kept.items()})
        is_read = any(stage == self.stage for _, stage in self.uses[state])
        entering = self._name(state) if is_read else "_"
        return f"({entering}, {self._name(leaving) if leaving else self._named_after(state, 'next')})"

    def _start_history(self, node: Node, whole: Node | None) -> None:
        if whole is None and (spent := spent_operand(self.program, self.uses, node)):
            self.becomes[spent] = node
            text = self.phrases[spent].text
        elif whole is None:
            text = f"block.history({', '.join(self.names.shape(node.shape) + _DTYPES.get(node.dtype, []))})"
        else:
            (axis,), start = whole.attributes, concat.start(whole, whole.operands.index(node))
            text = self._history(whole) + self._subscript(slicing(whole.shape, axis, start, node.shape[axis]))
        self.before[self._history(node)] = text

    def _computed_in_place(self, node: Node, reused: Sequence[Node] = ()) -> str:
        name = self._name(node)
        if takes_out(node):
            operands = ", ".join(operand.text for operand in self._operands(node))
            # A keyword takes longer, and NumPy insists on it only for these two.
            return f"{function_name(node.op.name)}({operands}, {'out=' if node.op in (maximum, minimum) else ''}{name})"
        if is_shared_product(node):
            return self._dot(node, f", {name}")
        text = self._phrase(node).text
        if is_plain_view(node) and node.operands[0] in reused:
            view = self._named_after(node, "view")
            self.before[view], text = text, view
        is_joined = node.op is concat and all(part.level is node.level for part in node.operands)
        return f"{text.removesuffix(')')}, {name})" if is_joined else f"{name}[...] = {text}"

    def _dot(self, node: Node, options: str = "") -> str:
        matrix, vector = node.operands
        suffix, transposed = ("T", ".T") if node.attributes[0] == "ik" else ("packed", "")
        text = self._read(matrix).atom + transposed
        if transposed or matrix.op is not INPUT:
            text = self._constant((matrix, suffix), f"{self._name(matrix)}_{suffix}", f"rows.packed({text})")
        return f"{self._constant(('rows', 'dot'), 'dot', 'rows.dot')}({self._read(vector).text}, {text}{options})"

    def _product(self, node: Node) -> Phrase:
        return Phrase(self._dot(node)) if self.stage.is_scan and is_shared_product(node) else super()._product(node)

    def _operands(self, node: Node) -> list[Phrase]:
        """A small operation takes twice as long if it must convert a Python number or stretch an operand."""
        phrases = super()._operands(node)
        if not node.level.clock:
            return phrases
        for k, (operand, phrase) in enumerate(zip(node.operands, phrases, strict=True)):
            word = _NUMBER_WORDS.get(phrase.text, "number")
            if phrase.literal and node.op in (maximum, minimum):
                phrases[k] = self._for_each_row(phrase.text, f"{word}_rows", node)
            elif phrase.literal and self.stage.is_scan:
                phrases[k] = Phrase(self._constant(("typed", operand), word, f"np.array({phrase.text}, real)"))
            elif operand.level is Level.CALL and operand.rank and is_in_floats(operand):
                phrases[k] = self._for_each_row(phrase.text, f"{self._name(operand)}_rows", node)
        if node.op is sigmoid:
            phrases.append(self._for_each_row("LOGISTIC_CEILING", "ceiling", node))
        return phrases

    def _for_each_row(self, value: str, hint: str, like: Node) -> Phrase:
        text = f"rows.for_each_row({', '.join([value, *self.names.shape(like.shape)])})"
        return Phrase(self._constant(text, hint, text))


def _guards(program: Program, optional: Sequence[str]) -> dict[Node, tuple[str, ...]]:
    """The optional results that each node is run for. A scan runs whole if any of it is needed, and so all it reads."""
    only_for, scans = needed_only_by(program, optional), defaultdict(list)
    for node, stage in program.stage_of.items():
        if stage.is_scan:
            scans[stage].append(node)
    for stage in sorted(scans, reverse=True):
        guards = [only_for.get(node, ()) for node in scans[stage]]
        keys = {key for guard in guards for key in guard}
        for node in program.equations.order(scans[stage]):
            if (own := only_for.pop(node, ())) and all(guards):
                only_for[node] = tuple(key for key in optional if key in keys or key in own)
    return only_for


def _paragraphs(parts: Iterable[list[str]]) -> list[str]:
    return [line for part in parts if part for line in ["", *part]][1:]


def _under_guards(lines: Lines) -> list[str]:
    printed = []
    for (keys, phases), line in lines:
        condition = " or ".join(f"group.wants({key!r})" for key in keys)
        if phase := phases.condition("group"):
            condition = f"{phase} and ({condition})" if len(keys) > 1 else f"{phase} and {condition}" if keys else phase
        printed += [f"if {condition}:", f"    {line}"] if condition else [line]
    return with_guards_merged(printed, "if ")
