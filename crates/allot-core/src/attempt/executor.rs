//! An executor: a grant on one worker, and the state of the processes that use it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::attempt::{Cause, Ending, Exit, Processes, Used};
use crate::ids::{ResourceName, WorkerId};
use crate::placement::Devices;
use crate::resources::Grant;
use crate::time::Timestamp;

/// Where an executor is in its life. It holds its grant until it has `Ended`, and never goes back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecutorState {
    /// Placed; its worker has not yet reported it.
    Launching,
    /// Reported by its worker.
    Running,
    /// Told to stop; some of its processes may still live.
    Stopping,
    /// Its last process is gone.
    Ended(Exit),
}

/// How near a running executor is to doing its work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readiness {
    /// What its worker is doing before the work can start, such as pulling its image.
    pub preparing: Option<Box<str>>,
    /// Whether it passes its health check.
    pub is_ready: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Executor {
    pub worker: WorkerId,
    pub grant: Grant,
    pub state: ExecutorState,
    /// The number of the attempt that it runs. In a job each task has its own, and this is 1.
    pub attempt: u32,
    /// Why it has ended or is to end. Always set once it is stopping or has ended.
    pub cause: Option<Cause>,
    /// Whether a process outlasted the grace period after TERM.
    pub needed_kill: bool,
    /// For a job, how much output it had stored at its last report.
    pub output_bytes: u64,
    /// For a driven application, the id of its profile.
    pub profile: u32,
    pub placed_at: Timestamp,
    /// When its worker had finished preparing it, if there was anything to prepare.
    pub prepared_at: Option<Timestamp>,
    /// As its worker last said. Not stored.
    pub readiness: Readiness,
    /// When it ended, or when its worker was lost unless it has been found running since.
    pub ended_at: Option<Timestamp>,
    /// For a job, the device-milliseconds of what it has given back ahead of its end.
    pub given_back_ms: Box<[(ResourceName, u64)]>,
    /// The same for cores.
    pub given_back_core_ms: u64,
    /// As last reported. That alone is no reason to store the application.
    pub used: Option<Box<Used>>,
    /// Whether it has ended with empty logs.
    pub has_no_output: bool,
    /// For a job, once it has started a task.
    pub served: Option<Box<Served>>,
}

/// What an executor of a job has been used for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Served {
    /// The positions of the stages whose tasks it has run.
    pub stages: BTreeSet<u32>,
    /// The devices that those tasks held.
    pub devices: Devices,
}

impl Executor {
    pub(crate) fn new(worker: WorkerId, grant: Grant, placed_at: Timestamp) -> Self {
        Self {
            worker,
            grant,
            state: ExecutorState::Launching,
            attempt: 1,
            cause: None,
            needed_kill: false,
            output_bytes: 0,
            profile: 0,
            placed_at,
            prepared_at: None,
            readiness: Readiness::default(),
            ended_at: None,
            given_back_ms: Box::default(),
            given_back_core_ms: 0,
            used: None,
            has_no_output: false,
            served: None,
        }
    }

    /// Whether it still holds its grant.
    pub fn is_live(&self) -> bool {
        self.exit().is_none()
    }

    /// What its worker is doing before its work can start, while it is meant to.
    pub fn preparing(&self) -> Option<&str> {
        self.readiness.preparing.as_deref().filter(|_| self.is_wanted())
    }

    /// When it was placed, or else when its preparation was over.
    pub fn running_since(&self) -> Timestamp {
        self.prepared_at.unwrap_or(self.placed_at)
    }

    /// Whether it is meant to go on.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, ExecutorState::Launching | ExecutorState::Running)
    }

    /// Whether it is on its way out: told to stop, or preempted and left to its driver for now.
    pub(crate) fn is_leaving(&self) -> bool {
        self.state == ExecutorState::Stopping || (self.is_live() && self.cause == Some(Cause::Preempted))
    }

    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            ExecutorState::Ended(exit) => Some(exit),
            ExecutorState::Launching | ExecutorState::Running | ExecutorState::Stopping => None,
        }
    }

    /// Whether it exited with status 0 before anyone asked it to stop.
    pub fn has_succeeded(&self) -> bool {
        self.cause == Some(Cause::Exited) && self.exit() == Some(&Exit::Code(0))
    }

    /// Whether its command ran, or may have.
    pub fn may_have_started(&self) -> bool {
        !matches!(self.exit(), Some(Exit::Cancelled | Exit::NotStarted(_)))
    }

    /// How it ended. One that is still live must be on a lost worker.
    pub(crate) fn exit_or_loss(&self) -> Exit {
        self.exit().cloned().unwrap_or_else(|| Exit::Lost(format!("worker {} was lost", self.worker)))
    }

    /// Its end, for the policy.
    pub(crate) fn ending(&self, processes: Processes) -> Ending<'_> {
        Ending {
            cause: if processes == Processes::Gone { self.cause.unwrap_or(Cause::Exited) } else { Cause::Lost },
            exit: self.exit_or_loss(),
            processes,
            worker: &self.worker,
            grant: &self.grant,
            ran_for: self
                .ended_at
                .filter(|_| self.may_have_started())
                .map_or(Duration::ZERO, |end| end.since(self.running_since())),
            has_started: self.may_have_started(),
        }
    }
}
