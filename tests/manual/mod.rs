//! Runs every code block of the README and the manual, and the examples in `--help`.
//!
//! Each page gets a folder with the files that it speaks of (`desk.sh`), and its blocks run there in order.
//! A `text` block is a picture or a sample of output, and is no code.

mod pages;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use pages::{Block, Page};

use crate::remote::files_in;
use crate::remote::servers::hub::Hub;
use crate::remote::servers::{Bucket, S3};
use crate::support::{Finish, Finished, ROOT, Scratch, program, python_path};
use crate::torch::{STAND_IN, dependent_crate, examples_folder};

/// These need the wheel, so `python/tests` runs them.
const PYTHON_PAGES: [&str; 4] = ["python", "cluster", "trainers", "functions"];
/// It has the code of `tutorial`, which is not run twice.
const TRANSLATION: &str = "tutorial.zh-cn";

static DESK: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual");
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    bash(&folder, "source $ROOT/tests/manual/desk.sh").exits(0);
    folder
});

fn bash(folder: &Path, script: &str) -> Finished {
    let mut bash = program(
        "bash",
        ["-euo", "pipefail", "-c", &format!("source $ROOT/tests/manual/stand_ins.sh\n{script}")],
    );
    bash.current_dir(folder).env("ROOT", ROOT).env("EXAMPLES", examples_folder()).env("OMP_NUM_THREADS", "1");
    bash.envs(STAND_IN.as_ref().map(|folder| ("CUDA_STAND_IN", folder.join("libcuda.so.1"))));
    bash.env("PROGRAM", env!("CARGO_BIN_EXE_tokenloom")).env("PYTHON", python_path()).finish()
}

/// One program, in a crate of its own, that runs the Rust block that its argument names.
fn rust_program(pages: &[Page]) -> PathBuf {
    let blocks = pages.iter().flat_map(|page| &page.blocks).filter(|block| block.language == "rust");
    let (mut modules, mut arms) = (String::new(), String::new());
    // The build script among them is the one that `dependent_crate` builds with.
    for Block { name, text, .. } in blocks.filter(|block| !block.text.contains("cargo::")) {
        let source = match text.contains("fn main()") {
            true => text.replace("fn main()", "pub fn main()"),
            false => include_str!("fragment.rs.in").replace("FRAGMENT", text),
        };
        modules += &format!("mod {name} {{ {source} }}\n");
        arms += &format!("{name:?} => {name}::main().unwrap(),\n");
    }
    let main = format!("fn main() {{ match &*std::env::args().nth(1).unwrap() {{ {arms} _ => panic!() }} }}");
    dependent_crate("manual", &(modules + &main))
}

/// For a page with URLs: `s3://bucket`, with `pages`, `corpus` and the stores, and a hub whose datasets hold the pages.
/// Returns what has to live meanwhile, and the shell's line that leads to them.
fn servers(page: &Page) -> Option<((S3, Bucket), String)> {
    page.blocks.iter().find(|block| block.text.contains("s3://") || block.text.contains("hf://"))?;
    let s3 = S3::moto();
    let bucket = s3.bucket("bucket");
    for name in ["pages", "corpus", "pages.store", "web.store", "code.store"] {
        bucket.put_folder(name, DESK.join(name));
    }
    let hub = Hub::start(
        files_in(DESK.join("corpus"))
            .into_iter()
            .map(|(name, bytes)| (format!("data/train-{name}"), bytes))
            .collect(),
    );
    let own = [("HF_ENDPOINT", &*hub.api.url), ("no_proxy", "127.0.0.1"), ("NO_PROXY", "127.0.0.1")];
    let variables: String =
        bucket.variables().iter().chain(&own).map(|(name, value)| format!(" {name}={value}")).collect();
    Some(((s3, bucket), format!("unset ${{!AWS_*}}; export XDG_CACHE_HOME=$PWD/.cache{variables}\n")))
}

