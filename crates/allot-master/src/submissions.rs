//! What each application is to run: the part of it that never changes.

mod repeat;
mod rerun;
mod spec;
mod table;
mod wire;

pub(crate) use self::spec::{DrivenWork, JobWork, Owner, Submission, Work};
pub(crate) use self::table::SubmissionTable;
