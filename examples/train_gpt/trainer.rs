//! The training loop, the validation pass and sampling.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokenloom::tch::{self, Device, Kind, Tensor, nn};
use tokenloom::train::{
    AdamW, GradScaler, LambdaLR, MicroBatches, Recorder, autocast, clip_grad_norm_, sample_top_k,
};
use tokenloom::{DeviceChoice, Event, InputEmbedding, Loader, Split, TensorBatch, TokenId, choose_device};

use crate::Result;
use crate::folder::Folder;
use crate::meter::{Meter, finite};
use crate::model::{self, Gpt};
use crate::plot::History;
use crate::pretrained;
use crate::settings::{Settings, Tables};

pub struct Trainer<'a> {
    pub device: DeviceChoice,
    settings: &'a Settings,
    training: Loader<TensorBatch>,
    validation: Option<Loader<TensorBatch>>,
    variables: nn::VarStore,
    model: Gpt,
    optimizer: AdamW,
    schedule: LambdaLR,
    scaler: GradScaler,
}

impl<'a> Trainer<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let Tables { model: shape, optimizer: rates, precision, .. } = &settings.tables;
        let device = choose_device(settings.job.device())?;
        let variables = nn::VarStore::new(device.device());
        let optimizer = AdamW::builder()
            .learning_rate(rates.learning_rate)
            .betas(rates.beta1, rates.beta2)
            .weight_decay(rates.weight_decay)
            .decay_only(|_, weight| weight.dim() >= 2);
        let optimizer = if rates.fused { optimizer.fused(true) } else { optimizer }.build(&variables)?;
        let scaler = GradScaler::builder().enabled(precision.kind() == Kind::Half).build(device.device())?;
        let (training, validation) = loaders(settings, device.device())?;

        let mut sizes = settings.job.clone();
        sizes.max_length = Some(settings.context_length());
        let embedding =
            InputEmbedding::for_job(&sizes, training.tokenizer(), variables.root() / "embedding")?;
        let model = Gpt::new(&variables.root(), embedding, shape)?;
        if shape.init_std > 0.0 {
            model::initialize(&variables, shape)?;
        }
        if !shape.pretrained.is_empty() && !settings.flags.resume {
            pretrained::load(&variables, shape)?;
        }
        let schedule = rates.schedule(settings.steps);
        Ok(Self { device, settings, training, validation, variables, model, optimizer, schedule, scaler })
    }

    pub fn train(&mut self, folder: &Folder) -> Result<Meter> {
        let (Settings { flags, tables, steps, .. }, device) = (self.settings, self.variables.device());
        let (start, history) = match flags.resume {
            true => folder.restore(&mut self.optimizer, &mut self.scaler)?,
            false => (self.training.initial_state(), History::default()),
        };
        for change in self.training.follow(&start).into_iter().flat_map(|followed| followed.changes) {
            eprintln!("{change}");
        }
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
        let (mut meter, mut recorder) = (Meter::new(history), self.recorder()?);

        for step in done + 1..=*steps {
            let began = Event::record(device)?;
            let micro_batches = MicroBatches::take(&mut batches, tables.optimizer.micro_batches)?
                .ok_or("the inputs make no batch; give more text, or a smaller batch_size")?;
            let fed = Event::record(device)?;
            if meter.history.seeds_each_step {
                tch::manual_seed(self.settings.job.seed().wrapping_add(step.wrapping_mul(0x9e37_79b9)) as i64);
            }
            let loss = self.step(step, &micro_batches)?;
            let tokens = micro_batches.batches().iter().map(|batch| batch.inputs().numel() as u64).sum();
            meter.add(&loss, tokens, [began, fed])?;

            if let Some(recorder) = &mut recorder {
                for batch in micro_batches.batches() {
                    recorder.record("inputs", batch.inputs())?;
                    recorder.record("targets", batch.targets())?;
                }
                recorder.record("loss", &loss)?;
            }
            bar.set_message(
                meter.history.losses.last().map(|loss| format!("loss {loss:.4}")).unwrap_or_default(),
            );
            bar.inc(1);

            let is_due = |every: u64| step == *steps || step.is_multiple_of(every);
            if let Some(loader) = self.validation.as_ref().filter(|_| is_due(tables.validation.every)) {
                meter.catch_up()?;
                meter.history.validation_losses.push((step, finite(self.validate(loader)?.0, step)?));
            }
            if is_due(tables.checkpoint.every) {
                meter.catch_up()?;
                self.check_weights(step)?;
                folder.save(&self.optimizer, &self.scaler, micro_batches.state(), &meter.history)?;
            }
        }
        if let Some((mut recorder, path)) = recorder.zip(flags.record.as_ref()) {
            for (name, weight) in BTreeMap::from_iter(self.variables.variables()) {
                recorder.record(&name, &weight)?;
            }
            recorder.save(path)?;
        }
        Ok(meter)
    }

    /// Queues one update, and returns the mean loss of its targets.
    fn step(&mut self, step: u64, micro_batches: &MicroBatches) -> Result<Tensor> {
        self.schedule.apply(&mut self.optimizer, step)?;
        let mut total = Tensor::f_zeros([0; 0], (Kind::Float, self.variables.device()))?;
        for batch in micro_batches.batches() {
            let loss = self.loss(micro_batches, batch, true)?;
            self.scaler.scale(&loss)?.f_backward()?;
            total = total.f_add(&loss.detach())?;
        }
        let max_norm = self.settings.tables.optimizer.max_grad_norm;
        if max_norm > 0.0 {
            self.scaler.unscale_(&self.optimizer)?;
            drop(clip_grad_norm_(&self.variables.trainable_variables(), max_norm)?);
        }
        self.scaler.step(&mut self.optimizer)?;
        self.scaler.update()?;
        self.optimizer.zero_grad()?;
        Ok(total)
    }

    fn loss(&self, micro_batches: &MicroBatches, batch: &TensorBatch, training: bool) -> Result<Tensor> {
        let _autocast = autocast(batch.device(), self.settings.tables.precision.kind())?;
        Ok(micro_batches.cross_entropy(&self.model.logits(batch, training)?, batch)?)
    }

    /// For `--record`. Pretrained weights begin it with their logits for the prompt, to be held against their source's.
    fn recorder(&self) -> Result<Option<Recorder>> {
        let Settings { flags, tables, .. } = self.settings;
        let mut recorder = flags.record.as_ref().map(|_| Recorder::new());
        if let Some((recorder, ids)) = recorder.as_mut().zip(self.prompt()?)
            && !tables.model.pretrained.is_empty()
        {
            recorder.record(
                "prompt_logits",
                &tch::no_grad(|| self.model.logits_after(self.in_context(&ids), 0))?,
            )?;
        }
        Ok(recorder)
    }

    /// A step's loss comes before its update, so it cannot vouch for the weights that would be saved.
    fn check_weights(&self, step: u64) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        let weights = self.variables.trainable_variables();
        weights.iter().try_for_each(|weight| finite(weight.f_sum(None)?.f_double_value(&[])?, step).map(drop))
    }

    /// For each source, the mean loss of a held-out token, and the bits per byte if the tokenizer is known.
    pub fn validate_by_source(&self) -> Result<Vec<(String, f64, Option<f64>)>> {
        let loaders =
            self.validation.as_ref().map(Loader::validation_loaders).transpose()?.unwrap_or_default();
        let score = |(name, loader): (String, Loader)| {
            let (loss, held_out) = self.validate(&loader.tensors_on(self.variables.device()))?;
            let bytes =
                held_out.batches().iter().map(|batch| batch.info().loss_bytes().ok()).sum::<Option<u64>>();
            Ok((name, loss, bytes.map(|bytes| loss * held_out.loss_tokens() as f64 / LN_2 / bytes as f64)))
        };
        loaders.into_iter().map(score).collect()
    }

    /// The mean loss of a token, over the same batches each time, and those batches.
    fn validate(&self, loader: &Loader<TensorBatch>) -> Result<(f64, MicroBatches)> {
        let _untracked = tch::no_grad_guard();
        let held_out = MicroBatches::take(&mut loader.epoch(0), self.settings.tables.validation.batches)?
            .filter(|held_out| held_out.loss_tokens() > 0)
            .ok_or("the validation batches have no targets")?;
        let loss = |batch| Ok(self.loss(&held_out, batch, false)?.f_double_value(&[])?);
        Ok((held_out.batches().iter().map(loss).sum::<Result<_>>()?, held_out))
    }

    /// The prompt and the model's words after it, unless the tokenizer is unknown.
    pub fn sample(&self) -> Result<Option<String>> {
        let Some((tokenizer, mut ids)) = self.training.tokenizer().zip(self.prompt()?) else {
            return Ok(None);
        };
        let (sample, _untracked) = (&self.settings.tables.sample, tch::no_grad_guard());
        for _ in 0..sample.tokens {
            let context = self.in_context(&ids);
            let logits = self.model.logits_after(context, context.len() - 1)?.get(0).to_device(Device::Cpu);
            let known = logits.narrow(0, 0, tokenizer.vocab_size() as i64);
            let top_k = (sample.top_k > 0).then_some(sample.top_k);
            ids.push(sample_top_k(&known, sample.temperature, top_k)?.int64_value(&[0]));
        }
        Ok(Some(tokenizer.decode_escaped(&ids.iter().map(|&id| id as TokenId).collect::<Vec<_>>())?))
    }

    fn prompt(&self) -> Result<Option<Vec<i64>>> {
        let ids =
            self.training.tokenizer().map(|tokenizer| tokenizer.encode(&self.settings.tables.sample.prompt));
        Ok(ids.transpose()?.map(|ids| ids.into_iter().map(i64::from).collect()))
    }

    fn in_context<'i>(&self, ids: &'i [i64]) -> &'i [i64] {
        &ids[ids.len().saturating_sub(self.settings.context_length() as usize)..]
    }
}

/// For training, and for validation: on its own inputs, or else on a share of the job's.
fn loaders(
    settings: &Settings,
    device: Device,
) -> Result<(Loader<TensorBatch>, Option<Loader<TensorBatch>>)> {
    let validation = &settings.tables.validation;
    let (mut training, mut held_out) = (settings.job.clone(), settings.job.clone());
    (held_out.drop_last, held_out.skip_steps, held_out.exclude, held_out.phases) = Default::default();
    // Without its phases, the mixture may have weights of 0.
    (held_out.fim_rate, held_out.allow_change) = (held_out.fim_rate.map(|_| 0.0), Some(true));
    if validation.every > 0 && validation.inputs.is_empty() {
        (training.split, held_out.split) = (Some(Split::Train), Some(Split::Validation));
    } else {
        (training.validation_share, held_out.validation_share) = (None, None);
        (held_out.inputs, held_out.weights, held_out.sources) = (validation.inputs.clone(), vec![], vec![]);
    }
    let load = |job: &tokenloom::Config| job.loader().map(|loader| Loader::from(loader).tensors_on(device));
    Ok((load(&training)?, (validation.every > 0).then(|| load(&held_out)).transpose()?))
}
