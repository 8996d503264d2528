"""A `tokenizer.json` of each family: from the hub, or made of a public vocabulary under that family's rules."""

import base64
import json
import sys
import zipfile
from collections.abc import Callable
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from benches.measure import run
from tools.toolchain import crate_folder

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, WHITE = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN3 = [rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{WHITE}"]
QWEN3_5 = [rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{WHITE}"]
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
#: No model's: digits go in threes from the right, and a word keeps its hyphens.
MADE_UP = [rf" ?\p{{L}}+(?:-\p{{L}}+)*|\d{{1,3}}(?=(?:\d{{3}})*(?!\d))| ?[^\s\p{{L}}\d]{{1,8}}|{WHITE}"]
QWEN_TOKENS = 151_643


def _on_hub(model: str) -> Callable[[Path], Path]:
    def fetch(_: Path) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model, "tokenizer.json"))

    return fetch


@cache
def _mistrals(folder: Path) -> Path:
    """The folder of the vocabularies that Mistral publishes in its library."""
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, "mistral-common==1.13.1"])
    with zipfile.ZipFile(next(folder.glob("mistral_common-*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if "/data/" in name])
    return folder / "mistral_common/data"


def _last_merge(token: bytes, ranks: dict[bytes, int]) -> list[bytes]:
    parts = [bytes([byte]) for byte in token]
    while len(parts) > 2:
        _, at = min((ranks.get(left + right, len(ranks)), at) for at, (left, right) in enumerate(pairwise(parts)))
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


@cache
def _o200k_start() -> tuple[list[bytes], list[list[bytes]]]:
    """As many tokens as Qwen has, with one merge each, as training leaves them."""
    with (crate_folder("tiktoken-rs") / "assets/o200k_base.tiktoken").open() as lines:
        tokens = [base64.b64decode(line.split()[0]) for line in islice(lines, QWEN_TOKENS)]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tokens, [_last_merge(token, ranks) for token in tokens[256:]]


def _write(path: Path, tokens: list[bytes], merges: list[list[bytes]], regexes: list[str], **more: Any) -> Path:
    """Laid out as `tokenizers` saves a file."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    spelling = bytes_to_unicode()  # type: ignore[no-untyped-call]

    def spelt(token: bytes) -> str:
        return token.decode("latin-1").translate(spelling)

    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    splits = [{"type": "Split", "pattern": {"Regex": one}, "behavior": "Isolated", "invert": False} for one in regexes]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = {"<|endoftext|>": True, "<|im_start|>": True, "<|im_end|>": True, "<think>": False, "</think>": False}
    file = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": content, **flags, "special": special}
            for number, (content, special) in enumerate(added.items(), len(tokens))
        ],
        "normalizer": more.get("normalizer"),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "decoder": to_bytes,
        "model": {
            "type": "BPE",
            "ignore_merges": more.get("ignore_merges", False),
            "vocab": {spelt(token): rank for rank, token in enumerate(tokens)},
            "merges": [[spelt(left), spelt(right)] for left, right in merges],
        },
    }
    path.write_text(json.dumps(file, indent=2, ensure_ascii=False), encoding="utf-8")
    return path


def _like_qwen(name: str, regexes: list[str], **more: Any) -> Callable[[Path], Path]:
    return lambda folder: _write(folder / f"{name}.json", *_o200k_start(), regexes, **more)


def _tekken(folder: Path) -> Path:
    """Converted as transformers does: every division of a token is a merge."""
    file = json.loads((_mistrals(folder) / "tekken_240911.json").read_bytes())
    count = file["config"]["default_vocab_size"] - file["config"]["default_num_special_tokens"]
    tokens = [base64.b64decode(token["token_bytes"]) for token in file["vocab"][:count]]
    known = set(tokens)
    halves = ([token[:at], token[at:]] for token in tokens for at in range(1, len(token)))
    merges = [pair for pair in halves if known.issuperset(pair)]
    return _write(folder / "tekken-converted.json", tokens, merges, [file["config"]["pattern"]], ignore_merges=True)


def _mistral_7b(folder: Path) -> Path:
    """With the stages of Llama 2's file."""
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer, decoders, models, normalizers

    model = SentencePieceProcessor(model_file=str(_mistrals(folder) / "tokenizer.model.v1"))
    vocab = {model.id_to_piece(number): number for number in range(len(model))}
    pieces = sorted(vocab, key=lambda piece: -model.get_score(vocab[piece]))
    halves = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.save(str(folder / "mistral-7b.json"))
    return folder / "mistral-7b.json"


NFC = {"type": "NFC"}
#: Each gives its file, given a folder to make it in.
FILES: dict[str, Callable[[Path], Path]] = {
    "Qwen3's rules": _like_qwen("qwen3", QWEN3, normalizer=NFC),
    "Qwen3.5's rules": _like_qwen("qwen3.5", QWEN3_5, normalizer=NFC),
    "DeepSeek-V3's rules": _like_qwen("deepseek-v3", DEEPSEEK_V3),
    "a made-up rule": _like_qwen("made-up", MADE_UP),
    "Tekken": _tekken,
    "SmolLM2": _on_hub("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "Mistral 7B": _mistral_7b,
    "BERT": _on_hub("google-bert/bert-base-uncased"),
    "T5": _on_hub("google-t5/t5-small"),
    "XLM-R": _on_hub("FacebookAI/xlm-roberta-base"),
}
