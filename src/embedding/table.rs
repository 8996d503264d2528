//! What both embeddings are: an `nn::Embedding` that is drawn as PyTorch draws it, and never panics.

use tch::{Device, Tensor, kind::FLOAT_CPU, nn};
use tokenloom_data::{Result, ensure, free_memory_bytes};

use crate::Libtorch;
use crate::device::device_name;
use crate::error::Doing;

#[derive(Debug)]
pub(super) struct Table {
    pub layer: nn::Embedding,
    pub rows: i64,
}

impl Table {
    /// Refuses a size that is empty, or that would get the process killed as it is filled.
    pub fn check_size(what: &str, rows: u64, dim: u64) -> Result<()> {
        ensure!(
            rows > 0 && dim > 0,
            Settings,
            "the {what} table cannot be {rows} x {dim}: both must be at least 1"
        );
        let needed = u128::from(rows).saturating_mul(u128::from(dim) * size_of::<f32>() as u128);
        let free = free_memory_bytes();
        ensure!(
            needed <= u128::from(free),
            Limit,
            "the {what} table of {rows} x {dim} needs {:.1} GB, but {:.1} GB of memory is free; make it smaller",
            needed as f64 / 1e9,
            free as f64 / 1e9
        );
        Ok(())
    }

    /// Adds `weight` to `path`.
    pub fn new(path: &nn::Path, what: &str, rows: u64, dim: u64) -> Result<Self> {
        Libtorch::loaded()?;
        Self::check_size(what, rows, dim)?;
        let weight = Tensor::f_randn([rows as i64, dim as i64], FLOAT_CPU)
            .and_then(|drawn| drawn.f_to_device_(path.device(), path.kind(), false, false))
            .and_then(|mut moved| moved.f_requires_grad_(true))
            .doing(&format!("make the {what} table of {rows} x {dim} on {}", device_name(path.device())))?;
        // tch's only constructor draws on the variable's device, so it gets to make an empty table.
        let unused = nn::EmbeddingConfig { ws_init: nn::Init::Const(0.0), ..Default::default() };
        let mut layer = nn::embedding(nn::VarStore::new(Device::Cpu).root(), 0, 0, unused);
        layer.ws = path.add("weight", weight, true);
        Ok(Self { layer, rows: rows as i64 })
    }

    /// The rows at `indices`, which the caller has checked.
    pub fn look_up(&self, indices: &Tensor) -> Result<Tensor> {
        let (table, given) = (self.layer.ws.device(), indices.device());
        ensure!(
            table == given,
            Input,
            "the embedding is on {}, but its input is on {}; move the input with `to_device`",
            device_name(table),
            device_name(given)
        );
        Tensor::f_embedding(&self.layer.ws, indices, -1, false, false).doing("look up embeddings")
    }
}
