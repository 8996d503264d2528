"""Runs a page's Python blocks, with the names that they take for granted: `context.py PAGE BLOCKS`."""

import runpy
import sys
from pathlib import Path

import numpy

page, blocks = sys.argv[1:]
names = {"numpy": numpy}
sys.path.append(str(Path(__file__).parents[2] / "python"))

if page != "store":
    import torch

    inputs = torch.arange(8).view(2, 4)
    names |= {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "DataLoader": torch.utils.data.DataLoader}
    names |= {"seed": 1, "vocab_size": 9, "max_length": 4, "dim": 2, "device": "cpu", "epochs": 1, "batch_size": 2}
    names |= {"windows": list(zip(inputs, inputs + 1, strict=True)), "shuffle": True, "drop_last": False}
    names |= {"inputs": inputs, "targets": inputs + 1, "position_ids": inputs % 2, "loss_tokens": 8}
    names["logits"] = torch.zeros(2)

if page == "chat":
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    names["model"] = LlamaForCausalLM(LlamaConfig(vocab_size=9, **sizes))

runpy.run_path(blocks, names)
