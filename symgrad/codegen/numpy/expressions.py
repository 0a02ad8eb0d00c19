"""Each operation as a NumPy expression. A value has the axes (step, row, *shape), as far as it varies."""

from __future__ import annotations

import sympy

from ...ir.graph import INPUT, Level, Node, constant
from ...ir.operations import arrays, linalg, timeline
from ...ir.operations.elementwise import ELEMENTWISE, Elementwise, is_condition, multiply
from ...ir.operations.products import product
from ...ir.operations.softmax import max_of
from ..naming import PER, Names, number_literal
from ..phrases import Phrase, applied, as_tuple, literal
from ..preparation import PreparedEntryPoint, is_outer
from ..schedule import SETUP, Program
from ..storage import is_absorbed

#: What the printed code calls the object that serves each level.
SERVER = {Level.CALL: "group", Level.ROW: "rows", Level.STEP: "block"}
_FUNCTIONS = {
    "scale": "masked_product",
    **{"sigmoid": "logistic", "softplus": "log_one_plus_exp", "loggamma": "special.gammaln"},
    **{name: f"special.{name}" for name in ("erf", "erfc", "erfcx", "digamma")},
}
_FORMS = {"heaviside": "np.heaviside({}, 0.5)", "trigamma": "real(special.polygamma(1, {}))"}


def function_name(op: str) -> str:
    return _FUNCTIONS.get(op, f"np.{ELEMENTWISE[op].numpy}")


def takes_out(node: Node) -> bool:
    """Whether `function_name` gives a function with an `out` argument."""
    return isinstance(node.op, Elementwise) and node.op.name not in (*_FORMS, "where", "scale")


