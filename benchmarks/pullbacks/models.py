"""One model of each kind, with what it predicts as its output. The Gaussian process has only a loss."""

import symgrad as sg
from symgrad import layers
from symgrad.models.garch import Garch
from symgrad.models.lstm import LSTM

from ..arrays.process.with_symgrad import GaussianProcess
from ..interfaces.with_symgrad import Layers, Markov, Mixture
from ..networks.attention.with_symgrad import SelfAttention


class Bidirectional(sg.Model):
    D, H = sg.size(), sg.size()
    V, x = sg.param(D, 2 * H), sg.series(D)
    ahead, back = layers.GRU(D, H), layers.GRU(D, H, reverse=True)

    y = sg.output(V @ sg.concat(ahead(x), back(x)))
    loss = sg.sum((y - x) ** 2)


class Attention(sg.Model):
    N, K = sg.size(), sg.size()
    x, layer = sg.series(N * K), SelfAttention(N, K)

    y = sg.output(layer(x))
    loss = sg.sum(y**2)


class Perceptron(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, V, x, label = sg.param(H, D), sg.param(H, H), sg.param(K, H), sg.data(D), sg.data(index=K)

    y = sg.output(V @ sg.tanh(W @ sg.tanh(U @ x)))
    loss = -sg.log_softmax(y)[label]


class Autoencoder(sg.Model):
    D, H, Z = sg.size(), sg.size(), sg.size()
    U, M, S, W, V, x = sg.param(H, D), sg.param(Z, H), sg.param(Z, H), sg.param(H, Z), sg.param(D, H), sg.data(D)

    hidden = sg.tanh(U @ x)
    z = sg.normal(M @ hidden, std=sg.exp(S @ hidden))
    y = sg.output(V @ sg.tanh(W @ z))
    loss = sg.sum((y - x) ** 2)


_ALL = LSTM, Layers, Bidirectional, Attention, Perceptron, Autoencoder, GaussianProcess, Mixture, Garch, Markov
MODELS = {model.__name__: model for model in _ALL}
