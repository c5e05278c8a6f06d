//! A mark on an executor's processes that needs no privilege and that they cannot wholly shed.
//!
//! Linux still keeps the limit on file locks, `ulimit -x`, and has not enforced it since 2.4. It is inherited through
//! everything, and anyone can read it. The soft limit is set to a huge number that stands for the executor, and the hard
//! limit to a finite one. A process can change the first, but only a privileged one can make the second infinite again.

use rustix::process::{Resource, Rlimit, setrlimit};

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
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.pid)).unwrap_or_default();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks")).unwrap_or_default();
    let mut numbers = line.split_whitespace().map(|word| word.parse::<u64>().ok());
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(soft @ LOWEST..CEILING), Some(_)) => RlimitMarker::Of(soft),
        (_, Some(..=CEILING)) => RlimitMarker::Altered,
        _ => RlimitMarker::None,
    }
}
