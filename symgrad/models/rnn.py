from sympy import log

import symgrad as sg


class RNN(sg.Model):
    """The basic recurrent network, which predicts one of K classes at each step."""

    D, H, K = sg.size(), sg.size(), sg.size()
    cell = sg.layers.RNN(D, H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)

    y = sg.output(sg.softmax(V @ cell(x) + C))
    loss = -log(y[label])

    # A name in the class body replaces the path, so these are "U" and not "cell.U", in calls and in the derivation.
    U, W, B, h, z = cell.U, cell.W, cell.B, cell.h, cell.z
