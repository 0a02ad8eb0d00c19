"""Each operation as a NumPy expression. A value has the axes (step, row, *shape), as far as it varies."""

from __future__ import annotations

import itertools

from ...ir import INPUT, DType, Level, Node, Role, constant
from ...ir.index_maps import IndexMap
from ...ir.lengths import clocks_in
from ...ir.operations import arrays, product, timeline
from ...ir.operations.arrays import gather
from ...ir.operations.elementwise import ELEMENTWISE, Elementwise, multiply, scale, sigmoid, where
from ...ir.operations.opaque import Opaque
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import max_of
from ...ir.shapes import ZERO
from ...ir.types import DEFAULT_CLOCK
from ..integers import as_int64, as_real
from ..naming import PER, ByLevel, Names, number_literal
from ..phrases import Phrase, applied, as_tuple, literal
from ..preparation import PreparedEntryPoint, is_outer
from ..schedule import SETUP, Program
from ..storage import is_absorbed, is_stacked_product

#: What the printed code calls the object that serves each level.
SERVER = ByLevel("group", "rows", "block")
_MATRIX_PRODUCTS = [(a, *b) for a in ("ik", "ki") for b in [("k", "i"), ("kj", "ij"), ("jk", "ij")]]


def function_name(op: str) -> str:
    return ELEMENTWISE[op].in_numpy


def clock_option(clock: str) -> list[str]:
    return [] if clock == DEFAULT_CLOCK else [f"clock={clock!r}"]


def is_in_floats(node: Node) -> bool:
    return node.dtype not in (DType.CONDITION, DType.INT64)


def takes_out(node: Node) -> bool:
    """Whether `function_name` gives a function with an `out` argument."""
    return isinstance(node.op, Elementwise) and "{}" not in node.op.in_numpy and node.op not in (where, scale)


def is_subscript(view: IndexMap) -> bool:
    """Whether positions, slices and `None` give it."""
    counters = [[counter for counter, _ in at.terms] for at in view.coordinates if at.terms]
    return counters == [[k] for k in range(len(view.lengths))] and not (view.merges or view.has_picks)


def _first_picked(view: IndexMap) -> int:
    return next(axis for axis, at in enumerate(view.coordinates) if at.pick)


def _varies_by_length_alone(node: Node) -> bool:
    """As `ones(steps)` does. No operand then gives it the axis of rows."""
    if node.level is not Level.ROW or node.op is INPUT or not clocks_in(*node.shape):
        return False
    return all(x.level is Level.CALL or (node.op is as_int64 and x.op is arrays.arange) for x in node.operands)


