"""Warnings of what a job leaves out, since nothing is dropped without a word."""

import json
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from tokenloom import _native


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def of_reading(report: Mapping[str, Any]) -> None:
    if report["skipped"]:
        warn(f"bad records skipped: {report['skipped']:,}, starting with {report['first_skipped'][0]}")


def of_coverage(coverage: Mapping[str, Any]) -> None:
    if coverage["skipped_pairs"]:
        warn(
            f"the stride is longer than max_length, so {coverage['untrained_pairs']:,} of {coverage['pairs']:,} "
            "next-token pairs are never trained"
        )
    if coverage["overlong_documents"] and coverage["lost_tokens"]:
        cost = f"{coverage['lost_tokens']:,} of {coverage['tokens']:,} tokens"
        if loss := coverage.get("loss"):
            cost = f"{loss['lost_loss_tokens']:,} of {loss['loss_tokens']:,} loss tokens"
        warn(f"{coverage['overlong_documents']:,} documents are longer than a row, and `overlong` loses {cost}")


def of_chat_format(job: Mapping[str, Any]) -> None:
    for warning in _native.chat_warnings(json.dumps(job)) if job["chat"] else ():
        warn(warning)


def of_chat_layout(layout: str, packing: str | None) -> None:
    if layout not in ("padded", "packed"):
        warn(f"the {layout} layout cuts conversations, and lets each see those before it")
    elif packing == "cut":
        warn("this packing parts conversations between rows, so some answers are trained without their questions")
