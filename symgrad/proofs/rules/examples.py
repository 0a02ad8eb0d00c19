"""The small cases on which the rules of the array operations are proved. Their entries stay generic."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import sympy as sp

from ...ir import INPUT, STATE, Equations, Node, Operation, Recurrence, show
from ...ir.index_maps import Coordinate, IndexMap, counter, with_axis
from ...ir.operations import arrays, definite, elementwise, linalg, matrices, pools, product, timeline
from ...ir.shapes import ONE, ZERO
from ...ir.types import LEVELS, Level, Role
from ..algebra.exact import Evaluation, Place, symbol, variable


@dataclasses.dataclass(frozen=True)
class Example:
    """`given` confines some entries of the inputs. Where that makes a tie, `branch` is what is differentiated."""

    node: Node
    recurrences: Mapping[Node, Recurrence] = dataclasses.field(default_factory=dict)
    lengths: Sequence[int] = (1,)
    given: Mapping[sp.Symbol, sp.Expr] = dataclasses.field(default_factory=dict)
    branch: list[sp.Expr] | None = None
    on_clocks: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    @property
    def equations(self) -> Equations:
        return Equations({"result": self.node}, dict(self.recurrences))

    @property
    def inputs(self) -> list[Node]:
        """What can be differentiated for."""
        return [node for node in self.equations.order() if node.op is INPUT and node.leaf.index is None]

    @property
    def label(self) -> str:
        shapes = [show(node.shape) if node.rank else "scalar" for node in self.equations.order() if node.op is INPUT]
        steps = f" over {' and '.join(map(str, self.lengths))} steps" if max(self.lengths) > 1 else ""
        others = [f", and {' and '.join(map(str, own))} on another clock" for own in self.on_clocks.values()]
        return " with ".join(shapes) + steps + "".join(others)

    @property
    def generic(self) -> Evaluation:
        """With no entry confined, and no states."""
        return Evaluation(lengths=self.lengths, on_clocks=self.on_clocks)

    def evaluation(self, equations: Equations) -> Evaluation:
        def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            return symbol(node, point, index).xreplace(self.given)

        return Evaluation(equations.recurrences, self.lengths, entry, on_clocks=self.on_clocks)


x, y = functools.partial(variable, "x"), functools.partial(variable, "y")
AXES = [((3,), (0,)), ((2, 3), (0,)), ((2, 2), (0,)), ((2, 2), (1,)), ((2, 2), (0, 1)), ((2, 2, 1), (1,))]
STRETCHES = [((), (3,)), ((), (2, 3)), ((1,), (3,)), ((3,), (2, 3)), ((2,), (2, 2)), ((2, 1), (2, 3)), ((1, 3), (2, 3))]
RAGGED = (3, 1)
OTHER = Level.on("other")


def _sizes(shape: tuple[int, ...]) -> tuple[sp.Expr, ...]:
    return tuple(map(sp.S, shape))


def _views(op: Operation) -> Iterator[Node | Example]:
    for a, b in [((), (1, 1)), ((3,), (3, 1)), ((3,), (1, 3)), ((6,), (2, 3)), ((3, 2), (2, 3))]:
        yield from (arrays.reshape(x(*a), _sizes(b)), arrays.reshape(x(*b), _sizes(a)))
    yield from (arrays.transpose(x(2, n)) for n in (2, 3))
    yield from (arrays.broadcast(x(*small), _sizes(large)) for small, large in STRETCHES)
    for start, stop in itertools.combinations(range(4), 2):
        yield from (
            arrays.slice_of(x(*s), axis, start, stop - start) for s, axis in [((3,), 0), ((3, 2), 0), ((2, 3), 1)]
        )
    yield from (arrays.slice_of(x(5), 0, start, 2, step) for start, step in [(1, 2), (4, -3)])
    # Reverse mode lays the adjoints of several slices side by side, unless they overlap.
    yield arrays.concat([arrays.slice_of(x(5), 0, start, length) for start, length in [(3, 2), (0, 1), (2, 2)]])
    yield from (arrays.transpose(x(2, 2, 2), order) for order in itertools.permutations(range(3)))
    yield arrays.transpose(x(2, 3, 1, 2), [3, 0, 2, 1])
    for old, new in itertools.permutations([(12,), (2, 6), (2, 3, 2), (2, 1, 2, 3), (3, 4)], 2):
        yield arrays.reshape(x(*old), _sizes(new))
    yield from (arrays.broadcast(x(*small), _sizes((2, 2, 2, 2))) for small in [(2, 1, 2), (1, 2, 1, 2), (2, 1)])
    yield from (arrays.slice_of(x(3, 3, 3), axis, *part) for axis in range(3) for part in [(1, 1), (2, 2, -2)])
    yield from _scatters(op)


def _scatters(op: Operation) -> Iterator[Node | Example]:
    """A diagonal, a margin of zeros, windows that overlap, and picks."""
    window = Coordinate(ZERO, ((1, ONE), (2, sp.S(2))))
    for source, shape, coordinates in [
        ((2, 2, 2), (2, 2), [counter(1), counter(0), counter(1)]),
        ((2, 4, 3), (2, 2, 2), [counter(0), counter(1, 1), counter(2, 1)]),
        ((2, 6, 2), (2, 3, 2, 2), [counter(0), window, counter(3)]),
    ]:
        view = IndexMap.of(_sizes(source), _sizes(shape), coordinates)
        yield op(x(*(source if op is arrays.gather else shape)), view)  # type: ignore[operator]
    yield from _indexed(op)


def _concats(op: Operation) -> Iterator[Node]:
    yield arrays.concat([x(2), y(1), variable("z", 2)])
    yield from (arrays.concat([x(2, 2), y(1, 2)], 0), arrays.concat([x(2, 2), y(2, 1)], 1))
    yield from (arrays.concat([x(2, 2, 2, 2), y(*with_axis(_sizes((2,) * 4), axis, ONE))], axis) for axis in range(4))


def _products(op: Operation) -> Iterator[Node]:
    layouts = [("i", "j", "ij"), *((a, b, "ij" if "j" in b else "i") for a in ("ik", "ki") for b in ("k", "kj", "jk"))]
    for lengths in ({"i": 2, "k": 3, "j": 1}, dict.fromkeys("ijk", 2)):
        yield from (product(x(*map(lengths.get, a)), y(*map(lengths.get, b)), a, b, c) for a, b, c in layouts)
    for a, b, c in [("hik", "hkj", "hij"), ("kih", "jhk", "jih"), ("ikl", "lkjh", "hij"), ("hi", "hjg", "ghij")]:
        yield product(x(*[2] * len(a)), y(*[2] * len(b)), a, b, c)


def _sums(op: Operation) -> Iterator[Node | Example]:
    yield from _by_kind(op)
    for shape in [(2, 2, 2), (2, 1, 3, 2)]:
        choices = (axes for count in (1, 2, 3) for axes in itertools.combinations(range(len(shape)), count))
        yield from (arrays.sum_of(x(*shape), axes) for axes in choices)


def _systems(op: Operation) -> Iterator[Node | Example]:
    """Vectors and matrices on the right, and a matrix that is stretched along their stack."""
    cases = [((1, 1), (1,), 1), ((2, 2), (2,), 1), ((2, 2), (2, 3), 2), ((2, 2, 2), (2, 2), 1), ((1, 2, 2), (2, 2), 1)]
    for left, right, rank in [*cases, *([((2, 2), (2, 2, 2), 2)] if op is linalg.solve else [])]:
        if isinstance(op, linalg.Solve) or rank == 1:
            yield op.build([x(*left), y(*right)], (rank,) if isinstance(op, linalg.Solve) else ())
    if op is linalg.solve:
        # The rows' terms are summed before the adjoint of a shared factor is solved for.
        yield Example(linalg.solve(linalg.cholesky(x(2, 2)), y(2, level=Level.ROW)), lengths=(1, 1))


def _indexed(op: Operation) -> Iterator[Example]:
    """Every value of the index, repeats included."""
    for picks, rest in itertools.product([(), (2,)], repeat=2):
        index = variable("index", *picks, index=3)
        node = arrays.take(x(3, *rest), index)
        node = node if op is arrays.gather else arrays.scatter(x(*node.shape), *node.attributes, index)
        places = Evaluation().everywhere(index)
        for values in itertools.product(map(sp.S, range(3)), repeat=len(places)):
            yield Example(node, given=dict(zip(places, values, strict=True)))


def _orders(lane: Sequence[sp.Symbol]) -> Iterator[tuple[dict, sp.Expr]]:
    """Every order of the entries, ties included, each with the mean of the largest."""
    top, gaps = sp.Dummy("top", real=True), [sp.Dummy("gap", positive=True) for _ in lane]
    for ranks in itertools.product(range(len(lane)), repeat=len(lane)):
        if len(set(ranks)) == max(ranks) + 1:
            winners = [entry for entry, rank in zip(lane, ranks, strict=True) if rank == 0]
            order = {entry: top - sum(gaps[:rank]) for entry, rank in zip(lane, ranks, strict=True)}
            yield order, sp.Add(*winners) / len(winners)


def _in_every_order(example: Example, lanes: Sequence[Sequence[sp.Symbol]]) -> Iterator[Example]:
    for choice in itertools.product(*map(_orders, lanes)):
        given = {entry: value for order, _ in choice for entry, value in order.items()}
        yield dataclasses.replace(example, given=given, branch=[mean for _, mean in choice])


def _maxima(op: Operation) -> Iterator[Example]:
    for shape, axes in [((3,), (0,)), ((2, 2), (0,)), ((2, 2), (1,)), ((2, 1), (0, 1))]:
        node = op.build([x(*shape)], (axes,))
        entries = np.moveaxis(Evaluation().at(x(*shape)), axes, range(-len(axes), 0))
        yield from _in_every_order(Example(node), entries.reshape(int(sp.Mul(*node.shape)), -1).tolist())


def _peaks(op: Operation) -> Iterator[Example]:
    for shape, steps in [((), 3), ((2,), 2)]:
        series = x(*shape, level=Level.STEP)
        lanes = np.reshape(Evaluation(lengths=[steps]).everywhere(series), (steps, -1)).T
        yield from _in_every_order(Example(timeline.peak(series), lengths=[steps]), lanes.tolist())


def _totals(op: Operation) -> Iterator[Example]:
    for level, (to, over) in itertools.product(LEVELS, itertools.combinations(LEVELS, 2)):
        if level <= over:
            yield Example(timeline.total(x(2, level=level), over, to), lengths=RAGGED)


def _recurrences(op: Operation) -> Iterator[Example]:
    """Two coupled states that start from a parameter, read at each step or after the last."""
    u, v = (STATE(Role.VARIABLE, name, (), Level.STEP) for name in "uv")
    multiply, add = elementwise.multiply, elementwise.add
    recurrences = {
        u: Recurrence(multiply(y(), y()), add(multiply(u, v), x(level=Level.STEP))),
        v: Recurrence(variable("z", level=Level.ROW), multiply(y(), u)),
    }
    yield Example(timeline.final(u) if op is timeline.final else multiply(u, v), recurrences, RAGGED)


def _stacks(op: Operation) -> Iterator[Example]:
    """A stack is as long as its row, so the rows of one case are equally long on its clock."""
    yield from (Example(timeline.stack_over_time(x(2, level=level)), lengths=(2, 2)) for level in LEVELS)
    yield Example(timeline.stack_over_time(x(level=Level.STEP)))
    yield Example(timeline.stack_over_time(x(level=OTHER)), lengths=(2, 1), on_clocks={OTHER.clock: (3, 3)})


def broadcasts() -> Iterator[Example]:
    """Elementwise operations on operands of different shapes and levels."""
    for small, large in [*STRETCHES, ((2, 1), (3,))]:
        yield from (Example(op(x(*small), y(*large))) for op in (elementwise.multiply, elementwise.add))
    for coarse, fine in itertools.combinations(LEVELS, 2):
        yield Example(elementwise.multiply(x(level=coarse), y(2, level=fine)), lengths=RAGGED)


_BY_NAME: dict[str, Callable[[Operation], Iterator[Node | Example]]] = {
    "gather": _views,
    "scatter": _scatters,
    "sum": _sums,
    "concat": _concats,
    "contraction": _products,
    **dict.fromkeys(["solve", "definite_solve", "mahalanobis"], _systems),
    "cumsum": lambda op: (op.build([x(*shape)], (k, back)) for shape, (k, *_) in AXES for back in (False, True)),
    "lyapunov": lambda op: (op.build([elementwise.divide(x(*own), 8), y(2, 2, 2)]) for own in [(2, 2), (2, 2, 2)]),
    "max": _maxima,
    "within": lambda op: (op.build([x()], (sp.S(length),)) for length in (1, 3)),
    "nonzero": lambda op: iter([op.build([x()])]),
    "peak": _peaks,
    "total": _totals,
    "stack_over_time": _stacks,
    "final": _recurrences,
    "state": _recurrences,
}


def _by_kind(op: Operation) -> Iterator[Node | Example]:
    """Cases for an operation of one operand."""
    if isinstance(op, timeline.Fold):
        yield from (Example(op(x(2, level=level)), lengths=RAGGED) for level in LEVELS)
    elif isinstance(op, pools.OnSamples):
        yield from (Example(op(x(2, level=level)), lengths=(2, 1, 2)) for level in (Level.ROW, Level.STEP))
    elif isinstance(op, linalg.MatrixFunction):
        name = "definite" if op in definite.OF_DEFINITE_MATRICES else "x"
        yield from (op(variable(name, *shape)) for shape in [(1, 1), (2, 2), (2, 2, 2)])
        yield from [op(x(3, 3)), op(matrices.tril(x(3, 3)))] if op in (linalg.logdet, linalg.cholesky) else ()
    elif list(inspect.signature(op.shape).parameters)[1:] == ["axes"]:
        yield from (op.build([x(*shape)], (axes,)) for shape, axes in AXES)
    elif len(inspect.signature(op.shape).parameters) == 1:
        yield from (op.build([x(*shape)]) for shape in [(3,), (2, 3)])
    else:
        raise NotImplementedError(f"add examples of {op.name} to {__name__}")


def examples(op: Operation) -> Iterator[Example]:
    for case in _BY_NAME.get(op.name, _by_kind)(op):
        yield case if isinstance(case, Example) else Example(case)
