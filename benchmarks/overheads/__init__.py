"""What symgrad costs besides its arithmetic."""

from .calls import call_microseconds, ragged_ratio
from .starts import first_result_seconds, generation_seconds, heads_seconds, help_seconds, large_model_seconds

__all__ = [
    "call_microseconds",
    "first_result_seconds",
    "generation_seconds",
    "heads_seconds",
    "help_seconds",
    "large_model_seconds",
    "ragged_ratio",
]
