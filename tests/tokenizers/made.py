"""Makes, with their own libraries, the kinds of tokenizer that no hub model at hand stands for.

Usage: made.py FOLDER, which holds cl100k_base.tiktoken and text.txt.
"""

import base64
import os
import sys
from pathlib import Path

import sentencepiece
from tiktoken_ext import openai_public
from tokenizers import AddedToken, normalizers, pre_tokenizers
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


def split_by(pattern):
    from tokenizers import Regex

    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


openai_public.load_tiktoken_bpe = lambda *_, **__: {}
split_by(openai_public.o200k_base()["pat_str"])
tokenizer.save("o200k.json")
split_by(r"\p{L}{1,4}|\P{L}")
tokenizer.save("unknown-pattern.json")

# Like Qwen and GPT-NeoX: form C, and added tokens that are not special.
split_by(converter.pattern.replace("{1,3}", ""))
tokenizer.model.ignore_merges = False
tokenizer.normalizer = normalizers.NFC()
tokenizer.add_tokens([AddedToken("\t \t \t", normalized=True), AddedToken("<think>", normalized=False)])
tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<|end|>", rstrip=True)])
tokenizer.save("qwen.json")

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
