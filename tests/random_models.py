"""Seeded random models over the whole table of operations, as source text that a failing test can print."""

import random
from typing import NamedTuple

import sympy

import symgrad as sg

# Each keeps its operand inside its domain, or discards what falls outside.
UNARY = [
    *(f"sg.{name}({{x}})" for name in ["sin", "cos", "tanh", "atan", "asinh", "erf", "erfc"]),
    *(f"sg.{name}({{x}})" for name in ["sigmoid", "softplus", "relu", "Abs"]),
    *(f"sg.{name}(sg.tanh({{x}}))" for name in ["exp", "tan", "sinh", "cosh", "expm1"]),
    *(f"sg.{name}(0.9 * sg.sin({{x}}))" for name in ("asin", "acos", "atanh", "erfinv", "log1p")),
    *(f"sg.{name}(0.5 + {{x}} ** 2)" for name in ("log", "sqrt", "loggamma", "digamma")),
    *("sg.acosh(1.5 + {x} ** 2)", "sg.floor({x} + 0.137) * {x}", "sg.ceil({x} + 0.137)", "sg.clip({x}, -0.31, 0.41)"),
    *(f"(1.5 + sg.sin({{x}})) ** {n}" for n in (-1, -2, -5, -0.5, 0.5, 1.5, 0.3)),
    *(f"sg.sin({{x}}) ** {n}" for n in (2, 3, 7)),
    *("-{x}", "0.3 - {x}", "0 * {x}", "{x} / 3", "2 ** sg.cos({x})", "{x} * sg.stop_gradient({x})"),
    *("sg.sign({x} - 0.11)", "sg.Heaviside({x} - 0.11) * {x}", "sg.Max({x}, 0)", "sg.Min({x}, 0.21)"),
    *("sg.log(1 + sg.exp({x}))", "1 / (1 + sg.exp(-{x}))", "sg.exp({x}) / (1 + sg.exp({x}))"),
    *("sg.log(sg.sigmoid({x}))", "sg.log(1 - sg.sigmoid({x}))", "sg.exp(sg.sin({x})) - 1", "sg.log(1 + {x} ** 2)"),
    *("sg.where({x} > 0.11, sg.sqrt({x}), 0)", "sg.where({x} <= 0.11, {x}, sg.log({x}))"),
    "sg.Piecewise((-{x}, {x} < -0.31), ({x} ** 2, {x} < 0.41), (0.2, True))",
]
BINARY = [
    *("{x} + {y}", "{x} - {y}", "{x} * {y}") * 3,
    *("{x} / (1 + {y} ** 2)", "(0.5 + {x} ** 2) ** sg.sin({y})", "sg.atan2({x}, 1.5 + sg.sin({y}))"),
    *("sg.logaddexp({x}, {y})", "sg.xlogy({x}, 0.5 + {y} ** 2)", "sg.logbeta(0.5 + {x} ** 2, 1.5 + sg.sin({y}))"),
    *("sg.Max({x}, {y} + 0.013)", "sg.Min({x}, {y} + 0.013)", "({x} >= 0.11) * {y}"),
    "sg.where(({x} > 0.11) & ~({y} > 0.31), {x}, {y})",
    "sg.where(({x} < 0.11) | sg.Eq({y}, 7), sg.sin({y}), 0.5)",
]


class Value(NamedTuple):
    """`traits` are those of all it depends on: "step", "row", "state", and "late" for what exists after the loop."""

    name: str
    shape: tuple
    traits: frozenset

    def __str__(self):
        return self.name


