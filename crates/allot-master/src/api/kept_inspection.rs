//! Answers the web UI's questions about an executor from the history, in the form in which a worker would.

use std::io;
use std::ops::Range;

use allot_core::TaskSet;
use allot_proto::inspect::{self, Log};
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{InspectResponse, KeptOutput, LogName, LogPiece, LogSelection, TaskOutput};

struct KeptLog(Vec<LogPiece>);

impl KeptLog {
    fn new(kept: &KeptOutput, name: LogName) -> Self {
        let whole = |offset, data: &[u8]| {
            Self(vec![LogPiece { offset, output: Some(TaskOutput { data: data.into(), ..Default::default() }) }])
        };
        match name {
            LogName::Stdout | LogName::Unspecified => whole(kept.stdout_offset, &kept.stdout),
            LogName::Stderr => whole(kept.stderr_offset, &kept.stderr),
            LogName::Tasks => {
                let mut pieces = Vec::<LogPiece>::new();
                for output in &kept.tasks {
                    let offset = pieces.last().map_or(0, LogPiece::end);
                    pieces.push(LogPiece { offset, output: Some(output.clone()) });
                }
                Self(pieces)
            }
        }
    }
}

impl Log for KeptLog {
    fn extent(&self) -> Range<u64> {
        self.0.first().map_or(0, |first| first.offset)..self.0.last().map_or(0, LogPiece::end)
    }

    fn seek_point(&self, _: u64) -> u64 {
        self.extent().start
    }

    fn read(&mut self, _: u64) -> io::Result<(Vec<LogPiece>, u64)> {
        Ok((self.0.clone(), self.extent().end))
    }
}

/// Whether the history has left out some of what a task wrote, in the stage that is given or in any.
pub(super) fn is_cut(kept: &KeptOutput, stage: Option<u32>, task: Option<u32>) -> bool {
    let has_task = |tasks: &String| task.is_none_or(|task| tasks.parse::<TaskSet>().is_ok_and(|it| it.contains(task)));
    kept.cut_tasks.iter().any(|(of_stage, tasks)| stage.is_none_or(|stage| stage == *of_stage) && has_task(tasks))
}

pub(super) fn answer(question: &Question, kept: KeptOutput) -> io::Result<InspectResponse> {
    let mut response = InspectResponse { from_history: true, incomplete: kept.incomplete, ..Default::default() };
    let open = |selection: Option<LogSelection>| KeptLog::new(&kept, selection.unwrap_or_default().name());
    match question {
        Question::Window(request) => {
            let LogSelection { stage, task, .. } = request.selection.unwrap_or_default();
            response.incomplete |= is_cut(&kept, stage, task);
            response.window = Some(inspect::window(&mut open(request.selection), request)?);
        }
        Question::Search(request) => response.matches = Some(inspect::search(&mut open(request.selection), request)?),
        Question::Attempts(request) => {
            response.incomplete |= is_cut(&kept, Some(request.stage), request.tasks.parse().ok());
            let mut log = KeptLog::new(&kept, LogName::Tasks);
            response.attempts = Some(inspect::attempts(&mut log, kept.failed_attempts, request)?);
        }
        Question::Usage(_) => response.usage = kept.usage,
    }
    Ok(response)
}
