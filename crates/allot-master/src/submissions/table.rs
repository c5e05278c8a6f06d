//! The submission of every application in the engine, kept small enough for a queue of 100,000, and which blobs they need.
//!
//! Decoded, a command takes several times as much memory. So a plain command is *packed*: it is kept encoded.

use std::borrow::Cow;
use std::collections::HashSet;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::blobs::{Blob, Blobs, Digest};
use super::secrets::Secrets;
use super::spec::{Submission, Work};
use crate::snapshots::{Pins, folder_of};

enum Form {
    Whole(Box<Submission>),
    Packed(Box<[u8]>),
}

struct Entry {
    form: Form,
    needs_blobs: bool,
}

/// By application number.
#[derive(Default)]
pub(crate) struct SubmissionTable {
    entries: BTreeMap<u64, Entry>,
    /// How often each blob is named by those who need it.
    blob_uses: HashMap<Digest, u32>,
    /// The blobs to write at the next commit, or with no content to delete.
    blob_changes: BTreeMap<Digest, Option<Blob>>,
    /// By user and idempotency key.
    by_key: HashMap<Box<str>, u64>,
    /// The latest driven application of each driver that the cluster runs itself.
    by_driver: HashMap<String, u64>,
    /// How many name each snapshot, by the folder of its user and its id.
    snapshot_uses: HashMap<String, HashMap<String, u32>>,
}

impl Submission {
    /// Its user and its idempotency key as one text, if it has a key.
    pub(crate) fn key(&self) -> Option<Box<str>> {
        let (user, key) = (&self.owner.user, &self.idempotency_key);
        (!key.is_empty()).then(|| format!("{} {user}{key}", user.len()).into())
    }
}

impl Form {
    /// `encode` gives the submission as it is stored.
    fn of(submission: Submission, encode: impl FnOnce(Submission) -> Box<[u8]>) -> Self {
        let packs = matches!(submission.work, Work::Command(_) | Work::Gang { .. }) && !submission.is_never_rerun();
        if packs { Self::Packed(encode(submission)) } else { Self::Whole(submission.into()) }
    }

    fn submission(&self) -> Cow<'_, Submission> {
        match self {
            Self::Whole(submission) => Cow::Borrowed(submission),
            Self::Packed(encoded) => Cow::Owned(Submission::decode(encoded).expect("it was encoded here")),
        }
    }
}

impl SubmissionTable {
    pub(crate) fn contains(&self, number: u64) -> bool {
        self.entries.contains_key(&number)
    }

    /// `encoded` is the submission as it is stored. `new_blobs` has those of its blobs that may not be in the store.
    pub(crate) fn insert(&mut self, number: u64, submission: Submission, encoded: &[u8], new_blobs: Blobs) {
        if let Some(key) = submission.key() {
            self.by_key.insert(key, number);
        }
        if let Some(driver) = submission.driver() {
            let latest = self.by_driver.entry(driver.into()).or_default();
            *latest = number.max(*latest);
        }
        if let Some(snapshot) = submission.snapshot() {
            *self
                .snapshot_uses
                .entry(folder_of(&submission.owner.user))
                .or_default()
                .entry(snapshot.id.clone())
                .or_default() += 1;
        }
        for (digest, blob) in new_blobs.0 {
            if !self.needs_blob(&digest) {
                self.blob_changes.insert(digest, Some(blob));
            }
        }
        for digest in submission.digests() {
            *self.blob_uses.entry(*digest).or_default() += 1;
        }
        self.entries.insert(number, Entry { form: Form::of(submission, |_| encoded.into()), needs_blobs: true });
    }

    /// Nothing will be started from it any more.
    pub(crate) fn release_blobs(&mut self, number: u64) {
        let Some(entry) = self.entries.get_mut(&number).filter(|entry| entry.needs_blobs) else { return };
        let submission = entry.form.submission().into_owned();
        for digest in submission.digests() {
            let uses = self.blob_uses.get_mut(digest).expect("it was counted");
            *uses -= 1;
            if *uses == 0 {
                self.blob_uses.remove(digest);
                self.blob_changes.insert(*digest, None);
            }
        }
        let submission = Submission { secrets: Secrets::default(), ..submission };
        *entry = Entry { form: Form::of(submission, |it| it.encode().into()), needs_blobs: false };
    }

    pub(crate) fn remove(&mut self, number: u64) {
        self.release_blobs(number);
        let Some(entry) = self.entries.remove(&number) else { return };
        let submission = entry.form.submission();
        if let Some(key) = submission.key() {
            self.by_key.remove(&key);
        }
        if let Some(snapshot) = submission.snapshot()
            && let Some(uses) = self.snapshot_uses.get_mut(&folder_of(&submission.owner.user))
            && let Some(rest @ 1..) = uses.remove(&snapshot.id).map(|count| count - 1)
        {
            uses.insert(snapshot.id.clone(), rest);
        }
        if let Some(driver) = submission.driver().filter(|driver| self.by_driver.get(*driver) == Some(&number)) {
            self.by_driver.remove(driver);
        }
    }

