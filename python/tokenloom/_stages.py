"""Curation stages that users write: functions on batches of records."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

Record = dict[str, Any]
#: True or None keeps a record. False, a reason, or a reason and a detail drop it.
Decision = bool | str | tuple[str, str] | None
StageFunction = Callable[[list[Record]], Iterable[Decision] | None]
_Members = list[tuple[str, str | None]]

#: The report has a row for each.
MAX_REASONS = 100
_REASON = re.compile(r"\w[\w -]{0,39}")


@dataclass(frozen=True)
class CustomStage:
    """A function among the `stages` of `curate`, with its settings. A bare function has the defaults.

    Args:
        function: takes a list of records as dicts, which it may edit in place, and returns a decision for each. True or
            None keeps the record. False, a short reason, or a reason and a detail drop it. Returning None keeps all.
        name: what reports call it. By default it is the function's name.
        version: any text that you change whenever the function's results would. Only with one does a stopped job go on
            from its finished tasks, or run on Ray.
        batch_size: the most records in a call.
    """

    function: StageFunction
    _: KW_ONLY
    name: str | None = None
    version: str | None = None
    batch_size: int = 256


class NativeStage:
    """A stage as `curate/stage.rs` calls it."""

    def __init__(self, stage: CustomStage | StageFunction) -> None:
        stage = stage if isinstance(stage, CustomStage) else CustomStage(stage)
        if not callable(stage.function):
            raise TypeError(f"a stage is a name, a function or a CustomStage, and not {stage.function!r}")
        named = stage.function.func if isinstance(stage.function, partial) else stage.function
        self.name: str = stage.name or str(getattr(named, "__name__", type(named).__name__)).strip("<>")
        self.version = None if stage.version is None else str(stage.version)
        self.batch_size = max(stage.batch_size, 0)
        self._function = stage.function
        self._reasons: set[str] = set()

    def judge_lines(self, lines: list[str]) -> list[tuple[_Members | None, tuple[str, str] | None]]:
        records = [json.loads(line) for line in lines]
        given = list(records)
        returned = self._function(given)
        if isinstance(returned, str | dict) or not isinstance(returned, Iterable | None):
            raise TypeError(f"a stage returns a list with a decision for each record, and not {returned!r:.80}")
        # An array or a tensor gives Python's own values.
        decisions = [None] * len(lines) if returned is None else list(getattr(returned, "tolist", lambda: returned)())
        if len(decisions) != len(lines):
            raise ValueError(f"the stage made {len(decisions)} decisions for {len(lines)} records")
        if len(given) != len(records) or any(new is not old for new, old in zip(given, records, strict=True)):
            raise ValueError("the stage changed the list of records; edit each in place, and drop one by its decision")
        return [
            (_edits(json.loads(line), record), self._rejection(decision))
            for line, record, decision in zip(lines, records, decisions, strict=True)
        ]

    def _rejection(self, decision: object) -> tuple[str, str] | None:
        match _plain(decision) if hasattr(decision, "tolist") else decision:
            case True | None:
                return None
            case False:
                reason, detail = "rejected", ""
            case str(reason):
                detail = ""
            case (str(reason), found):
                detail = str(found)
            case _:
                raise TypeError(f"a decision is True, None, False, a reason or (reason, detail), not {decision!r:.80}")
        if not _REASON.fullmatch(reason):
            advice = "to edit a record, change its dict in place"
            raise ValueError(f"{reason!r:.80} is no reason, which is a short name such as 'too-long'; {advice}")
        self._reasons.add(reason)
        if len(self._reasons) > MAX_REASONS:
            raise ValueError(f"the stage gave over {MAX_REASONS} reasons; return (reason, detail) to say what varies")
        return reason, detail


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a record holds only what JSON can, and not {value!r:.80}")
    return value.tolist()


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)


def _is_same(old: object, new: object) -> bool:
    """To Python, 1 equals True and 1.0, and an array equals nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        return list(old) == list(new) and all(map(_is_same, old.values(), new.values()))
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return type(old) is type(new) and old == new


def _edits(old: Record, new: Record) -> _Members | None:
    """Each field, with its JSON if that has changed. The others stay as they were written."""
    if _is_same(old, new):
        return None
    return [(str(key), None if key in old and _is_same(old[key], new[key]) else _written(new[key])) for key in new]
