"""A run of training: what it has reached, how an update and the end of an epoch change that, and its `Fit`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..templates.support.interface.description import PER_STEP
from ..templates.support.interface.spelling import AnySpelling
from .batches import Batches, LabelsSeen, points_in
from .interrupts import Uninterrupted
from .optimiser import Optimiser, Places
from .options import refuse_training, roles_of
from .results import Arrays, Checkpoint, Fit
from .rules import Rule
from .slopes import Parts, Slopes, in_parts, places_in
from .validation import Best, Validation, copied

#: The parameters that repay compiling an update: for a module that is compiled itself, and for one on NumPy.
FUSED_FROM = {"numba": 2**15, "numpy": 2**20}


class Run:
    validation: Validation | None = None
    best: Best | None = None
    #: Only for the checkpoint: the batches hold it too.
    wrt: list[str] | None = None

    def __init__(self, interface: Any, params: Any, rule: Rule, seed: int, batches: Batches, carry_state: bool) -> None:
        self.interface, self.given, self.batches, self.carry_state = interface, params, batches, carry_state
        self.model = model = interface.model
        self.start = interface.gather(params, {}, None, None)
        self.labels = LabelsSeen(getattr(self.start, "labels", ()), carry_state)
        self.labels.check_columns(batches.labels)
        backend = "numba" if any(own.costs for own in model.entry_points.values()) else "numpy"
        self.parts: Parts | None = None
        if sum(array.size for array in self.start.values()) < FUSED_FROM[backend]:
            self.optimiser = Optimiser(model, self.start, rule)
        else:
            # A small model on NumPy never waits for Numba to be imported.
            from .fused import FusedOptimiser

            self.optimiser = FusedOptimiser(model, self.start, rule)
            self.parts = Parts() if backend == "numba" and not (model.has_pools or model.has_differences) else None
        # One seed for all updates would train on one fixed set of draws.
        self.seed, self.seeds = seed, np.random.PCG64(seed) if model.is_random or model.has_dropout else None
        #: What is drawn once for a series must stay the same in all the batches that the series is cut into.
        has_step_draws = any(model.fields[key].per == PER_STEP for key in model.named("noise", "mask"))
        self.draws_by_epoch = carry_state and not has_step_draws
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        self.epochs, self.uninterrupted = 0, Uninterrupted()
        self.state: Arrays = {}
        self._plan: Any = None
        self._places: Places = ()
        self._draw_seed()

    def resume(self, earlier: Fit, checkpoint: Checkpoint) -> None:
        """For a run that was made with the parameters of `earlier`, which is only read."""
        optimiser = self.optimiser
        if self.best and self.validation and checkpoint.since_best is not None:
            # The validation inputs may be other ones now.
            self.best.keep(optimiser.params, self.validation.loss(optimiser.params), checkpoint.since_best)
            self.best.is_latest = not checkpoint.latest
        stored = checkpoint.latest, checkpoint.totals, checkpoint.squares
        for own, kept in zip((optimiser.params, optimiser.totals, optimiser.squares), stored, strict=True):
            for name in own.keys() & kept.keys():
                if own[name].shape != kept[name].shape:
                    raise ValueError(
                        f"{name} has the shape {own[name].shape}, and had {kept[name].shape} in the run to resume: "
                        "pass the parameters as `params` to start afresh"
                    )
                own[name][...] = kept[name]
        optimiser.counts |= checkpoint.counts
        self.losses, self.validation_losses = list(earlier.losses), list(earlier.validation_losses)
        self.epochs = earlier.epochs
        self.batches.resume(checkpoint.place)
        self.state = copied(checkpoint.state) if self.carry_state and self.batches.position else {}
        if self.seeds:
            self.seeds = np.random.PCG64(self.seed).advance(self.epochs if self.draws_by_epoch else len(self.losses))
            self._draw_seed()

    def _draw_seed(self) -> None:
        self.next_seed = self.seeds and int(self.seeds.random_raw()) >> 1

    def gradient(self, batch: Mapping[str, Any], share: float) -> tuple[Any, ...]:
        """What `update` takes, for a batch with this share of the penalty. Nothing changes yet."""
        interface, given = self.interface, dict(batch)
        if self.seeds:
            if self.model.has_dropout:
                refuse_training(given)
                given["training"] = True
            given.setdefault("seed", self.next_seed)
        if self.state:
            given["state"] = self.state
        try:
            plan, arrays = interface.prepare("gradient", self.optimiser.params, given, given.pop("wrt", None))
        except ValueError as error:
            if not self.state or "state[" not in str(error):
                raise
            raise ValueError(
                f"{error}. That is the state that carry_state brings from the last batch, so all the batches of an "
                "epoch need the same examples and samples: give an example that has ended a length of 0"
            ) from None
        if type(arrays) is not dict:
            self.labels.check(arrays.labels)
        if share != 1:
            arrays["weight:penalty"] = np.array(share, plan.dtype)
        plan = plan.with_state() if self.carry_state else plan
        # Quadrature adds up many runs of the kernel.
        if parts := self.parts if self.model.is_random or "rule:weight" not in plan.entry_point.inputs else None:
            plan, arrays["call:parts"] = in_parts(plan), parts
        if plan is not self._plan:
            self._plan, self._places = plan, places_in(plan)
        if parts:
            self._catch_up(arrays)
        sums, results = interface.run(plan, arrays)
        if not math.isfinite(loss := sums.item(0)):
            advice = "lower the rate, or look for NaN in the data" if self.losses else "check the data and `params`"
            raise FloatingPointError(f"the loss is {loss} at update {len(self.losses) + 1}: {advice}")
        slopes = Slopes(sums, self._places)
        if parts:
            slopes = Slopes(parts.numbers, self._places, parts.shares, plan.part_length, plan.samples)
        state = interface.final_state(plan, arrays, results) if self.carry_state else {}
        return loss, slopes, max(points_in(plan, arrays), 1), state, plan.threads

    def update(self, rate: float, loss: float, slopes: Slopes, points: int, state: Arrays, threads: int) -> None:
        with self.uninterrupted:
            if not self.optimiser.step(slopes, points, rate, threads):
                raise FloatingPointError(f"the gradient is not finite at update {len(self.losses) + 1}: lower the rate")
            self.losses.append(loss / points)
            self.state = state
            self.batches.position += 1
            if self.best:
                self.best.is_latest = False
            if self.seeds and not self.draws_by_epoch:
                self._draw_seed()

    def _catch_up(self, inputs: Mapping[str, np.ndarray] | None = None) -> None:
        with self.uninterrupted:
            self.optimiser.catch_up(inputs)

    def end_epoch(self) -> None:
        if self.validation:
            self._catch_up()
        loss = self.validation.loss(self.optimiser.params) if self.validation else None
        if loss is not None and math.isnan(loss) and not self.validation_losses:
            raise FloatingPointError("the validation loss is nan after the first epoch: look for NaN in its inputs")
        with self.uninterrupted:
            if loss is not None:
                self.validation_losses.append(loss)
                if self.best:
                    self.best.consider(self.optimiser.params, loss)
            self.epochs, self.state = self.epochs + 1, {}
            self.batches.end_epoch()
            if self.draws_by_epoch:
                self._draw_seed()

    def result(self, is_last: bool) -> Fit:
        """It shares no array with this run, unless the run is over."""
        self._catch_up()
        optimiser, best = self.optimiser, self.best if self.best and self.best.params else None
        own: Any = dict if is_last else copied
        trained = own(best.params if best else optimiser.params)
        spellings = getattr(self.start, "spellings", {})
        params = {**self.given, **{spellings.get(name, name): array for name, array in trained.items()}}
        is_respelled = spellings or not set(self.model.other_spellings).isdisjoint(trained)
        is_latest = not best or best.is_latest
        checkpoint = Checkpoint(
            self.model.name,
            roles_of(self.model),
            self.model.loss_digest,
            optimiser.rule,
            self.wrt,
            self.carry_state,
            dict(optimiser.counts),
            self.seed,
            self.batches.place(),
            best.since if best else None,
            {} if is_latest else own(optimiser.params),
            own(optimiser.totals),
            own(optimiser.squares),
            copied(self.state),
        )
        losses = list(self.losses), list(self.validation_losses)
        return Fit(AnySpelling(params) if is_respelled else params, *losses, self.epochs, checkpoint)
