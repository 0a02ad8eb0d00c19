"""Seeded random models with draws and SDEs."""

from random_models import Writer

INTEGRABLE = [
    *("{z} ** 2", "{z} ** 3", "sg.exp({z} / 2)", "sg.sin({z})", "{z} * sg.cos({z})", "sg.cosh({z} / 2)", "sg.erf({z})"),
    *("sg.relu({z})", "sg.Abs({z} - 0.3)", "sg.Heaviside({z})", "sg.Max({z}, 0.2) ** 2", "sg.where({z} > 0.1, {z}, 1)"),
    *("sg.softplus({z})", "sg.log(sg.sigmoid({z}))", "sg.tanh({z}) ** 2", "sg.sign({z}) * sg.exp({z} / 3)"),
]


class DrawingWriter(Writer):
    """Adds Gaussian draws, gradients inside the model, and states that follow an SDE. Some such models are refused."""

    def __init__(self, seed, fixed):
        super().__init__(seed, fixed)
        self.is_sde = self.has_time and self.random.random() < 0.4

    def moves(self):
        return super().moves() + [self.draw] * 4 * ("row" not in self.barred) + [self.slope]

    def draw(self):
        rng, barred = self.random, self.barred
        self.barred = barred | {"late"} if rng.random() < 0.7 else barred
        mean = self.pick()
        spread, self.barred = self.pick(mean.shape), barred
        positive, scales = f"(0.5 + sg.sigmoid({spread}))", []
        if len(mean.shape) == 1:
            square = f"sg.eye({mean.shape[0]}) + sg.outer(sg.sin({spread}), sg.sin({spread})) / ({mean.shape[0]})"
            scales = [f"cov={square}", f"factor={square}", f"precision=({positive}, sg.sin({spread}))"]
        scale = rng.choice([f"std={positive}", f"var={positive}", "std=0.7", *scales])
        each_step = self.has_time and "step" not in barred and rng.random() < 0.3
        name = f"xi{len(self.lines)}"
        self.lines.append(f"{name} = sg.normal(sg.tanh({mean}), {scale}, per_step={each_step}, estimator=ESTIMATOR)")
        return self.line(name + " / 2", mean.shape, mean, spread, adds="row" + " step" * each_step)

    def slope(self):
        x = self.pick()
        y = self.pick(x.shape)
        self.lines.append(f"{(inner := f'u{len(self.lines)}')} = {x} / 2")
        return self.line(f"sg.grad(sg.sum(sg.sin({inner} * sg.cos({y}))), {inner})", x.shape, x, y)

    def advance(self, state):
        if not self.is_sde:
            return super().advance(state)
        shape = ", ".join(map(str, state.shape))
        is_stratonovich = all(n.is_Integer for n in state.shape) and self.random.random() < 0.3
        self.declarations.append(f"d{state} = sg.wiener({shape}{', ' * bool(shape)}stratonovich={is_stratonovich})")
        diffusion = self.random.choice(["0.5", f"(1 + sg.sin({state}) / 2)", f"sg.sigmoid({self.leaf(state.shape)})"])
        self.lines.append(f"{state}.d = ({self.fitted(state.shape)} - {state}) * sg.dt + {diffusion} * d{state}")
        return state.name

    def total(self, terms):
        return super().total(terms) + " * sg.dt" * (self.is_sde and any("step" in term.traits for term in terms))


class IntegrableWriter(DrawingWriter):
    """A loss of simple functions of affine maps of the draws, which closed forms or quadrature may take."""

    moves, advance, total = Writer.moves, Writer.advance, Writer.total

    def affine(self, xi):
        self.barred = set() if "step" not in xi.traits else {"late"}
        (n,), first, same = self.shape(1), xi.shape[:1], self.pick(xi.shape)
        forms = [("{xi}", ()), ("{xi} * sg.cos({y}) + 0.2", xi.shape), ("sg.mean({xi} * sg.sin({y}))", xi.shape)]
        if xi.shape:
            forms += [("sg.sin({y}) @ {xi}", (n, *first)), ("{xi}[0] - {xi}[-1] * sg.cos({y})", ())]
            forms += [("sg.concat({xi}, 2 * {xi})[1:] + sg.sin({y})", ()), ("{xi}[0] - sg.sin({y})", ())]
        form, shape = self.random.choice(forms)
        y = same if shape == xi.shape else self.pick(shape)
        return f"({form.format(xi=xi, y=y)})", y

    def loss(self, terms):
        draws, self.barred = [], {"late"}
        for _ in range(self.random.choice([1, 1, 2])):
            draws.append(self.draw())
            del self.values[-1], self.unused[-1]
        pieces = []
        for _ in range(self.random.randint(1, 2)):
            (z, y), weight = self.affine(xi := self.random.choice(draws)), self.pick(())
            piece = f"sg.mean({self.random.choice(INTEGRABLE).format(z=z)}) * sg.cos({weight})"
            if self.random.random() < 0.2:
                piece += f" * sg.mean({(other := self.random.choice(draws))})"
                xi = xi._replace(traits=xi.traits | other.traits)
            is_per_step = "step" in xi.traits | y.traits | weight.traits
            pieces.append(f"sg.sum_over_time({piece})" if is_per_step else piece)
        self.lines.append(f"loss = {' + '.join(pieces)}")
