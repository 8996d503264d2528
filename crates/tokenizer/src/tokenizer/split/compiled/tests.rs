//! Holds compiled splitters to their plain twins: Oniguruma within `tokenizers`, and fancy-regex.

use fastrand::Rng;
use tokenizers::SplitDelimiterBehavior::{self, *};

use super::twin::CompiledTwin;
use super::{Compiled, Dialect, Step};
use crate::tokenizer::split::tests::tricky_text;
use crate::tokenizer::split::{Pattern, TIKTOKEN_SPELLINGS};

const WHITE: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

fn step(regex: &str, behavior: SplitDelimiterBehavior, invert: bool) -> Step {
    Step { regex: regex.into(), behavior, invert }
}

fn isolating(regexes: &[&str]) -> Vec<Step> {
    regexes.iter().map(|regex| step(regex, Isolated, false)).collect()
}

fn assert_agrees_on_tricky_text(steps: &[Step], dialect: Dialect) {
    let (twin, mut rng) = (CompiledTwin::new(steps, dialect).unwrap(), Rng::with_seed(1));
    let texts: Vec<_> = (0..300).map(|_| tricky_text(&mut rng)).collect();
    texts.iter().chain([&texts.concat()]).for_each(|text| twin.assert_agrees(text));
}

#[test]
fn the_rules_of_published_models_compile_and_agree() {
    let deepseek = [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        &format!(
            r"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{WHITE}"
        ),
    ];
    let kimi = Pattern::O200k.regex().replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]");
    for regexes in [
        &deepseek[..],
        &[&Pattern::Qwen.regex().replace(r"?\p{L}+", r"?[\p{L}\p{M}]+")],
        &[&format!(r"[\p{{Han}}]+|{kimi}")],
        &[" ?[^(\\s|[.,!?…。，、।۔،])]+"],
        &[r"\d{1,3}(?=(?:\d{3})*\b)", &Pattern::O200k.regex()],
        &[r"(?=(\d{3})+(?!\d))", r"[\r\n]", r"\s?\p{L}+", r"\s+$", r"\p{N}+", &Pattern::Gpt2.regex()],
        &[r" ?\w+|[[:punct:]]++|^\s|(?<=\n) +|\p{N}{1,3}+"],
        &[],
    ] {
        assert_agrees_on_tricky_text(&isolating(regexes), Dialect::Oniguruma);
    }
    for (_, regex) in TIKTOKEN_SPELLINGS {
        assert_agrees_on_tricky_text(&[step(regex, Removed, true)], Dialect::FancyRegex);
    }
}

#[test]
fn classes_hold_the_characters_that_onigurumas_do() {
    let all: String = ('\0'..'\u{33500}').chain('\u{e0000}'..'\u{e0200}').chain(['\u{10ffff}']).collect();
    let classes =
        r"\p{Lu}+|\p{Ll}+|\p{Lt}+|\p{Lm}+|\p{Han}+|\p{Lo}+|\p{M}+|\d+|\p{N}+|\p{P}+|\p{S}+|\s+|\p{Cf}+";
    let twin = CompiledTwin::new(&isolating(&[classes]), Dialect::Oniguruma).unwrap();
    twin.assert_agrees(&all);
}

fn any_regex(rng: &mut Rng, depth: u8) -> String {
    const ATOMS: [&str; 8] = ["a", "b", " ", "[ab]", r"\s", r"\S", "[^a]", "(?i:é)"];
    const PLACES: [&str; 7] = ["$", "^", r"\z", r"\A", "(?<=a)", r"(?<!\s)", r"(?!\S)"];
    const COUNTS: [&str; 12] = ["", "", "", "", "?", "*", "+", "+?", "??", "++", "{1,3}", "{2}"];
    let part = |rng: &mut Rng| match rng.u8(..if depth == 0 { 8 } else { 12 }) {
        0 => rng.choice(PLACES).unwrap().into(),
        1..8 => [rng.choice(ATOMS).unwrap(), rng.choice(COUNTS).unwrap()].concat(),
        8 => format!("{}{})", rng.choice(["(?=", "(?!"]).unwrap(), any_regex(rng, depth - 1)),
        _ => format!(
            "{}{}){}",
            rng.choice(["(?:", "(?>"]).unwrap(),
            any_regex(rng, depth - 1),
            rng.choice(COUNTS).unwrap()
        ),
    };
    let ways = (0..rng.u8(1..4)).map(|_| (0..rng.u8(1..4)).map(|_| part(rng)).collect::<String>());
    ways.collect::<Vec<_>>().join("|")
}

#[test]
fn any_sequence_of_regexes_and_behaviors_agrees() {
    let (mut rng, mut compiled) = (Rng::with_seed(2), 0);
    for _ in 0..1200 {
        let behaviors = [Isolated, Removed, Contiguous, MergedWithPrevious, MergedWithNext];
        let steps: Vec<_> = (0..rng.u8(1..3))
            .map(|_| step(&any_regex(&mut rng, 1), rng.choice(behaviors).unwrap(), rng.bool()))
            .collect();
        let Some(twin) = CompiledTwin::new(&steps, Dialect::Oniguruma) else { continue };
        compiled += 1;
        for _ in 0..30 {
            let text: String =
                (0..rng.u8(..24)).map(|_| rng.choice(['a', 'a', 'b', ' ', '\n', 'É']).unwrap()).collect();
            twin.assert_agrees(&text);
        }
    }
    assert!(compiled > 200, "{compiled}");
}

#[test]
fn what_cannot_be_compiled_is_named() {
    for (regex, cause) in [
        (r"(a)\1", r"`\1`"),
        (r"a(?i)b|c", "`(?i`"),
        (r"(?i:ss)", "`ss` in any case"),
        (r"(?<=ab)c", "a look behind of more than one character"),
        (r"\s{1,512}", "too many states"),
        (r"\p{Punct}", r"`\p{Punct}`"),
    ] {
        assert_eq!(Compiled::new(&isolating(&[regex]), Dialect::Oniguruma).err().as_deref(), Some(cause));
    }
}
