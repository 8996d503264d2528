"""Packed rows in real transformers models have the loss that their documents have alone."""

import json
import sys

import pytest
import torch
from support import EXAMPLES, run, write_records
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tokenloom import Loader, Store
from tokenloom.hf import model_arguments

DOCUMENTS = [
    torch.randint(64, (size,), generator=torch.Generator().manual_seed(size)) for size in (9, 5, 2, 1, 12, 7, 3)
]
SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def tiny_model(kind, attention):
    torch.manual_seed(0)
    # Large weights, so that attending to another document shows in the loss.
    config = AutoConfig.for_model(
        kind, **SIZES, intermediate_size=32, initializer_range=0.5, bos_token_id=0, eos_token_id=0
    )
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def only_batch(**settings):
    (batch,) = Loader(Store.from_documents(DOCUMENTS), max_length=16, batch_size=99, **settings)
    return batch


@torch.no_grad()
def unpacked_loss(model, examples):
    """The mean over all targets, with each pair of ids and labels in a call of its own."""
    counts = [int(labels[1:].ne(-100).sum()) for _, labels in examples]
    losses = [model(ids[None], labels=labels[None]).loss.item() for ids, labels in examples]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True) if count) / sum(counts)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_loss_is_that_of_the_documents_alone(kind, attention):
    model = tiny_model(kind, attention)
    expected = pytest.approx(unpacked_loss(model, [(ids, ids) for ids in DOCUMENTS]), rel=1e-5)
    packed = only_batch(layout="packed", packing="best-fit")
    for batch in (packed, only_batch(layout="padded")):
        for mask in (None, model.dtype):
            assert model(**model_arguments(batch, mask=mask)).loss.item() == expected

    arguments = model_arguments(packed)
    for mistake in ({"labels": packed.targets}, {"attention_mask": packed.segment_ids.ne(0)}, {"position_ids": None}):
        assert model(**arguments | mistake).loss.item() != expected


def test_windows_have_the_loss_of_all_their_targets_but_the_last():
    model, batch = tiny_model("llama", "sdpa"), only_batch(stride=5)
    output = model(**model_arguments(batch))
    expected = torch.nn.functional.cross_entropy(output.logits[:, :-1].transpose(1, 2), batch.targets[:, :-1])
    assert output.loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_positions_that_do_not_show_the_documents_need_a_mask():
    model, batch = tiny_model("llama", "sdpa"), only_batch(layout="packed", packing="best-fit", position_ids="continue")
    with pytest.raises(ValueError, match=r"mask=model\.dtype"):
        model_arguments(batch)
    # Rotary positions are relative, so where a document's count starts makes no difference.
    expected = unpacked_loss(model, [(ids, ids) for ids in DOCUMENTS])
    assert model(**model_arguments(batch, mask=model.dtype)).loss.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.usefixtures("outside_data")
def test_the_trainers_first_loss_on_packed_chats_is_the_unpacked_one(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    turns = [
        ["Name a colour.", "Teal, like shallow water."],
        ["What is 6 times 7?", "42.", "And halved?", "That is 21."],
        ["Say hello in French.", "Bonjour !"],
        ["Which is heavier, lead or tin?", "Lead is much denser."],
    ]
    roles = ["system", *["user", "assistant"] * 2]
    chats = [[{"role": r, "content": c} for r, c in zip(roles, ["Be brief.", *texts], strict=False)] for texts in turns]
    data = write_records(tmp_path / "chats.jsonl", ({"messages": chat} for chat in chats))
    (batch,) = Loader(data, tokenizer=f"hf:{name}", chat=True, layout="packed", max_length=96, batch_size=2)
    assert batch.segment_ids.amax(dim=1).tolist() == [2, 2]

    flags = ["--max-length=96", "--batch-size=2", "--steps=1", "--out", tmp_path / "tuned"]
    output = run(sys.executable, EXAMPLES / "finetune_chat.py", data, *flags)
    (first_loss,) = json.loads(output.splitlines()[-1])["losses"]

    tokenizer, examples = PreTrainedTokenizerFast.from_pretrained(name), []
    for chat in chats:
        ids = torch.tensor(tokenizer.apply_chat_template(chat)["input_ids"])
        labels = torch.full_like(ids, -100)
        for turn in range(2, len(chat), 2):
            start = len(tokenizer.apply_chat_template(chat[:turn], add_generation_prompt=True)["input_ids"])
            end = ids.tolist().index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
        examples.append((ids, labels))
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert first_loss == pytest.approx(unpacked_loss(model, examples), rel=1e-5)
