"""A cell of your own in JAX, under `jit`, `grad` and `vmap`, trained with Optax.

A leaky network learns to say what its input was three steps ago. Its readout is ordinary JAX.
"""

import jax
import jax.numpy as jnp
import optax

import symgrad as sg

DELAY = 3


class Leaky(sg.Model, dtype="float32"):
    H = sg.size()
    U, W, leak = sg.param(H, init=0.1), sg.param(H, H), sg.param(H, init=1)
    x = sg.series()
    h = sg.state(H)

    h.next = h + sg.sigmoid(leak) * (sg.tanh(U * x + W @ h) - h)
    y = sg.output(h.next)


def main():
    module = sg.compile(Leaky)
    cell, optimiser = sg.to_jax(module), optax.adam(0.01)

    def predict(params, x):
        """For one sequence. Mapped over a batch, it is still one call of the module."""
        return cell(params, x=x)["y"] @ params["readout"]

    def loss_of(params, x):
        return jnp.mean((jax.vmap(predict, (None, 0))(params, x)[:, DELAY:] - x[:, :-DELAY]) ** 2)

    @jax.jit
    def step(params, state, key):
        loss, grad = jax.value_and_grad(loss_of)(params, jax.random.normal(key, (32, 40)))
        updates, state = optimiser.update(grad, state)
        return optax.apply_updates(params, updates), state, loss

    params = module.init(H=32, seed=0) | {"readout": jnp.zeros(32)}
    state = optimiser.init(params)
    for update in range(301):
        params, state, loss = step(params, state, jax.random.key(update))
        if update % 100 == 0:
            print(f"Update {update}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
