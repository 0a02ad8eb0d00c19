from sympy import log

import symgrad as sg


class GRU(sg.Model):
    """The gated recurrent unit, which predicts one of K classes at each step. The gates are in PyTorch's order."""

    D, H, K = sg.size(), sg.size(), sg.size()
    cell = sg.layers.GRU(D, H)
    V, C = sg.param(K, H), sg.param(K)
    x = sg.series(D)
    label = sg.series(index=K)

    y = sg.output(sg.softmax(V @ cell(x) + C))
    loss = -log(y[label])

    # A name in the class body replaces the path, so these are "U" and not "cell.U", in calls and in the derivation.
    U, W, B, A, h = cell.U, cell.W, cell.B, cell.A, cell.h
    x_r, x_z, x_n, h_r, h_z, h_n = cell.x_r, cell.x_z, cell.x_n, cell.h_r, cell.h_z, cell.h_n
    r, z, n = cell.r, cell.z, cell.n
