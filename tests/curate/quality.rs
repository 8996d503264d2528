//! The quality rules, their limits and their presets.

use serde_json::json;
use tokenloom::curate::{CurateConfig, Curator};

use super::{CHINESE, Curated, ENGLISH, curator, outcome, words};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

const FRENCH: &str = "L'atelier ouvre avant l'aube, car la teinture demande toute la matinée. Une apprentie rince les \
    écheveaux dans la rivière pendant que son maître surveille la cuve.\nQuand la couleur paraît assez profonde, on \
    suspend les fils sous l'auvent jusqu'au soir. Le tissage ne commence que le lendemain, après un dernier contrôle \
    de chaque bobine.";
/// In the form of FineWeb 2's files, with numbers of our own.
const PRESET: &str = r#"dup_line_frac: 0.25
dup_n_grams:
- - 5
  - 0.17
- [6, 0.16]
- [7, 0.15]
- [8, 0.14]
- [9, 0.13]
- [10, 0.12]
language_score: 0.8
line_punct_thr: 0.2
max_avg_word_length: 12
max_non_alpha_words_ratio: 0.75
min_avg_word_length: 2
new_line_ratio: 0.2
stopwords:
- l'
- "apr\xE8s"
- nan
top_n_grams: [[2, 0.19], [3, 0.18], [4, 0.17]]
"#;

fn refusal(toml: &str) -> String {
    CurateConfig::from_toml(toml).and_then(|config| Curator::new(&config)).unwrap_err().to_string()
}

#[test]
fn quality_names_the_first_rule_that_fails() {
    let (all, mut random) = (curator("[quality]"), fastrand::Rng::with_seed(1));
    assert_eq!(outcome(&all, CHINESE).as_deref(), Ok(CHINESE));
    let cluttered = format!("Home\n{}\nRead our privacy policy here.", ENGLISH.replace("weft.", "weft.[1]"));
    assert_eq!(outcome(&all, &cluttered).as_deref(), Ok(ENGLISH));
    assert_eq!(outcome(&all, &CHINESE.repeat(3)), Err("repeated-5-grams"));
    assert_eq!(outcome(&all, "Это слишком короткий текст.").as_deref(), Ok("Это слишком короткий текст."));

    let stock = [
        "the", "and", "cheap", "pills", "best", "online", "offer", "free", "today", "save", "deal", "shop",
        "bonus", "sale",
    ];
    let salad: String = (1..400)
        .map(|at| format!("{}{}", random.choice(stock).unwrap(), if at % 21 == 0 { ". " } else { " " }))
        .collect();
    let stuffed: Vec<_> =
        (0..50).map(|seed| format!("{} casino {}.", words(seed, 2), words(seed + 50, 2))).collect();
    let stuffed = stuffed.join(" ");
    let cases = [
        ([ENGLISH; 2].join("\n"), "repeated-lines"),
        (ENGLISH[..200].into(), "few-words"),
        (words(1, 100), "few-stop-words"),
        (format!("{ENGLISH} #a #b #c #d #e #f #g #h #i #j #k #l"), "hashes"),
        (format!("{ENGLISH} Lorem ipsum."), "lorem-ipsum"),
        (format!("{ENGLISH} if (x) {{"), "curly-bracket"),
        (ENGLISH.replace(". ", " "), "few-sentences"),
        (ENGLISH.replace(".\n", "\n").replace("fabric.", "fabric"), "unpunctuated-lines"),
        (format!("the and {stuffed}"), "keyword-stuffing"),
        (salad.trim_end().into(), "few-distinct-words"),
    ];
    for (text, rule) in cases {
        assert_eq!(outcome(&curator("[quality]\nlanguage = 'en'"), &text), Err(rule));
        assert_ne!(
            outcome(&curator(&format!("[quality]\nlanguage = 'en'\nskip = '{rule}'")), &text),
            Err(rule)
        );
    }
}

