"""Which share of the rows is this process's.

torchrun says so in variables, before a script begins. Lightning and Accelerate may start their processes after a
loader is made, so the question is asked again whenever a loader is used. None of these libraries is imported here.
"""

import os
import sys
from dataclasses import dataclass
from typing import NamedTuple, Self

from tokenloom._schedule import current_worker
from tokenloom._settings import Job


class Share(NamedTuple):
    rank: int
    world_size: int


@dataclass(frozen=True)
class Ranks:
    """What was known when a loader was made."""

    #: As the settings give them.
    rank: int | None
    world_size: int | None
    #: The same, or else RANK and WORLD_SIZE.
    known_rank: int | None
    known_world_size: int | None
    process_id: int

    @classmethod
    def of(cls, job: Job) -> Self:
        """A `world_size` of 1 stands alone, so that each rank can also have a loader of everything."""
        rank, world_size = job["rank"], job["world_size"]
        known_world_size = _variable("WORLD_SIZE") if world_size is None else world_size
        known_rank = _variable("RANK") if rank is None and known_world_size != 1 else rank
        return cls(rank, world_size, known_rank, known_world_size, os.getpid())

    def at_first(self) -> Share:
        """WORLD_SIZE with no RANK, as Lightning sets it, does not say which share is this one."""
        if self.known_rank is None and self.world_size is None:
            return Share(0, 1)
        return Share(self.known_rank or 0, 1 if self.known_world_size is None else self.known_world_size)

    def now(self) -> Share:
        """The share in the process group, where that is the group that the loader was meant for."""
        first, group = self.at_first(), process_group()
        if group is None or self.world_size == 1:
            return first
        if self.rank is None:
            fits = group.world_size == self.known_world_size
            if (fits and self.known_rank is None) or (_is_launched() and (fits or self.world_size is None)):
                return group
        if _is_launched() and self._is_same_on_all_ranks(group):
            raise ValueError(
                f"this is process {group.rank} of {group.world_size}, and its loader has `rank` {first.rank} of "
                f"`world_size` {first.world_size}, as do the others; leave out both, or make it after they have started"
            )
        return first

    def _is_same_on_all_ranks(self, group: Share) -> bool:
        if self.known_rank is None:
            return group.world_size > 1
        was_handed_over = self.process_id != os.getpid() and current_worker() is None
        return was_handed_over and self.world_size == group.world_size and self.rank != group.rank


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not (text.isascii() and text.isdigit()):
        raise ValueError(f"the variable {name} is `{text}`, and should be a whole number")
    return int(text) if text else None


def process_group() -> Share | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Share(distributed.get_rank(), distributed.get_world_size())
    return None


def _is_launched() -> bool:
    """Whether the processes are Lightning's or Accelerate's. transformers imports Accelerate even if it is not used."""
    accelerate = sys.modules.get("accelerate.state")
    uses_lightning = "lightning.fabric" in sys.modules or "lightning_fabric" in sys.modules
    return uses_lightning or bool(accelerate and accelerate.PartialState._shared_state)
