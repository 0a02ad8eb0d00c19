"""Trains a character-level language model by truncated BPTT, then reports its held-out loss and samples from it.

python examples/char_lm.py [FILE] [--model rnn|gru|lstm] [--seconds 45]
"""

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import symgrad as sg
from symgrad.models.gru import GRU
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN

#: Each model, with its default hidden size and its highest learning rate.
MODELS = {"rnn": (RNN, 256, 3e-3), "gru": (GRU, 224, 6e-3), "lstm": (LSTM, 192, 1e-2)}
STREAMS, WINDOW = 48, 32
#: The held-out tenth needs a character to read and one to predict.
SHORTEST_TEXT = 20


def one_hot(codes, letters):
    x = np.zeros((*codes.shape, letters), np.float32)
    np.put_along_axis(x, codes[..., None], 1, axis=-1)
    return x


class Windows:
    """The text as parallel streams, cut into windows. Each row continues the same row of the window before."""

    def __init__(self, codes, letters):
        streams = min(STREAMS, math.ceil(len(codes) / (4 * WINDOW)))
        used = (len(codes) - 1) // streams * streams
        self.read, self.predicted = (codes[first : first + used].reshape(streams, -1) for first in (0, 1))
        self.letters = letters

    def __iter__(self):
        for start in range(0, self.read.shape[1], WINDOW):
            window = np.s_[:, start : start + WINDOW]
            yield {"x": one_hot(self.read[window], self.letters), "label": self.predicted[window]}


def mean_loss(module, params, windows):
    total, state = 0.0, None
    for window in windows:
        result = module.forward(params, **window, state=state)
        total, state = total + result.loss, result.state
    return total / windows.predicted.size


def sample(module, params, prompt, letters, length, generator):
    codes, state, drawn = prompt, None, []
    for _ in range(length):
        result = module.forward(params, x=one_hot(codes, letters), state=state)
        odds = result.outputs["y"][-1].astype(float)
        codes, state = generator.choice(letters, 1, p=odds / odds.sum()), result.state
        drawn.append(codes[0])
    return drawn


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="default: Python's own language reference")
    parser.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    parser.add_argument("--model", choices=MODELS, default="lstm")
    parser.add_argument("--hidden", type=int, help="the size of the state")
    parser.add_argument(
        "--products", choices=("full", "bfloat16"), help="bfloat16 is faster where the processor has it"
    )
    parser.add_argument("--seconds", type=float, default=45, help="time to train (default: 45)")
    parser.add_argument("--updates", type=int, help="stop after so many, if time has not run out")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if any(n is not None and n <= 0 for n in (arguments.hidden, arguments.seconds, arguments.updates)):
        parser.error("--hidden, --seconds and --updates must be positive")
    try:
        text = arguments.file.read_text(arguments.encoding) if arguments.file else "\n".join(topics.values())
    except UnicodeError as error:
        parser.error(f"{arguments.file}: {error}; name its encoding with --encoding")
    except (OSError, LookupError) as error:
        parser.error(str(error))
    if len(text) < SHORTEST_TEXT:
        parser.error(f"{arguments.file} has {len(text)} characters, and training needs at least {SHORTEST_TEXT}")
    return arguments, text


def main():
    arguments, text = parse_arguments()
    sys.stdout.reconfigure(errors="replace")
    alphabet, codes = np.unique([ord(letter) for letter in text], return_inverse=True)
    letters, cut = len(alphabet), len(codes) * 9 // 10
    model, hidden, top_rate = MODELS[arguments.model]

    module = sg.compile(model, dtype="float32", products=arguments.products)
    print(f"Generated {module.__file__}")
    print(f"Training on {cut:,} characters of {letters} kinds", flush=True)
    trained = sg.fit(
        module,
        module.init(D=letters, H=arguments.hidden or hidden, K=letters, seed=arguments.seed),
        Windows(codes[:cut], letters),
        seconds=arguments.seconds,
        updates=arguments.updates,
        rate=lambda done: top_rate * min(1, 1.5 * (1 - done)),
        clip=1,
        carry_state=True,
    )

    held_out = mean_loss(module, trained.params, Windows(codes[cut:], letters))
    print(f"Held-out loss: {held_out:.3f} nats a character, after {len(trained.losses):,} updates\n")
    drawn = sample(module, trained.params, codes[cut:][:WINDOW], letters, 500, np.random.default_rng(arguments.seed))
    print("".join(map(chr, alphabet[drawn])))


if __name__ == "__main__":
    main()
