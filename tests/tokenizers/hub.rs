//! The hub's cache and variables, against a small hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::json;

use crate::support::{Finish, Scratch, python, tokenloom};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const WORDS: &str = r#"{"model": {"type": "WordLevel", "vocab": {"?": 0, "hi": 1}, "unk_token": "?"}}"#;

/// Starts a hub, and returns its address and the requests that it gets.
fn serve() -> (String, mpsc::Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (path, has_token) = (
                lines[0].split(' ').nth(1).unwrap(),
                lines.iter().any(|line| line.ends_with("Bearer secret")),
            );
            let commit = format!("x-repo-commit: {COMMIT}");
            let (status, header, body) = match path {
                _ if path.starts_with("/old/") => {
                    (307, format!("location: {}", path.replace("/old/", "/new/")), "")
                }
                _ if path.starts_with("/gated/") && !has_token => (401, commit, ""),
                _ if path.ends_with("/tokenizer.json") => (200, commit, WORDS),
                _ => (404, commit, ""),
            };
            let sent = if lines[0].starts_with("HEAD") {
                ""
            } else if path.starts_with("/cut/") {
                &body[..9]
            } else {
                body
            };
            let _ = log.send(lines[0].clone());
            let _ = write!(
                stream,
                "HTTP/1.1 {status} x\r\n{header}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{sent}",
                body.len()
            );
        }
    });
    (address, requests)
}

#[test]
fn files_are_fetched_once_into_the_standard_cache() {
    let (home, (address, requests)) = (Scratch::new(), serve());
    let encode = |name: &str, variables: &[(&str, &str)]| {
        let mut command = tokenloom(["encode", "--text", "hi", "--tokenizer", name]);
        for variable in ["HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"] {
            command.env_remove(variable);
        }
        command.env("HF_HOME", home.root()).env("HF_ENDPOINT", &address).env("NO_PROXY", "127.0.0.1");
        command.envs(variables.iter().copied()).finish()
    };
    encode("hf:new/model", &[("HF_HUB_OFFLINE", "1")]).refuses(&["new/model", "HF_HUB_OFFLINE"]);
    assert_eq!(requests.try_iter().count(), 0);
    assert_eq!(encode("hf:new/model", &[]).json(), json!([1]));
    assert!(requests.try_iter().count() > 0);
    assert_eq!(encode("hf:new/model", &[]).json(), json!([1]));
    assert_eq!(requests.try_iter().count(), 0);

    let theirs = "import sys, huggingface_hub as h
print(open(h.hf_hub_download('new/model', 'tokenizer.json', cache_dir=sys.argv[1], local_files_only=True)).read())";
    assert_eq!(python(theirs).arg(home.path("hub")).finish().exits(0).stdout.trim(), WORDS);

    assert_eq!(encode("hf:old/model@v2", &[]).json(), json!([1]));
    encode("hf:gated/model", &[]).refuses(&["HF_TOKEN"]);
    home.write("token", "secret\n");
    assert_eq!(encode("hf:gated/model", &[]).json(), json!([1]));
    encode("hf:cut/model", &[]).refuses(&["cannot fetch"]);
    encode("hf:cut/model", &[("HF_HUB_OFFLINE", "1")]).refuses(&["has no tokenizer.json"]);
}
