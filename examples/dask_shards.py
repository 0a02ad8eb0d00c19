"""Fits one autoregression to many series that live on Dask's workers. Only parameters and gradients travel.

It starts two workers on this machine. To use a cluster, give the address of its scheduler as the argument.
"""

import sys

import dask.array
import numpy as np
from dask.distributed import Client
from scipy.optimize import minimize
from scipy.signal import lfilter

import symgrad as sg


class Autoregression(sg.Model):
    phi, log_sigma = sg.param(), sg.param()
    y = sg.series()
    previous = sg.state()

    previous.next = y
    loss = log_sigma + ((y - phi * previous) / sg.exp(log_sigma)) ** 2 / 2


def connect():
    if sys.argv[1:]:
        return Client(sys.argv[1])
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def main():
    with connect() as client:
        # The truth is phi = 0.8 and sigma = 0.5. Each chunk of 500 series will be one shard.
        shocks = dask.array.random.default_rng(0).normal(0, 0.5, (2000, 1000), chunks=(500, -1))
        y = shocks.map_blocks(lambda block: lfilter([1], [1, -0.8], block), dtype=float).persist()
        sharded = sg.to_dask(sg.compile(Autoregression), client)

        def mean_loss(point):
            result = sharded.gradient({"phi": point[0], "log_sigma": point[1]}, y=y)
            return result.loss / y.size, np.array([result.grad["phi"], result.grad["log_sigma"]]) / y.size

        found = minimize(mean_loss, [0.0, 0.0], jac=True)
    # SciPy's flag of success shows little. This loss has one stationary point, and its parameters have no units.
    if not np.abs(found.jac).max() < 1e-4:
        sys.exit(f"SciPy stopped short of the minimum: {found.message}")
    phi, log_sigma = found.x
    print(f"phi: {phi:.4f}\nsigma: {np.exp(log_sigma):.4f}")


if __name__ == "__main__":
    main()
