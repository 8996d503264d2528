"""Batches on their way to a GPU: one pinned block and one copy each, on a side stream, ahead of the step.

It is the same scheme as `src/feed.rs`, which gives the reasons.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from tokenloom import _native
from tokenloom._batch import Preferences

#: The batches that are copied before they are asked for.
PREFETCHED_BATCHES = 2
#: The most batches that the caller may take beyond the last one that the GPU has reached.
MAX_LEAD_BATCHES = 32

#: A batch's tensors or its block; then `max_seqlen`, `loss_tokens`, the epoch, the next place, and the rest.
Fields = tuple[Any, int, int, int, tuple[int, int], Preferences | None, _native.Details]


class _Copy(NamedTuple):
    block: torch.Tensor
    done: torch.cuda.Event
    shape: list[Any]
    counts: tuple[int, int, int, tuple[int, int], Preferences | None, _native.Details]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """libtorch caches memory by stream, so all loaders share one."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Feed:
    """A loader's way to one GPU. CUDA is called with that device current, or it could start a context on GPU 0."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        #: Where the caller's stream stood as each of the last batches was taken.
        self._taken: deque[torch.cuda.Event] = deque()

    def start(self, loader: _native.Loader, epoch: int, state: str | None) -> tuple[_native.Batches, Iterator[Fields]]:
        """The workers' batches, and the same on the device."""
        pin = partial(torch.empty, loader.block_slots(), dtype=torch.int64, device="cpu", pin_memory=True)
        with torch.cuda.device(self._device):
            pinned = loader.pinned_batches(epoch, state, pin)
        return pinned, self._batches(pinned, pin)

    def _batches(self, pinned: _native.Batches, pin: Callable[[], torch.Tensor]) -> Iterator[Fields]:
        index, side, copies = self._device.index, _side_stream(self._device), deque[_Copy | Exception]()
        has_more = True
        while True:
            with torch.cuda.device(index):
                current = torch.cuda.current_stream(index)
                while has_more and len(copies) <= PREFETCHED_BATCHES:
                    try:
                        copies.append(self._start_copy(next(pinned), side, current))
                        pinned.give(pin())
                    except StopIteration:
                        has_more = False
                    except Exception as error:  # It is raised in its batch's place.
                        copies.append(error)
                        has_more = False
                if not copies:
                    return
                if isinstance(copy := copies.popleft(), Exception):
                    raise copy
                current.wait_event(copy.done)
                copy.block.record_stream(current)
                self._limit_lead(current)
            yield (_tensors(copy.block, *copy.shape), *copy.counts)

    def _start_copy(self, fields: Fields, side: torch.cuda.Stream, current: torch.cuda.Stream) -> _Copy:
        pinned, (used_slots, *shape) = fields[0]
        # `with torch.cuda.stream(side)` would take as long as all the rest.
        torch.cuda.set_stream(side)
        try:
            block = pinned[:used_slots].to(self._device, non_blocking=True)
        finally:
            torch.cuda.set_stream(current)
        return _Copy(block, side.record_event(), shape, fields[1:])

    def _limit_lead(self, current: torch.cuda.Stream) -> None:
        self._taken.append(current.record_event())
        if len(self._taken) > MAX_LEAD_BATCHES and not (oldest := self._taken.popleft()).query():  # type: ignore[no-untyped-call]
            oldest.synchronize()


def _tensors(block: torch.Tensor, rows: int, width: int, pitch: int, bounds: int | None) -> tuple[Any, Any, Any]:
    def array(index: int) -> torch.Tensor:
        # Plain views would share a version, and autograd would take a change to the targets for one to the inputs.
        return block.as_strided((rows, width), (width, 1), index * pitch).data

    if bounds is None:
        return array(0), array(1), None
    # `torch.save` refuses tensors of two types in one storage, so this one has a slice of it.
    start = 4 * pitch * block.element_size()
    cu_seqlens = block.new_empty(0, dtype=torch.int32).set_(block.untyped_storage()[start : start + 4 * bounds])
    return array(0), array(1), (array(2), array(3), cu_seqlens)
