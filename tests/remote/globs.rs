//! Folders and globs name the same files on a disk and in a bucket, and links do not lead a walk astray.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use serde_json::Value;

use super::isolated;
use super::servers::Bucket;
use crate::support::{Finish, Scratch};

const NAMES: [&str; 11] = [
    "b/1.txt",
    "b/c/2.txt",
    "b/.3.txt",
    "a/z.txt",
    "a.txt",
    "a-b.txt",
    "Z.txt",
    "9.md",
    "[x]/a b+c%20=é.txt",
    ".hidden.txt",
    ".git/x.txt",
];

/// The inputs that a store's manifest lists.
fn inputs(home: &Scratch) -> Vec<String> {
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(home.path("out/manifest.json")).unwrap()).unwrap();
    manifest["inputs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|input| input["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_bucket_is_searched_as_a_disk_is() {
    let bucket = Bucket::new();
    for name in NAMES {
        bucket.home.write(&format!("in/{name}"), name);
        bucket.put(&format!("in/{name}"), name);
    }
    // What consoles leave for folders, and a neighbour whose name starts the same.
    ["in/", "in/b/", "in/empty/"].iter().for_each(|marker| bucket.put(marker, ""));
    bucket.put("inn/a.txt", "a neighbour");
    let found = |path: &str| {
        bucket.tokenloom(["prepare", path, "--out", "out", "--overwrite"]).finish().exits(0);
        inputs(&bucket.home)
    };
    for (path, names) in [
        ("in", &["9.md", "Z.txt", NAMES[8], "a-b.txt", "a.txt", "a/z.txt", "b/1.txt", "b/c/2.txt"][..]),
        ("in/b/", &["1.txt", "c/2.txt"]),
        ("in/*.txt", &["Z.txt", "a-b.txt", "a.txt"]),
        ("in/a*", &["a-b.txt", "a.txt", "a/z.txt"]),
        ("in/**/?.txt", &["Z.txt", "a.txt", "a/z.txt", "b/1.txt", "b/c/2.txt"]),
        ("in/[ab]/*.txt", &["a/z.txt", "b/1.txt"]),
        ("in/*/c", &["b/c/2.txt"]),
        ("in/[x]", &["a b+c%20=é.txt"]),
        ("in/.hidden.txt", &[".hidden.txt"]),
    ] {
        assert_eq!(found(path), names, "{path}");
        assert_eq!(found(&bucket.url(path)), names, "{path} in the bucket");
    }
    assert_eq!(found(&bucket.url("in/b/**")), ["1.txt", "c/2.txt"]);
    bucket.command("encode @/in/*.csv").finish().refuses(&["no files", &bucket.url("in/*.csv")]);
    bucket.command("encode @/in/a**").finish().refuses(&["valid glob"]);
    bucket.command("encode @/in/absent").finish().refuses(&[&bucket.url("in/absent"), "404"]);
    bucket.command("encode s3://absent/in").finish().refuses(&["s3://absent/in", "NoSuchBucket"]);
}

#[test]
fn a_loop_of_links_gives_each_file_once_or_an_error() {
    let home = Scratch::new();
    let encode = |path: &str| isolated(&home, ["encode", path]).finish();
    home.write("d/a.txt", "hi");
    home.write("elsewhere/b.txt", "ho");
    symlink("../elsewhere", home.path("d/linked")).unwrap();
    symlink("nowhere", home.path("d/broken")).unwrap();
    assert_eq!(encode("d/**/*.txt").json_lines().len(), 2);
    for name in ["d/self", "d/self2"] {
        symlink(".", home.path(name)).unwrap();
        encode("d/**/*.txt").refuses(&["loop", "d/self"]);
        assert_eq!(encode("d/*.txt").json_lines().len(), 1);
        assert_eq!(encode("d/*/*/*.txt").json_lines().len(), 2);
    }
    symlink("..", home.path("elsewhere/up")).unwrap();
    encode("elsewhere/**/*.txt").refuses(&["loop"]);
    home.write("e/a.txt", "hi");
    symlink("b.txt", home.path("e/b.txt")).unwrap();
    ["e", "e/*.txt", "e/b.txt"].iter().for_each(|path| encode(path).refuses(&["loop", "e/b.txt"]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_glob_passes_or_takes_names_that_are_not_utf8() {
    let home = Scratch::new();
    home.write("d/a.txt", "hi");
    std::fs::create_dir(home.root().join(OsStr::from_bytes(b"d/\xff"))).unwrap();
    for name in [&b"d/caf\xe9.png"[..], b"d/caf\xe9.txt", b"d/caf\xe8.txt", b"d/\xff/b.txt"] {
        std::fs::write(home.root().join(OsStr::from_bytes(name)), "ho").unwrap();
    }
    let count = |glob| isolated(&home, ["encode", glob]).finish().json_lines().len();
    assert_eq!(["d/a*", "d/*.txt", "d/**/*.txt", "d/*/b.txt"].map(count), [1, 3, 4, 1]);
}
