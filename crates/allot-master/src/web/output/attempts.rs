//! Finds the attempts at some tasks. The master does not record where each ran, so it asks the executors.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_core::TaskSet;
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{TaskAttempt, TaskAttemptsRequest};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::engine::Located;
use crate::web::WebServer;

const ASKED_AT_ONCE: usize = 16;

pub(in crate::web) struct FoundAttempt {
    pub(in crate::web) executor: u32,
    pub(in crate::web) worker: String,
    pub(in crate::web) attempt: TaskAttempt,
}

#[derive(Default)]
pub(in crate::web) struct Attempts {
    /// By task and number.
    pub(in crate::web) found: BTreeMap<(u32, u32), FoundAttempt>,
    /// Why an executor may have had more to tell, if that is so.
    pub(in crate::web) gap: Option<String>,
}

impl WebServer {
    /// Without `reads_log`, only the attempts that failed or were stopped are found.
    pub(in crate::web) async fn attempts(
        &self,
        executors: Vec<Located>,
        (stage, tasks): (usize, &TaskSet),
        reads_log: bool,
        patience: Duration,
    ) -> Attempts {
        let request = &TaskAttemptsRequest { stage: stage as u32, tasks: tasks.to_string(), reads_log };
        let (deadline, mut all) = (Instant::now() + patience, Attempts::default());
        let ask =
            async |executor: Located| (self.inspect(&executor, Question::Attempts(request.clone())).await, executor);
        let mut answers = stream::iter(executors).map(ask).buffer_unordered(ASKED_AT_ONCE);
        loop {
            let (answer, executor) = match timeout_at(deadline, answers.next()).await {
                Ok(Some((Ok(answer), executor))) => (answer, executor),
                Ok(Some((Err(failure), _))) => {
                    all.gap = Some(failure.to_string());
                    continue;
                }
                Ok(None) => return all,
                Err(_) => return Attempts { gap: Some("not every worker has answered in time".into()), ..all },
            };
            if answer.from_history && answer.incomplete && reads_log {
                all.gap = Some(format!(
                    "its output is no longer to be had from worker {}, and the history keeps only that of failed attempts",
                    executor.worker
                ));
            }
            for attempt in answer.attempts.unwrap_or_default().attempts {
                let found =
                    FoundAttempt { executor: executor.name.index, worker: executor.worker.to_string(), attempt };
                all.found.insert((found.attempt.task, found.attempt.attempt), found);
            }
        }
    }
}
