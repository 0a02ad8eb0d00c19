import pytest
from module.problems import LAYOUTS
from modules import built


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def problem(layout):
    return LAYOUTS[layout]()


@pytest.fixture
def module(problem, backend):
    return built(problem.model, backend)