#[test]
fn a_limit_moves_its_rule_either_way() {
    let judged =
        |limit: &str, text: &str| outcome(&curator(&format!("[quality.limits]\n{limit}")), text).err();
    let strict = [
        ("top-2-gram", 0.001),
        ("few-words", 90.0),
        ("many-words", 60.0),
        ("short-words", 5.0),
        ("long-words", 4.0),
        ("few-letter-words", 0.99),
        ("few-stop-words", 8.0),
        ("few-sentences", 6.0),
        ("list-like", 0.001),
    ];
    for (rule, limit) in strict {
        assert_eq!(judged(&format!("{rule} = {limit}"), ENGLISH), Some(rule));
    }
    assert_eq!(
        judged("few-stop-words = 5\nfew-sentences = 7", &format!("{ENGLISH} It is done. We rest.")),
        None
    );
    assert_eq!(judged("short-line-chars = 500", ENGLISH), Some("short-lines"));
    assert_eq!(judged("max-word-chars = 5", ENGLISH), Some("few-sentences"));
    let headed = format!("Two words\n{ENGLISH}");
    assert_eq!(outcome(&curator("quality.limits.min_line_words = 2"), &headed).unwrap(), headed);
    assert_eq!(judged("curly-bracket = 1", &format!("{ENGLISH} if (x) {{")), None);
    assert_eq!(outcome(&curator("quality.stop_words = ['shuttle', 'reed']"), ENGLISH), Err("few-stop-words"));
}

#[test]
fn a_limit_for_one_preset_counts_over_one_for_all() {
    let settings =
        ["quality.limits.zh.few-words=10", "quality.limits.zh.hashes=1", "quality.limits.few-words=500"];
    let flags: Vec<_> = settings.iter().flat_map(|setting| ["--set", setting]).collect();
    let curated = Curated::of(&[ENGLISH, CHINESE], &[&["--stages", "quality"], &flags[..]].concat());
    assert_eq!((curated.texts(), curated.accounts("detail")), (vec![CHINESE], vec!["75; the limit is 500"]));
    assert_ne!(
        curated.report["plan"],
        Curated::of(&[ENGLISH, CHINESE], &["--stages", "quality"]).report["plan"]
    );
    for (limit, words) in [
        ("few-word = 3", "did you mean `few-words`"),
        ("few-words = 'ten'", "should be a number"),
        ("few-words = -1", "0 or more"),
        ("few-letter-words = 80", "from 0 to 1"),
        ("fr.few-words = 3", "not among `quality.presets`"),
        ("zh.curly-bracket = 3", "only the preset `en`"),
    ] {
        assert_mentions(&refusal(&format!("[quality.limits]\n{limit}")), &[words]);
    }
}

#[test]
fn the_markdown_preset_keeps_manuals_and_dialogue_whole_and_drops_junk() {
    let code = "```rust\nfor pick in 0..9 { shed[pick % 2].lift(); }\n```\n".repeat(3);
    let table = "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n";
    let manual = |prose: &str| {
        format!("# 1. `loom`\n\n{prose}\n\n{code}\n{table}\n- **[…](https://example.org/1/2)**\n")
    };
    let lines = [
        "Is it done, then?",
        "No, not yet.",
        "Why not, Ana?",
        "The warp, sir, has snapped.",
        "Again? Where?",
        "There, by the reed, and here.",
        "Well, tie it!",
        "I can't, sir.",
        "Oh, give it to me, child.",
        "Yes, sir. Mind your thumb.",
        "Ow! Fetch water, quickly!",
        "Hot, or cold?",
        "Cold, of course.",
    ];
    let dialogue = lines.map(|line| format!("“{line}”")).join("\n");
    let (web, markdown) = (curator("[quality]\nrules = 'gopher'"), curator("quality.presets = 'markdown'"));
    for text in [manual(ENGLISH), manual(CHINESE), dialogue] {
        assert_eq!(outcome(&web, &text), Err("few-letter-words"));
        assert_eq!(outcome(&markdown, &text).as_deref(), Ok(&text[..]));
    }
    let numbers: String = (0..200).map(|number| format!("{} ", number * 7919)).collect();
    let junk = [
        (format!("The code:\n{code}"), "top-2-gram"),
        (format!("{ENGLISH} {numbers}"), "few-letter-words"),
        (format!("{ENGLISH}\n{}", "Buy the best yarn and save.\n".repeat(9)), "repeated-lines"),
        (words(1, 100), "few-stop-words"),
    ];
    for (text, rule) in junk {
        assert_eq!(outcome(&curator("[quality]\npresets = 'markdown'\nlanguage = 'en'"), &text), Err(rule));
    }
    assert_mentions(&refusal("quality.presets = ['en', 'markdown']"), &["both for en"]);
}

