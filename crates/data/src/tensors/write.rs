//! Writes a safetensors file whole or not at all, with one tensor in memory at a time.

use std::cmp::Reverse;
use std::path::Path;

use serde_json::{Map, json};
use tokenloom_base::files::{PendingFile, folder_of, sync_folder};
use tokenloom_base::{Result, ensure};

use super::{METADATA_KEY, ORDER_KEY, TensorFile, TensorSpec};

impl TensorFile {
    /// Writes these tensors, and records their order. `bytes_of` gives the values of the tensor at
    /// an index of `specs`. After an error or a crash, what was at `path` is still there.
    pub fn write(
        path: impl AsRef<Path>,
        specs: &[TensorSpec],
        metadata: &[(&str, String)],
        mut bytes_of: impl FnMut(usize) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let path = path.as_ref();
        // The widest types come first, which aligns every tensor.
        let widths = specs.iter().map(TensorSpec::value_bits).collect::<Result<Vec<_>>>()?;
        let mut layout: Vec<_> = (0..specs.len()).collect();
        layout.sort_by_key(|&index| Reverse(widths[index]));

        let mut notes: Map<_, _> =
            metadata.iter().map(|(key, text)| ((*key).to_owned(), json!(text))).collect();
        let order: Vec<_> = specs.iter().map(|spec| &spec.name).collect();
        notes.insert(ORDER_KEY.into(), json!(order).to_string().into());
        let (mut header, mut at) = (Map::from_iter([(METADATA_KEY.into(), notes.into())]), 0_u64);
        for spec in layout.iter().map(|&index| &specs[index]) {
            let end = at.saturating_add(spec.size_bytes()?);
            let entry = json!({"dtype": spec.dtype, "shape": spec.shape, "data_offsets": [at, end]});
            let is_new = header.insert(spec.name.clone(), entry).is_none();
            ensure!(is_new, Input, "cannot write {}: the name `{}` is taken", path.display(), spec.name);
            at = end;
        }
        let mut header = json!(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');

        let mut file = PendingFile::create(path)?;
        file.write(&(header.len() as u64).to_le_bytes())?;
        file.write(&header)?;
        for index in layout {
            let (spec, bytes) = (&specs[index], bytes_of(index)?);
            let (needed, given) = (spec.size_bytes()?, bytes.len() as u64);
            ensure!(
                needed == given,
                Input,
                "`{}` is {spec}, which takes {needed} bytes and not {given}",
                spec.name
            );
            file.write(&bytes)?;
        }
        file.commit()?;
        sync_folder(folder_of(path));
        Ok(())
    }
}
