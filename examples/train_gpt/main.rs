//! Trains a GPT, with the losses of its PyTorch twin, `twin.py`.
//!
//!     cargo run --release --example train_gpt -- configs/train_gpt.toml [INPUT…]

mod folder;
mod meter;
mod model;
mod plot;
mod pretrained;
mod settings;
mod trainer;

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;
use settings::Settings;
use tokenloom::tch::TchError;
use tokenloom::train::{allow_tf32, use_deterministic_algorithms};
use trainer::Trainer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match Settings::read().and_then(|settings| run(&settings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // libtorch puts a backtrace after the first line.
            let (message, lines) = (error.to_string(), if error.is::<TchError>() { 1 } else { usize::MAX });
            eprintln!("error: {}", message.lines().take(lines).collect::<Vec<_>>().join("\n"));
            ExitCode::from(2)
        }
    }
}

fn run(settings: &Settings) -> Result<()> {
    let folder = folder::Folder::open(settings)?;
    let precision = &settings.tables.precision;
    let _tf32 = precision.tf32.then(|| allow_tf32(true)).transpose()?;
    let _deterministic = use_deterministic_algorithms(precision.deterministic)?;
    let mut trainer = Trainer::new(settings)?;
    let meter::Meter { history, timing, .. } = trainer.train(&folder)?;
    let (by_source, sample) = (trainer.validate_by_source()?, trainer.sample()?);

    let tokens_per_second = timing.tokens as f64 / timing.stepping.as_secs_f64();
    let data_wait_share = timing.waiting.div_duration_f64(timing.stepping);
    let mut lines = Vec::new();
    if settings.flags.json {
        let source = |(name, loss, bits)| json!({"source": name, "loss": loss, "bits_per_byte": bits});
        let summary = json!({
            "device": trainer.device.name(),
            "losses": history.losses,
            "validation_losses": history.validation_losses,
            "validation_by_source": by_source.into_iter().map(source).collect::<Vec<_>>(),
            "tokens_per_second": tokens_per_second,
            "data_wait_share": data_wait_share,
            "sample": sample,
        });
        lines.push(summary.to_string());
    } else {
        lines.push(format!("device      {}", trainer.device));
        if let Some((first, last)) = history.losses.first().zip(history.losses.last()) {
            lines.push(format!("loss        {first:.4} to {last:.4} in {} steps", history.losses.len()));
        }
        lines.extend(history.validation_losses.last().map(|(_, loss)| format!("validation  {loss:.4}")));
        for (name, loss, bits) in by_source {
            let bits = bits.map(|bits| format!(", {bits:.4} bits per byte")).unwrap_or_default();
            lines.push(format!("source      {name}: {loss:.4}{bits}"));
        }
        if timing.tokens > 0 {
            let waited = 100.0 * data_wait_share;
            lines.push(format!(
                "speed       {tokens_per_second:.0} tokens a second, {waited:.2}% waiting for data"
            ));
        }
        if !history.losses.is_empty() {
            lines.push(format!("checkpoint  {}", folder.checkpoint.display()));
            lines.push(format!("plot        {}", folder.plot.display()));
        }
        lines.extend(sample.map(|text| format!("sample      {text:?}")));
    }
    match writeln!(io::stdout(), "{}", lines.join("\n")) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}
