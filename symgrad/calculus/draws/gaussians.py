"""The algebra of a Gaussian law N(μ, C), with C = R Rᵀ, for each way of giving its scale.

Factors, inverses and reciprocals are built from the arguments alone, so they are computed no more often than those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import sympy

from ...ir import ONE, Node, Role, Shape, constant
from ...ir.operations import NORMAL, elementwise, linalg, matmul, matrices
from ...ir.operations.arrays import broadcast, reshape, sum_of, unstretched
from ...ir.operations.elementwise import add, divide, greater, less, log, logical_not, multiply, sqrt, subtract
from ...ir.operations.matrices import transposed
from ...ir.shapes import broadcast_shapes
from ..analysis.signs import is_nonnegative, is_positive
from .law import Fault, Law, logarithm

#: How far Cᵢⱼ may be from Cⱼᵢ, relative to √(Cᵢᵢ Cⱼⱼ). It allows for rounding in float32.
ASYMMETRY = sympy.Rational(1, 10**5)
#: This share of a squared pivot must still show beside its variance, or the law counts as singular.
PIVOT_MARGIN = sympy.Rational(1, 32)
#: So many standard deviations from the mean hold nearly all samples.
DEVIATIONS = 3


def squared(x: Node) -> Node:
    return multiply(x, x)


def column(x: Node) -> Node:
    """`x` with a last axis of length 1, so that it scales rows."""
    return reshape(x, (*x.shape, ONE)) if x.rank else x


def _row(x: Node) -> Node:
    """Each vector as a row, so that it scales the columns of its matrix."""
    return reshape(x, (*x.shape[:-1], ONE, x.shape[-1])) if x.rank > 1 else x


def _by_vectors(function: Callable[[Node, Node], Node], matrix: Node, vectors: Node) -> Node:
    """A product or a solve, of each matrix with its vector."""
    if vectors.rank == 1:
        return function(matrix, vectors)
    columns = function(matrix, column(vectors))
    return reshape(columns, columns.shape[:-1])


def _rows_times(rows: Node, matrix: Node) -> Node:
    return matmul(rows, matrix) if matrix.rank == 2 else _by_vectors(matmul, transposed(matrix), rows)


def _over(x: Node, divisor: Node) -> Node:
    """A divisor that many points share is inverted once."""
    return multiply(x, divide(1, divisor)) if divisor.level < x.level else divide(x, divisor)


def _not_positive(x: Node) -> Node:
    return logical_not(greater(x, 0))


def is_singular(matrix: Node, diagonal: Node) -> Node:
    """For each pivot, whether it shows that `matrix` is not positive definite, to within rounding."""
    # Rounding can leave a singular matrix with a tiny pivot, which is then lost beside its diagonal entry.
    pivots = squared(matrices.diag(linalg.cholesky(matrix)))
    return logical_not(greater(add(diagonal, multiply(PIVOT_MARGIN, pivots)), diagonal))


class Gaussian(Law):
    """The law of a draw. With a `shape`, that of as many independent copies as fill it."""

    is_diagonal = False

    def __init__(self, node: Node, shape: Shape = ()) -> None:
        super().__init__(node)
        mean, *self.scales = node.operands
        self.node, self.shape = node, broadcast_shapes(node.shape, shape)
        self.mean = broadcast(mean, self.shape)

    def deviation(self) -> Node:
        """R ε."""
        raise NotImplementedError

    def precise_deviation(self) -> Node:
        """C⁻¹ R ε."""
        raise NotImplementedError

    def variances(self) -> Node:
        """The diagonal of C."""
        raise NotImplementedError

    def times(self, rows: Node) -> Node:
        """C times a value shaped like the draw, or times each row of a stack of vectors."""
        raise NotImplementedError

    def log_determinant(self) -> Node:
        raise NotImplementedError

    def distance(self, gap: Node) -> Node:
        """gapᵀ C⁻¹ gap."""
        raise NotImplementedError

    def whitened(self, gap: Node) -> Node:
        """Rᵀ C⁻¹ gap: the shortest noise that gives this deviation."""
        raise NotImplementedError

    def relative_spread(self, other: Gaussian) -> Node:
        """tr(C⁻¹ C'), for the covariance C' of another law of this shape."""
        raise NotImplementedError

    def trace_with(self, matrix: Node) -> Node:
        """tr(P C) for a symmetric P, or a stack with one for each vector."""
        raise NotImplementedError

    def sample(self) -> Node:
        return add(self.mean, self.deviation())

    def own_distance(self) -> Node | None:
        """The `distance` of its own sample, if the noise alone gives that."""
        return sum_of(squared(self.noise)) if self.noise.shape == self.shape else None

    def log_density(self, at: Node) -> Node:
        if (shape := broadcast_shapes(self.shape, at.shape)) != self.shape:
            return type(self)(self.node, shape).log_density(at)
        volume = add(self.log_determinant(), sum_of(broadcast(constant(sympy.log(2 * sympy.pi)), shape)))
        return multiply(-sympy.S.Half, add(self.distance(subtract(at, self.mean)), volume))

    def divergence_from(self, other: Gaussian) -> Node:
        """KL(self ‖ other), for two laws of one shape."""
        spread = subtract(other.relative_spread(self), sum_of(broadcast(constant(1), self.shape)))
        volumes = subtract(other.log_determinant(), self.log_determinant())
        return multiply(sympy.S.Half, add(add(spread, volumes), other.distance(subtract(self.mean, other.mean))))

    def divergence(self) -> Node:
        """From N(0, I)."""
        moments = sum_of(subtract(add(self.variances(), squared(self.mean)), 1))
        return multiply(sympy.S.Half, subtract(moments, self.log_determinant()))

    def score(self) -> Node:
        pull = elementwise.stop_gradient(self.precise_deviation())
        spread = subtract(sum_of(multiply(pull, self.times(pull))), self.log_determinant())
        return add(sum_of(multiply(pull, self.mean)), multiply(sympy.S.Half, spread))


class Variance(Gaussian):
    is_diagonal = True

    def root(self) -> Node:
        return sqrt(self.scales[0])

    def deviation(self) -> Node:
        return multiply(self.root(), self.noise)

    def precise_deviation(self) -> Node:
        return multiply(divide(1, self.root()), self.noise)

    def variances(self) -> Node:
        return broadcast(self.scales[0], self.shape)

    def times(self, rows: Node) -> Node:
        return multiply(self.variances(), rows)

    def log_determinant(self) -> Node:
        return sum_of(broadcast(logarithm(unstretched(self.scales[0])), self.shape))

    def distance(self, gap: Node) -> Node:
        return sum_of(_over(squared(gap), self.scales[0]))

    def whitened(self, gap: Node) -> Node:
        return _over(gap, self.root())

    def relative_spread(self, other: Gaussian) -> Node:
        return sum_of(_over(other.variances(), unstretched(self.variances())))

    def trace_with(self, matrix: Node) -> Node:
        return sum_of(multiply(matrices.diag(matrix), self.variances()))

    def usual_span(self) -> tuple[Node, Node]:
        reach = multiply(DEVIATIONS, sqrt(self.variances()))
        return subtract(self.mean, reach), add(self.mean, reach)

    def entry_scores(self) -> Node:
        """The score of each entry on its own."""
        pull = elementwise.stop_gradient(self.precise_deviation())
        spread = subtract(multiply(squared(pull), self.variances()), log(self.variances()))
        return add(multiply(pull, self.mean), multiply(sympy.S.Half, spread))

    def faults(self) -> Iterator[Fault]:
        if not is_nonnegative(self.scales[0]):
            yield less(self.scales[0], 0), "has a negative variance"

    def degeneracies(self) -> Iterator[Node]:
        if not is_positive(self.scales[0]):
            yield elementwise.equal(self.scales[0], 0)


class Deviation(Variance):
    """A diagonal factor. Its sign does not change the law."""

    def root(self) -> Node:
        return self.scales[0]

    def variances(self) -> Node:
        return broadcast(squared(self.root()), self.shape)

    def log_determinant(self) -> Node:
        root = unstretched(self.root())
        return sum_of(broadcast(multiply(2, logarithm(root)) if is_positive(root) else log(squared(root)), self.shape))

    def distance(self, gap: Node) -> Node:
        return sum_of(squared(self.whitened(gap)))

    def relative_spread(self, other: Gaussian) -> Node:
        # The squares of two small scales could underflow where their ratio is an ordinary number.
        is_alike = isinstance(other, Deviation)
        return self.distance(broadcast(other.scales[0], self.shape)) if is_alike else super().relative_spread(other)

    def faults(self) -> Iterator[Fault]:
        return iter(())


class Factor(Gaussian):
    """R need not be square or triangular. The vectors of a stack are independent."""

    def root(self) -> Node:
        return self.scales[0]

    def covariance(self) -> Node:
        return matmul(self.root(), transposed(self.root()))

    def deviation(self) -> Node:
        return _by_vectors(matmul, self.root(), self.noise)

    def precise_deviation(self) -> Node:
        root = self.root()
        if not matrices.is_square(root):
            return _by_vectors(matmul, linalg.solve(self.covariance(), root), self.noise)
        return _by_vectors(linalg.solve, transposed(root), self.noise)

    def diagonal(self) -> Node:
        """Of each matrix C, which vectors may share."""
        return sum_of(squared(self.root()), [self.root().rank - 1])

    def variances(self) -> Node:
        return broadcast(self.diagonal(), self.shape)

    def times(self, rows: Node) -> Node:
        if self.root().level < rows.level:
            return _rows_times(rows, self.covariance())
        return _rows_times(_rows_times(rows, self.root()), transposed(self.root()))

    def log_determinant(self) -> Node:
        return sum_of(broadcast(linalg.logdet(self.covariance()), self.shape[:-1]))

    def square_root(self) -> Node:
        """A square matrix L with L Lᵀ = C."""
        return self.root() if matrices.is_square(self.root()) else linalg.cholesky(self.covariance())

    def distance(self, gap: Node) -> Node:
        return sum_of(squared(_by_vectors(linalg.solve, self.square_root(), gap)))

    def whitened(self, gap: Node) -> Node:
        if matrices.is_square(self.root()):
            return _by_vectors(linalg.solve, self.root(), gap)
        return _by_vectors(matmul, transposed(linalg.solve(self.covariance(), self.root())), gap)

    def relative_spread(self, other: Gaussian) -> Node:
        inverse = linalg.inv(self.square_root())
        return other.trace_with(matmul(transposed(inverse), inverse))

    def trace_with(self, matrix: Node) -> Node:
        return sum_of(broadcast(multiply(matrix, self.covariance()), (*self.shape, self.shape[-1])))

    def degeneracies(self) -> Iterator[Node]:
        rows, columns = self.root().shape[-2:]
        if rows != columns:
            yield greater(constant(rows), constant(columns))
        yield is_singular(self.covariance(), self.diagonal())


class Covariance(Factor):
    """Only the symmetric part is read, so the gradient is symmetric."""

    def root(self) -> Node:
        return linalg.cholesky(self.scales[0])

    def covariance(self) -> Node:
        return matrices.symmetric_part(self.scales[0])

    def diagonal(self) -> Node:
        return matrices.diag(self.scales[0])

    def times(self, rows: Node) -> Node:
        return _rows_times(rows, self.covariance())

    def faults(self) -> Iterator[Fault]:
        matrix, roots = self.scales[0], sqrt(self.diagonal())
        gap = elementwise.absolute(subtract(matrix, transposed(matrix)))
        is_asymmetric = greater(gap, multiply(column(roots), multiply(ASYMMETRY, _row(roots))))
        is_indefinite = _row(_not_positive(matrices.diag(self.root())))
        yield elementwise.logical_or(is_asymmetric, is_indefinite), "has a cov that is not symmetric positive definite"


class RankOnePrecision(Gaussian):
    """C⁻¹ = D + u uᵀ. With η = 1 / (1 + uᵀD⁻¹u), nothing here costs more than the length of u."""

    def __init__(self, node: Node, shape: Shape = ()) -> None:
        super().__init__(node, shape)
        self.d, self.u = (broadcast(scale, self.shape[-1:]) for scale in self.scales)
        self.inverse = divide(1, self.d)
        self.scaled = multiply(self.inverse, self.u)
        self.growth = add(1, matmul(self.u, self.scaled))
        self.eta = divide(1, self.growth)

    def deviation(self) -> Node:
        plain = multiply(sqrt(self.inverse), self.noise)
        shrinking = multiply(divide(self.eta, add(1, sqrt(self.eta))), self.scaled)
        return subtract(plain, multiply(shrinking, matmul(self.u, plain)))

    def precise_deviation(self) -> Node:
        deviation = self.deviation()
        return add(multiply(self.d, deviation), multiply(self.u, matmul(self.u, deviation)))

    def variances(self) -> Node:
        return broadcast(subtract(self.inverse, multiply(self.eta, squared(self.scaled))), self.shape)

    def times(self, rows: Node) -> Node:
        along = multiply(column(matmul(rows, self.scaled)), multiply(self.eta, self.scaled))
        return subtract(multiply(self.inverse, rows), along)

    def log_determinant(self) -> Node:
        of_diagonal = sum_of(broadcast(logarithm(unstretched(self.d)), self.shape))
        return elementwise.negative(add(sum_of(broadcast(log(self.growth), self.shape[:-1])), of_diagonal))

    def distance(self, gap: Node) -> Node:
        return add(sum_of(multiply(self.d, squared(gap))), sum_of(squared(matmul(gap, self.u))))

    def whitened(self, gap: Node) -> Node:
        growth = multiply(divide(matmul(self.u, gap), add(1, sqrt(self.growth))), self.scaled)
        return multiply(sqrt(self.d), add(gap, growth))

    def relative_spread(self, other: Gaussian) -> Node:
        along = multiply(self.u, other.times(broadcast(self.u, self.shape)))
        return sum_of(add(multiply(self.d, other.variances()), along))

    def trace_with(self, matrix: Node) -> Node:
        along = multiply(multiply(self.eta, self.scaled), matmul(matrix, self.scaled))
        return sum_of(broadcast(subtract(multiply(matrices.diag(matrix), self.inverse), along), self.shape))

    def faults(self) -> Iterator[Fault]:
        if not is_positive(self.d):
            yield elementwise.less_equal(self.d, 0), "has a precision (d, u) whose d is not positive"


GAUSSIANS: dict[str, type[Gaussian]] = {
    "std": Deviation,
    "var": Variance,
    "cov": Covariance,
    "factor": Factor,
    "precision": RankOnePrecision,
}


def gaussian_of(node: Node, shape: Shape = ()) -> Gaussian:
    return GAUSSIANS[node.attributes[1]](node, shape)


def with_own_distances(change: Callable[[Node], Node | None]) -> Callable[[Node], Node | None]:
    """For a rewrite that replaces draws. Where one follows its noise, its own density needs no subtraction or solve."""
    known: dict[Node, Node | None] = {}

    def changed(node: Node) -> Node | None:
        new = known.get(node) or change(node)
        if node.op is NORMAL and node.leaf.role is Role.NOISE and new is (law := gaussian_of(node)).sample():
            known[law.distance(subtract(new, law.mean))] = law.own_distance()
        return new

    return changed


def is_a_stack(node: Node) -> bool:
    """Whether a draw is several vectors, each with a full covariance."""
    return node.attributes[1] in GAUSSIANS and not (law := gaussian_of(node)).is_diagonal and len(law.shape) > 1
