"""Named tensors in the order that they were computed, for `tokenloom diff`.

Copy this file beside your script. It needs only PyTorch, and writes what Rust's `Recorder` writes.

    recorder = Recorder()
    recorder.record("logits", logits)
    recorder.save("python.safetensors")
"""

import ctypes
import json
import os
from pathlib import Path

import torch

DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.uint16: "U16",
    torch.uint32: "U32",
    torch.uint64: "U64",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "C64",
}


class Recorder:
    """Copies of tensors, held in host memory, to be saved as one safetensors file."""

    def __init__(self) -> None:
        self._tensors: dict[str, torch.Tensor] = {}
        self._uses: dict[str, int] = {}

    def record(self, name: str, tensor: torch.Tensor | None) -> None:
        """Copies `tensor` as it is now. A name that is used again becomes `name#2`, `name#3`, ..."""
        if tensor is None:
            raise ValueError(f"`{name}` is None, as a gradient is before `backward`")
        if tensor.dtype not in DTYPES:
            raise ValueError(f"`{name}` is {tensor.dtype}, which safetensors cannot hold")
        if name == "__metadata__":
            raise ValueError(f"the name `{name}` is taken")
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach().to_dense())
        while name in self._uses:
            self._uses[name] += 1
            name = f"{name}#{self._uses[name]}"
        self._uses[name] = 1
        self._tensors[name] = copy

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that has been recorded, whole or not at all."""
        # The widest types come first, which aligns every tensor.
        layout = sorted(self._tensors.items(), key=lambda item: -item[1].element_size())
        entries: dict[str, object] = {"__metadata__": {"tokenloom.order": json.dumps(list(self._tensors))}}
        end = 0
        for name, tensor in layout:
            start, end = end, end + tensor.nbytes
            entries[name] = {"dtype": DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)

        path = Path(path)
        if path.exists() and not path.is_file():
            raise OSError(f"cannot write {path}: it is not a regular file")
        pending = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            with pending.open("wb") as file:
                file.write(len(header).to_bytes(8, "little") + header)
                for _, tensor in layout:
                    file.write((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
                file.flush()
                os.fsync(file.fileno())
            pending.replace(path)
        finally:
            pending.unlink(missing_ok=True)
