"""Every suite: its cases and its contenders. Nothing here imports a contender."""

from . import calls, cells, costs, models, sampling, statistics

SUITES = cells.SUITES | statistics.SUITES | sampling.SUITES | models.SUITES | calls.SUITES | costs.SUITES
