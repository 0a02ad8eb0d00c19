from sympy import log, tanh

import symgrad as sg


class RNN(sg.Model):
    """The basic recurrent network, which predicts one of K classes at each step."""

    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, B = sg.param(H, D), sg.param(H, H), sg.param(H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)
    h = sg.state(H)

    z = U @ x + W @ h + B
    h.next = tanh(z)
    y = sg.output(sg.softmax(V @ h.next + C))
    loss = -log(y[label])
