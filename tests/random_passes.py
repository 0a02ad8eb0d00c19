"""Seeded random models of several passes, clocks, lags and stacks, each with a second text in plain NumPy.

That one holds a whole series as an array with a time axis, for one example, and shares no code with symgrad. It takes
complex numbers, so a complex step gives its derivatives.
"""

import random
from typing import NamedTuple

import numpy as np

WIDTH, WORDS, MOST_STEPS = 2, 4, 12


def scan(W, x, start, is_reversed, delay):
    """The values that enter each step, those that leave it, and the last. With a delay, it reads an earlier one too."""
    entering, h = [], start
    for row in x[::-1] if is_reversed else x:
        entering.append(h)
        h = np.tanh(W @ h + row - (entering[-1 - delay] / 2 if 0 < delay < len(entering) else 0))
    way = -1 if is_reversed else 1
    return np.array(entering)[::way], np.array([*entering[1:], h])[::way], h


def lag(x, k):
    return np.concatenate([np.zeros((k, *x.shape[1:]), x.dtype), x])[: len(x)]


def attend(query, memory, is_causal):
    weights = np.exp(query @ memory.T)
    weights = np.tril(weights) if is_causal else weights
    return weights / weights.sum(-1, keepdims=True) @ memory


def peak(x):
    return np.take_along_axis(x, x.real.argmax(0)[None], 0)[0]


class Value(NamedTuple):
    """A vector. Its clock is "" if it is constant in time."""

    name: str
    clock: str

    def __str__(self):
        return self.name


