//! The Python process that runs `reference.py`: starting it, giving it a job, and reading its tensors.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fmt};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokenloom_base::machine::{user_cache, variable};
use tokenloom_base::{Error, Result, error};

use crate::Libtorch;

const PROGRAM: &str = include_str!("reference.py");

/// Longer than any header, so that a program that is not ours cannot fill the memory.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// What the process says when it has started.
#[derive(Debug, Deserialize)]
pub(super) struct Versions {
    pub torch: String,
    pub tiktoken: String,
}

/// What comes before a tensor's bytes.
#[derive(Debug, Deserialize)]
pub(super) struct Header {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<i64>,
    size: u64,
}

/// The running reference program. Dropping it ends the process.
#[derive(Debug)]
pub(super) struct Python {
    path: PathBuf,
    child: Child,
    answers: BufReader<ChildStdout>,
    /// A file and not a pipe, so that warnings neither block the process nor clutter the table.
    stderr: File,
    /// Whether the last job has tensors still to come, as it has after a difference.
    in_job: bool,
    /// What is left of the last tensor.
    unread_bytes: u64,
}

impl Python {
    pub fn start(path: &Path) -> Result<(Self, Versions)> {
        let failed = |cause| {
            error!(
                Io,
                "cannot start {}: {cause}; set TOKENLOOM_PYTHON to a Python that has torch and tiktoken",
                path.display()
            )
        };
        let stderr = tempfile::tempfile().map_err(|cause| Error::io("write to", &env::temp_dir(), &cause))?;
        let mut command = Command::new(path);
        // With a safe path, a `random.py` in the user's folder does not stand in for Python's.
        command.args(["-c", PROGRAM]).env("PYTHONSAFEPATH", "1");
        command.envs(tiktoken_cache().map(|folder| ("TIKTOKEN_CACHE_DIR", folder)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone().map_err(failed)?);
        let mut child = command.spawn().map_err(failed)?;
        let answers = BufReader::with_capacity(64 << 10, child.stdout.take().expect("stdout is piped"));
        let mut python =
            Self { path: path.to_owned(), child, answers, stderr, in_job: false, unread_bytes: 0 };
        let versions = python.line()?;
        Ok((python, versions))
    }

    pub fn send(&mut self, job: &impl Serialize) -> Result<()> {
        while self.in_job {
            self.header()?;
        }
        self.skip()?;
        self.in_job = true;
        let mut line = serde_json::to_vec(job).map_err(|cause| self.failure(cause))?;
        line.push(b'\n');
        let sent = self.child.stdin.as_mut().expect("stdin is piped").write_all(&line);
        sent.map_err(|_| self.stopped())
    }

    /// The header of the job's next tensor.
    pub fn header(&mut self) -> Result<Header> {
        self.skip()?;
        let header: Header = self.line()?;
        (self.in_job, self.unread_bytes) = (header.name != "end", header.size);
        Ok(header)
    }

    fn skip(&mut self) -> Result<()> {
        let mut unread = (&mut self.answers).take(std::mem::take(&mut self.unread_bytes));
        std::io::copy(&mut unread, &mut std::io::sink()).map(drop).map_err(|_| self.stopped())
    }

    fn line<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        if !matches!((&mut self.answers).take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
            return Err(self.stopped());
        }
        serde_json::from_slice(&line).map_err(|_| {
            let answer: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
            match answer["error"].as_str() {
                Some(reason) => self.failure(reason),
                None => self.failure(format!("it printed {:.200?}", String::from_utf8_lossy(&line).trim())),
            }
        })
    }

    /// The next bytes of the tensor whose header was read last.
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.unread_bytes = self.unread_bytes.saturating_sub(bytes.len() as u64);
        self.answers.read_exact(bytes).map_err(|_| self.stopped())
    }

    fn stopped(&mut self) -> Error {
        let status = self.end();
        let mut printed = Vec::new();
        let _ = self.stderr.rewind().and_then(|()| self.stderr.read_to_end(&mut printed));
        let printed = String::from_utf8_lossy(&printed);
        let last_words =
            printed.trim_end().lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        self.failure(format!("it stopped early ({status}){last_words}"))
    }

    fn failure(&self, reason: impl fmt::Display) -> Error {
        error!(Torch, "the PyTorch reference failed in {}: {reason}", self.path.display())
    }

    fn end(&mut self) -> String {
        let _ = self.child.kill();
        self.child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string())
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        self.end();
    }
}

/// `TOKENLOOM_PYTHON`, else the interpreter of the virtual environment that holds libtorch, else `python3`.
pub(super) fn default_path() -> PathBuf {
    let beside_libtorch = || {
        // The folder is ENVIRONMENT/lib/python3.N/site-packages/torch/lib.
        let environment = Libtorch::loaded().ok()?.folder()?.ancestors().nth(5)?;
        environment.join("pyvenv.cfg").exists().then(|| environment.join("bin/python"))
    };
    variable("TOKENLOOM_PYTHON").or_else(beside_libtorch).unwrap_or_else(|| "python3".into())
}

/// Where `./x` leaves tiktoken's vocabulary. tiktoken downloads it there if it is missing.
fn tiktoken_cache() -> Option<PathBuf> {
    variable("TIKTOKEN_CACHE_DIR").or_else(|| Some(user_cache()?.join("tokenloom/tiktoken")))
}