class Writer:
    def __init__(self, seed, fixed):
        self.random = rng = random.Random(seed)
        self.declarations, self.lines, self.values, self.unused = [], [], [], []
        self.has_time, self.barred = rng.random() < 0.85, set()
        self.lengths = []
        for name in "AB":
            if fixed or rng.random() < 0.3:
                self.lengths.append(sympy.Integer(rng.choice([1, 2, 2, 3, 3, 4] if fixed else [1, 2, 3, 5, 9, 17])))
            else:
                self.declarations.append(f"{name} = sg.size()")
                self.lengths.append(sympy.Symbol(name, integer=True, positive=True))
                self.leaf((self.lengths[-1],), "param")
        self.leaf(self.shape(), "series" if self.has_time and rng.random() < 0.9 else "data")

    def shape(self, rank=None):
        rank = self.random.choice([0, 1, 1, 2]) if rank is None else rank
        return tuple(self.random.choice(self.lengths) for _ in range(rank))

    def declare(self, role, shape, keywords=()):
        name = f"{role[0] if role != 'state' else 'h'}{len(self.declarations)}"
        self.declarations.append(f"{name} = sg.{role}({', '.join([*map(str, shape), *keywords])})")
        traits = {"param": "", "data": "row", "series": "row step", "state": "row step state"}[role]
        return Value(name, tuple(shape), frozenset(traits.split()))

    def input_role(self):
        return self.random.choice(["data"] + ["series"] * 2 * (self.has_time and "step" not in self.barred))

    def leaf(self, shape, role=None):
        role = role or ("param" if "row" in self.barred or self.random.random() < 0.65 else self.input_role())
        return self.keep(self.declare(role, shape))

    def keep(self, value):
        self.values.append(value)
        self.unused.append(value)
        return value

    def pick(self, shape=None, rank=None):
        """A value of this shape or rank: one that nothing reads yet if there is one, and sometimes a new leaf."""
        fitting = [
            value
            for value in self.values
            if shape in (None, value.shape) and rank in (None, len(value.shape)) and not value.traits & self.barred
        ]
        if not fitting or self.random.random() < 0.05:
            fitting = [self.leaf(self.shape(rank) if shape is None else shape)]
        fresh = [value for value in fitting if value in self.unused]
        value = self.random.choice(fresh if fresh and self.random.random() < 0.7 else fitting)
        if value in self.unused:
            self.unused.remove(value)
        return value

    def line(self, text, shape, *operands, adds="", drops=""):
        traits = frozenset(adds.split()).union(*(operand.traits for operand in operands)) - set(drops.split())
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {text}")
        return self.keep(Value(name, tuple(shape), traits))

    def unary(self):
        x = self.pick()
        return self.line(self.random.choice(UNARY).format(x=x), x.shape, x)

    def binary(self):
        x = self.pick()
        forms = [("{}", x.shape), ("{}", x.shape), ("{}", ()), ("{}", x.shape[-1:])]
        form, shape = self.random.choice(forms + [("{}[:, None]", x.shape[:1])] * (len(x.shape) == 2))
        y = self.pick(shape)
        a, b = self.random.sample([x.name, form.format(y)], 2)
        return self.line(self.random.choice(BINARY).format(x=a, y=b), x.shape, x, y)

    def product(self):
        x, (n,) = self.pick(rank=self.random.choice([1, 1, 2])), self.shape(1)
        first, last, rest = x.shape[0], x.shape[-1], x.shape[1:]
        forms = [
            ("{y} @ {x}", (n, first), (n, *rest)),
            ("{y} @ {x}", (n, first), (n, *rest)),
            ("{y}.T @ {x}", (first, n), (n, *rest)),
            ("{x} @ {y}", (last, n), (*x.shape[:-1], n)),
            ("{x} @ {y}.T", (n, last), (*x.shape[:-1], n)),
            ("{x} @ {y}", (last,), x.shape[:-1]),
            ("{y} @ {x}", (first,), rest) if rest else ("sg.outer({x}, {y})", (n,), (first, n)),
        ]
        form, other, shape = self.random.choice(forms)
        y = self.pick(other)
        return self.line(f"sg.atan({form.format(x=x, y=y)})", shape, x, y)

    def reduction(self):
        x = self.pick(rank=self.random.choice([1, 2]))
        axis = self.random.choice([None, *range(len(x.shape))])
        reduced = () if axis is None else x.shape[:axis] + x.shape[axis + 1 :]
        forms = [(f"sg.{name}({x}, axis={axis})", reduced) for name in ("sum", "mean", "max", "logsumexp")]
        forms += [(f"sg.{name}({x}, axis={axis})", x.shape) for name in ("softmax", "log_softmax")]
        forms += [
            (f"sg.log(sg.sum(sg.exp({x}), axis={axis}))", reduced),
            (f"sg.exp({x}) / sg.sum(sg.exp({x}))", x.shape),
            (f"sg.log(sg.softmax({x})[0])", x.shape[1:]),
            (f"({x} - sg.mean({x})) / sg.sqrt(sg.mean(({x} - sg.mean({x})) ** 2) + 0.1)", x.shape),
        ]
        return self.line(*self.random.choice(forms), x)

    def movement(self):
        x = self.pick(rank=self.random.choice([1, 2]))
        y, n, rest = self.pick(x.shape), x.shape[0], x.shape[1:]
        part = self.random.randrange(2)
        forms = [
            (f"{x}[{-part}] + {y}[0]", rest),
            (f"sg.split(sg.concat({x}, {y}) ** 2, 2)[{part}]", x.shape),
            (f"sg.concat({x}, {y})[1 : {n + 1}]", x.shape),
            (f"sg.concat({x}, {y})", (2 * n, *rest)),
        ]
        if rest:
            forms += [
                (f"({x} * {y}).T", x.shape[::-1]),
                (f"{x}[:, {-part}] * {y}[:, 0]", (n,)),
                (f"sg.concat({x}, {y}, axis=1)[:, 1 : {rest[0] + 1}]", x.shape),
                (f"sg.tril({x}, {-part}) + {y}", x.shape),
                (f"sg.diag({x} @ {y}.T)", (n,)),
            ]
        else:
            forms += [
                (f"sg.concat({x}[-1], {y}, 0.5)[:{n}]", x.shape),
                (f"sg.diag({x}) + sg.eye({n}) + {y}[None]", (n, n)),
                (f"sg.cos(sg.arange({n})) * {x} + sg.ones({n}) * {y} + sg.zeros({n})", x.shape),
            ]
            if n.is_Integer:
                forms += [(f"{x} * {[round(self.random.uniform(-1, 1), 2) for _ in range(n)]} + {y}", x.shape)]
        return self.line(*self.random.choice(forms), x, y)

    def lookup(self):
        x = self.pick(rank=self.random.choice([1, 2]))
        axis = self.random.randrange(len(x.shape))
        index = self.declare(self.input_role(), self.shape(self.random.choice([0, 0, 1])), [f"index={x.shape[axis]}"])
        shape = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
        return self.line(f"{x}[{':, ' * axis}{index}]", shape, x, index)

    def factorisation(self):
        x = self.pick(rank=2)
        n = x.shape[0]
        positive, y = (
            f"sg.sin({x}) @ sg.sin({x}).T + sg.eye({n})",
            self.pick((n, *self.shape(self.random.randrange(2)))),
        )
        skewed = f"{positive} + 0.3 * sg.tril(sg.ones({n}, {n}), -1) / ({n})"
        forms = [
            (f"sg.solve({skewed}, {y})", y.shape),
            (f"sg.cholesky({positive}) @ {y}", y.shape),
            (f"sg.logdet({skewed}) * {y}", y.shape),
        ]
        return self.line(*self.random.choice(forms), x, y)

    def missing(self):
        x = self.pick()
        seen = self.declare(self.input_role(), x.shape)
        return self.line(f"sg.where(sg.isnan({seen}), 0.1 * {x}, sg.sin({seen} * {x}))", x.shape, x, seen)

    def over_time(self):
        barred = self.barred
        self.barred = barred - {"step"} | ({"state"} if "late" in barred else set())
        x, self.barred = self.pick(), barred
        name = self.random.choice(["first", "sum_over_time", "mean_over_time", "max_over_time"])
        return self.line(
            f"sg.{name}({x})", x.shape, x, adds="row" + " late" * ("state" in x.traits), drops="step state"
        )

    def clock(self):
        x, name = self.pick(), self.random.choice(["steps"] + ["time"] * ("step" not in self.barred))
        return self.line(f"{x} * sg.cos(sg.{name})", x.shape, x, adds="row" + " step" * (name == "time"))

    def moves(self):
        moves = [self.unary, self.binary, self.product] * 3 + [self.reduction, self.movement] * 2
        return moves + [self.lookup, self.factorisation, self.missing] + [self.over_time, self.clock] * self.has_time

    def grow(self, count, barred):
        self.barred = set(barred.split())
        for _ in range(count):
            self.random.choice(self.moves())()

    def advance(self, state):
        """Writes the state's step, and gives the text that later lines read it by."""
        leaving = self.random.choice([f"0.5 * {state} + {{}}", "{}"]).format(self.fitted(state.shape))
        self.lines.append(f"{state}.next = {leaving if self.random.random() < 0.85 else self.pick(state.shape)}")
        return f"{state}.next"

    def fitted(self, shape):
        """Text for a value of this shape that reads something of any shape."""
        return f"sg.tanh({self.pick(shape)} + sg.mean(sg.sin({self.pick()})))"

    def body(self, length):
        rng, states = self.random, []
        self.grow(rng.randrange(length // 4 + 1), "late")
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]) * self.has_time):
            states.append(state := self.keep(self.declare("state", self.shape())))
            if rng.random() < 0.5:
                self.grow(rng.randrange(2), "step state late")
                start = rng.choice([self.fitted(state.shape), self.pick(state.shape), self.pick(()), 0.4])
                self.lines.append(f"{state}.init = {start}")
        for state in states:
            self.grow(length // (len(states) + 1), "late")
            self.line(self.advance(state), state.shape, state)
        for state in states:
            if rng.random() < 0.3:
                self.line(f"{state}.final", state.shape, adds="row late")
        self.grow(length // (len(states) + 1), "")
        has_loss = rng.random() < 0.9
        for k in range(rng.choice([0, 1, 2]) if has_loss else 2):
            self.lines.append(f"out{k} = sg.output({self.pick()})")
        if has_loss:
            self.loss([*self.unused, self.pick()])
        return self.declarations + self.lines

    def added(self, terms):
        return " + ".join(f"sg.mean(sg.sin({term}))" for term in terms) or "0"

    def total(self, terms):
        return f"sg.atan({self.added(terms)})"

    def loss(self, terms):
        steps = [value for value in terms if "step" in value.traits]
        once = self.added(value for value in terms if value not in steps)
        is_summed = steps and self.random.random() < 0.4
        self.lines.append(
            f"loss = sg.sum_over_time({self.added(steps)}) + {once}" if is_summed else f"loss = {self.total(terms)}"
        )
        if self.random.random() < 0.25:
            self.barred = {"row"}
            self.lines.append(f"penalty = sg.sum({self.pick()} ** 2)")


def random_body(seed, fixed=False, length=10, writer=Writer):
    """The lines of a class body. With `fixed`, every dimension is a small int."""
    return writer(seed, fixed).body(length)


def model_of(body, estimator="auto", **keywords):
    namespace = {"sg": sg, "KEYWORDS": keywords, "ESTIMATOR": estimator, "__name__": __name__}
    exec("\n    ".join(["class Random(sg.Model, **KEYWORDS):", *body]), namespace)
    return namespace["Random"]
