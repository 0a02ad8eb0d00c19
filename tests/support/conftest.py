import functools

import pytest
from harness.problems import LAYOUTS
from modules import built, held_to

held_once = functools.cache(held_to)


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def problem(layout):
    return LAYOUTS[layout]()


@pytest.fixture
def module(problem, backend, layout):
    return held_once(built(problem.model, backend), layout)
