"""The course's dataset of sliding windows, for PyTorch's own `DataLoader`, samplers and splits."""

import inspect
import operator
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tokenloom._batch import Delivery
from tokenloom._tokenizer import Ids, as_ids

if TYPE_CHECKING:
    import torch


class GPTDatasetV1:
    """The course's class of that name. `dataset[i]` is the inputs and the targets of window i.

    It holds each id once, and makes a window when it is asked for.

    Args:
        tokenizer: a `Tokenizer`, one of tiktoken's, or anything with `encode`. `<|endoftext|>` in the text is that
            token, as in the course.
    """

    def __init__(self, txt: str, tokenizer: Any, max_length: int, stride: int) -> None:
        can_allow = "allowed_special" in inspect.signature(tokenizer.encode).parameters
        ids = tokenizer.encode(txt, allowed_special={"<|endoftext|>"}) if can_allow else tokenizer.encode(txt)
        self._cut(ids, max_length, stride)

    @classmethod
    def _of(cls, ids: Ids, max_length: int, stride: int) -> Self:
        dataset = cls.__new__(cls)
        dataset._cut(ids, max_length, stride)
        return dataset

    def _cut(self, ids: Ids, max_length: int, stride: int) -> None:
        if min(max_length, stride) < 1:
            raise ValueError(f"`max_length` is {max_length} and `stride` is {stride}, and each must be at least 1")
        if len(ids) <= max_length:
            raise ValueError(
                f"the text has {len(ids)} tokens, and a window of max_length {max_length} needs {max_length + 1}; "
                "add text or lower `max_length`"
            )
        self._ids, self._length, self._starts = as_ids(ids), max_length, range(0, len(ids) - max_length, stride)
        self._delivery = Delivery.of(None, None, pin_memory=False)

    def _row(self, start: int) -> "torch.Tensor":
        row: torch.Tensor = self._delivery.converter()(self._ids[start : start + self._length].astype("int64"))
        return row

    @cached_property
    def input_ids(self) -> "list[torch.Tensor]":
        """The inputs of every window."""
        return [self._row(start) for start in self._starts]

    @cached_property
    def target_ids(self) -> "list[torch.Tensor]":
        """The targets of every window."""
        return [self._row(start + 1) for start in self._starts]

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: "int | slice | torch.Tensor") -> tuple[Any, Any]:
        if isinstance(index, slice):
            return self.input_ids[index], self.target_ids[index]
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise IndexError(f"there is no window {number} among {len(self)}")
        return self._row(self._starts[number]), self._row(self._starts[number] + 1)

    def __iter__(self) -> "Iterator[tuple[torch.Tensor, torch.Tensor]]":
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<tokenloom.GPTDatasetV1 of {len(self):,} windows of {self._length:,} tokens>"
