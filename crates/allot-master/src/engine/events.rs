//! The lines that the event script gets. They are made after the commit, and wait here so that the engine never does.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_core::{AppId, Exit, Milestone, Timestamp, WorkerId};
use allot_proto::v1;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::state::State;
use crate::views;

/// Further events are dropped, and counted.
const MOST_WAITING: usize = 20_000;

#[derive(Default)]
struct Backlog {
    lines: VecDeque<String>,
    dropped: u64,
}

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct EventQueue(Arc<(Mutex<Backlog>, Notify)>);

/// It has no arguments, variables or output, since the script may pass it on to a whole team.
fn of_application(state: &State, id: &AppId) -> Option<Value> {
    let app = state.cluster.application(id.number())?;
    let exit = app.exit.as_ref().map(|exit| match exit {
        Exit::Code(code) => json!({"code": code}),
        Exit::Signal(signal) => json!({"signal": signal}),
        other => json!({"error": other.to_string()}),
    });
    Some(json!({
        "id": id.as_str(),
        "name": state.submission(app).display_name(),
        "user": Some(&*app.spec.user).filter(|user| !user.is_empty()),
        "team": state.cluster.team_of(&app.spec.user).map(|team| &**team),
        "state": v1::ApplicationState::from(app.state).word(),
        "reason": views::explain(state, app).summary,
        "exit": exit,
        "submitted_unix_ms": app.submitted_at.0,
        "started_unix_ms": app.started_at.map(|time| time.0),
        "ended_unix_ms": app.ended_at.map(|time| time.0),
    }))
}

fn of_worker(state: &State, id: &WorkerId, mut more: Value) -> Value {
    more["worker"] = id.as_str().into();
    more["host"] = state.cluster.worker(id).map(|worker| worker.host()).into();
    more
}

fn describe(state: &State, milestone: &Milestone) -> Option<(&'static str, Value)> {
    Some(match milestone {
        Milestone::Placed(id, _) => ("application_started", of_application(state, id)?),
        Milestone::Ended(id, _) => ("application_ended", of_application(state, id)?),
        Milestone::Preempted(preemption) => {
            let mut event = of_application(state, &preemption.victim)?;
            let claimant = state.cluster.application(preemption.claimant.number())?;
            event["for_id"] = claimant.id.as_str().into();
            event["for_user"] = Some(&*claimant.spec.user).filter(|user| !user.is_empty()).into();
            event["grounds"] = preemption.grounds.word().into();
            ("application_preempted", event)
        }
        Milestone::Idle(id, time) => {
            let mut event = of_application(state, id)?;
            event["idle_ms"] = (time.as_millis() as u64).into();
            event["reason"] = state.cluster.explainer().idle_warning(state.cluster.application(id.number())?).into();
            ("application_idle", event)
        }
        Milestone::WorkerLost(id) => ("worker_lost", of_worker(state, id, json!({}))),
        Milestone::WorkerFaulty(id, reason) => ("worker_faulty", of_worker(state, id, json!({"reason": reason}))),
        Milestone::Paused { worker, app, reason } => {
            ("worker_paused", of_worker(state, worker, json!({"id": app.as_str(), "reason": reason})))
        }
        Milestone::DeviceLost(id, resource, address) => {
            ("device_lost", of_worker(state, id, json!({"resource": resource.as_str(), "address": address.as_str()})))
        }
        Milestone::DeviceFaulty { worker, resource, address, reason } => {
            let device = json!({"resource": resource.as_str(), "address": address.as_str(), "reason": reason});
            ("device_faulty", of_worker(state, worker, device))
        }
        Milestone::Launched(_) | Milestone::ExecutorFailed(_) | Milestone::TaskFailed | Milestone::IdleTimeout(..) => {
            return None;
        }
    })
}

impl EventQueue {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes over a milestone that is no event.
    pub(super) fn add(&self, state: &State, milestone: &Milestone, now: Timestamp) {
        let Some((name, mut event)) = describe(state, milestone) else { return };
        (event["event"], event["unix_ms"]) = (name.into(), now.0.into());
        let mut backlog = self.backlog();
        if backlog.lines.len() < MOST_WAITING {
            backlog.lines.push_back(format!("{event}\n"));
            self.0.1.notify_one();
        } else {
            backlog.dropped += 1;
        }
    }

    /// The next line, and how many events have been dropped since the last.
    pub(crate) async fn next(&self) -> (String, u64) {
        loop {
            let next = {
                let mut backlog = self.backlog();
                backlog.lines.pop_front().map(|line| (line, std::mem::take(&mut backlog.dropped)))
            };
            match next {
                Some(next) => return next,
                None => self.0.1.notified().await,
            }
        }
    }
}
