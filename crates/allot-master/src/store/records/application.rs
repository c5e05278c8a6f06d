//! An application as it is stored: what changes. The rest comes from its submission.

use allot_core::{AppState, Application, Executor, OnWorkerLost, Timestamp};
use allot_proto::store::v1::{self as stored, ApplicationRecord, Inheritance};

use super::convert::{Damage, Stored, list, optional};
use crate::submissions::Submission;

pub(super) fn to_record(app: &Application, inherited: Vec<Inheritance>) -> ApplicationRecord {
    let on_worker_lost = match app.on_worker_lost {
        OnWorkerLost::Rerun => stored::OnWorkerLost::Rerun,
        OnWorkerLost::Wait => stored::OnWorkerLost::Wait,
        OnWorkerLost::Fail => stored::OnWorkerLost::Fail,
    };
    let state = match app.state {
        AppState::Waiting => stored::ApplicationState::Waiting,
        AppState::Running => stored::ApplicationState::Running,
        AppState::Finished => stored::ApplicationState::Finished,
        AppState::Failed => stored::ApplicationState::Failed,
        AppState::Killed => stored::ApplicationState::Killed,
    };
    ApplicationRecord {
        id: app.id.to_string(),
        on_worker_lost: on_worker_lost.into(),
        state: state.into(),
        kill_requested: app.kill_requested,
        executors: app.executors.iter().map(Stored::to_record).collect(),
        submitted_unix_ms: app.submitted_at.0,
        started_unix_ms: app.started_at.map(|time| time.0),
        ended_unix_ms: app.ended_at.map(|time| time.0),
        exit: app.exit.as_ref().map(Stored::to_record),
        progress: app.progress.as_deref().map(Stored::to_record),
        driving: app.driving.as_deref().map(Stored::to_record),
        inherited,
    }
}

pub(super) fn from_record(record: ApplicationRecord, submission: &Submission) -> Result<Application, Damage> {
    let on_worker_lost = match record.on_worker_lost.try_into()? {
        stored::OnWorkerLost::Unspecified => return Err("`on_worker_lost` is missing".into()),
        stored::OnWorkerLost::Rerun => OnWorkerLost::Rerun,
        stored::OnWorkerLost::Wait => OnWorkerLost::Wait,
        stored::OnWorkerLost::Fail => OnWorkerLost::Fail,
    };
    let state = match record.state.try_into()? {
        stored::ApplicationState::Unspecified => return Err("`state` is missing".into()),
        stored::ApplicationState::Waiting => AppState::Waiting,
        stored::ApplicationState::Running => AppState::Running,
        stored::ApplicationState::Finished => AppState::Finished,
        stored::ApplicationState::Failed => AppState::Failed,
        stored::ApplicationState::Killed => AppState::Killed,
    };
    let (demand, terms) = submission.for_core();
    Ok(Application {
        id: record.id.parse()?,
        demand,
        user: terms.user,
        priority: terms.priority,
        time_limit: terms.time_limit,
        retries: terms.retries,
        on_worker_lost,
        state,
        kill_requested: record.kill_requested,
        executors: list::<Executor, _>(record.executors)?,
        submitted_at: Timestamp(record.submitted_unix_ms),
        started_at: record.started_unix_ms.map(Timestamp),
        ended_at: record.ended_unix_ms.map(Timestamp),
        exit: optional(record.exit)?,
        progress: optional(record.progress)?.map(Box::new),
        driving: optional(record.driving)?.map(Box::new),
    })
}
