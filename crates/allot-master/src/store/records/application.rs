//! An application as it is stored: what changes. The rest comes from its submission.

use allot_core::DroppedAttempts;
use allot_core::{AppSpec, AppState, Application, Dependency, Executor, OnWorkerLost, Timestamp, Workload};
use allot_proto::store::v1::{self as stored, ApplicationRecord, GangRecord};

use super::convert::{Damage, Stored, list, optional, required};
use super::usage;
use super::{job_progress, revision_0};
use crate::state::extras::Extras;
use crate::submissions::Submission;

const REVISION: u32 = 1;

fn state_to_record(state: Option<AppState>) -> stored::ApplicationState {
    match state {
        None => stored::ApplicationState::Unspecified,
        Some(AppState::Waiting) => stored::ApplicationState::Waiting,
        Some(AppState::Running) => stored::ApplicationState::Running,
        Some(AppState::Finished) => stored::ApplicationState::Finished,
        Some(AppState::Failed) => stored::ApplicationState::Failed,
        Some(AppState::Killed) => stored::ApplicationState::Killed,
    }
}

fn state_from_record(state: stored::ApplicationState) -> Option<AppState> {
    match state {
        stored::ApplicationState::Unspecified => None,
        stored::ApplicationState::Waiting => Some(AppState::Waiting),
        stored::ApplicationState::Running => Some(AppState::Running),
        stored::ApplicationState::Finished => Some(AppState::Finished),
        stored::ApplicationState::Failed => Some(AppState::Failed),
        stored::ApplicationState::Killed => Some(AppState::Killed),
    }
}

impl Stored for Dependency {
    type Record = stored::DependencyRecord;

    fn to_record(&self) -> Self::Record {
        let ended_as = state_to_record(self.ended_as).into();
        stored::DependencyRecord { app_id: self.app.to_string(), needs_success: self.needs_success, ended_as }
    }

    fn from_record(record: Self::Record) -> Result<Self, Damage> {
        let ended_as = state_from_record(record.ended_as.try_into()?);
        Ok(Self { app: record.app_id.parse()?, needs_success: record.needs_success, ended_as })
    }
}

/// Its record without the executors and the progress of a job.
pub(super) fn outline(app: &Application, extras: &Extras) -> ApplicationRecord {
    let on_worker_lost = match app.spec.on_worker_lost {
        OnWorkerLost::Rerun => stored::OnWorkerLost::Rerun,
        OnWorkerLost::Wait => stored::OnWorkerLost::Wait,
        OnWorkerLost::Fail => stored::OnWorkerLost::Fail,
    };
    ApplicationRecord {
        id: app.id.to_string(),
        on_worker_lost: on_worker_lost.into(),
        state: state_to_record(Some(app.state)).into(),
        revision: REVISION,
        kill_requested: app.killed_by.is_some(),
        killed_by: app.killed_by.as_deref().unwrap_or_default().into(),
        executors: Vec::new(),
        executor_count: app.executor_count(),
        dropped_executors: app.first_index(),
        dropped_usage: app.dropped.as_ref().map(|dropped| usage::to_record(Default::default(), &dropped.consumption)),
        submitted_unix_ms: app.submitted_at.0,
        started_unix_ms: app.started_at.map(|time| time.0),
        ended_unix_ms: app.ended_at.map(|time| time.0),
        exit: app.exit.as_ref().map(Stored::to_record),
        gang: app.gang().map(|gang| GangRecord { attempt: Some(gang.attempt.to_record()), is_placed: gang.is_placed }),
        progress: None,
        driving: app.driving().map(Stored::to_record),
        inherited: extras.inherited.clone(),
        held_by: app.held_by.as_deref().map(Into::into),
        dependencies: app.dependencies.iter().map(Stored::to_record).collect(),
        changes: extras.changes.clone(),
        has_new_time_limit: extras.has_new_time_limit,
    }
}

pub(super) fn from_record(record: ApplicationRecord, submission: &Submission) -> Result<(Application, Extras), Damage> {
    let on_worker_lost = match record.on_worker_lost.try_into()? {
        stored::OnWorkerLost::Unspecified => return Err("`on_worker_lost` is missing".into()),
        stored::OnWorkerLost::Rerun => OnWorkerLost::Rerun,
        stored::OnWorkerLost::Wait => OnWorkerLost::Wait,
        stored::OnWorkerLost::Fail => OnWorkerLost::Fail,
    };
    let state = state_from_record(record.state.try_into()?).ok_or("`state` is missing")?;
    let spec = AppSpec { on_worker_lost, ..submission.app_spec(on_worker_lost) };
    let dismissals: Vec<_> = record.executors.iter().map(|executor| executor.dismissal()).collect();
    let dropped_usage = record.dropped_usage.map(usage::from_record).transpose()?;
    let dropped = dropped_usage
        .map(|(_, consumption)| DroppedAttempts { executors: record.dropped_executors, consumption }.into());
    let mut app = Application {
        state,
        dropped,
        killed_by: record.kill_requested.then(|| record.killed_by.into()),
        held_by: record.held_by.map(Into::into),
        dependencies: list::<Dependency, _>(record.dependencies)?,
        executors: list::<Executor, _>(record.executors)?,
        started_at: record.started_unix_ms.map(Timestamp),
        ended_at: record.ended_unix_ms.map(Timestamp),
        exit: optional(record.exit)?,
        ..Application::new(record.id.parse()?, spec, Timestamp(record.submitted_unix_ms))
    };
    let mut extras = Extras {
        inherited: record.inherited,
        changes: record.changes,
        has_new_time_limit: record.has_new_time_limit,
        ..Extras::default()
    };
    match &mut app.workload {
        Workload::Gang(_) if record.revision == 0 => {}
        Workload::Gang(gang) => {
            let GangRecord { attempt, is_placed } = record.gang.ok_or("`gang` is missing")?;
            (gang.attempt, gang.is_placed) = (required("attempt", attempt)?, is_placed);
        }
        Workload::Job(run) => {
            run.progress = job_progress::from_record(record.progress.ok_or("`progress` is missing")?, &mut extras)?
        }
        Workload::Driven(driving) => **driving = required("driving", record.driving)?,
    }
    if record.revision == 0 {
        revision_0::upgrade(&mut app, &dismissals);
    }
    Ok((app, extras))
}
