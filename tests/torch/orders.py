"""For each case on stdin, the indices in every batch of a few epochs of a `DataLoader`."""

import json
import sys

import torch
from torch.utils.data import DataLoader, RandomSampler, Subset, WeightedRandomSampler, random_split

EPOCHS = 4


def epochs(rows, split, subset, row_weights, replacement, num_samples, order, seed, shuffle, batch_size, drop_last):
    dataset = range(rows)
    if split:
        dataset = random_split(dataset, split, torch.Generator().manual_seed(seed + 1))[-1]
    if subset:
        dataset = Subset(dataset, subset)
    # Only in the torch order does the global generator have the loader's seed.
    torch.manual_seed(seed if order == "torch" else seed + 2)
    generator = None if order == "torch" else torch.Generator().manual_seed(seed)
    given = {} if replacement is None else {"replacement": replacement}
    if row_weights:
        draws = {
            "sampler": WeightedRandomSampler(row_weights, num_samples or len(dataset), **given, generator=generator)
        }
    elif replacement or num_samples or (shuffle and order == "torch-sampler"):
        draws = {"sampler": RandomSampler(dataset, **given, num_samples=num_samples, generator=generator)}
    else:
        draws = {"shuffle": shuffle}
    own = generator if order == "torch-generator" else None
    loader = DataLoader(dataset, batch_size, **draws, drop_last=drop_last, generator=own, collate_fn=list)
    return [list(loader) for _ in range(EPOCHS)]


for line in sys.stdin:
    print(json.dumps(epochs(**json.loads(line))))