class Passes:
    """`body` is the model's lines, and `plain` those of the reference."""

    def __init__(self, seed, length=7, has_stacks=True):
        self.random = rng = random.Random(seed)
        self.clocks = rng.choice([["time"], ["time", "source"], ["time", "source"], ["source", "target"], ["source"]])
        self.body = [f"{clock} = sg.clock()" for clock in self.clocks if clock != "time"]
        self.body.append(f"H = {rng.choice([WIDTH, 'sg.size()'])}")
        self.plain, self.values, self.unread, self.params, self.words = [], [], [], {}, {}
        self.series = {f"x_{clock}": clock for clock in self.clocks}
        for name, clock in self.series.items():
            self.body.append(f"{name} = sg.series(H{self.on(clock)})")
            self.keep(Value(name, clock))
        moves = [self.recur] * 4 + [self.mix, self.delay, self.reduce] * 2 + [self.count, self.embed]
        for _ in range(length):
            rng.choice(moves + [self.attend, self.view] * 2 * has_stacks)()
        self.finish()

    @staticmethod
    def on(clock):
        return "" if clock == "time" else f", clock={clock}"

    @staticmethod
    def own(clock):
        return "sg" if clock == "time" else clock

    def param(self, *shape):
        self.params[name := f"p{len(self.params)}"] = tuple(WIDTH if n == "H" else n for n in shape)
        self.body.append(f"{name} = sg.param({', '.join(map(str, shape))})")
        return name

    def keep(self, value):
        self.values.append(value)
        self.unread.append(value)
        return value

    def line(self, written, plain, clock):
        name = f"v{len(self.values)}"
        self.body.append(f"{name} = {written}")
        self.plain.append(f"{name} = {plain}")
        return self.keep(Value(name, clock))

    def pick(self, *clocks):
        fitting = [value for value in self.values if value.clock in (clocks or self.clocks)]
        if not fitting:
            return Value(self.param("H"), "")
        value = self.random.choice([x for x in fitting if x in self.unread] * 3 + fitting)
        self.unread = [other for other in self.unread if other != value]
        return value

    def mix(self):
        x, W = self.pick(), self.param("H", "H")
        y = self.pick(x.clock, "")
        self.line(f"sg.tanh({W} @ {x} + {y}) * {y}", f"np.tanh({x} @ {W}.T + {y}) * {y}", x.clock)

    def recur(self):
        rng, x, W, h = self.random, self.pick(), self.param("H", "H"), f"h{len(self.values)}"
        is_reversed, start = rng.random() < 0.5, self.pick("") if rng.random() < 0.6 else None
        delay = 0 if is_reversed else rng.choice([0, 0, 1, 2])
        self.body += [f"{h} = sg.state(H, reverse={is_reversed}{self.on(x.clock)})"]
        self.body += [f"{h}.init = {start}"] if start else []
        self.body += [f"{h}.next = sg.tanh({W} @ {h} + {x}{f' - sg.lag({h}, {delay}) / 2' if delay else ''})"]
        self.plain += [f"{h} = scan({W}, {x}, {start or 'np.zeros(WIDTH)'}, {is_reversed}, {delay})"]
        forms = [(h, f"{h}[0]", x.clock), (f"{h}.next", f"{h}[1]", x.clock), (f"{h}.final", f"{h}[2]", "")]
        for form in rng.sample(forms, rng.choice([1, 1, 2])):
            self.line(*form)

    def delay(self):
        x, k = self.pick(), self.random.choice([1, 1, 2, 3, 5])
        self.line(f"sg.lag({x}, {k}) + 0.1", f"lag({x}, {k}) + 0.1", x.clock)

    def reduce(self):
        x = self.pick()
        forms = {"first": "{}[0]", "sum_over_time": "{}.sum(0)", "mean_over_time": "{}.mean(0)"}
        name, plain = self.random.choice([*forms.items(), ("max_over_time", "peak({})")])
        self.line(f"sg.sin(sg.{name}({x}))", f"np.sin({plain.format(x)})", "")

    def count(self):
        x, clock = self.pick(), self.random.choice(self.clocks)
        written = f"{x} * sg.cos({self.own(x.clock)}.time + {self.own(clock)}.steps)"
        self.line(written, f"{x} * np.cos(np.arange(len({x})) + len(x_{clock}))[:, None]", x.clock)

    def embed(self):
        clock, table, word = self.random.choice(self.clocks), self.param(WORDS, "H"), f"word{len(self.words)}"
        self.words[word] = clock
        self.body.append(f"{word} = sg.series(index={WORDS}{self.on(clock)})")
        self.line(f"{table}[sg.lag({word} - 2) + 2]", f"{table}[lag({word} - 2, 1) + 2]", clock)

    def attend(self):
        x = self.pick()
        query, own = self.pick(*self.clocks, ""), self.own(x.clock)
        memory, plain = f"sg.stack_over_time({x})", x.name
        if self.random.random() < 0.4:
            table = self.param(MOST_STEPS, "H")
            memory, plain = f"({memory} + {table}[:{own}.steps])", f"{x} + {table}[:len({x})]"
        scores = f"{memory} @ {query}"
        if is_causal := query.clock == x.clock and self.random.random() < 0.7:
            places = self.random.choice([f"sg.arange({own}.steps)", f"sg.stack_over_time({own}.time)"])
            scores = f"sg.where({places} <= {own}.time, {scores}, -sg.oo)"
        self.line(f"sg.softmax({scores}) @ {memory}", f"attend({query}, {plain}, {is_causal})", query.clock)

    def view(self):
        x = self.pick()
        stack, own = f"sg.stack_over_time({x})", self.own(x.clock)
        forms = [
            (f"{stack}[::-1][{own}.time]", f"{x}[::-1]", x.clock),
            (f"sg.cumsum({stack}, 0)[{own}.time] / 3", f"{x}.cumsum(0) / 3", x.clock),
            (f"{stack}[-1]", f"{x}[-1]", ""),
            (f"{stack}[{own}.steps // 2]", f"{x}[len({x}) // 2]", ""),
            (f"sg.mean({stack} ** 2, 0)", f"({x} ** 2).mean(0)", ""),
            (f"sg.logsumexp({stack}, 0)", f"np.log(np.exp({x}).sum(0))", ""),
            (f"sg.cos(sg.arange({own}.steps)) @ {stack}", f"np.cos(np.arange(len({x}))) @ {x}", ""),
            (f"sg.tanh({stack}.T @ {stack})[0]", f"np.tanh({x}.T @ {x})[0]", ""),
        ]
        self.line(*self.random.choice(forms))

    def finish(self):
        terms, self.shown, weights = list(self.unread), self.pick(), self.param("H")
        total = " + ".join(
            f"sg.{'sum_over_time' if x.clock else 'sum'}(sg.sin({weights} @ {x}))" for x in terms or [self.shown]
        )
        plain = " + ".join(f"np.sin({x} @ {weights}).sum()" for x in terms or [self.shown])
        if self.random.random() < 0.5:
            # A loss for each step, of whichever clock.
            total = f"sg.cos(({total}) / 3 + {self.shown}[0])"
            plain = f"np.cos(({plain}) / 3 + {self.shown}[:, 0]).sum()"
        self.body += [f"shown = sg.output({self.shown})", f"loss = {total}"]
        self.plain += [f"shown = {self.shown}", f"loss = {plain}"]

    def inputs(self, lengths):
        """Parameters, and padded series."""
        rng, arrays = np.random.default_rng(0), {}
        for name, clock in (self.series | self.words).items():
            shape = (len(lengths[clock]), max(lengths[clock]))
            arrays[name] = rng.integers(WORDS, size=shape) if name in self.words else rng.normal(size=(*shape, WIDTH))
            for row, count in zip(arrays[name], lengths[clock], strict=True):
                row[count:] = -1 if name in self.words else np.nan
        return {name: rng.normal(size=shape) * 0.7 for name, shape in self.params.items()}, arrays

    def reference(self, params, arrays, lengths):
        """The loss of the call, and the output of each example."""
        examples, clocks = [], self.series | self.words
        for row in range(len(lengths[self.clocks[0]])):
            own = {name: array[row, : lengths[clocks[name]][row]] for name, array in arrays.items()}
            exec("\n".join(self.plain), names := globals() | params | own)
            examples.append(names)
        return sum(names["loss"] for names in examples), [names["shown"] for names in examples]
