"""What `tokenloom.Recorder` takes from a watched model. tests/train/slips.rs holds it to Rust's."""

import copy
import dataclasses
import json
import sys
import tempfile

import pytest
import torch
from safetensors import safe_open
from support import run
from torch import nn
from torch.utils.checkpoint import checkpoint

from tokenloom import Recorder


@pytest.fixture
def saved(tmp_path):
    """The tensors in their order, and the other lists of names."""

    def read(recorder):
        recorder.save(tmp_path / "x")
        with safe_open(tmp_path / "x", "pt") as file:
            lists = {key.removeprefix("tokenloom."): json.loads(names) for key, names in file.metadata().items()}
            return {name: file.get_tensor(name) for name in lists.pop("order")}, lists

    return read


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.first, self.unused = (nn.Linear(2, 2, bias=False) for _ in range(3))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.last(self.relu(self.first(x))))


def test_it_is_there_without_loading_pytorch():
    run(sys.executable, "-c", "import sys; from tokenloom import *; Recorder(); assert 'torch' not in sys.modules")


def test_each_output_is_copied_before_the_next_module_changes_it(saved):
    model, recorder, x = Model(), Recorder(), torch.tensor([[1.0, 2.0], [-1.0, -2.0]])
    recorder.watch(model)
    output = model(x)
    tensors, lists = saved(recorder)
    assert list(tensors) == ["first", "relu", "last", "relu#2", "output"]
    assert lists == {"optional": ["relu", "relu#2", "output"]}
    assert tensors["first"].equal(x @ model.first.weight.T) and tensors["output"].equal(output)


@pytest.mark.parametrize("steps", [[2], range(2, 3), lambda step: step == 2])
def test_chosen_steps_have_weights_then_outputs_then_gradients_from_the_last_layer_back(saved, steps):
    model, recorder = Model(), Recorder(steps=steps)
    recorder.watch(model, gradients=True, weights=True)
    expected = "last.weight first.weight unused.weight first relu last relu#2 output loss"
    expected += " last.weight.grad first.weight.grad unused.weight.grad"
    for step in range(4):
        recorder.record("loss", loss := model(torch.ones(2)).sum())
        loss.backward()
        # Saving within a step changes nothing.
        tensors, lists = saved(recorder)
        assert list(tensors) == [f"{name}@2" for name in expected.split() if step >= 2]
        recorder.step()
    assert lists["missing"] == ["unused.weight.grad@2"]


@pytest.mark.parametrize("steps", [3, "0-3", iter([1])])
def test_steps_that_cannot_be_asked_are_refused(steps):
    with pytest.raises(TypeError, match=r"range\(3\)"):
        Recorder(steps=steps)


def test_tensors_are_found_in_tuples_dictionaries_and_dataclasses(saved):
    model, recorder, x = nn.ModuleDict({"lstm": nn.LSTM(2, 2), "same": nn.Identity()}), Recorder(), torch.ones(1, 2)
    recorder.watch(model)
    model["lstm"](x)
    model["same"]({"logits": x, "cache": None, "wide": x.to(torch.complex128), "more": [x]})
    model["same"](dataclasses.make_dataclass("Output", ["loss", "cache"])(x, None))
    tensors, lists = saved(recorder)
    assert list(tensors) == ["lstm", "lstm[1][0]", "lstm[1][1]", "same[logits]", "same[more][0]", "same[loss]"]
    assert lists["optional"] == list(tensors)[1:]


def test_a_number_is_refused():
    with pytest.raises(TypeError, match="`loss` is a float"):
        Recorder().record("loss", 1.5)


def test_only_the_watched_models_forward_pass_is_recorded(saved):
    model, recorder, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), Recorder(), torch.ones(2)
    recorder.watch(model)
    recorder.watch(model)
    copy.deepcopy(model)(x)
    checkpoint(model, x, use_reentrant=False).sum().backward()
    recorder.unwatch()
    model(x)
    assert list(saved(recorder)[0]) == ["0", "1", "output"]

    recorder.watch(model)
    del recorder
    assert not any(module._forward_hooks for module in model.modules())


def test_past_64_mib_the_values_wait_in_a_temporary_file(saved, tmp_path, monkeypatch):
    tensors = [torch.full([length], length % 7, dtype=torch.uint8) for length in (3, 64 << 20, 5)]
    recorder = Recorder()
    for tensor in tensors:
        recorder.record("x", tensor)
    assert all(found.equal(given) for found, given in zip(saved(recorder)[0].values(), tensors, strict=True))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    recorder = Recorder()
    recorder.record("small", tensors[0])
    with pytest.raises(OSError, match=r"cannot keep `large` in .*gone.*TMPDIR"):
        recorder.record("large", tensors[1])
    assert list(saved(recorder)[0]) == ["small"]
