"""The original of the model in slips.rs. It records two steps in f32: `slips.py RECORDING WEIGHTS`."""

import sys

import torch
from safetensors.torch import save_file
from torch import nn

from tokenloom_recorder import Recorder

ROWS, LENGTH, VOCAB, DIM, HEADS = 2, 8, 40, 32, 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.LayerNorm(DIM)
        self.query, self.key, self.value, self.mix = (nn.Linear(DIM, DIM, bias=False) for _ in range(4))
        self.scores, self.softmax, self.merged = nn.Identity(), nn.Softmax(-1), nn.Identity()
        self.mlp_norm = nn.LayerNorm(DIM)
        self.up, self.activation, self.down = nn.Linear(DIM, 2 * DIM), nn.GELU("tanh"), nn.Linear(2 * DIM, DIM)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        normed = self.attention_norm(x)
        layers = self.query, self.key, self.value
        q, k, v = (layer(normed).view(ROWS, LENGTH, HEADS, -1).transpose(1, 2) for layer in layers)
        scores = self.scores(q @ k.transpose(2, 3) * (DIM // HEADS) ** -0.5)
        weights = self.softmax(scores.masked_fill(torch.ones(LENGTH, LENGTH).triu(1).bool(), -torch.inf))
        x = x + self.mix(self.merged((weights @ v).transpose(1, 2).reshape(x.shape)))
        return x + self.dropout(self.down(self.activation(self.up(self.mlp_norm(x)))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.position = nn.Embedding(VOCAB, DIM), nn.Embedding(LENGTH + 1, DIM)
        self.blocks = nn.Sequential(Block(), Block())
        self.norm, self.head = nn.LayerNorm(DIM), nn.Linear(DIM, VOCAB)

    def forward(self, ids):
        return self.head(self.norm(self.blocks(self.token(ids) + self.position(torch.arange(LENGTH)))))


torch.manual_seed(5)
model, recorder = Model().eval(), Recorder()
save_file(model.state_dict(), sys.argv[2])
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
recorder.watch(model, gradients=True, weights=True)
for step in range(2):
    ids = ((torch.arange(ROWS * (LENGTH + 1)) ** 2 + step) % 37).view(ROWS, -1)
    recorder.record("targets", ids[:, 1:])
    loss = nn.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    recorder.record("loss", loss)
    loss.backward()
    recorder.step()
    optimizer.step()
    optimizer.zero_grad()
recorder.save(sys.argv[1])
