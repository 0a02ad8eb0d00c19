from sympy import log, tanh

import symgrad as sg


class GRU(sg.Model):
    """The gated recurrent unit, which predicts one of K classes at each step. The gates are in PyTorch's order."""

    D, H, K = sg.size(), sg.size(), sg.size()
    U, W = sg.param(3 * H, D), sg.param(3 * H, H)
    B, A = sg.param(3 * H), sg.param(3 * H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)
    h = sg.state(H)

    x_r, x_z, x_n = sg.split(U @ x + B, 3)
    h_r, h_z, h_n = sg.split(W @ h + A, 3)
    r, z = sg.sigmoid(x_r + h_r), sg.sigmoid(x_z + h_z)
    n = tanh(x_n + r * h_n)
    h.next = n + z * (h - n)
    y = sg.output(sg.softmax(V @ h.next + C))
    loss = -log(y[label])
