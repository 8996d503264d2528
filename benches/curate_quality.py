"""How good curation's verdicts are. None of these figures depends on the machine.

The data comes from the folder in TOKENLOOM_TEST_DATA. docs/curation.md says what it holds.
"""

import os
import random
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benches.curate_inputs import Record, curated, read_records, read_texts, write_texts
from benches.measure import BenchError
from benches.report import Figure
from benches.workbench import Workbench

PII_SET = Path(__file__).parent.parent / "tests/curate/pii.txt"
# A word, or one Han character.
TOKEN = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")


def _judged(bench: Workbench, texts: list[str], *flags: object) -> list[Record]:
    records = _curated(bench, write_texts(bench.scratch / "judged.jsonl", texts), *flags)
    return [records[at] for at in range(len(texts))]


def _curated(bench: Workbench, source: Path, *flags: object) -> dict[Any, Record]:
    return curated(bench.tokenloom, source, bench.scratch / "judged", *flags)


def _share(name: str, part: int, whole: int, target: float, note: str = "") -> Figure:
    return Figure(name, 100 * part / max(whole, 1), "%", "≥", target, f"{part} of {whole}{note and '; '}{note}", [])


def _commonest(names: list[str], count: int = 4) -> str:
    return ", ".join(f"{name} {times}" for name, times in Counter(names).most_common(count))


def language(bench: Workbench, data: Path) -> Iterator[Figure]:
    records = _curated(bench, data / "langid/udhr.jsonl", "--stages", "language").values()
    pairs = [(record["lang"].split("-")[0], record["language"]) for record in records]
    wrong = [f"{truth} as {found}" for truth, found in pairs if truth != found]
    yield _share("language, right on UDHR articles", len(pairs) - len(wrong), len(pairs), 90, _commonest(wrong))
    for code in ("en", "zh"):
        found = [record["language"] for record in _judged(bench, _corpus(bench, data, code), "--stages", "language")]
        yield _share(f"language, right on the {code} corpus", found.count(code), len(found), 90)


def _corpus(bench: Workbench, data: Path, name: str, count: int = 2000) -> list[str]:
    return read_texts(data / f"corpus/{name}.jsonl.zst", count=bench.scaled(count))


def quality(bench: Workbench, data: Path) -> Iterator[Figure]:
    from benches.curate_peers import verdict  # Importing datatrove takes seconds.

    for code, count in [("en", 2000), ("zh", 500)]:
        texts = _corpus(bench, data, code, count)
        ours = _judged(bench, texts, "--stages", "quality")
        with ProcessPoolExecutor() as pool:
            pairs = list(zip(ours, pool.map(partial(verdict, code), texts, chunksize=8), strict=True))
        differing = [(record, rule) for record, (rule, _) in pairs if ("curation" in record) != (rule is not None)]
        rules = _commonest([rule or record["curation"]["reason"] for record, rule in differing])
        equal = [record["text"] == text for record, (rule, text) in pairs if not rule and "curation" not in record]
        reasons = [record["curation"]["reason"] for record in ours if "curation" in record]
        notes = [
            f"tokenloom keeps {len(texts) - len(reasons)} and datatrove {sum(not rule for _, (rule, _) in pairs)}",
            f"both keep {len(equal)}, {sum(equal)} with the same text",
            f"chief rules: {_commonest(reasons)}",
            f"differing: {rules or 'none'}",
        ]
        name = f"quality, same verdict as datatrove on {code}"
        yield _share(name, len(texts) - len(differing), len(texts), 97, "; ".join(notes))


def _shingles(text: str) -> set[tuple[str, ...]]:
    tokens = TOKEN.findall(text.lower())
    return set(zip(*(tokens[at:] for at in range(5)), strict=False))


def _jaccard(first: str, second: str) -> float:
    a, b = _shingles(first), _shingles(second)
    return len(a & b) / len(a | b) if a | b else float(first == second)


def _edited(text: str, rate: float, rng: random.Random) -> str:
    """Replaces, deletes or doubles each token with a chance of `rate`."""
    stock = TOKEN.findall(text)
    return TOKEN.sub(
        lambda found: (
            rng.choice([rng.choice(stock), "", f"{found[0]} {found[0]}"]) if rng.random() < rate else found[0]
        ),
        text,
    )


