"""Python runs this as it starts each process of the tests, since conftest.py puts this folder on its path."""

import gc

# At Python's own threshold, the search for garbage takes a tenth of the time.
gc.set_threshold(300_000)
