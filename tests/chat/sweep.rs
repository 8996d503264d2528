//! Every template at hand, on every kind of conversation.
//!
//! Each text, argument and reasoning is a word that stands nowhere else, so a mask can be judged with no
//! rule of ours: an answer's words are trained once, no other word is, and each answer ends in a stop.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tokenloom_data::{Chat, EncodedChat, Tokenizer};

use super::{record, show, tokenizer_json_with};
use crate::support::{Finish, python, test_data};

/// What the models stop on, as their templates' sources show.
const STOPS: &str = "</s> <|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|end|> <|return|> <|call|> <|calls|> <|user|> \
    <|observation|> <｜end▁of▁sentence｜> <end_of_turn> <turn|> <|tool_response> <|END_OF_TURN_TOKEN|> <|assistant_end|> \
    <|tools_suffix|> <seed:eos> <|message_sep|> [e~[ <SPECIAL_12> <sep> <|end_of_text|> <|endoftext|> <|eos|> \
    <reserved_106> <#user#> <_user> <end_of_sentence> <|content_model_end_sampling|> </assistant> <end_of_utterance>";
/// The starts of the names of templates that write no stop after some answers, and what those end in. It is
/// their last word where that is empty.
const UNENDED: [(&str, &str); 12] = [
    ("vllm--template_alpaca", ""),
    ("vllm--template_chatglm", ""),
    ("vllm--template_falcon", ""),
    ("lcpp--llama-cpp-rwkv-world", "\n\n"),
    ("lcpp--CohereForAI-c4ai-command-r-plus", "]```"),
    ("lcpp--deepseek-ai-DeepSeek-R1-Distill-Llama", "<｜tool▁call▁end｜>"),
    ("deepseek_r1_distill", "<｜tool▁call▁end｜>"),
    ("deepseekv3_v3", "<｜tool▁call▁end｜>"),
    ("lfm2_2_5_vl", "<|tool_call_end|>"),
    ("diffusion_gemma", ""),
    ("gemma4_v5", ""),
    ("gemma4_v10", ""),
];
/// What no answer has near its start, in lower case.
const HEADERS: [&str; 8] =
    ["assistant", "chatbot", "<|turn>", "of_turn", "response:", "bot>", "bot#", "outputs"];
/// It writes only a call's id, and for a call with none transformers has no name in the text.
const NAMES_BY_ID: &str = "ggml--moonshotai-Kimi-K2-Thinking";
/// They print a call's arguments, so transformers' prompts have Python's `repr` of an object and not JSON.
const PRINTS_ARGUMENTS: [&str; 1] = ["vllm--tool_phi4_mini"];

/// The words of a message, which look like `w123w`.
fn words(text: &str) -> Vec<&str> {
    let candidates = text.match_indices('w').filter_map(|(at, _)| text.get(at..at + 5));
    candidates.filter(|word| word.ends_with('w') && word[1..4].parse::<u32>().is_ok()).collect()
}

/// The template with a tokenizer of bytes, whose special tokens are those of its markers that `is_special` picks.
fn chat_with(source: &str, is_special: impl Fn(&str) -> bool) -> Chat {
    let markers = source.match_indices(['<', '[']).filter_map(|(start, open)| {
        let marker = &source[start..=start + source[start..].find(if open == "<" { '>' } else { ']' })?];
        let inside = &marker[1..marker.len() - 1];
        let is_capitals = inside.chars().all(|letter| letter.is_ascii_uppercase() || "/_".contains(letter));
        (inside.len() > 2 && !inside.contains([' ', '\n', '\'', '<', '{']) && (open == "<" || is_capitals))
            .then_some(marker)
    });
    let specials = markers.chain(["<|user|>", "<|assistant|>"]).filter(|marker| is_special(marker));
    let specials: Vec<_> =
        ["<s>"].into_iter().chain(specials.chain(["</s>"]).collect::<BTreeSet<_>>()).collect();
    let tokenizer = Tokenizer::from_json("bytes", &tokenizer_json_with(&specials)).unwrap();
    Chat::builder(&tokenizer)
        .template(source)
        .variable("bos_token", "<s>")
        .variable("eos_token", "</s>")
        .build()
        .unwrap()
}

/// Each trained stretch of a sequence that [`show`] wrote, with all the text before it.
fn answers(shown: &str) -> impl Iterator<Item = (String, &str)> {
    shown.match_indices('«').map(|(at, open)| {
        (shown[..at].replace(['«', '»'], ""), shown[at + open.len()..].split_once('»').unwrap().0)
    })
}

/// Whether a refusal advises a split that then fails on the same message.
fn promises_more(whole: &str, split: &str) -> bool {
    whole.contains("pass --split-turns") && whole.split(';').next() == split.split(';').next()
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, usize>,
    faults: Vec<String>,
}

