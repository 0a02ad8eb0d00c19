"""Trains a stack of selective state-space blocks, like Mamba's (Gu and Dao, 2023), and lets it write.

Two models share the network and its dict of parameters. `Reader` predicts a given text. `Writer` draws each character
and reads it back at the next step, so one call writes a whole passage. The text is Python's own language reference.
"""

import argparse
import textwrap
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg
from symgrad.layers import Dense, LayerNorm

BLOCKS, MODES, RANK, TAPS = 2, 8, 8, 4
STREAMS, WINDOW = 32, 32
PROMPT = "When a class definition is executed, the "


def silu(x):
    return x * sg.sigmoid(x)


class Block(sg.Layer):
    """Each channel is a linear system h' = A h + B u, y = C h. The input selects B, C and the length of the step."""

    def __init__(self, D):
        E = 2 * D
        self.norm, self.widen, self.narrow = LayerNorm(D), Dense(D, 2 * E), Dense(E, D)
        self.taps, self.skip = sg.param(TAPS, E, init=sg.normal(0, std=0.5)), sg.param(E, init=1)
        self.select, self.pace = Dense(E, 2 * MODES + RANK), Dense(RANK, E, bias=False)
        # The channels start with steps from 0.01 to 0.5, and the modes with the rates 1, 2, 3, …
        self.offset = sg.param(E, init=-4.6 + 4.2 * sg.arange(E) / E)
        self.log_rate = sg.param(MODES, E, init=sg.log(1 + sg.arange(MODES))[:, None])
        self.h = sg.state(MODES, E)

    def __call__(self, x):
        wide, gate = sg.split(self.widen(self.norm(x)), 2)
        u = silu(self.taps[0] * wide + sum(self.taps[k] * sg.lag(wide, k) for k in range(1, TAPS)))
        selected = self.select(u)
        B, C = selected[:MODES], selected[MODES : 2 * MODES]
        self.step = sg.softplus(self.pace(selected[2 * MODES :]) + self.offset)
        self.h.next = sg.exp(-self.step * sg.exp(self.log_rate)) * self.h + sg.outer(B, self.step * u)
        return x + self.narrow((C @ self.h.next + self.skip * u) * silu(gate))


class Network(sg.Layer):
    """From a character to the logits of the next."""

    def __init__(self, K, D):
        self.E = sg.param(K, D, init=sg.normal(0, std=1))
        self.blocks = [Block(D) for _ in range(BLOCKS)]
        self.norm, self.head = LayerNorm(D), Dense(D, K)

    def __call__(self, letter):
        x = self.E[letter]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Reader(sg.Model, dtype="float32"):
    K, D = sg.size(), sg.size()
    letter, following, network = sg.series(index=K), sg.series(index=K), Network(K, D)

    loss = -sg.log_softmax(network(letter))[following]
    step = sg.output(network.blocks[-1].step)


class Writer(sg.Model, dtype="float32"):
    K, D = sg.size(), sg.size()
    temperature, letter, network = sg.data(), sg.state(index=K), Network(K, D)

    drawn = sg.categorical(logits=network(letter) / temperature)
    letter.next = drawn
    text = sg.output(drawn)


def windows(codes):
    """The text as parallel streams, cut into batches. Each row continues the same row of the batch before."""
    used = (len(codes) - 1) // (STREAMS * WINDOW) * STREAMS * WINDOW
    letters, following = (codes[first : first + used].reshape(STREAMS, -1, WINDOW) for first in (0, 1))
    return [{"letter": letters[:, k], "following": following[:, k]} for k in range(letters.shape[1])]


def loss_of_pairs(training, held_out, kinds):
    """What counting which character follows which achieves."""
    counts = np.full((kinds, kinds), 0.1)
    np.add.at(counts, (training[:-1], training[1:]), 1)
    return -np.log(counts / counts.sum(1, keepdims=True))[held_out[:-1], held_out[1:]].mean()


def draw(path, losses, levels, steps, written):
    figure, axes = plt.subplot_mosaic("AB;CC", figsize=(13, 7), layout="constrained")
    axes["A"].plot(np.convolve(losses, np.ones(20) / 20, "valid"), label="training")
    for (label, level), colour in zip(levels.items(), ("grey", "tab:orange"), strict=True):
        axes["A"].axhline(level, color=colour, linestyle="--", label=label)
    axes["A"].set(xlabel="update", ylabel="nats for each character", title="Loss")
    axes["A"].legend()
    axes["B"].text(0.02, 0.96, textwrap.fill(written, 58), family="monospace", va="top", parse_math=False)
    axes["B"].set(title="Written in one call, after the prompt", xticks=[], yticks=[])
    relative = np.log2(steps / np.median(steps, 0))
    image = axes["C"].imshow(relative.T[np.argsort(relative.std(0))], cmap="RdBu_r", vmin=-3, vmax=3, aspect="auto")
    figure.colorbar(image, label="log₂ of the step over the channel's median")
    axes["C"].set(title="The steps that the last block selects: a long one forgets more", ylabel="channel")
    axes["C"].set_xticks(range(len(steps)), written[: len(steps)], family="monospace", parse_math=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1200)
    parser.add_argument("--width", type=int, default=64, help="the size of each block's input")
    parser.add_argument("--backend", choices=["numba", "numpy"], default="numba")
    parser.add_argument("--picture", default="state_space_lm.png")
    options = parser.parse_args()

    # Some topics repeat others, which would leak into the held-out part.
    paragraphs = (" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n"))
    text = " ".join(dict.fromkeys(paragraphs))
    alphabet, codes = np.unique(list(text), return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 19 // 20])
    reader, writer = (sg.compile(model, backend=options.backend) for model in (Reader, Writer))

    print(f"Training on {len(training):,} characters of {len(alphabet)} kinds", flush=True)
    start = reader.init(K=len(alphabet), D=options.width, seed=0)
    schedule = {"updates": options.updates, "rate": lambda done: 0.01 * min(1, 1.5 * (1 - done)), "clip": 1}
    fitted = sg.fit(reader, start, windows(training), carry_state=True, **schedule)
    params = fitted.params

    levels = {
        "Counting pairs": loss_of_pairs(training, held_out, len(alphabet)),
        "Held-out loss": reader.forward(params, letter=held_out[:-1], following=held_out[1:]).loss / len(held_out[1:]),
    }
    for label, level in levels.items():
        print(f"{label}: {level:.3f} nats a character")

    # The reader's states have the same paths as the writer's, so the writer goes on from where the reader stops.
    prompt = np.searchsorted(alphabet, list(PROMPT))
    state = reader.forward(params, letter=prompt[:-1]).state | {"letter": prompt[-1]}
    (drawn,) = writer.forward(params, temperature=0.7, state=state, steps=800, samples=1, seed=0).outputs["text"]
    written = PROMPT + "".join(alphabet[drawn])
    print(f"\n{textwrap.fill(written, 100)}\n")

    steps = reader.forward(params, letter=np.concatenate([prompt, drawn])[:110]).outputs["step"]
    draw(options.picture, fitted.losses, levels, steps, written)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
