//! What an application is doing or waiting for, in words.

mod driven;
mod forecast;
mod gang;
mod idleness;
mod job;
mod never_fits;
mod queue_listing;
mod shortage;
mod teams;
mod turn;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use self::driven::service_note;
pub(crate) use self::never_fits::never_fits;
pub use self::queue_listing::QueuePlace;
use self::shortage::Shortages;
use crate::app::{AppState, Application};
use crate::attempt::{Cause, Executor, ExecutorState};
use crate::ids::WorkerId;
use crate::pauses::{Pause, PauseCause, PausesOfWork};
use crate::placement::{Avoid, Members};
use crate::scheduler::{BucketKey, View};
use crate::text::first_few;
use crate::time::Uptime;
use crate::workers::{Presence, Worker, WorkerIndex};
use crate::workload::{AppView, Blocked, Need, Workload};

const PAUSES_SHOWN: usize = 3;
const AWAITED_SHOWN: usize = 8;

/// One line that says what an application is doing or waiting for, and a few that give the numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    /// Stands on its own.
    pub summary: String,
    /// Mostly one line for each of the workers that come closest.
    pub details: Vec<String>,
}

impl From<String> for Explanation {
    fn from(summary: String) -> Self {
        Self { summary, details: Vec::new() }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        // Someone's words in a line must not pass for another line.
        self.details.iter().try_for_each(|line| write!(f, "\n  {}", line.replace('\n', "\\n")))
    }
}

/// Rounded up to whole seconds.
fn seconds(time: Duration) -> String {
    format!("{} s", time.as_millis().div_ceil(1000))
}

/// In whole seconds below two minutes, and in whole minutes from there on.
fn rough_time(time: Duration) -> String {
    if time.as_secs() < 120 { seconds(time) } else { format!("{} min", time.as_secs() / 60) }
}

/// Says nothing of the work itself, so anyone may read it.
impl fmt::Display for Pause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = first_few(self.devices.iter().map(|(name, address)| format!("{name} {address}")), 8, ", ");
        match self.cause {
            PauseCause::CannotStart(_) => f.write_str("it cannot start there")?,
            PauseCause::FailsQuickly(_) if !self.works_elsewhere => {
                f.write_str("it fails there at once, and has yet to be tried elsewhere")?
            }
            PauseCause::FailsQuickly(_) if devices.is_empty() => {
                f.write_str("it fails there at once, and runs elsewhere")?
            }
            PauseCause::FailsQuickly(_) => write!(f, "it fails at once on {devices}, and runs elsewhere")?,
        }
        match self.remaining {
            Duration::ZERO => f.write_str("; being tried again"),
            remaining => write!(f, "; tried again in {}", seconds(remaining)),
        }
    }
}

/// The lost workers that the application waits for. A job may do so while it runs other tasks.
fn awaited_workers(app: &Application, view: AppView<'_>) -> BTreeSet<WorkerId> {
    match (&app.workload, &app.need) {
        (Workload::Job(run), _) => run.view(view).awaited_workers().cloned().collect(),
        (Workload::Gang(_) | Workload::Driven(_), Need::Blocked(Blocked::AwaitingWorker)) => {
            let is_awaited = |it: &&Executor| view.out_of_reach(it).is_some() && it.cause != Some(Cause::Superseded);
            app.executors.iter().filter(is_awaited).map(|executor| executor.worker.clone()).collect()
        }
        (Workload::Gang(_) | Workload::Driven(_), _) => BTreeSet::new(),
    }
}

fn held(app: &Application) -> String {
    match app.held_by_other() {
        Some(holder) => format!("held by {holder}, until an administrator releases it"),
        None => format!("held; `allot release {}` lets it start", app.id),
    }
}

/// Why a waiting application does not ask for room at all, if it is held or follows others.
fn why_not_queued(app: &Application) -> Option<Explanation> {
    match app.need {
        _ if app.state != AppState::Waiting => None,
        Need::Blocked(Blocked::Held) => Some(held(app).into()),
        Need::Blocked(Blocked::Dependencies) => {
            let awaited = first_few(app.dependencies.iter().map(|it| &it.app), AWAITED_SHOWN, ", ");
            let outcome = if app.dependencies.iter().all(|it| it.needs_success) { "finish" } else { "end" };
            let details = app.held_by.iter().map(|_| format!("it is also {}", held(app))).collect();
            Some(Explanation { summary: format!("waiting for {awaited} to {outcome}"), details })
        }
        _ => None,
    }
}

/// What many explanations have in common. It holds until the cluster changes.
#[derive(Debug, Default)]
pub(crate) struct ExplanationCache {
    shortages: Shortages,
    first_buckets: OnceLock<Vec<BucketKey>>,
}

#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    view: View<'a>,
    cache: &'a ExplanationCache,
}

impl<'a> Explainer<'a> {
    pub(crate) fn new(view: View<'a>, cache: &'a ExplanationCache) -> Self {
        Self { view, cache }
    }

