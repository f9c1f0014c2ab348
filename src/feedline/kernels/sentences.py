"""Padded batches of token ids."""

import numpy as np

from feedline.kernels.jit import kernel
from feedline.kernels.layout import Ints


@kernel("int64[:, ::1](int32[::1], int64[::1], Array(int64, 1, 'C', readonly=True), int64)")
def padded_rows(ids: Ints, starts: Ints, indices: Ints, pad: int) -> Ints:
    """A row for each index, of `ids[starts[index] : starts[index + 1]]`. The caller has checked the indices."""
    count, longest = len(starts) - 1, 0
    for index in indices:
        own = index + count if index < 0 else index
        longest = max(longest, starts[own + 1] - starts[own])
    rows = np.full((len(indices), longest), pad, np.int64)
    for row, index in enumerate(indices):
        own = index + count if index < 0 else index
        for step in range(starts[own + 1] - starts[own]):
            rows[row, step] = ids[starts[own] + step]
    return rows
