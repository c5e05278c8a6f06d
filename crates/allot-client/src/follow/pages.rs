//! One executor's log as pages of one form, whichever of the master's two calls serves it.

use std::time::Duration;

use allot_proto::v1::{ReadLogsRequest, ReadTaskLogsRequest, TaskOutput};

use super::executors::Kind;
use super::filter::Selection;
use crate::rpc::{Client, ClientError, LogReader, TaskLogReader};

/// The next part of a log.
pub(super) struct Page {
    pub(super) output: Vec<TaskOutput>,
    /// What came before it and is no longer kept, because the log outgrew its cap.
    pub(super) skipped: Vec<Skipped>,
    /// Set on a last page if anything was skipped, or if the worker could not store everything.
    pub(super) is_incomplete: bool,
    pub(super) is_from_history: bool,
}

pub(super) struct Skipped {
    /// `stdout` or `stderr`. A job's executor keeps both in one log.
    pub(super) stream: Option<&'static str>,
    pub(super) bytes: u64,
}

pub(super) enum Pages {
    /// An executor that runs one command, which counts as the task with this number.
    Command { reader: LogReader, task: u32 },
    /// An executor of a job, and how far its log has been read.
    Tasks { reader: TaskLogReader, offset: u64 },
}

impl Pages {
    /// `rank` is 0 for an executor that is no member of a gang.
    pub(super) fn open(client: &Client, app_id: &str, index: u32, rank: u32, selection: &Selection) -> Self {
        let Selection { kind, follow, stage, task, attempt, tail, from, .. } = *selection;
        let app_id = app_id.into();
        if kind == Kind::Job {
            let request = ReadTaskLogsRequest {
                app_id,
                executor_index: index,
                offset: 0,
                follow,
                stage,
                task,
                attempt,
                tail_lines: tail,
            };
            return Self::Tasks { reader: client.task_logs(request), offset: 0 };
        }
        let from = from.filter(|from| from.executor == index).unwrap_or_default();
        let request = ReadLogsRequest {
            app_id,
            executor_index: Some(index),
            follow,
            stdout_offset: from.stdout,
            stderr_offset: from.stderr,
            tail_lines: tail,
            ..Default::default()
        };
        Self::Command { reader: client.logs(request), task: rank }
    }

    /// Whether the log has been read up to `output_bytes` of its executor. Only a job's executors report that.
    pub(super) fn has_reached(&self, output_bytes: u64) -> bool {
        matches!(self, Self::Tasks { offset, .. } if *offset >= output_bytes)
    }

    /// The next page, or none at the end. It waits up to `patience` for a master or a worker that is away.
    pub(super) async fn next(&mut self, patience: Duration) -> Result<Option<Page>, ClientError> {
        let mut page = match self {
            Self::Command { reader, task } => {
                let Some(part) = reader.next(patience).await? else { return Ok(None) };
                let mut output = vec![
                    TaskOutput { task: *task, is_stderr: false, data: part.stdout, ..Default::default() },
                    TaskOutput { task: *task, is_stderr: true, data: part.stderr, ..Default::default() },
                ];
                // Empty data would mean that the task has ended.
                output.retain(|output| !output.data.is_empty());
                let skipped = vec![
                    Skipped { stream: Some("stdout"), bytes: part.stdout_skipped },
                    Skipped { stream: Some("stderr"), bytes: part.stderr_skipped },
                ];
                Page { output, skipped, is_incomplete: part.incomplete, is_from_history: part.from_history }
            }
            Self::Tasks { reader, offset } => {
                let Some(part) = reader.next(patience).await? else { return Ok(None) };
                *offset = part.next_offset.max(*offset);
                let skipped = vec![Skipped { stream: None, bytes: part.skipped }];
                Page {
                    output: part.output,
                    skipped,
                    is_incomplete: part.incomplete,
                    is_from_history: part.from_history,
                }
            }
        };
        page.skipped.retain(|skipped| skipped.bytes > 0);
        Ok(Some(page))
    }
}
