//! The master's state as stored records, in both directions. `proto/allot/store/v1` describes the format.

use std::collections::BTreeMap;
use std::error::Error;

use allot_core::{AppState, Application, Event, Outcome, Policy, Presence, Timestamp};
use allot_proto::store::v1::{ApplicationRecord, ClusterRecord, WorkerRecord};
use allot_proto::v1;
use prost::Message;

use crate::state::{State, now};
use crate::store::{Change, StoreError};
use crate::submission::Submission;

const CLUSTER: &str = "cluster";
const WORKER: &str = "worker/";
const APP: &str = "app/";
const SUBMISSION: &str = "submission/";

pub(crate) fn header(state: &State) -> Change {
    (CLUSTER.into(), Some(state.header.encode_to_vec()))
}

/// The changes that bring the store up to date with the outcome.
pub(crate) fn changes(state: &mut State, outcome: &Outcome) -> Vec<Change> {
    let mut changes: Vec<_> = (!state.unstored.is_empty()).then(|| header(state)).into_iter().collect();
    for (id, worker) in outcome.workers.iter().filter_map(|id| Some((id, state.cluster.worker(id)?))) {
        let record = WorkerRecord {
            id: id.to_string(),
            host: worker.host().into(),
            inventory: Some(worker.ledger().inventory().into()),
            lost: worker.presence() == Presence::Lost,
            draining: worker.is_draining(),
        };
        changes.push((format!("{WORKER}{id}"), Some(record.encode_to_vec())));
    }
    for number in outcome.applications.iter().map(|id| id.number()) {
        let (app_key, submission_key) = (format!("{APP}{number}"), format!("{SUBMISSION}{number}"));
        let is_new = state.unstored.remove(&number);
        let (Some(app), Some(submission)) = (state.cluster.application(number), state.submissions.get_mut(&number))
        else {
            state.drop_submission(number);
            changes.extend([(app_key, None), (submission_key, None)]);
            continue;
        };
        // A job that did not finish can be run again.
        let is_spent = app.state == AppState::Finished || (app.state.has_ended() && app.job().is_none());
        if (is_spent && submission.forget_environment()) || is_new {
            changes.push((submission_key, Some(submission.wire.encode_to_vec())));
        }
        changes.push((app_key, Some(to_record(app).encode_to_vec())));
    }
    changes
}

fn to_record(app: &Application) -> ApplicationRecord {
    ApplicationRecord {
        id: app.id.to_string(),
        request: Some((&app.demand.request()).into()),
        progress: app.progress.as_deref().map(Into::into),
        driving: app.driving.as_deref().map(Into::into),
        on_worker_lost: v1::OnWorkerLost::from(app.on_worker_lost).into(),
        state: v1::ApplicationState::from(app.state).into(),
        kill_requested: app.kill_requested,
        executors: (0..).zip(&app.executors).map(Into::into).collect(),
        submitted_unix_ms: app.submitted_at.0,
        started_unix_ms: app.started_at.map(|time| time.0),
        ended_unix_ms: app.ended_at.map(|time| time.0),
        exit: app.exit.clone().map(Into::into),
    }
}

fn from_record(record: ApplicationRecord, submission: &Submission) -> Result<Application, allot_proto::Invalid> {
    Ok(Application {
        id: record.id.parse()?,
        on_worker_lost: record.on_worker_lost().into(),
        state: record.state().try_into()?,
        demand: submission.demand.clone(),
        retries: submission.terms().retries,
        progress: record.progress.map(TryInto::try_into).transpose()?.map(Box::new),
        driving: record.driving.map(TryInto::try_into).transpose()?.map(Box::new),
        kill_requested: record.kill_requested,
        executors: record.executors.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        submitted_at: Timestamp(record.submitted_unix_ms),
        started_at: record.started_unix_ms.map(Timestamp),
        ended_at: record.ended_unix_ms.map(Timestamp),
        exit: record.exit.map(Into::into),
    })
}

/// The state that the records describe. An empty store is a new cluster.
pub(crate) fn restore(records: Vec<(String, Vec<u8>)>, policy: Policy) -> Result<State, StoreError> {
    let records: BTreeMap<_, _> = records.into_iter().collect();
    let damaged = |key: &str, error: Box<dyn Error>| StoreError::Damaged(key.into(), error.to_string());
    let header = match records.get(CLUSTER) {
        Some(value) => ClusterRecord::decode(&**value).map_err(|error| damaged(CLUSTER, error.into()))?,
        None if records.is_empty() => {
            let cluster_id = format!("{:.12}", uuid::Uuid::new_v4().simple().to_string());
            ClusterRecord { cluster_id, ..ClusterRecord::default() }
        }
        None => return Err(damaged(CLUSTER, "it is missing".into())),
    };
    let mut state = State::new(header, policy);
    let under = |prefix| records.iter().filter(move |(key, _)| key.starts_with(prefix));
    for (key, value) in under(WORKER) {
        restore_worker(&mut state, value).map_err(|error| damaged(key, error))?;
    }
    for (key, value) in under(APP) {
        restore_application(&mut state, value, &records).map_err(|error| damaged(key, error))?;
    }
    Ok(state)
}

fn restore_worker(state: &mut State, value: &[u8]) -> Result<(), Box<dyn Error>> {
    let WorkerRecord { id, host, inventory, lost, draining } = WorkerRecord::decode(value)?;
    let id = id.parse()?;
    state.cluster.restore_worker(&id, host, inventory.unwrap_or_default().try_into()?, lost);
    state.cluster.apply(now(), Event::Draining(id, draining));
    Ok(())
}

fn restore_application(state: &mut State, value: &[u8], all: &BTreeMap<String, Vec<u8>>) -> Result<(), Box<dyn Error>> {
    let record = ApplicationRecord::decode(value)?;
    let number = record.id.parse::<allot_core::AppId>()?.number();
    if number >= state.header.next_app_number || state.submissions.contains_key(&number) {
        return Err("its number is out of sequence".into());
    }
    let submission = all.get(&format!("{SUBMISSION}{number}")).ok_or("its submission is missing")?;
    let submission = Submission::try_from(v1::SubmitRequest::decode(&**submission)?)?;
    state.cluster.restore_application(from_record(record, &submission)?)?;
    state.keep_submission(number, submission);
    Ok(())
}
