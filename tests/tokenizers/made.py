"""Makes, with their own libraries, the kinds of tokenizer that no hub model at hand stands for.

Usage: made.py FOLDER, which holds cl100k_base.tiktoken and text.txt.
"""

import base64
import os
import sys
from pathlib import Path

import sentencepiece
from tiktoken_ext import openai_public
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter

os.chdir(sys.argv[1])
os.environ["TIKTOKEN_CACHE_DIR"] = ""

# Like Llama 3: every division of a token is a merge, and some tokens come of no merge.
with Path("cl100k_base.tiktoken").open("rb") as ranks, Path("more.tiktoken").open("wb") as more:
    more.writelines(ranks.readlines()[:60_000])
    for rank, token in enumerate([" Oda", "测试的", " ledgerqz"], 60_000):
        more.write(base64.b64encode(token.encode()) + b" %d\n" % rank)
converter = TikTokenConverter("more.tiktoken")
tokenizer = converter.converted()
tokenizer.add_special_tokens(["<|end_of_text|>"])
tokenizer.enable_truncation(5)
tokenizer.enable_padding(length=9)
tokenizer.save("llama3.json")


def split_by(*patterns):
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])


openai_public.load_tiktoken_bpe = lambda *_, **__: {}
split_by(openai_public.o200k_base()["pat_str"])
tokenizer.save("o200k.json")
split_by(r"\p{L}{1,4}|\P{L}")
tokenizer.save("unknown-pattern.json")
split_by(
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
tokenizer.save("deepseek.json")
tokenizer.normalizer = normalizers.NFKC()
tokenizer.save("nfkc.json")

# Like Qwen and GPT-NeoX: form C, and added tokens that are not special.
split_by(converter.pattern.replace("{1,3}", ""))
tokenizer.model.ignore_merges = False
tokenizer.normalizer = normalizers.NFC()
tokenizer.add_tokens([AddedToken("\t \t \t", normalized=True), AddedToken("<think>", normalized=False)])
tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<|end|>", rstrip=True)])
tokenizer.save("qwen.json")
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
tokenizer.save("prefix-space.json")

for name, settings in {
    "bpe": {"model_type": "bpe", "user_defined_symbols": ["ferry", "ｘ y"]},
    "bytes": {"model_type": "bpe", "byte_fallback": True, "add_dummy_prefix": False, "split_by_whitespace": False},
    "llama": {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    },
    "unigram": {"user_defined_symbols": ["ferry"], "byte_fallback": True, "remove_extra_whitespaces": False},
    "char": {"model_type": "char"},
    "suffix": {"treat_whitespace_as_suffix": True},
}.items():
    sentencepiece.SentencePieceTrainer.train(
        input="text.txt", model_prefix=name, vocab_size=600, hard_vocab_limit=False, minloglevel=2, **settings
    )


def on_characters(name, normalizer, pre_tokenizer, special, plain=(), **settings):
    """`llama.model` as transformers converts one, with some longer pieces: any two that spell a third are a merge."""
    model = sentencepiece.SentencePieceProcessor(model_file="llama.model")
    pieces = [*map(model.id_to_piece, range(len(model))), *"<>/测试的", "▁▁", "▁▁▁▁", "</", "▁</", ">▁</", "测试"]
    if not (falls_back := "fuse_unk" not in settings):
        pieces = [piece for piece in pieces if not piece.startswith("<0x")]
    vocab = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    halves = ((piece[:at], piece[at:]) for piece in vocab for at in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    made = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=falls_back, **settings))
    made.normalizer, made.pre_tokenizer = normalizer, pre_tokenizer
    made.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    made.add_special_tokens(special)
    made.add_tokens([AddedToken(token, normalized=False) for token in plain])
    made.save(name)


blanks = normalizers.Replace(" ", "▁")
llama = normalizers.Sequence([normalizers.Prepend("▁"), blanks])
on_characters("llama2.json", llama, None, ["<unk>", "<s>", AddedToken("</s>", normalized=True)])
on_characters("phi3.json", llama, None, [AddedToken("<|end|>", rstrip=True)], ["</s>"])
on_characters("mistral.json", None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), ["</s>"])
at_blanks = pre_tokenizers.Split(" ", "merged_with_previous")
on_characters("gemma.json", blanks, at_blanks, ["</s>"], ["\n", "\n\n", "▁▁", "<think>"])
on_characters("fused.json", normalizers.NFKC(), pre_tokenizers.Metaspace(), ["<unk>"], fuse_unk=True)
