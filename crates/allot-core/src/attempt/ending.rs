//! How an attempt ended, and why.

use std::fmt;
use std::time::Duration;

use crate::ids::WorkerId;
use crate::resources::Grant;

/// How an executor or a task ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    /// The command exited with this status.
    Code(i32),
    /// The command was ended by this signal.
    Signal(i32),
    /// The command was stopped at this time limit.
    TimedOut(Duration),
    /// It was stopped before the command started.
    Cancelled,
    /// The worker could not start the command, as when it lacks the program, the directory or the account.
    NotStarted(String),
    /// Allot could not see the command through.
    Failed(String),
    /// It was stopped because it had stopped passing its health check.
    Unhealthy(String),
    /// It vanished with its worker or its machine.
    Lost(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::TimedOut(limit) => write!(f, "stopped at its time limit of {limit:?}"),
            Self::Cancelled => f.write_str("stopped before it started"),
            Self::NotStarted(reason) | Self::Failed(reason) | Self::Unhealthy(reason) | Self::Lost(reason) => {
                f.write_str(reason)
            }
        }
    }
}

/// Why an attempt ended. It is recorded when the stop is decided, so that an exit status cannot disguise it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It ran and ended by itself, well or badly.
    Exited,
    /// Its worker could not start it.
    FailedToStart,
    /// Its worker gave it back unstarted, as on a full disk.
    HandedBack,
    TimeLimit,
    /// It had stopped passing its health check.
    Unhealthy,
    /// It vanished with its worker or its machine.
    Lost,
    /// It was given up on a lost worker, so that another attempt could start.
    Superseded,
    Requeued,
    /// It was stopped for other work, as its owner had allowed.
    Preempted,
    Killed,
    /// Its application has no more use for it: its tasks have run out, its driver said so, or its gang has failed.
    Released,
    /// Its driver is asked to give it up, because its worker is draining or its device is faulty.
    Drained,
}

impl Cause {
    /// The cause of an ending that the master did not ask for.
    pub fn of(exit: &Exit) -> Self {
        match exit {
            Exit::Code(_) | Exit::Signal(_) | Exit::Failed(_) => Self::Exited,
            Exit::TimedOut(_) => Self::TimeLimit,
            Exit::Cancelled => Self::HandedBack,
            Exit::NotStarted(_) => Self::FailedToStart,
            Exit::Unhealthy(_) => Self::Unhealthy,
            Exit::Lost(_) => Self::Lost,
        }
    }

    /// Whether the work did not start on that worker.
    pub fn is_failed_start(self) -> bool {
        matches!(self, Self::FailedToStart | Self::HandedBack)
    }
}

/// What is known of an attempt's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Processes {
    Gone,
    /// They may be running still, out of reach.
    OnLostWorker,
    /// They were running when their worker was stopped on purpose.
    OnStoppedWorker,
}

/// The end of one attempt at a command, a gang or a task. That of a gang is the end of the member which decided it.
#[derive(Debug, Clone)]
pub(crate) struct Ending<'a> {
    pub(crate) cause: Cause,
    pub(crate) exit: Exit,
    pub(crate) processes: Processes,
    pub(crate) worker: &'a WorkerId,
    pub(crate) grant: &'a Grant,
    pub(crate) ran_for: Duration,
    /// Whether any process of the attempt ran, or may have.
    pub(crate) has_started: bool,
}

/// Work that fails within this time has done nothing useful, and says something about the place or about itself.
pub(crate) const QUICK: Duration = Duration::from_secs(30);

impl Ending<'_> {
    pub(crate) fn why_not_started(&self) -> String {
        match self.cause {
            Cause::HandedBack => format!("worker {} handed it back unstarted; see that worker's log", self.worker),
            _ => self.exit.to_string(),
        }
    }

    /// The result of work that is given up as lost. Its own status says nothing, since it was cut short.
    pub(crate) fn as_loss(&self) -> Exit {
        match &self.exit {
            Exit::Lost(_) => self.exit.clone(),
            _ => Exit::Lost(format!("worker {} was lost", self.worker)),
        }
    }

    pub(crate) fn is_quick_failure(&self) -> bool {
        self.cause == Cause::Exited && self.exit != Exit::Code(0) && self.ran_for < QUICK
    }
}
