"""Trains a tiny next-token model with DistributedDataParallel, and resumes with any number of ranks.

    torchrun --nproc-per-node 2 train_ddp.py corpus.store --batch-size 4 --checkpoint run.pt --steps 100
    torchrun --nproc-per-node 1 train_ddp.py corpus.store --batch-size 8 --checkpoint run.pt

Both runs take 8 rows a step, so the second sees the rows, and has the losses, that the first would have had.
"""

import argparse
import json
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tokenloom

DIM = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="text or a store; each rank would tokenize text for itself")
    parser.add_argument("--batch-size", type=int, default=4, help="rows on each rank")
    parser.add_argument("--max-length", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--steps", type=int, help="stop after this many")
    parser.add_argument("--checkpoint", type=Path, help="resumed if it exists, and written at the end")
    parser.add_argument("--trace", type=Path, help="a folder where each rank lists the rows that it sees")
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    return parser.parse_args()


def batches_until(loader: tokenloom.Loader[torch.Tensor], epochs: int) -> Iterator[tokenloom.Batch[torch.Tensor]]:
    for epoch in range(loader.epoch, epochs):
        loader.set_epoch(epoch)
        yield from loader


def main() -> None:
    arguments = parse_arguments()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, arguments.init_method, rank=rank, world_size=world_size)

    # The loader takes its share from torchrun's RANK and WORLD_SIZE. Every rank gets as many batches, so none waits
    # at an epoch's end; with tail="mask", the rows that even them out count in no loss.
    loader = tokenloom.Loader(
        arguments.inputs,
        layout="packed",
        max_length=arguments.max_length,
        batch_size=arguments.batch_size,
        tail="mask",
        device=device,
    )
    if loader.tokenizer is None:
        raise SystemExit("these token files do not say which tokenizer made them; use `tokenloom import`")

    torch.manual_seed(0)
    vocab_size = loader.tokenizer.vocab_size
    model = nn.Sequential(nn.Embedding(vocab_size, DIM), nn.Linear(DIM, vocab_size)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    step = 0
    if arguments.checkpoint and arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]
    parallel = nn.parallel.DistributedDataParallel(model)

    for batch in islice(batches_until(loader, arguments.epochs), arguments.steps):
        logits = parallel(batch.inputs)
        loss_sum = nn.functional.cross_entropy(logits.flatten(0, 1), batch.targets.flatten(), reduction="sum")
        # Ranks hold different numbers of targets, so the mean is taken over all of them. DDP averages gradients.
        totals = torch.stack([loss_sum.detach(), loss_sum.new_tensor(batch.loss_tokens)])
        dist.all_reduce(totals)
        targets = totals[1].clamp(min=1)
        torch.autograd.backward(loss_sum * world_size / targets)
        optimizer.step()
        optimizer.zero_grad()
        step += 1

        if rank == 0:
            print(json.dumps({"step": step, "epoch": batch.epoch, "loss": float(totals[0] / targets)}), flush=True)
        if arguments.trace:
            arguments.trace.mkdir(exist_ok=True)
            rows = batch.inputs[batch.targets.ne(-100).any(dim=1)].tolist()
            with (arguments.trace / f"rank-{rank}.jsonl").open("a") as trace:
                print(json.dumps({"step": step, "epoch": batch.epoch, "rows": rows}), file=trace)

    # The loader's state is the same on every rank, so one of them saves it.
    if arguments.checkpoint and rank == 0:
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
        pending = arguments.checkpoint.with_suffix(".pending")
        torch.save(parts | {"step": step}, pending)
        pending.replace(arguments.checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
