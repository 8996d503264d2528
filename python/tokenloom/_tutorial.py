"""From a string to a loader in one call, as a stand-in for the tutorial's function."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tokenloom import _accelerate, _settings
from tokenloom._batch import Batch, Delivery, T
from tokenloom._passes import Passes
from tokenloom._schedule import current_worker
from tokenloom._settings import Job, Special
from tokenloom._store import Store

if TYPE_CHECKING:
    import torch


class PairLoader(Passes[list[T]]):
    """What `create_dataloader` returns. Its batches are `[inputs, targets]`, as a `DataLoader`'s are."""

    def __init__(self, job: Job, store: Store, delivery: Delivery) -> None:
        #: Whether each epoch's order comes from PyTorch's global generator.
        self._draws = delivery.torch and job["seed"] is None
        super().__init__(job, [store], delivery)

    def __iter__(self) -> Iterator[list[T]]:
        """Draws when and what a `DataLoader` does, so that dropout and other loaders get the same numbers too."""
        is_resumed = self._schedule.next_place()[1] or self._schedule.is_done() or self._loaded_skip is not None
        if not self._draws or is_resumed:
            return super().__iter__()
        if worker := current_worker():
            # Each worker's generator is seeded apart, and all must have one order.
            self._shuffle_by(worker.base_seed + self._schedule.next_place()[0])
            return super().__iter__()
        _draw()
        return self._drawn_pass() if self._job["workers"] else self._pass_drawn_late()

    def _drawn_pass(self) -> Iterator[list[T]]:
        if self._job["shuffle"]:
            self._shuffle_by(_draw())
        return super().__iter__()

    def _pass_drawn_late(self) -> Iterator[list[T]]:
        yield from self._drawn_pass()

    def _shuffle_by(self, key: int) -> None:
        """That order's permutation is `randperm` seeded with seed + epoch, so its states resume like any other."""
        self._reorder("torch-distributed", (key - self._schedule.next_place()[0]) % 2**64)

    def _reorder(self, order: object, seed: object) -> None:
        self._job, self._loaded = self._job | {"order": order, "seed": seed}, None
        self._build()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from that state. Unless the loader was given a seed, it takes the state's order too."""
        saved, before = state_dict.get("fingerprint"), dict(vars(self))
        try:
            if self._draws and isinstance(saved, Mapping) and "seed" in saved:
                self._reorder(saved.get("order"), saved["seed"])
                self._draws = saved.get("order") == "torch-distributed"
            super().load_state_dict(state_dict)
        except ValueError:
            vars(self).update(before)
            raise

    def _take_share(self) -> None:
        """Every rank has all the batches. Accelerate may divide them, if they are in one order everywhere."""
        if (divider := _accelerate.divider()) is not None:
            _accelerate.check(divider, self, 1, gives_tensors=True)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of `epoch`, less whatever lies before a loaded state."""
        super().set_epoch(epoch)
        # Accelerate calls this on all ranks at once, before each pass.
        divider = _accelerate.divider()
        if divider is not None and not _accelerate.is_dispatcher(divider) and self._draws and self._job["shuffle"]:
            _accelerate.check_generators_agree()

    def _items(self, batches: Iterator[Batch[T]]) -> Iterator[list[T]]:
        return ([batch.inputs, batch.targets] for batch in batches)


def _draw() -> int:
    import torch

    return int(torch.empty((), dtype=torch.int64, device="cpu").random_().item())


def create_dataloader(
    text: str,
    batch_size: int = 4,
    max_length: int = 256,
    stride: int = 128,
    shuffle: bool = True,
    drop_last: bool = False,
    num_workers: int = 0,
    *,
    seed: int | None = None,
    special: Special = "parse",
    device: "torch.types.Device" = None,
    pin_memory: bool = False,
) -> "PairLoader[torch.Tensor]":
    """Sliding windows over the GPT-2 tokens of `text`, as PyTorch's tensors, or without PyTorch as numpy's arrays.

    Under `torch.manual_seed`, the batches are those of a `DataLoader` over tiktoken's ids.

    Args:
        num_workers: the threads that tokenize and make batches. They never change a batch.
        seed: gives the loader a generator of its own, in the state that `torch.manual_seed(seed)` would leave.
            Without PyTorch it always has one, by default seeded with 123.
        special: "parse" makes `<|endoftext|>` in the text that token, and "text" leaves it text.
    """
    rows = {"batch_size": batch_size, "max_length": max_length, "stride": stride, "drop_last": drop_last}
    job = _settings.resolve(None, rows | {"shuffle": shuffle, "workers": num_workers, "seed": seed})
    delivery = Delivery.of(None, device, pin_memory)
    return PairLoader(job, Store.from_text(text, special=special, workers=num_workers), delivery)
