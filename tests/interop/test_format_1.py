"""What was stored with the first release still opens. format_1/ has pickles of `sg.to_torch` of the bundled GARCH."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import torch
from modules import built

from symgrad.models.garch import Garch


def test_a_pickled_adapter_gives_values_gradients_and_states(backend):
    adapter = pickle.loads(
        lzma.decompress((Path(__file__).parent / f"format_1/garch_{backend}.pickle.xz").read_bytes())
    )
    module, y = built(Garch, "numpy"), np.random.default_rng(0).normal(size=(3, 40))
    values, pullback = module.vjp(start := module.init(), y=y)
    wanted = pullback({"loss": 1, "variance": np.ones((3, 40))})

    for each in (adapter, pickle.loads(pickle.dumps(adapter))):
        params = {name: torch.tensor(value, requires_grad=True) for name, value in start.items()}
        found, state = each.with_state(params, y=torch.tensor(y))
        (found["loss"] + found["variance"].sum() + each.loss(params, y=y) * 0).backward()
        np.testing.assert_allclose(found["loss"].item(), values.loss)
        np.testing.assert_allclose(state["h"].detach(), values.state["h"])
        np.testing.assert_allclose([params[name].grad for name in wanted], list(wanted.values()))
