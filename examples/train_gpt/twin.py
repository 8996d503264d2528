"""train_gpt in plain PyTorch and tiktoken. It reads the same config, and uses nothing of tokenloom's.

    python examples/train_gpt/twin.py configs/train_gpt.toml [INPUT...]

It knows text and JSONL files, windows and packed rows. It refuses a key that it does not follow.
"""

import argparse
import json
import sys
import time
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace as Settings
from typing import Any

import tiktoken
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

IGNORE = -100
DEFAULTS: dict[str, Any] = {
    **{"inputs": [], "field": "text", "documents": "file", "eos": None, "validation_share": 0.1},
    **{"layout": "windows", "max_length": 256, "stride": None, "batch_size": 4, "shuffle": True, "drop_last": False},
    **{"seed": 123, "steps": None, "dim": 256, "device": "auto", "out": None, "workers": None},
    "model": {"layers": 2, "heads": 4, "dropout": 0.1},
    "optimizer": {"learning_rate": 1e-3, "warmup_steps": 0, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1},
    "validation": {"every": 20, "batches": 4, "inputs": []},
    "checkpoint": {"every": 50},
    "sample": {"prompt": "The", "tokens": 40, "temperature": 0.8},
}

# Inputs and targets; then, for packed rows, positions and segment ids.
Batch = list[Tensor]


def with_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> Settings:
    if unknown := sorted(given.keys() - defaults.keys()):
        raise ValueError(f"the twin does not know the key `{unknown[0]}`")
    tables = {key: with_defaults(given.get(key, {}), keys) for key, keys in defaults.items() if isinstance(keys, dict)}
    return Settings(**(defaults | given | tables))


def read_settings(flags: argparse.Namespace) -> Settings:
    job = with_defaults(tomllib.loads(flags.config.read_text(encoding="utf-8-sig")), DEFAULTS)
    for table in (job, job.validation):
        table.inputs = [flags.config.parent / path for path in table.inputs]
    job.inputs, job.steps = flags.inputs or job.inputs, flags.steps or job.steps
    job.device = flags.device or job.device
    if job.device == "auto":
        job.device = "cuda" if torch.cuda.is_available() else "cpu"
    if not (job.inputs and job.steps and job.layout in ("windows", "packed") and job.documents in ("file", "line")):
        raise ValueError("the twin needs inputs and steps; layout windows or packed; and documents file or line")
    return job


def read_documents(job: Settings, paths: list[Path], gpt2: tiktoken.Encoding) -> list[list[int]]:
    texts = []
    for path in paths:
        text = path.read_bytes().decode("utf-8-sig")
        lines = [line.removesuffix("\r") for line in text.split("\n") if line.strip()]
        if path.suffix == ".jsonl":
            texts += [json.loads(line)[job.field] for line in lines]
        else:
            texts += lines if job.documents == "line" else [text]
    is_lone_text = len(paths) == 1 and paths[0].suffix != ".jsonl" and job.documents == "file"
    end = [gpt2.eot_token] if (not is_lone_text if job.eos is None else job.eos) else []
    return [gpt2.encode_ordinary(text) + end for text in texts if text]


def split(job: Settings, gpt2: tiktoken.Encoding) -> tuple[list[list[int]], list[list[int]]]:
    documents = read_documents(job, job.inputs, gpt2)
    if not job.validation.every:
        return documents, []
    if job.validation.inputs:
        return documents, read_documents(job, job.validation.inputs, gpt2)
    if len(documents) != 1:
        raise ValueError("the twin cannot split several documents by their hashes; set `inputs` in [validation]")
    ids = documents[0]
    boundary = len(ids) - int(len(ids) * job.validation_share + 0.5)
    return [ids[:boundary]], [ids[boundary:]]


