"""Where a loader's next pass starts, also when copies of it run in a `DataLoader`'s workers.

Such a copy is either made anew for each pass, and takes its progress with it, or it persists, and misses
`set_epoch`. Either would repeat an epoch. So the schedule lies in shared memory, one slot a worker. All slots
are alike between passes, and of n workers, worker i alone writes slots i, i + n, ..., so no lock is needed.
Any other copy, such as a rank's after a fork, goes its own way.
"""

import os
import sys
import weakref
from typing import Any, NamedTuple

MAX_WORKERS = 256
#: An epoch, and how many of its rows all ranks together have taken. Under phases it counts their slots.
Place = tuple[int, int]


class Worker(NamedTuple):
    """This process among a `DataLoader`'s workers."""

    number: int
    total: int
    #: What the `DataLoader` drew for all of them.
    base_seed: int


def current_worker() -> Worker | None:
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return Worker(info.id, info.num_workers, info.seed - info.id) if info else None


class _Slot(NamedTuple):
    epoch: int
    #: A loaded state, before which everything counts as done.
    floor_epoch: int = 0
    floor_position: int = 0
    #: A hash of that state's history, where batches depend on it.
    history: int = 0


_schedules: "weakref.WeakValueDictionary[int, Schedule]" = weakref.WeakValueDictionary()


def _own_all() -> None:
    """A rank that has inherited a schedule, and has not used it yet, must own it before it forks workers."""
    for reference in _schedules.valuerefs():
        if schedule := reference():
            schedule._own_slots()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_own_all)


class Schedule:
    def __init__(self) -> None:
        self._known = _Slot(0)
        self._take_over()
        _schedules[id(self)] = self

    def next_place(self) -> Place:
        epoch, *floor, _ = self._read()
        return max((epoch, 0), (floor[0], floor[1]))

    def floor(self) -> Place:
        """The place of a loaded state that no pass has gone beyond, or else the very start."""
        slot = self._read()
        return slot.floor_epoch, slot.floor_position

    def is_done(self) -> bool:
        """Whether the next pass is of an epoch that lies before a loaded state."""
        slot = self._read()
        return slot.epoch < slot.floor_epoch

    def advance(self) -> None:
        """Records that the next pass has begun."""
        slot = self._read()
        self._write(
            slot._replace(epoch=slot.epoch + 1) if self.is_done() else _Slot(slot.epoch + 1, history=slot.history)
        )

    def set_epoch(self, epoch: int) -> None:
        self._write(self._read()._replace(epoch=epoch))

    def resume(self, place: Place, history: int) -> None:
        self._write(_Slot(place[0], *place, history))

    def history(self) -> int:
        return self._read().history

    def _take_over(self) -> None:
        from multiprocessing.sharedctypes import RawArray

        self._board: Any = RawArray("Q", self._known * MAX_WORKERS)
        self._owner = os.getpid()

    def _own_slots(self) -> range:
        """Where each of this process's slots starts on the board."""
        from multiprocessing import parent_process

        worker, parent, width = current_worker(), parent_process(), len(self._known)
        if worker and parent and parent.pid == self._owner:
            if worker.total > MAX_WORKERS:
                raise ValueError(f"a DataLoader around a loader may have {MAX_WORKERS} workers, and needs none")
            return range(worker.number * width, len(self._board), worker.total * width)
        if self._owner != os.getpid():
            self._take_over()
        return range(0, len(self._board), width)

    def _read(self) -> _Slot:
        start = self._own_slots()[0]
        self._known = _Slot(*self._board[start : start + len(self._known)])
        return self._known

    def _write(self, slot: _Slot) -> None:
        for start in self._own_slots():
            self._board[start : start + len(slot)] = slot
        self._known = slot

    def __getstate__(self) -> dict[str, Any]:
        from multiprocessing.context import get_spawning_popen

        self._read()
        # Shared memory can be handed only to a process that is being started.
        return vars(self) if get_spawning_popen() else {"_known": self._known}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_board" not in state:
            self._take_over()
        _schedules[id(self)] = self
