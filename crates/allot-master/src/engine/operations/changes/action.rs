//! One change to one application: whether it applies, what it does, and the record of it that the owner can read.

use std::time::Duration;

use allot_core::{AppId, Application, Event, ExecutorId, ExecutorState, Presence, TaskSet, WorkerId, quoted};
use allot_proto::store::v1::ChangeRecord;
use allot_proto::v1::change_request::Action;
use allot_proto::v1::link_response::Message;
use allot_proto::v1::update::TimeLimit;
use allot_proto::{Invalid, check_signal, signal_name, v1, words};

use crate::auth::caller::Caller;
use crate::engine::Engine;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::state::extras::{HELD, KILLED};

const MAX_REASON_BYTES: usize = 500;
const TASKS_CHARS: usize = 100;
/// Killed tasks are stored as ranges, and each splits those that are left.
const MAX_KILLED_RANGES: u64 = 10_000;

/// A change that has passed the checks which need no state.
#[derive(Clone)]
pub(in crate::engine) struct Change {
    pub(super) caller: Caller,
    action: Action,
    reason: String,
}

/// What is left to do once a change is stored.
pub(in crate::engine) struct Done {
    id: AppId,
    /// In the words of the owner's record.
    action: String,
    signals: Vec<(WorkerId, v1::SignalOrder)>,
}

impl Change {
    pub(in crate::engine) fn new(caller: Caller, action: Action, reason: String) -> Result<Self, Rejection> {
        let invalid = |problem: &str| Err(Rejection::Invalid(problem.into()));
        match &action {
            _ if reason.len() > MAX_REASON_BYTES => return invalid("the reason is longer than 500 bytes; shorten it"),
            Action::Kill(false) | Action::Hold(false) | Action::Release(false) | Action::Requeue(false) => {
                return invalid("the action is false; set it to true");
            }
            Action::Update(update) if *update == v1::Update::default() => {
                return invalid("the update changes nothing; set a time limit, a priority or `max_running`");
            }
            Action::Update(v1::Update { max_running: Some(0), .. }) => {
                return invalid("the limit on running tasks is 0; raise it, or hold the application");
            }
            Action::KillTasks(kill) => _ = kill.tasks.parse::<TaskSet>().map_err(Invalid::from)?,
            Action::Signal(signal) => check_signal(*signal)?,
            _ => {}
        }
        Ok(Self { caller, action, reason })
    }

    fn refusal(&self, id: &AppId, problem: impl Into<String>) -> Rejection {
        let participle = match self.action {
            Action::Kill(_) => "killed",
            Action::KillTasks(_) => "killed by task",
            Action::Hold(_) => "held",
            Action::Release(_) => "released",
            Action::Requeue(_) => "queued again",
            Action::Update(_) => "updated",
            Action::Signal(_) => "signalled",
        };
        Rejection::Unchangeable(id.to_string(), participle, problem.into())
    }

    /// Only a kill has nothing left to do then.
    pub(super) fn when_ended(&self, id: &AppId) -> Result<(), Rejection> {
        match self.action {
            Action::Kill(_) => Ok(()),
            Action::Requeue(_) => Err(self.refusal(id, "it has ended; `allot rerun` runs it anew")),
            _ => Err(self.refusal(id, "it has ended")),
        }
    }
}

/// The position of the stage, and the tasks of it that are meant. Fails with the cause and the way out.
fn tasks_to_kill(app: &Application, kill: &v1::KillTasks) -> Result<(usize, TaskSet), String> {
    let (job, progress) = app.job().ok_or("only an array or a job has tasks that can end alone; leave --task out")?;
    let names = || words::shortened(&words::joined(job.stages().iter().map(|stage| stage.name.clone())), 200);
    let stage = match &kill.stage {
        None if job.stages().len() == 1 => 0,
        None => return Err(format!("it has several stages; add --stage with one of: {}", names())),
        Some(name) => (job.stages().iter().position(|stage| stage.name == *name))
            .ok_or_else(|| format!("it has no stage {}; its stages are: {}", quoted(name), names()))?,
    };
    if job.stages()[stage].gang_size > 0 {
        return Err("that stage is a gang; kill the application that runs it, which `allot show` names".into());
    }
    let (mut open, ours) = (progress.unfinished(job, stage), &progress.stages[stage]);
    open.extract(&ours.failed);
    open.extract(&ours.killed);
    let named = kill.tasks.parse::<TaskSet>().map_err(|error| error.to_string())?;
    if named.unbroken_runs() + ours.killed.range_count() + ours.kill_requested.range_count() > MAX_KILLED_RANGES {
        return Err(format!(
            "a stage's killed tasks may form {MAX_KILLED_RANGES} separate ranges; name ranges without a step, or kill it whole"
        ));
    }
    match open.extract(&named) {
        tasks if tasks.is_empty() => Err("none of those tasks runs or waits".into()),
        tasks => Ok((stage, tasks)),
    }
}

