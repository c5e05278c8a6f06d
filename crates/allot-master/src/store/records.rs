//! The master's state as stored records, in both directions. `proto/allot/store/v1` describes the format.

use std::collections::BTreeSet;
use std::error::Error;

use allot_core::{AppState, Application, Event, ExecutorState, Outcome, Policy, Presence, Terms, Timestamp};
use allot_proto::store::v1::{
    ApplicationRecord, ClusterRecord, CordonRecord, IdentityRecord, Inheritance, TermRecord, TokenRecord, UsageRecord,
    WorkerRecord,
};
use allot_proto::v1;
use prost::Message;

use crate::state::{Origin, State};
use crate::store::{Change, Records, StoreError};
use crate::submissions::spec::Submission;

const CLUSTER: &str = "cluster";
const WORKER: &str = "worker/";
const IDENTITY: &str = "identity";
const TOKEN: &str = "token/";
const TERM: &str = "term/";
const APP: &str = "app/";
const SUBMISSION: &str = "submission/";
const USAGE: &str = "usage/";

const TERMS_KEPT: usize = 100;

fn header(state: &State) -> Change {
    (CLUSTER.into(), Some(state.header.encode_to_vec()))
}

pub(crate) fn identity(identity: &IdentityRecord) -> Change {
    (IDENTITY.into(), Some(identity.encode_to_vec()))
}

pub(crate) fn tokens<'a>(state: &'a State, names: &'a BTreeSet<String>) -> impl Iterator<Item = Change> + 'a {
    names.iter().map(|name| (format!("{TOKEN}{name}"), state.tokens.records.get(name).map(Message::encode_to_vec)))
}

/// The first commit of a new epoch.
pub(crate) fn begin_term(state: &mut State, now: Timestamp) -> Vec<Change> {
    state.header.epoch += 1;
    let first = (state.generation() + 1).max(now.0 * 1000);
    state.terms.push(TermRecord { epoch: state.header.epoch, first, last: first - 1 });
    let old: Vec<_> = state.terms.drain(..state.terms.len().saturating_sub(TERMS_KEPT)).collect();
    let old = old.iter().map(|term| (format!("{TERM}{}", term.epoch), None));
    old.chain([header(state), next_generation(state)]).collect()
}

/// The change that goes with every commit.
pub(crate) fn next_generation(state: &mut State) -> Change {
    let term = state.terms.last_mut().expect("a term has begun");
    term.last += 1;
    (format!("{TERM}{}", term.epoch), Some(term.encode_to_vec()))
}

/// The changes that bring the store up to date with the outcome.
pub(crate) fn changes(state: &mut State, outcome: &Outcome) -> Vec<Change> {
    let mut changes: Vec<_> = (!state.unstored.is_empty()).then(|| header(state)).into_iter().collect();
    for id in &outcome.workers {
        let Origin { seat, attempt, key_hash } = state.origins.get(id).cloned().unwrap_or_default();
        let record = state.cluster.worker(id).map(|worker| WorkerRecord {
            id: id.to_string(),
            host: worker.host().into(),
            inventory: Some(worker.ledger().inventory().into()),
            lost: worker.presence() == Presence::Lost,
            draining: worker.is_draining(),
            cordon: worker.cordon().map(Into::into),
            cordons: (worker.cordons().clone().into_iter())
                .map(|((resource, identity), reason)| CordonRecord { resource: resource.to_string(), identity, reason })
                .collect(),
            seat,
            attempt,
            key_hash,
        });
        changes.push((format!("{WORKER}{id}"), record.map(|record| record.encode_to_vec())));
    }
    for number in outcome.applications.iter().map(|id| id.number()) {
        let (app_key, submission_key) = (format!("{APP}{number}"), format!("{SUBMISSION}{number}"));
        let new = state.unstored.remove(&number);
        let Some(app) = state.cluster.application(number) else {
            state.drop_submission(number);
            changes.extend([(app_key, None), (submission_key, None)]);
            continue;
        };
        // A job that did not finish can be run again.
        let is_spent = app.state == AppState::Finished || (app.state.has_ended() && app.job().is_none());
        let has_changed = is_spent && state.submissions.forget_environment(number);
        if let Some(value) = if has_changed { state.submissions.encoded(number) } else { new } {
            changes.push((submission_key, Some(value)));
        }
        let inherited = state.inherited.get(&number).cloned().unwrap_or_default();
        changes.push((app_key, Some(to_record(app, inherited).encode_to_vec())));
    }
    for key in state.usage.add_forgotten(&outcome.forgotten) {
        changes.push((format!("{USAGE}{}/{}", key.0, key.1), state.usage.record(&key).map(|it| it.encode_to_vec())));
    }
    changes
}

