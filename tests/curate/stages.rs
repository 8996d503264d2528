//! Each stage that judges a document alone, through the library.

use serde_json::{Value, json};
use tokenloom::curate::{Curator, Document};

use super::{CHINESE, ENGLISH, curator, outcome, words};
use crate::support::{Scratch, assert_mentions, test_data};

fn reason(curator: &Curator, mut record: Value) -> Option<&'static str> {
    record["text"] = record.get("text").cloned().unwrap_or("text".into());
    curator
        .judge(&mut Document::from_json(&record.to_string(), "text").unwrap())
        .map(|rejection| rejection.reason)
}

#[test]
fn licence_goes_by_spdx_expressions_links_and_addresses() {
    let curator = curator(
        "[licence]\nallow = ['MIT', 'cc-by-*', 'GPL-2.0']\ndeny = ['CC-BY-NC*']\ndeny_urls = ['bad.example', 'https://example.org/private']",
    );
    let cases = [
        (json!("mit"), None),
        (json!("CC BY-SA 4.0"), None),
        (json!("https://creativecommons.org/licenses/by/4.0/"), None),
        (json!("Apache-2.0 OR (MIT AND GPL-2.0-or-later WITH Classpath-exception-2.0)"), None),
        (json!("MIT AND Apache-2.0"), Some("not-allowed")),
        (json!("MIT-0"), Some("not-allowed")),
        (json!(["MIT", "CC-BY-NC-4.0"]), Some("denied")),
        (json!(null), Some("no-licence")),
    ];
    for (licence, expected) in cases {
        assert_eq!(reason(&curator, json!({"license": licence})), expected, "{licence}");
    }
    let urls = [
        "http://WWW.Bad.example:80/x",
        "https://example.org/private/1",
        "https://notbad.example/",
        "https://example.org/",
    ];
    let denied = urls.map(|url| reason(&curator, json!({"license": "MIT", "url": url})).is_some());
    assert_eq!(denied, [true, true, false, false]);
}