def index_for_reshape(node: Node) -> str:
    """An index is far cheaper than a call, and serves if only axes of length 1 come and go."""
    (x,) = node.operands
    old, new = ([length for length in own.shape if length != 1] for own in (x, node))
    if old != new or (len(old) != x.rank and len(new) != node.rank):
        return ""
    shape, word = (node.shape, "None") if len(old) == x.rank else (x.shape, "0")
    return ", ".join(word if length == 1 else ":" for length in shape)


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
        if node.op not in (multiply, arrays.sum_of):
            return is_absorbed(node, self.uses[node])
        (user, stage), *others = self.uses[node]
        if others or isinstance(user, str) or stage != self.program.stage_of[node]:
            return False
        if node.op is arrays.sum_of:
            (x,) = node.operands
            is_summed = user.op is timeline.total and all(part.level is user.attributes[0] for part in x.operands)
            return is_summed and not node.rank and x.op is multiply and self._is_absorbed(x)
        if user.op is timeline.total:
            return sorted(factor.rank for factor in node.operands) == [0, 1] and node.level is user.attributes[0]
        is_along_last = user.op is arrays.sum_of and user.attributes[0] == (node.rank - 1,)
        return is_along_last and all(factor.shape == node.shape for factor in node.operands)

    def _full(self, node: Node, level: Level, is_index: bool = False) -> str:
        phrase = self._read(node) if is_index else self._number(node)
        if node.level is level:
            return phrase.text
        return f"{SERVER[level]}.full({', '.join([phrase.text, *self.names.shape(node.shape)])})"

    def _aligned(self, operand: Node, rank: int) -> Phrase:
        """With axes added, so that its leading axes do not meet the own axes of another operand."""
        phrase = self._real(operand)
        if operand.level is Level.CALL or operand.rank == rank:
            return phrase
        return Phrase(f"{phrase.atom}[..., {', '.join(['None'] * (rank - operand.rank) + [':'] * operand.rank)}]")

    def _operands(self, node: Node) -> list[Phrase]:
        phrases = [self._aligned(operand, node.rank) for operand in node.operands]
        varying = [operand.shape for operand in node.operands if operand.level is not Level.CALL]
        if node.level is Level.ROW and node.shape not in varying:
            for k, operand in enumerate(node.operands):
                if operand.level is Level.CALL and operand.rank and not is_condition(operand):
                    phrases[k] = Phrase(f"rows.spread({', '.join([phrases[k].text, *self.names.shape(node.shape)])})")
        return phrases

    def _phrase(self, node: Node) -> Phrase:
        if node.op is constant:
            return literal(number_literal(node.attributes[0], self.dtype))
        if isinstance(node.op, Elementwise):
            if node.op.name in _FORMS:
                return Phrase(_FORMS[node.op.name].format(self._operands(node)[0].typed().text))
            return applied(node.op.name, self._operands(node), function_name)
        if node.op is timeline.final:
            return Phrase(f"rows.final({self._name(node.operands[0])!r})")
        if isinstance(node.op, timeline.Fold):
            return Phrase(f"{SERVER[node.level]}.folded({self._name(node)!r})")
        if node.op is product:
            return self._product(node)
        return Phrase(self._array_operation(node) if node.operands else self._source(node))

    def _source(self, node: Node) -> str:
        if node.op is arrays.arange:
            return f"np.arange({self.names.size(node.shape[0])}, dtype=real)"
        if node.op is not INPUT:
            return f"{SERVER[node.level]}.{node.op.name}s()"
        if node.leaf.role == "size":
            return f"real({self.names.given[node.leaf.name]})"
        if node.leaf.role == "noise":
            return f"{SERVER[node.level]}.draw({node.leaf.key!r}, {self.entry_point.streams[node.leaf.key]})"
        return f"{SERVER[node.level]}.read({node.leaf.key!r})"

    def _number(self, node: Node) -> Phrase:
        return self._real(node).typed()

    def _real(self, node: Node) -> Phrase:
        """Integers would promote float32."""
        phrase = self._read(node)
        return phrase if arrays.index_bound(node) is None else Phrase(f"{phrase.atom}.astype(real)")

    def _subscript(self, rank: int, axis: int, start: sympy.Expr, length: sympy.Expr) -> str:
        ends = f"{self.names.size(start)} : {self.names.size(start + length)}"
        return f"[..., {', '.join([ends] + [':'] * (rank - 1 - axis))}]"

    def _array_operation(self, node: Node) -> str:
        x, op = node.operands[0], node.op
        if op is arrays.sum_of and self._is_absorbed(x):
            return f"dotted({', '.join(self._real(factor).text for factor in x.operands)})"
        first = self._read(x).typed() if isinstance(op, arrays.View) else self._number(x)
        read = self._read if op in (arrays.take, arrays.scatter) else self._number
        shape, others = as_tuple(self.names.shape(node.shape)), [read(operand).text for operand in node.operands[1:]]
        if op is arrays.slice_of:
            return first.atom + self._subscript(x.rank, *node.attributes)
        if op is arrays.sum_of:
            summed = f"summed({first.text}{', -2' * (x.rank - 1 not in node.attributes[0])})"
            return summed if len(node.attributes[0]) == 1 else f"summed({summed})"
        if op is max_of:
            return f"np.maximum.reduce({first.text}, {as_tuple([str(axis - x.rank) for axis in node.attributes[0]])})"
        if op is arrays.concat and all(part.level is node.level for part in node.operands):
            return f"np.concatenate([{', '.join([first.text, *others])}], {node.attributes[0] - node.rank})"
        if op is arrays.reshape and (index := index_for_reshape(node)):
            return f"{first.atom}[..., {index}]"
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
            arrays.transpose: f"{first.atom}.mT",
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
            return Phrase(f"times({right.text}, {left.atom}{'.T' * (of_a == 'ik')})")
        columns = f"{right.atom}[..., None]" if b.rank == 1 else right.atom + ".mT" * (of_b == "jk")
        text = f"stacked_product({left.atom}{'.mT' * (of_a == 'ki')}, {columns})"
        return Phrase(text if len(of_result) == 2 else f"{text}[..., 0]")

    def _folding(self, node: Node) -> str:
        """The statement that gives a fold the terms of some rows, or of some steps."""
        (x,), name = node.operands, repr(self._name(node))
        if node.op is not timeline.total:
            return f"block.{node.op.name}({name}, {self._full(x, Level.STEP)})"
        over, to = node.attributes
        if not self._is_absorbed(x):
            return f"{SERVER[over]}.total({name}, {self._full(x, over)}, {PER[to]})"
        if x.op is arrays.sum_of:
            factors = ", ".join(self._full(factor, over) for factor in x.operands[0].operands)
            return f"{SERVER[over]}.dot_total({name}, {factors}, {PER[to]})"
        arguments = [self._full(part, over, not x.op.passes_derivative(k)) for k, part in enumerate(x.operands)]
        arguments += [self.names.size(x.shape[0])] * (x.op is arrays.scatter)
        kind = "outer" if is_outer(x) else "scatter" if x.op is arrays.scatter else "weighted"
        arguments = arguments[::-1] if x.op is multiply and x.operands[0].rank else arguments
        return f"{SERVER[over]}.{kind}_total({name}, {', '.join(arguments)}, {PER[to]})"
