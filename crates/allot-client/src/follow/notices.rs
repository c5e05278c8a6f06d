//! The words for what happens to an application while it is followed.

use std::collections::BTreeSet;

use allot_core::Exit;
use allot_proto::v1::{Application, ApplicationState, Cause, Executor};
use allot_proto::words;
use allot_proto::words::place;

use super::executors::{self, Kind};
use super::reason;

const WORKERS_NAMED: usize = 3;

/// What the application waits for, if it waits.
pub fn waiting_notice(app: &Application) -> Option<String> {
    (app.state() == ApplicationState::Waiting).then(|| format!("{} is {}", app.id, reason(app)))
}

/// Why a command's executor was followed by the next one.
pub(super) fn restart_notice(earlier: &Executor, next: &Executor) -> String {
    let worker = &earlier.worker_id;
    let cause = match (earlier.cause(), executors::exit(earlier)) {
        (Cause::Requeued, _) => "it was requeued".into(),
        (Cause::Preempted, _) => "it was preempted".into(),
        (Cause::Superseded, _) | (_, None) => format!("its worker {worker} was lost"),
        (_, Some(Exit::NotStarted(reason))) => format!("it could not start on {worker} ({reason})"),
        (_, Some(Exit::Cancelled)) => format!("{worker} handed it back before it started"),
        (_, Some(exit)) => exit.to_string(),
    };
    format!("{cause}, so it starts again on {}", place(&next.worker_id, next.grant.as_ref()))
}

fn named(workers: &BTreeSet<String>) -> String {
    let names: Vec<_> = workers.iter().take(WORKERS_NAMED).map(String::as_str).collect();
    match workers.len() {
        1 => format!("worker {}", names[0]),
        ..=WORKERS_NAMED => format!("workers {}", names.join(", ")),
        count => format!("workers {} and {} more", names.join(", "), count - WORKERS_NAMED),
    }
}

/// The lost workers that have executors which the application still counts on.
fn lost_workers(app: &Application) -> BTreeSet<String> {
    let first_current = executors::first_current(app);
    let is_awaited = |executor: &&Executor| {
        executor.index >= first_current
            && executors::is_on_lost_worker(executor)
            && executor.cause() != Cause::Superseded
    };
    app.executors.iter().filter(is_awaited).map(|executor| executor.worker_id.clone()).collect()
}

/// Turns an application's successive states into notices, and gives each only once.
#[derive(Default)]
pub(super) struct Notices {
    /// The reason that was given last, while the application waits.
    waits_for: Option<String>,
    lost_workers: BTreeSet<String>,
    /// The first executor of a gang's latest start.
    gang_start: Option<u32>,
    is_idle: bool,
    preparing: String,
    is_ready: bool,
}

impl Notices {
    pub(super) fn about(&mut self, app: &Application) -> Vec<String> {
        [
            self.end_of_loss(app),
            self.gang_restart(app),
            self.loss(app),
            self.wait(app),
            self.preparation(app),
            self.readiness(app),
            self.idleness(app),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Only the master knows which member ended the earlier attempt, and its details say so.
    fn gang_restart(&mut self, app: &Application) -> Option<String> {
        if Kind::of(app) != Kind::Gang || app.executors.is_empty() {
            return None;
        }
        let start = executors::first_current(app);
        if self.gang_start.replace(start)? >= start {
            return None;
        }
        let details = reason(app).details.join("; ");
        let separator = if details.is_empty() { "" } else { ": " };
        Some(format!("all members of {} start again{separator}{details}", app.id))
    }

    fn preparation(&mut self, app: &Application) -> Option<String> {
        let is_news = std::mem::replace(&mut self.preparing, app.preparing.clone()) != app.preparing;
        (is_news && app.preparing.starts_with(words::PULLING)).then(|| format!("{} is {}", app.id, app.preparing))
    }

    fn readiness(&mut self, app: &Application) -> Option<String> {
        let was_ready = std::mem::replace(&mut self.is_ready, app.ready());
        (self.is_ready && !was_ready).then(|| format!("{} is ready, with {}", app.id, words::ports(&app.ports)))
    }

    fn idleness(&mut self, app: &Application) -> Option<String> {
        let was_idle = std::mem::replace(&mut self.is_idle, !app.idle_warning.is_empty());
        (self.is_idle && !was_idle).then(|| format!("{}: {}", app.id, app.idle_warning))
    }

    /// The notice of a loss advises a requeue, which would do harm once the work goes on.
    fn end_of_loss(&self, app: &Application) -> Option<String> {
        let no_longer_lost = &self.lost_workers - &lost_workers(app);
        let goes_on = !no_longer_lost.is_empty() && app.state() == ApplicationState::Running;
        goes_on.then(|| format!("{} no longer waits for {}", app.id, named(&no_longer_lost)))
    }

    fn loss(&mut self, app: &Application) -> Option<String> {
        let before = std::mem::replace(&mut self.lost_workers, lost_workers(app));
        let newly_lost = &self.lost_workers - &before;
        // An application that waits in the queue gets its own notice.
        if newly_lost.is_empty() || app.state() != ApplicationState::Running {
            return None;
        }
        Some(format!("the master has lost contact with {}\n{}: {}", named(&newly_lost), app.id, reason(app)))
    }

    fn wait(&mut self, app: &Application) -> Option<String> {
        match app.state() {
            ApplicationState::Waiting => {
                let summary = Some(reason(app).summary);
                let is_new = std::mem::replace(&mut self.waits_for, summary) != self.waits_for;
                waiting_notice(app).filter(|_| is_new)
            }
            ApplicationState::Running => {
                let executor = app.executors.last()?;
                self.waits_for.take()?;
                Some(format!("{} is {} on {}", app.id, words::state(app), executor.worker_id))
            }
            _ => None,
        }
    }
}
