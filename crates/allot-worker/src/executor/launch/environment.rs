//! The variables that tell a task what it was granted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use allot_client::is_reserved_variable;
use allot_core::{Grant, Holding};
use allot_proto::executor::v1::SlotTask;
use allot_proto::v1::{ExecutorName, GangMember};
use serde_json::json;

use crate::disk::executor_dir;

/// The variable that marks an executor's processes.
pub(crate) const MARKER: &str = "ALLOT_EXECUTOR";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The submitted environment, less whatever it said about devices, and with what all its tasks are told.
pub(crate) fn complete(env: &mut BTreeMap<OsString, OsString>, name: &ExecutorName, stage: Option<&str>) {
    env.retain(|name, _| !is_reserved_variable(name));
    env.entry("PATH".into()).or_insert_with(|| std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()));
    if let Some(home) = std::env::var_os("HOME") {
        env.entry("HOME".into()).or_insert(home);
    }
    let mut set = |name: &str, value: &str| drop(env.insert(name.into(), value.into()));
    set("ALLOT_APP_ID", &name.app_id);
    if let Some(stage) = stage.filter(|name| !name.is_empty()) {
        set("ALLOT_STAGE", stage);
    }
    set(MARKER, &executor_dir::key(name));
    // Only in this order does CUDA number the cards as NVML does.
    set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}

/// What a member of a gang is told, under the names that PyTorch reads.
pub(crate) fn of_member(member: &GangMember, (local_rank, local_size): (u32, usize)) -> [(OsString, OsString); 6] {
    [
        ("RANK", member.rank.to_string()),
        ("WORLD_SIZE", member.size.to_string()),
        ("LOCAL_RANK", local_rank.to_string()),
        ("LOCAL_WORLD_SIZE", local_size.to_string()),
        ("MASTER_ADDR", member.address.clone()),
        ("MASTER_PORT", member.port.to_string()),
    ]
    .map(|(name, value)| (name.into(), value.into()))
}

/// What one task is told on top of that.
pub(crate) fn of_task(task: &SlotTask) -> impl Iterator<Item = (&'static str, OsString)> {
    let numbers = [("ALLOT_TASK_ID", task.task), ("ALLOT_ATTEMPT", task.attempt)];
    let entry = task.entry.clone().map(|entry| ("ALLOT_ENTRY", OsString::from_vec(entry)));
    numbers.into_iter().map(|(name, number)| (name, number.to_string().into())).chain(entry)
}

/// What it is told of its addresses.
pub(crate) fn of_grant(grant: &Grant) -> Vec<(String, String)> {
    let mut env = Vec::new();
    let mut set = |name: &str, value: &str| env.push((name.to_owned(), value.to_owned()));
    let mut all = serde_json::Map::new();
    for (resource, holding) in &grant.resources {
        let (plain, described) = match holding {
            Holding::Quantity(count) => (count.to_string(), json!({"count": count})),
            Holding::Devices(shares) => {
                let addresses: Vec<_> = shares.keys().map(|address| address.as_str()).collect();
                // A task has the same share of each.
                let share = shares.values().next().map(|share| share.to_f64());
                (addresses.join(","), json!({"addresses": addresses, "share": share}))
            }
        };
        let suffix = resource.as_str().to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        set(&format!("ALLOT_RESOURCE_{suffix}"), &plain);
        all.insert(resource.to_string(), described);
    }
    set("ALLOT_RESOURCES", &serde_json::Value::Object(all).to_string());
    env
}
