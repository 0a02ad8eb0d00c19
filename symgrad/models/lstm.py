from sympy import log

import symgrad as sg


class LSTM(sg.Model):
    """Long short-term memory, which predicts one of K classes at each step. The gates are in PyTorch's order."""

    D, H, K = sg.size(), sg.size(), sg.size()
    cell = sg.layers.LSTM(D, H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)

    y = sg.output(sg.softmax(V @ cell(x) + C))
    loss = -log(y[label])

    # A name in the class body replaces the path, so these are "U" and not "cell.U", in calls and in the derivation.
    U, W, B, h, c = cell.U, cell.W, cell.B, cell.h, cell.c
    z, z_i, z_f, z_g, z_o = cell.z, cell.z_i, cell.z_f, cell.z_g, cell.z_o
    i, f, g, o = cell.i, cell.f, cell.g, cell.o
