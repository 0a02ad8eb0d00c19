"""What stacks and convolutions become in a kernel: tiles, the order of axes in memory, loops and layouts."""

import math

import pytest
from programs import prepared

import symgrad as sg
from symgrad.codegen.kernels import layouts_for, print_kernel


def kernel_of(model, layout="wide"):
    return print_kernel(model.__specification__, prepared(model, "gradient"), layout, "float64").lines


def shapes_of(lines, kind):
    """Of the arrays that are declared as this kind."""
    calls = (line.partition(f"kernel.{kind}(")[2].rstrip(")").split(", ") for line in lines)
    return [tuple(int(word) for word in words if word.isdigit()) for words in calls if words != [""]]


class Encoder(sg.Model):
    A, B, x = sg.param(16, 3, 3, 3), sg.param(32, 16, 3, 3), sg.data(3, 12, 12)
    loss = sg.sum(sg.conv(sg.tanh(sg.conv(x, A, padding=1)), B) ** 2)


def heads(N):
    class Heads(sg.Model):
        P, R, x, S = sg.param(N, 6, 5), sg.param(N, 6, 6), sg.series(5), sg.state(N, 6, 6)
        k = sg.tanh(sg.einsum("nij,nj->ni", R, P @ x))
        S.next = S + sg.einsum("nij,nj->ni", S, k)[:, :, None] * k[:, None, :]
        loss = sg.sum(S.next**2)

    return Heads


def test_a_convolution_keeps_its_channels_last_and_its_gradient_in_one_sum():
    lines = kernel_of(Encoder)
    assert {(12, 12, 16), (10, 10, 32)} <= set(shapes_of(lines, "buffer"))
    assert not {(16, 12, 12), (32, 10, 10)} & set(shapes_of(lines, "buffer"))
    assert sum('points="inner"' in line for line in lines) == 2


@pytest.mark.parametrize("layout", ["wide", "lanes"])
def test_windows_and_their_slopes_are_never_formed(layout):
    assert max(map(math.prod, shapes_of(kernel_of(Encoder, layout), "buffer"))) <= 32 * 16 * 3 * 3


def test_shared_stacks_are_multiplied_for_many_points_at_once():
    lines = kernel_of(heads(4))
    assert (24, 5) in shapes_of(lines, "packed")
    assert shapes_of(lines, "outer_accumulator") == [(24, 5)]
    assert sum('batch=1, rows=1, inner=0, points="inner"' in line for line in lines) == 1


@pytest.mark.parametrize("layout", ["wide", "lanes"])
@pytest.mark.parametrize("count", [2, 8])
def test_no_loop_over_the_heads_is_written_out(count, layout):
    lines = kernel_of(heads(count), layout)
    loops = {line.split(" in ")[1] for line in lines if line.endswith(f"({count}):")}
    assert loops == {f"kernel.rolled({count}):"}


@pytest.mark.parametrize(
    ("shape", "layouts"), [((2, 4, 8), ("lanes",)), ((8, 8, 8), ("wide", "lanes")), ((32, 32, 8), ("wide",))]
)
def test_the_layouts_depend_on_the_entries_of_a_stack(shape, layouts):
    class Stack(sg.Model):
        w, x = sg.param(), sg.data(*shape)
        loss = sg.sum(sg.tanh(w * x))

    assert layouts_for(Stack.__specification__, "numba") == layouts
