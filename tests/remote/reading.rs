//! What is read through a server that fails is the same bytes, or an error with the URL and the cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::servers::{Bucket, Fault, Reply, Request, S3, Server};
use super::{files_in, isolated, records};
use crate::support::{Finish, Scratch, python};

const MAKE: &str = "import pyarrow as a, pyarrow.feather as f, pyarrow.json as j, pyarrow.parquet as p, sys
folder = sys.argv[1]
table = j.read_json(f'{folder}/a.jsonl')
p.write_table(table, f'{folder}/b.parquet', row_group_size=500, compression='none')
f.write_feather(table, f'{folder}/c.arrow', chunksize=500)
with a.output_stream(f'{folder}/d.jsonl.zst') as file: file.write(open(f'{folder}/a.jsonl', 'rb').read())";

fn busy(status: u16) -> Fault {
    Fault::Answer(Reply::new(status, ""))
}

fn is_download(request: &Request) -> bool {
    // Every input is first asked for a store's manifest.
    let is_input = !request.target.contains('?') && !request.target.ends_with("/manifest.json");
    request.method == "GET" && is_input && request.header("range") != "bytes=0-0"
}

/// Every other request fails, in each way in turn.
pub fn fail_often(server: &Server) {
    let faults =
        [Fault::Drop, Fault::Cut(70), busy(429), Fault::LoseReply, busy(503), Fault::Cut(30_000), busy(408)];
    let count = AtomicUsize::new(0);
    server.fail(move |_| match count.fetch_add(1, SeqCst) {
        count if count % 2 == 0 => faults[count / 2 % faults.len()].clone(),
        _ => Fault::None,
    });
}

fn reads_every_format_as_from_a_disk(bucket: &Bucket) {
    let home = &bucket.home;
    home.write("in/a.jsonl", records(2000, 1));
    home.write("in/empty.txt", "");
    python(MAKE).arg(home.path("in")).finish().exits(0);
    bucket.put_folder("in", home.path("in"));
    let result = |job: &str, input: &str| {
        bucket.command(&format!("{job} {input} --out {job} --overwrite --shard-size 100K")).finish().exits(0);
        files_in(home.path(job))
    };
    let (store, curated) = (result("prepare", "in"), result("curate", "in"));
    assert!(store.contains_key("00005.bin"), "large files are not divided");
    assert!(result("curate", "@/in") == curated);
    fail_often(&bucket.proxy);
    assert!(result("prepare", "@/in") == store);
}

#[test]
fn moto_gives_what_a_disk_does() {
    reads_every_format_as_from_a_disk(&Bucket::new());
}

#[test]
fn seaweedfs_gives_what_a_disk_does_where_it_is_installed() {
    let Some(server) = S3::seaweed() else { return };
    reads_every_format_as_from_a_disk(&server.bucket("reading"));
    let bucket = server.bucket("writing");
    super::writing::uploads_what_a_disk_gets(&bucket);
    let mut wrong = bucket.command("encode @/a.jsonl");
    wrong.env("AWS_SECRET_ACCESS_KEY", "another").finish().refuses(&["403"]);
}

#[test]
fn a_cut_or_stalled_reply_goes_on_where_it_stopped() {
    let (bucket, text) = (Bucket::new(), records(500, 2));
    bucket.put("a.jsonl", &text);
    let expected = bucket.command("encode -").finish_with(text.as_bytes()).json_lines();
    bucket.proxy.fail(|request| if is_download(request) { Fault::Cut(20_000) } else { Fault::None });
    // Each reply brings something, so one retry is enough for any number of them.
    let mut encode = bucket.command("encode @/a.jsonl");
    assert_eq!(encode.env("TOKENLOOM_RETRIES", "1").finish().json_lines(), expected);
    let asked = |start: &str| {
        bucket.proxy.take_requests().iter().any(|asked| asked.header("range").starts_with(start))
    };
    assert!(asked("bytes=40000-"));
    bucket.proxy.fail_in_turn(vec![Fault::Stall(12_345)], is_download);
    assert_eq!(
        encode.env("TOKENLOOM_TIMEOUT", "1").env("TOKENLOOM_RETRIES", "8").finish().json_lines(),
        expected
    );
    assert!(asked("bytes=12345-"));
}

#[test]
fn a_server_that_keeps_failing_is_an_error_even_where_bad_records_are_skipped() {
    let bucket = Bucket::new();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut packed, records(2500, 3).as_bytes()).unwrap();
    bucket.put("a.jsonl.gz", packed.finish().unwrap());
    for (fault, cause) in
        [(busy(503), "503"), (busy(429), "429"), (Fault::Drop, "connection"), (Fault::Cut(0), "broke off")]
    {
        // The start comes, so the failure is met in the middle of the records.
        let is_late =
            |request: &Request| is_download(request) && !request.header("range").starts_with("bytes=0-");
        bucket.proxy.fail(move |request| if is_late(request) { fault.clone() } else { Fault::None });
        for job in ["prepare", "curate"] {
            let mut command = bucket.command(&format!("{job} @/a.jsonl.gz --out out --on-error skip"));
            let words = [&*bucket.url("a.jsonl.gz"), cause, "tried 2 times"];
            command.env("TOKENLOOM_RETRIES", "1").finish().refuses(&words);
        }
    }
}

