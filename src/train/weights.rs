//! Tensors as safetensors files name and hold them. Writing is atomic.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use tch::{Device, Kind, Tensor, nn};
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure, error};
use tokenloom_data::{TensorFile, TensorSpec};

use super::StateDict;
use crate::error::Doing;

const DTYPES: [(Kind, &str); 13] = [
    (Kind::Bool, "BOOL"),
    (Kind::Uint8, "U8"),
    (Kind::Int8, "I8"),
    (Kind::Int16, "I16"),
    (Kind::Int, "I32"),
    (Kind::Int64, "I64"),
    (Kind::Float8e4m3fn, "F8_E4M3"),
    (Kind::Float8e5m2, "F8_E5M2"),
    (Kind::Half, "F16"),
    (Kind::BFloat16, "BF16"),
    (Kind::Float, "F32"),
    (Kind::Double, "F64"),
    (Kind::ComplexFloat, "C64"),
];

/// The kind that safetensors calls `dtype`.
pub(crate) fn kind_of(dtype: &str) -> Option<Kind> {
    DTYPES.iter().find(|(_, known)| *known == dtype).map(|&(kind, _)| kind)
}

/// Writes the variables as PyTorch's `state_dict()` names them. A crash leaves the old file whole.
pub fn save_weights(variables: &nn::VarStore, path: impl AsRef<Path>) -> Result<()> {
    let tensors: Vec<_> = by_name(&variables.variables_).into_iter().collect();
    write_tensors(path.as_ref(), &tensors, &[("format", "pt".into())])
}

/// Sets the variables from anything that [`StateDict::open`] takes, which must have exactly their names, types and
/// shapes. After an error about the file, no variable has changed.
pub fn load_weights(variables: &nn::VarStore, path: impl AsRef<Path>) -> Result<()> {
    StateDict::open(path)?.fill(&by_name(&variables.variables_), false)
}

pub(super) fn by_name(variables: &Mutex<nn::Variables>) -> BTreeMap<String, Tensor> {
    let variables = lock(variables);
    variables.named_variables.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
}

pub(super) fn spec_of(name: &str, tensor: &Tensor) -> Result<TensorSpec> {
    ensure!(tensor.defined(), Input, "`{name}` is undefined, as a gradient is before `backward`");
    let kind = tensor.f_kind().doing(&format!("read `{name}`"))?;
    let (_, dtype) = DTYPES
        .iter()
        .find(|(known, _)| *known == kind)
        .ok_or_else(|| error!(Input, "`{name}` is {kind:?}, which safetensors cannot hold"))?;
    Ok(TensorSpec::new(name, *dtype, tensor.size().iter().map(|&size| size as u64).collect::<Vec<_>>()))
}

/// A copy of the values on the host, in row-major order.
pub(super) fn bytes_of(name: &str, tensor: &Tensor) -> Result<Vec<u8>> {
    let copy = || {
        let dense = if tensor.is_sparse() { tensor.f_to_dense(None, false)? } else { tensor.shallow_clone() };
        let host = dense.f_detach()?.f_to_device(Device::Cpu)?.f_resolve_conj()?.f_resolve_neg()?;
        let mut bytes = vec![0; host.numel() * host.f_kind()?.elt_size_in_bytes()];
        host.f_contiguous()?.f_copy_data_u8(&mut bytes, host.numel())?;
        Ok(bytes)
    };
    copy().doing(&format!("read `{name}`"))
}

/// Writes tensors from any device, and records their order.
pub(super) fn write_tensors(
    path: &Path,
    tensors: &[(String, Tensor)],
    metadata: &[(&str, String)],
) -> Result<()> {
    let specs = tensors.iter().map(|(name, tensor)| spec_of(name, tensor)).collect::<Result<Vec<_>>>()?;
    TensorFile::write(path, &specs, metadata, |index| bytes_of(&tensors[index].0, &tensors[index].1))
}
