use serde_json::json;

use super::{run, with_texts};
use crate::support::{Finish, tokenloom};

#[test]
fn encode_adds_nothing_unless_asked() {
    let scratch = with_texts();
    assert_eq!(run(&scratch, "encode --text hi").json(), json!([5303]));
    assert_eq!(run(&scratch, "encode --text hi --eos").json(), json!([5303, 50256]));
    assert_eq!(run(&scratch, "encode --text <|endoftext|>").json(), json!([27, 91, 437, 1659, 5239, 91, 29]));
    assert_eq!(run(&scratch, "encode --text <|endoftext|> --special parse").json(), json!([50256]));
    assert!(!run(&scratch, "encode docs.jsonl").exits(0).stdout.contains("50256"));
    run(&scratch, "prepare docs.jsonl --out store").exits(0);
    assert_eq!(
        run(&scratch, "encode store").json_lines(),
        run(&scratch, "encode docs.jsonl --eos").json_lines()
    );
}

#[test]
fn decode_gives_a_long_file_back_byte_for_byte() {
    let (scratch, text) = (with_texts(), "Ends with CRLF,\r\n中文 and 🙂.  ".repeat(30_000));
    scratch.write("long.txt", &text);
    let ids = run(&scratch, "encode long.txt").exits(0).stdout;
    assert!(tokenloom(["decode"]).finish_with(ids.as_bytes()).exits(0).stdout == text);
}

#[test]
fn decode_is_strict_unless_told_otherwise() {
    let decode =
        |flags: &[&str], ids: &str| tokenloom([&["decode"], flags].concat()).finish_with(ids.as_bytes());
    decode(&[], "[5303]\n\n[8582]").refuses(&["stdin, line 3", "part of a character"]);
    assert_eq!(
        decode(&["--lossy", "--json"], "[5303]\r\n\r\n[8582]").json_lines(),
        [json!("hi"), json!("\u{fffd}")]
    );
    decode(&[], "[50257]").refuses(&["id 50257", "50257 tokens"]);
    decode(&[], "[-100]").refuses(&["-100"]);
    decode(&[], "hello").refuses(&["JSON array"]);
    decode(&[], "").refuses(&["empty"]);
}

#[test]
fn a_slow_tokenizer_is_told_of_once_wherever_it_encodes() {
    let scratch = with_texts();
    run(&scratch, "tokenizer train book.txt --algorithm word --out words.json").exits(0);
    let warnings = |line: &str| run(&scratch, line).exits(0).stderr.matches("no tuned encoder").count();
    for line in [
        "encode --text loom",
        "encode book.txt",
        "prepare docs.jsonl --out docs.store",
        "batches book.txt --stream",
        "batches book.txt docs.jsonl --weights 1,1 --steps 1",
    ] {
        assert_eq!(warnings(&format!("{line} --tokenizer words.json")), 1, "{line}");
    }
    assert_eq!(["batches docs.store", "encode docs.store", "encode book.txt"].map(warnings), [0; 3]);
}
