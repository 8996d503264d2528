"""The PyTorch program that main.rs is a port of.

PYTHONPATH=python python examples/porting/original.py python.safetensors
"""

import sys

import tiktoken
import torch
from torch import nn

from tokenloom_recorder import Recorder

text = "The ferry crossed at noon, and again when the bell rang on the far bank."
inputs = torch.tensor(tiktoken.get_encoding("r50k_base").encode(text)[:8]).view(2, 4)

torch.manual_seed(123)
token, position = nn.Embedding(50_257, 16), nn.Embedding(4, 16)
norm = nn.LayerNorm(16)
up = nn.Linear(16, 64)
down = nn.Linear(64, 16)

recorder = Recorder()
recorder.record("inputs", inputs)
x = token(inputs) + position(torch.arange(4))
recorder.record("embedded", x)
x = up(norm(x))
recorder.record("up", x)
x = nn.functional.gelu(x, approximate="tanh")
recorder.record("activated", x)
loss = down(x).square().mean()
recorder.record("loss", loss)
loss.backward()
recorder.record("up.weight.grad", up.weight.grad)
recorder.save(sys.argv[1])
