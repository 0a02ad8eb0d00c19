"""Seeded random ODEs, and random models that reduce over their samples."""

from random_draws import DrawingWriter
from random_models import Writer

SMOOTH = ["sg.sin({x})", "sg.tanh({x})", "sg.softplus(sg.sin({x}))", "1 / (1 + {x} ** 2)", "sg.erf({x})"]
#: Each has a switch within the first twentieth of a unit of time.
SWITCHES = [
    "sg.where(sg.time > 0.03 + sg.sin({p}) / 50, 1, -0.5)",
    "sg.Abs(sg.time - 0.04 + sg.sin({p}) / 70)",
    "sg.cos(sg.floor(27.3 * sg.time + 0.37)) * sg.sin({p})",
    "sg.Max(sg.sin(45 * sg.time), sg.sin({p}) / 2)",
    "sg.cos(9 * sg.time + {p})",
]


class FlowWriter(Writer):
    """States that follow an ODE, with jumps, switches in time and integrals. The rates are smooth in the states."""

    def body(self, length):
        rng, self.has_time = self.random, True
        self.grow(length // 2, "late step")
        self.barred, states = {"late"}, [self.declare("state", self.shape()) for _ in range(rng.choice([1, 2, 2, 3]))]
        self.leaf(self.shape(), "series")
        for state in states:
            self.barred = {"late", "step"}
            self.lines.append(f"{state}.init = 1.5 + {self.fitted(state.shape)}")
            self.barred = {"late"}
            if rng.random() < 0.6:
                self.lines.append(f"{state}.jump = {self.fitted(state.shape)} / 4 - {state} / 8")
        for state in states:
            pull = f"sg.mean({rng.choice(SMOOTH).format(x=rng.choice(states))})"
            switch = rng.choice(SWITCHES).format(p=self.leaf((), "param"))
            self.lines.append(f"{state}.d = ({self.fitted(state.shape)} * {pull} - {state} / 2 + {switch}) * sg.dt")
        ends = [self.line(f"{state}.next", state.shape, state) for state in states]
        self.lines.append(f"out = sg.output({rng.choice(ends)})")
        terms = [f"sg.sum_over_time({self.added(ends)})", self.added([f"{rng.choice(states)}.final"])]
        terms += [f"sg.sum_over_time(({self.added(states)}) * sg.dt)"] * (rng.random() < 0.5)
        return [*self.declarations, *self.lines, f"loss = {' + '.join(terms)}"]


class PoolingWriter(DrawingWriter):
    """Means and log-sum-exps over samples, which later lines read. Some such models are refused."""

    def moves(self):
        return super().moves() + [self.pool] * 4 * ("row" not in self.barred)

    def pool(self):
        x, name = self.draw(), self.random.choice(["mean_over_samples", "logsumexp_over_samples"])
        y = self.pick(x.shape)
        pooled = f"sg.{name}(sg.sin({x} + {y}))"
        return self.line(self.random.choice([pooled, f"{x} - {pooled}"]), x.shape, x, y)

    def loss(self, terms):
        super().loss([*terms, self.pool()])
