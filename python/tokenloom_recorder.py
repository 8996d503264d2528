"""Named tensors in the order that they were computed, for `tokenloom diff`.

This is `tokenloom.Recorder`. The file also works alone: copy it beside your script. It needs only PyTorch, and writes
what Rust's `Recorder` writes.

    recorder = Recorder()
    recorder.watch(model, gradients=True)
    model(inputs).sum().backward()
    recorder.save("python.safetensors")
"""

from __future__ import annotations

import ctypes
import dataclasses
import json
import os
import tempfile
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

# Importing tokenloom must not load PyTorch.
if TYPE_CHECKING:
    import torch

DTYPES = {
    "torch.bool": "BOOL",
    "torch.uint8": "U8",
    "torch.uint16": "U16",
    "torch.uint32": "U32",
    "torch.uint64": "U64",
    "torch.int8": "I8",
    "torch.int16": "I16",
    "torch.int32": "I32",
    "torch.int64": "I64",
    "torch.float8_e4m3fn": "F8_E4M3",
    "torch.float8_e5m2": "F8_E5M2",
    "torch.float16": "F16",
    "torch.bfloat16": "BF16",
    "torch.float32": "F32",
    "torch.float64": "F64",
    "torch.complex64": "C64",
}
MEMORY_BYTES = 64 << 20


