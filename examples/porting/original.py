"""The PyTorch program that main.rs is a port of.

PYTHONPATH=python python examples/porting/original.py python.safetensors
"""

import sys

import tiktoken
import torch
from torch import Tensor, nn

from tokenloom_recorder import Recorder  # with the wheel installed: from tokenloom import Recorder


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50_257, 16)
        self.norm = nn.LayerNorm(16)
        self.up = nn.Linear(16, 64)
        self.activation = nn.GELU(approximate="tanh")
        self.down = nn.Linear(64, 16)

    def forward(self, ids: Tensor) -> Tensor:
        output: Tensor = self.down(self.activation(self.up(self.norm(self.embedding(ids)))))
        return output


text = "The ferry crossed at noon, and again when the bell rang on the far bank."
inputs = torch.tensor(tiktoken.get_encoding("r50k_base").encode(text)[:8]).view(2, 4)

torch.manual_seed(123)
model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

recorder = Recorder()
recorder.watch(model, gradients=True)
for _ in range(3):
    recorder.record("inputs", inputs)
    loss = model(inputs).square().mean()
    recorder.record("loss", loss)
    loss.backward()
    recorder.step()
    optimizer.step()
    optimizer.zero_grad()
recorder.save(sys.argv[1])
