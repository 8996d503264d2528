//! Starting from weights that were trained before.

use serde_json::Value;
use tokenloom::TensorFile;
use tokenloom::tch::nn;
use tokenloom::train::StateDict;

use crate::Result;
use crate::folder::Design;
use crate::settings::{Model, NormKind};

/// From the names of transformers' GPT-2 to ours.
const GPT2_NAMES: [(&str, &str); 10] = [
    (r"^wte\.", "embedding.token_embedding."),
    (r"^wpe\.", "embedding.position_embedding."),
    (r"^h\.(\d+)\.ln_1\.", "blocks.$1.attention_norm."),
    (r"^h\.(\d+)\.attn\.c_attn\.", "blocks.$1.qkv."),
    (r"^h\.(\d+)\.attn\.c_proj\.", "blocks.$1.mix."),
    (r"^h\.(\d+)\.ln_2\.", "blocks.$1.mlp_norm."),
    (r"^h\.(\d+)\.mlp\.c_fc\.", "blocks.$1.up."),
    (r"^h\.(\d+)\.mlp\.c_proj\.", "blocks.$1.down."),
    (r"^ln_f\.", "norm."),
    (r"^lm_head\.", "head."),
];

/// Loads weights in the layout of transformers' GPT-2, or those of one of this program's own checkpoints.
pub fn load(variables: &nn::VarStore, settings: &Model) -> Result<()> {
    let weights = StateDict::open(&settings.pretrained)?;
    if let Some(found) = design_of(&weights, settings)? {
        Design::of(settings).check(found, &settings.pretrained)?;
    }
    let mut weights = weights
        .rename(r"^transformer\.", "")?
        .ignore(r"\.attn\.(masked_)?bias$|^optimizer\.")?
        .transpose(r"\.c_(attn|proj|fc)\.weight$")?;
    for (theirs, ours) in GPT2_NAMES {
        weights = weights.rename(theirs, ours)?;
    }
    if settings.tie_weights || weights.names().all(|name| name != "head.weight") {
        weights = weights.tie("head.weight", "embedding.token_embedding.weight");
    }
    Ok(weights.load_into(variables)?)
}

/// Other heads would fit the same tensors and give nonsense. A checkpoint notes them, and a model's folder has them
/// in its `config.json`. A bare file does not say.
fn design_of(weights: &StateDict, settings: &Model) -> Result<Option<Design>> {
    let own = TensorFile::open(&settings.pretrained).ok();
    if let Some(record) = own.as_ref().and_then(|file| file.metadata("tokenloom.checkpoint")) {
        let record: Value = serde_json::from_str(record)?;
        return Ok(record["note"].as_str().and_then(|note| Design::noted(note).ok()).map(|noted| noted.0));
    }
    let heads = weights.config()?.and_then(|config| u16::try_from(config["n_head"].as_u64()?).ok());
    Ok(heads.map(|heads| Design { heads, norm: NormKind::Layer }))
}
