"""Noticing that Accelerate divides a loader's batches among the ranks.

It does so to whatever is inside a `DataLoader` that it has prepared, and tells the dataset nothing. So the only sign
is who calls. A loader that is one rank's share already would be divided twice, and most rows never be served.
"""

import sys
from typing import Any

from tokenloom._callers import callers

MODULE = "accelerate.data_loader"
ADVICE = "give `prepare` the loader itself, with no DataLoader around it and no `world_size`"


def divider() -> Any:
    """The object among the callers that divides batches among several ranks, if there is one."""
    for caller, _ in callers(MODULE):
        module = sys.modules[MODULE]
        if isinstance(caller, module.IterableDatasetShard) and caller.num_processes > 1:
            return caller
        if isinstance(caller, module.DataLoaderDispatcher) and caller.state.num_processes > 1:
            return caller
    return None


def is_dispatcher(divider: Any) -> bool:
    """Whether the first rank reads for all. Otherwise each reads everything, and keeps every nth batch."""
    return hasattr(divider, "base_dataloader")


def check(divider: Any, loader: object, world_size: int, gives_tensors: bool) -> None:
    """Refuses what would lose rows, and what Accelerate would fail on with no word of why."""
    if world_size > 1:
        raise ValueError(
            f"with a `world_size` of {world_size} the loader is one rank's share, and Accelerate would divide it "
            f"again and leave rows out; {ADVICE}"
        )
    if not is_dispatcher(divider):
        if divider.batch_size is None:
            raise ValueError(f"Accelerate cannot divide a DataLoader that has no batch size; {ADVICE}")
    elif divider.dataset is loader:
        collate = getattr(divider.collate_fn, "__name__", None)
        if collate == "model_arguments" or (collate == "default_convert" and not gives_tensors):
            raise ValueError(f"Accelerate can dispatch only tensors, and a batch has more; {ADVICE}")


def check_generators_agree(generator: Any) -> None:
    """For an order that each rank draws for itself. All ranks have to call it."""
    import torch
    from accelerate.utils import gather_object

    if len(set(gather_object([(generator or torch.default_generator).get_state().numpy().tobytes()]))) > 1:
        raise ValueError(
            "each rank would shuffle in its own way and then keep a share, which leaves rows out; pass `seed`, or "
            "use a `Loader`, which has a `world_size`"
        )
