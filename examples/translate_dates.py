"""Learns to translate dates from many written forms into ISO 8601, letter by letter, and draws its attention map.

A bidirectional encoder reads on one clock and a decoder writes on another. Each example has its own length on both.
The program makes its data. The picture needs `matplotlib`: `pip install ".[examples]"`.
"""

import argparse
import random
import string
import time
from datetime import datetime, timedelta

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg
from symgrad.layers import GRU, Dense

#: How a moment may be written, by its ISO form.
FORMS = {
    "{0:%Y-%m}": ["{0:%B %Y}", "{0:%b. %Y}", "{0.month}/{0.year}"],
    "{0:%Y-%m-%d}": [
        "{0.day} {0:%B %Y}",
        "{0:%B} {0.day}, {0.year}",
        "{0:%A}, {0.day} {0:%b %Y}",
        "the {0.day}{1} of {0:%B, %Y}",
        "{0:%d.%m.%Y}",
        "{0.month}/{0.day}/{0.year}",
    ],
    "{0:%Y-%m-%dT%H:%M}": ["{0.hour}:{0:%M} on {0.day} {0:%B %Y}", "{0:%a %b} {0.day} {0:%H:%M %Y}"],
}
END = "\n"
LETTERS = END + string.digits + string.ascii_letters + " ,./:-"
HELD_OUT, LONGEST_ANSWER = 500, len("2000-01-01T00:00" + END)


class Translator(sg.Model, dtype="float32"):
    N, D, H, source = sg.size(), sg.size(), sg.size(), sg.clock()
    E = sg.param(N, D, init=sg.normal(0, std=1))
    letter, answer = sg.series(index=N, clock=source), sg.series(index=N)
    ahead, back = GRU(D, H, clock=source), GRU(D, H, clock=source, reverse=True)
    writer, mix, head = GRU(D, 2 * H), Dense(4 * H, 2 * H), Dense(2 * H, N)

    memory = sg.stack_over_time(sg.concat(ahead(E[letter]), back(E[letter])))
    writer.h.init = sg.concat(ahead.h.final, back.h.final)
    query = writer(sg.lag(E[answer]))
    attention = sg.output(sg.softmax(memory @ query))
    scores = sg.output(head(sg.tanh(mix(sg.concat(query, attention @ memory)))))
    loss = -sg.log_softmax(scores)[answer]


def dates(count, generator):
    """Pairs of a written date and its ISO form. No written date comes twice."""
    forms, pairs = [(written, iso) for iso, ways in FORMS.items() for written in ways], {}
    while len(pairs) < count:
        moment = datetime(1800, 1, 1) + timedelta(minutes=generator.randrange(300 * 365 * 24 * 60))
        suffix = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(moment.day, "th")
        written, iso = generator.choice(forms)
        pairs[written.format(moment, suffix)] = iso.format(moment)
    return generator.sample(list(pairs.items()), count)


def encoded(texts):
    return [[LETTERS.index(letter) for letter in text] for text in texts]


def inputs(pairs):
    """Lists of unequal series, from which a module reads the lengths on each clock."""
    return {"letter": encoded(written for written, _ in pairs), "answer": encoded(iso + END for _, iso in pairs)}


def translate(module, params, texts):
    """Greedily. A step reads only the letters written before it, so those still to come can be anything."""
    letter, answer = encoded(texts), np.zeros((len(texts), LONGEST_ANSWER), int)
    for step in range(LONGEST_ANSWER):
        outputs = module.forward(params, letter=letter, answer=answer).outputs
        answer[:, step] = outputs["scores"][:, step].argmax(-1)
    return ["".join(LETTERS[code] for code in row).partition(END)[0] for row in answer], outputs["attention"]


def draw(path, examples):
    figure, panels = plt.subplots(2, 2, figsize=(12, 7.5), layout="constrained")
    for axes, (written, found, attention) in zip(panels.flat, examples, strict=True):
        image = axes.imshow(attention[: max(len(found), 1), : len(written)], cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(written)), list(written))
        axes.set_yticks(range(len(found)), list(found))
        axes.set(title=f"{written}  →  {found}", xlabel="letter read", ylabel="letter written")
    figure.colorbar(image, ax=panels, label="attention", shrink=0.6)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=10_000, help="to train on")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--hidden", type=int, default=32, help="the size of the encoder's state in each direction")
    parser.add_argument("--backend", choices=["numba", "numpy"], default="numba")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="translate_dates.png")
    options = parser.parse_args()
    if min(options.examples, options.epochs, options.hidden) < 1:
        parser.error("--examples, --epochs and --hidden must be positive")

    pairs = dates(2 * HELD_OUT + options.examples, random.Random(options.seed))
    held_out, validation, training = pairs[:HELD_OUT], pairs[HELD_OUT : 2 * HELD_OUT], pairs[2 * HELD_OUT :]
    started, module = time.perf_counter(), sg.compile(Translator, backend=options.backend)
    fitted = sg.fit(
        module,
        module.init(N=len(LETTERS), D=16, H=options.hidden, seed=options.seed),
        **inputs(training),
        validation=inputs(validation),
        epochs=options.epochs,
        batch_size=32,
        rate=lambda done: 0.01 * min(1, 2 * (1 - done)),
        clip=1,
        shuffle_seed=options.seed,
    )
    print(f"Compiled and trained in {time.perf_counter() - started:.1f} s")
    print("Validation loss after each epoch:", *(f"{loss:.4f}" for loss in fitted.validation_losses))

    texts, truths = zip(*held_out, strict=True)
    found, attention = translate(module, fitted.params, texts)
    for written, answer in zip(texts[:8], found[:8], strict=True):
        print(f"  {written:>32} -> {answer}")
    print(f"Exactly right: {np.mean(np.equal(found, truths)):.1%} of {HELD_OUT} held-out dates")

    # One of each length of answer, and the first of the held-out dates that are not among those.
    shown = list(dict.fromkeys([*{len(truth): k for k, truth in enumerate(truths)}.values(), *range(4)]))[:4]
    draw(options.picture, [(texts[k], found[k], attention[k]) for k in shown])
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
