//! What follows an attempt. [`RetryPolicy::next`] decides this for every kind of work.

use std::time::Duration;

use super::ending::QUICK;
use super::record::MOST_TRIES;
use crate::attempt::{Attempt, Cause, Ending, Exit, Processes};
use crate::placement::Avoid;
use crate::time::doubled;

/// Work that has been lost this often is not run again: it may be what brings its machines down.
const MOST_LOSSES: u32 = 10;
/// A server that has run for this long is not.
const STEADY: Duration = Duration::from_secs(3600);
/// After this many failures, work that fails at once is run again only after a pause, which doubles each time.
const RETRIES_WITHOUT_PAUSE: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// One failure says little against a place, so a retry waits only this long for another one.
pub(crate) const WAIT_FOR_ANOTHER_PLACE: Duration = Duration::from_secs(60);

/// What becomes of work whose worker is lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnWorkerLost {
    /// Run it again once the first copy is known to be gone.
    #[default]
    Wait,
    /// Run it again elsewhere at once. If the worker returns before there is room, the first attempt goes on.
    Rerun,
    /// Record it as failed.
    Fail,
}

/// Which failures use a retry. Any other is final.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RetryOn {
    #[default]
    AnyFailure,
    /// For work that goes on from a checkpoint, and would only repeat any other failure.
    TimeLimit,
}

/// When a command or a gang starts again without using a retry. Work for which that can happen is a *server*.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Restart {
    #[default]
    Never,
    /// When it has stopped passing its health check.
    WhenUnhealthy,
    /// However it ends, until it is killed.
    Always,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RunAgain {
    pub(crate) uses_retry: bool,
    /// Whether a server starts again. What it has been through before is then no longer held against it.
    pub(crate) is_restart: bool,
    pub(crate) after: Duration,
    pub(crate) avoid: Avoid,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Next {
    Finish(Exit),
    RunAgain(RunAgain),
    /// Nothing, until its worker returns or its processes are known to be gone.
    AwaitWorker,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RetryPolicy {
    pub(crate) retries: u32,
    pub(crate) retry_on: RetryOn,
    pub(crate) restart: Restart,
    pub(crate) on_worker_lost: OnWorkerLost,
}

/// A server that keeps ending soon pauses for longer each time, and goes elsewhere if it fails and there is room.
fn restart(attempt: &Attempt, ending: &Ending<'_>) -> Next {
    let is_quick = ending.ran_for < QUICK;
    let after = if is_quick { doubled(FIRST_BACKOFF, attempt.quick_endings, LONGEST_BACKOFF) } else { Duration::ZERO };
    let avoid = match ending.cause {
        Cause::FailedToStart | Cause::HandedBack => Avoid::workers([ending.worker.clone()]),
        _ if ending.is_quick_failure() => Avoid::place(ending.worker, ending.grant),
        _ => Avoid::default(),
    };
    Next::RunAgain(RunAgain { uses_retry: false, is_restart: true, after, avoid })
}

impl RetryPolicy {
    /// `could_start_without` says whether the cluster could hold the work if it did without some workers.
    pub(crate) fn next(
        self,
        attempt: &Attempt,
        ending: &Ending<'_>,
        could_start_without: impl FnOnce(&Avoid) -> bool,
    ) -> Next {
        let finish = || Next::Finish(ending.exit.clone());
        match ending.cause {
            Cause::Killed => finish(),
            Cause::Unhealthy => restart(attempt, ending),
            Cause::Exited | Cause::TimeLimit if self.restart == Restart::Always => restart(attempt, ending),
            // One that has never started may be mistyped, and fails like any other command.
            Cause::FailedToStart | Cause::HandedBack if self.restart == Restart::Always && attempt.starts > 0 => {
                restart(attempt, ending)
            }
            Cause::Exited if ending.exit == Exit::Code(0) || self.retry_on == RetryOn::TimeLimit => finish(),
            Cause::Exited | Cause::TimeLimit if attempt.failures >= self.retries => finish(),
            Cause::Exited | Cause::TimeLimit => {
                let after = match attempt.failures.checked_sub(RETRIES_WITHOUT_PAUSE) {
                    Some(pauses) if ending.is_quick_failure() => doubled(FIRST_BACKOFF, pauses, LONGEST_BACKOFF),
                    _ => Duration::ZERO,
                };
                Next::RunAgain(RunAgain {
                    uses_retry: true,
                    is_restart: false,
                    after,
                    avoid: Avoid::place(ending.worker, ending.grant),
                })
            }
            Cause::FailedToStart | Cause::HandedBack => {
                let failed_starts = attempt.followed_by(ending, &RunAgain::default()).failed_starts;
                let is_within_limits =
                    !failed_starts.has_tried_enough_workers() && failed_starts.0[ending.worker].tries <= MOST_TRIES;
                if is_within_limits && could_start_without(&failed_starts.hopeless()) {
                    Next::RunAgain(RunAgain::default())
                } else {
                    Next::Finish(Exit::NotStarted(ending.why_not_started()))
                }
            }
            Cause::Lost => match (ending.processes, self.on_worker_lost) {
                (Processes::OnStoppedWorker, _) | (Processes::OnLostWorker, OnWorkerLost::Wait) => Next::AwaitWorker,
                (_, OnWorkerLost::Fail) => Next::Finish(ending.as_loss()),
                _ if self.restart == Restart::Always && ending.ran_for >= STEADY => restart(attempt, ending),
                _ if attempt.losses + 1 >= MOST_LOSSES => Next::Finish(ending.as_loss()),
                _ => Next::RunAgain(RunAgain::default()),
            },
            Cause::Superseded | Cause::Requeued | Cause::Preempted | Cause::Released | Cause::Drained => {
                Next::RunAgain(RunAgain::default())
            }
        }
    }
}
