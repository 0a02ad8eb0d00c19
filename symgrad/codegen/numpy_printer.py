"""Prints a program as NumPy. A stage works on all steps at once, and a scan is a Python loop over views of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ..language.arrays import concat
from ..language.elementwise import add, is_condition, maximum, minimum, multiply, sigmoid, subtract
from ..language.graph import INPUT, STATE, Level, Node
from .naming import Names
from .numpy_expressions import Expressions, function_name, takes_out
from .numpy_places import ScanPlaces, overwritten, scan_places, spent_operand
from .phrases import Phrase, indented
from .preparation import PreparedJob
from .schedule import SETUP, Program
from .storage import is_shared_product, needed_only_by

_LONGEST_PHRASE, _LONGEST_LINE = 60, 112
_UPDATES = {add: "+=", subtract: "-=", multiply: "*="}
_NUMBER_WORDS = {"0.0": "zero", "0.5": "half", "1.0": "one", "2.0": "two"}


def print_numpy(job: PreparedJob, program: Program, names: Names, dtype: str) -> list[str]:
    """The body of the function that runs `program` on a `group` of rows."""
    return _Printer(job, program, names, dtype).lines()


class _Printer(Expressions):
    def __init__(self, job: PreparedJob, program: Program, names: Names, dtype: str) -> None:
        super().__init__(job, program, names, dtype)
        self.only_for, self.overwritten = _guards(program, job.optional), overwritten(program, self.uses)
        self.phrases: dict[Node, Phrase] = {}
        #: Of the scan being printed: what is assigned before its loop, and the array behind each loop variable.
        self.before: dict[str, str] = {}
        self.stepped: dict[str, str] = {}
        for node in program.order:
            if node.op in (INPUT, STATE) or node in program.equations.names:
                self._name(node)

    def lines(self) -> list[str]:
        program, by_stage = self.program, defaultdict(list)
        for node in program.order:
            by_stage[program.stage_of.get(node, SETUP)].append(node)
        lines: list[str] = []
        for self.stage in sorted({*by_stage, *program.written_in.values()}):
            nodes = by_stage[self.stage]
            if self.stage.is_scan:
                guarded = [(self.only_for.get(nodes[0], ()), line) for line in self._scan(nodes)]
            else:
                guarded = [(self.only_for.get(node, ()), line) for node in nodes for line in self._define(node)]
            for key in (key for key, stage in program.written_in.items() if stage == self.stage):
                line = f"group.write({key!r}, {self._read(program.equations.results[key]).text})"
                guarded.append(((key,) if key in self.job.optional else (), line))
            lines += [""] * bool(guarded and lines) + _under_guards(guarded)
        return lines

    def _name(self, node: Node) -> str:
        while node in self.overwritten:
            node = self.overwritten[node]
        hint = self.program.equations.names.get(node) or (node.leaf.key if node.op in (INPUT, STATE) else "")
        return self.names(node, hint)

    def _named_after(self, node: Node, suffix: str) -> str:
        return self.names((node, suffix), f"{self._name(node)}_{suffix}")

    def _history(self, node: Node) -> str:
        return self._named_after(node, "all")

    def _path(self, state: Node) -> str:
        return self._named_after(state, "path")

    def _read(self, node: Node) -> Phrase:
        home = self.program.stage_of.get(node, SETUP)
        if node.level is not Level.STEP or (home == self.stage and home.is_scan):
            return self.phrases[node]
        whole = Phrase(self._history(node)) if home.is_scan else self.phrases[node]
        if not self.stage.is_scan:
            return whole
        variable = self._name(node) if home.is_scan else self._named_after(node, "t")
        self.stepped[variable] = whole.text
        return Phrase(variable)

    def _define(self, node: Node) -> list[str]:
        if self._is_absorbed(node):
            return []
        if node.operands and self.overwritten.get(node.operands[0]) is node:
            self.phrases[node] = Phrase(self._name(node))
            return [f"{self._name(node)} {_UPDATES[node.op]} {self._operands(node)[1].text}"]  # type: ignore[index]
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
        filled = set(places.histories.values())
        placed, body = {*places.histories, *places.leaving.values()}, []
        for node in nodes:
            if node.op is not STATE and node not in placed:
                body += self._define(node)
                continue
            self.phrases[node] = Phrase(self._name(node))
            if node.op is not STATE and node not in filled:
                body.append(self._computed_in_place(node))
            is_read = any(stage == self.stage and user not in filled for user, stage in self.uses[node])
            if node in places.histories and (node not in filled or is_read):
                self.stepped[self._name(node)] = self._history(node)
        for state in states:
            if state not in places.leaving:
                value = self._real(self.program.equations.recurrences[state].next)
                body.append(f"{self._named_after(state, 'next')}[...] = {value.text}")
        variables = ", ".join([*pairs, *self.stepped]) + "," * (len(pairs) + len(self.stepped) == 1)
        arguments = ", ".join([f"[{', '.join(map(self._path, states))}]", *self.stepped.values()])
        steps = f"group.{'backward' if self.stage.is_backward else 'forward'}({arguments})"
        if len(variables + steps) > _LONGEST_LINE:
            steps = self._before_loop(("each", "step"), "each_step", steps)
        before = [f"{name} = {text}" for name, text in self.before.items()]
        return [*before, f"for {variables} in {steps}:", *indented(body)]

    def _before_loop(self, thing: Hashable, hint: str, text: str) -> str:
        self.before[name := self.names(thing, hint)] = text
        return name

    def _start_path(self, state: Node, places: ScanPlaces) -> str:
        """Gives the loop's variables for the state as it enters a step and as it leaves."""
        path, leaving = self._path(state), places.leaving.get(state)
        ends = ("[1:]", "[:-1]") if self.stage.is_backward else ("[:-1]", "[1:]")
        kept = {node: end for node, end in zip((state, leaving), ends, strict=True) if node and node in places.kept}
        arguments = [self._real(self.program.equations.recurrences[state].init).text, *self.names.shape(state.shape)]
        self.before[path] = f"group.{'path' if kept else 'relay'}({', '.join(arguments)})"
        self.before.update({self._history(node): path + end for node, end in kept.items()})
        is_read = any(stage == self.stage for _, stage in self.uses[state])
        entering = self._name(state) if is_read else "_"
        return f"({entering}, {self._name(leaving) if leaving else self._named_after(state, 'next')})"

    def _start_history(self, node: Node, whole: Node | None) -> None:
        if whole is None and (spent := spent_operand(self.program, self.uses, node)):
            text = self.phrases[spent].text
        elif whole is None:
            text = f"group.history({', '.join(self.names.shape(node.shape) + ['dtype=bool'] * is_condition(node))})"
        else:
            (axis,), start = whole.attributes, concat.start(whole, whole.operands.index(node))
            text = self._history(whole) + self._subscript(node.rank, axis, start, node.shape[axis])
        self.before[self._history(node)] = text

    def _computed_in_place(self, node: Node) -> str:
        name = self._name(node)
        if takes_out(node):
            operands = ", ".join(operand.text for operand in self._operands(node))
            return f"{function_name(node.op.name)}({operands}, out={name})"
        # `dot` cannot write to a part of a wider array.
        if is_shared_product(node) and all(getattr(user, "op", None) is not concat for user, _ in self.uses[node]):
            return self._dot(node, f", out={name}")
        return f"{name}[...] = {self._phrase(node).text}"

    def _dot(self, node: Node, options: str = "") -> str:
        matrix, vector = node.operands
        suffix, transposed = ("T", ".T") if node.attributes[0] == "ik" else ("packed", "")
        text = self._real(matrix).atom + transposed
        if transposed or matrix.op is not INPUT:
            self.before[self._named_after(matrix, suffix)] = f"group.packed({text})"
            text = self._named_after(matrix, suffix)
        return f"{self._real(vector).atom}.dot({text}{options})"

    def _product(self, node: Node) -> Phrase:
        return Phrase(self._dot(node)) if self.stage.is_scan and is_shared_product(node) else super()._product(node)

    def _operands(self, node: Node) -> list[Phrase]:
        """A small operation takes twice as long if it must convert a Python number or stretch an operand."""
        phrases = super()._operands(node)
        if not self.stage.is_scan:
            return phrases
        for k, (operand, phrase) in enumerate(zip(node.operands, phrases, strict=True)):
            word = _NUMBER_WORDS.get(phrase.text, "number")
            if phrase.literal and node.op in (maximum, minimum):
                phrases[k] = self._for_each_row(phrase.text, f"{word}_rows", node)
            elif phrase.literal:
                phrases[k] = Phrase(self._before_loop(("typed", operand), word, f"np.array({phrase.text}, real)"))
            elif operand.level is Level.CALL and operand.rank and not is_condition(operand):
                phrases[k] = self._for_each_row(phrase.text, f"{self._name(operand)}_rows", node)
        return phrases + ([self._for_each_row("LOGISTIC_CEILING", "ceiling", node)] if node.op is sigmoid else [])

    def _for_each_row(self, value: str, hint: str, like: Node) -> Phrase:
        text = f"group.for_each_row({', '.join([value, *self.names.shape(like.shape)])})"
        return Phrase(self._before_loop(text, hint, text))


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


def _under_guards(lines: list[tuple[tuple[str, ...], str]]) -> list[str]:
    printed, current = [], ()
    for guard, line in lines:
        if guard and guard != current:
            printed.append(f"if {' or '.join(f'group.wants({key!r})' for key in guard)}:")
        printed.append("    " * bool(guard) + line)
        current = guard  # type: ignore[assignment]
    return printed