fn to_record(app: &Application, inherited: Vec<Inheritance>) -> ApplicationRecord {
    ApplicationRecord {
        inherited,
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
    let Terms { user, priority, time_limit, retries, .. } = submission.terms();
    Ok(Application {
        user,
        priority,
        time_limit,
        id: record.id.parse()?,
        on_worker_lost: record.on_worker_lost().into(),
        state: record.state().try_into()?,
        demand: submission.demand.clone(),
        retries,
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

fn new_cluster_id() -> String {
    format!("{:.12}", uuid::Uuid::new_v4().simple().to_string())
}

/// Makes a backup's records fit to run on, whatever has happened since it was taken.
///
/// The cluster gets a new id, so that no executor's name is used twice and what was started since is left alone. The
/// executors on record keep their names. Those of jobs are stopped, since they may have heard orders that are not.
pub(crate) fn renew(mut records: Records, policy: Policy) -> Result<Records, StoreError> {
    let mut state = restore(records.clone(), policy)?;
    let cluster_id = std::mem::replace(&mut state.header.cluster_id, new_cluster_id());
    records.insert(CLUSTER.into(), state.header.encode_to_vec());
    for mut app in state.cluster.applications(0).filter(|app| !app.executors.is_empty()).cloned() {
        let mut inherited = state.inherited.get(&app.id.number()).cloned().unwrap_or_default();
        inherited.push(Inheritance { cluster_id: cluster_id.clone(), executors: app.executors.len() as u32 });
        if app.job().is_some() {
            app.executors.iter_mut().filter(|it| it.is_wanted()).for_each(|it| it.state = ExecutorState::Stopping);
        }
        records.insert(format!("{APP}{}", app.id.number()), to_record(&app, inherited).encode_to_vec());
    }
    Ok(records)
}

/// The state that the records describe. An empty store is a new cluster.
pub(crate) fn restore(mut records: Records, policy: Policy) -> Result<State, StoreError> {
    let damaged = |key: &str, error: Box<dyn Error>| StoreError::Damaged(key.into(), error.to_string());
    let header = match records.get(CLUSTER) {
        Some(value) => ClusterRecord::decode(&**value).map_err(|error| damaged(CLUSTER, error.into()))?,
        None if records.is_empty() => ClusterRecord { cluster_id: new_cluster_id(), ..ClusterRecord::default() },
        None => return Err(damaged(CLUSTER, "it is missing".into())),
    };
    let mut state = State::new(header, policy);
    // Each record is let go as it is read, or the whole store would be in memory twice.
    let [terms, tokens, usage, workers, apps] =
        [TERM, TOKEN, USAGE, WORKER, APP].map(|prefix| take_under(&mut records, prefix));
    for (key, value) in &terms {
        state.terms.push(TermRecord::decode(&**value).map_err(|error| damaged(key, error.into()))?);
    }
    state.terms.sort_by_key(|term| term.epoch);
    if let Some(value) = records.get(IDENTITY) {
        let record = IdentityRecord::decode(&**value).map_err(|error| damaged(IDENTITY, error.into()))?;
        state.tokens.identity = Some(record.try_into().map_err(|error: String| damaged(IDENTITY, error.into()))?);
    }
    for (key, value) in &tokens {
        let record = TokenRecord::decode(&**value).map_err(|error| damaged(key, error.into()))?;
        state.tokens.records.insert(key[TOKEN.len()..].into(), record);
    }
    for (key, value) in usage {
        let record = UsageRecord::decode(&*value).map_err(|error| damaged(&key, error.into()))?;
        state.usage.0.insert((record.day, record.user), record.device_ms);
    }
    for (key, value) in workers {
        restore_worker(&mut state, &value).map_err(|error| damaged(&key, error))?;
    }
    for (key, value) in apps {
        restore_application(&mut state, &value, &mut records).map_err(|error| damaged(&key, error))?;
    }
    Ok(state)
}

fn take_under(records: &mut Records, prefix: &str) -> Records {
    let mut taken = records.split_off(prefix);
    if let Some(next) = taken.keys().find(|key| !key.starts_with(prefix)).cloned() {
        records.append(&mut taken.split_off(&next));
    }
    taken
}

fn restore_worker(state: &mut State, value: &[u8]) -> Result<(), Box<dyn Error>> {
    let WorkerRecord { id, host, inventory, lost, draining, seat, attempt, cordon, cordons, key_hash } =
        WorkerRecord::decode(value)?;
    let id = id.parse()?;
    state.cluster.restore_worker(&id, host, inventory.unwrap_or_default().try_into()?, lost);
    state.origins.insert(id.clone(), Origin { seat, attempt, key_hash });
    let mut apply = |event| state.cluster.apply(Timestamp::default(), event);
    for CordonRecord { resource, identity, reason } in cordons {
        apply(Event::Cordoned(id.clone(), Some((resource.parse()?, identity)), Some(reason)));
    }
    if cordon.is_some() {
        apply(Event::Cordoned(id.clone(), None, cordon));
    }
    apply(Event::Draining(id, draining));
    Ok(())
}

fn restore_application(state: &mut State, value: &[u8], all: &mut Records) -> Result<(), Box<dyn Error>> {
    let record = ApplicationRecord::decode(value)?;
    let number = record.id.parse::<allot_core::AppId>()?.number();
    if number >= state.header.next_app_number || state.submissions.contains(number) {
        return Err("its number is out of sequence".into());
    }
    let submission = all.remove(&format!("{SUBMISSION}{number}")).ok_or("its submission is missing")?;
    let submission = Submission::try_from(v1::SubmitRequest::decode(&*submission)?)?;
    if !record.inherited.is_empty() {
        state.inherited.insert(number, record.inherited.clone());
    }
    state.cluster.restore_application(from_record(record, &submission)?)?;
    state.keep_submission(number, submission);
    Ok(())
}
