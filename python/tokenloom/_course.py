"""From a string to a loader in one call, as stand-ins for the course's functions."""

from typing import TYPE_CHECKING, TypedDict, Unpack

from tokenloom import _settings
from tokenloom._batch import Delivery
from tokenloom._generator import GeneratorLoader
from tokenloom._settings import Special
from tokenloom._store import Store
from tokenloom._tutorial import PairLoader

if TYPE_CHECKING:
    import torch


class Options(TypedDict, total=False):
    """The keywords of `create_dataloader` that the course does not have."""

    seed: int | None
    special: Special
    device: "torch.types.Device"
    pin_memory: bool
    generator: "torch.Generator | None"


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
    generator: "torch.Generator | None" = None,
) -> "PairLoader[torch.Tensor]":
    """Sliding windows over the GPT-2 tokens of `text`, as PyTorch's tensors, or without PyTorch as numpy's arrays.

    Under `torch.manual_seed`, the batches are those of a `DataLoader` over tiktoken's ids.

    Args:
        num_workers: the threads that tokenize and make batches. They never change a batch.
        seed: gives the loader a generator of its own, in the state that `torch.manual_seed(seed)` would leave.
            Without PyTorch it always has one, by default seeded with 123.
        special: "parse" makes `<|endoftext|>` in the text that token, and "text" leaves it text.
        generator: is drawn from in place of the global generator, as a `DataLoader`'s is.
    """
    if generator is not None and seed is not None:
        raise ValueError("`seed` and `generator` each choose the order; give only one")
    rows = {"batch_size": batch_size, "max_length": max_length, "stride": stride, "drop_last": drop_last}
    job = _settings.resolve(None, rows | {"shuffle": shuffle, "workers": num_workers, "seed": seed})
    delivery = Delivery.of(None, device, pin_memory)
    store = Store.from_text(text, special=special, workers=num_workers)
    return PairLoader(job, store, delivery) if generator is None else GeneratorLoader(job, store, delivery, generator)


def create_dataloader_v1(
    txt: str,
    batch_size: int = 4,
    max_length: int = 256,
    stride: int = 128,
    shuffle: bool = True,
    drop_last: bool = True,
    num_workers: int = 0,
    **options: Unpack[Options],
) -> "PairLoader[torch.Tensor]":
    """The course's function of that name. Unlike `create_dataloader`, it leaves out a last batch that is not full."""
    return create_dataloader(txt, batch_size, max_length, stride, shuffle, drop_last, num_workers, **options)
