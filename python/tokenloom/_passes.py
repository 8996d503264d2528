"""What every loader does: passes over epochs, saved states, a `DataLoader`'s workers, forks and pickles."""

import atexit
import json
import operator
import os
import sys
import weakref
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tokenloom import _lightning, _native, _notes, _objects, _settings
from tokenloom._batch import LOOP_OPEN, Batch, Delivery, State, state_at
from tokenloom._schedule import Place, Schedule, Worker, current_worker
from tokenloom._settings import Job
from tokenloom._store import Store
from tokenloom._tokenizer import Tokenizer
from tokenloom._transform import Transform, call

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

    from tokenloom._feed import Feed
else:
    IterableDataset = Iterable

Item = TypeVar("Item")
#: In the state of a `DataLoader`'s worker: how many batches lie between that state and the worker's next.
SKIP = "worker_skip"

# Unlike a weak set, it can be copied while another thread adds to it.
_running: weakref.WeakValueDictionary[int, _native.Batches] = weakref.WeakValueDictionary()


def _pause_all() -> None:
    for reference in _running.valuerefs():
        if batches := reference():
            batches.pause()


# A worker that runs a Python transform must not outlive the interpreter.
atexit.register(_pause_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all)


@dataclass(slots=True)
class _Progress:
    """How far one pass has come."""

    place: Place
    skip: int | None = None
    in_loop: bool = False
    #: The place before the last batch.
    previous: Place | None = None


