"""Trains a small masked language model, with BERT's masking done by a transform on the loader's workers.

    python masked_lm.py pages.jsonl

A row's mask depends only on the seed, the epoch and the row, so a resumed run masks as the unbroken one does.
"""

import argparse
from functools import partial
from itertools import chain, islice, repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import tokenloom

LENGTH, WIDTH = 64, 64


def mask_row(row: tokenloom.Row, rng: np.random.Generator, *, mask_id: int, eos_id: int) -> None:
    """15% of the tokens are to be predicted. Of those, 80% are masked, 10% are replaced, and 10% stay."""
    chosen = (rng.random(len(row.inputs)) < 0.15) & (row.inputs != eos_id)
    row.targets = np.where(chosen, row.inputs, -100)
    draw = rng.random(len(row.inputs))
    others = np.where(draw < 0.9, rng.integers(eos_id, size=len(draw)), row.inputs)
    row.inputs = np.where(chosen, np.where(draw < 0.8, mask_id, others), row.inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="text, as files or records")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()

    tokenizer = tokenloom.Tokenizer("gpt2", special_tokens=["[MASK]"])
    mask_id, eos_id = tokenizer.token_id("[MASK]"), tokenizer.eos_id
    assert mask_id is not None and eos_id is not None
    transform = partial(mask_row, mask_id=mask_id, eos_id=eos_id)
    loader = tokenloom.Loader(
        arguments.inputs, tokenizer=tokenizer, layout="blocks", max_length=LENGTH, batch_size=8, transform=transform
    )

    torch.manual_seed(0)
    tokens, positions = nn.Embedding(tokenizer.vocab_size, WIDTH), nn.Embedding(LENGTH, WIDTH)
    encoder = nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=4 * WIDTH, batch_first=True)
    head = nn.Linear(WIDTH, tokenizer.vocab_size)
    optimizer = torch.optim.AdamW(nn.ModuleList([tokens, positions, encoder, head]).parameters(), lr=3e-3)
    for batch in islice(chain.from_iterable(repeat(loader)), arguments.steps):
        # There is no causal mask, and a target is the hidden token of its own slot.
        hidden, chosen = encoder(tokens(batch.inputs) + positions.weight), batch.targets != -100
        loss = F.cross_entropy(head(hidden[chosen]), batch.targets[chosen])
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        print(f"step {batch.step}: {batch.loss_tokens} tokens to predict, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
