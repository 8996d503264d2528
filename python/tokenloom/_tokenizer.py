"""Text to ids and back."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack

from tokenloom import _native, _notes, _settings
from tokenloom._settings import Special, StrPath, TokenizerSettings

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray

Ids: TypeAlias = "Sequence[int] | NDArray[np.integer[Any]] | torch.Tensor"


def as_ids(ids: Ids) -> "NDArray[np.uint32]":
    """A checked copy. A plain cast would turn -100 into a large id, and 1.5 into 1."""
    import numpy as np

    array = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"expected one row of whole numbers, and found {array.dtype} of shape {array.shape}")
    for extreme in (array.min(), array.max()) if array.size else ():
        if not 0 <= int(extreme) < 2**32:
            raise IndexError(f"{extreme} is no token's id")
    return array.astype(np.uint32)


class Encodings(TypedDict):
    """Texts as a model takes them, with one entry a text under each key."""

    input_ids: list[list[int]]
    attention_mask: list[list[int]]
    position_ids: list[list[int]]
    #: How many tokens `max_length` cut off.
    cut_tokens: list[int]


class Tokenizer:
    """A vocabulary and its rules.

    `name` is gpt2, p50k, cl100k or o200k; a tokenizer.json, .model or .tiktoken file; a folder; or `hf:ID`.
    `settings` say what its files leave out.
    """

    #: The settings that load it again, if any do.
    _loaded_by: dict[str, Any] | None

    def __init__(self, name: StrPath = "gpt2", **settings: Unpack[TokenizerSettings]) -> None:
        _settings.check_keywords(settings, TokenizerSettings, "Tokenizer()")
        job = _settings.resolve(None, {"tokenizer": name, **settings})
        self._loaded_by = {key: job[key] for key in ("tokenizer", *settings)}
        self._native = _native.Tokenizer(json.dumps(job))

    @classmethod
    def _of(cls, native: _native.Tokenizer) -> Self:
        tokenizer, origin = cls.__new__(cls), native.origin()
        tokenizer._native, tokenizer._loaded_by = native, {"tokenizer": origin} if origin else None
        return tokenizer

    def _as_settings(self) -> dict[str, Any]:
        if self._loaded_by is None:
            raise TypeError(f"no file holds this tokenizer {self.name} as it is; `save` it, and load that folder")
        return dict(self._loaded_by)

    @property
    def name(self) -> str:
        """Its built-in name, its `hf:ID`, or the name of its file or folder."""
        return self._native.name()

    @property
    def vocab_size(self) -> int:
        """The largest id plus one, special tokens included: the rows that an embedding table needs."""
        return self._native.vocab_size()

    @property
    def bos_id(self) -> int | None:
        """The token that begins a text."""
        return self._native.roles()[0]

    @property
    def eos_id(self) -> int | None:
        """The token that ends a document."""
        return self._native.roles()[1]

    @property
    def pad_id(self) -> int | None:
        """The token that the model pads with."""
        return self._native.roles()[2]

    @property
    def unknown_id(self) -> int | None:
        """The token for text that the vocabulary cannot spell."""
        return self._native.roles()[3]

    @property
    def special_tokens(self) -> dict[str, int]:
        """The special tokens' ids, by their spellings."""
        return dict(self._native.special_tokens())

    def token_id(self, spelling: str) -> int | None:
        """The one token that is spelt so."""
        return self._native.token_id(spelling)

    def encode(
        self, text: str, *, special: Special = "text", allowed_special: Literal["all"] | Collection[str] = ()
    ) -> list[int]:
        """The ids of `text`, with nothing added.

        Args:
            allowed_special: as in tiktoken, these spellings become their tokens, and any other's is a `ValueError`.
        """
        if allowed_special and allowed_special != "all":
            for spelling in self.special_tokens:
                if spelling not in allowed_special and spelling in text:
                    raise ValueError(f"the text spells {spelling!r}, which is not in `allowed_special`")
        _notes.of_tokenizer(self._native)
        return self._native.encode(text, "parse" if allowed_special else special)

    def encode_batch(
        self,
        texts: Sequence[str],
        *,
        special: Special = "text",
        add_special: bool = False,
        eos: bool = False,
        max_length: int | None = None,
        padding: Literal["right", "left"] | None = None,
    ) -> Encodings:
        """A few texts with their masks and positions. A corpus belongs in a `Store`.

        Args:
            add_special: whether each gets the tokens that the model's own tokenizer adds.
            max_length: longer texts are cut to it, and with `padding`, shorter ones filled up to it.
        """
        _notes.of_tokenizer(self._native)
        rows = self._native.encode_batch(texts, special, (add_special, eos), max_length, padding)
        return {
            "input_ids": [row[0] for row in rows],
            "attention_mask": [row[1] for row in rows],
            "position_ids": [row[2] for row in rows],
            "cut_tokens": [row[3] for row in rows],
        }

    def decode(self, ids: Ids, *, errors: Literal["replace", "strict", "backslashreplace"] = "replace") -> str:
        """The text of `ids`. Part of a character becomes U+FFFD, or a `ValueError`, or is written as its bytes."""
        if errors == "backslashreplace":
            return self._native.decode_escaped(as_ids(ids))
        if errors not in ("replace", "strict"):
            raise ValueError(f"`errors` is {errors!r}, and must be 'replace', 'strict' or 'backslashreplace'")
        return self._native.decode(as_ids(ids), errors == "replace")

    def decode_bytes(self, ids: Ids) -> bytes:
        """The bytes of `ids`, which may begin or end inside a character."""
        return self._native.decode_bytes(as_ids(ids))

    def save(self, folder: StrPath) -> None:
        """Writes its files to `folder`, from which `Tokenizer(folder)` gives it back."""
        self._native.save(folder)

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        settings = self._as_settings()
        return partial(type(self), settings.pop("tokenizer"), **settings), ()

    def __repr__(self) -> str:
        return f"<tokenloom.Tokenizer {self.name} of {self.vocab_size:,} tokens>"
