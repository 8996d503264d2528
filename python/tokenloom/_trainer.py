"""transformers' `Trainer`, taking a `Loader` wherever it takes a dataset. With datasets it is unchanged."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, has_length

from tokenloom._batch import Batch
from tokenloom._loader import Loader
from tokenloom._trainer_batches import Arguments, Batches, EvaluationBatches, TrainingBatches
from tokenloom.hf import model_arguments

# Overriding what is not there would replay data, or weigh it wrongly, with no error.
for _name in (
    "get_resumed_dataloader",
    "set_initial_training_values",
    "_inner_training_loop",
    "_init_training_state",
    "_get_num_items_in_batch",
    "loss_is_scaled_for_ga",
):
    if not hasattr(transformers.Trainer, _name):
        raise ImportError(f"transformers {transformers.__version__} has no Trainer.{_name}; install 5.27")


class Trainer(transformers.Trainer):
    """Trains and evaluates on `Loader`s, with their state in its checkpoints and a loss that is the mean over tokens.

    The loader makes the batches, so the arguments for batch size, sampling, collation and workers have no effect.

    Args:
        mask: as for `model_arguments`.
    """

    def __init__(self, *arguments: Any, mask: torch.dtype | None = None, **keywords: Any) -> None:
        self._mask = mask
        self._training_batches: TrainingBatches | None = None
        #: The checkpoint that the run resumes from.
        self._checkpoint: str | None = None
        #: Each loader that was evaluated, and the one that scores each of its rows once.
        self._scored_once: dict[Loader[torch.Tensor], Loader[torch.Tensor]] = {}
        #: The summed loss and the number of targets, of each batch of the evaluation that is under way.
        self._scores: list[torch.Tensor] = []
        super().__init__(*arguments, **keywords)

    # Batches

    def get_train_dataloader(self) -> Any:
        self._training_batches = None
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        self._training_batches = TrainingBatches(self._checked(self.train_dataset), self._arguments)
        return self._training_batches

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        chosen = own[eval_dataset] if isinstance(eval_dataset, str) else own if eval_dataset is None else eval_dataset
        return self._to_evaluate(chosen) if isinstance(chosen, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            return self._to_evaluate(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, Batches):
            return int(dataloader.loader.report()["coverage"]["rows"])
        return super().num_examples(dataloader)

    def get_total_train_batch_size(self, args: transformers.TrainingArguments) -> int:
        if self._training_batches is None or self._training_batches.loader._job["stream"]:
            return super().get_total_train_batch_size(args)
        return self._training_batches.rows_a_batch() * args.gradient_accumulation_steps

    def _checked(self, loader: Loader[torch.Tensor]) -> Loader[torch.Tensor]:
        if not loader._delivery.torch:
            raise ValueError("a Trainer needs PyTorch's tensors, and the loader's `tensors` is 'numpy'")
        if self.args.n_gpu > 1 or self.get_cp_size() * self.get_sp_size() > 1:
            raise ValueError(
                "DataParallel, context and sequence parallelism would cut a loader's batches apart; start a process "
                "for each GPU with torchrun, or make only one visible"
            )
        (rank, world_size), replicas = loader._take_share(), self.args.world_size // self.get_tp_size()
        if world_size != replicas or (replicas == self.args.world_size and rank != self.args.process_index):
            raise ValueError(
                f"the loader has `rank` {rank} of `world_size` {world_size}, and this is process "
                f"{self.args.process_index} of a Trainer with {replicas} copies of the model; leave out both, or "
                "with tensor parallelism give the data-parallel group's"
            )
        return loader

    def _to_evaluate(self, loader: Loader[torch.Tensor]) -> EvaluationBatches:
        if loader._is_mixture():
            raise ValueError(
                "a mixture never ends, so it cannot be evaluated; give a dict with a loader for each source"
            )
        job = self._checked(loader)._job
        if job["world_size"] > 1 and job["tail"] is None:
            if loader not in self._scored_once:
                self._scored_once[loader] = loader._with(tail="mask")
            loader = self._scored_once[loader]
        return EvaluationBatches(loader, self._arguments)

    def _arguments(self, batch: Batch[torch.Tensor]) -> Arguments:
        if batch.pairs is not None:
            raise ValueError("this loss would teach the rejected answers too; leave out `pairs`")
        arguments = Arguments(model_arguments(batch, mask=self._mask))
        # They have a place for a row's last target. A loss from outside the model reads only the labels.
        if self.model_accepts_loss_kwargs and self.label_smoother is None and self.compute_loss_func is None:
            arguments["shift_labels"] = batch.targets
        return arguments

    def _track_num_input_tokens(self, inputs: Any) -> None:
        """It takes a mask's sum for the tokens that are not padding, which does not hold of an additive one."""
        if isinstance(inputs, Arguments):
            inputs = {"input_ids": inputs["input_ids"]}
        super()._track_num_input_tokens(inputs)  # type: ignore[no-untyped-call]

    # Checkpoints

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        if self._training_batches is not None:
            self._training_batches.begin_step(self.state.global_step)
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        # It goes first, so that a checkpoint which has the trainer's own state is whole.
        if self._training_batches is not None and self.args.should_save:
            step = self.state.global_step
            self._training_batches.save(Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}"), step)
        super()._save_checkpoint(model, trial)

    def _inner_training_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._checkpoint = keywords.get("resume_from_checkpoint")
        return super()._inner_training_loop(*arguments, **keywords)

    def set_initial_training_values(self, args: transformers.TrainingArguments, dataloader: Any) -> Any:
        """A run ends with its epochs or its steps, whichever is first. So the one that was not given has to fit."""
        epochs, steps_an_epoch, *sizes, max_steps = super().set_initial_training_values(args, dataloader)
        batches, step = self._training_batches, 0
        if batches is None or args.ignore_data_skip:
            return epochs, steps_an_epoch, *sizes, max_steps
        if self._checkpoint:
            batches.load(Path(self._checkpoint))
            step = transformers.TrainerState.load_from_json(str(Path(self._checkpoint, TRAINER_STATE_NAME))).global_step
        if batches.loader._schedule.floor() != (0, 0) and has_length(dataloader):
            epoch, batches_done = self._place(batches)
            if args.max_steps < 0:
                steps_done = epoch * steps_an_epoch + batches_done // args.gradient_accumulation_steps
                max_steps = max(step + max_steps - steps_done, 1)
            else:
                # What is left of this epoch may be less than a step.
                epochs = epoch + 1 + math.ceil((max_steps - step) / steps_an_epoch) if step < max_steps else epoch
        return epochs, steps_an_epoch, *sizes, max_steps

    def _init_training_state(
        self, max_steps: int, steps_an_epoch: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        by_steps = super()._init_training_state(max_steps, steps_an_epoch, epochs, checkpoint, trial)
        batches = self._training_batches
        if batches is None or (checkpoint and self.args.ignore_data_skip):
            return by_steps
        if batches.loader._is_mixture() or batches.loader._job["stream"]:
            return by_steps
        # The count of steps says nothing once the rows a step have changed.
        return self._place(batches)

    def _place(self, batches: TrainingBatches) -> tuple[int, int]:
        """The epoch to go on in, and the batches of it that are done."""
        (epoch, position), accumulated = batches.loader._schedule.floor(), self.args.gradient_accumulation_steps
        if batches.loader._native.batches_per_epoch() is None:
            return epoch, 0
        return epoch, position // (batches.rows_a_batch() * accumulated) * accumulated

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, Batches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    # The loss

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: torch.device) -> Any:
        """It is counted for every model, and is never 0, by which a step with no target would divide."""
        if not (batch_samples and isinstance(batch_samples[0], Arguments)):
            return super()._get_num_items_in_batch(batch_samples, device)
        count = torch.stack([arguments.loss_tokens() for arguments in batch_samples]).sum().to(device)
        if self.args.average_tokens_across_devices:
            count = self.accelerator.reduce(count, "sum") // self.get_tp_size()
        return count.clamp(min=1)

    def compute_loss(
        self, model: torch.nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """In training, this batch's part of the step's mean. In evaluation, its own mean."""
        if not isinstance(inputs, Arguments):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        # A rank's loss is multiplied by this, since the ranks' gradients are averaged.
        ranks = self.args.world_size // self.get_tp_size() if self.args.average_tokens_across_devices else 1
        own, is_step = inputs.loss_tokens(), model.training and num_items_in_batch is not None
        # TRL evaluates with no count, and takes one for a sign of accumulated batches.
        if self._divides_by_count() and num_items_in_batch is not None:
            count, scale = (num_items_in_batch, 1.0) if is_step else (own.clamp(min=1), 1 / ranks)
        else:
            count = None
            scale = own / num_items_in_batch * ranks * self.current_gradient_accumulation_steps if is_step else 1.0

        result: Any = super().compute_loss(model, inputs, return_outputs, count)
        loss = result[0] if return_outputs else result
        # A mean over no target is NaN.
        loss = loss.where(own > 0, loss.nan_to_num()) * scale
        return (loss, result[1]) if return_outputs else loss

    def _divides_by_count(self) -> bool:
        """Whether the loss is a sum over `num_items_in_batch`. Any other is taken for its batch's mean."""
        if self.loss_is_scaled_for_ga is not None:
            return self.loss_is_scaled_for_ga
        return self.model_accepts_loss_kwargs or self.compute_loss_func is not None

    def prediction_step(
        self, model: torch.nn.Module, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        count = inputs.loss_tokens() if isinstance(inputs, Arguments) else None
        loss, logits, labels = super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        if count is not None and loss is not None:
            count = count.to(loss.device, torch.float32)
            self._scores.append(torch.stack([loss * count, count]))
        return loss, logits, labels

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Its loss is the mean over targets, and not over batches."""
        gathers_rows = self.args.world_size > 1 and not (prediction_loss_only or self.args.prediction_loss_only)
        if gathers_rows and isinstance(dataloader, Batches) and dataloader.loader._job["max_tokens"]:
            raise ValueError("predictions are gathered only if all ranks have as many rows; leave out `max_tokens`")
        self._scores = []
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if self._scores and output.metrics is not None:
            loss, count = self.accelerator.gather(torch.stack(self._scores)).cpu().double().sum(0)
            output.metrics[f"{metric_key_prefix}_loss"] = (loss / count).item()
        return output
