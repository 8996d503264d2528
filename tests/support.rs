//! What the tests share: the real programs, Python, outside data and scratch folders.

// Which of these are used depends on the features.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

/// The root of the checkout.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The `tokenloom` program with these arguments.
pub fn tokenloom(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    program(env!("CARGO_BIN_EXE_tokenloom"), args)
}

/// One of our programs, without the variables that cargo or a job launcher may have set.
pub fn program(path: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(path);
    command.args(args).env_remove("LD_LIBRARY_PATH").env_remove("RANK").env_remove("WORLD_SIZE");
    command
}

/// The Python that has the reference packages.
pub fn python_path() -> PathBuf {
    env::var_os("TOKENLOOM_PYTHON").unwrap_or_else(|| "python3".into()).into()
}

/// Python, about to run `source`. Arguments that are added go to `sys.argv[1:]`.
pub fn python(source: &str) -> Command {
    let mut command = Command::new(python_path());
    command.args(["-c", source]);
    command
}

/// A file of the outside data, or `None` and a note if `TOKENLOOM_TEST_DATA` is unset.
pub fn test_data(name: &str) -> Option<PathBuf> {
    let Some(folder) = env::var_os("TOKENLOOM_TEST_DATA") else {
        eprintln!("skipped: TOKENLOOM_TEST_DATA is unset, so there is no {name}");
        return None;
    };
    let path = Path::new(&folder).join(name);
    assert!(path.exists(), "TOKENLOOM_TEST_DATA is set, but there is no {}", path.display());
    Some(path)
}

/// A temporary folder, removed when this is dropped.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// The path of `name` in the folder, as a string so that it fits among other arguments.
    pub fn path(&self, name: &str) -> String {
        self.root().join(name).into_os_string().into_string().unwrap()
    }

    /// Writes a file, and the folders above it. Returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }
}

/// What a finished program did.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts exit status 2 and a message that has all of `words` and no backtrace.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) {
        let message = self.exits(2).stderr;
        assert_mentions(&message, words);
        assert!(!message.contains("panicked") && !message.contains("frame #"), "{message}");
    }

    /// Asserts success, and parses stdout as one JSON value.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let stdout = self.exits(0).stdout;
        serde_json::from_str(&stdout).unwrap_or_else(|cause| panic!("{cause} in: {stdout}"))
    }

    /// Asserts success, and parses each line of stdout as JSON.
    #[track_caller]
    pub fn json_lines(self) -> Vec<serde_json::Value> {
        self.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Runs a command to its end.
pub trait Finish {
    /// With `input` on its stdin.
    fn finish_with(&mut self, input: &[u8]) -> Finished;

    fn finish(&mut self) -> Finished {
        self.finish_with(b"")
    }
}

impl Finish for Command {
    fn finish_with(&mut self, input: &[u8]) -> Finished {
        let spawned = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.unwrap_or_else(|cause| panic!("cannot start {:?}: {cause}", self.get_program()));
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // A program may rightly stop before it has read everything.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap()
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Finished { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Asserts that `text` has all of `words`.
#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}
