"""The reference program: text to batches to embeddings, in plain PyTorch and tiktoken.

It reads one job a line from stdin, as JSON, and answers on stdout with the job's tensors in a fixed
order. Each is a line of JSON (name, dtype, shape, size) and then its bytes. A line with `error` ends the process.
"""

import ctypes
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

try:
    import tiktoken
    import torch
    from torch import Tensor, nn
    from torch.utils.data import DataLoader, Dataset, DistributedSampler
except ImportError as missing:
    print(json.dumps({"error": f"{missing}; set TOKENLOOM_PYTHON to a Python that has torch and tiktoken"}))
    sys.exit(1)

NO_LOSS = -100
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Job:
    files: list[tuple[str, str]]  # each with its format: text or jsonl
    field: str
    documents: list[str]  # for inputs that this program cannot read
    ids: list[list[int]] | None  # for inputs that are tokens already
    loss: list[bool] | None  # for conversations: whether predicting each of all their tokens counts
    eos: bool
    parse_special: bool
    layout: str
    max_length: int
    stride: int
    packing: str
    overlong: str
    attend_across: bool
    position_ids: str
    special_loss: bool
    pad_id: int | None  # None for the end of text
    batch_size: int
    shuffle: bool
    drop_last: bool
    sampler: tuple[int, int, bool] | None  # DistributedSampler's num_replicas, rank and drop_last
    seed: int
    epochs: int | None
    steps: int | None
    vocab_size: int | None  # None for the tokenizer's
    dim: int
    positions: str
    device: str
    embedded_batches: int
    alibi_heads: int
    rotary_base: float
    learning_rate: float


# Text to tokens


def read_documents(job: Job) -> Iterator[str]:
    yield from job.documents
    for path, kind in job.files:
        # Only a leading BOM is removed: CRLF stays, and a lone CR ends no line.
        with Path(path).open(encoding="utf-8-sig", newline="\n") as file:
            if kind == "text":
                yield file.read()
            else:
                yield from (json.loads(line.removeprefix("\ufeff"))[job.field] for line in file if line.strip())


def tokenize(job: Job, gpt2: tiktoken.Encoding) -> Iterator[Tensor]:
    for text in filter(None, read_documents(job)):
        ids = gpt2.encode(text, allowed_special="all") if job.parse_special else gpt2.encode_ordinary(text)
        yield torch.tensor([*ids, gpt2.eot_token] if job.eos else ids)


# Tokens to rows


def counted(job: Job, documents: list[Tensor]) -> Tensor:
    """The ids of all documents, with NO_LOSS in the place of each that is no target."""
    ids = torch.cat(documents)
    return ids if job.loss is None else ids.where(torch.tensor(job.loss), NO_LOSS)


class Windows(Dataset[Batch]):
    def __init__(self, job: Job, documents: list[Tensor]) -> None:
        self.ids = torch.cat(documents)
        self.counted = counted(job, documents)
        self.length = job.max_length
        self.starts = range(0, len(self.ids) - job.max_length, job.stride)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Batch:
        at = self.starts[index]
        return {"inputs": self.ids[at : at + self.length], "targets": self.counted[at + 1 : at + self.length + 1]}


class Piece(NamedTuple):
    inputs: Tensor
    targets: Tensor

    @property
    def size(self) -> int:
        return len(self.inputs)

    def part(self, start: int, size: int) -> "Piece":
        return Piece(self.inputs[start : start + size], self.targets[start : start + size])


def whole_documents(job: Job, documents: list[Tensor]) -> Iterator[Piece]:
    for ids, own in zip(
        documents, counted(job, documents).split_with_sizes([len(ids) for ids in documents]), strict=True
    ):
        targets = torch.cat([own[1:], torch.tensor([NO_LOSS])])
        if job.eos and not job.special_loss:
            targets[-2:] = NO_LOSS
        if len(ids) <= job.max_length or job.overlong == "split":
            yield Piece(ids, targets)
        elif job.overlong == "truncate" and (job.loss is None or (targets[: job.max_length] != NO_LOSS).any()):
            yield Piece(ids, targets).part(0, job.max_length)


