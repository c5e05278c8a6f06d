//! Settings of the operating system that break GPU work in ways that are hard to trace.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use allot_core::Inventory;
use rustix::process::{Resource, getrlimit};

use super::Diagnosis;

/// The kernel's own default, which a few data loaders use up.
const FEW_OPEN_FILES: u64 = 4096;
/// Docker gives a container 64 MiB.
const LEAST_SHARED_MEMORY_MIB: u64 = 1024;
/// logind leaves the accounts up to this one alone.
const LAST_SYSTEM_UID: u32 = 999;
const LOGIND_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn limits(root: &Path) -> Vec<Diagnosis> {
    const SUBJECT: &str = "limits";
    let mut diagnoses = vec![match getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) {
        most @ ..=FEW_OPEN_FILES => Diagnosis::warning(
            SUBJECT,
            format_args!(
                "work can open at most {most} files, too few for NCCL and data loaders; raise the worker's hard limit \
                 to 131072 (LimitNOFILE, ulimit -Hn)"
            ),
        ),
        most => Diagnosis::ok(SUBJECT, format_args!("the hard limit on open files is {most}")),
    }];
    let has_rdma = std::fs::read_dir(root.join("sys/class/infiniband")).is_ok_and(|mut it| it.next().is_some());
    if let Some(bytes) = getrlimit(Resource::Memlock).current.filter(|_| has_rdma) {
        let text = format!(
            "work can lock only {} MiB of memory, too little for RDMA; lift the worker's limit with ulimit -l, \
             or run it under the shipped unit, which has LimitMEMLOCK=infinity",
            bytes >> 20
        );
        diagnoses.push(Diagnosis::warning(SUBJECT, text));
    }
    diagnoses
}

pub(super) fn shared_memory(root: &Path, inventory: &Inventory) -> Option<Diagnosis> {
    const SUBJECT: &str = "shm";
    inventory.devices().find(|(_, device)| device.lasting_name().is_some())?;
    let found = rustix::fs::statvfs(root.join("dev/shm")).ok()?;
    Some(match found.f_blocks.saturating_mul(found.f_frsize) >> 20 {
        mib @ 1..LEAST_SHARED_MEMORY_MIB => Diagnosis::warning(
            SUBJECT,
            format_args!(
                "/dev/shm has {mib} MiB, too little for NCCL and data loaders; give it more (--shm-size for a container)"
            ),
        ),
        _ => Diagnosis::ok(SUBJECT, "/dev/shm has room for NCCL and data loaders"),
    })
}

/// Asks the running logind, since its default differs between distributions. None where there is none.
pub(super) fn remove_ipc(root: &Path) -> Option<Diagnosis> {
    const SUBJECT: &str = "logout";
    let uid = rustix::process::geteuid();
    if !root.join("run/systemd/system").exists() || (!uid.is_root() && uid.as_raw() <= LAST_SYSTEM_UID) {
        return None;
    }
    let mut busctl = Command::new("busctl");
    busctl.args(["--auto-start=no", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]);
    busctl.args(["org.freedesktop.login1.Manager", "RemoveIPC"]).env_remove("NOTIFY_SOCKET");
    Some(match allot_devices::output_of(&mut busctl, LOGIND_TIMEOUT)?.trim_ascii() {
        b"b true" => Diagnosis::warning(
            SUBJECT,
            "when a user logs out of this machine, logind deletes the shared memory of their running work; set \
             RemoveIPC=no in logind.conf, as Allot's packages do, and restart systemd-logind",
        ),
        _ => Diagnosis::ok(SUBJECT, "logging out leaves the shared memory of running work alone"),
    })
}
