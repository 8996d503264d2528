"""The library's warnings, as Python's."""

import json
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from tokenloom import _native

_told_of_tokenizers: set[str] = set()


def warn(*messages: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)


def of_reading(report: Mapping[str, Any]) -> None:
    warn(*_native.reading_warnings(json.dumps(report)))


def of_tokenizer(tokenizer: _native.Tokenizer | None) -> None:
    """Tells once of each that is slow."""
    if tokenizer and (message := tokenizer.warning()) and message not in _told_of_tokenizers:
        _told_of_tokenizers.add(message)
        warn(message)


def of_chat_format(job: Mapping[str, Any]) -> None:
    if job["chat"]:
        warn(*_native.chat_warnings(json.dumps(job)))
