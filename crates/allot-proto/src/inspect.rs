//! Answers the web UI's questions about a log, in the same way on a worker and in the history.
//!
//! A place in a log is the offset of a byte in its file. No answer holds more than a few MiB of the log at once.

mod search;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use allot_core::TaskSet;

pub use self::search::search;
pub use self::window::window;
use crate::v1::{LogPiece, LogSelection, TaskAttempt, TaskAttempts, TaskAttemptsRequest, TaskOutput};

const MOST_ATTEMPTS: usize = 10_000;

/// A log that can be read forwards from some of its places.
pub trait Log {
    /// The part that is kept.
    fn extent(&self) -> Range<u64>;

    /// The last place within the extent, at `offset` or before it, from which the log can be read.
    fn seek_point(&self, offset: u64) -> u64;

    /// The next pieces, and the place after them. `from` is a seek point, or a place that this has returned.
    fn read(&mut self, from: u64) -> io::Result<(Vec<LogPiece>, u64)>;
}

impl LogSelection {
    pub fn selects(&self, output: &TaskOutput) -> bool {
        self.stage.is_none_or(|stage| stage == output.stage)
            && self.task.is_none_or(|task| task == output.task)
            && self.attempt.is_none_or(|attempt| attempt == output.failures.saturating_add(1))
    }
}

impl LogPiece {
    pub fn data(&self) -> &[u8] {
        self.output.as_ref().map_or(&[], |output| &output.data)
    }

    pub fn end(&self) -> u64 {
        self.offset + self.data().len() as u64
    }

    /// The stage, the task and the number of the attempt that wrote it.
    pub fn writer(&self) -> (u32, u32, u32) {
        self.output.as_ref().map_or((0, 0, 1), |it| (it.stage, it.task, it.failures.saturating_add(1)))
    }

    /// Drops the bytes that are outside the range.
    fn clip(&mut self, range: Range<u64>) {
        let end = self.end();
        let (first, last) = (range.start.clamp(self.offset, end), range.end.clamp(self.offset, end));
        if let Some(output) = &mut self.output {
            output.data.truncate((last - self.offset) as usize);
            output.data.drain(..(first.min(last) - self.offset) as usize);
        }
        self.offset = first;
    }
}

/// The selected output in a range of a log, a batch at a time.
struct Scan<'a, L> {
    log: &'a mut L,
    selection: LogSelection,
    range: Range<u64>,
    /// Everything before this has been read.
    position: u64,
}

impl<'a, L: Log> Scan<'a, L> {
    fn new(log: &'a mut L, selection: LogSelection, range: Range<u64>) -> Self {
        let position = if range.is_empty() { range.end } else { log.seek_point(range.start) };
        Self { log, selection, range, position }
    }

    fn next_batch(&mut self) -> io::Result<Option<Vec<LogPiece>>> {
        if self.position >= self.range.end {
            return Ok(None);
        }
        let (mut pieces, next) = self.log.read(self.position)?;
        // The last record is still being written.
        if next <= self.position {
            return Ok(None);
        }
        self.position = next;
        pieces.retain_mut(|piece| {
            piece.clip(self.range.clone());
            piece.output.as_ref().is_some_and(|output| !output.data.is_empty() && self.selection.selects(output))
        });
        Ok(Some(pieces))
    }
}

/// `failed` are the attempts that are on record as having failed or been stopped.
pub fn attempts(
    log: &mut impl Log,
    failed: impl IntoIterator<Item = TaskAttempt>,
    request: &TaskAttemptsRequest,
) -> io::Result<TaskAttempts> {
    let (stage, tasks) = (request.stage, request.tasks.parse::<TaskSet>().map_err(io::Error::other)?);
    let failed = failed.into_iter().filter(|it| it.stage == stage && tasks.contains(it.task)).take(MOST_ATTEMPTS);
    let mut found: BTreeMap<_, _> = failed.map(|it| ((it.task, it.attempt), it)).collect();
    let range = if request.reads_log { log.extent() } else { 0..0 };
    let mut scan = Scan::new(log, LogSelection { stage: Some(stage), ..Default::default() }, range);
    while let Some(pieces) = scan.next_batch()? {
        for (_, task, attempt) in pieces.iter().map(LogPiece::writer) {
            if tasks.contains(task) && found.len() < MOST_ATTEMPTS {
                found.entry((task, attempt)).or_insert(TaskAttempt { stage, task, attempt, ..Default::default() });
            }
        }
    }
    Ok(TaskAttempts { attempts: found.into_values().collect() })
}