def cut(documents: Iterator[Piece], length: int) -> list[list[Piece]]:
    rows: list[list[Piece]] = []
    room = 0
    for rest in documents:
        while rest.size:
            if room == 0:
                rows.append([])
                room = length
            piece, rest = rest.part(0, room), rest.part(room, rest.size)
            rows[-1].append(piece)
            room -= piece.size
    return rows


def best_fit(pieces: list[Piece], length: int) -> list[list[Piece]]:
    """Longest first, each into the fullest row that has room."""
    rows: list[list[Piece]] = []
    with_room: dict[int, list[list[Piece]]] = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: -piece.size):
        room = next((room for room in range(piece.size, length) if with_room[room]), length)
        if room == length:
            rows.append([])
            row = rows[-1]
        else:
            # Of equally full rows: the first whose pieces have the sizes of the one that was filled last.
            sizes = [[held.size for held in row] for row in with_room[room]]
            row = with_room[room].pop(sizes.index(sizes[-1]))
        row.append(piece)
        with_room[room - piece.size].append(row)
    return rows


class Rows(Dataset[Batch]):
    """Padded or packed rows, which keep documents apart."""

    def __init__(self, job: Job, documents: list[Tensor], pad_id: int) -> None:
        self.job, self.pad_id = job, pad_id
        wholes, length = whole_documents(job, documents), job.max_length
        if job.layout == "packed" and job.packing == "cut":
            self.rows = cut(wholes, length)
        else:
            pieces = [whole.part(at, length) for whole in wholes for at in range(0, whole.size, length)]
            self.rows = best_fit(pieces, length) if job.layout == "packed" else [[piece] for piece in pieces]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        job, row = self.job, self.rows[index]
        room = job.max_length - sum(piece.size for piece in row)
        pieces = [*row, Piece(torch.full([room], self.pad_id), torch.full([room], NO_LOSS))]
        segments = [1 if job.attend_across else number for number in range(1, len(row) + 1)] + [0]
        counted = [piece.size for piece in pieces] if job.position_ids == "restart" else [job.max_length]
        return {
            "inputs": torch.cat([piece.inputs for piece in pieces]),
            "targets": torch.cat([piece.targets for piece in pieces]),
            "position_ids": torch.cat([torch.arange(size) for size in counted]),
            "segment_ids": torch.tensor(segments).repeat_interleave(torch.tensor([piece.size for piece in pieces])),
        }


# Rows to batches


def batches(job: Job, dataset: Dataset[Batch]) -> Iterator[Batch]:
    sampler: DistributedSampler[int] | None = None
    if job.sampler is None:
        loader = DataLoader(dataset, job.batch_size, shuffle=job.shuffle, drop_last=job.drop_last)
    else:
        replicas, rank, drop = job.sampler
        sampler = DistributedSampler(dataset, replicas, rank, shuffle=job.shuffle, seed=job.seed, drop_last=drop)
        loader = DataLoader(dataset, job.batch_size, sampler=sampler, drop_last=job.drop_last)
    for epoch in islice(count(), job.epochs if len(loader) else 0):
        if sampler is not None:
            sampler.set_epoch(epoch)
        for batch in loader:
            if "segment_ids" in batch:
                sizes = [torch.unique_consecutive(row, return_counts=True)[1] for row in batch["segment_ids"]]
                batch["cu_seqlens"] = torch.cat([torch.tensor([0]), *sizes]).cumsum(0).int()
            yield batch


# Positions


