//! Columnar files and folders of several parts in a bucket: the same documents, for few requests and bytes.

use super::servers::{Bucket, Fault, Reply};
use super::{files_in, records};
use crate::support::{Finish, python};

const MAKE: &str = r#"
import json, os, random, sys
import pyarrow as pa, pyarrow.parquet as pq

os.chdir(sys.argv[1])
random.seed(1)
texts = [f"Row {i} of the weft." for i in range(4000)]
table = pa.table({"id": range(4000), "text": texts, "image": [random.randbytes(1500) for _ in texts]})
pq.write_table(table, "wide.parquet", row_group_size=1000, data_page_size=500, write_batch_size=10, use_dictionary=False)
pq.write_table(table.drop_columns("image"), "narrow.parquet", row_group_size=20)
os.mkdir("saved")
for name, part in [("wide.arrow", table), ("saved/b.arrow", table[:3]), ("saved/a.arrow", table[3:5]), ("saved/cache.arrow", table[:1])]:
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(part, 20)
json.dump({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}, open("saved/state.json", "w"))
json.dump({}, open("saved/dataset_info.json", "w"))
"#;

fn filled() -> Bucket {
    let bucket = Bucket::new();
    bucket.home.write("in/a.jsonl", records(20, 1).repeat(2));
    python(MAKE).arg(bucket.home.path("in")).finish().exits(0);
    bucket.command("curate in/a.jsonl --out in/clean --stages exact-dedup").finish().exits(0);
    bucket.put_folder("in", bucket.home.path("in"));
    bucket
}

#[test]
fn pages_row_groups_and_batches_cost_no_request_of_their_own() {
    let bucket = filled();
    // The requests and bytes that a job on `name` costs, once it has given what a disk does.
    let cost = |name: &str, more: &str| {
        let store = |folder: &str| {
            bucket.command(&format!("prepare {folder}/{name} --out out --overwrite{more}")).finish().exits(0);
            files_in(bucket.home.path("out"))
        };
        let before = bucket.proxy.sent_bytes();
        assert!(store("@/in") == store("in"), "{name}");
        (bucket.proxy.take_requests().len(), bucket.proxy.sent_bytes() - before)
    };
    let (requests, bytes) = cost("wide.parquet", "");
    assert!(requests <= 16 && bytes < 2_000_000, "{requests} requests for {bytes} bytes");
    for (name, more, most) in
        [("narrow.parquet", "", 12), ("wide.arrow", "", 12), ("wide.arrow", " --shard-size 2M", 24)]
    {
        let (requests, _) = cost(name, more);
        assert!(requests <= most, "{requests} requests for {name}{more}");
    }
    cost("saved", "");
    cost("clean", "");

    // Each share finds its own rows, and their numbers.
    let job = "prepare @/in/wide.arrow --out shared --shard-size 2M";
    for more in ["--task 2/3", "--task 1/3", "--task 0/3", "--commit"] {
        bucket.command(&format!("{job} {more}")).finish().exits(0);
    }
    bucket.command("prepare in/wide.arrow --out whole --shard-size 2M").finish().exits(0);
    assert!(files_in(bucket.home.path("shared")) == files_in(bucket.home.path("whole")));
}

#[test]
fn a_download_that_fails_midway_is_no_bad_record() {
    let bucket = filled();
    // Only what a look at the start or the footer needs gets through.
    bucket.proxy.fail(|request| {
        let range = request.header("range").trim_start_matches("bytes=").split_once('-');
        let range = range.and_then(|(first, last)| first.parse::<u64>().ok().zip(last.parse::<u64>().ok()));
        match range {
            Some((first, last)) if first < 5_000_000 && last > 1_000_000 => {
                Fault::Answer(Reply::new(403, ""))
            }
            _ => Fault::None,
        }
    });
    for name in ["wide.parquet", "wide.arrow"] {
        let mut job = bucket.command(&format!("encode @/in/{name} --on-error skip"));
        job.finish().refuses(&["cannot read", name, "403"]);
    }
}
