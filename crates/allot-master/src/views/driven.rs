//! A driven application as clients see it, and as its driver does.

use std::collections::BTreeMap;

use allot_core::{Application, Cause, Driving, Executor, ExecutorState, Explanation, Presence};
use allot_proto::v1;

use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::submissions::DrivenWork;

/// These keep a response far below gRPC's limit.
const EXECUTORS_AT_ONCE: usize = 500;
const WAITS_AT_ONCE: usize = 50;
const WARNINGS_AT_ONCE: usize = 3;

pub(super) fn status(submitted: &DrivenWork, driving: &Driving) -> v1::DrivenStatus {
    v1::DrivenStatus {
        targets: driving.targets.iter().map(|(id, demand)| v1::ExecutorTarget::new(*id, demand)).collect(),
        max_cores: submitted.demand.max_cores,
        ui_url: submitted.ui_url.clone(),
        driver_app_id: submitted.driver_app_id.clone(),
    }
}

/// A driver that the cluster runs may be what its own executors wait for.
fn naming_its_driver(state: &State, app: &Application, mut why: Explanation) -> Explanation {
    if let Some(driver) = state.submissions.driver_of(app.id.number()).filter(|id| id.starts_with("app-")) {
        for line in &mut why.details {
            *line = line.replace(driver, "its own driver");
        }
    }
    why
}

/// What any application is doing. For a driver, that includes its executors.
pub(super) fn explain(state: &State, app: &Application) -> Explanation {
    let own = |app| naming_its_driver(state, app, state.cluster.explainer().explain(app));
    let mut why = own(app);
    if let Some(driven) = state.driven_by(app) {
        let Explanation { summary, details } = own(driven);
        why.details.push(format!("its executors are {}: {summary}", driven.id));
        why.details.extend(details.iter().map(|line| format!("  {line}")));
    }
    why
}

fn waits(state: &State, app: &Application) -> Vec<v1::ProfileWait> {
    let may_wait = state.submission(app).wait_for_workers;
    let wait = |(profile_id, why): (u32, Explanation)| {
        let demand = app.driving().and_then(|driving| driving.targets.get(&profile_id));
        let refusal = demand.and_then(|demand| state.cluster.check_profile(demand, may_wait).err());
        let is_hopeless = refusal.is_some();
        let why = refusal.map_or(why, |refusal| {
            let text = Rejection::from(refusal).with_way_out();
            let mut lines = text.lines().map(|line| line.trim().to_owned());
            Explanation { summary: lines.next().unwrap_or_default(), details: lines.collect() }
        });
        let together = demand.map_or(0, |demand| demand.together);
        v1::ProfileWait { profile_id, reason: Some(naming_its_driver(state, app, why).into()), is_hopeless, together }
    };
    state.cluster.explainer().waits(app).into_iter().take(WAITS_AT_ONCE).map(wait).collect()
}

/// What one stream has been told of an application's executors.
pub(crate) struct Reported {
    /// Those that had not ended, as they were.
    live: BTreeMap<u32, (ExecutorState, Option<Cause>)>,
    /// The first that it has not heard of.
    next: u32,
}

impl Reported {
    pub(crate) fn from_index(next: u32) -> Self {
        Self { live: BTreeMap::new(), next }
    }

    /// What is new, and whether that is all of it.
    pub(crate) fn news(&mut self, entry: Entry<'_>) -> (v1::DriveResponse, bool) {
        let app = entry.app();
        let executor = |index: u32| &app.executors[index as usize];
        let status = |executor: &Executor| (executor.state.clone(), executor.cause);
        let changed = self.live.iter().filter(|(index, was)| status(executor(**index)) != **was);
        let changed = changed.map(|(index, _)| *index).chain(self.next..app.executors.len() as u32);
        let changed: Vec<_> = changed.take(EXECUTORS_AT_ONCE).collect();
        for &index in &changed {
            match executor(index).state {
                ExecutorState::Ended(_) => self.live.remove(&index),
                _ => self.live.insert(index, status(executor(index))),
            };
            self.next = self.next.max(index + 1);
        }
        let is_whole = changed.len() < EXECUTORS_AT_ONCE;
        let news = v1::DriveResponse {
            executors: changed.into_iter().map(|index| (index, executor(index)).into()).collect(),
            exit: app.exit.clone().filter(|_| is_whole).map(Into::into),
            is_ending: app.driving().is_some_and(|driving| driving.ending.is_some()),
            ..Default::default()
        };
        let state = match entry {
            Entry::Live(state, _) => state,
            Entry::Archived(it) => {
                return (v1::DriveResponse { reason: Some(it.reason.clone().into()), ..news }, is_whole);
            }
        };
        let is_away = |index: &u32| {
            state.cluster.worker(&executor(*index).worker).is_none_or(|it| it.presence() != Presence::Connected)
        };
        let response = v1::DriveResponse {
            reason: Some(state.cluster.explainer().explain(app).into()),
            waits: waits(state, app),
            warnings: state.cluster.explainer().stranded_by(app).into_iter().take(WARNINGS_AT_ONCE).collect(),
            out_of_touch: self.live.keys().copied().filter(is_away).collect(),
            ..news
        };
        (response, is_whole)
    }
}
