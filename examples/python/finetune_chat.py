"""Fine-tunes a hub model on packed conversations with transformers' Trainer.

    python finetune_chat.py chats.jsonl --out tuned

Only the assistant's tokens count in the loss, and conversations that share a row do not see each other.
It also runs under torchrun.
"""

import argparse
import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import tokenloom
from tokenloom.hf import Trainer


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
        num_train_epochs=arguments.epochs,
        max_steps=arguments.steps,
        logging_steps=1,
        report_to="none",
    )
    trainer = Trainer(
        model, settings, train_dataset=loader, processing_class=AutoTokenizer.from_pretrained(arguments.model)
    )
    trainer.train(resume_from_checkpoint=arguments.resume)
    trainer.save_model()
    if trainer.is_world_process_zero():
        print(json.dumps({"losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]}))


if __name__ == "__main__":
    main()
