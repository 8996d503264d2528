"""What transformers makes of chat records. It shares no logic with tokenloom.

`cases DATA OUT` saves a tokenizer in OUT and prints one JSON line a case. `loss ROWS RECORDS CODE` prints
SmolLM2's loss on tokenloom's packed rows, as CODE takes it, and on the same conversations one by one.
"""

import json
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer, PreTrainedTokenizerFast

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Json = dict[str, Any]

CHATML = r"<\|im_start\|>assistant\n(.*?<\|im_end\|>)"
GEMMA = r"<start_of_turn>model\n(.*?<end_of_turn>)"
GLM = r"<\|assistant\|>(.*?<\|(?:user|observation)\|>)"
LLAMA = r"<\|start_header_id\|>assistant<\|end_header_id\|>\n\n(.*?<\|eot_id\|>)"
# What an answer looks like in each template, as its source shows.
ANSWERS = {
    "chatglm3": GLM,
    "deepseekv3": "(?:<｜Assistant｜>|<｜tool▁outputs▁end｜>)(.*?<｜end▁of▁sentence｜>)",
    "gemma": GEMMA,
    "gemma3": GEMMA,
    "glm4moe": GLM,
    "llama3": LLAMA,
    "llama3_1": LLAMA,
    "mistral_instruct": r"\[/INST\]\n(.*?<\|endoftext\|>)",
    "phi3_5": r"<\|assistant\|>\n(.*?<\|end\|>)",
    "qwen2_5": CHATML,
    "qwen3": CHATML,
    "qwen3_training": CHATML,
}
TAKE_PARTS = ("gemma3", "glm4moe")
# ChatGLM3's special tokens follow its 64,789 pieces, and are in no file.
GLM_PREFIX, GLM_EOS, GLM_ROLES = [64790, 64792], 2, {"system": 64794, "user": 64795, "assistant": 64796, "tool": 64797}
# The parts of Python that templates lean on.
PYTHON = """{% for m in messages %}
  {{ m.content | trim }}|{{ m.content.strip() }}|{{ m.content.rstrip() }}|{{ m.content.split(' ')[-1] }}
  {{ m.content is sequence }} {{ m.content | tojson(ensure_ascii=true) }} {{ m.content[:3] }} {{ m.get('name') }}
{% endfor %}
{{ tools | string }}
{{ tools is iterable }} {{ tools | tojson }} {{ tools | tojson(indent=2, sort_keys=true) }}
{{ tools | tojson(separators=(',', ':')) }} {{ strftime_now('%Y') | length }} {{ documents }}
"""


def made_up() -> Iterator[Json]:
    def turns(*texts: Any) -> list[Json]:
        return [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(texts)]

    schema = {"z": [1e-7, 2.5, 1e22, 3.0, -4, None, True], "a": {}, "é": [], "<&>": 'a"\\\n\x7f🙂'}
    tools = [{"type": "function", "function": {"name": "weigh", "parameters": schema}}]
    call = {"type": "function", "function": {"name": "weigh", "arguments": {"what": "茶", "grams": 1.5}}}
    calling = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": 'It is "1".'}]
    yield {"messages": [{"role": "system", "content": "Be brief."}, *turns("Hi", "Hello", "And?", "That is all.")]}
    yield {"messages": turns(" \x1f padded\u00a0\n", "\n\n 🙂 answer \x1c", "a\r\nb", "{{ x }} {% y %}")}
    yield {"messages": turns("Why?", "<think>\nBecause.\n</think>\n\nSo.")}
    yield {"messages": turns([{"type": "text", "text": "one "}, {"type": "text", "text": "two"}], "Three")}
    yield {"messages": [*turns("Weigh it."), *calling, {"role": "assistant", "content": "One."}], "tools": tools}


def records(path: Path) -> list[Json]:
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n") if line]


def openai(record: Json) -> tuple[list[Json], list[Json] | None]:
    if "messages" in record:
        return record["messages"], record.get("tools")
    if "instruction" in record:
        question = "\n\n".join(filter(None, [record["instruction"], record["input"]]))
        return [{"role": "user", "content": question}, {"role": "assistant", "content": record["output"]}], None
    messages: list[Json] = []
    for turn in record["conversations"]:
        if turn["from"] == "function_call":
            call = {"type": "function", "function": json.loads(turn["value"])}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        else:
            role = {"human": "user", "gpt": "assistant", "observation": "tool"}[turn["from"]]
            messages.append({"role": role, "content": turn["value"]})
    tools = [{"type": "function", "function": tool} for tool in json.loads(record.get("tools") or "[]")]
    return messages, tools or None


def marked(tokenizer: Any, text: str, answer: str) -> tuple[list[int], list[bool]]:
    spans = [found.span(1) for found in re.finditer(answer, text, re.DOTALL)]
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    counts = [any(start < b and end > a for a, b in spans) for start, end in encoded["offset_mapping"]]
    return encoded["input_ids"], counts