    /// For an update, which leaves its key and its blobs as they are.
    pub(crate) fn replace(&mut self, number: u64, submission: Submission, encoded: &[u8]) {
        self.entries.get_mut(&number).expect("every application has one").form =
            Form::of(submission, |_| encoded.into());
    }

    pub(crate) fn get(&self, number: u64) -> Option<Cow<'_, Submission>> {
        Some(self.entries.get(&number)?.form.submission())
    }

    /// In its stored form.
    pub(crate) fn encoded(&self, number: u64) -> Option<Vec<u8>> {
        Some(match &self.entries.get(&number)?.form {
            Form::Whole(submission) => submission.clone().encode(),
            Form::Packed(encoded) => encoded.to_vec(),
        })
    }

    /// The snapshots in this folder that are needed.
    pub(crate) fn snapshots_in(&self, folder: &str) -> HashSet<String> {
        self.snapshot_uses.get(folder).into_iter().flat_map(HashMap::keys).cloned().collect()
    }

    pub(crate) fn snapshot_pins(&self) -> Pins {
        self.snapshot_uses.keys().map(|folder| (folder.clone(), self.snapshots_in(folder))).collect()
    }

    pub(crate) fn needs_blob(&self, digest: &Digest) -> bool {
        self.blob_uses.contains_key(digest)
    }

    /// Compares what is needed with what has just been found in the store. Fails with a blob that is missing.
    pub(crate) fn check_blobs(&mut self, stored: &BTreeSet<Digest>) -> Result<(), Digest> {
        self.blob_changes.retain(|_, blob| blob.is_some());
        let is_missing = |digest: &&Digest| !stored.contains(digest) && !self.blob_changes.contains_key(digest);
        if let Some(digest) = self.blob_uses.keys().find(is_missing) {
            return Err(*digest);
        }
        let unused = stored.iter().filter(|digest| !self.blob_uses.contains_key(digest));
        self.blob_changes.extend(unused.map(|digest| (*digest, None)));
        Ok(())
    }

    pub(crate) fn unstored_blobs(&self) -> Blobs {
        Blobs(self.blob_changes.iter().filter_map(|(digest, blob)| Some((*digest, blob.clone()?))).collect())
    }

    pub(crate) fn take_blob_changes(&mut self) -> BTreeMap<Digest, Option<Blob>> {
        std::mem::take(&mut self.blob_changes)
    }

    /// The application that the same user has submitted with the same idempotency key.
    pub(crate) fn with_key_of(&self, submission: &Submission) -> Option<u64> {
        self.by_key.get(&submission.key()?).copied()
    }

    /// The latest application whose executors this one drives.
    pub(crate) fn driven_by(&self, driver_app_id: &str) -> Option<u64> {
        self.by_driver.get(driver_app_id).copied()
    }

    /// Answers questions that concern no plain command, without unpacking one.
    fn unless_packed(&self, number: u64) -> Option<&Submission> {
        if let Form::Whole(submission) = &self.entries.get(&number)?.form { Some(submission) } else { None }
    }

    /// The application that runs its driver, if it is driven and the cluster does.
    pub(crate) fn driver_of(&self, number: u64) -> Option<&str> {
        self.unless_packed(number)?.driver()
    }

    pub(crate) fn is_never_rerun(&self, number: u64) -> bool {
        self.unless_packed(number).is_some_and(Submission::is_never_rerun)
    }

    pub(crate) fn is_spark_driver(&self, number: u64) -> bool {
        self.unless_packed(number).is_some_and(Submission::is_spark_driver)
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::v1;

    use super::*;
    use crate::submissions::NewSubmission;

    fn insert(table: &mut SubmissionTable, number: u64, seed: &str) {
        let command =
            v1::Command { argv: vec!["x".into()], env: [("SEED".into(), seed.into())].into(), ..Default::default() };
        let request = v1::SubmitRequest { command: Some(command), ..Default::default() };
        let NewSubmission { submission, blobs } = request.try_into().unwrap();
        table.insert(number, submission.clone(), &submission.encode(), blobs);
    }

    /// How many blobs the next commit would write, and how many it would delete.
    fn commit(table: &mut SubmissionTable) -> (usize, usize) {
        let changes = table.take_blob_changes();
        let written = changes.values().flatten().count();
        (written, changes.len() - written)
    }

    #[test]
    fn an_environment_is_stored_once_for_as_long_as_any_command_needs_it() {
        let mut table = SubmissionTable::default();
        insert(&mut table, 0, "a");
        assert_eq!(commit(&mut table), (1, 0));
        insert(&mut table, 1, "a");
        table.release_blobs(0);
        table.remove(0);
        assert_eq!(commit(&mut table), (0, 0));
        table.release_blobs(1);
        assert_eq!(commit(&mut table), (0, 1));
    }

    #[test]
    fn an_environment_that_is_released_and_needed_again_within_a_commit_is_not_deleted() {
        let mut table = SubmissionTable::default();
        insert(&mut table, 0, "a");
        commit(&mut table);
        table.release_blobs(0);
        insert(&mut table, 1, "a");
        assert_eq!(commit(&mut table), (1, 0));
    }
}
