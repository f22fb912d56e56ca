"""Gives Python under Wine the clock that it has on Windows, which ticks 64 times a second.

Dask waits to read the same time several times in a row, which on Wine's finer clock never happens.
"""

import time
from functools import partial

# A partial, like the built-in function, does not become a method where a class keeps it.
time.time = partial(lambda clock: clock() // (1 / 64) / 64, time.time)
