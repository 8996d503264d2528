//! Seeded tokenizers of every build, on seeded texts, against their plain twins.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use prost::Message;
use serde_json::{Value, json};

use crate::tokenizer::encoder::Output;
use crate::tokenizer::files::MODEL;
use crate::tokenizer::sentencepiece::proto;
use crate::{Encoder, Engine, Files, Special, Tokenizer};

/// What pieces are made of. The last few are often left without a piece of their own.
const LETTERS: &[&str] = &[
    "a", "a", "b", "b", "e", "▁", ".", ".", "<", "s", ">", "é", "织", "机", "\n", "\u{301}", "ᄒ", "f", "'",
];
#[rustfmt::skip]
const ODD: &[&str] = &[
    " ", " ", " ", " ", "  ", "                   ", "\t", "\r\n", "\r", "\0", "\u{4}", "\u{a0}", "\u{2028}", "\u{200b}",
    "\u{200d}", "\u{600}", "\u{323}", "A", "É", "İ", "ａ", "ﬁ", "¨", "\u{fffd}", "布", "\u{f900}", "。", "하", "\u{1161}", "🇮", "🙂",
    "\u{20000}", "``", "<s>", "<unk>", "<m>", "＜s>", "bab", 
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "abaabbbabaaabababbaabbbbabaaaabbabababbbaabaababbabaabbbabaaabababbaab",
];
#[rustfmt::skip]
const RULES: &[(&str, &str)] = &[
    ("\t", " "), ("\n", " "), ("\r", " "), ("\u{a0}", " "), ("▁", " "), ("\u{4}", ""), ("\u{200b}", ""), ("ａ", "a"),
    ("＜", "<"), ("ﬁ", "fe"), ("¨", " \u{301}"), ("e\u{301}", "é"), ("ａ\u{301}\u{323}", "b"), ("ᄒ\u{1161}", "하"),
    ("\u{600}", "b"), ("。", ". "),
];

fn pick<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

fn text(rng: &mut Rng, most_parts: usize) -> String {
    let oddity = rng.f32();
    let part = |_| {
        let parts = if rng.f32() < oddity * oddity { ODD } else { LETTERS };
        pick(rng, parts).replace('▁', if rng.u8(..) < 8 { "▁" } else { " " })
    };
    (0..most_parts).map(part).collect()
}

/// Most of [`RULES`], in a double array that gives each node a block of its own.
fn character_map(rng: &mut Rng) -> Vec<u8> {
    let (mut units, mut replacements) = (vec![1_u32 << 31; 512], Vec::new());
    units[0] = 256 << 10;
    for (from, to) in RULES.iter().filter(|_| rng.u8(..) < 220) {
        let (mut block, mut index) = (256, 0);
        for byte in from.bytes() {
            index = block ^ usize::from(byte);
            if units[index] >> 31 == 1 {
                units[index] = ((index ^ units.len()) as u32) << 10 | u32::from(byte);
                units.extend([1 << 31; 256]);
            }
            block = index ^ (units[index] >> 10) as usize;
        }
        units[index] |= 1 << 8;
        units[block] |= replacements.len() as u32;
        replacements.extend(to.bytes().chain([0]));
    }
    let size = 4 * units.len() as u32;
    [size].into_iter().chain(units).flat_map(u32::to_le_bytes).chain(replacements).collect()
}

/// Pieces, and the merges that made the longer ones. A score is one of a few, so that ties are common.
fn vocabulary(rng: &mut Rng) -> (Vec<(String, f32)>, Vec<[String; 2]>) {
    let mut pieces: Vec<String> =
        LETTERS[..rng.usize(11..=LETTERS.len())].iter().map(|&own| own.into()).collect();
    pieces.dedup();
    let (mut merges, has_inner_blanks) = (Vec::new(), rng.bool());
    let special = [["<", "s"], ["<s", ">"]].map(|pair| pair.map(String::from));
    for round in 0..rng.usize(2..80) {
        let pair = special.get(round).cloned().unwrap_or_else(|| [pick(rng, &pieces), pick(rng, &pieces)]);
        if has_inner_blanks || !pair[1].starts_with('▁') {
            pieces.extend(Some(pair.concat()).filter(|joined| !pieces.contains(joined)));
            merges.push(pair);
        }
    }
    let scores: Vec<f32> = (0..8).map(|_| -3.0 - 12.0 * rng.f32()).collect();
    (
        pieces.into_iter().map(|piece| (piece, pick(rng, &scores) - pick(rng, &[0.0, 0.0, 0.002]))).collect(),
        merges,
    )
}

fn byte_pieces() -> impl Iterator<Item = (String, f32)> {
    (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 0.0))
}