class Recorder:
    """Copies of tensors, to be saved as one safetensors file. Past 64 MiB they wait in a temporary file.

    `steps` chooses the steps to record, counted from 0: a range, a list, or a function of the step. By default, all.
    """

    def __init__(self, *, steps: Container[int] | Callable[[int], bool] | None = None) -> None:
        if not (steps is None or callable(steps) or isinstance(steps, Container)) or isinstance(steps, str):
            raise TypeError(f"`steps` is {steps!r}, and must be a range, a list or a function, such as range(3)")
        self._steps = steps
        self._step = 0
        self._entries: dict[str, _Entry] = {}
        self._uses: dict[str, int] = {}
        self._values = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._values.close)
        self._watch: _Watch | None = None
        self._has_watched = False
        # The modules that have run in this step, each with its place among them.
        self._ran: dict[str, int] = {}

    def record(self, name: str, tensor: torch.Tensor | None) -> None:
        """Copies `tensor` as it is now. `None` is recorded as a missing gradient.

        A name that is used again in a step becomes `name#2`, `name#3`, ..., and from step 1 on it ends in `@step`.
        """
        import torch

        if not (tensor is None or isinstance(tensor, torch.Tensor)):
            raise TypeError(f"`{name}` is a {type(tensor).__name__}; make it a tensor with torch.as_tensor")
        if name == "__metadata__":
            raise ValueError(f"the name `{name}` is taken")
        if self._is_chosen():
            self._add(name, tensor)

    def watch(self, model: torch.nn.Module, *, gradients: bool = False, weights: bool = False) -> None:
        """Records the output of each module of `model` under its name, and the model's own as `output`.

        With `weights`, a step begins with the parameters. With `gradients`, it ends with theirs, as `NAME.grad`.
        This lasts until `unwatch`, another `watch`, or the recorder's end.
        """
        from torch.utils.module_tracker import ModuleTracker

        self.unwatch()
        names = {id(module): name for name, module in model.named_modules()}
        owners = {name.rpartition(".")[0] for name, _ in model.named_parameters()}
        recorder, tracker = weakref.ref(self), ModuleTracker()

        def hook(module: torch.nn.Module, _: object, output: object) -> None:
            # A deep copy of the model keeps its hooks, and activation checkpointing runs modules again in `backward`.
            if (alive := recorder()) and (name := names.get(id(module))) is not None and not tracker.is_bw:
                alive._add_output(name, output, is_layer=name in owners and not any(module.named_children()))

        hooks = ExitStack()
        remove_hooks = weakref.finalize(self, hooks.close)
        for module in model.modules():
            hooks.callback(module.register_forward_hook(hook).remove)
        self._watch, self._has_watched = _Watch(model, gradients, weights, remove_hooks), True

    def unwatch(self) -> None:
        """Takes the hooks off the model. What has been recorded stays, but the step in progress gets no gradients."""
        if self._watch:
            self._watch.remove_hooks()
        self._watch = None

    def step(self) -> None:
        """Ends a step, and records any gradients that `watch` asked for. Call it before they are zeroed."""
        self._add_variables(gradients=True)
        self._step += 1
        self._ran.clear()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that has been recorded, whole or not at all, with the step in progress as if it ended now."""
        path = Path(path)
        if path.exists() and not path.is_file():
            raise OSError(f"cannot write {path}: it is not a regular file")
        before = self._entries.copy(), self._uses.copy()
        pending = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            self._add_variables(gradients=bool(self._ran) or self._step == 0)
            self._write(pending)
            pending.replace(path)
        finally:
            self._entries, self._uses = before
            pending.unlink(missing_ok=True)

    def _is_chosen(self) -> bool:
        return self._steps is None or (self._steps(self._step) if callable(self._steps) else self._step in self._steps)

    def _add_output(self, module: str, output: object, *, is_layer: bool) -> None:
        if self._is_chosen():
            self._add_variables(gradients=False)
            self._ran.setdefault(module, len(self._ran))
            # A port need not have what has no weights, such as an activation or a container, as a layer of its own.
            for place, tensor in _tensors_in(output):
                self._add((module or "output") + place, tensor, is_optional=bool(place) or not is_layer)

    def _add_variables(self, *, gradients: bool) -> None:
        """The weights, unless a module has run and so recorded them, and then perhaps the gradients."""
        if not (self._watch and self._is_chosen()):
            return
        if self._watch.weights and not self._ran:
            for name, weight in self._watch.model.named_parameters():
                self._add(name, weight)
        if self._watch.gradients and gradients:
            # The last layer comes first, as in `backward`, so that the first to differ is the nearest to the cause.
            parameters = list(self._watch.model.named_parameters())
            parameters.sort(key=lambda named: self._ran.get(named[0].rpartition(".")[0], -1))
            for name, weight in reversed(parameters):
                self._add(f"{name}.grad", weight.grad)

    def _add(self, name: str, tensor: torch.Tensor | None, *, is_optional: bool = False) -> None:
        import torch

        source = torch.empty(0, dtype=torch.uint8) if tensor is None else tensor.detach()
        if (dtype := DTYPES.get(str(source.dtype))) is None:
            raise ValueError(f"`{name}` is {source.dtype}, which safetensors cannot hold")
        copy = torch.empty(source.shape, dtype=source.dtype, device="cpu").copy_(source.to_dense())
        try:
            start = self._values.seek(0, os.SEEK_END)
            self._values.write((ctypes.c_char * copy.nbytes).from_address(copy.data_ptr()))
        except OSError as error:
            advice = "record fewer steps, or set TMPDIR to a folder with more room"
            raise OSError(f"cannot keep `{name}` in {tempfile.gettempdir()}: {error}; {advice}") from error
        suffix = f"@{self._step}" if self._step else ""
        while name + suffix in self._uses:
            self._uses[name + suffix] += 1
            name = f"{name}#{self._uses[name + suffix]}"
        self._uses[name + suffix] = 1
        place = range(start, start + copy.nbytes)
        self._entries[name + suffix] = _Entry(
            dtype, copy.shape, copy.element_size(), place, tensor is None, is_optional
        )

    def _write(self, path: Path) -> None:
        entries = self._entries.items()
        lists = {"tokenloom.order": list(self._entries)}
        if missing := [name for name, entry in entries if entry.is_missing]:
            lists["tokenloom.missing"] = missing
        if self._has_watched:
            lists["tokenloom.optional"] = [name for name, entry in entries if entry.is_optional]
        fields: dict[str, object] = {"__metadata__": {key: json.dumps(names) for key, names in lists.items()}}
        # The widest types come first, which aligns every tensor.
        layout = sorted(entries, key=lambda named: -named[1].value_bytes)
        end = 0
        for name, entry in layout:
            start, end = end, end + len(entry.place)
            fields[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [start, end]}
        header = json.dumps(fields).encode()
        header += b" " * (-len(header) % 8)

        with path.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for _, entry in layout:
                self._values.seek(entry.place.start)
                file.write(self._values.read(len(entry.place)))
            file.flush()
            os.fsync(file.fileno())


class _Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    value_bytes: int
    #: Where its bytes wait.
    place: range
    is_missing: bool
    #: Whether `diff` passes over it if the other file lacks it.
    is_optional: bool


class _Watch(NamedTuple):
    model: torch.nn.Module
    gradients: bool
    weights: bool
    remove_hooks: Callable[[], object]


def _tensors_in(output: object, place: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor that a file can hold, after its subscripts. The first of a tuple has none: it is the result."""
    import torch

    if isinstance(output, torch.Tensor):
        if str(output.dtype) in DTYPES and not (output.is_meta or output.is_nested):
            yield place, output
    elif isinstance(output, Mapping):
        for key, value in output.items():
            yield from _tensors_in(value, f"{place}[{key}]")
    elif dataclasses.is_dataclass(output):
        yield from _tensors_in({field.name: getattr(output, field.name) for field in dataclasses.fields(output)}, place)
    elif isinstance(output, tuple | list):
        for index, value in enumerate(output):
            yield from _tensors_in(value, f"{place}[{index}]" if index or place else "")
