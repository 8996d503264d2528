//! The first release's examples still compile, and today's `train_gpt` takes what that one did.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Finish, ROOT, Scratch, program};
use crate::torch::examples_folder;

const RELEASE: &str = "e74dbd224420009b58e75c9fe11990ce562763dc";
const CRATES: [&str; 6] = ["tokenloom", "clap", "indicatif", "serde", "serde_json", "tempfile"];

/// rustc's arguments for the libraries that this test was linked with. Cargo finds them fresh, and names them.
fn libraries() -> Vec<String> {
    let programs = Path::new(env!("CARGO_BIN_EXE_tokenloom")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(ROOT).args(["build", "--offline", "--test=integration", "--message-format=json"]);
    // These describe the test's package. ring's build script watches them, and would compile everything again.
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    cargo.arg("--target-dir").arg(programs.parent().unwrap());
    if !programs.ends_with("debug") {
        cargo.arg("--profile").arg(programs.file_name().unwrap());
    }
    let messages = cargo.finish().json_lines();
    let builds_of = |name: &str| -> Vec<&Value> {
        let is_library =
            |built: &&Value| built["target"]["name"] == name && built["target"]["kind"][0] == "lib";
        messages.iter().filter(is_library).filter(|built| built["filenames"].is_array()).collect()
    };
    // A build script may have a serde of its own, in another profile. None has clap.
    let profile = &builds_of("clap")[0]["profile"];
    let library = |name| {
        let built = builds_of(name).into_iter().max_by_key(|built| built["profile"] == *profile).unwrap();
        format!("--extern={name}={}", built["filenames"][0].as_str().unwrap())
    };
    CRATES.map(library).into_iter().chain([format!("-Ldependency={}/deps", programs.display())]).collect()
}

#[test]
fn the_first_releases_examples_compile_unchanged() {
    let scratch = Scratch::new();
    let archive = scratch.path("release.tar");
    let mut git = Command::new("git");
    git.current_dir(ROOT).args(["archive", "--output", &archive, RELEASE, "examples", "configs"]);
    if !git.output().is_ok_and(|git| git.status.success()) {
        eprintln!("skipped: there is no git history, so there are no examples of the first release");
        return;
    }
    Command::new("tar").current_dir(scratch.root()).args(["-xf", &archive]).finish().exits(0);

    let entries = fs::read_dir(scratch.path("examples")).unwrap().map(|entry| entry.unwrap().path());
    let mains = entries.map(|path| if path.is_dir() { path.join("main.rs") } else { path });
    let mains: Vec<_> = mains.filter(|main| main.exists()).collect();
    assert_eq!(mains.len(), 16);
    let libraries = libraries();
    for main in mains {
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        rustc.current_dir(ROOT).env("CARGO_MANIFEST_DIR", scratch.root());
        rustc.args(["--edition=2024", "--emit=metadata", "--out-dir"]).arg(scratch.root());
        rustc.args(&libraries).arg(main).finish().exits(0);
    }
}

#[test]
fn train_gpt_takes_every_released_flag_and_key() {
    const JOB: &str = "
        max_length = 4
        dim = 4
        model = { layers = 1, heads = 1, dropout = 0.0 }
        optimizer = { learning_rate = 0.05, warmup_steps = 1, beta1 = 0.8, beta2 = 0.9, weight_decay = 0.0 }
        validation = { every = 1, batches = 1, inputs = ['loom.txt'] }
        checkpoint = { every = 1 }
        sample = { prompt = 'Warp', tokens = 1, temperature = 1.0 }";
    let scratch = Scratch::new();
    scratch.write("job.toml", JOB);
    scratch.write("loom.txt", "The loom stood by the window. Warp first, then weft.");
    for flags in ["--steps 1 --overwrite --record recording", "--steps 2 --resume"] {
        let words = format!("job.toml loom.txt --device cpu --out run --json {flags}");
        let mut train = program(examples_folder().join("train_gpt"), words.split(' '));
        train.current_dir(scratch.root()).env("OMP_NUM_THREADS", "1").finish().json();
    }
}
