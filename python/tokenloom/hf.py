"""Loaders for Hugging Face's libraries: batches as a causal language model's arguments, and trainers that take them.

`Trainer` imports transformers, and `SFTTrainer` TRL, when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch

from tokenloom._batch import Batch

if TYPE_CHECKING:
    from tokenloom._sft_trainer import SFTTrainer as SFTTrainer
    from tokenloom._trainer import Trainer as Trainer

# Without the trainers, so that `import *` needs neither library.
__all__ = ["model_arguments"]

IGNORE_INDEX = -100
_MODULES = {"Trainer": "tokenloom._trainer", "SFTTrainer": "tokenloom._sft_trainer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def model_arguments(batch: Batch[torch.Tensor], *, mask: torch.dtype | None = None) -> dict[str, Any]:
    """The keywords with which `model(**keywords).loss` is the mean loss over the batch's documents, kept apart.

    The labels are unshifted, since the model shifts them. So they have no place for a row's last target, which
    exists only where a row ends inside a document.

    Args:
        mask: the model's dtype, to add a `[rows, 1, width, width]` mask. Models that do not find documents by
            their positions need it. It takes the place of the model's own mask, sliding window included.
    """
    labels = batch.targets.roll(1, dims=1)
    labels[:, 0].fill_(IGNORE_INDEX)
    # With a cache, or with a 2D padding mask, transformers would let documents attend to each other.
    arguments: dict[str, Any] = {"input_ids": batch.inputs, "labels": labels, "use_cache": False}
    if batch.segment_ids is None or batch.position_ids is None:
        return arguments

    arguments["position_ids"] = batch.position_ids
    if mask is not None:
        return arguments | {"attention_mask": _additive_mask(batch.segment_ids, mask)}
    # Looking at a GPU's tensors would wait for it, so there the loader's settings vouch for them if they can.
    if batch.position_ids.is_cpu or not batch._positions_restart:
        _check_positions_restart(batch.position_ids, batch.segment_ids)
    # Flash attention finds documents by their positions only in a batch of one row.
    for side in "qk":
        arguments |= {f"cu_seq_lens_{side}": batch.cu_seqlens, f"max_length_{side}": batch.max_seqlen}
    return arguments


def _additive_mask(segment_ids: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Eager attention would add a boolean mask as it is. Padding attends to itself, so no row is wholly masked."""
    allowed = (segment_ids[:, None, :, None] == segment_ids[:, None, None, :]).tril()
    return torch.full_like(allowed, torch.finfo(dtype).min, dtype=dtype).masked_fill_(allowed, 0)


def _check_positions_restart(position_ids: torch.Tensor, segment_ids: torch.Tensor) -> None:
    differ = (position_ids.diff() != 1) != (segment_ids.diff() != 0)
    if (differ & (segment_ids[:, 1:] != 0)).any():
        raise ValueError(
            "transformers keeps documents apart where positions restart, and with this loader's `attend_across` or "
            "`position_ids` those are not the segments; pass mask=model.dtype"
        )
