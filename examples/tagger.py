"""Trains a two-layer bidirectional LSTM to colour Python code, beside one that reads only from the left.

Each character of a line gets a tag. Whether a word is a keyword, or a name that is called, shows only at its end, so
this needs both directions. The code is Python's own library, and its tokenizer gives the true tags.
"""

import argparse
import inspect
import io
import itertools
import keyword
import tokenize
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg
from symgrad.layers import LSTM, Dense

COLOURS = {
    "other": "grey",
    "name": "black",
    "keyword": "tab:red",
    "call": "tab:blue",
    "number": "tab:orange",
    "string": "tab:green",
    "comment": "tab:purple",
}
TRAINING = "argparse ast calendar configparser difflib ftplib inspect logging mailbox pdb pickle pydoc tarfile zipfile"
HELD_OUT = "smtplib"
LETTERS, WIDEST = 128, 80


class TwoWays(sg.Layer):
    def __init__(self, D, H, reverse):
        self.ahead, self.back = LSTM(D, H), LSTM(D, H, reverse=reverse)

    def __call__(self, x):
        return sg.concat(self.ahead(x), self.back(x))


def tagger(reverse):
    """Without `reverse` it has the same parameters, and all four cells read from the left."""

    class Tagger(sg.Model, dtype="float32"):
        H, K = sg.size(), len(COLOURS)
        letter, tag = sg.series(index=LETTERS), sg.series(index=K)
        E = sg.param(LETTERS, H, init=sg.normal(0, std=1))
        lower, upper, head = TwoWays(H, H, reverse), TwoWays(2 * H, H, reverse), Dense(2 * H, K)

        scores = sg.output(head(upper(lower(E[letter]))))
        loss = -sg.log_softmax(scores)[tag]

    return Tagger


def kind_of(token, following):
    kind = tokenize.tok_name[token.type].lower()
    if kind == "name":
        return "keyword" if keyword.iskeyword(token.string) else "call" if following.string == "(" else "name"
    return "string" if "string" in kind else kind if kind in COLOURS else "other"


def tagged_lines(modules):
    """A list of arrays for each input. It leaves out indents, and lines of a string that has several."""
    letters, tags = [], []
    for source in (inspect.getsource(import_module(name)) for name in modules.split()):
        lines = source.split("\n")
        kinds = {row: np.zeros(len(line), int) for row, line in enumerate(lines, 1)}
        for token, following in itertools.pairwise(tokenize.generate_tokens(io.StringIO(source).readline)):
            (row, start), (last_row, end) = token.start, token.end
            if last_row > row:
                kinds |= dict.fromkeys(range(row, last_row + 1))
            elif kinds.get(row) is not None:
                kinds[row][start:end] = list(COLOURS).index(kind_of(token, following))
        for line, own in zip(lines, kinds.values(), strict=True):
            if own is not None and line.isascii() and 0 < len(text := line.lstrip()) <= WIDEST:
                letters.append(np.array(list(text.encode())))
                tags.append(own[-len(text) :])
    return {"letter": letters, "tag": tags}


def draw(path, curves, guesses, held_out):
    figure, (left, *panels) = plt.subplots(1, 3, figsize=(14, 4.8), layout="constrained")
    # The lines of a fair length that have the most kinds of tag.
    fitting = [row for row, tags in enumerate(held_out["tag"]) if len(tags) <= 52]
    rows = sorted(fitting, key=lambda row: -len(set(held_out["tag"][row])))[:20]
    for axes, (title, losses) in zip(panels, curves.items(), strict=True):
        left.semilogy(np.convolve(losses, np.ones(20) / 20, "valid"), label=title)
        for y, row in enumerate(rows):
            for x, (letter, tag) in enumerate(zip(held_out["letter"][row], held_out["tag"][row], strict=True)):
                guess = guesses[title][row, x]
                style = {"family": "monospace", "color": [*COLOURS.values()][guess], "parse_math": False}
                axes.text(x + 0.5, y + 0.5, chr(letter), ha="center", va="center_baseline", **style)
                if guess != tag:
                    axes.add_patch(plt.Rectangle((x, y), 1, 1, color="gold", alpha=0.5, linewidth=0))
        axes.set(title=f"{title}: held-out lines, mistakes in yellow", xlim=(-1, 53), ylim=(20.5, -0.5))
        axes.set(xticks=[], yticks=[])
    left.set(xlabel="update", ylabel="nats for each character", title="Training loss")
    left.legend()
    handles = [plt.Line2D([], [], color=colour, linewidth=6, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower right", ncols=len(handles))
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=800)
    parser.add_argument("--hidden", type=int, default=32, help="the size of each cell")
    parser.add_argument("--backend", choices=["numba", "numpy"], default="numba")
    parser.add_argument("--picture", default="tagger.png")
    options = parser.parse_args()

    training, held_out = tagged_lines(TRAINING), tagged_lines(HELD_OUT)
    print(f"Training on {len(training['tag']):,} lines, and testing on the {len(held_out['tag'])} of {HELD_OUT}.py")
    schedule = {"updates": options.updates, "batch_size": 32, "rate": lambda done: 0.02 * (1 - done), "clip": 1}
    curves, guesses = {}, {}
    for title, reverse in (("From the left", False), ("Both ways", True)):
        module = sg.compile(tagger(reverse), backend=options.backend)
        fitted = sg.fit(module, module.init(H=options.hidden, seed=0), **training, **schedule, shuffle_seed=0)
        scores = module.forward(fitted.params, letter=held_out["letter"]).outputs["scores"]
        curves[title], guesses[title] = fitted.losses, scores.argmax(-1)
        wrong = [guess[: len(tags)] != tags for guess, tags in zip(guesses[title], held_out["tag"], strict=True)]
        print(f"{title}: {sum(map(np.sum, wrong))} mistakes in {sum(map(len, wrong))} held-out characters")

    draw(options.picture, curves, guesses, held_out)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
