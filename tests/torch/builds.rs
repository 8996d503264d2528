//! Programs that the tests build, in their own profile and target folder so that cargo reuses torch-sys.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Finish, ROOT, Scratch};

/// The Python module turns on these crates' default features. Without them, much would be compiled again.
const WORKSPACE_FEATURES: &str = "num-complex = '0.4'\nnum-integer = '0.1'\nnum-traits = '0.2'";

/// The folder of the examples, which are built on first use: with one test binary selected, cargo skips them.
pub fn examples_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| cargo_build(&["--examples"]).join("examples"));
    &FOLDER
}

/// Builds a user's program outside the workspace, with the manual's dependencies and build script, and returns its path.
pub fn dependent_crate(name: &str, main: &str) -> PathBuf {
    let ours = fs::read_to_string(Path::new(ROOT).join("Cargo.toml")).unwrap();
    let profiles = ours[ours.find("[profile.release]").unwrap()..ours.find("[profile.dev]").unwrap()].lines();
    // Seen from outside the workspace, our own crates are compiled anew, and that is quicker unoptimized.
    let quick = ["", "-base", "-cli", "-corpus", "-curate", "-data", "-location", "-tokenizer"]
        .map(|name| format!("tokenloom{name}.opt-level = 0"));
    let others = profiles.filter(|line| !line.starts_with("tokenloom"));
    let profiles = others.chain(quick.iter().map(String::as_str)).collect::<Vec<_>>().join("\n");
    let scratch = Scratch::new();
    let pasted = manual_manifest();
    let dependencies = pasted.split("\n\n").find(|table| table.starts_with("[dependencies]")).unwrap();
    let manifest = scratch.write(
        "Cargo.toml",
        format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[workspace]\n\
             {dependencies}\n{WORKSPACE_FEATURES}\n{profiles}"
        ),
    );
    scratch.write("Cargo.lock", fs::read(Path::new(ROOT).join("Cargo.lock")).unwrap());
    scratch.write("build.rs", manual_block("cargo::"));
    scratch.write("src/main.rs", main);
    cargo_build(&["--manifest-path", &manifest]).join(name)
}

fn manual_block(word: &str) -> &'static str {
    let mut blocks = include_str!("../../docs/crate.md").split("```").skip(1).step_by(2);
    blocks.find(|block| block.contains(word)).and_then(|block| block.split_once('\n')).unwrap().1
}

fn manual_manifest() -> String {
    manual_block("[package]").replace("../tokenloom", ROOT)
}

#[test]
fn the_manuals_crate_resolves_to_the_tch_that_fits_with_no_lock_file() {
    let scratch = Scratch::new();
    scratch.write("src/main.rs", "");
    let manifest = scratch.write("Cargo.toml", manual_manifest());
    Command::new(env!("CARGO")).args(["generate-lockfile", "--manifest-path", &manifest]).finish().exits(0);
    let releases = |lock: &Path| -> Vec<String> {
        let lock = fs::read_to_string(lock.join("Cargo.lock")).unwrap();
        let versions = lock.split("name = \"tch\"\nversion = \"").skip(1);
        versions.map(|rest| rest.split('.').take(2).collect()).collect()
    };
    assert_eq!(releases(scratch.root()), releases(Path::new(ROOT)));
}

/// Returns the folder of the programs.
fn cargo_build(args: &[&str]) -> PathBuf {
    let programs = Path::new(env!("CARGO_BIN_EXE_tokenloom")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // From here, cargo finds the checkout's `.cargo/config.toml`.
    cargo.current_dir(ROOT).args(["build", "--offline"]).args(args);
    // These describe the test's package. ring's build script watches them, and would compile everything again.
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
    }) {
        cargo.env_remove(name);
    }
    cargo.arg("--target-dir").arg(programs.parent().unwrap());
    if !programs.ends_with("debug") {
        cargo.arg("--profile").arg(programs.file_name().unwrap());
    }
    cargo.finish().exits(0);
    programs.to_owned()
}
