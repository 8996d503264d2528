"""What pieces.rs computes, in PyTorch and transformers."""

import sys

import torch
import transformers
from torch import nn
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.optimization import get_cosine_with_min_lr_schedule_with_warmup

from tokenloom_recorder import Recorder

FORMS = [{}, {"foreach": True}, {"fused": True}]
recorder = Recorder()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))
        self.table = nn.Embedding(11, 24)
        self.norm = nn.LayerNorm(24, bias=False)
        self.mix = nn.Linear(24, 24)
        self.rms = nn.RMSNorm(24)
        self.last_rms = nn.RMSNorm(24, eps=1e-3)
        self.head = nn.Linear(24, 11, bias=False)
        self.head.weight = self.table.weight
        nn.init.normal_(self.mix.weight, 0.1, 0.3)

    def forward(self, ids):
        mixed = self.mix(self.norm(self.table(ids))).to(self.rms.weight.dtype)
        return self.head(self.last_rms(self.rms(mixed)) * self.gain)


def loops(dtype, autocast, form, clips):
    torch.manual_seed(5)
    model = Model().to(dtype)
    own = list(model.mix.parameters())
    rest = [weight for name, weight in model.named_parameters() if not name.startswith("mix.")]
    groups = [{"params": rest}, {"params": own, "lr": 0.03, "betas": (0.5, 0.9), "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=0.01, **form)
    schedule = get_cosine_with_min_lr_schedule_with_warmup(optimizer, 2, 14, min_lr_rate=0.1)
    scaler = torch.GradScaler("cpu", 3e5, 3.0, 0.3, 2, enabled=autocast == torch.float16)
    # As the padded layout gives documents of 2 to 7 ids, one a batch.
    documents = [torch.arange(start, start + 2 + start % 6) % 11 for start in range(42)]
    for step in range(14):
        micro_batches = documents[3 * step : 3 * step + 3]
        loss_tokens = sum(len(ids) - 1 for ids in micro_batches)
        for ids in micro_batches:
            inputs = nn.functional.pad(ids, (0, 8 - len(ids)))
            targets = nn.functional.pad(ids[1:], (0, 9 - len(ids)), value=-100)
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                loss = ForCausalLMLoss(model(inputs[None]), None, 11, loss_tokens, shift_labels=targets)
            scaler.scale(loss).backward()
        if clips:
            scaler.unscale_(optimizer)
            recorder.record("norm", nn.utils.clip_grad_norm_(model.parameters(), 0.7).nan_to_num())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
    recorder.record("scale", torch.tensor(scaler.get_scale(), dtype=torch.float64))
    for name, weight in sorted(model.state_dict().items()):
        recorder.record(name, weight)


def training():
    for dtype, autocast in [
        (torch.float32, None),
        (torch.bfloat16, None),
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float16),
    ]:
        for form in FORMS:
            for clips in (False, True):
                loops(dtype, autocast, form, clips)


def schedules():
    for warmup, total in [(0, 7), (3, 50), (10, 10)]:
        for make in [
            lambda optimizer, warmup, _: transformers.get_constant_schedule_with_warmup(optimizer, warmup),
            transformers.get_linear_schedule_with_warmup,
            transformers.get_cosine_schedule_with_warmup,
            lambda *arguments: get_cosine_with_min_lr_schedule_with_warmup(*arguments, min_lr_rate=0.3),
        ]:
            optimizer = torch.optim.AdamW([torch.zeros(1)], lr=6e-4)
            schedule, rates = make(optimizer, warmup, total), []
            for _ in range(total + 1):
                rates += schedule.get_last_lr()
                optimizer.step()
                schedule.step()
            recorder.record("rates", torch.tensor(rates, dtype=torch.float64))


def sampling():
    torch.manual_seed(2)
    # Rounded, so that some tie with the last that is kept.
    logits = (torch.randn(200, 30) * 2).round()
    for temperature, top_k in [(1.0, 1), (0.7, 5), (1.4, 999), (2.0, None)]:
        warped = transformers.TemperatureLogitsWarper(temperature)(None, logits)
        warped = transformers.TopKLogitsWarper(top_k)(None, warped) if top_k else warped
        recorder.record("ids", warped.softmax(-1).multinomial(1))
    recorder.record("ids", logits.argmax(-1, keepdim=True))
    # `generate` makes the logits f32. In fp16 they would overflow at this temperature.
    warped = transformers.TemperatureLogitsWarper(1e-5)(None, logits.half().float())
    recorder.record("ids", warped.softmax(-1).multinomial(1))


def attention():
    torch.manual_seed(4)
    # Documents of 3, 4 and 6 ids in rows of 5, and then windows.
    segments = torch.tensor([[1, 1, 1, 2, 2], [1, 1, 2, 2, 2], [1, 1, 1, 0, 0]])
    for mask in [(segments[:, None, :, None] == segments[:, None, None, :]).tril(), None]:
        for key_heads, dropout in [(4, 0.0), (2, 0.0), (4, 0.3)]:
            q, k, v = (torch.randn(3, heads, 5, 8) for heads in (4, key_heads, key_heads))
            attended = nn.functional.scaled_dot_product_attention(
                q, k, v, mask, dropout, is_causal=mask is None, enable_gqa=key_heads != 4
            )
            recorder.record("attended", attended)


globals()[sys.argv[1]]()
recorder.save(sys.argv[2])
