//! The parts of running work that can be preempted by themselves.

use std::time::Duration;

use crate::{Grant, WorkerId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// All its members.
    Gang,
    Executor(u32),
    /// One slot of a job's executor, with the task that is known to run there.
    Slot {
        executor: u32,
        task: Option<u32>,
    },
}

impl Part {
    pub(crate) fn executor(self) -> Option<u32> {
        match self {
            Self::Gang => None,
            Self::Executor(index) | Self::Slot { executor: index, .. } => Some(index),
        }
    }
}

/// What is lost if a part is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// All that it has done.
    Busy,
    /// Nothing, since its driver has no task there.
    Idle,
    /// Nothing, since its tasks are short enough to be waited for.
    TurningOver,
}

#[derive(Debug, Clone)]
pub(crate) struct RunningPart {
    pub(crate) part: Part,
    /// What comes free without it.
    pub(crate) grants: Vec<(WorkerId, Grant)>,
    /// All of it has run for at least this long.
    pub(crate) ran_for: Duration,
    pub(crate) activity: Activity,
}