impl Engine {
    pub(super) fn record_change(&mut self, id: &AppId, caller: &Caller, action: String, reason: String) {
        let change = ChangeRecord { unix_ms: self.now.wall.0, user: caller.token.user.clone(), action, reason };
        self.state.extras.entry(id.number()).or_default().note_change(change);
        self.apply(Event::Annotated(id.clone()));
    }

    /// Returns none if the application is as was asked already.
    pub(in crate::engine) fn change(&mut self, change: &Change, id: &AppId) -> Result<Option<Done>, Rejection> {
        let app = self.state.find(id.as_str())?;
        change.caller.check_own(Entry::Live(&self.state, app))?;
        let (by, gangs): (_, Vec<_>) = (change.caller.token.user.as_str().into(), app.stage_gangs().cloned().collect());
        let is_held_for_owner = app.held_by_other().is_some();
        let mut signals = Vec::new();
        let action = match &change.action {
            _ if app.state.has_ended() => return change.when_ended(id).map(|()| None),
            Action::Kill(_) if app.killed_by.is_some() => return Ok(None),
            _ if app.killed_by.is_some() => return Err(change.refusal(id, "it is being killed")),
            Action::Kill(_) => {
                self.apply(Event::Kill { app: id.clone(), by });
                KILLED.into()
            }
            Action::KillTasks(kill) => {
                let (stage, tasks) = tasks_to_kill(app, kill).map_err(|problem| change.refusal(id, problem))?;
                let numbers =
                    tasks.text_within(TASKS_CHARS).unwrap_or_else(|| words::shortened(&kill.tasks, TASKS_CHARS));
                let noun = if tasks.len() == 1 { "task" } else { "tasks" };
                self.apply(Event::KillTasks { app: id.clone(), stage, tasks });
                format!(
                    "killed {noun} {numbers}{}",
                    kill.stage.as_ref().map(|name| format!(" of {name}")).unwrap_or_default()
                )
            }
            // The owner's own hold must not take the place of an administrator's.
            Action::Hold(_) if is_held_for_owner || app.held_by.as_ref() == Some(&by) => {
                return self.pass_on_to_gangs(change, &gangs);
            }
            Action::Hold(_) => {
                self.apply(Event::Held(id.clone(), Some(by)));
                HELD.into()
            }
            Action::Release(_) if is_held_for_owner && !change.caller.is_admin() => {
                return Err(Rejection::HeldByAdministrator(
                    id.to_string(),
                    app.held_by.as_deref().unwrap_or_default().into(),
                ));
            }
            Action::Release(_) if app.held_by.is_none() => return self.pass_on_to_gangs(change, &gangs),
            Action::Release(_) => {
                self.apply(Event::Held(id.clone(), None));
                "released it".into()
            }
            Action::Requeue(_) => {
                self.apply(Event::Requeue(id.clone()));
                "requeued it".into()
            }
            Action::Update(update) => self.update(change, id, update)?,
            Action::Signal(signal) => {
                signals = self.signals(app, *signal).map_err(|problem| change.refusal(id, problem))?;
                format!("sent it {}", signal_name(*signal))
            }
        };
        self.record_change(id, &change.caller, action.clone(), change.reason.clone());
        // The job has changed, even if an administrator holds one of its gangs.
        let _ = self.pass_on_to_gangs(change, &gangs);
        Ok(Some(Done { id: id.clone(), action, signals }))
    }

