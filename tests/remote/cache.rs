//! Training from a store in a bucket: the batches of a local copy, from few downloads into a bounded cache.

use std::fs;
use std::process::Stdio;

use super::servers::{Bucket, Fault, Reply};
use super::{files_in, records};
use crate::support::{Finish, Finished, ROOT};

const CHUNKED: &str = "--order chunked --lanes 4 --shuffle-window 2";

/// A bucket with the store `s` in it, and a copy at home.
fn with_store(records: String, flags: &str) -> Bucket {
    let bucket = Bucket::new();
    bucket.home.write("in.jsonl", records);
    bucket.command(&format!("prepare in.jsonl --out s {flags}")).finish().exits(0);
    bucket.put_folder("s", bucket.home.path("s"));
    bucket
}

fn small() -> Bucket {
    with_store(records(1200, 1), "--shard-size 16K --keep text")
}

fn run(bucket: &Bucket, line: &str) -> Finished {
    bucket.command(line).finish()
}

/// Runs `line` with `#` as the local store and then as the remote one.
#[track_caller]
fn assert_alike(bucket: &Bucket, line: &str) {
    let local = run(bucket, &line.replace('#', "s")).exits(0).stdout;
    let remote = run(bucket, &line.replace('#', "@/s")).exits(0).stdout.replace(&bucket.url(""), "");
    assert!(!local.is_empty() && local == remote, "{line}");
}

fn size_bytes(bucket: &Bucket, folder: &str, is_counted: impl Fn(&str) -> bool) -> u64 {
    let files = files_in(bucket.home.path(folder));
    files.iter().filter(|(name, _)| is_counted(name)).map(|(_, bytes)| bytes.len() as u64).sum()
}

/// The names of the shards' files that were fetched since the last call, in order.
fn fetched(bucket: &Bucket) -> Vec<String> {
    let paths = bucket.proxy.take_requests().into_iter().filter(|request| request.method == "GET");
    let mut names: Vec<_> =
        paths.map(|request| request.path().rsplit('/').next().unwrap().to_owned()).collect();
    names.retain(|name| name.starts_with('0'));
    names.sort();
    names
}

#[test]
fn every_order_and_command_gives_what_a_local_copy_does() {
    let bucket = small();
    for flags in [
        CHUNKED,
        &format!("{CHUNKED} --layout packed --packing best-fit --repack --epochs 2 --rank 1 --world-size 3"),
        &format!("{CHUNKED} --layout padded --split train --details"),
        &format!("# {CHUNKED} --weights 3,1 --steps 400"),
        "--no-shuffle --layout packed",
        "--layout random",
    ] {
        assert_alike(&bucket, &format!("batches # {flags} --max-length 64"));
        fs::remove_dir_all(bucket.home.path(".cache")).unwrap();
    }
    assert_alike(&bucket, &format!("trace # {CHUNKED} --step 3 --json"));
    for line in ["inspect # --json", "verify #", "inspect #* --json"] {
        assert_alike(&bucket, line);
    }
    run(&bucket, &format!("batches s {CHUNKED} --steps 9 --save-state state")).exits(0);
    assert_alike(&bucket, &format!("batches # {CHUNKED} --resume state --world-size 2"));
}

#[test]
fn conversations_come_with_their_tokenizer_and_fetch_no_ids_to_be_planned() {
    let chats = fs::read_to_string(format!("{ROOT}/configs/chat.jsonl")).unwrap().repeat(100);
    let flags =
        format!("--chat --chat-template {ROOT}/configs/chat.jinja --special-token <x> --shard-size 16K");
    let bucket = with_store(chats, &flags);
    assert!(bucket.names("s").iter().any(|name| name.starts_with("token")));
    assert_alike(&bucket, "batches # --order chunked --plan");
    assert!(fetched(&bucket).iter().all(|name| !name.ends_with(".bin")));
    assert_alike(&bucket, "batches # --order chunked");
}

