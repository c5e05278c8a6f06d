//! What users change after they have submitted work, and the promises that go with that.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{AppId, AppState, Application, TaskSet};
use allot_master::simulation::Leader;
use allot_proto::v1::change_request::Action;
use allot_proto::v1::{self, update::TimeLimit};
use fastrand::Rng;

use crate::world::{Verdict, World};

pub(crate) fn any_change(rng: &mut Rng) -> Action {
    let first = rng.u32(..20);
    match rng.u32(..7) {
        0 | 1 => Action::Hold(true),
        2 => Action::Release(true),
        3 => Action::Update(v1::Update { max_running: Some(rng.u32(1..6)), ..Default::default() }),
        4 => {
            let time_limit = rng.bool().then(|| TimeLimit::TimeLimitMs(rng.u64(1..9) * 86_400_000));
            Action::Update(v1::Update { priority: Some(rng.i32(-1..=1)), time_limit, max_running: None })
        }
        _ => Action::KillTasks(v1::KillTasks {
            tasks: format!("{first}-{}", first + rng.u32(..8)),
            stage: Some("s0".into()),
        }),
    }
}

/// What has been asked and acknowledged, for the judge.
#[derive(Default)]
pub(crate) struct Changes {
    /// The tasks of each application's first stage that someone has tried to kill.
    kill_requests: BTreeMap<String, TaskSet>,
    /// Those that a leader has had on record as killed.
    killed: BTreeMap<String, TaskSet>,
    /// Acknowledged holds that nobody has tried to end, each with how many executors had been placed by then.
    holds: BTreeMap<AppId, usize>,
    /// Acknowledged priorities that nobody has tried to change since.
    priorities: BTreeMap<AppId, i32>,
    /// What each acknowledged application follows, and whether that must finish.
    follows: BTreeMap<AppId, (AppId, bool)>,
    /// Each final state that a leader has had on record.
    endings: BTreeMap<AppId, AppState>,
    /// The applications that have failed for what they follow.
    pub(crate) failed_dependants: BTreeSet<String>,
}

impl Changes {
    pub(crate) fn may_stop(&self, app: &str, (stage, task): (u32, u32)) -> bool {
        stage == 0 && self.kill_requests.get(app).is_some_and(|tasks| tasks.contains(task))
    }

    pub(crate) fn is_killed(&self, app: &str, (stage, task): (u32, u32)) -> bool {
        stage == 0 && self.killed.get(app).is_some_and(|tasks| tasks.contains(task))
    }

    pub(crate) fn note_request(&mut self, app: &AppId, action: &Action) {
        match action {
            Action::KillTasks(kill) => {
                self.kill_requests.entry(app.to_string()).or_default().add(&kill.tasks.parse().expect("it is valid"))
            }
            Action::Release(_) => _ = self.holds.remove(app),
            Action::Update(_) => _ = self.priorities.remove(app),
            _ => {}
        }
    }

    /// The application is as the leader has just committed it.
    pub(crate) fn note_acknowledged(&mut self, app: &Application) {
        if app.held_by.is_some() {
            self.holds.entry(app.id.clone()).or_insert(app.executors.len());
        }
        self.priorities.insert(app.id.clone(), app.spec.priority);
    }

    pub(crate) fn note_dependency(&mut self, app: &AppId, earlier: AppId, needs_success: bool) {
        self.follows.insert(app.clone(), (earlier, needs_success));
    }

    pub(crate) fn note_ending(&mut self, app: &Application) {
        if app.state.has_ended() {
            self.endings.insert(app.id.clone(), app.state);
        }
    }

    /// Changes are kept, held work gets no executor, and a dependant follows what became of the work before it.
    pub(crate) fn check(&mut self, app: &Application) -> Verdict {
        let id = &app.id;
        if self.holds.get(id).is_some_and(|placed| app.held_by.is_none() || app.executors.len() > *placed) {
            return Err(format!("{id} was held, and is held no longer or has a new executor"));
        } else if self.priorities.get(id).is_some_and(|priority| *priority != app.spec.priority) {
            return Err(format!("the acknowledged priority of {id} is gone"));
        }
        if let Some((_, progress)) = app.job().filter(|(_, progress)| !progress.stages[0].killed.is_empty()) {
            let killed = progress.stages[0].killed.clone();
            if killed.iter().any(|task| !self.may_stop(id.as_str(), (0, task))) {
                return Err(format!("{id} has the killed tasks {killed}, which nobody asked for"));
            }
            self.killed.insert(id.to_string(), killed);
        }
        if app.state == AppState::Failed && !app.dependencies.is_empty() {
            self.failed_dependants.insert(id.to_string());
        }
        let Some((earlier, needs_success)) = self.follows.get(id) else { return Ok(()) };
        let is_met = self.endings.get(earlier).map(|state| *state == AppState::Finished || !needs_success);
        match (is_met, app.state) {
            (None | Some(false), _) if app.started_at.is_some() => {
                Err(format!("{id} has started, and {earlier} has not ended as it must"))
            }
            (Some(false), AppState::Waiting) => Err(format!("{id} still waits for {earlier}, which did not finish")),
            (None | Some(true), _) if self.failed_dependants.contains(id.as_str()) => {
                Err(format!("{id} has failed for {earlier} without cause"))
            }
            _ => Ok(()),
        }
    }
}

impl World {
    /// Returns the application's number if the engine has it.
    pub(crate) fn change(&mut self, leader: &mut Leader, app: &AppId, action: Action) -> Option<u64> {
        let gangs: Vec<_> = leader.cluster().application(app.number())?.stage_gangs().cloned().collect();
        for id in gangs.iter().chain([app]) {
            self.judge.changes.note_request(id, &action);
        }
        let kind = match action {
            Action::Hold(_) => "holds",
            Action::Release(_) => "releases",
            Action::KillTasks(_) => "kills of tasks",
            _ => "updates",
        };
        if leader.change(app, action) {
            self.count(kind);
        }
        Some(app.number())
    }
}
