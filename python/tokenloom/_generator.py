"""`create_dataloader(generator=g)`, which draws from `g` when and what a `DataLoader` with that generator does.

That is a seed for its workers, then the epoch's permutation, and one more permutation as its sampler runs out. So an
epoch that is left early, and another user of `g`, change the later epochs just as they do in PyTorch.
"""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tokenloom._batch import Delivery, State, T
from tokenloom._passes import Passes
from tokenloom._schedule import current_worker
from tokenloom._settings import Job
from tokenloom._store import Store
from tokenloom._tutorial import PairLoader

if TYPE_CHECKING:
    import torch

#: The key of a `_Permutation` in a state.
PERMUTATION = "permutation"
#: The batches that a `DataLoader` asks its sampler for in advance, for each worker.
PREFETCH_FACTOR = 2


@dataclass
class _Permutation:
    """One epoch's order."""

    #: The generator's state before it was drawn, in base64.
    generator: str
    #: Whether the sampler has run out.
    is_exhausted: bool = False


class GeneratorLoader(PairLoader[T]):
    _generator: "torch.Generator"

    def __init__(self, job: Job, store: Store, delivery: Delivery, generator: "torch.Generator") -> None:
        import torch

        if not isinstance(generator, torch.Generator) or generator.device.type != "cpu":
            raise TypeError(f"`generator` must be a torch.Generator on the CPU, and is {generator!r}")
        super().__init__(job, store, delivery)
        self._generator, self._shuffles, self._rows = generator, job["shuffle"], self._native.row_count()
        self._permutation: _Permutation | None = None

    def __iter__(self) -> Iterator[list[T]]:
        if current_worker():
            raise ValueError("each worker of a DataLoader would have a copy of `generator`; leave out its num_workers")
        return self._pass() if self._is_resumed() else super().__iter__()

    def _drawn_pass(self) -> Iterator[list[T]]:
        if self._shuffles:
            self._permutation = _Permutation(base64.b64encode(self._generator.get_state().numpy().tobytes()).decode())
            self._reorder(shuffle=False, subset=self._randperm(self._generator).tolist())
        return self._pass()

    def _pass(self) -> Iterator[list[T]]:
        permutation, batches = self._permutation, Passes.__iter__(self)
        taken = self._schedule.next_place()[1] // self.batch_size
        # The batch before which the sampler is asked for more than it has.
        last = self._rows // self.batch_size - PREFETCH_FACTOR * self.num_workers - taken

        def exhaust() -> None:
            if permutation and not permutation.is_exhausted:
                self._randperm(self._generator)
                permutation.is_exhausted = True

        def exhausting() -> Iterator[list[T]]:
            for number, batch in enumerate(batches):
                if number == last:
                    exhaust()
                yield batch
            exhaust()

        if last < 0:
            exhaust()
        return exhausting()

    def _randperm(self, generator: "torch.Generator") -> "torch.Tensor":
        import torch

        return torch.randperm(self._rows, generator=generator, device="cpu")

    def state_dict(self) -> State:
        """It holds the epoch's order. To go on beyond that epoch, save and restore the generator as well."""
        return super().state_dict() | ({PERMUTATION: asdict(self._permutation)} if self._permutation else {})

    def _take_order(self, state_dict: Mapping[str, Any]) -> None:
        import torch

        if PERMUTATION not in state_dict:
            self._permutation = None
            return self._reorder(shuffle=self._shuffles, subset=None)
        if not self._shuffles:
            raise ValueError("the state belongs to another job: its rows were shuffled, and this loader's are not")
        try:
            self._permutation = _Permutation(**state_dict[PERMUTATION])
            saved = torch.frombuffer(bytearray(base64.b64decode(self._permutation.generator)), dtype=torch.uint8)
            generator = torch.Generator().set_state(saved)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"the state's `{PERMUTATION}` is damaged: {error}") from None
        self._reorder(shuffle=False, subset=self._randperm(generator).tolist())
