//! A mark on an executor's processes that needs no privilege and that they cannot wholly shed.
//!
//! Linux still keeps the limit on file locks, `ulimit -x`, and has not enforced it since 2.4. It is inherited through
//! everything, and anyone can read it. The soft limit is set to a huge number that stands for the executor, and the
//! hard limit to a finite one. A process can change the first, but only a privileged one can make the second infinite
//! again.

use procfs::process::{LimitValue, Limits};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::proc_file;
use super::process::Process;

const LOWEST: u64 = 1 << 61;
const CEILING: u64 = 1 << 62;

/// What a process's limit says about it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RlimitMarker {
    /// It descends from no executor.
    None,
    Of(u64),
    /// It may descend from any.
    Altered,
}

/// The number for the executor with this key.
pub(crate) fn number(key: &str) -> u64 {
    LOWEST + uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, key.as_bytes()).as_u64_pair().1 % LOWEST
}

/// This fails if the account has a lower hard limit, and then all its processes look altered.
pub(crate) fn apply(key: &str) {
    let _ = setrlimit(Resource::Locks, Rlimit { current: Some(number(key)), maximum: Some(CEILING) });
}

pub(crate) fn of(process: Process) -> RlimitMarker {
    let Some(limits) = proc_file::read::<Limits>(process.pid, "limits") else { return RlimitMarker::None };
    match (limits.max_file_locks.soft_limit, limits.max_file_locks.hard_limit) {
        (LimitValue::Value(soft @ LOWEST..CEILING), LimitValue::Value(_)) => RlimitMarker::Of(soft),
        (_, LimitValue::Value(..=CEILING)) => RlimitMarker::Altered,
        _ => RlimitMarker::None,
    }
}
