//! The soft resource limits that a task starts with.
//!
//! The process that starts it takes them on for that moment only, and the task inherits them.

use std::collections::BTreeMap;

use allot_client::INHERITED_LIMITS;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What a login has that nobody has set. It is too few for NCCL, so it does not lower the worker's.
const USUAL_OPEN_FILES: u64 = 1024;

/// Below these, the process that starts the task would not get through that moment.
fn least(resource: Resource) -> u64 {
    match resource {
        Resource::As | Resource::Data => 64 << 20,
        Resource::Stack => 256 << 10,
        Resource::Nofile => 64,
        Resource::Cpu => 1,
        _ => 0,
    }
}

struct Change {
    resource: Resource,
    own: Rlimit,
    tasks: Rlimit,
}

/// Only those that differ from this process's own.
pub(crate) struct Limits(Vec<Change>);

impl Limits {
    /// `open_files` is the limit that the worker had before it raised its own.
    pub(crate) fn new(submitted: &BTreeMap<String, u64>, open_files: Option<u64>) -> Self {
        let mut changes = Vec::new();
        for (name, resource) in INHERITED_LIMITS {
            let workers = open_files.filter(|_| resource == Resource::Nofile);
            let wanted = match (submitted.get(name).copied(), workers) {
                (Some(USUAL_OPEN_FILES), Some(workers)) => workers.max(USUAL_OPEN_FILES),
                (Some(wanted), _) | (None, Some(wanted)) => wanted,
                (None, None) => continue,
            };
            let own = getrlimit(resource);
            // A site raises this one on its workers for RDMA, and nobody's login has a reason to.
            let least = if resource == Resource::Memlock { own.current.unwrap_or(u64::MAX) } else { least(resource) };
            let soft = wanted.max(least).min(own.maximum.unwrap_or(u64::MAX));
            let tasks = Rlimit { current: Some(soft).filter(|soft| *soft != u64::MAX), ..own };
            if tasks != own {
                changes.push(Change { resource, own, tasks });
            }
        }
        Self(changes)
    }

    pub(crate) fn around<T>(&self, start: impl FnOnce() -> T) -> T {
        // A soft limit may be set to anything up to the hard one, so none of this can fail.
        for change in &self.0 {
            let _ = setrlimit(change.resource, change.tasks);
        }
        let started = start();
        for change in &self.0 {
            let _ = setrlimit(change.resource, change.own);
        }
        started
    }
}