def sinusoids(length: int, dim: int) -> Tensor:
    exponents = torch.arange(0, dim, 2, dtype=torch.float64) / dim
    angles = torch.arange(length, dtype=torch.float64)[:, None] / 10_000.0**exponents
    table = torch.empty(length, dim)
    table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()[:, : dim // 2]
    return table


def rotated(x: Tensor, positions: Tensor, base: float) -> Tensor:
    dim = x.shape[-1]
    frequencies = 1.0 / base ** (torch.arange(0, dim, 2, dtype=torch.float32) / dim)
    angles = (positions[..., None].float() * frequencies.to(x.device)).tile(2)
    first, second = x.chunk(2, -1)
    turned: Tensor = x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()
    return turned


def alibi(positions: Tensor, segments: Tensor, heads: int) -> Tensor:
    whole = 1 << (heads.bit_length() - 1)
    own = torch.tensor(2 ** (-8 / whole)) ** torch.arange(1, whole + 1, dtype=torch.int32)
    between = torch.tensor(2 ** (-4 / whole)) ** (2 * torch.arange(heads - whole, dtype=torch.int32) + 1)
    slopes = torch.cat([own, between]).to(positions.device)
    bias = slopes[:, None, None] * (positions[..., None, None, :] - positions[..., None, :, None])
    allowed = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
    return torch.where(allowed, bias, -torch.inf)


# The job


def run(job: Job) -> Iterator[tuple[str, Tensor]]:
    torch.use_deterministic_algorithms(job.device != "cpu")
    if job.ids is None:
        gpt2 = tiktoken.get_encoding("r50k_base")  # the same ranks and pattern as "gpt2", in one file
        documents, vocab_size, eos_id = list(tokenize(job, gpt2)), gpt2.n_vocab, gpt2.eot_token
        yield "tokens", torch.cat(documents)
    else:
        documents, vocab_size, eos_id = [torch.tensor(ids) for ids in job.ids if ids], 0, 0
    pad_id = eos_id if job.pad_id is None else job.pad_id
    dataset = Rows(job, documents, pad_id) if job.layout in ("padded", "packed") else Windows(job, documents)

    torch.manual_seed(job.seed)
    token = nn.Embedding(job.vocab_size or vocab_size, job.dim).to(job.device)
    trained, position = {"token_embedding.weight": token.weight}, None
    if job.positions == "learned":
        position = nn.Embedding(job.max_length, job.dim).to(job.device)
        trained["position_embedding.weight"] = position.weight
    elif job.positions == "sinusoidal":
        waves = sinusoids(job.max_length, job.dim)
        position = nn.Embedding(job.max_length, job.dim, _weight=waves, _freeze=True).to(job.device)
    torch.manual_seed(job.seed)

    kept: list[Batch] = []
    steps = 0
    for batch in islice(batches(job, dataset), job.steps):
        yield from batch.items()
        if len(kept) < job.embedded_batches:
            batch.setdefault("position_ids", torch.arange(job.max_length))
            kept.append({name: tensor.to(job.device) for name, tensor in batch.items()})
        steps += 1
    yield "steps", torch.tensor(steps)

    def embed(batch: Batch) -> Tensor:
        x: Tensor = token(batch["inputs"])
        return x if position is None else x + position(batch["position_ids"])

    first = kept[0]
    yield "token_embedding.weight", token.weight
    if position is not None:
        yield "position_embedding.weight", position.weight
    elif job.positions == "rotary":
        yield "rotated", rotated(embed(first), first["position_ids"], job.rotary_base)
    else:
        segments = first.get("segment_ids", torch.ones_like(first["inputs"]))
        yield "bias", alibi(first["position_ids"], segments, job.alibi_heads)

    for batch in kept:
        yield "embeddings", embed(batch)

    optimizer = torch.optim.SGD(trained.values(), lr=job.learning_rate)
    torch.autograd.backward(embed(first).square().mean())
    for name, weight in trained.items():
        assert weight.grad is not None
        yield f"{name}.grad", weight.grad
    optimizer.step()
    yield from trained.items()
    yield "end", torch.tensor(0)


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
            send({"name": name, "dtype": str(host.dtype), "shape": host.shape, "size": len(data)}, data)
        sys.stdout.flush()


if __name__ == "__main__":
    try:
        main()
    except Exception as failure:
        send({"error": f"{type(failure).__name__}: {failure}"})
        sys.exit(1)
