"""The table of operations. Each owns its shape, meaning, derivatives and facts.

Those that passes single out are named here. The large families go by their modules, such as `elementwise`.
"""

# ruff: noqa: F401
from . import functions, norms, pools, running
from .draws import (
    DIVERGENCE,
    FORMS,
    LAW,
    LOG_DENSITY,
    NORMAL,
    UNIFORM,
    estimator_of,
    is_continuous_draw,
    is_discrete_draw,
    is_draw,
)
from .gradients import GRADIENT, gradient_node
from .increments import ADVANCE, GEOMETRIC, WIENER, is_continuous, is_stratonovich
from .products import matmul, outer, product
from .surrogates import is_hidden, surrogate
from .timeline import (
    DT,
    STEP_COUNT,
    STEP_LENGTH,
    STEP_NUMBER,
    TIME,
    Fold,
    final,
    first,
    peak,
    stack_over_time,
    start_time,
    step_count,
    step_number,
    sum_over_time,
    time_on,
    total,
)