#[test]
fn a_file_of_fineweb_2_judges_its_language() {
    let scratch = Scratch::new();
    scratch.write("job/fra_Latn.yml", format!("\u{feff}{}", PRESET.replace('\n', "\r\n")));
    let config = scratch.write("job/job.toml", "quality.presets = ['en', 'fra_Latn.yml']");
    let texts = [
        FRENCH,
        ENGLISH,
        CHINESE,
        &FRENCH.replace("après", "suivant"),
        &FRENCH.replace(".\n", "\n").replace("bobine.", "bobine"),
    ];
    let curated = Curated::of(&texts, &["--config", &config]);
    assert_eq!(curated.texts(), texts[..3]);
    assert_eq!(curated.accounts("reason"), ["few-stop-words", "unpunctuated-lines"]);
    assert_eq!(curated.accounts("detail")[1], "0; the limit is 0.2");
    let counts = json!({"judged-by-en-v1": 1, "judged-by-fra_Latn": 3, "unjudged": 1});
    assert_eq!(curated.report["stages"][1]["counts"], counts);

    let swahili = format!("[quality]\npresets = '{}'\n", scratch.write("swh_Latn.yml", PRESET));
    assert_mentions(&refusal(&swahili), &["quality.language=swh_Latn"]);
    assert_eq!(outcome(&curator(&format!("{swahili}language = 'swh_Latn'")), ENGLISH), Err("few-stop-words"));

    let japanese = ["機を織る。\n糸を染める。", "機を織る。\n機を織る。"];
    let curated =
        Curated::of(&japanese, &["--stages", "quality", "--presets", &scratch.write("jpn_Jpan.yml", PRESET)]);
    assert_eq!(curated.accounts("reason"), ["repeated-lines"]);
    assert_mentions(&curated.stderr, &["jpn_Jpan", "only the rules on lines"]);
}

#[test]
fn a_damaged_preset_is_refused_before_any_work() {
    let scratch = Scratch::new();
    let input = scratch.write("a.txt", FRENCH);
    let cases = [
        ("fra_Latn.yml", "", "expected the keys"),
        ("fra_Latn.yml", "<html>404: Not Found", "is not one of"),
        ("fra_Latn.yml", &PRESET[..PRESET.find("top_n").unwrap()], "`top_n_grams` is missing"),
        ("fra_Latn.yml", &PRESET.replace("- [10, 0.12]\n", ""), "each n from 5 to 10"),
        ("fra_Latn.yml", &PRESET.replace("0.75", "0,75"), "`max_non_alpha_words_ratio` is `0,75`"),
        ("fra_Latn.yml", &PRESET.replace("0.75", "75"), "from 0 to 1"),
        ("fra_Latn.yml", &PRESET.replace("stopwords", "stop_words"), "did you mean `stopwords`"),
        ("fra_Latn.yml", &PRESET.replace("0.17]]", "0.17]"), "not valid YAML"),
        ("french.yml", PRESET, "language and script"),
    ];
    for (name, text, words) in cases {
        let flags =
            ["--stages", "quality", "--presets", &scratch.write(name, text), "--out", &scratch.path("out")];
        tokenloom(["curate", &input]).args(flags).finish().refuses(&[name, words]);
        assert!(!scratch.root().join("out").exists());
    }
}