#[test]
fn machines_with_small_caches_fetch_little_twice_and_ranks_on_one_share() {
    let bucket = with_store(records(60_000, 2), "--shard-size 100K");
    let store_bytes = size_bytes(&bucket, "s", |name| name.ends_with(".bin"));
    let shards = bucket.names("s").iter().filter(|name| name.ends_with(".bin")).count();
    let epoch = |cache: &dyn Fn(usize) -> String, cache_bytes: u64| {
        let job = format!(
            "batches @/s {CHUNKED} --layout blocks --batch-size 64 --workers 0 --stats --world-size 4"
        );
        let start = |rank| {
            let line = format!("{job} --rank {rank} --cache-dir {} --cache-size {cache_bytes}", cache(rank));
            bucket.command(&format!("{line} --tail drop")).stdout(Stdio::null()).spawn().unwrap()
        };
        assert!([0, 1, 2, 3].map(start).iter_mut().all(|rank| rank.wait().unwrap().success()));
        assert!(
            (0..4).all(|rank| size_bytes(&bucket, &cache(rank), |name| name
                .starts_with(char::is_alphanumeric))
                <= cache_bytes)
        );
        fetched(&bucket)
    };
    let apart = epoch(&|rank| format!("cache{rank}"), store_bytes / 10);
    assert!(shards > 60 && (shards..=shards + 3).contains(&apart.len()), "{} of {shards}", apart.len());
    let together = epoch(&|_| "shared".into(), store_bytes);
    assert_eq!(together, (0..shards).map(|shard| format!("{shard:05}.bin")).collect::<Vec<_>>());
    assert_eq!(epoch(&|_| "shared".into(), store_bytes), [""; 0]);
}

#[test]
fn a_cache_that_is_too_small_gives_the_least_size_and_that_does() {
    let bucket = small();
    bucket.home.write("cache/notes.txt", "not the cache's");
    for (flags, advice) in
        [("--order chunked --lanes 1", "--shuffle-window"), ("--order torch", "--order chunked")]
    {
        let job = format!("batches # {flags} --workers 0 --cache-dir cache --cache-size");
        let refusal = run(&bucket, &format!("{job} 20K").replace('#', "@/s")).exits(2).stderr;
        let least = refusal.split("at least --cache-size ").nth(1).unwrap().split('K').next().unwrap();
        assert!(refusal.contains(advice) && fetched(&bucket).is_empty(), "{refusal}");
        run(&bucket, &format!("{job} {}K", least.parse::<u64>().unwrap() - 1).replace('#', "@/s")).exits(2);
        assert_alike(&bucket, &format!("{job} {least}K"));
        fetched(&bucket);
    }
    run(&bucket, "batches @/s --layout packed --cache-dir new --cache-size 100")
        .refuses(&["raise --cache-size"]);
    assert_eq!(fs::read_to_string(bucket.home.path("cache/notes.txt")).unwrap(), "not the cache's");
}

#[test]
fn a_damaged_cache_or_a_failing_server_changes_no_batch() {
    let (bucket, job) = (small(), format!("batches # {CHUNKED} --layout packed --cache-dir cache"));
    super::reading::fail_often(&bucket.proxy);
    assert_alike(&bucket, &job);
    bucket.proxy.mend();
    let cached = files_in(bucket.home.path("cache")).into_iter().filter(|(name, _)| !name.starts_with('.'));
    for (index, (name, mut bytes)) in cached.enumerate() {
        match index % 3 {
            0 => bytes[40] ^= 1,
            1 => bytes.truncate(index),
            // As a download that was killed leaves it.
            _ => fs::remove_file(bucket.home.path(&format!("cache/{name}"))).unwrap(),
        }
        bucket.home.write(&format!("cache/{name}{}", ["", "", ".part"][index % 3]), bytes);
    }
    assert_alike(&bucket, &job);
}

#[test]
fn a_shard_that_is_altered_missing_or_withheld_is_an_error_that_names_it() {
    let (bucket, job) = (small(), "batches @/s --stats");
    let (url, mut bytes) = (bucket.url("s/00003.bin"), bucket.get("s/00003.bin"));
    bytes[7] ^= 1;
    bucket.put("s/00003.bin", bytes);
    run(&bucket, job).refuses(&[&url, "hash"]);
    assert!(run(&bucket, "verify @/s").exits(1).stderr.contains(&url));
    bucket.remove("s/00003.bin");
    run(&bucket, job).refuses(&[&url]);
    let busy =
        |path: String| if path.ends_with("3.bin") { Fault::Answer(Reply::new(503, "")) } else { Fault::None };
    bucket.proxy.fail(move |request| busy(request.path()));
    bucket.command(job).env("TOKENLOOM_RETRIES", "1").finish().refuses(&[&url, "503"]);
    bucket.remove("s/manifest.json");
    run(&bucket, job).refuses(&["unfinished"]);
}
