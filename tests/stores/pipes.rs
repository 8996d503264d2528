//! Stdin gives what the same bytes give in a file.

use tokenloom::Store;

use super::{encode, records, stored_documents};
use crate::support::{Finish, Scratch, python, tokenloom};

#[test]
fn stdin_is_read_as_a_file_is() {
    let (scratch, lines) = (Scratch::new(), records(4000, 60));
    let utf16 = format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let array = format!("[{}]", lines.trim_end().replace('\n', ",")).into_bytes();
    let file = scratch.write("a.jsonl", &lines);
    python("import gzip; gzip.main()").arg(&file).finish().exits(0);
    let (packed, expected) = (std::fs::read(format!("{file}.gz")).unwrap(), encode(&[&file]));
    for input in [lines.clone().into_bytes(), utf16, packed, array] {
        for name in ["-", "/dev/stdin"] {
            assert!(tokenloom(["encode", name]).finish_with(&input).json_lines() == expected, "{name}");
        }
    }
    let prose = format!("Prose, at length: {}", lines.replace('\n', "\nand then "));
    let piped = tokenloom(["encode", "-"]).finish_with(prose.as_bytes()).json_lines();
    assert!(piped == encode(&[&scratch.write("a.txt", prose)]));
}

#[test]
fn a_store_can_be_prepared_from_stdin_but_not_in_shares() {
    let (scratch, lines) = (Scratch::new(), records(4000, 60));
    let prepare = || tokenloom(["prepare", "-", "--out", &scratch.path("out")]);
    prepare().args(["--task", "0/2"]).finish_with(lines.as_bytes()).refuses(&["pipe"]);
    prepare().finish_with(format!("{lines}{{oops\n").as_bytes()).refuses(&["stdin, line 4001"]);
    prepare().finish().refuses(&["stdin", "empty"]);
    prepare().finish_with(lines.as_bytes()).exits(0);
    let expected = encode(&[&scratch.write("a.jsonl", lines), "--eos"]);
    assert!(stored_documents(&Store::open(scratch.path("out")).unwrap()) == expected);
}