fn stages(rng: &mut Rng, engine: Engine) -> (Vec<Value>, Value) {
    let plain = |name: &str| json!({"type": name});
    let replace =
        |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let unicode = ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"].map(plain);
    if engine == Engine::WordPiece {
        let bert = json!({"type": "BertNormalizer", "clean_text": rng.u8(..) > 30, "lowercase": rng.bool(),
            "handle_chinese_chars": rng.u8(..) > 30, "strip_accents": pick(rng, &[None, Some(true), Some(false)])});
        let step = |_| if rng.u8(..) < 170 { bert.clone() } else { pick(rng, &unicode) };
        let steps = (0..2).map(step).collect::<Vec<_>>().split_off(rng.usize(..3));
        return (steps, plain(pick(rng, &["BertPreTokenizer", "BertPreTokenizer", "Whitespace"])));
    }
    let map =
        json!({"type": "Precompiled", "precompiled_charsmap": BASE64_STANDARD.encode(character_map(rng))});
    let squeeze =
        json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": pick(rng, &[" ", "▁"])});
    let strip = json!({"type": "Strip", "strip_left": rng.bool(), "strip_right": rng.bool()});
    let (prepend, blanks) = (json!({"type": "Prepend", "prepend": "▁"}), replace(" ", "▁"));
    let metaspace = |scheme: &str, split: bool| json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
    let any_metaspace = metaspace(pick(rng, &["always", "first", "never"]), rng.bool());
    let t5 =
        json!({"type": "Sequence", "pretokenizers": [plain("WhitespaceSplit"), metaspace("always", true)]});
    let gemma = json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false});
    let either = pick(rng, &[any_metaspace.clone(), t5.clone()]);
    match rng.u8(..10) {
        0 => (vec![prepend, blanks], Value::Null),
        1 => (vec![blanks], gemma),
        2 => (vec![], any_metaspace),
        3 => (vec![map], either),
        4 => (vec![map, squeeze], either),
        5 => (vec![map, strip, squeeze], either),
        _ => {
            let others =
                [map, squeeze, strip, prepend, blanks, plain("Nmt"), replace("``", "'"), replace("f", "")];
            let step = |_| if rng.u8(..3) == 0 { pick(rng, &unicode) } else { pick(rng, &others) };
            (
                (0..4).map(step).collect::<Vec<_>>().split_off(rng.usize(..4)),
                pick(rng, &[any_metaspace, t5, Value::Null]),
            )
        }
    }
}

fn tokenizer_json(rng: &mut Rng, engine: Engine) -> Value {
    let ((mut pieces, merges), byte_fallback) = (vocabulary(rng), rng.bool());
    pieces.insert(0, ("<unk>".into(), 0.0));
    pieces.extend(byte_pieces().filter(|_| byte_fallback));
    if engine == Engine::WordPiece {
        let continuing =
            pieces.iter().filter(|_| rng.u8(..) < 200).map(|(text, _)| (format!("##{text}"), 0.0));
        pieces.extend(continuing.collect::<Vec<_>>());
    }
    let ids: Value = pieces.iter().zip(0..).map(|((text, _), id)| (text, id)).collect();
    let mut new_ids = pieces.len()..;
    let is_plain = rng.bool();
    let contents = &["<unk>", "<s>", "<m>", "bab", "\n"][..rng.usize(1..=5)];
    let added = contents.iter().map(|&content| {
        let id = ids.get(content).cloned().unwrap_or_else(|| new_ids.next().into());
        let [normalized, lstrip, rstrip, single_word] =
            [(); 4].map(|()| !is_plain && content != "\n" && rng.u8(..5) == 0);
        json!({"id": id, "content": content, "special": content.starts_with('<'), "normalized": normalized,
            "lstrip": lstrip, "rstrip": rstrip && contents.len() < 5, "single_word": single_word})
    });
    let added: Value = added.collect();
    let model = match engine {
        Engine::CharacterBpe => json!({"type": "BPE", "vocab": ids, "merges": merges, "unk_token": "<unk>",
            "fuse_unk": rng.bool(), "byte_fallback": byte_fallback}),
        Engine::WordPiece => json!({"type": "WordPiece", "vocab": ids, "unk_token": "<unk>",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": pick(rng, &[4, 100])}),
        _ => json!({"type": "Unigram", "vocab": pieces, "unk_id": 0, "byte_fallback": byte_fallback}),
    };
    let (normalizers, pre_tokenizer) = stages(rng, engine);
    json!({"added_tokens": added, "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": pre_tokenizer, "decoder": {"type": "ByteFallback"}, "model": model})
}

fn sentencepiece_model(rng: &mut Rng, model_type: i32) -> Tokenizer {
    let piece = |kind| move |(text, score)| proto::Piece { text, score, kind: Some(kind) };
    let mut pieces: Vec<_> = vocabulary(rng).0.into_iter().map(piece(proto::NORMAL)).collect();
    let (byte_fallback, kept) = (rng.bool(), &["<m>", "ａb", "f  "][..pick(rng, &[0, 0, 1, 2, 3])]);
    pieces.push(piece(proto::UNKNOWN)(("<unk>".into(), 0.0)));
    pieces.extend(byte_pieces().filter(|_| byte_fallback).map(piece(proto::BYTE)));
    pieces.extend(kept.iter().map(|&text| (text.into(), 0.0)).map(piece(proto::USER_DEFINED)));
    let trainer = proto::TrainerSpec { model_type: Some(model_type), byte_fallback, ..Default::default() };
    let normalizer = proto::NormalizerSpec {
        character_map: if rng.bool() { character_map(rng) } else { Vec::new() },
        add_dummy_prefix: Some(rng.bool()),
        remove_extra_white_space: Some(rng.bool()),
        escape_white_space: Some(rng.u8(..) > 20),
    };
    let mut files = Files::default();
    let file = proto::ModelFile { pieces, trainer: Some(trainer), normalizer: Some(normalizer) };
    files.insert(MODEL, file.encode_to_vec());
    Tokenizer::from_files("model", files, None).unwrap()
}

/// Holds the ids of each text equal to the twin's, whole and cut in two. Returns how many texts had a cut.
fn agree(tokenizer: &Tokenizer, texts: impl Iterator<Item = String>, name: &str) -> usize {
    let (mut encoder, mut cuts) = (Encoder::<u16>::new(tokenizer), 0);
    for (text, special) in texts.zip([Special::Text, Special::Parse].into_iter().cycle()) {
        let [mut expected, mut whole, mut parts] = Default::default();
        encoder.encode_plainly(&text, special, &mut expected).unwrap();
        encoder.encode(&text, special, &mut whole).unwrap();
        assert_eq!(whole, expected, "{text:?}, {special}, {name}");
        if let Some(cut) = tokenizer.last_cut(&text[..text.floor_char_boundary(text.len() * 2 / 3)], special)
        {
            encoder.encode_part(&text[..cut], special, false, &mut parts).unwrap();
            encoder.encode_part(&text[cut..], special, true, &mut parts).unwrap();
            assert_eq!(parts, expected, "{:?}, {special}, {name}", text.split_at(cut));
            cuts += 1;
        }
    }
    cuts
}

fn texts(rng: &mut Rng) -> impl Iterator<Item = String> {
    (0..60).map(|round| text(rng, round))
}

/// How many tokenizers of each kind. More are tried with `TOKENLOOM_TEST_ROUNDS`.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TOKENLOOM_TEST_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap())
}

fn json_agrees(engine: Engine) {
    let (mut tuned, mut cuts) = (0, 0);
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut file = tokenizer_json(&mut rng, engine);
        let tokenizer = Tokenizer::from_json("json", &file.to_string()).unwrap();
        if tokenizer.engine() == engine {
            file["model"].take();
            cuts += agree(&tokenizer, texts(&mut rng), &format!("seed {seed}: {:.1500}", file.to_string()));
            tuned += 1;
        }
    }
    assert!(tuned > seeds().count() * 3 / 4 && cuts > 10 * tuned, "{tuned} were tuned, with {cuts} cuts");
}

