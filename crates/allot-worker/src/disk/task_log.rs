//! What an executor of a job keeps of its tasks for readers: their output, an index of that, and their failed attempts.

use std::fs::File;
use std::io::{self, Read, Write};

use allot_proto::v1::{TaskAttempt, TaskOutput};

use super::capped_log::{CappedLog, LogCursor};
use super::executor_dir::{ExecutorDir, FAILED_ATTEMPTS, TASK_LOG, TASK_LOG_INDEX};
use super::records;

/// The index has one offset, as eight bytes in little-endian order, for about this much of the log.
const BYTES_PER_ENTRY: u64 = 1 << 20;
const MAX_FAILED_ATTEMPTS_BYTES: u64 = 8 << 20;

/// The one writer of those files in the current folder.
pub(crate) struct TaskLog {
    output: CappedLog,
    last_indexed: u64,
    failed_attempts: Option<CappedLog>,
}

impl TaskLog {
    pub(crate) fn open(max_bytes: u64) -> io::Result<Self> {
        Ok(Self { output: CappedLog::open(TASK_LOG, max_bytes)?, last_indexed: 0, failed_attempts: None })
    }

    pub(crate) fn length(&self) -> u64 {
        self.output.length()
    }

    pub(crate) fn append(&mut self, output: &TaskOutput) -> io::Result<()> {
        if self.length() - self.last_indexed >= BYTES_PER_ENTRY {
            self.last_indexed = self.length();
            // A missing entry only makes a reader begin further back.
            let index = File::options().append(true).create(true).open(TASK_LOG_INDEX);
            let _ = index.and_then(|mut index| index.write_all(&self.last_indexed.to_le_bytes()));
        }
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

/// Places at which records of the output begin, in order.
pub(crate) fn read_index(folder: &ExecutorDir) -> io::Result<Vec<u64>> {
    let mut bytes = Vec::new();
    if let Ok(mut index) = folder.open_output(TASK_LOG_INDEX) {
        index.read_to_end(&mut bytes)?;
    }
    Ok(bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry)).collect())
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
