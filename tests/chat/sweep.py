"""What transformers makes of a few kinds of conversation, under every template at hand.

`DATA` is the folder of outside data. One JSON line is printed for each template. Every text, argument and
reasoning of a conversation is a word that stands nowhere else.
"""

import json
import re
import sys
from collections.abc import Iterator
from datetime import date
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _normalize_chat_messages, render_jinja_template

Json = dict[str, Any]

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PLACE = {"type": "object", "properties": {"place": {"type": "string", "description": "Where"}}, "required": ["place"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": PLACE}}
    for name in ("tide", "wind")
]
SCHEMA = {
    "place": {"type": "string", "enum": ["é", "<b>"], "default": "é", "description": 'It\'s "here",\nor\u00a0near'},
    "days": {"type": "array", "items": {"type": "integer", "minimum": 1}, "description": "When"},
    "rows": {"type": "array", "items": {"type": "object", "properties": {"on": {"type": "boolean"}}}},
    "within": {"type": "number", "default": 0.5, "nullable": True, "description": "How near"},
    "more": {"type": "object", "properties": {"items": {"type": "string"}}, "required": ["items"]},
    "either": {"type": ["string", "null"], "anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    "list": {"type": "array", "description": "Anything"},
}
ARGUMENTS = {"days": [1, 2], "rows": [{"on": True}], "within": 1e-7, "more": {"items": "<é'\">"}, "either": None}
WORDS = (f"w{number}w" for number in count(100))
IDS = (f"id{number:07}" for number in count())


def said(role: str, **more: Any) -> Json:
    return {"role": role, "content": next(WORDS), **more}


def exchange(*, thinks: bool = False) -> list[Json]:
    return [said("user"), said("assistant", **({"reasoning_content": next(WORDS)} if thinks else {}))]


def calls(*names: str, ids: bool = True, **more: Any) -> list[Json]:
    """An answer that calls these tools, and their results."""
    made = [{"type": "function", "function": {"name": name, "arguments": {"place": next(WORDS)}}} for name in names]
    results = [said("tool") for _ in names]
    for call, result, name in zip(made, results, names, strict=True) if ids else []:
        call["id"] = next(IDS)
        result |= {"tool_call_id": call["id"], "name": name}
    return [{"role": "assistant", "content": "", "tool_calls": made, **more}, *results]


def conversations() -> Iterator[tuple[str, Json]]:
    def tools(*messages: Json) -> Json:
        return {"messages": [said("user"), *messages], "tools": TOOLS}

    def thought() -> Json:
        return {"reasoning_content": next(WORDS)}

    inline = {"role": "assistant", "content": f"<think>\n{next(WORDS)}\n</think>\n\n{next(WORDS)}"}
    yield "plain", {"messages": exchange()}
    yield "turns", {"messages": [said("system"), *exchange(), *exchange(), *exchange()]}
    yield "reasoning", {"messages": exchange(thinks=True)}
    yield "reasoning turns", {"messages": [*exchange(thinks=True), *exchange(thinks=True)]}
    yield "inline reasoning", {"messages": [*exchange(), said("user"), inline]}
    for thinks in (True, False):
        variables = {"chat_template_kwargs": {"enable_thinking": thinks}}
        yield f"enable_thinking={thinks}", {"messages": [*exchange(), *exchange(thinks=thinks)], **variables}
    in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in exchange()]
    yield "parts", {"messages": in_parts}
    yield "call", tools(*calls("tide"), said("assistant"))
    yield "last call", tools(calls("tide")[0])
    yield "bare call", tools(*calls("tide", ids=False, content=None), said("assistant"))
    yield "parallel calls", tools(*calls("tide", "wind"), said("assistant"))
    yield "call with text", tools(*calls("tide", content=next(WORDS)), said("assistant"))
    yield "call with reasoning", tools(*calls("tide", **thought()), said("assistant", **thought()))
    answer, result = calls("tide")
    answer["tool_calls"][0]["function"]["arguments"] |= ARGUMENTS
    for name, properties in [("few", dict(list(SCHEMA.items())[:2])), ("many", SCHEMA)]:
        function = {"name": "tide", "description": "Two\nlines", "parameters": PLACE | {"properties": properties}}
        record = tools(answer, result, said("assistant")) | {"tools": [{"type": "function", "function": function}]}
        yield f"call of {name} types", record
    yield "call turns", tools(*calls("tide"), said("assistant"), said("user"), *calls("wind"), said("assistant"))


def rendered(source: str, messages: list[Json], **settings: Any) -> tuple[str | None, list[str] | None]:
    """The text, and what lies between generation tags."""
    try:
        chats = [_normalize_chat_messages(messages)]
        [text], tagged = render_jinja_template(chats, chat_template=source, **TOKENS, **settings)
    except Exception:
        return None, None
    return text, [text[start:end] for start, end in tagged[0]] if tagged else None


def without_clock(source: str) -> str:
    """The two sides render at different moments."""
    return re.sub(r"""strftime_now\((["'])(.*?)\1\)""", lambda call: repr(date(2026, 1, 2).strftime(call[2])), source)


def as_text(message: Json) -> Json:
    """With its parts joined and its arguments as JSON, for a template that takes nothing else."""
    message = json.loads(json.dumps(message))
    if isinstance(message["content"], list):
        message["content"] = "".join(part["text"] for part in message["content"])
    for call in message.get("tool_calls", []):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return message


def case(source: str, kind: str, record: Json) -> Json:
    messages, tools = record["messages"], record.get("tools")
    render = partial(rendered, source, tools=tools, **record.get("chat_template_kwargs", {}))
    text, tagged = render(messages, return_assistant_tokens_mask="endgeneration" in source)
    converted = render([*map(as_text, messages)])[0]
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    prompts = [render(messages[:at], add_generation_prompt=True)[0] for at in answers]
    return {"kind": kind, "record": record, "text": text, "converted": converted, "tagged": tagged, "prompts": prompts}


if __name__ == "__main__":
    data, trl, records = Path(sys.argv[1]), find_spec("trl"), list(conversations())
    assert trl is not None
    for folder in [data / "chat_templates", data / "more_templates", Path(str(trl.origin)).parent / "chat_templates"]:
        for path in sorted(folder.glob("*.jinja")):
            source = without_clock(path.read_text(encoding="utf-8"))
            cases = [case(source, kind, record) for kind, record in records]
            print(json.dumps({"name": path.stem, "source": source, "cases": cases}))
