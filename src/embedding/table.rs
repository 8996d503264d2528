//! What both embeddings are: an `nn::Embedding` that is drawn as PyTorch draws it, and never panics.

use tch::{Device, Kind, TchError, Tensor, kind::FLOAT_CPU, nn};
use tokenloom_base::machine::free_memory_bytes;
use tokenloom_base::{Result, ensure};

use crate::Libtorch;
use crate::checks::{check_float, check_name_is_free};
use crate::device::device_name;
use crate::error::Doing;
use crate::train::record_output;

/// How a table is made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spec {
    /// `token` or `position`, for messages.
    pub what: &'static str,
    pub rows: u64,
    pub dim: u64,
    pub std: f64,
    pub padding_idx: Option<u64>,
    /// The `VarStore`'s, if it is not given.
    pub kind: Option<Kind>,
}

impl Spec {
    /// PyTorch's defaults.
    pub fn new(what: &'static str, rows: u64, dim: u64) -> Self {
        Self { what, rows, dim, std: 1.0, padding_idx: None, kind: None }
    }

    /// Also refuses a size that Linux would grant, only to kill the process as it is filled.
    pub fn check(&self) -> Result<()> {
        let Self { what, rows, dim, std, padding_idx, kind } = *self;
        Libtorch::loaded()?;
        ensure!(
            rows > 0 && dim > 0,
            Settings,
            "the {what} table cannot be {rows} x {dim}: both must be at least 1"
        );
        ensure!(std.is_finite() && std >= 0.0, Settings, "the spread is {std}, and must be a number from 0");
        if let Some(index) = padding_idx {
            ensure!(index < rows, OutOfRange, "padding_idx {index} is outside the table of {rows} rows");
        }
        kind.map_or(Ok(()), |kind| check_float("an embedding", kind))?;
        let (needed, free) = (rows as f64 * dim as f64 * size_of::<f32>() as f64, free_memory_bytes() as f64);
        ensure!(
            needed <= free,
            Limit,
            "the {what} table of {rows} x {dim} needs {:.1} GB, but {:.1} GB of memory is free; make it smaller",
            needed / 1e9,
            free / 1e9
        );
        Ok(())
    }

    /// Always as f32 on the CPU, since other kinds and devices draw other numbers.
    pub fn draw(&self) -> Result<Tensor, TchError> {
        let weight =
            Tensor::f_empty([self.rows as i64, self.dim as i64], FLOAT_CPU)?.f_normal_(0.0, self.std)?;
        self.padding_idx.map(|index| weight.f_get(index as i64)?.f_zero_()).transpose()?;
        Ok(weight)
    }
}

#[derive(Debug)]
pub(super) struct Table {
    pub layer: nn::Embedding,
    pub spec: Spec,
}

impl Table {
    /// Adds what `values` makes to `path`, as the trainable `weight`.
    pub fn variable(
        path: &nn::Path,
        spec: Spec,
        values: impl FnOnce(&Spec) -> Result<Tensor, TchError>,
    ) -> Result<Self> {
        check_name_is_free(path, "weight")?;
        let mut table = Self::fixed(path, spec, values)?;
        table.layer.ws = path.add("weight", table.layer.ws, true);
        Ok(table)
    }

    /// A table on the device of `path` that is no variable of it.
    pub fn fixed(
        path: &nn::Path,
        spec: Spec,
        values: impl FnOnce(&Spec) -> Result<Tensor, TchError>,
    ) -> Result<Self> {
        let (kind, device) = (spec.kind.unwrap_or(path.kind()), path.device());
        Spec { kind: Some(kind), ..spec }.check()?;
        let action = format!(
            "make the {} table of {} x {} on {}",
            spec.what,
            spec.rows,
            spec.dim,
            device_name(device)
        );
        // tch's only constructor draws on the variable's device, so it gets to make an empty table.
        let padding_idx = spec.padding_idx.map_or(-1, |index| index as i64);
        let config = nn::EmbeddingConfig { ws_init: nn::Init::Const(0.0), padding_idx, ..Default::default() };
        let mut layer = nn::embedding(nn::VarStore::new(Device::Cpu).root(), 0, 0, config);
        layer.ws = values(&spec)
            .and_then(|values| values.f_to_device_(device, kind, false, false))
            .doing(&action)?;
        Ok(Self { layer, spec })
    }

    pub fn rows(&self) -> i64 {
        self.spec.rows as i64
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
        let padding_idx = self.spec.padding_idx.map_or(-1, |index| index as i64);
        let output = Tensor::f_embedding(&self.layer.ws, indices, padding_idx, false, false);
        Ok(record_output(&self.layer.ws, output.doing("look up embeddings")?))
    }

    pub fn redraw(&self, std: f64) -> Result<()> {
        let spec = Spec { std, ..self.spec };
        spec.check()?;
        self.assign(&spec.draw().doing("draw a table")?)
    }

    /// Writes over the values, which leaves the `VarStore` and any optimizer with the same tensor.
    pub fn assign(&self, values: &Tensor) -> Result<()> {
        self.layer.ws.f_detach().and_then(|mut weight| weight.f_copy_(values)).doing("write a table")
    }

    pub fn set_trainable(&self, trainable: bool) {
        let _ = self.layer.ws.set_requires_grad(trainable);
    }

    pub fn grow(&mut self, rows: u64) -> Result<()> {
        let (spec, before) = (Spec { rows, ..self.spec }, self.spec.rows);
        ensure!(rows >= before, Settings, "a table of {before} rows cannot grow to {rows}");
        ensure!(
            !self.layer.ws.grad().defined(),
            Settings,
            "the table has a gradient of its old size; grow it before training, and then make the optimizer"
        );
        spec.check()?;
        let mut grow = || {
            let old = self.layer.ws.f_detach()?;
            let mean = old.f_mean_dim(0, true, Kind::Float)?.f_to_kind(old.f_kind()?)?;
            let added = mean.f_expand([(rows - before) as i64, -1], false)?;
            self.layer.ws.f_set_data(&Tensor::f_cat(&[old, added], 0)?)
        };
        grow().doing("grow a table")?;
        self.spec = spec;
        Ok(())
    }
}
