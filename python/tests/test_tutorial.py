"""`create_dataloader` beside the loader that it stands in for: tiktoken's ids in PyTorch's DataLoader."""

import json
from itertools import islice

import pytest
import tiktoken
import torch
from support import pairs, rust_batches
from torch.utils.data import DataLoader

from tokenloom import SAMPLE_TEXT, create_dataloader

TEXT = f"{SAMPLE_TEXT[:3000]}<|endoftext|> 你好 🙂\r\n{SAMPLE_TEXT[3000:4000]}"
SHAPE = {"batch_size": 8, "max_length": 16, "stride": 12}


def tutorial_loader(text, batch_size=4, max_length=256, stride=128, shuffle=True, drop_last=False, num_workers=0):
    ids = tiktoken.get_encoding("r50k_base").encode(text, allowed_special={"<|endoftext|>"})
    starts = range(0, len(ids) - max_length, stride)
    windows = [(torch.tensor(ids[at:][:max_length]), torch.tensor(ids[at + 1 :][:max_length])) for at in starts]
    return DataLoader(windows, batch_size, shuffle=shuffle, drop_last=drop_last, num_workers=num_workers)


def script(create, arguments, seed):
    """All that a script would see, whose dropout and second loader draw from the global generator too."""
    torch.manual_seed(seed)
    loader, validation = create(TEXT, **arguments), create(TEXT, 64, 16, 16, shuffle=False)
    seen = [len(loader), pairs([next(iter(loader))])]
    for _ in range(2):
        batches = iter(loader)
        seen.append(torch.rand(1).item())
        seen += [(type(batch), batch[0].dtype, pairs([batch]), torch.rand(1).item()) for batch in batches]
        seen.append(pairs(validation))
    return [*seen, torch.rand(1).item()]


@pytest.mark.parametrize(
    ("arguments", "seed"),
    [({}, 123), (SHAPE, 0), (SHAPE | {"shuffle": False}, 1), (SHAPE | {"drop_last": True, "num_workers": 2}, 2**40)],
)
def test_a_script_sees_what_it_saw_with_its_own_loader(arguments, seed):
    assert script(create_dataloader, arguments, seed) == script(tutorial_loader, arguments, seed)


def test_the_courses_printed_values(outside_data):
    text = (outside_data / "the-verdict.txt").read_text()
    printed = json.loads((outside_data / "tutorial_values.json").read_text())
    assert pairs(islice(create_dataloader(text, 1, 4, 1, shuffle=False), 2)) == pairs(printed["stride1_batches"])
    with pytest.warns(UserWarning, match="1,028 of 5,144 next-token pairs are never trained"):
        assert pairs(islice(create_dataloader(text, 8, 4, 5, shuffle=False), 1)) == pairs([printed["stride5_batch"]])


def test_a_seed_of_its_own_leaves_the_global_generator_alone():
    before, loader = torch.get_rng_state(), create_dataloader(TEXT, **SHAPE, seed=7)
    ours = [pairs(loader), pairs(loader)]
    assert torch.equal(before, torch.get_rng_state())
    theirs = tutorial_loader(TEXT, **SHAPE)
    torch.manual_seed(7)
    assert ours == [pairs(theirs), pairs(theirs)]


def test_a_drawn_order_resumes_at_every_step_along_with_the_generator():
    torch.manual_seed(5)
    loader, whole, saved = create_dataloader(TEXT, **SHAPE), [], []
    for _ in range(2):
        for batch in loader:
            whole += pairs([batch])
            saved.append((loader.state_dict(), torch.get_rng_state()))
    for step, (state, generator) in enumerate(saved, 1):
        resumed = create_dataloader(TEXT, **SHAPE)
        resumed.load_state_dict(state)
        torch.set_rng_state(generator)
        assert [batch for _ in range(resumed.epoch, 2) for batch in pairs(resumed)] == whole[step:]


def test_its_states_cross_to_rust_and_back(tmp_path):
    (text := tmp_path / "text.txt").write_text(SAMPLE_TEXT)
    state, loader = tmp_path / "state.json", create_dataloader(SAMPLE_TEXT, **SHAPE)
    rust_batches(text, **SHAPE, seed=9, steps=3, save_state=state)
    loader.load_state_dict(json.loads(state.read_text()))
    assert pairs(loader) + pairs(loader) == pairs(rust_batches(text, **SHAPE, seed=9, epochs=2))[3:]

    loader = create_dataloader(SAMPLE_TEXT, **SHAPE)
    next(batches := iter(loader))
    state.write_text(json.dumps(loader.state_dict()))
    order = {key: loader.state_dict()["fingerprint"][key] for key in ("order", "seed")}
    assert pairs(rust_batches(text, **SHAPE, **order, resume=state)) == pairs(batches)
