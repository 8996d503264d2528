"""The loader, with every setting."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from tokenloom import _notes, _settings
from tokenloom._batch import Batch, Delivery, T
from tokenloom._passes import Passes
from tokenloom._settings import BatchSettings, Inputs, Job, LoaderSettings, StrPath
from tokenloom._store import Store

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray


class Loader(Passes[Batch[T]]):
    """Batches, made by threads and delivered in order. Each `for` loop over it is the next epoch.

    A batch depends only on the data, the settings, the seed, the position and the rank.

    Args:
        inputs: files, folders, globs or stores, by their paths or as `Store`s.
        config: a TOML file of settings, which keywords override.
        tensors: by default "torch" if PyTorch is installed, and else "numpy".
        device: where the tensors are. For CUDA they are pinned, and copied on a side stream while earlier steps run.
        pin_memory: whether they are put in page-locked memory, from which a copy of your own does not block.
        settings: the keys of a config file. `rank` and `world_size` default to torchrun's RANK and WORLD_SIZE.
    """

    @overload
    def __init__(
        self: "Loader[torch.Tensor]",
        inputs: Inputs | Store | Iterable[Store] | None = None,
        *,
        config: StrPath | None = None,
        tensors: Literal["torch"] | None = None,
        device: "torch.types.Device" = None,
        pin_memory: bool = False,
        **settings: Unpack[LoaderSettings],
    ) -> None: ...

    @overload
    def __init__(
        self: "Loader[NDArray[np.integer[Any]]]",
        inputs: Inputs | Store | Iterable[Store] | None = None,
        *,
        config: StrPath | None = None,
        tensors: Literal["numpy"],
        **settings: Unpack[LoaderSettings],
    ) -> None: ...

    def __init__(
        self,
        inputs: Any = None,
        *,
        config: StrPath | None = None,
        tensors: Literal["torch", "numpy"] | None = None,
        device: "torch.types.Device" = None,
        pin_memory: bool = False,
        **settings: Unpack[LoaderSettings],
    ) -> None:
        _settings.check_keywords(settings, LoaderSettings, "Loader()")
        given: list[Any] = [] if inputs is None else [inputs] if isinstance(inputs, Store) else _settings.listed(inputs)
        stores = [store for store in given if isinstance(store, Store)]
        if stores:
            job = _job_of_stores(len(given) - len(stores), _settings.resolve(None, settings, config))
        else:
            job = _settings.resolve(given or None, settings, config)
            _notes.of_chat_format(_settings.require_inputs(job))
        _take_rank_from_environment(job)
        super().__init__(job, stores, Delivery.of(tensors, device, pin_memory))
        if job["resume"]:
            self._schedule.resume(self._native.place_in(job["resume"]))

    def _items(self, batches: Iterator[Batch[T]]) -> Iterator[Batch[T]]:
        return batches


def _job_of_stores(paths: int, job: Job) -> Job:
    if paths:
        raise TypeError("the inputs are both paths and Stores; make a Store of each")
    for key in LoaderSettings.__annotations__.keys() - BatchSettings.__annotations__.keys():
        if job[key] not in (None, [], {}):
            raise ValueError(f"`{key}` has no effect on a Store that is already made; give it to Store()")
    return job | {"inputs": []}


def _take_rank_from_environment(job: Job) -> None:
    """A `world_size` of 1 stands alone, so that each rank can also have a loader of everything."""
    for key, name in [("world_size", "WORLD_SIZE"), ("rank", "RANK")]:
        text = os.environ.get(name, "").strip()
        if job[key] is None and text and job["world_size"] != 1:
            if not (text.isascii() and text.isdigit()):
                raise ValueError(f"the variable {name} is `{text}`, and should be a whole number")
            job[key] = int(text)
