"""The sizes and the arrays that every contender gets, and the losses as the peers compute them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...harness.suite import ROUNDING, Case

TAGS = 17


class Text(NamedTuple):
    """Padded sentences, by step and then by example, with what a peer would prepare along with them."""

    words: Any
    lengths: Any
    #: The places of the real words in the flattened array.
    real: Any
    #: For each place there, its mirror image in its own sentence.
    mirrored: Any
    #: By example, 0 for a real word and -inf for padding.
    mask: Any


class Peer(Protocol):
    """Series are padded, and have the axes (step, example, entry)."""

    xp: Any

    def rows(self, table: Any, places: Any) -> Any: ...

    def lstm(self, name: str, x: Any, text: Text, start: Any) -> Any: ...

    def bidirectional(self, names: tuple[str, str], x: Any, text: Text) -> Any: ...

    def attend(self, query: Any, memory: Any, mask: Any) -> Any:
        """These have the examples first."""

    def cross_entropy(self, scores: Any, labels: Any) -> Any: ...


def flat(x: Any) -> Any:
    return x.reshape(-1, x.shape[-1])


def mirrored(peer: Peer, x: Any, text: Text) -> Any:
    return peer.rows(flat(x), text.mirrored)


@dataclass(frozen=True)
class Sentences(Case):
    """Lengths are spread evenly from a quarter of `steps` to all of them."""

    batch: int
    steps: int
    words: int
    embedding: int
    hidden: int

    @property
    def name(self) -> str:
        sizes = f"{self.batch} of up to {self.steps}, {self.words:,} words, {self.embedding}→{self.hidden}"
        return f"{type(self).__name__.lower()}: {sizes}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    def cells(self) -> dict[str, tuple[int, int]]:
        """The inputs and the hidden size of each LSTM."""
        raise NotImplementedError

    def matrices(self) -> dict[str, tuple[int, int]]:
        raise NotImplementedError

    def texts(self) -> tuple[Text, Text]:
        """What is read, and what is predicted."""
        raise NotImplementedError

    def loss(self, peer: Peer, p: dict[str, Any], source: Text, target: Text) -> Any:
        raise NotImplementedError

    def params(self) -> dict[str, np.ndarray]:
        rng, shapes = np.random.default_rng(0), dict[str, tuple[int, ...]](self.matrices())
        for name, (D, H) in self.cells().items():
            shapes |= {f"{name}.U": (4 * H, D), f"{name}.W": (4 * H, H), f"{name}.B": (4 * H,)}
        return {name: rng.standard_normal(shape, "float32") / shape[-1] ** 0.5 for name, shape in shapes.items()}

    def text(self, words: int, seed: int) -> Text:
        rng, step = np.random.default_rng(seed), np.arange(self.steps)[:, None]
        lengths = rng.permutation(np.linspace(self.steps // 4, self.steps, self.batch).round().astype(int))
        is_real = step < lengths
        images = np.where(is_real, lengths - 1 - step, step) * self.batch + np.arange(self.batch)
        mask = np.where(is_real.T, 0, -np.inf).astype("float32")
        return Text(rng.integers(words, size=is_real.shape), lengths, np.flatnonzero(is_real), images, mask)


class Tagger(Sentences):
    def cells(self) -> dict[str, tuple[int, int]]:
        inputs = self.embedding, 2 * self.hidden
        return {f"{way}.{k}": (inputs[k], self.hidden) for way in ("ahead", "back") for k in range(2)}

    def matrices(self) -> dict[str, tuple[int, int]]:
        return {"E": (self.words, self.embedding), "V": (TAGS, 2 * self.hidden)}

    def texts(self) -> tuple[Text, Text]:
        return self.text(self.words, 1), self.text(TAGS, 1)

    def loss(self, peer: Peer, p: dict[str, Any], source: Text, target: Text) -> Any:
        x = peer.rows(p["E"], source.words)
        for k in range(2):
            x = peer.bidirectional((f"ahead.{k}", f"back.{k}"), x, source)
        return peer.cross_entropy(peer.rows(flat(x), target.real) @ p["V"].T, target.words.reshape(-1)[target.real])


class Translator(Sentences):
    def cells(self) -> dict[str, tuple[int, int]]:
        D, H = self.embedding, self.hidden
        return {"ahead": (D, H), "back": (D, H), "writer": (D, 2 * H)}

    def matrices(self) -> dict[str, tuple[int, int]]:
        D, H = self.embedding, self.hidden
        return {"E": (self.words, D), "F": (self.words, D), "M": (H, 4 * H), "V": (self.words, H)}

    def texts(self) -> tuple[Text, Text]:
        return self.text(self.words, 1), self.text(self.words, 2)

    def loss(self, peer: Peer, p: dict[str, Any], source: Text, target: Text) -> Any:
        xp, H = peer.xp, self.hidden
        memory = peer.bidirectional(("ahead", "back"), peer.rows(p["E"], source.words), source)
        start = xp.concatenate([peer.rows(flat(memory), source.mirrored[0])[:, :H], memory[0, :, H:]], -1)
        before = peer.rows(p["F"], target.words[:-1])
        query = peer.lstm("writer", xp.concatenate([xp.zeros_like(before[:1]), before]), target, start)
        context = peer.attend(query.swapaxes(0, 1), memory.swapaxes(0, 1), source.mask[:, None]).swapaxes(0, 1)
        mixed = xp.tanh(peer.rows(flat(xp.concatenate([query, context], -1)), target.real) @ p["M"].T)
        return peer.cross_entropy(mixed @ p["V"].T, target.words.reshape(-1)[target.real])
