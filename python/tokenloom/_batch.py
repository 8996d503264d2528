"""A batch, and the way from numpy's arrays to the tensors that were asked for."""

import importlib.util
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from tokenloom import _native, _notes
from tokenloom._pieces import Details, Piece, pieces_of
from tokenloom._schedule import Place

if TYPE_CHECKING:
    import torch

#: `torch.Tensor`, or numpy's array.
T = TypeVar("T")
State = dict[str, Any]
#: In a state from inside the loop, after an epoch's last batch. As in torchdata, it resumes with an empty pass.
LOOP_OPEN = "loop_open"
#: Whether they are pairs, and the numbers that `Delivery.preferences` makes tensors of.
Preferences = tuple[bool, list[int]]


@dataclass(slots=True, eq=False)
class Batch(Generic[T]):
    """int64 rows of `[rows, width]`, which it owns. It unpacks as `inputs, targets`."""

    #: The ids that the model reads.
    inputs: T
    #: The token after each input, or -100 where no loss counts. They are already shifted.
    targets: T
    #: For `padded` and `packed`: each slot's position.
    position_ids: T | None
    #: For `padded` and `packed`: 0 for padding, then 1, 2, ... within a row.
    segment_ids: T | None
    #: For `padded` and `packed`: the int32 bounds of the segments in the flattened batch.
    cu_seqlens: T | None
    #: The length of the longest segment, or the width where there are none.
    max_seqlen: int
    #: The number of targets that are not -100. With none, a mean loss would be NaN.
    loss_tokens: int
    #: The epoch that it belongs to.
    epoch: int
    _after: Place = field(repr=False)
    _initial_state: str = field(repr=False)
    #: Whether the loader's settings make positions restart just where segments do.
    _positions_restart: bool = field(default=False, repr=False)
    _details: Details = field(default=None, repr=False)  # type: ignore[assignment]
    #: For preference pairs: `[pairs, 2, 2]`, the row and the segment id of each one's chosen and rejected side.
    pairs: T | None = None
    #: For conversations that all have KTO's `label`: a boolean for each, row by row.
    label: T | None = None
    #: The row and the segment id of each that has a label.
    _labelled: T | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[T]:
        return iter((self.inputs, self.targets))

    @property
    def state(self) -> State:
        """What `load_state_dict` takes, to go on with the batch after this one."""
        return state_at(self._after, self._initial_state, in_loop=True)

    @property
    def step(self) -> int:
        """Its step's number, from 0 at the run's first start."""
        return self._details.step()

    @property
    def excluded(self) -> int:
        """The slots of excluded documents, which are padding."""
        return self._details.excluded()

    @property
    def indices(self) -> list[int | None]:
        """Each row's index in its source's dataset, whatever the subset. A row of a masked tail has none."""
        return self._details.indices()

    @property
    def pieces(self) -> list[Piece]:
        """The source and the document of each piece, row by row. They are worked out when asked for."""
        return pieces_of(self._details)

    @property
    def loss_bytes(self) -> int:
        """The bytes of text that the loss tokens stand for. The summed loss over this and ln 2 is the bits per byte."""
        return self._details.loss_bytes()

    def sum_pairs(self, values: T) -> tuple[T, T]:
        """Sums `values` of `[rows, width]` over the loss tokens of each side of each pair: `chosen, rejected`."""
        if self.pairs is None:
            raise ValueError("the batch has no preference pairs; read the records with pairs=True")
        pairs: Any = self.pairs
        return self._sum_segments(values, pairs[:, 0]), self._sum_segments(values, pairs[:, 1])

    def sum_labelled(self, values: T) -> T:
        """The same over each sequence that `label` is for."""
        if self._labelled is None:
            raise ValueError("the batch has a sequence with no `label`, or does not keep them apart")
        sums: T = self._sum_segments(values, self._labelled)
        return sums

    def _sum_segments(self, values: Any, places: Any) -> Any:
        targets: Any = self.targets
        segment_ids: Any = self.segment_ids
        if values.shape != targets.shape:
            raise ValueError(f"the values have the shape {list(values.shape)}, and the batch has {list(targets.shape)}")
        rows = places[:, 0]
        counts = (segment_ids[rows] == places[:, 1:]) & (targets[rows] != -100)
        # A product with the mask would keep a NaN.
        if hasattr(values, "where"):
            return values[rows].where(counts, 0).sum(1)
        return values[rows].sum(1, where=counts)

    def to(
        self: "Batch[torch.Tensor]", device: "torch.types.Device", non_blocking: bool = False
    ) -> "Batch[torch.Tensor]":
        """The batch on `device`."""
        return self._map(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self: "Batch[torch.Tensor]") -> "Batch[torch.Tensor]":
        """A copy in page-locked memory. A `DataLoader` with `pin_memory=True` calls this."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[T], T]) -> "Batch[T]":
        names = ("inputs", "targets", "position_ids", "segment_ids", "cu_seqlens", "pairs", "label", "_labelled")
        changes: dict[str, Any] = {name: change(old) for name in names if (old := getattr(self, name)) is not None}
        return replace(self, **changes)


def state_at(place: Place, initial_state: str, in_loop: bool = False) -> State:
    """`in_loop` says that a batch was handed out, and that its loop has not ended yet."""
    state: State = json.loads(_native.state_at(initial_state, place))
    return state | {LOOP_OPEN: True} if in_loop and place[1] == 0 else state


@dataclass(frozen=True)
class Delivery:
    """What kind of tensor a loader gives, and where."""

    torch: bool
    device: Any
    pin_memory: bool

    @classmethod
    def of(cls, tensors: Literal["torch", "numpy"] | None, device: Any, pin_memory: bool) -> "Delivery":
        needs_torch = device is not None or pin_memory
        if tensors not in ("torch", "numpy", None):
            raise ValueError(f"`tensors` is {tensors!r}, and must be 'torch' or 'numpy'")
        if tensors == "numpy" and needs_torch:
            raise ValueError("`device` and `pin_memory` need PyTorch's tensors, and `tensors` is 'numpy'")
        if tensors == "numpy" or not (tensors or needs_torch or importlib.util.find_spec("torch")):
            return cls(False, None, False)

        import torch

        if device is not None:
            device = torch.empty(0, device=device).device  # Refuses a missing device before any text is read.
        if pin_memory and not _can_pin():
            _notes.warn("pin_memory is set, but there is no accelerator to pin memory for")
        return cls(True, device, pin_memory and _can_pin())

    @property
    def is_fed(self) -> bool:
        """Whether batches come through `_feed`, which makes their tensors itself."""
        return self.device is not None and self.device.type == "cuda"

    def preferences(self, are_pairs: bool, numbers: list[int]) -> tuple[Any, ...]:
        """A batch's `pairs`, or else its `label` and the places that those are for."""
        import numpy as np

        # The feed's own copies are done, so these few numbers follow in a copy of their own, which does not block.
        convert = self._to_tensor(pin_memory=True) if self.is_fed else self.converter()
        table = convert(np.array(numbers, np.int64).reshape((-1, 2, 2) if are_pairs else (-1, 3)))
        return (table,) if are_pairs else (None, table[:, 2] != 0, table[:, :2])

    def converter(self) -> Callable[[Any], Any]:
        if not self.torch or self.is_fed:
            return lambda array: array
        return self._to_tensor(self.pin_memory)

    def _to_tensor(self, pin_memory: bool) -> Callable[[Any], Any]:
        import torch

        if self.device is None and not pin_memory:
            return torch.from_numpy

        def convert(array: Any) -> torch.Tensor:
            tensor = torch.from_numpy(array)
            # Only PyTorch's own pinned memory is sure to stay as it is until a copy that does not block is done.
            pinned = tensor.pin_memory() if pin_memory else tensor
            return pinned.to(device=self.device, non_blocking=pin_memory)

        return convert


def _can_pin() -> bool:
    import torch

    accelerator = getattr(torch, "accelerator", torch.cuda)  # Added in PyTorch 2.6.
    return bool(accelerator.is_available()) and not torch.backends.mps.is_available()