class Expressions:
    """A subclass says where values are to be found."""

    def __init__(self, entry_point: PreparedEntryPoint, program: Program, names: Names, dtype: str) -> None:
        self.entry_point, self.program, self.names, self.dtype = entry_point, program, names, dtype
        self.uses, self.stage = program.uses(), SETUP

    def _read(self, node: Node) -> Phrase:
        """`node` as the current stage sees it."""
        raise NotImplementedError

    def _name(self, node: Node) -> str:
        raise NotImplementedError

    def _is_absorbed(self, node: Node) -> bool:
        """Whether the one sum that reads a product takes its factors, so that it is never formed."""
        if node.op not in (multiply, arrays.sum_of) and not is_stacked_product(node):
            return is_absorbed(node, self.uses[node])
        (user, stage), *others = self.uses[node]
        if others or isinstance(user, str) or stage != self.program.stage_of[node]:
            return False
        if node.op is product:
            return user.op is timeline.total
        if node.dtype is DType.INT64:
            return False
        if node.op is arrays.sum_of:
            (x,) = node.operands
            is_summed = user.op is timeline.total and all(part.level is user.attributes[0] for part in x.operands)
            return is_summed and not node.rank and x.op is multiply and self._is_absorbed(x)
        if user.op is timeline.total:
            return sorted(factor.rank for factor in node.operands) == [0, 1] and node.level is user.attributes[0]
        is_along_last = user.op is arrays.sum_of and user.attributes[0] == (node.rank - 1,)
        return is_along_last and all(factor.shape == node.shape for factor in node.operands)

    def _full(self, node: Node, level: Level) -> str:
        phrase = self._number(node)
        if node.level is level:
            return phrase.text
        return f"{SERVER[level]}.full({', '.join([phrase.text, *self.names.shape(node.shape)])})"

    def _aligned(self, operand: Node, rank: int) -> Phrase:
        """With axes added, so that its leading axes do not meet the own axes of another operand."""
        phrase = self._read(operand)
        if operand.level is Level.CALL or operand.rank == rank:
            return phrase
        return Phrase(f"{phrase.atom}[..., {', '.join(['None'] * (rank - operand.rank) + [':'] * operand.rank)}]")

    def _operands(self, node: Node) -> list[Phrase]:
        phrases = [self._aligned(operand, node.rank) for operand in node.operands]
        varying = [operand.shape for operand in node.operands if operand.level is not Level.CALL]
        if node.level is Level.ROW and node.shape not in varying:
            for k, operand in enumerate(node.operands):
                if operand.level is Level.CALL and operand.rank and is_in_floats(operand):
                    phrases[k] = self._spread(phrases[k], node)
        # In a step, the printer has an array for this.
        return [*phrases, Phrase("LOGISTIC_CEILING")] if node.op is sigmoid and not node.level.clocks else phrases

    def _spread(self, phrase: Phrase, node: Node) -> Phrase:
        """An operand that all rows share, laid out like `node`."""
        return Phrase(f"rows.spread({', '.join([phrase.text, *self.names.shape(node.shape)])})")

    def _phrase(self, node: Node) -> Phrase:
        if node.op is constant:
            return literal(number_literal(node.attributes[0], self.dtype))
        if isinstance(node.op, Elementwise):
            operands = self._operands(node)
            if "{}" in node.op.in_numpy:
                return Phrase(node.op.in_numpy.format(", ".join(operand.typed().text for operand in operands)))
            return applied(node.op.name, operands, function_name)
        if node.op is timeline.final:
            return Phrase(f"rows.final({self._name(node.operands[0])!r})")
        if node.op is timeline.stack_over_time and node.dtype is DType.INT64:
            return Phrase(f"rows.folds[{self._name(node)!r}]")
        if isinstance(node.op, timeline.Fold):
            return Phrase(f"{SERVER[node.level]}.folded({self._name(node)!r})")
        if node.op is product:
            return self._product(node)
        if isinstance(node.op, Opaque):
            return self._call(node, node.op)
        text = self._array_operation(node) if node.operands else self._source(node)
        if _varies_by_length_alone(node):
            text = f"rows.full({', '.join([text, *self.names.shape(node.shape)])})"
        return Phrase(text)

    def _source(self, node: Node, dtype: str = "real") -> str:
        if node.op is arrays.arange:
            return f"np.arange({self.names.size(node.shape[0])}, dtype={dtype})"
        if node.op is not INPUT:
            arguments = [] if dtype == "real" else [dtype]
            arguments += clock_option(*node.attributes) if node.op is timeline.step_count else []
            return f"{SERVER[node.level]}.{node.op.name}s({', '.join(arguments)})"
        if node.leaf.role is Role.SIZE:
            return f"{dtype}({self.names.given[node.leaf.name]})"
        if method := {Role.NOISE: "draw", Role.MASK: "draw_mask"}.get(node.leaf.role):
            return f"{SERVER[node.level]}.{method}({node.leaf.key!r}, {self.entry_point.streams[node.leaf.key]})"
        return f"{SERVER[node.level]}.read({node.leaf.key!r})"

    def _number(self, node: Node) -> Phrase:
        return self._read(node).typed()

    def _converted(self, node: Node) -> str:
        """Integers would promote float32, and a count is never made as a float if it is wanted as an integer."""
        (x,) = node.operands
        if node.op is as_real or x.operands:
            return f"{self._read(x).atom}.astype({'real' if node.op is as_real else 'np.int64'})"
        return f"np.int64({x.attributes[0]})" if x.op is constant else self._source(x, "np.int64")

    def _subscript(self, view: IndexMap) -> str:
        """An index is far cheaper than a call."""
        size, parts, axes = self.names.size, [], list(view.axes)
        for at, whole in zip(view.coordinates, view.source, strict=True):
            if not at.terms:
                parts.append(size(at.offset))
                continue
            while not (axis := axes.pop(0)):
                parts.append("None")
            ((_, step),), (length,) = at.terms, axis
            stop = at.offset + step * length
            if step.is_negative:
                # A stop of -1 would mean the last entry.
                stop = at.offset + step * (length - 1) - 1 - whole
            ends = f"{size(at.offset)} : {size(stop)}" + ("" if step == 1 else f" : {size(step)}")
            parts.append(":" if (at.offset, step, length) == (0, 1, whole) else ends)
        parts += ["None"] * len(axes)
        return f"[{', '.join(['...', *itertools.dropwhile(':'.__eq__, parts)])}]"

    def _strides(self, view: IndexMap) -> str:
        """The arguments by which support code knows a map with no picks."""
        steps = [[dict(at.terms).get(k, ZERO) for at in view.coordinates] for k in range(len(view.lengths))]
        offsets, lengths, *rows = (
            as_tuple(self.names.shape(each)) for each in ([at.offset for at in view.coordinates], view.lengths, *steps)
        )
        return f"{offsets}, {lengths}, {as_tuple(rows)}"

    def _moved(self, node: Node) -> str:
        """A gather or a scatter."""
        (x, *picks), (view,), shape = node.operands, node.attributes, as_tuple(self.names.shape(node.shape))
        first = self._read(x).typed() if node.op is gather else self._number(x)
        if picks:
            axis = _first_picked(view)
            if node.op is gather and x.level is Level.CALL and not axis:
                return f"{first.atom}[{', '.join(self._read(pick).text for pick in picks)}]"
            indices = f"{axis}, [{', '.join(self._read(pick).text for pick in picks)}], {picks[0].rank}"
            ending = f"{first.text}, {x.rank}, {indices}"
            return f"picked({ending})" if node.op is gather else f"scattered({ending}, {shape})"
        if node.op is not gather:
            return f"overlaid({first.text}, {x.rank}, {self._strides(view)}, {shape})"
        if is_subscript(view):
            return first.atom + self._subscript(view)
        if view.is_reshape or view.is_broadcast:
            return f"{'reshaped' if view.is_reshape else 'stretched'}({first.text}, {x.rank}, {shape})"
        if view.permutation == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
            return f"{first.atom}.mT"
        text = f"strided({first.text}, {self._strides(view)})"
        return f"reshaped({text}, {len(view.lengths)}, {shape})" if view.lengths != view.shape else text

    def _array_operation(self, node: Node) -> str:
        x, op = node.operands[0], node.op
        if op in (as_int64, as_real):
            return self._converted(node)
        if op is arrays.sum_of and node.dtype is DType.INT64:
            return (
                f"np.add.reduce({self._read(x).text}, {as_tuple([str(axis - x.rank) for axis in node.attributes[0]])})"
            )
        if op in (gather, arrays.scatter):
            return self._moved(node)
        if op is arrays.sum_of and self._is_absorbed(x):
            return f"dotted({', '.join(self._read(factor).text for factor in x.operands)})"
        operands = [self._number(operand).text for operand in node.operands]
        text = ", ".join(operands)
        if op is arrays.sum_of:
            for done, axis in enumerate(reversed(node.attributes[0])):
                back = axis + done - x.rank
                text = f"summed({text})" if back == -1 else f"summed({text}, {back})"
            return text
        if op is cumsum:
            return f"running_sums({text}, {node.attributes[0] - x.rank}, backward={node.attributes[1]})"
        if op is max_of:
            return f"np.maximum.reduce({text}, {as_tuple([str(axis - x.rank) for axis in node.attributes[0]])})"
        if op is arrays.concat:
            axis, is_alike = node.attributes[0] - node.rank, all(part.level is node.level for part in node.operands)
            return f"np.concatenate([{text}], {axis})" if is_alike else f"joined([{text}], {node.rank}, {axis})"
        raise NotImplementedError(f"the operation {op.name} has no lowering")

    def _call(self, node: Node, op: Opaque) -> Phrase:
        ranks = (len(op.stack(node)) + own for own in op.own_ranks(node)[1:])
        operands = [self._aligned(x, rank).text for x, rank in zip(node.operands, ranks, strict=True)]
        options = (f"{name}={value!r}" for name, value in op.options(node).items())
        return Phrase(f"{op.name}_in_numpy({', '.join([*operands, *options])})")

    def _product(self, node: Node) -> Phrase:
        (a, b), (of_a, of_b, of_result) = node.operands, node.attributes
        left, right = self._read(a), self._read(b)
        if not (is_outer(node) or node.attributes in _MATRIX_PRODUCTS):
            return Phrase(f"contracted({left.text}, {right.text}, {', '.join(map(repr, node.attributes))})")
        if is_outer(node):
            return Phrase(f"{left.atom}[..., :, None] * {right.atom}[..., None, :]", 6)
        if a.level is Level.CALL and b.rank == 1:
            return Phrase(f"times({right.text}, {left.atom}{'.T' if of_a == 'ik' else ''})")
        columns = f"{right.atom}[..., None]" if b.rank == 1 else right.atom + (".mT" if of_b == "jk" else "")
        text = f"stacked_product({left.atom}{'.mT' if of_a == 'ki' else ''}, {columns})"
        return Phrase(text if len(of_result) == 2 else f"{text}[..., 0]")

    def _folding(self, node: Node) -> str:
        """The statement that gives a fold the terms of some rows, or of some steps."""
        (x,), name = node.operands, repr(self._name(node))
        if node.op is not timeline.total:
            return f"block.{node.op.name}({name}, {self._full(x, node.attributes[0])})"
        over, to = node.attributes
        if not self._is_absorbed(x):
            return f"{SERVER[over]}.total({name}, {self._full(x, over)}, {PER[to]})"
        if is_stacked_product(x):
            factors = ", ".join(self._full(factor, over) for factor in x.operands)
            return f"{SERVER[over]}.contracted_total({name}, {factors}, {','.join(x.attributes)!r}, {PER[to]})"
        if x.op is arrays.sum_of:
            factors = ", ".join(self._full(factor, over) for factor in x.operands[0].operands)
            return f"{SERVER[over]}.dot_total({name}, {factors}, {PER[to]})"
        arguments = [self._full(part, over) for part in x.operands]
        if x.op is arrays.scatter:
            (terms, *picks), shape = arguments, as_tuple(self.names.shape(x.shape))
            arguments = [terms, str(_first_picked(*x.attributes)), f"[{', '.join(picks)}]", shape]
        kind = "outer" if is_outer(x) else "scatter" if x.op is arrays.scatter else "weighted"
        arguments = arguments[::-1] if x.op is multiply and x.operands[0].rank else arguments
        return f"{SERVER[over]}.{kind}_total({name}, {', '.join(arguments)}, {PER[to]})"
