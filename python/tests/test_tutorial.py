"""`create_dataloader` beside the loader that it stands in for: tiktoken's ids in PyTorch's DataLoader."""

import json
import pickle
from itertools import islice

import pytest
import tiktoken
import torch
from support import pairs, rust_batches
from torch.utils.data import DataLoader, random_split

from tokenloom import SAMPLE_TEXT, GPTDatasetV1, Tokenizer, create_dataloader, create_dataloader_v1

TEXT = f"{SAMPLE_TEXT[:3000]}<|endoftext|> 你好 🙂\r\n{SAMPLE_TEXT[3000:4000]}"
SHAPE = {"batch_size": 8, "max_length": 16, "stride": 12}


def tutorial_loader(text, batch_size=4, max_length=256, stride=128, shuffle=True, drop_last=False, **others):
    ids = tiktoken.get_encoding("r50k_base").encode(text, allowed_special={"<|endoftext|>"})
    starts = range(0, len(ids) - max_length, stride)
    windows = [(torch.tensor(ids[at:][:max_length]), torch.tensor(ids[at + 1 :][:max_length])) for at in starts]
    return DataLoader(windows, batch_size, shuffle=shuffle, drop_last=drop_last, **others)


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


def script_with_generator(create, arguments):
    """One generator splits, shuffles and is drawn from, and epochs are left early and nested, as the course does."""
    generator, before = torch.Generator().manual_seed(3), torch.get_rng_state()
    random_split(range(9), [4, 5], generator)
    loader = create(TEXT, **arguments, generator=generator)

    def draw():
        return torch.rand(1, generator=generator).item()

    seen = [len(loader), pairs([next(iter(loader))])]
    for _ in range(3):
        batches = iter(loader)
        seen.append(draw())
        for number, batch in enumerate(batches):
            seen += [pairs([batch]), draw()]
            if number == 1:
                seen += [pairs(islice(loader, 2)), pairs(loader)]
    return [*seen, draw(), torch.equal(before, torch.get_rng_state())]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": False},
        {"drop_last": True},
        {"batch_size": 1},
        {"num_workers": 1},
        {"batch_size": 99, "num_workers": 1},
    ],
)
def test_a_generator_is_drawn_from_as_a_dataloader_draws(arguments):
    ours, theirs = (script_with_generator(create, SHAPE | arguments) for create in (create_dataloader, tutorial_loader))
    assert ours == theirs


@pytest.mark.parametrize("arguments", [{}, {"drop_last": True}, {"num_workers": 2}, {"shuffle": False}])
def test_a_generators_order_resumes_at_every_step(arguments):
    def create(generator):
        return create_dataloader(TEXT, **SHAPE, **arguments, generator=generator)

    generator = torch.Generator().manual_seed(5)
    loader, whole = create(generator), []
    saved = [(0, loader.state_dict(), generator.get_state())]
    for _ in range(3):
        for batch in loader:
            whole += pairs([batch])
            saved.append((len(whole), loader.state_dict(), generator.get_state()))
        saved.append((len(whole), loader.state_dict(), generator.get_state()))
    for step, state, drawn in saved:
        resumed = create(restored := torch.Generator().set_state(drawn))
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert [batch for _ in range(resumed.epoch, 3) for batch in pairs(resumed)] == whole[step:]
        assert torch.equal(restored.get_state(), generator.get_state())
    assert pairs(pickle.loads(pickle.dumps(loader))) == pairs(loader)


def test_a_generator_refuses_what_it_cannot_follow():
    loader = create_dataloader(TEXT, **SHAPE, generator=torch.Generator())
    next(iter(loader))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="damaged"):
        loader.load_state_dict(state | {"permutation": {"generator": "AAAA"}})
    assert loader.state_dict() == state
    with pytest.raises(ValueError, match="another job"):
        create_dataloader(TEXT, **SHAPE).load_state_dict(state)
    with pytest.raises(ValueError, match="only one"):
        create_dataloader(TEXT, seed=1, generator=torch.Generator())
    with pytest.raises(TypeError, match=r"torch\.Generator"):
        create_dataloader(TEXT, generator=7)


def test_the_courses_function_has_its_names_and_drops_a_short_batch():
    ours, theirs = create_dataloader_v1(txt=TEXT, **SHAPE), tutorial_loader(TEXT, **SHAPE, drop_last=True)
    assert len(ours) == len(theirs) == len(create_dataloader(TEXT, **SHAPE)) - 1
    assert (ours.batch_size, ours.drop_last, ours.num_workers) == (8, True, 0)
    assert pairs(ours.dataset) == pairs(theirs.dataset)


@pytest.mark.parametrize("tokenizer", [lambda: tiktoken.get_encoding("r50k_base"), Tokenizer])
def test_the_courses_dataset_serves_pytorchs_own_tools(tokenizer):
    ours = GPTDatasetV1(txt=TEXT, tokenizer=tokenizer(), max_length=16, stride=12)
    theirs = tutorial_loader(TEXT, **SHAPE).dataset
    assert pairs(ours) == pairs(zip(ours.input_ids, ours.target_ids, strict=True)) == pairs(theirs)
    assert pairs([ours[-1], ours[torch.tensor(2)]]) == pairs([theirs[-1], theirs[2]])
    assert ours[0][0].dtype == torch.int64

    def served(dataset):
        torch.manual_seed(1)
        return pairs(DataLoader(random_split(dataset, [0.8, 0.2])[0], 4, shuffle=True))

    assert served(pickle.loads(pickle.dumps(ours))) == served(theirs)
    with pytest.raises(IndexError):
        ours[len(ours)]
    with pytest.raises(ValueError, match="needs 17"):
        GPTDatasetV1("Too short.", tokenizer(), 16, 1)


def test_a_tokenizer_takes_tiktokens_arguments():
    ours, theirs = Tokenizer(), tiktoken.get_encoding("r50k_base")
    for allowed in ({"<|endoftext|>"}, "all"):
        assert ours.encode(TEXT, allowed_special=allowed) == theirs.encode(TEXT, allowed_special=allowed)
    with pytest.raises(ValueError, match="endoftext"):
        ours.encode(TEXT, allowed_special={"<|other|>"})
    ids = ours.encode("织布的人")[1:-1]
    assert ours.decode(ids, errors="backslashreplace") == theirs.decode(ids, "backslashreplace") == r"\xbb\x87布的"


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
