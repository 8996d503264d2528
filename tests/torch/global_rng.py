"""A training script whose dropout and loaders all draw from the global generator. It prints what they gave."""

import json

import torch
from torch.utils.data import DataLoader


def windows(ids):
    ids = torch.tensor(ids)
    return [(ids[at : at + 4], ids[at + 1 : at + 5]) for at in range(0, len(ids) - 4, 2)]


train = DataLoader(windows(range(60)), batch_size=3, shuffle=True, drop_last=True)
validation = DataLoader(windows(range(60, 80)), batch_size=3, shuffle=False)
torch.manual_seed(123)
token, position = torch.nn.Embedding(80, 6), torch.nn.Embedding(4, 6)
seen = []


def step(inputs, training):
    x = torch.nn.functional.dropout(token(inputs) + position(torch.arange(4)), 0.25, training)
    seen.append([inputs.flatten().tolist(), x.flatten().view(torch.int32).tolist()])


for _ in range(3):
    for number, (inputs, _) in enumerate(train):
        step(inputs, True)
        if number % 4 == 1:
            for inputs, _ in validation:
                step(inputs, False)
    # A quick look at the training loss, which abandons an epoch.
    step(next(iter(train))[0], False)
print(json.dumps(seen))
