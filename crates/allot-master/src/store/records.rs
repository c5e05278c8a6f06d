//! The master's state as stored records, in both directions. `proto/allot/store/v1` describes the format.

mod application;
pub(crate) mod archived;
mod attempt;
mod convert;
mod driven;
mod executor;
mod job_progress;
mod parts;
mod resources;
mod revision_0;
mod teams;
mod token;
mod usage;
mod worker;

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{AppId, Application, Cause, ExecutorState, Outcome, Policy, Timestamp};
use allot_proto::store::v1::{
    ApplicationRecord, ClusterRecord, IdentityRecord, Inheritance, PartRecord, TermRecord, UsageRecord,
};
use allot_proto::v1::SubmitRequest;
use prost::Message;

use self::convert::{Damage, Stored};
use self::parts::{PART, StoredParts};
use super::{BLOB, Change, Records, StoreError, apply, blobs};
use crate::state::State;
use crate::state::extras::Extras;
use crate::state::tokens::IssuedToken;
use crate::submissions::{Blobs, Digest, NewSubmission, Submission};

const CLUSTER: &str = "cluster";
const WORKER: &str = "worker/";
const IDENTITY: &str = "identity";
const TOKEN: &str = "token/";
const TERM: &str = "term/";
const APP: &str = "app/";
const SUBMISSION: &str = "submission/";
const USAGE: &str = "usage/";
const TEAM: &str = "team/";
const PAST_USE: &str = "past-use/";
const CLAIM: &str = "claim/";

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

fn put_or_delete<T: Stored<Record: Message>>(key: String, value: Option<&T>) -> Change {
    (key, value.map(|value| value.to_record().encode_to_vec()))
}

fn whole_application(app: &Application, extras: &Extras) -> impl Iterator<Item = Change> {
    let main = (format!("{APP}{}", app.id.number()), Some(parts::main_record(app, extras).encode_to_vec()));
    parts::write_all(app, extras).chain([main])
}

/// Knows enough of what the store has to write only what has changed.
#[derive(Default)]
pub(crate) struct Recorder {
    /// By application number, for those that have parts.
    parts: BTreeMap<u64, StoredParts>,
    /// What turns the records of an earlier release into the present ones.
    migration: Vec<Change>,
}

impl Recorder {
    pub(crate) fn is_migrating(&self) -> bool {
        !self.migration.is_empty()
    }

    /// The changes that bring the store up to date with the outcome.
    pub(crate) fn changes(&mut self, state: &mut State, outcome: &Outcome) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.migration);
        if std::mem::take(&mut state.uncommitted.has_header) {
            changes.push(header(state));
        }
        for id in &outcome.workers {
            changes.push((format!("{WORKER}{id}"), worker::to_record(state, id).map(|record| record.encode_to_vec())));
        }
        state.uncommitted.submitted_bytes = 0;
        let submissions = std::mem::take(&mut state.uncommitted.submissions).into_iter();
        changes.extend(submissions.map(|(number, encoded)| (format!("{SUBMISSION}{number}"), Some(encoded))));
        for number in outcome.applications.iter().map(|id| id.number()) {
            let Some(app) = state.cluster.application(number) else { continue };
            let (extras, failed_tasks) = (state.extras_of(number), outcome.failed_tasks.get(&number));
            changes.push((format!("{APP}{number}"), Some(parts::main_record(app, extras).encode_to_vec())));
            changes.extend(self.update_parts(app, extras, failed_tasks.map_or(&[], Vec::as_slice)));
            if state.is_spent(app) {
                state.submissions.release_blobs(number);
            }
        }
        for app in &outcome.forgotten {
            let number = app.id.number();
            self.parts.remove(&number);
            state.forget_application(number);
            changes.extend([APP, SUBMISSION].map(|prefix| (format!("{prefix}{number}"), None)));
            changes.extend(parts::delete_all(app));
        }
        for key in state.usage.add_forgotten(outcome.forgotten.iter().chain(&outcome.dropped_attempts)) {
            let record = state.usage.0.get(&key).map(|day| usage::to_record(key.clone(), day).encode_to_vec());
            changes.push((format!("{USAGE}{}/{}", key.0, key.1), record));
        }
        for name in std::mem::take(&mut state.uncommitted.teams) {
            changes.push(put_or_delete(format!("{TEAM}{name}"), state.teams.get(&name)));
        }
        for user in &outcome.past_use {
            changes.push(put_or_delete(format!("{PAST_USE}{user}"), state.cluster.past_use(user).as_ref()));
        }
        for id in &outcome.claims {
            changes.push(put_or_delete(format!("{CLAIM}{id}"), state.cluster.stored_claim(id)));
        }
        let blobs = state.submissions.take_blob_changes().into_iter();
        changes.extend(blobs.map(|(digest, blob)| (blobs::key(&digest), blob.map(|blob| blob.to_vec()))));
        changes
    }

    fn update_parts(&mut self, app: &Application, extras: &Extras, failed_tasks: &[(usize, u32)]) -> Vec<Change> {
        let mut stored = self.parts.remove(&app.id.number()).unwrap_or_default();
        let changes = stored.update(app, extras, failed_tasks);
        if stored != StoredParts::default() {
            self.parts.insert(app.id.number(), stored);
        }
        changes
    }
}

fn new_cluster_id() -> String {
    format!("{:.12}", uuid::Uuid::new_v4().simple().to_string())
}

