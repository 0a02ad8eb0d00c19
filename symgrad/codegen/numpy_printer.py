"""Prints a program as NumPy. A stage works on all steps at once, and a scan is a Python loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..language import arrays, linalg, timeline
from ..language.elementwise import ELEMENTWISE, Elementwise, is_condition
from ..language.graph import INPUT, STATE, Level, Node, constant
from ..language.products import product
from ..language.softmax import max_of
from .naming import Names, number_literal
from .phrases import Phrase, applied, as_tuple, indented, literal
from .preparation import PreparedJob, is_outer
from .schedule import SETUP, Program
from .storage import needed_only_by

PER = {Level.CALL: "PER_CALL", Level.ROW: "PER_ROW", Level.STEP: "PER_STEP"}
_FUNCTIONS = {
    **{"sigmoid": "logistic", "softplus": "log_one_plus_exp", "loggamma": "special.gammaln"},
    **{name: f"special.{name}" for name in ("erf", "erfc", "digamma")},
}
_LONGEST_PHRASE = 60


def print_numpy(job: PreparedJob, program: Program, names: Names, dtype: str) -> list[str]:
    """The body of the function that runs `program` on a `group` of rows."""
    return _Printer(job, program, names, dtype).lines()


class _Printer:
    def __init__(self, job: PreparedJob, program: Program, names: Names, dtype: str) -> None:
        self.job, self.program, self.names, self.dtype = job, program, names, dtype
        self.uses, self.only_for = program.uses(), _guards(program, job.optional)
        self.phrases: dict[Node, Phrase] = {}
        self.stage = SETUP
        self.t = names("step", "t")

    def lines(self) -> list[str]:
        program, by_stage = self.program, defaultdict(list)
        for node in program.order:
            by_stage[program.stage_of.get(node, SETUP)].append(node)
        lines: list[str] = []
        for self.stage in sorted({*by_stage, *program.written_in.values()}):
            nodes = by_stage[self.stage]
            guarded = self._scan(nodes) if self.stage.is_scan else [line for n in nodes for line in self._define(n)]
            for key in (key for key, stage in program.written_in.items() if stage == self.stage):
                line = f"group.write({key!r}, {self._read(program.equations.results[key]).text})"
                guarded.append(((key,) if key in self.job.optional else (), line))
            lines += [""] * bool(guarded and lines) + _under_guards(guarded)
        return lines

    def _name(self, node: Node) -> str:
        hint = self.program.equations.names.get(node) or (node.leaf.key if node.op in (INPUT, STATE) else "")
        return self.names(node, hint)

    def _history(self, node: Node) -> str:
        return self.names((node, "history"), f"{self._name(node)}_all")

    def _is_absorbed(self, node: Node) -> bool:
        """A matrix that is only ever summed over points is never formed."""
        users = [user for user, _ in self.uses[node]]
        is_summed = all(isinstance(user, Node) and user.op is timeline.total for user in users)
        return is_summed and (is_outer(node) or node.op is arrays.scatter)

    def _define(self, node: Node) -> list[tuple[tuple[str, ...], str]]:
        if self._is_absorbed(node):
            return []
        self.phrases[node] = phrase = self._phrase(node)
        uses = self.uses[node]
        is_used_here_once = len(uses) == 1 and uses[0][1] == self.stage and not self._is_kept(uses[0][0])
        is_named = node in self.program.equations.names
        if phrase.literal or (is_used_here_once and not is_named and len(phrase.text) < _LONGEST_PHRASE):
            return []
        self.phrases[node] = Phrase(self._name(node))
        return [(self.only_for.get(node, ()), f"{self._name(node)} = {phrase.text}")]

    def _is_kept(self, user: Node | str) -> bool:
        """Whether `user` reads its operands later than its own stage says."""
        return isinstance(user, Node) and (user.op is STATE or self._is_absorbed(user))

    def _scan(self, nodes: list[Node]) -> list[tuple[tuple[str, ...], str]]:
        recurrences, stage = self.program.equations.recurrences, self.stage
        states = [node for node in nodes if node.op is STATE]
        kept = [node for node in nodes if any(used_in != stage for _, used_in in self.uses[node])]
        before, body = [], []
        for state in states:
            self.phrases[state] = Phrase(self._name(state))
            before.append(f"{self._name(state)} = {self._full(recurrences[state].init, Level.ROW)}")
        for node in nodes:
            body += [line for _, line in self._define(node)] if node.op is not STATE else []
        for node in kept:
            extra = ["dtype=bool"] * is_condition(node)
            before.append(f"{self._history(node)} = group.history({', '.join(self.names.shape(node.shape) + extra)})")
            body.append(f"{self._history(node)}[{self.t}] = {self.phrases[node].text}")
        leaving = []
        for state in states:
            value = recurrences[state].next
            text = self._real(value).text if value.level is Level.STEP else self._full(value, Level.ROW)
            leaving.append(f"group.alive({text}, {self._name(state)}, {self.t})")
        body.append(f"{', '.join(map(self._name, states))} = {', '.join(leaving)}")
        steps = "reversed(range(group.steps))" if stage.is_backward else "range(group.steps)"
        guard = self.only_for.get(nodes[0], ())
        return [(guard, line) for line in [*before, f"for {self.t} in {steps}:", *indented(body)]]

    def _read(self, node: Node) -> Phrase:
        """`node` as the current stage sees it."""
        home = self.program.stage_of.get(node, SETUP)
        if node.level is not Level.STEP or (home == self.stage and home.is_scan):
            return self.phrases[node]
        whole = Phrase(self._history(node)) if home.is_scan else self.phrases[node]
        return Phrase(f"{whole.atom}[{self.t}]") if self.stage.is_scan else whole

    def _full(self, node: Node, level: Level, is_index: bool = False) -> str:
        phrase = self._read(node) if is_index else self._number(node)
        if node.level is level:
            return phrase.text
        return f"group.full({phrase.text}, {PER[level]}, {as_tuple(self.names.shape(node.shape))})"

    def _aligned(self, operand: Node, rank: int) -> Phrase:
        """With axes added, so that its leading axes do not meet the own axes of another operand."""
        phrase = self._real(operand)
        if operand.level is Level.CALL or operand.rank == rank:
            return phrase
        return Phrase(f"{phrase.atom}[..., {', '.join(['None'] * (rank - operand.rank) + [':'] * operand.rank)}]")

    def _phrase(self, node: Node) -> Phrase:
        if node.op is constant:
            return literal(number_literal(node.attributes[0], self.dtype))
        if isinstance(node.op, Elementwise):
            operands = [self._aligned(operand, node.rank) for operand in node.operands]
            if node.op.name in ("heaviside", "trigamma"):
                form = "np.heaviside({}, 0.5)" if node.op.name == "heaviside" else "real(special.polygamma(1, {}))"
                return Phrase(form.format(operands[0].typed().text))
            return applied(node.op.name, operands, lambda op: _FUNCTIONS.get(op, f"np.{ELEMENTWISE[op].numpy}"))
        if isinstance(node.op, timeline.Fold):
            return Phrase(self._fold(node))
        if node.op is product:
            return self._product(node)
        return Phrase(self._array_operation(node) if node.operands else self._source(node))

    def _source(self, node: Node) -> str:
        if node.op is arrays.arange:
            return f"np.arange({self.names.size(node.shape[0])}, dtype=real)"
        if node.op is not INPUT:
            return f"group.{node.op.name}s()"
        if node.leaf.role == "size":
            return f"real({self.names.given[node.leaf.name]})"
        if node.leaf.role == "noise":
            return f"group.draw({node.leaf.key!r}, {self.job.streams[node.leaf.key]})"
        return f"group.read({node.leaf.key!r})"

    def _number(self, node: Node) -> Phrase:
        return self._real(node).typed()

    def _real(self, node: Node) -> Phrase:
        """Integers would promote float32."""
        phrase = self._read(node)
        return phrase if arrays.index_bound(node) is None else Phrase(f"{phrase.atom}.astype(real)")

    def _array_operation(self, node: Node) -> str:
        x, op = node.operands[0], node.op
        first = self._read(x).typed() if isinstance(op, arrays.View) else self._number(x)
        read = self._read if op in (arrays.take, arrays.scatter) else self._number
        shape, others = as_tuple(self.names.shape(node.shape)), [read(operand).text for operand in node.operands[1:]]
        if op is arrays.slice_of:
            axis, start, length = node.attributes
            ends = f"{self.names.size(start)} : {self.names.size(start + length)}"
            return f"{first.atom}[..., {', '.join([ends] + [':'] * (x.rank - 1 - axis))}]"
        if op in (arrays.sum_of, max_of):
            return f"{first.atom}.{op.name}({as_tuple([str(axis - x.rank) for axis in node.attributes[0]])})"
        if op is arrays.concat:
            return f"joined([{', '.join([first.text, *others])}], {node.rank}, {node.attributes[0] - node.rank})"
        if op in (arrays.take, arrays.scatter):
            arguments = f"{first.text}, {x.rank}, {others[0]}, {node.operands[1].rank}"
            return (
                f"picked({arguments})"
                if op is arrays.take
                else f"scattered({arguments}, {self.names.size(node.shape[0])})"
            )
        forms = {
            arrays.transpose: f"{first.atom}.swapaxes(-1, -2)",
            arrays.reshape: f"reshaped({first.text}, {x.rank}, {shape})",
            arrays.broadcast: f"stretched({first.text}, {x.rank}, {shape})",
            linalg.solve: f"solved({', '.join([first.text, *others])}, {node.rank})",
            linalg.logdet: f"log_determinant({first.text})",
            linalg.cholesky: f"lower_factor({first.text})",
        }
        return forms[op]

    def _product(self, node: Node) -> Phrase:
        (a, b), (of_a, of_b, of_result) = node.operands, node.attributes
        left, right = self._real(a), self._real(b)
        if is_outer(node):
            return Phrase(f"{left.atom}[..., :, None] * {right.atom}[..., None, :]", 6)
        if a.level is Level.CALL and b.rank == 1:
            matrix = left.atom + ".T" * (of_a == "ik")
            if self.stage.is_scan or node.level is not Level.STEP:
                return Phrase(f"{right.atom} @ {matrix}", 6)
            return Phrase(f"times({right.text}, {matrix})")
        columns = f"{right.atom}[..., None]" if b.rank == 1 else right.atom + ".swapaxes(-1, -2)" * (of_b == "jk")
        text = f"{left.atom}{'.swapaxes(-1, -2)' * (of_a == 'ki')} @ {columns}"
        return Phrase(text, 6) if len(of_result) == 2 else Phrase(f"({text})[..., 0]")

    def _fold(self, node: Node) -> str:
        (x,) = node.operands
        if node.op is timeline.final:
            return self._name(x)
        if node.op is not timeline.total:
            return f"group.{node.op.name}({self._full(x, Level.STEP)})"
        over, to = node.attributes
        if not self._is_absorbed(x):
            return f"group.total({self._full(x, over)}, {PER[over]}, {PER[to]})"
        arguments = [self._full(part, over, not x.op.passes_derivative(k)) for k, part in enumerate(x.operands)]
        arguments += [self.names.size(x.shape[0])] * (x.op is arrays.scatter)
        return f"group.{'outer' if is_outer(x) else 'scatter'}_total({', '.join(arguments)}, {PER[over]}, {PER[to]})"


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
