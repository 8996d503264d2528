"""Tokenized documents."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from tokenloom import _notes, _objects, _settings
from tokenloom._native import Store as NativeStore
from tokenloom._settings import Data, Job, Split, StoreSettings, StrPath, TokenizeSettings
from tokenloom._tokenizer import Ids, Tokenizer, as_ids

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Store:
    """Tokenized documents, ready to be cut into rows. `store[i]` is the ids of document i.

    `inputs` are folders that `prepare` wrote or other trainers' token files, which are mapped where they lie,
    or else text, which is tokenized into memory: files, a dataset, a table, an iterable of dicts or `Documents`.
    A pickled store is made again from the same inputs.
    """

    _native: NativeStore
    _make_again: Callable[[], "Store"] | None

    def __init__(self, inputs: Data, *, config: StrPath | None = None, **settings: Unpack[StoreSettings]) -> None:
        _settings.check_keywords(settings, StoreSettings, "Store()")
        job = _settings.require_inputs(_settings.resolve(inputs, settings, config))
        _notes.of_chat_format(job)
        self._open(job)
        if self.info["format"] == "memory":
            _notes.of_tokenizer(self._native.tokenizer())
            _notes.of_reading(self.info["read"])

    def _open(self, job: Job) -> Self:
        self._make_again = None if _settings.one_shot_input(job) else partial(_reopened, job)
        self._native = NativeStore(json.dumps(job), _objects.for_native(job))
        return self

    @classmethod
    def _of(cls, native: NativeStore, make_again: Callable[[], "Store"] | None) -> Self:
        store = cls.__new__(cls)
        store._native, store._make_again = native, make_again
        return store

    @classmethod
    def from_text(cls, text: str, **settings: Unpack[TokenizeSettings]) -> Self:
        """Tokenizes `text` as it would a plain-text file: by default as one document, with nothing added."""
        _settings.check_keywords(settings, TokenizeSettings, "Store.from_text()")
        store = cls._from_text(text, _settings.resolve(None, settings))
        _notes.of_tokenizer(store._native.tokenizer())
        return store

    @classmethod
    def _from_text(cls, text: str, job: Job) -> Self:
        return cls._of(NativeStore.from_text(text, json.dumps(job)), partial(cls._from_text, text, job))

    @classmethod
    def from_documents(cls, documents: Iterable[Ids]) -> Self:
        """Holds documents that are ids already, with nothing added. Empty ones are dropped and counted."""
        arrays = [as_ids(ids) for ids in documents]
        return cls._of(NativeStore.from_documents(arrays), partial(cls.from_documents, arrays))

    def split(self, side: Split, validation_share: float = 0.1) -> "Store":
        """One side of a split by a hash of each document. It copies nothing."""
        return self._of(self._native.split(side, validation_share), partial(self.split, side, validation_share))

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer that made the ids, if it is known."""
        native = self._native.tokenizer()
        return native and Tokenizer._of(native)

    @property
    def token_count(self) -> int:
        """The number of tokens, those added around documents included."""
        return self._native.token_count()

    @property
    def info(self) -> dict[str, Any]:
        """The counts and settings that `tokenloom inspect --json` prints."""
        return dict(json.loads(self._native.info()))

    def tokens(self, start: int = 0, stop: int | None = None) -> "NDArray[np.uint32]":
        """A copy of this slice of the stream of all tokens."""
        places = range(self.token_count)[start:stop]
        return self._native.tokens(places.start, places.start + len(places))

    def origin(self, index: int) -> dict[str, Any] | None:
        """The `file`, `line` and kept `fields` of the whole store's document `index`, if those are recorded."""
        found = self._native.origin(index)
        return found and {"file": found[0], "line": found[1], "fields": json.loads(found[2])}

    def verify(self) -> None:
        """Checks every byte against its hash. A `ValueError` names each file that differs."""
        if faults := self._native.verify():
            raise ValueError("\n".join(faults))

    def __len__(self) -> int:
        """The number of documents, which is 0 for a format that does not record them."""
        return self._native.document_count()

    def __getitem__(self, index: int) -> "NDArray[np.uint32]":
        index = operator.index(index)
        if index < -len(self):
            raise IndexError(f"there is no document {index} among {len(self)}")
        return self._native.document(index + len(self) if index < 0 else index)

    def __iter__(self) -> Iterator["NDArray[np.uint32]"]:
        return map(self._native.document, range(len(self)))

    def __reduce__(self) -> tuple[Callable[[], "Store"], tuple[()]]:
        if self._make_again is None:
            raise TypeError("a store of a pipe or an iterator cannot be pickled; write it to a folder with `prepare`")
        return self._make_again, ()

    def __repr__(self) -> str:
        return f"<tokenloom.Store of {len(self):,} documents and {self.token_count:,} tokens>"


def _reopened(job: Job) -> Store:
    return Store.__new__(Store)._open(job)