def chatglm3(pieces: Any, messages: list[Json]) -> list[int]:
    """The model's own builder, which encodes role, line break and text apart."""
    turns = ([GLM_ROLES[m["role"]], *pieces.encode("\n"), *pieces.encode(m["content"])] for m in messages)
    ending = [GLM_EOS] if messages[-1]["role"] == "assistant" else []
    return [*GLM_PREFIX, *(token for turn in turns for token in turn), *ending]


def as_taken_by(template: str, message: Json) -> Json:
    """Most templates take no text parts, and DeepSeek's takes a call's arguments only as JSON text."""
    message = json.loads(json.dumps(message))
    if isinstance(message["content"], list) and template not in TAKE_PARTS:
        message["content"] = "".join(part["text"] for part in message["content"])
    for call in message.get("tool_calls", []) if template == "deepseekv3" else []:
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return message


def rendered(tokenizer: Any, record: Json, name: str = "", **settings: Any) -> str | None:
    messages, tools = openai(record)
    messages = [as_taken_by(name, message) for message in messages]
    try:
        return str(tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **settings))
    except Exception:
        return None


def cases(data: Path, out: Path) -> Iterator[Json]:
    # AutoTokenizer puts GPT-2's split in place of the file's own, and saves a file that says so.
    tokenizer, auto = PreTrainedTokenizerFast.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    auto.save_pretrained(out / "auto")
    pieces = SentencePieceProcessor(str(data / "tokenizers/chatglm3-6b/tokenizer.model"))
    real = [record for path in sorted((data / "chat").iterdir()) for record in records(path)]
    for record in real:
        messages, tools = openai(record)
        ids = tokenizer.apply_chat_template(messages, tools=tools)["input_ids"]
        counts = marked(tokenizer, str(rendered(tokenizer, record)), CHATML)[1]
        calls = any("tool_calls" in message for message in messages)
        case = {"record": record, "ids": ids, "loss": counts, "chatglm3": None if calls else chatglm3(pieces, messages)}
        yield case | {"auto": auto.apply_chat_template(messages, tools=tools)["input_ids"]}

    sources = {name: (data / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8") for name in ANSWERS}
    markers = re.findall(r"<[|｜][\w▁]+[|｜]>|<\w+_of_turn>", "".join(sources.values()))
    tokenizer.add_tokens(sorted(set(markers)), special_tokens=True)
    tokenizer.eos_token = "<|endoftext|>"
    tokenizer.save_pretrained(out)
    # The records are dealt out among the templates, so that each is rendered by one.
    for share, (name, source) in enumerate([*sources.items(), ("python", PYTHON)]):
        for variables in [{}, {"enable_thinking": False}][: 1 + ("enable_thinking" in source)]:
            for record in [*made_up(), *real[share :: len(sources) + 1]]:
                render = partial(rendered, tokenizer, record, name, chat_template=source, **variables)
                text, prompt = render(), render(add_generation_prompt=True)
                case = {"name": name, "template": source, "variables": variables, "record": record}
                if text is not None and name in ANSWERS:
                    answer = ANSWERS[name]
                    if variables:
                        answer = answer.replace("(.*?", r"(?:<think>\n\n</think>\n\n|\n<think></think>)?(.*?")
                    ending = "<|observation|>" if "tool_calls" in openai(record)[0][-1] else "<|user|>"
                    case["ids"], case["loss"] = marked(tokenizer, text + ending * (ANSWERS[name] == GLM), answer)
                yield case | {"text": text, "prompt": prompt}


def loss(rows: Path, conversations: Path, code: Path) -> Iterator[Json]:
    import torch
    from transformers import AutoModelForCausalLM

    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    torch.set_grad_enabled(False)

    def packed(*, kept_apart: bool) -> tuple[float, int]:
        total, count = 0.0, 0
        for batch in records(rows):
            names: Json = {key: torch.tensor(batch[key]) for key in ("inputs", "targets", "position_ids")}
            names |= {"model": model, "F": torch.nn.functional, "loss_tokens": batch["loss_tokens"]}
            names |= {} if kept_apart else {"position_ids": None}
            exec(code.read_text(encoding="utf-8"), names)
            total += names["loss"].item() * batch["loss_tokens"]
            count += batch["loss_tokens"]
        return total / count, count

    total, count = 0.0, 0
    for record in records(conversations):
        ids, counts = (torch.tensor([row]) for row in marked(tokenizer, str(rendered(tokenizer, record)), CHATML))
        total += model(ids, labels=ids.where(counts, -100)).loss.item() * int(counts.sum())
        count += int(counts.sum())
    yield {"alone": (total / count, count), "packed": packed(kept_apart=True), "leaking": packed(kept_apart=False)}


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[2:]]
    for line in cases(*paths) if sys.argv[1] == "cases" else loss(*paths):
        print(json.dumps(line))
