//! Picks the part of an ended executor's output that the history keeps.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;

use allot_core::TaskSet;
use allot_proto::v1::{self, KeptOutput, TaskOutput};

use super::capped_log::LogCursor;
use super::executor_dir::{ExecutorDir, INCOMPLETE, RESULTS, STDERR, STDOUT, TASK_LOG};
use super::{records, task_log, usage_series};

/// With more failed tasks than can have this much each, only the first are kept.
const LEAST_PER_TASK: u64 = 4 << 10;
/// About what a piece of a task's output takes besides its data.
const PIECE_OVERHEAD: u64 = 16;
const MOST_FAILED_ATTEMPTS: usize = 2000;
/// One failed attempt is listed for this much of the size that is allowed.
const BYTES_PER_FAILED_ATTEMPT: u64 = 512;

pub(crate) fn read(folder: &ExecutorDir, max_bytes: u64) -> io::Result<KeptOutput> {
    let kept =
        if folder.open_output(TASK_LOG).is_ok() { of_job(folder, max_bytes)? } else { of_command(folder, max_bytes)? };
    let mut failed_attempts = task_log::read_failed_attempts(folder)?;
    failed_attempts.truncate(MOST_FAILED_ATTEMPTS.min((max_bytes / BYTES_PER_FAILED_ATTEMPT) as usize));
    Ok(KeptOutput {
        incomplete: kept.incomplete || folder.open_output(INCOMPLETE).is_ok(),
        failed_attempts,
        usage: Some(usage_series::read(folder)),
        ..kept
    })
}

/// Each output gets half, and what the other leaves of its half.
fn of_command(folder: &ExecutorDir, max_bytes: u64) -> io::Result<KeptOutput> {
    let tail = |name, other| {
        let others = folder.open_output(other)?.metadata()?.len().min(max_bytes / 2);
        let mut log = LogCursor::open(folder, name, 0)?;
        log.keep_to_last(max_bytes - others)?;
        Ok::<_, io::Error>((log.offset, records::read_bytes(&folder.open_output(name)?, log.offset, max_bytes)?))
    };
    let ((stdout_offset, stdout), (stderr_offset, stderr)) = (tail(STDOUT, STDERR)?, tail(STDERR, STDOUT)?);
    Ok(KeptOutput { stdout, stderr, stdout_offset, stderr_offset, ..Default::default() })
}

/// The numbers of the first tasks that have failed, in whichever stage.
fn failed_tasks(results: &File, most: u64) -> io::Result<TaskSet> {
    let (mut failed, mut offset) = (TaskSet::default(), 0);
    loop {
        let (reports, end) = records::read::<v1::TaskReport>(results, offset)?;
        for failure in reports.iter().flat_map(|report| &report.failures) {
            if failed.len() < most {
                failed.insert(failure.task);
            }
        }
        if std::mem::replace(&mut offset, end) == end {
            return Ok(failed);
        }
    }
}

/// The last pieces of one task's output, each with its place in the log.
#[derive(Default)]
struct Tail {
    pieces: VecDeque<(usize, TaskOutput)>,
    bytes: u64,
}

impl Tail {
    /// Returns the stages of the pieces that had to be cut.
    fn add(&mut self, position: usize, piece: TaskOutput, max_bytes: u64) -> Vec<u32> {
        self.bytes += piece.data.len() as u64 + PIECE_OVERHEAD;
        self.pieces.push_back((position, piece));
        let mut cut = Vec::new();
        while let Some(excess @ 1..) = self.bytes.checked_sub(max_bytes)
            && let Some((_, first)) = self.pieces.front_mut()
        {
            cut.push(first.stage);
            if excess < first.data.len() as u64 {
                first.data.drain(..excess as usize);
                self.bytes -= excess;
            } else {
                self.bytes -= first.data.len() as u64 + PIECE_OVERHEAD;
                self.pieces.pop_front();
            }
        }
        cut
    }
}

fn of_job(folder: &ExecutorDir, max_bytes: u64) -> io::Result<KeptOutput> {
    let failed = match folder.open_output(RESULTS) {
        Ok(results) => failed_tasks(&results, (max_bytes / LEAST_PER_TASK).max(1))?,
        Err(_) => TaskSet::default(),
    };
    let (mut log, each) = (LogCursor::open(folder, TASK_LOG, 0)?, max_bytes / failed.len().max(1));
    let (mut tails, mut cut) = (BTreeMap::<u32, Tail>::new(), BTreeMap::<u32, TaskSet>::new());
    let (mut positions, mut incomplete) = (0.., false);
    loop {
        let (skipped, pieces) = log.next(records::read::<TaskOutput>)?;
        incomplete |= skipped > 0;
        if pieces.is_empty() {
            break;
        }
        for (piece, position) in pieces.into_iter().zip(positions.by_ref()) {
            let task = piece.task;
            let stages = if failed.contains(task) {
                tails.entry(task).or_default().add(position, piece, each)
            } else {
                vec![piece.stage]
            };
            for stage in stages {
                cut.entry(stage).or_default().insert(task);
            }
        }
    }
    let in_order: BTreeMap<_, _> = tails.into_values().flat_map(|tail| tail.pieces).collect();
    // Where a list would be long, all tasks are said to be cut.
    let text = |tasks: TaskSet| tasks.text_within(64 << 10).unwrap_or_else(|| TaskSet::range(0, u32::MAX).to_string());
    Ok(KeptOutput {
        tasks: in_order.into_values().collect(),
        cut_tasks: cut.into_iter().map(|(stage, tasks)| (stage, text(tasks))).collect(),
        log_bytes: log.offset,
        incomplete,
        ..Default::default()
    })
}
