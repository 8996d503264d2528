"""The loader, with every setting."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

from tokenloom import _accelerate, _native, _notes, _settings
from tokenloom._batch import Batch, Delivery, T
from tokenloom._passes import Passes
from tokenloom._pieces import TracedPiece
from tokenloom._ranks import Ranks, Share, process_group
from tokenloom._schedule import Schedule, current_worker
from tokenloom._settings import BatchSettings, Data, Job, LoaderSettings, StrPath
from tokenloom._store import Store
from tokenloom._transform import Transform

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray


class Loader(Passes[Batch[T]]):
    """Batches, made by threads and delivered in order. Each `for` loop over it is the next epoch.

    A batch depends only on the data, the settings, the seed, the position and the rank.

    Args:
        inputs: files, folders, globs or stores, by their paths or URLs or as `Store`s; or a dataset, an Arrow table,
            an iterable of dicts or `Documents`.
        config: a TOML file of settings, which keywords override.
        tensors: by default "torch" if PyTorch is installed, and else "numpy".
        device: where the tensors are. For CUDA they are pinned, and copied on a side stream while earlier steps run.
        pin_memory: whether they are put in page-locked memory, from which a copy of your own does not block.
        transform: a function of a `Row` and a numpy generator, which the workers run on each row.
        settings: the keys of a config file. `rank` and `world_size` default to torchrun's RANK and WORLD_SIZE, or
            to those of the processes that Lightning or Accelerate has started by the time of use.
    """

    @overload
    def __init__(
        self: "Loader[torch.Tensor]",
        inputs: Data | Store | Iterable[Store] | None = None,
        *,
        config: StrPath | None = None,
        tensors: Literal["torch"] | None = None,
        device: "torch.types.Device" = None,
        pin_memory: bool = False,
        transform: Transform | None = None,
        **settings: Unpack[LoaderSettings],
    ) -> None: ...

    @overload
    def __init__(
        self: "Loader[NDArray[np.integer[Any]]]",
        inputs: Data | Store | Iterable[Store] | None = None,
        *,
        config: StrPath | None = None,
        tensors: Literal["numpy"],
        transform: Transform | None = None,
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
        transform: Transform | None = None,
        **settings: Unpack[LoaderSettings],
    ) -> None:
        if settings.keys() & {"generator", "sampler"}:
            raise TypeError(
                "a Loader has a generator of its own; give `seed` with order='torch-generator', and for a sampler "
                "`replacement`, `num_samples`, `row_weights` or `subset`"
            )
        _settings.check_keywords(settings, LoaderSettings, "Loader()")
        given = [] if inputs is None else _settings.listed(inputs, Store)
        stores = [store for store in given if isinstance(store, Store)]
        if stores:
            job = _job_of_stores(len(given) - len(stores), _settings.resolve(None, settings, config))
        else:
            job = _settings.resolve(given or None, settings, config)
            _notes.of_chat_format(_settings.require_inputs(job))
        self._ranks, self._transform = Ranks.of(job), transform
        job |= self._ranks.at_first()._asdict()
        super().__init__(job, stores, Delivery.of(tensors, device, pin_memory))
        if job["resume"]:
            state = json.loads(_native.Loader.read_state(job["resume"]))
            try:
                self.load_state_dict(state)
            except ValueError as error:
                raise ValueError(f"{job['resume']}: {error}") from None

    #: Lightning asks whatever has a `sampler` for this too.
    batch_sampler = None

    @property
    def sampler(self) -> Self | None:
        """Itself, since Lightning and many scripts call `sampler.set_epoch`. A stream has one order, and no sampler."""
        return None if self._job["stream"] else self

    @property
    def row_count(self) -> int:
        """The rows that `subset` and a batch's `indices` refer to, which is PyTorch's `len(dataset)`."""
        return self._native.row_count()

    def plan(self, *, steps: int | None = None, epochs: int | None = None) -> list[dict[str, Any]]:
        """What each phase from here on takes of each source, as `tokenloom batches --plan --json` has it.

        Args:
            steps, epochs: where the run ends: after so many more batches, or at the start of that epoch.
        """
        self._take_share()
        return list(json.loads(self._native.plan(json.dumps(self.state_dict()), steps, epochs)))

    def trace(
        self,
        *,
        step: int | None = None,
        find: str | None = None,
        document: int | None = None,
        source: str | None = None,
        steps: int | None = None,
        epochs: int | None = None,
    ) -> Iterator[TracedPiece]:
        """The pieces, on all ranks, of one `step`; or those that hold the text to `find`, or are of a `document`.

        Args:
            source: only that one's pieces.
            steps, epochs: how far a search looks past the present state. By default it looks to the end of the
                epoch, and in a mixture no further.
        """
        if (step, find, document).count(None) != 2:
            raise TypeError("trace() takes one of `step`, `find` and `document`")
        self._take_share()
        state = json.dumps(self.state_dict())
        return map(json.loads, self._native.trace(state, (step, find, document), source, (steps, epochs)))

    def validation_loaders(self) -> dict[str, Self]:
        """For each source, a loader that serves each held-out row once over all ranks.

        Those are its validation side if the job has a `split`, and else all of it.
        """
        self._take_share()
        return {source: self._validation_loader(source) for source in self._native.source_names()}

    def _validation_loader(self, source: str) -> Self:
        twin, native = object.__new__(type(self)), self._native.validation_loader(source)
        vars(twin).update(vars(self), _job=self._job | {"validate": source}, _schedule=Schedule(), _native=native)
        twin._initial_state, twin._transform, twin._loaded = native.initial_state(), None, None
        twin._progress = twin._feed = twin._loaded_skip = None
        return twin

    def _items(self, batches: Iterator[Batch[T]]) -> Iterator[Batch[T]]:
        return batches

    def _take_share(self) -> Share:
        share = Share(self._job["rank"], self._job["world_size"])
        if (divider := _accelerate.divider()) is not None:
            wanted = self._ranks.at_first()
            _accelerate.check(divider, self, wanted.world_size, gives_tensors=False)
        else:
            # A worker that was spawned is in no process group, and was given its share with the loader.
            wanted = share if current_worker() and process_group() is None else self._ranks.now()
        if wanted != share:
            if kind := _settings.one_shot_input(self._job):
                raise ValueError(f"{kind} cannot be read again for a `world_size` of {wanted.world_size}; use a store")
            self._job = self._job | wanted._asdict()
            self._build()
        return wanted

    def _with(self, **settings: Unpack[BatchSettings]) -> Self:
        """Another loader of the same inputs, with these settings changed."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__() | {"_job": self._job | settings, "_schedule": Schedule()})
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_ranks" not in state:  # It was pickled by a release that settled its share once and for all.
            share = Share(state["_job"]["rank"] or 0, state["_job"]["world_size"] or 1)._asdict()
            state = state | {"_job": state["_job"] | share, "_ranks": Ranks.of(share)}
        super().__setstate__(state)


def _job_of_stores(paths: int, job: Job) -> Job:
    if paths:
        raise TypeError("the inputs are both paths and Stores; make a Store of each")
    for key in LoaderSettings.__annotations__.keys() - BatchSettings.__annotations__.keys():
        if job[key] not in (None, [], {}):
            raise ValueError(f"`{key}` has no effect on a Store that is already made; give it to Store()")
    return job | {"inputs": []}