#[test]
fn a_server_is_left_alone_for_as_long_as_it_asks() {
    let (home, server) = (Scratch::new(), Server::start(|request| Reply::file(request, b"hi")));
    let encode = |status, name, value: &str| {
        server.fail_in_turn(vec![Fault::Answer(Reply::new(status, "").with(name, value))], |_| true);
        let started = Instant::now();
        (isolated(&home, ["encode", &format!("{}/a.txt", server.url)]).finish(), started.elapsed())
    };
    for (status, name, value) in [(503, "retry-after", "1"), (429, "ratelimit", "\"api\";r=0;t=1")] {
        let (finished, taken) = encode(status, name, value);
        assert!(finished.json_lines().len() == 1 && taken >= Duration::from_secs(1), "{name}");
    }
    encode(429, "retry-after", "86400").0.refuses(&["/a.txt", "429", "wait of 86400 s"]);
    encode(503, "retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").0.refuses(&["asks for a wait"]);
    encode(400, "retry-after", "1").0.refuses(&["400"]);
}

#[test]
fn an_object_that_changes_midway_is_an_error() {
    let (bucket, text) = (Arc::new(Bucket::new()), records(500, 4));
    let same_size = text.replace("warp", "reed");
    // After a part of it has come, to one that is as long, and one that is shorter than that part; and after all has.
    for (changed, is_after_all) in [(&same_size[..], false), ("{}", false), (&same_size, true)] {
        bucket.put("in/a.jsonl", &text);
        bucket.put("in/b.jsonl", &text);
        let (own, changed, has_begun) = (Arc::clone(&bucket), changed.to_owned(), AtomicUsize::new(0));
        bucket.proxy.fail(move |request| {
            let is_time = match is_after_all {
                true => request.method == "HEAD" && has_begun.load(SeqCst) > 0,
                false => request.header("range").starts_with("bytes=20000-"),
            };
            has_begun.fetch_add(usize::from(is_download(request)), SeqCst);
            if is_time {
                own.put("in/a.jsonl", &changed);
            }
            if is_after_all || !is_download(request) { Fault::None } else { Fault::Cut(20_000) }
        });
        let finished = bucket.command("prepare @/in --out out --overwrite").finish();
        finished.refuses(&[&bucket.url("in/a.jsonl"), "changed while"]);
        assert!(!bucket.home.root().join("out/manifest.json").exists());
    }
    bucket.proxy.mend();
}

#[test]
fn a_long_listing_is_read_page_by_page_and_spares_a_request_for_each_size() {
    let bucket = Bucket::new();
    (0..7).for_each(|index| bucket.put(&format!("in/{index}.txt"), "hi"));
    let address = bucket.proxy.url["http://".len()..].to_owned();
    let paged = Server::start(move |request| {
        let more = if request.target.contains("list-type") { "&max-keys=3" } else { "" };
        Request { target: request.target.clone() + more, ..request.clone() }.send(&address).unwrap()
    });
    let mut encode = bucket.command("encode @/in/*.txt");
    assert_eq!(encode.env("AWS_ENDPOINT_URL", &paged.url).finish().json_lines().len(), 7);
    let requests = paged.take_requests();
    assert!(requests.iter().any(|request| request.target.contains("continuation-token")));
    assert!(!requests.iter().any(|request| request.method == "HEAD" && request.target.ends_with("/3.txt")));
    assert!(
        paged.connections() < requests.len() as u64 / 2,
        "{} connections for {} requests",
        paged.connections(),
        requests.len()
    );
}

#[test]
fn any_http_server_will_do() {
    let (home, text) = (Scratch::new(), records(2500, 5));
    let expected = isolated(&home, ["encode", "-"]).finish_with(text.as_bytes()).json_lines();
    let server = Server::start(move |request| match &*request.path() {
        "/ranges.jsonl" | "/a b.jsonl" => Reply::file(request, text.as_bytes()),
        "/whole.jsonl" => Reply::new(200, &*text).with("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT"),
        "/no-length.jsonl" => Reply::new(200, &*text).with("connection", "close"),
        "/moved.jsonl" => Reply::new(302, "").with("location", "ranges.jsonl"),
        "/empty.txt" => Reply::file(request, b""),
        _ => Reply::new(404, ""),
    });
    let encode = |name: &str| isolated(&home, ["encode", &format!("{}/{name}", server.url)]).finish();
    for name in ["no-length.jsonl", "ranges.jsonl", "whole.jsonl", "moved.jsonl", "a b.jsonl"] {
        assert!(encode(name).json_lines() == expected, "{name}");
        server.fail_in_turn(
            vec![Fault::Cut(1000), Fault::Drop, Fault::Cut(500), Fault::Cut(300_000)],
            is_download,
        );
    }
    assert_eq!(
        encode("empty.txt").status,
        isolated(&home, ["encode", &home.write("e.txt", "")]).finish().status
    );
    encode("*.jsonl").refuses(&["cannot be listed"]);
    encode("absent.jsonl").refuses(&["absent.jsonl", "404"]);
}