#[test]
fn normalize_mends_damage_and_leaves_sound_text_alone() {
    let curator = curator("[normalize]\ndrop_lines = ['^Posted by']");
    let mended = [
        ("cafÃ© â€œhiâ€\u{9d} — naïve", "café “hi” — naïve"),
        ("itÃ¢â‚¬â„¢s", "it’s"),
        ("ä¸\u{ad}æ–‡", "中文"),
        ("浣犲ソ涓栫晫", "你好世界"),
        ("e\u{301}\0\u{200b}\x1b\r\nb\tc\rd", "é\nb\tc\nd"),
        ("\x1b[1;32mgreen\x1b(B\x1b[m \x1b[?25l\u{9b}2Kwords\x1b7", "green words"),
        ("\x1b]0;a title\x07a \x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\", "a link"),
        ("\x1b]never ended\nnext\x07", "never ended\nnext"),
        (
            "Skip to content\nText.\nPosted by Ana\n版权所有 某公司\nCopyright 2020 Acme. All rights reserved.",
            "Text.",
        ),
    ];
    for (damaged, meant) in mended {
        assert_eq!(outcome(&curator, damaged).as_deref(), Ok(meant));
    }
    for sound in [
        ENGLISH,
        CHINESE,
        "„Spaß“, «\u{a0}été\u{a0}», “IRMÃ”, Ångström",
        "می‌خواهم 👩‍💻",
        "We saw an\nadvertisement.\nWe baked cookies.\n\n  x = 1\n",
    ] {
        assert_eq!(outcome(&curator, sound).as_deref(), Ok(sound));
    }
    assert_eq!(outcome(&curator, "Back to top"), Err("nothing-left"));
}

#[test]
fn language_tags_and_filters_without_writing_over_a_field() {
    let curator = curator("[language]\nkeep = ['en', 'zh']");
    let technical = "使用 kubectl get pods --all-namespaces 命令可以查看 Kubernetes cluster 的状态";
    for (text, code) in
        [(ENGLISH, "en"), (technical, "zh"), ("これは日本語の文章です。", "ja"), ("12345", "und")]
    {
        let mut document = Document::new(text);
        assert_eq!(curator.judge(&mut document).is_none(), ["en", "zh"].contains(&code));
        assert_eq!(document.field("language").unwrap(), code);
    }
    let mut document =
        Document::from_json(&json!({"language": "Rust", "text": ENGLISH}).to_string(), "text").unwrap();
    curator.judge(&mut document);
    assert_eq!(
        json!([document.field("language"), document.field("detected_language")]),
        json!(["Rust", "en"])
    );
}

#[test]
fn language_tells_chinese_that_quotes_kana_from_japanese_that_quotes_chinese() {
    let chinese = [
        "这家店的招牌写着「きもの」，里面卖的却是雨伞。",
        "這家店的招牌寫著「きもの」，裡面賣的卻是雨傘。",
        "“ありがとうございます”是日语里表示感谢的说法。",
        "昨晚看了《となりのトトロ》，觉得很温暖。",
        "初音ミク的演唱会门票已经卖完了",
        "我们把这种布叫做ちりめん，也就是绉绸。",
    ];
    let japanese = [
        "中国語では「谢谢你的帮助」と言います。",
        "「おはよう」「今日は寒いね」",
        "東京都知事選挙、現職が再選",
        "基本的人権の尊重は国際的な原則である",
        "目的別ガイド一覧",
        "登録完了のお知らせ",
        "我が国の繊維産業は絢爛たる歴史を誇る。",
    ];
    for (texts, code) in [(&chinese[..], "zh"), (&japanese, "ja")] {
        for text in texts {
            let mut document = Document::new(*text);
            curator("[language]").judge(&mut document);
            assert_eq!(document.language(), Some(code), "{text}");
        }
    }
}

#[test]
fn length_counts_characters_and_trims_at_a_sentence() {
    let (drop, trim) = ("[length]\nmin_chars = 3\nmax_chars = 28", "\ntrim = true");
    let judged = ["丝绸", "丝绸布", CHINESE].map(|text| outcome(&curator(drop), text));
    assert_eq!(judged, [Err("too-short"), Ok("丝绸布".into()), Err("too-long")]);
    assert_eq!(
        outcome(&curator(&[drop, trim].concat()), CHINESE).unwrap(),
        "丝绸是用蚕丝织成的布料，在中国已经有几千年的历史。"
    );
}

#[test]
fn pii_gets_the_labelled_set_right_but_for_its_known_misses() {
    let curator = curator("[pii]");
    for line in include_str!("pii.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (mut text, mut expected) = (String::new(), String::new());
        for (index, part) in
            line.trim_start_matches("! ").replace('¦', "").replace('⏎', "\n").split(['⟦', '⟧']).enumerate()
        {
            let label = part.split_once(' ').filter(|_| index % 2 == 1);
            text += label.map_or(part, |(_, secret)| secret);
            expected += &label.map_or(part.into(), |(kind, _)| format!("<{kind}>"));
        }
        let found = outcome(&curator, &text).unwrap();
        assert_eq!(found == expected, !line.starts_with("! "), "{line}\n{found}");
    }
}

#[test]
fn pii_finds_the_same_in_full_width_and_leaves_the_rest_as_wide() {
    let widened = |text: &str| -> String {
        let wide = |character| match character {
            ' ' => '\u{3000}',
            '!'..='~' => char::from_u32(character as u32 + 0xfee0).unwrap(),
            _ => character,
        };
        text.chars().map(wide).collect()
    };
    let curator = curator("[pii]");
    let secrets = [
        ("ana.b+1@example.org", "EMAIL"),
        ("4111 1111 1111 1111", "CARD"),
        ("11010519491231002X", "CHINESE_ID"),
        ("+86 138-0013-8000", "PHONE"),
        ("(010)62345678", "PHONE"),
        ("203.0.113.77", "IP"),
        ("2001:db8:85a3::8a2e:370:7334", "IP"),
        (&format!("ghp_{}", "aB3".repeat(12)), "API_KEY"),
    ];
    for (secret, kind) in secrets {
        let (start, end) = secret.split_at(7);
        for spelt in [widened(secret), widened(start) + end, start.to_owned() + &widened(end)] {
            let found = outcome(&curator, &format!("第１２号（ＡＢ）：{spelt}，共３０元。")).unwrap();
            assert_eq!(found, format!("第１２号（ＡＢ）：<{kind}>，共３０元。"), "{spelt}");
        }
    }
    for sound in ["4111111111111112", "9913800138000123", "version 10.12.3.4", "logo@2x.png"].map(widened) {
        assert_eq!(outcome(&curator, &sound).unwrap(), sound);
    }
}

#[test]
fn pii_gets_through_long_runs_of_near_misses() {
    let curator = curator("[pii]");
    for text in ["sk-", "size=13800138000,", "1.", "a:", "a@", "１．"].map(|piece| piece.repeat(50_000)) {
        assert!(outcome(&curator, &text).unwrap() == text, "{}", &text[..20]);
    }
}

#[test]
fn safety_matches_whole_words_phrases_and_subdomains() {
    let scratch = Scratch::new();
    let list = scratch.write("words.txt", "\u{feff}# games\r\nbet\r\n\r\nSlot  Machine\r\n赌博\r\n");
    let lists = format!("[safety]\nword_files = '{list}'\ndomains = 'bad.example'\n");
    let strict = curator(&lists);
    let texts = [
        "A BET!",
        "a slot\nmachine",
        "禁止赌博活动",
        "下注bet吧",
        "见https://a.bad.example/x",
        "better alphabet",
        "http://notbad.example",
    ];
    assert_eq!(
        texts.map(|text| outcome(&strict, text).is_err()),
        [true, true, true, true, true, false, false]
    );
    assert_eq!(reason(&strict, json!({"url": "https://www.bad.example/"})), Some("listed-domain"));
    let lenient = curator(&format!("{lists}min_hits = 2\nmin_share = 0.1"));
    let texts = ["a bet", "a bet or a bet", &format!("bet bet {ENGLISH}")];
    assert_eq!(texts.map(|text| outcome(&lenient, text).is_err()), [false, true, false]);
}

#[test]
fn decontaminate_names_the_item_and_passes_over_a_common_phrase() {
    let scratch = Scratch::new();
    let (long, chinese) = (words(1, 80), "小明有五个苹果，吃了两个，又买了三个，现在他有几个苹果？");
    let items = format!(
        "id,question,answer\nq1,{long},yes\nq2,{chinese},六\nq3,Who wove the first silk cloth in China?,{}\nq4,Why?,no\n",
        words(2, 30)
    );
    let curator = curator(&format!("[decontaminate]\nbenchmarks = '{}'", scratch.write("quiz.csv", items)));
    let detail = |planted: &str| {
        curator.judge(&mut Document::new(format!("{ENGLISH} {planted} {CHINESE}"))).map(|found| found.detail)
    };
    assert_mentions(
        &detail(&long.to_uppercase().replace(' ', " \n")).unwrap(),
        &["quiz.csv:1 (q1)", "`question`", "68 of 68"],
    );
    assert_mentions(&detail(&chinese.replace('，', ", ")).unwrap(), &["(q2)"]);
    assert_mentions(&detail("who wove the first silk cloth in china").unwrap(), &["(q3)"]);
    assert_eq!(detail(&format!("Why? yes no {}", &long[..120])), None);
}

#[test]
fn languages_are_identified_in_the_declaration_of_human_rights() {
    let Some(path) = test_data("langid/udhr.jsonl") else { return };
    let (curator, records) = (curator("[language]"), std::fs::read_to_string(path).unwrap());
    let is_right = |record: &&str| {
        let mut document = Document::from_json(record, "text").unwrap();
        curator.judge(&mut document);
        document.field("lang").unwrap().as_str().unwrap().split('-').next() == document.language()
    };
    assert!(records.lines().filter(is_right).count() * 100 >= records.lines().count() * 93);
}
