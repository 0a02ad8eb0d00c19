"""Seeded random models that compute integers, and look things up with them."""

from random_models import Writer

INTEGER = [
    *("{a} + {b}", "{b} - {a}", "{a} * {b} - 3", "-{a} // 2 + {b}", "{a} % -3 * {b}", "{a} // (sg.Abs({b}) + 1)"),
    *("sg.Max({a}, {b})", "sg.where({a} > {b}, {a}, -{b})"),
]


class IntegerWriter(Writer):
    """Its models compute indices. Each is in range, or is discarded where it is not."""

    def moves(self):
        return super().moves() + [self.computed_lookup] * 12

    def integer(self, shape, depth=2):
        """Text for an integer that broadcasts to this shape, and the values that it reads."""
        rng = self.random
        if depth and rng.random() < 0.8:
            (a, first), (b, second) = self.integer(shape, depth - 1), self.integer(rng.choice([shape, ()]), depth - 1)
            return f"({rng.choice(INTEGER).format(a=a, b=b)})", first + second
        if (kind := rng.randrange(4)) == 0:
            x = self.pick((*shape, *self.shape(1)))
            return f"sg.arg{rng.choice(['max', 'min'])}({x} + sg.arange({x.shape[-1]}) / 7, axis=-1)", [x]
        if kind == 1:
            return f"(({(x := self.pick(shape))} > 0.1) * 2)", [x]
        index = self.declare(self.input_role(), shape, ["index=5"])
        if kind == 2 and self.has_time and "step" not in self.barred:
            return f"({index} - sg.time)", [index._replace(traits=index.traits | {"step"})]
        return f"({index} + sg.arange({shape[-1]}))" if shape else index.name, [index]

    def computed_lookup(self):
        x, own = self.pick(rank=self.random.choice([1, 2])), self.shape(self.random.choice([0, 0, 1]))
        (i, first), (j, second), n = self.integer(own), self.integer(()), x.shape[-1]
        guarded = f"sg.where(({i} >= 0) & ({i} < {n}), {x}[..., {{}}], 0.1 * {j})"
        forms = [
            (f"{x}[..., {i} % {n}] * sg.cos({j})", x.shape[:-1] + own),
            (f"{guarded.format(i)}  # in NumPy: {guarded.format(f'{i} % {n}')}", x.shape[:-1] + own),
            (f"{x} * sg.one_hot({j} % {n}, {n}) + sg.cos(sg.sum({i}))", x.shape),
        ]
        forms += [(f"{x}[{j} % {x.shape[0]}, {i} % {n}]", own)] * (len(x.shape) == 2)
        return self.line(*self.random.choice(forms), x, *first, *second)
