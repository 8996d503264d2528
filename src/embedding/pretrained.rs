//! GPT-2's trained input layer, from a file, a folder or the Hugging Face hub.

use std::borrow::Borrow;
use std::path::{Path, PathBuf};

use tch::{Kind, Tensor, nn};
use tokenloom_base::{Result, ensure, error};
use tokenloom_data::{StoredTensor, TensorFile};
use tokenloom_location::Repository;

use super::table::{Spec, Table};
use super::{InputEmbedding, PositionEmbedding, TokenEmbedding};
use crate::checks::is_float;
use crate::train::weights::kind_of;

const WEIGHTS: &str = "model.safetensors";

impl InputEmbedding {
    /// The `wte` and `wpe` of a model in GPT-2's layout, as trainable variables of `path` in its kind.
    /// The sizes are the file's, and nothing is drawn.
    ///
    /// `model` is a safetensors file, a folder with a `model.safetensors`, or `hf:OWNER/NAME`. That is
    /// looked for in Hugging Face's cache, and otherwise fetched into it.
    ///
    /// ```no_run
    /// # use tokenloom::{InputEmbedding, tch::{Device, nn}};
    /// let variables = nn::VarStore::new(Device::Cpu);
    /// let embed = InputEmbedding::from_gpt2("hf:openai-community/gpt2", variables.root())?;
    /// assert_eq!(embed.token().weight().size(), [50_257, 768]);
    /// # Ok::<(), tokenloom::Error>(())
    /// ```
    pub fn from_gpt2<'a>(model: impl AsRef<Path>, path: impl Borrow<nn::Path<'a>>) -> Result<Self> {
        let (file, path) = (TensorFile::open(locate(model.as_ref())?)?, path.borrow());
        let (tokens, positions) =
            (Stored::find(&file, "token", "wte")?, Stored::find(&file, "position", "wpe")?);
        ensure!(
            tokens.spec.dim == positions.spec.dim,
            Input,
            "{}: wte is {} and wpe is {}, so they cannot be added",
            file.path().display(),
            tokens.tensor.spec,
            positions.tensor.spec
        );
        Ok(Self {
            token: TokenEmbedding { table: tokens.add_to(&(path / "token_embedding"))? },
            position: Some(PositionEmbedding::learned(positions.add_to(&(path / "position_embedding"))?)),
        })
    }
}

fn locate(model: &Path) -> Result<PathBuf> {
    match model.to_str().and_then(|model| model.strip_prefix("hf:")) {
        Some(repository) => Repository::new(repository)?.file(WEIGHTS),
        None if model.is_dir() => Ok(model.join(WEIGHTS)),
        None => Ok(model.to_owned()),
    }
}

/// A table in a file, known to be usable.
struct Stored<'a> {
    tensor: StoredTensor<'a>,
    kind: Kind,
    spec: Spec,
}

impl<'a> Stored<'a> {
    fn find(file: &'a TensorFile, what: &'static str, layer: &str) -> Result<Self> {
        // A model that was saved with its output layer has the prefix.
        let (place, name) = (file.path().display(), format!("{layer}.weight"));
        let tensor =
            file.get(&name).or_else(|| file.get(&format!("transformer.{name}"))).ok_or_else(|| {
                error!(
                    Input,
                    "{place} has neither `{name}` nor `transformer.{name}`; it is not in GPT-2's layout"
                )
            })?;
        let kind = kind_of(&tensor.spec.dtype).filter(|&kind| is_float(kind));
        let (Some(kind), &[rows, dim]) = (kind, &tensor.spec.shape[..]) else {
            return Err(error!(
                Input,
                "{place}: `{name}` is {}, and must be floats of [rows, dim]", tensor.spec
            ));
        };
        let spec = Spec::new(what, rows, dim);
        spec.check().map_err(|error| error.at(place))?;
        Ok(Self { tensor, kind, spec })
    }

    fn add_to(&self, path: &nn::Path) -> Result<Table> {
        let shape = [self.spec.rows as i64, self.spec.dim as i64];
        Table::variable(path, self.spec, |_| Tensor::f_from_data_size(self.tensor.bytes, &shape, self.kind))
    }
}
