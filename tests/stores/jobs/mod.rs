//! What holds for every job alike: `prepare`, `curate`, `import`, `export` and `tokenizer train`.

mod commit;
mod folders;
mod inputs;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::records;
use crate::support::{Finish, Finished, ROOT, Scratch, tokenloom};

/// Each job, which reads what stands for `@` and writes into `out`.
const PREPARE: &str = "prepare @.jsonl --out out --shard-size 900 --tokenizer @.json";
const CURATE: &str = "curate @.jsonl --out out --shard-size 900 --stages length --set length.min_chars=30";
const IMPORT: &str = "import @.store --out out --shard-size 1000";
const LLMC: &str = "export @.store --out out/part --format llmc --shard-tokens 300";
const MEGATRON: &str = "export @.store --out out/part --format megatron";
const TRAIN: &str = "tokenizer train @.jsonl --out out/tokenizer.json --algorithm word";
const TRAIN_FOLDER: &str = "tokenizer train @.jsonl --out out --algorithm word --eos-token <|@|>";

type Files = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// A folder with the inputs `old` and `new`, of which the first makes more shards.
struct Bench(Scratch);

impl Bench {
    fn new() -> Self {
        let bench = Self(Scratch::new());
        let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compiler.args(["-shared", "-fPIC", "-o", &bench.0.path("faults.so")]);
        compiler.args([&format!("{ROOT}/tests/stores/jobs/faults.c"), "-ldl"]).finish().exits(0);
        for (name, contents) in [("old", records(50, 12)), ("new", records(30, 11).replace("warp", "reed"))] {
            bench.0.write(&format!("{name}.jsonl"), contents);
            bench.run("tokenizer train @.jsonl --out @.json --algorithm character", name).exits(0);
            bench.run("prepare @.jsonl --out @.store --tokenizer @.json", name).exits(0);
        }
        bench
    }

    fn command(&self, job: &str, input: &str) -> Command {
        let mut command = tokenloom(job.replace('@', input).split(' '));
        command
            .current_dir(self.0.root())
            .env("LD_PRELOAD", self.0.path("faults.so"))
            .env("FAULT_STEP", "-1");
        command
    }

    fn run(&self, job: &str, input: &str) -> Finished {
        self.command(job, input).finish()
    }

    /// The job on the new input, with one of the faults of `faults.c`.
    fn faulty(&self, job: &str, fault: &str, step: usize) -> Command {
        let mut command = self.command(job, "new");
        command.env("FAULT", fault).env("FAULT_STEP", step.to_string());
        command
    }

    /// The job, waiting at `step` until it is [`resumed`]. There is none if it has fewer steps.
    fn paused(&self, job: &str, step: usize) -> Option<Child> {
        let mut command = self.faulty(job, "pause", step);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        if BufReader::new(child.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap() == "fault") {
            return Some(child);
        }
        assert!(child.wait().unwrap().success());
        None
    }

    /// What an unbroken job writes.
    fn result(&self, job: &str, input: &str) -> Files {
        self.reset(&Files::new());
        self.run(job, input).exits(0);
        self.found()
    }

    /// Makes `out` hold these files and no others.
    fn reset(&self, files: &Files) {
        let out = self.0.root().join("out");
        let _ = fs::remove_dir_all(&out);
        fs::create_dir(&out).unwrap();
        for (name, contents) in files {
            contents
                .as_ref()
                .map_or_else(|| fs::create_dir(out.join(name)), |bytes| fs::write(out.join(name), bytes))
                .unwrap();
        }
    }

    /// All that `out` holds, at any depth.
    fn found(&self) -> Files {
        let (out, mut files) = (self.0.root().join("out"), Files::new());
        let mut folders = vec![out.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                files.insert(path.strip_prefix(&out).unwrap().to_owned(), fs::read(&path).ok());
                folders.extend(path.is_dir().then_some(path));
            }
        }
        files
    }

    /// The same without the work folder.
    fn visible(&self) -> Files {
        self.found().into_iter().filter(|(name, _)| !is_hidden(name)).collect()
    }
}

fn is_hidden(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b".")
}

fn resumed(child: Child) -> Finished {
    let output = child.wait_with_output().unwrap();
    Finished {
        status: output.status.code(),
        stdout: String::new(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}
