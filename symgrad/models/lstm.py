from sympy import log, tanh

import symgrad as sg


class LSTM(sg.Model):
    """Long short-term memory, which predicts one of K classes at each step. The gates are in PyTorch's order."""

    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, B = sg.param(4 * H, D), sg.param(4 * H, H), sg.param(4 * H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)
    h, c = sg.state(H), sg.state(H)

    z = U @ x + B + W @ h
    z_i, z_f, z_g, z_o = sg.split(z, 4)
    i, f, g, o = sg.sigmoid(z_i), sg.sigmoid(z_f), tanh(z_g), sg.sigmoid(z_o)
    c.next = f * c + i * g
    h.next = o * tanh(c.next)
    y = sg.output(sg.softmax(V @ h.next + C))
    loss = -log(y[label])
