"""The loader that stands in for the course's `DataLoader`, and draws from PyTorch's global generator as that does."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokenloom import _accelerate
from tokenloom._batch import Batch, Delivery, T
from tokenloom._passes import Passes
from tokenloom._schedule import current_worker
from tokenloom._settings import Job
from tokenloom._store import Store
from tokenloom._windows import GPTDatasetV1

if TYPE_CHECKING:
    import torch


class PairLoader(Passes[list[T]]):
    """What `create_dataloader` returns. Its batches are `[inputs, targets]`, as a `DataLoader`'s are."""

    #: What it draws from, if that is not the global generator.
    _generator: "torch.Generator | None" = None

    def __init__(self, job: Job, store: Store, delivery: Delivery) -> None:
        #: Whether each epoch's order comes from PyTorch's global generator.
        self._draws = delivery.torch and job["seed"] is None
        super().__init__(job, [store], delivery)

    @cached_property
    def dataset(self) -> GPTDatasetV1:
        """The windows in the text's order, with a length and an index."""
        return GPTDatasetV1._of(self._stores[0].tokens(), self._job["max_length"], self._job["stride"])

    @property
    def batch_size(self) -> int:
        """The windows in a full batch."""
        return int(self._job["batch_size"])

    @property
    def drop_last(self) -> bool:
        """Whether a last batch that is not full is left out."""
        return bool(self._job["drop_last"])

    @property
    def num_workers(self) -> int:
        """The threads that make batches."""
        return int(self._job["workers"])

    def __iter__(self) -> Iterator[list[T]]:
        """Draws when and what a `DataLoader` does, so that dropout and other loaders get the same numbers too."""
        if not self._draws or self._is_resumed():
            return super().__iter__()
        if worker := current_worker():
            # Each worker's generator is seeded apart, and all must have one order.
            self._shuffle_by(worker.base_seed + self._schedule.next_place()[0])
            return super().__iter__()
        self._draw()
        return self._drawn_pass() if self._job["workers"] else self._pass_drawn_late()

    def _is_resumed(self) -> bool:
        return bool(self._schedule.next_place()[1]) or self._schedule.is_done() or self._loaded_skip is not None

    def _draw(self) -> int:
        import torch

        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=self._generator).item())

    def _drawn_pass(self) -> Iterator[list[T]]:
        if self._job["shuffle"]:
            self._shuffle_by(self._draw())
        return super().__iter__()

    def _pass_drawn_late(self) -> Iterator[list[T]]:
        yield from self._drawn_pass()

    def _shuffle_by(self, key: int) -> None:
        """That order's permutation is `randperm` seeded with seed + epoch, so its states resume like any other."""
        self._reorder(order="torch-distributed", seed=(key - self._schedule.next_place()[0]) % 2**64)

    def _reorder(self, **settings: object) -> None:
        self._job, self._loaded = self._job | settings, None
        self._build()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from that state. Unless the loader was given a seed, it takes the state's order too."""
        before = dict(vars(self))
        try:
            self._take_order(state_dict)
            super().load_state_dict(state_dict)
        except ValueError:
            vars(self).update(before)
            raise

    def _take_order(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict.get("fingerprint")
        if self._draws and isinstance(saved, Mapping) and "seed" in saved:
            self._reorder(order=saved.get("order"), seed=saved["seed"])
            self._draws = saved.get("order") == "torch-distributed"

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
            _accelerate.check_generators_agree(self._generator)

    def _items(self, batches: Iterator[Batch[T]]) -> Iterator[list[T]]:
        return ([batch.inputs, batch.targets] for batch in batches)
