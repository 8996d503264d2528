//! Links libtorch so that binaries start with no environment variable set, and keep CUDA.
//!
//! torch-sys finds libtorch and says where. This script checks its version, adds the run path for
//! this package's binaries, and passes the linker argument on to dependents as `DEP_TOKENLOOM_RPATH`.
//! It also compiles the few C++ functions that the binding needs beyond tch's.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

/// The libtorch that each release of tch was generated from.
const LIBTORCH_FOR_TCH: [(&str, &str); 3] = [("0.24", "2.11.0"), ("0.26", "2.13.0"), ("0.27", "2.15.0")];

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=LIBTORCH_BYPASS_VERSION_CHECK");
    println!("cargo::rustc-check-cfg=cfg(libtorch_cuda)");
    // It is unset without the `torch` feature, and with `doc-only`.
    let Some(lib) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else { return ExitCode::SUCCESS };

    let header = lib.join("../include/torch/headeronly/version.h");
    let older_header = lib.join("../include/torch/csrc/api/include/torch/version.h");
    if let Some((header, found)) =
        [header, older_header].iter().find_map(|header| Some((header, version_in(header)?)))
    {
        println!("cargo::rerun-if-changed={}", header.display());
        if let Err(message) = check_version(&found, &lib) {
            eprintln!("error: {message}");
            return ExitCode::FAILURE;
        }
        println!("cargo::rustc-env=TOKENLOOM_LIBTORCH_VERSION={found}");
    }

    compile_shim(&lib);

    let rpath = format!("-Wl,-rpath,{}", lib.display());
    println!("cargo::rustc-link-arg={rpath}");
    println!("cargo::metadata=rpath={rpath}");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Bound at once, a function that another libtorch lacks would stop the program before it
        // could say which version it needs.
        println!("cargo::rustc-link-arg-bin=tokenloom-torch=-Wl,-z,lazy");
    }
    if lib.join("libtorch_cuda.so").exists() {
        println!("cargo::rustc-cfg=libtorch_cuda");
    }
    ExitCode::SUCCESS
}

/// Compiles `src/ffi` with the settings that torch-sys compiles its own C++ with.
fn compile_shim(lib: &Path) {
    println!("cargo::rerun-if-changed=src/ffi");
    let setting = |name: &str| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).ok()
    };
    let root = setting("LIBTORCH_INCLUDE").map_or_else(|| lib.join(".."), PathBuf::from);
    let abi = setting("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into());
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").warnings(false).debug(false).include(root.join("include"));
    build.define("_GLIBCXX_USE_CXX11_ABI", &*abi).define("GLOG_USE_GLOG_EXPORT", None);
    build.file("src/ffi/shim.cpp").compile("tokenloom_shim");
}

fn version_in(header: &Path) -> Option<String> {
    let text = fs::read_to_string(header).ok()?;
    let part = |name: &str| {
        let label = format!("#define TORCH_VERSION_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&label)).map(str::trim)
    };
    Some(format!("{}.{}.{}", part("MAJOR")?, part("MINOR")?, part("PATCH")?))
}

/// torch-sys checks the version only of a stand-alone libtorch, and not of the one in a Python wheel.
fn check_version(found: &str, lib: &Path) -> Result<(), String> {
    let locked = locked_tch();
    let fitting =
        LIBTORCH_FOR_TCH.iter().filter(|(tch, _)| locked.as_ref().is_none_or(|locked| locked == tch));
    if env::var_os("LIBTORCH_BYPASS_VERSION_CHECK").is_some()
        || fitting.clone().any(|(_, libtorch)| *libtorch == found)
    {
        return Ok(());
    }
    let needs: Vec<_> =
        fitting.map(|(tch, libtorch)| format!("tch {tch} needs libtorch {libtorch}")).collect();
    let other_way = match LIBTORCH_FOR_TCH.iter().find(|(_, libtorch)| *libtorch == found) {
        Some((tch, _)) => format!(", or keep it and run `cargo update tch --precise {tch}.0`"),
        None => String::new(),
    };
    Err(format!(
        "{} holds libtorch {found}, but {}; point LIBTORCH at that version{other_way}",
        lib.display(),
        needs.join(", ")
    ))
}

/// The release of tch in the lock file above the target folder. Cargo tells a build script neither.
fn locked_tch() -> Option<String> {
    let out = PathBuf::from(env::var_os("OUT_DIR")?);
    let lock = out.ancestors().find_map(|folder| fs::read_to_string(folder.join("Cargo.lock")).ok())?;
    let line = lock.lines().skip_while(|line| *line != r#"name = "tch""#).nth(1)?;
    let (release, _patch) = line.split('"').nth(1)?.rsplit_once('.')?;
    LIBTORCH_FOR_TCH.iter().any(|(tch, _)| *tch == release).then(|| release.to_owned())
}
