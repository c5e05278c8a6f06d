//! When and how a task is asked to end, as its command says.

use std::time::Duration;

use allot_proto::executor::v1::Spec;
use allot_proto::{v1, words};
use rustix::process::Signal;

#[derive(Debug, Clone, Copy)]
pub(crate) struct StopTerms {
    pub(crate) time_limit: Option<Duration>,
    /// From the first signal of a stop or of the time limit to KILL.
    pub(crate) grace: Duration,
    /// For its main process, in place of TERM to all.
    pub(crate) signal: Option<Signal>,
    /// How long before the time limit that is sent.
    pub(crate) lead: Duration,
    /// Whether the process that was started is a container's runtime, and not the task itself.
    pub(crate) is_contained: bool,
}

impl StopTerms {
    /// Adds a warning if the worker allows less than was asked for.
    pub(crate) fn new(spec: &Spec, command: &v1::Command, warnings: &mut Vec<String>) -> Self {
        let most_ms = spec.max_grace_ms.max(spec.kill_grace_ms);
        if command.grace_ms > Some(most_ms) {
            let (most, worker) = (words::duration(most_ms), &spec.worker_id);
            warnings
                .push(format!("its grace period is {most}, the most on worker {worker} (spark.allot.worker.maxGrace)"));
        }
        Self {
            time_limit: (command.time_limit_ms > 0).then(|| Duration::from_millis(command.time_limit_ms)),
            grace: Duration::from_millis(command.grace_ms.map_or(spec.kill_grace_ms, |grace| grace.min(most_ms))),
            signal: command.stop_signal.and_then(|stop| Signal::from_named_raw(stop.signal)),
            lead: Duration::from_millis(command.lead_ms()),
            is_contained: command.container.is_some(),
        }
    }

    /// How long after its start it is warned of its time limit, if it is.
    pub(crate) fn warning_time(self) -> Option<Duration> {
        self.time_limit.filter(|_| !self.lead.is_zero()).map(|limit| limit.saturating_sub(self.lead))
    }
}