struct Case<'a> {
    name: &'a str,
    reference: &'a Value,
    tally: &'a mut Tally,
}

impl<'a> Case<'a> {
    fn count(&mut self, what: &'static str) {
        *self.tally.counts.entry(what).or_default() += 1;
    }

    fn fault(&mut self, what: impl std::fmt::Display) {
        self.tally.faults.push(format!("{} on {}: {what}", self.name, self.reference["kind"]));
    }

    fn messages(&self) -> &'a [Value] {
        self.reference["record"]["messages"].as_array().unwrap()
    }

    /// The `others` have other special tokens, which must not change a mask.
    fn check(&mut self, chat: &Chat, others: &[Chat]) {
        let conversation = record(self.reference["record"].clone());
        self.count("conversations");
        let text = chat.render(&conversation).ok();
        self.check_text(text.as_deref());
        let whole = |chat: &Chat| chat.encode(&conversation).map(|encoded| show(chat, &encoded));
        let shown = whole(chat);
        for other in others.iter().map(whole).filter(|other| other.as_ref().ok() != shown.as_ref().ok()) {
            self.fault(format!("with other special tokens it is {other:?}, and not {shown:?}"));
        }
        match &shown {
            Ok(shown) => {
                self.count("whole: trained");
                self.check_masks(std::slice::from_ref(shown));
                if self.reference["text"] == json!(text) {
                    self.check_tags(shown);
                }
            }
            Err(refusal) => self.check_refusal(&refusal.to_string(), text.as_deref()),
        }
        let show_all =
            |turns: Vec<EncodedChat>| turns.iter().map(|turn| show(chat, turn)).collect::<Vec<_>>();
        match (chat.encode_turns(&conversation).map(show_all), shown) {
            (Ok(sequences), _) => {
                self.count("split: trained");
                self.check_masks(&sequences);
                self.check_prompts(&sequences);
            }
            (Err(refusal), Err(whole)) if !promises_more(&whole.to_string(), &refusal.to_string()) => {
                self.count("split: refused")
            }
            (Err(refusal), _) => self.fault(format!("split, it is refused: {refusal}")),
        }
    }

    fn check_text(&mut self, text: Option<&str>) {
        match (self.reference["text"].as_str(), text) {
            (None, _) => self.count("text: transformers fails"),
            (theirs, ours) if theirs == ours => self.count("text: equal"),
            (_, Some(ours)) if self.reference["converted"] == ours => {
                self.count("text: equal, given strings")
            }
            (Some(theirs), Some(ours))
                if self.name == NAMES_BY_ID && ours.replace("functions.tide:0", "") == theirs =>
            {
                self.count("text: equal but for a made-up id")
            }
            (Some(theirs), ours) => self.fault(format!("{ours:?} is not {theirs:?}")),
        }
    }

    fn check_masks(&mut self, sequences: &[String]) {
        let trained: Vec<_> =
            sequences.iter().flat_map(|shown| answers(shown)).map(|(_, answer)| answer).collect();
        for message in self.messages() {
            for word in words(&message.to_string()) {
                let times = trained.iter().map(|answer| answer.matches(word).count()).sum::<usize>();
                if times != usize::from(message["role"] == "assistant") || !sequences.concat().contains(word)
                {
                    self.fault(format!("{word} is trained {times} times in {trained:?}"));
                }
            }
        }
        for answer in trained {
            let ends_in =
                |end: &str| if end.is_empty() { answer.ends_with('w') } else { answer.ends_with(end) };
            if UNENDED.iter().any(|(name, end)| self.name.starts_with(name) && ends_in(end)) {
                self.count("answers that the template does not end");
            } else if !STOPS.split(' ').any(ends_in) {
                self.fault(format!("{answer:?} ends in no stop"));
            }
            let start = format!(
                "{:.25}",
                answer.trim_start().split(words(answer).first().unwrap_or(&"»")).next().unwrap()
            );
            if HEADERS.iter().any(|header| start.to_lowercase().contains(header)) {
                self.fault(format!("{answer:?} starts with a header"));
            }
        }
    }

    fn check_refusal(&mut self, refusal: &str, text: Option<&str>) {
        let lost = refusal.split_once("would lose").and_then(|(_, rest)| rest.split_once("message "));
        let (cause, is_true) = match lost {
            _ if refusal.contains("for certain") => ("whole: not found for certain", true),
            Some(_) if refusal.contains("the tool's name") => {
                ("whole: a part is lost", self.name == NAMES_BY_ID)
            }
            Some((_, rest)) => {
                let message = &self.messages()[rest.split(' ').next().unwrap().parse::<usize>().unwrap() - 1];
                let text = self.reference["text"].as_str().or(text).unwrap_or_default();
                ("whole: a part is lost", words(&message.to_string()).iter().any(|word| !text.contains(word)))
            }
            None => ("whole: the template fails", self.reference["text"].is_null()),
        };
        self.count(cause);
        if !is_true || refusal.contains("the reasoning") && !refusal.contains("--split-turns") {
            self.fault(format!("it is not true that {refusal}"));
        }
    }

    /// The manual lists how tags differ: in white space, in how much of the prompt they take, and in a last EOS.
    fn check_tags(&mut self, shown: &str) {
        let Some(tagged) = self.reference["tagged"].as_array() else { return };
        let theirs: Vec<_> = tagged.iter().map(|text| text.as_str().unwrap().trim()).collect();
        let ours: Vec<_> = answers(shown).map(|(_, answer)| answer.trim()).collect();
        let squeezed = |answers: &[&str]| answers.concat().replace('\n', "");
        let ends_alike = |(ours, theirs): (&&str, &&str)| theirs.ends_with(ours) || ours.ends_with(theirs);
        match theirs.strip_suffix(&["</s>"]) {
            _ if squeezed(&ours) == squeezed(&theirs) => self.count("tags: equal"),
            Some(turns) if ours == turns => self.count("tags: take a last EOS"),
            _ if ours.len() == theirs.len() && ours.iter().zip(&theirs).all(ends_alike) => {
                self.count("tags: start elsewhere")
            }
            _ => self.fault(format!("{ours:?} are not {theirs:?}")),
        }
    }

    /// Each answer follows its own prompt, and no sequence is the start of another.
    fn check_prompts(&mut self, sequences: &[String]) {
        let seen: Vec<_> = sequences.iter().flat_map(|shown| answers(shown)).collect();
        let prompts = self.reference["prompts"].as_array().unwrap().iter();
        let answers_at = self.messages().iter().filter(|message| message["role"] == "assistant");
        // With parts, transformers' prompt is of no use where the template takes only strings.
        let is_comparable =
            self.reference["text"] == self.reference["converted"] || self.reference["kind"] != "parts";
        for (prompt, message) in prompts.zip(answers_at).filter(|_| is_comparable) {
            let (Some(prompt), message) = (prompt.as_str(), message.to_string()) else { continue };
            let Some((before, _)) = seen.iter().find(|(_, answer)| answer.contains(words(&message)[0]))
            else {
                continue;
            };
            let is_thought = |end: &str| {
                ["think", "thought", "reasoning", "<|endoftext|>"]
                    .iter()
                    .any(|word| end.to_lowercase().contains(word))
            };
            if before == prompt {
                self.count("split: answers after their prompt");
            } else if prompt.strip_prefix(before).is_some_and(|end| end.len() < 32 && is_thought(end)) {
                self.count("split: answers after their prompt, less a forced thought");
            } else if before.strip_prefix(prompt) == Some("<|turn>model\n") {
                self.count("split: answers after their prompt and the header that it lacks");
            } else if before.replace("functions.tide:0", "") == prompt
                || self.reference["text"] != self.reference["converted"]
                    && PRINTS_ARGUMENTS.contains(&self.name)
            {
                self.count("split: answers after their prompt, with calls converted");
            } else {
                self.fault(format!("an answer follows {before:?}, and not {prompt:?}"));
            }
        }
        let texts = sequences.iter().map(|shown| shown[..shown.rfind('»').unwrap()].replace(['«', '»'], ""));
        let texts: Vec<_> = texts.collect();
        if (0..texts.len()).any(|at| texts[at + 1..].iter().any(|later| later.starts_with(&texts[at]))) {
            self.fault("fewer sequences would do");
        }
    }
}

#[test]
fn every_template_gives_the_text_of_transformers_and_a_right_mask() {
    let Some(data) = test_data("") else { return };
    let mut tally = Tally::default();
    let templates = python(include_str!("sweep.py")).arg(data).finish().json_lines();
    for template in &templates {
        let [name, source] = ["name", "source"].map(|key| template[key].as_str().unwrap());
        let chat = chat_with(source, |marker| marker.contains(['|', '｜', '[']));
        let others = [chat_with(source, |_| false), chat_with(source, |_| true)];
        for reference in template["cases"].as_array().unwrap() {
            Case { name, reference, tally: &mut tally }.check(&chat, &others);
        }
    }
    let Tally { counts, faults } = tally;
    println!("{} templates: {counts:#?}", templates.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(templates.len() > 300 && counts["whole: trained"] > counts["conversations"] / 2);
    assert!(counts.get("whole: not found for certain").unwrap_or(&0) * 500 <= counts["conversations"]);
}
