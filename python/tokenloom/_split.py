"""PyTorch's `random_split`, without PyTorch."""

import operator
from collections.abc import Sequence

from tokenloom import _native


def random_split(rows: int, lengths: Sequence[float], seed: int) -> list[list[int]]:
    """The `indices` of each part that PyTorch's `random_split` makes, for a loader's `subset`.

    Args:
        rows: the dataset's length, such as a loader's `row_count`.
        lengths: shares that add up to 1, or counts that add up to `rows`.
        seed: that of `generator=torch.Generator().manual_seed(seed)`.
    """
    if operator.index(rows) < 0:
        raise ValueError(f"`rows` is {rows}, and must be 0 or more")
    return _native.random_split(rows, list(lengths), operator.index(seed) % 2**64)
