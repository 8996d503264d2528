"""A user's function on each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(slots=True)
class Row:
    """One row, without its padding. A transform may change its arrays, or give it others of up to `max_length` ids."""

    #: The ids that the model reads.
    inputs: "NDArray[np.int64]"
    #: One for each input: the token after it, or -100.
    targets: "NDArray[np.int64]"
    #: Where each document's piece ends. In `padded` and `packed`, those become the row's segments.
    ends: list[int]
    max_length: int
    #: Its source's place among the job's, from 0.
    source: int


#: It changes the row, or returns another. The generator depends only on the seed, the epoch and the row.
Transform = Callable[[Row, "np.random.Generator"], Row | None]


def call(transform: Transform, *fields: Any) -> tuple[Any, Any, list[int]]:
    """What a worker calls, with a row's fields and then a seed."""
    import numpy as np

    row = Row(*fields[:-1])
    result = transform(row, np.random.default_rng(fields[-1]))
    if not isinstance(result, Row | None):
        raise TypeError(f"a transform returns a Row or None, and this one returned a {type(result).__name__}")
    row = result or row
    inputs, targets = (np.asarray(ids).astype(np.int64, "C", "same_kind") for ids in (row.inputs, row.targets))
    return inputs, targets, list(map(int, row.ends))
