//! What each application is to run: as it was submitted or last updated.

mod blobs;
mod default_name;
mod gang_stage;
mod lines;
mod repeat;
mod rerun;
mod secrets;
mod spec;
mod stored;
mod table;
mod time_limits;
mod update;
mod wire;

pub(crate) use self::blobs::{Blob, BlobError, BlobSource, Blobs, Digest};
pub(crate) use self::rerun::Rerun;
pub(crate) use self::spec::{DrivenWork, JobWork, NewSubmission, Owner, Prerequisite, Submission, Work};
pub(crate) use self::table::SubmissionTable;
