//! What each application is to run: the part of it that never changes.

mod blobs;
mod lines;
mod repeat;
mod rerun;
mod secrets;
mod spec;
mod stored;
mod table;
mod wire;

pub(crate) use self::blobs::{Blob, BlobError, BlobSource, Blobs, Digest};
pub(crate) use self::spec::{DrivenWork, JobWork, NewSubmission, Owner, Submission, Work};
pub(crate) use self::table::SubmissionTable;
