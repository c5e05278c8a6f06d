//! What the kernel and the machine offer: processes, cgroups, accounts and limits. Nothing here knows a work directory.

pub(crate) mod account;
pub(crate) mod cgroup;
pub(crate) mod device_filter;
pub(crate) mod machine;
pub(crate) mod network;
pub(crate) mod oom;
pub(crate) mod proc_file;
pub(crate) mod process;
pub(crate) mod program;
pub(crate) mod rlimit_marker;
pub(crate) mod shutdown;
pub(crate) mod signals;
pub(crate) mod spawn;
pub(crate) mod usage;
