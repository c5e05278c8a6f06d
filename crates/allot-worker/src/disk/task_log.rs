//! What an executor of a job keeps of its tasks for readers: their output, an index of that, and their failed attempts.

use std::fs::File;
use std::io::{self, Read, Write};

use allot_proto::v1::{TaskAttempt, TaskOutput};

use super::capped_log::{CappedLog, LogCursor};
use super::executor_dir::{ExecutorDir, FAILED_ATTEMPTS, TASK_LOG, TASK_LOG_INDEX};
use super::records;

const BYTES_PER_STRETCH: u64 = 1 << 20;
const MAX_FAILED_ATTEMPTS_BYTES: u64 = 8 << 20;

/// An entry of the index: whole records of the log, from the end of the stretch before. It is stored as its three numbers
/// in little-endian order.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub(crate) end: u64,
    /// The lowest and the highest of the tasks that wrote any of it.
    pub(crate) lowest_task: u32,
    pub(crate) highest_task: u32,
}

impl Stretch {
    fn empty(end: u64) -> Self {
        Self { end, lowest_task: u32::MAX, highest_task: 0 }
    }

    fn encode(self) -> [u8; 16] {
        (u128::from(self.end) | u128::from(self.lowest_task) << 64 | u128::from(self.highest_task) << 96).to_le_bytes()
    }

    fn decode(bytes: &[u8; 16]) -> Self {
        let all = u128::from_le_bytes(*bytes);
        Self { end: all as u64, lowest_task: (all >> 64) as u32, highest_task: (all >> 96) as u32 }
    }
}

/// The one writer of those files in the current folder.
pub(crate) struct TaskLog {
    output: CappedLog,
    /// What is not in the index yet. Its `end` is that of the last entry.
    unindexed: Stretch,
    failed_attempts: Option<CappedLog>,
}

impl TaskLog {
    pub(crate) fn open(max_bytes: u64) -> io::Result<Self> {
        Ok(Self { output: CappedLog::open(TASK_LOG, max_bytes)?, unindexed: Stretch::empty(0), failed_attempts: None })
    }

    pub(crate) fn length(&self) -> u64 {
        self.output.length()
    }

    pub(crate) fn append(&mut self, output: &TaskOutput) -> io::Result<()> {
        if self.length() - self.unindexed.end >= BYTES_PER_STRETCH {
            let entry = Stretch { end: self.length(), ..self.unindexed };
            let index = File::options().append(true).create(true).open(TASK_LOG_INDEX);
            // Otherwise the next entry covers this stretch too.
            if index.and_then(|mut index| index.write_all(&entry.encode())).is_ok() {
                self.unindexed = Stretch::empty(entry.end);
            }
        }
        self.unindexed.lowest_task = self.unindexed.lowest_task.min(output.task);
        self.unindexed.highest_task = self.unindexed.highest_task.max(output.task);
        self.output.append_record(output)
    }

    pub(crate) fn note_failure(&mut self, attempt: &TaskAttempt) -> io::Result<()> {
        let log = match &mut self.failed_attempts {
            Some(log) => log,
            unopened => {
                File::create(FAILED_ATTEMPTS)?;
                unopened.insert(CappedLog::open(FAILED_ATTEMPTS, MAX_FAILED_ATTEMPTS_BYTES)?)
            }
        };
        log.append_record(attempt)
    }
}

pub(crate) fn read_index(folder: &ExecutorDir) -> io::Result<Vec<Stretch>> {
    let mut bytes = Vec::new();
    if let Ok(mut index) = folder.open_output(TASK_LOG_INDEX) {
        index.read_to_end(&mut bytes)?;
    }
    Ok(bytes.as_chunks().0.iter().map(Stretch::decode).collect())
}

pub(crate) fn read_failed_attempts(folder: &ExecutorDir) -> io::Result<Vec<TaskAttempt>> {
    let mut attempts = Vec::new();
    let Ok(mut log) = LogCursor::open(folder, FAILED_ATTEMPTS, 0) else { return Ok(attempts) };
    loop {
        match log.next(records::read::<TaskAttempt>)? {
            (_, more) if more.is_empty() => return Ok(attempts),
            (_, more) => attempts.extend(more),
        }
    }
}
