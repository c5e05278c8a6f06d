//! The resource limits that work takes over from its submitter.

use std::collections::BTreeMap;

use rustix::process::{Resource, getrlimit};

/// With their names on the wire. That on file locks is left out: Linux ignores it, and it marks an executor's processes.
pub const INHERITED_LIMITS: [(&str, Resource); 15] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

/// This process's soft limits, with `u64::MAX` for none.
pub(super) fn own_soft_limits() -> BTreeMap<String, u64> {
    let soft = |(name, resource): (&str, Resource)| (name.into(), getrlimit(resource).current.unwrap_or(u64::MAX));
    INHERITED_LIMITS.map(soft).into()
}
