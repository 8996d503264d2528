//! Each step's loss and time, read once the device has got that far, so that the loop never waits for it.

use std::collections::VecDeque;
use std::time::Duration;

use tokenloom::Event;
use tokenloom::tch::{Device, Kind, Tensor};

use crate::Result;
use crate::plot::History;

/// The device's time for the steps after a process's first, which sets libtorch up. Validation and saving are left out.
#[derive(Default)]
pub struct Timing {
    pub tokens: u64,
    pub stepping: Duration,
    /// From the end of the step before until the step's batches were there.
    pub waiting: Duration,
}

pub struct Meter {
    pub history: History,
    pub timing: Timing,
    is_first_step: bool,
    queued: VecDeque<Queued>,
}

struct Queued {
    /// On the host, and not to be read before the last event.
    loss: Tensor,
    tokens: u64,
    /// Before asking for the batches, with the batches, and after the step.
    events: [Event; 3],
}

impl Meter {
    pub fn new(history: History) -> Self {
        Self { history, timing: Timing::default(), is_first_step: true, queued: VecDeque::new() }
    }

    /// Notes a step whose work has been queued, and reads the steps that are done.
    pub fn add(&mut self, loss: &Tensor, tokens: u64, [began, fed]: [Event; 2]) -> Result<()> {
        let (device, non_blocking) = (loss.device(), true);
        let loss = loss.f_to_device_(Device::Cpu, Kind::Float, non_blocking, false)?;
        self.queued.push_back(Queued { loss, tokens, events: [began, fed, Event::record(device)?] });
        self.read()
    }

    /// Waits for the device, and reads every step.
    pub fn catch_up(&mut self) -> Result<()> {
        self.queued.back().map(|last| last.events[2].synchronize()).transpose()?;
        self.read()
    }

    fn read(&mut self) -> Result<()> {
        while let Some(Queued { loss, tokens, events: [began, fed, ended] }) = self.queued.front()
            && ended.query()?
        {
            let losses = &mut self.history.losses;
            losses.push(finite(loss.f_double_value(&[])?, losses.len() as u64 + 1)?);
            if !std::mem::take(&mut self.is_first_step) {
                self.timing.tokens += tokens;
                self.timing.stepping += began.elapsed_time(ended)?;
                self.timing.waiting += began.elapsed_time(fed)?;
            }
            self.queued.pop_front();
        }
        Ok(())
    }
}

pub fn finite(value: f64, step: u64) -> Result<f64> {
    let diverged =
        || format!("training diverged to {value} at step {step}, which was not saved; lower learning_rate");
    value.is_finite().then_some(value).ok_or_else(|| diverged().into())
}
