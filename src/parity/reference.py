"""The reference program: text to batches to embeddings, in plain PyTorch and tiktoken.

It reads one job a line from stdin, as JSON, and answers on stdout with the job's tensors in a fixed
order. Each is a line of JSON (name, dtype, shape) and then its bytes. A line with `error` ends the process.
"""

import ctypes
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

try:
    import tiktoken
    import torch
    from torch import Tensor, nn
    from torch.utils.data import DataLoader, Dataset, DistributedSampler
except ImportError as missing:
    print(json.dumps({"error": f"{missing}; set TOKENLOOM_PYTHON to a Python that has torch and tiktoken"}))
    sys.exit(1)

Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Job:
    files: list[tuple[str, str]]  # each with its format: text or jsonl
    field: str
    documents: list[str]  # for inputs that this program cannot read
    ids: list[int] | None  # for inputs that are tokens already
    eos: bool
    parse_special: bool
    max_length: int
    stride: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    sampler: tuple[int, int, bool] | None  # DistributedSampler's num_replicas, rank and drop_last
    seed: int
    epochs: int | None
    steps: int | None
    vocab_size: int | None  # None for the tokenizer's
    dim: int
    device: str
    embedded_batches: int
    learning_rate: float


class Windows(Dataset[Pair]):
    def __init__(self, ids: Tensor, max_length: int, stride: int) -> None:
        self.ids = ids
        self.max_length = max_length
        self.starts = range(0, len(ids) - max_length, stride)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Pair:
        start = self.starts[index]
        return self.ids[start : start + self.max_length], self.ids[start + 1 : start + self.max_length + 1]


def read_documents(job: Job) -> Iterator[str]:
    yield from job.documents
    for path, kind in job.files:
        # Only a leading BOM is removed: CRLF stays, and a lone CR ends no line.
        with Path(path).open(encoding="utf-8-sig", newline="\n") as file:
            if kind == "text":
                yield file.read()
            else:
                yield from (json.loads(line.removeprefix("\ufeff"))[job.field] for line in file if line.strip())


def tokenize(job: Job, gpt2: tiktoken.Encoding) -> Tensor:
    parts = []
    for text in filter(None, read_documents(job)):
        ids = gpt2.encode(text, allowed_special="all") if job.parse_special else gpt2.encode_ordinary(text)
        parts.append(torch.tensor([*ids, gpt2.eot_token] if job.eos else ids))
    return torch.cat(parts)


def batches(job: Job, windows: Windows) -> Iterator[Pair]:
    sampler: DistributedSampler[int] | None = None
    if job.sampler is None:
        loader = DataLoader(windows, job.batch_size, shuffle=job.shuffle, drop_last=job.drop_last)
    else:
        replicas, rank, drop = job.sampler
        sampler = DistributedSampler(windows, replicas, rank, shuffle=job.shuffle, seed=job.seed, drop_last=drop)
        loader = DataLoader(windows, job.batch_size, sampler=sampler, drop_last=job.drop_last)
    for epoch in islice(count(), job.epochs if len(loader) else 0):
        if sampler is not None:
            sampler.set_epoch(epoch)
        yield from loader


def run(job: Job) -> Iterator[tuple[str, Tensor]]:
    if job.ids is None:
        gpt2 = tiktoken.get_encoding("r50k_base")  # the same ranks and pattern as "gpt2", in one file
        ids, vocab_size = tokenize(job, gpt2), job.vocab_size or gpt2.n_vocab
        yield "tokens", ids
    else:
        ids, vocab_size = torch.tensor(job.ids), job.vocab_size or 0

    torch.manual_seed(job.seed)
    token = nn.Embedding(vocab_size, job.dim).to(job.device)
    position = nn.Embedding(job.max_length, job.dim).to(job.device)
    torch.manual_seed(job.seed)

    kept: list[Tensor] = []
    steps = 0
    for inputs, targets in islice(batches(job, Windows(ids, job.max_length, job.stride)), job.steps):
        yield "inputs", inputs
        yield "targets", targets
        if len(kept) < job.embedded_batches:
            kept.append(inputs)
        steps += 1
    yield "steps", torch.tensor(steps)

    yield "token_embedding.weight", token.weight
    yield "position_embedding.weight", position.weight

    def embed(inputs: Tensor) -> Tensor:
        summed: Tensor = token(inputs.to(job.device)) + position(torch.arange(job.max_length, device=job.device))
        return summed

    for inputs in kept:
        yield "embeddings", embed(inputs)

    optimizer = torch.optim.SGD([token.weight, position.weight], lr=job.learning_rate)
    torch.autograd.backward(embed(kept[0]).square().mean())
    assert token.weight.grad is not None and position.weight.grad is not None
    yield "token_embedding.weight.grad", token.weight.grad
    yield "position_embedding.weight.grad", position.weight.grad
    optimizer.step()
    yield "token_embedding.weight", token.weight
    yield "position_embedding.weight", position.weight


def send(header: dict[str, object], data: bytes = b"") -> None:
    sys.stdout.buffer.write(json.dumps(header).encode() + b"\n")
    sys.stdout.buffer.write(data)


def main() -> None:
    send({"torch": torch.__version__, "tiktoken": tiktoken.__version__})
    sys.stdout.flush()
    for line in sys.stdin.buffer:
        for name, tensor in run(Job(**json.loads(line))):
            host = tensor.detach().cpu().contiguous()
            data = bytes((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))
            send({"name": name, "dtype": str(host.dtype), "shape": host.shape}, data)
        sys.stdout.flush()


if __name__ == "__main__":
    try:
        main()
    except Exception as failure:
        send({"error": f"{type(failure).__name__}: {failure}"})
        sys.exit(1)
