"""What `device_check.rs` does, for the wheel and for PyTorch's DataLoader. Each check prints one JSON object.

feed_check.py race STORE DEVICE keep|drop|late-copies
feed_check.py serve|dataloader STORE DEVICE BATCHES WORKERS
"""

import json
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

import tokenloom
from tokenloom._feed import _side_stream

ROWS, LENGTH, SEED, RACED_BATCHES = 32, 1024, 123, 100
Item = TypeVar("Item")


class Blocks(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, store: Path) -> None:
        shards = json.loads((store / "manifest.json").read_text())["shards"]
        self.ids = np.concatenate([np.fromfile(store / f"{shard['name']}.bin", np.uint16) for shard in shards])

    def __len__(self) -> int:
        return (len(self.ids) - 1) // LENGTH

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        row = torch.from_numpy(self.ids[index * LENGTH : (index + 1) * LENGTH + 1].astype(np.int64))
        return row[:-1], row[1:]


def loader_of(store: Path, **settings: Any) -> tokenloom.Loader[Tensor]:
    return tokenloom.Loader(store, max_length=LENGTH, batch_size=ROWS, drop_last=True, seed=SEED, **settings)


def for_ever(loader: Iterable[Item]) -> Iterator[Item]:
    return chain.from_iterable(repeat(loader))


def tensors(batch: tokenloom.Batch[Tensor]) -> list[Any]:
    return [batch.inputs, batch.targets, batch.position_ids, batch.segment_ids, batch.cu_seqlens]


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def race(store: Path, device: torch.device, form: str) -> dict[str, Any]:
    """With `late-copies` the slow kernels hold up the side stream, so a read that did not wait would come first."""
    loader, on_gpu = loader_of(store, layout="packed", workers=2, device=device), device.type == "cuda"
    matrix = torch.ones([4096 if on_gpu else 64] * 2, device=device)

    def one_pass(epoch: int) -> tuple[list[list[Tensor]], float]:
        reads, kept, events, leads = [], [], [], []
        loader.set_epoch(epoch)
        for batch in islice(for_ever(loader), RACED_BATCHES):
            with torch.cuda.stream(_side_stream(batch.inputs.device) if on_gpu and form == "late-copies" else None):
                matrix.matmul(matrix)
            reads.append([tensor.clone() for tensor in tensors(batch)])
            kept.append(batch if form == "keep" else None)
            if on_gpu:
                with torch.cuda.device(device):
                    events.append(torch.cuda.current_stream().record_event())
            leads.append(sum(not event.query() for event in events))
        wait_for(device)
        return reads, statistics.median_high(leads)

    one_pass(1000)
    reads, lead = one_pass(0)
    twins = map(tensors, for_ever(loader_of(store, layout="packed")))
    right = [all(map(torch.equal, map(Tensor.cpu, read), twin)) for read, twin in zip(reads, twins, strict=False)]
    return {"batches": len(right), "wrong": right.count(False), "median_lead": lead}


def timed(pairs: Iterator[Iterable[Tensor]], epoch: int, device: torch.device, batches: int) -> dict[str, Any]:
    """One epoch to warm up and to sum the ids, then three rounds of `batches` on the clock."""
    first_epoch = enumerate(islice(pairs, epoch), 1)
    checksum = sum(step * int(inputs.sum() + 2 * targets.sum()) for step, (inputs, targets) in first_epoch)
    seconds = []
    for _round in range(3):
        start = time.perf_counter()
        for _ in islice(pairs, batches):
            pass
        wait_for(device)
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "checksum": checksum}


def serve(store: Path, device: torch.device, batches: int, workers: int) -> dict[str, Any]:
    loader = loader_of(store, layout="blocks", workers=workers, device=device)
    return timed(for_ever(loader), len(loader), device, batches)


def dataloader(store: Path, device: torch.device, batches: int, workers: int) -> dict[str, Any]:
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    settings: dict[str, Any] = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": on_gpu}
    loader = torch.utils.data.DataLoader(Blocks(store), ROWS, shuffle=True, drop_last=True, **settings)
    torch.manual_seed(SEED)
    moved = ([tensor.to(device, non_blocking=True) for tensor in batch] for batch in for_ever(loader))
    return timed(moved, len(loader), device, batches)


if __name__ == "__main__":
    check, store, device, *rest = sys.argv[1:]
    if check == "race":
        print(json.dumps(race(Path(store), torch.device(device), *rest)))
    else:
        contender = {"serve": serve, "dataloader": dataloader}[check]
        print(json.dumps(contender(Path(store), torch.device(device), *map(int, rest))))
