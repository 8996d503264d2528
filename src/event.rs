//! `torch.Event`: a place in a device's work, to ask about or to time without stopping the device.

use std::time::{Duration, Instant};

use tch::Device;
use tokenloom_base::{Result, error};

use crate::error::Doing;
use crate::ffi::streams::CudaEvent;

/// Marks the work that has been queued on a device so far. The CPU has no queue, so there it is reached at once.
///
/// ```
/// # use tokenloom::{Event, tch::{Device, Kind, Tensor}};
/// let device = Device::cuda_if_available();
/// let start = Event::record(device)?;
/// let total = Tensor::ones([1000, 1000], (Kind::Float, device)).sum(None);
/// let end = Event::record(device)?;
/// end.synchronize()?;
/// println!("{total} took {:?}", start.elapsed_time(&end)?);
/// # Ok::<(), tokenloom::Error>(())
/// ```
#[derive(Debug)]
pub struct Event(Mark);

#[derive(Debug)]
enum Mark {
    Host(Instant),
    Cuda(CudaEvent),
}

impl Event {
    /// Records an event on this thread's stream.
    pub fn record(device: Device) -> Result<Self> {
        Ok(Self(match device {
            Device::Cpu => Mark::Host(Instant::now()),
            _ => Mark::Cuda(CudaEvent::record(device, true).doing("record an event")?),
        }))
    }

    /// Whether the device has reached it. This never waits.
    pub fn query(&self) -> Result<bool> {
        let Mark::Cuda(event) = &self.0 else { return Ok(true) };
        event.query().doing("query an event")
    }

    /// Waits until the device has reached it.
    pub fn synchronize(&self) -> Result<()> {
        let Mark::Cuda(event) = &self.0 else { return Ok(()) };
        event.synchronize().doing("wait for an event")
    }

    /// The device's time from this event to a later one. Both must have been reached.
    pub fn elapsed_time(&self, end: &Self) -> Result<Duration> {
        match (&self.0, &end.0) {
            (Mark::Host(start), Mark::Host(end)) => Ok(end.duration_since(*start)),
            (Mark::Cuda(start), Mark::Cuda(end)) => {
                Ok(Duration::from_secs_f64(start.elapsed_ms(end).doing("time two events")?.max(0.0) / 1e3))
            }
            _ => Err(error!(Input, "one of the events is the CPU's, and the other a GPU's")),
        }
    }
}
