//! The hub's cache and variables, against a small hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::json;

use crate::support::{Finish, Finished, Scratch, python, tokenloom};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const WORDS: &str = r#"{"model": {"type": "WordLevel", "vocab": {"?": 0, "hi": 1}, "unk_token": "?"}}"#;

/// Starts a server, and returns its address and the head of each request that it gets, in lower case.
/// `answer` makes a whole answer of such a head.
fn serve(mut answer: impl FnMut(&str) -> String + Send + 'static) -> (String, mpsc::Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head =
                lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").to_lowercase();
            let _ = log.send(head.clone());
            let _ = stream.write_all(answer(&head).as_bytes());
        }
    });
    (address, requests)
}

/// An answer whose body ends with its connection, unless `headers` give a length.
fn reply(status: u16, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("HTTP/1.1 {status} x\r\n{headers}connection: close\r\n\r\n{body}")
}

/// A hub whose every model has only a `tokenizer.json`. The owner's name says what is odd about it.
fn hub(head: &str) -> String {
    let (path, commit) = (head.split(' ').nth(1).unwrap(), format!("x-repo-commit: {COMMIT}"));
    let parts: Vec<_> = path.split('/').collect();
    match parts[1..] {
        ["old", ..] => reply(307, &[&format!("location: {}", path.replace("/old/", "/new/"))], ""),
        ["older", ..] => reply(307, &[&format!("location: {}", path.replace("/older/", "/old/"))], ""),
        ["loop", ..] => reply(307, &[&format!("location: {path}")], ""),
        ["gated", ..] if !head.contains("bearer secret") => reply(401, &[], ""),
        ["private", ..] if !head.contains("bearer secret") => reply(404, &["x-error-code: RepoNotFound"], ""),
        [_, _, _, "typo", _] => reply(404, &["x-error-code: RevisionNotFound"], ""),
        ["cut", _, _, _, "tokenizer.json"] => reply(200, &[&commit, "content-length: 80"], &WORDS[..9]),
        // A mirror may name the commit only for HEAD.
        [_, _, _, _, "tokenizer.json"] if head.starts_with("get") => reply(200, &[], WORDS),
        [_, _, _, _, "tokenizer.json"] => reply(200, &[&commit], ""),
        _ => reply(404, &[&commit, "x-error-code: EntryNotFound"], ""),
    }
}

/// Encodes a word with the hub at `address`, and with no variables but those given.
fn encode(home: &Scratch, address: &str, name: &str, variables: &[(&str, &str)]) -> Finished {
    let mut command = tokenloom(["encode", "--text", "hi", "--tokenizer", name]);
    command.env_clear().env("HF_HOME", home.root()).env("HF_ENDPOINT", address).current_dir(home.root());
    command.env("TOKENLOOM_RETRIES", "2");
    command.envs(variables.iter().copied()).finish()
}

#[test]
fn files_are_fetched_once_into_the_standard_cache() {
    let (home, (address, requests)) = (Scratch::new(), serve(hub));
    let encode = |name: &str, variables: &[(&str, &str)]| encode(&home, &address, name, variables);
    encode("hf:new/model", &[("HF_HUB_OFFLINE", "1")]).refuses(&["new/model", "HF_HUB_OFFLINE"]);
    assert_eq!(requests.try_iter().count(), 0);
    assert_eq!(encode("hf:new/model", &[]).json(), json!([1]));
    assert!(requests.try_iter().count() > 0);
    assert_eq!(encode("hf:new/model", &[]).json(), json!([1]));
    assert_eq!(requests.try_iter().count(), 0);

    let theirs = "import sys, huggingface_hub as h
print(open(h.hf_hub_download('new/model', 'tokenizer.json', cache_dir=sys.argv[1], local_files_only=True)).read())";
    assert_eq!(python(theirs).arg(home.path("hub")).finish().exits(0).stdout.trim(), WORDS);

    assert_eq!(encode("hf:older/model@refs/pr/2", &[]).json(), json!([1]));
    encode("hf:gated/model", &[]).refuses(&["HF_TOKEN"]);
    home.write("token", "secret\n");
    assert_eq!(encode("hf:gated/model", &[]).json(), json!([1]));
    encode("hf:cut/model", &[]).refuses(&["cannot fetch"]);
    encode("hf:cut/model", &[("HF_HUB_OFFLINE", "1")]).refuses(&["has no tokenizer.json"]);
}

#[test]
fn only_a_missing_file_is_noted_as_missing() {
    let (home, (address, _requests)) = (Scratch::new(), serve(hub));
    home.write("hub/models--private--model/refs/main", COMMIT);
    encode(&home, &address, "hf:private/model", &[]).refuses(&["refuses", "HF_TOKEN"]);
    assert_eq!(encode(&home, &address, "hf:private/model", &[("HF_TOKEN", "secret")]).json(), json!([1]));
    encode(&home, &address, "hf:new/model@typo", &[]).refuses(&["no revision typo"]);
    encode(&home, &address, "hf:loop/model", &[]).refuses(&["redirects"]);
    encode(&home, &address, "hf:private--model", &[]).refuses(&["names no model"]);
}

