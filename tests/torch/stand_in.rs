//! Our real programs and the real `libtorch_cuda.so`, on the stand-in for the CUDA runtime in `gpu/stand_in`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokenloom::{Libtorch, SAMPLE_TEXT, TensorFile};

use super::examples_folder;
use crate::support::{Finish, Finished, ROOT, Scratch, assert_mentions, program, python_path, tokenloom};

/// So many operations that a stream runs none until it is waited for.
const STALLED: &str = "1000000";

/// The folder that the stand-in is built in, unless this libtorch is one that it cannot serve.
pub static STAND_IN: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let libtorch = Libtorch::loaded().unwrap().folder()?.parent()?;
    libtorch.join("../nvidia/cu13/include").exists().then(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
        let places = [format!("OUT={}", folder.display()), format!("LIBTORCH={}", libtorch.display())];
        Command::new("make").current_dir(ROOT).args(["-C", "gpu/stand_in"]).args(places).finish().exits(0);
        folder
    })
});

struct StandIn {
    libraries: &'static Path,
    scratch: Scratch,
    /// Documents of many lengths, of which no two are alike.
    store: String,
}

/// What the stand-in counted.
struct Counts(Value);

impl Counts {
    fn of(&self, name: &str) -> u64 {
        self.0[name].as_u64().unwrap()
    }
}

impl StandIn {
    fn new() -> Option<Self> {
        let Some(libraries) = STAND_IN.as_deref() else {
            eprintln!("skipped: the stand-in needs PyTorch's wheel for CUDA 13");
            return None;
        };
        let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
        let words: Vec<_> = SAMPLE_TEXT.split_whitespace().collect();
        let mut line =
            || (0..random.usize(1..300)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>();
        let text = scratch.write("lines.txt", (0..2000).map(|_| line().join(" ") + "\n").collect::<String>());
        let store = scratch.path("store");
        tokenloom(["prepare", &text, "--documents", "line", "--out", &store]).finish().exits(0);
        Some(Self { libraries, scratch, store })
    }

    fn lagging<'c>(
        &self,
        command: &'c mut Command,
        default_stream: &str,
        side_stream: &str,
    ) -> &'c mut Command {
        command
            .env("STAND_IN_DEFAULT_STREAM_LAG", default_stream)
            .env("STAND_IN_SIDE_STREAM_LAG", side_stream)
    }

    /// Runs a command with a safeguard taken out, or with none.
    fn finish(&self, command: &mut Command, without: Option<&str>) -> Finished {
        let names =
            without.map(|name| format!("without_{name}.so")).into_iter().chain(["libcuda.so.1".into()]);
        command.env("LD_PRELOAD", std::env::join_paths(names.map(|name| self.libraries.join(name))).unwrap());
        command.env("STAND_IN_REPORT", self.scratch.path("report")).env("OMP_NUM_THREADS", "1").finish()
    }

    /// Runs a job on `cuda:1`, which must leave GPU 0 alone.
    #[track_caller]
    fn count(&self, command: &mut Command) -> Counts {
        self.finish(command, None).exits(0);
        let counts: Value =
            serde_json::from_str(&fs::read_to_string(self.scratch.path("report")).unwrap()).unwrap();
        fs::remove_file(self.scratch.path("report")).unwrap();
        assert_eq!(counts["contexts"], json!([false, true]));
        Counts(counts)
    }

    fn run(&self, steps: u64, rows: u64, length: u64) -> Command {
        let mut command =
            tokenloom(["run", &self.store, "--device=cuda:1", "--layout=packed", "--workers=8", "--dim=2"]);
        command.args([
            format!("--steps={steps}"),
            format!("--batch-size={rows}"),
            format!("--max-length={length}"),
        ]);
        command
    }

    fn device_check(&self, check: &str, argument: &str) -> Command {
        program(examples_folder().join("device-check"), [check, &self.store, "cuda:1", argument])
    }

    /// A config for `train_gpt` and its twin that neither validates nor samples.
    fn config(&self, tables: &str) -> String {
        let job = "inputs = ['lines.txt']\ndocuments = 'line'\nlayout = 'packed'\nmax_length = 32\ndim = 32\nout = 'run'";
        let quiet = "device = 'cuda:1'\nvalidation.every = 0\ncheckpoint.every = 0\nsample.tokens = 0";
        self.scratch.write("job.toml", format!("{job}\n{quiet}\n{tables}"))
    }
}

fn train_gpt(config: &str, steps: u64, start: &str) -> Command {
    program(examples_folder().join("train_gpt"), [config, &format!("--steps={steps}"), start])
}

#[test]
fn a_batch_takes_one_pinned_copy_on_a_side_stream_and_no_synchronization() {
    let Some(gpu) = StandIn::new() else { return };
    for (rows, length) in [(4, 256), (32, 1024)] {
        let [few, many] = [10, 300].map(|steps| gpu.count(&mut gpu.run(steps, rows, length)));
        assert!((300..=330).contains(&many.of("copies_to_device")), "{}", many.0);
        assert!(many.of("side_stream_copies") >= 300 && many.of("pinned_allocations") <= 64, "{}", many.0);
        for name in ["synchronizations", "event_waits", "copies_to_host", "pageable_copies"] {
            assert_eq!(many.of(name), few.of(name), "{name}");
        }
    }
}

