//! What an application's record says about its executors.
//!
//! The record lists only the latest executors, so an index is no position in that list. Nor is it the number of an
//! attempt, since an executor may end without having started anything.

use allot_core::Exit;
use allot_proto::v1::{Application, Executor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Command,
    Gang,
    Job,
    Driven,
}

impl Kind {
    pub(super) fn of(app: &Application) -> Self {
        if app.job.is_some() {
            Self::Job
        } else if app.driven.is_some() {
            Self::Driven
        } else if app.gang_size > 0 {
            Self::Gang
        } else {
            Self::Command
        }
    }
}

/// How many executors the application has ever had.
pub(super) fn count(app: &Application) -> u32 {
    app.executors.last().map_or(0, |last| last.index + 1)
}

pub(super) fn find(app: &Application, index: u32) -> Option<&Executor> {
    app.executors.get(index.checked_sub(app.executors.first()?.index)? as usize)
}

pub(super) fn exit(executor: &Executor) -> Option<Exit> {
    executor.exit.clone().map(Exit::from)
}

/// Whether the executor ended without starting its command, which therefore read no input and wrote no output.
pub fn never_started(executor: &Executor) -> bool {
    matches!(exit(executor), Some(Exit::Cancelled | Exit::NotStarted(_)))
}

/// Whether the executor's worker is lost, while the executor is not known to have ended.
pub(super) fn is_on_lost_worker(executor: &Executor) -> bool {
    executor.exit.is_none() && executor.ended_unix_ms.is_some()
}

/// The first of the executors that a command or a gang was given last. The earlier ones have been replaced.
pub(super) fn first_current(app: &Application) -> u32 {
    match Kind::of(app) {
        Kind::Command => count(app).saturating_sub(1),
        Kind::Gang => count(app).saturating_sub(1) / app.gang_size * app.gang_size,
        Kind::Job | Kind::Driven => 0,
    }
}
