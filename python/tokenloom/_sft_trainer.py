"""TRL's `SFTTrainer`, taking a `Loader` wherever it takes a dataset. With datasets it is unchanged."""

from typing import Any

import datasets
import torch
import trl

from tokenloom._batch import Batch
from tokenloom._loader import Loader
from tokenloom._trainer import Trainer
from tokenloom._trainer_batches import Arguments


class SFTTrainer(Trainer, trl.SFTTrainer):  # type: ignore[misc]
    """TRL's loss, metrics and adapters on a loader's rows, with all that `tokenloom.hf.Trainer` does.

    The loader has rendered, masked, cut and packed them, so TRL's settings for that have no effect.
    """

    def __init__(
        self,
        model: Any,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        *rest: Any,
        **keywords: Any,
    ) -> None:
        #: TRL insists on a dataset of its own kind, and looks at the first row.
        self._placeholder = datasets.Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})
        is_loader = isinstance(train_dataset, Loader)
        chosen = [name for name in ("assistant_only_loss", "completion_only_loss") if getattr(args, name, None)]
        if is_loader and chosen:
            raise ValueError(
                f"the loader says which tokens count, and with chat=True those are the answers; leave out `{chosen[0]}`"
            )
        if is_loader and keywords.get("formatting_func"):
            raise ValueError("the loader's rows are tokens already; leave out `formatting_func`")
        super().__init__(
            model, args, data_collator, self._placeholder if is_loader else train_dataset, *rest, **keywords
        )
        if is_loader:
            self.train_dataset = train_dataset

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        if dataset is self._placeholder or isinstance(dataset, Loader):
            return dataset
        return super()._prepare_dataset(dataset, *arguments, **keywords)

    def _reject_skip_prepare_without_labels(self, by_name: dict[str, Any], data_collator: Any) -> None:
        others = {name: dataset for name, dataset in by_name.items() if not isinstance(dataset, Loader)}
        super()._reject_skip_prepare_without_labels(others, data_collator)

    def _arguments(self, batch: Batch[torch.Tensor]) -> Arguments:
        """TRL counts tokens by their positions, which windows do not have."""
        arguments = super()._arguments(batch)
        if batch.position_ids is None:
            rows, width = batch.inputs.shape
            arguments["position_ids"] = torch.arange(width, device=batch.inputs.device).repeat(rows, 1)
        return arguments

    def compute_loss(
        self, model: torch.nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """TRL's `num_tokens` is the sum of the mask if there is one, which an additive mask would make infinite."""
        before: int = self._total_train_tokens
        result = super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        if model.training and isinstance(inputs, Arguments) and "attention_mask" in inputs:
            slots = self.accelerator.reduce(torch.tensor(inputs["input_ids"].numel(), device=self.args.device), "sum")
            self._total_train_tokens: int = before + int(slots) // self.get_tp_size()
            self._metrics["train"]["num_tokens"] = [self._total_train_tokens]
        return result
