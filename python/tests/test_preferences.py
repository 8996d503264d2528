"""Preference pairs and KTO's labels in Python, and DPO beside TRL's own trainer."""

import json
import math
import pickle
import sys

import numpy as np
import pytest
import torch
from support import EXAMPLES, run, rust_batches, write_records

from tokenloom import Loader
from tools.shell import ROOT

CHAT = {"chat": True, "chat_template": str(ROOT / "configs/chat.jinja")}
PAIRS = ROOT / "configs/pairs.jsonl"


@pytest.mark.parametrize("layout", ["padded", "packed"])
@pytest.mark.parametrize("tensors", ["torch", "numpy"])
def test_each_side_is_summed_where_rust_says_it_is(layout, tensors):
    settings = CHAT | {"pairs": True, "layout": layout, "max_length": 100, "batch_size": 3}
    batches, lines = list(Loader(PAIRS, tensors=tensors, **settings)), rust_batches(PAIRS, **settings)
    assert sum(len(batch.pairs) for batch in batches) == 4
    for batch, line in zip(batches, lines, strict=True):
        places = [[list(pair[side].values()) for side in ("chosen", "rejected")] for pair in line["pairs"]]
        assert pickle.loads(pickle.dumps(batch)).pairs.tolist() == places and batch.label is None

        def total(row, segment, line=line):
            slots = zip(line["targets"][row], line["segment_ids"][row], strict=True)
            return sum(target for target, own in slots if own == segment and target >= 0)

        values = batch.targets * 1.0
        values[batch.targets < 0] = math.nan
        assert np.transpose(batch.sum_pairs(values)).tolist() == [[total(*side) for side in pair] for pair in places]
        with pytest.raises(ValueError, match="shape"):
            batch.sum_pairs(values[:, 1:])


def test_labels_reach_the_batch_in_the_order_of_their_sums(tmp_path):
    records = [{"prompt": "Well?", "completion": "so" + " so" * n, "label": n % 3 == 0} for n in range(9)]
    data = write_records(tmp_path / "kto.jsonl", records)
    for layout in ("padded", "packed"):
        found = {}
        for batch in Loader(data, layout=layout, max_length=48, **CHAT):
            batch = batch.to("cpu")
            assert batch.label.dtype == torch.bool
            found |= zip(batch.sum_labelled(torch.ones_like(batch.targets)).tolist(), batch.label.tolist(), strict=True)
            with pytest.raises(ValueError, match="pairs=True"):
                batch.sum_pairs(batch.targets)
        assert found == {n + 2: n % 3 == 0 for n in range(9)}


@pytest.mark.usefixtures("outside_data")
def test_the_examples_first_loss_and_log_probabilities_are_trls(tmp_path):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
    from trl import DPOConfig, DPOTrainer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    records = []
    for *history, chosen, rejected in [
        ["Name a colour.", "Teal, like shallow water.", "No."],
        ["What is 6 times 7?", "42.", "And halved?", "That is 21.", "Seven, or maybe eight."],
        ["Say hello in French.", "Bonjour !", "Guten Tag."],
    ]:
        prompt = [{"role": ["user", "assistant"][turn % 2], "content": text} for turn, text in enumerate(history)]
        sides = {"chosen": chosen, "rejected": rejected}
        records.append({key: [*prompt, {"role": "assistant", "content": text}] for key, text in sides.items()})
    data = write_records(tmp_path / "pairs.jsonl", records)

    # Against itself, any model's first loss is ln 2, whatever the batch holds.
    model, reference = (AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32) for _ in range(2))
    reference.model.norm.weight.data *= 0.25
    reference.save_pretrained(tmp_path / "reference")
    settings = DPOConfig(tmp_path / "trl", use_cpu=True, bf16=False, gradient_checkpointing=False, report_to="none")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    trainer = DPOTrainer(
        model, reference, settings, train_dataset=Dataset.from_list(records), processing_class=tokenizer
    )
    inputs = trainer.data_collator(list(trainer.train_dataset))
    with torch.no_grad():
        loss = trainer.compute_loss(model, inputs).item()
    expected = sorted(torch.stack(trainer.compute_ref_log_probs(model, inputs), dim=1).tolist())
    assert abs(loss - math.log(2)) > 0.01

    for flags in (["--layout=padded", "--max-length=80", "--batch-size=3"], ["--layout=packed", "--max-length=240"]):
        output = run(sys.executable, EXAMPLES / "dpo.py", data, "--reference", tmp_path / "reference", *flags)
        (step,) = map(json.loads, output.splitlines())
        found = sorted(zip(step["chosen"], step["rejected"], strict=True))
        assert step["loss"] == pytest.approx(loss, abs=1e-4)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