/// Makes a backup's records fit to run on, whatever has happened since it was taken.
///
/// The cluster gets a new id, so that no executor's name is used twice and what was started since is left alone. The
/// executors on record keep their names. Those of jobs are stopped, since they may have heard orders that are not.
pub(crate) fn renew(mut records: Records, policy: Policy) -> Result<(Records, State), StoreError> {
    let (mut state, mut recorder) = restore(records.clone(), policy)?;
    apply(&mut records, recorder.changes(&mut state, &Outcome::default()));
    let cluster_id = std::mem::replace(&mut state.header.cluster_id, new_cluster_id());
    records.insert(CLUSTER.into(), state.header.encode_to_vec());
    for mut app in state.cluster.applications(0).filter(|app| !app.executors.is_empty()).cloned() {
        let mut extras = state.extras_of(app.id.number()).clone();
        extras.inherited.push(Inheritance { cluster_id: cluster_id.clone(), executors: app.executor_count() });
        if app.job().is_some() {
            for executor in app.executors.iter_mut().filter(|executor| executor.is_wanted()) {
                (executor.state, executor.cause) = (ExecutorState::Stopping, Some(Cause::Requeued));
            }
        }
        apply(&mut records, whole_application(&app, &extras));
    }
    Ok((records, state))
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
pub(crate) fn restore(mut records: Records, policy: Policy) -> Result<(State, Recorder), StoreError> {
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
        state.usage.0.extend([usage::from_record(record)?]);
        Ok(())
    })?;
    read_each(take_under(&mut records, TEAM), |key, record| {
        state.teams.insert(key[TEAM.len()..].into(), Stored::from_record(record)?);
        Ok(())
    })?;

    read_each(take_under(&mut records, WORKER), |_, record| worker::restore(&mut state, record))?;
    state.cluster.set_teams(state.cluster.now(), &state.teams);
    let mut parts = BTreeMap::<u64, Vec<PartRecord>>::new();
    read_each(take_under(&mut records, PART), |key, part| {
        parts.entry(key[PART.len()..].split('/').next().unwrap_or_default().parse()?).or_default().push(part);
        Ok(())
    })?;
    let mut recorder = Recorder::default();
    read_each(take_under(&mut records, APP), |_, record: ApplicationRecord| {
        let number = record.id.parse::<AppId>()?.number();
        if number >= state.header.next_app_number || state.submissions.contains(number) {
            return Err("its number is out of sequence".into());
        }
        let submission = records.remove(&format!("{SUBMISSION}{number}")).ok_or("its submission is missing")?;
        recorder.restore_application(&mut state, record, parts.remove(&number).unwrap_or_default(), submission)
    })?;
    if state.header.dropped_before_history.is_none() {
        state.header.dropped_before_history = Some(state.moved_to_history());
        state.uncommitted.has_header = true;
    }
    read_each(take_under(&mut records, CLAIM), |key, record| {
        state.cluster.restore_claim(&key[CLAIM.len()..].parse()?, Stored::from_record(record)?);
        Ok(())
    })?;
    read_each(take_under(&mut records, PAST_USE), |key, record| {
        state.cluster.restore_past_use(key[PAST_USE.len()..].into(), Stored::from_record(record)?);
        Ok(())
    })?;
    let digest = |key: String| Digest::from_bytes(&hex::decode(&key[BLOB.len()..]).ok()?);
    let blobs = take_under(&mut records, BLOB).into_keys().filter_map(digest).collect();
    let missing = |digest| StoreError::Damaged(blobs::key(&digest), "it is missing".into());
    state.submissions.check_blobs(&blobs).map_err(missing)?;
    Ok((state, recorder))
}

pub(crate) fn take_under(records: &mut Records, prefix: &str) -> Records {
    let mut taken = records.split_off(prefix);
    if let Some(next) = taken.keys().find(|key| !key.starts_with(prefix)).cloned() {
        records.append(&mut taken.split_off(&next));
    }
    taken
}

impl Recorder {
    fn restore_application(
        &mut self,
        state: &mut State,
        mut record: ApplicationRecord,
        parts: Vec<PartRecord>,
        mut encoded: Vec<u8>,
    ) -> Result<(), Damage> {
        let is_old = record.revision == 0;
        let NewSubmission { mut submission, mut blobs } = if is_old {
            SubmitRequest::decode(&*encoded)?.try_into()?
        } else {
            parts::join(&mut record, parts)?;
            NewSubmission { submission: Submission::decode(&encoded)?, blobs: Blobs::default() }
        };
        let (app, mut extras) = application::from_record(record, &submission)?;
        let number = app.id.number();
        state.cluster.restore_application(app)?;
        let app = state.cluster.application(number).expect("it was just restored");
        if is_old {
            if app.state.has_ended() && app.job().is_none() {
                // The release that wrote it had dropped them, which is not the same as having none.
                (submission.secrets, blobs) = Default::default();
            }
            extras.failed_entries.clear();
            extras.note_failures(app, &submission, &mut blobs)?;
            encoded = submission.clone().encode();
            self.migration.push((format!("{SUBMISSION}{number}"), Some(encoded.clone())));
            self.migration.extend(whole_application(app, &extras));
        }
        self.update_parts(app, &extras, &[]);
        state.submissions.insert(number, submission, &encoded, blobs);
        if state.is_spent(app) {
            state.submissions.release_blobs(number);
        }
        if extras != *Extras::NONE {
            state.extras.insert(number, extras);
        }
        Ok(())
    }
}
