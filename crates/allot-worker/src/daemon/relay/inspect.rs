//! Answers the web UI's questions from an executor's folder. Every call blocks.

use std::fs::File;
use std::io;
use std::ops::Range;

use allot_proto::inspect::{self, Log};
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{InspectRequest, InspectResponse, LogName, LogPiece, LogSelection, TaskOutput};
use prost::Message;

use crate::disk::capped_log::LogCursor;
use crate::disk::executor_dir::{ExecutorDir, INCOMPLETE, STDERR, STDOUT, TASK_LOG};
use crate::disk::task_log::Stretch;
use crate::disk::{records, task_log, usage_series};

const BLOCK_BYTES: u64 = 128 << 10;

struct LogFile {
    cursor: LogCursor,
    extent: Range<u64>,
    /// For the log of a job, which can be read only from the beginning of a record.
    index: Option<Vec<Stretch>>,
    /// The one task whose output is wanted, if there is one.
    task: Option<u32>,
}

fn read_block(file: &File, offset: u64) -> io::Result<(Vec<LogPiece>, u64)> {
    let output = TaskOutput { data: records::read_bytes(file, offset, BLOCK_BYTES)?, ..Default::default() };
    let piece = LogPiece { offset, output: Some(output) };
    let end = piece.end();
    Ok((vec![piece], end))
}

/// The data is the last field of a record.
fn read_records(file: &File, offset: u64) -> io::Result<(Vec<LogPiece>, u64)> {
    let ((outputs, end), mut record_end) = (records::read::<TaskOutput>(file, offset)?, offset);
    let piece = |output: TaskOutput| {
        let length = output.encoded_len();
        record_end += (prost::length_delimiter_len(length) + length) as u64;
        LogPiece { offset: record_end - output.data.len() as u64, output: Some(output) }
    };
    Ok((outputs.into_iter().map(piece).collect(), end))
}

impl LogFile {
    fn open(folder: &ExecutorDir, name: LogName, task: Option<u32>) -> io::Result<Self> {
        let (file_name, index) = match name {
            LogName::Stdout | LogName::Unspecified => (STDOUT, None),
            LogName::Stderr => (STDERR, None),
            LogName::Tasks => (TASK_LOG, Some(task_log::read_index(folder)?)),
        };
        let cursor = LogCursor::open(folder, file_name, 0)?;
        Ok(Self { extent: cursor.extent()?, cursor, index, task })
    }

    /// A reader that began behind a record which is half written would miss that half.
    fn end_with_a_whole_record(&mut self) -> io::Result<()> {
        let mut end = self.seek_point(self.extent.end);
        while end < self.extent.end {
            match self.read(end)? {
                (_, next) if next == end => break,
                (_, next) => end = next,
            }
        }
        self.extent.end = end;
        Ok(())
    }
}

impl Log for LogFile {
    fn extent(&self) -> Range<u64> {
        self.extent.clone()
    }

    fn seek_point(&self, offset: u64) -> u64 {
        let point = match &self.index {
            Some(index) => index[..index.partition_point(|it| it.end <= offset)].last().map_or(0, |it| it.end),
            None => offset / BLOCK_BYTES * BLOCK_BYTES,
        };
        point.max(self.extent.start)
    }

    fn read(&mut self, from: u64) -> io::Result<(Vec<LogPiece>, u64)> {
        if let (Some(index), Some(task)) = (&self.index, self.task)
            && let Some(stretch) = index.get(index.partition_point(|it| it.end <= from))
            && !(stretch.lowest_task..=stretch.highest_task).contains(&task)
        {
            return Ok((Vec::new(), stretch.end));
        }
        self.cursor.offset = from;
        let (_, pieces) = self.cursor.next(if self.index.is_some() { read_records } else { read_block })?;
        Ok((pieces, self.cursor.offset))
    }
}

pub(super) fn answer(folder: &ExecutorDir, request: InspectRequest) -> io::Result<InspectResponse> {
    let open = |selection: Option<LogSelection>| {
        let selection = selection.unwrap_or_default();
        LogFile::open(folder, selection.name(), selection.task)
    };
    let mut response = InspectResponse { incomplete: folder.open_output(INCOMPLETE).is_ok(), ..Default::default() };
    match request.question.ok_or_else(|| io::Error::other("this worker is too old for that call"))? {
        Question::Window(request) => {
            let mut log = open(request.selection)?;
            if request.offset.is_none() {
                log.end_with_a_whole_record()?;
            }
            response.window = Some(inspect::window(&mut log, &request)?);
        }
        Question::Search(request) => response.matches = Some(inspect::search(&mut open(request.selection)?, &request)?),
        Question::Attempts(request) => {
            let (mut log, failed) = (
                LogFile::open(folder, LogName::Tasks, request.tasks.parse().ok())?,
                task_log::read_failed_attempts(folder)?,
            );
            response.attempts = Some(inspect::attempts(&mut log, failed, &request)?);
        }
        Question::Usage(_) => response.usage = Some(usage_series::read(folder)),
    }
    Ok(response)
}
