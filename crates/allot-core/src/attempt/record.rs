//! What work has been through before an attempt. A gang has one such record, and tasks with the same past share one.

use std::collections::BTreeMap;

use super::ending::QUICK;
use crate::attempt::{Cause, Ending, RunAgain};
use crate::ids::WorkerId;
use crate::placement::Avoid;

/// A worker that fails to start work which has run before may have a passing fault, such as a lost mount. With the
/// pauses in between, this many tries take about two minutes.
const PATIENT_TRIES: u32 = 11;
/// Each try of a command stays on its record, so it stops trying a worker after this many, which take about an hour.
pub(super) const MOST_TRIES: u32 = 24;
/// Each failed start stays on record, so a mistyped program is not carried round a whole large cluster.
const MOST_WORKERS_TRIED: usize = 100;

/// One worker's failures to start some work, since it last did start it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedStart {
    pub tries: u32,
    /// Whether the work would fail if this were the only worker left.
    pub is_hopeless: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedStarts(pub BTreeMap<WorkerId, FailedStart>);

impl FailedStarts {
    /// A mistyped program is reported after one try on each worker.
    pub(crate) fn add(&mut self, worker: &WorkerId, cause: Cause, has_run_before: bool) {
        let failed = self.0.entry(worker.clone()).or_default();
        failed.tries = failed.tries.saturating_add(1);
        failed.is_hopeless = failed.tries >= PATIENT_TRIES || (cause == Cause::FailedToStart && !has_run_before);
    }

    pub(crate) fn has_tried_enough_workers(&self) -> bool {
        self.0.len() >= MOST_WORKERS_TRIED
    }

    fn workers(&self, is_meant: impl Fn(&FailedStart) -> bool) -> Avoid {
        Avoid::workers(self.0.iter().filter(|(_, failed)| is_meant(failed)).map(|(worker, _)| worker.clone()))
    }

    pub(crate) fn all(&self) -> Avoid {
        self.workers(|_| true)
    }

    pub(crate) fn hopeless(&self) -> Avoid {
        self.workers(|failed| failed.is_hopeless)
    }

    pub(crate) fn exhausted(&self) -> Avoid {
        self.workers(|failed| failed.tries >= MOST_TRIES)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    /// How many attempts before it have started, whatever became of them.
    pub starts: u32,
    /// How many have failed. Each has used a retry.
    pub failures: u32,
    /// How many have vanished with a worker, which is no failure of theirs.
    pub losses: u32,
    /// For a server, how many in a row have ended soon after their start.
    pub quick_endings: u32,
    /// Where they failed.
    pub avoid: Avoid,
    pub failed_starts: FailedStarts,
}

impl Attempt {
    /// From 1. An attempt that never starts leaves its number to the next.
    pub fn number(&self) -> u32 {
        self.starts.saturating_add(1)
    }

    /// The attempt that follows this one.
    pub(crate) fn followed_by(&self, ending: &Ending<'_>, again: &RunAgain) -> Self {
        let mut next = self.clone();
        next.starts = next.starts.saturating_add(ending.has_started.into());
        if again.is_restart {
            let quick_endings = if ending.ran_for < QUICK { self.quick_endings.saturating_add(1) } else { 0 };
            return Self {
                starts: next.starts,
                failures: self.failures,
                quick_endings,
                avoid: again.avoid.clone(),
                ..Self::default()
            };
        }
        next.failures = next.failures.saturating_add(again.uses_retry.into());
        next.avoid.merge(&again.avoid);
        if again.uses_retry && next.avoid == self.avoid {
            // It had to go back to a place where it had failed. From here on, it goes round the places anew.
            next.avoid = again.avoid.clone();
        }
        match ending.cause {
            Cause::FailedToStart | Cause::HandedBack => {
                next.failed_starts.add(ending.worker, ending.cause, self.failures + self.losses > 0)
            }
            Cause::Lost | Cause::Superseded => next.losses = next.losses.saturating_add(1),
            Cause::Exited | Cause::TimeLimit | Cause::Unhealthy => drop(next.failed_starts.0.remove(ending.worker)),
            Cause::Requeued | Cause::Preempted | Cause::Killed | Cause::Released | Cause::Drained => {}
        }
        next
    }
}