def fuzzy(bench: Workbench, data: Path) -> Iterator[Figure]:
    for name in ("en", "zh"):
        rng, originals = random.Random(1), [text[:6000] for text in _corpus(bench, data, name, 1500)]
        texts = originals + [_edited(text, rng.choice([0.002, 0.01, 0.017, 0.04, 0.1, 0.2]), rng) for text in originals]
        records = _judged(bench, texts, "--stages", "fuzzy-dedup")
        planted = list(zip(map(_jaccard, originals, texts[len(originals) :]), records[len(originals) :], strict=True))
        found = ["curation" in record for similarity, record in planted if similarity > 0.85]
        yield _share(f"fuzzy dedup, {name} pairs above 0.85 found", sum(found), len(found), 95)
        dropped = [(record["text"], record["curation"]["duplicate_of"]) for record in records if "curation" in record]
        similarities = [_jaccard(text, texts[int(first.rpartition("(")[2][:-1])]) for text, first in dropped]
        low = sum(similarity < 0.5 for similarity, _ in planted)
        detail = f"{low} such pairs planted; the least similar of {len(dropped)} removed is {min(similarities):.2f}"
        wrong = sum(similarity < 0.5 for similarity in similarities)
        yield Figure(f"fuzzy dedup, {name} removed under 0.5", wrong, "", "=", 0, detail, [])


def decontamination(bench: Workbench, data: Path) -> Iterator[Figure]:
    files = {"question": data / "benchmarks/gsm8k_test.jsonl", "prompt": data / "benchmarks/HumanEval.jsonl.gz"}
    flags = ["--stages", "decontaminate", *(f"--benchmark={path}" for path in files.values())]
    clean = [text for name in ("en", "zh", "code") for text in _corpus(bench, data, name, 10**5)]
    rng, texts, names = random.Random(2), [], []
    for field, path in files.items():
        for number, record in enumerate(read_records(path), 1):
            cased = rng.choice([str.upper, str.lower, str.title, str.swapcase])(record[field])
            spaced = "".join(word + rng.choice([" ", "  ", "\n", "\t", "\u00a0"]) for word in cased.split())
            before, _, after = rng.choice(clean)[:4000].rpartition("\n")
            texts.append(f"{before}\n{spaced}\n{after}")
            names.append(re.compile(rf"{re.escape(path.name)}:{number}\b"))
    details = [record.get("curation", {}).get("detail") for record in _judged(bench, texts, *flags)]
    named = sum(bool(detail and name.match(detail)) for name, detail in zip(names, details, strict=True))
    note = f"{named} rejects name the planted item"
    yield _share("decontamination, planted items found", sum(map(bool, details)), len(texts), 100, note)
    alarms = [record["curation"]["detail"] for record in _judged(bench, clean, *flags) if "curation" in record]
    detail = "; ".join([f"in {len(clean)} documents of English, Chinese and code", *alarms[:3]])
    yield Figure("decontamination, false alarms", len(alarms), "", "≤", len(clean) // 1000, detail, [])


def word_f1(first: str, second: str) -> float:
    """In percent."""
    a, b = (Counter(TOKEN.findall(text.lower())) for text in (first, second))
    return 200 * (a & b).total() / (a + b).total() if a + b else 100


def extraction(bench: Workbench, data: Path) -> Iterator[Figure]:
    import trafilatura  # Importing it takes seconds.

    records, scores = _curated(bench, data / "web/html"), {}
    for name, record in records.items():
        theirs = trafilatura.extract((data / "web/html" / name).read_bytes(), include_comments=False) or ""
        scores[name] = word_f1(record["text"], theirs)
    ranked = sorted(scores, key=scores.__getitem__)
    lowest = ", ".join(f"{name} {scores[name]:.0f}%" for name in ranked[:3])
    detail = f"mean F1 of {len(scores)} pages; median {scores[ranked[len(ranked) // 2]]:.1f}%; lowest: {lowest}"
    yield Figure(
        "extraction, words shared with trafilatura", sum(scores.values()) / len(scores), "%", "≥", 90, detail, []
    )


def pii(bench: Workbench, _: Path) -> Iterator[Figure]:
    lines = [line for line in PII_SET.read_text(encoding="utf-8").splitlines() if line and not line.startswith("#")]
    lines = [line.removeprefix("! ").replace("¦", "").replace("⏎", "\n") for line in lines]
    label = re.compile(r"⟦([A-Z_]+) (.*?)⟧", re.DOTALL)
    records = _judged(bench, [label.sub(r"\2", line) for line in lines], "--stages", "pii")
    labelled = replaced = right = 0
    for line, record in zip(lines, records, strict=True):
        labels, kinds = label.findall(line), Counter(re.findall(r"<([A-Z_]+)>", record["text"]))
        # A secret counts as found if a placeholder of its kind is there, and neither of its ends.
        gone = Counter(
            kind for kind, text in labels if text[:6] not in record["text"] and text[-6:] not in record["text"]
        )
        labelled, replaced, right = labelled + len(labels), replaced + kinds.total(), right + (gone & kinds).total()
    yield _share("pii, precision on a model-labelled set", right, replaced, 90)
    yield _share("pii, recall on a model-labelled set", right, labelled, 85)


def all_figures(bench: Workbench) -> Iterator[Figure]:
    if not (data := os.environ.get("TOKENLOOM_TEST_DATA")):
        raise BenchError("TOKENLOOM_TEST_DATA is unset, and these figures are measured on that data")
    for measure in (language, quality, fuzzy, decontamination, extraction, pii):
        yield from measure(bench, Path(data))
