//! `tokenloom doctor`, once libtorch has been loaded. A machine with no GPU is healthy.

use std::process::ExitCode;

use serde_json::json;
use tokenloom::{Libtorch, Parity, choose_device, cuda_devices, tch};
use tokenloom_cli::{Outcome, print, print_lines};

pub fn doctor(json: bool) -> Outcome {
    let libtorch = match Libtorch::loaded() {
        Ok(libtorch) => libtorch,
        Err(problem) => {
            if json { print(json!({"ok": false, "problem": problem.to_string()})) } else { print(problem) }?;
            return Ok(ExitCode::FAILURE);
        }
    };
    let folder = libtorch.folder().map(|folder| folder.display().to_string());
    let (gpus, device) = (cuda_devices(), choose_device("auto")?.name());
    let (threads, python) = (tch::get_num_threads(), Parity::new().python().display().to_string());
    let libraries = libtorch.cuda_linked().then(|| libtorch.check_cuda_libraries());
    let problem = libraries.clone().and_then(Result::err).map(|problem| problem.to_string());
    // Only a GPU has any use for them.
    let is_healthy = problem.is_none() || gpus.is_err();
    if json {
        print(json!({
            "ok": is_healthy,
            "libtorch": libtorch.version(),
            "folder": folder,
            "threads": threads,
            "cuda_linked": libtorch.cuda_linked(),
            "nvrtc": libraries.is_some_and(|checked| checked.is_ok()),
            "nvrtc_problem": problem,
            "gpus": gpus.as_ref().unwrap_or(&0),
            "cuda_problem": gpus.as_ref().err().map(ToString::to_string),
            "device": device,
            "python": python,
        }))?;
    } else {
        let version = libtorch.version().unwrap_or("of an unknown version");
        let compiles = if libraries.is_some() { "compiles a kernel" } else { "not needed" };
        print_lines(&[
            ("libtorch", format!("{version}, with {threads} thread(s)")),
            ("folder", folder.unwrap_or_else(|| "none: it is linked statically".into())),
            ("CUDA", if libtorch.cuda_linked() { "linked" } else { "not linked" }.into()),
            ("NVRTC", problem.unwrap_or_else(|| compiles.into())),
            ("GPUs", gpus.map_or_else(|problem| format!("none: {problem}"), |count| count.to_string())),
            ("device", format!("auto chooses {device}")),
            ("Python", format!("parity starts {python}")),
        ])?;
    }
    Ok(ExitCode::from(u8::from(!is_healthy)))
}