fn run(page: &Page, rust: Option<&Path>) {
    let scratch = Scratch::new();
    let folder = scratch.root();
    Command::new("cp").arg("-a").arg(DESK.join(".")).arg(folder).finish().exits(0);
    // What a page makes must not be there beforehand.
    for made in page.blocks.iter().flat_map(|block| block.text.split("--out ").skip(1)) {
        let made = folder.join(made.split_whitespace().next().unwrap());
        _ = std::fs::remove_dir_all(&made).or_else(|_| std::fs::remove_file(&made));
    }

    let (_servers, preamble) = servers(page).unzip();
    let bash = |folder, script: &str| bash(folder, &(preamble.clone().unwrap_or_default() + script));
    let assert_shown = |printed: &str| page.output.iter().for_each(|shown| assert_eq!(printed, shown));
    let mut python = String::new();
    for Block { name, language, text } in &page.blocks {
        println!("{name}");
        let finished = match language.as_str() {
            "text" => continue,
            "sh" => bash(folder, text),
            "console" => {
                let (command, shown) = text.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
                let finished = bash(folder, &format!("({command}) 2>&1 || true"));
                assert!(
                    finished.stdout.contains(shown),
                    "{name} shows\n{shown}and printed\n{}",
                    finished.stdout
                );
                continue;
            }
            // `dependent_crate` builds with these two.
            "rust" if text.contains("cargo::") => continue,
            "toml" if text.contains("[package]") => continue,
            "rust" => program(rust.unwrap(), [name]).current_dir(folder).finish(),
            "toml" => {
                scratch.write("block.toml", text);
                let command =
                    if text.contains("stages = ") { "curate --overwrite" } else { "batches --steps 1" };
                bash(folder, &format!("tokenloom {command} --config block.toml"))
            }
            "python" => {
                python += text;
                continue;
            }
            other => panic!("{name} is in `{other}`, which nothing runs"),
        };
        let printed = finished.exits(0).stdout;
        if language == "rust" {
            assert_shown(&printed);
        }
    }
    if !python.is_empty() {
        scratch.write("blocks.py", python);
        let script = format!("python $ROOT/tests/manual/context.py {} blocks.py", page.name);
        assert_shown(&bash(folder, &script).exits(0).stdout);
    }
}

fn run_all(pages: &[Page], rust: Option<&Path>) {
    let failed = pages.iter().filter(|page| std::panic::catch_unwind(|| run(page, rust)).is_err());
    let names: Vec<_> = failed.map(|page| &page.name).collect();
    assert!(names.is_empty(), "these pages failed, each as told above: {names:?}");
}

#[test]
fn every_code_block_runs() {
    let mut pages = pages::written();
    pages.retain(|page| !page.blocks.is_empty() && !PYTHON_PAGES.contains(&page.name.as_str()));
    pages.retain(|page| page.name != TRANSLATION);
    assert!(pages.iter().any(|page| page.name == "readme"));
    pages::join_steps(pages.iter_mut().find(|page| page.name == "tutorial").unwrap());
    let rust = rust_program(&pages);
    run_all(&pages, Some(&rust));
}

#[test]
fn the_tutorial_has_the_same_code_and_output_in_chinese() {
    let pages = pages::written();
    let [english, chinese] = ["tutorial", TRANSLATION].map(|name| {
        let blocks = &pages.iter().find(|page| page.name == name).unwrap().blocks;
        blocks.iter().map(|block| (&block.language, &block.text)).collect::<Vec<_>>()
    });
    assert_eq!(english, chinese);
}

#[test]
fn every_command_has_an_example_in_its_help_that_runs() {
    let pages = pages::help(&[]);
    assert!(pages.iter().any(|page| page.name == "help_tokenizer_train"));
    run_all(&pages, None);
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let complete = |line: &str| {
        let script = format!(
            "set +eu; source <(tokenloom completions bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _tokenloom tokenloom \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        bash(Path::new(ROOT), &script).exits(0).stdout
    };
    assert_eq!(complete("tokenloom pre"), "prepare\n");
    assert_eq!(complete("tokenloom tokenizer train --vocab"), "--vocab-size\n");
    assert_eq!(complete("tokenloom batches --layout pa"), "padded packed\n");
}
