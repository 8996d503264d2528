"""A loader as transformers' `Trainer` wants a `DataLoader`. Being none, it is left alone by Accelerate."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate.state import GradientState

from tokenloom._batch import LOOP_OPEN, Batch, State
from tokenloom._loader import Loader

#: In each checkpoint's folder. It is a state like any other, which `resume=` and `--resume` take too.
STATE_FILE = "loader_state.json"


class Arguments(dict[str, Any]):
    """A model's arguments that came of a loader's batch. `Trainer` keeps their type when it moves them."""

    def loss_tokens(self) -> torch.Tensor:
        targets: torch.Tensor = self["shift_labels"] if "shift_labels" in self else self["labels"][:, 1:]
        return targets.ne(-100).sum()


class Batches:
    def __init__(self, loader: Loader[torch.Tensor], convert: Callable[[Batch[torch.Tensor]], Arguments]) -> None:
        self.loader, self._convert = loader, convert

    def __len__(self) -> int:
        return len(self.loader)


class TrainingBatches(Batches):
    def __init__(self, loader: Loader[torch.Tensor], convert: Callable[[Batch[torch.Tensor]], Arguments]) -> None:
        super().__init__(loader, convert)
        self._step: int | None = None
        self._state_before_step: State = {}

    def __iter__(self) -> Iterator[Arguments]:
        return map(self._convert, self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def rows_a_batch(self) -> int:
        """What all ranks take together."""
        epoch, position = next(self.loader._batches((0, 0)))._after
        return position if epoch == 0 else max(self.loader.report()["coverage"]["rows"], 1)

    def begin_step(self, step: int) -> None:
        """A step takes all its batches at once, so a checkpoint that interrupts it needs the state from before."""
        self._step, self._state_before_step = step, self.loader.state_dict()

    def save(self, checkpoint: Path, step: int) -> None:
        """Writes the state that follows `step` whole steps."""
        state = self._state_before_step if step == self._step else self.loader.state_dict()
        checkpoint.mkdir(parents=True, exist_ok=True)
        (checkpoint / STATE_FILE).write_text(json.dumps({key: state[key] for key in state if key != LOOP_OPEN}))

    def load(self, checkpoint: Path) -> None:
        advice = "to resume with the data from its start, set ignore_data_skip=True"
        try:
            self.loader.load_state_dict(json.loads((checkpoint / STATE_FILE).read_text()))
        except FileNotFoundError:
            raise ValueError(f"{checkpoint} has no {STATE_FILE}; {advice}") from None
        except ValueError as error:
            raise ValueError(f"{checkpoint / STATE_FILE}: {error}; {advice}") from None


class EvaluationBatches(Batches):
    """Always the first epoch, so that evaluations compare, and a loader that is also trained on is not moved."""

    #: For Accelerate: whether the last batch is out, and that nothing is to be cut from what it gathers then.
    end_of_dataloader = False
    remainder = 0

    def __iter__(self) -> Iterator[Arguments]:
        accelerate, batches = GradientState(), self.loader._batches((0, 0))
        accelerate._add_dataloader(self)
        try:
            following = next(batches, None)
            while (batch := following) is not None:
                following = next(batches, None)
                self.end_of_dataloader = following is None
                yield self._convert(batch)
        finally:
            accelerate._remove_dataloader(self)
