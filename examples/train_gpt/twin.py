"""train_gpt in plain PyTorch and tiktoken. It reads the same config, and uses nothing of tokenloom's.

    python examples/train_gpt/twin.py configs/train_gpt.toml [INPUT...]

It knows text and JSONL files, windows, blocks and packed rows. It refuses a key that it does not follow.
"""

import argparse
import json
import math
import re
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
    **{"seed": 123, "steps": None, "dim": 256, "device": "auto", "out": None, "workers": None, "vocab_size": None},
    "model": {
        **{"layers": 2, "heads": 4, "dropout": 0.1, "bias": True, "norm": "layer", "tie_weights": False},
        **{"context_length": 0, "init_std": 0.0, "pretrained": "", "activation": "gelu_pytorch_tanh"},
    },
    "optimizer": {
        **{"learning_rate": 1e-3, "warmup_steps": 0, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1},
        **{"decay": "none", "decay_steps": 0, "min_lr_rate": 0.1, "max_grad_norm": 0.0, "micro_batches": 1},
        "fused": False,
    },
    "precision": {"autocast": "none", "tf32": False, "deterministic": False},
    "validation": {"every": 20, "batches": 4, "inputs": []},
    "checkpoint": {"every": 50},
    "sample": {"prompt": "The", "tokens": 40, "temperature": 0.8, "top_k": 0},
}
GPT2_NAMES = {
    **{"wte": "embedding.token_embedding", "wpe": "embedding.position_embedding", "h": "blocks", "ln_f": "norm"},
    **{"ln_1": "attention_norm", "attn.c_attn": "qkv", "attn.c_proj": "mix", "lm_head": "head"},
    **{"ln_2": "mlp_norm", "mlp.c_fc": "up", "mlp.c_proj": "down"},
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
    if job.model.pretrained and not job.model.pretrained.startswith("hf:"):
        job.model.pretrained = str(flags.config.parent / job.model.pretrained)
    job.inputs, job.steps = flags.inputs or job.inputs, flags.steps or job.steps
    job.model.context_length = job.model.context_length or job.max_length
    if job.layout == "blocks":
        job.layout, job.stride = "windows", job.max_length
    job.device = flags.device or job.device
    if job.device == "auto":
        job.device = "cuda" if torch.cuda.is_available() else "cpu"
    if not (job.inputs and job.steps and job.layout in ("windows", "packed") and job.documents in ("file", "line")):
        raise ValueError("the twin needs inputs, steps, windows, blocks or packed rows, and documents file or line")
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
    loader = DataLoader(rows, job.batch_size, shuffle=job.shuffle, drop_last=drop_last, pin_memory=job.device != "cpu")
    state = torch.Generator().manual_seed(job.seed).get_state()

    def epoch() -> Iterator[Batch]:
        nonlocal state
        with torch.random.fork_rng(devices=[]):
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


def norm(job: Settings) -> nn.Module:
    return nn.RMSNorm(job.dim) if job.model.norm == "rms" else nn.LayerNorm(job.dim, bias=job.model.bias)


def gelu_new(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


class Block(nn.Module):
    def __init__(self, job: Settings) -> None:
        super().__init__()
        dim, bias = job.dim, job.model.bias
        self.attention_norm = norm(job)
        self.qkv = nn.Linear(dim, 3 * dim, bias)
        self.mix = nn.Linear(dim, dim, bias)
        self.mlp_norm = norm(job)
        self.up = nn.Linear(dim, 4 * dim, bias)
        self.down = nn.Linear(4 * dim, dim, bias)
        self.heads: int = job.model.heads
        self.activate = gelu_new if job.model.activation == "gelu_new" else nn.GELU("tanh")

    def forward(self, x: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        rows, length, dim = x.shape
        q, k, v = self.qkv(self.attention_norm(x)).view(rows, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal=mask is None)
        x = x + functional.dropout(self.mix(attended.transpose(1, 2).reshape(rows, length, dim)), dropout)
        wide = self.activate(self.up(self.mlp_norm(x)))
        return x + functional.dropout(self.down(wide), dropout)


class Gpt(nn.Module):
    def __init__(self, job: Settings, vocab_size: int) -> None:
        super().__init__()
        token, position = nn.Embedding(vocab_size, job.dim), nn.Embedding(job.model.context_length, job.dim)
        self.embedding = nn.ModuleDict({"token_embedding": token, "position_embedding": position})
        self.blocks = nn.ModuleList(Block(job) for _ in range(job.model.layers))
        self.norm = norm(job)
        self.head = nn.Linear(job.dim, vocab_size, bias=False)
        if job.model.tie_weights:
            self.head.weight = token.weight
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


def initialize(job: Settings, model: Gpt) -> None:
    std = job.model.init_std
    for name, weight in sorted(model.named_parameters()):
        if name.endswith(("mix.weight", "down.weight")):
            nn.init.normal_(weight, std=std / math.sqrt(2 * job.model.layers))
        elif weight.dim() >= 2:
            nn.init.normal_(weight, std=std)
        elif name.endswith("bias"):
            nn.init.zeros_(weight)


def load_pretrained(job: Settings, model: Gpt) -> None:
    from transformers import GPT2LMHeadModel

    weights, pattern = {}, rf"\b({'|'.join(GPT2_NAMES)})\b"
    with torch.random.fork_rng(devices=[]):
        source = GPT2LMHeadModel.from_pretrained(job.model.pretrained.removeprefix("hf:"))
    for name, weight in source.state_dict().items():
        ours = re.sub(pattern, lambda match: GPT2_NAMES[match[0]], name.removeprefix("transformer."))
        weights[ours] = weight.T if ".c_" in name and weight.dim() == 2 else weight
    model.load_state_dict(weights)


def rate_factor(job: Settings, step: int) -> float:
    rates = job.optimizer
    warmup, total = int(rates.warmup_steps), int(rates.decay_steps or job.steps)
    if step < warmup:
        return step / warmup
    if rates.decay == "linear":
        return max(total - step, 0) / max(total - warmup, 1)
    if rates.decay == "cosine":
        cosine = 0.5 * (1 + math.cos(math.pi * min((step - warmup) / max(total - warmup, 1), 1)))
        return float(cosine * (1 - rates.min_lr_rate) + rates.min_lr_rate)
    return 1.0


def take(job: Settings, batches: Iterator[Batch], count: int) -> tuple[list[Batch], int]:
    """The next batches on the device, and how many of their targets count."""
    taken = list(islice(batches, count))
    loss_tokens = sum(int((batch[1] != IGNORE).sum()) for batch in taken)
    return [[tensor.to(job.device, non_blocking=True) for tensor in batch] for batch in taken], loss_tokens


def loss_part(job: Settings, model: Gpt, batch: Batch, loss_tokens: int) -> Tensor:
    inputs, targets, *packing = batch
    dtype = {"none": None, "bf16": torch.bfloat16, "fp16": torch.float16}[job.precision.autocast]
    with torch.autocast(inputs.device.type, dtype, enabled=dtype is not None):
        logits = model.head(model.hidden(inputs, *packing)).flatten(0, 1).float()
        return functional.cross_entropy(logits, targets.flatten(), reduction="sum") / max(loss_tokens, 1)


def mark(job: Settings) -> Any:
    """Now on the CPU, and on a GPU the time at which it gets this far."""
    if job.device == "cpu":
        return time.perf_counter()
    return torch.accelerator.current_stream(job.device).record_event(torch.Event(job.device, enable_timing=True))


def seconds(start: Any, end: Any) -> float:
    return float(end - start if isinstance(start, float) else start.elapsed_time(end) / 1000)


@torch.no_grad()
def validate(job: Settings, model: Gpt, rows: TensorDataset) -> float:
    model.eval()
    batches, loss_tokens = take(job, next(epochs(job, rows, drop_last=False)), job.validation.batches)
    total = 0.0
    for batch in batches:
        total += loss_part(job, model, batch, loss_tokens).item()
    model.train()
    return total


@torch.no_grad()
def logits_after(job: Settings, model: Gpt, ids: list[int], first: int) -> Tensor:
    model.eval()
    logits: Tensor = model.head(
        model.hidden(torch.tensor([ids[-job.model.context_length :]]).to(job.device))[0, first:]
    )
    model.train()
    return logits


def sample(job: Settings, model: Gpt, gpt2: tiktoken.Encoding) -> str:
    ids = gpt2.encode_ordinary(job.sample.prompt)
    for _ in range(job.sample.tokens):
        logits = logits_after(job, model, ids, -1)[0, : gpt2.n_vocab].cpu()
        if job.sample.temperature == 0:
            ids.append(int(logits.argmax()))
            continue
        logits /= job.sample.temperature
        if job.sample.top_k:
            logits[logits < logits.topk(min(job.sample.top_k, len(logits))).values[-1]] = -math.inf
        ids.append(int(logits.softmax(0).multinomial(1)))
    return gpt2.decode(ids, errors="backslashreplace").replace("\ufffd", r"\xef\xbf\xbd")


def train(job: Settings, record: Path | None) -> dict[str, object]:
    gpt2 = tiktoken.get_encoding("r50k_base")  # the same ranks and pattern as "gpt2", in one file
    training, held_out = (cut_rows(job, side, gpt2.eot_token) if side else None for side in split(job, gpt2))
    if training is None:
        raise ValueError("the inputs hold no text")
    batches = (batch for epoch in epochs(job, training, job.drop_last) for batch in epoch)

    if job.device != "cpu":
        torch.cuda.set_device(torch.device(job.device).index or 0)
    torch.backends.cuda.matmul.allow_tf32 = job.precision.tf32
    torch.use_deterministic_algorithms(job.precision.deterministic)
    torch.manual_seed(job.seed)
    model, rates = Gpt(job, job.vocab_size or gpt2.n_vocab), job.optimizer
    if job.model.init_std:
        initialize(job, model)
    if job.model.pretrained:
        load_pretrained(job, model)
    model.to(job.device)
    groups = [
        {"params": [weight for weight in model.parameters() if weight.dim() >= 2], "weight_decay": rates.weight_decay},
        {"params": [weight for weight in model.parameters() if weight.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, rates.learning_rate, (rates.beta1, rates.beta2), fused=rates.fused or None)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: rate_factor(job, done + 1))
    scaler = torch.GradScaler(torch.device(job.device).type, enabled=job.precision.autocast == "fp16")
    if record:
        sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
        from tokenloom_recorder import Recorder

        recorder = Recorder()
        if job.model.pretrained:
            recorder.record("prompt_logits", logits_after(job, model, gpt2.encode_ordinary(job.sample.prompt), 0))

    # Losses and times are read at the end, so that the loop never waits for a GPU.
    losses, validation_losses, marks, tokens = [], [], [], []
    for step in range(1, job.steps + 1):
        began = mark(job)
        micro_batches, loss_tokens = take(job, batches, rates.micro_batches)
        fed = mark(job)
        losses.append(torch.zeros((), device=job.device))
        for batch in micro_batches:
            loss = loss_part(job, model, batch, loss_tokens)
            torch.autograd.backward(scaler.scale(loss))
            losses[-1] += loss.detach()
        if rates.max_grad_norm:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), rates.max_grad_norm)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
        marks.append((began, fed, mark(job)))
        tokens.append(sum(batch[0].numel() for batch in micro_batches))

        if record:
            for inputs, targets, *_ in micro_batches:
                recorder.record("inputs", inputs)
                recorder.record("targets", targets)
            recorder.record("loss", losses[-1])
        if held_out is not None and (step == job.steps or step % job.validation.every == 0):
            validation_losses.append((step, validate(job, model, held_out)))

    if record:
        for name, weight in sorted(model.named_parameters()):
            recorder.record(name, weight)
        recorder.save(record)
    read_losses = [loss.item() for loss in losses]
    stepping = sum(seconds(began, ended) for began, _, ended in marks[1:])
    return {
        "device": str(model.head.weight.device),
        "losses": read_losses,
        "validation_losses": validation_losses,
        "tokens_per_second": sum(tokens[1:]) / stepping if stepping else None,
        "data_wait_share": sum(seconds(began, fed) for began, fed, _ in marks[1:]) / stepping if stepping else None,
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
