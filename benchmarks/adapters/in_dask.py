"""One gradient on a local cluster of worker processes."""

from __future__ import annotations

import atexit
import functools

from dask.distributed import Client

import symgrad as sg

from ..cells.problem import Network
from ..cells.with_symgrad import module_for
from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import answer_of


def forms(workers: int, case: Network) -> Forms:
    to_dask, module, data = sg.to_dask, module_for(case), case.data()
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"NUMBA_NUM_THREADS": "1"}}
    client = Client(n_workers=workers, threads_per_worker=1, **options)
    atexit.register(client.close)
    gradient = functools.partial(to_dask(module, client).gradient, case.params())
    # Every worker loads the module on a few steps.
    gradient(**{name: array[:, :2] for name, array in data.items()})
    return {"to_dask": lambda: Form(functools.partial(gradient, **data), answer_of)}


one_worker, two_workers = functools.partial(forms, 1), functools.partial(forms, 2)
