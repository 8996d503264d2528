"""What layers.rs computes, in PyTorch."""

import sys

import torch
from torch import nn

from tokenloom_recorder import Recorder

recorder = Recorder()
for dtype in (torch.float32, torch.float64, torch.bfloat16):
    for inputs, outputs in [(1, 1), (3, 5), (37, 129)]:
        torch.manual_seed(inputs)
        layers = {
            "first": nn.Linear(inputs, outputs),
            "norm": nn.LayerNorm(outputs, eps=1e-3),
            "last": nn.Linear(outputs, 7, bias=False),
            "sometimes": nn.Linear(7, 7),
        }
        model = nn.ModuleDict(layers).to(dtype)
        for name, weight in sorted(model.state_dict().items()):
            recorder.record(name, weight)

        groups = [
            {"params": [weight for weight in model.parameters() if weight.dim() >= 2]},
            {"params": [weight for weight in model.parameters() if weight.dim() < 2], "weight_decay": 0},
        ]
        tuned = torch.optim.AdamW(groups, betas=(0.4, 0.95), eps=1e-6, weight_decay=0.3)
        optimizer = tuned if inputs == 3 else torch.optim.AdamW(model.parameters())
        for step in range(25):
            if step == 10:
                for group in optimizer.param_groups:
                    group["lr"] = 0.03
            x = model.last(model.norm(model.first(torch.randn(4, inputs).to(dtype))))
            (model.sometimes(x) if step % 3 == 1 else x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        for name, weight in sorted(model.state_dict().items()):
            recorder.record(name, weight)
recorder.save(sys.argv[1])
