"""Each way to give a loader to Accelerate's `prepare`."""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

from ranks import fork_ranks, numbered_loader, numbers, record
from tokenloom import SAMPLE_TEXT, create_dataloader
from tokenloom.hf import model_arguments


def only(batches):
    return list(batches[0])


#: What is prepared, and `dispatch_batches`.
WAYS = {
    "itself": (lambda loader: loader, None),
    "default": (lambda loader: DataLoader(loader, batch_size=None), None),
    "dispatched": (lambda loader: DataLoader(loader, batch_size=None), True),
    "not-dispatched": (lambda loader: DataLoader(loader, batch_size=None), False),
    "arguments": (lambda loader: DataLoader(loader, batch_size=None, collate_fn=model_arguments), None),
    "tensors-dispatched": (lambda loader: DataLoader(loader, batch_size=None, collate_fn=list), True),
    "tensors-not-dispatched": (lambda loader: DataLoader(loader, batch_size=1, collate_fn=only), False),
    "workers-dispatched": (lambda loader: DataLoader(loader, batch_size=None, collate_fn=list, num_workers=2), True),
    "workers-not-dispatched": (lambda loader: DataLoader(loader, batch_size=1, collate_fn=only, num_workers=2), False),
}


def two_epochs(loader, way):
    wrap, dispatches = WAYS[way]
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatches))
    prepared = accelerator.prepare(wrap(loader))
    return [[numbers(batch) for batch in prepared] for _ in range(2)]


def main(rank):
    for way in WAYS:
        loaders = {
            "environment": numbered_loader(),
            "given": numbered_loader(rank=rank, world_size=2),
            "whole": numbered_loader(world_size=1),
            "early": EARLY[way],
        }
        for made, loader in loaders.items():
            record(f"{way} {made}", rank, lambda loader=loader, way=way: two_epochs(loader, way))
    spawned = DataLoader(
        EARLY["spawned"], None, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    )
    record("spawned", rank, lambda: [[numbers(batch) for batch in spawned] for _ in range(2)])
    for name, seed in [("alike", 0), ("apart", rank)]:
        torch.manual_seed(seed)
        windows = create_dataloader(SAMPLE_TEXT[:600], batch_size=1, max_length=4, stride=4)
        record(f"drawn {name}", rank, lambda windows=windows: two_epochs(windows, "tensors-not-dispatched"))


if __name__ == "__main__":
    # As in a notebook, these are made before there is any rank.
    EARLY = {way: numbered_loader() for way in [*WAYS, "spawned"]}
    fork_ranks(main)
