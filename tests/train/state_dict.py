"""Saves one set of weights in every way that state_dict.rs reads, and some files that it must refuse."""

import json
import os
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

os.chdir(sys.argv[1])
torch.manual_seed(0)
base = torch.randn(6, 8)
weights = OrderedDict(
    plain=base,
    shared=base,
    transposed=base.T,
    strided=base[1::2, 3:],
    expanded=base[0].expand(2, 8),
    scalar=torch.tensor(2.5),
    empty=torch.zeros(0, 3),
    parameter=torch.nn.Parameter(torch.randn(300)),
    **{"名字": torch.ones(1)},
)
weights |= {
    str(dtype): (base * 9).to(dtype) for dtype in (torch.half, torch.bfloat16, torch.double, torch.long, torch.bool)
}
weights._metadata = {"": {"version": 1}}
dense = {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()}
save_file(dense, "expected")

torch.save(weights, "zip.pt")
torch.save(weights, "protocol5.pt", pickle_protocol=5)
torch.save(weights, "stream.pt", _use_new_zipfile_serialization=False)
extras = {"step": -(2**40), "loss": 0.5, "args": {"name": "x", "dtype": torch.half, "size": base.shape, "raw": b"\xff"}}
torch.save({"model": weights, "optimizer": {"state": {0: {"step": torch.ones(())}}}, **extras}, "nested.pt")
torch.save({"eight": base.to(torch.float8_e4m3fn)}, "float8.pt")
save_file({"eight": base.to(torch.float8_e4m3fn)}, "float8.expected")

for folder, index, save in [
    ("safetensors", "model.safetensors.index.json", save_file),
    ("bins", "pytorch_model.bin.index.json", torch.save),
]:
    Path(folder).mkdir()
    shards = {name: f"./shard-{number % 2}" for number, name in enumerate(dense)}
    for shard in set(shards.values()):
        save({name: dense[name] for name in dense if shards[name] == shard}, f"{folder}/{shard}")
    Path(folder, index).write_text(json.dumps({"metadata": {}, "weight_map": shards}))


class AsPython2:
    def __reduce__(self):
        return OrderedDict, ([list(pair) for pair in weights.items()],)


torch.save(AsPython2(), "python2.pt", _use_new_zipfile_serialization=False)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, (str(Path("made").absolute()),)


cycle = {}
cycle["again"] = cycle
torch.save({"plain": base, "code": MakesAFolder()}, "code.pt")
torch.save(torch.nn.Linear(2, 2), "module.pt")
torch.save(base, "tensor.pt")
torch.save({"plain": torch._neg_view(base)}, "negated.pt")
torch.save(weights, "protocol1.pt", pickle_protocol=1)
torch.save(cycle, "cycle.pt")
torch.serialization.set_crc32_options(False)
torch.save(weights, "no_checksums.pt")
