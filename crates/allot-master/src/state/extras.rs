//! What the master stores about a few applications, beside the core's record and the submission.

use allot_core::Application;
use allot_proto::store::v1::{ChangeRecord, Inheritance};

use crate::submissions::{BlobError, BlobSource, Submission};

const ENTRY_BYTES: usize = 200;
const CHANGES_KEPT: usize = 20;
/// The words for the changes whose reasons an explanation repeats.
pub(crate) const KILLED: &str = "killed it";
pub(crate) const HELD: &str = "held it";
/// This one is followed by what was preempted, and for whom.
pub(crate) const PREEMPTED: &str = "preempted";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Extras {
    /// One for each time that it has come through a backup.
    pub(crate) inherited: Vec<Inheritance>,
    /// For each failure on record of a job, the beginning of its line if it has one.
    pub(crate) failed_entries: Vec<Option<String>>,
    /// What users and the scheduler have done to it, oldest first.
    pub(crate) changes: Vec<ChangeRecord>,
    /// Whether a time limit differs from what its executors were launched with.
    pub(crate) has_new_time_limit: bool,
}

impl Extras {
    pub(crate) const NONE: &Self =
        &Self { inherited: Vec::new(), failed_entries: Vec::new(), changes: Vec::new(), has_new_time_limit: false };

    pub(crate) fn note_change(&mut self, change: ChangeRecord) {
        self.changes.drain(..(self.changes.len() + 1).saturating_sub(CHANGES_KEPT));
        self.changes.reserve_exact(1);
        self.changes.push(change);
    }

    /// The cluster id that the executor was placed under, if a restore has changed that since.
    pub(crate) fn inherited_id(&self, executor: u32) -> Option<&str> {
        self.inherited.iter().find(|it| executor < it.executors).map(|it| it.cluster_id.as_str())
    }

    /// Reads the lines of the failures that are new.
    pub(crate) fn note_failures(
        &mut self,
        app: &Application,
        submission: &Submission,
        source: &mut dyn BlobSource,
    ) -> Result<(), BlobError> {
        let Some(((_, progress), work)) = app.job().zip(submission.job()) else { return Ok(()) };
        for failure in progress.failures.iter().skip(self.failed_entries.len()) {
            let line = work.lines[failure.stage].read([failure.last.task], source)?.pop();
            let beginning = |line: Vec<u8>| String::from_utf8_lossy(&line[..line.len().min(ENTRY_BYTES)]).into();
            self.failed_entries.push(line.map(beginning));
        }
        Ok(())
    }
}
