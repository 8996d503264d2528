//! The training loop, the validation pass and sampling.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokenloom::tch::{self, Device, nn};
use tokenloom::train::{AdamW, Recorder};
use tokenloom::{DeviceChoice, InputEmbedding, Loader, Split, TensorBatch, TokenId, choose_device};

use crate::Result;
use crate::folder::Folder;
use crate::model::Gpt;
use crate::plot::History;
use crate::settings::Settings;

pub struct Trainer<'a> {
    pub device: DeviceChoice,
    settings: &'a Settings,
    training: Loader<TensorBatch>,
    validation: Option<Loader<TensorBatch>>,
    variables: nn::VarStore,
    model: Gpt,
    optimizer: AdamW,
}

/// Of the steps after a process's first, which sets libtorch up. Validation and saving are left out.
#[derive(Default)]
pub struct Timing {
    pub tokens: u64,
    pub stepping: Duration,
    pub waiting: Duration,
}

impl<'a> Trainer<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let (job, tables) = (&settings.job, &settings.tables);
        let device = choose_device(job.device())?;
        let variables = nn::VarStore::new(device.device());
        let optimizer = AdamW::builder()
            .learning_rate(tables.optimizer.learning_rate)
            .betas(tables.optimizer.beta1, tables.optimizer.beta2)
            .weight_decay(tables.optimizer.weight_decay)
            .decay_only(|_, weight| weight.dim() >= 2)
            .build(&variables)?;
        let (training, validation) = loaders(settings, device.device())?;
        let embedding = InputEmbedding::for_job(job, training.tokenizer(), variables.root() / "embedding")?;
        let model = Gpt::new(&variables.root(), embedding, &tables.model)?;
        Ok(Self { device, settings, training, validation, variables, model, optimizer })
    }

    pub fn train(&mut self, folder: &Folder) -> Result<(History, Timing)> {
        let Settings { flags, tables, steps, .. } = self.settings;
        let (start, mut history) = match flags.resume {
            true => folder.restore(&mut self.optimizer)?,
            false => (self.training.initial_state(), History::default()),
        };
        let resumed = self.training.resume_until(&start, u64::MAX);
        let mut batches = resumed.map_err(|error| error.at(folder.checkpoint.display()))?;
        let done = history.losses.len() as u64;
        if flags.resume {
            eprintln!("resuming after step {done}");
        }
        let style = ProgressStyle::with_template("{bar:30} step {pos}/{len}  {msg}  {eta} left")?;
        let bar = ProgressBar::new(*steps)
            .with_style(style)
            .with_position(done)
            .with_finish(ProgressFinish::AndClear);
        let (mut timing, mut recorder) = (Timing::default(), flags.record.as_ref().map(|_| Recorder::new()));

        for step in done + 1..=*steps {
            let began = Instant::now();
            let batch = batches
                .next()
                .ok_or("the inputs make no batch; give more text, or a smaller batch_size")??;
            let batch = batch.to_device(self.variables.device())?;
            let waited = began.elapsed();
            let loss = self.step(step, &batch, recorder.as_mut())?;
            if step > done + 1 {
                timing.tokens += batch.inputs().numel() as u64;
                timing.stepping += began.elapsed();
                timing.waiting += waited;
            }
            history.losses.push(finite(loss, step)?);
            bar.set_message(format!("loss {loss:.4}"));
            bar.inc(1);

            let is_due = |every: u64| step == *steps || step.is_multiple_of(every);
            if let Some(loader) = self.validation.as_ref().filter(|_| is_due(tables.validation.every)) {
                history.validation_losses.push((step, finite(self.validate(loader)?, step)?));
            }
            if is_due(tables.checkpoint.every) {
                self.check_weights(step)?;
                folder.save(&self.optimizer, batch.state(), &history)?;
            }
        }
        if let Some((mut recorder, path)) = recorder.zip(flags.record.as_ref()) {
            for (name, weight) in BTreeMap::from_iter(self.variables.variables()) {
                recorder.record(&name, &weight)?;
            }
            recorder.save(path)?;
        }
        Ok((history, timing))
    }

    fn step(&mut self, step: u64, batch: &TensorBatch, recorder: Option<&mut Recorder>) -> Result<f64> {
        let rates = &self.settings.tables.optimizer;
        let warmth = (step as f64 / f64::from(rates.warmup_steps.max(1))).min(1.0);
        self.optimizer.set_learning_rate(rates.learning_rate * warmth)?;
        self.seed_for(step);

        let loss = self.model.loss(batch, true)?;
        loss.f_backward()?;
        self.optimizer.step()?;
        self.optimizer.zero_grad()?;

        if let Some(recorder) = recorder {
            recorder.record("inputs", batch.inputs())?;
            recorder.record("targets", batch.targets())?;
            recorder.record("loss", &loss)?;
        }
        Ok(loss.f_double_value(&[])?)
    }

    /// tch cannot save the generator's state, so each step seeds it anew, and a resumed run drops
    /// what the unbroken one did. The odd factor gives each step its own low 32 bits, which are all
    /// that the CPU's generator reads.
    fn seed_for(&self, step: u64) {
        tch::manual_seed(self.settings.job.seed().wrapping_add(step.wrapping_mul(0x9e37_79b9)) as i64);
    }

    /// A step's loss comes before its update, so it cannot vouch for the weights that would be saved.
    fn check_weights(&self, step: u64) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        let weights = self.variables.trainable_variables();
        weights.iter().try_for_each(|weight| finite(weight.f_sum(None)?.f_double_value(&[])?, step).map(drop))
    }

    /// The mean loss of a token, over the same batches each time.
    fn validate(&self, loader: &Loader<TensorBatch>) -> Result<f64> {
        let _untracked = tch::no_grad_guard();
        let (mut sum, mut tokens) = (0.0, 0.0);
        for batch in loader.epoch(0).take(self.settings.tables.validation.batches) {
            let batch = batch?.to_device(self.variables.device())?;
            let count = batch.info().loss_tokens as f64;
            sum += self.model.loss(&batch, false)?.f_double_value(&[])? * count;
            tokens += count;
        }
        (tokens > 0.0).then(|| sum / tokens).ok_or_else(|| "the validation batches have no targets".into())
    }

    /// The prompt and the model's words after it, unless the tokenizer is unknown.
    pub fn sample(&self) -> Result<Option<String>> {
        let Some(tokenizer) = self.training.tokenizer() else { return Ok(None) };
        let (sample, context) = (&self.settings.tables.sample, self.settings.job.max_length() as usize);
        let mut ids: Vec<i64> = tokenizer.encode(&sample.prompt)?.into_iter().map(i64::from).collect();
        let _untracked = tch::no_grad_guard();
        self.seed_for(self.settings.steps + 1);
        for _ in 0..sample.tokens {
            let logits = self.model.next_logits(&ids[ids.len().saturating_sub(context)..])?;
            let known = logits.to_device(Device::Cpu).narrow(0, 0, tokenizer.vocab_size() as i64);
            ids.push(
                (known / sample.temperature).softmax(0, None).f_multinomial(1, false)?.int64_value(&[0]),
            );
        }
        Ok(Some(tokenizer.decode_lossy(&ids.iter().map(|&id| id as TokenId).collect::<Vec<_>>())?))
    }
}

fn finite(value: f64, step: u64) -> Result<f64> {
    let diverged =
        || format!("training diverged to {value} at step {step}, which was not saved; lower learning_rate");
    value.is_finite().then_some(value).ok_or_else(|| diverged().into())
}

/// For training, and for validation: on its own inputs, or else on a share of the job's.
fn loaders(
    settings: &Settings,
    device: Device,
) -> Result<(Loader<TensorBatch>, Option<Loader<TensorBatch>>)> {
    let validation = &settings.tables.validation;
    let (mut training, mut held_out) = (settings.job.clone(), settings.job.clone());
    held_out.drop_last = None;
    if validation.every > 0 && validation.inputs.is_empty() {
        (training.split, held_out.split) = (Some(Split::Train), Some(Split::Validation));
    } else {
        (training.validation_share, held_out.validation_share) = (None, None);
        (held_out.inputs, held_out.weights, held_out.sources) = (validation.inputs.clone(), vec![], vec![]);
    }
    let load = |job: &tokenloom::Config| job.loader().map(|loader| Loader::from(loader).tensors_for(device));
    Ok((load(&training)?, (validation.every > 0).then(|| load(&held_out)).transpose()?))
}