#[test]
fn storage_gets_no_token_and_its_faults_are_not_cached() {
    let (cut, whole) = (|| reply(200, &[], &WORDS[..9]), reply(200, &[], WORDS));
    let mut answers =
        [reply(404, &[], ""), cut(), cut(), cut(), reply(503, &[], ""), cut(), whole].into_iter();
    let (storage, fetched) = serve(move |_| answers.next().unwrap());
    let (address, asked) = serve(move |head| {
        let (commit, size) = (format!("x-repo-commit: {COMMIT}"), format!("x-linked-size: {}", WORDS.len()));
        let sent_on = reply(302, &[&commit, &size, &format!("location: {storage}/blob")], "");
        if head.contains("/tokenizer.json") { sent_on } else { hub(head) }
    });
    let home = Scratch::new();
    let encode = || encode(&home, &address, "hf:large/model", &[("HF_TOKEN", "secret")]);
    encode().refuses(&["cannot fetch", "404"]);
    encode().refuses(&["broke off after 9 bytes"]);
    assert_eq!(encode().json(), json!([1]));
    let has_token = |head: String| head.contains("secret");
    assert_eq!(fetched.try_iter().map(has_token).collect::<Vec<_>>(), [false; 7]);
    assert!(asked.try_iter().all(has_token));
}

#[test]
fn a_dropped_connection_is_retried_and_a_busy_hub_is_waited_for() {
    let mut faults = [String::new(), reply(429, &["retry-after: 1"], "")].into_iter();
    let (address, _requests) = serve(move |head| faults.next().unwrap_or_else(|| hub(head)));
    let (home, started) = (Scratch::new(), std::time::Instant::now());
    assert_eq!(encode(&home, &address, "hf:new/model", &[]).json(), json!([1]));
    assert!(started.elapsed().as_secs() >= 1);
}

#[test]
fn the_cache_serves_when_the_hub_is_down_unless_it_is_known_to_lack_a_file() {
    let (home, (down, requests)) = (Scratch::new(), serve(|_| String::new()));
    // Another client has fetched this file alone, and left no note on the others.
    home.write("hub/models--new--model/refs/main", COMMIT);
    home.write(&format!("hub/models--new--model/snapshots/{COMMIT}/tokenizer.json"), WORDS);
    assert_eq!(encode(&home, &down, "hf:new/model", &[]).json(), json!([1]));
    assert_eq!(requests.try_iter().count(), 3);
    encode(&home, &down, "hf:new/other", &[]).refuses(&["cannot fetch", &down, "connection"]);

    let (failing, _requests) =
        serve(|head| if head.contains("/tokenizer.json") { hub(head) } else { String::new() });
    for address in [&failing, &down] {
        encode(&home, address, "hf:new/half", &[]).refuses(&["cannot fetch"]);
    }
}

#[test]
fn variables_mean_what_they_mean_to_the_hubs_own_client() {
    let (home, (address, requests)) = (Scratch::new(), serve(hub));
    let encode = |name: &str, variables: &[(&str, &str)]| encode(&home, &address, name, variables);
    encode("hf:new/a", &[("TRANSFORMERS_OFFLINE", "1")]).refuses(&["has no tokenizer.json"]);
    encode("hf:gated/a", &[("HF_TOKEN", "secret"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")])
        .refuses(&["refuses"]);
    home.write("token", "\n");
    encode("hf:new/a", &[("HOME", &home.path("user")), ("HUGGINGFACE_HUB_CACHE", "~/models")]).exits(0);
    assert!(home.root().join("user/models/models--new--a/refs/main").is_file());
    encode("hf:new/a", &[("A", &home.path("a")), ("B", "b"), ("HF_HUB_CACHE", "$A/${B}c/$D")]).exits(0);
    assert!(home.root().join("a/bc/$D/models--new--a/refs/main").is_file());
    assert!(!requests.try_iter().any(|head| head.contains("authorization")));
    encode("hf:gated/b", &[("HUGGING_FACE_HUB_TOKEN", "secret")]).exits(0);

    let (proxy, tunnels) = serve(|_| reply(403, &[], ""));
    let socks = proxy.replace("http", "socks5");
    encode("hf:new/b", &[("ALL_PROXY", &socks), ("HTTP_PROXY", &proxy)]).exits(2);
    assert_eq!(tunnels.try_iter().count(), 1);
    encode("hf:new/b", &[("HTTP_PROXY", &proxy), ("NO_PROXY", "127.0.0.1")]).exits(0);
    encode("hf:new/c", &[("ALL_PROXY", &socks)]).exits(0);
}
