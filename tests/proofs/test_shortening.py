"""Large models of any rank are verified on short axes, and a wrong rule still shows there."""

import dataclasses

import numpy as np
import pytest
import sympy

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir import INPUT, TABLE, Equations, Level, Point, Role, shapes
from symgrad.ir.index_maps import Coordinate, IndexMap, counter
from symgrad.ir.operations import arrays, linalg, matrices, product
from symgrad.ir.operations.arrays import gather, reshape, scatter, slice_of, sum_of, transpose
from symgrad.ir.operations.elementwise import add, exp, multiply, tanh
from symgrad.ir.operations.softmax import softmax
from symgrad.proofs.numerical.dimensions import small_sizes
from symgrad.proofs.numerical.stand_ins import reads, shortened
from symgrad.proofs.verify import VerificationError, verify

H, W = map(shapes.size_symbol, "HW")


class Blank(sg.Model):
    a = sg.param()
    loss = a


def shape(*lengths):
    return tuple(map(sympy.S, lengths))


def param(name, *lengths):
    return INPUT(Role.PARAM, name, shape(*lengths), Level.CALL)


def data(name, *lengths, index=None):
    return INPUT(Role.DATA, name, shape(*lengths), Level.ROW, index and sympy.S(index))


def model_of(value, sizes=()):
    equations = Equations({"loss": sum_of(multiply(param("weights", *value.shape), tanh(value)))})
    leaves = {node.leaf.key: node for node in equations.order() if node.op is INPUT}
    return dataclasses.replace(Blank.__specification__, leaves=leaves, sizes=sizes, equations=equations)


def verified(model):
    return verify(derive_entry_points(model), model)


def conv(x, kernel, stride, padding):
    channels, *sides = x.shape
    padded = (channels, *(n + 2 * padding for n in sides))
    x = scatter(x, IndexMap.of(padded, x.shape, [counter(0), counter(1, padding), counter(2, padding)]))
    window = kernel.shape[2:]
    positions = [sympy.floor((n - k) / stride) + 1 for n, k in zip(padded[1:], window, strict=True)]
    moves = [Coordinate(sympy.S.Zero, ((3 + k, sympy.S(stride)), (1 + k, sympy.S.One))) for k in (0, 1)]
    patches = gather(x, IndexMap.of(padded, (channels, *window, *positions), [counter(0), *moves]))
    return tanh(product(kernel, patches, "ocuv", "cuvyx", "oyx"))


def encoder():
    x = conv(data("x", 3, 64, 64), param("K", 32, 3, 4, 4), 2, 1)
    x = conv(conv(x, param("L", 32, 32, 3, 3), 2, 1), param("M", 64, 32, 5, 5), 1, 0)
    return product(param("D", 10, 64 * 12 * 12), reshape(x, shape(64 * 12 * 12)), "ik", "k", "i")


def heads():
    mixed = product(data("x", 100, 1024), param("A", 3072, 1024), "tk", "jk", "tj")
    q, k, v = (reshape(slice_of(mixed, 1, 1024 * n, 1024), shape(100, 16, 64)) for n in range(3))
    q = arrays.concat([slice_of(q, 2, 32, 32), slice_of(q, 2, 0, 32)], 2)
    shares = softmax(product(q, k, "thd", "shd", "hts"), [2])
    return reshape(transpose(product(shares, v, "hts", "shd", "htd"), [1, 0, 2]), shape(100, 1024))


def patches():
    tiles = transpose(reshape(param("x", 3, 224, 224), shape(3, 14, 16, 14, 16)), [1, 3, 0, 2, 4])
    return reshape(tiles, shape(196, 768))


def strides():
    x = param("x", 40, 90, 90)
    diagonal = gather(x, IndexMap.of(x.shape, shape(40, 90), [counter(0), counter(1), counter(1)]))
    odd, backward = slice_of(diagonal, 1, 1, 45, 2), slice_of(diagonal, 1, 89, 45, -2)
    picked = arrays.take(x, data("i", 45, index=70), data("j", 45, index=90), axis=1)
    table = TABLE.build([], (shape(2, 40, 45), tuple(np.linspace(1, 2, 3600))))
    return multiply(table, add(multiply(odd, slice_of(backward, 0, 39, 40, -1)), picked))


