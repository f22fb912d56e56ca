"""Large arrays for the kernels to fill."""

import math

import numpy as np

_HUGE_PAGE = 2**21 // 8  # in doubles


def allocate(*shape: int) -> np.ndarray:
    """Return an uninitialised float64 array.

    A large one lies on whole huge pages, which NumPy asks Linux for. Faulting in its ragged ends 4 kB at a time
    would cost as much as computing its values.
    """
    size = math.prod(shape)
    if size < 3 * _HUGE_PAGE:
        return np.empty(shape)
    memory = np.empty((-(-size // _HUGE_PAGE) + 1) * _HUGE_PAGE)
    first = -memory.__array_interface__["data"][0] // 8 % _HUGE_PAGE
    return memory[first : first + size].reshape(shape)


def contiguous(values: np.ndarray) -> np.ndarray:
    """Return an array of 8-byte numbers writeable and in C order: itself, or a copy that `allocate` places."""
    if values.flags.c_contiguous and values.flags.writeable:
        return values
    copy = allocate(*values.shape).view(values.dtype)
    copy[...] = values
    return copy
