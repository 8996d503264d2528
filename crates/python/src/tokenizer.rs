//! A tokenizer.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use tokenloom_data::{self as data, Config, EncodeOptions, TokenId, Warning};

use crate::errors::Raise;
use crate::settings::from_json;
use crate::wait::interruptibly;

/// The ids, the attention mask, the positions, and how many tokens were cut off.
type Encoding = (Vec<TokenId>, Vec<u32>, Vec<u64>, u64);

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Tokenizer(pub data::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python, config: &str) -> PyResult<Self> {
        let config: Config = from_json(config)?;
        interruptibly(py, move |_| config.tokenizer()).map(Self)
    }

    #[staticmethod]
    fn is_built_in(name: &str) -> bool {
        data::Tokenizer::is_built_in(name)
    }

    fn origin(&self) -> Option<&str> {
        self.0.origin()
    }

    fn save(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(folder)).raise()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    /// Why it is slow, if it is.
    fn warning(&self) -> Option<String> {
        Warning::of_tokenizer(&self.0).map(|warning| warning.to_string())
    }

    fn vocab_size(&self) -> u64 {
        self.0.vocab_size()
    }

    /// The ids of BOS, EOS, the pad token and the unknown one.
    fn roles(&self) -> [Option<TokenId>; 4] {
        [self.0.bos_id(), self.0.eos_id(), self.0.pad_id(), self.0.unknown_id()]
    }

    fn token_id(&self, spelling: &str) -> Option<TokenId> {
        self.0.token_id(spelling)
    }

    fn special_tokens(&self) -> Vec<(&str, TokenId)> {
        self.0.special_tokens().collect()
    }

    fn encode(&self, py: Python, text: &str, special: &str) -> PyResult<Vec<TokenId>> {
        py.detach(|| self.0.encode_with(text, special.parse()?)).raise()
    }

    /// `added` is whether the model's own tokens are added, and whether EOS is.
    fn encode_batch(
        &self,
        py: Python,
        texts: Vec<String>,
        special: &str,
        added: (bool, bool),
        max_length: Option<u64>,
        padding: Option<&str>,
    ) -> PyResult<Vec<Encoding>> {
        let options =
            EncodeOptions::default().special(special.parse().raise()?).add_special(added.0).eos(added.1);
        let options = max_length.into_iter().fold(options, EncodeOptions::max_length);
        let options =
            padding.map(str::parse).transpose().raise()?.into_iter().fold(options, EncodeOptions::padding);
        let batch = py.detach(|| self.0.encode_batch(&texts, &options)).raise()?;
        let plain = |text: data::Encoding| {
            let mask = text.attention_mask.into_iter().map(u32::from).collect();
            (text.input_ids, mask, text.position_ids, text.cut_tokens)
        };
        Ok(batch.into_iter().map(plain).collect())
    }

    fn decode(&self, ids: PyReadonlyArray1<TokenId>, lossy: bool) -> PyResult<String> {
        if lossy { self.0.decode_lossy(ids.as_slice()?) } else { self.0.decode(ids.as_slice()?) }.raise()
    }

    fn decode_escaped(&self, ids: PyReadonlyArray1<TokenId>) -> PyResult<String> {
        self.0.decode_escaped(ids.as_slice()?).raise()
    }

    fn decode_bytes(&self, ids: PyReadonlyArray1<TokenId>) -> PyResult<Vec<u8>> {
        self.0.decode_bytes(ids.as_slice()?).raise()
    }
}
