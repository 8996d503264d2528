//! Copies are found across inputs and tasks, the first stays, and nothing else is taken for one.

use serde_json::json;

use super::{CHINESE, Curated, ENGLISH, jsonl, words};
use crate::support::Scratch;

#[test]
fn each_reject_names_the_first_copy_by_its_line_in_any_task() {
    let scratch = Scratch::new();
    let texts: Vec<_> = (0..300).map(|seed| words(seed, 30)).collect();
    let first = scratch.write("a.jsonl", jsonl(&texts));
    let second =
        scratch.write("b.jsonl", jsonl(&[&texts[299], &texts[0], &texts[150], &texts[150], ENGLISH]));
    for stage in ["exact-dedup", "fuzzy-dedup", "paragraph-dedup"] {
        let curated =
            Curated::by(&[&first, &second, "--stages", stage, "--shard-size", "7K", "--memory-limit", "1K"]);
        assert_eq!(curated.accounts("source"), ["b.jsonl:1", "b.jsonl:2", "b.jsonl:3", "b.jsonl:4"]);
        let firsts = ["a.jsonl:300 (299)", "a.jsonl:1 (0)", "a.jsonl:151 (150)", "a.jsonl:151 (150)"];
        assert_eq!(curated.accounts("duplicate_of"), firsts);
        let largest = &curated.report["clusters"][0];
        assert_eq!(
            json!([largest["size"], largest["first"], largest["text"]]),
            json!([3, firsts[2], texts[150]])
        );
    }
}

#[test]
fn chinese_texts_that_differ_in_one_character_are_found() {
    let sentence = "春天的时候，农民把桑叶切碎喂给幼蚕，大约一个月以后，蚕就开始吐丝结茧。";
    let texts = [CHINESE, &CHINESE.replace('晾', "晒"), sentence, &sentence.replace('喂', "送")];
    assert_eq!(Curated::of(&texts, &["--stages", "fuzzy-dedup"]).texts(), [CHINESE, sentence]);
    assert_eq!(Curated::of(&texts, &["--stages", "exact-dedup"]).kept.len(), 4);
}

#[test]
fn unrelated_texts_under_one_long_header_all_stay() {
    let header = words(0, 700);
    let texts: Vec<_> = (1..=100).map(|seed| format!("{header}\n\n{}", words(seed, 100))).collect();
    let curated = Curated::of(&texts, &["--stages", "fuzzy-dedup,paragraph-dedup"]);
    assert_eq!(curated.kept.len(), 100);
    assert_eq!(curated.report["stages"][1]["largest_cluster"], 1);
    // It is the header that is the cluster, and only its first copy stays.
    assert_eq!(curated.report["stages"][2]["largest_cluster"], 100);
    assert_eq!(curated.texts()[..2], [&texts[0], &words(2, 100)]);
}

#[test]
fn a_chain_of_small_edits_does_not_carry_a_verdict_to_its_far_end() {
    let all = words(0, 700);
    let all: Vec<_> = all.split(' ').collect();
    // Neighbours have a similarity of 0.84, and those two apart of 0.71.
    let texts: Vec<_> = (0..12).map(|step| all[step * 24..][..300].join(" ")).collect();
    let curated = Curated::of(&texts, &["--stages", "fuzzy-dedup"]);
    assert!(curated.texts().into_iter().eq(texts.iter().step_by(2)));
    assert_eq!(curated.accounts("duplicate_of")[..2], ["a.jsonl:1 (0)", "a.jsonl:3 (2)"]);
}

#[test]
fn case_and_spacing_hide_no_copy_and_short_or_numeric_texts_are_told_apart() {
    let texts = [
        ENGLISH,
        &ENGLISH.to_uppercase().replace(' ', "  "),
        "yes",
        "no",
        "Yes!",
        "1 + 2 = 3",
        "4 + 5 = 9",
        "?!",
        "--",
    ];
    let curated = Curated::of(&texts, &["--stages", "fuzzy-dedup"]);
    assert_eq!(curated.accounts("source"), ["a.jsonl:2", "a.jsonl:5"]);
}

#[test]
fn texts_that_differ_only_in_operators_all_stay() {
    let operators =
        ["+", "-", "*", "/", "%", "^", "**", "<", "≤", ">", "=", "==", "!=", "&&", "||", "<<", "∪", "∩"];
    let long = format!("{ENGLISH} Is it so that warp@weft here? {ENGLISH}");
    let forms = [
        "Work out 12 @ 4 and give it as a whole number.",
        "if (a@b) return",
        "请计算12@4，并把答案写成一个整数，写在下面的横线上。",
        &long,
    ];
    let texts = forms.iter().flat_map(|form| operators.map(|operator| form.replace('@', operator)));
    let mut texts: Vec<_> = texts.collect();
    texts.extend(
        ["x = 5", "x = -5", "while (done) i++;", "while (!done) i++;", "while (done) i--;"].map(String::from),
    );
    let curated = Curated::of(&texts, &["--stages", "exact-dedup,fuzzy-dedup"]);
    assert_eq!(curated.texts(), texts);
}

#[test]
fn an_operators_spelling_and_marks_that_are_no_operators_hide_no_copy() {
    let pairs = [
        ["3*4 <= 24/2", "3 × 4 ≤ 24 ÷ 2"],
        ["7+1=8", "７＋１＝８"],
        ["A well-known **loom** -- it works!", "A well known loom — it works."],
        ["Parts\n=====\n- warp\n- weft\n> shed", "Parts\n* warp\n* weft\nshed"],
    ];
    let curated = Curated::of(pairs.as_flattened(), &["--stages", "fuzzy-dedup"]);
    assert_eq!(curated.texts(), pairs.map(|[first, _]| first));
}

#[test]
fn a_benchmarks_item_is_not_found_with_other_operators() {
    let scratch = Scratch::new();
    let item = "Work out 12 * 4 and give the answer as a whole number.";
    let texts = ["+", "-", "/", "*", "×", ""].map(|operator| format!("1 + {}", item.replace('*', operator)));
    let curated =
        Curated::of(&texts, &["--stages", "decontaminate", "--benchmark", &scratch.write("quiz.txt", item)]);
    assert_eq!(curated.texts(), texts[..3]);
}

#[test]
fn a_copy_stays_if_an_earlier_stage_dropped_the_first() {
    let scratch = Scratch::new();
    let records = ["GPL-3.0", "MIT", "MIT"]
        .map(|licence| format!("{}\n", json!({"license": licence, "text": ENGLISH})));
    let input = scratch.write("a.jsonl", records.concat());
    let curated = Curated::by(&[&input, "--stages", "licence,exact-dedup", "--set", "licence.allow=MIT"]);
    assert_eq!(curated.accounts("reason"), ["not-allowed", "duplicate"]);
    assert_eq!(curated.rejected[1]["curation"]["duplicate_of"], "a.jsonl:2");
}

#[test]
fn paragraphs_go_and_headings_stay() {
    let [a, b, c] = [1, 2, 3].map(|seed| words(seed, 20));
    let texts = [format!("Notes\n{a}\n{b}\n{a}"), format!("Notes\n\n{b}\n\n\n{c}\n"), format!("Notes\n{c}")];
    let curated = Curated::of(&texts, &["--stages", "paragraph-dedup"]);
    assert_eq!(curated.texts(), [format!("Notes\n{a}\n{b}"), format!("Notes\n\n{c}\n")]);
    assert_eq!(curated.accounts("duplicate_of"), ["a.jsonl:2 (1)"]);
}
