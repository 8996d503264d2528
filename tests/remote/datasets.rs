//! `hf://datasets`, against a hub on loopback.

use serde_json::Value;

use super::reading::fail_often;
use super::servers::Fault;
use super::servers::hub::{COMMIT, Hub, TOKEN};
use super::{Files, isolated, records};
use crate::support::{Finish, Finished, Scratch, python};

const NAMES: [&str; 5] = [
    "data/test-0.jsonl",
    "data/train-0.jsonl",
    "data/train-1 é+#.jsonl",
    "data/train-2.jsonl",
    "more/deep/a.jsonl",
];

struct Bench {
    hub: Hub,
    home: Scratch,
}

impl Bench {
    fn new() -> Self {
        let home = Scratch::new();
        let mut files: Files =
            (1..).zip(NAMES).map(|(seed, name)| (name.into(), records(20, seed).into())).collect();
        files.iter().for_each(|(name, bytes)| _ = home.write(&format!("copy/{name}"), bytes));
        files.extend(["README.md", ".gitattributes"].map(|name| (name.into(), "no data".into())));
        Self { hub: Hub::start(files), home }
    }

    fn encode(&self, path: &str, variables: &[(&str, &str)]) -> Finished {
        let mut command = isolated(&self.home, ["encode", &format!("hf://datasets/{path}")]);
        command.env("HF_ENDPOINT", &self.hub.api.url).envs(variables.iter().copied()).finish()
    }

    fn local(&self, path: &str) -> Vec<Value> {
        isolated(&self.home, ["encode", &format!("copy/{path}")]).finish().json_lines()
    }
}

#[test]
fn files_folders_and_globs_come_from_one_commit() {
    let bench = Bench::new();
    for path in ["", "data", "data/train-*", "**/a.jsonl", "*", NAMES[2]] {
        assert_eq!(bench.encode(&format!("o/n/{path}"), &[]).json_lines(), bench.local(path), "{path}");
    }
    for revision in ["refs/convert/parquet", "refs%2Fconvert%2Fparquet", COMMIT] {
        assert_eq!(bench.encode(&format!("o/n@{revision}/more"), &[]).json_lines(), bench.local("more"));
    }
    let requests = bench.hub.api.take_requests();
    let downloads: Vec<_> = requests.iter().filter(|request| request.target.contains("/resolve/")).collect();
    assert!(!downloads.is_empty() && downloads.iter().all(|request| request.target.contains(COMMIT)));

    fail_often(&bench.hub.api);
    bench.hub.storage.fail(|_| Fault::Cut(2000));
    assert_eq!(bench.encode("o/n/data/train-[01]*", &[]).json_lines(), bench.local("data/train-[01]*"));
}

#[test]
fn refusals_say_what_to_do_and_the_token_stays_with_the_hub() {
    let (bench, token) = (Bench::new(), [("HF_TOKEN", TOKEN)]);
    bench.encode("private/n/more", &[]).refuses(&["hf://datasets/private/n", "HF_TOKEN"]);
    assert_eq!(bench.encode("private/n/data", &token).json_lines(), bench.local("data"));
    assert!(
        bench.hub.storage.take_requests().iter().all(|request| request.header("authorization").is_empty())
    );
    bench.encode("nobody/n", &token).refuses(&["RepoNotFound", "check the name"]);
    bench.encode("o/n@typo/data", &[]).refuses(&["@typo", "RevisionNotFound"]);
    bench.encode("o/n/absent", &[]).refuses(&["o/n/absent", "no such file"]);
    bench.encode("o/n/absent/*.jsonl", &[]).refuses(&["no files"]);
    bench.encode("o", &[]).refuses(&["hf://datasets/OWNER/NAME"]);
}

/// That client also shows that the server answers as the hub does.
#[test]
fn what_the_hubs_own_client_has_cached_is_read_without_the_hub() {
    let bench = Bench::new();
    let theirs = "import huggingface_hub as h
print(*sorted(h.list_repo_files('o/n', repo_type='dataset')), sep='\\n')
print(h.HfApi().get_paths_info('o/n', ['more/deep/a.jsonl'], repo_type='dataset')[0].size)
h.hf_hub_download('o/n', 'more/deep/a.jsonl', repo_type='dataset')";
    let mut client = python(theirs);
    client.env_clear().env("HOME", bench.home.root()).env("HF_ENDPOINT", &bench.hub.api.url);
    let printed =
        client.env("HF_HUB_DISABLE_TELEMETRY", "1").env("HF_HUB_DISABLE_XET", "1").finish().exits(0).stdout;
    let size = records(20, 5).len().to_string();
    assert!(
        printed.lines().eq([".gitattributes", "README.md"].into_iter().chain(NAMES).chain([&*size])),
        "{printed}"
    );

    bench.hub.storage.fail(|_| Fault::Drop);
    let cached = format!("o/n/{}", NAMES[4]);
    assert_eq!(bench.encode("o/n/more", &[]).json_lines(), bench.local("more"));
    bench.hub.api.fail(|_| Fault::Drop);
    for variables in [[("TOKENLOOM_RETRIES", "0")], [("HF_HUB_OFFLINE", "1")]] {
        bench.hub.api.take_requests();
        assert_eq!(bench.encode(&cached, &variables).json_lines(), bench.local("more"));
        bench.encode("o/n/data/*", &variables).refuses(&["what the cache has", COMMIT]);
    }
    assert!(bench.hub.api.take_requests().is_empty());
}