    fn workers(self) -> &'a WorkerIndex {
        self.view.workers()
    }

    /// What the application is doing, or what it waits for.
    pub fn explain(self, app: &Application) -> Explanation {
        if let Some(why) = why_not_queued(app) {
            return why;
        }
        let (mut why, awaited) = self.view.ask(app, |view| {
            let why = match &app.workload {
                Workload::Gang(gang) => self.explain_gang(app, gang, view),
                Workload::Job(run) => self.explain_job(app, run.view(view)),
                Workload::Driven(driving) => self.explain_driven(app, driving, view),
            };
            (why, awaited_workers(app, view))
        });
        if app.held_by.is_some() && !app.state.has_ended() {
            why.details.push(format!("it is held, so nothing more of it starts until `allot release {}`", app.id));
        }
        if let Some(step) = app.preparing().filter(|_| app.job().is_some()) {
            why.summary = format!("preparing: {step}");
        }
        why.details.extend(self.exposure_to_preemption(app).into_iter().chain(self.idle_warning(app)));
        if !awaited.is_empty() {
            self.add_way_out(&mut why, app, &awaited);
        }
        why
    }

    /// A requeue gives up all of these workers at once, so the user must hear of each.
    fn add_way_out(self, why: &mut Explanation, app: &Application, awaited: &BTreeSet<WorkerId>) {
        let names = first_few(awaited, AWAITED_SHOWN, ", ");
        let are_stopped = awaited.iter().all(|id| self.workers().get(id).is_some_and(Worker::is_stopped));
        let workers = match (awaited.len(), are_stopped) {
            (1, true) => format!("worker {names}, which was stopped and has left the work running"),
            (1, false) => format!("worker {names}, which is lost and may still be running the work"),
            (_, true) => format!("workers {names}, which were stopped and have left the work running"),
            (_, false) => format!("workers {names}, which are lost and may still be running the work"),
        };
        let is_command = app.gang().is_some_and(|gang| gang.size == 1);
        let progress = if is_command { String::new() } else { format!("{}; ", why.summary) };
        why.summary = format!(
            "{progress}waiting for {workers}; once you know that the work is gone, `allot requeue {}` starts it again",
            app.id
        );
        why.details.push(match awaited.len() {
            1 => format!(
                "it goes on if the worker returns, and starts again if the machine has rebooted or after `allot forget {names}`"
            ),
            _ => "each is waited for until it returns, its machine has rebooted, or `allot forget WORKER` is run".into(),
        });
    }

    /// What a live executor is doing.
    fn progress(self, executor: &Executor) -> String {
        let worker = &executor.worker;
        let doing = match executor.state {
            ExecutorState::Launching => format!("starting on {worker}"),
            ExecutorState::Stopping if executor.cause == Some(Cause::Superseded) => format!("given up on {worker}"),
            ExecutorState::Stopping => format!("waiting for its last process on {worker} to end"),
            ExecutorState::Running | ExecutorState::Ended(_) => match executor.preparing() {
                Some(step) => format!("preparing on {worker}: {step}"),
                None => format!("running on {worker}"),
            },
        };
        match self.workers().get(worker).map(|it| (it.presence, it.is_stopped)) {
            Some((Presence::Connected, _)) | None => doing,
            Some((_, true)) => format!("{doing}; that worker was stopped, and is not connected"),
            Some((Presence::Disconnected, _)) => format!("{doing}; that worker is not connected at the moment"),
            Some((Presence::Lost, _)) => format!("{doing}; that worker is lost"),
        }
    }

    fn pause_lines(self, pauses: PausesOfWork<'_>) -> Vec<String> {
        let line = |pause: Pause<'_>| match pause.cause {
            PauseCause::CannotStart(reason) => format!("{} is tried again after a pause: {reason}", pause.worker),
            PauseCause::FailsQuickly(exit) => {
                format!("{} is paused for this work: {pause} (the last attempt {exit})", pause.worker)
            }
        };
        pauses.list(self.view.now.awake).take(PAUSES_SHOWN).map(line).collect()
    }

    /// Whether a place that the work keeps away from is all that has room.
    fn has_room_only_in(self, avoid: &Avoid, members: Members<'_>) -> bool {
        let has_room = |avoid: &Avoid| members.place(self.view.placer, avoid).is_some();
        !avoid.is_empty() && has_room(&Avoid::default()) && !has_room(avoid)
    }

    fn why_backing_off(self, until: Uptime) -> String {
        format!(
            "waiting {} before the next attempt, because it keeps failing at once",
            seconds(until.saturating_sub(self.view.now.awake))
        )
    }
}

/// Such as `killed by ana`.
fn killed(app: &Application) -> String {
    match app.killed_by.as_deref() {
        Some(by) if !by.is_empty() && *by != *app.spec.user => format!("killed by {by}"),
        _ => "killed".into(),
    }
}

/// To follow the words on how something ended.
fn note_on_kill(needed_kill: bool) -> &'static str {
    if needed_kill { "; KILL was needed, since it had not ended within the grace period" } else { "" }
}
