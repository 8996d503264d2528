"""Noticing that Lightning's Trainer takes a loader's state for a checkpoint.

It counts an epoch's batches and never runs the loop to its end, so a state that resumes with the empty rest of that
loop would cost it whole epochs. And from a loader with no length it has taken a batch that it has not trained on.
"""

from tokenloom._callers import callers


def batches_ahead() -> int | None:
    """How many batches it holds untrained, if it is the one who asks."""
    for loop, method in callers("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"):
        if method == "on_save_checkpoint":
            return len(getattr(loop._data_fetcher, "batches", ()))
    return None
