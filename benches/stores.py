"""Reads a token store of uint16 ids with numpy, so that the peers start from the same tokens."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def _shards(store: Path) -> list[tuple[Path, int, int]]:
    """Each shard's path without its extension, its tokens and its documents."""
    entries = json.loads((store / "manifest.json").read_text())["shards"]
    return [(store / entry["name"], entry["tokens"], entry["documents"]) for entry in entries]


def token_count(store: Path) -> int:
    return sum(tokens for _, tokens, _ in _shards(store))


def document_count(store: Path) -> int:
    return sum(documents for _, _, documents in _shards(store))


def read_ids(store: Path) -> NDArray[np.uint16]:
    return np.concatenate([np.fromfile(path.with_suffix(".bin"), np.uint16) for path, _, _ in _shards(store)])


def read_documents(store: Path) -> tuple[NDArray[np.uint16], NDArray[np.int32]]:
    """The ids, and the offsets at which documents start, followed by the total."""
    lengths = [
        np.diff(np.fromfile(path.with_suffix(".idx"), np.int64)[-documents - 1 :])
        for path, _, documents in _shards(store)
    ]
    return read_ids(store), np.concatenate([[0], *lengths]).cumsum().astype(np.int32)
