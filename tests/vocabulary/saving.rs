//! Where `tokenizer train` writes, and what it leaves alone. Python's tests load the result in transformers.

use std::fs;

use tokenloom::{Algorithm, ErrorKind, Tokenizer, TokenizerTrainer};

use super::{read_json, train};
use crate::support::{Finish, Scratch};

const TEMPLATE: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}";

#[test]
fn a_folder_keeps_the_eos_and_the_template() {
    let scratch = Scratch::new();
    let (input, template) = (scratch.write("in.txt", "warp and weft"), scratch.write("chat.jinja", TEMPLATE));
    let flags = format!(
        "--algorithm word --special-token <|endoftext|> --eos-token <|end|> --chat-template {template}"
    );
    let trainer = TokenizerTrainer::new(Algorithm::Word).special_token("<|endoftext|>");
    let trained =
        trainer.eos_token("<|end|>").chat_template(TEMPLATE).train_on_text("warp and weft").unwrap();
    trained.save(scratch.path("rust/")).unwrap();
    train(&input, &scratch.path("new/"), &flags).finish().exits(0);
    train(&input, &scratch.path("tokenizer.json"), &flags).finish().exits(0);

    let saved = ["rust", "new", "tokenizer.json"].map(|name| Tokenizer::load(&scratch.path(name)).unwrap());
    for tokenizer in saved.iter().chain([&trained.tokenizer().unwrap()]) {
        assert_eq!((tokenizer.eos_id(), tokenizer.chat_template()), (Some(4), Some(TEMPLATE)));
    }
    assert_eq!(trained.save(scratch.path("alone.json")).unwrap_err().kind(), ErrorKind::Settings);

    // Training again replaces both files.
    train(&input, &scratch.path("new"), "--algorithm word").finish().exits(0);
    assert_eq!(Tokenizer::load(&scratch.path("new")).unwrap().chat_template(), None);
    assert_eq!(read_json(scratch.path("new/tokenizer_config.json"))["eos_token"], "<|endoftext|>");
}

#[test]
fn what_describes_another_tokenizer_goes_only_when_asked() {
    for (name, contents) in
        [("tokenizer_config.json", r#"{"model_max_length": 8}"#), ("chat_template.jinja", TEMPLATE)]
    {
        let scratch = Scratch::new();
        let (input, theirs) =
            (scratch.write("in.txt", "warp"), scratch.write(&format!("model/{name}"), contents));
        let (folder, file) = (scratch.path("model"), scratch.path("model/tokenizer.json"));
        let weights = scratch.write("model/config.json", "{}");
        train(&input, &folder, "--algorithm word").finish().refuses(&[name, "--overwrite"]);
        train(&input, &file, "--algorithm word --eos-token <|end|>").finish().refuses(&[name, "--overwrite"]);
        train(&input, &file, "--algorithm word").finish().exits(0);
        assert_eq!(fs::read_to_string(&theirs).unwrap(), contents);

        train(&input, &folder, "--algorithm word --eos-token <|end|> --overwrite").finish().exits(0);
        let tokenizer = Tokenizer::load(&folder).unwrap();
        assert_eq!((tokenizer.eos_id(), tokenizer.chat_template()), (tokenizer.token_id("<|end|>"), None));
        assert!(fs::exists(weights).unwrap());
    }
}

#[test]
fn a_bad_template_or_place_is_refused_and_nothing_is_written() {
    let scratch = Scratch::new();
    let input = scratch.write("in.txt", "warp");
    for (contents, out, word) in [
        ("{% for m in messages %}", "new/", "not valid Jinja"),
        ("some notes", "new/", "no chat template"),
        (TEMPLATE, "own.json", "write to a folder"),
        (TEMPLATE, "gone/new/", "no folder"),
        (TEMPLATE, "in.txt/", "not a folder"),
    ] {
        let flags = format!("--algorithm word --chat-template {}", scratch.write("chat.jinja", contents));
        train(&input, &scratch.path(out), &flags).finish().refuses(&[word]);
    }
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 2);
}
