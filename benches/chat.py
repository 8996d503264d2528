"""Conversations and preference pairs to ids and masks. Run as a module, it is the peers' side of those races."""

import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benches import stores
from benches.measure import Sample, race, require_agreement, run, self_timed
from benches.peers import timed
from benches.report import Figure, number, speedup
from benches.workbench import Workbench

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS = 10_000
# transformers is fastest on lists of conversations, which it tokenizes on every core.
PEER_BATCH = 1000
# transformers gives masks only for a template with generation tags, so it gets the model's with those put in.
STOCK_TURN = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
TAGGED_TURN = (
    "{% if message['role'] == 'assistant' %}{{ '<|im_start|>assistant\n' }}{% generation %}"
    "{{ message['content'] + '<|im_end|>' }}{% endgeneration %}{{ '\n' }}{% else %}" + STOCK_TURN + "{% endif %}"
)


def _records(bench: Workbench, name: str, lengths: list[int]) -> Path:
    """Conversations of so many messages each, which are the first corpus's paragraphs."""
    with bench.corpora[0].open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines.readlines(30_000_000) if line.strip()]
    paragraphs = cycle([part.strip()[:2000] for text in texts for part in text.split("\n\n") if part.strip()])
    with (bench.scratch / name).open("w", encoding="utf-8") as file:
        for count in lengths:
            roles = islice(cycle(["user", "assistant"]), count)
            messages = [{"role": role, "content": next(paragraphs)} for role in roles]
            print(json.dumps({"messages": messages}, ensure_ascii=False), file=file)
    return bench.scratch / name


def _prepare(bench: Workbench, records: Path, *flags: str, watch_memory: bool = False) -> Sample:
    out = bench.scratch / "chat.store"
    command = [bench.tokenloom, "prepare", records, "--chat", "--tokenizer", f"hf:{MODEL}", "--out", out, *flags]
    sample = run(command, watch_memory=watch_memory)
    if not watch_memory:
        ids = stores.read_ids(out)
        marks = np.unpackbits(np.fromfile(out / "00000.loss", np.uint8), count=len(ids), bitorder="little")
        sample["output"] = [zlib.crc32(ids.tobytes()), zlib.crc32(marks.tobytes())]
    shutil.rmtree(out)
    return sample


def chat(bench: Workbench) -> Iterator[Figure]:
    """Our whole process, against transformers once it has loaded."""
    records = _records(bench, "chat.jsonl", list(islice(cycle([2, 2, 4, 6, 12]), bench.scaled(CONVERSATIONS))))
    peer = partial(self_timed, [sys.executable, "-P", "-m", "benches.chat", "transformers", records])
    results = race({"tokenloom": partial(_prepare, bench, records), "apply_chat_template": peer}, bench.rounds)
    require_agreement(*results)
    yield speedup("chat records to ids and masks", 10, *results, note=f"{number(records.stat().st_size / 1e6)} MB")

    long = _records(bench, "long.jsonl", [1000])
    [ours] = race({"tokenloom": partial(_prepare, bench, long)}, bench.rounds)
    yield Figure(
        "a conversation of 500 turns", ours["seconds"], " s", "<", 0.5, "500 answers; the whole process", [ours]
    )

    contenders = {}
    for copies in (4, 32):
        with (bench.scratch / f"chat-{copies}.jsonl").open("wb") as file:
            file.writelines([records.read_bytes()] * copies)
        name = f"{number(copies * records.stat().st_size / 1e6)} MB of records"
        contenders[name] = partial(_prepare, bench, Path(file.name), watch_memory=True)
    small, large = race(contenders, bench.rounds)
    detail = ", ".join(f"{number(series['private_mb'])} MB for {series.name}" for series in (small, large))
    growth = large["private_mb"] / small["private_mb"]
    yield Figure("chat, memory at 8 times the records", growth, "x", "<", 1.25, detail, [small, large])
    for copies in (4, 32):
        (bench.scratch / f"chat-{copies}.jsonl").unlink()


def pairs(bench: Workbench) -> Iterator[Figure]:
    """Our whole process, against `DPOTrainer`'s preparation of a data set that it has loaded."""
    chats = _records(bench, "sides.jsonl", list(islice(cycle([3, 3, 5, 7]), bench.scaled(CONVERSATIONS))))
    with chats.open(encoding="utf-8") as lines, (bench.scratch / "pairs.jsonl").open("w", encoding="utf-8") as file:
        for *prompt, chosen, last in (json.loads(line)["messages"] for line in lines):
            rejected = {"role": "assistant", "content": f"No. {last['content']}"}
            print(
                json.dumps({"prompt": prompt, "chosen": [chosen], "rejected": [rejected]}, ensure_ascii=False),
                file=file,
            )
    records = Path(file.name)
    peer = partial(self_timed, [sys.executable, "-P", "-m", "benches.chat", "trl", records])
    results = race({"tokenloom": partial(_prepare, bench, records, "--pairs"), "TRL": peer}, bench.rounds)
    require_agreement(*results)
    yield speedup("preference pairs to ids and masks", 10, *results, note=f"{number(records.stat().st_size / 1e6)} MB")


def _checksums(ids: list[int], marks: list[int]) -> list[int]:
    return [zlib.crc32(np.array(ids, np.uint16).tobytes()), zlib.crc32(np.array(marks, np.uint8).tobytes())]


def _trl(records: Path) -> dict[str, Any]:
    import datasets
    from transformers import PreTrainedTokenizerFast
    from trl import DPOConfig, DPOTrainer

    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    with records.open(encoding="utf-8") as lines:
        dataset = datasets.Dataset.from_list([json.loads(line) for line in lines])
    settings = DPOConfig(use_cpu=True, bf16=False, max_length=None, dataset_num_proc=len(os.sched_getaffinity(0)))
    # The method needs nothing of a trainer but its tokenizer, so no model is loaded.
    trainer: Any = SimpleNamespace(_tokenizer=tokenizer)
    prepared, report = timed(lambda: DPOTrainer._prepare_dataset(trainer, dataset, tokenizer, settings, "train"))
    sides = [(pair["prompt_ids"], pair[side]) for pair in prepared for side in ("chosen_ids", "rejected_ids")]
    ids = [value for prompt, answer in sides for value in prompt + answer]
    marks = [value for prompt, answer in sides for value in [0] * len(prompt) + [1] * len(answer)]
    return report | {"output": _checksums(ids, marks)}


def _transformers(records: Path) -> dict[str, Any]:
    from transformers import PreTrainedTokenizerFast

    tokenizer: Any = PreTrainedTokenizerFast.from_pretrained(MODEL)
    template = tokenizer.chat_template.replace(STOCK_TURN, TAGGED_TURN)

    def work() -> list[Any]:
        batches = []
        with records.open(encoding="utf-8") as lines:
            while some := [json.loads(line)["messages"] for line in islice(lines, PEER_BATCH)]:
                encoded = tokenizer.apply_chat_template(some, chat_template=template, return_assistant_tokens_mask=True)
                batches.append((encoded["input_ids"], encoded["assistant_masks"]))
        return batches

    batches, report = timed(work)
    columns = ([value for batch in batches for row in batch[column] for value in row] for column in (0, 1))
    return report | {"output": _checksums(*columns)}


JOBS: dict[str, Callable[[Workbench], Iterator[Figure]]] = {"chat": chat, "pairs": pairs}

if __name__ == "__main__":
    print(json.dumps({"transformers": _transformers, "trl": _trl}[sys.argv[1]](Path(sys.argv[2]))))