class Passes(IterableDataset[Item]):
    """Each `for` loop over it is one epoch, and the next loop is the next epoch."""

    _feed: "Feed | None" = None
    _transform: Transform | None = None
    #: The last state that was loaded, whose run this loader follows.
    _loaded: str | None = None

    def __init__(self, job: Job, stores: list[Store], delivery: Delivery) -> None:
        self._job, self._stores, self._delivery = job, stores, delivery
        self._schedule = Schedule()
        self._progress: _Progress | None = None
        self._loaded_skip: int | None = None
        self._build()
        if not stores:
            _notes.of_tokenizer(self._native.tokenizer() if self._native.reads_text() else None)
            _notes.of_reading(self.report()["read"])
        _notes.warn(*self._native.warnings(json.dumps(job)))

    def _build(self) -> None:
        transform = self._transform and partial(call, self._transform)
        stores, objects = [store._native for store in self._stores], _objects.for_native(self._job)
        self._native = _native.Loader(json.dumps(self._job), stores, transform, objects)
        self._built_in = os.getpid()
        if self._loaded:
            self._native = self._native.follow(self._loaded)[0]
        self._initial_state = self._native.initial_state()
        if self._delivery.torch or "torch" in sys.modules:
            from torch.utils.data import IterableDataset

            # Inheriting from it would make PyTorch a requirement.
            IterableDataset.register(Passes)  # type: ignore[type-abstract]

    @abstractmethod
    def _items(self, batches: Iterator[Batch[Any]]) -> Iterator[Item]: ...

    @abstractmethod
    def _take_share(self) -> object:
        """Makes the batches those of this process, or refuses if rows would be lost. It precedes every use."""

    def __bool__(self) -> bool:
        """Otherwise `if loader:` would ask for a length, which a mixture and a stream do not have."""
        return True

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        self._take_share()
        count = self._native.batches_per_epoch()
        if count is None:
            if self._job["stream"] or self._is_mixture():
                raise TypeError("a stream has no length" if self._job["stream"] else "a mixture never ends")
            raise TypeError("with phases or skipped steps, epochs differ in length")
        return count

    @property
    def epoch(self) -> int:
        """The epoch whose loop is under way, or else comes next."""
        state = self.state_dict()
        return int(state["epoch"]) - (LOOP_OPEN in state)

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer that made the ids, if it is known."""
        native = self._native.tokenizer()
        return native and Tokenizer._of(native)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of `epoch`, less whatever lies before a loaded state.

        A mixture is one endless epoch, and takes no notice.
        """
        if not 0 <= operator.index(epoch) < 2**63:
            raise ValueError(f"`epoch` is {epoch}, and must be from 0 to 2^63 - 1")
        self._take_share()
        if not self._is_mixture():
            self._schedule.set_epoch(epoch)
            self._progress = None

    def state_dict(self) -> State:
        """The state after the last batch that was handed out: plain JSON data, equal on all ranks.

        It resumes with any number of workers, ranks and rows a batch, and in Rust.
        """
        progress = self._progress or _Progress(self._schedule.next_place(), in_loop=self._schedule.is_done())
        if (ahead := _lightning.batches_ahead()) is not None:
            progress = _Progress((ahead and progress.previous) or progress.place, progress.skip)
        state = state_at(progress.place, self._initial_state, progress.in_loop)
        return state if progress.skip is None else state | {SKIP: progress.skip}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from that state. One from other data or settings is a `ValueError`.

        With `allow_change`, other weights, sources and phases are not, and a warning tells what has changed.
        """
        state = _settings.to_json(dict(state_dict))
        self._native, place, changes = self._native.follow(state)
        self._loaded, self._initial_state = state, self._native.initial_state()
        _notes.warn(*changes)
        self._schedule.resume(place, self._history())
        if state_dict.get(LOOP_OPEN) and not self._is_mixture():
            self._schedule.set_epoch(max(place[0] - 1, 0))
        self._progress, self._loaded_skip = None, state_dict.get(SKIP)

    def _history(self) -> int:
        """A hash of what the loaded state adds to the settings, if batches depend on that."""
        state = json.loads(self._initial_state)
        matters = self._loaded and (state["version"] > 1 or self._job["skip_steps"])
        return zlib.crc32(self._initial_state.encode()) if matters else 0

    def report(self) -> dict[str, Any]:
        """What became of the input.

        `read` counts records, `coverage` an epoch's tokens, `tail` the rows that even out its last step, and
        `sources` a mixture's real shares so far.
        """
        return dict(json.loads(self._native.report(json.dumps(self.state_dict()))))

    def __iter__(self) -> Iterator[Item]:
        self._take_share()
        worker = current_worker()
        return self._items(self._share_of(worker) if worker else self._whole_pass())

    def _whole_pass(self) -> Iterator[Batch[Any]]:
        """It begins with its first batch, so that an iterator that is never used costs no epoch."""
        if self._is_mixture():
            start, is_done = self._progress.place if self._progress else self._schedule.next_place(), False
        else:
            start, is_done = self._schedule.next_place(), self._schedule.is_done()
            self._schedule.advance()
        progress = self._progress = _Progress(start)
        self._loaded_skip = None
        for batch in () if is_done else self._batches(start):
            progress.previous, progress.place, progress.in_loop = progress.place, batch._after, True
            yield batch
        progress.in_loop = False
        if self._job["stream"]:
            _notes.warn(*self._native.stream_warnings())

    def _share_of(self, worker: Worker) -> Iterator[Batch[Any]]:
        """Every nth batch, so that a `DataLoader` that asks its n workers in turn gets them all in order."""
        # An `IterableDataset` would give each worker a share of its own accord, of which only a share would be kept.
        if self._job["stream"] and (_objects.of_job(self._job) or _settings.one_shot_input(self._job)):
            raise ValueError("a DataLoader's workers cannot share a pipe or a Python object; leave out num_workers")
        start, is_done = self._schedule.next_place(), self._schedule.is_done()
        self._schedule.advance()
        skip = worker.number if self._loaded_skip is None else self._loaded_skip
        progress = self._progress = _Progress(start, skip)
        self._loaded_skip = None

        def share() -> Iterator[Batch[Any]]:
            if self._schedule.history() != self._history():
                raise ValueError("persistent workers cannot follow this state; load it before they are started")
            before = start
            for index, batch in enumerate(self._batches(start), -skip):
                if index >= 0 and index % worker.total == 0:
                    # The state after it may lie in the next epoch, which would hide that this one is over.
                    progress.place, progress.skip = before, worker.total
                    yield batch
                before = batch._after

        return iter(()) if is_done else share()

    def _batches(self, start: Place) -> Iterator[Batch[Any]]:
        if self._job["stream"] and self._built_in != os.getpid() and _objects.of_job(self._job):
            self._build()  # The reading that the parent began may share a file's offset with it.
        convert, initial = self._delivery.converter(), self._initial_state
        epoch, state = start[0], json.dumps(state_at(start, initial)) if start[1] else None
        if self._delivery.is_fed:
            from tokenloom._feed import Feed

            self._feed = self._feed or Feed(self._delivery.device)
            native, batches = self._feed.start(self._native, epoch, state)
        else:
            batches = native = self._native.batches(epoch, state)
        _running[id(native)] = native
        positions = segments = bounds = None
        restarts = bool(self._job["attend_across"]) == (self._job["position_ids"] == "continue")
        for (inputs, targets, packed), longest, loss_tokens, epoch, after, preferences, details in batches:
            if packed:
                positions, segments, bounds = map(convert, packed)
            yield Batch(
                convert(inputs),
                convert(targets),
                positions,
                segments,
                bounds,
                longest,
                loss_tokens,
                epoch,
                after,
                initial,
                restarts,
                details,
                *(self._delivery.preferences(*preferences) if preferences else ()),
            )

    def _is_mixture(self) -> bool:
        return self._native.is_mixture()

    def __getstate__(self) -> dict[str, Any]:
        if kind := _settings.one_shot_input(self._job):
            raise TypeError(f"a loader that reads {kind} cannot be pickled; write a store with `prepare`")
        self._take_share()
        return {key: value for key, value in vars(self).items() if key not in ("_native", "_feed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()
        if not self._job["stream"]:
            self._native.follow(state["_initial_state"])  # Refuses inputs that have changed since.