    fn update(&mut self, change: &Change, id: &AppId, update: &v1::Update) -> Result<String, Rejection> {
        let app = self.state.find(id.as_str())?;
        let mut submission = self.state.submission(app).into_owned();
        let limits_before = submission.time_limits_ms();
        let done = submission.update(update).map_err(|problem| change.refusal(id, problem))?;
        if let Some(priority) = update.priority {
            submission.is_priority_granted =
                change.caller.may_grant(priority) || (app.spec.is_priority_granted && priority <= app.spec.priority);
            let is_losing_grant = app.spec.is_priority_granted && !submission.is_priority_granted;
            if is_losing_grant && app.spec.priority > self.state.cluster.max_user_priority() {
                let problem = format!(
                    "an administrator gave it priority {}, and a higher one of yours would count for less; ask an administrator to raise it",
                    app.spec.priority
                );
                return Err(change.refusal(id, problem));
            }
        }
        submission
            .check_longer_limits(&limits_before, self.time_limits_for(&change.caller))
            .map_err(|problem| change.refusal(id, problem))?;
        if let Some(TimeLimit::TimeLimitMs(limit @ 1..)) = update.time_limit {
            let gangs = app.stage_gangs().filter_map(|gang| self.state.cluster.application(gang.number()));
            for app in gangs.chain([app]) {
                self.check_not_due(app, Duration::from_millis(limit)).map_err(|problem| change.refusal(id, problem))?;
            }
        }
        self.state.update(self.now, id, submission);
        self.state.extras.entry(id.number()).or_default().has_new_time_limit |= update.time_limit.is_some();
        Ok(done)
    }

    /// `--time-limit 1h` is easily written for `+1h`, and would end a long run at once.
    fn check_not_due(&self, app: &Application, limit: Duration) -> Result<(), String> {
        let Some(start) = app.running_since().filter(|_| app.job().is_none()) else { return Ok(()) };
        let is_shortened = app.spec.time_limit.is_none_or(|before| limit < before);
        let lead = Duration::from_millis(self.state.submission(app).lead_ms());
        let ran = self.now.wall.since(start);
        if is_shortened && ran >= limit.saturating_sub(lead) {
            let ran = words::duration(ran.as_secs() * 1000);
            return Err(format!(
                "it has run for {ran}, so that limit would stop it at once; write +TIME to add to its limit, or kill it"
            ));
        }
        Ok(())
    }

    /// A kill reaches them through the core, and a signal has been addressed to them already. Returns what was done to one.
    fn pass_on_to_gangs(&mut self, change: &Change, gangs: &[AppId]) -> Result<Option<Done>, Rejection> {
        let action = match change.action {
            Action::Kill(_) | Action::KillTasks(_) | Action::Signal(_) => return Ok(None),
            Action::Update(v1::Update { time_limit: None, priority: None, .. }) => return Ok(None),
            Action::Update(update) => Action::Update(v1::Update { max_running: None, ..update }),
            Action::Hold(_) | Action::Release(_) | Action::Requeue(_) => change.action.clone(),
        };
        let change = Change { action, ..change.clone() };
        let results: Vec<_> = gangs.iter().map(|gang| self.change(&change, gang)).collect();
        // One may have no limit to extend, where another stage has.
        let results = results.into_iter().filter(|result| !matches!(result, Err(Rejection::Unchangeable(..))));
        Ok(results.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next())
    }

    /// One for each executor that runs. A signal is not stored, so all of them must be within reach.
    fn signals(&self, app: &Application, signal: i32) -> Result<Vec<(WorkerId, v1::SignalOrder)>, String> {
        let (cluster, mut signals) = (&self.state.cluster, Vec::new());
        for app in app.stage_gangs().filter_map(|gang| cluster.application(gang.number())).chain([app]) {
            for (index, executor) in app.indexed_executors() {
                if executor.state != ExecutorState::Running || v1::Executor::from((index, executor)).is_service() {
                    continue;
                } else if cluster.worker(&executor.worker).is_none_or(|it| it.presence() != Presence::Connected) {
                    return Err(format!("its worker {} is not connected; try again when it is back", executor.worker));
                }
                let cluster_id = self.state.cluster_id_of(&ExecutorId { app: app.id.clone(), index }).into();
                let name = v1::ExecutorName { cluster_id, app_id: app.id.to_string(), index };
                signals.push((executor.worker.clone(), v1::SignalOrder { executor: Some(name), signal }));
            }
        }
        if signals.is_empty() { Err("nothing of it runs".into()) } else { Ok(signals) }
    }

    /// For after the commit.
    pub(super) fn announce(&self, caller: &Caller, Done { id, action, mut signals }: Done) {
        match action.strip_suffix(" it") {
            Some(verb) => tracing::info!("{caller} {verb} {id}"),
            None => tracing::info!("{caller} changed {id}: {}", allot_core::plain(&action)),
        }
        signals.sort_by(|(one, _), (other, _)| one.cmp(other));
        for batch in signals.chunk_by(|(one, _), (other, _)| one == other) {
            self.workers.send(&batch[0].0, batch.iter().map(|(_, order)| Message::Signal(order.clone())).collect());
        }
    }
}
