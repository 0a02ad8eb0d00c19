"""Seeded random models whose values have three or four axes, with every view and product on them."""

import math

import sympy
from random_draws import DrawingWriter, IntegrableWriter
from random_models import BINARY, Writer

from symgrad.ir.lengths import as_length

#: No value gets larger than this, if every open size is 3.
MOST_ENTRIES = 400


def listed(parts):
    return f"({', '.join(map(str, parts))},)"


def without(shape, *axes):
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def replaced(shape, axis, *lengths):
    return (*shape[:axis], *map(as_length, lengths), *shape[axis + 1 :])


def entries(shape):
    return math.prod(n.xreplace(dict.fromkeys(n.free_symbols, sympy.Integer(3))) for n in shape)


class TensorWriter(Writer):
    def shape(self, rank=None):
        shape = super().shape(self.random.choice([0, 1, 2, 3, 3, 3, 4]) if rank is None else rank)
        while entries(shape) > MOST_ENTRIES // 4:
            shape = replaced(shape, max(range(len(shape)), key=lambda axis: entries([shape[axis]])), 2)
        return shape

    def tensor(self):
        """A value of high rank, and its axes in a random order."""
        x = self.pick(rank=self.random.choice([3, 3, 4]))
        return x, self.random.sample(range(len(x.shape)), len(x.shape))

    def one_of(self, forms, *operands):
        small = [form for form in forms if entries(form[1]) <= MOST_ENTRIES] or [(operands[0].name, operands[0].shape)]
        return self.line(*self.random.choice(small), *operands)

    def subscript(self):
        (x, _), key, shape = self.tensor(), [], []
        for n in x.shape:
            forms = [(":", n), (":", n), ("::-1", n), ("::2", (n + 1) // 2), ("::-3", (n + 2) // 3), ("-1", None)]
            if n.is_Integer:
                ends = self.random.choice([(1, 9, 2), (-9, -1, 1), (9, 0, -1), (-2, -9, -2)])
                forms += [(":".join(map(str, ends)), count)] if (count := len(range(n)[slice(*ends)])) else []
            part, length = self.random.choice(forms)
            key, shape = [*key, part], shape if length is None else [*shape, as_length(length)]
            if len(shape) < 3 and self.random.random() < 0.1:
                key, shape = [*key, "None"], [*shape, sympy.Integer(1)]
        return self.line(f"{x}[{', '.join(['...', *key[1:]] if key[0] == ':' else key)}]", shape, x)

    def rearrangement(self):
        (x, order), shift = self.tensor(), self.random.choice([-5, -1, 1, 2])
        s, a, b = x.shape, *order[:2]
        moved = tuple(s[axis] for axis in order)
        forms = [
            (f"{x}.transpose{listed(order)}", moved),
            (f"{x}.mT", (*s[:-2], s[-1], s[-2])),
            (f"{x}.reshape{listed(moved)}", moved),
            (f"{x}.transpose{listed(order)}.reshape(-1, {moved[-1]})", (as_length(math.prod(moved[:-1])), moved[-1])),
            (f"sg.sin({x}.T.reshape(-1)[::-1]).reshape({listed([-1, *s[1:]])})", s),
            (f"sg.roll({x}, {shift}, {a})", s),
            (f"sg.roll({x}, {shift})", s),
            (f"sg.roll({x}, (1, {shift}), ({a}, {b}))", s),
        ]
        return self.one_of(forms, x)

    def joining(self):
        x, (a, *_) = self.tensor()
        y, s = self.pick(x.shape), x.shape
        widths = [self.random.choice([(0, 0), (1, 0), (1, 2)]) for _ in s]
        padded = tuple(n + sum(width) for n, width in zip(s, widths, strict=True))
        forms = [
            (f"sg.concat({x}, {y}, axis={a})", replaced(s, a, 2 * s[a])),
            (f"sg.split(sg.sin(sg.concat({x}, {y}, {x}, axis={a})), 3, axis={a})[1]", s),
            (f"sg.stack([{x}[0], {y}[-1]], axis={a})", (*s[1 : a + 1], sympy.Integer(2), *s[a + 1 :])),
            (f"sg.pad({x} * {y}, {widths})", padded),
            (f"sg.pad({x}, {widths}, constant_values=sg.mean({y}))", padded),
        ]
        return self.one_of(forms, x, y)

    def along_axes(self):
        x, order = self.tensor()
        axes, keeps = order[: self.random.choice([1, 2, 2, 3])], self.random.random() < 0.4
        kept = tuple(sympy.Integer(1) if axis in axes else n for axis, n in enumerate(x.shape))
        shape = kept if keeps else without(x.shape, *axes)
        names = ("sum", "mean", "max", "min", "logsumexp", "norm")
        forms = [(f"sg.{name}({x}, axis={listed(axes)}, keepdims={keeps})", shape) for name in names]
        forms += [(f"sg.{name}({x}, axis={listed(axes)})", x.shape) for name in ("softmax", "log_softmax")]
        forms += [(f"sg.tanh(sg.cumsum({x}, axis={axes[0] - len(order)}))", x.shape)] * 3
        forms += [(f"{x} / (0.5 + sg.norm({x}, axis={axes[0]}, keepdims=True))", x.shape)]
        return self.one_of(forms, x)

    def stretching(self):
        x, order = self.tensor()
        y = self.pick(without(x.shape, *order[:2]))
        key = ", ".join("None" if axis in order[:2] else ":" for axis in range(len(order)))
        a, b = self.random.sample([x.name, f"{y}[{key}]"], 2)
        return self.line(self.random.choice(BINARY).format(x=a, y=b), x.shape, x, y)

    def advanced_index(self):
        x, order = self.tensor()
        (a, b), s, picks = sorted(order[:2]), x.shape, self.shape(self.random.choice([0, 1, 1, 2]))
        indices = [self.declare(self.input_role(), picks, [f"index={s[axis]}"]) for axis in (a, b)]
        keys = list(map(str, indices))
        if self.random.random() < 0.3 and not picks:
            keys[1], picks, indices = "[0, -1, -1]", (sympy.Integer(3),), indices[:1]
        key = ", ".join(dict(zip((a, b), keys, strict=True)).get(axis, ":") for axis in range(len(s)))
        shape = (*s[:a], *picks, *s[b + 1 :]) if b == a + 1 else (*picks, *without(s, a, b))
        return self.line(f"{x}[{key}]", shape, x, *indices)

    def contraction(self):
        (x, order), (n,) = self.tensor(), self.shape(1)
        s, own = x.shape, "abcd"[: len(order)]
        shared = order[: self.random.choice([1, 2, 2, 3])]
        kept = [axis for axis in order if axis not in shared[: self.random.choice([0, 1, 1, 2])]][:3]
        spec = f"{own},{''.join(own[axis] for axis in shared)}z->z{''.join(own[axis] for axis in kept)}"
        forms = [
            (f"sg.einsum('{spec}', {x}, {{}})", (*(s[axis] for axis in shared), n), (n, *(s[axis] for axis in kept))),
            (f"{x} @ {{}}", (*s[:-2], s[-1], n), (*s[:-1], n)),
            (f"{{}} @ {x}", (n, s[-2]), (*s[:-2], n, s[-1])),
            (f"{x} @ {{}}", s[-1:], s[:-1]),
            (f"sg.einsum('...ii->i...', {x} @ {{}}.mT)", s, (s[-2], *s[:-2])),
        ]
        form, other, shape = self.random.choice(forms + forms[:1])
        if max(entries(other), entries(shape)) > MOST_ENTRIES:
            return x
        return self.line(f"sg.atan({form.format(y := self.pick(other))})", shape, x, y)

    def convolution(self):
        x = self.pick(rank=self.random.choice([2, 3, 3]))
        stride, window = self.random.choice([1, 2]), self.random.choice([1, 2, 3])
        kernel = self.pick(tuple(map(sympy.S, (2, x.shape[0], *[window] * (len(x.shape) - 1)))))
        shape = sympy.Integer(2), *(as_length((n + 2 - window) // stride + 1) for n in x.shape[1:])
        return self.one_of([(f"sg.atan(sg.conv({x}, {kernel}, stride={stride}, padding=1))", shape)], x, kernel)

    def moves(self):
        views = [self.subscript, self.rearrangement, self.along_axes, self.contraction] * 6
        return super().moves() + views + [self.joining, self.stretching, self.advanced_index, self.convolution] * 3


class DrawingTensorWriter(TensorWriter, DrawingWriter):
    """Draws, gradients inside the model, and SDEs, of high rank."""


class IntegrableTensorWriter(TensorWriter, IntegrableWriter):
    """Views of draws of high rank, for closed forms and quadrature."""

    def affine(self, xi):
        if len(xi.shape) < 3:
            return super().affine(xi)
        self.barred = set() if "step" not in xi.traits else {"late"}
        y = self.pick(())
        forms = ["{xi}", "{xi}.T[::2]", "sg.roll({xi}, 1, 1) * 0.5 - {xi}", "{xi}.reshape(-1)[::-2]", "{xi}[..., 0]"]
        forms += ["sg.mean({xi})", "sg.pad({xi}, 1)", "sg.cumsum({xi}, 1)", "sg.mean({xi}, axis=(0, 2))"]
        return f"({self.random.choice(forms).format(xi=xi)} + sg.sin({y}))", y


TENSOR_WRITERS = TensorWriter, DrawingTensorWriter, IntegrableTensorWriter
