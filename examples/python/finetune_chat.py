"""Fine-tunes a hub model on packed conversations with transformers' Trainer.

    python finetune_chat.py chats.jsonl --out tuned

Only the assistant's tokens count in the loss, and conversations that share a row do not see each other.
It also runs under torchrun.
"""

import argparse
import json
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainerState, TrainingArguments

import tokenloom
from tokenloom.hf import model_arguments


class PackedTrainer(Trainer):
    """Takes the loader's batches as they are. Trainer's own DataLoader would batch them and share them out again."""

    def get_train_dataloader(self) -> DataLoader[Any]:
        loader: Any = self.train_dataset
        return DataLoader(loader, batch_size=None, collate_fn=model_arguments)  # type: ignore[arg-type]


class SetEpoch(TrainerCallback):
    """Tells the loader which epoch a resumed run is in."""

    def __init__(self, loader: tokenloom.Loader[torch.Tensor]) -> None:
        self.loader = loader

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self.loader.set_epoch(int(state.epoch or 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="conversations as messages, ShareGPT or Alpaca records")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="an id on the hub")
    parser.add_argument("--out", required=True, help="the folder for checkpoints and the tuned model")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=2, help="rows on each rank")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--steps", type=int, default=-1, help="stop after this many")
    parser.add_argument("--resume", help="a checkpoint's folder")
    arguments = parser.parse_args()

    loader = tokenloom.Loader(
        arguments.inputs,
        tokenizer=f"hf:{arguments.model}",
        chat=True,
        layout="packed",
        max_length=arguments.max_length,
        batch_size=arguments.batch_size,
    )
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    settings = TrainingArguments(
        output_dir=arguments.out,
        per_device_train_batch_size=arguments.batch_size,
        num_train_epochs=arguments.epochs,
        max_steps=arguments.steps,
        logging_steps=1,
        report_to="none",
    )
    trainer = PackedTrainer(model, settings, train_dataset=loader, callbacks=[SetEpoch(loader)])
    trainer.train(resume_from_checkpoint=arguments.resume)
    trainer.save_model()
    if trainer.is_world_process_zero():
        print(json.dumps({"losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]}))


if __name__ == "__main__":
    main()
