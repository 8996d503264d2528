//! What makes two jobs the same. A setting that is newer than the first release counts only where it is used.

use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::{Value, json};
use tokenloom_base::Result;
use tokenloom_base::job::Stamps;
use tokenloom_base::settings::{Keys, keys_of};
use tokenloom_corpus::{Corpus, Input, ReadOptions};
use tokenloom_location::Location;
use xxhash_rust::xxh3::xxh3_128;

use crate::stages::preset_files;
use crate::{CurateConfig, Extractor, Stage};

/// The plan's hash, and the claim on its work. That also covers when each file was last changed, so that work
/// on an older version is never resumed.
pub fn identity(config: &CurateConfig, corpus: &Corpus, inputs: &mut Stamps) -> Result<(String, String)> {
    let mut settings =
        CurateConfig { inputs: Vec::new(), out: None, workers: None, memory_limit: None, ..config.clone() };
    let CurateConfig { safety, decontaminate, .. } = &mut settings;
    let lists = [
        (Stage::Safety, &mut safety.word_files),
        (Stage::Safety, &mut safety.domain_files),
        (Stage::Decontaminate, &mut decontaminate.benchmarks),
    ];
    let mut corpora = vec![corpus.clone()];
    for (stage, paths) in lists.map(|(stage, paths)| (stage, std::mem::take(paths))) {
        if config.stages.contains(&stage) && !paths.is_empty() {
            corpora.push(Corpus::open(paths, &ReadOptions::default())?);
        }
    }
    corpora.iter().for_each(|corpus| corpus.stamp(inputs));
    let files = || corpora.iter().flat_map(Corpus::inputs);
    let mut sizes: Vec<_> = files().map(|input| (input.relative_name.clone(), input.size_bytes)).collect();
    // A pipe is never the same twice.
    let version =
        |input: &Input| input.location().map_or(Some(SystemTime::now().into()), |file| file.version().ok());
    let mut times: Vec<_> = files().map(|input| version(input)).collect();

    // A file that cannot be read is refused by its stage, which has more to say.
    for file in take_models_and_presets(&mut settings).iter().filter_map(|path| Location::parse(path).ok()) {
        let size_bytes = file.size_bytes().ok().flatten();
        file.stamp(inputs, size_bytes);
        sizes.push((file.file_name().unwrap_or_default().display().to_string(), size_bytes));
        times.push(file.version().ok());
    }
    // Nor is a stage with no version known to be.
    if config.custom.iter().any(|custom| custom.version.is_none()) {
        inputs.add_pipe();
        times.push(Some(SystemTime::now().into()));
    }

    let hash_of = |text: String| format!("{:032x}", xxh3_128(text.as_bytes()));
    let hash = hash_of(json!([keys_in_use(&settings)?, sizes]).to_string());
    let claim = hash_of(format!("{} {hash} {times:?}", env!("CARGO_PKG_VERSION")));
    Ok((hash, claim))
}

/// The files of the stages that run. Their places in `settings` are left empty.
fn take_models_and_presets(settings: &mut CurateConfig) -> Vec<PathBuf> {
    let CurateConfig { stages, classify, quality, .. } = settings;
    let models =
        classify.iter_mut().map(|classifier| (Stage::Classify, std::mem::take(&mut classifier.model)));
    let presets = preset_files(quality).map(|file| (Stage::Quality, std::mem::take(file).into()));
    models.chain(presets).filter(|(stage, _)| stages.contains(stage)).map(|(_, path)| path).collect()
}

fn keys_in_use(settings: &CurateConfig) -> Result<Keys> {
    let mut keys = keys_of(settings)?;
    keys.retain(|key, _| match &key[..] {
        "chat" => settings.chat,
        "extractor" => settings.extractor != Extractor::default(),
        "classify" => settings.stages.contains(&Stage::Classify),
        _ => true,
    });
    if let Some(Value::Object(quality)) = keys.get_mut("quality") {
        quality.retain(|key, _| match &key[..] {
            "limits" => !settings.quality.limits.is_empty(),
            "stop_words" => !settings.quality.stop_words.is_empty(),
            _ => true,
        });
    }
    if !settings.custom.is_empty() {
        let stages =
            settings.custom.iter().map(|custom| json!([custom.name, custom.version, custom.batch_size]));
        keys.insert("custom".into(), stages.collect());
    }
    Ok(keys)
}