#[test]
fn bpe_on_characters_is_that_of_tokenizers() {
    json_agrees(Engine::CharacterBpe);
}

#[test]
fn wordpiece_is_that_of_tokenizers() {
    json_agrees(Engine::WordPiece);
}

#[test]
fn unigram_is_that_of_tokenizers() {
    json_agrees(Engine::Unigram);
}

#[test]
fn aligned_tokens_end_where_tokenizers_says() {
    let mut own_ends = 0;
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let file = tokenizer_json(&mut rng, Engine::CharacterBpe);
        let tokenizer = Tokenizer::from_json("json", &file.to_string()).unwrap();
        let model = &tokenizer.model;
        if !matches!(&model.core, crate::tokenizer::Core::Pieces(pieces) if pieces.aligns(&model.added)) {
            continue;
        }
        let (mut encoder, general) = (Encoder::<u32>::new(&tokenizer), model.general().unwrap().unwrap());
        // The crate is given a copy with literal tokens blotted out by letters, which are then part of a word.
        let has_single_word = model.added.iter().any(|token| token.single_word);
        for (text, parses) in texts(&mut rng).zip([true, has_single_word].into_iter().cycle()) {
            let [mut ours, mut theirs]: [(Vec<u32>, Vec<usize>); 2] = Default::default();
            let literal = (!parses).then_some(0..text.len());
            encoder.encode_aligned(&text, literal.as_slice(), &mut ours.0, &mut ours.1).unwrap();
            let out = &mut Output { ids: &mut theirs.0, ends: Some(&mut theirs.1) };
            general.encode_aligned(&text, &model.added, |_| parses, out).unwrap();
            assert_eq!(ours, theirs, "{text:?}, seed {seed}");
        }
        own_ends += 1;
    }
    assert!(own_ends > 10, "{own_ends}");
}

#[test]
fn sentencepiece_in_parts_is_sentencepiece_at_once() {
    for seed in seeds() {
        for model_type in [proto::BPE, proto::UNIGRAM] {
            let mut rng = Rng::with_seed(seed);
            let tokenizer = sentencepiece_model(&mut rng, model_type);
            // The long text takes Unigram's sums past the size at which they are brought back to zero.
            let long = (seed % 8 == 0).then(|| (0..600).map(|_| text(&mut rng, 50)).collect());
            agree(&tokenizer, texts(&mut rng).chain(long), &format!("seed {seed}, type {model_type}"));
        }
    }
}
