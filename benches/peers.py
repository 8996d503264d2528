"""The other tools' side of each benchmark. One call is one fresh process, and prints one JSON line.

A job loads what it needs, gives its work to `timed`, and only then computes a checksum of the output.
`tensors.rs` is our side in Rust, and the `wheel_` jobs are ours in Python, with the same shapes and checksums.
"""

import json
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from benches.measure import status_mb
from benches.stores import read_documents, read_ids

if TYPE_CHECKING:
    from torch import Tensor

SEED = 123
VOCAB_SIZE = 50_257
Report = dict[str, Any]
Pair = tuple["Tensor", "Tensor"]
T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, Report]:
    ready_at, loaded_mb = time.time(), status_mb("self", "VmRSS")
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    memory_mb = status_mb("self", "VmHWM") - loaded_mb
    return result, {"seconds": seconds, "memory_mb": memory_mb, "ready_at": ready_at, "loaded_mb": loaded_mb}


def checksum(batches: Iterable[Iterable["Tensor"]]) -> int:
    crc = 0
    for batch in batches:
        for tensor in batch:
            crc = zlib.crc32(tensor.detach().numpy().tobytes(), crc)
    return crc


def epoch(corpus: str) -> Report:
    """JSONL to one shuffled epoch of 8 windows of 256 at a stride of 128, as the usual tutorial does it."""
    import tiktoken
    import torch

    encoding = tiktoken.get_encoding("r50k_base")

    def work() -> tuple[Any, int]:
        with Path(corpus).open(encoding="utf-8") as lines:
            texts = (json.loads(line)["text"] for line in lines if line.strip())
            ids = encoding.encode("".join(f"{text}<|endoftext|>" for text in texts if text), allowed_special="all")
        windows: Any = [
            (torch.tensor(ids[at : at + 256]), torch.tensor(ids[at + 1 : at + 257]))
            for at in range(0, len(ids) - 256, 128)
        ]
        loader = torch.utils.data.DataLoader(windows, batch_size=8, shuffle=True)
        return loader, sum(inputs.numel() for inputs, _ in loader)

    (loader, tokens), report = timed(work)
    torch.manual_seed(SEED)
    return report | {"output": [tokens, checksum(loader)]}


def wheel_epoch(corpus: str) -> Report:
    import torch  # noqa: F401

    import tokenloom

    def work() -> tuple[tokenloom.Loader["Tensor"], int]:
        loader = tokenloom.Loader(corpus, special="parse", max_length=256, stride=128, batch_size=8, seed=SEED)
        return loader, sum(inputs.numel() for inputs, _ in loader)

    (loader, tokens), report = timed(work)
    loader.set_epoch(0)
    return report | {"output": [tokens, checksum(loader)]}


class Blocks:
    """The rows of a token array, as a PyTorch dataset."""

    def __init__(self, ids: NDArray[np.uint16], length: int) -> None:
        import torch

        self.rows = np.lib.stride_tricks.sliding_window_view(ids, length + 1)[::length]
        self.to_tensor = torch.from_numpy

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pair:
        row = self.to_tensor(self.rows[index].astype(np.int64))
        return row[:-1], row[1:]


class Gather:
    """Whole batches by one numpy look-up each, in the order that DataLoader would draw."""

    def __init__(self, blocks: Blocks, batch_size: int) -> None:
        self.rows, self.batch_size = blocks.rows, batch_size

    def __iter__(self) -> Iterator[Pair]:
        import torch

        _, seed = (int(torch.empty((), dtype=torch.int64).random_()) for _ in range(2))
        order = torch.randperm(len(self.rows), generator=torch.Generator().manual_seed(seed)).numpy()
        for end in range(self.batch_size, len(order) + 1, self.batch_size):
            rows = self.rows[order[end - self.batch_size : end]]
            yield torch.from_numpy(rows[:, :-1].astype(np.int64)), torch.from_numpy(rows[:, 1:].astype(np.int64))


def count_tokens(loader: Iterable[Iterable["Tensor"]], batches: int) -> int:
    """Goes through as many epochs as that many batches take."""
    return sum(inputs.numel() for inputs, _ in islice(chain.from_iterable(repeat(loader)), batches))


def serve(store: str, batches: str, workers: str) -> Report:
    """Stored ids to shuffled batches of 32 x 1024, by a DataLoader with `workers`, or by "numpy"."""
    import torch

    blocks: Any = Blocks(read_ids(Path(store)), 1024)

    def loader() -> Iterable[Pair]:
        if workers == "numpy":
            return Gather(blocks, 32)
        return torch.utils.data.DataLoader(
            blocks, 32, shuffle=True, drop_last=True, num_workers=int(workers), persistent_workers=workers != "0"
        )

    tokens, report = timed(lambda: count_tokens(loader(), int(batches)))
    torch.manual_seed(SEED)
    return report | {"output": [tokens, checksum(loader())]}


def wheel_serve(store: str, batches: str) -> Report:
    import torch  # noqa: F401

    import tokenloom

    def loader() -> tokenloom.Loader["Tensor"]:
        return tokenloom.Loader(store, layout="blocks", max_length=1024, batch_size=32, drop_last=True, seed=SEED)

    tokens, report = timed(lambda: count_tokens(loader(), int(batches)))
    return report | {"output": [tokens, checksum(loader())]}


def embedding(store: str, calls: str) -> Report:
    """Two look-ups and a sum, at [8, 1024, 768]."""
    import torch

    inputs = torch.from_numpy(read_ids(Path(store))[: 8 * 1024].astype(np.int64)).view(8, 1024)
    torch.manual_seed(SEED)
    token, position = torch.nn.Embedding(VOCAB_SIZE, 768), torch.nn.Embedding(1024, 768)

    def forward() -> Any:
        return token(inputs) + position(torch.arange(1024))

    def work() -> None:
        for _ in range(int(calls)):
            forward()

    work()  # Starts the thread pool and warms the allocator.
    _, report = timed(work)
    return report | {"output": checksum([[forward()]])}


def trl(store: str) -> Report:
    """Best-fit packing at 2048, with the strategy that loses no token."""
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    ids, offsets = read_documents(Path(store))
    documents = datasets.Dataset(pa.table({"input_ids": pa.ListArray.from_arrays(offsets, ids.astype(np.int32))}))
    pack_dataset(datasets.Dataset.from_dict({"input_ids": [[0]]}), 2048, strategy="bfd_split")  # Lazy imports.
    packed, report = timed(lambda: pack_dataset(documents, 2048, strategy="bfd_split"))
    placed = packed.data.column("input_ids").combine_chunks().flatten().to_numpy()
    counts = np.bincount(placed, minlength=VOCAB_SIZE).astype(np.int64)
    return report | {"output": zlib.crc32(counts.tobytes()), "padding": 1 - len(placed) / (2048 * len(packed))}


if __name__ == "__main__":
    jobs: dict[str, Callable[..., Report]] = {
        "epoch": epoch,
        "serve": serve,
        "wheel-epoch": wheel_epoch,
        "wheel-serve": wheel_serve,
        "embedding": embedding,
        "trl": trl,
    }
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
