"""Where a batch's tokens came from, and where a document's went."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict


class Piece(NamedTuple):
    """Consecutive tokens of one document, in one row of a batch."""

    row: int
    #: Its first slot in that row, before any transform.
    slot: int
    #: Its source's name, or else path.
    source: str
    #: The document's number in that source's whole store, unless the format has no boundaries.
    document: int | None
    #: The document's tokens before it.
    start: int
    tokens: int


class TracedPiece(TypedDict):
    """What `tokenloom trace --json` prints. As lines of JSON, these are a file for `exclude`."""

    step: int
    rank: int
    row: int
    source: str
    document: int | None
    file: str | None
    line: int | None
    fields: dict[str, Any]
    start: int
    tokens: int
    text: str | None


class Details(Protocol):
    """What a batch works out when it is asked."""

    def step(self) -> int: ...
    def excluded(self) -> int: ...
    def indices(self) -> list[int | None]: ...
    def pieces(self) -> str: ...
    def loss_bytes(self) -> int: ...


@dataclass(frozen=True)
class _Known:
    """The details of a batch that was pickled: each answer, or why there is none."""

    answers: dict[str, Any]

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name not in vars(self).get("answers", ()):
            raise AttributeError(name)

        def answer() -> Any:
            if isinstance(found := self.answers[name], ValueError):
                raise found
            return found

        return answer


def reduced(details: Details) -> tuple[type[_Known], tuple[dict[str, Any]]]:
    def answer(name: str) -> Any:
        try:
            return getattr(details, name)()
        except ValueError as error:
            return error

    return _Known, ({name: answer(name) for name in ("step", "excluded", "indices", "pieces", "loss_bytes")},)


def pieces_of(details: Details) -> list[Piece]:
    return [Piece(**piece) for piece in json.loads(details.pieces())]
