"""What the jobs share: the programs, the settings, and inputs that are made on first use in a scratch folder."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path

from benches import stores
from benches.measure import Sample, run, self_timed

WORDS_A_RECORD = 6


@dataclass
class Workbench:
    tokenloom: Path
    tensors: Path
    train_gpt: Path
    #: Plain JSONL, in the scratch folder. Jobs that take one corpus take the first.
    corpora: list[Path]
    scratch: Path
    rounds: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def ours(self, *arguments: object) -> Callable[[], Sample]:
        return partial(self_timed, [self.tensors, *arguments])

    def peer(self, *arguments: object) -> Callable[[], Sample]:
        return partial(self_timed, [sys.executable, "-P", "-m", "benches.peers", *arguments])

    def store(self, source: Path) -> Path:
        out = self.scratch / f"{source.name}.store"
        if not out.exists():
            run([self.tokenloom, "prepare", source, "--out", out])
        return out

    @cached_property
    def _text(self) -> str:
        """The first corpus as one text, up to about 100 MB."""
        with self.corpora[0].open(encoding="utf-8") as lines:
            return "\n\n".join(json.loads(line)["text"] for line in lines.readlines(self.scaled(10**8)) if line.strip())

    @cached_property
    def _records(self) -> list[bytes]:
        words = self._text.split()
        texts = (" ".join(words[at : at + WORDS_A_RECORD])[:60] for at in range(0, len(words), WORDS_A_RECORD))
        encode = json.JSONEncoder(ensure_ascii=False).encode
        return [f'{{"text":{encode(text)}}}\n'.encode() for text in texts]

    def huge_text(self, size_bytes: int) -> Path:
        whole = self._text.encode()
        copies, rest = divmod(size_bytes, len(whole))
        return self._write(f"huge-{size_bytes}.txt", [whole] * copies + [whole[:rest].decode(errors="ignore").encode()])

    def tiny_records(self, size_bytes: int) -> Path:
        whole = b"".join(self._records)
        copies, rest = divmod(size_bytes, len(whole))
        return self._write(f"tiny-{size_bytes}.jsonl", [whole] * copies + [whole[: whole.rfind(b"\n", 0, rest) + 1]])

    def store_of_documents(self, count: int) -> Path:
        source = self._write("documents.jsonl", list(islice(cycle(self._records), count)))
        store = self.store(source)
        source.unlink()
        return store

    def store_of_tokens(self, count: int) -> Path:
        """A store of more than `count` tokens, from as many copies of the first corpus as that takes."""
        folder = self.scratch / "copies"
        folder.mkdir()
        for copy in range(count // stores.token_count(self.store(self.corpora[0])) + 1):
            (folder / f"{copy}.jsonl").hardlink_to(self.corpora[0])
        store = self.store(folder)
        shutil.rmtree(folder)
        return store

    def _write(self, name: str, parts: list[bytes]) -> Path:
        with (self.scratch / name).open("wb") as file:
            file.writelines(parts)
        return self.scratch / name
