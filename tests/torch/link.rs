//! What each program loads, and what happens when that is the wrong libtorch.

use std::path::{Path, PathBuf};
use std::process::Command;

use tokenloom::Libtorch;

use crate::support::{Finish, Finished, Scratch, assert_mentions, program, python};

const TOKENLOOM_TORCH: &str = env!("CARGO_BIN_EXE_tokenloom-torch");

fn dynamic_section(program: impl AsRef<Path>) -> String {
    Command::new("readelf").arg("-d").arg(program.as_ref()).finish().exits(0).stdout
}

fn libtorch_has_cuda() -> bool {
    Libtorch::loaded().unwrap().folder().unwrap().join("libtorch_cuda.so").exists()
}

#[test]
fn tokenloom_loads_no_libtorch() {
    let section = dynamic_section(env!("CARGO_BIN_EXE_tokenloom"));
    let needed: Vec<_> = section.lines().filter(|line| line.contains("NEEDED")).collect();
    assert!(needed.iter().any(|line| line.contains("libc.so")), "{section}");
    assert!(!needed.iter().any(|line| line.contains("torch") || line.contains("c10")), "{section}");
}

#[test]
fn cuda_stays_linked_in_our_programs() {
    assert_eq!(dynamic_section(TOKENLOOM_TORCH).contains("[libtorch_cuda.so]"), libtorch_has_cuda());
    assert_eq!(Libtorch::loaded().unwrap().cuda_linked(), libtorch_has_cuda());
}

#[test]
fn the_programs_start_with_no_variable_set() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenloom"));
    let summary = command.env_clear().args(["run", "--steps", "1", "--dim", "4", "--json"]).finish().json();
    assert_eq!(summary["batches"], 1);
}

#[test]
fn another_libtorch_at_start_is_an_error_with_both_versions() {
    let scratch = Scratch::new();
    let source = "unsigned long long aoti_torch_abi_version(void) { return 2ULL << 56 | 99ULL << 48; }";
    let other = scratch.path("libother.so");
    Command::new("cc").args(["-shared", "-o", &other, &scratch.write("other.c", source)]).finish().exits(0);
    let built = Libtorch::loaded().unwrap().version().unwrap();
    let mut command = program(TOKENLOOM_TORCH, ["run"]);
    command.env("LD_PRELOAD", other).env_remove("LIBTORCH_BYPASS_VERSION_CHECK");
    command.finish().refuses(&[&format!("built for libtorch {built}"), "loaded 2.99.0"]);
}

/// The latest build script of this package that cargo compiled.
fn build_script() -> PathBuf {
    let folders =
        std::fs::read_dir(Path::new(TOKENLOOM_TORCH).with_file_name("build")).unwrap().map(Result::unwrap);
    let ours = folders
        .filter(|folder| folder.file_name().to_str().unwrap().rsplit_once('-').unwrap().0 == "tokenloom");
    let scripts =
        ours.map(|folder| folder.path().join("build-script-build")).filter(|script| script.exists());
    scripts.max_by_key(|script| script.metadata().unwrap().modified().unwrap()).unwrap()
}

#[test]
fn another_libtorch_at_build_is_an_error_with_both_versions() {
    let scratch = Scratch::new();
    let script = build_script();
    scratch.write("torch/lib/libtorch.so", "");
    scratch.write("Cargo.lock", "[[package]]\nname = \"tch\"\nversion = \"0.24.0\"\n");
    let build_with = |minor: u32| -> Finished {
        let parts = [("MAJOR", 2), ("MINOR", minor), ("PATCH", 0)];
        let header = parts.map(|(part, number)| format!("#define TORCH_VERSION_{part} {number}\n")).concat();
        scratch.write("torch/include/torch/headeronly/version.h", header);
        let mut command = Command::new(&script);
        command.env_clear().env("OUT_DIR", scratch.path("target/out"));
        command.env("DEP_TCH_LIBTORCH_LIB", scratch.path("torch/lib")).finish()
    };
    assert_mentions(&build_with(10).exits(1).stderr, &["holds libtorch 2.10.0", "needs libtorch 2.11.0"]);
    assert_mentions(
        &build_with(13).exits(1).stderr,
        &["2.13.0", "2.11.0", "cargo update tch --precise 0.26.0"],
    );
}

#[test]
fn a_dependent_crate_keeps_cuda_and_starts_with_no_variable_set() {
    // It names nothing of ours but the re-export.
    let dependent = super::dependent_crate(
        "dependent",
        r#"use tokenloom::tch::{Device, Kind, Tensor};
           fn main() { println!("{:?}", Tensor::f_zeros([1], (Kind::Float, Device::Cuda(0))).map(drop)) }"#,
    );
    assert_eq!(dynamic_section(&dependent).contains("[libtorch_cuda.so]"), libtorch_has_cuda());
    let answer = Command::new(&dependent).env_clear().finish().exits(0).stdout;
    let reached_cuda = ["Ok(())", "NVIDIA driver", "No CUDA GPUs"].iter().any(|sign| answer.contains(sign));
    assert_eq!(reached_cuda, libtorch_has_cuda(), "{answer}");
}

#[test]
fn a_dependent_crate_has_each_cuda_library_that_importing_torch_loads() {
    if !libtorch_has_cuda() {
        return eprintln!("skipped: this libtorch has no CUDA");
    }
    let main = r#"fn main() {
        let _ = tokenloom::tch::Tensor::from(1);
        print!("{}", std::fs::read_to_string("/proc/self/maps").unwrap())
    }"#;
    let ours = Command::new(super::dependent_crate("libraries", main)).env_clear().finish().exits(0).stdout;
    let theirs = python("import torch; print(open('/proc/self/maps').read())").finish().exits(0).stdout;
    let libraries =
        theirs.lines().filter(|line| line.contains("/nvidia/")).filter_map(|line| line.rsplit('/').next());
    let libraries: Vec<_> = libraries.collect();
    assert!(libraries.iter().any(|name| name.starts_with("libnvrtc-builtins")), "{theirs}");
    assert_mentions(&ours, &libraries);
}

#[test]
fn doctor_has_nvrtc_compile_and_says_when_it_cannot() {
    let doctor = || program(TOKENLOOM_TORCH, ["doctor", "--json"]);
    assert_eq!(doctor().finish().json()["nvrtc"], libtorch_has_cuda());
    if libtorch_has_cuda() {
        // With this, the program seems to have its CUDA runtime from a folder that holds nothing else.
        let scratch = Scratch::new();
        let (source, alone) =
            (scratch.write("alone.c", "void cudaRuntimeGetVersion() {}"), scratch.path("alone.so.0"));
        Command::new("cc").args(["-shared", "-o", &alone, &source]).finish().exits(0);
        let report: serde_json::Value =
            serde_json::from_str(&doctor().env("LD_PRELOAD", alone).finish().stdout).unwrap();
        assert_eq!(report["nvrtc"], false);
        assert_mentions(report["nvrtc_problem"].as_str().unwrap(), &["libnvrtc", "LD_LIBRARY_PATH"]);
    }
}
