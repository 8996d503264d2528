//! A corpus as the tasks of a plan, and an input as bytes for a reader of other formats.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokenloom_base::{Result, ensure};

use super::{Corpus, Input, InputFormat, InputRange};

const MAX_TASKS: u64 = 1 << 20;

/// What an input's start shows.
#[derive(Clone)]
#[doc(hidden)]
pub struct Peeked {
    pub format: InputFormat,
    /// The user named the format.
    pub is_named: bool,
    /// The first bytes, without compression or a byte-order mark.
    pub head: Vec<u8>,
    /// It can be read in byte ranges that together give its documents.
    pub(super) divides: bool,
}

#[doc(hidden)]
impl Corpus {
    pub fn peek(&self, input: &Input) -> Result<Peeked> {
        input.peek(&self.rules)
    }

    /// The input without its compression, and a running count of the bytes that have been read as stored.
    pub fn bytes_of(&self, input: &Input) -> Result<(Box<dyn Read + Send>, Arc<AtomicU64>)> {
        input.open(&self.rules).map(|opened| (opened.buffer.into_reader(), opened.raw_bytes))
    }

    /// Tasks of about `limit` bytes as stored. Small files share one. A large file is divided evenly if
    /// it can be, and else has its own.
    pub fn tasks(&self, limit: u64) -> Result<Vec<Vec<InputRange>>> {
        let total = self.size_bytes().unwrap_or(0);
        ensure!(
            limit > 0 && total / limit <= MAX_TASKS,
            Settings,
            "shards of {limit} bytes would make over {MAX_TASKS} tasks, which is the limit; raise --shard-size"
        );
        let (mut tasks, mut room) = (Vec::<Vec<InputRange>>::new(), None);
        for input in self.inputs() {
            let (size, input_range) = (input.size_bytes.unwrap_or(u64::MAX), |range| InputRange {
                input: Arc::clone(input),
                range,
            });
            room = match (room.and_then(|room: u64| room.checked_sub(size)), tasks.last_mut()) {
                (Some(left), Some(task)) => {
                    task.push(input_range(None));
                    Some(left)
                }
                _ if size > limit && self.divides(input)? => {
                    let step = size.div_ceil(size.div_ceil(limit));
                    let starts = (0..size).step_by(step as usize);
                    tasks.extend(starts.map(|start| vec![input_range(Some(start..size.min(start + step)))]));
                    None
                }
                _ => {
                    tasks.push(vec![input_range(None)]);
                    limit.checked_sub(size)
                }
            };
        }
        Ok(tasks)
    }
}