#[test]
fn behind_a_stalled_gpu_the_host_leads_by_32_batches_in_bounded_memory() {
    let Some(gpu) = StandIn::new() else { return };
    let [one, within, beyond] =
        [1, 32, 300].map(|steps| gpu.count(gpu.lagging(&mut gpu.run(steps, 32, 512), STALLED, STALLED)));
    assert_eq!([within.of("event_waits"), beyond.of("event_waits")], [0, 300 - 32]);
    // The manual's bounds. A block of 36 bytes a slot is rounded up to a mebibyte when it is pinned.
    assert!(beyond.of("peak_pinned_bytes") >> 20 <= 8 * 2 + 36, "{}", beyond.0);
    assert!(beyond.of("peak_device_bytes") <= one.of("peak_device_bytes") + (36 << 20), "{}", beyond.0);
}

#[test]
fn running_out_of_memory_is_an_ordinary_error() {
    let Some(gpu) = StandIn::new() else { return };
    for (limit, words) in
        [("STAND_IN_PINNED_BYTES", "cannot pin"), ("STAND_IN_DEVICE_BYTES", "cannot copy a batch to cuda:1")]
    {
        let mut command = gpu.run(300, 32, 1024);
        gpu.lagging(&mut command, STALLED, STALLED).env(limit, "10000000");
        gpu.finish(&mut command, None).refuses(&[words, "out of memory"]);
    }
}

#[test]
fn batches_are_right_in_each_race_and_wrong_without_its_safeguard() {
    let Some(gpu) = StandIn::new() else { return };
    for (safeguard, batches, default_stream, side_stream) in [
        ("event", "drop", "0", STALLED),
        ("record_stream", "drop", "200", "0"),
        ("event_query", "keep", "200", STALLED),
    ] {
        let [with, without] = [None, Some(safeguard)].map(|without| {
            let mut race = gpu.device_check("race", batches);
            gpu.finish(gpu.lagging(&mut race, default_stream, side_stream), without).json()
        });
        assert_eq!([&with["batches"], &with["wrong"]], [100, 0], "{safeguard}");
        assert!(default_stream == "0" || with["median_lead"].as_u64() >= Some(4), "{safeguard}: {with}");
        assert!(without["wrong"].as_u64() >= Some(50), "{safeguard}: {without}");
    }
}

#[test]
fn the_feeds_own_tests_pass_on_a_second_gpu() {
    let Some(gpu) = StandIn::new() else { return };
    let mut tests = Command::new(std::env::current_exe().unwrap());
    assert!(gpu.count(tests.arg("torch::feed::")).of("side_stream_copies") > 100);
}

#[test]
fn attention_over_packed_rows_builds_no_mask() {
    let Some(gpu) = StandIn::new() else { return };
    let mask_bytes = 2 * 16_384 * 16_384;
    let counts = gpu.count(&mut gpu.device_check("attention-alone", "16384"));
    assert!(counts.of("kernels") > 0 && counts.of("peak_device_bytes") < 2 * mask_bytes, "{}", counts.0);
}

#[test]
fn train_gpt_never_waits_for_a_step() {
    let Some(gpu) = StandIn::new() else { return };
    let pieces = "optimizer = { fused = true, max_grad_norm = 1.0, micro_batches = 2 }\nmodel.norm = 'rms'";
    for tables in [
        "".into(),
        format!("{pieces}\nprecision.autocast = 'bf16'"),
        format!("{pieces}\nprecision.autocast = 'fp16'"),
    ] {
        let config = gpu.config(&tables);
        let [few, many] = [2, 40].map(|steps| gpu.count(&mut train_gpt(&config, steps, "--overwrite")));
        for name in ["synchronizations", "event_waits", "pageable_copies"] {
            assert_eq!(many.of(name), few.of(name), "{name} with {tables}");
        }
        assert!(many.of("side_stream_copies") >= 40);
    }
}

#[test]
fn tf32_reaches_cublas_as_it_does_from_pytorch() {
    let Some(gpu) = StandIn::new() else { return };
    for tf32 in [false, true] {
        let config = gpu.config(&format!("precision.tf32 = {tf32}"));
        let twin = &mut program(
            python_path(),
            [&format!("{ROOT}/examples/train_gpt/twin.py"), &config, "--steps=2"],
        );
        let [ours, theirs] =
            [&mut train_gpt(&config, 2, "--overwrite"), twin].map(|run| gpu.count(run).of("tf32_matmuls"));
        assert_eq!((ours, ours > 0), (theirs, tf32));
    }
}

/// A GPU's generator is a seed and an offset, which the host moves as it queues each dropout.
#[test]
fn a_checkpoint_resumes_the_gpus_generator() {
    let Some(gpu) = StandIn::new() else { return };
    let config = gpu.config("");
    let generator_after = |steps, start| {
        gpu.count(&mut train_gpt(&config, steps, start));
        let checkpoint = TensorFile::open(gpu.scratch.path("run/checkpoint.safetensors")).unwrap();
        let record: Value =
            serde_json::from_str(checkpoint.metadata("tokenloom.checkpoint").unwrap()).unwrap();
        record["generators"]["cuda"].as_str().unwrap().to_owned()
    };
    let (unbroken, halfway) = (generator_after(6, "--overwrite"), generator_after(3, "--overwrite"));
    assert_ne!(halfway, unbroken);
    assert_eq!(generator_after(6, "--resume"), unbroken);
}

#[test]
fn a_kernel_that_libtorch_compiles_at_run_time_is_launched() {
    let Some(gpu) = StandIn::new() else { return };
    let main = r#"use tokenloom::tch::{Device, Kind, Tensor};
        fn main() { println!("{:?}", Tensor::zeros([4], (Kind::Float, Device::Cuda(1))).f_erfinv().map(drop)) }"#;
    let mut command = Command::new(super::dependent_crate("erfinv", main));
    // libtorch would take the kernel from its cache, if a run of Python had left it there.
    assert_mentions(
        &gpu.finish(command.env_clear().env("USE_PYTORCH_KERNEL_CACHE", "0"), None).stdout,
        &["Ok(())"],
    );
}
