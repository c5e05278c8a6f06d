//! The master's state as stored records, in both directions. `proto/allot/store/v1` describes the format.

mod application;
mod attempt;
mod convert;
mod driven;
mod executor;
mod job_progress;
mod resources;
mod revision_0;
mod token;
mod worker;

use std::collections::BTreeSet;

use allot_core::{AppId, AppState, Cause, ExecutorState, Outcome, Policy, Timestamp};
use allot_proto::store::v1::{ApplicationRecord, ClusterRecord, IdentityRecord, Inheritance, TermRecord, UsageRecord};
use prost::Message;

use self::convert::{Damage, Stored};
use super::{Change, Records, StoreError};
use crate::state::State;
use crate::state::tokens::IssuedToken;
use crate::submissions::Submission;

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
    names.iter().map(|name| {
        (format!("{TOKEN}{name}"), state.tokens.records.get(name).map(|token| token.to_record().encode_to_vec()))
    })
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
    let mut changes = Vec::new();
    if std::mem::take(&mut state.uncommitted.has_header) {
        changes.push(header(state));
    }
    for id in &outcome.workers {
        changes.push((format!("{WORKER}{id}"), worker::to_record(state, id).map(|record| record.encode_to_vec())));
    }
    for number in outcome.applications.iter().map(|id| id.number()) {
        let (app_key, submission_key) = (format!("{APP}{number}"), format!("{SUBMISSION}{number}"));
        let new = state.uncommitted.submissions.remove(&number);
        let Some(app) = state.cluster.application(number) else {
            state.forget_application(number);
            changes.extend([(app_key, None), (submission_key, None)]);
            continue;
        };
        // A job that did not finish can be run again.
        let is_spent = app.state == AppState::Finished || (app.state.has_ended() && app.job().is_none());
        let submission = is_spent.then(|| state.submissions.forget_environment(number)).flatten().or(new);
        if submission.is_some() {
            changes.push((submission_key, submission));
        }
        let inherited = state.inherited.get(&number).cloned().unwrap_or_default();
        changes.push((app_key, Some(application::to_record(app, inherited).encode_to_vec())));
    }
    for key in state.usage.add_forgotten(&outcome.forgotten) {
        changes.push((format!("{USAGE}{}/{}", key.0, key.1), state.usage.record(&key).map(|it| it.encode_to_vec())));
    }
    changes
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
            for executor in app.executors.iter_mut().filter(|executor| executor.is_wanted()) {
                (executor.state, executor.cause) = (ExecutorState::Stopping, Some(Cause::Requeued));
            }
        }
        records.insert(format!("{APP}{}", app.id.number()), application::to_record(&app, inherited).encode_to_vec());
    }
    Ok(records)
}

/// Lets go of each record as it is read, or the whole store would be in memory twice.
fn read_each<M: Message + Default>(
    records: Records,
    mut read: impl FnMut(&str, M) -> Result<(), Damage>,
) -> Result<(), StoreError> {
    for (key, value) in records {
        let result = M::decode(&*value).map_err(Damage::from).and_then(|record| read(&key, record));
        result.map_err(|damage| StoreError::Damaged(key, damage.to_string()))?;
    }
    Ok(())
}

/// The state that the records describe. An empty store is a new cluster.
pub(crate) fn restore(mut records: Records, policy: Policy) -> Result<State, StoreError> {
    let damaged = |problem: String| StoreError::Damaged(CLUSTER.into(), problem);
    let header = match records.get(CLUSTER) {
        Some(value) => ClusterRecord::decode(&**value).map_err(|error| damaged(error.to_string()))?,
        None if records.is_empty() => ClusterRecord { cluster_id: new_cluster_id(), ..ClusterRecord::default() },
        None => return Err(damaged("it is missing".into())),
    };
    let mut state = State::new(header, policy);
    read_each(take_under(&mut records, TERM), |_, term: TermRecord| {
        state.terms.push(term);
        Ok(())
    })?;
    state.terms.sort_by_key(|term| term.epoch);
    read_each(take_under(&mut records, IDENTITY), |_, record: IdentityRecord| {
        state.tokens.identity = Some(record.try_into()?);
        Ok(())
    })?;
    read_each(take_under(&mut records, TOKEN), |key, record| {
        state.tokens.records.insert(key[TOKEN.len()..].into(), IssuedToken::from_record(record)?);
        Ok(())
    })?;
    read_each(take_under(&mut records, USAGE), |_, record: UsageRecord| {
        state.usage.0.insert((record.day, record.user), record.device_ms);
        Ok(())
    })?;
    read_each(take_under(&mut records, WORKER), |_, record| worker::restore(&mut state, record))?;
    read_each(take_under(&mut records, APP), |_, record| restore_application(&mut state, record, &mut records))?;
    Ok(state)
}

fn take_under(records: &mut Records, prefix: &str) -> Records {
    let mut taken = records.split_off(prefix);
    if let Some(next) = taken.keys().find(|key| !key.starts_with(prefix)).cloned() {
        records.append(&mut taken.split_off(&next));
    }
    taken
}

fn restore_application(state: &mut State, record: ApplicationRecord, rest: &mut Records) -> Result<(), Damage> {
    let number = record.id.parse::<AppId>()?.number();
    if number >= state.header.next_app_number || state.submissions.contains(number) {
        return Err("its number is out of sequence".into());
    }
    let submission = rest.remove(&format!("{SUBMISSION}{number}")).ok_or("its submission is missing")?;
    let submission = Submission::decode(&submission)?;
    if !record.inherited.is_empty() {
        state.inherited.insert(number, record.inherited.clone());
    }
    state.cluster.restore_application(application::from_record(record, &submission)?)?;
    state.submissions.insert(number, submission);
    Ok(())
}
