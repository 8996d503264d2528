"""Direct preference optimization (Rafailov et al., 2023) of a hub model, on padded or packed pairs.

    python dpo.py pairs.jsonl --layout packed --out tuned

It prints each step's loss, and the log-probabilities of the chosen and the rejected answers.
"""

import argparse
import json
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

import tokenloom
from tokenloom.hf import model_arguments


def log_probabilities(model: Any, batch: tokenloom.Batch[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each pair's chosen answer, and of its rejected one."""
    logits = model(**model_arguments(batch) | {"labels": None}).logits
    # The sums pass over the slots whose target is -100, so any id will do there.
    picked = logits.gather(-1, batch.targets.clamp(min=0)[..., None]).squeeze(-1)
    return batch.sum_pairs(picked - logits.logsumexp(-1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="records with `chosen` and `rejected`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="an id on the hub")
    parser.add_argument("--reference", help="the model to stay near; by default the same")
    parser.add_argument("--out", help="a folder for the tuned model")
    parser.add_argument("--layout", choices=["padded", "packed"], default="packed")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=2, help="pairs if padded, and rows if packed")
    parser.add_argument("--beta", type=float, default=0.1)
    parser.add_argument("--learning-rate", type=float, default=1e-6)
    parser.add_argument("--steps", type=int, help="stop after this many, and not after an epoch")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = tokenloom.Loader(
        arguments.inputs,
        tokenizer=f"hf:{arguments.model}",
        chat=True,
        pairs=True,
        layout=arguments.layout,
        max_length=arguments.max_length,
        batch_size=arguments.batch_size,
        device=device,
    )
    # Both stay in evaluation mode, since dropout would blur the difference between them.
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    reference: Any = AutoModelForCausalLM.from_pretrained(arguments.reference or arguments.model, dtype=torch.float32)
    model, reference = model.to(device), reference.to(device).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.learning_rate, weight_decay=0)

    for batch in islice(loader, arguments.steps):
        chosen, rejected = log_probabilities(model, batch)
        reference_chosen, reference_rejected = log_probabilities(reference, batch)
        margins = (chosen - reference_chosen) - (rejected - reference_rejected)
        loss = -F.logsigmoid(arguments.beta * margins).mean()
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        print(json.dumps({"loss": loss.item(), "chosen": chosen.tolist(), "rejected": rejected.tolist()}), flush=True)
    if arguments.out:
        model.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