def cut_rows(job: Settings, documents: list[list[int]], pad_id: int) -> TensorDataset:
    length, ids = job.max_length, torch.tensor([token for document in documents for token in document])
    if job.layout == "windows":
        windows = ids.unfold(0, length + 1, job.stride or max(length // 2, 1))
        return TensorDataset(windows[:, :-1], windows[:, 1:])

    def as_rows(slots: Tensor, filler: int) -> Tensor:
        return functional.pad(slots, (0, -len(slots) % length), value=filler).view(-1, length)

    targets = torch.tensor([token for document in documents for token in [*document[1:], IGNORE]])
    owners = torch.tensor([number for number, document in enumerate(documents) for _ in document])
    offsets = torch.cat([torch.arange(len(document)) for document in documents])
    positions = as_rows(offsets, 0).minimum(torch.arange(length))  # a piece that opens a row starts at 0 too
    return TensorDataset(as_rows(ids, pad_id), as_rows(targets, IGNORE), positions, as_rows(owners, -1))


def epochs(job: Settings, rows: TensorDataset, drop_last: bool) -> Iterator[Iterator[Batch]]:
    """The epochs that follow `manual_seed(seed)` when nothing else draws, whatever else does."""
    loader = DataLoader(rows, job.batch_size, shuffle=job.shuffle, drop_last=drop_last)
    state = torch.Generator().manual_seed(job.seed).get_state()

    def epoch() -> Iterator[Batch]:
        nonlocal state
        torch.set_rng_state(state)
        batches = iter(loader)
        first = next(batches)
        state = torch.get_rng_state()
        yield first
        yield from batches

    if len(loader) == 0:
        raise ValueError("the inputs make no batch; give more text, or a smaller batch_size")
    while True:
        yield epoch()


class Block(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.mix = nn.Linear(dim, dim)
        self.mlp_norm = nn.LayerNorm(dim)
        self.up = nn.Linear(dim, 4 * dim)
        self.down = nn.Linear(4 * dim, dim)
        self.heads = heads

    def forward(self, x: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        rows, length, dim = x.shape
        q, k, v = self.qkv(self.attention_norm(x)).view(rows, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal=mask is None)
        x = x + functional.dropout(self.mix(attended.transpose(1, 2).reshape(rows, length, dim)), dropout)
        wide = functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh")
        return x + functional.dropout(self.down(wide), dropout)


class Gpt(nn.Module):
    def __init__(self, job: Settings, vocab_size: int) -> None:
        super().__init__()
        token, position = nn.Embedding(vocab_size, job.dim), nn.Embedding(job.max_length, job.dim)
        self.embedding = nn.ModuleDict({"token_embedding": token, "position_embedding": position})
        self.blocks = nn.ModuleList(Block(job.dim, job.model.heads) for _ in range(job.model.layers))
        self.norm = nn.LayerNorm(job.dim)
        self.head = nn.Linear(job.dim, vocab_size, bias=False)
        self.dropout: float = job.model.dropout

    def hidden(self, ids: Tensor, positions: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        if positions is None:
            positions = torch.arange(ids.size(1), device=ids.device)
        mask = None if segments is None else (segments[:, None, :, None] == segments[:, None, None, :]).tril()
        dropout = self.dropout if self.training else 0.0
        x = self.embedding["token_embedding"](ids) + self.embedding["position_embedding"](positions)
        x = functional.dropout(x, dropout)
        for block in self.blocks:
            x = block(x, mask, dropout)
        normed: Tensor = self.norm(x)
        return normed

    def loss(self, batch: Batch, loss_tokens: int) -> Tensor:
        inputs, targets, *packing = batch
        logits = self.head(self.hidden(inputs, *packing)).flatten(0, 1)
        return functional.cross_entropy(logits, targets.flatten(), reduction="sum") / max(loss_tokens, 1)


def on_device(job: Settings, batch: Batch) -> tuple[Batch, int]:
    return [tensor.to(job.device) for tensor in batch], int((batch[1] != IGNORE).sum())


def seed_for(job: Settings, step: int) -> None:
    torch.manual_seed((job.seed + step * 0x9E3779B9) % 2**64)


@torch.no_grad()
def validate(job: Settings, model: Gpt, rows: TensorDataset) -> float:
    model.eval()
    total, tokens = 0.0, 0
    for on_host in islice(next(epochs(job, rows, drop_last=False)), job.validation.batches):
        batch, count = on_device(job, on_host)
        total, tokens = total + model.loss(batch, count).item() * count, tokens + count
    model.train()
    return total / tokens


@torch.no_grad()
def sample(job: Settings, model: Gpt, gpt2: tiktoken.Encoding) -> str:
    model.eval()
    seed_for(job, job.steps + 1)
    ids = gpt2.encode_ordinary(job.sample.prompt)
    for _ in range(job.sample.tokens):
        logits = model.head(model.hidden(torch.tensor([ids[-job.max_length :]], device=job.device))[0, -1])
        ids.append(int((logits.cpu() / job.sample.temperature).softmax(0).multinomial(1)))
    return gpt2.decode(ids)


def train(job: Settings, record: Path | None) -> dict[str, object]:
    gpt2 = tiktoken.get_encoding("r50k_base")  # the same ranks and pattern as "gpt2", in one file
    training, held_out = (cut_rows(job, side, gpt2.eot_token) if side else None for side in split(job, gpt2))
    if training is None:
        raise ValueError("the inputs hold no text")
    batches = (batch for epoch in epochs(job, training, job.drop_last) for batch in epoch)

    torch.manual_seed(job.seed)
    model, rates = Gpt(job, gpt2.n_vocab).to(job.device), job.optimizer
    groups = [
        {"params": [weight for weight in model.parameters() if weight.dim() >= 2], "weight_decay": rates.weight_decay},
        {"params": [weight for weight in model.parameters() if weight.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(rates.beta1, rates.beta2))
    if record:
        sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
        from tokenloom_recorder import Recorder

        recorder = Recorder()

    losses, validation_losses = [], []
    tokens, stepping, waiting = 0, 0.0, 0.0
    for step in range(1, job.steps + 1):
        began = time.perf_counter()
        batch, loss_tokens = on_device(job, next(batches))
        waited = time.perf_counter() - began
        for group in optimizer.param_groups:
            group["lr"] = rates.learning_rate * min(step / max(rates.warmup_steps, 1), 1.0)
        seed_for(job, step)

        loss = model.loss(batch, loss_tokens)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

        losses.append(loss.item())
        if step > 1:
            tokens += batch[0].numel()
            stepping, waiting = stepping + time.perf_counter() - began, waiting + waited
        if record:
            for name, tensor in {"inputs": batch[0], "targets": batch[1], "loss": loss}.items():
                recorder.record(name, tensor)
        if held_out is not None and (step == job.steps or step % job.validation.every == 0):
            validation_losses.append((step, validate(job, model, held_out)))

    if record:
        for name, weight in sorted(model.state_dict().items()):
            recorder.record(name, weight)
        recorder.save(record)
    return {
        "device": str(model.head.weight.device),
        "losses": losses,
        "validation_losses": validation_losses,
        "tokens_per_second": tokens / stepping if tokens else None,
        "data_wait_share": waiting / stepping if tokens else None,
        "sample": sample(job, model, gpt2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains as train_gpt does, and prints what its --json prints.")
    parser.add_argument("config", type=Path)
    parser.add_argument("inputs", type=Path, nargs="*", help="text or JSONL files, in place of the config's")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--device")
    parser.add_argument("--record", type=Path, help="write each batch, each loss and the last weights")
    flags = parser.parse_args()
    try:
        print(json.dumps(train(read_settings(flags), flags.record)))
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