def process():
    gaps = np.subtract.outer(*[np.linspace(0, 50, 500)] * 2) ** 2
    table = TABLE.build([], (shape(500, 500), tuple(-gaps.ravel())))
    covariance = add(
        exp(multiply(table, exp(param("rate")))), multiply(exp(param("noise")), matrices.eye(shape(500)[0]))
    )
    return add(linalg.solve(covariance, param("y", 500)), linalg.logdet(covariance))


def cube():
    """Its axes are of one length, so that a swap of two keeps every shape."""
    x = product(param("x", 30, 30, 30), param("y", 30, 30, 30), "abk", "kbc", "abc")
    split = reshape(param("z", 900, 900), shape(30, 30, 30, 30))
    return multiply(sum_of(transpose(split, [1, 3, 0, 2]), [1]), transpose(x, [1, 2, 0]))


@pytest.mark.parametrize("build", [encoder, heads, patches, strides, process, cube])
def test_a_large_model_is_verified_on_few_numbers(build):
    model = model_of(build())
    derived = derive_entry_points(model)
    nodes = [node for entry_point in derived.entry_points.values() for node in entry_point.order()]
    frame = Point({}, (1,), {}, shortened(nodes, derived.written.order(), {}))
    assert sum(reads(node, frame) for node in derived.written.order()) < 10_000
    assert all(min(n, 2) <= frame.resolved(n) <= n for node in nodes for n in node.shape)
    verification = verify(derived, model)
    assert verification.is_complete
    assert verification.is_shortened


def swapping(monkeypatch, op, rank):
    right = type(op).adjoint

    def wrong(self, node, cotangent, position):
        share = right(self, node, cotangent, position)
        is_square = share.rank == rank and share.shape[-1] == share.shape[-2]
        return transpose(share, [*range(rank - 2), rank - 1, rank - 2]) if is_square else share

    monkeypatch.setattr(type(op), "adjoint", wrong)


@pytest.mark.parametrize(("op", "rank"), [(product, 3), (gather, 3), (gather, 4), (sum_of, 4)], ids=str)
def test_a_swap_of_two_axes_is_caught(monkeypatch, op, rank):
    swapping(monkeypatch, op, rank)
    with pytest.raises(VerificationError):
        verified(model_of(cube()))


@pytest.mark.parametrize(
    "mistaken",
    [
        lambda at: at._replace(terms=tuple((k, sympy.S.One) for k, _ in at.terms)),
        lambda at: at._replace(offset=sympy.S.Zero) if at.offset == 1 else at,
    ],
    ids=["stride", "padding"],
)
def test_a_wrong_window_is_caught(monkeypatch, mistaken):
    def wrong(self, node, cotangent, position):
        (view,) = node.attributes
        back = scatter if self is gather else gather
        is_spatial = len(view.source) == 3 and not view.stretches
        return back(
            cotangent, view._replace(coordinates=tuple(map(mistaken, view.coordinates))) if is_spatial else view
        )

    for op in (gather, scatter):
        monkeypatch.setattr(type(op), "adjoint", wrong)
    with pytest.raises(VerificationError):
        verified(model_of(conv(param("x", 20, 12, 12), param("K", 20, 20, 3, 3), 2, 1)))


def test_a_fault_that_wrapping_alone_makes_is_no_fault(monkeypatch):
    """A right rule may undo a step of 2 by laying zeros between the entries, which is no scatter."""
    right = type(gather).adjoint

    def interleaving(self, node, cotangent, position):
        if node.attributes[0].coordinates[:1] != (counter(0, 0, 2),):
            return right(self, node, cotangent, position)
        return reshape(arrays.stack([cotangent, arrays.zeros(node.shape)], 1), node.operands[0].shape)

    monkeypatch.setattr(type(gather), "adjoint", interleaving)
    assert verified(model_of(slice_of(param("x", 10, 900), 0, 0, 5, 2))).is_complete


def test_open_sizes_leave_room_for_every_window():
    x = conv(conv(data("x", 2, H, W), param("K", 2, 2, 5, 5), 3, 0), param("L", 2, 2, 7, 7), 2, 0)
    model = model_of(x, (H, W))
    sizes = small_sizes(model)
    assert all(2 <= length.xreplace(sizes) <= 4 for length in x.shape)
    assert sizes[H] != sizes[W]
    assert verified(model).is_complete
